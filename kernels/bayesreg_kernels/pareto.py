"""The costly step in fitting a generalised Pareto to the tail of importance weights."""

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import kernel
from bayesreg_kernels.special import log

_FACTORS = 16


@kernel
def mean_logs(theta: Floats, excess: Floats) -> Floats:
    """Return the mean of log(1 - theta x) for each ``theta`` of a row, over its sorted ``excess`` x.

    Several factors share one logarithm, where their product cannot overflow.
    """
    means, products, length = np.zeros(theta.shape), np.empty(theta.shape[1]), excess.shape[1]
    for row in range(len(theta)):
        own, mean = theta[row], means[row]
        run = _FACTORS if -own[0] * excess[row, -1] < 1e18 else 1  # the first theta is the least
        for start in range(0, length, run):
            for j in range(len(own)):
                products[j] = 1.0
            for x in excess[row, start : start + run]:
                for j in range(len(own)):
                    products[j] *= 1.0 - own[j] * x
            for j in range(len(own)):
                mean[j] += log(products[j]) / length
    return means
