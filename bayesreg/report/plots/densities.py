"""Densities, probabilities of counts, contours, histograms and a table of probabilities."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.report.plots.axes import (
    BLUE,
    DARK,
    GREY,
    Axes,
    by_name,
    colour,
    drawn,
    finish,
    key,
    plain,
    reference_line,
)
from bayesreg.report.quantity import Quantity
from bayesreg_kernels.arrays import Floats

_STYLES = {"prior": ":", "normal approximation": "--"}
#: The probabilities that contours enclose.
CONTOURS = np.array([0.5, 0.8, 0.95, 0.99])


@dataclass(frozen=True)
class Density:
    """A posterior's ``heights`` at ``x``, and those of its prior and normal approximation ``beside`` it."""

    name: Hashable
    x: Floats
    heights: Floats
    beside: Mapping[str, Floats] = field(default_factory=dict)


def _legend(ax: Axes, gid: str, alone: str | None) -> dict[str, Any]:
    """Key every posterior on the axes by its colour, and the curves beside them by their dashes."""
    lines = drawn(ax, gid)
    beside = {
        kind: found[0] if len(found) == 1 else key(linestyle=style, color=DARK)
        for kind, style in _STYLES.items()
        if (found := drawn(ax, kind))
    }
    return ({alone: lines[0]} if alone and len(lines) == 1 else by_name(lines)) | beside


def densities(
    ax: Axes, curves: Sequence[Density], quantity: Quantity, discrete: bool, alone: str | None
) -> None:
    """Draw densities, or the probabilities of counts, each in the next colour that the axes lack.

    A curve that is the only one there is called ``alone`` in the legend, if that is given.
    """
    earlier = len(drawn(ax, "posterior"))
    for number, curve in enumerate(curves, earlier):
        style: dict[str, Any] = {"color": colour(number), "label": plain(curve.name), "gid": "posterior"}
        if discrete and len(curve.x) <= 60:
            x = curve.x + 0.14 * ((number + 1) // 2) * (1 if number % 2 else -1)  # side by side
            ax.vlines(x, 0, curve.heights, colour(number))
            ax.plot(x, curve.heights, "o", markersize=4, **style)
        else:
            ax.fill_between(curve.x, curve.heights, color=colour(number), alpha=0.15, linewidth=0)
            ax.plot(curve.x, curve.heights, **style)
        for kind, heights in curve.beside.items():
            ax.plot(curve.x, heights, _STYLES[kind], color=colour(number), linewidth=1.1, gid=kind)
    if discrete:
        ax.locator_params("x", integer=True)
    lines = drawn(ax, "posterior")
    # A density may be infinite at a bound.
    peak = max(np.quantile(line.get_ydata(), 1 if discrete else 0.98) for line in lines)
    ax.set_ylim(0, 1.12 * peak or 1)
    x = np.concatenate([line.get_xdata() for line in lines])
    reference_line(ax, "x", quantity.null, x.min(), x.max())
    legend = _legend(ax, "posterior", alone)
    name = ax.get_xlabel().replace(r"\$", "$") if earlier and ax.get_xlabel() else quantity.name
    finish(ax, name, "Probability" if discrete else "Density", {} if list(legend) == [alone] else legend)


def contours(
    ax: Axes,
    x: Floats,
    y: Floats,
    surfaces: Mapping[str, tuple[Floats, Floats]],
    names: Sequence[Hashable],
    label: str | None,
) -> None:
    """Draw y-by-x surfaces, each at its own levels: those that enclose the shares in `CONTOURS`."""
    earlier = len(drawn(ax, "posterior"))
    for kind, (heights, levels) in surfaces.items():
        dashes = _STYLES.get(kind, "-")
        shade = GREY if kind in _STYLES and not earlier else colour(earlier)
        ax.contour(x, y, heights, np.unique(levels), colors=shade, linestyles=dashes, linewidths=1.1)
        ax.plot([], [], dashes, color=shade, gid=kind, label=plain(label or kind))
    legend = _legend(ax, "posterior", None)
    legend[f"contours hold {', '.join(f'{share:.0%}' for share in CONTOURS)}"] = key(linestyle="")
    finish(ax, names[0], names[1], legend)


def histogram(ax: Axes, values: Mapping[str, Floats], quantity: Quantity) -> None:
    """Draw histograms on the same bins: the last filled, and any before it in outline."""
    every = np.concatenate(list(values.values()))
    edges, legend = np.histogram_bin_edges(every, int(np.clip(1.5 * np.sqrt(len(every)), 5, 80))), {}
    for at, (name, some) in enumerate(values.items(), 1):
        style: dict[str, Any] = {"color": DARK, "zorder": 2}
        if at == len(values):
            style = {"color": BLUE, "fill": True, "alpha": 0.55}
        legend[name] = ax.stairs(np.histogram(some, edges)[0], edges, gid=name, **style)
    ax.locator_params("y", integer=True)
    finish(ax, quantity.name, "Number of groups", legend)


def heat_map(ax: Axes, table: pd.DataFrame) -> None:
    """Draw a table of probabilities, with the numbers where there is room."""
    values = table.to_numpy()
    image = ax.imshow(values, origin="lower", aspect="auto", cmap="Blues", vmin=0)
    for set_ticks, labels in ((ax.set_xticks, table.columns), (ax.set_yticks, table.index)):
        at = np.arange(0, len(labels), -(-len(labels) // 10))
        set_ticks(at, [f"{value:.3g}" for value in labels[at]])
    if max(values.shape) <= 10:
        for (row, column), value in np.ndenumerate(values):
            shade = "white" if value > 0.6 * values.max() else "black"
            ax.text(column, row, f"{value:.3f}", ha="center", va="center", color=shade, fontsize="small")
    ax.figure.colorbar(image, ax=ax, label="Posterior probability")
    finish(ax, table.columns.name, table.index.name, {})
