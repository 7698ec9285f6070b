"""The conjugate families, elementwise over arrays of parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from bayesreg.distributions.base import Pointwise
from bayesreg.distributions.incomplete import beta_quantile, gamma_quantile, gamma_tail
from bayesreg.distributions.variates import gammas, shares
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.special import HALF_LOG_2PI, log_poisson

# Past this size of both parameters SciPy's incomplete beta grows slow, and from 1e13 wrong, while a
# normal with the beta's skew is within 1e-9.
_SHARP = 1e9


class Family(ABC):
    """A dataclass of parameter arrays that broadcast against each other, and against ``x``."""

    discrete: ClassVar[bool] = False

    @property
    def parameters(self) -> tuple[Floats, ...]:
        """The parameters, broadcast to one shape."""
        return np.broadcast_arrays(*vars(self).values())

    def __getitem__(self, key: Any) -> Self:
        return type(self)(*(parameter[key] for parameter in self.parameters))

    @abstractmethod
    def moments(self) -> tuple[Floats, Floats]:
        """Return the mean and the variance."""

    @abstractmethod
    def log_pdf(self, x: Floats) -> Floats:
        """Return the log density, or the log probability of a count."""

    @abstractmethod
    def cdf(self, x: Floats) -> Floats:
        """Return P(X <= x)."""

    @abstractmethod
    def sf(self, x: Floats) -> Floats:
        """Return P(X > x)."""

    def at(self, function: Pointwise, x: Floats) -> Floats:
        """Return the density, `cdf` or `sf`, by name."""
        return floats(np.exp(self.log_pdf(x)) if function == "pdf" else getattr(self, function)(x))

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> Floats:
        """Draw one value for each element."""


class Continuous(Family):
    """A family with a quantile function."""

    support: ClassVar[tuple[float, float]]

    @abstractmethod
    def quantile(self, q: Floats) -> Floats:
        """Invert the distribution function."""


@dataclass(frozen=True)
class Normal(Continuous):
    """Normal(mean, sd); an sd of 0 is a point mass."""

    mean: Floats
    sd: Floats
    support = (-np.inf, np.inf)

    def moments(self) -> tuple[Floats, Floats]:
        mean, sd = self.parameters
        return mean, sd * sd

    def _score(self, x: Floats) -> Floats:
        score = (x - self.mean) / self.sd
        return score if np.all(self.sd) else np.where((self.sd == 0) & (x == self.mean), np.inf, score)

    def log_pdf(self, x: Floats) -> Floats:
        value = -0.5 * ((x - self.mean) / self.sd) ** 2 - np.log(self.sd) - HALF_LOG_2PI
        return (
            value
            if np.all(self.sd)
            else np.where(self.sd > 0, value, np.where(x == self.mean, np.inf, -np.inf))
        )

    def cdf(self, x: Floats) -> Floats:
        return special.ndtr(self._score(x))

    def sf(self, x: Floats) -> Floats:
        return special.ndtr(-self._score(x))

    def quantile(self, q: Floats) -> Floats:
        offset = self.sd * special.ndtri(q)
        return self.mean + (offset if np.all(self.sd) else np.where(self.sd > 0, offset, 0.0))

    def sample(self, rng: np.random.Generator) -> Floats:
        mean, sd = self.parameters
        return mean + sd * rng.standard_normal(mean.shape)


@dataclass(frozen=True)
class Student(Continuous):
    """Student's t about a ``centre``, with a positive ``scale``."""

    centre: Floats
    scale: Floats
    df: Floats
    support = (-np.inf, np.inf)

    def moments(self) -> tuple[Floats, Floats]:
        centre, scale, df = self.parameters
        return np.where(df > 1, centre, np.nan), np.where(df > 2, scale**2 / (1 - 2 / df), np.inf)

    def log_pdf(self, x: Floats) -> Floats:
        df, score = self.df, (x - self.centre) / self.scale
        constant = np.log(special.poch(df / 2, 0.5) / np.sqrt(df / 2) / self.scale) - HALF_LOG_2PI
        return floats(constant - (df + 1) / 2 * np.log1p(score**2 / df))

    def cdf(self, x: Floats) -> Floats:
        return floats(special.stdtr(self.df, (x - self.centre) / self.scale))

    def sf(self, x: Floats) -> Floats:
        return floats(special.stdtr(self.df, (self.centre - x) / self.scale))

    def quantile(self, q: Floats) -> Floats:
        return floats(self.centre + self.scale * special.stdtrit(self.df, q))

    def sample(self, rng: np.random.Generator) -> Floats:
        centre, scale, df = self.parameters
        return centre + scale * rng.standard_t(df)


