"""What the plots of any table show. The drawing itself is in `bayesreg.report.plots`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from bayesreg.data.groups import Labels
from bayesreg.distributions.transformed import Elementwise, apply
from bayesreg.errors import check_choice, check_probability, suggestion
from bayesreg.report import text
from bayesreg.report.plots import densities, league
from bayesreg.report.plots.axes import COLOURS, Drawing, new_axes
from bayesreg.report.plots.forest import Forest, Row
from bayesreg.report.plots.forest import forest as draw_forest
from bayesreg.report.quantity import Quantity
from bayesreg.results.density_plots import Rows, contours, curves, has_density
from bayesreg.results.keys import RowKeys
from bayesreg.results.labels import positions
from bayesreg_kernels.arrays import Floats, Ints, floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Names: TypeAlias = Hashable | Sequence[Hashable] | None
#: The default plot of more rows than this is a caterpillar.
MOST_IN_FOREST = 40


class Plotted(Rows, Protocol):
    """A table, as its plots see it."""

    extras: Mapping[str, NDArray[Any]]
    row_keys: RowKeys

    def take(self, rows: Ints) -> "Plotted":
        """Return the table of the rows at these positions."""

    def transform(self, function: Elementwise) -> "Plotted":
        """Return the table under a monotone function."""


def as_list(rows: Names) -> list[Hashable]:
    """Return one label, or several, as a list. A tuple is one label."""
    names: list[Any] = (
        list(rows) if isinstance(rows, list | range | pd.Index | pd.Series | np.ndarray) else [rows]
    )
    if not names:
        raise ValueError("rows must name at least one parameter or group.")
    return names


def row_numbers(table: Rows, rows: Names) -> Ints:
    """Return the positions of the ``rows`` named, or of all."""
    if rows is None:
        return np.arange(len(table.index))
    return np.concatenate([positions(table.index, name) for name in as_list(rows)])


def chosen(table: Plotted, rows: Names, transform: Elementwise | None = None) -> Plotted:
    """Return the table of the ``rows`` named, on the scale wanted."""
    part = table if rows is None else table.take(row_numbers(table, rows))
    return part if transform is None else part.transform(transform)


def intervals(table: Plotted, alpha: float, transform: Elementwise | None = None) -> Floats:
    """Return the rows-by-3 lower limits, medians and upper limits."""
    check_probability("alpha", alpha)
    return chosen(table, None, transform).marginals.quantile(floats([[alpha / 2, 0.5, 1 - alpha / 2]]))


def observed(
    table: Plotted, alpha: float, transform: Elementwise | None, limits: Floats | None = None
) -> Floats:
    """Return the raw estimates, between confidence ``limits``, or those of their standard errors if any."""
    raw, se = (floats(table.extras.get(name, np.full(len(table.index), np.nan))) for name in ("raw", "se"))
    df, level = table.extras.get("df") if "se" in table.extras else None, 1 - alpha / 2
    reach = se * (special.ndtri(level) if df is None else special.stdtrit(df, level))
    values = np.column_stack([raw - reach, raw, raw + reach])
    if limits is not None:
        values[:, [0, 2]] = limits
    if transform is not None:
        values = apply(transform, values.ravel()).reshape(values.shape)
        values[:, [0, 2]] = np.sort(values[:, [0, 2]])
    return values


def without_last(index: Labels) -> Labels:
    """Return labels of several levels without the last, which is the category."""
    return cast(pd.MultiIndex, index).droplevel(-1)


def categories(table: Plotted) -> list[Hashable]:
    """Return the categories of shares by group, if they are few and every group has all; else nothing."""
    index = table.index
    if index.nlevels == 1 or not table.row_keys.categories:
        return []
    last = index.get_level_values(-1)
    found = last.unique()
    repeats, odd = divmod(len(index), len(found))
    regular = (
        1 < len(found) <= len(COLOURS)
        and not odd
        and last.equals(found[np.tile(np.arange(len(found)), repeats)])
    )
    groups = without_last(index)
    return found.tolist() if regular and groups.equals(groups[:: len(found)].repeat(len(found))) else []


def by_category(table: Plotted, values: Floats) -> tuple[Labels, list[Hashable], Floats]:
    """Return the groups' labels, their categories if any, and the values as groups by categories by 3."""
    names, index = categories(table), table.index
    labels = without_last(index)[:: len(names)] if names else index
    return labels, names, values.reshape(len(labels), -1, 3)


