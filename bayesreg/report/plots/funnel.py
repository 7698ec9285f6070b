"""The funnel plot: raw estimates against their precision, within limits about a flat target."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.report import text
from bayesreg.report.plots import axes
from bayesreg.report.plots.axes import BLUE, DARK, ORANGE, Axes
from bayesreg.report.quantity import Quantity
from bayesreg_kernels.arrays import Floats

#: The probabilities below the limits: an outer pair at 99.8%, and an inner pair at 95%.
LEVELS = np.array([0.001, 0.025, 0.975, 0.999])
_PAIRS = (("95%", [1, 2], "--", "#e2e2e2"), ("99.8%", [0, 3], ":", "#f3f3f3"))


@dataclass(frozen=True)
class Funnel:
    """All that a funnel shows.

    Attributes
    ----------
    labels, raw, size : sequences
        The units. If the funnel is ``upright``, as in a meta-analysis, their size is a standard error.
    surprise : ndarray
        The lesser of each unit's two mid-P tail probabilities, were its true value the ``target``.
    along : ndarray
        The sizes at which the limits are given.
    chance, spread : ndarray
        The `LEVELS`-by-sizes limits: from chance alone, and allowing for spread where the model has any.
    """

    labels: pd.Index
    raw: Floats
    size: Floats
    surprise: Floats
    target: float
    along: Floats
    chance: Floats
    spread: Floats | None
    quantity: Quantity
    size_name: str
    upright: bool


def funnel(ax: Axes, shown: Funnel) -> None:
    """Draw the limits and the units, and name the units that lie outside, the farthest first."""

    def xy(size: Any, value: Any) -> tuple[Any, Any]:
        return (value, size) if shown.upright else (size, value)

    along, legend, limits = shown.along, dict[str, Any](), {"": (shown.chance, DARK)}
    for _, pair, _, shade in _PAIRS[::-1]:
        band = ax.fill_betweenx if shown.upright else ax.fill_between
        band(along, *shown.chance[pair], color=shade, linewidth=0)
    if shown.spread is not None:
        limits[", allowing for spread"] = shown.spread, axes.colour(2)
    rule = ax.axvline if shown.upright else ax.axhline
    target = rule(shown.target, color=DARK, linewidth=0.9, gid="target")
    legend[f"Target, {text.number(shown.target, 3)}"] = target
    for words, (values, shade) in limits.items():
        for name, pair, dashes, _ in _PAIRS:
            for limit in values[pair]:
                (line,) = ax.plot(*xy(along, limit), dashes, color=shade, linewidth=1, gid=name + words)
            legend[name + (words or " limits")] = line
    outside, style = shown.surprise < LEVELS[1], axes.dots(len(shown.raw))
    for rows, shade, gid in ((~outside, BLUE, "inside"), (outside, ORANGE, "outside")):
        ax.plot(*xy(shown.size[rows], shown.raw[rows]), color=shade, zorder=3, gid=gid, **style)
    count = f"Outside 95%: {outside.sum():,} of {len(outside):,}"
    legend[count] = axes.key(color=ORANGE, marker="o", markersize=4, linestyle="")
    # The limits of the smallest units may dwarf the data, so those of a typical unit set the range.
    typical = [np.interp(np.median(shown.size), along, limit) for limit in shown.chance]
    widest: Any = shown.chance[1:3, -1] if shown.upright else []
    spread: Any = [] if shown.spread is None else shown.spread[1:3, 0 if shown.upright else -1]
    low, high = axes.extent(np.r_[shown.raw, shown.target, typical, widest, spread], shown.quantity.log)
    axes.set_range(ax, "x" if shown.upright else "y", low, high, shown.quantity.log)
    if shown.upright:
        ax.set_ylim(along[-1], 0)
    else:
        axes.set_range(ax, "x", along[0], along[-1], log=along[-1] > 50 * along[0])
    order = np.lexsort([-np.abs(shown.raw - shown.target), shown.surprise])
    named = order[: min(outside.sum(), 20 if len(order) <= 300 else 8)]
    axes.name_points(ax, *xy(shown.size, shown.raw), {at: shown.labels[at] for at in named.tolist()})
    axes.finish(ax, *xy(shown.size_name, shown.quantity.name), legend)
