"""The kinds of plot that any table has."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.data.groups import Labels
from bayesreg.errors import suggestion
from bayesreg.report import text
from bayesreg.report.plots import densities, league
from bayesreg.report.plots.axes import COLOURS, Axes, Drawing
from bayesreg.report.plots.forest import Forest, Row
from bayesreg.report.plots.forest import forest as draw_forest
from bayesreg.report.quantity import Quantity
from bayesreg.results.labels import without_last
from bayesreg.results.table_plots.densities import Beside, contours, curves, has_density
from bayesreg.results.table_plots.view import ON_A_SCALE, Kind, Plotted, View, draw, given_options
from bayesreg_kernels.arrays import Floats, Ints, floats

#: The default plot of more rows than this is a caterpillar.
MOST_IN_FOREST = 40


def observed(table: Plotted, view: View, limits: Floats | None = None) -> Floats:
    """Return the raw estimates, between confidence ``limits``, or those of their standard errors if any."""
    raw, se = (floats(table.extras.get(name, np.full(len(table.index), np.nan))) for name in ("raw", "se"))
    df, level = table.extras.get("df") if "se" in table.extras else None, 1 - view.alpha / 2
    reach = se * (special.ndtri(level) if df is None else special.stdtrit(df, level))
    lower, upper = (raw - reach, raw + reach) if limits is None else limits.T
    values = view.shown(np.column_stack([lower, raw, upper]))
    values[:, [0, 2]] = np.sort(values[:, [0, 2]])
    return values


def categories(table: Plotted) -> list[Hashable]:
    """Return the categories of shares by group, if they are few and every group has all; else nothing."""
    index = table.index
    if not isinstance(index, pd.MultiIndex) or not table.row_keys.categories:
        return []
    codes = np.array(index.codes)
    width = np.count_nonzero(np.bincount(codes[-1] + 1))
    if not 1 < width <= len(COLOURS) or len(index) % width:
        return []
    by_group = codes.reshape(index.nlevels, -1, width)
    regular = (by_group[-1] == codes[-1, :width]).all() and (by_group[:-1] == by_group[:-1, :, :1]).all()
    return [index.levels[-1][code] for code in codes[-1, :width].tolist()] if regular else []


def by_category(table: Plotted, view: View) -> tuple[Labels, list[Hashable], Floats]:
    """Return the groups' labels, their categories if any, and the intervals as groups by categories by 3."""
    names, index = categories(table), table.index
    labels = without_last(index[:: len(names)]) if names else index
    return labels, names, view.intervals(table).reshape(len(labels), -1, 3)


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


def plain_forest(
    table: Plotted, view: View, weights: Floats | None = None, limits: Floats | None = None
) -> tuple[Forest, list[int]]:
    """Return the forest of a table's rows, beside any raw estimates; and each line's place among them."""
    labels, names, estimates = by_category(table := view.chosen(table), view)
    raw = np.full((len(labels), 3), np.nan) if names else observed(table, view, limits)
    weights = np.full(len(labels), np.nan) if weights is None else weights
    keys = {"estimate": estimates[:, 0, 1], "observed": raw[:, 1], "weight": weights}
    listed, places = labels.tolist(), arranged(labels, keys, view.order).tolist()
    lines = [Row(listed[at], "unit", estimates[at].tolist(), raw[at].tolist(), weights[at]) for at in places]
    series, title = names or [view.label or "Posterior"], text.heading(labels.names)
    shown = Forest(
        lines, view.measured(table.quantity), series, view.alpha, title, view.reference is not None
    )
    return shown, places


def forest(table: Plotted, view: View) -> Drawing:
    """Prepare labelled intervals."""
    return partial(draw_forest, shown=plain_forest(table, view)[0])


def caterpillar(table: Plotted, view: View, overall: float | None = None) -> Drawing:
    """Prepare intervals to set in order."""
    labels, names, estimates = by_category(part := view.chosen(table), view)
    return partial(
        league.caterpillar,
        labels=labels,
        series=dict(zip(names or [view.label or "Posterior"], estimates.swapaxes(0, 1), strict=True)),
        raw=view.shown(floats(part.extras["raw"])) if "raw" in part.extras else None,
        quantity=view.measured(table.quantity),
        overall=overall,
        alpha=view.alpha,
        insist=view.reference is not None,
    )


def posterior(table: Plotted, view: View, beside: Beside | None = None) -> Drawing:
    """Prepare densities, or the probabilities of counts. ``beside`` gives other curves for a row's."""
    part, measured = view.scaled(view.chosen(table)), view.measured(table.quantity)
    if len(part.index) > len(COLOURS):
        raise ValueError(
            f'More than {len(COLOURS)} densities cannot be told apart. Give rows=, or try "forest".'
        )
    shown, first = (
        curves(part, view.label, beside if view.transform is None else None),
        text.label(part.index[0]),
    )
    if len(shown) == 1 and measured.name == Quantity().name:
        measured = measured.called(view.quantity or first)
    alone = "posterior" if not view.label and (beside or view.quantity or measured.name == first) else None
    return partial(
        densities.densities, curves=shown, quantity=measured, discrete=part.marginals.discrete, alone=alone
    )


def joint(
    table: Plotted,
    view: View,
    normal: Plotted | None = None,
    log_density: Callable[[Floats], Floats] | None = None,
) -> Drawing:
    """Prepare two rows' contours, with those of a ``normal`` approximation."""
    pair = view.positions(table)[: 2 if view.rows is None else None]
    if len(set(pair)) != 2 or len(pair) != 2:
        raise ValueError('A joint plot needs two parameters or two groups. For one, use "posterior".')
    return contours(table, pair, normal, log_density, view.label)


def histogram(table: Plotted, view: View) -> Drawing:
    """Prepare the rows' posterior means, and their raw estimates, to count in bins."""
    values = {
        "Observed": floats(table.extras.get("raw", [])),
        "Posterior means": table.marginals.moments()[0],
    }
    finite = {name: some[np.isfinite(some)] for name, some in values.items() if np.isfinite(some).any()}
    if not finite:
        raise ValueError('These rows have no means to count. Try "caterpillar".')
    return partial(densities.histogram, values=finite, quantity=view.measured(table.quantity))


KINDS = {
    "posterior": Kind(posterior, ON_A_SCALE),
    "joint": Kind(joint, ["rows", "label"]),
    "forest": Kind(forest, [*ON_A_SCALE, "alpha", "order"]),
    "caterpillar": Kind(caterpillar, [*ON_A_SCALE, "alpha"]),
    "histogram": Kind(histogram, ["quantity"]),
}


def default_kind(table: Plotted, view: View) -> str:
    """Return the plot that suits the number of rows."""
    count = len((part := view.chosen(table)).index)
    if count == 1 and has_density(part, 0):
        return "posterior"
    return "forest" if count <= MOST_IN_FOREST * max(len(categories(part)), 1) else "caterpillar"


def plot(table: Plotted, kind: str | None, ax: Axes | None, options: Mapping[str, Any]) -> Axes:
    """Return the answer of `Table.plot`."""
    if not len(table.index):
        raise ValueError("The table has no rows to plot.")
    given = given_options(options)
    if "rows" not in given and len(table.index) > 1 and table.quantity.baseline in table.index[:1].tolist():
        table = table.take(np.arange(1, len(table.index)))
    return draw(
        KINDS, default_kind(table, View(given.get("rows"))) if kind is None else kind, table, ax, given
    )
