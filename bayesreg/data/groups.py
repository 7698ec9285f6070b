"""Group labels, and sums by group that merge across blocks of rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from bayesreg.data.frames import has_column
from bayesreg.data.rows import Ledger, Rows, is_blank
from bayesreg.errors import DataError, DataWarning, warn
from bayesreg_kernels.arrays import Bools, Floats, Ints

Labels: TypeAlias = "pd.Index[Any]"
#: A column, a list of columns that key the groups together, or None for one group per row.
Key: TypeAlias = Hashable | Sequence[Hashable] | None


def key_columns(key: Key) -> list[Hashable]:
    """Return the columns of a group key as a list."""
    if key is None:
        return []
    return list(key) if isinstance(key, list | tuple) else [key]


def row_labels(rows: Rows, key: Key) -> Labels:
    """Return each row's group label: its key, or without one its label in the index."""
    names = key_columns(key)
    if not names:
        return rows.index
    if len(names) == 1:
        labels: Labels = pd.Index(rows.column(names[0]).array, name=names[0], tupleize_cols=False)
        return labels
    return pd.MultiIndex.from_arrays([rows.column(name).array for name in names], names=names)


def factorize(labels: Labels) -> tuple[Ints, Labels]:
    """Number the labels in sorted order. A categorical keeps its own order and its empty levels."""
    if isinstance(labels, pd.CategoricalIndex):
        levels = pd.CategoricalIndex(labels.categories, dtype=labels.dtype, name=labels.name)
        return labels.codes.astype(np.intp), levels
    if isinstance(labels, pd.MultiIndex):
        codes = np.zeros(len(labels), dtype=np.intp)
        for level in range(labels.nlevels):
            within, distinct = factorize(labels.get_level_values(level))
            codes, _ = _factorize_integers(codes * len(distinct) + within)
        return codes, labels[first_rows(codes)]
    if labels.dtype == np.int64:
        codes, values = _factorize_integers(labels.to_numpy())
        return codes, pd.Index(values, name=labels.name)
    try:
        codes, uniques = labels.factorize(sort=True)
    except TypeError as error:
        raise DataError(
            f"Column {labels.name!r} holds cells that cannot serve as labels: {error}."
        ) from error
    return codes, pd.Index(uniques, name=labels.name, tupleize_cols=False)


def _factorize_integers(values: Ints) -> tuple[Ints, Ints]:
    least, most = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if most - least > 4 * len(values):
        return pd.factorize(values, sort=True)
    offsets = values - least  # a table this small is several times faster than hashing
    present = np.zeros(most - least + 1, dtype=bool)
    present[offsets] = True
    return offsets if present.all() else (np.cumsum(present) - 1)[offsets], np.flatnonzero(present) + least


def first_rows(codes: Ints) -> Ints:
    """Return the position at which each of the codes 0, 1, ... first occurs."""
    first = np.empty(codes.max(initial=-1) + 1, dtype=np.intp)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first


def concatenate(parts: Sequence[Labels]) -> Labels:
    """Join labels end to end; categoricals stay categorical, with the levels of all the parts."""
    parts = [part for part in parts if len(part)] or parts[:1]
    first = parts[0]
    if len(parts) > 1 and isinstance(first, pd.MultiIndex) and all(p.nlevels == first.nlevels for p in parts):
        levels = [concatenate([part.get_level_values(i) for part in parts]) for i in range(first.nlevels)]
        return pd.MultiIndex.from_arrays(levels, names=first.names)
    joined = first.append(list(parts[1:]))
    if isinstance(first, pd.CategoricalIndex) and not isinstance(joined, pd.CategoricalIndex):
        categories = first.categories.append(joined).unique()
        return pd.CategoricalIndex(joined, categories=categories, ordered=first.ordered, name=first.name)
    return joined


def _spellings(labels: Labels) -> Labels:
    """Return labels as text without case or outer spaces, with 7.0 spelt as 7."""
    if labels.dtype == object and labels.inferred_type != "string":
        labels = labels.map(lambda x: int(x) if isinstance(x, float) and x.is_integer() else str(x))
    elif labels.dtype.kind == "f" and (labels.to_numpy(dtype=float) % 1 == 0).all():
        labels = labels.astype(np.int64)
    return labels.astype(str).str.strip().str.lower()


def check_spelling(labels: Labels) -> None:
    """Refuse distinct labels that differ only in case, outer spaces or type, such as 7 and "7".

    A categorical declares its levels, so there the likeness is a warning.
    """
    for level in range(labels.nlevels):
        values = labels.get_level_values(level)
        values = values.unique() if labels.nlevels > 1 else values
        declared = isinstance(values.dtype, pd.CategoricalDtype)
        values = pd.Index(np.asarray(values), name=values.name) if declared else values
        if not types.is_string_dtype(values.dtype):
            continue
        spellings = _spellings(values)
        if spellings.equals(values) or spellings.is_unique:
            continue
        alike = values[spellings == spellings[spellings.duplicated()][0]].tolist()
        problem = f"Column {values.name!r} has labels that differ only in case, spaces or type: {alike}."
        if not declared:
            raise DataError(
                f"{problem} If they are one, spell them alike (.str.strip().str.lower()); "
                'if they are not, declare that with .astype("category").'
            )
        warn(f"{problem} They are kept apart.", DataWarning)


