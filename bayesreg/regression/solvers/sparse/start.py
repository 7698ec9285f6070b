"""Where the sampler starts: the joint mode, and Laplace's density of the hyperparameters."""

from functools import partial

import numpy as np

from bayesreg.inference.mode import Mode, find_mode
from bayesreg.regression.solvers.sparse.system import SparseSystem
from bayesreg_kernels import mixed
from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.lanes import LANES
from bayesreg_kernels.threads import in_threads


def find_start(system: SparseSystem) -> tuple[mixed.Approximation, Mode]:
    """Return the normal approximation at the joint mode, and the mode of Laplace's density of the rest."""
    start = system.density.hypers.start()
    x, width = system.start(system.density.without_terms().coefficients.point), np.ones(len(start))
    gaussian, mode = system.density.family.gaussian, Mode(start, 0.0, np.eye(len(start)))
    # Detached terms each take up the same residual, so whole steps of several would swing ever wider.
    damping = max(len(system.detached), 1)
    for _ in range(12):
        settings = system.settings(mode.point[None])
        for _ in range(40):  # Newton's method, with steps too short to overshoot an exponential
            approximation = system.approximation(
                np.r_[settings[0], x, 0.0][None, :, None].repeat(LANES, axis=2)
            )
            step = system.prepared(approximation, settings)[0][0, system.width : -1, 0] - x
            longest = 0.0 if gaussian else float(np.abs(system.design @ step).max(initial=0))
            x += step / max(damping, longest / 2)
            if longest < 0.3:
                break
        if not len(start):
            break

        before = mode.point
        mode = find_mode(partial(log_marginal, system, approximation), before, width, tolerance=0.2)
        is_exact = gaussian and not system.detached
        if is_exact or (np.abs(mode.point - before) < np.maximum(mode.sd, 0.02)).all():
            break
    return approximation, mode


def log_marginal(system: SparseSystem, approximation: mixed.Approximation, points: Floats) -> Floats:
    """Return the log weight at z = 0, for each of the hyperparameters' ``points``."""
    settings = system.settings(points)
    length = LANES * int(np.clip(2e5 / system.state_rows, 1, 64))

    def part(at: slice) -> Floats:
        return system.prepared(approximation, settings[at])[0][:, -1].ravel()[: at.stop - at.start]

    values = np.concatenate(
        in_threads(part, [slice(at, min(at + length, len(points))) for at in range(0, len(points), length)])
    )
    return np.where(values > -1e300, values, -np.inf)
