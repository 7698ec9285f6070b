"""Student's t as a mixture of normals, which makes its sum with a normal another such mixture.

A t error is normal given its variance, whose logarithm u has the density exp(-df (u + exp(-u)) / 2) up to a
constant. The trapezoid rule in u converges geometrically, and the steps here leave about 1e-5 of a density.
"""

import numpy as np
from scipy import special

from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.normal_means import densities
from bayesreg_kernels.special import HALF_LOG_2PI

#: About how many normals stand for one t, for sizing blocks.
USUAL_NODES = 24
_MOST_NODES = 128
_DEPTH = 14.0  # the nodes go on until the log density has fallen this far
_LEAST_EXPONENT = -120.0  # as in `densities`


def log_density(gap: Floats, variance: Floats, df: Floats) -> Floats:
    """Return the log density of a t whose squared scale is ``variance``."""
    constant = np.log(special.poch(df / 2, 0.5) / np.sqrt(variance * df / 2)) - HALF_LOG_2PI
    return floats(constant - (df + 1) / 2 * np.log1p(gap * gap / (variance * df)))


def as_normals(gap: Floats, variance: Floats, df: Floats) -> tuple[Floats, Floats]:
    """Return the log weights and variances of normals that make a t, for errors up to ``gap`` in size.

    They run along a new first axis.
    """
    gap, variance, df = np.broadcast_arrays(gap, variance, df)
    fall, step = 2 * _DEPTH / df, 2 * np.pi / np.sqrt(12.5 * df + 90)
    lowest = -np.log1p(fall + np.sqrt(2 * fall))
    highest = np.log1p(gap * gap / (variance * df)) + fall + np.minimum(np.sqrt(2 * fall), 1)
    count = min(np.fmax.reduce((highest - lowest) / step, axis=None, initial=1) + 1, _MOST_NODES)
    logs = lowest + np.multiply.outer(np.arange(int(count)), step)
    log_weights = -df / 2 * (logs + np.expm1(-logs))
    return log_weights - np.log(np.exp(log_weights).sum(axis=0)), variance * np.exp(logs)


def student_densities(
    y: Floats, variance: Floats, df: Floats, means: Floats, sds: Floats
) -> tuple[Floats, Floats]:
    """Return what `densities` does, for errors that are t."""
    logs, points = np.empty((len(means), len(y))), sds == 0
    logs[points] = log_density(y - means[points, None], variance, df)
    if len(centres := means[~points]):
        farthest = np.maximum(y - centres.min(), centres.max() - y)
        log_weights, variances = as_normals(farthest, variance, df)
        values, log_factor = densities(np.tile(y, len(variances)), variances.ravel(), centres, sds[~points])
        log_weights += log_factor.reshape(variances.shape)
        peak = log_weights.max(axis=0)
        mixed = np.einsum("kjn,jn->kn", values.reshape(-1, *variances.shape), np.exp(log_weights - peak))
        logs[~points] = np.log(mixed) + peak
    peak = logs.max(axis=0)
    logs -= peak
    return np.exp(np.maximum(logs, _LEAST_EXPONENT, out=logs), out=logs), peak
