"""Posteriors of one or two coefficients, and the exact marginals of their combinations and ratios.

A grid gives the marginal of each of its axes. So each quantity gets a grid with itself as an axis.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.distributions.base import Marginals
from bayesreg.distributions.scales import LINEAR, LOG, Scale
from bayesreg.distributions.tabulated import Tabulated
from bayesreg.errors import warn
from bayesreg.inference.mode import LogDensity, Mode, find_mode
from bayesreg.inference.quadrature import Grid, integrate
from bayesreg.inference.rules import Rule
from bayesreg.inference.slices import Sliced, wall_distance
from bayesreg_kernels.arrays import Floats, Ints, floats

_MOST_ANCHORS = 64
_STENCIL = 6


@dataclass(frozen=True)
class _Rotated:
    """A density in coordinates whose unit vectors are the rows of ``frame``."""

    log_density: LogDensity
    origin: Floats
    frame: Floats

    def points(self, scores: Floats) -> Floats:
        return self.origin + scores @ self.frame

    def __call__(self, scores: Floats) -> Floats:
        return self.log_density(self.points(scores))


class Plane(Rule):
    """A posterior of one or two coordinates, by quadrature.

    Grids are laid out where the normal approximation is standard, rotated to have each quantity as an axis.
    The ``directions``, whose combinations are the parameters, are tabulated at once.
    """

    quadrature = exact_combinations = True

    def __init__(self, log_density: LogDensity, mode: Mode, directions: Floats) -> None:
        self._log_density, self._origin = log_density, mode.point
        self._root = floats(np.linalg.cholesky(mode.covariance))
        self._tabulated: dict[float, Tabulated] = {}
        self._wall = wall_distance(self._rotated_to(0.0)) if len(mode.point) == 2 else None
        angles = self._polar(directions)[1].tolist()
        grids = [self._integrate(angle) for angle in angles]
        self._grid, self._rotated = grids[-1], self._rotated_to(angles[-1])
        worst = max((grid.diagnostics for grid in grids), key=lambda found: found.error)
        diagnostics = replace(worst, evidence_error=self._grid.diagnostics.evidence_error)
        super().__init__(self._points_at(self._grid.points), self._grid.weights, diagnostics)
        self.log_integral = self._grid.log_integral + float(np.log(self._root.diagonal()).sum())

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        return self._points_at(self._grid.sample(size, rng))

    def _points_at(self, nodes: Floats) -> Floats:
        density = self._grid.log_density
        return self._rotated.points(density.straightened(nodes) if isinstance(density, Sliced) else nodes)

    def _polar(self, directions: Floats) -> tuple[Floats, Floats]:
        """Return the length and the angle of each direction, in standard coordinates."""
        scores = directions @ self._root
        across = scores[:, 1] if scores.shape[1] > 1 else 0.0
        return np.hypot(scores[:, 0], across), np.arctan2(across, scores[:, 0])

    def _rotated_to(self, angle: float) -> _Rotated:
        size, cos, sin = len(self._origin), math.cos(angle), math.sin(angle)
        frame = floats([[cos, sin], [-sin, cos]])[:size, :size] @ self._root.T
        return _Rotated(self._log_density, self._origin, frame)

    def _integrate(self, angle: float) -> Grid:
        size = len(self._origin)
        scales = dict.fromkeys(["a coefficient", "the other"][:size], LINEAR)
        density, standard = self._rotated_to(angle), Mode(np.zeros(size), 0.0, np.eye(size))
        grids = []
        if self._wall is not None:  # the wedge's tip lies near the mode, and needs close nodes
            tip = replace(standard, covariance=np.diag([self._wall**2 / 4, 1]))
            grids.append(integrate(Sliced(density), [tip], scales))
        if not grids or grids[0].diagnostics.shortfall:
            grids.append(integrate(density, [standard], scales))
        grid = min(grids, key=lambda tried: tried.diagnostics.error)
        self._tabulated[angle] = grid.marginal(0)
        return grid

    def marginal(self, angle: float) -> Tabulated:
        """Return the distribution of the standard coordinate that points along ``angle``."""
        if angle not in self._tabulated:
            _warn_of_shortfall(self._integrate(angle), self)
        return self._tabulated[angle]

    def combinations(self, directions: Floats, shift: Floats | float = 0.0) -> Marginals:
        """Return the marginals of ``directions @ point + shift``."""
        length, angle = self._polar(directions)
        anchors = np.unique(angle)
        if len(anchors) > _MOST_ANCHORS:
            anchors = np.linspace(anchors[0], anchors[-1], _MOST_ANCHORS)
        return _Combinations(self, anchors, angle, length, directions @ self._origin + shift)

    def ratio(self, top: Floats, constant: float, bottom: Floats) -> tuple[Tabulated, float, float]:
        """Tabulate ``(top @ point + constant) / (bottom @ point)``, given that the divisor is positive.

        Returns the distribution of v, and the ``centre`` and ``width`` that make the ratio
        centre + width sinh(v). In polar coordinates about the point where the ratio is 0 / 0, v is
        a function of the angle alone, and its tails are light where the ratio's are Cauchy's.
        """
        above, below = top @ self._root, bottom @ self._root
        centre = float(above @ below / (below @ below))
        above = above - centre * below
        lengths = np.linalg.norm([below, above], axis=1)
        frame = floats([below, above]) / lengths[:, None] @ self._root.T
        start = floats([bottom @ self._origin, (top - centre * bottom) @ self._origin + constant]) / lengths
        density = _Polar(_Rotated(self._log_density, self._origin - start @ frame, frame))
        along = max(float(start[0]), 0.5)
        guess = floats([math.asinh(start[1] / along), math.log(math.hypot(along, start[1]))])
        mode = find_mode(density, guess, np.ones(2), tolerance=1e-2)
        grid = integrate(density, [mode], {"the ratio": LINEAR, "the distance": LOG})
        _warn_of_shortfall(grid, self)
        return grid.marginal(0), centre, float(lengths[1] / lengths[0])


def _warn_of_shortfall(grid: Grid, plane: Plane) -> None:
    if grid.diagnostics.shortfall and not plane.diagnostics.shortfall:
        warn(grid.diagnostics.shortfall)


@dataclass(frozen=True)
class _Polar:
    """A density over the half plane of positive x, in the coordinates asinh(y / x) and log radius."""

    plane: LogDensity

    def __call__(self, points: Floats) -> Floats:
        radius, secant = np.exp(points[:, 1]), np.cosh(points[:, 0])
        place = np.column_stack([radius / secant, radius * np.tanh(points[:, 0])])
        return self.plane(place) + 2 * points[:, 1] - np.log(secant)


@dataclass(frozen=True, kw_only=True)
class RatioScale(Scale):
    """The map from `Plane.ratio`'s coordinate to the ratio, and on through a ``further`` scale."""

    centre: float
    width: float
    further: Scale

    def value(self, u: Floats) -> Floats:
        return self.further.value(self.centre + self.width * np.sinh(u))

    def coordinate(self, x: Floats) -> Floats:
        return np.arcsinh((self.further.coordinate(x) - self.centre) / self.width)

    def log_slope(self, u: Floats) -> Floats:
        return np.log(self.width * np.cosh(u)) + self.further.log_slope(self.centre + self.width * np.sinh(u))


