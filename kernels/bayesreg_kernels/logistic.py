"""The logistic likelihood at many points at once, a cache-sized block of rows at a time.

``columns`` is coefficients by rows. A row's log odds are ``point @ (column - centre) + offset``,
where an empty ``offset`` counts as zero. Only the rows from ``start`` to ``stop`` are summed.
"""

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import formula, kernel, subroutine
from bayesreg_kernels.special import exp, log1p, where

_ROWS = 256
_POINTS = 96


@subroutine
def _centred(columns: Floats, centre: Floats, offset: Floats, start: int, stop: int) -> tuple[Floats, Floats]:
    """Return a contiguous, centred block of the columns, and its offsets."""
    block, shift = np.empty((len(columns), stop - start)), np.empty(stop - start)
    for j in range(len(columns)):
        source, target, middle = columns[j][start:stop], block[j], centre[j]
        for i in range(len(source)):
            target[i] = source[i] - middle
    for i in range(len(shift)):
        shift[i] = offset[start + i] if len(offset) else 0.0
    return block, shift


@formula
def _hinge(x: float, successes: float, trials: float) -> float:
    """Return the part of the log likelihood that is linear on either side of even odds."""
    return x * (successes - trials if x > 0.0 else successes)


@formula
def _residual(x: float, rarer: float, successes: float, trials: float) -> float:
    """Return observed less expected successes, from the chance of the ``rarer`` outcome."""
    return (successes - trials) + trials * rarer if x > 0.0 else successes - trials * rarer


@kernel
def log_likelihoods(
    columns: Floats,
    offset: Floats,
    successes: Floats,
    trials: Floats,
    centre: Floats,
    points: Floats,
    start: int,
    stop: int,
    with_slopes: bool,
) -> tuple[Floats, Floats]:
    """Return the log likelihood at each point, without binomial coefficients, and its gradient if asked."""
    size = len(columns)
    values, slopes = np.zeros(len(points)), np.zeros((len(points) if with_slopes else 0, size))
    room = np.empty(_ROWS * _POINTS)
    for first in range(start, stop, _ROWS):
        last = min(first + _ROWS, stop)
        block, shift = _centred(columns, centre, offset, first, last)
        y, n = successes[first:last], trials[first:last]
        for begin in range(0, len(points), _POINTS):
            some = points[begin : begin + _POINTS]
            log_odds = room[: len(some) * len(y)].reshape(len(some), len(y))
            np.dot(some, block, log_odds)
            for k in range(len(some)):
                row, total = log_odds[k], 0.0
                for i in range(len(y)):
                    x = row[i] + shift[i]
                    e = exp(-min(abs(x), 100.0))  # smaller terms would slow to subnormal speed
                    total += _hinge(x, y[i], n[i]) - n[i] * log1p(e)
                    row[i] = _residual(x, e / (1.0 + e), y[i], n[i])
                values[begin + k] += total
            if with_slopes:
                part = np.dot(log_odds, block.T)
                for k in range(len(some)):
                    for j in range(size):
                        slopes[begin + k, j] += part[k, j]
    return values, slopes


@kernel
def derivatives(
    columns: Floats,
    offset: Floats,
    successes: Floats,
    trials: Floats,
    centre: Floats,
    point: Floats,
    start: int,
    stop: int,
) -> tuple[float, Floats, Floats]:
    """Return the log likelihood at one point, its gradient and the information."""
    size = len(columns)
    value, slope, information = 0.0, np.zeros(size), np.zeros((size, size))
    for first in range(start, stop, _ROWS):
        last = min(first + _ROWS, stop)
        block, x = _centred(columns, centre, offset, first, last)
        y, n = successes[first:last], trials[first:last]
        weighted, variance = np.empty(block.shape), np.empty(len(y))
        for j in range(size):
            column, coefficient = block[j], point[j]
            for i in range(len(y)):
                x[i] += coefficient * column[i]
        for i in range(len(y)):
            e = exp(-min(abs(x[i]), 100.0))
            rarer = e / (1.0 + e)
            value += _hinge(x[i], y[i], n[i]) - n[i] * log1p(e)
            variance[i] = n[i] * rarer * (1.0 - rarer)
            x[i] = _residual(x[i], rarer, y[i], n[i])
        for j in range(size):
            column, target, total = block[j], weighted[j], 0.0
            for i in range(len(y)):
                total += x[i] * column[i]
                target[i] = variance[i] * column[i]
            slope[j] += total
        part = np.dot(weighted, block.T)
        for j in range(size):
            for k in range(size):
                information[j, k] += part[j, k]
    return value, slope, information


@kernel
def chances(log_odds: Floats) -> Floats:
    """Return the logistic function of a matrix."""
    result = np.empty(log_odds.shape)
    for i in range(len(log_odds)):
        source, target = log_odds[i], result[i]
        for k in range(len(source)):
            e = exp(-abs(source[k]))
            target[k] = where(source[k] > 0.0, 1.0, e) / (1.0 + e)
    return result
