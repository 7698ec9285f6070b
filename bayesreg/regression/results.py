"""The results of `BayesLogit`."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg.data.formulas import Encoder, Formula
from bayesreg.data.frames import optional
from bayesreg.data.groups import Labels, factorize, key_columns, row_labels
from bayesreg.data.new_rows import Effects, assign_groups, kept_terms, term_name
from bayesreg.data.partitions import is_partitioned
from bayesreg.data.rows import Rows
from bayesreg.distributions.views import Repeated
from bayesreg.errors import DataError, ImproperError, check_probability, public, suggestion
from bayesreg.inference.joints import Shared
from bayesreg.inference.newton import Laplace
from bayesreg.priors import Univariate
from bayesreg.regression.coefficients import CoefficientPrior
from bayesreg.regression.density import MixedLogit
from bayesreg.regression.doses import Line, dose_ranges, doses_to_draw, effective_doses, observed_rates
from bayesreg.regression.links import LOGIT
from bayesreg.regression.margins import marginal_effects
from bayesreg.regression.predictions import Chances, Counts, Deviations
from bayesreg.regression.reading import BinaryReader, BinaryRows, PartitionedCases, alike, as_trials
from bayesreg.regression.routes import Posterior
from bayesreg.regression.trials import Trials
from bayesreg.regression.units import GroupUnits, RowUnits
from bayesreg.regression.variables import (
    Amount,
    CaseBlocks,
    Cases,
    Category,
    Variables,
    along,
    checked_setting,
    summarise,
)
from bayesreg.regression.wording import describe
from bayesreg.results.estimator import Estimator
from bayesreg.results.protocol import Description, Display, Outcomes, need_data
from bayesreg.results.results import NEW_GROUP, Results
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, floats


@dataclass(frozen=True)
class Layout:
    """How rows were read and encoded, the groups' ``labels``, and the prior on each coefficient."""

    reader: BinaryReader
    formula: Formula
    encoder: Encoder
    labels: Labels
    priors: Mapping[str, CoefficientPrior]


