"""Learn the population from which groups' shares come."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special

from bayesreg.conjugate import dirichlet
from bayesreg.conjugate.beta_binomial import BetaBinomial
from bayesreg.conjugate.population import Population, least_gain
from bayesreg.conjugate.shares import others
from bayesreg.inference.condense import condense
from bayesreg.inference.hmc import sample_posterior
from bayesreg.inference.importance import Sampled
from bayesreg.inference.mode import Mode, find_mode
from bayesreg.inference.quadrature import Grid
from bayesreg.priors import Beta as BetaPrior
from bayesreg.priors import MeanSpread, Univariate
from bayesreg_kernels.arrays import Floats, floats


@dataclass(frozen=True)
class SharePopulation:
    """Categories-by-groups ``counts``; mean shares ~ Dirichlet(``mean_counts``), and a prior on the spread.

    The coordinates are the log ratios of the mean shares to a reference category's, then logit rho.
    Two categories make the beta-binomial, which has quadrature; more are sampled.
    """

    counts: Floats
    mean_counts: Floats
    spread: Univariate

    @cached_property
    def _binomial(self) -> Population | None:
        if len(self.counts) > 2:
            return None
        hyperprior = MeanSpread(
            mean=BetaPrior(a=self.mean_counts[0], b=self.mean_counts[1]), spread=self.spread
        )
        return Population(BetaBinomial(), self.counts[0], self.counts.sum(axis=0), hyperprior)

    @cached_property
    def reference(self) -> int:
        """The category to which the others' mean shares are compared."""
        return 1 if self._binomial else int(np.argmax(self.counts.sum(axis=1) + self.mean_counts))

    @cached_property
    def _tallies(self) -> dirichlet.Tallies:
        return dirichlet.Tallies(list(self.counts))

    def concentration(self, points: Floats) -> Floats:
        """Return the categories-by-points concentrations."""
        logits = np.insert(points[:, :-1].T, self.reference, 0.0, axis=0)
        odds = np.exp(logits - logits.max(axis=0))
        return floats(odds * (np.exp(-points[:, -1]) / odds.sum(axis=0)))

    def values(self, points: Floats) -> Floats:
        """Return the mean shares and rho at each point."""
        alpha = self.concentration(points)
        total = alpha.sum(axis=0)
        return np.vstack([alpha / total, 1 / (total + 1)]).T

    def logits(self, points: Floats) -> Floats:
        """Return the logits of `values`."""
        alpha = self.concentration(points)
        return np.vstack([np.log(alpha / others(alpha)), points[:, -1]]).T

    def log_prior(self, points: Floats) -> Floats:
        """Return the log density of the coordinates."""
        return dirichlet.log_hyperprior(self.mean_counts, self.spread, self.concentration(points))

    def log_density(self, points: Floats, prior: bool = True) -> Floats:
        """Return the log likelihood, and with ``prior`` the unnormalised log posterior."""
        alpha = self.concentration(points)
        value = self._tallies.log_marginal(alpha)
        if prior:
            value += dirichlet.log_hyperprior(self.mean_counts, self.spread, alpha)
        return np.where((alpha.min(axis=0) > 1e-100) & (alpha.max(axis=0) < 1e100), value, -np.inf)

    def gradient(self, points: Floats, prior: bool = True) -> tuple[Floats, Floats]:
        """Return `log_density`, and its points-by-coordinates gradient."""
        alpha = self.concentration(points)
        slope = self._tallies.slope(alpha)
        if prior:
            slope += dirichlet.hyperprior_slope(self.mean_counts, self.spread, alpha)
        total = slope.sum(axis=0)
        by_logit = np.delete(slope - alpha / alpha.sum(axis=0) * total, self.reference, axis=0)
        return self.log_density(points, prior), np.vstack([by_logit, -total]).T

    def _path(self) -> Floats:
        """Return points at the pooled shares, from no spread to very much."""
        pooled = np.log(self.counts.sum(axis=1) + 0.5)
        logit_rho = np.arange(-math.log(self.counts.sum() + 1) - 6, 4)
        logits = np.delete(pooled - pooled[self.reference], self.reference)
        return np.column_stack([np.tile(logits, (len(logit_rho), 1)), logit_rho])

    def mode(self, prior: bool = True) -> Mode:
        """Return the posterior's mode, or the likelihood's."""
        density, path = partial(self.log_density, prior=prior), self._path()
        start, width = path[np.argmax(density(path))], np.full(len(self.counts), 2.0)
        return find_mode(density, start, width, gradient=partial(self.gradient, prior=prior))

    def posterior(self, rng: np.random.Generator, effective_draws: int) -> Grid | Sampled:
        """Return the population's posterior."""
        if self._binomial:
            grid = self._binomial.posterior()[0]
            assert isinstance(grid, Grid)
            return grid
        return _Unfunnelled(self).sample(self._path()[:, -1], rng, effective_draws)

    def maximum_likelihood(self) -> Mode | None:
        """Return the likeliest population, or None if that has no spread."""
        if self._binomial:
            return self._binomial.maximum_likelihood()
        mode = self.mode(prior=False)
        pooled = self.counts.sum(axis=1, keepdims=True)
        gain = mode.height - self._tallies.log_marginal(pooled * 1e10)[0]
        return mode if gain > least_gain(pooled.sum()) else None


