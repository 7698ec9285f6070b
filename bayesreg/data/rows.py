"""The one place where cells are checked. Every DataError about a value is raised here."""

import math
import re
import sys
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from bayesreg.data.frames import column, plain
from bayesreg.errors import DataError
from bayesreg_kernels.arrays import Bools, Floats, floats
from bayesreg_kernels.threads import blocks

Missing = Literal["raise", "drop"]

#: Counts must be whole numbers that a float holds exactly.
MOST_COUNT = 2.0**53
#: Larger magnitudes would overflow when squared and summed.
MOST_MAGNITUDE = 1e100
#: Smaller ones would vanish when squared.
LEAST_MAGNITUDE = 1e-150
_ROWS_SHOWN = 5
_TOTAL = re.compile(
    r"\W*((grand|sub)\W*)?((totals?|totale|summe|gesamt|insgesamt|overall|all)\b.*|sum\W*)", re.IGNORECASE
)


@dataclass(frozen=True)
class Ledger:
    """What became of the rows, and a digest of their outcomes that ignores their order."""

    used: int = 0
    empty: int = 0
    dropped: int = 0
    fingerprint: int = 0

    @staticmethod
    def merge(parts: Sequence["Ledger"]) -> "Ledger":
        """Return the ledger of all the parts' rows together."""
        return Ledger(
            sum(part.used for part in parts),
            sum(part.empty for part in parts),
            sum(part.dropped for part in parts),
            sum(part.fingerprint for part in parts) % 2**64,
        )


