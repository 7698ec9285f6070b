"""What a fit's forest shows beyond its groups: weights, subgroups, the pooled estimate and the spread."""

import contextlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.groups import Labels, factorize, locate
from bayesreg.data.rows import Rows
from bayesreg.errors import DataError, ImproperError, suggestion
from bayesreg.report import text
from bayesreg.report.plots.axes import Drawing
from bayesreg.report.plots.forest import Row
from bayesreg.report.plots.forest import forest as draw_forest
from bayesreg.results.covariates import along
from bayesreg.results.labels import position, without_last
from bayesreg.results.protocol import Fit, fitted_rows, refitted
from bayesreg.results.table import Table
from bayesreg.results.table_plots.kinds import plain_forest
from bayesreg.results.table_plots.view import View
from bayesreg_kernels.arrays import Ints, floats

_MOST_SUBGROUPS = 30
_SPREADS = {"cv": "coefficient of variation", "rho": "correlation within groups"}


def shown_table(results: Fit, view: View, groups_first: bool = True) -> tuple[Table, bool]:
    """Return the table that has the rows named, and whether it is that of the parameters."""
    display, parameters = results.display(), results.parameters
    groups = display.groups if display.groups is not None and len(display.groups) else parameters
    table = groups if groups_first else parameters
    if view.rows is not None:
        first = view.rows[0]
        table = parameters if first in parameters.index else groups
        if first not in table.index:  # suggest the nearest of both kinds
            position(pd.Index([*parameters.index[:1_000], *groups.index[:1_000]], tupleize_cols=False), first)
    centre = display.centre is not None and view.rows == [parameters.index[display.centre]]
    quantity = display.quantity if table is display.groups or display.alike or centre else parameters.quantity
    return table.measuring(quantity), table is parameters


def pooled(results: Fit) -> Table | None:
    """Return the table of the groups' centre, a row for each category, if the parameters hold it."""
    display = results.display()
    if display.centre is None:
        return None
    return results.parameters.take(display.centre + np.arange(len(results.new_group)))


def _spread_in_words(results: Fit, alpha: float) -> str:
    """Say how much the groups differ."""
    if (row := results.display().spread) is None:
        return ""
    spread = results.parameters.take(np.array([row]))
    name = _SPREADS.get(text.label(spread.index[0]), "sd between groups")
    return f"{name} {text.intervals(View(alpha=alpha).intervals(spread)[None], 2)[0][0]}"


def _fitted_rows(results: Fit) -> tuple[pd.DataFrame, Ints]:
    """Return the rows that were fitted, and the position of each one's group."""
    frame, labels = fitted_rows(results, "A forest by subgroups"), _group_labels(results)
    keys = results.model.group_columns or [
        name for name in labels.names if name in frame.columns and len(frame) > len(labels)
    ]
    return frame, locate(labels, Rows(frame, ()), keys) if keys else np.arange(len(frame))


def _group_labels(results: Fit) -> Labels:
    index, width = results.groups.index, len(results.new_group)
    return index if width == 1 else without_last(index)[::width]


def _group_values(results: Fit, given: Any, option: str) -> pd.Series:
    """Return each group's value of a fitted column, or of a Series on the rows' or the groups' labels."""
    (frame, groups), labels = _fitted_rows(results), _group_labels(results)
    if not isinstance(given, pd.Series | Mapping):
        if not isinstance(given, Hashable) or given not in frame.columns:
            raise ValueError(
                f"{option} must be a Series, as in df[column], or a column that the model reads. "
                f"{suggestion(str(given), frame.columns)}"
            )
        given = frame[given]
    values = given if isinstance(given, pd.Series) else pd.Series(given)
    of_groups = isinstance(given, Mapping) or (values.index.names == labels.names and any(labels.names))
    if not of_groups and not values.index.equals(frame.index):
        of_groups = not (values.index.is_unique and frame.index.isin(values.index).all())
        values = values if of_groups else values.reindex(frame.index)
    if of_groups and not values.index.equals(frame.index):
        pairs = pd.DataFrame({"group": labels.get_indexer_for(values.index), "value": values.array})
    else:
        pairs = pd.DataFrame({"group": groups, "value": values.array})
    pairs = pairs[pairs["group"] >= 0].dropna().drop_duplicates()
    counts = np.bincount(pairs["group"], minlength=len(labels))
    for at in np.flatnonzero(counts != 1)[:1]:
        raise DataError(
            f"{option} must have one value for each group, and has {counts[at]} for {labels.tolist()[at]!r}."
        )
    return pd.Series(pairs.sort_values("group")["value"].array, labels, name=values.name)


