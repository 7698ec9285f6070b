"""A posterior under a monotone function: quantiles map exactly, and moments are integrated."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bayesreg.distributions.atoms import Atoms
from bayesreg.distributions.base import Joint, Marginals, Pointwise
from bayesreg.distributions.views import Repeated, View, with_gaps
from bayesreg_kernels.arrays import Bools, Floats, Ints, floats
from bayesreg_kernels.threads import blocks

type Elementwise = Callable[[Floats], ArrayLike]

_CHECKED = np.array([-4.75, -1.3, 1.3, 4.75])  # the function must be monotone between these normal scores
_SAMPLED_REACH = 3.5  # further out, a few thousand draws say nothing
_REACH = 7.0  # in normal scores; further out, a probability is too near 1 to be held
_FIRST_STEP, _LAST_STEP = 1 / 2, 1 / 64
_SETTLED = 1e-4  # a sum whose last terms add a smaller share than this, for each score, has settled
_NEGLIGIBLE = 1e-15  # a part this light may lie where the function is not defined
_MOST_COUNTS = 4_096
_ROWS_AT_ONCE = 2**10


def apply(function: Elementwise, x: Floats) -> Floats:
    """Apply a user's function to an array of any shape."""
    values = floats(function(x.flatten()))
    if values.shape != (x.size,):
        raise ValueError("The function must give one value for each element of an array, as np.exp does.")
    return values.reshape(x.shape)


def _composed(outer: Elementwise, inner: Elementwise, x: Floats) -> Floats:
    return apply(outer, apply(inner, x))


@dataclass(frozen=True)
class Transformed(View):
    """The marginals of ``function(base)``, which is ``rising`` or falling over each row's ``span``.

    ``effective_draws`` is that of the base, whose Monte Carlo error sets how finely moments are integrated.
    """

    function: Elementwise
    rising: Bools
    span: Floats
    effective_draws: float

    @staticmethod
    def of(base: Marginals, function: Elementwise, effective_draws: float) -> Marginals:
        """Find the function's direction on each row. Raise ValueError where it has none."""
        if isinstance(base, Repeated):
            return Repeated(Transformed.of(base.distinct, function, effective_draws), base.codes)
        knots = _at_scores(base, _CHECKED, effective_draws)
        if not (present := np.asarray(~np.isnan(knots).all(axis=1))).all():
            rest = base.take(np.flatnonzero(present))
            return with_gaps(Transformed.of(rest, function, effective_draws), present)
        between = np.stack([np.interp(np.linspace(0, 3, 49), range(4), unit) for unit in np.eye(4)])
        rising = np.empty(len(base), dtype=bool)
        for rows in blocks(len(base), _ROWS_AT_ONCE):
            x = np.sort(np.clip(knots[rows] @ between, knots[rows, :1], knots[rows, 3:]), axis=1)
            values = apply(function, x)
            before, after = values[:, :-1], values[:, 1:]
            level = np.isclose(before, after, rtol=1e-14, atol=0)
            rising[rows] = ((after > before) | level).all(axis=1)
            if (bad := ~rising[rows] & ~((after < before) | level).all(axis=1)).any():
                fault = "defined" if np.isnan(values[bad][0]).any() else "monotone"
                raise ValueError(
                    f"The function is not {fault} from {x[bad][0, 0]:.4g} to {x[bad][0, -1]:.4g}, "
                    "where the posterior lies. For any other function, use derive."
                )
        # Sums over a discrete base step through whole numbers, which these two need not lie on.
        if isinstance(base, Atoms):
            return Atoms(apply(function, base.values), base.weights)
        if isinstance(base, Transformed) and base.discrete:
            return Transformed.of(base.base, partial(_composed, function, base.function), effective_draws)
        return Transformed(base, function, rising, knots[:, [0, 3]], effective_draws)

    def quantile(self, q: Floats) -> Floats:
        if not self.rising.all():
            # The nudge picks the right side of a jump, where q falls just on one.
            mirrored = 1 - q * (1 - 1e-12 * self.discrete)
            q = np.where(self.rising[:, None], q, mirrored) if self.rising.any() else mirrored
        return apply(self.function, self.base.quantile(q))

    def _crossing(self, y: Floats) -> Floats:
        """Return the last float before the function passes from <= y to > y, or back."""
        # Far tails lie beyond the span that was checked: follow them, if the function keeps its direction.
        support = self.base.quantile(np.array([[0.0, 1.0]]))
        far = np.clip(self.span + np.diff(self.span) * [-1e3, 1e3], support[:, :1], support[:, 1:])
        gain = (apply(self.function, far) - apply(self.function, self.span)) * [-1, 1]
        ends = np.where(np.where(self.rising[:, None], gain, -gain) >= 0, far, self.span)
        low, high = _ordinal(ends[:, 0].view(np.int64)) - 1, _ordinal(ends[:, 1].view(np.int64)) + 1
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            x = np.clip(_ordinal(middle).view(np.float64), ends[:, 0], ends[:, 1])
            left = (apply(self.function, x) <= y) == self.rising
            low, high = np.where(left, middle, low), np.where(left | (middle == low), high, middle)
        below, above = _ordinal(low).view(np.float64), _ordinal(high).view(np.float64)
        return np.where(above > ends[:, 1], np.inf, np.where(below < ends[:, 0], -np.inf, below))

    def at(self, function: Pointwise, x: Floats) -> Floats:
        if function == "pdf":
            return self._density(x)
        source, tail, upper = self._crossing(x), np.empty(len(self)), self.rising == (function == "sf")
        for rows, method in ((upper, "sf"), (~upper, "cdf")):
            if rows.any():
                part = self.base if rows.all() else self.base.take(np.flatnonzero(rows))
                tail[rows] = getattr(part, method)(source[rows])
        return tail

    def _density(self, x: Floats) -> Floats:
        source = self._crossing(x)
        if self.discrete:
            count = np.rint(np.clip(source, *self.base.quantile(np.array([[0.0, 1.0]])).T))
            return np.where(np.isclose(apply(self.function, count), x, 1e-12, 0), self.base.pdf(count), 0.0)
        # The step must not cross a bound of the support, beyond which the function may be undefined.
        room = np.abs(source[:, None] - self.base.quantile(np.array([[0.0, 1.0]]))).min(axis=1)
        step = 1e-6 * np.minimum(np.diff(self.span)[:, 0], 10 * room)
        ends = source[:, None] + step[:, None] * [-1, 1]
        slope = np.abs(np.diff(apply(self.function, ends)) / np.diff(ends))[:, 0]
        return np.where(slope > 0, self.base.pdf(np.where(slope > 0, source, self.span[:, 0])) / slope, 0.0)

    def moments(self) -> tuple[Floats, Floats]:
        both = np.empty((2, len(self)))
        for rows in blocks(len(self), _ROWS_AT_ONCE):
            weights, parts = self.base.take(np.arange(rows.start, rows.stop)).parts()
            means, sds = (
                _summed(parts, self.function)
                if self.discrete
                else _integrated(parts, self.function, self.effective_draws)
            ).reshape(2, *weights.shape)
            means, sds = np.where(weights > _NEGLIGIBLE, [means, sds], 0)
            both[0, rows] = mean = np.sum(weights * means, axis=1)
            variance = np.sum(weights * (sds**2 + (means - mean[:, None]) ** 2), axis=1)
            both[1, rows] = np.where(np.isfinite(mean), np.sqrt(variance), np.inf)
        return both[0], both[1]


