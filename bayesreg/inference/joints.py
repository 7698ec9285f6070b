"""Joint draws of rows that share hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.draws import Draws
from bayesreg.distributions.sums import Sums, Weights, relabelled, sums_of
from bayesreg.distributions.variates import draw_in_blocks
from bayesreg.distributions.views import undefined
from bayesreg.inference.contrasts import independent_contrast
from bayesreg.inference.mixing import Conditionals
from bayesreg.inference.rules import Rule
from bayesreg_kernels.arrays import Floats, Ints, floats


@dataclass(frozen=True)
class Independent(Joint):
    """``size`` rows that are independent given the hyperparameters."""

    rule: Rule
    conditionals: Conditionals
    size: int

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        points = self.rule.sample(size, rng)
        return draw_in_blocks(
            size, len(rows), rng, lambda at, rng: self.conditionals(points[at])(rows).sample(rng).T
        )

    @property
    def independent(self) -> bool:
        return len(self.rule) == 1

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        return independent_contrast(self.rule, self.conditionals, np.array([first, second]), kind)

    def covariance(self) -> Floats:
        weights = self.rule.weights
        mean, variance = self.conditionals(self.rule.points)(np.arange(self.size)).moments()
        centred = mean - (mean @ weights)[:, None]
        return floats((centred * weights) @ centred.T + np.diag(variance @ weights))


@dataclass(frozen=True)
class Functions(Joint):
    """Rows that are functions of the hyperparameters alone: ``values(points)`` is points by rows."""

    rule: Rule
    values: Callable[[Floats], Floats]

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        return self.values(self.rule.sample(size, rng))[:, rows]

    def covariance(self) -> Floats:
        return Draws(self.values(self.rule.points), self.rule.weights).covariance()


@dataclass(frozen=True)
class Shared(Joint):
    """Rows that repeat those of another joint: row i is its row ``codes[i]``, or NaN where that is -1."""

    distinct: Joint
    codes: Ints

    @property
    def independent(self) -> bool:
        return self.distinct.independent and len(np.unique(self.codes)) == len(self.codes)

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        needed, repeats = np.unique(self.codes[rows], return_inverse=True)
        if not len(needed) or needed[0] >= 0:
            return self.distinct.sample(size, rng, needed)[:, repeats]
        drawn = [self.distinct.sample(size, rng, needed[1:])] if len(needed) > 1 else []
        return np.hstack([np.full((size, 1), np.nan), *drawn])[:, repeats]

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        first, second = int(self.codes[first]), int(self.codes[second])
        if min(first, second) < 0:
            return undefined(1)
        return None if first == second else self.distinct.contrast(first, second, kind)

    def sums(self, weights: Weights) -> Sums:
        if (self.codes[weights.indices] < 0).any():
            return Sums(self, weights)
        return sums_of(self.distinct, relabelled(weights, self.codes))
