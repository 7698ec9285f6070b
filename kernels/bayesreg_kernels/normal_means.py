"""Normal means under a prior that is a mixture of normals, any of which may be a point mass.

A ``prior`` is an array of three rows: the components' weights, means (ascending) and sds. ``units``
has four: the estimate, its standard error (0 and infinity included), the point from which the
prior's means are measured, and the sd of noise to add to the posterior, as a predictive does.
"""

import math

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import kernel, subroutine
from bayesreg_kernels.special import HALF_LOG_2PI, exp

_TILE = 128
_LEAST_EXPONENT = -120.0  # keeps ratios of densities, and their squares, clear of underflow
_SQRT_HALF = math.sqrt(0.5)


@kernel
def densities(y: Floats, variance: Floats, means: Floats, sds: Floats) -> tuple[Floats, Floats]:
    """Return the components-by-rows densities of ``y``, and the log of a factor taken out of each row."""
    values, log_factor = np.empty((len(means), len(y))), np.empty(len(y))
    root, own = np.empty((len(means), _TILE)), np.empty(_TILE)
    for start in range(0, len(y), _TILE):
        stop = start + _TILE
        at, noise, peak = y[start:stop], variance[start:stop], log_factor[start:stop]
        for i in range(len(at)):
            own[i], peak[i] = 1 / math.sqrt(noise[i]), -1e300
        for k in range(len(means)):
            mean, spread, exponent = means[k], sds[k] * sds[k], values[k, start:stop]
            precision = root[k] if spread else own
            for i in range(len(at) if spread else 0):
                precision[i] = 1 / math.sqrt(noise[i] + spread)
            for i in range(len(at)):
                z = (at[i] - mean) * precision[i]
                exponent[i] = -0.5 * z * z
                peak[i] = exponent[i] if exponent[i] > peak[i] else peak[i]
        for k in range(len(means)):
            value, precision = values[k, start:stop], root[k] if sds[k] * sds[k] else own
            for i in range(len(at)):
                below = value[i] - peak[i]
                value[i] = exp(below if below > _LEAST_EXPONENT else _LEAST_EXPONENT) * precision[i]
        for i in range(len(at)):
            peak[i] -= HALF_LOG_2PI
    return values, log_factor


@subroutine
def _posterior(prior: Floats, units: Floats, row: int, out: Floats) -> None:
    """Fill ``out`` with one unit's posterior, laid out as a prior is, but with variances for sds."""
    y, variance, centre, noise = units[0, row], units[1, row] ** 2, units[2, row], units[3, row] ** 2
    count, weight, mean, spread = prior.shape[1], out[0], out[1], out[2]
    if variance == 0 or variance == np.inf:
        for k in range(count):
            weight[k] = prior[0, k]
            mean[k] = centre + prior[1, k] if variance else y
            spread[k] = noise + (prior[2, k] ** 2 if variance else 0.0)
        return
    for k in range(count):
        precision = 1 / (variance + prior[2, k] ** 2)
        gap, trust = y - (centre + prior[1, k]), prior[2, k] ** 2 * precision
        weight[k] = -0.5 * gap * gap * precision
        mean[k] = (centre + prior[1, k]) + trust * gap
        spread[k] = trust * variance + noise
    peak, total = -1e300, 0.0
    for k in range(count):
        peak = weight[k] if weight[k] > peak else peak
    for k in range(count):
        weight[k] = exp(weight[k] - peak) * prior[0, k] * math.sqrt(variance / (variance + prior[2, k] ** 2))
        total += weight[k]
    for k in range(count):
        weight[k] /= total


@kernel
def posterior_components(prior: Floats, units: Floats) -> Floats:
    """Return each unit's posterior, as `_posterior` lays it out."""
    result = np.empty((units.shape[1], 3, prior.shape[1]))
    for row in range(len(result)):
        _posterior(prior, units, row, result[row])
    return result


