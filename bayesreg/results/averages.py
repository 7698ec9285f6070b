"""Weighted means of a table's rows: exact where the joint posterior knows how, and else simulated."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.draws import Draws
from bayesreg.distributions.sums import Sums, Weights, sums_of
from bayesreg.distributions.views import WithMoments
from bayesreg.inference.diagnostics import SEED
from bayesreg.results.simulation import MOST_KEPT, Seeded, affordable_draws
from bayesreg_kernels.arrays import Ints

#: Exact averages of up to so many rows are drawn afresh every time.
_MOST_FRESH = 400


def average(marginals: Marginals, joint: Joint, weights: Weights) -> tuple[Marginals, Joint]:
    """Return the posterior of ``weights @ rows``, where each average's weights sum to 1."""
    sums = sums_of(joint, weights)
    exact = sums.marginals()
    if exact is None and sums.weights.nnz == len(sums):  # each average is of one quantity
        exact = marginals.take(weights.indices[weights.indptr[:-1]].astype(np.intp))
    if exact is not None:
        return exact, sums if sums.cost <= _MOST_FRESH or len(sums) > MOST_KEPT else _seeded(sums)
    simulated = _seeded(sums)
    shape = simulated.marginals()
    if (moments := sums.moments(marginals, weights)) is None:
        return shape, simulated
    mean, sd = moments
    if np.isnan(sd).any():
        sd = np.where(np.isnan(sd), shape.moments()[1], sd)
    return WithMoments(shape, mean, sd), simulated


@dataclass(frozen=True)
class _SeededSums(Seeded):
    whole: Sums

    def sums(self, weights: Weights) -> Sums:
        return self.whole.sums(weights)


def _seeded(sums: Sums) -> Seeded:
    size = affordable_draws(sums.cost)
    return _SeededSums(sums, len(sums), partial(_draws, sums, size), sums.worth(size))


def _draws(sums: Sums, size: int, rows: Ints) -> Draws:
    return sums.draws(size, np.random.default_rng(SEED), rows)
