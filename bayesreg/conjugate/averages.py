"""Averages of groups' rates, proportions or shares."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg.conjugate.pair import Cells, Concentration, Pair
from bayesreg.conjugate.shares import DesignEffects, SurveyShares
from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.families import Beta
from bayesreg.distributions.gaussian import Gaussian
from bayesreg.distributions.moments import mixed_moments
from bayesreg.distributions.sums import Sums, UninformedError, Weights, compact, owners, weight_matrix
from bayesreg.distributions.variates import draw_in_blocks, shares
from bayesreg.inference.condense import condense
from bayesreg.inference.rules import Rule
from bayesreg_kernels.arrays import Bools, Floats, Ints, floats
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_PER_BLOCK = 2**16
_MOST_MOMENT_CELLS = 5_000_000
#: Past this many rows, those that weigh alike are drawn together, if there are at least so many of them.
_MOST_ONE_BY_ONE, _LEAST_TOGETHER = 1_000, 8
_LOG_STRENGTH_STEP = 0.4
#: Past this many shares they are summed as a normal vector, for up to so many sums.
_MOST_SHARES_ONE_BY_ONE, _MOST_CORRELATED = 5_000, 500
#: Terms whose gamma scales are within this many of a sum's sds give it a skew of at most 0.3.
_MOST_SCALE = 0.15


@dataclass(frozen=True)
class GroupsJoint(Joint):
    """The cells of groups with these ``counts``, which are independent given the population.

    Under a ``vague`` prior, the default without pooling, the groups of an average share one prior.
    """

    pair: Pair
    rule: Rule
    concentration: Concentration
    counts: Floats
    vague: bool = False
    effects: DesignEffects | None = None

    def cells(self, concentration: Concentration | None = None) -> Cells:
        """Return the cells' posteriors given the population; with another ``concentration``, under that."""
        cells = Cells.of(self.pair, concentration or self.concentration, self.counts)
        return cells if self.effects is None else self.effects.widen(cells, self.rule.points)

    @cached_property
    def _joint(self) -> Joint:
        joint = self.pair.joint(self.rule, self.concentration, self.counts)
        return joint if self.effects is None else SurveyShares(joint, self.rule, self.cells(), self.effects)

    @property
    def independent(self) -> bool:
        return self._joint.independent

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        return self._joint.sample(size, rng, rows)

    def covariance(self) -> Floats | None:
        return self._joint.covariance()

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        return self._joint.contrast(first, second, kind)

    def sums(self, weights: Weights) -> Sums:
        return _GroupSums(self._sharing_the_prior(weights) if self.vague else self, weights, self)

    def _sharing_the_prior(self, weights: Weights) -> GroupsJoint:
        """Give each group the part of the prior that it would have of the variance, were all alike.

        Half an event for each of 100 groups would add 50 in all.
        """
        group, owner, size = (
            weights.indices.astype(np.intp) // self.pair.width,
            owners(weights),
            self.pair.size(self.counts),
        )
        if not size[group].all():
            raise UninformedError
        variance, part = weights.data**2 / size[group], floats(size == 0)
        np.fmax.at(part, group, variance / np.bincount(owner, variance)[owner])
        counts = self.counts + self.concentration(self.rule.points) * np.maximum(part, 1e-100)
        if self.pair.family.support[1] == 1:
            counts = _with_sampling_variance(counts, part, group, owner, weights.data)
        return replace(self, concentration=_no_prior, counts=counts, vague=False)


def _with_sampling_variance(alpha: Floats, part: Floats, group: Ints, owner: Ints, weights: Floats) -> Floats:
    """Widen proportions or shares that kept only ``part`` of the prior, and leave their averages' means.

    With no prior the variance is p(1 - p) / (n + 1), where the unbiased estimate has n - 1; over many small
    groups that adds up. A single trial shows no variance at all, so such groups take their common mean.
    """
    strength = alpha.sum(axis=0)
    mean, single = alpha / strength, ((strength < 1.5) & (part < 1))[group]
    group, owner, weights = group[single], owner[single], weights[single]
    for row in mean:
        row[group] = (np.bincount(owner, weights * row[group]) / np.bincount(owner, weights))[owner]
    return floats(mean * np.maximum(strength - 2 * (1 - part), 0.01))


def _no_prior(points: Floats) -> Floats:
    return np.zeros_like(points.T)


