"""The conjugate families, elementwise over arrays of parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from bayesreg.distributions.base import Pointwise
from bayesreg.distributions.incomplete import beta_quantile, gamma_quantile, gamma_tail, piecewise
from bayesreg.distributions.scales import Scale
from bayesreg.distributions.variates import gammas, shares
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.mixtures import mixture_quantiles
from bayesreg_kernels.normal_mixtures import normal_mixture_quantiles
from bayesreg_kernels.special import HALF_LOG_2PI, log_poisson

# Past this size of both parameters SciPy's incomplete beta grows slow, and from 1e13 wrong, while a
# normal with the beta's skew is within 1e-9.
_SHARP = 1e9
_TINY = 1e-300


class Family(ABC):
    """A dataclass of parameter arrays that broadcast against each other, and against ``x``."""

    discrete: ClassVar[bool] = False
    #: Whether ever wider members would take a mixture's mean to infinity in both directions.
    two_sided: ClassVar[bool] = False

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
    def mixed_quantile(self, weights: Floats, q: Floats, tolerance: float) -> Floats:
        """Return the quantiles of each row's mixture over its columns, to within ``tolerance`` sds."""

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> Floats:
        """Draw one value for each element."""


class Continuous(Family):
    """A family with a quantile function."""

    support: ClassVar[tuple[float, float]]

    @abstractmethod
    def quantile(self, q: Floats) -> Floats:
        """Invert the distribution function."""

    def mixed_quantile(self, weights: Floats, q: Floats, tolerance: float) -> Floats:
        return self.quantile(q) if len(weights) == 1 else self._solve(weights, q, tolerance)

    def _solve(self, weights: Floats, q: Floats, tolerance: float) -> Floats:
        return np.stack([_solve_mixtures(weights, self, level) for level in q.T]).T


class Positive(Continuous):
    """A gamma or a beta: the posterior of a rate or of a proportion."""

    @abstractmethod
    def third_moment(self) -> Floats:
        """Return the third central moment."""

    @abstractmethod
    def log_variance(self) -> Floats:
        """Return the variance of the logarithm."""

    @abstractmethod
    def inverse_moments(self) -> tuple[Floats, Floats]:
        """Return the mean of 1 / X, and its variance over that mean squared, where they exist."""

    def _solve(self, weights: Floats, q: Floats, tolerance: float) -> Floats:
        (a, b), scale = self.parameters, Scale(*self.support)
        q = np.broadcast_to(q, (len(a), q.shape[1]))
        found = scale.value(mixture_quantiles(weights, a, b, scale.upper == 1, q, tolerance))
        found = np.where(q % 1 > 0, found, np.where(q > 0, scale.upper, 0.0))
        rows, columns = np.nonzero(np.isnan(found))  # too far in a tail for the kernel
        if len(rows):
            found[rows, columns] = _solve_mixtures(weights, self[rows], q[rows, columns])
        return found


@dataclass(frozen=True)
class Normal(Continuous):
    """Normal(mean, sd); an sd of 0 is a point mass."""

    mean: Floats
    sd: Floats
    support, two_sided = (-np.inf, np.inf), True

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

    def _solve(self, weights: Floats, q: Floats, tolerance: float) -> Floats:
        mean, sd = self.parameters
        return normal_quantiles(weights[:, None], mean.T, sd.T, q, tolerance)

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
class Gamma(Positive):
    """Gamma(shape, rate)."""

    shape: Floats
    rate: Floats
    support = (0.0, np.inf)

    def moments(self) -> tuple[Floats, Floats]:
        mean = self.shape / self.rate
        return mean, mean / self.rate

    def third_moment(self) -> Floats:
        return 2 * self.shape / (self.rate * self.rate * self.rate)

    def log_variance(self) -> Floats:
        return floats(special.polygamma(1, self.parameters[0]))

    def inverse_moments(self) -> tuple[Floats, Floats]:
        return self.rate / (self.shape - 1), 1 / (self.shape - 2)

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
class Beta(Positive):
    """Beta(a, b)."""

    a: Floats
    b: Floats
    support = (0.0, 1.0)

    def moments(self) -> tuple[Floats, Floats]:
        total = self.a + self.b
        mean = self.a / total
        return mean, mean * (self.b / total) / (total + 1)

    def third_moment(self) -> Floats:
        total = self.a + self.b
        return 2 * self.moments()[1] * (self.b - self.a) / (total * (total + 2))

    def log_variance(self) -> Floats:
        return floats(special.polygamma(1, self.a) - special.polygamma(1, self.a + self.b))

    def inverse_moments(self) -> tuple[Floats, Floats]:
        total = self.a + self.b - 1
        return total / (self.a - 1), self.b / total / (self.a - 2)

    def log_pdf(self, x: Floats) -> Floats:
        a, b = self.a, self.b
        value = log_split(a, b, x, 1 - x) + np.log(a / (a + b) * b) - np.log(x) - np.log1p(-x)
        value = np.where(x == 0, special.xlogy(a - 1, 0.0) + np.log(b), value)
        value = np.where(x == 1, special.xlogy(b - 1, 0.0) + np.log(a), value)
        return np.where((x < 0) | (x > 1), -np.inf, value)

    def _where_sharp(self, x: Floats, exact: Callable[..., Any], limit: Callable[..., Floats]) -> Floats:
        """Return ``exact(a, b, x)``, but ``limit(mean, sd, skew, x)`` where both parameters are huge."""

        def nearly_normal(a: Floats, b: Floats, x: Floats) -> Floats:
            mean, variance = Beta(a, b).moments()
            return limit(mean, sd := np.sqrt(variance), 2 * sd * (1 / mean - 1 / (1 - mean)), x)

        return piecewise(np.minimum(self.a, self.b) >= _SHARP, nearly_normal, exact, self.a, self.b, x)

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


def normal_quantiles(weights: Floats, mean: Floats, sd: Floats, q: Floats, tolerance: float) -> Floats:
    """Return the rows-by-m quantiles of normal mixtures, whose components run along the first axis."""
    q, scores = (np.broadcast_to(values.T, (q.shape[1], mean.shape[1])) for values in (q, special.ndtri(q)))
    return normal_mixture_quantiles(np.broadcast_to(weights, mean.shape), mean, sd, q, scores, tolerance).T


def _solve_mixtures(weights: Floats, components: Continuous, q: Floats) -> Floats:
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
