"""Quantiles of normal mixtures, by bracketed Halley steps on many rows at once."""

import math

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import formula, kernel, subroutine
from bayesreg_kernels.special import exp, where

_TILE = 128
_MOST_STEPS = 200
_PEAK = 0.3989422804014327  # the standard normal density at 0


@formula
def _cdf_and_density(z: float) -> tuple[float, float]:
    """Return the standard normal's, to an absolute 1e-14, by Hart's (1968) rational approximation."""
    a = where(abs(z) < 30.0, abs(z), 30.0)
    top = ((0.0352624965998911 * a + 0.700383064443688) * a + 6.37396220353165) * a + 33.912866078383
    top = ((top * a + 112.079291497871) * a + 221.213596169931) * a + 220.206867912376
    bottom = ((0.0883883476483184 * a + 1.75566716318264) * a + 16.064177579207) * a + 86.7807322029461
    bottom = (((bottom * a + 296.564248779674) * a + 637.333633378831) * a + 793.826512519948) * a
    bell = exp(-0.5 * a * a)
    tail = bell * top / (bottom + 440.413735824752)
    return where(z > 0.0, 1.0 - tail, tail), _PEAK * bell


@kernel
def normal_mixture_quantiles(
    weights: Floats, mean: Floats, sd: Floats, q: Floats, scores: Floats, tolerance: float
) -> Floats:
    """Return the levels-by-rows quantiles at ``q``, whose standard normal quantiles are ``scores``.

    ``weights``, ``mean`` and ``sd`` are components by rows. The distribution function's error is held to
    ``tolerance`` times the nearer tail.
    """
    result, precision = np.empty(q.shape), np.empty((len(sd), _TILE))
    centre, width, x, low, high = (
        np.empty(_TILE),
        np.empty(_TILE),
        np.empty(_TILE),
        np.empty(_TILE),
        np.empty(_TILE),
    )
    sign, cdf, density, slope, bound = (
        np.empty(_TILE),
        np.empty(_TILE),
        np.empty(_TILE),
        np.empty(_TILE),
        np.empty(_TILE),
    )
    for first in range(0, q.shape[1], _TILE):
        rows, size = slice(first, first + _TILE), min(_TILE, q.shape[1] - first)
        # The narrow components set the start and the unit, so that a heavy tail cannot throw them far out.
        for i in range(size):
            centre[i] = width[i] = 0.0
        for k in range(len(sd)):
            weight, means, sds, precisions = weights[k, rows], mean[k, rows], sd[k, rows], precision[k]
            for i in range(size):
                precisions[i] = 1 / max(sds[i], 1e-150)
                width[i] += weight[i] * precisions[i]
                centre[i] += weight[i] * precisions[i] * means[i]
        for i in range(size):
            width[i] = 1 / width[i]
            centre[i] *= width[i]
        for j in range(len(q)):
            found, level, score = result[j, rows], q[j, rows], scores[j, rows]
            for i in range(size):
                low[i], high[i] = np.inf, -np.inf
            for k in range(len(sd)):  # a mixture's quantile lies among those of its components
                means, sds = mean[k, rows], sd[k, rows]
                for i in range(size):
                    own = means[i] + where(sds[i] > 0, score[i] * sds[i], 0.0)
                    low[i], high[i] = where(own < low[i], own, low[i]), where(own > high[i], own, high[i])
            for i in range(size):
                sign[i] = where(level[i] > 0.5, -1.0, 1.0)  # the nearer tail keeps its relative accuracy
                x[i] = min(max(centre[i] + width[i] * score[i], low[i]), high[i])
                found[i] = where((low[i] < high[i]) & (abs(score[i]) < np.inf), np.nan, x[i])
            for count in range(_MOST_STEPS):
                for i in range(size):
                    cdf[i] = density[i] = slope[i] = bound[i] = 0.0
                for k in range(len(sd)):
                    weight, means, precisions = weights[k, rows], mean[k, rows], precision[k]
                    for i in range(size):
                        z, p = (x[i] - means[i]) * precisions[i], precisions[i] * width[i]
                        tail, height = _cdf_and_density(sign[i] * z)
                        cdf[i] += weight[i] * tail
                        density[i] += weight[i] * p * height
                        slope[i] -= weight[i] * p * p * z * height
                        bound[i] += weight[i] * p * p * p
                unsettled, trusted = 0, count < 6 or count % 2 == 0
                for i in range(size):
                    tail = min(level[i], 1 - level[i])
                    lack = sign[i] * (tail - cdf[i])
                    low[i], high[i] = where(lack > 0, x[i], low[i]), where(lack > 0, high[i], x[i])
                    step = lack / density[i]
                    step /= min(max(1 + 0.5 * step * slope[i] / density[i], 0.5), 2.0)
                    moved = x[i] + step * width[i]
                    inside = (low[i] <= moved) & (moved <= high[i])
                    # This bounds the cubic term of Taylor's series, which is all that Halley's step leaves.
                    settled = inside & (bound[i] * abs(step * step * step) < tolerance * tail)
                    settled |= not high[i] - low[i] > 4e-16 * abs(x[i])
                    found[i] = where(
                        settled & (found[i] != found[i]), where(inside, moved, high[i]), found[i]
                    )
                    unsettled += found[i] != found[i]
                    x[i] = where(inside & trusted, moved, np.nan)
                if not unsettled:
                    break
                for i in range(size):
                    if x[i] != x[i]:
                        x[i] = _middle(low[i], high[i], centre[i], width[i])
            for i in range(size):
                found[i] = where(found[i] != found[i], high[i], found[i])
    return result


@subroutine
def _middle(low: float, high: float, centre: float, width: float) -> float:
    """Bisect on a scale that is linear within a few widths of the centre, and logarithmic beyond."""
    ends = math.asinh((low - centre) / width), math.asinh((high - centre) / width)
    return (low + high) / 2 if ends[1] - ends[0] < 1 else centre + width * math.sinh((ends[0] + ends[1]) / 2)