@kernel
def posterior_moments(prior: Floats, units: Floats) -> Floats:
    """Return each unit's posterior mean and sd."""
    result, mixture = np.empty((units.shape[1], 2)), np.empty(prior.shape)
    for row in range(len(result)):
        _posterior(prior, units, row, mixture)
        first, shift, variance = mixture[1, prior.shape[1] // 2], 0.0, 0.0
        for k in range(prior.shape[1]):
            shift += mixture[0, k] * (mixture[1, k] - first)
        for k in range(prior.shape[1]):
            variance += mixture[0, k] * (mixture[2, k] + (mixture[1, k] - first - shift) ** 2)
        result[row, 0], result[row, 1] = first + shift, math.sqrt(variance)
    return result


@subroutine
def _around(mixture: Floats, x: float) -> tuple[float, float, float, float]:
    """Return the probabilities below, at and above ``x``, and the density of the continuous part."""
    below = at = above = density = 0.0
    for k in range(mixture.shape[1]):
        weight, gap = mixture[0, k], x - mixture[1, k]
        tail = 0.0
        if mixture[2, k] > 0:
            precision = 1 / math.sqrt(mixture[2, k])
            z = abs(gap) * precision
            tail = 0.5 * math.erfc(z * _SQRT_HALF)
            density += weight * precision * exp(-0.5 * z * z - HALF_LOG_2PI) if z < 37 else 0.0
        elif gap == 0:
            at += weight
            continue
        below += weight * (1 - tail if gap > 0 else tail)
        above += weight * (tail if gap > 0 else 1 - tail)
    return below, at, above, density


@kernel
def posterior_tails(prior: Floats, units: Floats, x: Floats) -> Floats:
    """Return each unit's probabilities below, at and above its ``x``, and the continuous density there."""
    result, mixture = np.empty((len(x), 4)), np.empty(prior.shape)
    for row in range(len(x)):
        _posterior(prior, units, row, mixture)
        result[row, 0], result[row, 1], result[row, 2], result[row, 3] = _around(mixture, x[row])
    return result


@kernel
def point_mass_tails(mixtures: Floats) -> Floats:
    """Return the rows-by-components probabilities below each point mass, and NaN for a normal."""
    result = np.empty((len(mixtures), mixtures.shape[2]))
    for row in range(len(result)):
        mixture, before, smooth = mixtures[row], 0.0, False
        for k in range(mixture.shape[1]):
            smooth = smooth or mixture[2, k] > 0
        for k in range(mixture.shape[1]):
            if mixture[2, k] > 0:
                result[row, k] = np.nan
            else:
                result[row, k] = _around(mixture, mixture[1, k])[0] if smooth else before
                before += mixture[0, k]
    return result


@kernel
def quantiles_on_point_masses(mixtures: Floats, below: Floats, q: Floats) -> tuple[Floats, Floats]:
    """Return the quantiles that are point masses, or NaN; and for the rest, their level among the normals."""
    points, levels = np.empty(q.shape), np.empty(q.shape)
    for row in range(len(q)):
        mixture, smooth = mixtures[row], 0.0
        for k in range(mixture.shape[1]):
            smooth += mixture[0, k] if mixture[2, k] > 0 else 0.0
        for j in range(q.shape[1]):
            level, point, passed = q[row, j], np.nan, 0.0
            for k in range(mixture.shape[1]):
                if mixture[2, k] > 0:
                    continue
                if smooth and level <= below[row, k]:
                    break
                holds = level <= below[row, k] + mixture[0, k] and (level < 1 or not smooth)
                if holds or not smooth:
                    point = mixture[1, k]
                if holds:
                    break
                passed += mixture[0, k]
            points[row, j] = point
            levels[row, j] = (
                0.0
                if point == point
                else 1.0
                if level == 1
                else min(max((level - passed) / smooth, 0.0), 1 - 1e-16)
            )
    return points, levels


@kernel
def posterior_draws(prior: Floats, units: Floats, uniform: Floats, normal: Floats) -> Floats:
    """Turn units-by-draws uniform and normal variates into draws from the posteriors."""
    result, mixture = np.empty(uniform.shape), np.empty(prior.shape)
    for row in range(len(result)):
        _posterior(prior, units, row, mixture)
        for k in range(prior.shape[1]):
            mixture[0, k] += mixture[0, k - 1] if k else 0.0
            mixture[2, k] = math.sqrt(mixture[2, k])
        for j in range(uniform.shape[1]):
            chosen = 0
            for k in range(prior.shape[1] - 1):
                chosen += mixture[0, k] <= uniform[row, j]
            result[row, j] = mixture[1, chosen] + mixture[2, chosen] * normal[row, j]
    return result
