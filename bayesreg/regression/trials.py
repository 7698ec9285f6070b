"""The binomial likelihood with log odds linear in the coefficients, as a sum over blocks of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np

from bayesreg.inference.condense import on_panels
from bayesreg.inference.newton import Derivatives
from bayesreg_kernels import logistic
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks, in_threads

T = TypeVar("T")

_ROWS_PER_JOB = 2**14
_WORK_PER_JOB = 2**25  # in multiplications; a thread is not worth starting for less


class Blocks(Protocol):
    """Rows that may lie in several places, and are only ever summed over."""

    def map(self, work: Callable[["Trials"], T]) -> list[T]:
        """Return ``work`` of each block, in order."""


@dataclass(frozen=True)
class Trials:
    """One block of rows. ``columns`` is coefficients by rows; ``offset`` and ``groups`` may be empty.

    ``constant`` is the log of the binomial coefficients of the rows as the user gave them.
    """

    columns: Floats
    offset: Floats
    successes: Floats
    trials: Floats
    groups: Ints
    constant: float = 0.0

    def __len__(self) -> int:
        return len(self.trials)

    def map(self, work: Callable[["Trials"], T]) -> list[T]:
        """Return ``work`` of the only block."""
        return [work(self)]

    def take(self, rows: Ints | slice) -> "Trials":
        """Return some of the rows, without the constant."""
        offset, groups = (values[rows] if len(values) else values for values in (self.offset, self.groups))
        columns = self.columns[:, rows] if isinstance(rows, slice) else self.columns.take(rows, axis=1)
        return Trials(
            columns, floats(offset), self.successes[rows], self.trials[rows], groups.astype(np.intp)
        )

    def log_odds(self, centre: Floats, points: Floats) -> Floats:
        """Return the rows-by-points log odds. Points may have further coordinates, which are ignored."""
        values: Floats = (self.columns.T - centre) @ points[:, : len(centre)].T
        if len(self.offset):
            values += self.offset[:, None]
        return values

    def log_likelihood(
        self, centre: Floats, points: Floats, with_slopes: bool = False
    ) -> tuple[Floats, Floats]:
        """Return the log likelihood at each point, and its gradient if asked."""
        arrays = self.columns, self.offset, self.successes, self.trials, centre

        def part(rows: slice, at: slice) -> tuple[Floats, Floats]:
            return logistic.log_likelihoods(*arrays, points[at], rows.start, rows.stop, with_slopes)

        work = min(len(self), _ROWS_PER_JOB) * (len(centre) + 40)
        values, slopes = shared_out(part, blocks(len(self), _ROWS_PER_JOB), work, points, with_slopes)
        return values + self.constant, slopes

    def derivatives(self, centre: Floats, point: Floats) -> Derivatives:
        """Return the log likelihood at a point, its gradient and the information."""
        arrays = self.columns, self.offset, self.successes, self.trials, centre, point
        parts = in_threads(
            lambda rows: logistic.derivatives(*arrays, rows.start, rows.stop),
            blocks(len(self), _ROWS_PER_JOB),
        )
        value, slope, information = summed(parts)
        return value + self.constant, slope, information

    def squares(self, centre: Floats) -> Floats:
        """Return the centred columns' sums of squares and products, over all the trials."""
        return 4 * replace(self, offset=np.empty(0)).derivatives(centre, np.zeros(len(centre)))[2]

    def thinned(self, size: int) -> "Trials":
        """Return a seeded sample of the rows, weighted to stand for them all."""
        some = self.take(np.sort(np.random.default_rng(0).choice(len(self), size, replace=False)))
        weight = len(self) / size
        return replace(some, successes=some.successes * weight, trials=some.trials * weight)

    def condensed(self, least: float, width: float, panels: int) -> "Trials":
        """Return a few rows of an intercept and one covariate, with the same likelihood to rounding.

        That holds for slopes up to 2 / ``width``; the covariate lies within ``panels`` widths of ``least``.
        """
        counts = np.stack([self.successes, self.trials])
        position, (successes, trials) = on_panels((self.columns[1] - least) / width, counts, panels)
        columns = np.stack([np.ones(len(position)), least + width * position])
        return Trials(columns, self.offset, successes, trials, self.groups, self.constant)

    @staticmethod
    def pooled(parts: Sequence["Trials"]) -> "Trials":
        """Join the results of `condensed`, adding up the rows that they share."""
        covariate, row = np.unique(np.concatenate([part.columns[1] for part in parts]), return_inverse=True)
        successes = floats(np.bincount(row, np.concatenate([part.successes for part in parts])))
        trials = floats(np.bincount(row, np.concatenate([part.trials for part in parts])))
        columns, constant = np.stack([np.ones(len(covariate)), covariate]), sum(p.constant for p in parts)
        return Trials(columns, parts[0].offset, successes, trials, parts[0].groups, constant)


def summed(parts: Sequence[Derivatives]) -> Derivatives:
    """Add up the derivatives of several terms."""
    value, slope, information = map(sum, zip(*parts, strict=True))
    return float(value), floats(slope), floats(information)


def shared_out(
    part: Callable[[slice, slice], tuple[Floats, Floats]],
    rows: Sequence[slice],
    work: int,
    points: Floats,
    with_slopes: bool,
) -> tuple[Floats, Floats]:
    """Sum ``part(rows, points)`` in threads. A point costs ``work`` in each block of ``rows``."""
    jobs = [(some, at) for some in rows for at in blocks(len(points), max(_WORK_PER_JOB // (work + 1), 192))]
    if len(jobs) == 1:
        return part(*jobs[0])
    values, slopes = np.zeros(len(points)), np.zeros(points.shape if with_slopes else 0)
    for (_, at), (value, slope) in zip(jobs, in_threads(lambda job: part(*job), jobs), strict=True):
        values[at] += value
        if with_slopes:
            slopes[at] += slope
    return values, slopes
