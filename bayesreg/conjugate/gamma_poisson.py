"""Poisson counts with gamma rates. The population's coordinates are log mean and log cv."""

import math
from functools import partial

import numpy as np

from bayesreg import priors
from bayesreg.conjugate.pair import Cells, OfAlpha, Pair, without_cancellation
from bayesreg.data.groups import distinct_rows
from bayesreg.distributions.base import Marginals
from bayesreg.distributions.counts import NegativeBinomial, Poisson, log_factorial
from bayesreg.distributions.families import Gamma
from bayesreg.distributions.mixture import Mixture
from bayesreg.distributions.scales import LOG
from bayesreg.distributions.sums import Weights, owners
from bayesreg.distributions.views import Repeated, Rescaled
from bayesreg.inference.compact import Funnel
from bayesreg.inference.condense import condense, tally
from bayesreg.inference.mode import LogDensity
from bayesreg.inference.rules import Rule
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.marginal import log_exposure_sums, log_multichoose_sums


class GammaPoisson(Pair):
    """events ~ Poisson(exposure * rate), with rate ~ Gamma(shape a, rate b)."""

    parameter, population, spread = "rate", "Gamma(a, b)", "cv"
    scales = {"mean": LOG, "cv": LOG}  # noqa: RUF012
    spread_power = 1.0
    flat = (1.0, 0.0)
    family = Gamma
    predictive = NegativeBinomial
    default = None

    def alpha(self, prior: priors.Gamma | None) -> Floats:
        """Jeffreys' prior, the default, is half an event in no exposure."""
        return floats([0.5, 0] if prior is None else [prior.shape, prior.rate])

    def prior(self, alpha: Floats) -> priors.Gamma:
        return priors.Gamma(shape=alpha[0], rate=alpha[1])

    def size(self, counts: Floats) -> Floats:
        return floats(counts[1])

    def sampling(self, size: Floats, parameter: Floats) -> Poisson:
        return Poisson(size * parameter)

    def log_constant(self, counts: Floats | list[Floats]) -> Floats:
        events, exposure = counts
        return floats(events * np.log(np.maximum(exposure, 1e-300)) - log_factorial(events))

    def mode(self, a: Floats, b: Floats) -> tuple[Floats, Floats]:
        return (a - 1) / b, (a - 1) / b**2

    def marginals(self, rule: Rule, cells: Cells) -> Marginals:
        if len(rule) > 1 or cells.new_size is not None:
            return super().marginals(rule, cells)
        # Gammas of one shape differ only in scale.
        (shape,), (rate,) = cells.concentration(rule.points)
        codes, first = distinct_rows(cells.a)
        standard = Mixture.exact(Gamma(shape + cells.a[first], np.ones(1)))
        return Rescaled(Repeated(standard, codes), 1 / (rate + cells.b))

    def exact_sums(self, alpha: Floats, weights: Weights) -> Marginals | None:
        """Gammas of one scale add up to a gamma, as rates weighted by their exposures do."""
        (shape, rate), owner = alpha[:, weights.indices], owners(weights)
        common = (rate := rate / weights.data)[weights.indptr[:-1]]
        if not np.allclose(rate, common[owner], rtol=1e-9, atol=0):
            return None
        return Mixture.exact(Gamma(floats(np.bincount(owner, shape)), common))

    def concentration(self, points: Floats) -> Floats:
        shape = np.exp(-2 * points[:, 1])
        return floats([shape, shape * np.exp(-points[:, 0])])

    def points(self, a: Floats, b: Floats) -> Floats:
        return np.column_stack([np.log(a / b), -0.5 * np.log(a)])

    def default_hyperprior(self, totals: Floats) -> priors.MeanSpread:
        events, exposure = totals
        mean = priors.LogNormal(median=(events + 0.5) / exposure, log_sd=2.5) if exposure else None
        return priors.MeanSpread(mean=mean, spread=priors.StudentT(df=4, scale=1))

    def log_hyperprior(self, prior: priors.MeanSpread) -> OfAlpha:
        assert isinstance(prior.mean, priors.Univariate)
        assert prior.spread is not None
        constant = prior.mean.log_positive_mass() + prior.spread.log_positive_mass()
        return partial(self._log_hyperprior, prior.mean.log_density, prior.spread.log_density, constant)

    def _log_hyperprior(
        self, of_mean: LogDensity, of_cv: LogDensity, constant: float, alpha: Floats
    ) -> Floats:
        mean, cv = alpha[0] / alpha[1], alpha[0] ** -0.5
        return floats(of_mean(mean) + of_cv(cv) + np.log(mean * cv) - constant)

    def log_marginal(self, counts: Floats) -> OfAlpha:
        events, size = counts = counts if counts[1].all() else counts[:, counts[1] > 0]
        exposure, (times, weighted) = condense(size, np.stack([np.ones(len(size)), events]))
        return partial(self._log_marginal, counts, tally(events), (exposure, times, weighted))

    def _log_marginal(
        self, counts: Floats, events: tuple[Floats, ...], exposures: tuple[Floats, ...], alpha: Floats
    ) -> Floats:
        shape, rate = alpha
        magnitude = log_multichoose_sums(shape, *events)
        return without_cancellation(
            magnitude + log_exposure_sums(shape, rate, *exposures),
            magnitude,
            counts.shape[1],
            lambda nodes, block: self.log_probability(counts[:, block, None], alpha[:, nodes]),
        )

    def centre(self, counts: Floats) -> Floats:
        events, size = counts
        return floats(np.log((events + 0.5) / np.where(size > 0, size, size.max(initial=0) or 1.0)))

    def funnel(self, totals: Floats) -> Funnel:
        return Funnel(floor=1 / math.sqrt(totals[0] + 1), locates=True)
