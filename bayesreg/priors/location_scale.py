"""Priors for coefficients and standard deviations. On an sd, a prior is restricted to positive values."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from bayesreg.errors import ImproperError
from bayesreg.priors.base import Univariate, frozen
from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.special import HALF_LOG_2PI

_LINE = (-math.inf, math.inf)


@dataclass(frozen=True)
class Flat(Univariate):
    """The improper constant density. A model under it has no evidence.

    Examples
    --------
    >>> Flat()
    Flat()
    """

    proper, support = False, _LINE

    def log_density(self, x: Floats) -> Floats:
        return np.zeros_like(x)

    def to_scipy(self) -> Any:
        raise ImproperError("A flat prior is not a distribution. Use a wide Normal or Uniform instead.")


@dataclass(frozen=True, kw_only=True)
class Normal(Univariate):
    """The normal distribution, with density proportional to exp(-(x - mean)^2 / (2 sd^2)).

    Examples
    --------
    >>> float(Normal(mean=0, sd=2.5).to_scipy().std())
    2.5
    """

    mean: float = 0.0
    sd: float
    support, _signed, _scales = _LINE, ("mean",), ("sd",)

    def log_density(self, x: Floats) -> Floats:
        return -0.5 * ((x - self.mean) / self.sd) ** 2 - math.log(self.sd) - HALF_LOG_2PI

    def log_positive_mass(self) -> float:
        return float(special.log_ndtr(self.mean / self.sd))

    def to_scipy(self) -> Any:
        return frozen("norm", self.mean, self.sd)


@dataclass(frozen=True, kw_only=True)
class StudentT(Univariate):
    """Student's t, with density proportional to (1 + ((x - mean) / scale)^2 / df)^(-(df + 1) / 2).

    Examples
    --------
    >>> print(StudentT(df=7, mean=0, scale=2.5))
    StudentT(df=7, mean=0, scale=2.5)
    """

    df: float
    mean: float = 0.0
    scale: float
    support, _signed, _scales = _LINE, ("mean",), ("scale",)

    def log_density(self, x: Floats) -> Floats:
        constant = float(special.betaln(self.df / 2, 0.5)) + math.log(self.scale * math.sqrt(self.df))
        return -(self.df + 1) / 2 * np.log1p(((x - self.mean) / self.scale) ** 2 / self.df) - constant

    def log_positive_mass(self) -> float:
        return math.log(special.stdtr(self.df, self.mean / self.scale))

    def to_scipy(self) -> Any:
        return frozen("t", self.df, self.mean, self.scale)


@dataclass(frozen=True)
class HalfNormal(Univariate):
    """The distribution of |X| for X ~ Normal(0, scale).

    Examples
    --------
    >>> print(HalfNormal(scale=0.5))
    HalfNormal(scale=0.5)
    """

    scale: float
    _scales = ("scale",)

    def log_density(self, x: Floats) -> Floats:
        return -0.5 * (x / self.scale) ** 2 - math.log(self.scale / 2) - HALF_LOG_2PI

    def to_scipy(self) -> Any:
        return frozen("halfnorm", scale=self.scale)


@dataclass(frozen=True)
class HalfCauchy(Univariate):
    """The density proportional to 1 / (1 + (x / scale)^2) on positive x.

    Examples
    --------
    >>> round(float(HalfCauchy(scale=5).to_scipy().median()), 6)
    5.0
    """

    scale: float
    _scales = ("scale",)

    def log_density(self, x: Floats) -> Floats:
        return -np.log1p((x / self.scale) ** 2) - math.log(math.pi * self.scale / 2)

    def to_scipy(self) -> Any:
        return frozen("halfcauchy", scale=self.scale)


@dataclass(frozen=True, kw_only=True)
class LogNormal(Univariate):
    """The distribution of X when log X ~ Normal(log median, log_sd).

    Examples
    --------
    >>> round(float(LogNormal(median=0.2, log_sd=1).to_scipy().median()), 6)
    0.2
    """

    median: float
    log_sd: float
    _scales = ("log_sd",)

    def log_density(self, x: Floats) -> Floats:
        return Normal(mean=math.log(self.median), sd=self.log_sd).log_density(np.log(x)) - np.log(x)

    def to_scipy(self) -> Any:
        return frozen("lognorm", self.log_sd, scale=self.median)


@dataclass(frozen=True, kw_only=True)
class Uniform(Univariate):
    """The constant density between two bounds.

    Examples
    --------
    >>> Uniform(lower=0, upper=10).support
    (0.0, 10.0)
    """

    lower: float
    upper: float
    _signed = ("lower", "upper")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower >= self.upper:
            raise ValueError(
                f"Uniform's lower bound, {self.lower:g}, must be below its upper, {self.upper:g}."
            )

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    def log_density(self, x: Floats) -> Floats:
        return np.full_like(x, -math.log(self.upper - self.lower))

    def log_positive_mass(self) -> float:
        return math.log((self.upper - max(self.lower, 0)) / (self.upper - self.lower))

    def widened(self, factor: float) -> Self:
        return replace(self, upper=self.lower + (self.upper - self.lower) * factor)

    def to_scipy(self) -> Any:
        return frozen("uniform", self.lower, self.upper - self.lower)


@dataclass(frozen=True)
class Reciprocal(Univariate):
    """The improper density 1 / x, which is flat in log x and so has no unit."""

    proper = False

    def log_density(self, x: Floats) -> Floats:
        return -np.log(x)

    def to_scipy(self) -> Any:
        raise ImproperError("The prior 1 / sigma is not a distribution.")

    def __str__(self) -> str:
        return "1 / sigma"
