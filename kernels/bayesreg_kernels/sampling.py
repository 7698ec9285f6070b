"""Gamma variates, from which beta and Dirichlet draws are made."""

import math

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import kernel
from bayesreg_kernels.special import log


@kernel
def gamma_proposals(shape: Floats, normal: Floats, uniform: Floats) -> Floats:
    """Run one round of Marsaglia and Tsang's (2000) method for shapes >= 1; rejections are -1.

    With the random numbers drawn beforehand the loop has no branch, and vectorises.
    """
    draws = np.empty(len(shape))
    for i in range(len(shape)):
        d = shape[i] - 1 / 3
        root = 1 + normal[i] / math.sqrt(9 * d)
        cube = root * root * root
        bound = 0.5 * normal[i] * normal[i] + d * (1 - cube + log(abs(cube)))
        draws[i] = d * cube if (cube > 0) & (log(1 - uniform[i]) < bound) else -1.0
    return draws