def _ordinal(bits: Ints) -> Ints:
    """Turn floats' bits into integers that have the floats' order, and back."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def _at_scores(base: Marginals, scores: Floats, effective_draws: float) -> Floats:
    """Return quantiles at normal scores. A sampled posterior's far tails continue its nearer ones."""
    if math.isinf(effective_draws) or base.discrete:
        return base.quantile(special.ndtr(scores)[None])
    within, anchors = np.clip(scores, -_SAMPLED_REACH, _SAMPLED_REACH), [-np.inf, np.inf, -2, 2]
    x, ends = np.split(base.quantile(special.ndtr(floats([[*within, *anchors]]))), [len(scores)], axis=1)
    bound, nearer = ends[:, (scores > 0) * 1], ends[:, 2 + (scores > 0)]
    steps = np.abs(scores - within) / (_SAMPLED_REACH - 2)
    closing = bound + (x - bound) * np.nan_to_num((x - bound) / (nearer - bound)) ** steps
    return np.where(steps == 0, x, np.where(np.isinf(bound), x + (x - nearer) * steps, closing))


def _summed(counts: Marginals, function: Elementwise) -> Floats:
    """Return the function's means and sds over counts; a very long range is crossed in strides."""
    low, high = counts.quantile(np.array([[1e-12, 1 - 1e-12]])).T
    strides = np.ceil((high - low + 1) / _MOST_COUNTS)
    lengths = ((high - low) // strides + 1).astype(np.intp)
    row = np.repeat(np.arange(len(counts)), lengths)
    k = low[row] + strides[row] * (np.arange(len(row)) - (np.cumsum(lengths) - lengths)[row])
    mass, values = counts.take(row).pdf(k), apply(function, k)
    mass /= np.bincount(row, mass)[row]
    mean = np.bincount(row, mass * values)
    sd = np.sqrt(np.bincount(row, mass * (values - mean[row]) ** 2))
    return np.stack([mean, np.where(np.isfinite(mean), sd, np.inf)])


def _integrated(base: Marginals, function: Elementwise, effective_draws: float) -> Floats:
    """Return the function's means and sds, by the trapezoid rule over the normal scores of ``base``."""
    step, rows, found = _FIRST_STEP, np.arange(len(base)), np.empty((2, len(base)))
    scores = np.arange(-_REACH, _REACH + step / 2, step)
    x, tolerance = _at_scores(base, scores, effective_draws), max(3e-5, 0.1 / math.sqrt(effective_draws))
    # Rounding a probability near 1 moves its score a little, which extrapolation would magnify.
    x[:, -4:] += np.diff(x[:, -5:]) / step * (scores - special.ndtri(special.ndtr(scores)))[-4:]
    while True:
        values = apply(function, x)
        found[:, rows] = fine = _trapezoid(values, scores)
        rough = (
            np.abs(fine - _trapezoid(values[:, ::2], scores[::2]))
            > tolerance * fine[1] + 1e-14 * np.abs(fine[0])
        ).any(axis=0)
        rows, x, values = rows[rough], x[rough], values[rough]
        if not len(rows):
            return found
        if step == _LAST_STEP:
            break
        step /= 2
        scores, known = np.arange(-_REACH, _REACH + step / 2, step), x
        x = np.repeat(known, 2, axis=1)[:, :-1]
        x[:, 1::2] = _at_scores(base.take(rows), scores[1::2], effective_draws)
    # Atoms and draws make steps, which no rule resolves. The same rule errs alike on the base itself,
    # whose moments are known: that corrects the part of the function that is linear.
    (mean, sd), (rule_mean, rule_sd) = base.take(rows).moments(), _trapezoid(x, scores)
    weights = np.exp(-0.5 * scores**2)
    slope = np.nan_to_num((x - rule_mean[:, None]) * values) @ weights / weights.sum() / rule_sd**2
    found[0, rows] += np.nan_to_num(slope * (mean - rule_mean), posinf=0, neginf=0)
    missed = np.nan_to_num(slope**2 * (sd**2 - rule_sd**2), posinf=0, neginf=0)
    found[1, rows] = np.sqrt(found[1, rows] ** 2 + missed)
    return found


def _trapezoid(values: Floats, scores: Floats) -> Floats:
    """Return each row's mean and sd, from its values at evenly spaced normal scores."""
    weights = np.exp(-0.5 * scores**2)
    weights /= weights.sum()
    median = values[:, len(scores) // 2]
    offsets = values - median[:, None]
    offsets[np.isnan(offsets)] = 0  # only far outside the span that was checked
    shift, square = (_total(offsets**power * weights, scores[1] - scores[0]) for power in (1, 2))
    return np.stack([median + shift, np.where(np.isfinite(shift), np.sqrt(square - shift**2), np.inf)])


def _total(terms: Floats, step: float) -> Floats:
    """Sum each row, with its tails beyond the last score; those that do not die away are infinite.

    Far out, the terms' logarithm is a parabola in the score, whether the tail is normal, exponential
    or a power. A tail has settled if the parabolas through two sets of last terms give the same sum.
    """
    total, size, stride = terms.sum(axis=1), np.abs(terms).sum(axis=1), round(max(0.5 / step, 1))
    for tail in (terms, terms[:, ::-1]):
        (rows,) = np.nonzero(np.abs(tail[:, 0]) > 1e-7 * step * size)
        logs = np.log(np.abs(tail[rows, : 4 * stride : stride]))
        bends, t = np.diff(logs, 2).T, np.arange(1, 40 / step) / stride
        growth = np.outer(logs[:, 0] - logs[:, 1], t) + bends[:, :, None] * t * (t + 1) / 2
        beyond, rival = tail[rows, 0] * np.exp(growth).sum(axis=2)
        steady = np.abs(beyond - rival) < 1e-3 * (size[rows] + np.where(bends[0] < 0, np.abs(beyond), 0))
        spent = np.abs(tail[rows, 0]) < _SETTLED * step * size[rows]
        total[rows] += np.where(steady, beyond, np.where(spent, 0.0, tail[rows, 0] * np.inf))
    return floats(total)


@dataclass(frozen=True)
class Mapped(Joint):
    """The joint draws of ``function(base)``."""

    base: Joint
    function: Elementwise

    @property
    def independent(self) -> bool:
        return self.base.independent

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        return apply(self.function, self.base.sample(size, rng, rows))
