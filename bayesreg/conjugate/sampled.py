"""Learn the population of shares of three or more categories, which has too many coordinates for a grid."""

import math
from functools import partial

import numpy as np
from scipy import special

from bayesreg.conjugate import dirichlet
from bayesreg.conjugate.multinomial import Multinomial
from bayesreg.conjugate.population import Population
from bayesreg.inference.condense import condense
from bayesreg.inference.hmc import sample_posterior
from bayesreg.inference.importance import Sampled
from bayesreg.inference.mode import Mode, find_mode
from bayesreg.inference.rules import normalise
from bayesreg.results.estimator import Options
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.special import HALF_LOG_2PI, softplus

# A population worth this many times all the answers adds no more than 0.002 sd to a group's share.
_ALL_BUT_POOLED = 200
# Logit rho is a broken line through these normal scores, with its corners rounded over this distance.
_KNOTS, _ROUNDING = np.linspace(-3.5, 3.5, 15), 0.15


class SampledPopulation(Population):
    """A population of shares, whose posterior is sampled."""

    pair: Multinomial
    _log_likelihood: dirichlet.Tallies
    _log_prior: dirichlet.Hyperprior

    @property
    def mean_counts(self) -> Floats:
        """The parameters of the Dirichlet prior of the mean shares."""
        return self._log_prior.counts

    def log_density(self, points: Floats, prior: bool = True) -> Floats:
        alpha = self.pair.concentration(points)
        value = self._log_likelihood(alpha) + (self._log_prior(alpha) if prior else 0)
        return np.where((alpha.min(axis=0) > 1e-100) & (alpha.max(axis=0) < 1e100), value, -np.inf)

    def gradient(self, points: Floats, prior: bool = True) -> tuple[Floats, Floats]:
        """Return `log_density`, and its points-by-coordinates gradient."""
        alpha = self.pair.concentration(points)
        slope = self._log_likelihood.slope(alpha) + (self._log_prior.slope(alpha) if prior else 0)
        total = slope.sum(axis=0)
        by_logit = np.delete(slope - alpha / alpha.sum(axis=0) * total, self.pair.reference, axis=0)
        return self.log_density(points, prior), np.vstack([by_logit, -total]).T

    def mode(self, prior: bool = True) -> Mode:
        """Start from the pooled shares, at the likeliest of all spreads from none to very much."""
        pooled, reference = np.log(self.totals + 0.5), self.pair.reference
        logit_rho = np.arange(-math.log(self.totals.sum() + 1) - 6, 4)
        logits = np.delete(pooled - pooled[reference], reference)
        path = np.column_stack([np.tile(logits, (len(logit_rho), 1)), logit_rho])
        density = partial(self.log_density, prior=prior)
        start, width = path[np.argmax(density(path))], np.full(len(self.counts), 2.0)
        return find_mode(density, start, width, gradient=partial(self.gradient, prior=prior))

    def posterior(self, options: Options) -> Sampled:
        noncentred = _NonCentred(self)
        start, width = np.zeros(len(self.counts)), np.full(len(self.counts), 2.0)
        mode = find_mode(noncentred.log_density, start, width, tolerance=0.1, gradient=noncentred.gradient)
        drawn = sample_posterior(
            noncentred.log_density,
            noncentred.gradient,
            mode,
            np.random.default_rng(options.seed),
            options.effective_draws,
            parameters=lambda scores: self.pair.unbounded(noncentred.points(scores)),
        )
        return Sampled(noncentred.points(drawn.points), drawn.weights, drawn.diagnostics, drawn.log_integral)

    def smoothed(self, points: Floats) -> Floats:
        """A draw with next to no spread would be a spike in each group's density, and slow to integrate."""
        least = -math.log(_ALL_BUT_POOLED * (self.totals.sum() + self.mean_counts.sum()))
        return self.pair.concentration(np.column_stack([points[:, :-1], np.maximum(points[:, -1], least)]))


