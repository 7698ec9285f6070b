"""Predictions along a covariate, with their bands and the data."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.report.plots import axes
from bayesreg.report.plots.axes import COLOURS, DARK, Axes, drawn, plain
from bayesreg.report.quantity import Quantity
from bayesreg_kernels.arrays import Floats, floats


@dataclass(frozen=True)
class Curve:
    """One level's (lower, estimate, upper) ``band`` at each ``x``, and its data with their weights."""

    name: Hashable
    x: Floats
    band: Floats
    data_x: Floats
    data_y: Floats
    weights: Floats


@dataclass(frozen=True)
class Abscissa:
    """A covariate's axis. Its numbers are positions among its ``levels``, or with ``dates`` days from 1970.

    On a ``log`` axis, a value of 0 is a control.
    """

    name: Hashable
    log: bool = False
    dates: bool = False
    levels: Sequence[Hashable] = ()


def curves(
    ax: Axes,
    shown: Sequence[Curve],
    along: Abscissa,
    quantity: Quantity,
    alpha: float,
    by: Hashable,
    note: str,
) -> None:
    """Draw each curve in the next colour that the axes lack. More than there are colours get no bands."""
    first, many = len(drawn(ax, "curve")), len(shown) > len(COLOURS)
    every = np.concatenate([np.r_[curve.x, curve.data_x] for curve in shown])
    control = _control_place(every) if along.log and not every.all() else None
    weights = np.concatenate([curve.weights for curve in shown])
    heaviest, count = weights.max(initial=0), len(weights)
    smallest = axes.dots(count)["markersize"] ** 2 / 3
    largest = 3 * smallest * np.clip(heaviest / weights.min(initial=np.inf), 1, 12 / len(shown) ** 0.7)

    def placed(x: Floats, number: int) -> Any:
        if along.dates:
            return (x * 86_400e6).astype("datetime64[us]")
        if along.levels:
            return x + (number - (len(shown) - 1) / 2) * 0.5 / len(shown)
        return x if control is None else np.where(x == 0, control, x)

    for number, curve in enumerate(shown):
        shade, x = axes.colour(first + number), placed(curve.x, number)
        apart = np.full(len(x), bool(along.levels)) | ((curve.x == 0) & along.log)
        lower, middle, upper = curve.band.T
        width, name = 0.9 if many else 1.6, plain(curve.name)
        ax.plot(x[~apart], middle[~apart], color=shade, linewidth=width, label=name, gid="curve", zorder=3)
        if not many:
            ax.fill_between(x, lower, upper, ~apart, color=shade, alpha=0.18, linewidth=0, gid="band")
        if apart.any():
            ax.plot(*axes.segments(x[apart], lower[apart], upper[apart]), color=shade, gid="interval")
            ax.plot(
                x[apart], middle[apart], "_", color=shade, markersize=12, markeredgewidth=1.6, gid="estimate"
            )
        areas = np.fmax(largest * curve.weights / heaviest, smallest)
        edge = shade if len(shown) + first > 1 else DARK
        style: dict[str, Any] = {
            "facecolors": edge + "40",
            "edgecolors": edge,
            "linewidths": 0.6 if count < 300 else 0,
        }
        ax.scatter(placed(curve.data_x, number), curve.data_y, areas, zorder=2.5, gid="observed", **style)
    _abscissa(ax, along, every, control)
    heights = np.concatenate(
        [np.r_[curve.band[:, 1 if many else slice(None)].ravel(), curve.data_y] for curve in shown]
    )
    low, high = axes.extent(np.r_[heights, ax.get_ylim() if first else []], quantity.log, quantity.null)
    axes.set_range(ax, "y", low, high, quantity.log)
    axes.reference_line(ax, "y", quantity.null, low, high)
    axes.finish(ax, along.name, quantity.name, {} if many and not along.levels else _legend(ax, alpha))
    if (legend := ax.get_legend()) and by is not None and not first:
        legend.set_title(plain(by))
        legend.get_title().set_fontsize(axes.SMALL)
    if many and not along.levels:
        ends = floats([curve.band[-1, 1] for curve in shown])
        order = np.argsort(ends)[[0, -1, 1, -2]]
        x = floats([np.asarray(line.get_xydata())[-1, 0] for line in drawn(ax, "curve")[first:]])
        axes.name_points(ax, x, ends, {at: shown[at].name for at in order.tolist()})
    if note:
        place: dict[str, Any] = {"xycoords": ax.xaxis.label, "textcoords": "offset points", "gid": "note"}
        ax.annotate(plain(note, 90), (0.5, 0), (0, -4), ha="center", va="top", fontsize=7.5, **place)


def _legend(ax: Axes, alpha: float) -> dict[str, Any]:
    lines = drawn(ax, "curve")
    if len(lines) > 1:
        return axes.by_name(lines)
    return {
        f"Posterior, with {axes.percent(alpha)} interval": (*drawn(ax, "band"), lines[0]),
        "Observed": axes.key(
            linestyle="", marker="o", color=DARK, markerfacecolor=DARK + "40", markeredgewidth=0.6
        ),
    }


def _control_place(doses: Floats) -> float:
    """Return where a dose of 0 stands on a log axis: a little to the left of the least."""
    least, most = doses[doses > 0].min(), doses.max()
    return float(least / max(most / least, 2) ** 0.18)


def _abscissa(ax: Axes, along: Abscissa, values: Floats, control: float | None) -> None:
    if along.dates:
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        ax.xaxis.set_major_locator(locator := AutoDateLocator())  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    elif along.levels:
        names = [plain(level, 20) for level in along.levels]
        upright = axes.widest(names, 10) * len(names) > axes.room(ax)[0] - 80
        ax.set_xticks(range(len(names)), names, rotation=90 * upright)
        ax.set_xlim(-0.5, len(names) - 0.5)
    elif along.log:
        least, most = axes.extent(values, log=True)
        axes.set_range(ax, "x", control or least, most, log=True)
        if control is not None:  # the axis is broken between the controls and the doses
            gap = control**0.55 * least**0.45
            marks = axes.log_marks(gap * (least / gap) ** 0.5, ax.get_xlim()[1])
            ax.set_xticks([control, *marks], ["0", *map(axes.mark, marks)])
            ax.set_xticks([], minor=True)
            style: dict[str, Any] = {"ha": "center", "va": "center", "backgroundcolor": "white"}
            ax.text(gap, 0, "//", transform=ax.get_xaxis_transform(), size=axes.SMALL, gid="break", **style)
