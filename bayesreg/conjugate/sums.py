"""The statistics of the count models: sums by group, which merge across blocks of rows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.conjugate.pair import Pair
from bayesreg.conjugate.shares import DesignEffects
from bayesreg.data.groups import (
    Key,
    Labels,
    check_spelling,
    concatenate,
    distinct_rows,
    factorize,
    key_columns,
    row_labels,
)
from bayesreg.data.kept import KeptRows
from bayesreg.data.rows import Ledger, Rows
from bayesreg_kernels.arrays import Floats, Ints, floats


@dataclass(frozen=True)
class GroupSums:
    """Columns summed within groups: ``sums`` has a row for each column, and a column for each group.

    Where the groups are not ``keyed`` by a column, each row of the data is its own group, unless
    rows were ``collapsed`` into their total. The rows are ``kept`` where that costs no memory to speak of.
    An outcome of two labels has its ``outcome_labels`` listed, to be checked when all blocks are in.
    A survey has its rows summed again, ``by_design``: within its strata and clusters.
    """

    labels: Labels
    sums: Sequence[Floats] | Floats
    keyed: bool
    ledger: Ledger
    collapsed: bool = False
    kept: KeptRows | None = None
    outcome_labels: tuple[Hashable, ...] = ()
    by_design: GroupSums | None = None

    @staticmethod
    def of(rows: Rows, key: Key, columns: Sequence[Floats] | Floats, ledger: Ledger) -> GroupSums:
        """Sum ``columns`` within the groups of ``rows``."""
        keyed = bool(key_columns(key))
        return GroupSums(*_summed(row_labels(rows, key), columns, keyed), keyed, ledger)

    @staticmethod
    def merge(parts: Sequence[GroupSums]) -> GroupSums:
        """Return the sums of all the parts' rows together."""
        parts = [part for part in parts if part.ledger != Ledger() or len(part.labels)] or parts[:1]
        columns = [np.concatenate(column) for column in zip(*(part.sums for part in parts), strict=True)]
        keyed = all(part.keyed for part in parts)
        designs = [part.by_design for part in parts if part.by_design is not None]
        return GroupSums(
            *_summed(concatenate([part.labels for part in parts]), columns, keyed),
            keyed,
            Ledger.merge([part.ledger for part in parts]),
            any(part.collapsed for part in parts),
            KeptRows.merge_if_all([part.kept for part in parts]),
            tuple(dict.fromkeys(label for part in parts for label in part.outcome_labels)),
            GroupSums.merge(designs) if designs else None,
        )

    @staticmethod
    def empty(columns: int) -> GroupSums:
        """Return the sums of no rows."""
        return GroupSums(pd.RangeIndex(0), [np.zeros(0)] * columns, True, Ledger())

    def total(self) -> GroupSums:
        """Add all the rows into one, so that a table larger than memory leaves little behind."""
        sums = [column.sum(keepdims=True) for column in self.sums]
        return replace(self, labels=pd.RangeIndex(1), sums=sums, keyed=False, collapsed=True, kept=None)


def _summed(labels: Labels, columns: Any, keyed: bool) -> tuple[Labels, Any]:
    if not keyed:
        return labels, columns
    codes, labels = factorize(labels)
    return labels, [np.bincount(codes, values, len(labels)).astype(float, copy=False) for values in columns]


@dataclass(frozen=True)
class Counts:
    """The sums, arranged for a conjugate ``pair``: each of ``columns`` has one count for each group.

    Attributes
    ----------
    log_constant : ndarray or None
        The part of each group's log likelihood that holds no parameter; None where each group is one
        row, or where the counts are ``weighted``.
    facts, notes
        What the summary says of the data.
    key : hashable
        Whatever tells these data from others, beyond the digest of their rows.
    effects : DesignEffects or None
        A survey's design effects by category, for each group or, under complete pooling, for all together.
    """

    pair: Pair
    labels: Labels
    columns: Sequence[Floats] | Floats
    log_constant: Floats | None
    facts: Mapping[str, str]
    notes: Sequence[str] = field(default_factory=list)
    key: Hashable = None
    effects: DesignEffects | None = None
    weighted: bool = False

    @staticmethod
    def of_events(pair: Pair, statistics: GroupSums, facts: Mapping[str, str]) -> Counts:
        """Arrange sums of events, of exposure or failures, and of any log constants."""
        if statistics.keyed:
            check_spelling(statistics.labels)
        counts, constants = statistics.sums[:2], statistics.sums[2:]
        facts = {"Total events": f"{counts[0].sum():,.0f}", **facts}
        return Counts(pair, statistics.labels, counts, constants[0] if len(constants) else None, facts)

    @cached_property
    def values(self) -> Floats:
        """The counts, with a column for each group. Complete pooling is spared this copy."""
        return floats(self.columns)

    @cached_property
    def totals(self) -> Floats:
        """The counts of all groups together, as one column."""
        return floats([[column.sum()] for column in self.columns])

    @cached_property
    def allocation(self) -> Floats:
        """The log probability of each group's rows, given its counts."""
        if self.log_constant is None:
            return np.zeros(len(self.labels))
        return self.log_constant - self.pair.log_constant(list(self.columns))

    def distinct(self) -> tuple[Ints, Ints]:
        """Return a code for each group, equal where the counts are, and one group that bears each code."""
        every = np.arange(len(self.labels))
        return distinct_rows(*self.values) if len(self.values) < len(every) else (every, every)

    def given_the_rest(self, alpha: Floats) -> Floats:
        """Return the log probability of each group's rows given the others', if all share one parameter."""
        rest = alpha[:, None] + (self.totals - self.values)
        return self.pair.log_probability(self.values, rest) + self.allocation
