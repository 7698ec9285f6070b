"""The rows of a table, kept without a copy for what sums cannot answer."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from bayesreg.data.groups import Labels, concatenate
from bayesreg.data.rows import Ledger, Rows
from bayesreg.errors import DataError

type Columns = Mapping[Hashable, pd.Series]

# From pandas 3 on, a write to the user's frame copies first, and cannot reach a column that is kept.
_MUST_COPY = int(pd.__version__.split(".")[0]) < 3


@dataclass(frozen=True)
class KeptRows:
    """The usable rows of the columns that a model reads, in ``blocks`` that are joined when first needed.

    Merging them and encoding afresh lets ``update`` learn a new level, or the mean in ``center(x)``,
    just as a fit of all the rows would.
    """

    blocks: Sequence[tuple[Labels, Columns]]
    ledger: Ledger

    @staticmethod
    def of(rows: Rows, names: Iterable[Hashable], ledger: Ledger) -> KeptRows:
        """Keep the columns called ``names``, without copying them."""
        columns = {name: rows.column(name).copy() if _MUST_COPY else rows.column(name) for name in names}
        return KeptRows([(rows.index, columns)], ledger)

    @staticmethod
    def merge(parts: Sequence[KeptRows]) -> KeptRows:
        """Return all the parts' rows, in order."""
        blocks = [block for part in parts for block in part.blocks]
        filled = [block for block in blocks if len(block[0])] or blocks[:1]
        return KeptRows(filled, Ledger.merge([part.ledger for part in parts]))

    @staticmethod
    def merge_if_all(parts: Sequence[KeptRows | None]) -> KeptRows | None:
        """Return all the parts' rows, or None if some were not kept."""
        kept = [part for part in parts if part is not None]
        return KeptRows.merge(kept) if kept and len(kept) == len(parts) else None

    @cached_property
    def index(self) -> Labels:
        """The rows' labels."""
        return concatenate([index for index, _ in self.blocks])

    @cached_property
    def columns(self) -> Columns:
        """The columns, by name."""
        first, *others = (columns for _, columns in self.blocks)
        return (
            {name: _join([first[name], *(more[name] for more in others)]) for name in first}
            if others
            else first
        )

    def frame(self) -> pd.DataFrame:
        """Return the rows as a table."""
        arrays = {name: values.array for name, values in self.columns.items()}
        return pd.DataFrame(arrays, index=self.index, copy=False)

    def rows(self) -> Rows:
        """Return the rows to be read again. Joined columns have lost their labels, and need the table."""
        return _CheckedRows(self) if len(self.blocks) == 1 else Rows(self.frame(), ())


class _CheckedRows(Rows):
    """Rows that were checked before. Their table is put together only if it is asked for."""

    def __init__(self, kept: KeptRows) -> None:
        self._kept, self._columns, self.index = kept, dict(kept.columns), kept.index.copy()

    @cached_property
    def frame(self) -> pd.DataFrame:  # type: ignore[override]
        return self._kept.frame()

    def __len__(self) -> int:
        return len(self.index)


def in_memory(kept: KeptRows | None, job: str) -> KeptRows:
    """Return the rows that were kept, or say that this ``job`` needs them."""
    if kept is None:
        raise DataError(
            f"{job} needs the fitted rows, and none were kept. Fit a table in memory, or use predict."
        )
    return kept


def _join(parts: Sequence[pd.Series]) -> pd.Series:
    if any(isinstance(part.dtype, pd.CategoricalDtype) or part.dtype.kind == "M" for part in parts):
        return pd.Series(concatenate([pd.Index(part.array, name=part.name) for part in parts]))
    return pd.concat(parts, ignore_index=True)
