"""Means and sds over quadrature nodes, with a test of whether they exist."""

import numpy as np

from bayesreg_kernels.arrays import Floats, Ints

_SETTLED = 1e-5


def mixed_moments(
    weights: Floats, means: Floats, variances: Floats, edge: Ints | None = None, two_sided: bool = False
) -> tuple[Floats, Floats]:
    """Return the mean and sd of each row's mixture, from rows-by-nodes component moments.

    ``edge`` lists nodes where the range could be widened no further. A moment that still draws on
    them does not exist: it is ``inf``, or ``nan`` for a mean that diverges both ways, as it does when
    ``two_sided`` components grow ever wider.
    """
    centre = means[:, np.argmax(weights)]
    offsets = means - centre[:, None]
    shift = offsets @ weights
    squares = variances + (offsets - shift[:, None]) ** 2
    mean, variance = centre + shift, squares @ weights
    if edge is None or not len(edge):
        return mean, np.sqrt(variance)

    def diverges(values: Floats, total: Floats) -> Floats:
        return np.where(values[:, edge] @ weights[edge] > _SETTLED * total, np.inf, 0.0)

    width = np.sqrt(variances) if two_sided else 0.0
    size = (np.abs(offsets) + width) @ weights
    mean += diverges(np.maximum(offsets, 0) + width, size) - diverges(np.maximum(-offsets, 0) + width, size)
    return mean, np.where(np.isfinite(mean), np.sqrt(variance) + diverges(squares, variance), np.inf)
