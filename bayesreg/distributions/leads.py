"""The difference and the ratio of two shares of one Dirichlet, for many Dirichlets at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
from scipy import special

from bayesreg.distributions.base import Composite, Marginals, Pointwise
from bayesreg.distributions.contrasts import LEVELS, WEIGHTS, beta_prime, contrast_moments
from bayesreg.distributions.families import Beta, Gamma
from bayesreg_kernels.arrays import Bools, Floats, Ints
from bayesreg_kernels.special import HALF_LOG_2PI
from bayesreg_kernels.threads import blocks, in_threads

_ROWS_AT_ONCE = 512
_MOST_STEPS = 200


@dataclass(frozen=True)
class _TwoShares(Composite):
    """``alpha`` has the first share's concentrations, the second's, and the sum of all the others'."""

    alpha: Floats

    def __len__(self) -> int:
        return int(self.alpha.shape[1])

    def take(self, rows: Ints) -> Self:
        return replace(self, alpha=self.alpha[:, rows])

    def joined(self, others: Sequence[Marginals]) -> Self | None:
        if any(type(other) is not type(self) for other in others):
            return None
        return replace(self, alpha=np.hstack([cast(Self, one).alpha for one in (self, *others)]))


class ShareRatios(_TwoShares):
    """The first share over the second, which is the odds of a beta."""

    def moments(self) -> tuple[Floats, Floats]:
        first, second = (Gamma(shape, np.ones(len(self))) for shape in self.alpha[:2])
        mean, variance = contrast_moments(first, second, "ratio")
        return mean, np.sqrt(variance)

    def quantile(self, q: Floats) -> Floats:
        a, b = self.alpha[:2, :, None]
        return Beta(a, b).quantile(q) / Beta(b, a).quantile(1 - q)  # 1 - p would lose its digits near 1

    def at(self, function: Pointwise, x: Floats) -> Floats:
        return beta_prime(self.alpha[0], self.alpha[1], function, x)


class Leads(_TwoShares):
    """The first share less the second: S (2B - 1), for independent betas S and B.

    S is the two shares' sum, and B the first one's part of it.
    """

    def moments(self) -> tuple[Floats, Floats]:
        (a, b, rest), total = self.alpha, self.alpha.sum(axis=0)
        return (a - b) / total, np.sqrt((4 * a * b + rest * (a + b)) / (total + 1)) / total

    def at(self, function: Pointwise, x: Floats) -> Floats:
        return self._by_block(x, upper=np.full(len(x), function == "sf"))[function == "pdf"]

    def _by_block(self, x: Floats, upper: Bools) -> tuple[Floats, Floats]:
        parts = blocks(len(x), _ROWS_AT_ONCE)
        tail, density = np.hstack(in_threads(lambda at: _tail(self.alpha[:, at], x[at], upper[at]), parts))
        return tail, density

    def quantile(self, q: Floats) -> Floats:
        """Take Newton's steps on the normal scores, in which a lead is nearly linear, within a bracket."""
        levels = np.broadcast_to(q, (len(self), q.shape[1])).ravel()
        each, target = self.take(np.arange(len(self)).repeat(q.shape[1])), special.ndtri(levels)
        (mean, sd), low, high = each.moments(), np.full(len(levels), -1.0), np.ones(len(levels))
        x = np.where(levels % 1 > 0, np.tanh(np.arctanh(mean) + target * sd / (1 - mean**2)), 2 * levels - 1)
        (at,) = np.nonzero(levels % 1 > 0)
        for step in range(_MOST_STEPS):
            tail, density = each.take(at)._by_block(x[at], upper := levels[at] > 0.5)
            score = special.ndtri(tail) * np.where(upper, -1, 1)
            excess = score - target[at]
            low[at], high[at] = np.where(excess < 0, [x[at], high[at]], [low[at], x[at]])
            newton = x[at] - excess * np.exp(-(score**2) / 2 - HALF_LOG_2PI) / density
            trusted = (low[at] <= newton) & (newton <= high[at]) & (step < 6 or step % 2 == 0)
            settled = np.abs(excess) < 1e-4  # the step then leaves an error of its square
            x[at] = np.where(trusted, newton, np.where(settled, x[at], (low[at] + high[at]) / 2))
            if not len(at := at[~settled & (high[at] - low[at] > 1e-15 * np.abs(x[at]))]):
                break
        return x.reshape(len(self), -1)


def _tail(alpha: Floats, x: Floats, upper: Bools) -> Floats:
    """Return the lower or ``upper`` tail at ``x`` and the density, averaged over the narrower of S and B."""
    (a, b), rest = np.where(x < 0, alpha[1::-1], alpha[:2]), alpha[2]
    upper, x = upper != (x < 0), np.minimum(np.abs(x), 1)  # a negative lead is the other share's
    (mean, variance), (total, total_variance) = Beta(a, b).moments(), Beta(a + b, rest).moments()
    over_sum = (2 * mean - 1) ** 2 * total_variance <= 4 * total**2 * variance
    narrow, wide = (Beta(*np.where(which, [a + b, rest], [a, b])) for which in (over_sum, ~over_sum))
    least, varies = np.where(over_sum, x, (1 + x) / 2), rest > 0  # with no other share, S is 1
    start, reach = np.where(varies, [narrow.cdf(least), narrow.sf(least)], [[0.0], [1.0]])
    values = np.ones((len(x), len(LEVELS)))
    values[varies] = narrow[varies, None].quantile((start[:, None] + reach[:, None] * LEVELS)[varies])
    slope = np.where(over_sum[:, None], 0.5 / values, 1 / (2 * values - 1))
    bound, inside = over_sum[:, None] / 2 + x[:, None] * slope, np.empty(values.shape)
    inside[upper], inside[~upper] = wide[upper, None].sf(bound[upper]), wide[~upper, None].cdf(bound[~upper])
    density = np.exp(wide[:, None].log_pdf(bound)) * slope
    tail, density = np.nan_to_num([inside, density], posinf=0.0) @ WEIGHTS * reach
    return np.stack([np.minimum(tail + start * ~upper, 1), np.where(x < 1, density, 0.0)])
