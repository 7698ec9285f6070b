"""A posterior known through weighted draws."""

import numpy as np

from bayesreg.distributions.base import Joint, Marginals
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.special import HALF_LOG_2PI
from bayesreg_kernels.summaries import summaries


class Draws(Marginals, Joint):
    """Draws-by-rows ``values``, with ``weights`` that sum to 1 (equal if omitted)."""

    def __init__(
        self, values: Floats, weights: Floats | None = None, effective_draws: float | None = None
    ) -> None:
        self.values = values
        self.weights = np.full(len(values), 1 / len(values)) if weights is None else weights
        self._effective_draws = effective_draws or float(1 / (self.weights @ self.weights))

    @property
    def effective_draws(self) -> float:
        return self._effective_draws

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def take(self, rows: Ints) -> Draws:
        return Draws(self.values[:, rows], self.weights, self.effective_draws)

    def moments(self) -> tuple[Floats, Floats]:
        mean = self.weights @ self.values
        return mean, np.sqrt(self.weights @ (self.values - mean) ** 2)

    def summary(self, q: Floats) -> Floats:
        """Return each row's mean and sd, and then its quantiles."""
        return summaries(
            floats(self.values.T), self.weights, np.broadcast_to(floats(q), (len(self), q.shape[1]))
        )

    def quantile(self, q: Floats) -> Floats:
        return self.summary(q)[:, 2:]

    def shortest(self, alpha: float) -> Floats:
        # The least of many noisy widths is itself noisy, so the widths are smoothed first.
        tails = np.linspace(0, alpha, 101)
        lower, upper = self.quantile(tails[None]), self.quantile(1 - (alpha - tails)[None])
        reach = np.minimum(np.arange(101), np.arange(101)[::-1]) // 3
        window = np.abs(np.arange(101) - np.arange(101)[:, None]) <= reach
        best = np.argmin((upper - lower) @ (window / window.sum(axis=0)), axis=1)
        rows = np.arange(len(self))
        return np.column_stack([lower[rows, best], upper[rows, best]])

    def pdf(self, x: Floats) -> Floats:
        """Return a Gaussian kernel estimate, with Silverman's bandwidth."""
        spread = np.diff(self.quantile(np.array([[0.25, 0.75]])))[:, 0] / 1.34
        sd = self.moments()[1]
        width = 0.9 * np.where(spread > 0, np.minimum(spread, sd), sd) * self.effective_draws**-0.2
        density = self.weights @ np.exp(-0.5 * ((x - self.values) / width) ** 2 - HALF_LOG_2PI) / width
        return np.where(width > 0, density, np.where(x == self.values[0], np.inf, 0.0))

    def cdf(self, x: Floats) -> Floats:
        return floats(np.minimum(self.weights @ (self.values <= x), 1))

    def sf(self, x: Floats) -> Floats:
        return floats(np.minimum(self.weights @ (self.values > x), 1))

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        return self.values[np.ix_(resample(self.weights, size, rng), rows)]

    def covariance(self) -> Floats:
        centred = self.values - self.weights @ self.values
        return floats((centred.T * self.weights) @ centred)


def resample(weights: Floats, size: int, rng: np.random.Generator) -> Ints:
    """Pick ``size`` positions in proportion to ``weights``, in random order, repeating few."""
    order = rng.permutation(len(weights))  # or the stride could fall in step with a pattern in the draws
    cumulative = np.cumsum(weights[order])
    points = (np.arange(size) + rng.random()) / max(size, 1) * cumulative[-1]
    return rng.permutation(order[np.searchsorted(cumulative[:-1], points, side="right")])
