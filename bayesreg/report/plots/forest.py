"""The forest plot: labelled intervals from the top down, with their numbers in columns beside them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from bayesreg.report import text
from bayesreg.report.plots import axes
from bayesreg.report.plots.axes import DARK, GREY, ORANGE, SMALL, Axes, drawn, plain, widest
from bayesreg.report.quantity import Quantity
from bayesreg_kernels.arrays import Bools, Floats, floats

#: The most rows that each keep a label. A forest of more labels an even selection.
MOST_LABELLED = 150
_PLOT_WIDTH, _COLUMN_GAP, _MARGINS = 230, 12, 95  # points
_NO_INTERVAL = (math.nan,) * 3


@dataclass(frozen=True)
class Row:
    """A line of a forest. An interval is (lower, estimate, upper), and NaN where the row has none.

    ``estimates`` has one interval for each series. ``weight`` is the row's share in the pooled estimate.
    """

    label: Hashable
    kind: Literal["unit", "heading", "pooled", "prediction"] = "unit"
    estimates: Sequence[Sequence[float]] = ()
    observed: Sequence[float] = _NO_INTERVAL
    weight: float = math.nan


@dataclass(frozen=True)
class Forest:
    """All that a forest shows.

    ``series`` names each row's estimates: one posterior, or several categories. ``insist`` keeps the
    reference line in view however far it lies. ``notes`` are printed beneath.
    """

    rows: Sequence[Row]
    quantity: Quantity
    series: Sequence[Hashable]
    alpha: float
    title: Hashable = ""
    insist: bool = False
    notes: Sequence[str] = ()

    @property
    def units(self) -> Bools:
        """Flags the rows that are neither headings nor summaries."""
        return np.array([row.kind == "unit" for row in self.rows])

    @property
    def observed(self) -> Floats:
        """The rows-by-3 observed intervals."""
        return floats([row.observed for row in self.rows])

    @property
    def estimates(self) -> Floats:
        """The series-by-rows-by-3 posterior intervals."""
        none = [_NO_INTERVAL] * len(self.series)
        return floats([row.estimates if len(row.estimates) else none for row in self.rows]).swapaxes(0, 1)

    @property
    def stride(self) -> int:
        """The number of rows to a label."""
        count = int(self.units.sum())
        return 1 if count <= MOST_LABELLED else math.ceil(count / 30)

    def places(self) -> Floats:
        """Return each row's distance from the top, with a gap before a heading or the overall summary."""
        kinds = [row.kind for row in self.rows]
        after = ("pooled", "prediction") if "heading" in kinds else ("unit",)
        gaps = [
            kind == "heading"
            or (kind != "unit" and before in after and (before, kind) != ("pooled", "prediction"))
            for before, kind in pairwise(kinds)
        ]
        stride = self.stride
        steps = [
            (1 + 0.5 * gap) * (stride if kind != "unit" else 1)
            for gap, kind in zip(gaps, kinds[1:], strict=True)
        ]
        return floats(np.r_[0, np.cumsum(steps)])

    def columns(self) -> dict[str, list[str]]:
        """Return the numbers beside the plot, under their headings."""
        level, observed, estimates = axes.percent(self.alpha), self.observed, self.estimates
        weights, columns = floats([row.weight for row in self.rows]), dict[str, list[str]]()
        if np.isfinite(weights).any():
            columns["Weight"] = [f"{weight:.1%}" if np.isfinite(weight) else "" for weight in weights]
        names = [plain(name, 24) for name in self.series]
        if len(names) == 1:
            names = [f"Estimate [{level} CrI]"]
        if np.isfinite(observed[:, 1]).any():
            spans = np.isfinite(observed[:, 0]).any()
            names = [f"Observed [{level} CI]" if spans else "Observed", f"Posterior [{level} CrI]"]
            estimates = np.concatenate([observed[None], estimates])
        return columns | dict(zip(names, text.intervals(estimates), strict=True))