@dataclass(frozen=True)
class _GroupSums(Sums):
    """Sums of cells. ``fitted`` is their joint before the prior was shared."""

    base: GroupsJoint
    fitted: GroupsJoint

    def sums(self, weights: Weights) -> Sums:
        return self.fitted.sums(weights @ self.weights[: weights.shape[1]])

    @cached_property
    def _cells(self) -> Cells:
        return self.base.cells()

    def moments(self, rows: Marginals, weights: Weights) -> tuple[Floats, Floats] | None:
        rule, (used, own) = self.base.rule, compact(self.weights)
        if len(rule) > 1 and len(rule) * len(used) > _MOST_MOMENT_CELLS:
            return super().moments(rows, weights)
        means, variances = self._cells(rule.points)(used).moments()
        mean, sd = mixed_moments(rule.weights, own @ means, own.power(2) @ variances, rule.edge)
        if self.base.effects is not None and self.base.effects.shared:  # the groups are correlated
            sd = np.full_like(sd, np.nan)
        # The table's own means may plug the population in, where its sds do not.
        return mean if self.fitted.vague else weights @ rows.moments()[0][: weights.shape[1]], sd

    def marginals(self) -> Marginals | None:
        rule, weights = self.base.rule, self.weights
        if len(rule) > 1 or weights.data.min(initial=0) < 0 or not weights.nnz:
            return None
        return self.base.pair.exact_sums(self.base.concentration(rule.points) + self.base.counts, weights)

    def _sampler(self, weights: Weights) -> _GammaSums | _NormalSums | None:
        """Return a way to draw these sums without drawing each cell, where that is worth having."""
        base, category = self.base, weights.indices % self.base.pair.width
        if base.pair.width == 1:
            many = self.weights.nnz > _MOST_ONE_BY_ONE
            return _GammaSums(self._cells, base.rule, weights) if many else None
        unmixed = np.array_equal(category, category[weights.indptr[owners(weights)]])
        many = weights.nnz > _MOST_SHARES_ONE_BY_ONE and weights.shape[0] <= _MOST_CORRELATED
        return _NormalSums(base, weights) if many and unmixed and base.effects is None else None

    @cached_property
    def _of_all(self) -> _GammaSums | _NormalSums | None:
        return self._sampler(self.weights)

    @property
    def cost(self) -> int:
        return super().cost if self._of_all is None else self._of_all.cost

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        every = np.array_equal(rows, np.arange(len(self)))
        sampler = self._of_all if every else self._sampler(self.weights[rows])
        return super().sample(size, rng, rows) if sampler is None else sampler.sample(size, rng)


