"""The logistic function of a matrix."""

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import kernel
from bayesreg_kernels.special import exp, where


@kernel
def chances(log_odds: Floats) -> Floats:
    """Return the logistic function of a matrix."""
    result = np.empty(log_odds.shape)
    for i in range(len(log_odds)):
        source, target = log_odds[i], result[i]
        for k in range(len(source)):
            e = exp(-abs(source[k]))
            target[k] = where(source[k] > 0.0, 1.0, e) / (1.0 + e)
    return result
