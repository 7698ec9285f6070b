"""Quantiles of mixtures, found from their exact distribution functions."""

import numpy as np
from scipy import special

from bayesreg.distributions.counts import Count
from bayesreg.distributions.families import Continuous
from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.normal_mixtures import normal_mixture_quantiles

_TINY = 1e-300
_SECANT_STEPS = 10  # after these, a search for a count only bisects


def normal_quantiles(weights: Floats, mean: Floats, sd: Floats, q: Floats, tolerance: float) -> Floats:
    """Return the rows-by-m quantiles of normal mixtures, whose components run along the first axis."""
    q, scores = (np.broadcast_to(values.T, (q.shape[1], mean.shape[1])) for values in (q, special.ndtri(q)))
    return normal_mixture_quantiles(np.broadcast_to(weights, mean.shape), mean, sd, q, scores, tolerance).T


def continuous_quantile(weights: Floats, components: Continuous, q: Floats) -> Floats:
    """Solve each row's mixture of any family for its own ``q``, by bracketed Newton steps."""
    # A mixture's quantile lies among those of its components.
    each = components.quantile(q[:, None])
    low, high = each.min(axis=1), each.max(axis=1)
    precision = 1 / np.maximum(np.sqrt(components.moments()[1]), 1e-150)
    width = 1 / (precision @ weights)
    start = np.clip((each * precision) @ weights * width, low, high)
    result = np.where(low < high, start, low)
    (rows,) = np.nonzero(low < high)
    state = np.stack([start, low, high, start, width, np.broadcast_to(q, low.shape)])
    floor, ceiling = components.support
    if len(rows) < len(low):
        components, state = components[rows], state[:, rows]
    for step in range(200):
        if not len(rows):
            break
        x, low, high, start, width, q = state
        excess, far = np.empty(len(x)), q > 1 - 1e-4  # near 1, a cdf has too few digits left
        excess[~far] = components[~far].cdf(x[~far, None]) @ weights - q[~far]
        excess[far] = 1 - q[far] - components[far].sf(x[far, None]) @ weights
        density = np.exp(components.log_pdf(x[:, None])) @ weights
        np.copyto(low, x, where=excess < 0)
        np.copyto(high, x, where=excess >= 0)
        newton = x - excess / density
        # Newton's error is the square of its last step, on the scale over which the density changes.
        near = np.minimum(
            np.minimum(width, np.minimum(x - floor, ceiling - x)), np.minimum(q, 1 - q) / density
        )
        done = np.abs(newton - x) <= 1e-4 * near
        result[rows] = np.where(done, newton, high)
        done |= high - low <= 4e-16 * np.abs(x) + _TINY
        if done.all():
            break
        if floor == 0:
            middle = np.sqrt(np.maximum(low, _TINY)) * np.sqrt(high)
        else:
            middle = start + width * np.sinh(
                (np.arcsinh((low - start) / width) + np.arcsinh((high - start) / width)) / 2
            )
        trusted = (low < newton) & (newton < high) & (step < 6 or step % 2 == 0)
        state[0] = np.where(trusted, newton, middle)
        if done.any():
            rows, components, state = rows[~done], components[~done], state[:, ~done]
    return result


def count_quantile(weights: Floats, components: Count, q: Floats, guess: Floats, stride: Floats) -> Floats:
    """Return each row's least count with P(Y <= count) >= q, by secants, or else strides and halves."""
    most = np.broadcast_to(components.most, components.parameters[0].shape)[:, 0]
    q = np.broadcast_to(q, most.shape)
    low, high = np.where(q < 1, -1.0, most), np.where(q > 0, most, 0.0)
    x, stride = np.clip(np.rint(guess), 0, most), np.ceil(np.maximum(stride, 1))
    (rows,) = np.nonzero(high - low > 1)
    last, last_excess, steps = x.copy(), np.full(len(x), np.nan), 0
    while len(rows):
        here, probability = x[rows], components[rows].cdf(x[rows, None]) @ weights
        reached = probability >= q[rows] * (1 - 1e-13)
        high[rows[reached]], low[rows[~reached]] = x[rows[reached]], x[rows[~reached]]
        middle = np.floor((low[rows] + high[rows]) / 2)
        x[rows] = np.where(
            reached, np.maximum(x[rows] - stride[rows], middle), np.minimum(x[rows] + stride[rows], middle)
        )
        # Normal scores are nearly linear in the count. The secant is rounded so as to cross the root.
        excess = special.ndtri(probability) - special.ndtri(q[rows])
        secant = np.ceil(here - excess * (here - last[rows]) / (excess - last_excess[rows])) - reached
        trusted = (low[rows] < secant) & (secant < high[rows]) & (np.abs(secant - here) < 16 * stride[rows])
        trusted &= np.isfinite(last_excess[rows]) & (steps < _SECANT_STEPS)
        x[rows[trusted]] = secant[trusted]
        last[rows], last_excess[rows], steps = here, excess, steps + 1
        stride[rows] *= 2
        rows = rows[(low[rows] < x[rows]) & (x[rows] < high[rows])]
    return high