def heading(labels: Labels) -> str:
    """Return what the labels are the names of."""
    return text.label(tuple(name for name in labels.names if name is not None))


def arranged(labels: Labels, keys: Mapping[str, Floats], order: Any) -> Ints:
    """Return the rows' positions from the top down: by a key's name, or by a Series on their labels."""
    if order is None:
        return np.arange(len(labels))
    if isinstance(order, pd.Series | Mapping):
        values = pd.Series(order)
        values = values if values.index.equals(labels) else values[~values.index.duplicated()].reindex(labels)
        if values.isna().any():
            raise ValueError(
                f"order has no value for {labels[values.isna().to_numpy()].tolist()[0]!r}. Index it by the "
                "rows' labels, as in df.set_index(group)[column]."
            )
        return np.asarray(values.argsort(kind="stable"))
    if not isinstance(order, str):
        raise TypeError("order must be a name or a Series. To list the rows in order, give them as rows=.")
    known = {name: values for name, values in keys.items() if np.isfinite(values).any()}
    if (name := order.removeprefix("-")) not in (*known, "label"):
        raise ValueError(f"order={order!r} is not available here. {suggestion(name, [*known, 'label'])}")
    if name == "label":
        return labels.argsort()[:: -1 if order[0] == "-" else 1]
    return np.argsort(known[name] * (-1 if order[0] == "-" else 1), kind="stable")


def unit_rows(
    table: Plotted,
    alpha: float,
    transform: Elementwise | None,
    order: Any,
    weights: Floats | None = None,
    limits: Floats | None = None,
) -> tuple[dict[int, Row], list[Hashable], Labels]:
    """Return a forest's rows in order, under their positions; their categories, if any; and their labels."""
    labels, names, estimates = by_category(table, intervals(table, alpha, transform))
    raw = np.full((len(labels), 3), np.nan) if names else observed(table, alpha, transform, limits)
    weights = np.full(len(labels), np.nan) if weights is None else weights
    keys = {"estimate": estimates[:, 0, 1], "observed": raw[:, 1], "weight": weights}
    listed = labels.tolist()
    rows = {
        at: Row(listed[at], "unit", estimates[at].tolist(), raw[at].tolist(), weights[at])
        for at in arranged(labels, keys, order).tolist()
    }
    return rows, names, labels


def forest(
    table: Plotted,
    *,
    rows: Names = None,
    transform: Elementwise | None = None,
    order: Any = None,
    quantity: str | None = None,
    reference: float | None = None,
    label: str | None = None,
    alpha: float = 0.05,
) -> Drawing:
    """Choose labelled intervals, beside the raw estimates if there are any."""
    lines, names, labels = unit_rows(chosen(table, rows), alpha, transform, order)
    measured = table.quantity.under(transform).called(quantity, reference)
    series = names or [label or "Posterior"]
    shown = Forest(list(lines.values()), measured, series, alpha, heading(labels), reference is not None)
    return partial(draw_forest, shown=shown)


def caterpillar(
    table: Plotted,
    overall: float | None = None,
    *,
    rows: Names = None,
    transform: Elementwise | None = None,
    quantity: str | None = None,
    reference: float | None = None,
    label: str | None = None,
    alpha: float = 0.05,
) -> Drawing:
    """Choose intervals to set in order."""
    part = chosen(table, rows)
    labels, names, estimates = by_category(part, intervals(part, alpha, transform))
    return partial(
        league.caterpillar,
        labels=labels,
        series=dict(zip(names or [label or "Posterior"], estimates.swapaxes(0, 1), strict=True)),
        raw=observed(part, alpha, transform)[:, 1] if "raw" in part.extras else None,
        quantity=table.quantity.under(transform).called(quantity, reference),
        overall=overall,
        alpha=alpha,
        insist=reference is not None,
    )


