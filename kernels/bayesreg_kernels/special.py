"""Special functions, written once.

Called from Python they act on arrays through NumPy. In a kernel they are inlined as
branch-free polynomials, which LLVM vectorises where a call to the C library would stop it.
"""

import math
from typing import Any

import numpy as np
from numba import types
from scipy.special import erfcx

from bayesreg_kernels.jit import formula, in_kernels
from bayesreg_kernels.lanes import bit_cast, select

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_ONE_BITS = 0x3FF0000000000000
_TWO_52_BITS = 0x4330000000000000
STIRLING_FROM = 8.0


_to_bits = bit_cast(types.float64, types.int64)
_from_bits = bit_cast(types.int64, types.float64)
_single_to_bits = bit_cast(types.float32, types.int32)
_single_from_bits = bit_cast(types.int32, types.float32)


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Choose between two values."""
    return np.where(condition, chosen, otherwise)


def exp(x: Any) -> Any:
    """Return e^x. In kernels, x is clamped to [-708, 709], where the result is a normal number."""
    return np.exp(x)


def log(x: Any) -> Any:
    """Return log x. In kernels, x must be positive and finite."""
    return np.log(x)


def log1p(x: Any) -> Any:
    """Return log(1 + x). In kernels, x must be above -1 and finite."""
    return np.log1p(x)


@in_kernels(where)
def _where(condition: bool, chosen: float, otherwise: float) -> Any:
    return select(condition, chosen, otherwise)


@in_kernels(exp)
def _exp(x: float) -> Any:
    x = where(x < -708.0, -708.0, where(x > 709.0, 709.0, x))
    shifted = x * 1.4426950408889634 + _ROUNDER
    twos = shifted - _ROUNDER
    r = (x - twos * _LN2_HIGH) - twos * _LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    # Taylor's series to r^13 in Estrin's order, which keeps the dependency chains short.
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600 + r * (1 / 6227020800))
    series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))
    power: float = _from_bits((_to_bits(shifted) << 52) + _ONE_BITS)
    return series * power


@in_kernels(log)
def _log(x: float) -> float:
    # Split x into 2^twos * m with m in [sqrt(1/2), sqrt(2)); then log m = 2 atanh(s).
    bits = _to_bits(x) + (_ONE_BITS - _SQRT_HALF_BITS)
    twos: float = _from_bits(((bits >> 52) & 0x7FF) | _TWO_52_BITS) - (2.0**52 + 1023.0)
    m: float = _from_bits((bits & 0x000FFFFFFFFFFFFF) + _SQRT_HALF_BITS)
    s = (m - 1.0) / (m + 1.0)
    s2 = s * s
    s4 = s2 * s2
    s8 = s4 * s4
    low = (2 / 3 + s2 * (2 / 5)) + s4 * (2 / 7 + s2 * (2 / 9))
    high = (2 / 11 + s2 * (2 / 13)) + s4 * (2 / 15 + s2 * (2 / 17))
    series = s * s2 * (low + s8 * (high + s8 * (2 / 19)))
    return twos * _LN2_HIGH + (2.0 * s + (series + twos * _LN2_LOW))


@in_kernels(log1p)
def _log1p(x: float) -> Any:
    rounded = 1.0 + x
    return log(rounded) + (x - (rounded - 1.0)) / rounded


@formula
def exp_single(x: Any) -> Any:
    """Return e^x for x <= 0 in single precision, and at least e^-40. For kernels only."""
    x = np.float32(-40) if x < np.float32(-40) else x
    twos = x * np.float32(1.4426950408889634)
    shifted = twos + np.float32(1.5 * 2**23)
    r = twos - (shifted - np.float32(1.5 * 2**23))
    # The polynomial of least relative error for 2^r, on [-1/2, 1/2].
    high = (np.float32(0.00132647269) * r + np.float32(0.00967151266)) * r + np.float32(0.0555073374)
    series = ((high * r + np.float32(0.240222421)) * r + np.float32(0.693146978)) * r + np.float32(1)
    return _single_from_bits(np.int32(_single_to_bits(series) + np.int32(_single_to_bits(shifted) << 23)))


def _mills_series() -> tuple[float, ...]:
    """Interpolate (z + 5) times Mills's ratio by a polynomial in (z - 5) / (z + 5), highest power first."""

    def scaled(t: Any) -> Any:
        return 10 / (1 - t) * math.sqrt(math.pi / 2) * erfcx(5 * (1 + t) / (1 - t) / math.sqrt(2))

    chebyshev = np.polynomial.chebyshev
    return tuple(chebyshev.cheb2poly(chebyshev.chebinterpolate(scaled, 21))[::-1].tolist())


_MILLS = _mills_series()


@formula
def mills_ratio(z: Any) -> Any:
    """Return the normal's upper tail over its density, for z >= 0."""
    inverse = 1.0 / (z + 5.0)
    t = 1.0 - 10.0 * inverse
    series = 0.0 * t
    for coefficient in _MILLS:
        series = series * t + coefficient
    return series * inverse


@formula
def softplus(x: Any) -> Any:
    """Return log(1 + e^x), without overflow."""
    return where(x > 0.0, x, 0.0) + log1p(exp(-abs(x)))


@formula
def stirling_series(x: Any) -> Any:
    """Return ``stirling_error(x)`` for x of at least ``STIRLING_FROM``."""
    r = 1.0 / x
    s = r * r
    tail = 1 / 1188 - s * (691 / 360360 - s * (1 / 156))
    return r * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * tail))))


@formula
def stirling_error(x: Any) -> Any:
    """Return log Gamma(x) - (x - 1/2) log x + x - log sqrt(2 pi), for x > 0.

    Log-gammas that would cancel are combined on paper, which leaves only these small terms.
    """
    small = x < STIRLING_FROM
    z = where(small, x, 1.0)
    rising = (z + 1.0) * (z + 2.0) * (z + 3.0) * (z + 4.0) * (z + 5.0) * (z + 6.0) * (z + 7.0)
    shift = (z + 7.5) * log(z + 8.0) - (z + 0.5) * log(z) - log(rising) - 8.0
    return stirling_series(where(small, z + 8.0, x)) + where(small, shift, 0.0)


@formula
def log_poisson(count: Any, mean: Any) -> Any:
    """Return count log(mean) - mean - log(count!), for any real count >= 0.

    This is Loader's (2000) saddle-point form, which stays accurate for counts in the trillions.
    The binomial, gamma and beta densities and their compounds are all ratios of such terms.
    """
    k = where(count > 0.0, count, 1.0)
    excess = (mean - k) / k
    log_ratio = where(excess > -0.5, log1p(excess), log(mean / k))
    value = k * (log_ratio - excess) - stirling_error(k) - 0.5 * log(k) - HALF_LOG_2PI
    return where(count > 0.0, value, -mean)
