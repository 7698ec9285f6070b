"""Groups' shares, and new counts, given their population."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesreg.distributions import counts
from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.contrasts import Lead
from bayesreg.distributions.families import Beta, Family, Gamma
from bayesreg.distributions.mixture import Components
from bayesreg.distributions.variates import draw_in_blocks, shares
from bayesreg.inference.contrasts import independent_contrast
from bayesreg.inference.joints import Unconditional
from bayesreg.inference.rules import Rule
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
        a, b = (
            alpha[self.category[rows]] + self.count[rows, None],
            rest[self.category[rows]] + self.rest[rows, None],
        )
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
            alpha = (
                self.concentration(points[at] if len(self.rule) > 1 else self.rule.points)[:, None] + counts
            )
            return shares(np.broadcast_to(alpha, (width, len(groups), at.stop - at.start)), rng)[
                rows % width, group
            ].T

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
        return Lead.of(alpha[category[0]], alpha[category[1]], np.delete(alpha, category).sum())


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
