"""Point estimates with Wald intervals, for parameters whose estimate may lie on a bound."""

import math
from dataclasses import dataclass

import numpy as np

from bayesreg.distributions.base import Joint, Marginals, Pointwise
from bayesreg.distributions.gaussian import Gaussian
from bayesreg.distributions.views import View
from bayesreg_kernels.arrays import Floats, Ints


@dataclass(frozen=True)
class Clipped(View):
    """The ``base``, with any mass beyond ``lower`` or ``upper`` put on that bound.

    The mean is still the estimate itself, and the sd its standard error.
    """

    lower: Floats
    upper: Floats

    def quantile(self, q: Floats) -> Floats:
        return np.clip(self.base.quantile(q), self.lower[:, None], self.upper[:, None])

    def at(self, function: Pointwise, x: Floats) -> Floats:
        above = x > self.upper if function == "pdf" else x >= self.upper
        return self.base.at(function, np.where(x < self.lower, -np.inf, np.where(above, np.inf, x)))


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