def forest(ax: Axes, shown: Forest) -> None:
    """Draw a forest, and grow the figure to hold it. On axes that have one, add these intervals to it."""
    if drawn(ax, "estimate") and ax.yaxis_inverted():
        _add(ax, shown)
        return
    y, units, observed, estimates = shown.places(), shown.units, shown.observed, shown.estimates
    observed = observed if shown.stride == 1 else np.full_like(observed, np.nan)  # they would hide the rest
    count, paired = len(shown.series), bool(np.isfinite(observed[:, 0]).any())
    labels = [plain(row.label, 50) for row in shown.rows]
    columns = shown.columns() if shown.stride == 1 and count <= 4 else {}
    size = _make_room(ax, shown, labels, columns, max(1 + 0.3 * paired, 0.62 * count))
    limits = _limits(shown)
    level, legend = axes.percent(shown.alpha), dict[str, Any]()
    if np.isfinite(observed[:, 1]).any():
        line = _observed(ax, shown, y - 0.17 * paired, limits)
        legend[f"Observed, {level} confidence interval" if paired else "Observed"] = line
    offsets = (np.arange(count) - (count - 1) / 2) * 0.66 / count + 0.2 * paired
    for number, name in enumerate(shown.series):
        line = _intervals(ax, (y + offsets[number])[units], estimates[number, units], limits, number, name)
        if count > 1 or legend:
            legend[plain(name) if count > 1 else f"Posterior median, {level} credible interval"] = line
    _summaries(ax, shown, y, offsets * (count > 1), limits)
    _frame(ax, shown, y, labels, size)
    _columns(ax, columns, shown, y, size)
    axes.set_range(ax, "x", limits[0], limits[1], shown.quantity.log)
    if not shown.quantity.log:
        ax.locator_params("x", nbins=5)
    axes.reference_line(ax, "x", shown.quantity.null, *limits)
    axes.finish(ax, shown.quantity.name, "", legend, below=True)
    if shown.notes:
        under = ax.get_legend() or ax.xaxis.label
        note = "\n".join(plain(line, 110) for line in shown.notes)
        place: dict[str, Any] = {"xycoords": ("axes fraction", under), "textcoords": "offset points"}
        ax.annotate(note, (0.5, 0), (0, -3), ha="center", va="top", fontsize=size, gid="note", **place)


def _make_room(
    ax: Axes, shown: Forest, labels: Sequence[str], columns: dict[str, list[str]], depth: float
) -> float:
    """Grow the figure; if it cannot be, drop the ``columns`` that do not fit. Return the size of text."""
    lines = shown.places()[-1] / shown.stride + 2.5
    depth = max(depth, 0.85 * (1 + max(label.count("\n") for label in labels)))
    widths = {name: 1.08 * widest([name, *cells]) + _COLUMN_GAP for name, cells in columns.items()}
    left = 1.1 * widest([*labels, plain(shown.title, 50)]) + 20
    below = _MARGINS + 11 * len(shown.notes)
    right = sum(widths.values())
    plot = max(_PLOT_WIDTH, widest(shown.notes) + 10 - 2 * min(left, right))
    axes.grow(ax, max(left + plot + right, 400), 13.5 * depth * lines + below)
    width, height = axes.room(ax)
    height -= 60 * (len(ax.figure.axes) > 1)  # a neighbour's legend may take that much
    size = float(np.clip((height - below) / lines / 1.15, 4, SMALL))
    while columns and (left + sum(widths[name] for name in columns)) * size / SMALL > width - 130:
        del columns[next(iter(columns))]
    return size


