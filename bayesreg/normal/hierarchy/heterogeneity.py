"""What a meta-analysis reports of the spread between its studies: Q, I-squared and the studies' weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.gaussian import Gaussian
from bayesreg.normal.hierarchy.posterior import Posterior
from bayesreg.normal.hierarchy.tree import Tree
from bayesreg.normal.hierarchy.triangles import triangle
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks

#: A variance this far below its neighbours' changes nothing more by being smaller, but would cost digits.
_NEGLIGIBLE = 1e-9
_MOST_STEPS = 100
#: With a lesser chance of so small a Q, the 95% Q-profile interval is empty.
_TOO_ALIKE = 0.025


@dataclass(frozen=True)
class CochranQ:
    """Q(tau): the groups' squared residuals about their weighted regression, over variance + tau^2.

    At the true tau it is chi-squared with `df` degrees of freedom. The errors must be known.
    """

    tree: Tree

    @cached_property
    def _independent(self) -> list[int]:
        """The covariates that are no combination of earlier ones. Under proper priors, some may be."""
        sd = np.sqrt(self.tree.variance.max(initial=0)) or 1.0
        return self.tree.independent(
            list(range(self.tree.width - 1)), np.ones(1), np.full((1, len(self.tree.sizes)), sd)
        )

    @cached_property
    def df(self) -> int:
        """The groups, less the coefficients between them."""
        return self.tree.degrees_of_freedom(0, self._independent)

    @cached_property
    def _small_variance(self) -> float:
        """The least variance among the groups that the regression cannot simply pass through."""
        variance = self.tree.variance[self.tree.variance > 0]
        rank = min(self.tree.width, len(variance)) - 1
        return float(np.partition(variance, rank)[rank]) if len(variance) else 1.0

    def at(self, tau: Floats) -> Floats:
        """Return Q at these sds of the lowest level, with none at any higher."""
        tree, taus = self.tree, np.zeros((len(tau), len(self.tree.sizes)))
        taus[:, 0] = np.maximum(tau, 0 if tree.variance.all() else _NEGLIGIBLE * self._small_variance**0.5)
        factor = tree.factor(np.ones(len(tau)), taus)[0]
        if len(self._independent) < tree.width - 1:
            factor = triangle(factor[..., [*self._independent, -1]])
        return floats(np.maximum(factor[:, -1, -1] ** 2 - tree.within[-1, -1] ** 2, 0))

    @cached_property
    def statistic(self) -> float:
        """Cochran's Q, which tests that tau is 0."""
        return float(self.at(np.zeros(1))[0])

    @cached_property
    def too_alike(self) -> bool:
        """Whether the groups agree more closely than any tau, even 0, would have them."""
        return bool(special.chdtr(self.df, self.statistic) < _TOO_ALIKE and self.typical_variance > 0)

    @cached_property
    def _least(self) -> tuple[float, float]:
        """Q, and the chance of one so small, kept from underflow."""
        chance = max(float(special.chdtr(self.df, self.statistic)), 1e-100)
        return 2 * float(special.gammaincinv(self.df / 2, chance)), chance

    def confidence_above(self, tau: Floats) -> Floats:
        """Return the confidence that the sd exceeds ``tau``: the chance of a lesser Q, were that the sd.

        Where the groups are `too_alike`, that rules out every sd. The chance is then taken relative to the
        one at 0, with Q falling as it does for a typical variance, and half the confidence lies at 0.
        """
        tau, below = np.clip(tau, 0, 1e150), tau < 0
        if self.too_alike:
            statistic, chance = self._least
            above = special.chdtr(self.df, statistic / (1 + tau**2 / self.typical_variance)) / (2 * chance)
        else:
            above = special.chdtr(self.df, np.where(tau < 1e150, self.at(tau), 0.0))
        return np.where(below, 1.0, above)

    def tau_at(self, levels: Floats) -> Floats:
        """Return the confidence limits that tau lies below with these probabilities: the Q-profile.

        1 / Q is concave in tau^2, so secants that start below a root climb to it without overshooting.
        """
        if self.too_alike:
            statistic, chance = self._least
            target = 2 * special.gammaincinv(self.df / 2, 2 * chance * (1 - levels))
            return np.sqrt(self.typical_variance * np.where(levels > 0.5, statistic / target - 1, 0.0))
        target = special.chdtri(self.df, levels)
        squares = np.where(target > 0, 0.0, np.inf)
        (open_,) = np.nonzero((target > 0) & (target < self.statistic))
        last, last_gap = squares[open_], 1 / target[open_] - 1 / (self.statistic or 1.0)
        squares[open_] = 1e-3 * self._small_variance * (self.statistic / target[open_] - 1)
        for _ in range(_MOST_STEPS):
            if not len(open_):
                break
            here = squares[open_]
            gap = 1 / target[open_] - 1 / self.at(np.sqrt(here))
            going = (np.abs(gap) * target[open_] > 1e-9) & (gap != last_gap)
            step = gap * (here - last) / (last_gap - gap)
            open_, last, last_gap = open_[going], here[going], gap[going]
            squares[open_] = np.maximum(last + step[going], last / 4)
        return np.sqrt(squares)

    @cached_property
    def typical_variance(self) -> float:
        """Higgins and Thompson's typical variance: with leverages h, df / sum((1 - h) / variance)."""
        tree, noisy = self.tree, self.tree.variance > 0
        if (df := self.df - np.count_nonzero(~noisy)) < 1:
            return np.nan
        weights = 1 / np.maximum(tree.variance[noisy], _NEGLIGIBLE * self._small_variance)
        design = np.vstack([(tree.means[:-1, noisy] * np.sqrt(weights)).T, tree.within[:, :-1]])
        basis, lengths, _ = np.linalg.svd(design / np.maximum(np.abs(design).max(axis=0), 1e-300), False)
        leverage = np.square(basis[: len(weights), lengths > 1e-12 * lengths[0]]).sum(axis=1)
        return float(df / (weights @ (1 - leverage)))

    def i_squared(self, tau: Floats) -> Floats:
        """Return the share of a typical group's variance that lies between the groups."""
        return floats(1 / (1 + self.typical_variance / tau**2))


