"""Links, each as the `Scale` from a linear predictor to a mean."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesreg.distributions.scales import Scale
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.logistic import chances
from bayesreg_kernels.special import HALF_LOG_2PI


@dataclass(frozen=True)
class Link(Scale):
    """An inverse link. ``quantity`` is what the linear predictor measures."""

    quantity: str = ""

    def slope(self, u: Floats) -> Floats:
        """Return the derivative of the mean."""
        return np.exp(self.log_slope(u))


class _Logit(Link):
    def value(self, u: Floats) -> Floats:
        return chances(u) if np.ndim(u) == 2 else super().value(u)

    def slope(self, u: Floats) -> Floats:
        rarer = self.value(-abs(u))  # 1 - p would lose its digits where p is near 1
        return rarer * (1 - rarer)


class _Probit(Link):
    def value(self, u: Floats) -> Floats:
        return special.ndtr(u)

    def coordinate(self, x: Floats) -> Floats:
        return floats(special.ndtri(np.clip(x, 0, 1)))

    def log_slope(self, u: Floats) -> Floats:
        return -0.5 * u * u - HALF_LOG_2PI


class _Cloglog(Link):
    def value(self, u: Floats) -> Floats:
        return -np.expm1(-np.exp(u))

    def coordinate(self, x: Floats) -> Floats:
        return floats(np.log(-np.log1p(-np.clip(x, 0, 1))))

    def log_slope(self, u: Floats) -> Floats:
        return u - np.exp(u)


IDENTITY, LOG = Link(quantity="mean"), Link(0.0, quantity="log mean")
LOGIT, PROBIT, CLOGLOG = _Logit(0, 1, "log odds"), _Probit(0, 1, "probit"), _Cloglog(0, 1, "log hazard")
