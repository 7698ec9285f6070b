"""Drawing on Matplotlib axes, from plain arrays and frames. No global setting is touched."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.errors import optional_import
from bayesreg.report import text
from bayesreg_kernels.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLUE, _ORANGE, _GREY = "#1f5fa8", "#d9730d", "#777777"
_COLOURS = (_BLUE, _ORANGE, "#2a8c5a", "#a23b72", "#6b5b2a", "#3aa6b9")
_STYLES = {"posterior": "-", "prior": ":", "normal approximation": "--"}
_MOST_LABELS = 40
_LONGEST_LABEL = 30
#: The probabilities that contours enclose.
CONTOURS = np.array([0.5, 0.8, 0.95, 0.99])


def new_axes(rows: int = 0) -> "Axes":
    """Return the axes of a new pyplot figure, with room for so many labelled rows."""
    height = max(4.4, 1.4 + 0.2 * min(rows, _MOST_LABELS))
    pyplot = optional_import("matplotlib.pyplot", extra="plot")
    axes: Axes = pyplot.subplots(figsize=(7, height), layout="constrained")[1]
    return axes


def _plain(name: Hashable, longest: int = _LONGEST_LABEL) -> str:
    """Return a user's label, short enough to fit, and safe from being read as a formula."""
    return text.shortened(text.label(name), longest).replace("$", r"\$")


def _finish(ax: "Axes", x: Hashable, y: Hashable, legend: Mapping[str, Any]) -> None:
    ax.set(xlabel=_plain(x, 70), ylabel=_plain(y, 50))
    ax.spines[["top", "right"]].set_visible(False)
    if legend:  # above the axes, where it can hide nothing
        place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0.2}
        columns = 2 if sum(map(len, legend)) > 70 else len(legend)
        ax.legend(legend.values(), legend.keys(), ncols=columns, frameon=False, fontsize="small", **place)


def _dots(count: int) -> dict[str, Any]:
    """Return a style in which this many points can still be told apart."""
    size = float(np.clip(70 / np.sqrt(count + 1), 1.5, 5))
    return {"linestyle": "", "marker": "o", "markersize": size, "rasterized": count > 5_000}


