"""The results of `EmpiricalBayesNormal` under a mixture prior, which is plugged in."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from bayesreg.data.groups import Labels
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.clipped import BoundedEstimates
from bayesreg.distributions.convolved import Convolved
from bayesreg.distributions.gaussian import Gaussian
from bayesreg.errors import DataError, ImproperError, public
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.inference.rules import Rule
from bayesreg.normal.hierarchy.empirical import Estimates
from bayesreg.normal.hierarchy.targets import Targets
from bayesreg.normal.measurements import Measurements
from bayesreg.normal.mixtures.errors import optimism, summaries
from bayesreg.normal.mixtures.flexible_priors import Family
from bayesreg.normal.mixtures.posteriors import SameGroups, posteriors
from bayesreg.normal.mixtures.weights import Sample, evaluate, tolerance
from bayesreg.normal.results.empirical import FEW_UNITS, PLUG_IN, EmpiricalBayesResults
from bayesreg.priors import NormalMixture
from bayesreg.results.estimator import Estimator, Options
from bayesreg.results.protocol import Description, Outcomes
from bayesreg.results.results import Results
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, Ints, floats

#: An effect may be at most this many standard errors from the others.
MOST_STANDARD_ERRORS = 1e11
_REFITTED_ROWS, _MOST_REFITS = 100_000, 10
_BOUNDS = {"pi0": (0.0, 1.0), "slab_sd": (0.0, np.inf), "tau": (0.0, np.inf)}


class MixturePriorResults(EmpiricalBayesResults):
    """The results under the best prior of a ``family``.

    Any slopes are those of ``regression``, the fit under a normal prior.
    """

    def __init__(
        self,
        model: Estimator[Any, Any],
        statistics: Measurements,
        options: Options,
        regression: Estimates,
        family: Family,
    ) -> None:
        tree, sloped = regression.model.tree, statistics.has_slopes
        sums, self._df = tree.sums, None if tree.moderated is None else tree.moderated.df
        self._family, self._coefficients = family, regression.coefficients if sloped else np.zeros(1)
        self._residuals = sums.means[-1] - self._coefficients @ sums.means[:-1] if sloped else sums.means[-1]
        self._noisy = np.flatnonzero((sums.variance > 0) & (sums.variance < np.inf))
        used = self._noisy if len(self._noisy) < len(sums) else slice(None)  # a slice copies nothing
        self._sample = Sample(
            self._residuals[used],
            sums.variance[used],
            np.ones(len(self._noisy)),
            df=None if self._df is None else self._df[used],
            line=(sums.means[-1] - self._residuals)[used] if sloped and family.estimated else None,
        )
        if family.estimated:
            _check_sample(self._sample, family, statistics.labels, self._noisy)
        self._fitted = family.fit(self._sample)
        self._pi0, self._prior, self._overall = _nulls_apart(self._fitted.prior, self._sample.line)

        names = ["tau"] if sloped else family.reported
        normal = summaries(self._sample, self._overall, names, family)
        if sloped:
            count, names = len(self._coefficients), [*regression.model.coefficients, *names]
            matrix = linalg.block_diag(regression.normal.matrix[:count, :count], normal.matrix)
            normal = Gaussian(np.r_[self._coefficients, normal.mean], floats(matrix))
        self._wald = BoundedEstimates(
            normal, *floats([_BOUNDS.get(name, (-np.inf, np.inf)) for name in names]).T
        )
        params = Table(self._wald.marginals(), self._wald, pd.Index(names))
        diagnostics = Diagnostics(
            method="ML, plug-in" if family.estimated else "given prior",
            plug_in=family.estimated,
            shortfall=self._shortfall(),
        )
        posterior = regression.plug_in if sloped else regression.at(1.0)
        super().__init__(model, statistics, options, posterior, params, diagnostics)

    def _shortfall(self) -> str | None:
        prior, _, gap = self._fitted
        if not gap <= 1e3 * tolerance(self._sample.size):
            return f"The search for the prior stopped early: its log likelihood may be {gap:.2g} too low."
        if self._family.estimated and prior.shape[1] == 1 and not prior[2, 0]:
            return (
                "The fitted prior is a single point, so every group gets that value and an interval of no "
                'width. The default, prior="normal", allows for a spread that the data are too few to show.'
            )
        return None

    @cached_property
    def _within(self) -> Floats:
        """For each unit, the log density of its rows given their mean."""
        if not self._tree.within_df:
            return np.zeros(len(self._noisy))
        units, spread = self._units, np.abs(self._sample.y).max() + np.sqrt(self._sample.variance.max())
        shared, at = np.r_[1.0, spread, self._coefficients][None], np.searchsorted(units.groups, self._noisy)
        return (units.log_likelihood(shared, at) - units.given(shared, at).log_pdf(units.observed[at, None]))[
            :, 0
        ]

    @property
    @public
    def llf(self) -> float:
        return self._fitted.log_likelihood + float(self._within.sum())

    @property
    def log_evidence(self) -> float:
        return super().log_evidence if self._family.estimated or self.statistics.has_slopes else self.llf

    @property
    def fitted_prior(self) -> NormalMixture:
        weights, means, sds = self._overall.tolist()
        return NormalMixture(weights=weights, means=means, sds=sds)

    def _distribution(self, targets: Targets) -> tuple[Marginals, Joint]:
        prior, groups, units = self._prior, targets.paths[0], np.zeros((4, len(targets)))
        if targets.levels is not None:  # no effects are wanted
            if self.statistics.has_slopes:
                return super()._distribution(targets)
            targets = replace(targets, paths=np.full_like(targets.paths, -1))
            prior, groups = floats([[1], [prior[0] @ prior[1]], [0]]), targets.paths[0]
        estimate, se, centre, noise = units
        centre[:] = self._coefficients @ targets.covariates[:-1] + targets.covariates[-1]
        known = slice(None) if groups.min(initial=0) >= 0 else groups >= 0
        se[:] = np.inf
        estimate[known] = centre[known] + self._residuals[groups[known]]
        se[known] = np.sqrt(self._tree.sums.variance[groups[known]])
        # The prior's centre was estimated. A new group bears all of that error, and a precise one none.
        if self.statistics.has_slopes:
            root = self._posterior.given.root[0]
            noise[:] = (np.linalg.norm(root.T @ targets.covariates[:-1], axis=0) ** -2 + se**-2) ** -0.5
        elif "mu" in self.index:
            noise[se == np.inf] = self.bse["mu"]
        df = None if self._df is None else self._df[np.maximum(groups, 0)]
        under_prior = partial(posteriors, prior, df, self._pi0, targets.covariates[-1])
        means = under_prior(units, targets.noise)
        if (np.diff(groups) > 0).all() or pd.Index(groups).is_unique:
            return means, means
        effects = under_prior(units * [[1], [1], [1], [0]], None)
        return means, SameGroups(effects, targets, centre, noise, bool(self._pi0), self._distribution)

    def _draw_groups(self, size: int, rng: np.random.Generator) -> Floats:
        means = self.groups.joint.sample(size, rng, np.arange(len(self.groups)))
        slopes = np.resize(self._coefficients, self._tree.width - 1)
        return np.column_stack([np.ones((size, 2)), np.tile(slopes, (size, 1)), means])

    @public
    def normal_approximation(self, use_prior: bool = True) -> Table:
        """Return the estimates with their large-sample errors. There is no prior on them to leave out."""
        return Table(self._wald.normal.marginals(), self._wald.normal, self.index)

    shrinkage = Results.shrinkage  # a mixture's posterior means are not weighted means

    def widened(self, factor: float) -> Estimator[Any, Any]:
        return self._model_with(prior=self.fitted_prior.widened(factor))

    @cached_property
    def _observed(self) -> Series:
        if not len(self._noisy):
            raise ImproperError("No group has a positive, finite standard error, so none can be predicted.")
        return pd.Series(self._tree.sums.outcomes[self._noisy], self.statistics.labels[self._noisy])

    def _given(self, points: Floats, units: Ints) -> Convolved:
        centre = self._observed.to_numpy()[units] - self._sample.y[units]
        se = np.sqrt(self._sample.variance[units])
        null = (self._tree.sums.covariates[-1, self._noisy[units]])[:, None]
        df = None if self._sample.df is None else self._sample.df[units, None]
        centres = np.broadcast_to(centre[:, None], (len(units), len(points)))
        return Convolved(centres, se[:, None], self._prior, df, self._pi0, null)

    def outcomes(self) -> Outcomes:
        return Outcomes(
            self._observed,
            Rule.at(np.empty(0)).sample,
            self._given,
            log_probability=self._log_likelihood,
        )

    def _log_likelihood(self, points: Floats, units: Ints) -> Floats:
        once = self._given(points[:1], units).log_pdf(floats(self._observed)[units, None])
        return np.repeat(once + self._within[units, None], len(points), axis=1)

    def held_out(self) -> Series:
        """Refit the prior without each of the most influential units; for the rest, take one Newton step."""
        sample, size = self._sample, len(self._noisy)
        values = self._log_likelihood(np.empty((1, 0)), np.arange(size))[:, 0]
        if self._family.estimated:
            if size < 2:
                raise ImproperError("The only group cannot be left out: no prior can be fitted without it.")
            excess = optimism(sample, self._fitted.prior, self._family)
            values -= excess
            worst = np.argsort(-excess)[: min(FEW_UNITS, _REFITTED_ROWS // size + 1)]
            if size > FEW_UNITS:
                worst = worst[excess[worst] > 0.05][: max(_MOST_REFITS, FEW_UNITS**2 // size)]
            for unit in worst:
                others = self._family.fit(sample.take(np.delete(np.arange(size), unit)))
                values[unit] = (
                    evaluate(sample.take(unit[None]), *others.prior).log_likelihood + self._within[unit]
                )
        return pd.Series(values, self._observed.index)

    def description(self) -> Description:
        notes = [self._family.meaning]
        if self._family.estimated:
            notes.append(
                f"{PLUG_IN.format('the fitted prior')} Nor do they, or the false sign rates, allow for "
                "errors that are dependent, or that are larger than their standard errors say."
            )
            notes.append(
                "The parameters have rough, large-sample (Wald) intervals. The search for the weights is "
                f"within {max(self._fitted.gap, 1e-9):.0e} of its optimum, in log likelihood."
            )
        if self.statistics.has_slopes:
            notes.append(
                "The coefficients come from a first fit with a normal prior, and are then taken as known."
            )
        if self._pi0:
            notes.append(
                f"A share of {self._pi0:.3g} of the effects is estimated to be 0, whatever the covariates."
            )
        if (self._tree.sums.variance == 0).any():
            notes.append("Exact groups are left out of the likelihood, and so do not inform the prior.")
        origin = f"{self._family.name}, estimated" if self._family.estimated else "given"
        prior = f"{self._subject} ~ {self.fitted_prior} ({origin})"
        return Description(self.statistics.outcome, self._facts(), [prior], [*notes, *self._data_notes()])


def _nulls_apart(prior: Floats, line: Floats | None) -> tuple[float, Floats, Floats]:
    """Return the share of nulls that lie off a regression ``line``, and the others' prior about that line.

    Last comes the prior of all the deviations from it, in which one normal stands for the nulls'.
    """
    null = (prior[1] == 0) & (prior[2] == 0)
    if line is None or not null.any():
        return 0.0, prior, prior
    others = prior[:, ~null] if not null.all() else prior.copy()
    others[0] /= others[0].sum()
    overall = prior.copy()
    overall[1:, null] = [[-line.mean()], [line.std()]]
    return float(prior[0, null].sum()), others, overall[:, np.argsort(overall[1])]


def _check_sample(sample: Sample, family: Family, labels: Labels, groups: Ints) -> None:
    if not len(groups):
        raise DataError(
            "No group has a positive, finite standard error, so there is nothing to fit a prior to."
        )
    reach = np.abs(sample.y).max() if family.centred else np.ptp(sample.y)
    if len(tiny := groups[sample.variance < (reach / MOST_STANDARD_ERRORS) ** 2]):
        raise DataError(
            f"The standard errors of {labels[tiny[:5]].tolist()} are over {MOST_STANDARD_ERRORS:g} times "
            f"smaller than the largest effect, {reach:g}. Correct that effect, or give exact rows an se of 0."
        )
