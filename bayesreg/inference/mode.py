"""The mode and curvature of a log density, by Newton's method; here, with derivatives by differences."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesreg_kernels.arrays import Floats, floats

#: Takes points by coordinates, and returns one value for each point.
type LogDensity = Callable[[Floats], Floats]
#: Takes points by coordinates; returns the log density at each, and its gradient, points by coordinates.
type Gradient = Callable[[Floats], tuple[Floats, Floats]]

#: A log density at a point, its gradient, and the inverse of its negated Hessian, made positive definite.
type Quadratic = tuple[float, Floats, Floats]

_SPACING = 0.1  # finite differences span this many sds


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


def maximise(
    quadratic: Callable[[Floats], Quadratic], start: Floats, longest: Floats | float, tolerance: float
) -> Mode:
    """Take Newton steps until one is under ``tolerance`` sds. No coordinate moves more than ``longest``."""
    point = start
    height, gradient, covariance = quadratic(point)
    for _ in range(200):
        step = covariance @ gradient
        if not (gain := float(step @ gradient)) >= tolerance**2:
            return Mode(point + step if gain < 1e-4 else point, height, covariance)
        step /= max(1.0, float(np.max(np.abs(step) / longest)))
        # So near the mode, rounding may hide a rise, and then no shorter step would show one.
        rounding = 1e-13 * abs(height)
        for shrink in 0.25 ** np.arange(1 if gain < 1e-4 else 60):
            found = quadratic(point + shrink * step)
            if found[0] >= height - rounding and np.isfinite(found[2]).all():
                break
        else:
            break
        # At a kink or a bound, only ever shorter steps go up.
        stalled = (
            found[0] <= height and gain < rounding
            if shrink == 1
            else found[0] < height + 1e-6 * gain * shrink + rounding
        )
        point, (height, gradient, covariance) = point + shrink * step, found
        if stalled:
            break
    return Mode(point, height, covariance)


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


class _Differences:
    """Gives a `Quadratic` by finite differences, whose ``unit`` follows the sds from point to point."""

    def __init__(self, log_density: LogDensity, gradient: Gradient | None, width: Floats) -> None:
        self._log_density, self._gradient, self._width, self._unit = log_density, gradient, width, width / 4

    def _derivatives(self, point: Floats, unit: Floats) -> tuple[float, Floats, Floats]:
        """Return the log density, gradient and Hessian, with each coordinate measured in its ``unit``."""
        if self._gradient is None:
            offsets, to_gradient, to_hessian = _stencil(len(point))
            values = self._log_density(point + _SPACING * unit * offsets)
            rises = (values - values[0]) / _SPACING
            return float(values[0]), to_gradient @ rises, to_hessian @ rises / _SPACING
        steps = np.diag(_SPACING * unit)
        values, gradients = self._gradient(point + np.vstack([np.zeros(len(point)), steps, -steps]))
        (gradient,), up, down = np.split(gradients * unit, [1, 1 + len(point)])
        return float(values[0]), gradient, (up - down + (up - down).T) / (4 * _SPACING)

    def __call__(self, point: Floats) -> Quadratic:
        unit, found = self._unit, None
        for _ in range(15):
            height, gradient, hessian = self._derivatives(point, unit)
            if not np.isfinite(hessian).all():  # beside a bound of the prior
                if found or not np.isfinite(height) or (unit < 1e-9 * self._width).any():
                    break
                unit = unit / 4
                continue
            curvatures, directions = np.linalg.eigh(-hessian)
            flattest = 1 / ((self._width / unit) @ np.abs(directions)) ** 2
            inverse = (directions / np.maximum(np.abs(curvatures), flattest)) @ directions.T
            found = height, gradient / unit, inverse * np.outer(unit, unit)
            self._unit = np.minimum(unit / np.sqrt(np.abs(np.diag(hessian)) + 1e-300), self._width)
            # A poor unit will do while the mode is sds away.
            if gradient @ inverse @ gradient > 1 or (np.abs(np.log(self._unit / unit)) < 1.2).all():
                break
            unit = self._unit
        return found or (height, np.zeros(len(point)), np.diag(unit**2))


def find_mode(
    log_density: LogDensity,
    start: Floats,
    width: Floats,
    *,
    tolerance: float = 1e-6,
    gradient: Gradient | None = None,
) -> Mode:
    """Return the mode nearest ``start``, to within ``tolerance`` sds.

    ``width`` is the longest distance, along each coordinate, over which the density may be taken
    as smooth: 1 or 2 for a logarithm. It also caps the sds where the density is flat. With many
    coordinates a ``gradient`` saves much, since a Hessian from values alone costs their square.
    """
    return maximise(_Differences(log_density, gradient, floats(width)), floats(start), 4 * width, tolerance)


def find_modes(
    log_density: LogDensity,
    path: Floats,
    width: Floats,
    *,
    tolerance: float = 1e-6,
    gradient: Gradient | None = None,
) -> list[Mode]:
    """Start `find_mode` from the highest peaks along a ``path`` of points; return the best mode first."""
    heights = np.nan_to_num(log_density(path), nan=-np.inf, neginf=-np.inf) if len(path) > 1 else np.zeros(1)
    padded = np.r_[-np.inf, heights, -np.inf]
    # A peak must stand clear of rounding, or every point of a plateau would be one.
    (peaks,) = np.nonzero(
        (heights >= padded[:-2]) & (heights >= padded[2:]) & (2 * heights > padded[:-2] + padded[2:] + 1e-3)
    )
    starts = sorted({int(np.argmax(heights)), *peaks.tolist()}, key=lambda peak: -heights[peak])[:3]
    modes = [
        find_mode(log_density, path[start], width, tolerance=tolerance, gradient=gradient) for start in starts
    ]
    return sorted(modes, key=lambda mode: -mode.height)
