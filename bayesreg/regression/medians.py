"""Exact weighted medians of values that may lie in several blocks."""

from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from bayesreg_kernels.arrays import Floats, floats

#: Values, and the number of times that each counts; None for once each.
Weighted: TypeAlias = tuple[Floats, Floats | None]
#: Takes a block to its variables, one after another.
Reader: TypeAlias = Callable[[Any], Any]

_SKETCH = 1024


def middle_values(values: Floats, weights: Floats | None) -> tuple[float, float, float]:
    """Return the lower and the upper median, which are NaN without values, and the total weight."""
    if not len(values):
        return np.nan, np.nan, 0.0
    if weights is None:
        half = len(values) // 2
        parted = np.partition(values, half)
        return parted[: len(values) - half].max(), parted[half], len(values)
    order = values.argsort()
    below = weights[order].cumsum()
    lower, upper = below.searchsorted(below[-1] / 2), below.searchsorted(below[-1] / 2, "right")
    return values[order[lower]], values[order[upper]], below[-1]


def middle_values_in_blocks(data: Any, read: Reader) -> Floats:
    """Return the `middle_values`, 3 by variables, of the `Weighted` that ``read`` yields.

    ``data`` is one block, which has a length, or has a ``map`` over several. Then a first pass brackets
    each median by the blocks' quantiles. Clipping values to the bracket leaves the median as it is, so a
    second pass need only bring back the few distinct values within it.
    """
    if isinstance(data, Sized):
        return floats([middle_values(*variable) for variable in read(data)]).T
    sketches = [_pooled(parts) for parts in zip(*data.map(partial(_sketches, read)), strict=True)]
    brackets = [_quantiles(*sketch, 0.5 + floats([-2, 2]) / _SKETCH) for sketch in sketches]
    tallies = zip(*data.map(partial(_tallies, read, brackets)), strict=True)
    return floats([middle_values(*_pooled(parts)) for parts in tallies]).T


def _quantiles(values: Floats, weights: Floats | None, levels: Floats) -> Floats:
    if not len(values):
        return np.empty(0)  # a view of no values would keep its whole block in memory
    return floats(np.quantile(values, levels, weights=weights, method="inverted_cdf"))


def _sketches(read: Reader, block: Any) -> list[tuple[Floats, Floats]]:
    sketches = []
    for values, weights in read(block):
        points = _quantiles(values, weights, (np.arange(_SKETCH) + 0.5) / _SKETCH)
        sketches.append((points, np.full(len(points), len(values) if weights is None else weights.sum())))
    return sketches


def _tallies(read: Reader, brackets: Sequence[Floats], block: Any) -> list[tuple[Floats, Floats]]:
    tallies = []
    for (values, weights), bracket in zip(read(block), brackets, strict=True):
        distinct, which = np.unique(values.clip(*bracket) if len(values) else values, return_inverse=True)
        tallies.append((distinct, floats(np.bincount(which, weights))))
    return tallies


def _pooled(parts: Sequence[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    values, weights = map(np.concatenate, zip(*parts, strict=True))
    return values, floats(weights)
