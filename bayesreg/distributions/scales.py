"""Increasing maps from an unbounded coordinate to a parameter's own range."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesreg_kernels.arrays import Floats, floats


@dataclass(frozen=True)
class Scale:
    """The identity on the whole line, ``lower + exp(u)`` above a bound, and a logistic between two."""

    lower: float = -math.inf
    upper: float = math.inf

    @property
    def linear(self) -> bool:
        """Whether the parameter is its own coordinate."""
        return math.isinf(self.lower)

    def value(self, u: Floats) -> Floats:
        """Return the parameter at coordinate ``u``."""
        if self.linear:
            return u
        return self.lower + (
            np.exp(u) if math.isinf(self.upper) else (self.upper - self.lower) * special.expit(u)
        )

    def coordinate(self, x: Floats) -> Floats:
        """Return the coordinate of ``x``, which is infinite at and beyond the bounds."""
        if self.linear:
            return x
        x = np.clip(x, self.lower, self.upper)
        return floats(np.log(x - self.lower) - (0 if math.isinf(self.upper) else np.log(self.upper - x)))

    def log_slope(self, u: Floats) -> Floats:
        """Return the log Jacobian, log(d value / du)."""
        if self.linear:
            return np.zeros_like(u)
        if math.isinf(self.upper):
            return u
        return floats(math.log(self.upper - self.lower) - np.abs(u) - 2 * np.log1p(np.exp(-np.abs(u))))


LINEAR, LOG, LOGIT = Scale(), Scale(0.0), Scale(0.0, 1.0)
