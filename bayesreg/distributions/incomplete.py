"""The incomplete gamma and beta functions and their inverses, mended where SciPy's are wrong."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

from bayesreg_kernels.arrays import Bools, Floats, floats

# From this many quantiles of betas, a series is about twice as fast as SciPy's search.
_MANY = 400
# Past this shape, SciPy cuts short the series for a far lower tail: by 40% at -4.6 sd of 1e8.
_LARGE_SHAPE = 1e5
# Taylor series in Temme's (1979) uniform expansion, which at such shapes is within 1e-12.
_DEVIANCE = 2 * (-1.0) ** np.arange(22) / np.arange(2, 24)
_FIRST_TERM = [-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515]
_SECOND_TERM = [-1 / 540, -1 / 288, 1 / 378]


def piecewise(
    where: Bools, there: Callable[..., Any], elsewhere: Callable[..., Any], *arrays: Floats
) -> Floats:
    """Apply one of two elementwise functions to each element of the ``arrays``, and spare the other."""
    if not np.any(where):
        return floats(elsewhere(*arrays))
    where, *whole = np.broadcast_arrays(where, *arrays)
    values = np.empty(where.shape)
    for chosen, function in ((where, there), (~where, elsewhere)):
        if chosen.any():
            values[chosen] = function(*(array[chosen] for array in whole))
    return values


def _temme(shape: Floats, x: Floats, sign: Floats | float) -> tuple[Floats, Floats]:
    """Return the lower tail, or the upper where ``sign`` is -1, and nearly the density."""
    excess = np.clip((x - shape) / shape, -0.15, 0.15)  # beyond, the tails underflow
    eta = excess * np.sqrt(polyval(excess, _DEVIANCE))
    density = np.exp(-shape * eta**2 / 2) / np.sqrt(2 * np.pi * shape)
    correction = density * (polyval(eta, _FIRST_TERM) + polyval(eta, _SECOND_TERM) / shape)
    return np.maximum(special.ndtr(sign * eta * np.sqrt(shape)) - sign * correction, 0), density / (
        1 + excess
    )


def gamma_tail(shape: Floats, x: Floats, upper: bool) -> Floats:
    """Return the probability that a gamma of rate 1 is above ``x``, or else below it."""
    exact, sign = (special.gammaincc, -1.0) if upper else (special.gammainc, 1.0)
    return piecewise(shape >= _LARGE_SHAPE, lambda *at: _temme(at[0], at[1], sign)[0], exact, shape, x)


def gamma_quantile(shape: Floats, q: Floats) -> Floats:
    """Invert the lower `gamma_tail`."""
    doubtful = (shape >= _LARGE_SHAPE) & (q > 0) & (q < 1e-4)
    return piecewise(doubtful, _far_gamma_quantile, special.gammaincinv, shape, q)


def _far_gamma_quantile(shape: Floats, q: Floats) -> Floats:
    found = shape * (1 - 1 / (9 * shape) + special.ndtri(q) / np.sqrt(9 * shape)) ** 3  # Wilson and Hilferty
    for _ in range(3):  # Newton's method on the log tail
        tail, density = _temme(shape, found, 1.0)
        found -= np.log(tail / q) * tail / density
    return floats(found)


def beta_quantile(a: Floats, b: Floats, q: Floats) -> Floats:
    """Invert the incomplete beta function."""
    if np.broadcast(a, b, q).size < _MANY:
        return _checked_beta_quantile(a, b, q)
    shape, score = np.broadcast(a, b, q).shape, special.ndtri(q)
    log_beta = special.betaln(a, b)
    a, b, q, score, log_beta = (
        np.broadcast_to(values, shape).ravel() for values in (a, b, q, score, log_beta)
    )
    x, far = np.full(len(q), np.nan), q > 1 - 1e-4  # a far upper tail is the mirror image's lower one
    first, second, tail, sign = np.where(far, b, a), np.where(far, a, b), np.where(far, 1 - q, q), 1 - 2 * far
    (at,) = np.nonzero((np.minimum(a, b) >= 1) & (a + b < 1e7) & (tail > 1e-30))
    logit = sign[at] * _rough_logit(a[at], b[at], score[at])
    for _ in range(4):
        with np.errstate(all="ignore"):  # a step that goes astray is left to SciPy
            logit, settled = _refined_logit(first[at], second[at], tail[at], log_beta[at], logit)
        x[at[settled]] = 1 / (1 + np.exp(-(sign[at] * logit)[settled]))
        at, logit = at[~settled], logit[~settled]
    rest = np.isnan(x)
    x[rest] = _checked_beta_quantile(a[rest], b[rest], q[rest])
    return x.reshape(shape)


def _rough_logit(a: Floats, b: Floats, score: Floats) -> Floats:
    """Return the logit of a beta's quantile at a normal score, by Cochran's approximation to Fisher's z."""
    first, second, bend = 1 / (2 * a - 1), 1 / (2 * b - 1), (score * score - 3) / 6
    mean = 2 / (first + second)
    z = score * np.sqrt(mean + bend) / mean + (second - first) * (bend + 5 / 6 - 2 / (3 * mean))
    return floats(np.log(a / b) + 2 * z)


def _refined_logit(a: Floats, b: Floats, q: Floats, log_beta: Floats, logit: Floats) -> tuple[Floats, Bools]:
    """Take a step of the inverse's Taylor series, and flag those so short that the error is under 1e-12."""
    x, total = 1 / (1 + np.exp(-logit)), a + b
    h = (q - special.betainc(a, b, x)) * np.exp(log_beta + b * logit - total * np.log(x))
    # The derivatives of the logit's log density, each times that power of h.
    g1, g2 = (a - total * x) * h, total * x * (x - 1) * h * h
    g3, g4, square = g2 * (1 - 2 * x) * h, g2 * (1 + 6 * x * (x - 1)) * h * h, g1 * g1
    series = 1 - g1 / 2 + (2 * square - g2) / 6 + (g1 * (7 * g2 - 6 * square) - g3) / 24
    series += (7 * g2 * g2 - g4 + 11 * g1 * g3 + square * (24 * square - 46 * g2)) / 120
    return logit + h * series, (square - g2 + h * h < 1e-4) & (logit < 9)


def _checked_beta_quantile(a: Floats, b: Floats, q: Floats) -> Floats:
    """Return SciPy's answer, checked: at a = 1000 it can be far off."""
    x = floats(special.betaincinv(a, b, q))
    agrees = np.abs(special.betainc(a, b, x) - q) <= 1e-8 * np.minimum(q, 1 - q) + 1e-15 * q
    if agrees.all():
        return x
    a, b, q, found = (np.broadcast_to(values, x.shape)[~agrees] for values in (a, b, q, x))
    # Beside 0 and 1 the floats may be too coarse to do better. Elsewhere, bisect among all of them.
    below, above = np.maximum(found * (1 - 1e-13) - 1e-307, 0), np.minimum(found * (1 + 1e-13) + 1e-307, 1)
    wrong = ~((special.betainc(a, b, below) <= q) & (q <= special.betainc(a, b, above))) & (a + b + q > 0)
    if wrong.any():
        bits = np.zeros(np.count_nonzero(wrong), dtype=np.int64)
        for place in range(61, -1, -1):
            trial = np.minimum((bits + 2**place).view(np.float64), 1)
            bits += 2**place * (special.betainc(a[wrong], b[wrong], trial) < q[wrong])
        found[wrong] = bits.view(np.float64)
    x[~agrees] = found
    return x
