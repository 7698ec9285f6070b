"""The weights and groupings of an average, lined up with a table's rows."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api import types

from bayesreg.data.frames import as_frame, column, has_column
from bayesreg.data.groups import Labels, check_spelling, factorize, first_rows, listed, match
from bayesreg.data.rows import Rows, is_blank
from bayesreg.distributions.sums import Weights, weight_matrix
from bayesreg.errors import DataError, suggestion
from bayesreg.results.keys import RowKeys
from bayesreg.results.labels import without_last
from bayesreg_kernels.arrays import Floats, Ints

#: A name, values by label, or values by position.
type Column = Hashable | pd.Series | Mapping[Any, Any] | ArrayLike


def averaging(index: Labels, keys: RowKeys, weights: Column, by: Column) -> tuple[Weights, Labels, RowKeys]:
    """Return the weights of the rows in each average, which sum to 1, and the averages' labels and keys."""
    if not len(index):
        raise DataError("The table has no rows to average.")
    lined = _LinedUp(index, keys)
    values, groupings = lined.weights(weights), [lined.grouping(one) for one in lined.several(by)]
    categories = [index.get_level_values(-1)] if keys.categories else []
    groupings = [one for one in groupings if not any(one.equals(other) for other in categories)]
    codes, labels = _combinations(groupings, len(index))
    lined.check_standard(weights, values, codes, labels)
    units = None
    if categories:  # they keep the table's own order
        outer, (category, names) = codes, pd.factorize(categories[0])
        codes = pd.factorize(codes * len(names) + category, sort=True)[0]
        first = first_rows(codes)
        units = outer[first] if groupings else None
        labels = _joined([one[first] for one in (*groupings, *categories)])
    totals = np.bincount(codes, values)
    if not totals.all():
        where = f" for {listed(labels[totals == 0])}" * (len(labels) > 1)
        raise DataError(
            f"The weights sum to 0{where}, in rows {listed(index[totals[codes] == 0])}. An average needs a "
            "row of positive weight."
        )
    (rows,) = np.nonzero(values)
    matrix = weight_matrix(values[rows] / totals[codes[rows]], codes[rows], rows, len(labels))
    return matrix, labels, RowKeys(units, categories=units is not None)


def _as_labels(values: Any, name: Hashable) -> Labels:
    labels: Labels = pd.Index(values, name=name, tupleize_cols=False)
    return labels


def _joined(levels: list[Labels]) -> Labels:
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)


def _combinations(groupings: list[Labels], size: int) -> tuple[Ints, Labels]:
    """Number the combinations that occur, in sorted order."""
    if not groupings:
        return np.zeros(size, dtype=np.intp), pd.Index(["average"])
    codes, labels = factorize(_joined(groupings))
    codes, occurring = pd.factorize(codes, sort=True)
    check_spelling(labels := labels[occurring])
    return codes, labels


