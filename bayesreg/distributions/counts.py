"""Families of counts: the sampling distributions and their conjugate predictives."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from bayesreg.distributions.families import Beta, Family, Gamma, log_split
from bayesreg.distributions.incomplete import gamma_tail, piecewise
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.count_mixtures import summed_quantiles
from bayesreg_kernels.inversion import beta_binomials
from bayesreg_kernels.marginal import beta_binomial_tail_ratio, log_multichoose_sums
from bayesreg_kernels.special import log_poisson
from bayesreg_kernels.threads import blocks

_MOST_TERMS = 20_000
_SECANT_STEPS = 10  # after these, a search for a count only bisects
#: Tables of log multichoose pay from this many points, and lose no more than 1e-9 up to this count.
_LEAST_POINTS, _MOST_TABULATED = 200, 1e5
#: So many draws, each of so few trials, are several times as fast by inversion.
_MANY_DRAWS, _FEW_TRIALS = 2**17, 100
_SCORES, _SCORE_WEIGHTS = np.polynomial.hermite_e.hermegauss(24)


class Count(Family):
    """A family on 0, 1, ..., ``most``. Subclasses see only whole numbers inside that range."""

    discrete = True
    #: Whether the probabilities follow Panjer's recursion, so that a mixture's are quickly summed.
    recursive: ClassVar[bool] = True

    @property
    @abstractmethod
    def most(self) -> Floats:
        """The largest count possible."""

    @abstractmethod
    def log_pmf(self, k: Floats) -> Floats:
        """Return log P(Y = k), for whole numbers from 0 to ``most``."""

    @abstractmethod
    def inner_tail(self, k: Floats, upper: bool) -> Floats:
        """Return P(Y > k) or P(Y <= k), for flat arrays with 0 <= k < most."""

    def log_pdf(self, x: Floats) -> Floats:
        possible = (x >= 0) & (x <= self.most) & (x % 1 == 0)
        return np.where(possible, self.log_pmf(np.where(possible, x, 0.0)), -np.inf)

    def _probability(self, x: Floats, upper: bool) -> Floats:
        k = np.floor(x)
        return piecewise(
            (k >= 0) & (k < self.most),
            lambda k, *parameters: type(self)(*parameters).inner_tail(k, upper),
            lambda k, *_: np.where(np.isnan(k), np.nan, (k < 0) == upper),
            *np.broadcast_arrays(k, *self.parameters),
        )

    def cdf(self, x: Floats) -> Floats:
        return self._probability(x, upper=False)

    def sf(self, x: Floats) -> Floats:
        return self._probability(x, upper=True)

    def mixed_quantile(self, weights: Floats, q: Floats, tolerance: float) -> Floats:
        q = np.broadcast_to(q, (len(self.parameters[0]), q.shape[1]))
        found = np.full(q.shape, np.nan)
        if len(weights) > 1 and self.recursive:
            means, variances = np.broadcast_arrays(*self.moments())
            found = summed_quantiles(weights, means, variances, q)
        if (rest := np.isnan(found).any(axis=1)).any():
            some = self if rest.all() else self[rest]
            found[rest] = floats([_searched(weights, some, level) for level in q[rest].T]).T
        return found


def _searched(weights: Floats, components: Count, q: Floats) -> Floats:
    """Return each row's least count with P(Y <= count) >= q, by secants, or else strides and halves."""
    most = np.broadcast_to(components.most, components.parameters[0].shape)[:, 0]
    low, high = np.where(q < 1, -1.0, most), np.where(q > 0, most, 0.0)
    mean, variance = components[:, np.argmax(weights)].moments()
    guess = mean + np.sqrt(variance) * np.clip(special.ndtri(q), -9, 9)
    x, stride = np.clip(np.rint(guess), 0, most), np.ceil(np.maximum(np.sqrt(variance) / 16, 1))
    (rows,) = np.nonzero(high - low > 1)
    last, last_excess, steps = x.copy(), np.full(len(x), np.nan), 0
    while len(rows):
        here, probability = x[rows], components[rows].cdf(x[rows, None]) @ weights
        reached = probability >= q[rows] * (1 - 1e-13)
        high[rows[reached]], low[rows[~reached]] = x[rows[reached]], x[rows[~reached]]
        middle = np.floor((low[rows] + high[rows]) / 2)
        x[rows] = np.where(
            reached, np.maximum(x[rows] - stride[rows], middle), np.minimum(x[rows] + stride[rows], middle)
        )
        # Normal scores are nearly linear in the count. The secant is rounded so as to cross the root.
        excess = special.ndtri(probability) - special.ndtri(q[rows])
        secant = np.ceil(here - excess * (here - last[rows]) / (excess - last_excess[rows])) - reached
        trusted = (low[rows] < secant) & (secant < high[rows]) & (np.abs(secant - here) < 16 * stride[rows])
        trusted &= np.isfinite(last_excess[rows]) & (steps < _SECANT_STEPS)
        x[rows[trusted]] = secant[trusted]
        last[rows], last_excess[rows], steps = here, excess, steps + 1
        stride[rows] *= 2
        rows = rows[(low[rows] < x[rows]) & (x[rows] < high[rows])]
    return high


