"""A regression's means and new outcomes for any rows, and its terms' effects."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from bayesreg.distributions import families
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.blockwise import Blockwise
from bayesreg.distributions.draws import Draws
from bayesreg.distributions.mixture import Components, Mixture
from bayesreg.distributions.sums import Sums, Weights, compact, relabelled
from bayesreg.distributions.views import OnScale, Repeated, WithMoments
from bayesreg.inference.importance import Sampled
from bayesreg.inference.mixing import mix
from bayesreg.inference.psis import MOST_PARETO_K, pareto_smooth
from bayesreg.regression.blocks import Block
from bayesreg.regression.posterior import MixedPosterior, Posterior
from bayesreg.regression.solvers.linear import Linear
from bayesreg.regression.terms.base import Sparse
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_PER_BLOCK = 2**20
_CELLS_IN_CACHE = 2**18
_CELLS_HELD = 2**25
_MOST_INTEGRATED = 5_000


@dataclass(frozen=True)
class _Simulated(Joint):
    """Rows that are functions of the posterior's draws."""

    posterior: Posterior

    @property
    def effective_draws(self) -> float:
        return self.posterior.draws.effective_draws

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of rows."""

    @abstractmethod
    def values(self, rows: Ints, points: Floats | None = None) -> Floats:
        """Return the rows-by-points values; by default at the posterior's own draws."""

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        points, values = self.posterior.rule.sample(size, rng), np.empty((len(rows), size))
        for at in blocks(len(rows), _CELLS_PER_BLOCK // len(self.posterior.rule)):
            values[at] = self.values(rows[at], points)
        return values.T

    def sums(self, weights: Weights) -> Sums:
        return _DrawnSums(self, weights)

    def covariance(self) -> Floats | None:
        """Return that of a sampler's own draws, which further draws would only repeat."""
        rule = self.posterior.rule
        if math.isinf(rule.effective_draws) or self.count * len(rule) > _CELLS_HELD:
            return None
        return Draws(self.values(np.arange(self.count), rule.points).T, rule.weights).covariance()

    def _drawn(self, rows: Ints) -> Marginals:
        draws = self.posterior.draws
        return Blockwise(self.values, draws.weights, draws.effective_draws, rows)


@dataclass(frozen=True)
class _DrawnSums(Sums):
    """Sums of such rows, added up a block of rows at a time."""

    base: _Simulated

    def _values(self, rows: Ints, points: Floats) -> Floats:
        used, weights = compact(self.weights[rows])
        columns, length = weights.T.tocsr(), max(_CELLS_IN_CACHE // len(points), 32)

        def part(some: slice) -> Floats:
            total = np.zeros((len(rows), len(points)))
            for start in range(some.start, some.stop, length):
                block = columns[start : min(start + length, some.stop)]
                sums, block = compact(block)
                total[sums] += block.T @ self.base.values(used[start : start + block.shape[0]], points)
            return total

        return floats(sum(in_threads(part, blocks(len(used), max(len(used) // 4, 4 * length))))).T

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        return self._values(rows, self.base.posterior.rule.sample(size, rng))

    def draws(self, size: int, rng: np.random.Generator, rows: Ints) -> Draws:
        rule = self.base.posterior.rule.draws(size, rng)
        return Draws(self._values(rows, rule.points), rule.weights, rule.effective_draws)

    def worth(self, size: int) -> float:
        worth = self.base.posterior.effective_draws
        return worth if math.isfinite(worth) else size


@dataclass(frozen=True)
class _MeanSums(_DrawnSums):
    """Sums of means. Under the identity link they are themselves linear predictors."""

    base: Means

    def marginals(self) -> Marginals | None:
        if not (self.base.exact and self.base.rows.family.scale.linear):
            return None
        used, weights = compact(self.weights)
        directions, offset = self.base.directions(used)
        return self.base.posterior.combinations(
            weights @ directions, weights @ (offset + np.zeros(len(used)))
        )

    def moments(self, rows: Marginals, weights: Weights) -> tuple[Floats, Floats] | None:
        """The rows' own moments cost as much again, and add to the draws only if exact or infinite."""
        if (self.base.exact and self.cost <= _MOST_INTEGRATED) or self.base.may_have_heavy_tails:
            return super().moments(rows, weights)
        return None


@dataclass(frozen=True)
class Deviations(_Simulated):
    """Sums of effects, with these ``loadings``."""

    posterior: MixedPosterior
    loadings: Sparse

    @property
    def count(self) -> int:
        return int(self.loadings.shape[0])

    def values(self, rows: Ints, points: Floats | None = None) -> Floats:
        points = self.posterior.draws.points if points is None else points
        return self.posterior.effects(self.loadings[rows], points)

    def marginals(self) -> Marginals:
        """Return each sum's distribution."""
        return self._drawn(np.arange(self.count))


@dataclass(frozen=True)
class Means(_Simulated):
    """The mean, rate or probability in each of the ``rows``."""

    rows: Block

    @property
    def count(self) -> int:
        return len(self.rows)

    @property
    def exact(self) -> bool:
        """Whether the rows' marginals need no draws."""
        return self.posterior.rule.exact_combinations and not self.rows.family.has_controls

    @property
    def effective_draws(self) -> float:
        return math.inf if self.exact else super().effective_draws

    def values(self, rows: Ints, points: Floats | None = None) -> Floats:
        predictor = self.posterior.predictor(points)
        return predictor.mean(predictor(self.rows.take(rows)))

    def sums(self, weights: Weights) -> Sums:
        codes, first = self.rows.alike()
        return _MeanSums(self, relabelled(weights, first[codes]))

    @property
    def may_have_heavy_tails(self) -> bool:
        """Whether some row has a new level under a log link."""
        effects, scale = self.rows.effects, self.rows.family.scale
        if effects is None or scale.linear or scale.upper < np.inf:
            return False
        return bool(effects.indices.max(initial=-1) >= self.posterior.mixed.fitted_variables)

    def directions(self, rows: Ints) -> tuple[Floats, Floats | float]:
        """Return some rows' linear predictors as combinations of the coefficients, and their offsets."""
        some = self.rows.take(rows)
        offset = some.offset if len(some.offset) else 0.0
        return some.columns.T - self.posterior.density.covariates.centre, offset

    def marginals(self) -> Marginals:
        """Return each row's distribution. New levels have one distribution, so one stands for them all."""
        rows, scale = self.rows, self.rows.family.scale
        if rows.effects is not None:
            rows = replace(rows, effects=self.posterior.mixed.exchangeable(rows.effects))
        codes, first = rows.alike()
        if not self.exact:
            return Repeated(replace(self, rows=rows)._with_heavy_tails(first), codes)
        linear = self.posterior.combinations(*self.directions(first))
        if scale.linear:
            return Repeated(linear, codes)
        return Repeated(WithMoments(OnScale(linear, scale), *self._moments(linear)), codes)

    def _moments(self, linear: Marginals) -> tuple[Floats, Floats]:
        """Average over each row's quantiles, which lie close enough to follow the link's curve."""
        widest = float(np.diff(linear.quantile(np.array([[0.16, 0.84]]))).max(initial=0)) / 2
        levels, weights = _normal_rule(2 * widest)

        def solve(block: slice) -> Floats:
            values = self.rows.family.scale.value(
                linear.take(np.arange(block.start, block.stop)).quantile(levels)
            )
            mean = values @ weights
            return np.stack([mean, np.sqrt((values - mean[:, None]) ** 2 @ weights)])

        mean, sd = np.hstack(in_threads(solve, blocks(len(linear), _CELLS_PER_BLOCK // len(weights))))
        return mean, sd

    def _with_heavy_tails(self, rows: Ints) -> Marginals:
        """Under a log link, a new level's mean is that of exp(tau^2 / 2), which may be infinite."""
        marginals = self._drawn(rows)
        if self.rows.effects is None or not self.may_have_heavy_tails:
            return marginals
        posterior = self.posterior.mixed
        unseen = self.rows.effects[rows][:, posterior.fitted_variables :]
        heavy = np.zeros((2, len(rows)), dtype=bool)
        _, first, codes = np.unique(unseen @ np.sqrt(np.arange(2, 2 + unseen.shape[1])), True, True)
        for at in blocks(len(first), _CELLS_PER_BLOCK // len(posterior.rule)):
            variance = posterior.unseen_variance(unseen[first[at]])
            heavy[:, at] = [
                (pareto_smooth(power * variance)[1] > MOST_PARETO_K) & (variance.std(1) * power > 0.1)
                for power in (0.5, 2)
            ]
        if not heavy.any():
            return marginals
        return WithMoments(marginals, *np.where(heavy[:, codes], np.inf, marginals.moments()))


def _normal_rule(density: float) -> tuple[Floats, Floats]:
    """Return probabilities and weights at evenly spaced normal scores, ``density`` of them to a unit."""
    scores = np.linspace(-6.5, 6.5, 1 + math.ceil(13 * np.clip(density, 3, 400)))
    weights = np.exp(-(scores**2) / 2)
    return special.ndtr(scores)[None], weights / weights.sum()


@dataclass(frozen=True)
class NewOutcomes(Joint):
    """New outcomes of these ``sizes``, at the ``means``."""

    means: Means
    sizes: Floats

    def given(self, points: Floats, rows: Ints) -> families.Family:
        """Return the rows-by-points distributions."""
        means, own = self.means.values(rows, points), self.means.posterior.predictor(points).own
        return self.means.rows.family.distribution(means, self.sizes[rows, None], own)

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        points, values = self.means.posterior.rule.sample(size, rng), np.empty((len(rows), size))
        for at in blocks(len(rows), _CELLS_PER_BLOCK // max(size, len(self.means.posterior.rule))):
            values[at] = self.given(points, rows[at]).sample(rng)
        return values.T

    @property
    def effective_draws(self) -> float:
        posterior = self.means.posterior
        return posterior.draws.effective_draws if self._simulated else self.means.effective_draws

    @property
    def _simulated(self) -> bool:
        """Whether an outcome depends on the family's own parameter too, and has no closed form."""
        density = self.means.posterior.density
        unknown = density.has_own and not density.hypers.every[-1].known and not density.family.has_controls
        return unknown and not isinstance(self.means.posterior.rule, Linear)

    def marginals(self) -> Marginals:
        """Return each row's distribution."""
        posterior, every = self.means.posterior, np.arange(len(self.sizes))
        if isinstance(posterior.rule, Linear):
            return posterior.rule.combinations(*self.means.directions(every), noise=1.0)
        spread = self.means.marginals()
        if not self._simulated:
            return self._over_quantiles(spread)
        draws, (mean, sd) = posterior.draws, spread.moments()
        mixture = mix(Sampled(draws.points, draws.weights, draws.diagnostics), self._conditionals, len(every))
        if np.isfinite(sd).all():
            return mixture
        return WithMoments(
            mixture, self.sizes * mean, np.where(np.isfinite(sd), mixture.moments()[1], np.inf)
        )

    def _conditionals(self, points: Floats) -> Components:
        return partial(self.given, points)

    def _at_quantiles(self, spread: Marginals, levels: Floats, own: Floats, rows: Ints) -> families.Family:
        return self.means.rows.family.distribution(
            spread.take(rows).quantile(levels), self.sizes[rows, None], own
        )

    def _over_quantiles(self, spread: Marginals) -> Marginals:
        """Mix over the quantiles of each row's mean, which lie closer than the outcomes' own spread."""
        family, posterior, n = self.means.rows.family, self.means.posterior, self.sizes
        (mean, sd), own = spread.moments(), posterior.predictor(posterior.rule.points[:1]).own
        if family.bounded and n.max(initial=0) <= 1:
            return Mixture.exact(family.distribution(mean, n, own))
        ends = spread.quantile(np.array([[0.16, 0.5, 0.84]]))
        centres, variances = family.distribution(ends, n[:, None], own).moments()
        overlap = np.nan_to_num((centres[:, 2] - centres[:, 0]) / np.sqrt(variances[:, 1])) / 2
        bend = (
            0 if family.gaussian else np.nan_to_num(np.ptp(family.scale.coordinate(ends), axis=1), posinf=20)
        )
        noisy = 20 if math.isfinite(self.effective_draws) else 0
        levels, weights = _normal_rule(max(3 * float(np.max(overlap + bend, initial=0)), noisy))
        mixture = Mixture(weights, partial(self._at_quantiles, spread, levels, own), np.arange(len(n)))
        # Every family's variance is quadratic in its mean, so two points give its expectation.
        centres, variances = family.distribution(
            mean[:, None] + sd[:, None] * [-1, 1], n[:, None], own
        ).moments()
        total = np.sqrt(variances.mean(axis=1) + centres.var(axis=1))
        return WithMoments(mixture, floats(n * mean), np.where(np.isfinite(sd), total, np.inf))
