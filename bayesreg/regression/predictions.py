"""A logit's probabilities and counts for any rows, and its groups' intercepts."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.blockwise import Blockwise
from bayesreg.distributions.counts import Binomial
from bayesreg.distributions.mixture import Mixture
from bayesreg.distributions.scales import LOGIT
from bayesreg.distributions.views import OnScale, WithMoments
from bayesreg.regression.density import MixedLogit
from bayesreg.regression.routes import Posterior
from bayesreg.regression.trials import Trials
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.logistic import chances
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_PER_BLOCK = 2**16


@dataclass(frozen=True)
class _Simulated(Joint):
    """Rows that are functions of the posterior's draws, and of intercepts drawn beside them."""

    posterior: Posterior

    @property
    def effective_draws(self) -> float:
        return self.posterior.draws.diagnostics.effective_draws

    @abstractmethod
    def values(self, rows: Ints, points: Floats | None = None, seed: int | None = None) -> Floats:
        """Return the rows-by-points values; by default at the posterior's own draws."""

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        points = self.posterior.rule.sample(size, rng)
        return self.values(rows, points, int(rng.integers(2**63))).T

    def _marginals(self, rows: Ints) -> Marginals:
        draws = self.posterior.draws
        return Blockwise(self.values, draws.weights, draws.diagnostics.effective_draws, rows)


@dataclass(frozen=True)
class Deviations(_Simulated):
    """The intercepts of the ``groups``."""

    groups: Ints

    def values(self, rows: Ints, points: Floats | None = None, seed: int | None = None) -> Floats:
        return self.posterior.intercepts(self.groups[rows], points, seed)

    def marginals(self) -> Marginals:
        """Return each group's distribution."""
        return self._marginals(np.arange(len(self.groups)))


@dataclass(frozen=True)
class Chances(_Simulated):
    """The probability of success in each of the ``rows``."""

    rows: Trials

    @property
    def _exact(self) -> bool:
        return self.posterior.rule.exact_combinations and not isinstance(self.posterior.density, MixedLogit)

    @property
    def effective_draws(self) -> float:
        return math.inf if self._exact else super().effective_draws

    def values(self, rows: Ints, points: Floats | None = None, seed: int | None = None) -> Floats:
        return chances(self.posterior.log_odds(self.rows.take(rows), points, seed))

    @cached_property
    def _log_odds(self) -> Marginals:
        """The exact marginals of the log odds."""
        directions = self.rows.columns.T - self.posterior.density.covariates.centre
        return self.posterior.combinations(directions, self.rows.offset if len(self.rows.offset) else 0.0)

    def marginals(self) -> Marginals:
        """Return each row's distribution."""
        if not self._exact:
            return self._marginals(np.arange(len(self.rows)))
        return WithMoments(OnScale(self._log_odds, LOGIT), *self._moments())

    def _moments(self) -> tuple[Floats, Floats]:
        """Average over each row's quantiles, which lie close enough to follow the logistic curve."""
        widest = float(np.diff(self._log_odds.quantile(np.array([[0.16, 0.84]]))).max(initial=0)) / 2
        levels, weights = _normal_rule(2 * widest)

        def solve(block: slice) -> Floats:
            values = chances(self._log_odds.take(np.arange(block.start, block.stop)).quantile(levels))
            mean = values @ weights
            return np.stack([mean, np.sqrt((values - mean[:, None]) ** 2 @ weights)])

        mean, sd = np.hstack(in_threads(solve, blocks(len(self.rows), 16 * _CELLS_PER_BLOCK // len(weights))))
        return mean, sd


def _normal_rule(density: float) -> tuple[Floats, Floats]:
    """Return probabilities and weights at evenly spaced normal scores, ``density`` of them to a unit."""
    scores = np.linspace(-6.5, 6.5, 1 + math.ceil(13 * np.clip(density, 3, 400)))
    weights = np.exp(-(scores**2) / 2)
    return special.ndtr(scores)[None], weights / weights.sum()


@dataclass(frozen=True)
class Counts(Joint):
    """New successes in ``trials``, at the probabilities ``chance``, whose marginals are ``spread``."""

    chance: Joint
    spread: Marginals
    trials: Floats
    _levels: Floats | None = None

    @property
    def effective_draws(self) -> float:
        return self.chance.effective_draws

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        return Binomial(self.trials[rows], self.chance.sample(size, rng, rows)).sample(rng)

    def components(self, rows: Ints) -> Binomial:
        """Return the binomials that these rows' marginals mix."""
        assert self._levels is not None
        return Binomial(self.trials[rows, None], self.spread.take(rows).quantile(self._levels))

    def marginals(self) -> Marginals:
        """Mix binomials over each row's quantiles, which lie closer than the binomials are wide."""
        (mean, sd), n = self.spread.moments(), self.trials
        if n.max(initial=0) <= 1:
            return Mixture.exact(Binomial(n, mean))
        ends = self.spread.quantile(np.array([[0.16, 0.84]]))
        steadied = np.diff(np.arcsin(np.sqrt(ends)))[:, 0]  # on this scale a binomial's sd is 1 / (2 sqrt(n))
        log_odds = np.diff(np.clip(special.logit(ends), -20, 20))[:, 0]
        noisy = 20 if math.isfinite(self.effective_draws) else 0
        levels, weights = _normal_rule(max(3 * float(np.max(np.sqrt(n) * steadied + log_odds)), noisy))
        mixture = Mixture(weights, replace(self, _levels=levels).components, np.arange(len(n)))
        return WithMoments(mixture, n * mean, floats(np.sqrt(n * mean * (1 - mean) + n * (n - 1) * sd**2)))