def _limits(shown: Forest) -> Floats:
    """Return the range to show: every estimate, and every interval but observed ones that dwarf the rest."""
    log, observed = shown.quantity.log, shown.observed[: None if shown.stride == 1 else 0]
    ends = axes.extent(np.r_[shown.estimates.ravel(), observed[:, 1]], log)
    there, back = (np.log, np.exp) if log else (floats, floats)
    farthest = back(there(ends) + np.ptp(there(ends)) * np.array([-1, 1]))
    values = np.r_[ends, np.clip(observed.ravel(), *farthest)]
    return axes.extent(values, log, shown.quantity.null, shown.insist)


def _spans(ax: Axes, y: Floats, intervals: Floats, limits: Floats, **style: Any) -> None:
    """Draw intervals, with an arrow at each end that lies beyond the ``limits``."""
    at, ends = axes.segments(y, *np.clip(intervals[:, [0, 2]], *limits).T)
    ax.plot(ends, at, solid_capstyle="butt", **style)
    for beyond, end, marker in ((intervals[:, 0] < limits[0], 0, "<"), (intervals[:, 2] > limits[1], 1, ">")):
        if beyond.any():
            x = np.full(beyond.sum(), limits[end])
            ax.plot(x, y[beyond], marker, color=style["color"], markersize=3.5, gid="arrow")


def _intervals(ax: Axes, y: Floats, values: Floats, limits: Floats, number: int, name: Hashable) -> Any:
    shade, few = axes.colour(number), len(y) <= MOST_LABELLED
    width, opacity = (1.4, 1.0) if few else (0.3, 0.3)
    _spans(ax, y, values, limits, color=shade, linewidth=width, alpha=opacity, gid="interval")
    style: dict[str, Any] = axes.dots(len(y)) | ({"markersize": 4.5} if few else {})
    ax.plot(values[:, 1], y, color=shade, zorder=3, label=plain(name), gid="estimate", **style)
    return axes.key(color=shade, marker="o", markersize=4)


def _observed(ax: Axes, shown: Forest, y: Floats, limits: Floats) -> Any:
    """Draw the observed intervals, with squares whose areas follow the weights."""
    units = shown.units
    observed, y, weights = shown.observed[units], y[units], floats([row.weight for row in shown.rows])[units]
    if not np.isfinite(observed[:, 0]).any():
        style: dict[str, Any] = {"markersize": 4.5, "markeredgewidth": 0.8, "gid": "observed"}
        return ax.plot(observed[:, 1], y, "x", color=DARK, zorder=4, **style)[0]
    _spans(ax, y, observed, limits, color=DARK, linewidth=0.8, gid="observed interval")
    areas = 42 * weights / np.nanmax(weights) if np.isfinite(weights).any() else np.full(len(y), 12)
    ax.scatter(observed[:, 1], y, np.fmax(areas, 2), DARK, marker="s", linewidths=0, zorder=3, gid="observed")
    return axes.key(color=DARK, marker="s", markersize=4, linewidth=0.8)


def _summaries(ax: Axes, shown: Forest, y: Floats, offsets: Floats, limits: Floats) -> None:
    """Draw a diamond for each pooled estimate, and a bar for each prediction interval."""
    count = len(shown.series)
    half = 0.33 * shown.stride / count
    for row, place in zip(shown.rows, y, strict=True):
        for number, interval in enumerate(row.estimates if row.kind != "unit" else ()):
            lower, middle, upper = np.clip(interval, *limits)
            at, shade = place + offsets[number], axes.colour(number) if count > 1 else ORANGE
            if row.kind == "pooled":
                heights = [at, at - half, at, at + half]
                ax.fill([lower, middle, upper, middle], heights, color=shade, linewidth=0.5, gid="pooled")
            else:
                style: dict[str, Any] = {"linewidth": 3, "alpha": 0.6, "gid": "prediction"}
                _spans(ax, floats([at]), floats([interval]), limits, color=shade, **style)


