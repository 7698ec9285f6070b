"""The results of `BayesGLM` and `BayesLogit`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg.data.frames import optional
from bayesreg.data.groups import Key
from bayesreg.data.new_rows import Effects, kept_terms, term_name
from bayesreg.data.partitions import is_partitioned
from bayesreg.data.rows import Rows
from bayesreg.errors import DataError, ImproperError, public
from bayesreg.priors import Univariate
from bayesreg.regression.coefficients import CoefficientPrior
from bayesreg.regression.doses import effective_doses
from bayesreg.regression.effects import effects_table, new_group_table
from bayesreg.regression.encoding import Encoding
from bayesreg.regression.fitted import FittedRows
from bayesreg.regression.margins import marginal_effects
from bayesreg.regression.posterior import Posterior
from bayesreg.regression.predictions import Means, NewOutcomes
from bayesreg.regression.reading import CheckedRows, Partitions
from bayesreg.regression.solvers.choose import approximate
from bayesreg.regression.terms.base import Term
from bayesreg.regression.variables import CaseBlocks, Variables
from bayesreg.regression.wording import describe
from bayesreg.report.quantity import Quantity
from bayesreg.results.estimator import Estimator
from bayesreg.results.new_rows import for_each_row
from bayesreg.results.protocol import Description, Display, Outcomes, need_data
from bayesreg.results.results import Results
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import floats


class RegressionResults(Results):
    """A fitted regression. Its rows are the coefficients, the terms' parameters, and the family's own."""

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
    def _only_term(self) -> Term:
        if len(terms := self._posterior.mixed.density.terms) > 1:
            names = self._encoding.effect_names
            raise ValueError(f"The model has several random terms. Use effects(name), with one of {names}.")
        return terms[0]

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
        posterior, names = self._posterior.mixed, self._encoding.effect_names
        unspaced, name = {known.replace(" ", ""): known for known in names}, term_name(term)
        (name,) = kept_terms([unspaced.get(name.replace(" ", ""), name)], names)
        return effects_table(posterior, name).measuring(self._deviation)

    @cached_property
    @public
    def groups(self) -> Table:
        """The effects of the only random term; for plain intercepts, with ``raw`` estimates and ``se``."""
        return effects_table(self._posterior.mixed, self._only_term.name, with_raw=True).measuring(
            self._deviation
        )

    @cached_property
    @public
    def new_group(self) -> Table:
        """The deviation of a group not yet seen, on the link's scale."""
        return new_group_table(self._posterior.mixed, self._only_term).measuring(self._deviation)

    @property
    @public
    def log_evidence(self) -> float:
        if not self._density.proper:
            raise ImproperError(
                "A flat prior gives no evidence, and nor does 1 / sigma. Give proper priors, such as "
                "prior=priors.Normal(mean=0, sd=...) and sigma=priors.HalfNormal(scale=...), or compare by "
                "loo()."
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
        ratios = self.take(np.arange(self._density.size)).transform(np.exp)
        return ratios.measuring(replace(self._deviation.under(np.exp), baseline="Intercept"))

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

        return for_each_row(new, [*self._encoding.needed(kept), *others], self.options.missing, table)

    @public
    def get_prediction(self, new: Any, effects: Effects = True) -> Table:
        """Return the table of the mean, the probability or the rate in each row of ``new``.

        For each random term, a row with a known label uses that level. An absent or unseen label is a new
        level, which the ``new_group`` column of the table's ``summary_frame`` marks. ``effects=False`` takes
        all the effects as 0, which gives the median group; a list names the effects to keep.
        """
        return self._for_each_row(
            new, kept_terms(effects, self._encoding.effect_names), lambda means, _: means
        ).measuring(Quantity(self._family.quantity(self._encoding.formula.outcome)))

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
        return self._fitted.expected.rename("fitted")

    @property
    @public
    def resid(self) -> Series:
        """Each fitted row's outcome less its `fittedvalues`; NaN for a suppressed count."""
        return (self._fitted.known - self.fittedvalues).rename("resid")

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
        table = marginal_effects(self._posterior, self._encoding, self._variables, at, method, atexog, dummy)
        return table.measuring(Quantity("Marginal effect", 0.0))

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
        need_data(self, "effective_dose")
        table = effective_doses(self._posterior, self._variables, p, dose, at, by)
        return table.measuring(Quantity(f"effective {dose}"))

    @cached_property
    def _variables(self) -> Variables:
        kept, read = self.statistics.kept, self._encoding.cases
        cases: CaseBlocks | None = (
            read(kept.frame()) if kept else Partitions(self.statistics.partitioned, read)
        )
        if cases is None or not self._density.covariates.size:
            raise DataError("The fitted rows have no trials, so their covariates have no typical values.")
        return Variables(cases, self._encoding.encoder)

    @cached_property
    def _fitted(self) -> FittedRows:
        need_data(self, "This call")
        if self.statistics.kept is None:
            raise DataError(
                "This call needs the rows one by one, and they are in Dask partitions. Fit a table in memory."
            )
        rows = self._encoding.reader.kept_rows(self.statistics.kept)[1]
        return FittedRows(self._posterior, self._encoding, rows)

    @property
    def _deviation(self) -> Quantity:
        ratio = {"logit": "Odds ratio", "log": "Rate ratio" if self._family.discrete else "Ratio of means"}
        name = f"deviation in {self._family.scale.quantity} of {self._encoding.formula.outcome}"
        return Quantity(name, 0.0, exponential=ratio.get(self._family.link))

    def display(self) -> Display:
        density, terms, encoder = self._density, self._density.terms, self._encoding.encoder
        in_memory, written = self.statistics.kept is not None, self._encoding.reader.terms
        simple = not terms and len(encoder.columns) == 1 + (len(encoder.levels) == 1)
        one_dose = in_memory and simple and density.covariates.size > 0 and len(self._variables.doses) == 1
        levels = [len(term.labels) for term in terms for one in term.hypers if not one.known]
        sds = {one.name: one.prior for one in density.hypers.every if not one.stated}
        components = np.arange(density.size, len(self)), floats(levels)
        return Display(
            self._deviation,
            self.groups if len(terms) == 1 else None,
            spread=density.size if levels else None,
            priors={name: one for name, one in sds.items() if isinstance(one, Univariate) and one.proper},
            plot="curve" if one_dose or (in_memory and self._encoding.times) else None,
            log_density=None if terms else density.log_density_of_values,
            cases=lambda: self._fitted.cases(),
            variance_components=components if any(term.kind != "group" for term in written) else None,
            groupings=list(dict.fromkeys(term.key for term in written)),
        )

    def description(self) -> Description:
        outcome, priors = self._encoding.formula.outcome, list(self._priors.values())
        return describe(self._posterior, outcome, priors, self.model.implies_family)

    def outcomes(self) -> Outcomes:
        return self._fitted.outcomes()

    def rows_within(self) -> Outcomes | None:
        return self._fitted.rows_within()

    def left_out(self, by: Key) -> Outcomes | None:
        return self._fitted.left_out(by)

    def held_out(self) -> Series | None:
        return self._fitted.held_out()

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
    index, worth = pd.Index(posterior.density.names), posterior.diagnostics.effective_draws
    table = Table(posterior.marginals, posterior.joint, index, effective_draws=worth)
    return table.measuring(Quantity(null=0.0))
