"""Sums over each group's rows, given its random intercept, at many points at once.

``odds`` is rows by points, without the intercepts. Group g has the rows from ``starts[g]`` to
``starts[g + 1]``. An intercept multiplies the odds, so no row needs an ``exp`` of its own.
"""

import numpy as np

from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.jit import kernel
from bayesreg_kernels.special import exp, log, log1p

#: Log odds and intercepts must each lie within this of 0, so that their odds can be multiplied.
MOST_LOG_ODDS = 340.0


@kernel
def odds_of(log_odds: Floats) -> Floats:
    """Return the odds of a matrix of log odds, in a third of the time of NumPy's ``exp`` without AVX-512."""
    odds = np.empty(log_odds.shape)
    for i in range(len(odds)):
        source, target = log_odds[i], odds[i]
        for k in range(len(source)):
            target[k] = exp(source[k])
    return odds


@kernel
def log_normalisers(odds: Floats, trials: Floats, starts: Ints, intercepts: Floats, run: int) -> Floats:
    """Return the sum of trials * log(1 + odds), for nodes-by-groups-by-points ``intercepts``.

    Up to ``run`` single trials are multiplied together and share one logarithm.
    """
    sums = np.zeros(intercepts.shape)
    width = odds.shape[1]
    factor, product = np.empty(width), np.empty(width)
    for group in range(len(starts) - 1):
        for node in range(len(intercepts)):
            total, intercept, held = sums[node, group], intercepts[node, group], 0
            for k in range(width):
                factor[k], product[k] = exp(intercept[k]), 1.0
            for i in range(starts[group], starts[group + 1]):
                row, n = odds[i], trials[i]
                if n == 1.0:
                    held += 1
                    for k in range(width):
                        product[k] *= 1.0 + row[k] * factor[k]
                else:
                    for k in range(width):
                        total[k] += n * log1p(row[k] * factor[k])
                if held == run or (held and i + 1 == starts[group + 1]):
                    held = 0
                    for k in range(width):
                        total[k] += log(product[k])
                        product[k] = 1.0
    return sums


@kernel
def success_moments(odds: Floats, trials: Floats, starts: Ints, intercepts: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the variance of each group's successes, for groups-by-points ``intercepts``."""
    means, variances = np.zeros(intercepts.shape), np.zeros(intercepts.shape)
    factor = np.empty(odds.shape[1])
    for group in range(len(starts) - 1):
        mean, variance, intercept = means[group], variances[group], intercepts[group]
        for k in range(len(factor)):
            factor[k] = exp(intercept[k])
        for i in range(starts[group], starts[group + 1]):
            row, n = odds[i], trials[i]
            for k in range(len(factor)):
                failure = 1.0 / (1.0 + row[k] * factor[k])
                expected = n * (row[k] * factor[k] * failure)
                mean[k] += expected
                variance[k] += expected * failure
    return means, variances


@kernel
def average_chances(odds: Floats, starts: Ints, intercepts: Floats, weights: Floats) -> Floats:
    """Return each row's chance, averaged over nodes-by-groups-by-points ``intercepts``."""
    averages, factor = np.zeros(odds.shape), np.empty(odds.shape[1])
    for group in range(len(starts) - 1):
        for node in range(len(intercepts)):
            intercept, weight = intercepts[node, group], weights[node, group]
            for k in range(len(factor)):
                factor[k] = exp(intercept[k])
            for i in range(starts[group], starts[group + 1]):
                row, average = odds[i], averages[i]
                for k in range(len(factor)):
                    average[k] += weight[k] * (row[k] * factor[k]) / (1.0 + row[k] * factor[k])
    return averages
