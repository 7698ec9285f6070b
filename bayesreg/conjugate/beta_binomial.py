"""Binomial counts with beta probabilities. The population's coordinates are logit mean and logit rho."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesreg import priors
from bayesreg.conjugate import dirichlet
from bayesreg.conjugate.pair import Pair
from bayesreg.distributions import counts as families
from bayesreg.distributions.families import Beta
from bayesreg.distributions.scales import LOGIT
from bayesreg.errors import ImproperError
from bayesreg.inference.compact import Funnel
from bayesreg_kernels.arrays import Floats, floats


class BetaBinomial(Pair):
    """successes ~ Binomial(trials, p), with p ~ Beta(a, b): the Dirichlet-multinomial of two categories."""

    parameter, population, spread = "p", "Beta(a, b)", "sqrt(1/a + 1/b)"
    scales = {"mean": LOGIT, "rho": LOGIT}  # noqa: RUF012
    spread_power = 0.5
    flat = (1.0, 1.0)
    family = Beta
    predictive = families.BetaBinomial

    @property
    def default(self) -> priors.Beta | priors.Dirichlet:
        return priors.Beta(a=0.5, b=0.5)  # Jeffreys'

    def alpha(self, prior: Any) -> Floats:
        return floats([prior.a, prior.b])

    def prior(self, alpha: Floats) -> priors.Prior:
        return priors.Beta(a=alpha[0], b=alpha[1])

    def size(self, counts: Floats) -> Floats:
        return floats(counts.sum(axis=0))

    def sampling(self, size: Floats, parameter: Floats) -> families.Binomial:
        return families.Binomial(size, parameter)

    def log_constant(self, counts: Floats | list[Floats]) -> Floats:
        return families.log_coefficient(list(counts))

    def mode(self, a: Floats, b: Floats) -> tuple[Floats, Floats]:
        total = np.where((a > 1) & (b > 1), a + b - 2, np.nan)
        return (a - 1) / total, (a - 1) * (b - 1) / total**3

    def log_probability(self, counts: Floats, alpha: Floats) -> Floats:
        return families.log_dirichlet_multinomial(list(counts), list(alpha))

    def concentration(self, points: Floats) -> Floats:
        """Since rho = 1 / (a + b + 1), its logit is -log(a + b)."""
        return floats(special.expit([points[:, 0], -points[:, 0]]) * np.exp(-points[:, 1]))

    def points(self, a: Floats, b: Floats) -> Floats:
        return np.column_stack([np.log(a / b), -np.log(a + b)])

    def default_hyperprior(self, totals: Floats) -> priors.MeanSpread:
        # The mean has the pooled model's prior, so a Bayes factor between the two tests the spread alone.
        # Of several categories the rarest sets the spread, and a light tail would lift its share.
        spread = (priors.HalfCauchy if len(totals) > 2 else priors.HalfNormal)(scale=1).as_default()
        return priors.MeanSpread(mean=self.default, spread=spread)

    def log_hyperprior(self, prior: priors.MeanSpread) -> dirichlet.Hyperprior:
        assert prior.spread is not None
        return dirichlet.Hyperprior(self.alpha(prior.mean), prior.spread, slice(None))

    def log_marginal(self, counts: Floats) -> dirichlet.Tallies:
        return dirichlet.Tallies(counts)

    def centre(self, counts: Floats) -> Floats:
        return floats(np.log((counts[0] + 0.5) / (counts[1] + 0.5)))

    def funnel(self, totals: Floats) -> Funnel:
        return _LogOddsFunnel(floor=min(math.sqrt(np.sum(1 / (totals + 1))), 1), locates=True)

    def check_maximum(self, counts: Floats) -> None:
        if np.count_nonzero(counts, axis=0).max(initial=0) <= 1 < np.count_nonzero(counts.sum(axis=1)):
            raise ImproperError(
                "No group has more than one kind of outcome, so the likelihood grows without end as the "
                "spread does. Use the full posterior, which fit gives if you leave out method."
            )


@dataclass(frozen=True)
class _LogOddsFunnel(Funnel):
    """The spread is sqrt(1/a + 1/b), so it depends on the mean as well as on rho."""

    def spread(self, points: Floats) -> Floats:
        return dirichlet.spread(BetaBinomial().concentration(points))

    def coordinate(self, first: Floats, spread: Floats) -> Floats:
        return floats(2 * np.log(spread) + LOGIT.log_slope(first))
