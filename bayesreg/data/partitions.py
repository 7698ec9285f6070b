"""Reduce a table, an iterator of tables or a Dask DataFrame to statistics, one block at a time."""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol, Self

import pandas as pd

from bayesreg.data.frames import as_frame, column, is_records
from bayesreg.data.rows import Ledger
from bayesreg.errors import DataError
from bayesreg_kernels.threads import blocks, numerical

_MERGED_AT_ONCE = 8
_ROWS_AT_ONCE = 2**20


class Statistics(Protocol):
    """All that a model keeps of its rows. Those of separate blocks merge into those of the whole."""

    @property
    def ledger(self) -> Ledger:
        """What became of the rows."""

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """Return the statistics of all the parts' rows together, in order."""


def is_dask(data: Any) -> bool:
    """Tell whether ``data`` is a Dask DataFrame, without importing Dask."""
    return "dask.dataframe" in sys.modules and isinstance(data, sys.modules["dask.dataframe"].DataFrame)


def is_partitioned(data: Any) -> bool:
    """Tell whether ``data`` comes in blocks, and so may be larger than memory."""
    return is_dask(data) or (isinstance(data, Iterator | list | tuple) and not is_records(data))


def reduce_table[S: Statistics](
    data: Any, columns: Sequence[Hashable], summarise: Callable[[pd.DataFrame], S]
) -> S:
    """Apply ``summarise``, which reads only ``columns``, to each block, and merge the results."""
    if is_partitioned(data):
        summarise = partial(_in_slices, summarise)
    if is_dask(data):
        narrow = select(data, columns)
        statistics = _reduce_dask(narrow, summarise)
        # Whether a row is empty or only incomplete depends on the columns that were not read.
        if statistics.ledger.empty and len(narrow.columns) < len(data.columns):
            return _reduce_dask(data, summarise)
        return statistics
    if is_partitioned(data):
        return _reduce_chunks(data, summarise)
    return summarise(as_frame(data))


def header(data: Any) -> Any:
    """Return a Dask DataFrame's columns and index with no rows; and any other table as it is."""
    return sys.modules["dask.dataframe"].utils.make_meta(data) if is_dask(data) else data


def select(data: Any, columns: Sequence[Hashable]) -> Any:
    """Return a Dask DataFrame with only these columns, so that no others are read."""
    for name in columns:
        column(header(data), name)
    return data[[name for name in dict.fromkeys(columns) if name in data.columns]]


@numerical
def in_block[T](work: Callable[[pd.DataFrame], T], block: Any, number: int) -> T:
    """Apply ``work`` to one block of a larger table, naming the block if its data are refused."""
    try:
        return work(as_frame(block))
    except DataError as error:
        raise DataError(f"In block {number} of the table: {error}") from None


@numerical
def _merge[S: Statistics](*parts: S) -> S:
    return parts[0] if len(parts) == 1 else type(parts[0]).merge(parts)


def _in_slices[S: Statistics](summarise: Callable[[pd.DataFrame], S], block: pd.DataFrame) -> S:
    """Summarise a long block piece by piece, so that working arrays stay small beside it."""
    return _merge(*(summarise(block.iloc[rows]) for rows in blocks(len(block), _ROWS_AT_ONCE)))


def _reduce_chunks[S: Statistics](chunks: Iterable[Any], summarise: Callable[[pd.DataFrame], S]) -> S:
    # Merging as a tree keeps few parts in memory, and copies each only a logarithmic number of times.
    levels: list[list[S]] = [[]]
    for number, chunk in enumerate(chunks):
        levels[0].append(in_block(summarise, chunk, number))
        for height, parts in enumerate(levels):
            if len(parts) == _MERGED_AT_ONCE:
                if height + 1 == len(levels):
                    levels.append([])
                levels[height + 1].append(_merge(*parts))
                parts.clear()
    remaining = [part for parts in reversed(levels) for part in parts]
    if not remaining:
        raise DataError("The iterator gave no tables. It may have been used up by an earlier fit.")
    return _merge(*remaining)


def _reduce_dask[S: Statistics](data: Any, summarise: Callable[[pd.DataFrame], S]) -> S:
    from dask import delayed

    work = delayed(summarise, traverse=False)
    parts = [delayed(in_block)(work, block, number) for number, block in enumerate(data.to_delayed())]
    while len(parts) > 1:
        parts = [
            delayed(_merge)(*parts[i : i + _MERGED_AT_ONCE]) for i in range(0, len(parts), _MERGED_AT_ONCE)
        ]
    statistics: S = parts[0].compute()
    return statistics
