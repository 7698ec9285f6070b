"""Exact leave-one-out over a quadrature rule."""

from collections.abc import Callable
from itertools import islice

import numpy as np
from scipy import special

from bayesreg.inference.quadrature import Grid
from bayesreg.inference.rules import Rule
from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.threads import blocks, in_threads

_AGREEMENT = 1e-6
_FRINGE = 1e-10  # nodes lighter than this mark the edge of what the grid covers


def held_out(
    rule: Rule, log_likelihood: Callable[[Floats, Ints], Floats], size: int, refit: Callable[[int], float]
) -> Floats:
    """Return the log probability of each of ``size`` units, given all the others.

    That is -log E[1 / p(unit | hyperparameters)] under the full posterior, where
    ``log_likelihood(points, units)`` is units by points. Without an influential unit the posterior
    moves off the grid; then ``refit(unit)`` must give the answer from a fit of the others.
    """

    def over(nodes: Rule, units: Ints) -> Floats:
        """Return each unit's answer, and the share of it that comes from the fringe."""

        def solve(block: slice) -> Floats:
            log_terms = np.log(nodes.weights) - log_likelihood(nodes.points, units[block])
            total = special.logsumexp(log_terms, axis=1)
            return np.stack(
                [-total, np.exp(log_terms[:, nodes.weights < _FRINGE] - total[:, None]).sum(axis=1)]
            )

        return np.hstack(in_threads(solve, blocks(len(units), 2**15 // len(nodes))))

    values, unsettled = np.full(size, np.nan), np.arange(size)
    if size * len(rule) > 50_000:
        for compact in islice(rule.compact(3), 4):
            before, values[unsettled] = values[unsettled], over(compact, unsettled)[0]
            unsettled = unsettled[~(np.abs(values[unsettled] - before) < _AGREEMENT)]
            if not len(unsettled):
                return values
    values[unsettled], fringe = over(rule, unsettled)
    if isinstance(rule, Grid):
        for unit in unsettled[~(fringe < 10 * _AGREEMENT)].tolist():
            values[unit] = refit(unit)
    return values
