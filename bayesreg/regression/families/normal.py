"""Measurements: y ~ Normal(eta, sigma)."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.distributions import families
from bayesreg.priors import Flat, Univariate
from bayesreg.priors.location_scale import Reciprocal
from bayesreg.regression.families.base import Family, Observed
from bayesreg.regression.families.links import IDENTITY
from bayesreg.regression.hypers import Hyper
from bayesreg_kernels import likelihoods
from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.special import HALF_LOG_2PI


@dataclass(frozen=True, kw_only=True)
class Normal(Family):
    """The normal family. Its nuisance is the precision, 1 / sigma^2."""

    sigma: Univariate | float | None = None

    name, gaussian, default_prior = "normal", True, Flat()
    links = {"identity": IDENTITY}  # noqa: RUF012
    remedies = {"outliers": 'For positive, skewed outcomes, take their log or use family="gamma".'}  # noqa: RUF012

    def read(self, rows: Rows, outcome: Hashable) -> Observed:
        return Observed(rows.numbers(outcome), np.ones(len(rows)))

    def own(self, unit: float) -> list[Hyper]:
        return [Hyper.given("sigma", self.sigma, Reciprocal(), unit)]

    def nuisance(self, own: Floats) -> Floats:
        return own**-2

    @property
    def formula(self) -> likelihoods.Formula:
        return likelihoods.observed(likelihoods.normal)

    def log_normaliser(self, outcome: Floats, nuisance: Floats) -> Floats:
        return np.log(nuisance) / 2 - HALF_LOG_2PI

    def information(self, nuisance: Floats, mean: float) -> Floats:
        return nuisance

    def distribution(self, mean: Floats, size: Floats, own: Floats) -> families.Family:
        return families.Normal(mean, own)

    def matching(self, mean: Floats, variance: Floats, size: Floats) -> families.Family:
        return families.Normal(mean, np.sqrt(variance))
