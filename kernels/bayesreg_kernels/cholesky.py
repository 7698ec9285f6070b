"""Sparse Cholesky factors of one pattern, with a matrix in each lane.

The algorithms are those of Davis (2006), Direct Methods for Sparse Linear Systems, chapter 4.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesreg_kernels.arrays import Bools, Floats, Ints
from bayesreg_kernels.jit import formula, kernel, subroutine
from bayesreg_kernels.lanes import get, in_every_lane, put
from bayesreg_kernels.special import log, where

#: Unsigned indices spare each lookup Numba's test for a negative one.
type Indices = NDArray[np.integer[Any]]
#: A sparse matrix by rows or by columns: where each starts, and its entries' indices and values.
type Compressed = tuple[Indices, Indices, Floats]
#: The rows that are factorised together, so that each entry read from memory serves them all.
BAND = 4
_LONGEST_CHAIN = 16  # of columns, whose values in a band then stay in the fastest cache


class Pattern(NamedTuple):
    """Where a lower triangle has entries off its diagonal.

    A factor holds those by columns, and after them the reciprocals of its diagonal. Column j has the
    ``rows`` from ``column_starts[j]`` on. The rows also form bands of `BAND`. Band b has entries, its
    diagonal too, in the ``columns`` from ``band_starts[b]`` on, and those begin at these ``positions``.
    A column is ``chained`` to the next if they have the same rows below both, as in a supernode.
    """

    column_starts: Indices
    rows: Indices
    band_starts: Indices
    columns: Indices
    positions: Indices
    chained: Bools


@kernel
def fill_in(starts: Indices, columns: Indices, most: int) -> tuple[Ints, Ints]:
    """Return the factor's pattern by rows, unsorted, from the matrix's; it stops at ``most`` entries."""
    size = len(starts) - 1
    parent, seen = np.empty(size, np.intp), np.empty(size, np.intp)
    row_starts, found, count = np.empty(size + 1, np.intp), np.empty(most, np.intp), 0
    for i in range(size):
        parent[i], seen[i], row_starts[i] = -1, i, count
        for entry in range(starts[i], starts[i + 1]):
            j = columns[entry]
            while j < i and seen[j] != i and count < most:  # up the elimination tree
                seen[j], found[count], count = i, j, count + 1
                parent[j] = i if parent[j] < 0 else parent[j]
                j = parent[j]
    row_starts[size] = count
    return row_starts, found[:count]


@kernel
def weighted_squares(pattern: Pattern, by_row: Compressed, by_column: Compressed, weights: Floats) -> Floats:
    """Return the entries of A' diag(weights) A that the pattern has. A's rows must be sorted."""
    size, rows = len(pattern.column_starts) - 1, pattern.rows
    entries, work = np.empty(len(rows) + size), np.empty(size)
    (row_starts, columns, row_values), (column_starts, members, column_values) = by_row, by_column
    for j in range(size):
        work[j] = 0.0
        for k in range(pattern.column_starts[j], pattern.column_starts[j + 1]):
            work[rows[k]] = 0.0
        for member in range(column_starts[j], column_starts[j + 1]):
            i = members[member]
            weight, k = weights[i] * column_values[member], row_starts[i + 1] - 1
            while k >= row_starts[i] and columns[k] >= j:
                work[columns[k]] += weight * row_values[k]
                k -= 1
        entries[len(rows) + j] = work[j]
        for k in range(pattern.column_starts[j], pattern.column_starts[j + 1]):
            entries[k] = work[rows[k]]
    return entries


@formula
def _update(starts: Indices, factor: Floats, work: Floats, first: int, stop: int, k: int, at: int) -> None:
    """Subtract some chained columns' part in one row of a band. Entry k of the last is in that row."""
    a, b, c, d = get(work, at), get(work, at + 1), get(work, at + 2), get(work, at + 3)
    from_end = starts[stop] - k
    for j in range(first, stop):
        value = get(factor, starts[j + 1] - from_end)
        a, b = a - value * get(work, BAND * j), b - value * get(work, BAND * j + 1)
        c, d = c - value * get(work, BAND * j + 2), d - value * get(work, BAND * j + 3)
    put(work, at, a)
    put(work, at + 1, b)
    put(work, at + 2, c)
    put(work, at + 3, d)


