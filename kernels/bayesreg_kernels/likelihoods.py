"""The log likelihood of one row of a regression, for each family and link.

Each formula takes the linear predictor ``eta``, the outcome ``y``, the trials or exposure ``n``, and
the family's ``nuisance`` parameter. It returns the log likelihood, but for terms without ``eta``; its
derivative in ``eta``, the score; and its negated second derivative, the weight.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesreg_kernels.jit import formula, named_after
from bayesreg_kernels.special import HALF_LOG_2PI, exp, log, log1p, mills_ratio, where

type Terms = tuple[Any, Any, Any]
type Formula = Callable[..., Terms]
#: Takes ``eta``; gives the terms of one success, and of one failure.
type Link = Callable[[Any], tuple[Terms, Terms]]


@formula
def _exp(x: Any) -> Any:
    """Return e^x, held within a range whose products neither overflow nor slow to subnormal speed."""
    return exp(where(x > 200.0, 200.0, where(x < -200.0, -200.0, x)))


@formula
def normal(eta: Any, y: Any, n: Any, precision: Any) -> Terms:
    """Y ~ Normal(eta, 1 / sqrt(precision))."""
    score = precision * (y - eta)
    return -0.5 * score * (y - eta), score, precision


@formula
def poisson(eta: Any, y: Any, n: Any, _: Any) -> Terms:
    """Y ~ Poisson(n e^eta)."""
    mean = n * _exp(eta)
    return y * where(eta > 200.0, 200.0, eta) - mean, y - mean, mean


@formula
def negative_binomial(eta: Any, y: Any, n: Any, squared_cv: Any) -> Terms:
    """Y has the mean m = n e^eta, and the variance m + squared_cv m^2."""
    mean = n * _exp(eta)
    ratio = 1.0 / (1.0 + squared_cv * mean)
    value = y * where(eta > 200.0, 200.0, eta) - (y + 1.0 / squared_cv) * log1p(squared_cv * mean)
    return value, (y - mean) * ratio, mean * ratio * ratio * (1.0 + squared_cv * y)


@formula
def gamma(eta: Any, y: Any, n: Any, shape: Any) -> Terms:
    """Y ~ Gamma with this shape and the mean e^eta."""
    excess = log(y) - eta
    ratio = _exp(excess)
    return shape * (where(excess > 200.0, 200.0, excess) + 1.0 - ratio), shape * (ratio - 1.0), shape * ratio


@formula
def _by_sign(eta: Any, likelier: Terms, rarer: Terms) -> tuple[Terms, Terms]:
    """Return a symmetric link's terms, from those of its two outcomes as functions of ``abs(eta)``."""
    up = eta > 0.0
    return (
        (
            where(up, likelier[0], rarer[0]),
            where(up, likelier[1], -rarer[1]),
            where(up, likelier[2], rarer[2]),
        ),
        (
            where(up, rarer[0], likelier[0]),
            where(up, rarer[1], -likelier[1]),
            where(up, rarer[2], likelier[2]),
        ),
    )


def _atanh_series() -> tuple[tuple[float, ...], ...]:
    """Fit 2 atanh(s) / s by a polynomial in s^2, up to s = 1/3. Return pairs of terms, the highest first."""
    series = np.polynomial.Polynomial(2 / np.arange(1, 40, 2)).convert([0, 1 / 9], np.polynomial.Chebyshev)
    terms = series.truncate(10).convert(kind=np.polynomial.Polynomial).coef
    return tuple(map(tuple, terms.reshape(-1, 2)[::-1].tolist()))


_ATANH = _atanh_series()


@formula
def logit(eta: Any) -> tuple[Terms, Terms]:
    """P = 1 / (1 + e^-eta)."""
    odds = exp(where(abs(eta) > 200.0, -200.0, -abs(eta)))
    # log(1 + odds) is 2 atanh(s). With odds of at most 1, that is cheaper than a logarithm.
    s = odds / (2.0 + odds)
    square, series = s * s, 0.0 * s
    for even, odd in _ATANH:
        series = series * (square * square) + (even + odd * square)
    likelier, log_likelier = 1.0 / (1.0 + odds), -s * series
    rarer = odds * likelier
    weight = rarer * likelier
    return _by_sign(eta, (log_likelier, rarer, weight), (log_likelier - abs(eta), -likelier, weight))


