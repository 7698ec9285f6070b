"""Point estimates with Wald intervals, for parameters whose estimate may lie on a bound."""

import math
from dataclasses import dataclass

import numpy as np

from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.gaussian import Gaussian
from bayesreg_kernels.arrays import Floats, Ints


@dataclass(frozen=True)
class Clipped(Marginals):
    """The ``free`` marginals, with any mass beyond ``lower`` or ``upper`` put on that bound.

    The mean is still the estimate itself, and the sd its standard error.
    """

    free: Marginals
    lower: Floats
    upper: Floats

    def __len__(self) -> int:
        return len(self.free)

    def take(self, rows: Ints) -> "Clipped":
        return Clipped(self.free.take(rows), self.lower[rows], self.upper[rows])

    def moments(self) -> tuple[Floats, Floats]:
        return self.free.moments()

    def quantile(self, q: Floats) -> Floats:
        return np.clip(self.free.quantile(q), self.lower[:, None], self.upper[:, None])

    def pdf(self, x: Floats) -> Floats:
        return np.where((x < self.lower) | (x > self.upper), 0.0, self.free.pdf(x))

    def _unbounded(self, x: Floats) -> Floats:
        return np.where(x < self.lower, -np.inf, np.where(x >= self.upper, np.inf, x))

    def cdf(self, x: Floats) -> Floats:
        return self.free.cdf(self._unbounded(x))

    def sf(self, x: Floats) -> Floats:
        return self.free.sf(self._unbounded(x))


@dataclass(frozen=True)
class BoundedEstimates(Joint):
    """Estimates whose errors are jointly ``normal``, but which stay between ``lower`` and ``upper``."""

    normal: Gaussian
    lower: Floats
    upper: Floats

    def marginals(self) -> Marginals:
        """Return each estimate with its Wald interval."""
        return Clipped(self.normal.marginals(), self.lower, self.upper)

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        return np.clip(self.normal.sample(size, rng, rows), self.lower[rows], self.upper[rows])

    def covariance(self) -> Floats:
        return self.normal.matrix


def error_of_root(root: float, error: float) -> float:
    """Return how far an sd rises when its square rises by ``error``: the delta method, but finite at 0."""
    return error / (math.sqrt(root**2 + error) + root) if error else 0.0