@subroutine
def factorise(pattern: Pattern, factor: Floats, work: Floats) -> Any:
    """Replace a matrix, laid out as a factor is, by its factor, and return that one's log determinant.

    ``work`` has `BAND` rows for each column, in which the band's updates gather. Chained columns make
    their updates together, since it is writing them that takes the time.
    """
    column_starts, rows, band_starts, columns, positions, chained = pattern
    diagonal, total, depth = len(rows), in_every_lane(0.0), 0
    for i in range(len(work)):
        put(work, i, 0.0)
    for band in range(len(band_starts) - 1):
        first, product = BAND * band, in_every_lane(1.0)
        for entry in range(band_starts[band], band_starts[band + 1]):
            j, stop = columns[entry], positions[entry]
            at, inverse = BAND * j, get(factor, diagonal + j)
            if j >= first:
                # Where rounding swamps a pivot, any positive one makes a valid map.
                pivot, least = inverse + get(work, at + j - first), 1e-14 * inverse + 1e-100
                root = np.sqrt(where(pivot > least, pivot, least))
                inverse, product = 1.0 / root, product * root
                put(factor, diagonal + j, inverse)
            while stop < column_starts[j + 1] and rows[stop] < first + BAND:
                own = at + rows[stop] - first
                value = (get(factor, stop) + get(work, own)) * inverse
                put(factor, stop, value)
                put(work, own, value)
                stop += 1
            depth += 1
            waits = chained[j] and j + 1 < first and depth < _LONGEST_CHAIN
            start = column_starts[j]
            for k in range(start, start + (rows[start] == j + 1) if waits else stop):
                _update(column_starts, factor, work, j + 1 - depth, j + 1, k, BAND * rows[k])
            if not waits:
                for i in range(BAND * (j + 1 - depth), BAND * (j + 1)):
                    put(work, i, 0.0)
                depth = 0
        total += log(product)
    return total


@subroutine
def solve_lower(pattern: Pattern, factor: Floats, x: Floats) -> None:
    """Replace x by L^-1 x."""
    starts, rows = pattern.column_starts, pattern.rows
    for j in range(len(starts) - 1):
        value = get(x, j) * get(factor, len(rows) + j)
        put(x, j, value)
        for k in range(starts[j], starts[j + 1]):
            put(x, rows[k], get(x, rows[k]) - get(factor, k) * value)


@subroutine
def solve_upper(pattern: Pattern, factor: Floats, x: Floats) -> None:
    """Replace x by L'^-1 x."""
    starts, rows = pattern.column_starts, pattern.rows
    for j in range(len(starts) - 2, -1, -1):
        value = get(x, j)
        for k in range(starts[j], starts[j + 1]):
            value -= get(factor, k) * get(x, rows[k])
        put(x, j, value * get(factor, len(rows) + j))


@kernel
def inverse_diagonal(lower: Compressed, pivots: Floats) -> Floats:
    """Return the diagonal of the inverse of L diag(pivots) L', by Takahashi's recursion.

    ``lower`` has the columns of L below its unit diagonal.
    """
    starts, rows, values = lower
    inverse, diagonal = np.empty(len(rows)), np.empty(len(pivots))
    place = np.empty(len(pivots), np.intp)
    for j in range(len(pivots)):
        place[j] = -1
    for j in range(len(pivots) - 1, -1, -1):
        for own in range(starts[j], starts[j + 1]):
            place[rows[own]] = own
            inverse[own] = -values[own] * diagonal[rows[own]]
        for own in range(starts[j], starts[j + 1]):
            k = rows[own]
            for entry in range(starts[k], starts[k + 1]):
                other = place[rows[entry]]
                if other >= 0:
                    inverse[other] -= values[own] * inverse[entry]
                    inverse[own] -= values[other] * inverse[entry]
        diagonal[j] = 1 / pivots[j]
        for own in range(starts[j], starts[j + 1]):
            diagonal[j] -= values[own] * inverse[own]
            place[rows[own]] = -1
    return diagonal
