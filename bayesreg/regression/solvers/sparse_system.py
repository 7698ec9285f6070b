"""A mixed model as sparse matrices, and the normal approximations of its coefficients and effects.

The variables x are the terms' effects, the largest term first, and then the coefficients. In that order
a Cholesky factor has no fill-in between nested terms.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bayesreg.errors import DataError
from bayesreg.regression.blocks import Block
from bayesreg.regression.density import Density
from bayesreg.regression.terms.base import Sparse, diagonal
from bayesreg_kernels import cholesky, mixed
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.lanes import LANES, aligned
from bayesreg_kernels.mixed import DATA, FIRST_MULTIPLIER, LOG_BASE, NUISANCE, ONE
from bayesreg_kernels.special import HALF_LOG_2PI
from bayesreg_kernels.threads import blocks, in_threads

#: The most entries in a Cholesky factor, of which the chains hold 64 copies (2 GB).
MOST_ENTRIES = 4_000_000
_STRETCHED = 40


def _compressed(matrix: Any) -> cholesky.Compressed:
    return (
        matrix.indptr.astype(np.int32, copy=False),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data,
    )


def _by_rows(rows: Ints, columns: Ints, values: Floats, count: int) -> tuple[cholesky.Compressed, Ints]:
    """Return these entries as a matrix of ``count`` rows, which keeps repeats apart, and their order in it."""
    order = np.argsort(rows, kind="stable")
    starts = np.append(0, np.cumsum(np.bincount(rows, minlength=count)))
    return (starts.astype(np.int32), columns[order].astype(np.int32), values[order]), order


class SparseSystem:
    """The kernels' view of a ``density`` that has random terms.

    Attributes
    ----------
    size : int
        The number of variables in x.
    places : ndarray
        Where in x each of the terms' variables lies.
    detached : list of int
        The terms that the factor takes to be independent of the rest, because they would fill it in.
    """

    def __init__(self, density: Density) -> None:
        self.density, rows, terms = density, density.rows, density.terms
        count = density.size
        sizes = np.array([term.size for term in terms], dtype=np.intp)
        firsts, by_size = np.cumsum(sizes) - sizes, np.argsort(-sizes, kind="stable")
        order = np.concatenate([firsts[at] + terms[at].order for at in by_size])
        self.places, self.size = np.argsort(order), len(order) + count
        self._owner = np.append(by_size.repeat(sizes[by_size]), np.full(count, -1))

        # Centring would fill in a column of mostly zeros, which is near enough to 0 as it is.
        centre = density.covariates.centre
        shift = np.where(np.count_nonzero(rows.columns, axis=1) * 2 < len(rows), 0.0, centre)
        self._to_point = np.eye(count) + np.outer(density.covariates.constant, centre - shift)
        self.design = _design(rows, self.places, shift)
        self._by_column = self.design.tocsc()
        self._typical = float(rows.outcome.mean()) if len(rows) else 0.0

        parts = [(firsts[at], matrix.tocoo()) for at, term in enumerate(terms) for matrix in term.structures]
        row, column = (
            np.concatenate([self.places[first + m.coords[side]] for first, m in parts]) for side in (0, 1)
        )
        values = np.concatenate([matrix.data for _, matrix in parts])
        setting = FIRST_MULTIPLIER + np.arange(len(parts)).repeat([matrix.nnz for _, matrix in parts])
        self._precision = row, column, values, setting
        self.width = FIRST_MULTIPLIER + len(parts) + len(density.hypers)
        self._combinations = density.prior.matrix @ self._to_point
        precision, at = _by_rows(row, column, values, self.size)
        i, j = np.nonzero(self._combinations)
        self.model = mixed.Model(
            _compressed(self.design),
            np.ascontiguousarray(rows.data().T),
            precision,
            setting[at],
            _by_rows(i, len(order) + j, self._combinations[i, j], count)[0],
            np.ascontiguousarray(density.prior.student_t.T),
        )
        centred = [self.places[firsts[at] + one] for at, term in enumerate(terms) for one in term.centred]
        if len(centred) * self.size > MOST_ENTRIES:
            raise DataError(
                f"The map has {len(centred):,} separate parts, and with {self.size:,} effects the limit is "
                f"{MOST_ENTRIES // self.size:,}. Join the small parts to their nearest neighbours."
            )
        self._constraints = np.zeros((len(centred), self.size))
        for constraint, members in zip(self._constraints, centred, strict=True):
            constraint[members] = len(members) ** -0.5
        self.detached: list[int] = []
        self.pattern = self._pattern(by_size[1:].tolist())
        self.entries = len(self.pattern.rows) + self.size
        self._matrix, self._data_entries = self._assembly()
        self.state_rows = self.width + self.entries + self._constraints.size + 4 * self.size + 1

    @property
    def _kernels(self) -> mixed.Sampler:
        return mixed.sampler(self.density.family.formula)

    def _pattern(self, detachable: list[int]) -> cholesky.Pattern:
        """Return the factor's pattern, having detached large terms until it costs little beside the rows."""
        size, first = self.size, self.size - self.density.size
        effects, columns = self._by_column[:, :first], self._by_column[:, first:]
        dense = np.diff(columns.indptr) > self.design.shape[0] / 4  # such a column meets nearly every level
        rest = np.append(np.arange(first), first + np.flatnonzero(~dense))
        marks = abs(self._by_column[:, rest])
        meetings = (marks.T @ marks).tocoo()
        full, corner = first + np.flatnonzero(dense), np.tril_indices(size - first)
        ends = [
            np.concatenate(
                [rest[meetings.coords[0]], self._precision[0], full.repeat(first), first + corner[0]]
            ),
            np.concatenate(
                [
                    rest[meetings.coords[1]],
                    self._precision[1],
                    np.tile(np.arange(first), len(full)),
                    first + corner[1],
                ]
            ),
        ]
        row, column = (end[ends[0] > ends[1]] for end in ends)
        budget = 8 * (15 * effects.shape[0] + 2 * self.design.nnz) + 3e6
        while True:
            starts, columns, _ = _by_rows(row, column, floats(row), size)[0]
            starts, found = cholesky.fill_in(starts, columns, min(MOST_ENTRIES, size * size // 2 + 1))
            counts = np.bincount(found, minlength=size)
            fits = len(found) < MOST_ENTRIES
            if fits and (counts @ counts / 2 <= budget or not detachable):
                break
            if not detachable:
                raise DataError(
                    f"{size - self.density.size:,} effects with {self.density.size} coefficients need a factor "
                    f"past the limit of {MOST_ENTRIES:,} entries. Give a category that has many levels as a "
                    "term (1 | g), or use fewer covariates."
                )
            self.detached.append(term := detachable.pop(0))
            together = (self._owner[row] == term) == (self._owner[column] == term)
            row, column = row[together], column[together]
        by_row = sparse.csr_array((np.ones(len(found)), found, starts), shape=(size, size)).sorted_indices()
        by_row.data = floats(np.arange(len(found)))
        by_column = by_row.tocsc()
        indices = (
            by_column.indptr,
            by_column.indices,
            by_row.indptr,
            by_row.indices,
            np.argsort(by_column.data),
        )
        return cholesky.Pattern(*(array.astype(np.int32) for array in indices))

    def _assembly(self) -> tuple[cholesky.Compressed, Ints]:
        """Return the matrix that takes settings to the factor's entries, and where the rows' part goes in it."""
        size, first, pattern = self.size, self.size - self.density.size, self.pattern
        _, precision, inverse_df = self.density.prior.student_t
        prior = (
            self._combinations.T * (precision * (1 + inverse_df) / (1 + 3 * inverse_df))
        ) @ self._combinations
        i, j = np.nonzero(prior)
        row, column, values, setting = (
            np.concatenate(pair)
            for pair in zip(
                self._precision, (first + i, first + j, prior[i, j], np.full(len(i), ONE)), strict=True
            )
        )
        keys = np.arange(size).repeat(np.diff(pattern.column_starts)) * size + pattern.rows
        position = np.where(row == column, len(keys) + row, np.searchsorted(keys, column * size + row))
        lower, every = row >= column, np.arange(self.entries)
        matrix, order = _by_rows(
            np.append(every, position[lower]),
            np.append(np.full(self.entries, DATA), setting[lower]),
            np.append(np.zeros(self.entries), values[lower]),
            self.entries,
        )
        return matrix, np.flatnonzero(order < self.entries)

    def settings(self, points: Floats) -> Floats:
        """Return the points-by-settings numbers that the kernels need, ending with the ``points`` themselves."""
        density, settings = self.density, np.empty((len(points), self.width))
        values = density.hypers.values(points)
        nuisance = density.nuisance(values)
        base = density.hypers.log_prior(points) + density.log_normaliser(nuisance)
        at = FIRST_MULTIPLIER
        for term, own in zip(density.terms, density.by_term(values), strict=True):
            multipliers, log_root = term.precision(own)
            settings[:, at : (at := at + multipliers.shape[1])] = multipliers
            base += log_root
        settings[:, ONE], settings[:, NUISANCE], settings[:, at:] = 1, nuisance, points
        settings[:, DATA] = density.family.information(nuisance, self._typical)
        settings[:, LOG_BASE] = (
            base + density.rows.constant + density.prior.log_peak + density.size * HALF_LOG_2PI
        )
        return settings

    def points(self, x: Floats) -> Floats:
        """Return the density's coordinates of the coefficients, from values of x along the last axis."""
        return x[..., -self.density.size :] @ self._to_point.T

    def start(self, coefficients: Floats) -> Floats:
        """Return the x that has no effects, and these coordinates of the coefficients."""
        return np.append(np.zeros(len(self.places)), np.linalg.solve(self._to_point, coefficients))

    def approximation(self, trace: Floats) -> mixed.Approximation:
        """Fit the normal approximation to the draws in a ``trace``, as `advance` writes it.

        Each row's weight is the slope of its score on its linear predictor: at a single point, its curvature.
        """
        moments = np.empty((len(self.model.data), 4))

        def regress(rows: slice) -> None:
            self._kernels.regress(self.model, trace, rows.start, moments=moments[rows], work=aligned(5))

        in_threads(regress, blocks(len(moments), 2**14 // len(trace)))
        scores, curvature, variance, covariance = moments.T
        varies = (variance > 0) & np.any(trace[0, self.width : -1, 0] != trace[-1, self.width : -1, -1])
        weights = np.maximum(np.where(varies, -covariance / variance, curvature), 1e-9 * np.abs(curvature))
        values = self._matrix[2].copy()
        values[self._data_entries] = cholesky.weighted_squares(
            self.pattern, self.model.design, _compressed(self._by_column), weights
        )
        centre = trace[:, self.width : -1].mean(axis=(0, 2))
        row, column, structure, setting = self._precision
        gradient = -np.bincount(
            row * self.width + setting, structure * centre[column], self.size * self.width
        )
        gradient = gradient.reshape(self.size, self.width)
        gradient[:, DATA] = scores @ self.design
        gradient[len(self.places) :, ONE] = (
            self.density.prior.gradient(self.points(centre[None]))[1][0] @ self._to_point
        )
        i, j = np.nonzero(gradient)
        found = mixed.Approximation(
            self.pattern,
            (*self._matrix[:2], values),
            _by_rows(i, j, gradient[i, j], self.size)[0],
            centre,
            self._constraints,
            np.empty((0, self.size)),
            np.empty(0),
        )
        return (
            self._stretched(found, weights, trace[-1, : self.width].mean(axis=1)) if self.detached else found
        )

    def _stretched(
        self, found: mixed.Approximation, weights: Floats, settings: Floats
    ) -> mixed.Approximation:
        """Widen the directions in which detached terms trade off with the others, which the factor misses."""
        from scipy.sparse.linalg import LinearOperator, eigsh, spsolve_triangular

        state, size = self.prepared(found, settings[None])[1], self.size
        entries = state[self.width : self.width + self.entries, 0]
        lower = sparse.csc_array(
            (entries[:-size], self.pattern.rows, self.pattern.column_starts), shape=(size, size)
        )
        inverse_root = entries[-size:]
        lower = (lower @ diagonal(inverse_root) + diagonal(np.ones(size))).tocsc()
        starts, columns, values = found.matrix
        held = sparse.csr_array((values, columns, starts), shape=(self.entries, self.width)) @ settings
        kept = sparse.csc_array(
            (held[:-size], self.pattern.rows, self.pattern.column_starts), shape=(size, size)
        )
        data = sparse.csc_array(
            (values[self._data_entries[:-size]], kept.indices, kept.indptr), shape=(size, size)
        )
        prior, prior_diagonal = (
            kept - settings[DATA] * data,
            held[-size:] - settings[DATA] * values[self._data_entries[-size:]],
        )
        options: dict[str, Any] = {"unit_diagonal": True}

        def whitened_precision(y: Floats) -> Floats:
            x = spsolve_triangular(lower.T, inverse_root * y, lower=False, **options)
            product = (settings[DATA] * weights * (self.design @ x)) @ self.design
            product += prior @ x + x @ prior + prior_diagonal * x
            return floats(inverse_root * spsolve_triangular(lower, product, **options))

        operator = LinearOperator((size, size), matvec=lambda y: y - whitened_precision(y), dtype=np.float64)
        shortfalls, directions = eigsh(
            operator, min(_STRETCHED, size - 2), which="LA", tol=0.02, v0=np.ones(size)
        )
        wide = shortfalls > 0.3
        gains = np.maximum(1 - shortfalls[wide], 1e-8) ** -0.5 - 1
        return found._replace(stretch=np.ascontiguousarray(directions.T[wide]), gains=gains)

    def prepared(self, approximation: mixed.Approximation, settings: Floats) -> tuple[Floats, Floats]:
        """Return the trace at z = 0 for each of some ``settings``, a lane apiece, and the last state.

        There the log weight is Laplace's approximation to the hyperparameters' log density. For the
        normal family it is exact, and x is the conditional mean.
        """
        count = -(-len(settings) // LANES)
        padded = np.resize(settings, (count, 1, LANES, self.width)).transpose(0, 1, 3, 2)
        state, trace = aligned(self.state_rows), np.empty((count, self.width + self.size + 1, LANES))
        self.advance(
            approximation, state, aligned(self.state_rows), padded, np.full((count, 1, LANES), np.inf), trace
        )
        return trace, state

    def advance(
        self,
        approximation: mixed.Approximation,
        state: Floats,
        spare: Floats,
        proposals: Floats,
        slack: Floats,
        trace: Floats,
        powers: Floats | None = None,
        trajectories: tuple[Floats, Floats, int] = (np.empty((0, 0, LANES)), np.empty((0, 0, LANES)), 0),
    ) -> Floats:
        """Run the kernel of that name, and return its tallies."""
        (momenta, steps, leaps), tallies = trajectories, aligned(3)
        self._kernels.advance(
            self.model,
            approximation,
            proposals,
            momenta,
            steps,
            slack,
            np.ones(len(trace)) if powers is None else powers,
            leaps,
            state=state,
            spare=spare,
            work=aligned(mixed.workspace_rows(self.size)),
            trace=trace,
            tallies=tallies,
        )
        return floats(tallies.sum(axis=1))


def _design(rows: Block, places: Sequence[int] | Ints, shift: Floats) -> Sparse:
    """Return the rows by the variables, with each row's entries in order."""
    assert rows.effects is not None
    effects = rows.effects
    moved = sparse.csr_array(
        (effects.data, np.take(places, effects.indices), effects.indptr), shape=effects.shape
    )
    fixed = [sparse.csr_array(rows.columns[:, at].T - shift) for at in blocks(len(rows), 2**22 // len(shift))]
    design = sparse.hstack([moved, fixed[0] if len(fixed) == 1 else sparse.vstack(fixed)], format="csr")
    design.sort_indices()
    return design
