"""What a curve shows: predictions along one covariate, for each level of another, and the data."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.groups import factorize
from bayesreg.data.rows import Rows
from bayesreg.distributions.transformed import Elementwise, apply
from bayesreg.errors import DataError, suggestion
from bayesreg.report import text
from bayesreg.report.plots.axes import COLOURS, Drawing
from bayesreg.report.plots.curves import Abscissa, Curve, curves
from bayesreg.results.protocol import Cases, Fit
from bayesreg.results.table_plots import Names, as_list, intervals
from bayesreg_kernels.arrays import Bools, Floats, floats

_POINTS = 101
_MOST_CURVES, _MOST_TIMES = 100, 600
#: Past so many points in one curve's data, they are averaged in bins. Single trials are, much sooner.
_MOST_POINTS, _MOST_BINARY_POINTS, _BINS = 3_000, 24, 16
#: More counts than this are pooled where they have the same place.
_MOST_COUNTS = 200
_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True)
class Covariate:
    """A column as numbers: its own, days from 1970 if it has ``dates``, or positions among its ``levels``."""

    cells: "pd.Series[Any]"
    numbers: Floats
    dates: bool = False
    levels: Sequence[Hashable] = ()

    @staticmethod
    def of(cells: "pd.Series[Any]", factor: bool = False) -> "Covariate":
        """Read a column; as categories if it is a ``factor``, or holds neither numbers nor times."""
        kind = pd.api.types.infer_dtype(cells)
        if not factor and kind in ("date", "datetime", "datetime64", "period"):
            times = cells.dt.to_timestamp() if kind == "period" else pd.to_datetime(cells)
            return Covariate(cells, floats((times - pd.Timestamp(0, tz=times.dt.tz)) / _DAY), dates=True)
        if not factor and kind.startswith("timedelta"):
            return Covariate(cells, floats(pd.to_timedelta(cells) / _DAY))
        if not factor and kind not in ("boolean", "categorical"):
            try:
                return Covariate(cells, Rows(cells.to_frame(name="x"), ()).numbers("x"))
            except DataError:
                pass  # labels that only an expression reads, as in I(site == "a")
        codes, levels = factorize(pd.Index(cells.array, tupleize_cols=False))
        used, codes = np.unique(codes, return_inverse=True)
        return Covariate(cells, floats(codes), levels=levels[used].tolist())

    def values(self, numbers: Floats) -> Any:
        """Return numbers as the column holds them."""
        if self.levels:
            return [self.levels[int(at)] for at in numbers]
        if self.dates:
            first = self.cells.iloc[0]
            start = first.to_timestamp() if isinstance(first, pd.Period) else pd.Timestamp(first)
            return start + pd.to_timedelta(numbers - self.numbers[0], unit="D").round("us")
        return pd.to_timedelta(numbers, unit="D") if self.cells.dtype.kind == "m" else numbers


def held_values(cases: Cases, varied: Sequence[Hashable]) -> dict[Hashable, Any]:
    """Return each other covariate's mean, or its commonest level, over the trials, exposure or rows."""
    weights, held = cases.size if cases.counts else np.ones(len(cases.size)), {}
    for name in (name for name in cases.covariates if name not in varied):
        one = Covariate.of(cases.frame[name], name in cases.factors)
        typical = (
            np.bincount(one.numbers.astype(np.intp), weights).argmax()
            if one.levels
            else np.average(one.numbers, weights=weights)
        )
        held[name] = one.values(floats([typical]))[0]
    return held


