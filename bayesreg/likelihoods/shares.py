"""Groups' shares given their population, and the learning of that population."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesreg.inference.contrasts import independent_contrast
from bayesreg.inference.hmc import sample_posterior
from bayesreg.inference.importance import Sampled
from bayesreg.inference.joints import Unconditional
from bayesreg.inference.mode import Mode, find_mode
from bayesreg.inference.quadrature import Grid
from bayesreg.inference.rules import Rule
from bayesreg.likelihoods import dirichlet
from bayesreg.likelihoods.beta_binomial import BetaBinomial
from bayesreg.likelihoods.population import LEAST_GAIN, Population
from bayesreg.posteriors import counts
from bayesreg.posteriors.base import Contrast, Joint, Marginals
from bayesreg.posteriors.contrasts import Lead
from bayesreg.posteriors.families import Beta, Family, Gamma
from bayesreg.posteriors.mixture import Components
from bayesreg.posteriors.variates import draw_in_blocks, shares
from bayesreg.priors import Beta as BetaPrior
from bayesreg.priors import MeanSpread, Univariate
from bayesreg_kernels.arrays import Floats, Ints, floats

#: Maps points to the Dirichlet's categories-by-points concentrations.
Concentration = Callable[[Floats], Floats]


def others(values: Floats) -> Floats:
    """Return the sum of all other categories, for each; subtracting from the total could cancel."""
    before, after = np.zeros_like(values), np.zeros_like(values)
    before[1:], after[:-1] = np.cumsum(values[:-1], axis=0), np.cumsum(values[:0:-1], axis=0)[::-1]
    return before + after


@dataclass(frozen=True)
class Cells:
    """The beta posteriors of single shares given the population or, with ``new_size``, their predictives."""

    concentration: Concentration
    category: Ints
    count: Floats
    rest: Floats
    new_size: Floats | None = None

    def __call__(self, points: Floats) -> Components:
        alpha = self.concentration(points)
        return partial(self._components, alpha, others(alpha))

    def _components(self, alpha: Floats, rest: Floats, rows: Ints) -> Family:
        a, b = alpha[self.category[rows]] + self.count[rows, None], rest[self.category[rows]] + self.rest[rows, None]
        return Beta(a, b) if self.new_size is None else counts.BetaBinomial(self.new_size[rows, None], a, b)


@dataclass(frozen=True)
class Shares(Joint):
    """The shares of groups with categories-by-groups ``counts``; row g * K + k is category k of group g."""

    rule: Rule
    concentration: Concentration
    counts: Floats

    @property
    def effective_draws(self) -> float:
        return self.rule.diagnostics.effective_draws

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        points, width = self.rule.sample(size, rng), len(self.counts)
        groups, group = np.unique(rows // width, return_inverse=True)
        counts = self.counts[:, groups, None]

        def draw(at: slice, rng: np.random.Generator) -> Floats:
            alpha = self.concentration(points[at] if len(self.rule) > 1 else self.rule.points)[:, None] + counts
            return shares(np.broadcast_to(alpha, (width, len(groups), at.stop - at.start)), rng)[rows % width, group].T

        return draw_in_blocks(size, len(rows), rng, draw, cost=width * len(groups))

    def covariance(self) -> Floats:
        alpha = self.concentration(self.rule.points) + self.counts.T[:, :, None]
        total, (groups, width, _) = alpha.sum(axis=1, keepdims=True), alpha.shape
        mean, weights = alpha / total, self.rule.weights
        centred = (mean - (mean @ weights)[..., None]).reshape(groups * width, -1)
        covariance = ((centred * weights) @ centred.T).reshape(groups, width, groups, width)
        scaled = mean * weights / (total + 1)
        within = scaled.sum(axis=2)[..., None] * np.eye(width) - scaled @ mean.transpose(0, 2, 1)
        covariance[np.arange(groups), :, np.arange(groups)] += within
        return floats(covariance.reshape(groups * width, -1))

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        group, category = np.divmod([first, second], len(self.counts))
        count, rest = self.counts[category, group], others(self.counts[:, group])[category, [0, 1]]
        cells = Cells(self.concentration, category, count, rest)
        if group[0] != group[1]:
            return independent_contrast(self.rule, cells, np.arange(2), kind)
        if len(self.rule) > 1:
            return None
        alpha = self.concentration(self.rule.points)[:, 0] + self.counts[:, group[0]]
        if kind == "ratio":  # shares are independent gammas over their sum, which cancels
            return Unconditional(Gamma(alpha[category], np.ones(2))).joint().contrast(0, 1, kind)
        return Lead.of(*alpha[category], np.delete(alpha, category).sum())


@dataclass(frozen=True)
class Multinomials(Joint):
    """New counts: batch b has ``sizes[b]`` answers from group ``groups[b]``. Rows are as in `Shares`."""

    shares: Shares
    groups: Ints
    sizes: Floats

    @property
    def effective_draws(self) -> float:
        return self.shares.effective_draws

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        width = len(self.shares.counts)
        batches, batch = np.unique(rows // width, return_inverse=True)
        drawn = self.shares.sample(size, rng, (self.groups[batches, None] * width + np.arange(width)).ravel())
        new = rng.multinomial(self.sizes[batches].astype(np.int64), drawn.reshape(size, len(batches), width))
        return floats(new[:, batch, rows % width])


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
        hyperprior = MeanSpread(mean=BetaPrior(a=self.mean_counts[0], b=self.mean_counts[1]), spread=self.spread)
        return Population(BetaBinomial(), self.counts[0], self.counts.sum(axis=0), hyperprior)

    @cached_property
    def _reference(self) -> int:
        return 1 if self._binomial else int(np.argmax(self.counts.sum(axis=1) + self.mean_counts))

    @cached_property
    def _tallies(self) -> dirichlet.Tallies:
        return dirichlet.Tallies(list(self.counts))

    def concentration(self, points: Floats) -> Floats:
        """Return the categories-by-points concentrations."""
        logits = np.insert(points[:, :-1].T, self._reference, 0.0, axis=0)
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
        by_logit = np.delete(slope - alpha / alpha.sum(axis=0) * total, self._reference, axis=0)
        return self.log_density(points, prior), np.vstack([by_logit, -total]).T

    def _path(self) -> Floats:
        """Return points at the pooled shares, from no spread to very much."""
        pooled = np.log(self.counts.sum(axis=1) + 0.5)
        logit_rho = np.arange(-math.log(self.counts.sum() + 1) - 6, 4)
        logits = np.delete(pooled - pooled[self._reference], self._reference)
        return np.column_stack([np.tile(logits, (len(logit_rho), 1)), logit_rho])

    def mode(self, prior: bool = True, tolerance: float = 1e-6) -> Mode:
        """Return the posterior's mode, or the likelihood's."""
        density, path = partial(self.log_density, prior=prior), self._path()
        start, width = path[np.argmax(density(path))], np.full(len(self.counts), 2.0)
        return find_mode(density, start, width, tolerance=tolerance, gradient=partial(self.gradient, prior=prior))

    def posterior(self, rng: np.random.Generator, effective_draws: int) -> Grid | Sampled:
        """Return the population's posterior."""
        if self._binomial:
            grid = self._binomial.posterior()[0]
            assert isinstance(grid, Grid)
            return grid
        mode = self.mode(tolerance=0.1)
        return sample_posterior(self.log_density, mode, rng, effective_draws, gradient=self.gradient, parameters=self.logits)

    def maximum_likelihood(self) -> Mode | None:
        """Return the likeliest population, or None if that has no spread."""
        if self._binomial:
            return self._binomial.maximum_likelihood()
        mode = self.mode(prior=False)
        pooled = self.counts.sum(axis=1, keepdims=True)
        gain = mode.height - self._tallies.log_marginal(pooled * 1e10)[0]
        return mode if gain > LEAST_GAIN * max(1, pooled.sum() * 1e-7) else None