class Rows:
    """The usable rows of one frame, from which checked columns are read.

    Rows that are empty in every column are skipped. A gap in one of the ``needed`` columns raises,
    or drops the row under ``missing="drop"``. Rows are selected by position, never by label.
    """

    def __init__(self, frame: pd.DataFrame, needed: Iterable[Hashable], missing: Missing = "raise") -> None:
        self._columns = {name: column(frame, name) for name in needed}
        self.frame, self._empty, self._dropped = frame, 0, 0
        gaps = {name: gap for name, values in self._columns.items() if (gap := is_blank(values)).any()}
        if not gaps:
            return
        unusable = np.logical_or.reduce(list(gaps.values()))
        empty = unusable.copy()
        empty[unusable] = np.all([is_blank(plain(values)[unusable]) for _, values in frame.items()], axis=0)
        if missing == "raise":
            for name, gap in gaps.items():
                self.refuse(gap & ~empty, name, "has missing values", _missing_remedy(self._columns[name]))
        self._empty, self._dropped = int(empty.sum()), int((unusable & ~empty).sum())
        self.frame = frame[~unusable]
        self._columns = {name: values[~unusable] for name, values in self._columns.items()}

    def __len__(self) -> int:
        return len(self.frame.index)

    @cached_property
    def index(self) -> "pd.Index[Any]":
        """The labels of the rows kept, out of reach of a later change to the frame's index names."""
        return self.frame.index.copy()

    def column(self, name: Hashable) -> "pd.Series[Any]":
        """Return a column as the user holds it, for the rows kept."""
        if name not in self._columns:
            self._columns[name] = column(self.frame, name)
        return self._columns[name]

    def add_column(self, name: Hashable, values: "pd.Series[Any]") -> None:
        """Let ``values``, computed for the rows kept, be read and checked like any column."""
        self._columns[name] = values

    def refuse(self, bad: Bools, name: Hashable, problem: str, remedy: str = "") -> None:
        """Raise DataError if any row is ``bad``, naming the column, the first rows and their values."""
        if not bad.any():
            return
        positions = np.flatnonzero(bad)
        shown = self.column(name).iloc[positions[:_ROWS_SHOWN]]
        cells = ", ".join(
            f"{value!r} in row {row!r}"
            for row, value in zip(shown.index.tolist(), shown.tolist(), strict=True)
        )
        more = f", and {len(positions) - _ROWS_SHOWN:,} more" if len(positions) > _ROWS_SHOWN else ""
        raise DataError(f"Column {name!r} {problem}: {cells}{more}. {remedy}".rstrip())

    def numbers(self, name: Hashable, *, infinite: bool = False) -> Floats:
        """Return a column as floats, which are finite unless ``infinite`` allows otherwise."""
        values = self.column(name)
        if values.dtype.kind not in "biuf":
            values = self._parse(name)
        numbers: Floats = (
            values.to_numpy(dtype=np.float64, na_value=np.nan)
            if not isinstance(values.dtype, np.dtype)
            else values.to_numpy().astype(np.float64)
        )
        if values.dtype.kind == "f" and not np.abs(numbers).max(initial=0) <= MOST_MAGNITUDE:
            self.refuse(np.isnan(numbers), name, "has missing values")
            if not infinite:
                self.refuse(np.isinf(numbers), name, "must be finite")
            huge = np.isfinite(numbers) & (np.abs(numbers) > MOST_MAGNITUDE)
            self.refuse(huge, name, f"is beyond {MOST_MAGNITUDE:g} in size", "Change its unit.")
        return numbers

    def _parse(self, name: Hashable) -> "pd.Series[float]":
        """Read numbers that are held as text or objects."""
        cells = self.column(name)
        if (bad := np.isnan(parsed := _numbers(cells))).any():
            self.refuse(bad, name, "must hold numbers", _number_remedy(name, str(cells.iloc[bad.argmax()])))
        return pd.Series(parsed)

    def nonnegative(self, name: Hashable, *, infinite: bool = False) -> Floats:
        """Return a column of numbers that are zero or more."""
        numbers = self.numbers(name, infinite=infinite)
        if numbers.min(initial=0) < 0:
            self.refuse(numbers < 0, name, "cannot be negative")
        return numbers

    def counts(self, name: Hashable) -> Floats:
        """Return a column of whole numbers that are zero or more."""
        numbers = self.nonnegative(name)
        if self.column(name).dtype.kind not in "biu":
            whole = np.rint(numbers)
            remedy = (
                "Give counts, not shares, percentages or rates. If the point separates thousands, "
                "read the file with thousands='.'."
            )
            # A count computed as share * total may be off by rounding, and no more.
            self.refuse(np.abs(numbers - whole) > 1e-14 * whole, name, "must hold whole counts", remedy)
            numbers = whole + 0.0
        if numbers.max(initial=0) > MOST_COUNT:
            self.refuse(numbers > MOST_COUNT, name, "has counts beyond the limit of 2**53")
        return numbers

    def binomial(
        self, successes: Hashable, trials: Hashable | None, success: Hashable | None = None
    ) -> tuple[Floats, Floats]:
        """Return successes and trials.

        Without ``trials`` each row is one trial, whose outcome is 0 or 1, or else a label that may be
        the ``success``.
        """
        if success is not None:
            cells = self.column(successes)
            if cells.dtype == object:
                self.refuse(~cells.map(types.is_hashable).to_numpy(dtype=bool), successes, "must hold labels")
            codes, labels = cells.factorize()
            return floats([label == success for label in labels.tolist()])[codes], np.ones(len(self))
        if trials is None:
            cells = self.column(successes)
            events = self.numbers(successes) if cells.dtype.kind in "biuf" else _numbers(cells)
            remedy = "For counts, name the column of trials=. For labels, name the event with success=."
            self.refuse((events != 0) & (events != 1), successes, "must be 0 or 1", remedy)
            return events, np.ones(len(self))
        events = self.counts(successes)
        size = self.counts(trials)
        self.refuse(events > size, successes, f"cannot exceed the trials in {trials!r}")
        return events, size

    def ledger(self, *outcomes: Floats) -> Ledger:
        """Account for the rows. ``outcomes`` are the columns whose probability the evidence is."""
        self._refuse_total(outcomes)
        digests = (_digest([outcome[at] for outcome in outcomes]) for at in blocks(len(self), 2**14))
        return Ledger(len(self), self._empty, self._dropped, sum(digests) % 2**64 if outcomes else 0)

    def _refuse_total(self, outcomes: Sequence[Floats]) -> None:
        """Refuse a spreadsheet's opening or closing line of totals, which would count everything twice."""
        if len(self) < 3 or not outcomes:
            return
        for at in (0, len(self) - 1):
            if not all(math.isclose(2 * values[at], values.sum(), rel_tol=1e-9) for values in outcomes):
                continue
            (label,) = self.index[[at]].tolist()
            cells = [*(label if isinstance(label, tuple) else [label]), *self.frame.iloc[at]]
            named = any(isinstance(cell, str) and _TOTAL.fullmatch(cell) for cell in cells)
            terms = max(map(np.count_nonzero, outcomes))
            if (named and terms) or (terms > 3 and self._alone_lacks_a_cell(at)):
                totals = ", ".join(f"{values[at]:.12g}" for values in outcomes)
                raise DataError(
                    f"The table holds the total of the other rows ({totals}) in row {label!r}. Remove it."
                )

    def _alone_lacks_a_cell(self, at: int) -> bool:
        gaps = (is_blank(plain(values)) for _, values in self.frame.items())
        return any(gap[at] and gap.sum() == 1 for gap in gaps)