def _choose(cases: Cases, x: Hashable, by: Hashable, at: Mapping[Hashable, Any]) -> tuple[Hashable, Hashable]:
    """Check the columns named, and choose those left out: a time or the first number, and a lone factor."""
    varying = list(dict.fromkeys([*cases.times, *cases.covariates]))
    known = list(dict.fromkeys([*varying, *cases.effects]))
    if x is None:
        numeric = (name for name in varying if name not in cases.factors and name not in at and name != by)
        x = next((name for name in numeric if not Covariate.of(cases.frame[name]).levels), None)
        if x is None:
            raise ValueError(
                'A curve needs a regression with a numeric predictor, or a factor as x=. Try "forest".'
            )
    others = [name for name in known if name != x]
    for option, name, choices in [
        ("x", x, varying),
        ("by", by, others),
        *(("at", name, others) for name in at),
    ]:
        if name is not None and not (isinstance(name, Hashable) and name in choices):
            raise ValueError(
                f"{option} names {name!r}, which this curve cannot take. {suggestion(str(name), choices)}"
            )
    for name, value in at.items():
        if np.ndim(value) or pd.isna(value) or name == by:
            raise ValueError(f"at must give one value for {name!r}, and by must name another column.")
    factors = [name for name in cases.factors if name != x and name not in at]
    if by is None and len(factors) == 1 and cases.frame[factors[0]].nunique() <= len(COLOURS):
        by = factors[0]
    return x, by


def _is_logged(cases: Cases, x: Hashable) -> bool:
    """Tell whether the formula takes a column's logarithm, by trying a row with 0 there and with 1."""
    probe = cases.frame.iloc[[0, 0]].reset_index(drop=True)
    probe[x] = [0.0, 1.0]
    return list(cases.formula.zero_logs(Rows(probe, ()))) == [True, False]


def _grid(values: Floats, along: Abscissa, is_time: bool) -> Floats:
    """Return places that lie close on the axis and where the data crowd; for a walk, its own times."""
    distinct = np.unique(values)
    if along.levels or is_time:
        return distinct[np.unique(np.linspace(0, len(distinct) - 1, _MOST_TIMES).round().astype(np.intp))]
    if along.log:
        doses = distinct[distinct > 0]
        return floats(
            np.r_[
                distinct[distinct == 0], np.geomspace(doses[0], doses[-1], 2 * _POINTS) if len(doses) else []
            ]
        )
    among = np.quantile(distinct, np.linspace(0, 1, 2 * _POINTS))
    return floats(np.union1d(np.linspace(distinct[0], distinct[-1], _POINTS), among))


def _data(cases: Cases, x: Floats, rows: Bools, along: Abscissa) -> tuple[Floats, Floats, Floats]:
    """Return the points to draw and their weights. Many are pooled by place, or in bins."""
    rows = rows & (cases.size > 0) & np.isfinite(cases.observed)
    x, y, size = x[rows], cases.observed[rows], cases.size[rows]
    binary = cases.counts and (size == 1).all() and np.isin(y, (0, 1)).all()
    if not binary and len(x) <= (_MOST_COUNTS if cases.counts else _MOST_POINTS):
        return x, y, size
    distinct, bins = np.unique(x, return_inverse=True)
    if len(distinct) > (_MOST_BINARY_POINTS if binary else _MOST_POINTS) and not along.levels:
        edges = np.quantile(x, np.linspace(0, 1, _BINS + 1 if binary else _POINTS)[1:-1])
        bins = np.where(along.log & (x == 0), 0, 1 + np.searchsorted(edges, x))
    sums = floats([np.bincount(bins, values) for values in (size, size * x, size * y)])
    weight, x, y = sums[:, sums[0] > 0]
    return x / weight, y / weight, weight


