"""What a curve shows: predictions along one covariate, for each level of another, and the data."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.rows import Rows
from bayesreg.errors import suggestion
from bayesreg.report import text
from bayesreg.report.plots.axes import COLOURS, Drawing
from bayesreg.report.plots.curves import Abscissa, Curve, curves
from bayesreg.results.covariates import Category, along, checked_setting, summarised, with_values
from bayesreg.results.protocol import Cases, Fit
from bayesreg.results.table_plots.view import View
from bayesreg_kernels.arrays import Bools, Floats, floats

_POINTS = 101
_MOST_CURVES, _MOST_TIMES = 100, 600
#: Past so many points in one curve's data, they are averaged in bins. Single trials are, much sooner.
_MOST_POINTS, _MOST_BINARY_POINTS, _BINS = 3_000, 24, 16
#: More counts than this are pooled where they have the same place.
_MOST_COUNTS = 200


def _choose(cases: Cases, view: View) -> tuple[Hashable, Hashable, dict[Hashable, Any]]:
    """Check ``x``, ``by`` and ``at``, and choose any left out: a time or the first number; a lone factor."""
    x, by, varying = view.x, view.by, list(dict.fromkeys([*cases.times, *cases.covariates]))
    known = list(dict.fromkeys([*varying, *cases.effects]))
    if x is None:
        free = (name for name in varying if name not in (*(view.at or ()), by))
        if (x := next((name for name in free if not cases.variable(name).levels), None)) is None:
            raise ValueError(
                'A curve needs a regression with a numeric predictor, or a factor as x=. Try "forest".'
            )
    others = [name for name in known if name != x]
    for option, name, choices in (("x", x, varying), ("by", by, others)):
        if name is not None and not (isinstance(name, Hashable) and name in choices):
            raise ValueError(
                f"{option} names {name!r}, which this curve cannot take. {suggestion(str(name), choices)}"
            )
    at = checked_setting("at", view.at, [name for name in others if name != by])
    factors = [name for name in cases.factors if name != x and name not in at]
    if by is None and len(factors) == 1 and cases.frame[factors[0]].nunique() <= len(COLOURS):
        by = factors[0]
    return x, by, at


def _on_log_axis(cases: Cases, x: Hashable, values: Floats) -> bool:
    """Tell whether amounts are very skewed, or the formula takes their logarithm, by trying 0 and 1."""
    least, most = values.min(), values.max()
    if least > 0 and most > 100 * least and np.median(np.unique(values)) < most / 10:
        return True
    probe = with_values(cases.frame.iloc[[0, 0]].reset_index(drop=True), {x: [0.0, 1.0]})
    return bool(least >= 0) and list(cases.formula.zero_logs(Rows(probe, ()))) == [True, False]


def _grid(values: Floats, axis: Abscissa, is_time: bool) -> Floats:
    """Return places that lie close on the axis and where the data crowd; for a walk, its own times."""
    distinct = np.unique(values)
    if axis.levels or is_time:
        return distinct[np.unique(np.linspace(0, len(distinct) - 1, _MOST_TIMES).round().astype(np.intp))]
    if axis.log:
        doses = distinct[distinct > 0]
        spaced = np.geomspace(doses[0], doses[-1], 2 * _POINTS) if len(doses) else doses
        return floats(np.r_[distinct[distinct == 0], spaced])
    among = np.quantile(distinct, np.linspace(0, 1, 2 * _POINTS))
    return floats(np.union1d(np.linspace(distinct[0], distinct[-1], _POINTS), among))


def _data(cases: Cases, x: Floats, rows: Bools, axis: Abscissa) -> tuple[Floats, Floats, Floats]:
    """Return the points to draw and their weights. Many are pooled by place, or in bins."""
    rows = rows & (cases.size > 0) & np.isfinite(cases.observed)
    x, y, size = x[rows], cases.observed[rows], cases.size[rows]
    binary = cases.counts and (size == 1).all() and np.isin(y, (0, 1)).all()
    if not binary and len(x) <= (_MOST_COUNTS if cases.counts else _MOST_POINTS):
        return x, y, size
    distinct, bins = np.unique(x, return_inverse=True)
    if len(distinct) > (_MOST_BINARY_POINTS if binary else _MOST_POINTS) and not axis.levels:
        edges = np.quantile(x, np.linspace(0, 1, _BINS + 1 if binary else _POINTS)[1:-1])
        bins = np.where(axis.log & (x == 0), 0, 1 + np.searchsorted(edges, x))
    sums = floats([np.bincount(bins, values) for values in (size, size * x, size * y)])
    weight, x, y = sums[:, sums[0] > 0]
    return x / weight, y / weight, weight


def curve(results: Fit, view: View) -> Drawing:
    """Prepare predictions along ``x``. Random effects are 0, but for those of ``x``, ``by`` and ``at``."""
    if (read := results.display().cases) is None:
        raise ValueError('A curve needs a regression with a numeric predictor. Try "forest".')
    x, by, at = _choose(cases := read(), view)
    column, is_time = cases.variable(x), x in cases.times
    values = column.numbers(cases.frame[x])
    log = not (column.levels or column.dates or is_time) and _on_log_axis(cases, x, values)
    axis = Abscissa(x, bool(log), column.dates, column.levels)
    subset = np.ones(len(cases.frame), dtype=bool)
    for name in at.keys() & {*cases.factors, *cases.effects} - {*cases.times}:
        subset &= (cases.frame[name] == at[name]).to_numpy()
    members, held = _members(cases, by, view.rows, subset), cases.typical(but=[x, by]) | at
    if view.over is None:
        own_range = not (axis.levels or axis.log)
        spans = (values[rows] if own_range and rows.any() else values for rows in members.values())
        grids = [_grid(span, axis, is_time) for span in spans]
    else:
        grids = [_wanted(view.over, axis)] * len(members)
    lengths, new = [len(grid) for grid in grids], along(x, column.value(np.concatenate(grids)), held)
    if by is not None:
        new[by] = pd.Index(list(members), tupleize_cols=False).repeat(lengths)
    effects = [effect for name in dict.fromkeys([x, by, *at]) for effect in cases.effects.get(name, ())]
    band = view.intervals(table := results.get_prediction(new, effects or False))
    if view.transform is None:  # `predict` gives the mean; but a heavy tail may take it out of the band
        mean = table.params.to_numpy()
        stray = np.maximum(band[:, 0] - mean, mean - band[:, 2]).max()
        band[:, 1] = mean if stray <= np.ptp(band) / 100 else band[:, 1]
    shown, bands = [], np.split(band, np.cumsum(lengths)[:-1])
    for (level, rows), grid, part in zip(members.items(), grids, bands, strict=True):
        data_x, data_y, weights = _data(cases, values, rows, axis)
        name = level if view.label is None else f"{view.label}: {text.label(level)}"
        name = view.label or "Posterior" if by is None else name
        shown.append(Curve(name, grid, part, data_x, view.shown(data_y), weights))
    settings = ", ".join(
        f"{text.label(name)} = {f'{value:.4g}' if isinstance(value, float) else text.label(value)}"
        for name, value in held.items()
    )
    measured, note = view.measured(cases.response), settings and f"Predicted at {settings}"
    return partial(curves, shown=shown, along=axis, quantity=measured, alpha=view.alpha, by=by, note=note)


def _wanted(over: Any, axis: Abscissa) -> Floats:
    """Return the places that ``over`` gives: two ends, or every one."""
    cells = pd.Series(list(over))
    given = summarised(cells, np.ones(len(cells))) if len(cells) > 1 else None
    if given is None or axis.levels or given.levels or given.dates != axis.dates:
        raise ValueError("over must hold two or more numbers, or dates where x has dates.")
    if (places := given.numbers(cells)).min() < 0 and axis.log:
        raise ValueError(f"over cannot be negative, since {axis.name!r} is on a log axis.")
    return _grid(places, axis, is_time=len(places) > 2)


def _members(cases: Cases, by: Hashable, rows: Sequence[Hashable] | None, subset: Bools) -> dict[Any, Bools]:
    """Flag the rows of each level of ``by``, or of those that ``rows`` names."""
    if by is None:
        if rows is not None:
            raise ValueError("In a curve, rows chooses among the levels of by. Give by as well.")
        return {None: subset}
    column = Category.of(cases.frame[by], cases.size)
    known, codes = column.levels, column.numbers(cases.frame[by])
    if len(levels := rows or known) > _MOST_CURVES:
        raise ValueError(
            f"by={by!r} has {len(levels):,} values, and up to {_MOST_CURVES} curves can be drawn. "
            "Choose some with rows=, or one with at=."
        )
    for level in levels:
        if level not in known:
            raise ValueError(f"Column {by!r} has no level {level!r}. {suggestion(level, known)}")
    return {level: subset & (codes == known.index(level)) for level in levels}
