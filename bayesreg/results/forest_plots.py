"""What a fit's forest shows beyond its groups: weights, subgroups, the pooled estimate and the spread."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.groups import Labels, factorize, key_columns, locate
from bayesreg.data.rows import Rows
from bayesreg.distributions.transformed import Elementwise
from bayesreg.errors import DataError, DataWarning, ImproperError, suggestion
from bayesreg.report import text
from bayesreg.report.plots.axes import Drawing
from bayesreg.report.plots.forest import Forest, Row
from bayesreg.report.plots.forest import forest as draw_forest
from bayesreg.results.curve_plots import held_values
from bayesreg.results.labels import position
from bayesreg.results.protocol import Fit
from bayesreg.results.table import Table
from bayesreg.results.table_plots import (
    Names,
    as_list,
    heading,
    intervals,
    row_numbers,
    unit_rows,
    without_last,
)
from bayesreg_kernels.arrays import Ints, floats

_MOST_SUBGROUPS = 30
_SPREADS = {"cv": "coefficient of variation", "rho": "correlation within groups"}


def shown_table(results: Fit, rows: Names, groups_first: bool = True) -> tuple[Table, bool]:
    """Return the table that has the ``rows`` named, and whether it is that of the parameters."""
    display, parameters = results.display(), results.parameters
    groups = display.groups if display.groups is not None and len(display.groups) else parameters
    table = groups if groups_first else parameters
    if rows is not None:
        first = as_list(rows)[0]
        table = parameters if first in parameters.index else groups
        if first not in table.index:  # suggest the nearest of both kinds
            position(pd.Index([*parameters.index[:1_000], *groups.index[:1_000]], tupleize_cols=False), first)
    quantity = parameters.quantity
    centre = (
        display.centre is not None
        and rows is not None
        and as_list(rows) == [parameters.index[display.centre]]
    )
    if table is display.groups or display.alike or centre:
        quantity = display.quantity
    return table.measuring(quantity), table is parameters


def pooled(results: Fit) -> Table | None:
    """Return the table of the groups' centre, a row for each category, if the parameters hold it."""
    display = results.display()
    if display.centre is None:
        return None
    return results.parameters.take(display.centre + np.arange(len(results.new_group)))


def _summary(label: str, kind: Any, table: Table, alpha: float, transform: Elementwise | None) -> Row:
    return Row(label, kind, intervals(table, alpha, transform).tolist())


def _spread_in_words(results: Fit, alpha: float) -> str:
    """Say how much the groups differ."""
    if (row := results.display().spread) is None:
        return ""
    spread = results.parameters.take(np.array([row]))
    name = text.label(spread.index[0])
    return (
        f"{_SPREADS.get(name, 'sd between groups')} {text.intervals(intervals(spread, alpha)[None], 2)[0][0]}"
    )


def _fitted_rows(results: Fit) -> tuple[pd.DataFrame, Ints]:
    """Return the rows that were fitted, and the position of each one's group."""
    kept, key = getattr(results.statistics, "kept", None), getattr(results.model, "group", None)
    if kept is None:
        raise DataError("Subgroups need the rows, and these came in blocks. Fit a table in memory.")
    frame, labels = kept.frame(), _group_labels(results)
    keys = key_columns(key) or [
        name for name in labels.names if name in frame.columns and len(frame) > len(labels)
    ]
    return frame, locate(labels, Rows(frame, ()), keys) if keys else np.arange(len(frame))


def _group_labels(results: Fit) -> Labels:
    index, width = results.groups.index, len(results.new_group)
    return index if width == 1 else without_last(index)[::width]


def _group_values(results: Fit, given: Any, option: str) -> "pd.Series[Any]":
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
    read = results.display().cases
    cases = read() if read else None
    if (
        cases
        and (column in cases.covariates or column in cases.effects)
        and cases.response == results.display().quantity
    ):
        new = pd.DataFrame(index=range(len(levels)))
        for name, value in (held_values(cases, [column]) | {column: levels}).items():
            new[name] = value
        table = results.get_prediction(new, list(cases.effects.get(column, [])) or False)
        return [table.take(np.array([at])) for at in range(len(levels))]
    frame, groups = _fitted_rows(results)
    return [
        _refitted(results, frame[codes[groups] == at]) if (codes == at).sum() > 1 else None
        for at in range(len(levels))
    ]


