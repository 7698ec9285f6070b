"""Where a sampler starts, if the mode lies against a wall."""

import numpy as np

from bayesreg.inference.mode import LogDensity, Mode
from bayesreg.regression.density import Density
from bayesreg_kernels.arrays import Floats, floats

_FAR = 16.0  # sds, where a normal's log density has fallen by 128
_LEVEL = 1.0  # a fall of less than this marks a plateau
_MOST_WALLS = 4


def level_step(density: Density, log_density: LogDensity, start: Mode) -> Floats | None:
    """Return a long step in one coefficient that hardly lowers the ``log_density``, if there is one."""
    axes = np.eye(len(start.point))[:, : density.size] @ np.linalg.inv(density.prior.matrix)
    scores = np.linalg.solve(np.linalg.cholesky(start.covariance), axes)
    steps = _FAR * (axes / np.linalg.norm(scores, axis=0)).T
    steps = np.vstack([steps, -steps])
    heights = np.nan_to_num(log_density(start.point + steps), nan=-np.inf)
    return None if heights.max() < start.height - _LEVEL else floats(steps[heights.argmax()])


def clear_of_walls(density: Density) -> Mode:
    """Return the mode, or a point on the plateau beside it, with the curvature there.

    A row with an outlying covariate rules out one side of a plane, and says nothing of the other.
    A mode beside that plane has the row's curvature, which can be many thousand times the posterior's.
    """
    start = density.mode
    for _ in range(_MOST_WALLS):
        if (step := level_step(density, density.log_density, start)) is None:
            break
        points = start.point + np.outer(2.0 ** np.arange(50), step)
        level = np.logical_and.accumulate(density.log_density(points) > start.height - _LEVEL / 4)
        point = points[max(int(level.sum()) - 1, 0)]
        height, _, information = density.derivatives(point)
        try:
            root = np.linalg.inv(np.linalg.cholesky(information))
        except np.linalg.LinAlgError:
            break  # a heavy-tailed prior is not concave out here
        start = Mode(point, height, floats(root.T @ root))
    return start
