"""Read a formula's factors from rows, as numbers or as categories, and learn what new rows will need."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from bayesreg.data.expressions import MOST_COEFFICIENTS, Factor, Marked, Memory, Spread
from bayesreg.data.groups import Labels, concatenate, factorize
from bayesreg.data.rows import MOST_MAGNITUDE, Rows
from bayesreg.errors import DataError, suggestion
from bayesreg_kernels.arrays import Floats, Ints

_LOOKS_NUMERIC = re.compile(
    r"\s*[-+(\N{MINUS SIGN}]?\s*[$€£]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[-)%$€£]?\s*"
)
_CELLS_SAMPLED = 2_000
_AS_CATEGORIES = 'If they are categories, write C(...) around the name, or use .astype("category").'


@dataclass(frozen=True)
class Categories:
    """Each row's position among the ``distinct`` labels."""

    codes: Ints
    distinct: Labels


#: A factor's values on some rows: categories, a rows-by-columns matrix, or None for a plain
#: numeric column, which is copied straight to where it is wanted.
Values: TypeAlias = Categories | Floats | None


@dataclass(frozen=True)
class Learnt:
    """A factor, and all that was learnt about it from the fitted rows.

    ``numeric`` has the columns that are read as numbers. A categorical factor has ``levels``, and any
    other has ``fields``, which are the suffixes to the names of its columns.
    """

    factor: Factor
    numeric: frozenset[Hashable]
    memory: Memory = field(default_factory=dict)
    fields: tuple[str, ...] = ("",)
    spans_intercept: bool = False
    levels: "Labels | None" = None
    levels_given: bool = False
    contrasts: Any = None

    @property
    def stateless(self) -> bool:
        """Whether any rows would have taught the same."""
        return not self.memory and (self.levels is None or self.levels_given)

    @property
    def mergeable(self) -> bool:
        """Whether what separate blocks of rows teach can be merged into what they teach together."""
        scalings = all(isinstance(state, Spread) for state in self.memory.values())
        return not self.memory or (scalings and not self.factor.chained and self.levels is None)

    @staticmethod
    def merge(parts: Sequence["Learnt"]) -> "Learnt":
        """Return what all the parts' rows teach together."""
        first = parts[0]
        if any(part.numeric != first.numeric for part in parts):
            raise DataError(
                f"The term {first.factor.label} has numbers in some blocks of the table, and text in "
                f"others. Convert such cells to plain numbers. {_AS_CATEGORIES}"
            )
        memory = {call: Spread.merge([part.memory[call] for part in parts]) for call in first.memory}
        if first.levels is None or first.levels_given:
            return replace(first, memory=memory)
        seen = concatenate([part.levels for part in parts if part.levels is not None])
        return replace(first, levels=_ordered(_few(seen.unique(), first.factor)))

    def read(self, rows: Rows) -> Values:
        """Return the factor's values on any rows."""
        if self.factor.source is None and self.numeric:
            return None
        value = evaluate(self.factor, rows, self.numeric, dict(self.memory))
        if self.levels is None:
            return _matrix(value, self.factor, rows)[0]
        return _categories(value, self.factor, rows)

    def positions(self, values: Categories, rows: Rows) -> Ints:
        """Return each row's position among the levels, or refuse a level that is not one of them."""
        assert self.levels is not None
        known = {level: position for position, level in enumerate(self.levels.tolist())}
        distinct = values.distinct.tolist()
        positions = np.array([known.get(level, -1) for level in distinct], dtype=np.intp)[values.codes]
        if positions.min(initial=0) < 0:
            advice = suggestion(distinct[values.codes[positions.argmin()]], known)
            among = "the levels given" if self.levels_given else "the fitted levels"
            problem = f"has values that are not among {among} of {self.factor.label}"
            rows.refuse(positions < 0, self.factor.columns[0], problem, advice)
        return positions


