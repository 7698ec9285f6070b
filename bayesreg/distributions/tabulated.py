"""A density known at the nodes of a stretched grid, and interpolated between them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.distributions.base import Marginals
from bayesreg.distributions.moments import mixed_moments
from bayesreg.distributions.scales import Scale
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.grids import interpolate_rows

_STRETCH = 4.0
_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(4)
_PIECES = 4  # each gap between nodes is integrated in this many pieces


@dataclass(frozen=True)
class Axis:
    """Nodes ``centre + width * 4 sinh(z / 4)`` for z = step * (first, ..., last).

    They are even near the centre, where the mass is, and spread geometrically into the tails.
    """

    scale: Scale
    centre: float
    width: float
    step: float
    first: int
    last: int

    def __len__(self) -> int:
        return self.last - self.first + 1

    def at(self, position: Floats) -> Floats:
        """Return the coordinate at a position, which counts nodes from 0 and may be fractional."""
        return self.centre + self.width * _STRETCH * np.sinh((position + self.first) * (self.step / _STRETCH))

    def position(self, u: Floats) -> Floats:
        """Invert `at`."""
        return np.arcsinh((u - self.centre) / (self.width * _STRETCH)) * (_STRETCH / self.step) - self.first

    def spacing(self, u: Floats) -> Floats:
        """Return the distance between nodes at coordinate ``u``: the trapezoid rule's weight."""
        return self.step * np.hypot(self.width, (u - self.centre) / _STRETCH)

    @cached_property
    def nodes(self) -> Floats:
        """The coordinates of all the nodes."""
        return self.at(np.arange(len(self), dtype=np.float64))

    def halved(self) -> Axis:
        """Return the axis with a new node in every gap."""
        return replace(self, step=self.step / 2, first=2 * self.first, last=2 * self.last)


def interpolate(log_mass: Floats, position: Floats) -> Floats:
    """Interpolate log masses along their last axis, by the polynomial through the 8 nearest nodes."""
    values = interpolate_rows(
        log_mass.reshape(-1, log_mass.shape[-1]), floats(position), log_mass.max() - 700
    )
    return values.reshape(*log_mass.shape[:-1], len(position))


@dataclass(frozen=True)
class Tabulated(Marginals):
    """The distribution of a parameter, from the log of the probability at each node of its ``axis``.

    ``edge`` is as in `mixed_moments`. There is one row, or as many ``copies`` as were taken.
    """

    axis: Axis
    log_mass: Floats
    edge: Ints | None = None
    copies: int = 1

    def __len__(self) -> int:
        return self.copies

    def take(self, rows: Ints) -> Tabulated:
        return self if len(rows) == self.copies else replace(self, copies=len(rows))

    def mirrored(self) -> Tabulated:
        """Return the distribution with its coordinate negated: of 1 - p, for a probability p."""
        axis = replace(self.axis, centre=-self.axis.centre, first=-self.axis.last, last=-self.axis.first)
        edge = None if self.edge is None else len(axis) - 1 - self.edge
        return Tabulated(axis, self.log_mass[::-1], edge, self.copies)

    def moments(self) -> tuple[Floats, Floats]:
        values = self.axis.scale.value(self.axis.nodes)[None]
        mean, sd = mixed_moments(np.exp(self.log_mass), values, np.zeros_like(values), self.edge)
        return np.repeat(mean, self.copies), np.repeat(sd, self.copies)

    def _mass(self, start: Floats, stop: Floats) -> Floats:
        half = (stop - start) / 2
        points = (start + half)[:, None] + half[:, None] * _LEGENDRE_NODES
        return floats(
            np.exp(interpolate(self.log_mass, points.ravel())).reshape(points.shape)
            @ _LEGENDRE_WEIGHTS
            * half
        )

    @cached_property
    def _pieces(self) -> tuple[Floats, Floats, Floats]:
        """The pieces' boundaries, and the mass below and above each."""
        bounds = np.arange((len(self.axis) - 1) * _PIECES + 1) / _PIECES
        mass = self._mass(bounds[:-1], bounds[1:])
        return bounds, np.append(0, np.cumsum(mass)), np.append(np.cumsum(mass[::-1])[::-1], 0)

    def _position(self, x: Floats) -> Floats:
        return floats(np.clip(self.axis.position(self.axis.scale.coordinate(x)), 0, len(self.axis) - 1))

    def cdf(self, x: Floats) -> Floats:
        bounds, below, _ = self._pieces
        position = self._position(x)
        piece = (position * _PIECES).astype(np.intp)
        return floats((below[piece] + self._mass(bounds[piece], position)) / below[-1])

    def sf(self, x: Floats) -> Floats:
        bounds, _, above = self._pieces
        position = self._position(x)
        piece = np.ceil(position * _PIECES).astype(np.intp)
        return floats((above[piece] + self._mass(position, bounds[piece])) / above[0])

    def pdf(self, x: Floats) -> Floats:
        scale, position = self.axis.scale, self._position(x)
        u = self.axis.at(position)
        density = np.exp(interpolate(self.log_mass, position) - scale.log_slope(u)) / self.axis.spacing(u)
        # From the outermost node to a finite bound, the density keeps its last value.
        ends = scale.value(self.axis.nodes[[0, -1]])
        lower, upper = np.where(np.isfinite([scale.lower, scale.upper]), [scale.lower, scale.upper], ends)
        return np.where((lower <= x) & (x <= upper), density, 0.0)

    def quantile(self, q: Floats) -> Floats:
        bounds, below, _ = self._pieces
        target = q.ravel() * below[-1]
        piece = np.clip(np.searchsorted(below, target) - 1, 0, len(bounds) - 2)
        start, position = bounds[piece], np.interp(target, below, bounds)
        for _ in range(2):
            excess = below[piece] + self._mass(start, position) - target
            step = excess / np.exp(interpolate(self.log_mass, position))
            position = np.clip(position - step, start, bounds[piece + 1])
        u = np.where(q == 0, -np.inf, np.where(q == 1, np.inf, self.axis.at(position).reshape(q.shape)))
        return np.array(np.broadcast_to(self.axis.scale.value(u), (self.copies, q.shape[1])))
