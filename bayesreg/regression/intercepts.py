"""The logistic likelihood with a normal intercept for each group, which is integrated out.

Given the coefficients and tau, an intercept's posterior is log-concave in one dimension. Its nodes
are placed from its mode and curvature, as in adaptive Gauss-Hermite quadrature. They follow the
trapezoid rule and go on until the tails are spent, which also holds for a group without events
under a large tau, where a fixed Hermite rule does not.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from bayesreg.regression.trials import Trials
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.intercepts import (
    MOST_LOG_ODDS,
    average_chances,
    log_normalisers,
    odds_of,
    success_moments,
)
from bayesreg_kernels.logistic import chances
from bayesreg_kernels.special import HALF_LOG_2PI
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_PER_JOB = 2**18
_ROWS_PER_JOB = 2**11
_GROUPS_PER_JOB = 64
_STRETCH = 9.0  # nodes are evenly spaced for about this many steps, and then spread geometrically


def _bounded(log_odds: Floats) -> Floats:
    return np.clip(log_odds, -MOST_LOG_ODDS, MOST_LOG_ODDS)


class _Conditionals:
    """The groups-by-points posteriors of some groups' intercepts, given the coefficients and tau."""

    def __init__(self, rows: Trials, starts: Ints, log_odds: Floats, tau: Floats) -> None:
        self.rows, self.starts, self.tau = rows, starts, tau
        highest = float(log_odds.max(initial=0))
        if max(highest, -log_odds.min(initial=0)) > MOST_LOG_ODDS:
            log_odds = _bounded(log_odds)
        self.odds, self._highest = odds_of(log_odds), min(highest, MOST_LOG_ODDS)
        member = np.arange(len(starts) - 1)[:, None] == np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        weights = member * rows.successes
        self.successes, self.trials = weights.sum(axis=1)[:, None], (member @ rows.trials)[:, None]
        self.linear = weights @ log_odds

    def moments(self, intercepts: Floats) -> tuple[Floats, Floats]:
        """Return the mean and the variance of the groups' successes at these intercepts."""
        return success_moments(self.odds, self.rows.trials, self.starts, _bounded(intercepts))

    @cached_property
    def peak(self) -> tuple[Floats, Floats]:
        """The modes, and the sds that their curvature implies."""
        mode, precision = np.zeros(self.linear.shape), self.tau**-2
        for _ in range(200):
            mean, variance = self.moments(mode)
            curvature = variance + precision
            step = (self.successes - mean - mode * precision) / curvature
            # The curvature changes at most e-fold in a unit, so a step this short never overshoots.
            mode += np.copysign(np.log1p(np.abs(step)), step)
            if not (step**2 * np.maximum(curvature, 1) > 2e-3).any():
                break
        return mode, curvature**-0.5

    def log_density(self, intercepts: Floats) -> Floats:
        """Return the log of likelihood times prior, at nodes-by-groups-by-points intercepts."""
        held = _bounded(intercepts)
        run = int(700 / (self._highest + held.max(initial=0) + 1))
        values = self.successes * held - log_normalisers(self.odds, self.rows.trials, self.starts, held, run)
        values -= 0.5 * (intercepts / self.tau) ** 2
        values += self.linear - np.log(self.tau) - HALF_LOG_2PI
        return floats(values)

    def rule(self, fineness: float) -> tuple[Floats, Floats, Floats]:
        """Return nodes, their weights, and the log of each group's likelihood integrated over them."""
        mode, sd = self.peak
        step = 1 / (fineness * np.sqrt(sd**-2 + 0.7))  # the logistic function itself needs steps near 1
        reach = math.ceil(6.5 * fineness)
        nodes, logs, fresh = [], [], np.arange(-reach, reach + 1.0)
        ends = floats([-reach, reach])
        while len(fresh):
            position = fresh[:, None, None] / (_STRETCH * fineness)
            nodes.append(mode + step * (_STRETCH * fineness * np.sinh(position)))
            logs.append(self.log_density(nodes[-1]) + np.log(np.cosh(position)))
            above = (logs[-1] - logs[0][reach] > -14 * fineness).any(axis=(1, 2))
            open_ends = [end for end in ends if above[fresh == end].any()]
            count = 2 ** min(len(logs), 5)
            fresh = floats([end + np.sign(end) * np.arange(1, count + 1) for end in open_ends]).ravel()
            ends += np.sign(ends) * count
        top = logs[0].max(axis=0)
        weights = np.exp(np.concatenate(logs) - top)
        total = weights.sum(axis=0)
        return np.concatenate(nodes), weights / total, top + np.log(total * step)

    def _at(self, points: Ints) -> "_Conditionals":
        """Return the posteriors at some of the points, given in order, for `log_density`."""
        if len(points) == len(self.tau):
            return self
        some = copy.copy(self)
        some.odds, some.linear, some.tau = (
            self.odds.take(points, axis=1),
            self.linear[:, points],
            self.tau[points],
        )
        return some

    def sample(self, rng: np.random.Generator) -> Floats:
        """Draw one group's intercept exactly, by rejection under a flat top with exponential sides."""
        mode, sd = (values[0] for values in self.peak)
        reach = 1.4 * sd
        top, *sides = self.log_density(floats([mode, mode - reach, mode + reach])[:, None])[:, 0]
        drop = np.maximum(top - floats(sides), 1e-3)  # by concavity, each chord bounds the tail beyond it
        tail = np.exp(-drop) / drop
        draws, (pending,) = mode.copy(), np.nonzero(np.isfinite(top))
        for attempt in range(200):
            if not len(pending):
                break
            tails, shape = tail[:, pending], (3 if attempt else 1, len(pending))
            place = rng.random(shape) * (2 + tails.sum(axis=0)) - 1 - tails[0]
            slope = np.where(place < 0, *drop[:, pending])
            distance = np.where(np.abs(place) > 1, 1 + rng.standard_exponential(shape) / slope, np.abs(place))
            tries = mode[pending] + np.copysign(distance, place) * reach[pending]
            bound = top[pending] - np.where(distance > 1, slope * distance, 0.0)
            kept = self._at(pending).log_density(tries[:, None])[:, 0] - bound > -rng.standard_exponential(
                shape
            )
            draws[pending] = tries[kept.argmax(axis=0), np.arange(len(pending))]
            pending = pending[~kept.any(axis=0)]
        return floats(draws)


