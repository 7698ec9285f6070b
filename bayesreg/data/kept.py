"""The statistics of a model that has no smaller ones: its rows."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesreg.data.groups import Labels, concatenate
from bayesreg.data.rows import Ledger, Rows

# From pandas 3 on, a write to the user's frame copies first, and cannot reach a column that is kept.
_MUST_COPY = int(pd.__version__.split(".")[0]) < 3


@dataclass(frozen=True)
class KeptRows:
    """The usable rows of the columns that a model reads.

    Merging them and encoding afresh lets ``update`` learn a new level, or the mean in ``center(x)``,
    just as a fit of all the rows would.
    """

    columns: Mapping[Hashable, "pd.Series[Any]"]
    index: Labels
    ledger: Ledger

    @staticmethod
    def of(rows: Rows, names: Iterable[Hashable], ledger: Ledger) -> "KeptRows":
        """Keep the columns called ``names``, without copying them."""
        columns = {name: rows.column(name).copy() if _MUST_COPY else rows.column(name) for name in names}
        return KeptRows(columns, rows.index, ledger)

    @staticmethod
    def merge(parts: Sequence["KeptRows"]) -> "KeptRows":
        """Return all the parts' rows, in order."""
        filled = [part for part in parts if len(part.index)] or parts[:1]
        columns = {name: _join([part.columns[name] for part in filled]) for name in filled[0].columns}
        index = concatenate([part.index for part in filled])
        return KeptRows(columns, index, Ledger.merge([part.ledger for part in parts]))

    def frame(self) -> pd.DataFrame:
        """Return the rows as a table."""
        arrays = {name: values.array for name, values in self.columns.items()}
        return pd.DataFrame(arrays, index=self.index, copy=False)


def _join(parts: Sequence["pd.Series[Any]"]) -> "pd.Series[Any]":
    if any(isinstance(part.dtype, pd.CategoricalDtype) for part in parts):
        return pd.Series(concatenate([pd.Index(part.array) for part in parts]))
    return pd.concat(parts, ignore_index=True)