@dataclass(frozen=True)
class Gamma(Continuous):
    """Gamma(shape, rate)."""

    shape: Floats
    rate: Floats
    support = (0.0, np.inf)

    def moments(self) -> tuple[Floats, Floats]:
        mean = self.shape / self.rate
        return mean, mean / self.rate

    def third_moment(self) -> Floats:
        """Return the third central moment."""
        return 2 * self.shape / (self.rate * self.rate * self.rate)

    def log_pdf(self, x: Floats) -> Floats:
        value = log_poisson(self.shape, self.rate * x) + np.log(self.shape) - np.log(x)
        at_zero = special.xlogy(self.shape - 1, 0.0) + np.log(self.rate)
        return np.where((x < 0) | np.isinf(x), -np.inf, np.where(x == 0, at_zero, value))

    def cdf(self, x: Floats) -> Floats:
        return gamma_tail(self.shape, self.rate * np.maximum(x, 0), upper=False)

    def sf(self, x: Floats) -> Floats:
        return gamma_tail(self.shape, self.rate * np.maximum(x, 0), upper=True)

    def quantile(self, q: Floats) -> Floats:
        return gamma_quantile(self.shape, q) / self.rate

    def sample(self, rng: np.random.Generator) -> Floats:
        shape, rate = self.parameters
        return gammas(shape, rng) / rate


@dataclass(frozen=True)
class Beta(Continuous):
    """Beta(a, b)."""

    a: Floats
    b: Floats
    support = (0.0, 1.0)

    def moments(self) -> tuple[Floats, Floats]:
        total = self.a + self.b
        mean = self.a / total
        return mean, mean * (self.b / total) / (total + 1)

    def third_moment(self) -> Floats:
        """Return the third central moment."""
        total = self.a + self.b
        return 2 * self.moments()[1] * (self.b - self.a) / (total * (total + 2))

    def log_pdf(self, x: Floats) -> Floats:
        a, b = self.a, self.b
        value = log_split(a, b, x, 1 - x) + np.log(a / (a + b) * b) - np.log(x) - np.log1p(-x)
        value = np.where(x == 0, special.xlogy(a - 1, 0.0) + np.log(b), value)
        value = np.where(x == 1, special.xlogy(b - 1, 0.0) + np.log(a), value)
        return np.where((x < 0) | (x > 1), -np.inf, value)

    def _where_sharp(self, x: Floats, exact: Callable[..., Any], limit: Callable[..., Floats]) -> Floats:
        """Return ``exact(a, b, x)``, but ``limit(mean, sd, skew, x)`` where both parameters are huge."""
        if not np.any(self.a >= _SHARP):
            return floats(exact(self.a, self.b, x))
        a, b, x = np.broadcast_arrays(self.a, self.b, x)
        sharp, values = np.minimum(a, b) >= _SHARP, np.empty(x.shape)
        values[~sharp] = exact(a[~sharp], b[~sharp], x[~sharp])
        mean, variance = Beta(a[sharp], b[sharp]).moments()
        sd = np.sqrt(variance)
        values[sharp] = limit(mean, sd, 2 * sd * (1 / mean - 1 / (1 - mean)), x[sharp])
        return values

    def cdf(self, x: Floats) -> Floats:
        return self._where_sharp(np.clip(x, 0, 1), special.betainc, lambda *at: special.ndtr(_unskewed(*at)))

    def sf(self, x: Floats) -> Floats:
        return self._where_sharp(np.clip(x, 0, 1), _beta_sf, lambda *at: special.ndtr(-_unskewed(*at)))

    def quantile(self, q: Floats) -> Floats:
        return self._where_sharp(q, beta_quantile, _skewed)

    def sample(self, rng: np.random.Generator) -> Floats:
        return floats(shares(np.stack(self.parameters), rng)[0])


def _beta_sf(a: Floats, b: Floats, x: Floats) -> Floats:
    a, b, x = np.broadcast_arrays(a, b, x)
    # The complement and the mirror image are several times faster than betaincc. But the first rounds a
    # small tail away, and the second a small x.
    small = x < 1e-3
    tail = floats(special.betainc(np.where(small, a, b), np.where(small, b, a), np.where(small, x, 1 - x)))
    tail[small] = 1 - tail[small]
    small &= tail < 1e-3
    tail[small] = special.betaincc(a[small], b[small], x[small])
    return tail


def _unskewed(mean: Floats, sd: Floats, skew: Floats, x: Floats) -> Floats:
    """Return the normal score of ``x`` in a nearly normal distribution (Cornish and Fisher)."""
    score = np.clip((x - mean) / sd, -50, 50)
    return floats(score - skew * (score**2 - 1) / 6)


def _skewed(mean: Floats, sd: Floats, skew: Floats, q: Floats) -> Floats:
    """Return the quantile of such a distribution on (0, 1)."""
    score = special.ndtri(q)
    return np.where(q % 1 > 0, mean + sd * (score + skew * (score**2 - 1) / 6), q)


def log_split(first: Floats, second: Floats, p: Floats, rest: Floats) -> Floats:
    """Return the binomial log probability of real counts ``first`` and ``second``; p + rest = 1."""
    total = first + second
    return floats(
        log_poisson(first, total * p) + log_poisson(second, total * rest) - log_poisson(total, total)
    )
