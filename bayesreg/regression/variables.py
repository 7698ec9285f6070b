"""The covariates as the user holds them, before they are encoded: their ranges, levels and typical values."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd

from bayesreg.data.formulas import Design, Encoder
from bayesreg.data.groups import factorize
from bayesreg.data.rows import Rows
from bayesreg.errors import DataError, suggestion
from bayesreg.regression.medians import Weighted, middle_values_in_blocks
from bayesreg_kernels.arrays import Floats, Ints, floats

T = TypeVar("T")

_DAY = pd.Timedelta(days=1)


class CaseBlocks(Protocol):
    """The fitted cases, which may lie in several places."""

    def map(self, work: Callable[["Cases"], T]) -> list[T]:
        """Return ``work`` of each block that has rows, in order."""


@dataclass(frozen=True)
class Cases:
    """Rows of covariates, each with a positive ``size`` in trials or exposure; ``groups`` may be empty."""

    frame: pd.DataFrame
    outcome: Floats
    size: Floats
    groups: Ints

    def __len__(self) -> int:
        return len(self.size)

    def map(self, work: Callable[["Cases"], T]) -> list[T]:
        """Return ``work`` of the only block."""
        return [work(self)]

    def take(self, rows: Ints | slice) -> "Cases":
        """Return some of the rows."""
        groups = self.groups[rows] if len(self.groups) else self.groups
        return Cases(self.frame.iloc[rows], self.outcome[rows], self.size[rows], groups)

    def numbers(self, name: Hashable) -> Floats:
        """Return a column of numbers, or of dates or durations as days."""
        if (origin := _origin(cells := self.frame[name])) is None:
            return Rows(self.frame, ()).numbers(name)
        times = pd.to_timedelta(cells) if isinstance(origin, pd.Timedelta) else pd.to_datetime(cells)
        return floats((times - origin) / _DAY)


def _origin(cells: "pd.Series[Any]") -> Any:
    """Return the zero of a column of dates or durations; None for any other column."""
    if cells.dtype.kind == "m":
        return pd.Timedelta(0)
    if cells.dtype.kind == "M" or pd.api.types.infer_dtype(cells.iloc[:1]) in ("date", "datetime"):
        return pd.Timestamp(0, tz=pd.Timestamp(cells.iloc[0]).tz)
    return None


class Amount(NamedTuple):
    """A variable that is a number, or with an ``origin`` a time in days; ``binary`` if only 0 and 1."""

    size: float
    mean: float
    least: float
    most: float
    binary: bool
    origin: Any

    @property
    def typical(self) -> Any:
        """The mean over the trials."""
        return self.value(self.mean)

    def value(self, numbers: Any) -> Any:
        """Return ``numbers`` as the column holds them."""
        return numbers if self.origin is None else self.origin + pd.to_timedelta(numbers, unit="D")

    def merged(self, other: "Amount") -> "Amount":
        """Return the summary of both blocks of rows."""
        trials = self.size + other.size
        mean = self.mean + (other.mean - self.mean) * other.size / trials
        least, most = min(self.least, other.least), max(self.most, other.most)
        return Amount(trials, mean, least, most, self.binary and other.binary, self.origin)


@dataclass(frozen=True)
class Category:
    """A variable of labels or booleans, with the ``size`` at each level; ``order`` is the formula's."""

    size: Mapping[Any, float]
    order: Sequence[Any]

    @property
    def levels(self) -> list[Any]:
        """The levels that have trials, in the formula's order, or else sorted."""
        if self.size.keys() <= set(self.order):
            return [level for level in self.order if level in self.size]
        return factorize(pd.Index(list(self.size), tupleize_cols=False))[1].tolist()

    @property
    def typical(self) -> Any:
        """The level with the most trials, or the first of several."""
        return max(self.levels, key=self.size.__getitem__)

    def merged(self, other: "Category") -> "Category":
        """Return the summary of both blocks of rows."""
        both = {level: self.size.get(level, 0) + trials for level, trials in other.size.items()}
        return Category({**self.size, **both}, self.order)


Variables = Mapping[Hashable, Amount | Category]


def summarise(cases: CaseBlocks, encoder: Encoder) -> Variables:
    """Return each variable that the formula reads, summarised over the trials, in one pass."""
    first, *others = cases.map(partial(_summaries, encoder))
    for block in others:
        first = {name: variable.merged(block[name]) for name, variable in first.items()}
    return first


def _summaries(encoder: Encoder, cases: Cases) -> dict[Hashable, Any]:
    return {name: _summary(cases, name, encoder.levels.get(name, ())) for name in encoder.columns}


def _summary(cases: Cases, name: Hashable, levels: Sequence[Any]) -> Amount | Category:
    cells = cases.frame[name]
    if not levels and pd.api.types.infer_dtype(cells) not in ("boolean", "categorical"):
        try:
            values, trials = cases.numbers(name), cases.size.sum()
        except DataError:
            pass  # labels that only an expression reads, as in I(site == "a")
        else:
            least, most = values.min(), values.max()
            binary = (least in (0, 1) and most in (0, 1)) and np.isin(values, (0, 1)).all()
            return Amount(trials, values @ cases.size / trials, least, most, bool(binary), _origin(cells))
    codes, found = cells.factorize()
    return Category(dict(zip(found.tolist(), np.bincount(codes, cases.size), strict=True)), levels)


def medians(cases: CaseBlocks, variables: Variables) -> dict[Hashable, Any]:
    """Return each number's median over the trials, and each category's commonest level."""
    held = {name: variable.typical for name, variable in variables.items()}
    amounts = {name: variable for name, variable in variables.items() if isinstance(variable, Amount)}
    if amounts:
        found = middle_values_in_blocks(cases, partial(_weighted, list(amounts)))[:2].mean(axis=0)
        held |= {name: amounts[name].value(median) for name, median in zip(amounts, found, strict=True)}
    return held


def _weighted(names: Sequence[Hashable], cases: Cases) -> Iterator[Weighted]:
    return ((cases.numbers(name), cases.size) for name in names)


def checked_setting(argument: str, given: Any, allowed: Sequence[Hashable]) -> dict[Hashable, Any]:
    """Return the values at which an ``argument``, a dict or a table of one row, holds some variables."""
    if isinstance(given, pd.DataFrame) and len(given) == 1:
        given = given.to_dict("records")[0]
    setting = {} if given is None else dict(given)
    for name, value in setting.items():
        if name not in allowed:
            raise ValueError(f"{argument} names {name!r}, which it cannot hold. {suggestion(name, allowed)}")
        if np.ndim(value) or pd.isna(value):
            raise ValueError(f"{argument} must give one value for {name!r}, not {value!r}.")
    return setting


def with_values(frame: pd.DataFrame, setting: Mapping[Hashable, Any]) -> pd.DataFrame:
    """Return the rows with some columns set, each to one value or to an array."""
    frame = frame.copy(deep=False)
    for name, value in setting.items():
        frame[name] = value
    return frame


def along(name: Hashable, values: Any, setting: Mapping[Hashable, Any]) -> pd.DataFrame:
    """Return a row for each of the ``values`` of one variable, with the others at one ``setting``."""
    return with_values(pd.DataFrame(index=range(len(values))), {**setting, name: values})


def encode(encoder: Encoder, frame: pd.DataFrame) -> Design:
    """Return the design of rows that have no gaps."""
    return encoder.design(Rows(frame, ()))
