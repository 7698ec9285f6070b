"""Differences and ratios of two quantities that are independent at each node of a mixture."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy import special

from bayesreg.distributions.base import Composite, Contrast, Pointwise
from bayesreg.distributions.families import Beta, Gamma, Positive
from bayesreg_kernels.arrays import Floats, Ints, floats

# The tanh-sinh rule on (0, 1), which is not troubled by singular ends.
_STEPS = np.arange(-21, 22) / 7
LEVELS = special.expit(math.pi * np.sinh(_STEPS))
WEIGHTS = math.pi / 7 * np.cosh(_STEPS) * LEVELS * LEVELS[::-1]
_SMOOTH = 8  # a distribution function that leaves its bound at this power has no kink to speak of
_CLOSE = 1e-7  # in normal scores
#: Each function of a quantity, as that of its negative.
_OPPOSITE: dict[Pointwise, Pointwise] = {"cdf": "sf", "sf": "cdf", "pdf": "pdf"}


def contrast_of(first: Floats, second: Floats, kind: Contrast) -> Floats:
    """Return the difference or the ratio."""
    return first - second if kind == "difference" else first / second


def contrast_moments(first: Positive, second: Positive, kind: Contrast) -> tuple[Floats, Floats]:
    """Return the mean and variance of a contrast of independent betas or gammas; ``inf`` if there is none."""
    (mean, variance), (other_mean, other_variance) = first.moments(), second.moments()
    if kind == "difference":
        return mean - other_mean, variance + other_variance
    (inverse, relative), a = second.inverse_moments(), second.parameters[0]
    spread = inverse**2 * (variance + (variance + mean**2) * relative)
    return np.where(a > 1, mean * inverse, np.inf), np.where(a > 2, spread, np.inf)


@dataclass(frozen=True)
class _Side:
    """The nodes of a contrast at which the same one of the two is ``wide``."""

    weights: Floats
    wide: Positive
    narrow: Positive

    @cached_property
    def quantiles(self) -> Floats:
        """The narrow one's quantiles over its whole range. They are dear, and serve most points."""
        return self.narrow[:, None].quantile(LEVELS)


