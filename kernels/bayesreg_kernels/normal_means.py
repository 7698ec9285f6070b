"""Normal means under a prior that is a mixture of normals, any of which may be a point mass.

A ``prior`` is an array of three rows: the components' weights, means (ascending) and sds. ``units``
has four: the estimate, its standard error (0 and infinity included), the point from which the
prior's means are measured, and the sd of noise to add to the posterior, as a predictive does.
``mixtures`` are rows by (weights, means, variances) by components, with the point masses in order.
"""

import math

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import kernel, subroutine
from bayesreg_kernels.special import HALF_LOG_2PI, exp, where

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


@kernel
def given_error(gap: Floats, spread: Floats, log_weights: Floats, variances: Floats) -> tuple[Floats, ...]:
    """Weigh the normals that make up an error, given that it plus a normal of variance ``spread`` is ``gap``.

    Those two are nodes by groups, and the others are normals by groups. Returns the normals' weights and
    the precisions of their sums with the other, each normals by nodes by groups; and the gap's log density.
    """
    (nodes, groups), count = gap.shape, len(variances)
    weights, precision = np.empty((count, nodes, groups)), np.empty((count, nodes, groups))
    log_density, peak, total = np.empty(gap.shape), np.empty(groups), np.empty(groups)
    for n in range(nodes):
        for i in range(groups):
            peak[i], total[i] = -1e300, 0.0
        for k in range(count):
            for i in range(groups):
                precision[k, n, i] = 1 / (variances[k, i] + spread[n, i])
            for i in range(groups):
                weights[k, n, i] = value = log_weights[k, i] - 0.5 * gap[n, i] ** 2 * precision[k, n, i]
                peak[i] = value if value > peak[i] else peak[i]
        for k in range(count):
            for i in range(groups):
                weights[k, n, i] = value = exp(weights[k, n, i] - peak[i]) * math.sqrt(precision[k, n, i])
                total[i] += value
        for i in range(groups):
            log_density[n, i], total[i] = math.log(total[i]) + peak[i] - HALF_LOG_2PI, 1 / total[i]
        for k in range(count):
            for i in range(groups):
                weights[k, n, i] *= total[i]
    return weights, precision, log_density


@kernel
def posterior_mixtures(prior: Floats, units: Floats) -> Floats:
    """Return the units' posteriors."""
    count, mixtures = prior.shape[1], np.empty((units.shape[1], 3, prior.shape[1]))
    for row in range(len(mixtures)):
        y, variance, centre, noise = units[0, row], units[1, row] ** 2, units[2, row], units[3, row] ** 2
        weight, mean, spread = mixtures[row, 0], mixtures[row, 1], mixtures[row, 2]
        if variance == 0 or variance == np.inf:
            for k in range(count):
                weight[k] = prior[0, k]
                mean[k] = centre + prior[1, k] if variance else y
                spread[k] = noise + (prior[2, k] ** 2 if variance else 0.0)
            continue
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
            share = variance / (variance + prior[2, k] ** 2)
            weight[k] = exp(weight[k] - peak) * prior[0, k] * math.sqrt(share)
            total += weight[k]
        for k in range(count):
            weight[k] /= total
    return mixtures


@kernel
def mixture_moments(mixtures: Floats) -> Floats:
    """Return each row's mean and sd."""
    result, count = np.empty((len(mixtures), 2)), mixtures.shape[2]
    for row in range(len(result)):
        mixture = mixtures[row]
        first, shift, variance = mixture[1, count // 2], 0.0, 0.0
        for k in range(count):
            shift += mixture[0, k] * (mixture[1, k] - first)
        for k in range(count):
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
def mixture_tails(mixtures: Floats, x: Floats) -> Floats:
    """Return each row's probabilities below, at and above its ``x``, and the continuous density there."""
    result = np.empty((len(x), 4))
    for row in range(len(x)):
        result[row, 0], result[row, 1], result[row, 2], result[row, 3] = _around(mixtures[row], x[row])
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
            rest = 1.0 if level == 1 else min(max((level - passed) / smooth, 0.0), 1 - 1e-16)
            levels[row, j] = rest if math.isnan(point) else 0.0
    return points, levels


@kernel
def mixture_draws(mixtures: Floats, uniform: Floats, normal: Floats) -> Floats:
    """Turn rows-by-draws uniform and normal variates into draws from the mixtures."""
    result = np.empty(uniform.shape)
    for row in range(len(result)):
        draws, passed = result[row], 0.0
        for k in range(mixtures.shape[2]):  # a draw keeps the last component that its uniform reaches
            mean, sd = mixtures[row, 1, k], math.sqrt(mixtures[row, 2, k])
            for j in range(len(draws)):
                draws[j] = where(passed <= uniform[row, j], mean + sd * normal[row, j], draws[j])
            passed += mixtures[row, 0, k]
    return result
