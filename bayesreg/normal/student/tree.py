"""The likelihood of normal effects that are seen with t errors."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesreg.distributions.t_errors import USUAL_NODES, as_normals
from bayesreg.normal.hierarchy.moderation import Moderated
from bayesreg.normal.hierarchy.sums import Sums
from bayesreg.normal.hierarchy.tree import Tree
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.normal_means import given_error
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_AT_ONCE = 2**15
_FEW_GROUPS, _FEW_NODES = 60, 200
_LATTICE_STEP, _ROUGH = 0.1, 0.05
_MOST_STEPS, _LONG_STEPS = 200, 8


class StudentTree(Tree):
    """Groups of one row each, with ``moderated`` variances and t errors.

    Given tau, the likelihood of the coefficients is taken as normal about its maximum (Laplace's method).
    Its curvature is that of the ``normal`` tree, whose errors have the Fisher information of the t's.
    """

    moderated: Moderated

    def __init__(self, sums: Sums, moderated: Moderated, many_nodes: bool) -> None:
        super().__init__(sums, [], [len(sums)], many_nodes=False)
        self.moderated, self.df = moderated, moderated.df
        matched = replace(sums, variance=sums.variance * (self.df + 3) / (self.df + 1))
        self.normal = Tree(matched, [], self.sizes, many_nodes)

    def of(self, sums: Sums, many_nodes: bool) -> StudentTree:
        return StudentTree(sums, self.moderated, many_nodes)

    def factor(self, sigma: Floats, taus: Floats) -> tuple[Floats, Floats]:
        few = len(self.variance) <= _FEW_GROUPS
        solve = self._interpolated if few or len(taus) > _FEW_NODES else self._maxima
        factor, (coefficients, height) = self.normal.factor(sigma, taus)[0], solve(taus[:, 0])
        factor[:, :-1, -1], factor[:, -1, -1] = (factor[:, :-1, :-1] @ coefficients[..., None])[..., 0], 0
        return factor, height

    def _interpolated(self, tau: Floats) -> tuple[Floats, Floats]:
        """Interpolate `_maxima` from a lattice in asinh(tau), in which they are smooth and even.

        That makes many draws of tau cheap. And with few groups the likelihood may have several peaks in the
        coefficients, between which the search would jump: no quadrature could resolve that.
        """
        unit, offsets = np.sqrt(self.variance.min()), np.arange(-2, 4)
        position = np.minimum(np.nan_to_num(np.arcsinh(tau / unit)), 700) / _LATTICE_STEP
        whole, part = np.divmod(position, 1)
        lattice, at = np.unique(np.abs(whole[:, None] + offsets), return_inverse=True)
        coefficients, height = self._maxima(unit * np.sinh(lattice * _LATTICE_STEP))
        weights = np.column_stack(
            [np.prod([(part - k) / (j - k) for k in offsets if k != j], axis=0) for j in offsets]
        )
        at = at.reshape(weights.shape)
        # Across a change of peak a polynomial would overshoot, and coefficients in between fit nothing.
        rough = np.abs(np.diff(height[at], 5)[:, 0]) > _ROUGH * max(len(self.variance) / _FEW_GROUPS, 1)
        weights[rough] = np.maximum(1 - np.abs(part[rough, None] - offsets), 0)
        heights = np.vecdot(weights, height[at])
        weights[rough] = offsets == (height[at[rough, 3]] > height[at[rough, 2]])[:, None]
        return np.einsum("nj,njc->nc", weights, coefficients[at]), heights

    @cached_property
    def _least_absolute(self) -> Floats:
        """The coefficients with the least absolute standardised residuals, which an outlier hardly moves."""
        rows = self.sums.means[:, self.informed[0]] / np.sqrt(self.variance)
        unit, weights = np.maximum(np.abs(rows[:-1]).max(axis=1), 1e-300), np.ones(rows.shape[1])
        for _ in range(40):
            coefficients = np.linalg.lstsq((rows[:-1] * weights).T / unit, rows[-1] * weights)[0] / unit
            weights = np.maximum(np.abs(rows[-1] - coefficients @ rows[:-1]), 1) ** -0.5
        return floats(coefficients)

    def _maxima(self, tau: Floats) -> tuple[Floats, Floats]:
        """Return the best coefficients at each tau, and their log likelihood."""
        coefficients, height = self._local_maxima(tau)
        if len(self.variance) > _FEW_GROUPS:
            return coefficients, height
        others, rival = self._local_maxima(tau, self._least_absolute)
        return np.where((rival > height)[:, None], others, coefficients), np.fmax(rival, height)

    def _local_maxima(self, tau: Floats, start: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the peak nearest ``start``, which by default is the least-squares fit."""
        taus = tau[:, None]
        factor, height = self.normal.factor(np.ones(len(tau)), taus)
        (active,) = np.nonzero(np.isfinite(height) & np.diagonal(factor[:, :-1], 0, 1, 2).all(axis=1))
        coefficients, roots = np.zeros((len(taus), self.width - 1)), np.zeros(factor[:, :-1, :-1].shape)
        roots[active] = np.linalg.inv(factor[active, :-1, :-1])
        coefficients[active] = (roots[active] @ factor[active, :-1, -1:])[..., 0]
        if start is not None:
            coefficients[active] = start
        for count in range(_MOST_STEPS):
            if not len(active):
                break
            height[active], step, gain = self._step(
                coefficients[active], taus[active, 0], roots[active], count
            )
            coefficients[active] += step
            height[active] += gain
            # What a step misses is of third order, and far below the best height no digit matters.
            active = active[gain > 1e-8 + 1e-3 * np.maximum(np.nanmax(height) - height[active] - 100, 0)]
        return coefficients, height

    def _step(self, coefficients: Floats, tau: Floats, roots: Floats, count: int) -> tuple[Floats, ...]:
        """Return the log likelihood, Newton's step and the gain that it promises, at each node.

        Where the likelihood is not concave, the step is held to a multiple of EM's, which always gains.
        """
        rows = blocks(len(self.variance), max(_CELLS_AT_ONCE // (USUAL_NODES * len(tau)), 16))
        parts = in_threads(lambda at: self._sums(coefficients, tau, roots, at), rows)
        height, score, curvature, bound = (np.sum(values, axis=0) for values in zip(*parts, strict=True))
        white = np.linalg.inv(np.linalg.cholesky(bound))
        values, vectors = np.linalg.eigh(white @ curvature @ white.mT)
        axes, values = white.mT @ vectors, np.maximum(values, 0.25 if count < _LONG_STEPS else 0.55)
        pull = (score[:, None] @ axes)[:, 0]
        return height, (roots @ axes @ (pull / values)[..., None])[..., 0], np.sum(pull**2 / values, 1) / 2

    def _sums(self, coefficients: Floats, tau: Floats, roots: Floats, at: slice) -> tuple[Floats, ...]:
        """Return some rows' log likelihood, score, curvature and EM's curvature, in units of ``roots``."""
        groups = self.informed[0][at]
        means = self.sums.means[:, groups]
        gap = means[-1] - coefficients @ means[:-1]
        errors = as_normals(np.abs(gap).max(axis=0), self.variance[at], self.df[groups])
        weights, precision, log_density = given_error(
            gap, np.broadcast_to(tau[:, None] ** 2, gap.shape), *errors
        )
        weights *= precision
        mean, design = weights.sum(axis=0), roots.mT @ means[:-1]
        curvature = mean - gap**2 * (np.einsum("jmn,jmn->mn", weights, precision) - mean**2)
        return (
            log_density.sum(axis=1),
            floats(design @ (gap * mean)[..., None])[..., 0],
            *((design * diagonal[:, None]) @ design.mT for diagonal in (curvature, mean)),
        )
