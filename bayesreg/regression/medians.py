"""Exact weighted medians of values that may lie in several blocks."""

from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import Any

import numpy as np

from bayesreg_kernels.arrays import Floats, Ints, floats

#: Values, and the number of times that each counts; None for once each.
type Weighted = tuple[Floats, Floats | None]
#: Takes a block to its variables, one after another.
type Reader = Callable[[Any], Any]

_SAMPLE = 2048  # rows of a block
_REACH = 4.0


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


def sampled(sizes: Floats) -> tuple[Ints, Floats]:
    """Pick some of a block's rows in proportion to their ``sizes``; return them, and what each stands for."""
    if len(sizes) <= _SAMPLE:
        return np.arange(len(sizes)), sizes
    below, jitter = sizes.cumsum(), np.random.default_rng(len(sizes)).random(_SAMPLE)
    share = below[-1] / _SAMPLE
    return below[:-1].searchsorted((np.arange(_SAMPLE) + jitter) * share), np.full(_SAMPLE, share)


def middle_values_in_blocks(data: Any, read: Reader, samples: Sequence[Any]) -> Floats:
    """Return the `middle_values`, 3 by variables, of the `Weighted` that ``read`` yields.

    ``data`` is one block, which has a length, or has a ``map`` over several. Then ``samples`` of their rows
    bracket each median, so a pass need only bring back the values within the bracket, and the weight on
    either side. In the rare case that a median lies outside, the pass is made again with wider ones.
    """
    if isinstance(data, Sized):
        return floats([middle_values(*variable) for variable in read(data)]).T
    variables, reach = [_pooled(parts) for parts in zip(*map(read, samples), strict=True)], _REACH
    while True:
        brackets = [_bracket(*variable, reach) for variable in variables]
        tallies = zip(*data.map(partial(_tallies, read, brackets)), strict=True)
        found = floats([middle_values(*_pooled(parts)) for parts in tallies]).T
        if not np.isinf(found[:2]).any():
            return found
        reach *= 8


def _bracket(values: Floats, weights: Floats, reach: float) -> Floats:
    """Return the quantiles that lie ``reach`` standard errors from a sample's median, or else infinities."""
    order = values.argsort()
    below, margin = weights[order].cumsum(), reach * np.linalg.norm(weights) / 2
    ends = below.searchsorted(weights.sum() / 2 + floats([-margin, margin]))
    return np.concatenate([[-np.inf], values[order], [np.inf]]).take([ends[0], ends[1] + 1])


def _tallies(read: Reader, brackets: Sequence[Floats], block: Any) -> list[Weighted]:
    """Return each variable's distinct values within its bracket, and all the others as infinities."""
    tallies: list[Weighted] = []
    for (values, weights), (lower, upper) in zip(read(block), brackets, strict=True):
        weights = np.ones(len(values)) if weights is None else weights
        below, above = values < lower, values > upper
        within = np.flatnonzero(~(below | above))
        distinct, which = np.unique(values[within], return_inverse=True)
        totals = np.append(np.bincount(which, weights[within]), [weights @ below, weights @ above])
        tallies.append((np.append(distinct, [-np.inf, np.inf])[totals > 0], totals[totals > 0]))
    return tallies


def _pooled(parts: Sequence[Weighted]) -> tuple[Floats, Floats]:
    weights = [np.ones(len(values)) if weights is None else weights for values, weights in parts]
    return np.concatenate([values for values, _ in parts]), np.concatenate(weights)
