"""Beta-function marginal likelihoods of counts, summed over a tally, at many nodes at once."""

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import kernel
from bayesreg_kernels.special import HALF_LOG_2PI, STIRLING_FROM, log, log1p, stirling_error, stirling_series


@kernel
def log_multichoose_sums(shape: Floats, counts: Floats, times: Floats) -> Floats:
    """Return the sum of ``times * log[Gamma(shape + count) / (Gamma(shape) count!)]`` for each shape.

    That is -log[count B(shape, count)]. Its log-gammas would cancel for a large shape, so they are
    combined through Stirling's formula first. Counts must be positive.
    """
    sums = np.empty(len(shape))
    groups = constant = 0.0
    for j in range(len(counts)):
        groups += times[j]
        constant += times[j] * (0.5 * log(counts[j]) + stirling_error(counts[j]) + HALF_LOG_2PI)
    for i in range(len(shape)):
        sums[i] = -constant - groups * stirling_error(shape[i])
    for j in range(len(counts)):
        k, weight = counts[j], times[j]
        for i in range(len(shape)):
            sums[i] += weight * ((shape[i] - 0.5) * log1p(k / shape[i]) + k * log1p(shape[i] / k))
        if k >= STIRLING_FROM:
            for i in range(len(shape)):
                sums[i] += weight * stirling_series(shape[i] + k)
        else:
            for i in range(len(shape)):
                sums[i] += weight * stirling_error(shape[i] + k)
    return sums


@kernel
def log_exposure_sums(shape: Floats, rate: Floats, exposure: Floats, times: Floats, events: Floats) -> Floats:
    """Return the negative binomial's remaining terms, which hold the exposures, for each node."""
    sums = np.zeros(len(shape))
    for j in range(len(exposure)):
        e, groups, count = exposure[j], times[j], events[j]
        for i in range(len(shape)):
            sums[i] -= groups * shape[i] * log1p(e / rate[i]) + count * log1p(rate[i] / e)
    return sums


@kernel
def beta_binomial_tail_ratio(k: Floats, n: Floats, a: Floats, b: Floats) -> Floats:
    """Return P(Y <= k) / P(Y = k) for a beta-binomial Y, by the recurrence of its probabilities."""
    ratios = np.empty(len(k))
    for i in range(len(k)):
        y, term, total = k[i], 1.0, 1.0
        while y > 0 and term * (y + 1) > 1e-17 * total * min(a[i], 1.0):
            term *= y * (n[i] - y + b[i]) / ((n[i] - y + 1) * (y - 1 + a[i]))
            total += term
            y -= 1
        ratios[i] = total
    return ratios
