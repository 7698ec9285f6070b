"""The functions that a formula may call, and what they learn from the fitted rows.

What they learn (a mean, the knots of a spline) is kept in a `Memory`, so that new rows are
transformed as the fitted ones were. Splines and polynomials are formulaic's. The scalings are our
own, because their sums must merge across partitions.
"""

import builtins
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from bayesreg_kernels.arrays import Floats

#: The most columns in a design matrix.
MOST_COEFFICIENTS = 512
#: What the calls in one expression have learnt, by their number.
type Memory = dict[int, Any]


@dataclass(frozen=True)
class Marked:
    """What ``C(...)`` returns: values to be taken as categories."""

    data: Any
    contrasts: Any = None
    levels: Sequence[Hashable] | None = None


@dataclass(frozen=True)
class Basis:
    """The columns of a spline or a polynomial, their numbers, and whether they sum to one."""

    matrix: Floats
    fields: Sequence[int]
    spans_intercept: bool = False


@dataclass(frozen=True)
class Spread:
    """The count, mean and sum of squared deviations that ``center`` and ``scale`` learn."""

    count: int
    mean: float
    squares: float

    @staticmethod
    def of(values: Floats) -> Spread:
        """Summarise some numbers."""
        mean = values[0] + (values - values[0]).sum() / len(values)  # exact for a constant
        return Spread(len(values), mean, np.square(values - mean).sum())

    @staticmethod
    def merge(parts: Sequence[Spread]) -> Spread:
        """Return the spread of all the parts' numbers together."""
        count = sum(part.count for part in parts)
        mean = sum(part.count * part.mean for part in parts) / count
        return Spread(count, mean, sum(part.squares + part.count * (part.mean - mean) ** 2 for part in parts))

    def scale(self, x: Floats, center: float = True, scale: float = True, ddof: float = 1) -> Floats:
        """Subtract the mean and divide by the root mean square; either may be given as a number."""
        origin = self.mean if center is True else center
        if scale is True:
            scale = np.sqrt((self.squares + self.count * (self.mean - origin) ** 2) / (self.count - ddof))
        return (x - origin) / (1 if scale is False else scale)

    def center(self, x: Floats) -> Floats:
        """Subtract the mean."""
        return x - self.mean

    def standardize(self, x: Floats, center: float = True, rescale: float = True, ddof: float = 0) -> Floats:
        """Scale as patsy does."""
        return self.scale(x, center, rescale, ddof)


SCALINGS = {name: getattr(Spread, name) for name in ("center", "scale", "standardize")}
BASES = ("bs", "cc", "cr", "cs", "poly")
CONTRASTS = ("Diff", "Helmert", "Poly", "Sum", "Treatment")
TYPES = ("bool", "float", "int", "str")
#: Formulaic is imported only for a formula that uses one of these.
BORROWED = ("contr", *BASES, *CONTRASTS)
FUNCTIONS: dict[str, Any] = {
    **{"np": np, "pd": pd, "C": Marked, **dict.fromkeys(("I", "offset"), lambda x: x), **SCALINGS},
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log10", "log1p", "log2", "sqrt")},
    **{
        name: getattr(builtins, name)
        for name in ("abs", "len", "list", "max", "min", "range", "round", *TYPES)
    },
}


def in_days(values: Any) -> Any:
    """Return dates as days since 1970 (UTC), durations as days, and anything else as it is."""
    kind = getattr(getattr(values, "dtype", None), "kind", "")
    if kind == "M":
        values = pd.DatetimeIndex(values).to_numpy("datetime64[us]") - np.datetime64(0, "us")
    return np.asarray(values) / np.timedelta64(1, "D") if kind in ("M", "m") else values


@dataclass(frozen=True)
class Caller:
    """Make an expression's calls on ``length`` rows, remembering whatever depends on them all.

    ``check`` sees the numbers that a transform is about to learn from.
    """

    memory: Memory
    length: int
    check: Callable[[Floats], None]

    def __call__(self, number: int, name: str, function: Any, /, *args: Any, **options: Any) -> Any:
        """Make the expression's call with this ``number``, of the ``function`` spelt ``name``."""
        if name in BASES or name in SCALINGS:
            x = np.asarray(in_days(args[0]), dtype=np.float64)
            self.check(x)
            if name in BASES:
                positional = dict(zip(_parameters(function)[1:], args[1:], strict=False))
                return self._basis(number, function, x, {**positional, **options})
            if number not in self.memory:
                self.memory[number] = Spread.of(x)
            return function(self.memory[number], x, *args[1:], **options)
        if number in self.memory:
            return self.memory[number]
        if isinstance(function, np.ufunc) and function.nin == 1:
            args = tuple(map(in_days, args))  # as in log(end - start)
        value = function(*args, **options)
        if not isinstance(value, Marked) and np.shape(value)[:1] != (self.length,):
            self.memory[number] = value  # a summary of the rows, such as x.mean()
        return value

    def _basis(self, number: int, function: Any, x: Floats, options: dict[str, Any]) -> Basis:
        given = {name: value for name, value in options.items() if value is not None and value is not False}
        if max(given.get("df", 0), given.get("degree", 0)) > MOST_COEFFICIENTS:
            raise ValueError(f"the limit is {MOST_COEFFICIENTS} coefficients")
        if "knots" in given:
            options["knots"] = sorted(given["knots"])  # bs takes them as they come
        is_fixed = "raw" in given or (
            {"knots", "lower_bound", "upper_bound"} <= given.keys() and "constraints" not in given
        )
        columns = function(x, **options, _state={} if is_fixed else self.memory.setdefault(number, {}))
        if isinstance(columns, Mapping):
            return Basis(np.array(list(columns.values())).T, list(columns), "include_intercept" in given)
        first = int("raw" not in given)  # as formulaic numbers a polynomial's columns
        return Basis(np.asarray(columns), range(first, first + columns.shape[1]))


@cache
def _parameters(function: Any) -> list[str]:
    return list(inspect.signature(function).parameters)
