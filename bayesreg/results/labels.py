"""A table's rows, by the labels that a user gives."""

import functools
from collections.abc import Hashable, Iterable
from typing import cast

import numpy as np
import pandas as pd

from bayesreg.data.groups import Labels
from bayesreg.errors import suggestion
from bayesreg_kernels.arrays import Ints


def named(names: Iterable[str]) -> Labels:
    """Return an index of these names. To build one of text takes pandas longer than a small fit's algebra."""
    return _index_of(tuple(names)).copy()


@functools.lru_cache(maxsize=64)
def _index_of(names: tuple[str, ...]) -> Labels:
    return pd.Index(names)


def without_last(index: Labels) -> Labels:
    """Return labels of several levels without the last, which is the category."""
    return cast(pd.MultiIndex, index).droplevel(-1)


def positions(index: Labels, label: Hashable) -> Ints:
    """Return the positions of the rows that bear ``label``, or whose several keys begin or end with it."""
    try:
        found = index.get_loc(label)
    except KeyError, TypeError, pd.errors.InvalidIndexError:
        if index.nlevels > 1 and label in (last := index.get_level_values(-1)).unique().tolist():
            return positions(last, label)
        raise ValueError(f"The table has no row {label!r}. {suggestion(label, index)}") from None
    return np.array([found]) if isinstance(found, int | np.integer) else np.arange(len(index))[found]


def position(index: Labels, label: Hashable) -> int:
    """Return the position of the one row that bears ``label``."""
    found = positions(index, label)
    if len(found) != 1:
        raise ValueError(
            f"{label!r} names {len(found)} rows of the table, such as {index[found].tolist()[0]!r}."
        )
    return int(found[0])
