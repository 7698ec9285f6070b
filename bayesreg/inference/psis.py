"""Pareto smoothing of importance weights (Vehtari, Simpson, Gelman, Yao and Gabry 2024)."""

import math

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.pareto import mean_logs

#: Weights whose tail has a larger Pareto k cannot be trusted.
MOST_PARETO_K = 0.7
#: Above this one their variance is infinite, so they are worth improving.
DOUBTFUL_PARETO_K = 0.5


def pareto_smooth(log_weights: Floats) -> tuple[Floats, Floats]:
    """Replace the largest weights by the quantiles of a generalised Pareto fitted to them.

    Draws lie along the last axis, so a units-by-draws array is smoothed one unit at a time.
    Returns the log weights, on their original scale, and each tail's shape k. A tail that is
    mostly ties is left alone: its k is ``inf`` if one draw outweighs the rest, and else ``-inf``.
    """
    smoothed = log_weights.reshape(-1, log_weights.shape[-1]).copy()
    start, rows = _tail_start(smoothed), np.arange(len(smoothed))[:, None]
    largest = np.argpartition(smoothed, start, axis=1)[:, start:]
    largest = largest[rows, np.argsort(smoothed[rows, largest], axis=1)]
    smoothed[rows, largest], k = _smooth_tails(smoothed[rows, largest])
    return smoothed.reshape(log_weights.shape), k.reshape(log_weights.shape[:-1])


def left_out(log_likelihood: Floats) -> tuple[Floats, Floats]:
    """Return each unit's log probability given the others, and its Pareto k, from units-by-draws values.

    A draw's weight is one over its likelihood, so their product is 1 except where it was smoothed.
    """
    start = _tail_start(log_likelihood)
    log_weights = -log_likelihood
    log_weights.partition(start, axis=1)
    tails = np.sort(log_weights[:, start:], axis=1)
    smoothed, k = _smooth_tails(tails)
    log_weights[:, start:], peak = smoothed, smoothed[:, -1:]
    log_weights -= peak
    total = np.log(np.exp(log_weights, out=log_weights).sum(axis=1)) + peak[:, 0]
    values = np.log(start + np.exp(smoothed - tails).sum(axis=1)) - total
    return np.where(tails[:, -1] == np.inf, -np.inf, values), k


def _tail_start(values: Floats) -> int:
    """Return the rank of the largest weight that is not smoothed."""
    draws: int = values.shape[1]
    return draws - 1 - math.ceil(min(draws / 5, 3 * math.sqrt(draws)))


def _smooth_tails(tails: Floats) -> tuple[Floats, Floats]:
    """Smooth all but the first of each row's sorted log weights; return them, and the shapes."""
    length, peak, smoothed = tails.shape[1] - 1, tails[:, -1:], tails.copy()
    tail = np.exp(tails - peak)
    cutoff, excess = tail[:, :1], tail[:, 1:] - tail[:, :1]
    fits = excess[:, _quartile(length)] > np.maximum(1e-12 * cutoff[:, 0], 1e-300)
    k = np.where(tail.sum(axis=1) < 2, np.inf, -np.inf)
    k[fits], scale = _fit_pareto(excess[fits])
    depth, shape = -np.log1p(-(np.arange(length) + 0.5) / length), np.where(k[fits], k[fits], 1e-30)[:, None]
    quantiles = cutoff[fits] + scale[:, None] * np.expm1(shape * depth) / shape
    smoothed[fits, 1:] = peak[fits] + np.log(np.minimum(quantiles, 1))
    return smoothed, k


def _quartile(length: int) -> int:
    return max(int(length / 4 + 0.5) - 1, 0)


def _fit_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """Return the shape and scale for each sorted row, by Zhang and Stephens's (2009) posterior mean."""
    length = excess.shape[1]
    count = 30 + math.isqrt(length)
    spread = 1 - np.sqrt(count / (np.arange(count) + 0.5))
    theta = 1 / excess[:, -1:] + spread / (3 * excess[:, _quartile(length), None])
    shapes = mean_logs(theta, excess)
    profile = np.nan_to_num(length * (np.log(-theta / shapes) - shapes - 1), nan=-np.inf)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    best = np.sum(weights * theta, axis=1) / weights.sum(axis=1)
    shape = np.log1p(-best[:, None] * excess).mean(axis=1)
    # Ten imagined draws at k = 0.5 steady the estimate from a short tail.
    return (length * shape + 5) / (length + 10), -shape / best
