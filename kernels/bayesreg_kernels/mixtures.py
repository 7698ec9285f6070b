"""Quantiles of beta and gamma mixtures, by integrating their densities.

A density costs one ``exp`` where an incomplete beta function costs a hundred. On the logit or log
scale u, a component's log density is ``constant + a * t1(u) + b * t2(u)``, so a row's whole mixture
is tabulated in one vectorised pass, summed, and inverted.
"""

import math

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import formula, kernel, subroutine
from bayesreg_kernels.special import HALF_LOG_2PI, exp, log, log1p, softplus, stirling_error

_STRETCH = 4.0
_FIRST_STEP = 0.25
_MOST_POINTS = 4096
_DEPTH = 18.0  # tails are followed until the log density has fallen this far
_FAR_TAIL = 2e-4  # for a quantile beyond it they are followed further, and summed from their own end
_LEAST_TAIL = 1e-20
_PAD = 5


@formula
def _offset(z: float, skew: float) -> tuple[float, float]:
    """Return the distance from the centre at evenly spaced z, and its slope.

    It is a sinh, which reaches far tails in few steps, leaning toward the longer tail.
    """
    growth = exp(z / _STRETCH)
    right, left = 0.5 * (1 - skew) * growth, 0.5 * (1 + skew) / growth
    return _STRETCH * (right - left + skew), right + left


@formula
def _z_at(offset: float, skew: float) -> float:
    """Invert `_offset`."""
    root = math.sqrt(1 - skew * skew)
    return _STRETCH * (math.asinh((offset / _STRETCH - skew) / root) + math.atanh(skew))


@subroutine
def _place(
    weights: Floats, a: Floats, b: Floats, is_beta: bool, reach: float, constant: Floats
) -> tuple[float, float, float, float, float]:
    """Fill in each component's log constant; return the centre, scale, skew and range of z."""
    first, both = log(a[0] / b[0]), 1.0 if is_beta else 0.0
    mass = shift = square = lean = 0.0
    lowest, highest, log_count = np.inf, -np.inf, log(1.0 * len(a))
    for k in range(len(a)):
        mode, total = log(a[k] / b[k]), a[k] + both * b[k]
        variance, log_weight = 1 / a[k] + both / b[k], log(weights[k])
        # Stirling's formula gives the height at the mode; less the terms there, that is the constant.
        remainder = both * (stirling_error(total) - stirling_error(b[k])) - stirling_error(a[k])
        at_mode = -a[k] * log1p(b[k] / a[k]) - b[k] * log1p(a[k] / b[k]) if is_beta else a[k] * (mode - 1)
        constant[k] = log_weight + remainder - 0.5 * log(variance) - HALF_LOG_2PI - at_mode
        mode -= first
        depth = max(reach + log_count + log_weight, 0.0)
        core = math.sqrt(2 * depth * variance)
        lowest = min(lowest, mode - core - depth / a[k])
        highest = max(highest, mode + core + both * depth / b[k])
        weight = weights[k] / variance
        mass += weight
        shift += weight * mode
        square += weight * mode * mode
        lean += weights[k] * (1 - 2 * both * a[k] / total)
    centre = shift / mass
    scale = min(math.sqrt(1 / mass + max(square / mass - centre * centre, 0.0)), 1.0)
    skew = lean * min(_STRETCH * scale / 3, 0.7)  # the curve of the cube root that makes a gamma normal
    return (
        first + centre,
        scale,
        skew,
        _z_at((lowest - centre) / scale, skew),
        _z_at((highest - centre) / scale, skew),
    )


@subroutine
def _value_sd(weights: Floats, a: Floats, b: Floats, is_beta: bool) -> float:
    """Return the sd of the mixture on the value's own scale."""
    both = 1.0 if is_beta else 0.0
    first, shift, square = a[0] / (both * a[0] + b[0]), 0.0, 0.0
    for k in range(len(a)):
        total = both * a[k] + b[k]
        mean = a[k] / total
        shift += weights[k] * (mean - first)
        square += weights[k] * ((mean - first) ** 2 + mean * (b[k] / total) / (total + both))
    return math.sqrt(max(square - shift * shift, 0.0))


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
def _accumulate(density: Floats, cdf: Floats, count: int) -> None:
    """Sum an eighth-order rule into ``cdf``. Both arrays hold their points after `_PAD` zeros."""
    for i in range(_PAD):
        density[i] = density[_PAD + count + i] = density[2 * _PAD + count + i] = cdf[i] = 0.0
    for i in range(count + _PAD + 1):
        near = 68323 * (density[i + 3] + density[i + 4]) - 9531 * (density[i + 2] + density[i + 5])
        far = 1879 * (density[i + 1] + density[i + 6]) - 191 * (density[i] + density[i + 7])
        cdf[i + 4] = (near + far) / 120960
    for i in range(_PAD, count + 2 * _PAD):
        cdf[i] += cdf[i - 1]