def _spaced(count: int, most: int) -> list[int]:
    """Return the positions that get a label: all of few, and of many an even selection."""
    return list(range(count)) if count <= most else np.linspace(0, count - 1, most // 2, dtype=int).tolist()


def densities(ax: "Axes", curves: Mapping[Hashable, tuple[Floats, Mapping[str, Floats]]]) -> None:
    """Draw, for each named quantity, the curves that it has of posterior, prior and normal approximation."""
    legend, alone = dict[str, Any](), len(curves) == 1
    for number, (name, (x, heights)) in enumerate(curves.items()):
        colour = _COLOURS[number % len(_COLOURS)]
        ax.fill_between(x, heights["posterior"], color=colour, alpha=0.15, linewidth=0)
        for kind, height in heights.items():
            shade = {"prior": _GREY, "normal approximation": _ORANGE}.get(kind, colour) if alone else colour
            (line,) = ax.plot(x, height, _STYLES[kind], color=shade)
            legend.setdefault(_plain(name) if kind == "posterior" and not alone else kind, line)
    # A density may be infinite at a bound.
    peak = max(np.quantile(heights["posterior"], 0.98) for _, heights in curves.values())
    ax.set_ylim(0, 1.2 * peak or 1)
    _finish(
        ax,
        next(iter(curves)) if alone else "",
        "density",
        dict(sorted(legend.items(), key=lambda entry: entry[0] in _STYLES)),
    )


def contours(
    ax: "Axes", x: Floats, y: Floats, surfaces: Mapping[str, tuple[Floats, Floats]], names: Sequence[Hashable]
) -> None:
    """Draw y-by-x surfaces, each at its own levels: those that enclose the shares in `CONTOURS`."""
    legend, shares = dict[str, Any](), ", ".join(f"{share:.0%}" for share in CONTOURS)
    for (name, (heights, levels)), colour in zip(surfaces.items(), _COLOURS, strict=False):
        ax.contour(x, y, heights, np.unique(levels), colors=colour, linestyles=_STYLES[name], linewidths=1.1)
        (legend[name if legend else f"{name} ({shares})"],) = ax.plot([], [], _STYLES[name], color=colour)
    _finish(ax, names[0], names[1], legend)


def heat_map(ax: "Axes", table: pd.DataFrame) -> None:
    """Draw a table of probabilities, with the numbers where there is room."""
    values = table.to_numpy()
    image = ax.imshow(values, origin="lower", aspect="auto", cmap="Blues", vmin=0)
    for set_ticks, labels in ((ax.set_xticks, table.columns), (ax.set_yticks, table.index)):
        at = _spaced(len(labels), 12)
        set_ticks(at, [f"{value:.3g}" for value in labels[at]])
    if max(values.shape) <= 10:
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if value > 0.6 * values.max() else "black"
            ax.text(column, row, f"{value:.3f}", ha="center", va="center", color=colour, fontsize="small")
    ax.figure.colorbar(image, ax=ax, label="posterior probability")
    _finish(ax, table.columns.name, table.index.name, {})


def _intervals(ax: "Axes", frame: pd.DataFrame, upright: bool) -> dict[str, Any]:
    """Draw each row's median and interval, with its raw estimate if it has one; return the legend."""
    at, dots, legend = np.arange(len(frame)), _dots(len(frame)), {}

    def points(where: Any, values: Any, **style: Any) -> Any:
        return ax.plot(*((where, values) if upright else (values, where)), **(dots | style))[0]

    def spans(where: Any, lower: Any, upper: Any, colour: str) -> None:
        width, alpha = np.clip(100 / len(frame), 0.4, 1.6), 1 if len(frame) <= 100 else 0.3
        # One broken line is drawn in a hundredth of the time of a segment for each row.
        ends, places = (
            np.column_stack([lower, upper, np.full(len(where), np.nan)]).ravel(),
            np.repeat(where, 3),
        )
        points(
            places,
            ends,
            color=colour,
            linestyle="-",
            marker="",
            linewidth=width,
            alpha=alpha,
            solid_capstyle="butt",
        )

    spans(at, frame["lower"], frame["upper"], _BLUE)
    legend["posterior median, 95% interval"] = points(at, frame["median"], color=_BLUE, zorder=3)
    if "raw" in frame:
        offset = 0.0
        if "raw_lower" in frame and len(frame) <= _MOST_LABELS:
            offset = -0.28
            spans(at + offset, frame["raw_lower"], frame["raw_upper"], "#bbbbbb")
        legend["raw"] = points(at + offset, frame["raw"], color=_GREY, marker="x", markeredgewidth=0.7)
    return legend


def forest(ax: "Axes", frame: pd.DataFrame, overall: pd.DataFrame | None, quantity: str, log: bool) -> None:
    """Draw labelled intervals from the top down, and beneath them those of the ``overall`` rows."""
    legend = _intervals(ax, frame, upright=False)
    ticks: list[float] = [*_spaced(len(frame), _MOST_LABELS)]
    labels, stride = [_plain(frame.index[int(at)]) for at in ticks], max(len(frame) / _MOST_LABELS, 1)
    if overall is not None:
        at = len(frame) - 1 + stride * (1.6 + np.arange(len(overall)))
        ax.hlines(at, overall["lower"], overall["upper"], _ORANGE, linewidth=2.5)
        ax.plot(overall["median"], at, "D", color=_ORANGE)
        ax.axvline(overall["median"].iloc[0], color=_ORANGE, linewidth=0.6, zorder=0)
        ticks, labels = [*ticks, *at], [*labels, *map(_plain, overall.index)]
    if log:
        ax.set_xscale("log")
        low, high = ax.get_xlim()
        ax.xaxis.set_major_formatter("{x:g}")
        if high < 300 * low:  # too few powers of ten to label the axis
            marks = np.outer(10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high)), [1, 2, 5]).ravel()
            marks = marks[(low < marks) & (marks < high)]
            if len(marks) < 3:
                from matplotlib.ticker import MaxNLocator

                marks = np.asarray(MaxNLocator(6).tick_values(low, high))
            ax.set_xticks(marks[(low < marks) & (marks < high)])
            ax.tick_params("x", which="minor", labelbottom=False)
    ax.set_yticks(ticks, labels, fontsize="small")
    ax.set_ylim(ticks[-1] + 0.7 * stride, -0.7 * stride)
    _finish(ax, quantity, "", legend)


def caterpillar(ax: "Axes", frame: pd.DataFrame, quantity: str) -> None:
    """Draw intervals side by side, in the order of their medians."""
    frame = frame.sort_values("median", kind="stable")
    legend, labelled = _intervals(ax, frame, upright=True), len(frame) <= _MOST_LABELS
    if labelled:
        ax.set_xticks(range(len(frame)), [_plain(name, 20) for name in frame.index], fontsize="small")
        ax.tick_params("x", labelrotation=90 * (sum(len(_plain(name)) + 1 for name in frame.index) > 60))
    ax.set_xlim(-0.5 - len(frame) / 100, len(frame) * 1.01 - 0.5)
    _finish(ax, "" if labelled else "groups, in order of their medians", quantity, legend)


def _name_points(ax: "Axes", x: Floats, y: Floats, labels: Sequence[Hashable]) -> None:
    """Label points, the first before the rest, leaving out any label that would lie on another."""
    ax.autoscale_view()
    placed: list[Floats] = []
    for point, name in zip(np.column_stack([x, y]), labels, strict=True):
        spot = ax.transAxes.inverted().transform(ax.transData.transform(point))
        if all((np.abs(spot - other) > [0.25, 0.045]).any() for other in placed):
            placed.append(spot)
            left = spot[0] > 0.6
            style: dict[str, Any] = {"ha": "right" if left else "left", "fontsize": "x-small"}
            ax.annotate(
                _plain(name, 20), tuple(point), (-4 if left else 4, 3), textcoords="offset points", **style
            )