class _NonCentred:
    """The posterior in non-centred coordinates, which have no funnel and no long tail.

    The less the groups spread, the more tightly they pin the mean shares. So each log ratio is
    measured from its rough centre, in its rough sds, at the point's own rho. That of a category which no
    one chose has the long lower tail of a log gamma, which the log of the normal cdf straightens.
    Logit rho has a long tail toward no spread, which a proposal would miss, so it goes by its normal score.
    """

    def __init__(self, population: SampledPopulation) -> None:
        self._population, size = population, population.counts.sum(axis=0)
        self._size, self._counts = condense(size[size > 0], population.counts[:, size > 0])
        reference = population.pair.reference
        (self._unchosen,) = np.nonzero(np.delete(population.totals, reference) == 0)
        prior = np.delete(population.mean_counts, reference)[self._unchosen]
        self._tail = np.sqrt(prior + 0.5) / prior
        quantiles = self._rough_quantiles(special.ndtr(_KNOTS))
        self._start, self._slopes = quantiles[0], np.diff(quantiles) / np.diff(_KNOTS)

    def _rough_quantiles(self, levels: Floats) -> Floats:
        """Return quantiles of logit rho, from the density along the log ratios' centres."""
        ends = floats([-100, 30])
        for _ in range(2):  # the second grid closes in on the mass
            grid = np.linspace(ends[0], ends[1], 100)
            centre, sd, _, _ = self._standardisation(grid)
            log_mass = self._population.log_density(np.column_stack([centre, grid])) + np.log(sd).sum(axis=1)
            ends = grid[log_mass >= log_mass.max() - 12][[0, -1]] + np.array([-1, 1]) * (grid[1] - grid[0])
        mass = normalise(log_mass)[0]
        return floats(np.interp(levels, np.cumsum(mass) - mass / 2, grid))

    def _standardisation(self, logit_rho: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the points-by-ratios centres and sds, and their derivatives in logit rho."""
        population, rho = self._population, special.expit(logit_rho)
        # A group of n counts for n / (1 + (n - 1) rho) independent answers.
        discount = 1 / (1 - rho + self._size[:, None] * rho)
        effective = self._counts @ discount + population.mean_counts[:, None] + 0.5
        growth = (self._counts * (1 - self._size)) @ discount**2 * (rho * (1 - rho)) / effective
        own, base = np.arange(len(effective)) != population.pair.reference, population.pair.reference
        variance = 1 / effective[own] + 1 / effective[base]
        sd_growth = -(growth[own] / effective[own] + growth[base] / effective[base]) / (2 * variance)
        return (
            np.log(effective[own] / effective[base]).T,
            np.sqrt(variance).T,
            (growth[own] - growth[base]).T,
            sd_growth.T,
        )

    def _unskewed(self, scores: Floats) -> tuple[Floats, Floats, Floats]:
        """Return standard log ratios and logit rho, their slopes in the scores, and those of log slopes."""
        value, slope, bend = scores.copy(), np.ones_like(scores), np.zeros_like(scores)
        z = scores[:, self._unchosen]
        log_cdf = special.log_ndtr(z)
        mills = np.exp(-0.5 * z**2 - HALF_LOG_2PI - log_cdf)
        value[:, self._unchosen] = 0.5 * z + self._tail * log_cdf
        slope[:, self._unchosen] = 0.5 + self._tail * mills
        bend[:, self._unchosen] = -self._tail * mills * (z + mills)
        z, first, turns = scores[:, -1], self._slopes[0], np.diff(self._slopes)
        past = (z[:, None] - _KNOTS[1:-1]) / _ROUNDING
        turned = np.exp(past - (ramp := softplus(past)))
        value[:, -1] = self._start + first * (z - _KNOTS[0]) + _ROUNDING * ramp @ turns
        slope[:, -1] = first + turned @ turns
        bend[:, -1] = (turned * (1 - turned)) @ turns / _ROUNDING
        return value, slope, bend / slope

    def _mapped(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return the population's own coordinates, and the log Jacobian."""
        points, stretch, _ = self._unskewed(scores)
        centre, sd, _, _ = self._standardisation(points[:, -1])
        points[:, :-1] = centre + sd * points[:, :-1]
        return points, np.log(sd).sum(axis=1) + np.log(stretch).sum(axis=1)

    def points(self, scores: Floats) -> Floats:
        return self._mapped(scores)[0]

    def log_density(self, scores: Floats) -> Floats:
        points, log_jacobian = self._mapped(scores)
        return self._population.log_density(points) + log_jacobian

    def gradient(self, scores: Floats) -> tuple[Floats, Floats]:
        unskewed, stretch, stretch_growth = self._unskewed(scores)
        offset, logit_rho = unskewed[:, :-1], unskewed[:, -1]
        centre, sd, centre_slope, sd_growth = self._standardisation(logit_rho)
        value, slope = self._population.gradient(np.column_stack([centre + sd * offset, logit_rho]))
        slope[:, -1] += np.sum(slope[:, :-1] * (centre_slope + sd * offset * sd_growth) + sd_growth, axis=1)
        slope[:, :-1] *= sd
        return value + np.log(sd).sum(axis=1) + np.log(stretch).sum(axis=1), slope * stretch + stretch_growth