@dataclass(frozen=True)
class QProfile(Marginals):
    """``size`` rows of an ``estimate`` of tau and its ``error``, whose quantiles are confidence limits."""

    q: CochranQ
    estimate: float
    error: float
    size: int = 1

    def __len__(self) -> int:
        return self.size

    def take(self, rows: Ints) -> QProfile:
        return QProfile(self.q, self.estimate, self.error, len(rows))

    def moments(self) -> tuple[Floats, Floats]:
        return np.full(self.size, self.estimate), np.full(self.size, self.error)

    def quantile(self, q: Floats) -> Floats:
        return np.broadcast_to(self.q.tau_at(q.ravel()).reshape(q.shape), (self.size, q.shape[1])).copy()

    def cdf(self, x: Floats) -> Floats:
        return 1 - self.sf(x)

    def sf(self, x: Floats) -> Floats:
        return self.q.confidence_above(x)

    def pdf(self, x: Floats) -> Floats:
        step = 1e-4 * np.minimum(x, self.error)
        return np.where(x > 0, (self.cdf(x + step) - self.cdf(x - step)) / (2 * step), 0.0)


@dataclass(frozen=True)
class ProfiledEstimates(Joint):
    """Coefficients and then tau, with the errors of ``normal``; but tau is drawn as ``q`` has its limits."""

    normal: Gaussian
    q: CochranQ

    @cached_property
    def _limits(self) -> tuple[Floats, Floats]:
        scores = np.linspace(-5.5, 5.5, 1_000)
        return scores, self.q.tau_at(special.ndtr(scores))

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        draws = self.normal.sample(size, rng, np.arange(len(self.normal.mean)))
        draws[:, -1] = np.interp(rng.standard_normal(size), *self._limits)
        return draws[:, rows]

    def covariance(self) -> Floats:
        return self.normal.matrix


def pooling_weights(posterior: Posterior) -> Floats:
    """Return each lowest group's share of the precision-weighted mean of all, averaged over the sds."""
    tree, given, weights = posterior.tree, posterior.given, np.zeros(posterior.tree.sizes[0])
    paths = tree.paths(0, tree.informed[0])
    for nodes in blocks(len(posterior.rule), 2**18 // max(len(tree.variance), 1)):
        tau2 = given.taus[nodes, :, None] ** 2
        shares = 1 / (np.multiply.outer(given.sigma[nodes] ** 2, tree.variance) + tau2[:, 0])
        for level in range(1, len(paths)):
            variance = given.group_means(level, np.arange(len(tree.informed[level])), nodes).variance
            shares *= (variance / (variance + tau2[:, level])).take(tree.slot(level, paths[level]), axis=1)
        weights[paths[0]] += (posterior.rule.weights[nodes] / shares.sum(axis=1)) @ shares
    return weights
