"""Normal means under a prior that is a mixture of normals and point masses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.families import Normal, normal_quantiles
from bayesreg.distributions.mixture import Mixture
from bayesreg.distributions.sums import Sums, Weights, owners, weight_matrix
from bayesreg.distributions.variates import draw_in_blocks
from bayesreg_kernels import normal_means as kernels
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_PER_BLOCK = 2**16
_MOST_ONE_BY_ONE, _SMALL = 1_000, 0.05
_GOLDEN = (5**0.5 - 1) / 2
_NUDGE = 1e-12  # a probability this far inside a point mass has that point as its quantile


class Quantiles:
    """The quantiles of some mixtures, which are split into their point masses and their normals."""

    def __init__(self, mixtures: Floats) -> None:
        self.mixtures = mixtures
        self.below = kernels.point_mass_tails(self.mixtures)

    def at(self, q: Floats) -> Floats:
        """Return the rows-by-m quantiles."""
        found, levels = kernels.quantiles_on_point_masses(self.mixtures, self.below, q)
        if len(rows := np.flatnonzero(np.isnan(found).any(axis=1))):
            weights, mean, variance = self.mixtures[rows].transpose(1, 2, 0)
            weights, mean, variance = (values[variance.any(axis=1)] for values in (weights, mean, variance))
            weights *= variance > 0
            sd = np.sqrt(np.where(variance > 0, variance, variance.max(axis=0)))
            between = normal_quantiles(weights / weights.sum(axis=0), mean, sd, levels[rows], 1e-9)
            found[rows] = np.where(np.isnan(found[rows]), between, found[rows])
        return found

    def shortest(self, alpha: float) -> Floats:
        """Search over the lower tail's probability. An interval may also start or end on a point mass."""
        rows = np.arange(len(self.below))
        best = np.tile([-np.inf, np.inf], (len(rows), 1))

        def widths(tails: Floats) -> Floats:
            lower, upper = np.hsplit(self.at(np.hstack([tails + _NUDGE, 1 - (alpha - tails) - _NUDGE])), 2)
            least = np.argmin(upper - lower, axis=1)
            ends = np.column_stack([lower[rows, least], upper[rows, least]])
            np.copyto(best, ends, where=np.diff(ends) < np.diff(best))
            return floats(upper - lower)

        tails = np.hstack([self.below, alpha - (1 - self.below - self.mixtures[:, 0])])
        possible = (tails >= 0) & (tails <= alpha) & np.tile(self.mixtures[:, 0] > _NUDGE, 2)
        widths(np.sort(np.where(possible, tails, alpha), axis=1)[:, : possible.sum(axis=1).max() + 1])
        if not np.isnan(self.below).any():
            return best
        step = alpha / 8
        tried = widths(np.tile((np.arange(8) + 0.5) * step, (len(rows), 1)))
        middle, least = (tried.argmin(axis=1) + 0.5) * step, tried.min(axis=1)
        low, high = np.maximum(middle - step, 0), np.minimum(middle + step, alpha)
        for _ in range(24):  # golden-section search, which keeps its best point in the middle
            tail = middle + (1 - _GOLDEN) * (np.where(high - middle > middle - low, high, low) - middle)
            width = widths(tail[:, None])[:, 0]
            tail, middle = np.where(width < least, [middle, tail], [tail, middle])
            least = np.minimum(width, least)
            low, high = np.where(tail > middle, [low, tail], [tail, high])
        return best


