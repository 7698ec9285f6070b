"""Read a formula's factors from rows, as numbers or as categories, and learn what new rows will need."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesreg.data.covariates import Kind, kinds_of, operand
from bayesreg.data.expressions import Factor
from bayesreg.data.frames import holds_numbers
from bayesreg.data.groups import Labels, concatenate, factorize
from bayesreg.data.rows import MOST_MAGNITUDE, Rows
from bayesreg.data.transforms import MOST_COEFFICIENTS, Basis, Caller, Marked, Memory, Spread, in_days
from bayesreg.errors import DataError, suggestion
from bayesreg_kernels.arrays import Floats, Ints

#: A factor on some rows: each row's position among the levels, or a rows-by-fields matrix of numbers.
type Values = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Learnt:
    """A factor, and all that was learnt about it from the fitted rows.

    A categorical factor has ``levels``. Any other has ``fields``, the suffixes to its columns' names.
    """

    factor: Factor
    kinds: Mapping[Hashable, Kind]
    memory: Memory = field(default_factory=dict)
    fields: tuple[str, ...] = ("",)
    spans_intercept: bool = False
    levels: Labels | None = None
    levels_given: bool = False
    contrasts: Any = None

    @property
    def numeric(self) -> tuple[Hashable, ...]:
        """The columns that are read as numbers."""
        return tuple(name for name, kind in self.kinds.items() if kind is float)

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
    def merge(parts: Sequence[Learnt]) -> Learnt:
        """Return what all the parts' rows teach together."""
        first = parts[0]
        if any(part.numeric != first.numeric for part in parts):
            raise DataError(
                f"The term {first.factor.label} has numbers in some blocks of the table, and text in "
                "others. Convert such cells to plain numbers, or write C(...) around the name for categories."
            )
        memory = {call: Spread.merge([part.memory[call] for part in parts]) for call in first.memory}
        if first.levels is None or first.levels_given:
            return replace(first, memory=memory)
        seen = concatenate([part.levels for part in parts if part.levels is not None])
        return replace(first, levels=_ordered(_few(seen.unique(), first.factor)))

    def read(self, rows: Rows) -> Values:
        """Return the factor's values on any rows."""
        value = evaluate(self.factor, rows, self.kinds, dict(self.memory))
        if self.levels is None:
            return _matrix(value, self.factor, rows)
        return self.positions(*_categories(value, self.factor, rows), rows)

    def positions(self, codes: Ints, distinct: Labels, rows: Rows) -> Ints:
        """Return each row's position among the levels, or refuse a label that is not one of them."""
        assert self.levels is not None
        known, labels = {level: at for at, level in enumerate(self.levels.tolist())}, distinct.tolist()
        positions: Ints = np.array([known.get(label, -1) for label in labels], dtype=np.intp)[codes]
        if positions.min(initial=0) < 0:
            among = "the levels given" if self.levels_given else "the fitted levels"
            problem = f"has values that are not among {among} of {self.factor.label}"
            advice = suggestion(labels[codes[positions.argmin()]], known)
            rows.refuse(positions < 0, self.factor.columns[0], problem, advice)
        return positions


def learn(factor: Factor, rows: Rows) -> tuple[Learnt, Values]:
    """Return what these rows teach about a factor, and its values on them."""
    kinds = kinds_of(factor, rows)
    memory: Memory = {}
    value = evaluate(factor, rows, kinds, memory)
    values: Values
    if isinstance(value, Marked) or _holds_labels(value):
        marked = value if isinstance(value, Marked) else Marked(value)
        codes, distinct = _categories(value, factor, rows)
        given: Any = marked.levels
        levels = _ordered(distinct) if given is None else _few(pd.Index(given).unique(), factor)
        learnt = Learnt(factor, kinds, memory, (), True, levels, given is not None, marked.contrasts)
        values = learnt.positions(codes, distinct, rows)
    else:
        values = _matrix(value, factor, rows)
        basis = value if isinstance(value, Basis) else Basis(values, range(values.shape[1]))
        fields = ("",) if getattr(value, "ndim", 2) == 1 else tuple(f"[{at}]" for at in basis.fields)
        learnt = Learnt(factor, kinds, memory, fields, basis.spans_intercept)
    if factor.opaque and len(rows) > 1 and not _works_row_by_row(learnt, values, rows):
        raise DataError(
            f"The term {factor.label} depends on the other rows, so it could not be computed for "
            "new ones. Make it a column of the table first."
        )
    return learnt, values