@dataclass(frozen=True)
class Intercepts:
    """The ``rows``, sorted by group, of ``count`` groups. A ``fineness`` of 1 integrates to about 1e-6."""

    rows: Trials
    count: int
    centre: Floats
    fineness: float = 1.0

    @cached_property
    def _starts(self) -> Ints:
        return np.searchsorted(self.rows.groups, np.arange(self.count + 1))

    def totals(self) -> tuple[Floats, Floats]:
        """Return each group's successes and trials."""
        rows = self.rows
        return floats(np.bincount(rows.groups, rows.successes, self.count)), floats(
            np.bincount(rows.groups, rows.trials, self.count)
        )

    def unpooled(self, point: Floats) -> tuple[Floats, Floats]:
        """Return each group's log odds less those expected at ``point``, and the standard error.

        Half a trial is added to both outcomes, observed and expected, to keep these finite.
        """
        rows, (successes, trials) = self.rows, self.totals()
        expected = np.bincount(
            rows.groups, rows.trials * chances(rows.log_odds(self.centre, point[None]))[:, 0], self.count
        )
        cells = np.where(
            trials > 0, floats([successes, trials - successes, expected, trials - expected]) + 0.5, np.nan
        )
        return np.log(cells[0] / cells[1] * cells[3] / cells[2]), np.sqrt(1 / cells[0] + 1 / cells[1])

    def _given(self, groups: Ints, points: Floats, tau: Floats) -> _Conditionals:
        sizes = self._starts[groups + 1] - self._starts[groups]
        starts = np.append(0, np.cumsum(sizes))
        rows = self.rows.take(np.arange(starts[-1]) + np.repeat(self._starts[groups] - starts[:-1], sizes))
        return _Conditionals(rows, starts, rows.log_odds(self.centre, points), tau)

    def _jobs(self, groups: Ints, points: int) -> Iterator[tuple[slice, slice]]:
        """Cut groups by points into pieces that fit in a cache."""
        sizes = self._starts[groups + 1] - self._starts[groups]
        load = np.append(0, np.cumsum(np.maximum(sizes, _ROWS_PER_JOB // _GROUPS_PER_JOB)))
        cuts = np.append(np.unique(load[:-1] // _ROWS_PER_JOB, return_index=True)[1], len(groups)).tolist()
        for start, stop in pairwise(cuts):
            for at in blocks(points, max(_CELLS_PER_JOB // int(load[stop] - load[start]), 4)):
                yield slice(start, stop), at

    def by_group(self, points: Floats, tau: Floats, groups: Ints) -> Floats:
        """Return the groups-by-points log likelihood, without binomial coefficients."""
        values = np.empty((len(groups), len(points)))

        def fill(job: tuple[slice, slice]) -> None:
            some, at = job
            values[some, at] = self._given(groups[some], points[at], tau[at]).rule(self.fineness)[2]

        in_threads(fill, list(self._jobs(groups, len(points))))
        return values

    def log_likelihood(self, points: Floats, tau: Floats, with_slopes: bool = False) -> tuple[Floats, Floats]:
        """Return the log likelihood at each point and, if asked, its gradient with log tau last."""
        groups = np.arange(self.count)

        def part(job: tuple[slice, slice]) -> tuple[Floats, Floats | float]:
            some, at = job
            given = self._given(groups[some], points[at], tau[at])
            nodes, weights, values = given.rule(self.fineness)
            if not with_slopes:
                return values.sum(axis=0), 0.0
            rows, averages = given.rows, average_chances(given.odds, given.starts, _bounded(nodes), weights)
            slopes = (rows.successes - rows.trials * averages.T) @ (rows.columns.T - self.centre)
            spread = np.sum(weights * (nodes / tau[at]) ** 2, axis=(0, 1)) - len(values)
            return values.sum(axis=0), np.column_stack([slopes, spread])

        values, slopes = (
            np.full(len(points), self.rows.constant),
            np.zeros((len(points), len(self.centre) + 1)),
        )
        jobs = list(self._jobs(groups, len(points)))
        for (_, at), (value, slope) in zip(jobs, in_threads(part, jobs), strict=True):
            values[at] += value
            slopes[at] += slope
        return values, slopes

    def sample(self, points: Floats, tau: Floats, group: int, rng: np.random.Generator) -> Floats:
        """Draw a group's intercept at each point. A number past the last group is a new group."""
        if group >= self.count or not len(points):
            return tau * rng.standard_normal(len(tau))
        rows, one = int(self._starts[group + 1] - self._starts[group]), np.array([group])
        parts = blocks(len(points), max(_CELLS_PER_JOB // (rows + 16), 4))
        return np.concatenate([self._given(one, points[at], tau[at]).sample(rng) for at in parts])

    def replicated(self, points: Floats, tau: Floats, groups: Ints) -> tuple[Floats, Floats]:
        """Return the groups-by-points mean and variance of the successes, were the intercepts drawn anew."""
        scores = np.linspace(-5, 5, 2 * math.ceil(5 * np.clip(tau.max(initial=0) / 1.5, 1, 10)) + 1)
        weights = np.exp(-(scores**2) / 2) / np.exp(-(scores**2) / 2).sum()
        moments = np.empty((2, len(groups), len(points)))

        def fill(job: tuple[slice, slice]) -> None:
            some, at = job
            given = self._given(groups[some], points[at], tau[at])
            spread = np.tile(tau[at], (len(groups[some]), 1))
            means, variances = np.stack([given.moments(score * spread) for score in scores], axis=-1)
            mean = means @ weights
            moments[:, some, at] = mean, (variances + (means - mean[..., None]) ** 2) @ weights

        in_threads(fill, list(self._jobs(groups, len(points))))
        return moments[0], moments[1]