class _NormalSums:
    """Sums of very many shares, each of one category.

    The groups whose scale is small beside the sums' sds add up to a vector that is all but normal. It is
    drawn with the right means, covariances and skews, given the population; the others, one by one. Sums
    that weigh all the categories of the same groups alike keep their total.
    """

    def __init__(self, joint: GroupsJoint, weights: Weights) -> None:
        self._joint, rule, width, count = joint, joint.rule, len(joint.counts), weights.shape[0]
        (group, category), owner, weight = np.divmod(weights.indices, width), owners(weights), weights.data
        self._category = np.zeros(count, dtype=np.intp)
        self._category[owner] = category
        alpha = joint.concentration((rule.weights @ rule.points)[None]) + joint.counts
        typical = Beta(*(part[category, group] for part in joint.pair.split(alpha)))
        (mean, variance), scale = typical.moments(), weight / (typical.a + typical.b + 1)
        sd = np.sqrt(np.bincount(owner, weight**2 * variance))
        alone = np.isin(group, group[np.abs(scale) > _MOST_SCALE * sd[owner]])
        self._alone, place = np.unique(group[alone], return_inverse=True)
        self._weights = weight_matrix(weight[alone], owner[alone], place * width + category[alone], count)
        self.cost = width * len(self._alone) + 4 * count

        # What the skews add to a total is taken back from each category by its share, as in a Dirichlet.
        alike = _of_one_whole(weight_matrix(weight, owner, group, count), self._category, width)
        spread = np.bincount(group, weight**2 * variance * ~alone)[group] * mean
        repaid = alike * np.bincount(owner, spread, count)[:, None]
        self._repaid = repaid / np.maximum(repaid.sum(axis=0), 1e-300)

        weight, scale = weight * ~alone, scale * ~alone
        root = np.sqrt(weight * scale * mean) * np.sign(weight)
        own = weight_matrix(root, owner, group * width + category, count)
        across = weight_matrix(root * np.sqrt(mean), owner, group, count)
        covariance = (own @ own.T - across @ across.T).toarray()
        sd = np.sqrt(np.maximum(covariance.diagonal(), 1e-200))
        self._scores = Gaussian(np.zeros(count), covariance / np.outer(sd, sd))
        skew = np.bincount(owner, weight**3 * typical.third_moment(), count) / sd**3
        # Cornish and Fisher add skew (z^2 - 1) / 6. Here part of that is taken back, which is allowed for.
        kept = np.eye(count) - self._repaid * self._scores.matrix**2 * sd / sd[:, None]
        self._skew = np.linalg.lstsq(kept, skew, rcond=1e-9)[0]
        # Given the population, means and variances are sums over the groups' sizes, which can be condensed.
        events, answers = joint.counts[category, group], joint.counts.sum(axis=0)[group]
        sizes, size = np.unique(np.maximum(answers, 1e-12), return_inverse=True)
        squares = [weight**2 * one * other for one in (1, events) for other in (1, answers - events)]
        terms = weight, weight * events, *squares
        by_size = [weight_matrix(term, owner, size, count).toarray() for term in terms]
        self._sizes, self._terms = condense(sizes, np.vstack(by_size))

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        """Return size-by-sums draws."""
        joint, count = self._joint, len(self._skew)
        points, scores = joint.rule.sample(size, rng), self._scores.sample(size, rng, np.arange(count))
        scores += self._skew * (scores**2 - 1) / 6
        (weight, events), squares = np.split(self._terms.reshape(6, count, -1), [2])

        def draw(at: slice, rng: np.random.Generator) -> Floats:
            alpha = joint.concentration(points[at])
            total = self._sizes[:, None] + alpha.sum(axis=0)
            own, others = alpha[self._category], alpha.sum(axis=0) - alpha[self._category]
            sums = own * (weight @ (1 / total)) + events @ (1 / total)
            # A beta's variance is a b / ((a + b)^2 (a + b + 1)); a and b are each a prior's and a count.
            parts = squares @ (1 / total**2 / (total + 1))
            variance = own * (others * parts[0] + parts[1]) + others * parts[2] + parts[3]
            errors = np.sqrt(np.abs(variance)) * scores[at].T
            sums += errors - self._repaid @ errors
            if len(self._alone):
                alone = shares(alpha[:, None] + joint.counts[:, self._alone, None], rng).swapaxes(0, 1)
                sums += self._weights @ alone.reshape(-1, sums.shape[1])[: self._weights.shape[1]]
            return floats(sums.T)

        return draw_in_blocks(size, count, rng, draw, cost=self.cost)


def _of_one_whole(by_group: Weights, category: Ints, width: int) -> Bools:
    """Flag the pairs of sums that belong to one set: a sum for each category, with the same weights."""
    mark = by_group @ np.random.default_rng(0).random(by_group.shape[1])
    same = np.isclose(mark[:, None], mark, rtol=1e-12, atol=0)
    whole: Bools = same & (same @ np.eye(width)[category] == 1).all(axis=1)
    return whole


