"""Normal means under a prior that is a mixture of normals and point masses."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.families import Continuous, Normal
from bayesreg.distributions.mixture import Mixture
from bayesreg.distributions.roots import normal_quantiles
from bayesreg.distributions.variates import draw_in_blocks
from bayesreg_kernels import normal_means as kernels
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_PER_BLOCK = 2**17
_GOLDEN = (5**0.5 - 1) / 2
_NUDGE = 1e-12  # a probability this far inside a point mass has that point as its quantile


class _Posteriors:
    """Some units' mixtures, split into their point masses and their normals."""

    def __init__(self, mixtures: Floats) -> None:
        self.mixtures = mixtures
        self.below = kernels.point_mass_tails(self.mixtures)

    def quantile(self, q: Floats) -> Floats:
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
            lower, upper = np.hsplit(
                self.quantile(np.hstack([tails + _NUDGE, 1 - (alpha - tails) - _NUDGE])), 2
            )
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


class Mixtures(Marginals, Joint):
    """Rows that are each a mixture of normals and point masses, drawn independently.

    A row's components exist only while it is worked on, so no rows-by-components array is held.
    """

    @property
    def independent(self) -> bool:
        return True

    @property
    @abstractmethod
    def width(self) -> int:
        """About how many components a row has."""

    @abstractmethod
    def mixtures(self, rows: Ints | slice) -> Floats:
        """Return the rows by (weights, means, variances) by components, with point masses in order."""

    def _moments(self, rows: slice) -> Floats:
        weights, means, variances = self.mixtures(rows).transpose(1, 0, 2)
        mean = means[:, 0] + np.vecdot(weights, means - means[:, :1])
        return np.column_stack([mean, np.sqrt(np.vecdot(weights, variances + (means - mean[:, None]) ** 2))])

    def _tails(self, rows: slice, x: Floats) -> Floats:
        """Return the probabilities below, at and above ``x``, and the continuous density there."""
        weights, means, variances = self.mixtures(rows).transpose(1, 0, 2)
        parts, x = Normal(means, np.sqrt(variances)), x[:, None]
        at = (variances == 0) & (means == x)
        each = parts.cdf(x) - at, at, parts.sf(x), np.where(variances > 0, np.exp(parts.log_pdf(x)), 0.0)
        return np.column_stack([np.vecdot(weights, values) for values in each])

    def _draws(self, rows: Ints, uniform: Floats, normal: Floats) -> Floats:
        draws = np.empty(uniform.shape)
        for row, (weights, means, variances) in enumerate(self.mixtures(rows)):
            chosen = np.searchsorted(np.cumsum(weights[:-1]), uniform[row], side="right")
            draws[row] = means[chosen] + np.sqrt(variances)[chosen] * normal[row]
        return draws

    def _by_block(self, answer: Callable[[slice], Floats], columns: int) -> Floats:
        values = np.empty((columns, len(self))).T

        def fill(block: slice) -> None:
            values[block] = answer(block)

        if len(self):
            in_threads(fill, blocks(len(self), _CELLS_PER_BLOCK // self.width))
        return values

    def moments(self) -> tuple[Floats, Floats]:
        mean, sd = self._by_block(self._moments, 2).T
        return mean, sd

    def parts(self) -> tuple[Floats, Marginals]:
        weights, means, variances = self.mixtures(slice(None)).transpose(1, 0, 2)
        return weights, Mixture.exact(Normal(means.ravel(), np.sqrt(variances).ravel()))

    def quantile(self, q: Floats) -> Floats:
        q = np.broadcast_to(q, (len(self), q.shape[1]))
        return self._by_block(lambda at: _Posteriors(self.mixtures(at)).quantile(q[at]), q.shape[1])

    def shortest(self, alpha: float) -> Floats:
        return self._by_block(lambda at: _Posteriors(self.mixtures(at)).shortest(alpha), 2)

    def _from_tails(self, x: Floats, answer: Callable[[Floats, Floats, Floats, Floats], Floats]) -> Floats:
        """Return a function of the probabilities below, at and above ``x``, and of the density there."""
        return self._by_block(lambda at: answer(*self._tails(at, x[at]).T)[:, None], 1)[:, 0]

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
            return self._draws(rows[block], rng.random(shape), rng.standard_normal(shape))

        # By row, so that each is worked out once.
        return draw_in_blocks(len(rows), size, rng, draw, cost=self.width).T

    def covariance(self) -> Floats:
        return np.diag(self.moments()[1] ** 2)


@dataclass(frozen=True)
class Means(Mixtures):
    """The posteriors of some ``units`` under a ``prior``, both laid out as the kernels have them."""

    prior: Floats
    units: Floats

    def __len__(self) -> int:
        return int(self.units.shape[1])

    def take(self, rows: Ints) -> "Means":
        return Means(self.prior, self.units[:, rows])

    @property
    def width(self) -> int:
        return int(self.prior.shape[1])

    def mixtures(self, rows: Ints | slice) -> Floats:
        return kernels.posterior_components(self.prior, self.units[:, rows])

    def _moments(self, rows: slice) -> Floats:
        return kernels.posterior_moments(self.prior, self.units[:, rows])

    def _tails(self, rows: slice, x: Floats) -> Floats:
        return kernels.posterior_tails(self.prior, self.units[:, rows], x)

    def _draws(self, rows: Ints, uniform: Floats, normal: Floats) -> Floats:
        return kernels.posterior_draws(self.prior, self.units[:, rows], uniform, normal)


@dataclass(frozen=True)
class Convolved(Continuous):
    """The distribution of an estimate: ``centre``, plus a draw from ``prior``, plus Normal(0, ``se``)."""

    centre: Floats
    se: Floats
    prior: Floats
    support = (-np.inf, np.inf)

    @property
    def parameters(self) -> tuple[Floats, ...]:
        return np.broadcast_arrays(self.centre, self.se)

    def __getitem__(self, key: Any) -> Self:
        centre, se = self.parameters
        return replace(self, centre=centre[key], se=se[key])

    def components(self, x: Floats) -> Iterator[tuple[Floats, Normal]]:
        """Yield the weights and normals that make up the distribution, accurately as far out as ``x``."""
        return (
            (weight, Normal(self.centre + mean, np.hypot(self.se, sd))) for weight, mean, sd in self.prior.T
        )

    def moments(self) -> tuple[Floats, Floats]:
        (centre, se), (weights, means, sds) = self.parameters, self.prior
        mean = weights @ means
        return centre + mean, se**2 + weights @ (sds**2 + (means - mean) ** 2)

    def log_pdf(self, x: Floats) -> Floats:
        return floats(
            reduce(np.logaddexp, (np.log(w) + normal.log_pdf(x) for w, normal in self.components(x)))
        )

    def cdf(self, x: Floats) -> Floats:
        return floats(np.minimum(sum(weight * normal.cdf(x) for weight, normal in self.components(x)), 1))

    def sf(self, x: Floats) -> Floats:
        return floats(np.minimum(sum(weight * normal.sf(x) for weight, normal in self.components(x)), 1))

    def quantile(self, q: Floats) -> Floats:
        centre, se, q = np.broadcast_arrays(self.centre, self.se, q)
        unseen = np.reshape([centre, np.full(q.shape, np.inf), centre, se], (4, q.size))
        return Means(self.prior, unseen).quantile(q.reshape(-1, 1)).reshape(q.shape)

    def sample(self, rng: np.random.Generator) -> Floats:
        (centre, se), (weights, means, sds) = self.parameters, self.prior
        chosen = rng.choice(len(weights), centre.shape, p=weights)
        return Normal(centre + means[chosen], np.hypot(se, sds[chosen])).sample(rng)
