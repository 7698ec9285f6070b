"""Encoded rows, and their likelihood as a sum over blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from bayesreg.data.groups import distinct_rows
from bayesreg.inference.newton import Derivatives
from bayesreg.regression.families.base import Family, Observed
from bayesreg.regression.medians import sampled
from bayesreg.regression.terms.base import Sparse
from bayesreg_kernels.arrays import Bools, Floats, Ints, floats
from bayesreg_kernels.glm import kernels
from bayesreg_kernels.threads import blocks, in_threads

#: The offset of a control, whose linear predictor is minus infinity: past where any link can tell.
CONTROL = -1e12
_ROWS_PER_JOB = 2**14
_WORK_PER_JOB = 2**25  # in multiplications; a thread is not worth starting for less


class Blocks(Protocol):
    """Rows that may lie in several places, and are only ever summed over."""

    @property
    def whole(self) -> Block | None:
        """All the rows, if they are in memory."""

    def map[T](self, work: Callable[[Block], T]) -> list[T]:
        """Return ``work`` of each block, in order."""


@dataclass(frozen=True)
class Block:
    """Rows of a ``family``, as in `Observed`. ``columns`` is coefficients by rows; ``offset`` may be empty.

    ``effects`` is the rows by the variables of the random terms, if there are any. ``constant`` is the sum
    of `Family.log_constant` over the rows as the user gave them.
    """

    family: Family
    columns: Floats
    offset: Floats
    outcome: Floats
    size: Floats
    width: Floats
    effects: Sparse | None = None
    constant: float = 0.0

    def __len__(self) -> int:
        return len(self.size)

    @property
    def whole(self) -> Block:
        return self

    def map[T](self, work: Callable[[Block], T]) -> list[T]:
        """Return ``work`` of the only block."""
        return [work(self)]

    def take(self, rows: Ints | slice) -> Block:
        """Return some of the rows, without the constant."""
        offset, width = (values[rows] if len(values) else values for values in (self.offset, self.width))
        columns = self.columns[:, rows] if isinstance(rows, slice) else self.columns.take(rows, axis=1)
        effects = None if self.effects is None else self.effects[rows]
        return Block(self.family, columns, offset, self.outcome[rows], self.size[rows], width, effects)

    def sample(self) -> Block:
        """Return a few rows that stand for them all. For an additive family, so does their likelihood."""
        rows, size = sampled(self.size)
        some = self.take(rows)
        return replace(some, outcome=some.outcome * (size / some.size), size=size)

    @property
    def suppressed(self) -> Bools:
        """Flags for the rows whose count is withheld."""
        return self.width > 0 if len(self.width) else np.zeros(len(self), dtype=bool)

    def totals(self) -> Floats:
        """Return the sums of the outcomes and of the sizes."""
        return floats([self.outcome.sum(), self.size.sum()])

    def bounds(self) -> tuple[Bools, Bools]:
        """Return `Family.bounds` of the rows."""
        return self.family.bounds(Observed(self.outcome, self.size, self.width))

    def data(self, rows: Ints | slice = slice(None)) -> Floats:
        """Return the offsets, outcomes, sizes and widths, as the kernels take them: a row of each."""
        outcome = self.outcome[rows]
        data = np.zeros((4, len(outcome)))
        for target, values in zip(data, (self.offset, self.outcome, self.size, self.width), strict=True):
            if len(values):
                target[:] = values[rows]
        return data

    def predictor(self, centre: Floats, points: Floats) -> Floats:
        """Return the rows-by-points linear predictor without effects. Further coordinates are ignored."""
        values: Floats = (self.columns.T - centre) @ points[:, : len(centre)].T
        if len(self.offset):
            values += self.offset[:, None]
        return values

    def log_probability(self, predictor: Floats, nuisance: Floats) -> Floats:
        """Return the rows-by-points log likelihood, with all constants, at these linear predictors."""
        pointwise = kernels(self.family.formula).pointwise
        return pointwise(self.data(), predictor, nuisance) + self.log_constants(nuisance)

    def log_constants(self, nuisance: Floats) -> Floats:
        """Return the rows-by-points terms of that log likelihood that are without the linear predictor."""
        distinct, repeats = np.unique(self.outcome, return_inverse=True)
        normaliser = self.family.log_normaliser(distinct[:, None], nuisance)
        constant = self.family.log_constant(self.outcome, self.size)[:, None]
        return np.broadcast_to(
            constant + (normaliser[repeats] if normaliser.ndim == 2 else normaliser),
            (len(self), len(nuisance)),
        )

    def log_likelihood(self, centre: Floats, points: Floats, nuisance: Floats) -> Floats:
        """Return the log likelihood at each point, without `Family.log_normaliser`."""
        summed = kernels(self.family.formula).log_likelihoods

        def part(rows: slice, at: slice) -> Floats:
            return summed(self.columns, centre, rows.start, self.data(rows), points[at], nuisance[at])

        work = min(len(self), _ROWS_PER_JOB) * (len(centre) + 40)
        return shared_out(part, blocks(len(self), _ROWS_PER_JOB), work, len(points)) + self.constant

    def derivatives(self, centre: Floats, point: Floats, nuisance: float) -> Derivatives:
        """Return that log likelihood at one point, its gradient and the information."""
        derivatives = kernels(self.family.formula).derivatives
        value, gradient, information = summed(
            in_threads(
                lambda rows: derivatives(self.columns, centre, rows.start, self.data(rows), point, nuisance),
                blocks(len(self), _ROWS_PER_JOB),
            )
        )
        return value + self.constant, gradient, information

    def squares(self, centre: Floats) -> Floats:
        """Return the sums of squares and products of the centred columns, each row weighted by its size."""

        def part(rows: slice) -> Floats:
            centred = (self.columns[:, rows] - centre[:, None]) * np.sqrt(self.size[rows])
            return centred @ centred.T

        return floats(sum(in_threads(part, blocks(len(self), max(2**16 // len(centre), 512)))))

    def alike(self, *also: Floats) -> tuple[Ints, Ints]:
        """Return `distinct_rows` by covariates, offset, effects and anything that ``also`` must agree."""
        return distinct_rows(*self._keys(), *self.columns, *also)

    def _keys(self) -> list[Floats]:
        keys = [self.offset] * bool(len(self.offset))
        if self.effects is not None:  # two random projections tell any two different rows apart
            keys += list((self.effects @ np.random.default_rng(0).random((self.effects.shape[1], 2))).T)
        return keys

    def compacted(self, constant: float | None = None) -> Block:
        """Set the constant, drop the rows of no size, and add up those that repeat if that pays."""
        if constant is None:
            constant = float(self.family.log_constant(self.outcome, self.size).sum())
        rows = self if self.size.all() else self.take(np.flatnonzero(self.size))
        if self.family.additive and _often_repeats(rows):
            codes, first = rows.alike()
            if 2 * len(first) <= len(rows):  # single trials sum faster, so a few repeats do not pay
                outcome, size = (floats(np.bincount(codes, counts)) for counts in (rows.outcome, rows.size))
                rows = replace(rows.take(first), outcome=outcome, size=size)
        return replace(rows, constant=constant)


@dataclass(frozen=True)
class Treated:
    """Some blocks without their controls, as rows of a ``family``."""

    blocks: Blocks
    family: Family
    whole = None

    @staticmethod
    def of(data: Blocks, family: Family) -> Blocks:
        """Return such blocks; those in memory at once."""
        return (
            Treated(data, family) if data.whole is None else _treated(family, lambda block: block, data.whole)
        )

    def map[T](self, work: Callable[[Block], T]) -> list[T]:
        """Return ``work`` of each block, in order."""
        return self.blocks.map(partial(_treated, self.family, work))


def _treated[T](family: Family, work: Callable[[Block], T], block: Block) -> T:
    rows = block.take(np.flatnonzero(block.offset > CONTROL)) if len(block.offset) else block
    return work(replace(rows, family=family))


def joined(parts: Sequence[Block]) -> Block:
    """Return the rows of blocks without random terms as one, without the constant."""
    fields = zip(
        *((part.columns, part.offset, part.outcome, part.size, part.width) for part in parts), strict=True
    )
    columns, offset, outcome, size, width = (np.concatenate(field, axis=-1) for field in fields)
    return Block(parts[0].family, columns, offset, outcome, size, width)


def outcome_sd(data: Blocks) -> float:
    """Return the sd of the outcomes less their offsets; if they are all equal, their own size or 1."""
    count, total = np.sum(data.map(partial(_powers, 0.0)), axis=0)[:2]
    mean = total / max(count, 1)
    return float(
        np.sqrt(np.sum(data.map(partial(_powers, mean)), axis=0)[2] / max(count - 1, 1)) or abs(mean) or 1
    )


def _powers(centre: float, block: Block) -> Floats:
    values = block.outcome - (block.offset if len(block.offset) else 0) - centre
    return np.array([len(values), values.sum(), values @ values])


def _often_repeats(rows: Block) -> bool:
    """Look for repeats in a sample. If half of all rows are repeats, it expects at least 18."""
    if len(rows) < 8:
        return False
    rng = np.random.default_rng(0)
    sample = rows.columns[:, rng.choice(len(rows), min(len(rows), int(6 * len(rows) ** 0.5)), replace=False)]
    sizes = np.abs(sample).max(axis=1, initial=1e-300)
    digests = (sample * (rng.random(len(sizes)) / sizes)[:, None]).sum(axis=0)
    return len(np.unique(digests)) < len(digests) - 3


def summed(parts: Sequence[Derivatives]) -> Derivatives:
    """Add up the derivatives of several terms."""
    value, gradient, information = map(sum, zip(*parts, strict=True))
    return float(value), floats(gradient), floats(information)


def shared_out(
    part: Callable[[slice, slice], Floats], rows: Sequence[slice], work: int, count: int
) -> Floats:
    """Sum ``part(rows, points)`` in threads. Each of ``count`` points costs ``work`` in a block of rows."""
    jobs = [(some, at) for some in rows for at in blocks(count, max(_WORK_PER_JOB // (work + 1), 192))]
    values = np.zeros(count)
    for (_, at), value in zip(jobs, in_threads(lambda job: part(*job), jobs), strict=True):
        values[at] += value
    return values