def posterior(
    table: Plotted,
    beside: Callable[[Hashable, Floats, Floats], Mapping[str, Floats]] | None = None,
    *,
    rows: Names = None,
    transform: Elementwise | None = None,
    quantity: str | None = None,
    reference: float | None = None,
    label: str | None = None,
) -> Drawing:
    """Choose densities, or the probabilities of counts. ``beside`` gives other curves for a row's."""
    part, measured = chosen(table, rows, transform), table.quantity.under(transform)
    if len(part.index) > len(COLOURS):
        raise ValueError(
            f'More than {len(COLOURS)} densities cannot be told apart. Give rows=, or try "forest".'
        )
    shown = curves(part, label, beside if transform is None else None)
    if len(shown) == 1 and measured.name == Quantity().name:
        measured = measured.called(text.label(part.index[0]))
    return partial(
        densities.densities,
        curves=shown,
        quantity=measured.called(quantity, reference),
        discrete=part.marginals.discrete,
        alone=None
        if label or not (beside or quantity or measured.name == text.label(part.index[0]))
        else "posterior",
    )


def joint(
    table: Plotted,
    normal: Rows | None = None,
    log_density: Callable[[Floats], Floats] | None = None,
    *,
    rows: Names = None,
    label: str | None = None,
) -> Drawing:
    """Choose two rows' contours, with those of a ``normal`` approximation."""
    pair = row_numbers(table, rows)[: 2 if rows is None else None]
    if len(set(pair)) != 2 or len(pair) != 2:
        raise ValueError('A joint plot needs two parameters or two groups. For one, use "posterior".')
    return contours(table, pair, normal, log_density, label)


def histogram(table: Plotted, *, quantity: str | None = None) -> Drawing:
    """Choose the rows' posterior means, and their raw estimates, to count in bins."""
    values = {
        "Observed": floats(table.extras.get("raw", [])),
        "Posterior means": table.marginals.moments()[0],
    }
    finite = {name: some[np.isfinite(some)] for name, some in values.items() if np.isfinite(some).any()}
    if not finite:
        raise ValueError('These rows have no means to count. Try "caterpillar".')
    return partial(densities.histogram, values=finite, quantity=table.quantity.called(quantity))


KINDS: dict[str, Callable[..., Drawing]] = {
    "posterior": posterior,
    "joint": joint,
    "forest": forest,
    "caterpillar": caterpillar,
    "histogram": histogram,
}


def default_kind(table: Plotted, rows: Names = None) -> str:
    """Return the plot that suits the number of rows."""
    part = chosen(table, rows)
    if len(part.index) == 1 and has_density(part, 0):
        return "posterior"
    return "forest" if len(part.index) <= MOST_IN_FOREST * max(len(categories(part)), 1) else "caterpillar"


def draw(
    kinds: Mapping[str, Callable[..., Drawing]],
    kind: str,
    subject: Any,
    ax: "Axes | None",
    options: Mapping[str, Any],
) -> "Axes":
    """Draw a ``subject`` as one of the ``kinds``. No figure is opened for a plot that is refused."""
    check_choice("kind", kind, kinds)
    given = {name: value for name, value in options.items() if value is not None}
    taken = kinds[kind].__kwdefaults__ or {}
    if unused := given.keys() - taken.keys():
        raise ValueError(f"A {kind} plot has no use for {min(unused)}. {suggestion(min(unused), taken)}")
    drawing = kinds[kind](subject, **given)
    ax = new_axes() if ax is None else ax
    drawing(ax)
    return ax


def plot(table: Plotted, kind: str | None, ax: "Axes | None", options: Mapping[str, Any]) -> "Axes":
    """Return the answer of `Table.plot`."""
    if not len(table.index):
        raise ValueError("The table has no rows to plot.")
    if (
        options.get("rows") is None
        and len(table.index) > 1
        and table.quantity.baseline in table.index[:1].tolist()
    ):
        table = table.take(np.arange(1, len(table.index)))
    return draw(KINDS, default_kind(table, options.get("rows")) if kind is None else kind, table, ax, options)
