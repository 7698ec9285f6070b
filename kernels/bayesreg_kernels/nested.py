"""The pass up the levels of a normal hierarchy, for many values of its sds at once.

A parent takes in its children one by one. Each leaves a row of least squares, its deviation from the mean
of those before it, which Givens rotations without square roots (Gentleman 1973) add to a triangular factor.
The nodes run along the last axis of every working array, so that all loops vectorise.
"""

import math

import numpy as np

from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.jit import kernel, subroutine
from bayesreg_kernels.special import log, where

#: The most nodes to give `climb` at once, for its working arrays to stay in the cache.
NODES_AT_ONCE = 128


@subroutine
def _rotate(upper: Floats, row: Floats, weight: Floats, cosine: Floats, sine: Floats) -> None:
    """Add a weighted row to ``upper``, which has squared pivots and, beside each, its row over the pivot."""
    for i in range(len(row)):
        for n in range(len(weight)):
            pull = weight[n] * row[i, n]
            square = upper[i, i, n] + pull * row[i, n]
            inverse = where(square > 1e-305, 1 / square, 0.0)
            cosine[n], sine[n] = where(square > 1e-305, upper[i, i, n] * inverse, 1.0), pull * inverse
            upper[i, i, n] = square
        for n in range(len(weight)):
            weight[n] *= cosine[n]
        for k in range(i + 1, len(row)):
            lead, rest, above = row[i], row[k], upper[i, k]
            for n in range(len(weight)):
                old = above[n]
                above[n] = cosine[n] * old + sine[n] * rest[n]
                rest[n] -= lead[n] * old


@kernel
def climb(
    means: Floats,
    variance: Floats,
    within: Floats,
    order: Ints,
    counts: Ints,
    parents: Ints,
    sigma: Floats,
    taus: Floats,
    whole: bool,
) -> tuple[Floats, Floats, Floats]:
    """Return each node's factor and log determinant, and the means and (last) variance of the last parents.

    ``means`` is groups by variables, and ``taus`` is levels by nodes. Level by level, ``parents`` is the
    number of parents, ``counts`` has each one's number of children, and ``order`` lists the children.
    For the ``whole`` hierarchy, the last parent's effect is known to be 0, and ``within`` adds its rows.
    Otherwise only the means are worked out.
    """
    nodes, width = len(sigma), means.shape[1]
    upper, log_determinant = np.zeros((width, width, nodes)), np.zeros(nodes)
    row, weight, cosine, sine = np.empty((width, nodes)), np.empty(nodes), np.empty(nodes), np.empty(nodes)
    below, child, parent = np.empty((0, width + 1, nodes)), 0, 0
    for level in range(len(parents)):
        above, tau = np.zeros((parents[level], width + 1, nodes)), taus[level]
        for at in range(len(above)):
            pooled, spread = above[at], above[at, width]
            for sibling in range(counts[parent]):
                group = order[child]
                child += 1
                if level:
                    for k in range(width):
                        for n in range(nodes):
                            row[k, n] = below[group, k, n] - pooled[k, n]
                    for n in range(nodes):
                        weight[n] = below[group, width, n] + tau[n] * tau[n]
                else:
                    for k in range(width):
                        mean = means[group, k]
                        for n in range(nodes):
                            row[k, n] = mean - pooled[k, n]
                    own = variance[group]
                    for n in range(nodes):
                        weight[n] = own * sigma[n] * sigma[n] + tau[n] * tau[n]
                if not sibling and not (whole and level == len(parents) - 1):
                    for n in range(nodes):
                        spread[n], sine[n] = weight[n], 1.0
                else:
                    for n in range(nodes):
                        cosine[n] = spread[n] + weight[n]
                        sine[n] = spread[n] / cosine[n]
                    for n in range(nodes):
                        spread[n], weight[n] = sine[n] * weight[n], 1 / cosine[n]
                for k in range(width):
                    for n in range(nodes):
                        pooled[k, n] += sine[n] * row[k, n]
                if whole and (sibling or level == len(parents) - 1):
                    for n in range(nodes):
                        log_determinant[n] += log(cosine[n])
                    _rotate(upper, row, weight, cosine, sine)
            parent += 1
        below = above
    for i in range(len(within)):
        for n in range(nodes):
            weight[n] = 1 / (sigma[n] * sigma[n])
            for k in range(width):
                row[k, n] = within[i, k]
        _rotate(upper, row, weight, cosine, sine)
    factor = np.zeros((nodes, width, width))
    for n in range(nodes):
        for i in range(width):
            pivot = factor[n, i, i] = math.sqrt(upper[i, i, n])
            for k in range(i + 1, width):
                factor[n, i, k] = pivot * upper[i, k, n]
    return factor, log_determinant, below