def evaluate(factor: Factor, rows: Rows, kinds: Mapping[Hashable, Kind], memory: Memory) -> Any:
    """Return the factor as its expression leaves it, adding to ``memory`` what is not yet there."""
    if factor.source is None:
        ((name, kind),) = kinds.items()
        if kind is not float:
            return rows.column(name) if kind is object else operand(rows, name, kind)
        cells = rows.column(name)  # NumPy's numbers are not copied here, and are checked in the design
        return cells.to_numpy() if holds_numbers(cells) else rows.numbers(name)
    columns = [operand(rows, name, kind) for name, kind in kinds.items()]
    try:
        return factor.evaluate(columns, Caller(memory, len(rows), partial(check_finite, factor, rows)))
    except DataError:
        raise
    except Exception as error:  # the expression is the user's code, and may raise anything
        held = ", ".join(f"{name!r} ({rows.column(name).dtype})" for name in factor.columns)
        advice = ". A power is written **, not ^." * ("^" in factor.label)
        raise DataError(f"The term {factor.label} cannot be computed from {held}: {error}{advice}") from error


def check_finite(factor: Factor, rows: Rows, values: Floats) -> None:
    """Refuse the rows on which a factor is not a finite number."""
    if values.shape[:1] == (len(rows),) and not np.abs(values).max(initial=0) <= MOST_MAGNITUDE:
        bad = np.count_nonzero(~(np.abs(values) <= MOST_MAGNITUDE).reshape(len(rows), -1), axis=1) > 0
        others = "".join(f", with {name!r}," for name in factor.columns[1:])
        problem = f"{others} makes the term {factor.label} infinite or undefined".lstrip(", ")
        rows.refuse(bad, factor.columns[0], problem, "Change the term, or leave those rows out.")


def one_for_each_row(value: Any, factor: Factor, rows: Rows) -> pd.Series:
    """Return an expression's value as a column of the rows."""
    if np.shape(value) != (len(rows),):
        raise DataError(f"The term {factor.label} must give one value for each row.")
    return pd.Series(value.array if isinstance(value, pd.Series) else value, index=rows.index)


def _holds_labels(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    if dtype is None or dtype.kind in "biufcmM" or np.ndim(value) != 1:
        return False
    return types.infer_dtype(value) not in ("boolean", "integer", "floating", "mixed-integer-float")


def _matrix(value: Any, factor: Factor, rows: Rows) -> Values:
    """Return a factor's numbers, with a column for each field."""
    array = value.matrix if isinstance(value, Basis) else np.asarray(in_days(value))
    if array.ndim not in (1, 2) or len(array) != len(rows):
        raise DataError(f"The term {factor.label} must give one value for each row.")
    if array.dtype.kind not in "biuf":
        bad = np.array([not all(isinstance(cell, Real) for cell in np.ravel(row)) for row in array])
        rows.refuse(
            bad, factor.columns[0], f"gives the term {factor.label} values that are not plain numbers"
        )
    if factor.source is not None:
        check_finite(factor, rows, array := array.astype(np.float64, copy=False))
    return array[:, None] if array.ndim == 1 else array


def _categories(value: Any, factor: Factor, rows: Rows) -> tuple[Ints, Labels]:
    """Return each row's position among the distinct labels, and those labels."""
    cells = value.data if isinstance(value, Marked) else value
    cells = cells if factor.source is None else one_for_each_row(cells, factor, rows)
    try:
        if len(cells) > 20_000:  # an ID column shows itself long before its end
            _few(pd.Index(cells.iloc[:2_000].unique()), factor)
        codes, found = cells.factorize()
        distinct = pd.Index(found, name=factor.columns[0], tupleize_cols=False)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"The term {factor.label} has cells that cannot serve as labels: {error}.") from error
    rows.refuse(codes < 0, factor.columns[0], f"falls in no category of {factor.label}")
    return codes, _few(distinct, factor)


def _few(levels: Labels, factor: Factor) -> Labels:
    if len(levels) > MOST_COEFFICIENTS:
        raise DataError(
            f"The term {factor.label} has at least {len(levels):,} categories, and the limit is "
            f"{MOST_COEFFICIENTS} coefficients. If it identifies units or groups, take it out of the "
            "formula and pass it as group=, or write (1 | ...) in BayesGLM."
        )
    return levels


def _ordered(distinct: Labels) -> Labels:
    """Sort labels. A categorical keeps its own order; its unused levels get no coefficient."""
    return distinct[np.argsort(factorize(distinct)[0])]


def _works_row_by_row(learnt: Learnt, values: Values, rows: Rows) -> bool:
    """Compute a few rows again on their own, which changes a rank or a lag, as new rows would."""
    some = np.unique(np.linspace(0, len(rows) - 1, min(len(rows), 12)).astype(np.intp))[:0:-1]
    with suppress(ValueError):
        return all(
            np.allclose(learnt.read(Rows(rows.frame.iloc[at], ())), values[at], rtol=1e-9, atol=0)
            for at in (some, some[:1])
        )
    return False