def learn(factor: Factor, rows: Rows) -> tuple[Learnt, Values]:
    """Return what these rows teach about a factor, and its values on them."""
    numeric, memory = numeric_columns(factor, rows), Memory()
    if factor.source is None and numeric:
        return Learnt(factor, numeric), None
    value = evaluate(factor, rows, numeric, memory)
    if not _is_categorical(value):
        matrix, fields, spans_intercept = _matrix(value, factor, rows)
        learnt = Learnt(factor, numeric, memory, fields, spans_intercept)
        _check_row_by_row(learnt, matrix, rows)
        return learnt, matrix
    marked = value if isinstance(value, Marked) else Marked(value)
    values = _categories(value, factor, rows)
    given: Any = marked.levels
    levels = _ordered(values.distinct) if given is None else _few(pd.Index(given).unique(), factor)
    learnt = Learnt(factor, numeric, memory, (), True, levels, given is not None, marked.contrasts)
    _check_row_by_row(learnt, values, rows)
    return learnt, values


def numeric_columns(factor: Factor, rows: Rows) -> frozenset[Hashable]:
    """Return those of a factor's columns that are to be read as numbers."""
    return frozenset(n for n in factor.columns if n not in factor.as_held and _holds_numbers(rows, n))


def _holds_numbers(rows: Rows, name: Hashable) -> bool:
    """Tell numbers, however they are held, from labels; refuse a column that may be either."""
    cells = rows.column(name)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return False
    if cells.dtype.kind in "biufcmM":
        return cells.dtype.kind not in "mM"
    sample = {str(cell): cell for cell in cells.iloc[:: 1 + len(cells) // _CELLS_SAMPLED].tolist()}
    numbers = [
        cell
        for cell in sample.values()
        if (_LOOKS_NUMERIC.fullmatch(cell) if isinstance(cell, str) else types.is_number(cell))
        or types.is_bool(cell)
    ]
    if 2 * len(numbers) < len(sample):
        return False
    try:
        parsed = rows.numbers(name)
        if all(isinstance(cell, str) and cell.strip().isdigit() for cell in numbers):
            problem = "holds whole numbers as text, which may be amounts or codes"
            rows.refuse(np.full(len(rows), (parsed % 1 == 0).all()), name, problem, "Use pd.to_numeric.")
    except DataError as error:
        raise DataError(f"{error} {_AS_CATEGORIES}") from None
    return True


def evaluate(factor: Factor, rows: Rows, numeric: frozenset[Hashable], memory: Memory) -> Any:
    """Return the factor as its expression leaves it, adding to ``memory`` what is not yet there."""
    if factor.source is None:
        return rows.column(factor.columns[0])
    columns = [_operand(rows, name, name in numeric) for name in factor.columns]
    try:
        return factor.evaluate(columns, memory, partial(check_finite, factor=factor, rows=rows))
    except DataError:
        raise
    except Exception as error:  # the expression is the user's code, and may raise anything
        held = ", ".join(f"{name!r} ({rows.column(name).dtype})" for name in factor.columns)
        raise DataError(f"The term {factor.label} cannot be computed from {held}: {error}") from error


def _operand(rows: Rows, name: Hashable, is_numeric: bool) -> "pd.Series[Any]":
    """Return a copy of a column for an expression; numbers are floats, which do not overflow."""
    cells = rows.column(name)
    if not is_numeric:
        return cells.reset_index(drop=True)
    numbers = rows.numbers(name)
    is_flag = types.infer_dtype(cells) == "boolean"
    return pd.Series(numbers.astype(bool) if is_flag else numbers, copy=False)


def check_finite(values: Floats, factor: Factor, rows: Rows) -> None:
    """Refuse the rows on which a factor is not a finite number."""
    if values.shape[:1] == (len(rows),) and not np.abs(values).max(initial=0) <= MOST_MAGNITUDE:
        bad = np.count_nonzero(~(np.abs(values) <= MOST_MAGNITUDE).reshape(len(rows), -1), axis=1) > 0
        others = "".join(f", with {name!r}," for name in factor.columns[1:])
        problem = f"{others} makes the term {factor.label} infinite or undefined".lstrip(", ")
        rows.refuse(bad, factor.columns[0], problem, "Change the term, or leave those rows out.")


def _is_categorical(value: Any) -> bool:
    if isinstance(value, Marked):
        return True
    dtype = getattr(value, "dtype", None)
    if dtype is None or dtype.kind in "biufcmM" or np.ndim(value) != 1:
        return isinstance(dtype, pd.CategoricalDtype)
    return types.infer_dtype(value) not in ("boolean", "integer", "floating", "mixed-integer-float")


def one_for_each_row(value: Any, factor: Factor, rows: Rows) -> "pd.Series[Any]":
    """Return an expression's value as a column of the rows."""
    if np.shape(value) != (len(rows),):
        raise DataError(f"The term {factor.label} must give one value for each row.")
    return pd.Series(value.array if isinstance(value, pd.Series) else value, index=rows.index)


def _matrix(value: Any, factor: Factor, rows: Rows) -> tuple[Floats, tuple[str, ...], bool]:
    """Return numbers as a matrix, the suffixes of its columns, and whether they sum to one."""
    metadata = getattr(value, "__formulaic_metadata__", None)
    value, fields = getattr(value, "__wrapped__", value), getattr(metadata, "column_names", None)
    if isinstance(value, Mapping):
        value, fields = np.array(list(value.values())).T, list(value)
    if np.ndim(value) not in (1, 2) or len(value) != len(rows):
        raise DataError(f"The term {factor.label} must give one value for each row.")
    if (array := np.asarray(value)).dtype.kind not in "biuf":
        problem = f"gives the term {factor.label} values that are not plain numbers"
        bad = np.array([not all(isinstance(cell, Real) for cell in np.ravel(row)) for row in array])
        bad |= array.dtype.kind in "mM"
        remedy = f"Turn dates into a number of days or years. {_AS_CATEGORIES}"
        rows.refuse(bad, factor.columns[0], problem, remedy)
    matrix = array.astype(np.float64, copy=False)
    if matrix.ndim == 1:
        return matrix[:, None], ("",), False
    suffixes = tuple(f"[{name}]" for name in fields or range(matrix.shape[1]))
    return matrix, suffixes, bool(getattr(metadata, "spans_intercept", False))


def _categories(value: Any, factor: Factor, rows: Rows) -> Categories:
    cells = one_for_each_row(value.data if isinstance(value, Marked) else value, factor, rows)
    try:
        if len(cells) > 10 * _CELLS_SAMPLED:  # an ID column shows itself long before its end
            _few(pd.Index(cells.iloc[:_CELLS_SAMPLED].unique()), factor)
        codes, found = cells.factorize()
        distinct = pd.Index(found, name=factor.columns[0], tupleize_cols=False)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"The term {factor.label} has cells that cannot serve as labels: {error}.") from error
    rows.refuse(codes < 0, factor.columns[0], f"falls in no category of {factor.label}")
    return Categories(codes, _few(distinct, factor))


def _few(levels: Labels, factor: Factor) -> Labels:
    if len(levels) > MOST_COEFFICIENTS:
        raise DataError(
            f"The term {factor.label} has at least {len(levels):,} categories, and the limit is "
            f"{MOST_COEFFICIENTS} coefficients. If it identifies units or groups, pass it as group=."
        )
    return levels


def _ordered(distinct: Labels) -> Labels:
    """Sort labels. A categorical keeps its own order; its unused levels get no coefficient."""
    return distinct[np.argsort(factorize(distinct)[0])]


def _check_row_by_row(learnt: Learnt, values: Categories | Floats, rows: Rows) -> None:
    """Refuse an expression, such as a rank or a lag, whose value on a row depends on the other rows.

    It would be silently wrong on new rows. A few rows are computed again, on their own.
    """
    factor = learnt.factor
    if len(rows) < 2 or not factor.opaque:
        return
    some = np.unique(np.linspace(0, len(rows) - 1, min(len(rows), 12)).astype(np.intp))[:0:-1]
    for chosen in (some, some[:1]):
        again = learnt.read(Rows(rows.frame.iloc[chosen], ()))
        if isinstance(values, Categories):
            assert isinstance(again, Categories)
            same = values.distinct[values.codes[chosen]].tolist() == again.distinct[again.codes].tolist()
        else:
            assert isinstance(again, np.ndarray)
            same = again.shape == values[chosen].shape and np.allclose(again, values[chosen], 1e-9, 0, True)
        if not same:
            raise DataError(
                f"The term {factor.label} depends on the other rows, so it could not be computed for "
                "new ones. Make it a column of the table first."
            )
