"""The joint distributions of groups' shares, and of new counts."""

from dataclasses import dataclass

import numpy as np

from bayesreg.conjugate.pair import Cells, Concentration, Pair
from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.contrasts import Lead
from bayesreg.distributions.families import Gamma
from bayesreg.distributions.variates import draw_in_blocks, shares
from bayesreg.inference.contrasts import independent_contrast
from bayesreg.inference.joints import Unconditional
from bayesreg.inference.rules import Rule
from bayesreg_kernels.arrays import Floats, Ints, floats


@dataclass(frozen=True)
class Shares(Joint):
    """The shares of groups with categories-by-groups ``counts``; row g * K + k is category k of group g."""

    pair: Pair
    rule: Rule
    concentration: Concentration
    counts: Floats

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
        if group[0] != group[1]:
            cells = Cells.of(self.pair, self.concentration, self.counts[:, group])
            return independent_contrast(self.rule, cells, category + np.array([0, len(self.counts)]), kind)
        if len(self.rule) > 1:
            return None
        alpha = self.concentration(self.rule.points)[:, 0] + self.counts[:, group[0]]
        if kind == "ratio":  # shares are independent gammas over their sum, which cancels
            return Unconditional(Gamma(alpha[category], np.ones(2))).joint().contrast(0, 1, kind)
        return Lead.of(alpha[category[0]], alpha[category[1]], np.delete(alpha, category).sum())


@dataclass(frozen=True)
class Multinomials(Joint):
    """New counts: sample b has ``sizes[b]`` answers from group ``groups[b]``. Rows are as in `Shares`."""

    shares: Joint
    width: int
    groups: Ints
    sizes: Floats

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        width = self.width
        batches, batch = np.unique(rows // width, return_inverse=True)
        drawn = self.shares.sample(size, rng, (self.groups[batches, None] * width + np.arange(width)).ravel())
        new = rng.multinomial(self.sizes[batches].astype(np.int64), drawn.reshape(size, len(batches), width))
        return floats(new[:, batch, rows % width])
