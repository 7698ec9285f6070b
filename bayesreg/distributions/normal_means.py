"""Normal means under a prior that is a mixture of normals and point masses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.families import Continuous, Normal
from bayesreg.distributions.mixture import Mixture
from bayesreg.distributions.variates import draw_in_blocks
from bayesreg_kernels import normal_means as kernels
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_PER_BLOCK = 2**17


@dataclass(frozen=True)
class Means(Marginals, Joint):
    """The independent posteriors of some ``units`` under a ``prior``, both laid out as the kernels have them.

    A unit's components exist only while it is worked on, so no units-by-components array is held.
    """

    prior: Floats
    units: Floats

    @property
    def independent(self) -> bool:
        return True

    def __len__(self) -> int:
        return int(self.units.shape[1])

    def take(self, rows: Ints) -> "Means":
        return Means(self.prior, self.units[:, rows])

    def with_noise(self, sd: Floats | float) -> "Means":
        """Return the posteriors with normal noise of this sd, in place of any that they have."""
        return Means(self.prior, np.vstack([self.units[:3], np.broadcast_to(sd, len(self))]))

    def _by_block(self, answer: Callable[[Floats, slice], Floats], columns: int) -> Floats:
        values = np.empty((columns, len(self))).T

        def fill(block: slice) -> None:
            values[block] = answer(self.units[:, block], block)

        in_threads(fill, blocks(len(self), _CELLS_PER_BLOCK // self.prior.shape[1]))
        return values

    def moments(self) -> tuple[Floats, Floats]:
        mean, sd = self._by_block(lambda units, _: kernels.posterior_moments(self.prior, units), 2).T
        return mean, sd

    def parts(self) -> tuple[Floats, Marginals]:
        weights, means, variances = kernels.posterior_components(self.prior, self.units).transpose(1, 0, 2)
        return weights, Mixture.exact(Normal(means.ravel(), np.sqrt(variances).ravel()))

    def quantile(self, q: Floats) -> Floats:
        q = np.broadcast_to(q, (len(self), q.shape[1]))
        return self._by_block(
            lambda units, at: kernels.posterior_quantiles(self.prior, units, q[at]), q.shape[1]
        )

    def shortest(self, alpha: float) -> Floats:
        return self._by_block(lambda units, _: kernels.shortest_intervals(self.prior, units, float(alpha)), 2)

    def _from_tails(self, x: Floats, answer: Callable[[Floats, Floats, Floats, Floats], Floats]) -> Floats:
        """Return a function of the probabilities below, at and above ``x``, and of the density there."""

        def solve(units: Floats, block: slice) -> Floats:
            return answer(*kernels.posterior_tails(self.prior, units, x[block]).T)[:, None]

        return self._by_block(solve, 1)[:, 0]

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
            shape, units = (block.stop - block.start, size), self.units[:, rows[block]]
            return kernels.posterior_draws(self.prior, units, rng.random(shape), rng.standard_normal(shape))

        return draw_in_blocks(len(rows), size, rng, draw).T  # by unit, so that each is worked out once

    def covariance(self) -> Floats:
        return np.diag(self.moments()[1] ** 2)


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

    def _components(self) -> Iterator[tuple[float, Normal]]:
        return (
            (weight, Normal(self.centre + mean, np.hypot(self.se, sd))) for weight, mean, sd in self.prior.T
        )

    def moments(self) -> tuple[Floats, Floats]:
        (centre, se), (weights, means, sds) = self.parameters, self.prior
        mean = weights @ means
        return centre + mean, se**2 + weights @ (sds**2 + (means - mean) ** 2)

    def log_pdf(self, x: Floats) -> Floats:
        return floats(
            reduce(np.logaddexp, (np.log(w) + normal.log_pdf(x) for w, normal in self._components()))
        )

    def cdf(self, x: Floats) -> Floats:
        return floats(np.minimum(sum(weight * normal.cdf(x) for weight, normal in self._components()), 1))

    def sf(self, x: Floats) -> Floats:
        return floats(np.minimum(sum(weight * normal.sf(x) for weight, normal in self._components()), 1))

    def quantile(self, q: Floats) -> Floats:
        centre, se, q = np.broadcast_arrays(self.centre, self.se, q)
        unseen = np.reshape([centre, np.full(q.shape, np.inf), centre, se], (4, q.size))
        return Means(self.prior, unseen).quantile(q.reshape(-1, 1)).reshape(q.shape)

    def sample(self, rng: np.random.Generator) -> Floats:
        (centre, se), (weights, means, sds) = self.parameters, self.prior
        chosen = rng.choice(len(weights), centre.shape, p=weights)
        return Normal(centre + means[chosen], np.hypot(se, sds[chosen])).sample(rng)
