"""Maximum-likelihood weights of a mixture of given normals, for estimates with known errors.

The log likelihood l(w) = sum_i log sum_k w_k L_ik is concave. Each step maximises its quadratic
approximation over non-negative weights (Kim et al. 2020), on the components in use and those whose
gradient asks for them (Wang 2007). The gradient g also bounds what is left to gain: no weights
have a log likelihood more than n log(max_k g_k / n) higher (Lindsay 1983).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesreg.distributions.t_errors import USUAL_NODES, student_densities
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.normal_means import densities
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_AT_ONCE = 2**16
_JOBS = 16
_MOST_STEPS = 200
_FEW_COMPONENTS = 32
_BINS = 512, 16  # of the estimates, and of their log variances
_BINS_WITH_LINE = 128, 8, 8  # and of their scores as nulls
_DAMPING = 1e-12  # neighbouring components are all but collinear


@dataclass(frozen=True)
class Sample:
    """Estimates ``y`` with positive, finite ``variance``, each of which counts ``times`` times.

    ``nulls`` more effects are imagined to be exactly 0, which adds nulls * log(pi0) to the log likelihood.
    With ``df``, the errors are Student's t. Where ``y`` are residuals from a regression ``line``, a point
    mass at exactly 0 still stands for the effects that are 0, and not for those on the line.
    """

    y: Floats
    variance: Floats
    times: Floats
    nulls: float = 0.0
    df: Floats | None = None
    line: Floats | None = None

    @cached_property
    def size(self) -> float:
        """The number of estimates."""
        return float(self.times.sum()) + self.nulls

    @cached_property
    def binned(self) -> Sample:
        """A few thousand averages of like estimates, whose fit is a close start; a small sample as it is."""
        if len(self.y) <= _BINS[0] * _BINS[1]:
            return self
        lower, middle, upper = np.quantile(self.y[:: len(self.y) // 2000], [0.05, 0.5, 0.95])
        t = (self.y - middle) / (2 * (upper - lower) or 1.0)
        cells = np.zeros(len(t), dtype=np.intp)
        traits = [t / (1 + np.abs(t)), np.log(self.variance)]
        if self.line is not None:
            traits.append(np.clip((self.y + self.line) / np.sqrt(self.variance), -4, 4))
        for values, count in zip(traits, _BINS if self.line is None else _BINS_WITH_LINE, strict=True):
            values -= values.min()
            values *= (count - 0.5) / (values.max() or 1.0)
            cells = cells * count + values.astype(np.intp)
        (used,) = np.nonzero(times := np.bincount(cells))
        averages = self._mapped(lambda values: np.bincount(cells, values)[used] / times[used])
        return replace(averages, times=floats(times[used]), nulls=self.nulls)

    def _mapped(self, change: Callable[[Floats], Floats]) -> Sample:
        df, line = (None if values is None else change(values) for values in (self.df, self.line))
        return Sample(change(self.y), change(self.variance), change(self.times), 0.0, df, line)

    def take(self, rows: Ints | slice) -> Sample:
        """Return some of the estimates."""
        return self._mapped(lambda values: values[rows])

    def densities(self, means: Floats, sds: Floats) -> tuple[Floats, Floats]:
        """Return the components-by-estimates densities, and the log of a factor taken out of each column."""
        if self.line is None:
            return self._densities(self.y, means, sds)
        null = (means == 0) & (sds == 0)
        parts = [
            (at, *self._densities(y, means[at], sds[at]))
            for at, y in ((~null, self.y), (null, self.y + self.line))
            if at.any()
        ]
        values, peak = np.empty((len(means), len(self.y))), floats([part[2] for part in parts]).max(axis=0)
        for at, own, log_factor in parts:
            values[at] = own * np.exp(np.maximum(log_factor - peak, -40))  # a floor against underflow
        return values, peak

    def _densities(self, y: Floats, means: Floats, sds: Floats) -> tuple[Floats, Floats]:
        if self.df is None:
            return densities(y, self.variance, means, sds)
        return student_densities(y, self.variance, self.df, means, sds)

    def blocks(self, sds: Floats) -> list[slice]:
        """Cut the estimates into blocks whose densities under components of these sds fit the cache."""
        width = len(sds) + (self.df is not None) * int(np.count_nonzero(sds)) * USUAL_NODES // 4
        return blocks(len(self.y), max(_CELLS_AT_ONCE // width, 128))

    def total(self, means: Floats, sds: Floats, work: Callable[[Floats, Floats, Floats], Floats]) -> Floats:
        """Sum ``work(*densities, times)`` over blocks of rows, in threads."""
        parts = self.blocks(sds)

        def add_up(job: slice) -> Floats:
            return floats(
                sum(work(*rows.densities(means, sds), rows.times) for rows in map(self.take, parts[job]))
            )

        sums = in_threads(add_up, blocks(len(parts), max(len(parts) // _JOBS + 1, 4)))
        if self.nulls:
            sums.append(
                work(
                    np.where((means == 0) & (sds == 0), 1.0, 1e-50)[:, None],
                    np.zeros(1),
                    floats([self.nulls]),
                )
            )
        return floats(sum(sums))

    def information(self, prior: Floats) -> Floats:
        """Return minus the Hessian of the log likelihood in the weights."""
        weights, means, sds = prior

        def square(values: Floats, _: Floats, times: Floats) -> Floats:
            values *= np.sqrt(times) / (weights @ values)
            return values @ values.T

        return self.total(means, sds, square)


class Solution(NamedTuple):
    """Weights, their log likelihood, and its gradient divided by the number of estimates."""

    weights: Floats
    log_likelihood: float
    gradient: Floats

    def gap(self, size: float) -> float:
        """Return the most by which other weights could raise the log likelihood of ``size`` estimates."""
        return size * max(float(np.log(self.gradient.max())), 0.0)


def tolerance(size: float) -> float:
    """Return the gap in log likelihood at which the weights are taken as optimal."""
    return 1e-7 + 1e-9 * size


def evaluate(sample: Sample, weights: Floats, means: Floats, sds: Floats) -> Solution:
    """Return the log likelihood and its gradient at these weights."""

    def sums(values: Floats, log_factor: Floats, times: Floats) -> Floats:
        mixed = weights @ values
        return np.append(values @ (times / mixed), times @ (np.log(mixed) + log_factor))

    total = sample.total(means, sds, sums)
    return Solution(weights, float(total[-1]), total[:-1] / sample.size)


def fit_weights(sample: Sample, means: Floats, sds: Floats) -> Solution:
    """Maximise the likelihood over the weights of components that are listed in order of likeness."""
    if sample.binned is sample:
        weights = floats(np.arange(len(means)) % (1 + len(means) // _FEW_COMPONENTS) == 0)
        weights /= weights.sum()
    else:
        weights = fit_weights(sample.binned, means, sds).weights
    best = _with_missing_components(sample, evaluate(sample, weights, means, sds), means, sds)
    for _ in range(_MOST_STEPS):
        if best.gap(sample.size) <= tolerance(sample.size):
            break
        target = _newton(sample, best, means, sds)
        for length in 0.5 ** np.arange(20):
            trial = evaluate(sample, best.weights + length * (target - best.weights), means, sds)
            trial = _with_missing_components(sample, trial, means, sds) if length == 1 else trial
            # Near the optimum the gain is lost in rounding, but the gradient still shows progress.
            gain, rounding = trial.log_likelihood - best.log_likelihood, 1e-14 * (sample.size + abs(best[1]))
            if gain > rounding or (gain > -rounding and trial.gradient.max() < best.gradient.max()):
                best = trial
                break
        else:
            break
    return best


def _with_missing_components(sample: Sample, solution: Solution, means: Floats, sds: Floats) -> Solution:
    """Give one estimate's worth of weight to each component whose gradient is very large.

    Newton's method would only double such a weight at each step.
    """
    for _ in range(_MOST_STEPS):
        if not len(lacking := peaks(solution.gradient, 8.0)):
            break
        weights = solution.weights.copy()
        weights[lacking] += np.maximum(weights[lacking], 1 / sample.size)
        solution = evaluate(sample, weights / weights.sum(), means, sds)
    return solution


def peaks(values: Floats, least: float = -np.inf) -> Ints:
    """Return the positions of the local maxima that are above ``least``."""
    padded = np.concatenate([[least], values, [least]])
    return np.flatnonzero((values > least) & (values >= padded[:-2]) & (values >= padded[2:]))


def _newton(sample: Sample, at: Solution, means: Floats, sds: Floats) -> Floats:
    """Return the weights that maximise the quadratic approximation of l(w) - n sum(w)."""
    from scipy.optimize import nnls

    wanted = (at.weights > 0) | (len(means) <= _FEW_COMPONENTS)
    wanted[np.clip(peaks(at.gradient, 1.0)[:, None] + np.arange(-1, 2), 0, len(means) - 1)] = True
    (used,) = np.nonzero(wanted & (at.gradient > 1e-30))
    hessian = sample.information(floats([at.weights, means, sds])[:, used]) / sample.size
    unit = np.sqrt(np.diag(hessian))
    root = linalg.cholesky(hessian / np.outer(unit, unit) + _DAMPING * np.eye(len(used)), check_finite=False)
    # A component that no estimate wants is pushed to zero; any harder, and it would drown the others' digits.
    slope = np.maximum((at.gradient[used] - 1) / unit, -100.0)
    pull = linalg.solve_triangular(root, slope, trans="T", check_finite=False)
    weights = np.zeros(len(means))
    weights[used] = nnls(root, root @ (at.weights[used] * unit) + pull, maxiter=30 * len(used))[0] / unit
    return floats(weights / weights.sum())
