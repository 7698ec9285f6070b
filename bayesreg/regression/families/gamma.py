"""Positive measurements: y ~ Gamma with the mean exp(eta) and the coefficient of variation cv."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.distributions import families
from bayesreg.priors import Univariate
from bayesreg.regression.families.base import HALF_T, Family, Observed
from bayesreg.regression.hypers import Hyper
from bayesreg_kernels import likelihoods
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.special import HALF_LOG_2PI, stirling_error


@dataclass(frozen=True, kw_only=True)
class Gamma(Family):
    """The gamma family. Its nuisance is the shape, 1 / cv^2."""

    cv: Univariate | float | None = None

    name = "gamma"

    def read(self, rows: Rows, outcome: Hashable) -> Observed:
        values = rows.numbers(outcome)
        remedy = 'For counts, use family="negative-binomial"; for any other numbers, family="normal".'
        rows.refuse(values <= 0, outcome, "must be positive for the gamma family", remedy)
        return Observed(values, np.ones(len(rows)))

    def own(self, unit: float) -> list[Hyper]:
        return [Hyper.given("cv", self.cv, HALF_T)]

    def nuisance(self, own: Floats) -> Floats:
        return own**-2

    @property
    def formula(self) -> likelihoods.Formula:
        return likelihoods.observed(likelihoods.gamma)

    def log_constant(self, outcome: Floats, size: Floats) -> Floats:
        return -np.log(outcome)

    def log_normaliser(self, outcome: Floats, nuisance: Floats) -> Floats:
        return floats(np.log(nuisance) / 2 - HALF_LOG_2PI - stirling_error(nuisance))

    def information(self, nuisance: Floats, mean: float) -> Floats:
        return nuisance

    def distribution(self, mean: Floats, size: Floats, own: Floats) -> families.Family:
        return families.Gamma(own**-2, own**-2 / mean)

    def matching(self, mean: Floats, variance: Floats, size: Floats) -> families.Family:
        return families.Gamma(mean**2 / variance, mean / variance)
