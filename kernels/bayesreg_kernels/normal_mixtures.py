"""Quantiles of smooth normal mixtures, by Halley's method on many rows at once."""

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import formula, kernel
from bayesreg_kernels.special import exp, where

_TILE = 128
_MOST_STEPS = 12
_PEAK = 0.3989422804014327  # the standard normal density at 0


@formula
def _cdf_and_density(z: float) -> tuple[float, float]:
    """Return the standard normal's, to an absolute 1e-14, by Hart's (1968) rational approximation."""
    a = where(abs(z) < 12.0, abs(z), 12.0)
    top = ((0.0352624965998911 * a + 0.700383064443688) * a + 6.37396220353165) * a + 33.912866078383
    top = ((top * a + 112.079291497871) * a + 221.213596169931) * a + 220.206867912376
    bottom = ((0.0883883476483184 * a + 1.75566716318264) * a + 16.064177579207) * a + 86.7807322029461
    bottom = (((bottom * a + 296.564248779674) * a + 637.333633378831) * a + 793.826512519948) * a
    bell = exp(-0.5 * a * a)
    tail = bell * top / (bottom + 440.413735824752)
    return where(z > 0.0, 1.0 - tail, tail), _PEAK * bell


@kernel
def normal_mixture_quantiles(
    weights: Floats, mean: Floats, precision: Floats, q: Floats, start: Floats, tolerance: float
) -> Floats:
    """Return each row's quantile at its ``q``, or NaN where the steps from ``start`` do not settle.

    ``mean`` and ``precision`` (one over the sd) are components by rows. The distribution function's
    error is held to ``tolerance`` times the nearer tail.
    """
    result, x = np.empty(len(q)), start.copy()
    cdf, density, slope, rough = np.empty(_TILE), np.empty(_TILE), np.empty(_TILE), np.empty(_TILE)
    for i in range(len(q)):
        result[i] = np.nan
    for first in range(0, len(q), _TILE):
        rows = slice(first, first + _TILE)
        found, at, level = result[rows], x[rows], q[rows]
        for _ in range(_MOST_STEPS):
            for i in range(len(at)):
                cdf[i] = density[i] = slope[i] = rough[i] = 0.0
            for k in range(len(weights)):
                weight, centres, precisions = weights[k], mean[k, rows], precision[k, rows]
                for i in range(len(at)):
                    p = precisions[i]
                    z = (at[i] - centres[i]) * p
                    below, height = _cdf_and_density(z)
                    cdf[i] += weight * below
                    density[i] += weight * p * height
                    slope[i] -= weight * p * p * z * height
                    rough[i] += weight * p * p * p
            unsettled = 0
            for i in range(len(at)):
                step = (level[i] - cdf[i]) / density[i]
                step /= min(max(1 + 0.5 * step * slope[i] / density[i], 0.5), 2.0)
                at[i] += step
                # This bounds the cubic term of Taylor's series, which is all that Halley's step leaves.
                settled = rough[i] * abs(step * step * step) < tolerance * min(level[i], 1 - level[i])
                found[i] = where(settled & (found[i] != found[i]), at[i], found[i])
                unsettled += found[i] != found[i]
            if not unsettled:
                break
    return result
