"""Covariates as the user holds them, before they are encoded: their ranges, levels and typical values."""

import contextlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.data.groups import factorize
from bayesreg.data.rows import Rows
from bayesreg.data.transforms import in_days
from bayesreg.errors import DataError, suggestion
from bayesreg_kernels.arrays import Floats, floats


def as_numbers(cells: pd.Series) -> tuple[Floats, Any]:
    """Return a column of numbers, and None; or one of dates or durations in days, and their zero."""
    kind = pd.api.types.infer_dtype(cells.iloc[:1])
    if kind.startswith("timedelta"):
        return floats(in_days(pd.to_timedelta(cells))), pd.Timedelta(0)
    if kind.startswith(("date", "period")):
        times = cells.dt.to_timestamp() if kind == "period" else pd.to_datetime(cells)
        return floats(in_days(times)), pd.Timestamp(0, tz=times.dt.tz)
    return Rows(pd.DataFrame({cells.name: cells}, copy=False), ()).numbers(cells.name), None


class Amount(NamedTuple):
    """A variable that is a number, or with an ``origin`` a time in days; ``binary`` if only 0 and 1."""

    size: float
    mean: float
    least: float
    most: float
    binary: bool
    origin: Any

    @property
    def levels(self) -> list[Any]:
        """An amount has none."""
        return []

    @property
    def typical(self) -> Any:
        """The mean over the trials."""
        return self.value(self.mean)

    @property
    def dates(self) -> bool:
        """Whether its numbers are days from 1970."""
        return isinstance(self.origin, pd.Timestamp)

    def numbers(self, cells: pd.Series) -> Floats:
        """Return cells as numbers."""
        return as_numbers(cells)[0]

    def value(self, numbers: Any) -> Any:
        """Return ``numbers`` as the column holds them."""
        if self.origin is None:
            return numbers
        days = pd.to_timedelta(numbers, unit="D")
        return self.origin + (days.round("us") if self.dates else days)  # a fitted date comes back exactly

    def merged(self, other: Amount) -> Amount:
        """Return the summary of both blocks of rows."""
        trials = self.size + other.size
        mean = self.mean + (other.mean - self.mean) * other.size / trials
        least, most = min(self.least, other.least), max(self.most, other.most)
        return Amount(trials, mean, least, most, self.binary and other.binary, self.origin)


@dataclass(frozen=True)
class Category:
    """A variable of labels or booleans, with the ``size`` at each level, and the ``order`` of its levels."""

    size: Mapping[Any, float]
    order: Sequence[Any]
    dates = False

    @staticmethod
    def of(cells: pd.Series, weights: Floats, order: Sequence[Any] = ()) -> Category:
        """Add up the ``weights`` of each level. Without an ``order``, they keep the column's own."""
        codes, found = cells.factorize()
        size = dict(zip(found.tolist(), np.bincount(codes, weights), strict=True))
        return Category(size, order or factorize(pd.Index(found, tupleize_cols=False))[1].tolist())

    @property
    def levels(self) -> list[Any]:
        """The levels that have rows, in order, or else sorted."""
        if self.size.keys() <= set(self.order):
            return [level for level in self.order if level in self.size]
        return factorize(pd.Index(list(self.size), tupleize_cols=False))[1].tolist()

    @property
    def typical(self) -> Any:
        """The level with the most trials, or the first of several."""
        return max(self.levels, key=self.size.__getitem__)

    def numbers(self, cells: pd.Series) -> Floats:
        """Return cells as their positions among the levels."""
        (codes, found), places = cells.factorize(), {level: at for at, level in enumerate(self.levels)}
        return floats([places[level] for level in found.tolist()]).take(codes)

    def value(self, numbers: Floats) -> list[Any]:
        """Return the levels at these positions."""
        levels = self.levels
        return [levels[int(at)] for at in numbers]

    def merged(self, other: Category) -> Category:
        """Return the summary of both blocks of rows."""
        both = {level: self.size.get(level, 0) + trials for level, trials in other.size.items()}
        return Category({**self.size, **both}, self.order)


def summarised(cells: pd.Series, weights: Floats, levels: Sequence[Any] = ()) -> Amount | Category:
    """Summarise a column: as a category if the formula has ``levels`` for it, or it holds no amounts."""
    if not levels and pd.api.types.infer_dtype(cells) not in ("boolean", "categorical"):
        with contextlib.suppress(DataError):  # labels that only an expression reads, as in I(site == "a")
            (values, origin), trials = as_numbers(cells), weights.sum()
            least, most = values.min(), values.max()
            binary = (least in (0, 1) and most in (0, 1)) and np.isin(values, (0, 1)).all()
            return Amount(trials, float(values @ weights / trials), least, most, bool(binary), origin)
    return Category.of(cells, weights, levels)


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
