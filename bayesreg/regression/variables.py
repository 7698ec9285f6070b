"""A regression's covariates as the user holds them, in memory or in partitions."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import pandas as pd

from bayesreg.data.formulas import Design, Encoder
from bayesreg.data.rows import Rows
from bayesreg.regression.medians import Weighted, middle_values_in_blocks, sampled
from bayesreg.results.covariates import Amount, Category, along, as_numbers, summarised, with_values
from bayesreg_kernels.arrays import Floats, Ints


class CaseBlocks(Protocol):
    """The fitted cases, which may lie in several places."""

    def map[T](self, work: Callable[[Cases], T]) -> list[T]:
        """Return ``work`` of each block that has rows, in order."""


@dataclass(frozen=True)
class Cases:
    """Rows of covariates, with positive trials or exposure as ``size``, in the finest term's ``groups``."""

    frame: pd.DataFrame
    size: Floats
    groups: Ints

    def __len__(self) -> int:
        return len(self.size)

    def map[T](self, work: Callable[[Cases], T]) -> list[T]:
        """Return ``work`` of the only block."""
        return [work(self)]

    def take(self, rows: Ints | slice) -> Cases:
        """Return some of the rows."""
        return Cases(self.frame.iloc[rows], self.size[rows], self.groups[rows])

    def sample(self) -> Cases:
        """Return a few rows that stand for them all."""
        rows, size = sampled(self.size)
        return Cases(self.frame.iloc[rows], size, self.groups[rows])

    def with_values(self, setting: Mapping[Hashable, Any]) -> Rows:
        """Return the rows to encode, with some columns set."""
        return Rows(with_values(self.frame, setting), ())

    def numbers(self, name: Hashable) -> Floats:
        """Return a column of numbers, or of dates or durations as days."""
        return as_numbers(self.frame[name])[0]


class Variables:
    """The variables that an ``encoder`` reads, ``each`` summarised over the trials of some ``cases``."""

    def __init__(self, cases: CaseBlocks, encoder: Encoder) -> None:
        each, *others = cases.map(partial(_summaries, encoder))
        for block in others:
            each = {name: variable.merged(block[name]) for name, variable in each.items()}
        self.cases, self.encoder = cases, encoder
        self.each: Mapping[Hashable, Amount | Category] = each
        self.amounts = {name: one for name, one in each.items() if isinstance(one, Amount)}
        self.typical = {name: one.typical for name, one in each.items()}

    @cached_property
    def has_offset(self) -> bool:
        """Whether the formula has an offset."""
        return self.encoder.design(Rows(pd.DataFrame([self.typical]), ())).offset is not None

    @property
    def doses(self) -> list[Hashable]:
        """Those that are plain numbers, and have coefficients."""
        read = frozenset().union(*self.encoder.sources)
        return [name for name, amount in self.amounts.items() if name in read and amount.origin is None]

    def medians(self) -> dict[Hashable, Any]:
        """Return each number's median over the trials, and each category's commonest level."""
        if not self.amounts:
            return self.typical
        read = partial(_weighted, list(self.amounts))
        found = middle_values_in_blocks(self.cases, read, self.cases.map(Cases.sample))
        pairs = zip(self.amounts.items(), found[:2].mean(axis=0), strict=True)
        return self.typical | {name: amount.value(median) for (name, amount), median in pairs}

    def design(self, name: Hashable, values: Any, held: Mapping[Hashable, Any] | None = None) -> Design:
        """Encode some ``values`` of one variable, with the others at typical values unless ``held``."""
        return self.encoder.design(Rows(along(name, values, {**self.typical, **(held or {})}), ()))


def _summaries(encoder: Encoder, cases: Cases) -> dict[Hashable, Any]:
    return {
        name: summarised(cases.frame[name], cases.size, encoder.levels.get(name, ()))
        for name in encoder.columns
    }


def _weighted(names: Sequence[Hashable], cases: Cases) -> Iterator[Weighted]:
    return ((cases.numbers(name), cases.size) for name in names)
