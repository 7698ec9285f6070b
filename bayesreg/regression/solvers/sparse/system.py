"""A regression as sparse matrices, and the normal approximations of its coefficients and effects.

The variables x are the terms' effects, in their `elimination_order`, and then the coefficients. In that
order a Cholesky factor has no fill-in between nested terms.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesreg.regression.blocks import Block
from bayesreg.regression.density import Density
from bayesreg.regression.solvers.sparse.anchors import Anchors
from bayesreg.regression.solvers.sparse.pattern import by_rows, compressed, elimination_order, factor_pattern
from bayesreg.regression.terms.base import Sparse, diagonal
from bayesreg_kernels import cholesky, mixed
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.lanes import LANES, aligned
from bayesreg_kernels.mixed import DATA, LOG_BASE, NUISANCE, ONE
from bayesreg_kernels.special import HALF_LOG_2PI
from bayesreg_kernels.threads import blocks, in_threads

MOST_TILTS = 6
_AT_REST: tuple[Floats, Floats, int] = np.empty((0, 0, LANES)), np.empty((0, 0, LANES)), 0
_STRETCHED = (6, 40)  # the directions sought at first, and at most


class _Entries(NamedTuple):
    """A matrix in which each entry is one of the ``values`` times the ``setting`` at that position."""

    row: Ints
    column: Ints
    values: Floats
    setting: Ints


def _by_anchor(pseudo_rows: Floats, shares: Sparse) -> Iterator[Floats]:
    """Yield each anchor's part of the rows' weights and scores."""
    return (pseudo_rows * (shares @ unit) for unit in np.eye(shares.shape[1]))


class SparseSystem:
    """The kernels' view of a ``density``.

    Attributes
    ----------
    size : int
        The number of variables in x.
    places : ndarray
        Where in x each of the terms' variables lies.
    detached : list of int
        The terms that the factor takes to be independent of the rest, because they would fill it in. With
        ``whole`` there are none.
    whole_cost : float
        The multiplications that a factor without any detached term would take.
    """

    def __init__(self, density: Density, whole: bool = False) -> None:
        self.density, rows, terms = density, density.rows, density.terms
        count = density.size
        sizes = np.array([term.size for term in terms], dtype=np.intp)
        firsts, in_turn = np.cumsum(sizes) - sizes, elimination_order(terms)
        order = np.concatenate([sizes[:0], *(firsts[at] + terms[at].order for at in in_turn)])
        self.places, self.size = np.argsort(order), len(order) + count

        # Centring would fill in a column of mostly zeros, which is near enough to 0 as it is.
        centre = density.covariates.centre
        shift = np.where(np.count_nonzero(rows.columns, axis=1) * 2 < len(rows), 0.0, centre)
        self._to_point = np.eye(count) + np.outer(density.covariates.constant, centre - shift)
        self.design = _design(rows, self.places, shift)
        self._by_column = self.design.tocsc()

        # The settings end with the anchors' factors, those times each tilt's amount, the multipliers of the
        # terms' precisions, and the hyperparameters' coordinates.
        self.anchors = Anchors(density)
        self._first_multiplier = DATA + len(self.anchors) * (1 + MOST_TILTS)
        self._precision = effects = self._effects_precision(firsts)
        self.width = (
            self._first_multiplier + sum(len(term.structures) for term in terms) + len(density.hypers)
        )
        self._combinations = combinations = density.prior.matrix @ self._to_point
        precision, at = by_rows(effects.row, effects.column, effects.values, self.size)
        i, j = np.nonzero(combinations)
        self.model = mixed.Model(
            compressed(self.design),
            *_dense_part(self.design, rows, shift),
            np.ascontiguousarray(rows.data().T),
            precision,
            effects.setting[at].astype(np.uint32),
            by_rows(i, len(order) + j, combinations[i, j], count)[0],
            np.ascontiguousarray(density.prior.student_t.T),
        )
        self._constraints = self._centring(firsts)
        owner = np.append(in_turn.repeat(sizes[in_turn]), np.full(count, -1))
        detachable = [] if whole else np.argsort(-sizes, kind="stable")[1:].tolist()
        self.pattern, self.detached, self.whole_cost = factor_pattern(
            self._by_column, effects[:2], owner, detachable
        )
        self.entries = len(self.pattern.rows) + self.size
        self._corner = np.nonzero(np.abs(combinations.T) @ np.abs(combinations))
        self._matrix, self._order = self._assembly()
        self.state_rows = self.width + self.entries + self._constraints.size + 4 * self.size + 1

    @property
    def _kernels(self) -> mixed.Sampler:
        return mixed.sampler(self.density.family.formula)

    def _effects_precision(self, firsts: Ints) -> _Entries:
        """Return the terms' structures among x, each with a setting of its own."""
        parts = [
            (first, matrix.tocoo())
            for first, term in zip(firsts, self.density.terms, strict=True)
            for matrix in term.structures
        ]
        coordinates = [
            np.empty((2, 0), np.intp),
            *(first + np.array(matrix.coords) for first, matrix in parts),
        ]
        row, column = self.places[np.hstack(coordinates)]
        setting = self._first_multiplier + np.arange(len(parts)).repeat([matrix.nnz for _, matrix in parts])
        return _Entries(row, column, np.concatenate([[], *(matrix.data for _, matrix in parts)]), setting)

    def _whole_precision(self, weights: Floats) -> _Entries:
        """Return the prior precision of all of x, where the coefficients' priors have these ``weights``."""
        (i, j), first = self._corner, len(self.places)
        prior = (self._combinations.T * weights) @ self._combinations
        coefficients: list[Any] = [first + i, first + j, prior[i, j], np.full(len(i), ONE)]
        return _Entries._make(np.append(*pair) for pair in zip(self._precision, coefficients, strict=True))

    def _centring(self, firsts: Ints) -> Floats:
        """Return the unit vectors to which x must be orthogonal."""
        terms = zip(firsts, self.density.terms, strict=True)
        centred = [self.places[first + members] for first, term in terms for members in term.centred]
        constraints = np.zeros((len(centred), self.size))
        for constraint, members in zip(constraints, centred, strict=True):
            constraint[members] = len(members) ** -0.5
        return constraints

    def _assembly(self) -> tuple[cholesky.Compressed, Ints]:
        """Return the matrix that takes settings to the factor's entries, and the order of its values.

        Before that order they are the rows' part of each entry, and then the prior's lower triangle.
        """
        row, column, values, setting = self._whole_precision(np.ones(self.density.size))
        size, pattern, lower = self.size, self.pattern, row >= column
        keys = np.arange(size).repeat(np.diff(pattern.column_starts)) * size + pattern.rows
        position = np.where(row == column, len(keys) + row, np.searchsorted(keys, column * size + row))
        return by_rows(
            np.append(np.arange(self.entries), position[lower]),
            np.append(np.full(self.entries, DATA), setting[lower]),
            np.append(np.zeros(self.entries), values[lower]),
            self.entries,
        )

    def settings(self, points: Floats) -> Floats:
        """Return the points-by-settings numbers that the kernels need, ending with the ``points``."""
        density, settings = self.density, np.zeros((len(points), self.width))
        values = density.hypers.values(points)
        nuisance = density.nuisance(values)
        base = density.hypers.log_prior(points) + density.log_normaliser(nuisance)
        at = self._first_multiplier
        for multipliers, log_root in density.precisions(values):
            settings[:, at : (at := at + multipliers.shape[1])] = multipliers
            base += log_root
        settings[:, ONE], settings[:, NUISANCE], settings[:, at:] = 1, nuisance, points
        settings[:, DATA : DATA + len(self.anchors)] = self.anchors.factors(nuisance)
        settings[:, LOG_BASE] = (
            base + density.rows.constant + density.prior.log_peak + density.size * HALF_LOG_2PI
        )
        return settings

    def points(self, x: Floats) -> Floats:
        """Return the density's coordinates of the coefficients, from values of x along the last axis."""
        return floats(x[..., -self.density.size :] @ self._to_point.T)

    def start(self, coefficients: Floats) -> Floats:
        """Return the x that has no effects, and these coordinates of the coefficients."""
        return np.append(np.zeros(len(self.places)), np.linalg.solve(self._to_point, coefficients))

    def pseudo_rows(self, trace: Floats, centre: Floats) -> Floats:
        """Return the rows' weights and their scores at x = ``centre``, to suit the draws in a ``trace``.

        A row's weight is the slope of its score on its linear predictor: at a single point, its curvature.
        """
        moments = np.empty((len(self.model.data), 4))
        shares = compressed(self.anchors.shares(self.design, centre))

        def regress(rows: slice) -> None:
            self._kernels.regress(
                self.model, shares, trace, rows.start, moments=moments[rows], work=aligned(5)
            )

        in_threads(regress, blocks(len(moments), 2**14 // len(trace)))
        scores, curvature, variance, covariance = moments.T
        x = trace[:, self.width : -1]
        varies = (variance > 0) & np.any(x[0, :, 0] != x[-1, :, -1])
        weights = np.maximum(np.where(varies, -covariance / variance, curvature), 1e-9 * np.abs(curvature))
        return np.stack([weights, scores + weights * (self.design @ (x.mean(axis=(0, 2)) - centre))])

    def _squares(self, weights: Floats) -> Floats:
        return cholesky.weighted_squares(
            self.pattern, self.model.design, compressed(self._by_column), weights
        )

    def approximation(self, trace: Floats) -> mixed.Approximation:
        """Fit the normal approximation to the draws in a ``trace``, as `advance` writes it."""
        centre = trace[:, self.width : -1].mean(axis=(0, 2))
        pseudo_rows, shares = self.pseudo_rows(trace, centre), self.anchors.shares(self.design, centre)
        parts = _by_anchor(pseudo_rows, shares)
        weights, scores = next(parts)
        coefficients = trace[:, -1 - self.density.size : -1].mT.reshape(-1, self.density.size)
        prior_weights, prior_gradient = self.density.prior.linearised(self.points(coefficients))
        prior = self._whole_precision(prior_weights)
        values = np.append(self._squares(weights), prior.values[prior.row >= prior.column])[self._order]
        row, column, structure, setting = self._precision
        pulls = np.bincount(row * self.width + setting, structure * centre[column], self.size * self.width)
        gradient = -floats(pulls).reshape(self.size, self.width)
        gradient[:, DATA] = scores @ self.design
        gradient[len(self.places) :, ONE] = prior_gradient @ self._to_point
        i, j = np.nonzero(gradient)
        found = mixed.Approximation(
            self.pattern,
            (*self._matrix[:2], values),
            by_rows(i, j, gradient[i, j], self.size)[0],
            centre,
            self._constraints,
            np.empty((0, self.size)),
            np.empty(0),
        )
        found = self._added(found, parts, DATA + 1)
        if not self.detached:
            return found
        settings = trace[-1, : self.width].mean(axis=1)
        weights = pseudo_rows[0] * (shares @ settings[DATA : DATA + len(self.anchors)])
        return self._stretched(found, weights, prior, settings)

    def tilted(self, base: mixed.Approximation, tilts: Floats, in_full: bool = False) -> mixed.Approximation:
        """Add changes of `pseudo_rows` to an approximation: each times its amount, or one ``in_full``."""
        shares = self.anchors.shares(self.design, base.centre)
        parts = (part for tilt in tilts for part in _by_anchor(tilt, shares))
        return self._added(base, parts, DATA if in_full else DATA + len(self.anchors))

    def _added(self, base: mixed.Approximation, parts: Iterable[Floats], first: int) -> mixed.Approximation:
        """Add rows' weights and scores, each part times a setting from the ``first`` on."""
        held = [
            (setting, self._squares(weights), scores @ self.design)
            for setting, (weights, scores) in enumerate(parts, first)
            if weights.any() or scores.any()
        ]
        if not held:
            return base
        added_settings, squares, gradients = map(np.array, zip(*held, strict=True))

        def added(matrix: cholesky.Compressed, columns: Floats) -> cholesky.Compressed:
            (starts, settings, values), (part, row) = matrix, np.nonzero(columns)
            rows = np.append(np.arange(len(starts) - 1).repeat(np.diff(starts)), row)
            values = np.append(values, columns[part, row])
            return by_rows(rows, np.append(settings, added_settings[part]), values, len(starts) - 1)[0]

        return base._replace(matrix=added(base.matrix, squares), gradient=added(base.gradient, gradients))

    def _stretched(
        self, found: mixed.Approximation, weights: Floats, prior: _Entries, settings: Floats
    ) -> mixed.Approximation:
        """Widen the directions in which detached terms trade off with the others, which the factor misses."""
        from scipy.sparse.linalg import LinearOperator, eigsh, splu

        size, pattern, (row, column, values, setting) = self.size, self.pattern, prior
        factor = self.prepared(found, settings[None])[1][self.width : self.width + self.entries, 0]
        lower = sparse.csc_array((factor[:-size], pattern.rows, pattern.column_starts), shape=(size, size))
        inverse_root = factor[-size:]
        unit_lower = (lower @ diagonal(inverse_root) + diagonal(np.ones(size))).tocsc()
        solve: Any = splu(unit_lower, "NATURAL", diag_pivot_thresh=0).solve
        precision = sparse.csr_array((values * settings[setting], (row, column)), shape=(size, size))
        precision = precision + self._by_column.T @ (diagonal(weights) @ self.design)

        def shortfall(y: Floats) -> Floats:
            """Multiply by the identity less the whitened precision."""
            x = solve(inverse_root * y, "T")
            return floats(y - inverse_root * solve(precision @ x))

        operator = LinearOperator((size, size), matvec=shortfall, dtype=np.float64)
        for count in _STRETCHED:
            shortfalls, directions = eigsh(
                operator, min(count, size - 2), which="LA", tol=0.03, v0=np.ones(size)
            )
            if not (wide := shortfalls > 0.3).all():
                break
        gains = np.maximum(1 - shortfalls[wide], 1e-8) ** -0.5 - 1
        return found._replace(stretch=np.ascontiguousarray(directions.T[wide]), gains=gains)

    def new_trace(self, *shape: int) -> Floats:
        """Return room for the settings, x and log weights of so many iterations."""
        return np.empty((*shape, self.width + self.size + 1, LANES))

    def prepared(
        self, approximation: mixed.Approximation, settings: Floats, z: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return the trace at each of some ``settings``, a lane apiece, and the last state.

        ``z`` is sets of lanes. Without it z is 0, where the log weight is Laplace's approximation to the
        hyperparameters' log density. For the normal family that is exact, and x is the conditional mean.
        """
        count = -(-len(settings) // LANES)
        padded = np.resize(settings, (count, 1, LANES, self.width)).transpose(0, 1, 3, 2)
        state, spare = aligned(self.state_rows), aligned(self.state_rows)
        trace, always = self.new_trace(count), np.full((count, 2, LANES), np.inf)
        trajectories = _AT_REST
        if z is not None:  # a quarter turn without kicks puts the momentum in the place of z
            trajectories = z, np.tile([[0.0], [0.0], [1.0]], (count, 1, LANES)), 1
        self.advance(approximation, state, spare, padded, always, trace, None, trajectories)
        return trace, state

    def step_in_scores(self, approximation: mixed.Approximation, state: Floats, step: Floats) -> Floats:
        """Return the change of z that makes this ``step`` of x, in each lane of a ``state``."""
        (starts, rows), factor = self.pattern[:2], state[self.width : self.width + self.entries]
        by_column = sparse.csr_array(
            (np.ones(len(rows)), np.arange(len(rows)), starts), (self.size, len(rows))
        )
        y = by_column @ (factor[: len(rows)] * step[rows]) + step / factor[len(rows) :]
        directions, gains = approximation.stretch, approximation.gains[:, None]
        return floats(y - directions.T @ (gains / (1 + gains) * (directions @ y)))

    def trace_at(self, approximation: mixed.Approximation, settings: Floats, z: Floats) -> Floats:
        """Return the trace of sets of lanes of ``z``, all at the same ``settings``."""
        trace = self.new_trace(len(z))
        state, turns = self.prepared(approximation, settings[None])[1], np.zeros((len(z), 3, LANES))
        turns[:, 2], no_moves = 1, np.empty((len(z), 0, 0, LANES))
        always = np.full((len(z), 1, LANES), np.inf)
        self.advance(approximation, state, aligned(len(state)), no_moves, always, trace, None, (z, turns, 1))
        return trace

    def advance(
        self,
        approximation: mixed.Approximation,
        state: Floats,
        spare: Floats,
        proposals: Floats,
        slack: Floats,
        trace: Floats,
        powers: Floats | None = None,
        trajectories: tuple[Floats, Floats, int] = _AT_REST,
    ) -> Floats:
        """Run the kernel of that name, and return its tallies."""
        (momenta, steps, leapfrogs), tallies = trajectories, aligned(3)
        self._kernels.advance(
            self.model,
            approximation,
            proposals,
            momenta,
            steps,
            slack,
            np.ones(len(trace)) if powers is None else powers,
            leapfrogs,
            state=state,
            spare=spare,
            work=aligned(mixed.workspace_rows(self.size)),
            trace=trace,
            tallies=tallies,
        )
        return floats(tallies.sum(axis=1))


def _design(rows: Block, places: Ints, shift: Floats) -> Sparse:
    """Return the rows by the variables, with each row's entries in order."""
    effects = sparse.csr_array((len(rows), 0)) if rows.effects is None else rows.effects
    moved = sparse.csr_array(
        (effects.data, np.take(places, effects.indices), effects.indptr), shape=effects.shape
    )
    fixed = [sparse.csr_array(rows.columns[:, at].T - shift) for at in blocks(len(rows), 2**22 // len(shift))]
    design: Sparse = sparse.hstack(
        [moved, fixed[0] if len(fixed) == 1 else sparse.vstack(fixed)], format="csr"
    )
    design.sort_indices()
    return design


def _dense_part(design: Sparse, rows: Block, shift: Floats) -> tuple[Floats, cholesky.Indices]:
    """Return the coefficients' columns unless they are mostly zeros, and where each row's others end."""
    dense, ends = np.ascontiguousarray(rows.columns.T - shift), compressed(design)[0][1:]
    counts = np.count_nonzero(dense, axis=1).astype(ends.dtype)
    return (dense, ends - counts) if 3 * counts.sum() >= dense.size else (np.empty((len(rows), 0)), ends)