@dataclass(frozen=True)
class _LinedUp:
    """Reads a user's columns, with a value for each row of a table."""

    index: Labels
    keys: RowKeys

    @property
    def _units(self) -> Ints:
        return np.arange(len(self.index)) if self.keys.units is None else self.keys.units

    @property
    def _own(self) -> Labels:
        """Each row's label, without its category."""
        return without_last(self.index) if self.keys.categories else self.index

    def _has(self, name: Any) -> bool:
        if name is None or not types.is_hashable(name):
            return False
        return name in self.index.names or (self.keys.frame is not None and has_column(self.keys.frame, name))

    def _named(self, name: Hashable, what: str) -> Labels:
        frame = self.keys.frame
        if frame is not None and has_column(frame, name):
            return _as_labels(column(frame, name).array[self._units], name)
        if name in self.index.names:
            return self.index.get_level_values(self.index.names.index(name))
        known = [one for one in (*self.index.names, *([] if frame is None else frame)) if one is not None]
        raise DataError(
            f"{what}={name!r} is neither a level of the table's index nor a column that it was predicted "
            f"from. {suggestion(name, known)} Or pass the values, as a Series on the table's labels."
        )

    def _read(self, given: Any, what: str, additive: bool) -> Labels:
        if type(given).__module__.partition(".")[0] in ("polars", "pyarrow"):
            name = getattr(given, "name", None) or None
            given = pd.Index(as_frame({what: given})[what].array, name=name)
        if isinstance(given, Mapping):
            given = pd.Series(given)
        if isinstance(given, pd.Series):
            return self._by_label(given, what, additive)
        if not types.is_list_like(given) or (isinstance(given, tuple) and self._has(given)):
            return self._named(given, what)
        if getattr(given, "ndim", 1) != 1 or isinstance(given, set | frozenset):
            raise TypeError(
                f"{what} must be a name, a Series or a flat array, not this {type(given).__name__}."
            )
        values = _as_labels(given, getattr(given, "name", None))
        if len(values) == len(self.index):
            return values
        units, distinct = pd.factorize(self._units)
        if len(values) != len(distinct):
            groups = f" in {len(distinct):,} groups" * self.keys.categories
            raise DataError(
                f"{what} has {len(values):,} values, and the table has {len(self.index):,} rows{groups}: "
                f"{listed(self.index)}. Give a value for each, or a Series on the table's labels."
            )
        return values[units]

    def _labels_like(self, given: Labels) -> Labels:
        """Return the rows' labels of the kind that a Series is indexed by."""
        if all(map(self._has, given.names)):
            return _joined([self._named(name, "") for name in given.names])
        levels = [self.index.get_level_values(at) for at in range(self.index.nlevels)]
        alike = [one for one in (self._own, self.index, *levels) if one.nlevels == given.nlevels]
        return max(alike, key=lambda one: np.count_nonzero(match(given, one) >= 0), default=self._own)

    def _by_label(self, given: pd.Series, what: str, additive: bool) -> Labels:
        values, known = _as_labels(given.array, given.name), given.index
        # A Series that is indexed by a column, as by age, goes by that column though the labels may agree.
        by_column = known.names != self.index.names and all(map(self._has, known.names))
        if not by_column and known.equals(self.index):
            return values
        frame = self.keys.frame
        if frame is not None and known.names == frame.index.names and known.equals(frame.index):
            return values[self._units]
        if not known.is_unique and not additive:  # a county's state may stand beside each of its years
            kept = ~pd.DataFrame({0: pd.factorize(known)[0], 1: values}).duplicated().to_numpy()
            values, known = values[kept], known[kept]
        if not known.is_unique:
            remedy = "Add them up, as with .groupby(level=0).sum()" if additive else "Give each one value"
            raise DataError(
                f"{what} has several values for the labels {listed(known[known.duplicated()].unique())}. "
                f"{remedy}; or pass .to_numpy(), to go by position."
            )
        at = match(known, self._labels_like(known))
        if (at < 0).any():
            raise DataError(
                f"{what} has no value for the rows {listed(self.index[at < 0])}. A Series is aligned by "
                f"label, and its labels are {listed(known)}. Index it as the table is, or pass .to_numpy() "
                "to go by position."
            )
        if additive and not self.keys.selected:
            weighty = (given.notna() & (given != 0)).to_numpy(bool)
            spare = weighty & (np.bincount(at, minlength=len(known)) == 0)
            if spare.any():
                raise DataError(
                    f"{what} has the labels {listed(known[spare])}, which the table lacks, so the average "
                    "would leave out part of the population. Use get_prediction, with a row for every "
                    "label; or drop those weights."
                )
        return values[at]

    def weights(self, given: Column) -> Floats:
        """Return each row's weight, in any unit."""
        values = np.ones(len(self.index))
        if given is not None:
            name = cast(Hashable, given) if self._has(given) else "weights"
            rows = Rows(pd.DataFrame({0: self._read(given, "weights", True).array}, self.index), [])
            rows.add_column(name, rows.column(0))
            rows.refuse(
                is_blank(rows.column(0)), name, "has missing values", "To leave a row out, give it 0."
            )
            values = rows.nonnegative(name)
        answered = self.keys.answered
        if answered is not None and (gaps := ~answered[self._units] & (values > 0)).any():
            raise DataError(
                f"The rows {listed(self.index[gaps])} have gaps, and so no prediction to average. Fill them "
                "in, or give them a weight of 0."
            )
        return values

    def check_standard(self, given: Column, values: Floats, codes: Ints, averages: Labels) -> None:
        """Refuse averages that lack part of a standard population which others have whole."""
        if self.keys.selected or len(averages) < 2 or not isinstance(given, pd.Series | Mapping):
            return
        if len(known := pd.Series(given).index) >= len(self.index) or not known.is_unique:
            return
        at = match(known, self._labels_like(known))
        used = (values > 0) & (at >= 0)
        average, label = np.divmod(np.unique(codes[used] * len(known) + at[used]), len(known))
        counts, wanted = np.bincount(average, minlength=len(averages)), np.unique(label)
        short = np.flatnonzero((counts > 0) & (counts < len(wanted)))
        if counts.max() == len(wanted) and len(short):
            lacking = known[np.setdiff1d(wanted, label[average == short[0]])]
            raise DataError(
                f"The averages for {listed(averages[short])} lack rows that the others have (the first lacks "
                f"{listed(lacking)}), so they would be of another population. Use get_prediction, with a row "
                "for every combination; or merge such labels with others. To average the rows as they are, "
                "give an array with a weight for each row."
            )

    def several(self, by: Column) -> list[Any]:
        """Return the groupings in ``by``. A list holds several, unless it is itself a value for each row."""
        if isinstance(by, pd.DataFrame):
            return [values for _, values in by.items()]
        if not isinstance(by, list | tuple) or self._has(by):
            return [] if by is None else [by]
        if all(self._has(one) or (types.is_list_like(one) and not isinstance(one, tuple)) for one in by):
            return list(by)
        return [by] if len(by) in (len(self.index), len(pd.unique(self._units))) else list(by)

    def grouping(self, given: Column) -> Labels:
        """Return each row's value of one grouping."""
        values = self._read(given, "by", False)
        if (gaps := is_blank(pd.Series(values.array))).any():
            name = "by" if values.name is None else f"by={values.name!r}"
            raise DataError(
                f"{name} has missing values in the rows {listed(self.index[gaps])}. Fill them in, as with "
                '.fillna("unknown").'
            )
        return values
