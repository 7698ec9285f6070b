"""Quantiles of mixtures of binomials, Poissons or negative binomials, by adding up probabilities.

In all three, P(k + 1) / P(k) = (a k + c) / (k + 1), with a = 1 - mean / variance and c = mean^2 / variance
(Panjer 1981). One step of that costs a few hundred times less than a distribution function.
"""

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import kernel
from bayesreg_kernels.special import exp, log, log1p, where

_MOST_COUNT = 2_000
_LEAST_LOG = -600.0  # of P(0); a smaller one would underflow


@kernel
def summed_quantiles(weights: Floats, means: Floats, variances: Floats, q: Floats) -> Floats:
    """Return the quantiles at each row of ``q``, from the rows-by-components moments.

    Those that are too far from 0, or too far in a tail, are left as NaN.
    """
    found, room = np.empty(q.shape), np.empty((3, len(weights)))
    a, c, mass = room[0], room[1], room[2]
    for row in range(len(q)):
        mean, variance, unfit, left = means[row], variances[row], 0, 0
        for i in range(len(mass)):
            ratio = where(mean[i] == 0.0, 1.0, mean[i] / variance[i])
            a[i], c[i] = 1 - ratio, mean[i] * ratio
            log_zero = c[i] * where(a[i] == 0.0, -1.0, where(a[i] < 0.5, log1p(-a[i]), log(ratio)) / a[i])
            mass[i] = weights[i] * exp(log_zero)
            unfit += not ((log_zero > _LEAST_LOG) & (ratio > 0.0) & (ratio < 1e100))
        for j in range(q.shape[1]):
            found[row, j] = np.nan
            left += 0 < q[row, j] < 1 - 1e-6
        total = 0.0
        for k in range(0 if unfit else _MOST_COUNT):
            inverse = 1 / (k + 1)
            for i in range(len(mass)):
                total += mass[i]
                mass[i] = where(mass[i] > 1e-290, mass[i], 0.0) * (a[i] * k + c[i]) * inverse
            for j in range(q.shape[1]):
                if np.isnan(found[row, j]) and 0 < q[row, j] < 1 - 1e-6 and total >= q[row, j] * (1 - 1e-12):
                    found[row, j], left = k, left - 1
            if not left:
                break
    return found