def shrinkage(ax: "Axes", frame: pd.DataFrame, quantity: str) -> None:
    """Draw shrunken estimates against raw ones, and name those that moved the most."""
    raw, mean = frame["raw"].to_numpy(), frame["mean"].to_numpy()
    (dots,) = ax.plot(raw, mean, color=_BLUE, alpha=0.7, markeredgewidth=0, **_dots(len(frame)))
    ends = np.clip([raw.min(), raw.max()], mean.min() - np.ptp(mean) / 2, mean.max() + np.ptp(mean) / 2)
    (line,) = ax.plot(ends, ends, "--", color=_GREY, linewidth=0.9)
    moved = np.argsort(-np.abs(raw - mean))[:6]
    _name_points(ax, raw[moved], mean[moved], frame.index[moved].tolist())
    _finish(ax, f"raw {quantity}", "posterior mean", {"groups": dots, "no shrinkage": line})


def funnel(ax: "Axes", points: pd.DataFrame, limits: pd.DataFrame, quantity: str) -> None:
    """Draw ``raw`` estimates against their ``size``, or their ``se``, inside predictive limits.

    ``limits`` is indexed by that column, and has the 0.1%, 2.5%, 50%, 97.5% and 99.9% points.
    """
    by = str(limits.index.name)
    measure, raw, along = points[by].to_numpy(), points["raw"].to_numpy(), limits.index.to_numpy()
    bounds, flipped = limits.to_numpy().T, by == "se"  # meta-analysis stands its funnel upright

    def xy(first: Floats, second: Floats) -> tuple[Floats, Floats]:
        return (second, first) if flipped else (first, second)

    band, legend = ax.fill_betweenx if flipped else ax.fill_between, dict[str, Any]()
    if len(along) == 1:
        along, bounds = along * [0.9, 1.1], bounds.repeat(2, axis=1)
    for name, (lower, upper), colour in (("99.8%", (0, 4), "#e6eef7"), ("95%", (1, 3), "#c3d7ec")):
        legend[f"{name} predictive limits"] = band(along, bounds[lower], bounds[upper], color=colour)
    ax.plot(*xy(along, bounds[2]), color=_GREY, linewidth=0.8)
    ax.plot(*xy(measure, raw), color=_BLUE, markeredgewidth=0, **_dots(len(points)))
    if flipped:
        ax.invert_yaxis()
    elif along[-1] > 30 * along[0]:
        ax.set_xscale("log")
    # The limits of the smallest groups may dwarf the data.
    shown = np.r_[raw, np.median(bounds, axis=1)]
    (ax.set_xlim if flipped else ax.set_ylim)(
        shown.min() - np.ptp(shown) / 15, shown.max() + np.ptp(shown) / 15
    )
    lower, upper = (np.interp(measure, along, bounds[k]) for k in (1, 3))
    beyond = np.maximum(lower - raw, raw - upper) / (upper - lower)
    named = np.argsort(-beyond)[: min(np.count_nonzero(beyond > 0), 6)]
    _name_points(ax, *xy(measure[named], raw[named]), points.index[named].tolist())
    _finish(ax, *((quantity, "standard error") if flipped else ("size", quantity)), legend)


def dose_response(ax: "Axes", curve: pd.DataFrame, observed: pd.DataFrame, outcome: str) -> None:
    """Draw the fitted probability with its band, and observed shares (``raw``, of ``size``), both by dose."""
    dose, size = curve.index.to_numpy(), observed["size"].to_numpy()
    band = ax.fill_between(dose, curve["lower"], curve["upper"], color=_BLUE, alpha=0.2, linewidth=0)
    (line,) = ax.plot(dose, curve["mean"], color=_BLUE)
    dots = ax.scatter(observed.index, observed["raw"], 10 + 40 * size / size.max(), _ORANGE, zorder=3)
    if dose[0] > 0 and dose[-1] > 30 * dose[0]:
        ax.set_xscale("log")
    _finish(ax, curve.index.name, outcome, {"posterior mean": line, "95% band": band, "observed": dots})


def residuals(ax: "Axes", observed: Floats, replicated: Floats) -> None:
    """Draw ordered residuals against the lower, median and upper of replicates' at the same places."""
    lower, median, upper = replicated
    band = ax.fill_between(median, lower, upper, color=_BLUE, alpha=0.2, linewidth=0)
    ax.plot(median, median, color=_BLUE, linewidth=0.8)
    (dots,) = ax.plot(median, observed, color=_ORANGE, markeredgewidth=0, **_dots(len(observed)))
    legend = {"observed": dots, "95% of replicated data": band}
    _finish(ax, "median of replicated data", "ordered standardised residual", legend)
