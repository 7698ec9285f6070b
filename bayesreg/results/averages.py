"""Weighted means of a table's rows: exact where the joint posterior knows how, and else simulated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.blockwise import Blockwise
from bayesreg.distributions.draws import Draws
from bayesreg.distributions.sums import Sums, Weights, sums_of
from bayesreg.distributions.views import WithMoments
from bayesreg.inference.diagnostics import SEED
from bayesreg.results.simulation import affordable_draws
from bayesreg_kernels.arrays import Floats, Ints

#: The draws of more averages than this are made again when asked for, and not kept.
_MOST_KEPT = 2_000
#: Exact averages of up to so many rows are drawn afresh every time.
_MOST_FRESH = 400


def average(marginals: Marginals, joint: Joint, weights: Weights) -> tuple[Marginals, Joint]:
    """Return the posterior of ``weights @ rows``, where each average's weights sum to 1."""
    sums = sums_of(joint, weights)
    exact = sums.marginals()
    if exact is None and sums.weights.nnz == len(sums):  # each average is of one quantity
        exact = marginals.take(weights.indices[weights.indptr[:-1]].astype(np.intp))
    if exact is not None:
        return exact, sums if sums.cost <= _MOST_FRESH or len(sums) > _MOST_KEPT else _Simulated(sums)
    simulated = _Simulated(sums)
    shape = simulated.marginals()
    if (moments := sums.moments(marginals, weights)) is None:
        return shape, simulated
    mean, sd = moments
    if np.isnan(sd).any():
        sd = np.where(np.isnan(sd), shape.moments()[1], sd)
    return WithMoments(shape, mean, sd), simulated


@dataclass(frozen=True)
class _Simulated(Joint):
    """Sums whose seeded draws are made once, since each draw may take a pass over a great many rows."""

    whole: Sums

    @cached_property
    def _size(self) -> int:
        return affordable_draws(self.whole.cost)

    def _draws(self, rows: Ints) -> Draws:
        return self.whole.draws(self._size, np.random.default_rng(SEED), rows)

    @cached_property
    def _kept(self) -> Draws | None:
        return self._draws(np.arange(len(self.whole))) if len(self.whole) <= _MOST_KEPT else None

    def _values(self, rows: Ints) -> Floats:
        return self._draws(rows).values.T

    @cached_property
    def effective_draws(self) -> float:
        return self.whole.worth(self._size)

    def marginals(self) -> Marginals:
        """Return the distribution of each sum."""
        if self._kept is not None:
            return self._kept
        weights = self._draws(np.arange(1)).weights
        return Blockwise(self._values, weights, self.effective_draws, np.arange(len(self.whole)))

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        return (self.whole if self._kept is None else self._kept).sample(size, rng, rows)

    def covariance(self) -> Floats | None:
        return None if self._kept is None else self._kept.covariance()

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        return self.whole.contrast(first, second, kind)

    def sums(self, weights: Weights) -> Sums:
        return self.whole.sums(weights)
