"""The likelihood of normal effects that are seen with t errors."""

from dataclasses import replace

import numpy as np

from bayesreg.normal.hierarchy.moderation import Moderated
from bayesreg.normal.hierarchy.sums import Sums
from bayesreg.normal.hierarchy.tree import Tree
from bayesreg.normal.t_errors import USUAL_NODES, as_normals, given_error
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_AT_ONCE = 2**15
_MOST_STEPS, _BOLD_STEPS = 200, 8


class StudentTree(Tree):
    """Groups of one row each, with ``moderated`` variances and t errors.

    Given tau, the likelihood of the coefficients is taken as normal about its maximum (Laplace's method).
    Its curvature is that of the ``normal`` tree, whose errors have the Fisher information of the t's.
    """

    moderated: Moderated

    def __init__(self, sums: Sums, moderated: Moderated, condensed: bool) -> None:
        super().__init__(sums, [], [len(sums)], condensed=False)
        self.moderated, self.df = moderated, moderated.df
        matched = replace(sums, variance=sums.variance * (self.df + 3) / (self.df + 1))
        self.normal = Tree(matched, [], self.sizes, condensed)

    def of(self, sums: Sums, condensed: bool) -> "StudentTree":
        return StudentTree(sums, self.moderated, condensed)

    def factor(self, sigma: Floats, taus: Floats) -> tuple[Floats, Floats]:
        factor, height = self.normal.factor(sigma, taus)
        (active,) = np.nonzero(np.isfinite(height) & np.diagonal(factor[:, :-1], 0, 1, 2).all(axis=1))
        coefficients, roots = np.zeros((len(taus), self.width - 1)), np.zeros(factor[:, :-1, :-1].shape)
        roots[active] = np.linalg.inv(factor[active, :-1, :-1])
        coefficients[active] = (roots[active] @ factor[active, :-1, -1:])[..., 0]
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
        factor[:, :-1, -1], factor[:, -1, -1] = (factor[:, :-1, :-1] @ coefficients[..., None])[..., 0], 0
        return factor, height

    def _step(self, coefficients: Floats, tau: Floats, roots: Floats, count: int) -> tuple[Floats, ...]:
        """Return the log likelihood, Newton's step and the gain that it promises, at each node.

        Where the likelihood is not concave, the step is held to a multiple of EM's, which always gains.
        """
        rows = blocks(len(self.variance), max(_CELLS_AT_ONCE // (USUAL_NODES * len(tau)), 16))
        parts = in_threads(lambda at: self._sums(coefficients, tau, roots, at), rows)
        height, score, curvature, bound = (np.sum(values, axis=0) for values in zip(*parts, strict=True))
        white = np.linalg.inv(np.linalg.cholesky(bound))
        values, vectors = np.linalg.eigh(white @ curvature @ white.mT)
        axes, values = white.mT @ vectors, np.maximum(values, 0.25 if count < _BOLD_STEPS else 0.55)
        pull = (score[:, None] @ axes)[:, 0]
        return height, (roots @ axes @ (pull / values)[..., None])[..., 0], np.sum(pull**2 / values, 1) / 2

    def _sums(self, coefficients: Floats, tau: Floats, roots: Floats, at: slice) -> tuple[Floats, ...]:
        """Return some rows' log likelihood, score, curvature and EM's curvature, in units of ``roots``."""
        groups = self.informed[0][at]
        means = self.sums.means[:, groups]
        gap = means[-1] - coefficients @ means[:-1]
        log_weights, variances = as_normals(np.abs(gap).max(axis=0), self.variance[at], self.df[groups])
        weights, precision, log_density = given_error(
            gap, tau[:, None] ** 2, log_weights[:, None], variances[:, None]
        )
        weights *= precision
        mean, design = weights.sum(axis=0), roots.mT @ means[:-1]
        curvature = mean - gap**2 * (np.einsum("jmn,jmn->mn", weights, precision) - mean**2)
        return (
            log_density.sum(axis=1),
            floats(design @ (gap * mean)[..., None])[..., 0],
            *((design * diagonal[:, None]) @ design.mT for diagonal in (curvature, mean)),
        )