def curve(
    results: Fit,
    *,
    x: Hashable = None,
    by: Hashable = None,
    at: Mapping[Hashable, Any] | None = None,
    over: Any = None,
    rows: Names = None,
    transform: Elementwise | None = None,
    quantity: str | None = None,
    reference: float | None = None,
    label: str | None = None,
    alpha: float = 0.05,
) -> Drawing:
    """Choose predictions along ``x``. Random effects are 0, but for those of ``x``, ``by`` and ``at``."""
    if (read := results.display().cases) is None:
        raise ValueError('A curve needs a regression with a numeric predictor. Try "forest".')
    cases, at = read(), dict(at or {})
    x, by = _choose(cases, x, by, at)
    column = Covariate.of(cases.frame[x], x in cases.factors)
    least, most = column.numbers.min(), column.numbers.max()
    skewed = least > 0 and most > 100 * least and np.median(np.unique(column.numbers)) < most / 10
    log = (
        not (column.levels or column.dates or x in cases.times)
        and (skewed or _is_logged(cases, x))
        and least >= 0
    )
    along = Abscissa(x, bool(log), column.dates, column.levels)
    wanted = None if over is None else _wanted(column, over, along)
    held = held_values(cases, [x, by]) | at
    subset = np.ones(len(cases.frame), dtype=bool)
    for name in at.keys() & {*cases.factors, *cases.effects} - {*cases.times}:
        subset &= (cases.frame[name] == at[name]).to_numpy()
    members = _members(cases, by, rows, subset)
    grids = [
        _grid(
            column.numbers[inside if inside.any() and not (along.levels or along.log) else slice(None)],
            along,
            x in cases.times,
        )
        if wanted is None
        else wanted
        for inside in members.values()
    ]
    lengths = [len(grid) for grid in grids]
    new = pd.DataFrame(index=range(sum(lengths)))
    for name, value in (held | {x: column.values(np.concatenate(grids))}).items():
        new[name] = value
    if by is not None:
        new[by] = pd.Index(list(members), tupleize_cols=False).repeat(lengths)
    effects = [effect for name in dict.fromkeys([x, by, *at]) for effect in cases.effects.get(name, ())]
    table = results.get_prediction(new, effects or False)
    band = intervals(table, alpha, transform)
    if transform is None:  # the mean is what `predict` gives; but a heavy tail may take it out of the band
        mean = table.params.to_numpy()
        stray = np.maximum(band[:, 0] - mean, mean - band[:, 2]).max()
        band[:, 1] = mean if stray <= np.ptp(band) / 100 else band[:, 1]
    shown = []
    for (level, inside), grid, part in zip(
        members.items(), grids, np.split(band, np.cumsum(lengths)[:-1]), strict=True
    ):
        data_x, data_y, weights = _data(cases, column.numbers, inside, along)
        name = (
            (label or "Posterior")
            if by is None
            else level
            if label is None
            else f"{label}: {text.label(level)}"
        )
        shown.append(
            Curve(
                name, grid, part, data_x, data_y if transform is None else apply(transform, data_y), weights
            )
        )
    settings = [
        f"{text.label(name)} = {f'{value:.4g}' if isinstance(value, float) else text.label(value)}"
        for name, value in held.items()
    ]
    return partial(
        curves,
        shown=shown,
        along=along,
        quantity=cases.response.under(transform).called(quantity, reference),
        alpha=alpha,
        by=by,
        note=f"Predicted at {', '.join(settings)}" if settings else "",
    )


def _wanted(column: Covariate, over: Any, along: Abscissa) -> Floats:
    """Return the places that ``over`` gives: two ends, or every one."""
    given = Covariate.of(pd.Series(list(over)))
    if along.levels or given.levels or given.dates != column.dates or len(given.numbers) < 2:
        raise ValueError("over must hold two or more numbers, or dates where x has dates.")
    if along.log and given.numbers.min() < 0:
        raise ValueError(f"over cannot be negative, since {along.name!r} is on a log axis.")
    return _grid(given.numbers, along, is_time=len(given.numbers) > 2)


def _members(cases: Cases, by: Hashable, rows: Names, subset: Bools) -> dict[Hashable, Bools]:
    """Flag the rows of each level of ``by``, or of those that ``rows`` names."""
    if by is None:
        if rows is not None:
            raise ValueError("In a curve, rows chooses among the levels of by. Give by as well.")
        return {None: subset}
    column = Covariate.of(cases.frame[by], factor=True)
    levels = column.levels if rows is None else as_list(rows)
    if len(levels) > _MOST_CURVES:
        raise ValueError(
            f"by={by!r} has {len(levels):,} values, and up to {_MOST_CURVES} curves can be drawn. "
            "Choose some with rows=, or one with at=."
        )
    for level in levels:
        if level not in column.levels:
            raise ValueError(f"Column {by!r} has no level {level!r}. {suggestion(level, column.levels)}")
    return {level: subset & (column.numbers == column.levels.index(level)) for level in levels}