@dataclass(frozen=True)
class Mixtures(Marginals, Joint):
    """Independent ``rows`` that are each a mixture of about ``width`` normals and point masses.

    ``build`` returns some rows' mixtures, laid out as the kernels have them. They exist only while they are
    worked on, so no rows-by-components array is held.
    """

    build: Callable[[Ints], Floats]
    rows: Ints
    width: int

    @staticmethod
    def posteriors(prior: Floats, units: Floats) -> Mixtures:
        """Return the posteriors of some ``units`` under a ``prior``."""
        return Mixtures(partial(_posteriors, prior, units), np.arange(units.shape[1]), prior.shape[1])

    @property
    def independent(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Ints) -> Mixtures:
        return replace(self, rows=self.rows[rows])

    def _by_block(self, answer: Callable[[Floats, slice], Floats], columns: int) -> Floats:
        values = np.empty((columns, len(self))).T

        def fill(block: slice) -> None:
            values[block] = answer(self.build(self.rows[block]), block)

        if len(self):
            in_threads(fill, blocks(len(self), _CELLS_PER_BLOCK // self.width))
        return values

    def moments(self) -> tuple[Floats, Floats]:
        mean, sd = self._by_block(lambda mixtures, _: kernels.mixture_moments(mixtures), 2).T
        return mean, sd

    def parts(self) -> tuple[Floats, Marginals]:
        weights, means, variances = self.build(self.rows).transpose(1, 0, 2)
        return weights, Mixture.exact(Normal(means.ravel(), np.sqrt(variances).ravel()))

    def quantile(self, q: Floats) -> Floats:
        q = np.broadcast_to(q, (len(self), q.shape[1]))
        return self._by_block(lambda mixtures, at: Quantiles(mixtures).at(q[at]), q.shape[1])

    def shortest(self, alpha: float) -> Floats:
        return self._by_block(lambda mixtures, _: Quantiles(mixtures).shortest(alpha), 2)

    def _from_tails(self, x: Floats, answer: Callable[[Floats, Floats, Floats, Floats], Floats]) -> Floats:
        """Return a function of the probabilities below, at and above ``x``, and of the density there."""
        return self._by_block(
            lambda mixtures, at: answer(*kernels.mixture_tails(mixtures, x[at]).T)[:, None], 1
        )[:, 0]

    def pdf(self, x: Floats) -> Floats:
        """Return the density, which is infinite on a point mass."""
        return self._from_tails(x, lambda below, at, above, density: np.where(at > 0, np.inf, density))

    def cdf(self, x: Floats) -> Floats:
        return self._from_tails(x, lambda below, at, above, _: np.minimum(below + at, 1))

    def sf(self, x: Floats) -> Floats:
        return self._from_tails(x, lambda below, at, above, _: np.minimum(above, 1))

    def false_sign_rates(self) -> Floats:
        """Return min(P(X <= 0), P(X >= 0)), in one pass."""
        zero = np.broadcast_to(0.0, len(self))
        return self._from_tails(
            zero, lambda below, at, above, _: np.minimum(np.minimum(below, above) + at, 1)
        )

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        def draw(block: slice, rng: np.random.Generator) -> Floats:
            shape = block.stop - block.start, size
            return kernels.mixture_draws(
                self.build(self.rows[rows[block]]), rng.random(shape), rng.standard_normal(shape)
            )

        # By row, so that each is worked out once.
        return draw_in_blocks(len(rows), size, rng, draw, cost=self.width).T

    def covariance(self) -> Floats:
        return np.diag(self.moments()[1] ** 2)

    def higher_moments(self) -> Floats:
        """Return each row's mean, and its second, third and fourth central moments."""

        def of(mixtures: Floats, _: slice) -> Floats:
            (weights, means, variances), mean = (
                mixtures.transpose(1, 0, 2),
                kernels.mixture_moments(mixtures)[:, 0],
            )
            gap = means - mean[:, None]
            square = gap * gap
            terms = (
                square + variances,
                gap * (square + 3 * variances),
                square * (square + 6 * variances) + 3 * variances**2,
            )
            return np.column_stack([mean, *(np.vecdot(weights, term) for term in terms)])

        return self._by_block(of, 4)

    def sums(self, weights: Weights) -> Sums:
        """Return weighted sums of the rows."""
        return _MixtureSums(self, weights) if weights.nnz > _MOST_ONE_BY_ONE else Sums(self, weights)


def _posteriors(prior: Floats, units: Floats, rows: Ints) -> Floats:
    return kernels.posterior_mixtures(prior, units.take(rows, axis=1))


@dataclass(frozen=True)
class _MixtureSums(Sums):
    """Sums in which the many small terms are drawn as one, with their mean, variance and skew.

    Their fourth moments add up to under `_SMALL` of their total variance squared. By Edgeworth's series,
    that leaves the ends of a 95% interval within about 0.004 sd.
    """

    base: Mixtures

    @cached_property
    def _parts(self) -> tuple[Sums, Floats]:
        """The sums of the terms that are drawn one by one; and the mean, sd and skew of the others."""
        rows, owner, weights = self.weights.indices.astype(np.intp), owners(self.weights), self.weights.data
        mean, second, third, fourth = self.base.take(rows).higher_moments().T
        variance, reach = weights**2 * second, weights**2 * np.where(second > 0, fourth / second, 0.0)
        # A row that is in several sums must take the same value in each.
        small = (np.bincount(rows)[rows] == 1) & ((fourth > 0) | (second == 0))

        def total(values: Floats) -> Floats:
            return floats(np.bincount(owner[small], values[small], len(self)))

        while (large := small & ~(reach <= _SMALL * total(variance)[owner])).any():
            small &= ~large
        sd = np.sqrt(total(variance))
        skew = np.where(sd > 0, total(weights**3 * third) / sd**3, 0.0)
        others = weight_matrix(weights[~small], owner[~small], rows[~small], len(self))
        return Sums(self.base, others), floats([total(weights * mean), sd, skew])

    @property
    def cost(self) -> int:
        return self._parts[0].cost + len(self)

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        (mean, sd, skew), others = self._parts[1][:, rows], self._parts[0]
        z = rng.standard_normal((size, len(rows)))
        values = mean + sd * (z + skew / 6 * (z * z - 1)) / np.sqrt(1 + skew**2 / 18)
        return floats(values + others.sample(size, rng, rows) if others.weights[rows].nnz else values)
