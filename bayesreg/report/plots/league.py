"""League tables: intervals in order, and shrunken estimates against raw ones."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.report import text
from bayesreg.report.plots import axes
from bayesreg.report.plots.axes import GREY, Axes, drawn, plain
from bayesreg.report.quantity import Quantity
from bayesreg_kernels.arrays import Floats, Ints

_MOST_LABELLED = 60
_MOST_RAW = 200  # more raw estimates than this would bury the intervals
_EXTREMES = 5


def caterpillar(
    ax: Axes,
    labels: pd.Index,
    series: Mapping[Hashable, Floats],
    raw: Floats | None,
    quantity: Quantity,
    overall: float | None,
    alpha: float,
    insist: bool,
) -> None:
    """Draw each series' rows-by-3 intervals side by side, with the rows in order of the first's medians.

    Every row is named if there is room, and otherwise the highest and the lowest are.
    """
    from matplotlib.lines import Line2D  # added as they are, lines spare the axes a search for limits
    from matplotlib.patches import Patch

    count, first, legend = len(labels), len(drawn(ax, "estimate")), dict[str, Any]()
    lower, medians, upper = next(iter(series.values())).T
    order, at = np.lexsort([lower + upper, medians]), np.arange(1, count + 1)
    names = [plain(labels[row], 20 if count <= 6 else 45) for row in order] if count <= _MOST_LABELLED else []
    if first and sorted(earlier := [tick.get_text() for tick in ax.get_xticklabels()]) == sorted(names):
        order = order[np.argsort(names)][np.argsort(np.argsort(earlier))]  # keep the places that they have
        names = earlier
    if names:
        lines = 1 + max(name.count("\n") for name in names)
        axes.grow(ax, max(430, 70 + count * 10 * lines), 290 + axes.widest(names))
    for number, (name, values) in enumerate(series.items(), first):
        x, shade = at + 0.6 * number / max(len(series), 3) - 0.3 * (1 - 1 / len(series)), axes.colour(number)
        width, opacity = np.clip(100 / count, 0.4, 1.5), 1 if count <= 100 else 0.5 if count <= 1000 else 0.2
        style: dict[str, Any] = {"color": shade, "linewidth": width, "alpha": opacity, "gid": "interval"}
        ax.add_line(Line2D(*axes.segments(x, *values[order][:, [0, 2]].T), solid_capstyle="butt", **style))
        style = axes.dots(count * len(series)) | {"zorder": 3, "label": plain(name), "gid": "estimate"}
        ax.add_line(Line2D(x, values[order, 1], color=shade, **style))
    points = drawn(ax, "estimate")
    if len(points) == 1:
        name = f"Posterior median, {axes.percent(alpha)} interval"
        legend[name] = axes.key(color=points[0].get_color(), marker="o", markersize=4)
    else:
        legend |= {name: Patch(color=line.get_color()) for name, line in axes.by_name(points).items()}
    if raw is not None and count <= _MOST_RAW and len(points) == 1:
        style = {"markersize": axes.dots(count)["markersize"], "markeredgewidth": 0.7, "gid": "observed"}
        (legend["Observed"],) = ax.plot(at, raw[order], "x", color=GREY, **style)
    if overall is not None and not first:
        legend["Overall"] = ax.axhline(overall, color=axes.ORANGE, linewidth=0.9, gid="pooled")
    shown = np.concatenate([line.get_ydata() for line in (*drawn(ax, "interval"), *drawn(ax, "observed"))])
    low, high = axes.extent(shown, quantity.log, quantity.null, insist)
    axes.reference_line(ax, "y", quantity.null, low, high)
    axes.set_range(ax, "y", low, high, quantity.log)
    ax.set_xlim(0.4 - count / 100, count * 1.01 + 0.6)
    if names:
        spacing = (axes.room(ax)[0] - 60) / (count + 0.2)
        upright = axes.widest(names) > 0.9 * spacing
        ax.set_xticks(at, names, fontsize=np.clip(spacing, 4, axes.SMALL), rotation=90 * upright)
    elif not first:
        axes.grow(ax, 540, 320)
        _name_extremes(
            ax, labels, medians, order, f"for {next(iter(legend))}" if len(series) > 1 else "medians"
        )
    axes.finish(ax, "" if names else "Rank, from the lowest median", quantity.name, legend)


def _name_extremes(ax: Axes, labels: pd.Index, medians: Floats, order: Ints, what: str) -> None:
    """List the highest and the lowest rows, with their medians, beside the axes."""
    order = order[np.isfinite(medians[order])]
    style: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "fontsize": 7.5}
    for title, rows, side in (("Highest", order[::-1], "top"), ("Lowest", order, "bottom")):
        lines = [f"{plain(labels[row], 32)}: {text.number(medians[row], 3)}" for row in rows[:_EXTREMES]]
        words = "\n".join(
            [f"{title} {what}" + f", by {plain(labels.name, 20)}" * (labels.name is not None), *lines]
        )
        ax.annotate(words, (1, side == "top"), (5, 0), va=side, linespacing=1.4, gid="name", **style)


def shrinkage(ax: Axes, frame: pd.DataFrame, quantity: str, categories: Sequence[Hashable]) -> None:
    """Draw posterior ``mean`` against ``raw`` estimates, and name those that moved the most.

    With ``categories``, the column ``category`` has each row's position among them.
    """
    raw, mean, legend = frame["raw"].to_numpy(), frame["mean"].to_numpy(), dict[str, Any]()
    for number, name in enumerate(categories or [None]):
        rows = frame["category"].to_numpy() == number if categories else slice(None)
        ax.plot(
            raw[rows], mean[rows], color=axes.colour(number), alpha=0.7, gid="estimate", **axes.dots(len(raw))
        )
        if categories:
            legend[plain(name)] = axes.key(color=axes.colour(number), marker="o", linestyle="")
    ends = np.clip([raw.min(), raw.max()], mean.min() - np.ptp(mean) / 2, mean.max() + np.ptp(mean) / 2)
    (legend["No shrinkage"],) = ax.plot(ends, ends, "--", color=GREY, linewidth=0.9, gid="reference")
    ax.autoscale_view()
    moved = np.argsort(-np.abs(raw - mean))[:6]
    axes.name_points(ax, raw, mean, {at: frame.index[at] for at in moved.tolist()})
    axes.finish(ax, f"Observed {quantity}", "Posterior mean", legend)
