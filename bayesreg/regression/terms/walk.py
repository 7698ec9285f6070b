"""A random walk over numbers or dates: walk(t)."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg.data.groups import first_rows
from bayesreg.data.rows import Rows
from bayesreg.errors import DataError, ImproperError
from bayesreg.regression.terms.base import RIDGE, Loadings, Sparse, Tau, Term, diagonal, picking
from bayesreg_kernels.arrays import Floats, Ints


class Walk(Term):
    """Brownian motion in a ``column``, which sums to 0 over the fitted times.

    A step's variance is tau^2 times its gap over the median gap.
    """

    centred_intercepts = True

    def __init__(self, column: Hashable, rows: Rows, tau: Tau) -> None:
        if not len(rows):
            raise ImproperError(f"walk({column}) is centred on the fitted times, so it needs data.")
        self._column, self._dates = column, _as_dates(rows.column(column)) is not None
        self._times, self.codes = np.unique(self._read(rows), return_inverse=True)
        count, held = len(self._times), rows.column(column).iloc[first_rows(self.codes)]
        self.labels = pd.Index(held, name=column)
        self._gap = float(np.median(np.diff(self._times))) if count > 1 else 1.0
        weights, earlier = self._gap / np.diff(self._times), np.arange(count - 1)
        steps = picking(earlier + 1, count) - picking(earlier, count)
        ridge = diagonal(np.full(count, RIDGE / (1 + np.sum(1 / weights))) / count)
        self.structures = [(steps.T @ diagonal(weights) @ steps + ridge).tocsr()]
        self.centred = [np.arange(count)]
        self._log_determinant = np.log(count) + np.log(weights).sum()  # by Kirchhoff's theorem
        self.design, self.effects = picking(self.codes, count), {str(column): diagonal(np.ones(count))}
        self.hypers, self.needed = [tau(str(column), 1.0)], [column]

    def _read(self, rows: Rows) -> Floats:
        """Return the rows' times as numbers; dates count in days."""
        dates = _as_dates(rows.column(self._column))
        if not self._dates:
            try:
                return rows.numbers(self._column)
            except DataError as error:
                raise DataError(
                    f"{error} If the walk is over dates, convert them with pd.to_datetime."
                ) from None
        if dates is None:
            rows.refuse(
                np.ones(len(rows), dtype=bool), self._column, "must hold dates", "Use pd.to_datetime."
            )
            return np.empty(0)
        return np.asarray((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1), dtype=np.float64)

    def precision(self, values: Floats, most: Floats) -> tuple[Floats, Floats]:
        multiplier = np.minimum(values[:, 0] ** -2, most)
        return multiplier[:, None], (self._log_determinant + (self.size - 1) * np.log(multiplier)) / 2

    def loadings(self, rows: Rows, kept: Sequence[str]) -> Loadings:
        times, codes = np.unique(self._read(rows), return_inverse=True)
        place = np.interp(times, self._times, np.arange(self.size))
        before, new = np.minimum(place.astype(np.intp), self.size - 2), ~np.isin(times, self._times)
        share = (place - before)[:, None]
        fitted = picking(before, self.size, 1 - share) + picking(before + 1, self.size, share)
        unseen = picking(np.where(new, np.cumsum(new) - 1, -1), int(new.sum())) @ self._bridges(times[new])
        return Loadings(fitted[codes], unseen[codes], new[codes])

    def exchangeable(self, variables: Ints) -> Ints:
        return variables

    def _bridges(self, times: Floats) -> Sparse:
        """Return the walk at new ``times``, less its mean given the fitted ones, in independent steps.

        Each stretch is halved again and again (Levy's construction), so a time takes only a few steps.
        """
        loadings: list[dict[int, float]] = [{} for _ in times]

        def bridge(inside: range, left: tuple[float, Any], right: tuple[float, Any]) -> None:
            if inside:
                middle = inside[len(inside) // 2]
                share = (times[middle] - left[0]) / (right[0] - left[0])
                own = loadings[middle]
                own |= {
                    k: (1 - share) * left[1].get(k, 0) + share * right[1].get(k, 0)
                    for k in left[1] | right[1]
                }
                own[middle] = (share * (1 - share) * abs(right[0] - left[0]) / self._gap) ** 0.5
                bridge(inside[: len(inside) // 2], left, (times[middle], own))
                bridge(inside[len(inside) // 2 + 1 :], (times[middle], own), right)

        stretches, starts = np.unique(np.searchsorted(self._times, times), return_index=True)
        for after, start, stop in zip(stretches, starts, [*starts[1:], len(times)], strict=False):
            inside = range(start, stop) if after else range(start, stop)[::-1]
            anchor = self._times[max(after - 1, 0)]
            if 0 < after < self.size:
                bridge(inside, (anchor, {}), (self._times[after], {}))
            else:  # a forecast takes its farthest time in one step
                far = inside[-1]
                loadings[far][far] = (abs(times[far] - anchor) / self._gap) ** 0.5
                bridge(inside[:-1], (anchor, {}), (times[far], loadings[far]))
        entries = [(row, k, value) for row, own in enumerate(loadings) for k, value in own.items()]
        row, column, values = np.reshape(entries, (-1, 3)).T
        return sparse.csr_array(
            (values, (row.astype(np.intp), column.astype(np.intp))), shape=(len(times),) * 2
        )


def _as_dates(cells: pd.Series) -> pd.Series | None:
    """Return a column of dates or periods as timestamps in UTC, and None for any other."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(cells.dtype.categories.dtype)
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    is_dates = cells.dtype.kind == "M" or pd.api.types.infer_dtype(cells) in ("date", "datetime")
    return pd.to_datetime(cells.astype(object), utc=True) if is_dates else None
