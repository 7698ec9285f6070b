"""Poisson counts with gamma rates. The population's coordinates are log mean and log cv."""

import math
from dataclasses import dataclass

import numpy as np

from bayesreg import priors
from bayesreg.conjugate.pair import Pair, without_cancellation
from bayesreg.distributions.counts import NegativeBinomial, Poisson, log_factorial
from bayesreg.distributions.families import Gamma
from bayesreg.distributions.scales import LOG
from bayesreg.inference.compact import Funnel
from bayesreg.inference.condense import condense, tally
from bayesreg.inference.mode import LogDensity
from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.marginal import log_exposure_sums, log_multichoose_sums


class GammaPoisson(Pair):
    """events ~ Poisson(size * rate), with rate ~ Gamma(shape a, rate b)."""

    parameter = "rate"
    scales = {"mean": LOG, "cv": LOG}  # noqa: RUF012
    default = (0.5, 0.0)  # Jeffreys'
    flat = (1.0, 0.0)
    family = Gamma
    predictive = NegativeBinomial

    def sampling(self, size: Floats, parameter: Floats) -> Poisson:
        return Poisson(size * parameter)

    def prior(self, a: float, b: float) -> priors.Gamma:
        return priors.Gamma(shape=a, rate=b)

    def updated(self, a: Floats, b: Floats, events: Floats, size: Floats) -> tuple[Floats, Floats]:
        return a + events, b + size

    def mode(self, a: Floats, b: Floats) -> tuple[Floats, Floats]:
        return (a - 1) / b, (a - 1) / b**2

    def log_constant(self, events: Floats, size: Floats) -> Floats:
        return events * np.log(np.maximum(size, 1e-300)) - log_factorial(events)

    def population(self, points: Floats) -> tuple[Floats, Floats]:
        shape = np.exp(-2 * points[:, 1])
        return shape, shape * np.exp(-points[:, 0])

    def points(self, a: Floats, b: Floats) -> Floats:
        return np.column_stack([np.log(a / b), -0.5 * np.log(a)])

    def log_marginal(self, events: Floats, size: Floats) -> LogDensity:
        exposed = slice(None) if size.all() else size > 0
        events, size = events[exposed], size[exposed]
        exposure, (times, weighted) = condense(size, np.stack([np.ones(len(size)), events]))
        return _LogMarginal(events, size, tally(events), (exposure, times, weighted))

    def log_hyperprior(self, prior: priors.MeanSpread, points: Floats) -> Floats:
        assert isinstance(prior.mean, priors.Univariate)
        assert prior.spread is not None
        mean, cv = np.exp(points.T)
        constant = prior.mean.log_positive_mass() + prior.spread.log_positive_mass()
        return (
            prior.mean.log_density(mean)
            + prior.spread.log_density(cv)
            + points[:, 0]
            + points[:, 1]
            - constant
        )

    def centre(self, events: Floats, size: Floats) -> Floats:
        return np.log((events + 0.5) / np.where(size > 0, size, size.max(initial=0) or 1.0))

    def funnel(self, events: float, size: float) -> Funnel:
        return Funnel(floor=1 / math.sqrt(events + 1), locates=True)


@dataclass(frozen=True)
class _LogMarginal:
    """The sum of the groups' negative-binomial log probabilities."""

    events: Floats
    size: Floats
    counts: tuple[Floats, Floats]
    exposures: tuple[Floats, Floats, Floats]

    def __call__(self, points: Floats) -> Floats:
        pair = GammaPoisson()
        shape, rate = pair.population(points)
        magnitude = log_multichoose_sums(shape, *self.counts)
        return without_cancellation(
            magnitude + log_exposure_sums(shape, rate, *self.exposures),
            magnitude,
            len(self.events),
            lambda nodes, block: pair.log_probability(points[nodes], self.events[block], self.size[block]),
        )
