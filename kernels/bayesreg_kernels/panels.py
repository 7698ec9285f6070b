"""Moments of points within panels of the log scale, from which long sums are condensed."""

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import kernel

#: Chebyshev polynomials, and so nodes, per panel.
ORDER = 16


@kernel
def chebyshev_moments(position: Floats, weights: Floats, panels: int) -> Floats:
    """Sum ``weights`` (columns by points) times Chebyshev polynomials within unit panels.

    Point i lies in panel ``floor(position[i])``. The result is panels by columns by ``ORDER``.
    """
    moments = np.zeros((panels, len(weights), ORDER))
    polynomials = np.empty((ORDER, 256))
    for start in range(0, len(position), 256):
        block = position[start : start + 256]
        for i in range(len(block)):
            polynomials[0, i] = 1.0
            polynomials[1, i] = 2 * (block[i] - np.floor(block[i])) - 1
        for m in range(2, ORDER):
            for i in range(len(block)):
                polynomials[m, i] = 2 * polynomials[1, i] * polynomials[m - 1, i] - polynomials[m - 2, i]
        for i in range(len(block)):
            panel = int(block[i])
            for column in range(len(weights)):
                weight = weights[column, start + i]
                for m in range(ORDER):
                    moments[panel, column, m] += weight * polynomials[m, i]
    return moments
