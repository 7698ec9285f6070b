"""The regression between groups that have no parents, which is weighted least squares."""

import numpy as np
from scipy.linalg import lapack

from bayesreg.inference.condense import condense
from bayesreg.normal.hierarchy.triangles import triangle
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_AT_ONCE = 2**22
_GROUPS_AT_ONCE = 2**14  # arrays this short stay in the cache, and cost no fresh pages
_BLOCKS_TO_A_JOB = 8


class Between:
    """The triangular factor of ``means / sqrt(variance * sigma^2 + tau^2)``, at ``cells`` values a node."""

    def __init__(self, means: Floats, variance: Floats) -> None:
        heaviest_first = np.argpartition(variance, np.arange(min(means.shape)))
        self._means, self._variance = means.take(heaviest_first, axis=1), variance[heaviest_first]
        self.cells = means.size

    def at(self, sigma: Floats, tau: Floats) -> tuple[Floats, Floats]:
        """Return the factor at each node, and the sum of the log variances."""
        total = self._total(sigma, tau)
        return triangle((self._means / np.sqrt(total[:, None])).mT), np.log(total).sum(axis=1)

    def _total(self, sigma: Floats, tau: Floats) -> Floats:
        return floats(np.multiply.outer(sigma**2, self._variance) + tau[:, None] ** 2)


class Condensed(Between):
    """The same from condensed cross-products, so that a node's cost does not grow with the groups.

    Cross-products would square the condition number, so they are taken of the well-conditioned L
    in means = L U (Peters and Wilkinson 1970). It has exact zeros for the most precise groups.
    """

    def __init__(self, means: Floats, variance: Floats) -> None:
        width, exact = len(means), variance == 0
        sd = variance + (1e-12 * variance.min(where=~exact, initial=1e300) if not exact.all() else 1.0)
        packed, swaps, _ = lapack.dgetrf((means / np.sqrt(sd, out=sd)).T, overwrite_a=True)
        rank = min(packed.shape)
        self._upper = np.zeros((width, width))
        self._upper[:rank] = np.triu(packed[:rank])
        packed[:rank, :rank] = np.tril(packed[:rank, :rank], -1) + np.eye(rank)
        lower = packed.T[:rank]
        for row, other in reversed(list(enumerate(swaps.tolist()))):  # back to the groups' own order
            lower[:, [row, other]] = lower[:, [other, row]]
        lower *= sd

        self._pairs = np.tril_indices(rank)
        cuts = blocks(len(variance), min(_CELLS_AT_ONCE // len(self._pairs[0]), _GROUPS_AT_ONCE))

        def condensed(job: slice) -> list[tuple[Floats, Floats]]:
            return [_condensed(variance[block], self._products(lower[:, block])) for block in cuts[job]]

        parts = [part for job in in_threads(condensed, blocks(len(cuts), _BLOCKS_TO_A_JOB)) for part in job]
        self._variance, self._terms = _condensed(*map(np.hstack, zip(*parts, strict=True)))
        self.cells = len(self._variance)

    def _products(self, lower: Floats) -> Floats:
        """Return a row of ones, then the product of each pair of columns."""
        products = np.empty((1 + len(self._pairs[0]), lower.shape[1]))
        products[0] = 1
        for out, first, second in zip(products[1:], *self._pairs, strict=True):
            np.multiply(lower[first], lower[second], out=out)
        return products

    def at(self, sigma: Floats, tau: Floats) -> tuple[Floats, Floats]:
        total, rank = self._total(sigma, tau), self._pairs[0][-1] + 1
        products = np.zeros((len(total), rank, rank))
        products[:, *self._pairs] = (1 / total) @ self._terms[1:].T
        diagonal = np.einsum("nii->ni", products)
        diagonal *= 1 + 1e-15 * rank  # rounding must not make them indefinite
        overflowed = ~(np.isfinite(products).all(axis=(1, 2)) & (diagonal > 0).all(axis=1))
        products[overflowed] = np.eye(rank)
        factor = np.zeros((len(total), *self._upper.shape))
        factor[:, :rank] = np.linalg.cholesky(products).mT @ self._upper[:rank]
        return factor, np.where(overflowed, np.inf, np.log(total) @ self._terms[0])


def _condensed(variance: Floats, terms: Floats) -> tuple[Floats, Floats]:
    """Condense the sums as `condense` does, but with exact groups as a term of their own."""
    exact = variance == 0
    if not exact.any():
        return condense(variance, terms)
    points, weights = condense(variance[~exact], terms[:, ~exact])
    return np.append(points, 0.0), np.column_stack([weights, terms[:, exact].sum(axis=1)])