class _GammaSums:
    """Sums of very many gammas or betas, in which the cells of like scale are drawn together.

    Within a bin the scales differ by less than a factor of 2, so that the bin's sum is all but a gamma. It
    is drawn with the right mean, variance and skew, given the population.
    """

    def __init__(self, cells: Cells, rule: Rule, weights: Weights) -> None:
        self._cells, self._rule = cells, rule
        rows, owner = weights.indices.astype(np.intp), owners(weights)
        a, b = cells.concentration(rule.points[[np.argmax(rule.weights)]])
        typical = cells.pair.family(a + cells.a[rows], b + cells.b[rows])
        third = typical.third_moment()
        size = cells.pair.size(np.stack(typical.parameters))
        scale = np.floor(np.log2(np.maximum(weights.data / size, 1e-300))).astype(np.intp)
        key = (owner * 4096 + scale) * 2 + (third < 0)  # betas near 1 are binned apart, and mirrored
        code = pd.factorize(key)[0]
        # A cell that is in several sums must take the same value in each.
        lone = np.bincount(rows)[rows] == 1
        together = lone & (np.bincount(code, lone)[code] >= _LEAST_TOGETHER)
        code, distinct = pd.factorize(key[together])
        self._binned = rows[together]
        self._within = weight_matrix(weights.data[together], code, np.arange(len(code)), len(distinct))
        self._alone, place = np.unique(rows[~together], return_inverse=True)
        self._owner = np.empty(len(distinct), dtype=np.intp)
        self._owner[code] = owner[together]
        self._weights = weight_matrix(
            np.r_[np.ones(len(distinct)), weights.data[~together]],
            np.r_[self._owner, owner[~together]],
            np.r_[: len(distinct), len(distinct) + place].astype(np.intp),
            weights.shape[0],
        )
        self._most = self._within.sum(axis=1)[:, None] * typical.support[1]
        self._mirrored = (distinct % 2 == 1)[:, None]
        self.cost = len(self._alone) + 3 * len(distinct)

    def _summed(self, alpha: Floats) -> Floats:
        """Return the cumulants-by-bins-by-columns sums, under the prior in each column of ``alpha``."""
        cells = self._cells.take(self._binned)
        powers: list[Weights] = [self._within.power(k) for k in (1, 2, 3)]

        def part(at: slice) -> Floats:
            family = cells.pair.family(alpha[0, at] + cells.a[:, None], alpha[1, at] + cells.b[:, None])
            cumulants = *family.moments(), family.third_moment()
            return floats([power @ values for power, values in zip(powers, cumulants, strict=True)])

        return np.concatenate(
            in_threads(part, blocks(alpha.shape[1], _CELLS_PER_BLOCK // len(cells.a))), axis=2
        )

    def _interpolated(self, alpha: Floats) -> Callable[[slice], Floats]:
        """Return the function that gives `_summed` for some columns of ``alpha``, from a few evaluations.

        The cumulants are cubics in the population's mean, and smooth in the log of its strength.
        """
        from scipy.interpolate import make_interp_spline

        pair = self._cells.pair
        if not len(self._binned) or (alpha == alpha[:, :1]).all():
            fixed = (
                self._summed(alpha[:, :1])
                if len(self._binned) and alpha.size
                else np.zeros((3, len(self._owner), 1))
            )
            return lambda _: fixed
        strength = pair.size(alpha)
        mean, x = alpha[0] / strength, np.log(strength)
        nodes = np.linspace(x.min() - 0.01, x.max() + 0.01, 6 + int(np.ptp(x) / _LOG_STRENGTH_STEP))
        means = np.linspace(mean.min() * 0.999, mean.max(), 4)
        first = np.outer(np.exp(nodes), means).ravel()
        total = np.exp(nodes).repeat(4)
        second = total - pair.size(np.stack([first, 0 * first]))
        grid = self._summed(np.stack([first, second])).reshape(3, -1, len(nodes), 4)
        by_strength = make_interp_spline(nodes, np.eye(len(nodes)), k=5)
        by_mean = make_interp_spline(means, np.eye(4), k=3)
        return lambda at: (
            grid.reshape(3, -1, 4 * len(nodes))
            @ (by_strength(x[at])[:, :, None] * by_mean(mean[at])[:, None]).reshape(-1, 4 * len(nodes)).T
        )

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        """Return size-by-sums draws."""
        points, count = self._rule.sample(size, rng), len(self._owner)
        cumulants = self._interpolated(self._cells.concentration(points))

        def draw(at: slice, rng: np.random.Generator) -> Floats:
            mean, variance, third = np.broadcast_to(cumulants(at), (3, count, at.stop - at.start))
            mean = np.where(self._mirrored, self._most - mean, mean)
            sums = _matching_draws(mean, variance, np.where(self._mirrored, -third, third), rng)
            sums = np.where(self._mirrored, self._most - sums, sums)
            alone = self._cells(points[at])(self._alone).sample(rng)
            return floats(self._weights @ np.vstack([np.clip(sums, 0, self._most), alone])).T

        return draw_in_blocks(size, self._weights.shape[0], rng, draw, cost=self.cost // 4)


def _matching_draws(mean: Floats, variance: Floats, third: Floats, rng: np.random.Generator) -> Floats:
    """Draw positive values with these moments: a stretched beta, or past a gamma's skew a shifted gamma."""
    mean, variance = np.maximum(mean, 1e-150), np.maximum(variance, 1e-300)
    rest = np.where(third > 0, np.minimum(mean, 2 * variance * (variance / third)), mean)
    spread, skew = variance / rest**2, third / variance / (2 * rest)
    strength = np.clip((1 + 2 * skew - spread) / np.maximum(spread - skew, 1e-9 * spread), 1e-9, 1e30)
    odds = spread * (strength + 1)
    beta = shares(np.stack([np.ones_like(odds), odds]) * (strength / (1 + odds)), rng)[0]
    return floats(mean - rest + rest * (1 + odds) * beta)
