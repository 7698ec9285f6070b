"""Where a mixed model's Cholesky factor has entries, and which terms must be left out of it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bayesreg.errors import DataError
from bayesreg.regression.terms.base import Term
from bayesreg_kernels import cholesky
from bayesreg_kernels.arrays import Bools, Floats, Ints, floats

#: The most entries in a Cholesky factor, of which the chains hold 64 copies (2 GB).
MOST_ENTRIES = 4_000_000
_WORTH_DETACHING = 0.85  # of the cost, at most


def compressed(matrix: Any) -> cholesky.Compressed:
    """Return a SciPy matrix as the kernels take it."""
    starts, indices = (
        array.astype(np.int32, copy=False).view(np.uint32) for array in (matrix.indptr, matrix.indices)
    )
    return starts, indices, matrix.data


def by_rows(rows: Ints, columns: Ints, values: Floats, count: int) -> tuple[cholesky.Compressed, Ints]:
    """Return these entries as a matrix of ``count`` rows, which keeps repeats apart, and their order."""
    order = np.argsort(rows, kind="stable")
    starts = np.append(0, np.cumsum(np.bincount(rows, minlength=count)))
    return (starts.astype(np.uint32), columns[order].astype(np.uint32), values[order]), order


def elimination_order(terms: Sequence[Term]) -> Ints:
    """Return the terms' positions in an order that keeps the factor sparse.

    The largest go first. But a map or a walk would join up all the independent levels that lie within its
    own, such as the areas' slopes, so those go ahead of it.
    """

    def rank(term: Term) -> float:
        hosts = (other for other in terms if term.independent and not other.independent)
        return max([term.size, *(host.size + 0.5 for host in hosts if _lies_within(term, host))])

    return np.argsort([-rank(term) for term in terms], kind="stable")


def _lies_within(term: Term, other: Term) -> bool:
    last = np.empty(len(term.labels), dtype=np.intp)
    last[term.codes] = other.codes
    return bool((last[term.codes] == other.codes).all())


def factor_pattern(
    design: sparse.csc_array[Any], prior: tuple[Ints, Ints], owner: Ints, detachable: list[int]
) -> tuple[cholesky.Pattern, list[int], float]:
    """Return the pattern of the factor of design' design plus a ``prior`` precision, and the terms detached.

    ``owner`` is each variable's term, or -1 for a coefficient. While factorising would cost much more than
    a pass over the rows, the next of the ``detachable`` terms is taken to be independent of the rest,
    unless that saves little. The number returned is what the factor would cost with none detached.
    """
    size, coefficients = len(owner), int(np.count_nonzero(owner < 0))
    row, column = np.hstack([_meetings(design, size - coefficients), np.array(prior)])
    row, column = row[row > column], column[row > column]
    budget, detached = 8 * (15 * design.shape[0] + 2 * design.nnz) + 3e6, list[int]()
    cost, filled = _filled(row, column, size)
    whole_cost = cost
    for term in detachable:
        if cost <= budget:
            break
        together = (owner[row] == term) == (owner[column] == term)
        less, sparser = _filled(row[together], column[together], size)
        if less <= _WORTH_DETACHING * cost:
            row, column, cost, filled = row[together], column[together], less, sparser
            detached.append(term)
    if cost == math.inf:
        raise DataError(
            f"{size - coefficients:,} effects with {coefficients} coefficients need a factor past the "
            f"limit of {MOST_ENTRIES:,} entries. Give a category that has many levels as a term (1 | g), "
            "or use fewer covariates."
        )
    return _by_columns_and_bands(*filled), detached, whole_cost


def _filled(row: Ints, column: Ints, size: int) -> tuple[float, tuple[Ints, Ints]]:
    """Return the multiplications in a factorisation, infinite past the limit, and the factor's rows."""
    matrix = by_rows(row, column, floats(row), size)[0]
    starts, columns = cholesky.fill_in(*matrix[:2], min(MOST_ENTRIES, size * size // 2 + 1))
    counts = np.bincount(columns, minlength=size)
    return float(counts @ counts / 2) if len(columns) < MOST_ENTRIES else math.inf, (starts, columns)


def _meetings(design: sparse.csc_array[Any], effects: int) -> Ints:
    """Return the pairs of columns that share a row. A mostly full column is taken to meet every other."""
    size = design.shape[1]
    is_full = (np.arange(size) >= effects) & (np.diff(design.indptr) > design.shape[0] / 4)
    full, rest = np.flatnonzero(is_full), np.flatnonzero(~is_full)
    marks = abs(design[:, rest])
    with_full = full.repeat(effects), np.tile(np.arange(effects), len(full))
    corner = effects + np.array(np.tril_indices(size - effects))
    return np.hstack([rest[np.array((marks.T @ marks).tocoo().coords)], with_full, corner])


def _by_columns_and_bands(row_starts: Ints, by_row: Ints) -> cholesky.Pattern:
    size = len(row_starts) - 1
    by_column = sparse.csr_array((np.ones(len(by_row)), by_row, row_starts), shape=(size, size)).tocsc()
    (starts, rows, _), every = compressed(by_column), np.arange(size)
    bands = np.append(every, rows) // cholesky.BAND  # of the diagonal, and then of the entries
    keys, first = np.unique(bands * size + np.append(every, every.repeat(np.diff(starts))), return_index=True)
    band_starts = np.append(0, np.cumsum(np.bincount(bands[first]))).astype(np.uint32)
    positions = np.append(starts[:-1], np.arange(len(rows)))[first].astype(np.uint32)
    columns = (keys % size).astype(np.uint32)
    return cholesky.Pattern(starts, rows, band_starts, columns, positions, _chained(starts, rows))


def _chained(starts: cholesky.Indices, rows: cholesky.Indices) -> Bools:
    """Flag each column that has the next one's rows, and no other but the next one's own."""
    lengths = np.diff(starts)
    column = np.arange(len(lengths)).repeat(lengths)
    differing = np.bincount(column, rows != rows[np.arange(len(rows)) - lengths[column]], len(lengths))
    below = lengths - np.bincount(column, rows == column + 1, len(lengths))
    return np.append((below[:-1] == lengths[1:]) & (differing[1:] == 0) & (lengths[:-1] > 0), False)
