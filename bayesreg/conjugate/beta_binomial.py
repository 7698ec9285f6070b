"""Binomial counts with beta probabilities. The population's coordinates are logit mean and logit rho."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from bayesreg import priors
from bayesreg.conjugate import dirichlet
from bayesreg.conjugate.pair import Pair
from bayesreg.distributions import counts
from bayesreg.distributions.counts import log_coefficient
from bayesreg.distributions.families import Beta
from bayesreg.distributions.scales import LOGIT
from bayesreg.inference.compact import Funnel
from bayesreg.inference.mode import LogDensity
from bayesreg_kernels.arrays import Floats, floats


def _concentration(points: Floats) -> Floats:
    """Return a and b, as two rows. Since rho = 1 / (a + b + 1), its logit is -log(a + b)."""
    return floats(special.expit([points[:, 0], -points[:, 0]]) * np.exp(-points[:, 1]))


def _log_marginal(tallies: dirichlet.Tallies, points: Floats) -> Floats:
    return tallies.log_marginal(_concentration(points))


class BetaBinomial(Pair):
    """events ~ Binomial(size, p), with p ~ Beta(a, b)."""

    parameter = "p"
    scales = {"mean": LOGIT, "rho": LOGIT}  # noqa: RUF012
    default = (0.5, 0.5)  # Jeffreys'
    flat = (1.0, 1.0)
    family = Beta
    predictive = counts.BetaBinomial

    def sampling(self, size: Floats, parameter: Floats) -> counts.Binomial:
        return counts.Binomial(size, parameter)

    def prior(self, a: float, b: float) -> priors.Beta:
        return priors.Beta(a=a, b=b)

    def updated(self, a: Floats, b: Floats, events: Floats, size: Floats) -> tuple[Floats, Floats]:
        return a + events, b + (size - events)

    def mode(self, a: Floats, b: Floats) -> tuple[Floats, Floats]:
        total = np.where((a > 1) & (b > 1), a + b - 2, np.nan)
        return (a - 1) / total, (a - 1) * (b - 1) / total**3

    def log_constant(self, events: Floats, size: Floats) -> Floats:
        return log_coefficient([events, size - events])

    def population(self, points: Floats) -> tuple[Floats, Floats]:
        a, b = _concentration(points)
        return a, b

    def points(self, a: Floats, b: Floats) -> Floats:
        return np.column_stack([np.log(a / b), -np.log(a + b)])

    def log_marginal(self, events: Floats, size: Floats) -> LogDensity:
        return partial(_log_marginal, dirichlet.Tallies([events, size - events]))

    def log_hyperprior(self, prior: priors.MeanSpread, points: Floats) -> Floats:
        assert isinstance(prior.mean, priors.Beta)
        assert prior.spread is not None
        return dirichlet.log_hyperprior(
            floats([prior.mean.a, prior.mean.b]), prior.spread, _concentration(points)
        )

    def centre(self, events: Floats, size: Floats) -> Floats:
        return np.log((events + 0.5) / (size - events + 0.5))

    def funnel(self, events: float, size: float) -> Funnel:
        return _LogOddsFunnel(
            floor=min(math.sqrt(1 / (events + 1) + 1 / (size - events + 1)), 1), locates=True
        )


@dataclass(frozen=True)
class _LogOddsFunnel(Funnel):
    """The spread is sqrt(1/a + 1/b), so it depends on the mean as well as on rho."""

    def spread(self, points: Floats) -> Floats:
        return dirichlet.spread(_concentration(points))

    def coordinate(self, first: Floats, spread: Floats) -> Floats:
        return floats(2 * np.log(spread) + LOGIT.log_slope(first))
