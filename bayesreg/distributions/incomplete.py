"""The incomplete gamma and beta functions and their inverses, mended where SciPy's are wrong."""

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

from bayesreg_kernels.arrays import Floats, floats

# Past this shape, SciPy cuts short the series for a far lower tail: by 40% at -4.6 sd of 1e8.
_LARGE_SHAPE = 1e5
# Taylor series in Temme's (1979) uniform expansion, which at such shapes is within 1e-12.
_DEVIANCE = 2 * (-1.0) ** np.arange(22) / np.arange(2, 24)
_FIRST_TERM = [-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515]
_SECOND_TERM = [-1 / 540, -1 / 288, 1 / 378]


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
    exact = special.gammaincc if upper else special.gammainc
    if not np.any(shape >= _LARGE_SHAPE):
        return floats(exact(shape, x))
    shape, x = np.broadcast_arrays(shape, x)
    large, tail = shape >= _LARGE_SHAPE, np.empty(x.shape)
    tail[~large] = exact(shape[~large], x[~large])
    tail[large] = _temme(shape[large], x[large], -1.0 if upper else 1.0)[0]
    return tail


def gamma_quantile(shape: Floats, q: Floats) -> Floats:
    """Invert the lower `gamma_tail`."""
    x = special.gammaincinv(shape, q)
    if not np.any(doubtful := (shape >= _LARGE_SHAPE) & (q > 0) & (q < 1e-4)):
        return floats(x)
    x, shape, q = np.array(x), *(np.broadcast_to(values, doubtful.shape)[doubtful] for values in (shape, q))
    found = shape * (1 - 1 / (9 * shape) + special.ndtri(q) / np.sqrt(9 * shape)) ** 3  # Wilson and Hilferty
    for _ in range(3):  # Newton's method on the log tail
        tail, density = _temme(shape, found, 1.0)
        found -= np.log(tail / q) * tail / density
    x[doubtful] = found
    return floats(x)


def beta_quantile(a: Floats, b: Floats, q: Floats) -> Floats:
    """Invert the incomplete beta function. SciPy's answer is checked: at a = 1000 it can be far off."""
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
