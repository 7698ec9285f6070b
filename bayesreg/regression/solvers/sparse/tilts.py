"""Let the normal approximation's pseudo-observations follow the hyperparameters.

A small group without events says only that its effect is below some bound, so the normal that suits it
widens with tau. Under fixed pseudo-observations, z would then tell much about tau, and hold it back. A
tilt is the change of the pseudo-observations that keeps z as it was, a little way along one direction.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesreg.regression.solvers.sparse.system import MOST_TILTS, SparseSystem
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.mixed import DATA, Approximation
from bayesreg_kernels.threads import in_threads

#: Takes the hyperparameters' coordinates to settings without tilts.
type Settings = Callable[[Floats], Floats]

_REACH = 1.5  # in sds of the hyperparameters
_LEAST_INFORMATION = 0.25  # that z has about a direction, relative to the posterior's
_MOST_STEPS = 12
_MOST_FALL = 0.7  # of a row's weight
_MOST_FALL_BEYOND = 0.75  # past the reach too: a row with a score and no weight would trap a chain out there


@dataclass(frozen=True)
class Tilts:
    """How much of each tilt a point takes.

    Each is whole where the point's distance from the ``centre``, times its column of ``axes``, is 1.
    It then lowers no row's weight by more than its share in ``falls``.
    """

    centre: Floats
    axes: Floats
    falls: Floats
    anchors: int

    def apply(self, u: Floats, settings: Floats) -> None:
        """Write the amounts at these coordinates into their ``settings``, so that each row keeps a weight."""
        amounts = np.maximum((u - self.centre) @ self.axes, 0)
        amounts /= np.maximum(amounts @ self.falls / _MOST_FALL_BEYOND, 1)[:, None]
        first = DATA + self.anchors
        factors = (amounts[:, :, None] * settings[:, None, DATA:first]).reshape(len(u), -1)
        settings[:, first : first + factors.shape[1]] = factors


def _ellipse(u: Floats) -> tuple[Floats, Floats]:
    return u.mean(axis=0), floats(np.linalg.cholesky(np.atleast_2d(np.cov(u.T))))


def held_directions(
    system: SparseSystem, base: Approximation, u: Floats, z: Floats, settings: Settings
) -> Floats:
    """Return, as columns, the directions of the whitened ``u`` about which the scores ``z`` tell much.

    ``u`` is draws of the hyperparameters' coordinates, and ``z`` is sets of lanes.
    """
    centre, root = _ellipse(u)
    points = settings(np.vstack([centre, centre + root.T]))
    middle, *moved = (system.trace_at(base, point, z)[:, -1].ravel() for point in points)
    information, directions = np.linalg.eigh(np.atleast_2d(np.cov((moved - middle).clip(-1e6, 1e6))))
    by_chance = (1 + math.sqrt((len(centre) - 1) / len(middle))) ** 2  # the greatest of equal eigenvalues
    return floats(directions[:, information > _LEAST_INFORMATION * by_chance][:, -MOST_TILTS // 2 :])


def fit_tilts(
    system: SparseSystem, trace: Floats, u: Floats, z: Floats, settings: Settings, directions: Floats
) -> tuple[Approximation, Tilts]:
    """Return the approximation that suits a ``trace`` and its ``z``, tilted along some ``directions``."""
    (centre, root), base = _ellipse(u), system.approximation(trace)
    middle = system.trace_at(base, settings(centre[None])[0], z)
    directions, weights = np.hstack([directions, -directions]), system.pseudo_rows(trace, base.centre)[0]
    solve = partial(_tilt, system, base, weights, z, middle, system.pseudo_rows(middle, base.centre))
    tilts = floats(in_threads(solve, list(settings(centre + _REACH * (root @ directions).T))))
    falls = np.max(-tilts[:, 0] / weights, axis=1, initial=0)
    axes = floats(np.linalg.solve(root.T, directions)) / _REACH
    return system.tilted(base, tilts), Tilts(centre, axes, falls, len(system.anchors))


def _tilt(
    system: SparseSystem,
    base: Approximation,
    weights: Floats,
    z: Floats,
    middle: Floats,
    at_middle: Floats,
    settings: Floats,
) -> Floats:
    """Return the change of the rows' weights and scores that suits some other ``settings``.

    It is the change that refitting them to the same z would make, which is a fixed point. The step that
    is kept is the one under which the log weights vary most like those in the ``middle``.
    """
    tilt = best = residual = np.zeros_like(at_middle)
    least, damping, unit = np.inf, 0.5, np.stack([weights, np.sqrt(weights)]) / np.sqrt(weights)
    for step in range(_MOST_STEPS):
        trace = system.trace_at(system.tilted(base, tilt[None], in_full=True), settings, z)
        variance = float(np.var(trace[:, -1] - middle[:, -1]))
        if variance < least:
            best, least, settled = tilt, variance, variance > 0.9 * least
            if settled:
                break
        before, residual = residual, system.pseudo_rows(trace, base.centre) - at_middle - tilt
        if step:  # Barzilai and Borwein's (1988) step
            change = (before - residual) / unit
            damping = float(np.clip(damping * np.sum(before / unit * change) / np.sum(change**2), 0.15, 1))
        tilt = np.nan_to_num(tilt + damping * residual)
        tilt /= np.maximum(-tilt[0] / (_MOST_FALL * weights), 1)
    return best
