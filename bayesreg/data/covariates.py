"""Whether a formula's columns hold numbers, dates or labels. New rows are read as the fitted ones were."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesreg.data.expressions import Factor
from bayesreg.data.rows import Rows
from bayesreg.errors import DataError

#: ``float`` for numbers, ``object`` for labels, or the dtype of dates or durations.
type Kind = Any

_LOOKS_NUMERIC = re.compile(
    r"\s*[-+(\N{MINUS SIGN}]?\s*[$€£]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[-)%$€£]?\s*"
)
_CELLS_SAMPLED = 2_000
_DATES, _DURATIONS = ("date", "datetime", "datetime64"), ("timedelta", "timedelta64")


def kinds_of(factor: Factor, rows: Rows) -> dict[Hashable, Kind]:
    """Return how to read each of a factor's columns; refuse text that may be numbers or labels."""
    return {name: _kind(factor, rows, name) for name in factor.columns}


def _kind(factor: Factor, rows: Rows, name: Hashable) -> Kind:
    cells, as_held = rows.column(name), name in factor.as_held
    if cells.dtype.kind in "biufc":
        return object if as_held else float
    if cells.dtype.kind in "mM" or (not as_held and types.infer_dtype(cells) in _DATES + _DURATIONS):
        return _times(cells).dtype
    if as_held or isinstance(cells.dtype, pd.CategoricalDtype):
        return object
    sample = {str(cell): cell for cell in cells.array[:: 1 + len(cells) // _CELLS_SAMPLED].tolist()}.values()
    numbers = sum(
        bool(_LOOKS_NUMERIC.fullmatch(cell))
        if isinstance(cell, str)
        else types.is_number(cell) or types.is_bool(cell)
        for cell in sample
    )
    if 2 * numbers < len(sample):
        return object
    if factor.source is None or factor.opaque:  # in plain arithmetic, they can only be amounts
        try:
            rows.numbers(name)
            if all(isinstance(cell, str) for cell in sample):
                problem = "holds numbers as text, which may be amounts or codes"
                rows.refuse(np.ones(len(rows), bool), name, problem, "For amounts, use pd.to_numeric.")
        except DataError as error:
            remedy = 'For categories, write C(...) around the name, or use .astype("category").'
            raise DataError(f"{error} {remedy}") from None
    return float


def operand(rows: Rows, name: Hashable, kind: Kind) -> pd.Series:
    """Return a copy of a column for an expression; numbers are floats, which do not overflow."""
    cells = rows.column(name)
    if kind is object:
        return cells.reset_index(drop=True)
    if kind is float:
        numbers = rows.numbers(name)
        return pd.Series(
            numbers.astype(bool) if types.infer_dtype(cells) == "boolean" else numbers, copy=False
        )
    times = _times(cells)
    problem = f"must hold {'dates' if kind.kind == 'M' else 'durations'}, as the fitted rows do"
    remedy = f"Convert them with pd.to_{'datetime' if kind.kind == 'M' else 'timedelta'}."
    rows.refuse(times.isna() | (times.dtype.kind != kind.kind), name, problem, remedy)
    if kind.kind == "M" and (times.tz is None or getattr(kind, "tz", None) is None):
        # With a time zone on one side only, the time on the clock is what is meant.
        times = times.tz_localize(getattr(kind, "tz", None), np.ones(len(times), bool), "shift_forward")
    return pd.Series(times.astype(kind))


def _times(cells: pd.Series) -> Any:
    """Return dates or durations, however they are held, as an index; other cells become NaT."""
    inferred = types.infer_dtype(cells)
    if cells.dtype.kind == "m" or inferred in _DURATIONS:
        return pd.TimedeltaIndex(cells)
    if cells.dtype.kind == "M":
        return pd.DatetimeIndex(cells)
    if inferred not in (*_DATES, "string"):
        return pd.DatetimeIndex(np.full(len(cells), "NaT", "datetime64[us]"))
    zoned = any(getattr(cell, "tzinfo", None) for cell in cells)
    return pd.DatetimeIndex(pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=zoned))
