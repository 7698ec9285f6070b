"""What a table needs of a posterior: each row's marginal, and the rows' joint draws."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import numpy as np

from bayesreg_kernels.arrays import Floats, Ints, floats

type Contrast = Literal["difference", "ratio"]
#: The functions of a point that marginals and families both have.
type Pointwise = Literal["pdf", "cdf", "sf"]

# Shares of the excluded probability to try in the lower tail, before refining the best.
_TAIL_SHARES = np.array([0.0, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1.0])
# The search among counts stops at this share, and follows this many stretches of a row at once.
_FINEST_SHARE, _MOST_BRANCHES = 2.0**-14, 16


class Marginals(ABC):
    """The marginal distributions of the rows of a table.

    Points ``x`` have one value per row. Implementations must pickle, so they hold no closures.
    """

    @property
    def discrete(self) -> bool:
        """Whether the rows are counts."""
        return False

    @property
    def resolution(self) -> float:
        """The error of quantiles, in sds, below which a search among them need not go."""
        return 1e-8

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Ints) -> Marginals:
        """Return these rows alone, so that the others need not be computed."""

    @abstractmethod
    def moments(self) -> tuple[Floats, Floats]:
        """Return the means and sds; ``inf`` or ``nan`` where they do not exist."""

    @abstractmethod
    def quantile(self, q: Floats) -> Floats:
        """Return rows-by-m quantiles, for probabilities of shape (1, m) or (rows, m)."""

    @abstractmethod
    def pdf(self, x: Floats) -> Floats:
        """Return the density, or the probability where the rows are discrete."""

    @abstractmethod
    def cdf(self, x: Floats) -> Floats:
        """Return P(X <= x)."""

    @abstractmethod
    def sf(self, x: Floats) -> Floats:
        """Return P(X > x), accurate in the upper tail."""

    def at(self, function: Pointwise, x: Floats) -> Floats:
        """Return `pdf`, `cdf` or `sf`, by name."""
        return floats(getattr(self, function)(x))

    def parts(self) -> tuple[Floats, Marginals]:
        """Split each row into parts that are smooth or single points; return their weights, and them."""
        return np.ones((len(self), 1)), self

    def joined(self, others: Sequence[Marginals]) -> Marginals | None:
        """Return these rows and the others' as one, where they are solved faster together."""
        return None

    def at_least(self, x: Floats) -> Floats:
        """Return P(X >= x), which counts any mass on ``x`` itself."""
        return self.sf(np.nextafter(x, -np.inf))

    def false_sign_rates(self) -> Floats:
        """Return the lesser of P(X <= 0) and P(X >= 0)."""
        zero = np.zeros(len(self))
        return floats(np.minimum(self.cdf(zero), self.at_least(zero)))

    def shortest(self, alpha: float) -> Floats:
        """Return the rows-by-2 shortest intervals that leave out probability ``alpha``."""
        if self.discrete:
            return self._shortest_by_steps(alpha)
        tails = alpha * _TAIL_SHARES
        lower, upper = np.split(self.quantile(np.r_[tails, 1 - (alpha - tails)][None]), 2, axis=1)
        best = np.argmin(np.nan_to_num(upper - lower, nan=np.inf), axis=1)
        rows = np.arange(len(self))
        interval = np.column_stack([lower[rows, best], upper[rows, best]])
        # The width is least where the density is equal at both ends: next to the best tail tried.
        gap = _density_gap(self, interval)
        other = np.clip(np.where(gap < 0, best + 1, best - 1), 0, len(tails) - 1)
        other_gap = _density_gap(self, np.column_stack([lower[rows, other], upper[rows, other]]))
        (rows,) = np.nonzero(gap * other_gap < 0)
        bracket = np.stack([tails[best], gap, tails[other], other_gap])[:, rows]
        found = _equal_densities(self.take(rows), alpha, bracket)
        shorter = np.diff(found)[:, 0] <= np.diff(interval[rows])[:, 0] * (1 + 1e-5)
        interval[rows[shorter]] = found[shorter]
        return interval

    def _shortest_by_steps(self, alpha: float) -> Floats:
        """Search the lower tail's probability by halves, wherever a shorter interval could still lie."""

        def ends(rows: Ints, tails: Floats) -> Floats:
            return self.take(rows).quantile(np.column_stack([tails, 1 - (alpha - tails)]))

        rows, start, span = np.arange(len(self)), np.zeros(len(self)), alpha
        left, right = ends(rows, start), ends(rows, start + alpha)
        best = np.where(np.diff(left) <= np.diff(right), left, right)
        while len(rows) and span > alpha * _FINEST_SHARE:
            span /= 2
            middle = ends(rows, start + span)
            order = np.argsort(-np.diff(middle)[:, 0], kind="stable")  # a row's shortest is written last
            order = order[np.diff(middle[order])[:, 0] < np.diff(best[rows[order]])[:, 0]]
            best[rows[order]] = middle[order]
            rows, start = np.r_[rows, rows], np.r_[start, start + span]
            left, right = np.r_[left, middle], np.r_[middle, right]
            # Both ends rise with the tail, so the width can dip only where both move, and only so far.
            room = np.diff(best[rows])[:, 0] - (left[:, 1] - right[:, 0])
            (hopeful,) = np.nonzero((left < right).all(axis=1) & (room > 0))
            hopeful = hopeful[np.lexsort((-room[hopeful], rows[hopeful]))]
            place = np.arange(len(hopeful)) - np.searchsorted(rows[hopeful], rows[hopeful])
            kept = hopeful[place < _MOST_BRANCHES]
            rows, start, left, right = rows[kept], start[kept], left[kept], right[kept]
        return best


