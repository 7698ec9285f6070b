"""What a table's rows stand for, and so which of them are contrasted or ranked together."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesreg.data.groups import Labels, listed
from bayesreg.results.labels import position, positions, without_last
from bayesreg_kernels.arrays import Bools, Ints


@dataclass(frozen=True)
class RowKeys:
    """What a table knows of its rows beyond their labels.

    Attributes
    ----------
    units : ndarray or None
        The group, or the row of ``frame``, that each row is of. None where that is its own position.
    frame : DataFrame or None
        The rows that were predicted.
    categories : bool
        Whether the last level of the index is the category of a share or a count.
    answered : ndarray or None
        False for a row of ``frame`` that had a gap, and so has no answer.
    selected : bool
        Whether the rows were picked from a larger table.
    """

    units: Ints | None = None
    frame: pd.DataFrame | None = None
    categories: bool = False
    answered: Bools | None = None
    selected: bool = False

    @staticmethod
    def of_cells(count: int, width: int, frame: pd.DataFrame | None = None) -> RowKeys:
        """Return the keys of ``count`` groups or rows of ``frame``, with ``width`` rows of the table each."""
        units = np.arange(count).repeat(width) if width > 1 else None
        return RowKeys(units, None if frame is None else frame.copy(deep=False), width > 1)

    def take(self, rows: Ints) -> RowKeys:
        """Return the keys of some rows."""
        return replace(self, units=rows if self.units is None else self.units[rows], selected=True)


def paired(index: Labels, keys: RowKeys, a: Hashable, b: Hashable) -> tuple[Ints, Labels | None, RowKeys]:
    """Return the pairs of rows to contrast; and their labels and keys, unless single rows are named."""
    whole_labels = all(isinstance(one, tuple) and len(one) == index.nlevels for one in (a, b))
    if keys.units is None or not keys.categories or whole_labels:
        pairs, labels, own = np.array([[position(index, a), position(index, b)]]), None, RowKeys()
    else:
        pairs, labels = _pairs_within(index, keys.units, a, b)
        within_groups = np.equal(*keys.units[pairs[0]])
        own = replace(keys, units=keys.units[pairs[:, 0]], categories=False) if within_groups else RowKeys()
    if pairs[0, 0] == pairs[0, 1]:
        raise ValueError(f"A contrast needs two different rows, not {a!r} twice.")
    return pairs, labels, own


def _pairs_within(index: Labels, units: Ints, a: Hashable, b: Hashable) -> tuple[Ints, Labels]:
    """Pair two categories within each group, or two groups within each category; and label the pairs."""
    category, group = index.get_level_values(-1), without_last(index)
    known = [one in category.unique().tolist() for one in (a, b)]
    if all(known) or (any(known) and not all(one in group for one in (a, b))):
        named, within, labels = category, units, group
    else:
        named, within, labels = group, pd.factorize(category)[0], category
    first, second = (positions(named, one) for one in (a, b))
    for label, rows in ((a, first), (b, second)):
        if len(np.unique(within[rows])) < len(rows):
            raise ValueError(f"{label!r} names several rows of the table alike: {listed(index[rows])}.")
    at = pd.Index(within[second]).get_indexer(pd.Index(within[first]))
    if (at < 0).any() or len(first) != len(second):
        rows = np.r_[first[at < 0], np.delete(second, at[at >= 0])]
        raise ValueError(f"The rows {listed(index[rows])} have no partner. Select both {a!r} and {b!r}.")
    return np.column_stack([first, second[at]]), labels[first]


def rivals(keys: RowKeys, size: int) -> list[Ints]:
    """Return the sets of rows to rank among themselves, as a sets-by-rows array for each size of set.

    Shares are ranked within their group; but one share from each group is ranked across the groups.
    """
    if keys.units is None or not keys.categories or (counts := np.bincount(keys.units)).max() == 1:
        return [np.arange(size)[None]]
    order = np.argsort(keys.units, kind="stable")
    widths = counts[keys.units[order]]
    return [order[widths == width].reshape(-1, width) for width in np.unique(widths).tolist()]
