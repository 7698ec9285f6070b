"""Rows of successes and trials with covariates, in memory or in Dask partitions."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bayesreg.data.formulas import Design, Encoder, Formula, parse
from bayesreg.data.frames import as_frame, optional
from bayesreg.data.groups import Key, distinct_rows, factorize, key_columns, row_labels
from bayesreg.data.kept import KeptRows
from bayesreg.data.outcomes import outcome_labels
from bayesreg.data.partitions import in_block, is_dask, is_partitioned, reduce_table, select
from bayesreg.data.rows import Ledger, Missing, Rows
from bayesreg.distributions.counts import log_coefficient
from bayesreg.errors import DataError
from bayesreg.regression.trials import Trials
from bayesreg.regression.variables import Cases
from bayesreg_kernels.arrays import Floats, Ints, floats

T = TypeVar("T")

_NO_GROUPS = np.empty(0, dtype=np.intp)


@dataclass(frozen=True)
class BinaryRows:
    """The rows of a logit: ``kept`` in memory, or left in a Dask frame that is read on every pass.

    ``labels`` are the outcome's distinct values, where one of them is named as the success.
    """

    ledger: Ledger
    labels: tuple[Hashable, ...] = ()
    kept: KeptRows | None = None
    partitioned: Any = None

    @staticmethod
    def merge(parts: Sequence["BinaryRows"]) -> "BinaryRows":
        """Return all the parts' rows together."""
        labels = tuple(dict.fromkeys(label for part in parts for label in part.labels))
        merged = BinaryRows(Ledger.merge([part.ledger for part in parts]), labels)
        if any(part.partitioned is not None and part.ledger.used for part in parts):
            return replace(merged, partitioned=_side_by_side([part for part in parts if part.ledger.used]))
        kept = [part.kept for part in parts if part.kept is not None]
        return replace(merged, kept=KeptRows.merge(kept) if kept else None)


