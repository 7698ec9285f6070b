"""A regression's rows as the user holds them, in memory or in Dask partitions."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from bayesreg.data.formulas import Formula, parse
from bayesreg.data.frames import as_frame, optional
from bayesreg.data.kept import KeptRows
from bayesreg.data.outcomes import outcome_labels
from bayesreg.data.partitions import in_block, is_dask, is_partitioned, reduce_table, select
from bayesreg.data.rows import Ledger, Missing, Rows
from bayesreg.errors import DataError
from bayesreg.regression.families import Family
from bayesreg.regression.terms.syntax import Written


@dataclass(frozen=True)
class CheckedRows:
    """The rows: ``kept`` in memory, or left in a Dask frame that is read on every pass.

    ``labels`` are the outcome's distinct values, where one of them is named as the success.
    ``constant`` is the sum of `Family.log_constant`.
    """

    ledger: Ledger
    labels: tuple[Hashable, ...] = ()
    constant: float = 0.0
    kept: KeptRows | None = None
    partitioned: Any = None

    @staticmethod
    def merge(parts: Sequence[CheckedRows]) -> CheckedRows:
        """Return all the parts' rows together."""
        labels = tuple(dict.fromkeys(label for part in parts for label in part.labels))
        constant = math.fsum(part.constant for part in parts)
        merged = CheckedRows(Ledger.merge([part.ledger for part in parts]), labels, constant)
        if any(part.partitioned is not None and part.ledger.used for part in parts):
            return replace(merged, partitioned=_side_by_side([part for part in parts if part.ledger.used]))
        kept = [part.kept for part in parts if part.kept is not None]
        return replace(merged, kept=KeptRows.merge(kept) if kept else None)


def _side_by_side(parts: Sequence[CheckedRows]) -> Any:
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
class Reader:
    """Reads the columns of a ``fixed`` formula, of its ``family`` and of its random ``terms``."""

    fixed: Hashable
    family: Family
    terms: Sequence[Written]

    @property
    def term_columns(self) -> list[Hashable]:
        """The columns that the random terms read."""
        return list(
            dict.fromkeys(name for term in self.terms for name in (*term.key, *term.formula.covariates))
        )

    @property
    def others(self) -> list[Hashable]:
        """The columns that are read beside the fixed formula's."""
        return list(dict.fromkeys([*optional(self.family.size_column), *self.term_columns]))

    def reduce(self, data: Any, missing: Missing) -> CheckedRows:
        """Check the outcomes, and keep the rows or the way to them."""
        if not is_partitioned(data):
            return self._checked(missing, True, as_frame(data))
        if not is_dask(data):
            raise DataError(
                "A regression reads its rows many times, and an iterator or a list gives them in pieces, "
                "once. Join them with pd.concat, or read the file with dask.dataframe."
            )
        if self.terms:
            raise DataError(
                "A random term needs each group's rows together, and these are in Dask partitions. "
                "Call .compute() on the columns that the model reads, or leave out group= and any bars."
            )
        columns = [*parse(self.fixed, data).columns, *self.others]
        checked = reduce_table(data, columns, partial(self._checked, missing, False))
        return replace(checked, partitioned=select(data, columns))

    def _checked(self, missing: Missing, keep: bool, frame: pd.DataFrame) -> CheckedRows:
        formula, rows = self.rows(frame, missing)
        self._check_outcome_unused(formula)
        observed = self.family.read(rows, formula.outcome)
        ledger = rows.ledger(*self.family.fingerprint(observed))
        labels = outcome_labels(rows, formula.outcome, self.family.event)
        kept = KeptRows.of(rows, [*formula.columns, *self.others], ledger) if keep else None
        return CheckedRows(ledger, labels, float(self.family.log_constant(*observed[:2]).sum()), kept)

    def _check_outcome_unused(self, formula: Formula) -> None:
        """Refuse random terms that read the whole outcome. A baseline may be read, as by I(post - pre)."""
        own = [name for name in formula.columns if name not in formula.covariates] or [formula.outcome]
        if set(own) <= set(self.term_columns):
            raise ValueError(
                f"The outcome's column {own[0]!r} is also in a random term, where it would explain itself. "
                "Left of a bar go covariates, and right of it groups, as in y ~ x + (x | g)."
            )

    def rows(self, frame: pd.DataFrame, missing: Missing = "drop") -> tuple[Formula, Rows]:
        """Return the formula and the usable rows. By default, any gap has been refused or allowed before."""
        formula = parse(self.fixed, frame)
        return formula, formula.rows(frame, self.others, missing)

    def kept_rows(self, kept: KeptRows) -> tuple[Formula, Rows]:
        """Return the same for rows that were kept, which have no gaps to look for."""
        rows = kept.rows()
        formula = parse(self.fixed, kept)
        return formula, rows if formula.outcome in kept.columns else formula.rows(rows.frame)


@dataclass(frozen=True)
class Partitions[Part]:
    """The checked rows of a Dask ``frame``. Each pass will ``read`` them where they lie; only sums travel.

    ``read_first`` takes its place in the first partition, to add what must be counted once.
    """

    frame: Any
    read: Callable[[pd.DataFrame], Part | None]
    read_first: Callable[[pd.DataFrame], Part | None] | None = None
    whole = None

    def map[T](self, work: Callable[[Part], T]) -> list[T]:
        """Return ``work`` of each partition in which ``read`` finds anything, in order."""
        import dask

        first, later = (
            dask.delayed(partial(_worked, read, work), traverse=False)
            for read in (self.read_first or self.read, self.read)
        )
        blocks = enumerate(self.frame.to_delayed())
        parts = [dask.delayed(in_block)(later if at else first, block, at) for at, block in blocks]
        return [answer for answers in dask.compute(*parts) for answer in answers]


def _worked[Part, T](
    read: Callable[[pd.DataFrame], Part | None], work: Callable[[Part], T], frame: Any
) -> list[T]:
    return [] if (part := read(frame)) is None else [work(part)]
