"""The results of `BayesGLM` and `BayesLogit`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg.data.frames import optional
from bayesreg.data.groups import Key
from bayesreg.data.new_rows import Effects, kept_terms, term_name
from bayesreg.data.partitions import is_partitioned
from bayesreg.data.rows import Rows
from bayesreg.errors import DataError, ImproperError, check_probability, public, suggestion
from bayesreg.priors import Univariate
from bayesreg.regression.coefficients import CoefficientPrior
from bayesreg.regression.curves import curve
from bayesreg.regression.doses import Line, dose_ranges, effective_doses
from bayesreg.regression.encoding import Encoding, PartitionedCases, treated_rows
from bayesreg.regression.margins import marginal_effects
from bayesreg.regression.posterior import MixedPosterior, Posterior
from bayesreg.regression.predictions import Deviations, Means, NewOutcomes
from bayesreg.regression.reading import CheckedRows
from bayesreg.regression.refusals import level_totals
from bayesreg.regression.solvers.choose import approximate
from bayesreg.regression.terms.base import Sparse, Term, picking
from bayesreg.regression.units import GroupUnits, RowUnits
from bayesreg.regression.variables import (
    Amount,
    CaseBlocks,
    Category,
    Variables,
    checked_setting,
    summarise,
)
from bayesreg.regression.wording import describe
from bayesreg.results.estimator import Estimator
from bayesreg.results.protocol import Description, Display, Outcomes, need_data
from bayesreg.results.results import NEW_GROUP, Results
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, floats


class RegressionResults(Results):
    """A fitted regression. As a table, it has the coefficients, the terms' parameters, and the family's own."""

    model: Any
    statistics: CheckedRows

    def __init__(
        self,
        model: Estimator[Any, Any],
        statistics: CheckedRows,
        encoding: Encoding,
        priors: Mapping[str, CoefficientPrior],
        posterior: Posterior,
    ) -> None:
        self._encoding, self._priors, self._posterior = encoding, priors, posterior
        self._density, self._family = posterior.density, posterior.density.family
        super().__init__(model, statistics, posterior.options, _parameters(posterior), posterior.diagnostics)

    @property
    def effective_draws(self) -> float:
        return self.diagnostics.effective_draws

    @property
    def _mixed(self) -> MixedPosterior:
        if not isinstance(self._posterior, MixedPosterior):
            raise ValueError("The model has no groups. Pass group=, or write a random term such as (1 | g).")
        return self._posterior

    @property
    def _only_term(self) -> Term:
        if len(terms := self._mixed.density.terms) > 1:
            raise ValueError(
                f"The model has several random terms. Use effects(name), with one of {self._encoding.effect_names}."
            )
        return terms[0]

    def _deviations(self, loadings: Sparse, index: "pd.Index[Any]", **extras: Floats) -> Table:
        joint = Deviations(self._mixed, loadings)
        return Table(joint.marginals(), joint, index, extras)

    @public
    def effects(self, term: Key) -> Table:
        """Return the table of a random term's deviations, on the link's scale, with a row for each level.

        Parameters
        ----------
        term : str
            ``"g"`` for the intercepts of ``(1 | g)``, ``spatial(g)`` or ``walk(g)``; ``"x|g"`` for the
            slopes of ``(x | g)``; and ``"a:b"`` for those of ``(1 | a:b)`` or ``(1 | a/b)``.

        Examples
        --------
        >>> import bayesreg as br
        >>> rats = br.datasets.rat_tumors()
        >>> results = br.BayesLogit("tumors ~ 1 + (1 | experiment)", trials="rats").fit(rats)
        >>> round(float(results.effects("experiment").params[1]), 1)
        -0.7
        """
        terms, name = self._mixed.density.terms, term_name(term)
        name = next(
            (
                known
                for known in self._encoding.effect_names
                if known.replace(" ", "") == name.replace(" ", "")
            ),
            name,
        )
        kept_terms([name], self._encoding.effect_names)
        at = next(at for at, one in enumerate(terms) if name in one.effects)
        first, size = (
            sum(one.size for one in terms[:at]),
            level_totals(self._density, terms[at], self._density.rows.size),
        )
        loadings = terms[at].effects[name] @ picking(
            first + np.arange(terms[at].size), first + terms[at].size
        )
        table = self._deviations(loadings, terms[at].labels, size=size)
        return (
            table
            if terms[at].independent
            else Table(
                table.marginals, table.joint, table.index, table.extras, np.ones(len(size), dtype=bool)
            )
        )

    @cached_property
    @public
    def groups(self) -> Table:
        """The effects of the only random term; for plain intercepts, beside ``raw`` estimates and their ``se``."""
        term, rows, family = self._only_term, self._density.rows, self._family
        table = self.effects(next(iter(term.effects)))
        if not term.plain or family.has_controls or len(rows.width):
            return table
        point = (self._posterior.rule.weights @ self._posterior.rule.points)[None]
        predictor = self._posterior.predictor(point)
        expected = rows.size * predictor.mean(predictor(replace(rows, effects=None)))[:, 0]
        count, size, *totals = (
            level_totals(self._density, term, x)
            for x in (np.ones(len(rows)), rows.size, rows.outcome, expected)
        )
        seen, fitted = (np.where(size > 0, family.overall(total, size), np.nan) for total in totals)
        variance = (
            count * family.distribution(family.scale.value(seen), size / count, predictor.own).moments()[1]
        )
        extras = {
            "raw": seen - fitted,
            "size": size,
            "se": np.sqrt(variance) / size / family.scale.slope(seen),
        }
        return Table(table.marginals, table.joint, table.index, extras)

    @cached_property
    @public
    def new_group(self) -> Table:
        """The deviation of a group not yet seen, on the link's scale."""
        if (term := self._only_term).intercepts is None and not term.independent:
            raise ValueError(
                "A walk's effect depends on the time. Use get_prediction, with the times wanted."
            )
        return self._deviations(picking(np.array([term.size]), term.size + 1), pd.Index([NEW_GROUP]))

    @property
    @public
    def log_evidence(self) -> float:
        if not self._density.proper:
            raise ImproperError(
                "A flat prior gives no evidence, and nor does 1 / sigma. Give proper priors, such as "
                "prior=priors.Normal(mean=0, sd=...) and sigma=priors.HalfNormal(scale=...), or compare by loo()."
            )
        evidence, self.diagnostics = self._posterior.log_evidence, self._posterior.diagnostics
        return evidence

    @public
    def normal_approximation(self, use_prior: bool = True) -> Table:
        return _parameters(
            approximate(self._density if use_prior else self._density.without_prior(), self.options)
        )

    def _ratios(self, name: str, link: str) -> Table:
        if self._family.link != link:
            raise ValueError(
                f"{name} needs the {link} link, and this model has the {self._family.link}. See get_margeff."
            )
        return self.take(np.arange(self._density.size)).transform(np.exp)

    @public
    def odds_ratios(self) -> Table:
        """Return the table of exp(coefficient) under a logit link; for the intercept, the baseline odds.

        Examples
        --------
        >>> import bayesreg as br
        >>> results = br.BayesLogit("deaths ~ dose", trials="animals").fit(br.datasets.bioassay())
        >>> round(round(results.odds_ratios().quantile(0.5)["dose"]), -2)
        4000
        """
        return self._ratios("odds_ratios", "logit")

    @public
    def rate_ratios(self) -> Table:
        """Return the table of exp(coefficient) under a log link; for the intercept, the baseline rate.

        Examples
        --------
        >>> import bayesreg as br
        >>> arms = {"treated": [0, 1], "events": [200, 100], "years": [1000, 1000]}
        >>> results = br.BayesGLM("events ~ treated", family="poisson", exposure="years").fit(arms)
        >>> results.rate_ratios().quantile(0.5).round(2).tolist()
        [0.2, 0.5]
        """
        return self._ratios("rate_ratios", "log")

    def _for_each_row(
        self, new: Any, kept: Sequence[str], answer: Callable[[Means, Rows], Any], *others: Hashable
    ) -> Table:
        if is_partitioned(new):
            raise DataError("Predict for one table at a time; for a Dask frame, use its map_partitions.")

        def table(rows: Rows) -> Table:
            block, unseen = self._encoding.encode(rows, kept)
            joint = answer(Means(self._posterior, block), rows)
            return Table(joint.marginals(), joint, rows.index, {"new_group": unseen} if kept else {})

        return self.for_each_row(new, [*self._encoding.needed(kept), *others], table)

    @public
    def get_prediction(self, new: Any, effects: Effects = True) -> Table:
        """Return the table of the mean, the probability or the rate in each row of ``new``.

        For each random term, a row with a known label uses that level. An absent or unseen label is a new
        level, which the ``new_group`` column of the table's ``summary_frame`` marks. ``effects=False`` takes
        all the effects as 0, which gives the median group; a list names the effects to keep.
        """
        return self._for_each_row(
            new, kept_terms(effects, self._encoding.effect_names), lambda means, _: means
        )

    @public
    def predictive(self, new: Any) -> Table:
        """Return the table of new outcomes, in the trials or exposure of each row of ``new``."""
        return self._for_each_row(
            new,
            self._encoding.effect_names,
            lambda means, rows: NewOutcomes(means, self._family.read_size(rows)),
            *optional(self._family.size_column),
        )

    @property
    @public
    def fittedvalues(self) -> Series:
        """Each fitted row's expected outcome, with its effects: for counts, in its own trials or exposure."""
        rows = self._rows.rows
        means = Means(self._posterior, rows).marginals().moments()[0]
        return pd.Series(rows.size * means, index=self._index, name="fitted")

    @property
    @public
    def resid(self) -> Series:
        """Each fitted row's outcome less its `fittedvalues`; NaN for a suppressed count."""
        return (self._known_outcomes - self.fittedvalues).rename("resid")

    @public
    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: Mapping[Hashable, Any] | None = None,
        dummy: bool = False,
    ) -> Table:
        """Return the table of each variable's effect on the mean, averaged over the trials, exposure or rows.

        A variable acts through every term that holds it: products, powers, logarithms, splines and
        offsets. A number has a row for its derivative, per day for a date. A category has a row for
        each level, with the change from the reference level, and so has a number that enters only in bands.

        Parameters
        ----------
        at : {"overall", "mean", "median", "zero"}
            Use each row's own values, or hold the variables at their means, their medians or zero. A
            category is then at its shares, its commonest level or its reference level.
        method : {"dydx", "eyex", "dyex", "eydx"}
            The derivative; with ``e`` in place of ``d``, that of the logarithm.
        atexog : dict, optional
            Holds the variables named at these values.
        dummy : bool
            For a variable of 0 and 1, give the risk difference in place of the derivative.

        Examples
        --------
        >>> import bayesreg as br
        >>> results = br.BayesLogit("deaths ~ dose", trials="animals").fit(br.datasets.bioassay())
        >>> results.get_margeff().params.round(1).to_dict()
        {'dose': 0.7}
        """
        need_data(self, "get_margeff")
        return marginal_effects(
            self._posterior,
            self._encoding,
            self._cases,
            self._variables,
            at,
            method,
            atexog,
            dummy,
        )

    @public
    def effective_dose(
        self,
        p: ArrayLike = 0.5,
        *,
        dose: Hashable,
        at: Mapping[Hashable, Any] | None = None,
        by: Hashable | None = None,
    ) -> Table:
        """Return the table of the doses at which the probability is ``p``: by default, the LD50.

        The distribution is that given the slope's likelier sign. A ratio has no mean or sd, so read its
        quantiles. The frame's ``prob_rising`` is the probability of a positive slope, and ``extrapolated``
        marks a median outside the doses fitted. Further columns show where the other covariates were
        held. Random effects are taken as 0. With a ``background``, ``p`` is the extra risk above it.

        Parameters
        ----------
        p : float or sequence of float
            The probabilities, one for each row of the table.
        dose : column name
            The answer is in this column's own units, also where the formula takes its logarithm.
        at : dict, optional
            Values of the other covariates. Any left out is at the trials' mean or commonest level.
        by : column name, optional
            Gives rows for each level of this covariate. A ``contrast`` of two, with ``kind="ratio"``,
            is their relative potency.

        Examples
        --------
        >>> import bayesreg as br
        >>> results = br.BayesLogit("deaths ~ dose", trials="animals").fit(br.datasets.bioassay())
        >>> results.effective_dose([0.5, 0.9], dose="dose").quantile(0.5).round(2).tolist()
        [-0.11, 0.15]
        """
        if not self._family.bounded:
            raise ValueError(
                "An effective dose is where a probability is reached, so it needs the binomial family."
            )
        chances, encoder = np.atleast_1d(floats(p)), self._encoding.encoder
        if chances.ndim > 1 or not len(chances):
            raise ValueError(f"p must be a probability or a list of them, not {p!r}.")
        for chance in chances.tolist():
            check_probability("p", chance)
        need_data(self, "effective_dose")
        held, variable = self._held(dose, at, by), self._variables[dose]
        assert isinstance(variable, Amount)
        span = floats([variable.least, variable.most])
        if by is None:
            settings, spans, index = [held], span[None], pd.Index(chances, name="p")
        else:
            ranges, column = dose_ranges(self._cases, dose, by), self._variables[by]
            levels = column.levels if isinstance(column, Category) else sorted(ranges)
            settings, spans = [held | {by: one} for one in levels], floats([ranges[one] for one in levels])
            index = pd.Index(levels, name=by, tupleize_cols=False)
            index = pd.MultiIndex.from_product([index, chances], names=[by, "p"]) if np.ndim(p) else index
        centre = self._density.covariates.centre
        lines = [Line.of(encoder, centre, dose, span, setting) for setting in settings]
        return effective_doses(
            self._posterior, lines, spans, self._family.scale.coordinate(chances), index, held
        )

    @property
    def _cases(self) -> CaseBlocks:
        if self.statistics.kept is None:
            return PartitionedCases(self.statistics.partitioned, self._encoding)
        return self._encoding.cases(self.statistics.kept.frame())

    @cached_property
    def _variables(self) -> Variables:
        if not self._density.covariates.size:
            raise DataError("The fitted rows have no trials, so their covariates have no typical values.")
        return summarise(self._cases, self._encoding.encoder)

    @property
    def _doses(self) -> list[Hashable]:
        """The covariates that are plain numbers, and have coefficients."""
        if not self._density.covariates.size:
            return []
        read = frozenset().union(*self._encoding.encoder.sources)
        amounts = {name: one for name, one in self._variables.items() if isinstance(one, Amount)}
        return [name for name, amount in amounts.items() if name in read and amount.origin is None]

    def _held(self, dose: Hashable, at: Any = None, by: Hashable | None = None) -> dict[Hashable, Any]:
        """Return the values of the covariates other than ``dose`` and ``by``."""
        others = [name for name in self._variables if name != dose]
        if dose not in self._doses:
            raise ValueError(
                f"dose={dose!r} is not a numeric column of the formula. {suggestion(dose, self._doses)}"
            )
        if by is not None and not (isinstance(by, Hashable) and by in others):
            raise ValueError(f"by={by!r} is not another covariate of the formula. {suggestion(by, others)}")
        typical = {name: self._variables[name].typical for name in others if name != by}
        return typical | checked_setting("at", at, list(typical))

    def _fitted_rows(self, job: str) -> Rows:
        need_data(self, job)
        if self.statistics.kept is None:
            raise DataError(
                f"{job} needs the rows one by one, and they are in Dask partitions. Fit a table in memory."
            )
        return self._encoding.reader.kept_rows(self.statistics.kept)[1]

    def _dose_response(self, dose: Hashable | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
        rows = self._fitted_rows("A dose-response curve")
        if dose is None and not self._doses:
            raise ValueError("A dose-response curve needs a numeric covariate, and the formula has none.")
        dose = self._doses[0] if dose is None else dose
        predict, units = partial(self.get_prediction, effects=False), self._rows
        return curve(predict, dose, self._held(dose), rows.numbers(dose), units.observed, units.rows.size)

    def display(self) -> Display:
        density, terms, outcome = self._density, self._density.terms, self._encoding.formula.outcome
        one_covariate = self.statistics.kept is not None and len(self._encoding.encoder.columns) == 1
        of_terms = [self.index.get_loc(one.name) for term in terms for one in term.hypers if not one.known]
        levels = [len(term.labels) for term in terms for one in term.hypers if not one.known]
        sds = {one.name: one.prior for one in density.hypers.every if not one.name.startswith("corr[")}
        return Display(
            f"deviation in {self._family.scale.quantity} of {outcome}",
            self.groups if len(terms) == 1 else None,
            spread=density.size if of_terms else None,
            priors={
                name: prior for name, prior in sds.items() if isinstance(prior, Univariate) and prior.proper
            },
            plot="dose-response" if one_covariate and not terms and self._doses else None,
            log_density=None if terms else self._log_posterior,
            curve=self._dose_response,
            response=self._family.quantity(outcome),
            variance_components=(np.arange(density.size, len(self)), floats(levels))
            if terms and self.model.lists_terms
            else None,
        )

    @public
    def _log_posterior(self, points: Floats) -> Floats:
        """Return the log density, up to a constant, at points-by-parameters values in their own units."""
        density, inner, size, log_slope = self._density, floats(points).copy(), self._density.size, 0.0
        inner[:, :size] += np.outer(inner[:, :size] @ density.covariates.centre, density.covariates.constant)
        for scale in density.hypers.scales.values():
            inner[:, -1] = scale.coordinate(inner[:, -1])
            log_slope = scale.log_slope(inner[:, -1])
        return np.where(
            np.isfinite(inner[:, -1]), density.condensed().log_density(inner) - log_slope, -np.inf
        )

    def description(self) -> Description:
        return describe(
            self._posterior,
            self._encoding.formula.outcome,
            list(self._priors.values()),
            not hasattr(self.model, "family"),
        )

    @cached_property
    def _rows(self) -> RowUnits:
        rows, encoding = self._fitted_rows("Working with the fitted rows"), self._encoding
        observed = self._family.read(rows, encoding.formula.outcome)
        return RowUnits(self._posterior, encoding.encode(rows, encoding.effect_names, observed)[0])

    @property
    def _index(self) -> "pd.Index[Any]":
        return self._fitted_rows("Working with the fitted rows").index

    @property
    def _known_outcomes(self) -> Series:
        rows = self._rows.rows
        return pd.Series(
            np.where(rows.width > 0, np.nan, rows.outcome) if len(rows.width) else rows.outcome, self._index
        )

    def _levels(self, position: int) -> GroupUnits:
        treated = treated_rows(self._family, self._encoding.formula, self._fitted_rows("Leaving out"))[1]
        codes = np.full(self.nobs, -1)
        codes[slice(None) if treated is None else treated] = self._density.terms[position].codes
        return GroupUnits(self._mixed, self._rows, position, codes)

    @cached_property
    def _finest(self) -> GroupUnits | None:
        """The levels of the term that has the most independent intercepts, if any term has such."""
        terms = self._density.terms
        having = [at for at, term in enumerate(terms) if term.intercepts is not None]
        return self._levels(max(having, key=lambda at: len(terms[at].labels))) if having else None

    def _row_outcomes(self, observed: Series) -> Outcomes:
        rows, finest = self._rows, self._finest
        log_probability = rows.log_likelihood if finest is None else finest.row_log_likelihood
        return Outcomes(
            observed,
            self._posterior.rule.sample,
            rows.given,
            None,
            None,
            log_probability,
            "row",
            self._family.remedies,
        )

    def _group_outcomes(self, levels: GroupUnits) -> Outcomes:
        observed = pd.Series(levels.totals(self._rows.observed), self._density.terms[levels.position].labels)
        return Outcomes(
            observed, self._posterior.rule.sample, levels.given, log_probability=levels.log_likelihood
        )

    def outcomes(self) -> Outcomes:
        if self._finest is None:
            return self._row_outcomes(pd.Series(self._rows.observed, self._index))
        return self._group_outcomes(self._finest)

    def rows_within(self) -> Outcomes | None:
        if self._finest is None or np.bincount(self._finest.codes + 1)[1:].max(initial=0) <= 1:
            return None
        return self._row_outcomes(pd.Series(self._rows.observed, self._index))

    def left_out(self, by: Key) -> Outcomes | None:
        if by is None and self._finest is None and not self._rows.rows.width.any():
            return None
        if by is None:
            return self._row_outcomes(self._known_outcomes)
        terms, name = self._mixed.density.terms, term_name(by)
        able = {next(iter(term.effects)): at for at, term in enumerate(terms) if term.plain}
        if name not in able:
            raise ValueError(
                f"A group can be left out where its term is a plain intercept, (1 | g), and {name!r} is not. {suggestion(name, able)}"
            )
        return None if self._density.has_one_factor else self._group_outcomes(self._levels(able[name]))

    def held_out(self) -> "Series | None":
        values = (self._finest or self._rows).held_out()
        return None if values is None else pd.Series(values, self.outcomes().units)

    def widened(self, factor: float) -> Estimator[Any, Any]:
        density = self._density
        options: dict[str, Any] = {
            "prior": {name: prior.widened(factor) for name, prior in self._priors.items()}
        }
        if density.terms:
            pairs = (pair for term in density.terms for pair in zip(term.effects, term.hypers, strict=False))
            options["tau"] = {name: one.widened(factor).prior for name, one in pairs}
        if density.has_own:
            own = density.hypers.every[-1]
            options[own.name] = own.widened(factor).prior
        model: Estimator[Any, Any] = replace(self.model, **options)
        return model


def _parameters(posterior: Posterior) -> Table:
    return Table(posterior.marginals, posterior.joint, pd.Index(posterior.density.names))