def _refitted(results: Fit, frame: pd.DataFrame) -> Table | None:
    if pooled(results) is None:
        return None
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # the whole fit gave those
            return pooled(results.model.infer(results.model.reduce(frame, "raise"), results.options))
    except ImproperError:
        return None


def forest(
    results: Fit,
    *,
    rows: Names = None,
    transform: Elementwise | None = None,
    order: Any = None,
    by: Any = None,
    quantity: str | None = None,
    reference: float | None = None,
    label: str | None = None,
    alpha: float = 0.05,
) -> Drawing:
    """Choose the groups' intervals and what pools them; or, where there are no groups, the parameters'."""
    display, (table, of_parameters) = results.display(), shown_table(results, rows)
    has_groups = display.groups is results.parameters or not of_parameters
    if by is not None and not has_groups:
        raise ValueError("by divides a fit's groups, and these rows are its parameters.")
    at = row_numbers(table, rows)
    weights, spread = None, "" if of_parameters else _spread_in_words(results, alpha)
    if display.review and not of_parameters:
        shares, line = display.review()
        weights, spread = floats(shares)[at], line or spread
    if has_groups and getattr(results.statistics, "kept", None):
        if isinstance(order, pd.Series):
            order = _group_values(results, order, "order")
        elif order is None and rows is None and display.review:  # studies stand as the reviewer listed them
            groups = _fitted_rows(results)[1]
            order = pd.Series(np.unique(np.append(groups, at), return_index=True)[1], table.index)
    limits = display.raw_limits(alpha)[at] if display.raw_limits and not of_parameters else None
    units, names, labels = unit_rows(table.take(at), alpha, transform, order, weights, limits)
    lines = list(units.values())
    if by is not None:
        values = _group_values(results, by, "by")
        codes, levels = factorize(pd.Index(values.array))
        if len(levels) > _MOST_SUBGROUPS:
            raise ValueError(
                f"by has {len(levels):,} values, and a forest takes up to {_MOST_SUBGROUPS} subgroups."
            )
        centres, lines = _subgroup_centres(results, values.name, levels, codes), []
        shown = codes[at[:: max(len(names), 1)] // len(results.new_group)]
        for code, (level, centre) in enumerate(zip(levels, centres, strict=True)):
            members = [row for place, row in units.items() if shown[place] == code]
            # A bare code, such as 2 or True, does not say what the subgroup is.
            bare = values.name is not None and isinstance(level, Number | np.bool_)
            name = f"{text.label(values.name)} = {text.label(level)}" if bare else text.label(level)
            lines += [Row(name, "heading"), *members] if members else []
            if members and centre is not None:
                total = _summary(f"Pooled, {name}", "pooled", centre, alpha, transform)
                lines.append(replace(total, weight=sum(row.weight for row in members)))
    notes = (
        [f"{'Residual heterogeneity' if display.adjustment else 'Heterogeneity'}: {spread}"] if spread else []
    )
    if not of_parameters:
        centre, unit = pooled(results), "study" if display.review else "group"
        if centre is not None and len(centre) == max(len(names), 1):
            total = _summary(
                "Pooled estimate" if display.review else "Overall mean", "pooled", centre, alpha, transform
            )
            new = _summary(f"Prediction for a new {unit}", "prediction", results.new_group, alpha, transform)
            lines += [replace(total, weight=1.0 if display.review else np.nan), new]
        elif display.adjustment:
            words = f"A new {unit}, at average covariates"
            lines.append(_summary(words, "prediction", results.new_group, alpha, transform))
    measured = table.quantity.under(transform).called(quantity, reference)
    series = names or [label or "Posterior"]
    return partial(
        draw_forest,
        shown=Forest(lines, measured, series, alpha, heading(labels), reference is not None, notes),
    )
