"""Leave-one-out with few refits: over a quadrature rule, or from a maximum-likelihood estimate."""

from collections.abc import Callable
from itertools import islice

import numpy as np
from scipy import special

from bayesreg.inference.mode import Mode
from bayesreg.inference.rules import Rule
from bayesreg_kernels.arrays import Floats, Ints, floats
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
    if rule.quadrature:
        for unit in unsettled[~(fringe < 10 * _AGREEMENT)].tolist():
            values[unit] = refit(unit)
    return values


def held_out_of_maximum(
    mode: Mode, log_likelihood: Callable[[Floats, Ints], Floats], size: int, refit: Callable[[int], float]
) -> Floats:
    """Return each unit's log probability at the maximum-likelihood estimate from the others.

    One Newton step from the ``mode`` gives that for a unit that hardly moves it. For the rest,
    ``refit(unit)`` must.
    """
    steps = 0.01 * np.linalg.cholesky(mode.covariance).T
    points = mode.point + np.vstack([np.zeros(len(steps)), steps, -steps])
    parts = in_threads(
        lambda block: log_likelihood(points, np.arange(size)[block]), blocks(size, 2**15 // len(points))
    )
    values, up, down = np.split(np.concatenate(parts), [1, 1 + len(steps)], axis=1)
    optimism = np.sum(((up - down) / 0.02) ** 2, axis=1)
    values = values[:, 0] - optimism
    for unit in np.flatnonzero(optimism > 0.02).tolist():
        values[unit] = refit(unit)
    return floats(values)
