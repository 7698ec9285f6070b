"""Conjugate priors for rates, proportions and shares, and their elicitation."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import special

from bayesreg.distributions import families
from bayesreg.distributions.incomplete import gamma_quantile, gamma_tail
from bayesreg.errors import check_probability, public, suggestion
from bayesreg.priors.base import Prior, Univariate, frozen
from bayesreg_kernels.arrays import Floats, floats


def _largest_root(excess: Callable[[Any], Any], problem: str) -> float:
    """Return the largest strength, between 1e-4 and 1e15, at which ``excess`` changes sign."""
    from scipy.optimize import brentq

    strengths = np.geomspace(1e-4, 1e15, 2_000)
    signs = np.sign(excess(strengths))
    (crossings,) = np.nonzero(signs[:-1] * signs[1:] <= 0)
    if not len(crossings):
        raise ValueError(problem)
    low, high = strengths[crossings[-1] :][:2].tolist()
    return float(brentq(excess, low, high, xtol=1e-300, rtol=1e-14))


def _check_increasing(bound: float, prob: float, **values: float) -> None:
    check_probability("prob", prob)
    first, second = values.values()
    if not 0 < first < second < bound:
        raise ValueError(f"Need 0 < {' < '.join(values)} < {bound:g}, not {first!r} and {second!r}.")


@dataclass(frozen=True, kw_only=True)
class Gamma(Univariate):
    """The gamma distribution, with density proportional to x^(shape - 1) exp(-rate x).

    As the prior of a Poisson rate, it is worth ``shape`` events in an exposure of ``rate``.

    Examples
    --------
    >>> print(Gamma.from_mean(0.6, upper=1.444937533))
    Gamma(shape=3, rate=5)
    """

    shape: float
    rate: float

    @classmethod
    @public
    def from_mean(cls, mean: float, *, upper: float, prob: float = 0.975) -> Self:
        """Return the gamma with this mean that has probability ``prob`` below ``upper``.

        Two gammas fit, or none. This takes the one of larger shape, or raises ValueError.
        """
        _check_increasing(math.inf, prob, mean=mean, upper=upper)
        problem = (
            f"No gamma with mean {mean:g} has its {prob:g} quantile at {upper:g}. Lower upper, or raise prob."
        )
        shape = _largest_root(lambda a: gamma_tail(a, a * upper / mean, upper=False) - prob, problem)
        return cls(shape=shape, rate=shape / mean)

    @classmethod
    @public
    def from_interval(cls, lower: float, upper: float, prob: float = 0.95) -> Self:
        """Return the gamma whose equal-tailed interval of probability ``prob`` is (lower, upper)."""
        _check_increasing(math.inf, prob, lower=lower, upper=upper)
        tail = (1 - prob) / 2
        shape = _largest_root(
            lambda a: gamma_tail(a, gamma_quantile(a, floats(tail)) * (upper / lower), upper=True) - tail,
            f"No gamma has the interval ({lower:g}, {upper:g}).",
        )
        return cls(shape=shape, rate=float(gamma_quantile(floats(shape), floats(tail))) / lower)

    def log_density(self, x: Floats) -> Floats:
        return families.Gamma(floats(self.shape), floats(self.rate)).log_pdf(x)

    def widened(self, factor: float) -> Self:
        return replace(self, shape=self.shape / factor**2, rate=self.rate / factor**2)

    def to_scipy(self) -> Any:
        return frozen("gamma", self.shape, scale=1 / self.rate)


@dataclass(frozen=True, kw_only=True)
class Beta(Univariate):
    """The beta distribution, with density proportional to x^(a - 1) (1 - x)^(b - 1).

    As the prior of a proportion, it is worth ``a`` successes and ``b`` failures.

    Examples
    --------
    >>> Beta.from_interval(0.1, 0.4).to_scipy().ppf([0.025, 0.975]).round(6)
    array([0.1, 0.4])
    """

    a: float
    b: float
    support = (0.0, 1.0)

    @classmethod
    @public
    def from_mean(cls, mean: float, *, upper: float, prob: float = 0.975) -> Self:
        """Return the beta with this mean that has probability ``prob`` below ``upper``.

        Where two fit, this takes the more concentrated; where none does, it raises ValueError.
        """
        _check_increasing(1, prob, mean=mean, upper=upper)
        problem = (
            f"No beta with mean {mean:g} has its {prob:g} quantile at {upper:g}. Lower upper, or raise prob."
        )
        size = _largest_root(lambda n: special.betainc(n * mean, n * (1 - mean), upper) - prob, problem)
        return cls(a=size * mean, b=size * (1 - mean))

    @classmethod
    @public
    def from_interval(cls, lower: float, upper: float, prob: float = 0.95) -> Self:
        """Return the beta whose equal-tailed interval of probability ``prob`` is (lower, upper)."""
        _check_increasing(1, prob, lower=lower, upper=upper)
        tail = (1 - prob) / 2
        a = _largest_root(
            lambda a: special.betaincc(a, special.btdtrib(a, tail, lower), upper) - tail,
            f"No beta has the interval ({lower:g}, {upper:g}).",
        )
        return cls(a=a, b=float(special.btdtrib(a, tail, lower)))

    def log_density(self, x: Floats) -> Floats:
        return families.Beta(floats(self.a), floats(self.b)).log_pdf(x)

    def widened(self, factor: float) -> Self:
        return replace(self, a=self.a / factor**2, b=self.b / factor**2)

    def to_scipy(self) -> Any:
        return frozen("beta", self.a, self.b)


@dataclass(frozen=True)
class Dirichlet(Prior):
    """The Dirichlet distribution, with density proportional to the product of share^(alpha - 1).

    Parameters
    ----------
    alpha : float, sequence or dict
        The prior count of every category, of each in order, or of each by name.

    Examples
    --------
    >>> Dirichlet({"yes": 2, "no": 1}).concentration(["no", "yes"])
    array([1., 2.])
    """

    alpha: float | Sequence[float] | Mapping[Hashable, float]

    def __post_init__(self) -> None:
        given: Any = self.alpha
        if hasattr(given, "items"):  # a dict or a Series
            given = {name: float(value) for name, value in given.items()}
        else:
            given = float(given) if isinstance(given, Real) else tuple(map(float, given))
        object.__setattr__(self, "alpha", given)
        if not self._values.size or not ((self._values > 0) & np.isfinite(self._values)).all():
            raise ValueError(f"A Dirichlet's concentrations must be positive, finite numbers, not {given!r}.")

    @property
    def _values(self) -> Floats:
        return floats(list(self.alpha.values()) if isinstance(self.alpha, Mapping) else self.alpha)

    def concentration(self, categories: Sequence[Hashable]) -> Floats:
        """Return the prior count of each of these categories."""
        if isinstance(self.alpha, Mapping):
            for names, known, place in (
                (self.alpha, set(categories), "data"),
                (categories, self.alpha, "prior"),
            ):
                for name in names:
                    if name not in known:
                        raise ValueError(
                            f"Category {name!r} is not in the {place}. {suggestion(name, known)}"
                        )
            return floats([self.alpha[name] for name in categories])
        if self._values.ndim and len(self._values) != len(categories):
            raise ValueError(
                f"The prior has {len(self._values)} concentrations, for {len(categories)} categories."
            )
        return np.array(np.broadcast_to(self._values, len(categories)))

    def widened(self, factor: float) -> Self:
        values = (self._values / factor**2).tolist()
        return replace(
            self,
            alpha=dict(zip(self.alpha, values, strict=True)) if isinstance(self.alpha, Mapping) else values,
        )

    def to_scipy(self) -> Any:
        """Return the frozen ``scipy.stats.dirichlet``; this needs a concentration for each category."""
        if not self._values.ndim:
            raise ValueError("One number does not say how many categories there are. Give one for each.")
        return frozen("dirichlet", self._values)

    def __str__(self) -> str:
        shown = [f"{value:.4g}" for value in self._values.ravel()[:8]]
        if isinstance(self.alpha, Mapping):
            shown = [f"{name}: {value}" for name, value in zip(self.alpha, shown, strict=False)]
        return f"Dirichlet({', '.join(shown)}{', ...' if self._values.size > 8 else ''})"