@formula
def probit(eta: Any) -> tuple[Terms, Terms]:
    """P = Phi(eta)."""
    z = abs(eta)
    log_density, ratio = -0.5 * z * z - HALF_LOG_2PI, mills_ratio(z)
    density = _exp(log_density)
    gain, hazard = density / (1.0 - density * ratio), 1.0 / ratio
    likelier = log1p(-density * ratio), gain, gain * (gain + z)
    return _by_sign(eta, likelier, (log_density + log(ratio), -hazard, hazard * (hazard - z)))


@formula
def cloglog(eta: Any) -> tuple[Terms, Terms]:
    """P = 1 - exp(-e^eta)."""
    m = _exp(eta)
    survival = _exp(-m)
    series = 1.0 - m * (1 / 2 - m * (1 / 6 - m * (1 / 24 - m * (1 / 120 - m * (1 / 720)))))
    small = m < 0.02
    factor = where(small, series, 1.0 - survival)  # P is m times it for a small m, and else it alone
    score = where(m > 200.0, 0.0, survival * where(small, 1.0, m) / factor)
    return (where(small, eta, 0.0) + log(factor), score, score * (score + m - 1.0)), (-m, -m, m)


@formula
def _trials(success: Terms, failure: Terms, y: Any, n: Any) -> Terms:
    return (
        y * success[0] + (n - y) * failure[0],
        y * success[1] + (n - y) * failure[1],
        y * success[2] + (n - y) * failure[2],
    )


@functools.cache
def binomial(link: Link) -> Formula:
    """Return the formula of y ~ Binomial(n, P), with P from the ``link``."""

    @formula
    @named_after(link)
    def binomial(eta: Any, y: Any, n: Any, _: Any) -> Terms:
        success, failure = link(eta)
        return _trials(success, failure, y, n)

    return binomial


@functools.cache
def with_background(link: Link) -> Formula:
    """Return the formula of y ~ Binomial(n, c + (1 - c) P), with P from the ``link``."""

    @formula
    @named_after(link)
    def with_background(eta: Any, y: Any, n: Any, c: Any) -> Terms:
        (log_p, score, weight), failure = link(eta)
        extra = (1.0 - c) * _exp(log_p)
        share = extra / (c + extra)
        success = log(c + extra), share * score, share * (weight - (1.0 - share) * score * score)
        return _trials(success, (failure[0] + log1p(-c), failure[1], failure[2]), y, n)

    return with_background


@formula
def poisson_growth(k: Any, n: Any, _: Any) -> Any:
    """Return what P(k + 1) / P(k) has beside 1 / (k + 1) and the terms in ``eta``."""
    return n


@formula
def binomial_growth(k: Any, n: Any, _: Any) -> Any:
    """Return the same for the binomial."""
    return n - k


@formula
def negative_binomial_growth(k: Any, n: Any, squared_cv: Any) -> Any:
    """Return the same for the negative binomial."""
    return n * (1.0 + k * squared_cv)


@functools.cache
def observed(family: Formula) -> Formula:
    """Return the ``family``'s formula as the regression kernels call it, for outcomes that are known."""

    @formula
    @named_after(family)
    def observed(eta: Any, y: Any, n: Any, width: Any, nuisance: Any) -> Terms:
        return family(eta, y, n, nuisance)

    return observed


@functools.cache
def censored(family: Formula, growth: Callable[[Any, Any, Any], Any]) -> Formula:
    """Return the formula for a count that may be anything from y to y + width.

    For every family of counts the three terms are linear in the count, so two counts give them all.
    """

    @formula
    @named_after(family)
    def censored(eta: Any, y: Any, n: Any, width: Any, nuisance: Any) -> Terms:
        value, score, weight = family(eta, y, n, nuisance)
        if width > 0:
            next_value, next_score, next_weight = family(eta, y + 1.0, n, nuisance)
            odds, shift = _exp(next_value - value), next_score - score
            total = term = 0.0 * odds + 1.0
            first = second = rescalings = 0.0 * odds
            for j in range(1, int(width) + 1):
                term = term * odds * growth(y + j - 1.0, n, nuisance) / (y + j)
                total, first, second = total + term, first + j * term, second + j * j * term
                huge = total > 1e150
                unit, rescalings = where(huge, 1e-150, 1.0), rescalings + where(huge, 1.0, 0.0)
                term, total, first, second = term * unit, total * unit, first * unit, second * unit
            mean = first / total
            value = value + log(total) + rescalings * log(1e150)
            weight = weight + mean * (next_weight - weight) - shift * shift * (second / total - mean * mean)
            score = score + mean * shift
        return value, score, weight

    return censored