def _subgroup_centres(results: Fit, column: Hashable, levels: Labels, codes: Ints) -> list[Table | None]:
    """Return each subgroup's pooled estimate: the model's own if it has the column, and else from a refit."""
    display = results.display()
    cases = display.cases() if display.cases else None
    if cases and column in (*cases.covariates, *cases.effects) and cases.response == display.quantity:
        new = along(column, levels, cases.typical(but=[column]))
        table = results.get_prediction(new, list(cases.effects.get(column, [])) or False)
        return [table.take(np.array([at])) for at in range(len(levels))]
    frame, groups = _fitted_rows(results)
    centres: list[Table | None] = [None] * len(levels)
    for at in np.flatnonzero(np.bincount(codes) > 1) if display.centre is not None else ():
        with contextlib.suppress(ImproperError):
            centres[at] = pooled(refitted(results, frame[codes[groups] == at]))
    return centres


def _in_subgroups(results: Fit, view: View, units: Sequence[Row], groups: Ints) -> list[Row]:
    """Set the ``units``, which are of these ``groups``, under headings and over their pooled estimates."""
    values, lines = _group_values(results, view.by, "by"), []
    codes, levels = factorize(pd.Index(values.array))
    if len(levels) > _MOST_SUBGROUPS:
        raise ValueError(
            f"by has {len(levels):,} values, and a forest takes up to {_MOST_SUBGROUPS} subgroups."
        )
    centres = _subgroup_centres(results, values.name, levels, codes)
    for code, (level, centre) in enumerate(zip(levels, centres, strict=True)):
        members = [units[at] for at in np.flatnonzero(codes[groups] == code).tolist()]
        # A bare code, such as 2 or True, does not say what the subgroup is.
        bare = values.name is not None and isinstance(level, Number | np.bool_)
        name = f"{text.label(values.name)} = {text.label(level)}" if bare else text.label(level)
        lines += [Row(name, "heading"), *members] if members else []
        if members and centre is not None:
            weight = sum(row.weight for row in members)
            lines.append(Row(f"Pooled, {name}", "pooled", view.intervals(centre).tolist(), weight=weight))
    return lines


def _overall(results: Fit, view: View, series: int) -> list[Row]:
    """Return the lines under the groups: their centre, and a new group."""
    display, centre = results.display(), pooled(results)
    unit, name = ("study", "Pooled estimate") if display.review else ("group", "Overall mean")
    if centre is not None and len(centre) == series:
        lines = [
            Row(name, "pooled", view.intervals(centre).tolist(), weight=1.0 if display.review else np.nan)
        ]
        words = f"Prediction for a new {unit}"
    elif display.adjustment:
        lines, words = [], f"A new {unit}, at average covariates"
    else:
        return []
    return [*lines, Row(words, "prediction", view.intervals(results.new_group).tolist())]


def forest(results: Fit, view: View) -> Drawing:
    """Prepare the groups' intervals and what pools them; or, where there are no groups, the parameters'."""
    display, (table, of_parameters) = results.display(), shown_table(results, view)
    has_groups = display.groups is results.parameters or not of_parameters
    if view.by is not None and not has_groups:
        raise ValueError("by divides a fit's groups, and these rows are its parameters.")
    at, weights = view.positions(table), None
    spread = "" if of_parameters else _spread_in_words(results, view.alpha)
    if display.review and not of_parameters:
        shares, line = display.review()
        weights, spread = floats(shares)[at], line or spread
    if has_groups and getattr(results.statistics, "kept", None):
        if isinstance(view.order, pd.Series):
            view = replace(view, order=_group_values(results, view.order, "order"))
        elif view.order is None and view.rows is None and display.review:  # as the reviewer listed them
            first = np.unique(np.append(_fitted_rows(results)[1], at), return_index=True)[1]
            view = replace(view, order=pd.Series(first, table.index))
    limits = display.raw_limits(view.alpha)[at] if display.raw_limits and not of_parameters else None
    shown, places = plain_forest(table, view, weights, limits)
    lines, series = list(shown.rows), len(shown.series)
    if view.by is not None:
        lines = _in_subgroups(results, view, lines, at[::series][places] // len(results.new_group))
    lines += [] if of_parameters else _overall(results, view, series)
    notes = [f"{'Residual heterogeneity' if display.adjustment else 'Heterogeneity'}: {spread}"] * bool(
        spread
    )
    return partial(draw_forest, shown=replace(shown, rows=lines, notes=notes))
