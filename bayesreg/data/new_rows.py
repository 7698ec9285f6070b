"""The one rule by which rows to predict belong to fitted groups or to new ones."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.frames import as_frame, column, has_column, has_optional_column, holds_numbers
from bayesreg.data.groups import Key, Labels, factorize, is_labelled, key_columns, locate, row_labels
from bayesreg.data.kept import KeptRows
from bayesreg.data.rows import Missing, Rows, is_blank
from bayesreg.errors import DataError, suggestion
from bayesreg_kernels.arrays import Bools, Ints

#: Whether a prediction has the groups' effects, or the names of the terms whose effects it has.
type Effects = bool | str | Sequence[str]


def term_name(key: Key) -> str:
    """Return the name of a key's effects, as in ``tau[name]``. Where each row is a group, it is ``row``."""
    return ":".join(map(str, key_columns(key))) or "row"


def kept_terms(effects: Effects, terms: Sequence[str]) -> list[str]:
    """Return those of a model's ``terms`` that ``effects`` keeps, in the model's order."""
    if isinstance(effects, bool | np.bool_):
        return list(terms) if effects else []
    if not isinstance(effects, Iterable):
        raise TypeError(f"effects must be True, False or a list of the terms to keep, not {effects!r}.")
    names = [effects] if isinstance(effects, str) else list(map(str, effects))
    for name in names:
        if name not in terms:
            raise ValueError(f"The model has no effects of {name!r}. {suggestion(name, terms)}")
    return [term for term in terms if term in names]


def read_new(new: Any, needed: Sequence[Hashable], missing: Missing) -> tuple[Rows, Bools, Labels]:
    """Return the rows that have every ``needed`` cell, flags for them among all rows, and the whole index."""
    frame = as_frame(new)
    every, complete = Rows(frame, []), np.ones(len(frame.index), dtype=bool)
    for name in needed:
        gap = is_blank(every.column(name))
        if missing == "raise":
            remedy = 'Fill them in, or fit with missing="drop" to get NaN for those rows.'
            every.refuse(gap, name, "has missing values", remedy)
        complete &= ~gap
    return every if complete.all() else Rows(frame[complete], []), complete, every.index


def assign_groups(
    known: Labels, rows: Rows, key: Key, fitted: KeptRows | None = None, outcomes: Sequence[Hashable] = ()
) -> tuple[Ints, Bools]:
    """Number the rows' groups under one key, and flag the new ones, whose numbers follow the ``known``.

    Rows that share an unseen label share a new group. A row without a label has one to itself.

    Without a key, each fitted row is a group, which its label in the index names. A plain row number
    names it only beside the same ``outcomes``, which are columns of the ``fitted`` rows.
    """
    if not key_columns(key) and None not in known.names:
        key = list(known.names)  # the index's labels may now stand in columns
        key = key if all(has_column(rows.frame, name) for name in key) else None
    if key_columns(key):
        groups = locate(known, rows, key)
        labelled = is_labelled(rows, key) if (groups < 0).any() else groups >= 0
    elif _are_row_numbers(known) or _are_row_numbers(rows.index):
        groups, labelled = _same_rows(rows, fitted, outcomes), np.zeros(len(rows), dtype=bool)
    else:
        groups, labelled = locate(known, rows, None), rows.index.to_frame().notna().all(axis=1).to_numpy()
    new, fresh = groups < 0, np.arange(len(rows))
    if (labelled := labelled & new).any():
        fresh[labelled] = len(rows) + factorize(row_labels(rows, key)[labelled])[0]
    if new.any():
        groups[new] = len(known) + pd.factorize(fresh[new])[0]
    return groups, new


def _are_row_numbers(index: Labels) -> bool:
    return index.name is None and index.dtype.kind in "iu"


def _same_rows(rows: Rows, fitted: KeptRows | None, outcomes: Sequence[Hashable]) -> Ints:
    """Return the position of the fitted row with each row's number and outcomes, or -1."""
    none = np.full(len(rows), -1)
    if fitted is None or not (numbered := rows.index.isin(fitted.index)).any():
        return none
    shared = [name for name in fitted.columns if has_column(rows.frame, name)]
    identical = _matches(rows, fitted, shared)
    if outcomes and all(has_optional_column(rows.frame, name) for name in outcomes):
        if (identical[numbered] >= 0).all():
            return identical
        # Where some outcomes differ this is another table, and an equal one may be so by chance.
        same = _matches(rows, fitted, outcomes)
        blank = np.any([is_blank(rows.column(name)) for name in outcomes], axis=0)
        return (
            np.where(identical >= 0, identical, same) if (same >= 0)[numbered & ~blank].all() else identical
        )
    left_out = fitted.ledger.empty + fitted.ledger.dropped
    if np.count_nonzero(identical >= 0) == len(fitted.index) >= len(rows) - left_out:
        raise DataError(
            "These rows could be the fitted ones or new ones: they have the same row numbers, and no "
            f"outcome to tell by. For the fitted ones, include {', '.join(map(repr, outcomes))}. For new "
            'ones, label them afresh, as with new.rename(index="new {}".format).'
        )
    return none


def _matches(rows: Rows, fitted: KeptRows, names: Sequence[Hashable]) -> Ints:
    """Return the position of a fitted row that is equal in its index and in these columns, or -1."""
    pairs: list[tuple[Any, Any]] = [(fitted.index, rows.index)]
    pairs += [(fitted.columns[name], column(rows.frame, name)) for name in names]
    size = len(fitted.index)
    if all(old.array.equals(new.array) for old, new in pairs[1:]) and fitted.index.equals(rows.index):
        return np.arange(size)
    codes = np.zeros(size + len(rows), dtype=np.intp)
    for old, new in pairs:
        cells = [part.to_numpy(dtype=None if holds_numbers(part) else object) for part in (old, new)]
        within, values = pd.factorize(np.concatenate(cells))
        codes = pd.factorize(codes * (len(values) + 1) + within + 1)[0]
    position = np.full(len(codes), -1)
    position[codes[:size]] = np.arange(size)
    return position[codes[size:]]