class _Unfunnelled:
    """The posterior in coordinates that a sampler can cross.

    The less the groups spread, the more tightly they pin the mean shares. So each log ratio is
    measured from its rough centre, in its rough sds, at the point's own rho.
    """

    def __init__(self, population: SharePopulation) -> None:
        self._population, size = population, population.counts.sum(axis=0)
        self._size, self._counts = condense(size[size > 0], population.counts[:, size > 0])

    def _frame(self, logit_rho: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the points-by-ratios centres and sds, and their derivatives in logit rho."""
        population, rho = self._population, special.expit(logit_rho)
        # A group of n counts for n / (1 + (n - 1) rho) independent answers.
        discount = 1 / (1 - rho + self._size[:, None] * rho)
        worth = self._counts @ discount + population.mean_counts[:, None] + 0.5
        growth = (self._counts * (1 - self._size)) @ discount**2 * (rho * (1 - rho)) / worth
        own, base = np.arange(len(worth)) != population.reference, population.reference
        variance = 1 / worth[own] + 1 / worth[base]
        sd_growth = -(growth[own] / worth[own] + growth[base] / worth[base]) / (2 * variance)
        return (
            np.log(worth[own] / worth[base]).T,
            np.sqrt(variance).T,
            (growth[own] - growth[base]).T,
            sd_growth.T,
        )

    def points(self, scores: Floats) -> Floats:
        """Return the population's own coordinates."""
        centre, sd, _, _ = self._frame(scores[:, -1])
        return np.column_stack([centre + sd * scores[:, :-1], scores[:, -1]])

    def log_density(self, scores: Floats) -> Floats:
        return floats(
            self._population.log_density(self.points(scores))
            + np.log(self._frame(scores[:, -1])[1]).sum(axis=1)
        )

    def gradient(self, scores: Floats) -> tuple[Floats, Floats]:
        centre, sd, centre_slope, sd_growth = self._frame(scores[:, -1])
        offset = sd * scores[:, :-1]
        value, slope = self._population.gradient(np.column_stack([centre + offset, scores[:, -1]]))
        slope[:, -1] += np.sum(slope[:, :-1] * (centre_slope + offset * sd_growth) + sd_growth, axis=1)
        slope[:, :-1] *= sd
        return value + np.log(sd).sum(axis=1), slope

    def sample(self, logit_rho: Floats, rng: np.random.Generator, effective_draws: int) -> Sampled:
        """Sample the posterior, starting from the best of these values of logit rho."""
        width = np.full(len(self._counts), 2.0)
        path = np.column_stack([np.zeros((len(logit_rho), len(width) - 1)), logit_rho])
        mode = find_mode(
            self.log_density,
            path[np.argmax(self.log_density(path))],
            width,
            tolerance=0.1,
            gradient=self.gradient,
        )
        drawn = sample_posterior(
            self.log_density,
            mode,
            rng,
            effective_draws,
            gradient=self.gradient,
            parameters=lambda scores: self._population.logits(self.points(scores)),
        )
        return Sampled(self.points(drawn.points), drawn.weights, drawn.diagnostics, drawn.log_integral)