def _side_by_side(parts: Sequence[BinaryRows]) -> Any:
    """Return a Dask frame of all the parts' blocks, each with its own index, types and categories.

    Dask's ``concat`` and ``from_pandas`` would align the indexes, and turn objects into text.
    """
    import dask
    import dask.dataframe as dd

    tables: list[Any] = [part.partitioned if part.kept is None else part.kept.frame() for part in parts]
    blocks = [
        block
        for table in tables
        for block in (table.to_delayed() if is_dask(table) else [dask.delayed(table)])
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(blocks, pd.DataFrame(columns=tables[0].columns), verify_meta=False)


@dataclass(frozen=True)
class BinaryReader:
    """Reads the outcome that a ``formula`` names: 0 and 1, counts out of ``trials``, or labels."""

    formula: Hashable
    trials: Hashable | None
    success: Hashable | None
    group: Key

    @property
    def others(self) -> list[Hashable]:
        """The columns that are read beside the formula's."""
        return [*optional(self.trials), *key_columns(self.group)]

    def reduce(self, data: Any, missing: Missing) -> BinaryRows:
        """Check the outcomes, and keep the rows or the way to them."""
        if not is_partitioned(data):
            return self._checked(missing, True, as_frame(data))
        if not is_dask(data):
            raise DataError(
                "A logit reads its rows many times, and an iterator or a list gives them in pieces, once. "
                "Join them with pd.concat, or read the file with dask.dataframe."
            )
        if key_columns(self.group):
            raise DataError(
                "A random intercept needs each group's rows together, and these are in Dask partitions. "
                "Call .compute() on the columns that the model reads, or leave out group=."
            )
        columns = [*parse(self.formula, data).columns, *self.others]
        checked = reduce_table(data, columns, partial(self._checked, missing, False))
        return replace(checked, partitioned=select(data, columns))

    def _checked(self, missing: Missing, keep: bool, frame: pd.DataFrame) -> BinaryRows:
        formula = parse(self.formula, frame)
        rows = formula.rows(frame, self.others, missing)
        ledger = rows.ledger(*self.counts(formula, rows))
        labels = outcome_labels(rows, formula.outcome, self.success)
        kept = KeptRows.of(rows, [*formula.columns, *self.others], ledger) if keep else None
        return BinaryRows(ledger, labels, kept)

    def counts(self, formula: Formula, rows: Rows) -> tuple[Floats, Floats]:
        """Return the successes and the trials."""
        return rows.binomial(formula.outcome, self.trials, self.success)

    def cases(self, frame: pd.DataFrame) -> Cases:
        """Return those of some checked rows that have trials; groups are numbered as in a fit of them."""
        formula = parse(self.formula, frame)
        rows = formula.rows(frame, self.others, "drop")  # any gap that is not allowed has been refused
        groups = factorize(row_labels(rows, self.group))[0] if key_columns(self.group) else _NO_GROUPS
        covariates = {name: rows.column(name).array for name in formula.covariates}
        table = pd.DataFrame(covariates, index=rows.index, copy=False)
        cases = Cases(table, *self.counts(formula, rows), groups)
        return cases if cases.trials.all() else cases.take(np.flatnonzero(cases.trials))


def as_trials(design: Design, successes: Floats, trials: Floats, groups: Ints = _NO_GROUPS) -> Trials:
    """Return encoded rows, one for one, as the likelihood takes them."""
    offset = np.empty(0) if design.offset is None else design.offset
    return Trials(design.matrix.T, offset, successes, trials, groups)


def alike(rows: Trials, *also: Floats) -> tuple[Ints, Ints]:
    """Return `distinct_rows` by group, offset, covariates and anything that ``also`` must agree."""
    keys = [floats(values) for values in (rows.groups, rows.offset) if len(values)]
    return distinct_rows(*keys, *rows.columns, *also)


def compacted(rows: Trials) -> Trials:
    """Drop the rows without trials, add up those that repeat, and sort them by group."""
    constant = (
        float(log_coefficient([rows.successes, rows.trials - rows.successes]).sum())
        if rows.trials.max(initial=0) > 1
        else 0.0
    )
    if not rows.trials.all():
        rows = rows.take(np.flatnonzero(rows.trials))
    if _often_repeats(rows):
        codes, first = alike(rows)
        if 2 * len(first) <= len(rows):  # single trials are the faster to sum, so a few repeats do not pay
            successes, trials = (
                floats(np.bincount(codes, counts)) for counts in (rows.successes, rows.trials)
            )
            rows = replace(rows.take(first), successes=successes, trials=trials)
    if (np.diff(rows.groups) < 0).any():
        rows = rows.take(np.argsort(rows.groups, kind="stable"))
    return replace(rows, constant=constant)


def _often_repeats(rows: Trials) -> bool:
    """Look for repeats in a sample. If half of all rows are repeats, it expects at least 18."""
    rng = np.random.default_rng(0)
    sample = rows.take(rng.choice(len(rows), min(len(rows), int(6 * len(rows) ** 0.5)), replace=False))
    sizes = np.abs(sample.columns).max(axis=1, initial=1e-300)
    digests = (sample.columns * (rng.random(len(sizes)) / sizes)[:, None]).sum(axis=0)
    return len(np.unique(digests)) < len(sample) - 3


@dataclass(frozen=True)
class Partitions:
    """The checked rows of a Dask frame. Each pass encodes them where they lie, and only sums travel."""

    frame: Any
    reader: BinaryReader
    encoder: Encoder

    def map(self, work: Callable[[Trials], T]) -> list[T]:
        """Return ``work`` of each partition, in order."""
        return _over_partitions(self.frame, partial(_on_partition, self.reader, self.encoder, work))


@dataclass(frozen=True)
class PartitionedCases:
    """The checked rows of a Dask frame, not encoded."""

    frame: Any
    reader: BinaryReader

    def map(self, work: Callable[[Cases], T]) -> list[T]:
        """Return ``work`` of each partition that has trials, in order."""
        found = _over_partitions(self.frame, partial(_on_cases, self.reader, work))
        return [answer for answers in found for answer in answers]


def _over_partitions(frame: Any, work: Callable[[pd.DataFrame], T]) -> list[T]:
    import dask

    task = dask.delayed(work, traverse=False)
    parts = [dask.delayed(in_block)(task, block, number) for number, block in enumerate(frame.to_delayed())]
    return list(dask.compute(*parts))


def _on_cases(reader: BinaryReader, work: Callable[[Cases], T], frame: pd.DataFrame) -> list[T]:
    return [work(cases)] if len(cases := reader.cases(frame)) else []


def _on_partition(
    reader: BinaryReader, encoder: Encoder, work: Callable[[Trials], T], frame: pd.DataFrame
) -> T:
    formula = parse(reader.formula, frame)
    rows = formula.rows(frame, reader.others, "drop")  # any gap that is not allowed has been refused
    return work(compacted(as_trials(encoder.design(rows), *reader.counts(formula, rows))))