def _beta_tail(a: Floats, b: Floats, x: Floats, below: bool) -> Floats:
    return Beta(a, b).cdf(x) if below else Beta(a, b).sf(x)


@dataclass(frozen=True)
class Binomial(Count):
    """Binomial(trials, p)."""

    trials: Floats
    p: Floats

    @property
    def most(self) -> Floats:
        return self.trials

    def moments(self) -> tuple[Floats, Floats]:
        mean = self.trials * self.p
        return mean, mean * (1 - self.p)

    def log_pmf(self, k: Floats) -> Floats:
        return log_split(k, self.trials - k, self.p, 1 - self.p)

    def inner_tail(self, k: Floats, upper: bool) -> Floats:
        return _beta_tail(k + 1, self.trials - k, self.p, below=upper)

    def sample(self, rng: np.random.Generator) -> Floats:
        if np.all(self.trials == 1):  # five times as fast
            return floats(rng.random(self.parameters[1].shape) < self.p)
        return floats(rng.binomial(self.trials.astype(np.int64), self.p))


@dataclass(frozen=True)
class Poisson(Count):
    """Poisson(mean)."""

    mean: Floats

    @property
    def most(self) -> Floats:
        return np.where(self.mean > 0, np.inf, 0.0)

    def moments(self) -> tuple[Floats, Floats]:
        return self.mean, self.mean

    def log_pmf(self, k: Floats) -> Floats:
        return floats(log_poisson(k, self.mean))

    def inner_tail(self, k: Floats, upper: bool) -> Floats:
        return gamma_tail(k + 1, self.mean, upper=not upper)

    def sample(self, rng: np.random.Generator) -> Floats:
        # NumPy refuses means near 2**63, where the count equals its mean to eight digits.
        return np.where(self.mean < 1e18, rng.poisson(np.minimum(self.mean, 1e18)), self.mean)


@dataclass(frozen=True)
class NegativeBinomial(Count):
    """Poisson counts over ``exposure``, at a rate drawn from Gamma(shape, rate)."""

    exposure: Floats
    shape: Floats
    rate: Floats

    @property
    def most(self) -> Floats:
        return np.where(self.exposure > 0, np.inf, 0.0)

    def moments(self) -> tuple[Floats, Floats]:
        mean = self.exposure * (self.shape / self.rate)
        return mean, mean * (1 + self.exposure / self.rate)

    def log_pmf(self, k: Floats) -> Floats:
        if _tabulates(k, self.shape):
            own = np.where(k > 0, k * np.log1p(self.rate / self.exposure), 0.0)
            return _log_multichoose(k, self.shape) - own - self.shape * np.log1p(self.exposure / self.rate)
        total = self.rate + self.exposure
        return log_split(k, self.shape, self.exposure / total, self.rate / total) - np.log1p(k / self.shape)

    def inner_tail(self, k: Floats, upper: bool) -> Floats:
        # Of p and 1 - p, only the smaller is held to full precision.
        scarce = self.exposure < self.rate
        p = np.minimum(self.exposure, self.rate) / (self.exposure + self.rate)
        tail = np.empty(len(k))
        tail[scarce] = _beta_tail(k[scarce] + 1, self.shape[scarce], p[scarce], below=upper)
        tail[~scarce] = _beta_tail(self.shape[~scarce], k[~scarce] + 1, p[~scarce], below=not upper)
        return tail

    def sample(self, rng: np.random.Generator) -> Floats:
        exposure, shape, rate = self.parameters
        return Poisson(exposure * Gamma(shape, rate).sample(rng)).sample(rng)


