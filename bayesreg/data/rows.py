"""The one place where cells are checked. Every DataError about a value is raised here."""

import math
import re
import sys
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api import types

from bayesreg.data.frames import column, holds_numbers, keep_rows, plain
from bayesreg.data.totals import refuse_total
from bayesreg.errors import DataError
from bayesreg_kernels.arrays import Bools, Floats, floats
from bayesreg_kernels.threads import blocks

type Missing = Literal["raise", "drop"]

#: Counts must be whole numbers that a float holds exactly.
MOST_COUNT = 2.0**53
#: Larger magnitudes would overflow when squared and summed.
MOST_MAGNITUDE = 1e100
#: Smaller ones would vanish when squared.
LEAST_MAGNITUDE = 1e-150
_ROWS_SHOWN = 5
#: Text that says a value was not recorded. Other text in place of a count may say that it was small.
_UNRECORDED = re.compile(
    r"\W*(n\W?a|nan|null|none|missing|unknown|not (available|recorded))\W*|\?", re.IGNORECASE
)


@dataclass(frozen=True)
class Ledger:
    """What became of the rows, and a digest of their outcomes that ignores their order."""

    used: int = 0
    empty: int = 0
    dropped: int = 0
    fingerprint: int = 0

    @staticmethod
    def merge(parts: Sequence[Ledger]) -> Ledger:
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

    _empty = _dropped = 0

    def __init__(self, frame: pd.DataFrame, needed: Iterable[Hashable], missing: Missing = "raise") -> None:
        self._columns = {name: column(frame, name) for name in needed}
        self.frame = frame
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
        self.frame = keep_rows(frame, ~unusable)
        self._columns = {name: values[~unusable] for name, values in self._columns.items()}

    def __len__(self) -> int:
        return len(self.frame.index)

    @cached_property
    def index(self) -> pd.Index:
        """The labels of the rows kept, out of reach of a later change to the frame's index names."""
        return self.frame.index.copy()

    def column(self, name: Hashable) -> pd.Series:
        """Return a column as the user holds it, for the rows kept."""
        if name not in self._columns:
            self._columns[name] = column(self.frame, name)
        return self._columns[name]

    def add_column(self, name: Hashable, values: pd.Series) -> None:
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

    def numbers(self, name: Hashable, *, infinite: bool = False, events: bool = False) -> Floats:
        """Return a column as floats, which are finite unless ``infinite`` allows otherwise.

        ``events`` tells that the column counts events, so that text in it may be a suppressed count.
        """
        values = self.column(name)
        if values.dtype.kind not in "biuf":
            values = self._parse(name, events)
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

    def _parse(self, name: Hashable, events: bool) -> pd.Series:
        """Read numbers that are held as text or objects."""
        cells = self.column(name)
        if (bad := np.isnan(parsed := _numbers(cells))).any():
            remedy = _number_remedy(name, str(cells.iloc[bad.argmax()]), events)
            self.refuse(bad, name, "must hold numbers", remedy)
        return pd.Series(parsed)

    def nonnegative(self, name: Hashable, *, infinite: bool = False, events: bool = False) -> Floats:
        """Return a column of numbers that are zero or more."""
        numbers = self.numbers(name, infinite=infinite, events=events)
        if numbers.min(initial=0) < 0:
            self.refuse(numbers < 0, name, "cannot be negative")
        return numbers

    def counts(self, name: Hashable, *, events: bool = True) -> Floats:
        """Return a column of whole numbers that are zero or more: ``events``, or else trials."""
        numbers = self.nonnegative(name, events=events)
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
        size = self.counts(trials, events=False)
        self.refuse(events > size, successes, f"cannot exceed the trials in {trials!r}")
        return events, size

    def ledger(self, *outcomes: Floats) -> Ledger:
        """Account for the rows. ``outcomes`` are the columns whose probability the evidence is."""
        refuse_total(self.frame, outcomes, self._columns.values())
        digests = (_digest([outcome[at] for outcome in outcomes]) for at in blocks(len(self), 2**14))
        return Ledger(len(self), self._empty, self._dropped, sum(digests) % 2**64 if outcomes else 0)


