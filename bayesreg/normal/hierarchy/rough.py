"""Rough estimates of the sds, by moments. They scale the default prior on tau, and start the searches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesreg.normal.hierarchy.tree import Tree
from bayesreg_kernels.arrays import Floats, floats


@dataclass(frozen=True)
class RoughSds:
    """Rough sds, in the outcome's unit, of the data of a ``tree``. ``sigma`` is None unless it is known."""

    tree: Tree
    sigma: float | None

    @cached_property
    def within(self) -> float:
        """Sigma, or its estimate from the spread within groups; 0 if there is none."""
        if self.sigma is not None:
            return self.sigma
        df = self.tree.within_df - np.count_nonzero(self.tree.within.diagonal()[:-1])
        return abs(float(self.tree.within[-1, -1])) / math.sqrt(df) if df > 0 else 0.0

    @cached_property
    def _variance(self) -> Floats:
        return self.tree.variance if self.within == 1 else self.within**2 * self.tree.variance

    @cached_property
    def between(self) -> float:
        """The weighted spread of the lowest groups' means; 0 if there is none."""
        means = self.tree.means[-1]
        if len(means) < 2:
            return math.sqrt(self._variance.sum())
        return _weighted_spread(lambda _: means, self._variance)

    @cached_property
    def negligible(self) -> float:
        """The pooled standard error, below which a spread between groups makes no difference."""
        precision = float(np.sum(1 / self._variance))
        return max(precision**-0.5 if precision else 0.0, 1e-6 * (self.between or 1.0))

    def unexplained(self, columns: Sequence[int], level: int) -> float:
        """Return the weighted spread of a level's groups about the regression on these columns."""
        tree = self.tree
        if not level and all(np.all(tree.sums.means[column] == 1) for column in columns):
            return self.between
        means, variance = tree.means, self._variance
        if level:
            taus = floats([[self.unexplained(columns, below) for below in range(level)]])
            groups = np.arange(len(tree.informed[level]))
            (means,), (variance,) = tree.group_means(level, groups, floats([self.within]), taus)

        def residuals(tau: float) -> Floats:
            factor = tree.factor(floats([self.within or tau]), np.full((1, len(tree.sizes)), tau))[0][0]
            unit = np.maximum(np.linalg.norm(factor[:, columns], axis=0), 1e-300)
            coefficients = np.linalg.lstsq(factor[:, columns] / unit, factor[:, -1])[0] / unit
            return floats(means[-1] - coefficients @ means[columns])

        # With one degree of freedom left, which is when the scale matters, residuals are this much too small.
        inflation = math.sqrt(max(len(variance) - tree.degrees_of_freedom(level, columns), 1))
        return _weighted_spread(lambda tau: inflation * residuals(tau), variance)


def _weighted_spread(values_at: Callable[[float], Floats], variance: Floats) -> float:
    """Return the root of the weighted variance of some values plus their weighted sampling ``variance``.

    The weights are the squared precisions 1 / (variance + tau^2)^2, where tau is the second least standard
    error and then the first answer. Under plain precisions, a worthless study would still add its chi-square.
    """
    total = float(np.partition(variance, 1)[1] or variance.max() or 1.0)
    # Of a million groups, new arrays cost more than their use.
    weights, scratch = np.empty((2, len(variance)))
    for _ in range(2):
        values = values_at(math.sqrt(total))
        np.square(np.divide(total, np.add(variance, total, out=weights), out=weights), out=weights)
        weights /= weights.sum()
        spread = weights @ np.square(np.subtract(values, weights @ values, out=scratch), out=scratch)
        squares = np.square(weights, out=scratch)
        total = float((spread + weights @ variance - squares @ variance) / (1 - squares.sum()))
        if not total > 0:
            return 0.0
    return math.sqrt(total)
