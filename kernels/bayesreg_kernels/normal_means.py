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
_GOLDEN = (math.sqrt(5) - 1) / 2
_NUDGE = 1e-12  # a probability this far inside a point mass has that point as its quantile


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


@subroutine
def _excess(mixture: Floats, x: float, q: float) -> tuple[float, float, float]:
    """Return P(X <= x) - q, taken from the nearer tail; the mass at ``x``; and the density."""
    below, at, above, density = _around(mixture, x)
    tail = min(q, 1 - q)  # apart from the sums, so that the compiler cannot add a small term to 1
    return below + at - tail if q < 0.5 else tail - above, at, density


@subroutine
def _quantile(mixture: Floats, q: float) -> float:
    """Return the least x with P(X <= x) >= q."""
    count, widest, running = mixture.shape[1], 0.0, 0.0
    for k in range(count):
        widest = max(widest, mixture[2, k])
    if widest == 0:
        for k in range(count):
            running += mixture[0, k]
            if running >= q:
                return float(mixture[1, k])
        return float(mixture[1, count - 1])
    if q == 0 or q == 1:
        return np.inf if q else -np.inf
    # Each normal is counted at a rough quantile of its own; the mixture's lies among them.
    tail = min(q, 1 - q)
    reach, score = math.sqrt(-2 * math.log(tail)), 4.91 * (q**0.14 - (1 - q) ** 0.14)
    low, high, x, smooth = np.inf, -np.inf, 0.0, 0.0
    for k in range(count):
        sd = math.sqrt(mixture[2, k])
        low, high = min(low, mixture[1, k] - reach * sd), max(high, mixture[1, k] + reach * sd)
        if sd > 0:
            smooth += mixture[0, k]
            x += mixture[0, k] * (mixture[1, k] + score * sd)
    x = x / smooth if smooth > 0 else low
    for k in range(count):  # the point masses either hold the quantile or narrow its bracket
        point = mixture[1, k]
        if mixture[2, k] == 0 and low <= point <= high and mixture[0, k] > 1e-14 * tail:
            excess, at, _ = _excess(mixture, point, q)
            if 0 <= excess < at:
                return float(point)
            low, high = (point, high) if excess < 0 else (low, point)
    for step in range(200):
        x = x if low < x < high and (step < 12 or step % 2) else 0.5 * (low + high)
        excess, _, density = _excess(mixture, x, q)
        if abs(excess) < 1e-7 * tail and density > 0:
            return float(min(max(x - excess / density, low), high))
        if not low < x < high:
            break
        low, high = (x, high) if excess < 0 else (low, x)
        x -= excess / density
    return float(high)


@kernel
def posterior_quantiles(prior: Floats, units: Floats, q: Floats) -> Floats:
    """Return the quantiles at the units-by-m probabilities ``q``."""
    result, mixture = np.empty(q.shape), np.empty(prior.shape)
    for row in range(len(q)):
        _posterior(prior, units, row, mixture)
        for j in range(q.shape[1]):
            result[row, j] = _quantile(mixture, q[row, j])
    return result


@subroutine
def _try_tail(mixture: Floats, tail: float, alpha: float, best: Floats) -> float:
    """Return the width of the interval above this lower tail, and keep its ends in ``best`` if shorter."""
    lower, upper = _quantile(mixture, tail + _NUDGE), _quantile(mixture, 1 - (alpha - tail) - _NUDGE)
    if upper - lower < best[1] - best[0]:
        best[0], best[1] = lower, upper
    return upper - lower


@kernel
def shortest_intervals(prior: Floats, units: Floats, alpha: float) -> Floats:
    """Return the shortest intervals that leave out at most ``alpha``, by searching over the lower tail."""
    result, mixture = np.empty((units.shape[1], 2)), np.empty(prior.shape)
    for row in range(len(result)):
        _posterior(prior, units, row, mixture)
        best, smooth = result[row], False
        best[0], best[1] = -np.inf, np.inf
        for k in range(prior.shape[1]):  # an interval may start or end on a point mass
            smooth = smooth or mixture[2, k] > 0
            if mixture[2, k] == 0 and mixture[0, k] > _NUDGE:
                below, _, above, _ = _around(mixture, mixture[1, k])
                for tail in (below, alpha - above):
                    if 0 <= tail <= alpha:
                        _try_tail(mixture, tail, alpha, best)
        if not smooth:
            continue
        step, middle, least = alpha / 8, 0.0, np.inf
        for j in range(8):
            width = _try_tail(mixture, (j + 0.5) * step, alpha, best)
            middle, least = ((j + 0.5) * step, width) if width < least else (middle, least)
        low, high = max(middle - step, 0.0), min(middle + step, alpha)
        for _ in range(24):  # golden-section search, which keeps its best point in the middle
            tail = middle + (1 - _GOLDEN) * ((high if high - middle > middle - low else low) - middle)
            width = _try_tail(mixture, tail, alpha, best)
            if width < least:
                tail, middle, least = middle, tail, width
            low, high = (low, tail) if tail > middle else (tail, high)
    return result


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
