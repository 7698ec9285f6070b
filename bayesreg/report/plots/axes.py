"""What all figures share: colours, labels as plain text, legends, log axes and names beside points."""

import textwrap
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bayesreg.errors import optional_import
from bayesreg.report import text
from bayesreg_kernels.arrays import Floats, floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:
    Axes = Any  # Matplotlib is optional, and slow to import

#: A plot whose numbers are computed, and that waits only for its axes.
type Drawing = Callable[[Axes], None]

# After Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#1f5fa8", "#d55e00", "#009e73", "#b0529a", "#c99700", "#56b4e9", "#6b4c2a", "#222222")
BLUE, ORANGE, GREY, DARK = COLOURS[0], COLOURS[1], "#808080", "#222222"
#: The size of the text in a figure's rows, in points.
SMALL = 8.5
_MOST_LINES = 3
#: Where a name may stand from its point, in points.
_OFFSETS = floats(
    [
        (side * (4 + rise / 3), up * rise)
        for rise in (0, 6, *range(14, 100, 9))
        for up in (1, -1)
        for side in (1, -1)
    ]
)


def new_axes() -> Axes:
    """Return the axes of a new pyplot figure."""
    axes: Axes = optional_import("matplotlib.pyplot", extra="plot").subplots(layout="constrained")[1]
    return axes


def colour(number: int) -> str:
    """Return the colour of the series of this number."""
    return COLOURS[number % len(COLOURS)]


def drawn(ax: Axes, gid: str) -> list[Any]:
    """Return the artists that show one thing, from this call and from earlier ones."""
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def plain(name: Hashable, width: int = 60) -> str:
    """Return a user's label, wrapped if it is long, and safe from being read as a formula."""
    label = text.label(name)
    if len(label) > width:
        label = textwrap.fill(label, width, max_lines=_MOST_LINES, placeholder=" ...")
    return label.replace("$", r"\$")


def widest(labels: Iterable[str], size: float = SMALL) -> float:
    """Return the width in points of the widest line among some labels."""
    from matplotlib.font_manager import FontProperties

    font = FontProperties(size=size)
    longest = sorted({line for label in labels for line in label.split("\n")}, key=lambda s: (len(s), s))[-6:]
    return 1.04 * max((_width(line, font) for line in longest), default=0.0)


@lru_cache(maxsize=1024)
def _width(line: str, font: Any) -> float:
    from matplotlib.textpath import text_to_path

    return float(text_to_path.get_text_width_height_descent(line, font, False)[0])


def room(ax: Axes) -> Floats:
    """Return the width and height in points that the axes and their labels share."""
    assert ax.figure is not None
    place = ax.get_subplotspec()
    if place is None:
        return floats(ax.bbox.size) * 72 / ax.figure.dpi
    rows, columns = place.get_gridspec().get_geometry()
    shares = [len(place.colspan) / columns, len(place.rowspan) / rows]
    return floats(ax.figure.bbox.size) * shares * 72 / ax.figure.dpi


def grow(ax: Axes, width: float, height: float) -> None:
    """Give the figure this size in points, unless it has other axes or a size that the user chose."""
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    figure = ax.figure
    if not isinstance(figure, Figure) or len(figure.axes) > 1:
        return
    if np.allclose(figure.get_size_inches(), rcParams["figure.figsize"]):
        figure.set_size_inches(width / 72, height / 72)
    if figure.get_layout_engine() is None:
        figure.set_layout_engine("constrained")


def dots(count: int) -> dict[str, Any]:
    """Return a style in which this many points can still be told apart."""
    size = float(np.clip(60 / np.sqrt(count + 1), 1.8, 5))
    style = {"linestyle": "", "marker": "o", "markersize": size, "markeredgewidth": 0}
    return style | {"rasterized": count > 5_000}


def segments(at: Any, lower: Any, upper: Any) -> tuple[Floats, Floats]:
    """Return intervals as one broken line, which is drawn in a hundredth of the time of a segment each."""
    return np.repeat(floats(at), 3), np.column_stack([lower, upper, np.full(len(at), np.nan)]).ravel()


def percent(alpha: float) -> str:
    """Return the probability inside an interval, as in "95%"."""
    return f"{100 * (1 - alpha):.6g}%"


def by_name(lines: Sequence[Any]) -> dict[str, Any]:
    """Return lines by their labels, for a legend. Labels that repeat are numbered."""
    names = [line.get_label() for line in lines]
    return {
        f"{name} ({names[: at + 1].count(name)})" if names.count(name) > 1 else name: lines[at]
        for at, name in enumerate(names)
    }


def key(**style: Any) -> Any:
    """Return a line that stands only in a legend."""
    from matplotlib.lines import Line2D

    return Line2D([], [], **style)


