"""A regression's likelihood at many points at once, a cache-sized block of rows at a time.

``columns`` is coefficients by rows, and a row's linear predictor is ``point @ (column - centre)`` plus its
offset. ``data`` has the offsets, outcomes, sizes and widths of the rows from ``start`` on.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import kernel, named_after, subroutine
from bayesreg_kernels.likelihoods import Formula

_ROWS = 256
_POINTS = 96


class Kernels(NamedTuple):
    """The kernels for one family's formula."""

    log_likelihoods: Callable[..., Floats]
    derivatives: Callable[..., tuple[float, Floats, Floats]]
    pointwise: Callable[..., Floats]


@subroutine
def _apart(count: int) -> Floats:
    """Return zeros that lie near no other array.

    Beside another, LLVM would fear an overlap, and sum in another order, which would change the last digits.
    """
    return np.zeros(count + 128)[64 : 64 + count]


@subroutine
def _centred(columns: Floats, centre: Floats, start: int, count: int) -> Floats:
    """Return a contiguous, centred block of the columns."""
    block = np.empty((len(columns), count))
    for j in range(len(columns)):
        source, target, middle = columns[j][start : start + count], block[j], centre[j]
        for i in range(count):
            target[i] = source[i] - middle
    return block


@functools.cache
def kernels(row_terms: Formula) -> Kernels:
    """Return the kernels for the formula of a row's terms."""

    @kernel
    @named_after(row_terms)
    def log_likelihoods(
        columns: Floats, centre: Floats, start: int, data: Floats, points: Floats, nuisance: Floats
    ) -> Floats:
        """Return the log likelihood at each point."""
        values = np.zeros(len(points))
        room = _apart(min(_ROWS, data.shape[1]) * min(_POINTS, len(points)))
        for first in range(0, data.shape[1], _ROWS):
            rows = slice(first, first + _ROWS)
            offset, y, n, width = data[0][rows], data[1][rows], data[2][rows], data[3][rows]
            block = _centred(columns, centre, start + first, len(y))
            for begin in range(0, len(points), _POINTS):
                some = points[begin : begin + _POINTS]
                predictors = room[: len(some) * len(y)].reshape(len(some), len(y))
                np.dot(some, block, predictors)
                for k in range(len(some)):
                    eta, own, total = predictors[k], nuisance[begin + k], 0.0
                    for i in range(len(y)):
                        total += row_terms(eta[i] + offset[i], y[i], n[i], width[i], own)[0]
                    values[begin + k] += total
        return values

    @kernel
    @named_after(row_terms)
    def derivatives(
        columns: Floats, centre: Floats, start: int, data: Floats, point: Floats, nuisance: float
    ) -> tuple[float, Floats, Floats]:
        """Return the log likelihood at one point, its gradient and the information."""
        size = len(columns)
        total, gradient, information = 0.0, np.zeros(size), np.zeros((size, size))
        for first in range(0, data.shape[1], _ROWS):
            rows = slice(first, first + _ROWS)
            offset, y, n, width = data[0][rows], data[1][rows], data[2][rows], data[3][rows]
            block = _centred(columns, centre, start + first, len(y))
            weighted, eta, weights = _apart(block.size).reshape(block.shape), _apart(len(y)), _apart(len(y))
            for j in range(size):
                column, coefficient = block[j], point[j]
                for i in range(len(y)):
                    eta[i] += coefficient * column[i]
            for i in range(len(y)):
                value, eta[i], weights[i] = row_terms(eta[i] + offset[i], y[i], n[i], width[i], nuisance)
                total += value
            for j in range(size):
                column, target, slope = block[j], weighted[j], 0.0
                for i in range(len(y)):
                    slope += eta[i] * column[i]
                    target[i] = weights[i] * column[i]
                gradient[j] += slope
            part = np.dot(weighted, block.T)
            for j in range(size):
                for k in range(size):
                    information[j, k] += part[j, k]
        return total, gradient, information

    @kernel
    @named_after(row_terms)
    def pointwise(data: Floats, predictors: Floats, nuisance: Floats) -> Floats:
        """Return the rows-by-points log likelihood. These linear predictors have their offsets in them."""
        values = np.empty(predictors.shape)
        for i in range(len(values)):
            eta, target, y, n, width = predictors[i], values[i], data[1, i], data[2, i], data[3, i]
            for k in range(len(eta)):
                target[k] = row_terms(eta[k], y, n, width, nuisance[k])[0]
        return values

    return Kernels(log_likelihoods, derivatives, pointwise)