def locate(known: Labels, rows: Rows, key: Key) -> Ints:
    """Return the position of each row's group among ``known``; -1 for an absent or unseen label."""
    names = key_columns(key)
    if not len(known) or not all(has_column(rows.frame, name) for name in names):
        return np.full(len(rows), -1)
    labels = row_labels(rows, key)
    if labels.equals(known):
        return np.arange(len(known))
    if labels.nlevels != known.nlevels:
        return np.full(len(rows), -1)
    if not known.is_unique:
        repeated = known.duplicated(keep=False)
        if len(ambiguous := labels[labels.isin(known[repeated])]):
            raise DataError(
                f"Row label {ambiguous.tolist()[0]!r} names several of the fitted rows. "
                "Fit with a unique index, or with group=."
            )
        return np.append(np.flatnonzero(~repeated), -1)[known[~repeated].get_indexer(labels)]
    positions = known.get_indexer(labels)
    if len(names) == 1 and (positions < 0).any():
        _refuse_near_misses(known, rows, names[0], positions)
    return positions


def _refuse_near_misses(known: Labels, rows: Rows, name: Hashable, positions: Ints) -> None:
    """Refuse an unseen label that is a known one but for its case, spaces or type."""
    unseen = (positions < 0) & ~is_blank(rows.column(name))
    near = unseen.copy()
    near[unseen] = _spellings(row_labels(rows, name)[unseen]).isin(_spellings(known))
    problem = "has labels that differ from fitted ones only in case, spaces or type"
    rows.refuse(near, name, problem, "Spell them as in the fitted data.")


@dataclass(frozen=True)
class GroupSums:
    """Columns summed within groups: ``sums`` has a row for each column, and a column for each group.

    Where the groups are not ``keyed`` by a column, each row of the data is its own group, unless
    rows were ``collapsed`` into their total.
    """

    labels: Labels
    sums: Sequence[Floats]
    keyed: bool
    ledger: Ledger
    collapsed: bool = False

    @staticmethod
    def of(rows: Rows, key: Key, columns: Sequence[Floats], ledger: Ledger) -> "GroupSums":
        """Sum ``columns`` within the groups of ``rows``."""
        return GroupSums._summed(row_labels(rows, key), columns, bool(key_columns(key)), ledger)

    @staticmethod
    def merge(parts: Sequence["GroupSums"]) -> "GroupSums":
        """Return the sums of all the parts' rows together."""
        columns = [np.concatenate(column) for column in zip(*(part.sums for part in parts), strict=True)]
        labels, ledger = concatenate([part.labels for part in parts]), Ledger.merge([p.ledger for p in parts])
        merged = GroupSums._summed(labels, columns, all(part.keyed for part in parts), ledger)
        return replace(merged, collapsed=any(part.collapsed for part in parts))

    @staticmethod
    def empty(columns: int) -> "GroupSums":
        """Return the sums of no rows."""
        return GroupSums(pd.RangeIndex(0), [np.zeros(0)] * columns, True, Ledger())

    def total(self) -> "GroupSums":
        """Add all the rows into one, so that a table larger than memory leaves little behind."""
        sums = [column.sum(keepdims=True) for column in self.sums]
        return GroupSums(pd.RangeIndex(1), sums, False, self.ledger, collapsed=True)

    @staticmethod
    def _summed(labels: Labels, columns: Sequence[Floats], keyed: bool, ledger: Ledger) -> "GroupSums":
        if keyed:
            codes, labels = factorize(labels)
            columns = [
                np.bincount(codes, column, len(labels)).astype(np.float64, copy=False) for column in columns
            ]
        return GroupSums(labels, columns, keyed, ledger)


def distinct_rows(*columns: Floats) -> tuple[Ints, Ints]:
    """Return a code for each row, equal where all columns are, and one row that bears each code."""
    codes = np.zeros(len(columns[0]), dtype=np.intp)
    for values in columns:
        whole = values.astype(np.intp)
        within, distinct = _factorize_integers(whole) if (whole == values).all() else pd.factorize(values)
        codes, _ = _factorize_integers(codes * len(distinct) + within) if codes.any() else (within, distinct)
    return codes, first_rows(codes)


def assign_groups(known: Labels, rows: Rows, key: Key) -> tuple[Ints, Bools]:
    """Number the groups of new rows: the ``known`` as they are, and the unseen after them.

    Rows that share an unseen label share a new group. A row without a label has one to itself.
    """
    groups = locate(known, rows, key)
    unseen, names = groups < 0, key_columns(key)
    fresh = np.arange(len(rows))
    if unseen.any() and names and all(has_column(rows.frame, name) for name in names):
        labelled = ~np.any([is_blank(rows.column(name)) for name in names], axis=0)
        fresh[labelled] = len(rows) + factorize(row_labels(rows, key)[labelled])[0]
    return np.where(unseen, len(known) + fresh, groups), unseen


def listed(labels: Labels) -> str:
    """Return the first few labels, for a message."""
    return ", ".join(map(repr, labels[:5].tolist())) + (
        f" and {len(labels) - 5:,} more" if len(labels) > 5 else ""
    )
