"""Rules of a few nodes that serve a hierarchy's groups as well as its whole grid does.

Groups are many, so each node is costly. Gauss rules made for the posterior itself need the fewest.
"""

import math
from dataclasses import dataclass

import numpy as np

from bayesreg.distributions.scales import LOG, Scale
from bayesreg.distributions.tabulated import Axis
from bayesreg.inference.mode import LogDensity
from bayesreg.inference.rules import Rule
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.grids import jacobi_matrices

#: The numbers of spread nodes that are tried, in turn.
ORDERS = (1, 2, 3, 4, 6, 9, 13, 19, 28, 40, 60)
_MOST_PER_ROW = 2_000


@dataclass(frozen=True)
class Funnel:
    """How a grid's last coordinate sets the spread between groups.

    Attributes
    ----------
    floor : float
        The spread below which the groups are as good as pooled: the pooled estimate's standard error.
    locates : bool
        Whether the first of two coordinates is the groups' centre, in the spread's own unit. If so, a
        small spread makes the groups' components narrow, and the nodes must lie as close.
    scale : Scale
        The map from the last coordinate to the spread.
    """

    floor: float
    locates: bool = False
    scale: Scale = LOG

    def spread(self, points: Floats) -> Floats:
        """Return the spread at each point."""
        return self.scale.value(points[:, -1])

    def coordinate(self, first: Floats, spread: Floats) -> Floats:
        """Return the last coordinate that gives this spread, at this first coordinate."""
        return self.scale.coordinate(spread)


def gauss_rules(x: Floats, weights: Floats, order: int) -> tuple[Floats, Floats]:
    """Return the Gauss nodes and weights for each row's discrete distribution (Golub and Welsch 1969)."""
    centre = np.sum(weights * x, axis=1, keepdims=True)
    nodes, vectors = np.linalg.eigh(jacobi_matrices(x - centre, weights, order))
    return nodes + centre, vectors[:, 0] ** 2


def compact_rule(grid: Rule, log_density: LogDensity, first_axis: Axis, funnel: Funnel, order: int) -> Rule:
    """Return a rule with ``order`` values of the spread, and for each a rule in the first coordinate."""
    # A group's posterior is smooth in this function of the spread, right down to no spread at all.
    smooth = np.log1p((funnel.spread(grid.points) / funnel.floor) ** 2)
    nodes, weights = gauss_rules(smooth[None], grid.weights[None], order)
    kept = weights > 1e-12
    spread = funnel.floor * np.sqrt(np.expm1(np.maximum(nodes[kept], 1e-30)))
    weights = weights[kept]
    if grid.points.shape[1] == 1:
        return Rule(funnel.coordinate(spread, spread)[:, None], weights / weights.sum())

    def points_at(first: Floats, row: Ints) -> Floats:
        return np.stack([first, funnel.coordinate(first, spread[row])]).T

    u, rows = first_axis.nodes, np.arange(len(spread))
    log_mass = log_density(points_at(np.tile(u, len(rows)), np.repeat(rows, len(u)))).reshape(len(rows), -1)
    log_mass = np.where(log_mass < np.inf, log_mass, -np.inf) + np.log(first_axis.spacing(u))
    mass = np.nan_to_num(np.exp(log_mass - log_mass.max(axis=1, keepdims=True)), nan=1.0)
    mass /= mass.sum(axis=1, keepdims=True)
    sd = np.sqrt(np.sum(mass * (u - (mass @ u)[:, None]) ** 2, axis=1))

    # Each row's error budget shrinks as the order grows, so comparing two orders tests the rows too.
    depth = np.maximum(np.log(weights / 1e-4) + 2 * math.log(order), 1.0)
    width = np.minimum(spread, 0.4)  # however wide the components, their shape changes on this scale
    narrow = (width < 1.5 * sd) & funnel.locates
    parts = []
    if (broad := rows[~narrow]).size:
        needed = np.ceil(depth / np.log1p(2 * (width / sd) ** 2))[broad].max() if funnel.locates else order
        first, share = gauss_rules(u[None], mass[broad], int(min(max(needed, min(order, 2)), len(u))))
        parts.append((first.ravel(), np.repeat(broad, first.shape[1]), share.ravel()))
    if narrow.any():
        spacing = math.pi * np.sqrt(2 / depth / (width**-2 + sd**-2))
        first, row = _even_nodes(u, mass[narrow], depth[narrow], spacing[narrow])
        row = rows[narrow][row]
        share = np.exp(
            np.nan_to_num(log_density(points_at(first, row)) - log_mass.max(axis=1)[row], nan=-np.inf)
        )
        parts.append((first, row, share / np.bincount(row, share)[row]))
    first, row, share = (np.concatenate(column) for column in zip(*parts, strict=True))
    joint = weights[row] * share
    kept = joint > 1e-13
    return Rule(points_at(first[kept], row[kept]), joint[kept] / joint[kept].sum())


def _even_nodes(u: Floats, mass: Floats, depth: Floats, spacing: Floats) -> tuple[Floats, Ints]:
    """Cover each row's mass with evenly spaced nodes; return them, and the row of each."""
    held = mass > np.exp(-depth - 5)[:, None] * mass.max(axis=1, keepdims=True)
    start = u[np.maximum(held.argmax(axis=1) - 1, 0)]
    stop = u[::-1][np.maximum(held[:, ::-1].argmax(axis=1) - 1, 0)]
    counts = np.minimum(np.ceil((stop - start) / spacing).astype(np.intp) + 1, _MOST_PER_ROW)
    row = np.repeat(np.arange(len(counts)), counts)
    within = np.arange(len(row)) - (np.cumsum(counts) - counts)[row]
    return floats(start[row] + (stop - start)[row] * within / (counts[row] - 1)), row
