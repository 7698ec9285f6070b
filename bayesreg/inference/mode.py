"""The mode and curvature of a log density of a few coordinates."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesreg_kernels.arrays import Floats, floats

#: Takes points by coordinates, and returns one value for each point.
LogDensity = Callable[[Floats], Floats]
#: Takes points by coordinates; returns the log density at each, and its gradient, points by coordinates.
Gradient = Callable[[Floats], tuple[Floats, Floats]]

_STEP_LENGTHS = 2.0 ** np.arange(2, -10, -1)
_PROBE = 0.1  # finite differences span this many sds


@dataclass(frozen=True)
class Mode:
    """Where a log density peaks, its height, and the covariance of the normal that matches it there."""

    point: Floats
    height: float
    covariance: Floats

    @property
    def sd(self) -> Floats:
        """The marginal sds of that normal."""
        return np.sqrt(np.diag(self.covariance))


@functools.cache
def _stencil(size: int) -> tuple[Floats, Floats, Floats]:
    """Return offsets, and the matrices that turn values there into a gradient and a Hessian."""
    unit = np.eye(size)
    pairs = list(itertools.combinations(range(size), 2))
    corners = [(i, j, s, t) for i, j in pairs for s in (1, -1) for t in (1, -1)]
    offsets = [
        np.zeros(size),
        *unit,
        *-unit,
        *2 * unit,
        *-2 * unit,
        *(s * unit[i] + t * unit[j] for i, j, s, t in corners),
    ]
    gradient, hessian = np.zeros((size, len(offsets))), np.zeros((size, size, len(offsets)))
    for i in range(size):
        along = 1 + i + size * np.arange(4)
        gradient[i, along] = np.array([8, -8, -1, 1]) / 12
        hessian[i, i, [0, *along]] = np.array([-30, 16, 16, -1, -1]) / 12
    for column, (i, j, s, t) in enumerate(corners, start=1 + 4 * size):
        hessian[i, j, column] = hessian[j, i, column] = s * t / 4
    return floats(offsets), gradient, hessian


def _derivatives(
    log_density: LogDensity, gradient: Gradient | None, point: Floats, unit: Floats
) -> tuple[float, Floats, Floats]:
    """Return the height, slope and Hessian at ``point``, with each coordinate measured in its ``unit``."""
    if gradient is None:
        offsets, to_slope, to_hessian = _stencil(len(point))
        values = log_density(point + _PROBE * unit * offsets)
        return (
            float(values[0]),
            to_slope @ (values - values[0]) / _PROBE,
            to_hessian @ (values - values[0]) / _PROBE**2,
        )
    steps = np.diag(_PROBE * unit)
    values, slopes = gradient(point + np.vstack([np.zeros(len(point)), steps, -steps]))
    (slope,), up, down = np.split(slopes * unit, [1, 1 + len(point)])
    return float(values[0]), slope, (up - down + (up - down).T) / (4 * _PROBE)


def find_mode(
    log_density: LogDensity,
    start: Floats,
    width: Floats,
    *,
    tolerance: float = 1e-6,
    gradient: Gradient | None = None,
) -> Mode:
    """Climb from ``start`` by Newton's method, until the step is below ``tolerance`` sds.

    ``width`` is the longest distance, along each coordinate, over which the density may be taken
    as smooth: 1 or 2 for a logarithm. It also caps the sds where the density is flat. With many
    coordinates a ``gradient`` saves much, since a Hessian from values alone costs their square.
    """
    point, unit = floats(start), floats(width) / 4
    for _ in range(100):
        height, slope, hessian = _derivatives(log_density, gradient, point, unit)
        if not np.isfinite(hessian).all():  # beside a bound of the prior
            covariance, unit = np.diag(unit**2), unit / 4
            if np.isfinite(height) and (unit > 1e-9 * width).all():
                continue
            break
        curvatures, directions = np.linalg.eigh(-hessian)
        flattest = 1 / ((width / unit) @ np.abs(directions)) ** 2
        inverse = (directions / np.maximum(np.abs(curvatures), flattest)) @ directions.T
        covariance, step = inverse * np.outer(unit, unit), inverse @ slope
        better_unit = np.minimum(unit / np.sqrt(np.abs(np.diag(hessian)) + 1e-300), width)
        well_scaled = bool((np.abs(np.log(better_unit / unit)) < 1.2).all())
        if well_scaled and step @ slope < tolerance**2:
            break
        step = step * unit / max(1.0, np.abs(step * unit / width).max() / 2)
        heights = np.nan_to_num(log_density(point + _STEP_LENGTHS[:, None] * step), nan=-np.inf)
        if heights.max() > height:
            point, height = point + _STEP_LENGTHS[np.argmax(heights)] * step, float(heights.max())
        elif well_scaled:
            break
        unit = better_unit
    return Mode(point, height, covariance)


def find_modes(
    log_density: LogDensity, path: Floats, width: Floats, *, tolerance: float = 1e-6
) -> list[Mode]:
    """Climb from each of the highest peaks along a ``path`` of points; return the best mode first."""
    heights = np.nan_to_num(log_density(path), nan=-np.inf, neginf=-np.inf) if len(path) > 1 else np.zeros(1)
    padded = np.r_[-np.inf, heights, -np.inf]
    # A peak must stand clear of rounding, or every point of a plateau would be one.
    (peaks,) = np.nonzero(
        (heights >= padded[:-2]) & (heights >= padded[2:]) & (2 * heights > padded[:-2] + padded[2:] + 1e-3)
    )
    starts = sorted({int(np.argmax(heights)), *peaks.tolist()}, key=lambda peak: -heights[peak])[:3]
    modes = [find_mode(log_density, path[start], width, tolerance=tolerance) for start in starts]
    return sorted(modes, key=lambda mode: -mode.height)
