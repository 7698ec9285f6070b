"""Coordinates in which the walls of a two-dimensional posterior lie along a grid's edges.

Separation under a wide prior leaves a wedge whose sides are thousands of times sharper than it is
wide. No even grid resolves an oblique wall. So each slice across the wedge gets its own range, and
a logistic map crowds the nodes toward both ends of it.
"""

import numpy as np
from scipy import special

from bayesreg.distributions.scales import LOGIT
from bayesreg.inference.mode import LogDensity
from bayesreg_kernels.arrays import Floats, floats

_DEPTH = 40.0  # a slice ends where its log density has fallen this far
_LADDER = np.sinh(np.linspace(-30, 30, 61))
_SECTIONS = np.linspace(0, 1, 9)
_NORMAL_WIDTHS = 2.0


def wall_distance(log_density: LogDensity) -> float | None:
    """Return how near the origin a density in standard coordinates falls to almost 0, if within three sds."""
    angles, radii = np.arange(12) * np.pi / 6, 3 * 0.5 ** np.arange(30)
    around = np.column_stack([np.cos(angles), np.sin(angles)])
    heights = log_density(np.vstack([np.zeros(2), 3 * around]))
    if heights[1:].min() > heights[0] - 3 * _DEPTH:
        return None
    plunged = log_density(radii[:, None] * around[heights[1:].argmin()]) < heights[0] - _DEPTH
    return float(radii[plunged].min())


class Sliced:
    """A density of (x, y) as one of (x, v), where v runs along the whole range of y at that x."""

    def __init__(self, log_density: LogDensity) -> None:
        self._log_density = log_density
        self._ranges: dict[float, tuple[float, float]] = {}

    def _heights(self, x: Floats, y: Floats) -> Floats:
        points = np.column_stack([np.repeat(x, y.shape[1]), y.ravel()])
        return np.nan_to_num(self._log_density(points), nan=-np.inf).reshape(y.shape)

    def _find_ranges(self, x: Floats) -> Floats:
        """Close in on each slice's peak, and then on where it has fallen by `_DEPTH` on either side."""
        rows, y = np.arange(len(x)), np.tile(_LADDER, (len(x), 1))
        for _ in range(16):
            heights = self._heights(x, y)
            best = np.clip(heights.argmax(axis=1), 1, y.shape[1] - 2)
            peak, floor = y[rows, best], heights[rows, best] - _DEPTH
            y = y[rows, best - 1, None] + (y[rows, best + 1] - y[rows, best - 1])[:, None] * _SECTIONS
        ends = []
        for side in (-1, 1):
            near, far = np.full(len(x), -30.0), np.full(len(x), 30.0)  # logs of the distance from the peak
            for _ in range(11):
                tried = near[:, None] + (far - near)[:, None] * _SECTIONS
                held = self._heights(x, peak[:, None] + side * np.exp(tried[:, 1:-1])) > floor[:, None]
                near, far = tried[rows, held.sum(axis=1)], tried[rows, held.sum(axis=1) + 1]
            ends.append(peak + side * np.exp(far))
        return np.column_stack(ends)

    def _range(self, x: Floats) -> Floats:
        distinct, repeats = np.unique(x, return_inverse=True)
        if new := [value for value in distinct.tolist() if value not in self._ranges]:
            self._ranges.update(zip(new, map(tuple, self._find_ranges(floats(new))), strict=True))
        return floats([self._ranges[value] for value in distinct.tolist()])[repeats].T

    def straightened(self, points: Floats) -> Floats:
        """Return (x, y) for points (x, v); ranges are interpolated between the known slices."""
        known = floats(sorted(self._ranges))
        lower, upper = (np.interp(points[:, 0], known, ends) for ends in self._range(known))
        return np.column_stack([points[:, 0], lower + (upper - lower) * _share(points[:, 1])])

    def __call__(self, points: Floats) -> Floats:
        (lower, upper), (x, v) = self._range(points[:, 0]), points.T
        heights = self._log_density(np.column_stack([x, lower + (upper - lower) * _share(v)]))
        log_slope = np.log((upper - lower) / _NORMAL_WIDTHS) + LOGIT.log_slope(v / _NORMAL_WIDTHS)
        return floats(heights + log_slope)


def _share(v: Floats) -> Floats:
    return floats(special.expit(v / _NORMAL_WIDTHS))
