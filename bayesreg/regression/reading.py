"""Rows of successes and trials with covariates, in memory or in Dask partitions."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bayesreg.data.formulas import Design, Encoder, Formula, parse
from bayesreg.data.frames import as_frame, optional
from bayesreg.data.groups import Key, check_spelling, distinct_rows, key_columns
from bayesreg.data.kept import KeptRows
from bayesreg.data.partitions import in_block, is_dask, is_partitioned, reduce_table, select
from bayesreg.data.rows import Ledger, Missing, Rows
from bayesreg.distributions.counts import log_coefficient
from bayesreg.errors import DataError, suggestion
from bayesreg.regression.trials import Trials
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
        if any(part.partitioned is not None for part in parts):
            import dask.dataframe as dd

            frames = [
                part.partitioned
                if part.kept is None
                else dd.from_pandas(part.kept.frame().reset_index(drop=True), 1)
                for part in parts
                if part.ledger.used
            ]
            return replace(merged, partitioned=dd.concat(frames, ignore_unknown_divisions=True))
        kept = [part.kept for part in parts if part.kept is not None]
        return replace(merged, kept=KeptRows.merge(kept) if kept else None)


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
        labels = () if self.success is None else tuple(rows.column(formula.outcome).unique()[:9].tolist())
        kept = KeptRows.of(rows, [*formula.columns, *self.others], ledger) if keep else None
        return BinaryRows(ledger, labels, kept)

    def counts(self, formula: Formula, rows: Rows) -> tuple[Floats, Floats]:
        """Return the successes and the trials."""
        outcome = rows.column(formula.outcome)
        if self.success is not None:
            if outcome.dtype == object:
                rows.refuse(
                    ~outcome.map(pd.api.types.is_hashable).to_numpy(dtype=bool),
                    formula.outcome,
                    "must hold labels",
                )
            return floats(outcome.astype(object).to_numpy() == self.success), np.ones(len(rows))
        try:
            return rows.binomial(formula.outcome, self.trials)
        except DataError as error:
            if self.trials is not None:
                raise
            raise DataError(f"{error} If the values are labels, name the event with success=.") from None

    def check_labels(self, outcome: Hashable, labels: Sequence[Hashable]) -> None:
        """Refuse an outcome whose labels, over all the rows, are not the success and one other."""
        if len(labels) > 2:
            check_spelling(pd.Index(labels, name=outcome, dtype=object))
            raise DataError(
                f"Column {outcome!r} has more than two values: {list(labels[:8])}. To set one against all "
                f"the others, write the outcome as I({outcome} == {self.success!r}), without success=."
            )
        spellings = {str(label).strip().lower() for label in labels}
        if self.success not in labels and (
            len(labels) == 2 or str(self.success).strip().lower() in spellings
        ):
            raise DataError(
                f"Column {outcome!r} never has the value success={self.success!r}. "
                + suggestion(self.success, labels)
            )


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
        import dask

        task = dask.delayed(partial(_on_partition, self.reader, self.encoder, work), traverse=False)
        parts = [
            dask.delayed(in_block)(task, block, number)
            for number, block in enumerate(self.frame.to_delayed())
        ]
        return list(dask.compute(*parts))


def _on_partition(
    reader: BinaryReader, encoder: Encoder, work: Callable[[Trials], T], frame: pd.DataFrame
) -> T:
    formula = parse(reader.formula, frame)
    rows = formula.rows(frame, reader.others, "drop")  # any gap that is not allowed has been refused
    return work(compacted(as_trials(encoder.design(rows), *reader.counts(formula, rows))))