def _numbers(cells: "pd.Series[Any]") -> Floats:
    """Return text or objects as floats, with NaN for each cell that is no real number."""
    held = np.asarray(cells) if isinstance(cells.dtype, pd.CategoricalDtype) else cells.to_numpy(object)
    return held.astype(np.float64) if held.dtype.kind in "biuf" else floats(list(map(_number, held)))


def _number(cell: object) -> float:
    """Return a cell as a float, or NaN if it is no real number."""
    if isinstance(cell, np.timedelta64) or not isinstance(
        cell, str | float | int | Real | Decimal | np.bool_
    ):
        return math.nan
    try:
        return float(cell.replace("\N{MINUS SIGN}", "-") if isinstance(cell, str) else cell)
    except ValueError:
        return math.nan
    except OverflowError:
        return sys.float_info.max


def _digest(columns: Sequence[Floats]) -> int:
    """Return the sum of the rows' hashes."""
    mixed = np.zeros(len(columns[0]), dtype=np.uint64)
    for values in columns:
        mixed ^= (values + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
        mixed ^= mixed >> np.uint64(32)  # whole numbers differ only in their high bits
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return int(mixed.sum())


def is_blank(values: "pd.Series[Any]") -> Bools:
    """Flag missing cells, and text that is only spaces."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        numbers = values.to_numpy()
        return np.isnan(numbers) if numbers.dtype.kind == "f" else np.zeros(len(numbers), dtype=bool)
    if values.dtype.kind == "f":  # nullable and Arrow floats can hold NaN beside their own NA
        return np.isnan(values.to_numpy(dtype=np.float64, na_value=np.nan))
    blank: Bools = values.isna().to_numpy(dtype=bool)
    if isinstance(values.dtype, pd.CategoricalDtype):
        return np.append(is_blank(values.cat.categories.to_series()), True).take(values.cat.codes)
    if values.dtype == object:
        return blank | np.array(
            [isinstance(x, str) and not x.strip() for x in values.to_numpy()], dtype=np.bool_
        )
    if values.dtype.kind == "U" or isinstance(values.dtype, pd.StringDtype):
        spaces, empty = (test.to_numpy(bool, na_value=True) for test in (values.str.isspace(), values == ""))
        return blank | spaces | empty
    return blank


def _missing_remedy(values: "pd.Series[Any]") -> str:
    remedy = 'Fill them in, or leave those rows out with missing="drop".'
    if types.is_numeric_dtype(values):
        return remedy
    return remedy + ' (read_csv takes "NA" and "None" as missing, unless keep_default_na=False.)'


def _number_remedy(name: Hashable, cell: str) -> str:
    if cell.strip() == str(name):
        return "That row repeats the header: remove it."
    if re.fullmatch(r"\s*[-+]?[\d.]*\d,[\d,.eE+-]+\s*", cell):
        return "Read the file with decimal=',' or thousands=',', whichever the comma means."
    if separator := re.fullmatch(r"\s*[-+]?\d{1,3}(\W)\d{3}(\1\d{3})*([.,]\d+)?\s*", cell):
        return f"Read the file with thousands={separator[1]!r}."
    return "Convert such cells to plain numbers, or mark them as missing (read_csv's na_values)."
