"""Quantiles of beta and gamma mixtures, by integrating their densities.

A density costs one ``exp`` where an incomplete beta function costs a hundred. On the logit or log
scale u, a component's log density is ``constant + a * t1(u) + b * t2(u)``, so a row's whole mixture
is tabulated in one vectorised pass, summed, and inverted.
"""

import math

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import formula, kernel, subroutine
from bayesreg_kernels.special import HALF_LOG_2PI, exp, log, softplus, stirling_error

_STRETCH = 3.0  # points lie at u = centre + scale * 3 sinh(z / 3), for evenly spaced z
_FIRST_STEP = 0.25
_MOST_POINTS = 4096
_DEPTH = 19.0  # tails are followed until the log density has fallen this far
_PAD = 4


@subroutine
def _place(
    weights: Floats, a: Floats, b: Floats, is_beta: bool, constant: Floats
) -> tuple[float, float, float, float]:
    """Fill in each component's log constant; return the centre, the scale and the range of z."""
    first = log(a[0] / b[0])
    mass = shift = square = 0.0
    lowest, highest = np.inf, -np.inf
    both = 1.0 if is_beta else 0.0
    for k in range(len(a)):
        mode, total = log(a[k] / b[k]) - first, a[k] + both * b[k]
        variance = 1 / a[k] + both / b[k]
        log_weight = log(weights[k])
        # Stirling's formula gives the density's height at its mode; taking away the terms there leaves the constant.
        remainder = both * (stirling_error(total) - stirling_error(b[k])) - stirling_error(a[k])
        at_mode = a[k] * log(a[k] / (total if is_beta else b[k])) + (
            b[k] * log(b[k] / total) if is_beta else -a[k]
        )
        constant[k] = log_weight + remainder - 0.5 * log(variance) - HALF_LOG_2PI - at_mode
        depth = max(_DEPTH + log_weight, 0.0)
        core = math.sqrt(2 * depth * variance)
        lowest = min(lowest, mode - core - depth / a[k])
        highest = max(highest, mode + core + both * depth / b[k])
        weight = weights[k] / variance
        mass += weight
        shift += weight * mode
        square += weight * mode * mode
    centre = shift / mass
    scale = min(math.sqrt(1 / mass + max(square / mass - centre * centre, 0.0)), 1.0)
    lower = math.asinh((lowest - centre) / (scale * _STRETCH))
    upper = math.asinh((highest - centre) / (scale * _STRETCH))
    return first + centre, scale, _STRETCH * lower, _STRETCH * upper


@formula
def _between(cdf: Floats, i: int, t: float) -> tuple[float, float]:
    """Interpolate between points i and i + 1 by Everett's formula; return the value and the slope."""
    value, slope = 0.0, 0.0
    for j, s, sign in ((i, 1 - t, -1.0), (i + 1, t, 1.0)):
        near, mid, far = cdf[j - 1] + cdf[j + 1], cdf[j - 2] + cdf[j + 2], cdf[j - 3] + cdf[j + 3]
        second = (near - 2 * cdf[j]) / 6
        fourth = (mid - 4 * near + 6 * cdf[j]) / 120
        sixth = (far - 6 * mid + 15 * near - 20 * cdf[j]) / 5040
        s2 = s * s
        value += s * (cdf[j] + (s2 - 1) * (second + (s2 - 4) * (fourth + (s2 - 9) * sixth)))
        slope += sign * (cdf[j] + (3 * s2 - 1) * second + (5 * s2 * (s2 - 3) + 4) * fourth)
    return value, slope


@subroutine
def _accumulate(density: Floats, cdf: Floats, count: int) -> float:
    """Sum an eighth-order rule into ``cdf``, and return an estimate of its largest error."""
    for i in range(_PAD):
        density[i] = density[_PAD + count + i] = density[2 * _PAD + count + i] = cdf[i] = 0.0
    roughness = 0.0
    for i in range(count + _PAD):
        f0, f1, f2, f3 = density[i], density[i + 1], density[i + 2], density[i + 3]
        f4, f5, f6, f7 = density[i + 4], density[i + 5], density[i + 6], density[i + 7]
        cdf[i + 4] = (68323 * (f3 + f4) - 9531 * (f2 + f5) + 1879 * (f1 + f6) - 191 * (f0 + f7)) / 120960
        roughness += abs(35 * (f3 - f4) - 21 * (f2 - f5) + 7 * (f1 - f6) - (f0 - f7))
    for i in range(_PAD, count + 2 * _PAD):
        cdf[i] += cdf[i - 1]
    return max(2e-4 * roughness, abs(cdf[count + 2 * _PAD - 1] - 1))


@kernel
def mixture_quantiles(
    weights: Floats, a: Floats, b: Floats, is_beta: bool, q: Floats, tolerance: float
) -> Floats:
    """Return logit or log quantiles of mixtures of Beta(a, b) or Gamma(a, rate b), one to a row.

    ``a`` and ``b`` are rows by components, and ``q`` is rows by probabilities. The step is halved
    until the distribution function is within ``tolerance``; a row that never is gets NaN.
    """
    result = np.empty(q.shape)
    constant = np.empty(len(weights))
    room = _MOST_POINTS + 3 * _PAD
    t1, t2, jacobian, density, cdf = (
        np.empty(room),
        np.empty(room),
        np.empty(room),
        np.empty(room),
        np.empty(room),
    )
    inner = density[_PAD:]
    for row in range(len(a)):
        centre, scale, start, stop = _place(weights, a[row], b[row], is_beta, constant)
        step, count, settled = 2 * _FIRST_STEP, 0, False
        while not settled and 2 * (stop - start) / step < _MOST_POINTS - 8:
            step /= 2
            count = (int((stop - start) / step) + 8) // 8 * 8
            for i in range(count):
                growth = exp((start + i * step) / _STRETCH)
                u = centre + 0.5 * scale * _STRETCH * (growth - 1 / growth)
                jacobian[i] = 0.5 * scale * step * (growth + 1 / growth)
                inner[i] = 0.0
                t1[i] = u
            if is_beta:
                for i in range(count):
                    u, excess = t1[i], softplus(-abs(t1[i]))
                    t1[i], t2[i] = min(u, 0.0) - excess, -max(u, 0.0) - excess
            else:
                for i in range(count):
                    t2[i] = -exp(min(t1[i], 500.0))
            for k in range(len(weights)):
                height, first, second = constant[k], a[row, k], b[row, k]
                for i in range(count):
                    inner[i] += exp(max(height + first * t1[i] + second * t2[i], -200.0))
            for i in range(count):
                inner[i] *= jacobian[i]
            settled = _accumulate(density, cdf, count) < tolerance
        for j in range(q.shape[1]):
            result[row, j] = np.nan
            if not settled or not cdf[_PAD] < q[row, j] < cdf[count + _PAD - 1]:
                continue
            low, high = _PAD, count + _PAD - 1
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if cdf[middle] < q[row, j] else (low, middle)
            t = (q[row, j] - cdf[low]) / (cdf[high] - cdf[low])
            for _ in range(3):
                value, slope = _between(cdf, low, t)
                t = min(max(t - (value - q[row, j]) / slope, 0.0), 1.0)
            growth = exp((start + (low - _PAD + t) * step) / _STRETCH)
            result[row, j] = centre + 0.5 * scale * _STRETCH * (growth - 1 / growth)
    return result