def _numbers(cells: pd.Series) -> Floats:
    """Return text or objects as floats, with NaN for each cell that is no real number."""
    held = np.asarray(cells) if isinstance(cells.dtype, pd.CategoricalDtype) else cells.to_numpy(object)
    return held.astype(np.float64) if held.dtype.kind in "biuf" else floats(list(map(_number, held)))


def _number(cell: object) -> float:
    """Return a cell as a float, or NaN if it is no real number."""
    if isinstance(cell, np.timedelta64) or not isinstance(
        cell, str | float | int | Real | Decimal | np.bool_
    ):
        return math.nan
    if isinstance(cell, str):  # Python alone would read the code "1_2" as 12
        cell = cell.replace("\N{MINUS SIGN}", "-").replace("_", "?")
    try:
        return float(cell)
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


def is_blank(values: pd.Series) -> Bools:
    """Flag missing cells, and text that is only spaces."""
    dtype = values.dtype
    if holds_numbers(values):
        return np.isnan(values.to_numpy()) if dtype.kind == "f" else np.zeros(len(values), dtype=bool)
    if dtype.kind == "f":  # nullable and Arrow floats can hold NaN beside their own NA
        return np.isnan(values.to_numpy(dtype=np.float64, na_value=np.nan))
    if isinstance(dtype, pd.CategoricalDtype):
        return np.append(is_blank(dtype.categories.to_series()), True).take(values.cat.codes)
    short_text = isinstance(dtype, pd.StringDtype) and len(values) < 500  # pandas' string calls cost more
    if dtype == np.object_ or getattr(dtype, "storage", None) == "python" or short_text:
        cells = np.asarray(values.array).tolist()
        with suppress(TypeError):  # all text, and none of it blank, is the usual case and is quickly seen
            if all(map(str.strip, cells)):
                return np.zeros(len(cells), dtype=bool)
        spaces = np.array([isinstance(cell, str) and not cell.strip() for cell in cells], dtype=bool)
        return np.asarray(spaces | np.asarray(values.isna()))
    if dtype.kind == "U" or isinstance(dtype, pd.StringDtype):
        spaces, empty = (test.to_numpy(bool, na_value=True) for test in (values.str.isspace(), values == ""))
        return np.asarray(spaces | empty | np.asarray(values.isna()))
    return np.asarray(values.isna(), dtype=bool)


def _missing_remedy(values: pd.Series) -> str:
    if values.isna().all():
        return "The whole column is empty: fill it in."
    remedy = 'Fill them in, or leave those rows out with missing="drop".'
    if types.is_numeric_dtype(values):
        return remedy
    return remedy + ' (read_csv takes "NA" and "None" as missing, unless keep_default_na=False.)'


def _number_remedy(name: Hashable, cell: str, events: bool) -> str:
    if cell.strip() == str(name):
        return "That row repeats the header: remove it."
    if re.fullmatch(r"\s*[-+]?[\d.]*\d,[\d,.eE+-]+\s*", cell):
        return "Read the file with decimal=',' or thousands=',', whichever the comma means."
    if separator := re.fullmatch(r"\s*[-+]?\d{1,3}(\W)\d{3}(\1\d{3})*([.,]\d+)?\s*", cell):
        return f"Read the file with thousands={separator[1]!r}."
    if _UNRECORDED.fullmatch(cell.strip()):
        return f'If it was not recorded, read the file with na_values=[{cell!r}]; then use missing="drop".'
    if not events:
        return "Convert such cells to plain numbers."
    return (
        "If that is a suppressed count, keep its row, since leaving out small counts biases the rates. Fit "
        f"BayesGLM(..., suppressed={{{cell!r}: {_suppressed_range(cell)}}}), with the counts "
        'that it may stand for, and family="poisson" or "binomial". '
        "Otherwise convert it to a plain number."
    )


def _suppressed_range(cell: str) -> str:
    """Return the counts that text such as "<5" or "1-4" stands for, where it says so itself."""
    if below := re.fullmatch(r"\s*(<=|≤|<)\s*(\d+)\s*", cell):
        return f"(0, {int(below[2]) - (below[1] == '<')})"
    if between := re.fullmatch(r"\s*(\d+)\s*(?:-|\N{EN DASH}|to)\s*(\d+)\s*", cell):
        return f"({int(between[1])}, {int(between[2])})"
    return "(least, most)"
