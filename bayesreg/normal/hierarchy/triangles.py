"""Least squares by triangular factors, which lose half as many digits as cross-products do.

A factor R stands for any rows A with R'R = A'A. Its columns are the covariates, then the outcome.
"""

from collections.abc import Sequence

import numpy as np

from bayesreg_kernels.arrays import Floats, floats

#: A column is taken to depend on those before it when they leave this share of its length.
_DEPENDENT = 1e-12


def triangle(rows: Floats) -> Floats:
    """Return the square factor of each matrix of ``rows``. Rows far heavier than the rest must come first."""
    *stack, height, width = rows.shape
    if height < width:
        rows = np.concatenate([rows, np.zeros((*stack, width - height, width))], axis=-2)
    return floats(np.linalg.qr(rows, mode="r"))


def echelon(rows: Floats) -> Floats:
    """Return the factor of one matrix, with a row of exact zeros for each dependent column."""
    factor = triangle(rows)
    for column, length in enumerate(np.linalg.norm(factor, axis=0)):
        if abs(factor[column, column]) <= _DEPENDENT * length:
            if factor[column, column + 1 :].any():
                factor[column + 1 :, column + 1 :] = triangle(factor[column:, column + 1 :])
            factor[column] = 0
    return factor


def combine(factors: Sequence[Floats]) -> Floats:
    """Return the factor of all these factors' rows together, for each node."""
    if len(factors) == 1:
        return factors[0]
    stack = np.stack(np.broadcast_arrays(*factors), axis=1)
    nodes, _, _, width = stack.shape
    # Where sds differ by many orders, a light pivot would let the heavy rows swamp the light ones.
    heaviest = np.argsort(-np.abs(np.diagonal(stack, axis1=2, axis2=3)), axis=1)
    return triangle(
        stack[np.arange(nodes)[:, None, None], heaviest, np.arange(width)].reshape(nodes, -1, width)
    )