class LogitResults(Results):
    """A fitted `BayesLogit`. As a table, it has the coefficients in log odds, and then any ``tau``."""

    model: Any
    statistics: BinaryRows

    def __init__(
        self, model: Estimator[Any, Any], statistics: BinaryRows, layout: Layout, posterior: Posterior
    ) -> None:
        self._layout, self._posterior = layout, posterior
        params = self._parameters(posterior)
        super().__init__(model, statistics, posterior.options, params, posterior.rule.diagnostics)

    def _parameters(self, posterior: Posterior) -> Table:
        names = [*self._layout.encoder.names, *["tau"] * (posterior.tau_scale is not None)]
        return Table(posterior.marginals(), posterior.joint, pd.Index(names))

    @property
    def _grouped(self) -> MixedLogit:
        if not isinstance(self._posterior.density, MixedLogit):
            raise ValueError("The model has no groups. Pass group= for a random intercept.")
        return self._posterior.density

    @cached_property
    @public
    def groups(self) -> Table:
        """Each group's deviation in log odds, beside its ``raw`` estimate, trials and raw ``se``."""
        density = self._grouped
        raw, se = density.intercepts.unpooled(self._posterior.rule.weights @ self._posterior.rule.points)
        joint = Deviations(self._posterior, np.arange(len(raw)))
        extras = {"raw": raw, "size": density.intercepts.totals()[1], "se": se}
        return Table(joint.marginals(), joint, self._layout.labels, extras)

    @cached_property
    @public
    def new_group(self) -> Table:
        """The deviation in log odds of a group not yet seen."""
        joint = Deviations(self._posterior, np.array([self._grouped.intercepts.count]))
        return Table(joint.marginals(), joint, pd.Index([NEW_GROUP]))

    @property
    def log_evidence(self) -> float:
        if not self._posterior.density.proper:
            raise ImproperError("A flat prior gives no evidence. Use the default prior, or a proper one.")
        return self._posterior.rule.log_integral

    @public
    def normal_approximation(self, use_prior: bool = True) -> Table:
        density = self._posterior.density if use_prior else self._posterior.density.without_prior()
        rule = Laplace(density.mode, np.random.default_rng(self.options.seed))
        return self._parameters(Posterior(density, rule, self.options))

    @public
    def odds_ratios(self) -> Table:
        """Return the table of exp(coefficient); for the intercept, that is the baseline odds.

        Examples
        --------
        >>> import bayesreg as br
        >>> results = br.BayesLogit("deaths ~ dose", trials="animals").fit(br.datasets.bioassay())
        >>> round(round(results.odds_ratios().quantile(0.5)["dose"]), -2)
        4000
        """
        return self.take(np.arange(self._posterior.density.size)).transform(np.exp)

    def _for_each_row(self, new: Any, answer: Callable[[Rows], Table], *others: Hashable) -> Table:
        if is_partitioned(new):
            raise DataError("Predict for one table at a time; for a Dask frame, use its map_partitions.")
        return self.for_each_row(new, [*self._layout.encoder.columns, *others], answer)

    def _chances(self, effects: Effects, rows: Rows) -> Table:
        known, key, ones = self._layout.labels, self._layout.reader.group, np.ones(len(rows))
        encoded, extras = as_trials(self._layout.encoder.design(rows), ones, ones), {}
        if kept_terms(effects, [term_name(key)] if key_columns(key) else []):
            groups, extras["new_group"] = assign_groups(known, rows, key)
            encoded = replace(encoded, groups=groups)
        # New groups differ in their draws, but have one distribution, which is found once.
        exchangeable = replace(encoded, groups=np.minimum(encoded.groups, len(known)))
        codes, first = alike(exchangeable)
        distinct = Chances(self._posterior, exchangeable.take(first))
        joint = Chances(self._posterior, encoded) if extras else Shared(distinct, codes)
        return Table(Repeated(distinct.marginals(), codes), joint, rows.index, extras)

    def _counts(self, rows: Rows) -> Table:
        chances, trials = self._chances(True, rows), self._layout.reader.trials
        joint = Counts(
            chances.joint, chances.marginals, np.ones(len(rows)) if trials is None else rows.counts(trials)
        )
        return Table(joint.marginals(), joint, rows.index, chances.extras)

    @public
    def get_prediction(self, new: Any, effects: Effects = True) -> Table:
        """Return the table of the probability of success in each row of ``new``.

        With a random intercept, a row with a known label uses its group. An absent or unseen label
        is a new group, which the ``new_group`` column of the table's ``summary_frame`` marks.
        ``effects=False`` takes the intercepts as 0, which gives the median group's probability.
        """
        return self._for_each_row(new, partial(self._chances, effects))

    @public
    def predictive(self, new: Any) -> Table:
        """Return the table of new successes, in the trials of each row of ``new``."""
        return self._for_each_row(new, self._counts, *optional(self._layout.reader.trials))

    @public
    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: Mapping[Hashable, Any] | None = None,
        dummy: bool = False,
    ) -> Table:
        """Return the table of each variable's effect on the probability, averaged over the trials.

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
            LOGIT,
            self._layout.encoder,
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
        held. A random intercept is taken as 0.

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
        chances, encoder = np.atleast_1d(floats(p)), self._layout.encoder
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
        centre = self._posterior.density.covariates.centre
        lines = [Line.of(encoder, centre, dose, span, setting) for setting in settings]
        return effective_doses(self._posterior, lines, spans, LOGIT.function(chances), index, held)

    @property
    def _cases(self) -> CaseBlocks:
        if self.statistics.kept is None:
            return PartitionedCases(self.statistics.partitioned, self._layout.reader)
        return self._layout.reader.cases(self.statistics.kept.frame())

    @cached_property
    def _variables(self) -> Variables:
        if not self._posterior.density.covariates.trials:
            raise DataError("The fitted rows have no trials, so their covariates have no typical values.")
        return summarise(self._cases, self._layout.encoder)

    @property
    def _doses(self) -> list[Hashable]:
        """The covariates that are plain numbers, and have coefficients."""
        if not self._posterior.density.covariates.trials:
            return []
        read = frozenset().union(*self._layout.encoder.sources)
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
        return self._layout.formula.rows(self.statistics.kept.frame())

    def _dose_response(self, dose: Hashable | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
        self._fitted_rows("A dose-response curve")
        if dose is None and not self._doses:
            raise ValueError("A dose-response curve needs a numeric covariate, and the formula has none.")
        dose = self._doses[0] if dose is None else dose
        held, cases = self._held(dose), self._cases
        assert isinstance(cases, Cases)
        doses = doses_to_draw(given := cases.numbers(dose))
        curve = self.get_prediction(along(dose, doses, held).set_axis(pd.Index(doses, name=dose)))
        return curve.summary_frame(), observed_rates(dose, given, cases.successes, cases.trials)

    def display(self) -> Display:
        density = self._posterior.density
        grouped = isinstance(density, MixedLogit)
        assay = (
            self.statistics.kept is not None and len(self._layout.encoder.columns) == 1 and bool(self._doses)
        )
        tau = density.tau if isinstance(density, MixedLogit) else None
        return Display(
            f"deviation in log odds of {self._layout.formula.outcome}",
            self.groups if grouped else None,
            spread=None if self._posterior.tau_scale is None else len(self) - 1,
            priors={"tau": tau} if isinstance(tau, Univariate) else {},
            plot="dose-response" if assay and not grouped else None,
            log_density=self._log_posterior,
            curve=self._dose_response,
        )

    @public
    def _log_posterior(self, points: Floats) -> Floats:
        """Return the log density, up to a constant, at points-by-parameters values in their own units."""
        density, scale = self._posterior.density, self._posterior.tau_scale
        inner, size = floats(points).copy(), density.size
        inner[:, :size] += np.outer(inner[:, :size] @ density.covariates.centre, density.covariates.constant)
        if scale is None:
            return density.condensed(density.mode).log_density(inner)
        inner[:, -1] = scale.coordinate(inner[:, -1])
        values = density.log_density(inner) - scale.log_slope(inner[:, -1])
        return np.where(np.isfinite(inner[:, -1]), values, -np.inf)

    def description(self) -> Description:
        layout = self._layout
        return describe(
            self._posterior,
            layout.reader,
            layout.formula.outcome,
            list(layout.priors.values()),
            self.model.tau is None,
        )

    @cached_property
    def _units(self) -> RowUnits:
        rows, layout = self._fitted_rows("Leaving out, checking or exporting"), self._layout
        encoded: Trials = as_trials(layout.encoder.design(rows), *layout.reader.counts(layout.formula, rows))
        if not isinstance(self._posterior.density, MixedLogit):
            return RowUnits(self._posterior, encoded)
        return GroupUnits(
            self._posterior, replace(encoded, groups=factorize(row_labels(rows, layout.reader.group))[0])
        )

    def _by_unit(self, values: Floats) -> Series:
        grouped, kept = isinstance(self._units, GroupUnits), self.statistics.kept
        index = self._layout.labels if grouped or kept is None else kept.index
        return pd.Series(values, index=index)

    def outcomes(self) -> Outcomes:
        return Outcomes(
            self._by_unit(self._units.observed),
            self._posterior.rule.sample,
            self._units.given,
            log_probability=self._units.log_likelihood,
        )

    def held_out(self) -> "Series | None":
        values = self._units.held_out()
        return None if values is None else self._by_unit(values)

    def widened(self, factor: float) -> Estimator[Any, Any]:
        density = self._posterior.density
        tau = density.tau if isinstance(density, MixedLogit) else None
        priors = {name: prior.widened(factor) for name, prior in self._layout.priors.items()}
        model: Estimator[Any, Any] = replace(
            self.model, prior=priors, tau=tau.widened(factor) if isinstance(tau, Univariate) else tau
        )
        return model