@dataclass(frozen=True)
class Convolution(Composite):
    """The contrast of ``first`` and ``second``, betas or gammas with an element for each of ``weights``.

    A probability is the wider one's distribution function, averaged over the narrower one's quantiles.
    There is one row, or as many ``copies`` as were taken.
    """

    weights: Floats
    first: Positive
    second: Positive
    kind: Contrast
    mean: float
    sd: float
    copies: int = 1

    @property
    def resolution(self) -> float:
        return 1e-5

    def __len__(self) -> int:
        return self.copies

    def take(self, rows: Ints) -> Self:
        return self if len(rows) == self.copies else replace(self, copies=len(rows))

    def moments(self) -> tuple[Floats, Floats]:
        return np.full(self.copies, self.mean), np.full(self.copies, self.sd)

    @cached_property
    def _widths(self) -> tuple[Floats, Floats]:
        """The two variances at each node; for a ratio, those of the logarithms."""
        if self.kind == "difference":
            return self.first.moments()[1], self.second.moments()[1]
        return self.first.log_variance(), self.second.log_variance()

    @property
    def _support(self) -> tuple[float, float]:
        return (-self.first.support[1], self.first.support[1]) if self.kind == "difference" else (0, math.inf)

    @cached_property
    def _sides(self) -> tuple[_Side, _Side]:
        """The nodes at which the first is the wider, and then the others."""
        direct = np.greater_equal(*self._widths)
        return (
            _Side(self.weights[direct], self.first[direct], self.second[direct]),
            _Side(self.weights[~direct], self.second[~direct], self.first[~direct]),
        )

    def _averaged(self, side: _Side, x: float, what: Pointwise) -> Floats:
        """Return the ``cdf``, ``sf`` or ``pdf`` at ``x`` of the wide one's contrast with the narrow one."""
        wide, narrow = side.wide, side.narrow
        if self.kind == "ratio" and isinstance(wide, Gamma) and isinstance(narrow, Gamma):
            scale = wide.rate / narrow.rate
            return beta_prime(wide.shape, narrow.shape, what, x * scale) * (scale if what == "pdf" else 1)
        # The integral stops where the wide one's support does, since the integrand has a kink there.
        least, most = contrast_of(floats(wide.support), floats(x), self.kind)
        start, stop = narrow.cdf(least), narrow.cdf(most)
        a, b = wide.parameters
        cut = (stop - start < 0.5) | (start > 0) & (a < _SMOOTH) | (stop < 1) & (b < _SMOOTH)
        start, stop, values = np.where(cut, start, 0), np.where(cut, stop, 1), side.quantiles.copy()
        values[cut] = narrow[cut, None].quantile(start[cut, None] + (stop - start)[cut, None] * LEVELS)
        bound = values + x if self.kind == "difference" else values * x
        terms = wide[:, None].at(what, bound) * (values if (what, self.kind) == ("pdf", "ratio") else 1)
        outside = 0 if what == "pdf" else start if what == "sf" else narrow.sf(most) * cut
        return floats(np.nan_to_num(terms, posinf=0.0) @ WEIGHTS * (stop - start) + outside)

    def _mixed(self, x: float, what: Pointwise) -> float:
        if not self._support[0] < x < self._support[1]:
            return float(what == ("sf" if x <= self._support[0] else "cdf"))
        direct, reverse = self._sides
        mirror, slope = (-x, 1.0) if self.kind == "difference" else (1 / x, 1 / x / x)
        here = self._averaged(direct, x, what)
        there = self._averaged(reverse, mirror, _OPPOSITE[what])
        total = direct.weights @ here + reverse.weights @ there * (slope if what == "pdf" else 1)
        return float(total) if what == "pdf" else min(float(total), 1.0)

    def at(self, function: Pointwise, x: Floats) -> Floats:
        return floats([self._mixed(value, function) for value in x])

    def quantile(self, q: Floats) -> Floats:
        tried: dict[float, float] = {}
        found = floats([self._solve(level, tried) for level in q.ravel()]).reshape(q.shape)
        return np.array(np.broadcast_to(found, (self.copies, q.shape[1])))

    def _solve(self, q: float, tried: dict[float, float]) -> float:
        """Match normal scores, in which the contrast (or the ratio's logarithm) is nearly linear.

        The search starts from the steps that were ``tried`` for other levels, by their normal scores.
        """
        if q in (0, 1):
            return self._support[int(q)]
        centre = self.weights @ contrast_of(self.first.moments()[0], self.second.moments()[0], self.kind)
        width, target = math.sqrt(self.weights @ np.add(*self._widths)), float(special.ndtri(q))

        def value(score: float) -> float:
            step = width * score
            return float(centre + step if self.kind == "difference" else centre * np.exp(step))

        def excess(score: float) -> float:
            tail = self._mixed(value(score), "cdf" if q < 0.5 else "sf")
            found = float(np.clip(special.ndtri(tail), -40, 40)) * (1 if q < 0.5 else -1)
            tried[found] = score
            return found - target if abs(found - target) > _CLOSE else 0.0

        known = sorted(tried)
        shift = np.interp(target, known, [tried[at] - at for at in known]) if tried else 0.0
        return value(_root(excess, target + float(shift)))


def beta_prime(a: Floats, b: Floats, function: Pointwise, odds: Floats) -> Floats:
    """Return the closed form for a ratio of gammas of rate 1: odds / (1 + odds) is Beta(a, b)."""
    if function == "sf":
        return Beta(b, a).cdf(1 / (1 + np.maximum(odds, 0)))
    values = Beta(a, b).at(function, 1 / (1 + 1 / np.where(odds > 0, odds, 0.0)))
    return np.where(odds > 0, values / (1 + odds) ** 2, 0.0) if function == "pdf" else values


def _root(increasing: Callable[[float], float], start: float) -> float:
    """Bracket the root of a function whose slope is about 1, then close in on it."""
    from scipy.optimize import brentq

    function = cache(increasing)
    step = -math.copysign(min(1.2 * abs(function(start)), 1.0) + 1e-9, function(start))
    while function(start) * function(start + step) > 0:
        start, step = start + step, 2 * step
    return float(brentq(function, start, start + step, xtol=1e-7, disp=False))