class Composite(Marginals):
    """Marginals that find their density and both their tails from those of their parts, in one way."""

    @abstractmethod
    def at(self, function: Pointwise, x: Floats) -> Floats: ...

    def pdf(self, x: Floats) -> Floats:
        return self.at("pdf", x)

    def cdf(self, x: Floats) -> Floats:
        return self.at("cdf", x)

    def sf(self, x: Floats) -> Floats:
        return self.at("sf", x)


def _density_gap(marginals: Marginals, interval: Floats) -> Floats:
    """Return the density at the lower end less that at the upper, scaled to lie in [-1, 1]."""
    return floats(
        np.tanh(0.5 * (np.log(marginals.pdf(interval[:, 0])) - np.log(marginals.pdf(interval[:, 1]))))
    )


def _equal_densities(marginals: Marginals, alpha: float, bracket: Floats) -> Floats:
    """Find the intervals with no density gap by regula falsi (Anderson and Bjorck's form)."""
    interval, rows = np.empty((len(marginals), 2)), np.arange(len(marginals))
    for _ in range(40):
        if not len(rows):
            break
        new, new_gap, old, old_gap = bracket
        tail = new - new_gap * (new - old) / (new_gap - old_gap)
        active = marginals.take(rows)
        interval[rows] = active.quantile(np.column_stack([tail, 1 - (alpha - tail)]))
        gap = _density_gap(active, interval[rows])
        crossed, damping = gap * new_gap < 0, 1 - gap / new_gap
        old_gap = np.where(crossed, new_gap, old_gap * np.where(damping > 0, damping, 0.5))
        going = (np.abs(gap) > marginals.resolution) & (np.abs(tail - new) > 1e-10 * alpha)
        rows, bracket = rows[going], np.stack([tail, gap, np.where(crossed, new, old), old_gap])[:, going]
    return interval


class Source:
    """Whatever gives draws, or holds something that does: a joint, a rule or a family's posterior."""

    @property
    def effective_draws(self) -> float:
        """The information behind the draws: the least of its own sources', and infinite if all is exact."""
        sources = (part for part in vars(self).values() if isinstance(part, Source))
        return min((source.effective_draws for source in sources), default=math.inf)


class Joint(Source, ABC):
    """How the rows of a table vary together."""

    @property
    def independent(self) -> bool:
        """Whether the rows are known to be independent."""
        return False

    @abstractmethod
    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        """Return size-by-rows joint draws.

        Parameters that a fit's tables share are drawn first, so that tables sampled from equal
        seeds give draws that belong together.
        """

    def covariance(self) -> Floats | None:
        """Return the covariance of all rows, or None to have it estimated from draws."""
        return None

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        """Return the exact difference or ratio of two rows, or None to have it simulated."""
        return None