def finish(ax: Axes, x: Hashable, y: Hashable, legend: Mapping[str, Any], below: bool = False) -> None:
    """Name the axes, and put the legend outside them, where it can hide nothing."""
    ax.set(xlabel=plain(x, 70), ylabel=plain(y, 50))
    ax.spines[["top", "right"]].set_visible(False)
    if not legend:
        return
    from matplotlib.transforms import offset_copy

    place: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
    if below:
        under = offset_copy(ax.transAxes, ax.figure.figure, y=-36, units="points")
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": under}
    fitting = int(np.clip((room(ax)[0] - 50) // (widest(legend) + 36), 1, len(legend)))
    columns = -(-len(legend) // -(-len(legend) // fitting))  # the fewest that need no more lines
    style: dict[str, Any] = {"frameon": False, "fontsize": SMALL, "columnspacing": 1.2, "borderaxespad": 0.2}
    ax.legend(legend.values(), legend.keys(), ncols=columns, **style, **place)


def log_marks(low: float, high: float) -> Floats:
    """Return round numbers that label a log axis."""
    from matplotlib.ticker import MaxNLocator

    decades = np.log10(high / low)
    powers = np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    powers = powers[powers % max(np.ceil(decades / 6), 1) == 0]
    for steps in ([1, 2, 5] if decades < 2.4 else [1, 3] if decades < 3.4 else [1], [1, 1.5, 2, 3, 5, 7]):
        marks = np.outer(10.0**powers, steps).ravel()
        if len(marks := marks[(low <= marks) & (marks <= high)]) >= 4 or decades > 1.2:
            return floats(marks)
    marks = floats(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high))
    return floats(marks[(low <= marks) & (marks <= high)])


def mark(value: float, _: object = None) -> str:
    """Return a tick's number in the form that a table would print."""
    return f"{value:,.10g}" if 1e-4 <= abs(value) < 1e9 else f"{value + 0.0:g}"


def set_range(ax: Axes, axis: Literal["x", "y"], low: float, high: float, log: bool = False) -> None:
    """Show these values with a margin; on a log axis, with plain round numbers for ticks."""
    ends = np.log([low, high]) if log else floats([low, high])
    ends += np.array([-1, 1]) * (np.ptp(ends) / 25 or abs(ends[0]) / 25 or 1)
    low, high = np.exp(ends) if log else ends
    line, scale = ax.xaxis if axis == "x" else ax.yaxis, "log" if log else "linear"
    if line.get_scale() != scale:
        ax.set(**{f"{axis}scale": scale})
    if log:
        line.set_ticks(log_marks(low, high))
        line.set_tick_params(which="minor", label1On=False)
    elif 1e4 < high - low < 1e9:
        ax.locator_params(axis, nbins=6)
    if log or 1e4 < high - low < 1e9:
        line.set_major_formatter(mark)
    ax.set(**{f"{axis}lim": (low, high)})


def extent(values: Any, log: bool, reference: float | None = None, always: bool = False) -> Floats:
    """Return the least and greatest values that an axis can show, and a ``reference`` that is near them."""
    values = floats(values).ravel()
    values = values[np.isfinite(values) & ((values > 0) | (not log))]
    ends = floats([values.min(), values.max()] if len(values) else [1, 1])
    if reference is None:
        return ends
    low, high, at = np.log([*ends, reference]) if log else [*ends, reference]
    near = always or log or max(low - at, at - high) <= 2 * (high - low)
    return floats([min(ends[0], reference), max(ends[1], reference)]) if near else ends


def reference_line(ax: Axes, axis: Literal["x", "y"], at: float | None, low: float, high: float) -> None:
    """Rule a line at the value of no effect, if there is one from ``low`` to ``high``."""
    if at is not None and low <= at <= high:
        rule = ax.axvline if axis == "x" else ax.axhline
        rule(at, color=DARK, linewidth=0.7, linestyle=":", zorder=1, gid="reference")


def name_points(ax: Axes, x: Floats, y: Floats, names: Mapping[int, Hashable]) -> None:
    """Label some of the points in turn, each at a near place that is inside the axes and hides few others."""
    size = room(ax) - [60, 75]
    spots = (ax.transData - ax.transAxes).transform(np.column_stack([x, y])) * size
    taken, crowd = [np.r_[spots[at] - 2.5, spots[at] + 2.5] for at in names], spots[:: len(x) // 3_000 + 1]
    for at, name in names.items():
        label = plain(name, 40)
        shape = floats([widest([label], 7.5), 8.5 * (1 + label.count("\n"))])
        low = (
            spots[at] + _OFFSETS - shape * np.column_stack([_OFFSETS[:, 0] < 0, np.full(len(_OFFSETS), 0.5)])
        )
        boxes, others = np.hstack([low, low + shape])[:, None], floats(taken)
        apart = (boxes[..., :2] > others[:, 2:]) | (boxes[..., 2:] < others[:, :2])
        clear = np.all(apart[..., 0] | apart[..., 1], axis=1)
        free = clear & ((low >= 0) & (low + shape <= size + 4)).all(axis=1)
        if not free.any():
            continue
        hidden = ((boxes[..., :2] - 2 < crowd) & (crowd < boxes[..., 2:] + 2)).all(axis=2).sum(axis=1)
        best = np.argmin(np.where(free, 25 * hidden + np.hypot(*_OFFSETS.T), np.inf))
        taken.append(boxes[best, 0] + [-8, -1, 8, 1])
        (across, rise), left = _OFFSETS[best], bool(_OFFSETS[best, 0] < 0)
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 1.5}
        ax.annotate(
            label,
            (x[at], y[at]),
            (across, rise),
            textcoords="offset points",
            arrowprops=leader | {"relpos": (left, 0.5)} if abs(rise) > 6 else None,
            bbox={"facecolor": "white", "alpha": 0.6, "linewidth": 0, "pad": 0.3},
            ha="right" if left else "left",
            va="center",
            fontsize=7.5,
            gid="name",
            in_layout=False,
        )
