"""Means, sds and quantiles of weighted draws, without sorting them all."""

import math

import numpy as np
from numpy.typing import NDArray

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import formula, kernel, subroutine
from bayesreg_kernels.special import log, where

type Places = NDArray[np.uint32]

_BINS = 512


@kernel
def summaries(values: Floats, weights: Floats, q: Floats) -> Floats:
    """Return the mean, the sd and the quantiles of each row of ``values``, at the same row of ``q``.

    A quantile is interpolated between draws, each placed at the middle of its own weight. A histogram
    shows which few draws can be those, and only they are sorted.
    """
    size = len(weights)
    found, draws, levels = np.empty((len(values), 2 + q.shape[1])), np.empty(size), np.empty(size)
    bins, chosen, below = np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(_BINS + 1)
    wanted, ends = np.empty(_BINS, np.uint32), np.empty(_BINS, np.uint32)
    for row in range(len(values)):
        x, mean, variance = values[row], 0.0, 0.0
        for k in range(size):
            mean += weights[k] * x[k]
        for k in range(size):
            variance += weights[k] * (x[k] - mean) * (x[k] - mean)
        found[row, 0], found[row, 1] = mean, math.sqrt(variance)
        if not q.shape[1]:
            continue
        _bin(x, mean, math.sqrt(variance), bins)
        _cumulate(bins, weights, below)
        _flag(below, q[row], wanted)
        count = _by_bin(bins, weights, wanted, chosen, ends)
        for k in range(count):
            draws[k], levels[k] = x[chosen[k]], weights[chosen[k]]
        start = 0
        while start < count:
            own = bins[chosen[start]]
            end, total = int(np.intp(ends[own])), below[own]
            _sort(draws[start:end], levels[start:end])
            for k in range(start, end):
                levels[k], total = total + levels[k] / 2, total + levels[k]
            start = end
        for j in range(q.shape[1]):
            found[row, 2 + j] = _interpolated(levels[:count], draws, q[row, j])
    return found


@subroutine
def _bin(x: Floats, mean: float, sd: float, bins: Places) -> None:
    """Write each draw's bin: even within 3 sds of the mean, or geometric if the draws crowd towards 0."""
    negatives = 0
    for k in range(len(x) if mean < 1.5 * sd else 0):
        negatives += x[k] < 0
    if mean < 1.5 * sd and not negatives:
        for k in range(len(x)):
            bins[k] = _within(_BINS * (0.85 + 0.04 * log(x[k] / mean + 1e-300)))
    else:
        scale = _BINS / (6 * sd)
        for k in range(len(x)):
            bins[k] = _within((x[k] - mean) * scale + _BINS / 2)


@formula
def _within(place: float) -> np.int32:
    return np.int32(where(place > 0.0, where(place < _BINS - 1.0, place, _BINS - 1.0), 0.0))


@subroutine
def _cumulate(bins: Places, weights: Floats, below: Floats) -> None:
    """Write the weight ``below`` each edge of the bins."""
    mass, total = below[1:], 0.0
    for b in range(_BINS + 1):
        below[b] = 0.0
    for k in range(len(bins)):
        mass[bins[k]] += weights[k]
    for b in range(_BINS):
        total += mass[b]
        mass[b] = total


@subroutine
def _flag(below: Floats, q: Floats, wanted: Places) -> None:
    """Flag each quantile's bin, and the nearest on either side that has any weight."""
    for b in range(_BINS):
        wanted[b] = 0
    for level in q:
        own = low = high = _place(below[:_BINS], level)
        while low > 0 and below[low] == below[own]:
            low -= 1
        while high < _BINS - 1 and (below[high + 1] == below[own + 1] or level >= 1):
            high += 1
        for b in range(low, high + 1):
            wanted[b] = 1


@subroutine
def _by_bin(bins: Places, weights: Floats, wanted: Places, chosen: Places, ends: Places) -> int:
    """Write the draws of the wanted bins, one bin after another, and where each ends. Return how many."""
    picked, count, start = np.empty(len(bins), np.uint32), 0, 0
    for b in range(_BINS):
        ends[b] = 0
    for k in range(len(bins)):
        if wanted[bins[k]] and weights[k] > 0:
            picked[count], count = k, count + 1
            ends[bins[k]] += 1
    for b in range(_BINS):
        ends[b], start = start, start + ends[b]
    for k in picked[:count]:
        chosen[ends[bins[k]]] = k
        ends[bins[k]] += 1
    return count


@subroutine
def _interpolated(levels: Floats, draws: Floats, level: float) -> float:
    if np.isnan(level) or not len(levels):
        return np.nan
    k = _place(levels, level) if level < 1 else len(levels) - 1
    if k + 1 == len(levels) or level <= levels[k] or np.isinf(draws[k]):
        return float(draws[k])
    part = (level - levels[k]) / (levels[k + 1] - levels[k])
    return float(draws[k] + part * (draws[k + 1] - draws[k]))


@subroutine
def _place(rising: Floats, level: float) -> int:
    """Return the last position that is below ``level``, or else the first."""
    low, high = 0, len(rising)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if rising[middle] < level else (low, middle)
    return low


@subroutine
def _sort(draws: Floats, weights: Floats) -> None:
    """Order both by the ``draws``. Shell's method suits the usual handful, and compiles quickly."""
    gap = len(draws)
    while gap > 1:
        gap = gap * 3 // 8 | 1 if gap > 12 else 1
        for k in range(gap, len(draws)):
            draw, weight, at = draws[k], weights[k], k
            while at >= gap and draws[at - gap] > draw:
                draws[at], weights[at] = draws[at - gap], weights[at - gap]
                at -= gap
            draws[at], weights[at] = draw, weight
