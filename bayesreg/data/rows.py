"""The one place where cells are checked. Every DataError about a value is raised here."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from bayesreg.data.frames import column
from bayesreg.errors import DataError
from bayesreg_kernels.arrays import Bools, Floats

Missing = Literal["raise", "drop"]

#: Counts must be whole numbers that a float holds exactly.
MOST_COUNT = 2.0**53
#: Larger magnitudes would overflow when squared and summed.
MOST_MAGNITUDE = 1e100
_ROWS_SHOWN = 5
_TOTAL = re.compile(r"\W*((grand|sub)\W*)?(totals?|totale?|sum|summe|gesamt|all|overall)\b", re.IGNORECASE)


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
        empty[unusable] = np.all([is_blank(values) for _, values in frame[unusable].items()], axis=0)
        if missing == "raise":
            for name, gap in gaps.items():
                self.refuse(gap & ~empty, name, "has missing values", _missing_remedy(self._columns[name]))
        self._empty, self._dropped = int(empty.sum()), int((unusable & ~empty).sum())
        self.frame = frame[~unusable]
        self._columns = {name: values[~unusable] for name, values in self._columns.items()}

    def __len__(self) -> int:
        return len(self.frame.index)

    @property
    def index(self) -> "pd.Index[Any]":
        """The labels of the rows kept."""
        return self.frame.index

    def column(self, name: Hashable) -> "pd.Series[Any]":
        """Return a column as the user holds it, for the rows kept."""
        return self._columns[name] if name in self._columns else column(self.frame, name)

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
        cells = self.column(name).astype(object)
        readable = cells.map(
            lambda cell: (
                isinstance(cell, str)
                or (types.is_number(cell) and not types.is_complex(cell))
                or types.is_bool(cell)
            )
        )
        parsed = pd.to_numeric(cells.where(readable.astype(bool)), errors="coerce").astype(np.float64)
        bad = parsed.isna().to_numpy()
        if bad.any():
            self.refuse(bad, name, "must hold numbers", _number_remedy(name, str(cells[bad].iloc[0])))
        return parsed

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
        self._refuse_total(name, numbers)
        return numbers

    def _refuse_total(self, name: Hashable, counts: Floats) -> None:
        """Refuse a spreadsheet's closing line of totals, which would count everything twice."""
        if len(counts) < 3 or counts[-1] == 0 or counts[-1] < counts[-2] or 2 * counts[-1] != counts.sum():
            return
        if any(
            isinstance(cell, str) and _TOTAL.match(cell) for cell in [self.index[-1], *self.frame.iloc[-1]]
        ):
            last = np.arange(len(counts)) == len(counts) - 1
            self.refuse(last, name, "ends with the total of the rows above", "Remove that row.")

    def binomial(self, successes: Hashable, trials: Hashable | None) -> tuple[Floats, Floats]:
        """Return successes and trials; without ``trials``, each row is one trial."""
        events = self.counts(successes)
        if trials is None:
            self.refuse(events > 1, successes, "must be 0 or 1", "For counts, name the column of trials=.")
            return events, np.ones(len(events))
        size = self.counts(trials)
        self.refuse(events > size, successes, f"cannot exceed the trials in {trials!r}")
        return events, size

    def ledger(self, *outcomes: Floats) -> Ledger:
        """Account for the rows. ``outcomes`` are the columns whose probability the evidence is."""
        mixed = np.zeros(len(self), dtype=np.uint64)
        for outcome in outcomes:
            mixed ^= (outcome + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
            mixed.byteswap(inplace=True)  # whole numbers differ only in their high bits
            mixed *= np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(29)
        return Ledger(len(self), self._empty, self._dropped, int(mixed.sum()))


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
    if types.is_string_dtype(values.dtype):
        return blank | (values.str.isspace() | (values == "")).to_numpy(dtype=bool, na_value=True)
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
