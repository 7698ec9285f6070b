"""The results of `BayesLogit`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg.data.formulas import Encoder, Formula
from bayesreg.data.frames import as_frame, optional
from bayesreg.data.groups import Labels, factorize, is_labelled, locate, row_labels
from bayesreg.data.partitions import is_partitioned
from bayesreg.data.rows import Rows
from bayesreg.distributions.views import Repeated
from bayesreg.errors import DataError, ImproperError, check_probability, public, suggestion
from bayesreg.inference.joints import Shared
from bayesreg.inference.newton import Laplace
from bayesreg.priors import Univariate
from bayesreg.regression.coefficients import CoefficientPrior
from bayesreg.regression.density import MixedLogit
from bayesreg.regression.doses import Line, along, effective_doses, observed_rates, typical
from bayesreg.regression.margins import marginal_effects
from bayesreg.regression.predictions import Chances, Counts, Deviations
from bayesreg.regression.reading import BinaryReader, BinaryRows, alike, as_trials
from bayesreg.regression.routes import Posterior
from bayesreg.regression.trials import Trials
from bayesreg.regression.units import GroupUnits, RowUnits
from bayesreg.regression.wording import describe
from bayesreg.results.estimator import Estimator
from bayesreg.results.protocol import Description, Display, Outcomes, need_data
from bayesreg.results.results import NEW_GROUP, Results
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, Ints, floats

_DOSES_DRAWN = 101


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
        >>> round(results.odds_ratios().quantile(0.5)["dose"])
        277
        """
        return self.take(np.arange(self._posterior.density.size)).transform(np.exp)

    def _read(self, new: Any, *others: Hashable) -> Rows:
        if is_partitioned(new):
            raise DataError("Predict for one table at a time; for a Dask frame, use its map_partitions.")
        frame, needed = as_frame(new), [*self._layout.encoder.columns, *others]
        return Rows(frame, needed, self.options.missing)

    def _groups_of(self, rows: Rows) -> Ints:
        """Number each row's group. Unseen labels follow the known ones, and absent labels share a number."""
        known, key = self._layout.labels, self._layout.reader.group
        codes = locate(known, rows, key).astype(np.intp)
        unseen = codes < 0
        codes[unseen] = len(known)
        if unseen.any() and (labelled := unseen & is_labelled(rows, key)).any():
            codes[labelled] += 1 + factorize(row_labels(rows, key)[labelled])[0]
        return codes

    def _chances(self, rows: Rows) -> Table:
        grouped, ones = isinstance(self._posterior.density, MixedLogit), np.ones(len(rows))
        groups = self._groups_of(rows) if grouped else np.empty(0, dtype=np.intp)
        encoded = as_trials(self._layout.encoder.design(rows), ones, ones, groups)
        codes, first = alike(encoded)
        joint = Chances(self._posterior, encoded.take(first))
        extras = {"new_group": groups >= len(self._layout.labels)} if grouped else None
        return Table(Repeated(joint.marginals(), codes), Shared(joint, codes), rows.index, extras)

    @public
    def get_prediction(self, new: Any) -> Table:
        """Return the table of the probability of success in each row of ``new``.

        With a random intercept, a row with a known label uses its group. An absent or unseen label
        is a new group, which the ``new_group`` column of the table's ``summary_frame`` marks.
        """
        return self._chances(self._read(new))

    @public
    def predictive(self, new: Any) -> Table:
        """Return the table of new successes, in the trials of each row of ``new``."""
        trials = self._layout.reader.trials
        rows = self._read(new, *optional(trials))
        chances = self._chances(rows)
        joint = Counts(
            chances.joint, chances.marginals, np.ones(len(rows)) if trials is None else rows.counts(trials)
        )
        return Table(joint.marginals(), joint, rows.index, chances.extras)

    @public
    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: Mapping[str, float] | None = None,
        dummy: bool = False,
    ) -> Table:
        """Return the table of each term's effect on the probability, averaged over the trials.

        As in statsmodels, each column of the design moves on its own, also one that another is made
        from. For the effect of a change in the data, take a ``contrast`` of predictions.

        Parameters
        ----------
        at : {"overall", "mean", "median", "zero"}
            Use each row's own columns, or hold them all at their mean, their median or zero.
        method : {"dydx", "eyex", "dyex", "eydx"}
            The derivative; with ``e`` in place of ``d``, that of the logarithm.
        atexog : dict, optional
            Holds the columns of the coefficients named at these values.
        dummy : bool
            For a column of 0 and 1, give the risk difference. A level is set against the reference.

        Examples
        --------
        >>> import bayesreg as br
        >>> results = br.BayesLogit("deaths ~ dose", trials="animals").fit(br.datasets.bioassay())
        >>> results.get_margeff().params.round(1).to_dict()
        {'dose': 0.6}
        """
        need_data(self, "get_margeff")
        return marginal_effects(self._posterior, at, method, atexog or {}, dummy)

    @public
    def effective_dose(
        self, p: ArrayLike = 0.5, *, dose: Hashable, at: Mapping[Hashable, Any] | None = None
    ) -> Table:
        """Return the table of the doses at which the probability is ``p``: by default, the LD50.

        The distribution is that given the slope's likelier sign. A ratio has no mean or sd, so read its
        quantiles. The frame's ``prob_rising`` is the probability of a positive slope, and ``extrapolated``
        marks a median outside the doses fitted. A random intercept is taken as 0.

        Parameters
        ----------
        p : float or sequence of float
            The probabilities, one for each row of the table.
        dose : column name
            The answer is in this column's own units, also where the formula takes its logarithm.
        at : dict, optional
            Values of the other covariates. Any left out is at its mean, or its commonest level.

        Examples
        --------
        >>> import bayesreg as br
        >>> results = br.BayesLogit("deaths ~ dose", trials="animals").fit(br.datasets.bioassay())
        >>> results.effective_dose([0.5, 0.9], dose="dose").quantile(0.5).round(2).tolist()
        [-0.09, 0.3]
        """
        levels = np.atleast_1d(floats(p))
        if levels.ndim > 1 or not len(levels):
            raise ValueError(f"p must be a probability or a list of them, not {p!r}.")
        for level in levels.tolist():
            check_probability("p", level)
        setting, span = self._setting(dose, at), self._span(dose)
        line = Line.of(self._layout.encoder, self._posterior.density.covariates.centre, dose, span, setting)
        return effective_doses(self._posterior, line, levels, span)

    @property
    def _doses(self) -> list[Hashable]:
        """The covariates that are numbers."""
        encoder = self._layout.encoder
        return [
            name
            for name in encoder.columns
            if name not in encoder.levels and any(name in s for s in encoder.sources)
        ]

    def _setting(self, dose: Hashable, at: Mapping[Hashable, Any] | None) -> dict[Hashable, Any]:
        encoder = self._layout.encoder
        if dose not in self._doses:
            raise ValueError(
                f"dose={dose!r} is not a numeric column of the formula. {suggestion(dose, self._doses)}"
            )
        given = (
            at.iloc[0].to_dict()
            if isinstance(at, pd.DataFrame) and len(at) == 1
            else {}
            if at is None
            else dict(at)
        )
        others = [name for name in encoder.columns if name != dose]
        for name, value in given.items():
            if name not in others:
                raise ValueError(
                    f"at names {name!r}, which is not another covariate. {suggestion(name, others)}"
                )
            if np.ndim(value):
                raise ValueError(f"at must give one value for {name!r}.")
        absent = [name for name in others if name not in given]
        rows = self._fitted_rows(f"A typical {absent[0]!r}, which at= does not give,") if absent else None
        return given | {name: typical(rows, name, name in encoder.levels) for name in absent if rows}

    def _span(self, dose: Hashable) -> Floats:
        """Return the least and the greatest dose fitted."""
        need_data(self, "effective_dose")
        if (frame := self.statistics.partitioned) is not None:
            doses = frame.dropna()[dose].astype(float)
            return floats([doses.min().compute(), doses.max().compute()])
        values = self._fitted_rows("The dose").numbers(dose)
        return floats([values.min(), values.max()])

    def _fitted_rows(self, job: str) -> Rows:
        need_data(self, job)
        if self.statistics.kept is None:
            raise DataError(
                f"{job} needs the rows one by one, and they are in Dask partitions. Fit a table in memory."
            )
        return self._layout.formula.rows(self.statistics.kept.frame())

    def _dose_response(self, dose: Hashable | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
        rows = self._fitted_rows("A dose-response curve")
        if dose is None and not self._doses:
            raise ValueError("A dose-response curve needs a numeric covariate, and the formula has none.")
        dose = self._doses[0] if dose is None else dose
        setting = self._setting(dose, None)
        successes, trials = self._layout.reader.counts(self._layout.formula, rows)
        least, most = self._span(dose)
        doses = np.linspace(least, most, _DOSES_DRAWN)
        curve = self.get_prediction(along(dose, doses, setting).set_axis(pd.Index(doses, name=dose)))
        return curve.summary_frame(), observed_rates(dose, rows.numbers(dose), successes, trials)

    def display(self) -> Display:
        density = self._posterior.density
        grouped = isinstance(density, MixedLogit)
        assay = (
            self.statistics.kept is not None and len(self._doses) == len(self._layout.encoder.columns) == 1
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