def _frame(ax: Axes, shown: Forest, y: Floats, labels: Sequence[str], size: float) -> None:
    """Label the rows, and rule off the heading."""
    stride = shown.stride
    kept = [at for at, row in enumerate(shown.rows) if row.kind != "unit" or at % stride == 0]
    ax.set_yticks(y[kept], [labels[at] for at in kept], fontsize=size)
    for at, tick in zip(kept, ax.get_yticklabels(), strict=True):
        tick.set_fontweight("bold" if shown.rows[at].kind in ("heading", "pooled") else "normal")
    ax.set_ylim(y[-1] + 0.8 * stride, -0.8 * stride)
    ax.tick_params("y", length=0, pad=6)
    ax.tick_params("x", labelsize=SMALL)
    ax.spines["left"].set_visible(False)
    ax.axhline(-0.8 * stride, color=GREY, linewidth=0.6, clip_on=False)
    _heading(ax, plain(shown.title, 50), 0, -6, size, "title")


def _heading(ax: Axes, words: str, side: int, offset: float, size: float, gid: str) -> None:
    place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "right"}
    ax.annotate(words, (side, 1), (offset, 2), va="bottom", fontsize=size, weight="bold", gid=gid, **place)


def _columns(ax: Axes, columns: Mapping[str, Sequence[str]], shown: Forest, y: Floats, size: float) -> None:
    place: dict[str, Any] = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
    style: dict[str, Any] = {"ha": "right", "va": "center_baseline", "fontsize": size, "gid": "column"}
    offset = 0.0
    for name, cells in columns.items():
        offset += (1.08 * widest([name, *cells]) + _COLUMN_GAP) * size / SMALL
        _heading(ax, name, 1, offset, size, "column")
        for cell, at, row in zip(cells, y, shown.rows, strict=True):
            if cell:  # the heading alone tells the layout how wide the column is, which is quicker
                weight = "bold" if row.kind == "pooled" else "normal"
                ax.annotate(cell, (1, at), (offset, 0), weight=weight, in_layout=False, **place, **style)


def _add(ax: Axes, shown: Forest) -> None:
    """Set another posterior's intervals under those of the same labels, in a new colour."""
    for artist in (*drawn(ax, "column"), *drawn(ax, "note")):  # they tell of the first alone
        artist.remove()
    if len(drawn(ax, "estimate")) == 1:
        for artist in (*drawn(ax, "pooled"), *drawn(ax, "prediction")):
            artist.set_color(axes.colour(0))
    ticks = [
        (tick.get_text(), float(at)) for tick, at in zip(ax.get_yticklabels(), ax.get_yticks(), strict=True)
    ]
    free, rows, y = list(ticks), [row for row in shown.rows if len(row.estimates)], []
    for label in (plain(row.label, 50) for row in rows):
        if (tick := next((tick for tick in free if tick[0] == label), None)) is None:
            ticks.append(tick := (label, ticks[-1][1] + 1))
        else:
            free.remove(tick)
        y.append(tick[1])
    log, first = ax.get_xscale() == "log", len(drawn(ax, "estimate"))
    earlier = np.concatenate([line.get_xdata() for line in drawn(ax, "interval")])
    limits = axes.extent(np.r_[ax.get_xlim(), earlier, shown.estimates.ravel()], log)
    paired = bool(drawn(ax, "observed interval"))
    for number, name in enumerate(shown.series, first):
        values = floats([row.estimates[number - first] for row in rows])
        _intervals(ax, floats(y) + 0.2 * (number + paired), values, limits, number, name)
    labels, places = zip(*ticks, strict=True)
    ax.set_yticks(places, labels, fontsize=ax.get_yticklabels()[0].get_fontsize())
    ax.set_ylim(ticks[-1][1] + 0.8, -0.8)
    axes.set_range(ax, "x", limits[0], limits[1], log)
    legend = dict(zip(["Observed"], drawn(ax, "observed"), strict=False)) | axes.by_name(
        drawn(ax, "estimate")
    )
    axes.finish(ax, ax.get_xlabel().replace(r"\$", "$"), "", legend, below=True)
