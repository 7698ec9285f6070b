"""Pareto smoothing of importance weights (Vehtari, Simpson, Gelman, Yao and Gabry 2024)."""

import math

import numpy as np
from scipy import special

from bayesreg_kernels.arrays import Floats

#: Weights whose tail has a larger Pareto k cannot be trusted.
MOST_PARETO_K = 0.7


def pareto_smooth(log_weights: Floats) -> tuple[Floats, Floats]:
    """Replace the largest weights by the quantiles of a generalised Pareto fitted to them.

    Draws lie along the last axis, so a units-by-draws array is smoothed one unit at a time.
    Returns the log weights, on their original scale, and each tail's shape k. A tail that is
    mostly ties is left alone: its k is ``inf`` if one draw outweighs the rest, and else ``-inf``.
    """
    draws = log_weights.shape[-1]
    smoothed = log_weights.reshape(-1, draws).copy()
    length, rows = math.ceil(min(draws / 5, 3 * math.sqrt(draws))), np.arange(len(smoothed))[:, None]
    largest = np.argpartition(smoothed, -length - 1, axis=1)[:, -length - 1 :]
    largest = largest[rows, np.argsort(smoothed[rows, largest], axis=1)]
    peak = smoothed[rows, largest[:, -1:]]
    tail = np.exp(smoothed[rows, largest] - peak)
    cutoff, excess = tail[:, :1], tail[:, 1:] - tail[:, :1]
    fits = excess[:, _quartile(length)] > np.maximum(1e-12 * cutoff[:, 0], 1e-300)
    k = np.where(tail.sum(axis=1) < 2, np.inf, -np.inf)
    k[fits], scale = _fit_pareto(excess[fits])
    depth = -np.log1p(-(np.arange(length) + 0.5) / length)
    quantiles = cutoff[fits] + scale[:, None] * depth * special.exprel(k[fits, None] * depth)
    smoothed[rows[fits], largest[fits, 1:]] = peak[fits] + np.log(np.minimum(quantiles, 1))
    return smoothed.reshape(log_weights.shape), k.reshape(log_weights.shape[:-1])


def _quartile(length: int) -> int:
    return max(int(length / 4 + 0.5) - 1, 0)


def _fit_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """Return the shape and scale for each sorted row, by Zhang and Stephens's (2009) posterior mean."""
    length = excess.shape[1]
    count = 30 + math.isqrt(length)
    spread = 1 - np.sqrt(count / (np.arange(count) + 0.5))
    theta = 1 / excess[:, -1:] + spread / (3 * excess[:, _quartile(length), None])
    shapes = np.log1p(-theta[:, :, None] * excess[:, None]).mean(axis=2)
    profile = np.nan_to_num(length * (np.log(-theta / shapes) - shapes - 1), nan=-np.inf)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    best = np.sum(weights * theta, axis=1) / weights.sum(axis=1)
    shape = np.log1p(-best[:, None] * excess).mean(axis=1)
    # Ten imagined draws at k = 0.5 steady the estimate from a short tail.
    return (length * shape + 5) / (length + 10), -shape / best
