"""Overdispersed counts: y has the mean m = exp(eta) exposure / per, and the variance m + (cv m)^2."""

from dataclasses import dataclass

import numpy as np

from bayesreg.distributions import counts, families
from bayesreg.inference.condense import tally
from bayesreg.priors import Univariate
from bayesreg.regression.families.base import HALF_T
from bayesreg.regression.families.poisson import Poisson
from bayesreg.regression.hypers import Hyper
from bayesreg_kernels import likelihoods
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.special import stirling_error


@dataclass(frozen=True, kw_only=True)
class NegativeBinomial(Poisson):
    """The Poisson family, with a gamma factor of mean 1 on each row's rate. Its nuisance is cv^2."""

    cv: Univariate | float | None = None

    name, additive, information_varies = "negative-binomial", False, True
    remedies = {}  # noqa: RUF012

    def own(self, unit: float) -> list[Hyper]:
        return [Hyper.given("cv", self.cv, HALF_T)]

    def nuisance(self, own: Floats) -> Floats:
        return floats(own.clip(max=1e50) ** 2)

    @property
    def formula(self) -> likelihoods.Formula:
        if self.suppressed:
            return likelihoods.censored(likelihoods.negative_binomial, likelihoods.negative_binomial_growth)
        return likelihoods.observed(likelihoods.negative_binomial)

    def log_normaliser(self, outcome: Floats, nuisance: Floats) -> Floats:
        """Return log[Gamma(r + y) / (Gamma(r) r^y)] for r = 1 / cv^2, in a form that cancels nothing."""
        shape = 1 / nuisance
        errors = stirling_error(shape + outcome) - stirling_error(shape)
        return floats((shape + outcome - 0.5) * np.log1p(outcome * nuisance) - outcome + errors)

    def tally(self, outcome: Floats) -> tuple[Floats, Floats]:
        return tally(outcome)

    def information(self, nuisance: Floats, mean: float) -> Floats:
        return 1 / (1 + nuisance * mean)

    def distribution(self, mean: Floats, size: Floats, own: Floats) -> families.Family:
        return counts.NegativeBinomial(size * mean, own**-2, own**-2)