@subroutine
def _invert(cdf: Floats, count: int, q: float) -> tuple[float, float]:
    """Return the position, in steps, at which ``cdf`` reaches ``q``, and an estimate of its error."""
    low, high = _PAD, count + _PAD - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if cdf[middle] < q else (low, middle)
    t, slope = (q - cdf[low]) / (cdf[high] - cdf[low]), 1.0
    for _ in range(3):
        value, slope = _between(cdf, low, t)
        t = min(max(t - (value - q) / slope, 0.0), 1.0)
    # The rule and the interpolation both err by about a thousandth of the eighth difference.
    eighth = 0.0
    for j in range(low, high + 1):
        near = 70 * cdf[j] - 56 * (cdf[j - 1] + cdf[j + 1]) + 28 * (cdf[j - 2] + cdf[j + 2])
        eighth += abs(near - 8 * (cdf[j - 3] + cdf[j + 3]) + cdf[j - 4] + cdf[j + 4])
    missing = abs(cdf[count + 2 * _PAD - 1] - 1) * min(q / _FAR_TAIL, 1.0)
    return low - _PAD + t, (5e-4 * eighth + missing) / abs(slope)


@kernel
def mixture_quantiles(
    weights: Floats, a: Floats, b: Floats, is_beta: bool, q: Floats, tolerance: float
) -> Floats:
    """Return logit or log quantiles of mixtures of Beta(a, b) or Gamma(a, rate b), one to a row.

    ``a`` and ``b`` are rows by components, and ``q`` is rows by probabilities. The step is halved until
    the quantiles are within about ``tolerance`` sds. One that never is, or lies past 1e-20, is NaN.
    """
    result, constant, room = np.empty(q.shape), np.empty(len(weights)), _MOST_POINTS + 3 * _PAD
    t1, t2, jacobian, density, cdf = (
        np.empty(room),
        np.empty(room),
        np.empty(room),
        np.empty(room),
        np.empty(room),
    )
    inner, mirror, sf = density[_PAD:], np.empty(room), np.empty(room)
    for row in range(len(a)):
        least = _FAR_TAIL
        for j in range(q.shape[1]):
            tail = min(q[row, j], 1 - q[row, j])
            least = min(least, tail) if tail > _LEAST_TAIL else least
        reach = _DEPTH + log(_FAR_TAIL / least)
        centre, scale, skew, start, stop = _place(weights, a[row], b[row], is_beta, reach, constant)
        step, settled, sd = 2 * _FIRST_STEP, False, _value_sd(weights, a[row], b[row], is_beta)
        for j in range(q.shape[1]):
            result[row, j] = np.nan
        while not settled and 2 * (stop - start) / step < _MOST_POINTS - 8:
            step /= 2
            count = (int((stop - start) / step) + 8) // 8 * 8
            for i in range(count):
                offset, slope = _offset(start + i * step, skew)
                t1[i], jacobian[i], inner[i] = centre + scale * offset, scale * step * slope, 0.0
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
            _accumulate(density, cdf, count)
            if not abs(cdf[count + 2 * _PAD - 1] - 1) < tolerance / 20:
                continue
            if least < _FAR_TAIL:
                for i in range(count):
                    mirror[_PAD + i] = inner[count - 1 - i]
                _accumulate(mirror, sf, count)
            settled = True
            for j in range(q.shape[1]):
                if min(q[row, j], 1 - q[row, j]) > _LEAST_TAIL:
                    if 1 - q[row, j] < _FAR_TAIL:
                        position, error = _invert(sf, count, 1 - q[row, j])
                        position = count - 1 - position
                    else:
                        position, error = _invert(cdf, count, q[row, j])
                    offset, slope = _offset(start + position * step, skew)
                    u = centre + scale * offset
                    # In a long tail, one sd of the logarithm is worth many of the value's.
                    worth = scale * slope * exp(u - 2 * softplus(u) if is_beta else u) / sd
                    if error * step * max(worth / 2, 1.0) < tolerance:
                        result[row, j] = u
                    else:
                        settled = False
    return result