@dataclass(frozen=True)
class _Combinations(Marginals):
    """Each row is ``shift + length * X``, where X is the plane's marginal at the row's ``angle``.

    Only the ``anchors`` are tabulated. A row between them interpolates their answers.
    """

    plane: Plane
    anchors: Floats
    angle: Floats
    length: Floats
    shift: Floats

    def __len__(self) -> int:
        return len(self.angle)

    def take(self, rows: Ints) -> Marginals:
        return replace(self, angle=self.angle[rows], length=self.length[rows], shift=self.shift[rows])

    @cached_property
    def _shares(self) -> list[tuple[Tabulated, Ints, Floats]]:
        """For each anchor that is needed: its marginal, the rows that use it, and their weights."""
        position = (
            np.interp(self.angle, self.anchors, np.arange(len(self.anchors))) if len(self) else self.angle
        )
        start = np.clip(position.astype(np.intp) - _STENCIL // 2 + 1, 0, max(len(self.anchors) - _STENCIL, 0))
        shares = []
        for anchor, angle in enumerate(self.anchors.tolist()):
            near = (start <= anchor) & (anchor < start + _STENCIL)
            (rows,) = np.nonzero(near & ((position == anchor) | (position % 1 > 0)))
            if len(rows):
                nodes = start[rows, None] + np.arange(_STENCIL)
                lagrange = np.where(nodes == anchor, 1.0, (position[rows, None] - nodes) / (anchor - nodes))
                shares.append((self.plane.marginal(angle), rows, lagrange.prod(axis=1)))
        return shares

    def _blend(self, answer: Callable[[Tabulated, Ints], Floats], *columns: int) -> Floats:
        values = np.zeros((len(self), *columns))
        for marginal, rows, weights in self._shares:
            found = answer(marginal, rows).T
            values[rows] += (found * np.where(np.isinf(found), 1.0, weights)).T
        return values

    def moments(self) -> tuple[Floats, Floats]:
        mean, sd = self._blend(lambda marginal, _: np.column_stack(marginal.moments()), 2).T
        return self.shift + self.length * mean, self.length * sd

    def quantile(self, q: Floats) -> Floats:
        scores = self._blend(
            lambda marginal, rows: (
                marginal.take(rows).quantile(q[rows]) if len(q) > 1 else marginal.quantile(q)
            ),
            q.shape[1],
        )
        return self.shift[:, None] + np.where(self.length[:, None] > 0, self.length[:, None] * scores, 0.0)

    def _at(self, method: Callable[[Tabulated, Floats], Floats], x: Floats) -> Floats:
        scores = np.nan_to_num((x - self.shift) / self.length, nan=np.inf, posinf=np.inf, neginf=-np.inf)
        return np.maximum(self._blend(lambda marginal, rows: method(marginal, scores[rows])), 0)

    def pdf(self, x: Floats) -> Floats:
        return self._at(Tabulated.pdf, x) / np.where(self.length > 0, self.length, 1.0)

    def cdf(self, x: Floats) -> Floats:
        return np.minimum(self._at(Tabulated.cdf, x), 1)

    def sf(self, x: Floats) -> Floats:
        return np.minimum(self._at(Tabulated.sf, x), 1)