@dataclass(frozen=True)
class BetaBinomial(Count):
    """Successes in ``trials``, at a probability drawn from Beta(a, b)."""

    trials: Floats
    a: Floats
    b: Floats
    recursive = False

    @property
    def most(self) -> Floats:
        return self.trials

    def moments(self) -> tuple[Floats, Floats]:
        mean, variance = Beta(self.a, self.b).moments()
        return self.trials * mean, self.trials * variance * (self.a + self.b + self.trials)

    def log_pmf(self, k: Floats) -> Floats:
        return log_dirichlet_multinomial([k, self.trials - k], [self.a, self.b])

    def inner_tail(self, k: Floats, upper: bool) -> Floats:
        n, a, b = self.trials, self.a, self.b
        # Work out the tail on the far side of k from the mean, as the lower tail of a mirror image.
        mean, variance = self.moments()
        mirrored = k + 0.5 > mean
        k, a, b = np.where(mirrored, n - k - 1, k), np.where(mirrored, b, a), np.where(mirrored, a, b)
        terms = np.minimum(k, 10 * np.sqrt(variance) + 40 * variance / np.minimum(mean, n - mean))
        short = (terms < _MOST_TERMS) | (n - k < 30)
        tail = piecewise(short, _summed_lower_tail, _integrated_lower_tail, k, n, a, b)
        return np.where(mirrored == upper, tail, 1 - tail)

    def sample(self, rng: np.random.Generator) -> Floats:
        trials, a, b = self.parameters
        by_point = _tabulates(self.trials, self.a) and _tabulates(self.trials, self.b)
        if by_point and trials.size >= _MANY_DRAWS and self.trials.max() <= _FEW_TRIALS:
            zero = np.exp(self.log_pmf(np.zeros_like(self.trials)))
            if zero.min() > 1e-200:
                return beta_binomials(trials[:, 0], a[0], b[0], zero, rng.random(zero.shape))
        return Binomial(trials, Beta(a, b).sample(rng)).sample(rng)


def _summed_lower_tail(k: Floats, n: Floats, a: Floats, b: Floats) -> Floats:
    return floats(np.exp(BetaBinomial(n, a, b).log_pmf(k)) * beta_binomial_tail_ratio(k, n, a, b))


def _integrated_lower_tail(k: Floats, n: Floats, a: Floats, b: Floats) -> Floats:
    """Return P(Y <= k) as P(p < B) for B ~ Beta(k + 1, n - k), averaging over the narrower of the two."""
    chance, order = Beta(a, b)[:, None], Beta(k + 1, n - k)[:, None]
    narrow = (order.moments()[1] < chance.moments()[1])[:, 0]
    levels, tail = special.ndtr(np.minimum(_SCORES, 8)), np.empty((len(k), len(_SCORES)))
    tail[narrow] = chance[narrow].cdf(order[narrow].quantile(levels))
    tail[~narrow] = order[~narrow].sf(chance[~narrow].quantile(levels))
    return floats(tail @ _SCORE_WEIGHTS / _SCORE_WEIGHTS.sum())


def _tabulates(counts: Floats, shape: Floats) -> bool:
    """Tell whether a column of modest ``counts`` meets a long row of shapes, as in leave-one-out."""
    by_points = np.size(shape) >= _LEAST_POINTS and np.shape(shape)[-1] == np.size(shape)
    is_column = np.shape(counts)[1:] == (1,) and len(counts) > 0
    return bool(by_points and is_column and counts.max() <= _MOST_TABULATED)


def _log_multichoose(counts: Floats, shape: Floats) -> Floats:
    """Return log[Gamma(shape + count) / (Gamma(shape) count!)], working out each distinct count once."""
    (distinct, codes), shapes = np.unique(counts[:, 0], return_inverse=True), np.array(shape).ravel()
    table = np.zeros((len(distinct), len(shapes)))
    for at in np.flatnonzero(distinct):
        table[at] = log_multichoose_sums(shapes, distinct[at : at + 1], np.ones(1))
    return table[codes]


def log_dirichlet_multinomial(counts: list[Floats], concentration: list[Floats]) -> Floats:
    """Return the log probability of one count per category, with Dirichlet shares integrated out.

    Each category is a negative binomial, conditioned on the total being one too. Any common odds
    would do; taking those of the data keeps every term small.
    """
    size, strength = floats(sum(counts)), floats(sum(concentration))
    if _tabulates(size, strength) and all(map(_tabulates, counts, concentration, strict=True)):
        return floats(
            sum(map(_log_multichoose, counts, concentration, strict=True)) - _log_multichoose(size, strength)
        )
    terms = (
        NegativeBinomial(size, a, strength).log_pmf(k) for k, a in zip(counts, concentration, strict=True)
    )
    return floats(sum(terms) - NegativeBinomial(size, strength, strength).log_pmf(size))


def log_factorial(counts: Floats) -> Floats:
    """Return log(counts!) for whole counts, from a table where that is shorter than they are."""
    most = counts.max(initial=0)
    if most >= len(counts):
        return special.gammaln(counts + 1)
    return floats(special.gammaln(np.arange(1, most + 2))[counts.astype(np.intp)])


def log_coefficient(counts: Sequence[Floats]) -> Floats:
    """Return the log multinomial coefficients of whole counts, given as one array for each category."""
    values = np.empty(len(counts[0]))
    for at in blocks(len(values), 2**15):  # blocks that stay in the cache
        some = [column[at] for column in counts]
        values[at] = log_factorial(floats(sum(some[1:], some[0]))) - sum(map(log_factorial, some))
    return values
