"""One step up the levels of a normal hierarchy, for many values of its sds at once.

A parent takes in its children one by one. Each leaves a row of least squares, its deviation from the mean
of those before it, which Givens rotations without square roots (Gentleman 1973) add to a triangular factor.
The nodes run along the last axis of every working array, so that all loops vectorise.
"""

import numpy as np

from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.jit import kernel, subroutine
from bayesreg_kernels.special import log, where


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


@subroutine
def _rotate_one(upper: Floats, row: Floats, weight: float) -> None:
    """Do the same for a single node, where it is the variables that vectorise."""
    for i in range(len(row)):
        lead, rest, above = row[i], row[i + 1 :], upper[i, i + 1 :]
        square = upper[i, i] + weight * lead * lead
        if square > 1e-305:
            cosine, sine = upper[i, i] / square, weight * lead / square
            upper[i, i], weight = square, weight * cosine
            for k in range(len(rest)):
                above[k], rest[k] = cosine * above[k] + sine * rest[k], rest[k] - lead * above[k]


@kernel
def pool(
    children: Floats,
    sigma: Floats,
    tau: Floats,
    order: Ints,
    counts: Ints,
    top: bool,
    upper: Floats,
    log_determinant: Floats,
) -> Floats:
    """Return the parents' means and variances, and add to ``upper`` and ``log_determinant``.

    ``children`` is groups by variables by nodes, or has one node that serves for all. Its last variable
    is the variance of the means, in units of sigma^2. ``order`` lists the children parent by parent, and
    ``counts`` has each parent's number. At the ``top``, the one parent's effect is known to be 0.
    With an empty ``upper``, only the parents are worked out.
    """
    nodes, width = len(tau), children.shape[1] - 1
    row, weight, cosine, sine = np.empty((width, nodes)), np.empty(nodes), np.empty(nodes), np.empty(nodes)
    parents, child = np.zeros((len(counts), width + 1, nodes)), 0
    one_upper, one_row = upper.reshape(len(upper), width * nodes), row.ravel()
    for parent in range(len(counts)):
        pooled, variance = parents[parent], parents[parent, width]
        for sibling in range(counts[parent]):
            own = children[order[child]]
            child += 1
            if own.shape[1] == 1:
                for k in range(width):
                    mean = own[k, 0]
                    for n in range(nodes):
                        row[k, n] = mean - pooled[k, n]
                noise = own[width, 0]
                for n in range(nodes):
                    weight[n] = noise * sigma[n] * sigma[n] + tau[n] * tau[n]
            else:
                for k in range(width):
                    for n in range(nodes):
                        row[k, n] = own[k, n] - pooled[k, n]
                for n in range(nodes):
                    weight[n] = own[width, n] * sigma[n] * sigma[n] + tau[n] * tau[n]
            if sibling or top:
                for n in range(nodes):
                    cosine[n] = variance[n] + weight[n]
                    sine[n] = variance[n] / cosine[n]
                for n in range(nodes):
                    variance[n], weight[n] = sine[n] * weight[n], 1 / cosine[n]
            else:
                for n in range(nodes):
                    variance[n], sine[n] = weight[n], 1.0
            for k in range(width):
                for n in range(nodes):
                    pooled[k, n] += sine[n] * row[k, n]
            if len(upper) and (sibling or top):
                for n in range(nodes):
                    log_determinant[n] += log(cosine[n])
                if nodes == 1:
                    _rotate_one(one_upper, one_row, weight[0])
                else:
                    _rotate(upper, row, weight, cosine, sine)
    return parents
