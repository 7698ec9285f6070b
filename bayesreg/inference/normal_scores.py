"""Coordinates in which each parameter of a skewed or bounded posterior is about a standard normal."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesreg.inference.mode import LogDensity, Mode
from bayesreg_kernels.arrays import Floats, floats

#: Where a density is read along each axis, in sds from its mode.
_OFFSETS = 1.5 * np.sinh(np.linspace(-3.3, 3.3, 32))
_LEAST_TAIL = 1e-6
_FARTHEST = 60.0  # from the mode, in the density's own coordinates


@dataclass(frozen=True)
class NormalScores:
    """For each coordinate, a broken line through some ``knots`` and their normal ``scores``."""

    knots: list[Floats]
    scores: list[Floats]

    @staticmethod
    def around(log_density: LogDensity, mode: Mode) -> NormalScores:
        """Take each marginal to be about the greatest density that the other coordinates can give.

        They are tried at the mode, and where the normal approximation expects them.
        """
        size = len(mode.point)
        directions = np.stack([np.diag(mode.sd), mode.covariance / mode.sd[:, None]])
        points = (mode.point + _OFFSETS[:, None] * directions[:, :, None]).reshape(
            2 * size * len(_OFFSETS), size
        )
        offsets = mode.sd[:, None] * _OFFSETS
        heights = np.fmax(*log_density(points).reshape(2, *offsets.shape)) if size else offsets
        heights = np.fmax(heights - np.fmax.reduce(heights, axis=1, keepdims=True), -60)
        masses = np.diff(offsets) * np.exp(heights[:, :-1]) * special.exprel(np.diff(heights))
        below = np.cumsum(masses, axis=1)[:, :-1] / masses.sum(axis=1, keepdims=True)
        knots, scores = [], []
        for middle, offset, chance in zip(mode.point, offsets[:, 1:-1], below, strict=True):
            kept = np.minimum(np.diff(chance, prepend=0), 1 - chance) > _LEAST_TAIL
            x, u = (offset[kept], special.ndtri(chance[kept])) if kept.sum() > 2 else (offset, _OFFSETS[1:-1])
            first, last = (np.diff(u) / np.diff(x))[[0, -1]]
            knots.append(middle + np.r_[x[0] - _FARTHEST, x, x[-1] + _FARTHEST])
            scores.append(np.r_[u[0] - _FARTHEST * first, u, u[-1] + _FARTHEST * last])
        return NormalScores(knots, scores)

    def of(self, points: Floats) -> Floats:
        """Return the points' scores."""
        columns = [np.interp(*line) for line in zip(points.T, self.knots, self.scores, strict=True)]
        return floats(columns).reshape(points.T.shape).T

    def points(self, u: Floats) -> tuple[Floats, Floats]:
        """Invert `of`, and give the log Jacobian, which is minus infinity out of range."""
        points, log_slope = np.empty(u.shape), np.zeros(len(u))
        for target, column, knots, scores in zip(points.T, u.T, self.knots, self.scores, strict=True):
            target[:] = np.interp(column, scores, knots)
            slopes = np.concatenate([[-np.inf], np.log(np.diff(knots) / np.diff(scores)), [-np.inf]])
            log_slope += slopes[np.searchsorted(scores, column)]
        return points, log_slope
