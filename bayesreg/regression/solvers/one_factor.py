"""One independent intercept for each group, integrated out by quadrature."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayesreg.inference.mode import Mode, find_mode
from bayesreg.regression.blocks import Block, outcome_sd
from bayesreg.regression.density import DIFFERENCE, Density
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.intercepts import NOTHING, SCORES, integrator
from bayesreg_kernels.lanes import LANES
from bayesreg_kernels.threads import blocks, in_threads

_ROWS_PER_JOB = 2**11
_CELLS_PER_JOB = 2**16


class Integrals(NamedTuple):
    """Groups-by-points log likelihoods without constants, the intercepts' modes and sds, and more by row."""

    log_likelihood: Floats
    mode: Floats
    sd: Floats
    by_row: Floats


def integrals(
    rows: Block, starts: Ints, predictor: Floats, sd: Floats, nuisance: Floats, wanted: int = NOTHING
) -> Integrals:
    """Integrate over each group's intercept, which is Normal(0, ``sd``) and adds to the rows' ``predictor``.

    The rows are sorted by group, and each group's begin at its place in ``starts``.
    """
    count = len(nuisance)
    lanes = np.minimum(np.arange(-(-count // LANES) * LANES), count - 1)
    sd = np.broadcast_to(sd, (len(starts) - 1, count))
    padded = (
        values if count == len(lanes) else values.take(lanes, axis=-1) for values in (predictor, sd, nuisance)
    )
    bend = 1e-110 if rows.family.gaussian else 1.0
    (values, mode, sd), by_row = integrator(rows.family.formula)(rows.data().T, starts, *padded, bend, wanted)
    return Integrals(values[:, :count], mode[:, :count], sd[:, :count], by_row[:, :count])


def members(codes: Ints, count: int) -> tuple[Ints, Ints]:
    """Return the order that sorts rows into ``count`` groups, and where each begins. Code -1 is last."""
    codes = np.where(codes < 0, count, codes)
    sizes = np.bincount(codes, minlength=count + 1)[:count]
    return np.argsort(codes, kind="stable"), np.append(0, np.cumsum(sizes))


@dataclass(frozen=True)
class OneFactor(Density):
    """The density of a model whose one term is a plain intercept."""

    @staticmethod
    def of(density: Density) -> OneFactor:
        """Return the same model, with the intercepts integrated out of its likelihood."""
        return OneFactor(
            density.data, density.family, density.covariates, density.prior, density.hypers, density.terms
        )

    @cached_property
    def _batches(self) -> list[tuple[Block, Ints]]:
        """Whole groups of rows, in order. Controls, which have no effects, form a last group."""
        rows, count = self.rows, self.terms[0].size
        assert rows.effects is not None
        codes = np.full(len(rows), count)
        codes[np.diff(rows.effects.indptr) > 0] = rows.effects.indices
        order, starts = members(codes, count + 1)
        cuts = np.append(
            np.unique((starts[:-1] + np.arange(count + 1)) // _ROWS_PER_JOB, return_index=True)[1], count + 1
        )
        return [
            (rows.take(order[starts[a] : starts[b]]), starts[a : b + 1] - starts[a])
            for a, b in pairwise(cuts)
        ]

    def _integrals(self, batch: int, points: Floats, values: Floats, wanted: int = NOTHING) -> Integrals:
        rows, starts = self._batches[batch]
        predictor = rows.predictor(self.covariates.centre, points)
        return integrals(rows, starts, predictor, values[:, 0], self.nuisance(values), wanted)

    def _jobs(self, points: int) -> list[tuple[int, slice]]:
        return [
            (batch, slice(at.start * LANES, at.stop * LANES))
            for batch, (rows, starts) in enumerate(self._batches)
            for at in blocks(-(-points // LANES), _CELLS_PER_JOB // LANES // (len(rows) + len(starts)))
        ]

    def likelihood(self, points: Floats, values: Floats) -> Floats:
        return self._sums(points, values, False)[0]

    def gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the log density and its gradient; that in the hyperparameters is by differences."""
        coefficients = points[:, : self.size]
        total, gradient = self._sums(coefficients, self.hyper_values(points), True)
        slopes = [
            (self.log_density(points + step) - self.log_density(points - step)) / (2 * DIFFERENCE)
            for step in DIFFERENCE * np.eye(points.shape[1])[self.size :]
        ]
        gradient += self.prior.gradient(coefficients)
        return self.log_density_with(lambda *_: total, points), np.column_stack([gradient, *slopes])

    def _sums(self, points: Floats, values: Floats, with_gradient: bool) -> tuple[Floats, Floats]:
        def part(job: tuple[int, slice]) -> tuple[Floats, Floats | float]:
            batch, at = job
            found = self._integrals(batch, points[at], values[at], SCORES if with_gradient else NOTHING)
            columns = self._batches[batch][0].columns.T - self.covariates.centre
            return found.log_likelihood.sum(axis=0), found.by_row.T @ columns if with_gradient else 0.0

        total, gradient = np.full(len(points), self.rows.constant), np.zeros(points.shape)
        jobs = self._jobs(len(points))
        for (_, at), (value, slope) in zip(jobs, in_threads(part, jobs), strict=True):
            total[at] += value
            gradient[at] += slope
        return total, gradient

    def normal_effects(self, points: Floats, rng: np.random.Generator) -> Floats:
        """Draw the groups-by-points intercepts from their own normal approximations."""
        values = self.hyper_values(points)
        parts: list[list[Floats]] = [[] for _ in self._batches]
        for batch, at in self._jobs(len(points)):
            _, mode, sd, _ = self._integrals(batch, points[at], values[at])
            parts[batch].append(rng.normal(mode, sd))
        return np.block(parts)[:-1]

    @cached_property
    def mode(self) -> Mode:
        start = np.append(self.without_terms().coefficients.point, self.hypers.start())
        unit = outcome_sd(self.data) if self.family.gaussian else 1.0
        width = floats([*(20 * unit / self.covariates.spread), *[1.5] * len(self.hypers)])
        return find_mode(self.log_density, start, width, tolerance=1e-3, gradient=self.gradient)
