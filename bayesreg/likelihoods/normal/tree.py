"""The likelihood of nested groups, with every group's effect integrated out in one pass up the levels.

Given the coefficients, the groups under one parent are noisy readings of that parent's effect. They
reduce to their precision-weighted mean, which goes up a level, and their deviations from it, which
bear on the coefficients alone. Arrays are nodes by (variables by) groups; level 0 is the lowest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesreg.likelihoods.normal.between import Between
from bayesreg.likelihoods.normal.sums import Sums
from bayesreg.likelihoods.normal.triangles import combine, echelon, triangle
from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.special import HALF_LOG_2PI
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_AT_ONCE = 2**17
_FEW_GROUPS = 32


class Readings(NamedTuple):
    """What a group's rows say of its effect: the ``means`` of all variables, and their ``variance``."""

    means: Floats
    variance: Floats


class _Step(NamedTuple):
    """What one level adds to the likelihood, and the readings that it hands up."""

    factor: Floats
    log_determinant: Floats
    means: Floats
    variance: Floats


@dataclass(frozen=True)
class _Families:
    """The ``order`` that sorts a level's informed groups by parent, the most precise of a family first."""

    order: Ints
    starts: Ints
    counts: Ints


class Tree:
    """The groups of ``sums``, nested in further levels.

    Parameters
    ----------
    sums : Sums
    parents : sequence of ndarray
        For each level but the top, each group's position in the next; -1 for a group with no rows.
    sizes : sequence of int
        The number of groups at each level.
    condensed : bool
        Whether to prepare for many nodes.

    Attributes
    ----------
    informed : list of ndarray
        For each level, the groups that have any information.
    within : ndarray
        The triangular factor of the deviations within the lowest groups.
    """

    def __init__(self, sums: Sums, parents: Sequence[Ints], sizes: Sequence[int], condensed: bool) -> None:
        self.sums, self.parents, self.sizes, self.width = sums, parents, sizes, len(sums.means)
        self.informed = [np.flatnonzero(sums.variance < np.inf)]
        self.within = echelon(sums.deviations.T) if len(sums.owner) else np.zeros((self.width, self.width))
        self.within_df = float(sums.informative.sum()) - len(self.informed[0])
        self._constant = -float(sums.informative.sum() * HALF_LOG_2PI + sums.log_volume.sum() / 2)
        self._variance, self._means = (
            sums.variance[self.informed[0]],
            sums.means.take(self.informed[0], axis=1),
        )
        # With an intercept, variables are measured from the most precise group, so no offset costs digits.
        self._origin = np.zeros(self.width)
        if len(self._variance) and (self._means[0] == 1).all() and not self.within[:, 0].any():
            self._origin[1:] = self._means[1:, np.argmin(self._variance)]
            self._means -= self._origin[:, None]
        many = condensed and not parents and len(self._variance) > _FEW_GROUPS
        self._between = Between(self._means, self._variance) if many else None
        self._families = [] if many else self._sort()

    def _sort(self) -> list[_Families]:
        levels, best = [], self._variance
        for parent in self.parents:
            above = parent[self.informed[-1]]
            order = np.lexsort([best, above])
            informed, starts, counts = np.unique(above[order], return_index=True, return_counts=True)
            self.informed.append(informed)
            levels.append(_Families(order, starts, counts))
            best = best[order[starts]]
        order = np.argpartition(best, range(min(self.width, len(best)))) if len(best) else self.informed[-1]
        return [*levels, _Families(order, order[:0], order[:0])]

    def _step(self, level: int, below: Readings, tau: Floats) -> _Step:
        families = self._families[level]
        means, total = below.means[..., families.order], below.variance[:, families.order] + tau[:, None] ** 2
        log_determinant, weights = np.log(total).sum(axis=1), 1 / total[:, None]
        if not len(families.starts):  # the top level's groups are readings of zero
            rows = means * np.sqrt(weights)
            return _Step(triangle(rows.mT), log_determinant, rows[..., :0], total[:, :0])
        first = means[..., families.starts]
        offsets = means - np.repeat(first, families.counts, axis=2)
        variance = 1 / np.add.reduceat(weights, families.starts, axis=2)
        shift = np.add.reduceat(offsets * weights, families.starts, axis=2) * variance
        # Leading rows of zeros keep a constant variable's row of the factor empty.
        rows = np.zeros((len(tau), self.width, self.width + total.shape[1]))
        np.subtract(offsets, np.repeat(shift, families.counts, axis=2), out=rows[..., self.width :])
        rows[..., self.width :] *= np.sqrt(weights)
        log_determinant -= np.log(variance[:, 0]).sum(axis=1)
        return _Step(triangle(rows.mT), log_determinant, first + shift, variance[:, 0])

    def _first_step(self, sigma: Floats, tau: Floats) -> _Step:
        """Climb the lowest level, which is most of the work."""

        def climb(block: slice) -> tuple[Floats, ...]:
            if self._between is not None:
                return self._between.at(sigma[block], tau[block])
            below = Readings(self._means[None], np.multiply.outer(sigma[block] ** 2, self._variance))
            return self._step(0, below, tau[block])

        cells = self._means.size if self._between is None else len(self._between)
        factor, log_determinant, *readings = _in_blocks(climb, len(sigma), cells + self.width**2)
        return _Step(factor, log_determinant, *(readings or [factor[..., :0], factor[:, 0, :0]]))

    def _steps(self, sigma: Floats, taus: Floats) -> list[_Step]:
        if not self.parents:
            return [self._first_step(sigma, taus[:, 0])]
        # On a grid, many nodes differ only in the sds of higher levels.
        distinct, repeats = np.unique(sigma + 1j * taus[:, 0], return_inverse=True)
        steps = [_Step(*(values[repeats] for values in self._first_step(distinct.real, distinct.imag)))]
        for level in range(1, len(self.sizes)):
            steps.append(self._step(level, Readings(steps[-1].means, steps[-1].variance), taus[:, level]))
        return steps

    @property
    def _cells(self) -> int:
        """About the number of values that one node takes, above the lowest level."""
        return self.width * (sum(self.sizes[1:]) + self.width * (len(self.sizes) + 1))

    def factor(self, sigma: Floats, taus: Floats) -> tuple[Floats, Floats]:
        """Return R and c at each node: the log likelihood of coefficients b is c - |R (-b, 1)|^2 / 2."""
        order = np.argsort(taus[:, 0]) if self.parents else np.arange(len(sigma))

        def factorise(block: slice) -> tuple[Floats, ...]:
            at = order[block]
            steps = self._steps(sigma[at], taus[at])
            factors = [step.factor for step in steps]
            if self.within_df:
                factors.append(self.within / sigma[at, None, None])
            return combine(factors), np.sum([step.log_determinant for step in steps], axis=0)

        factor, log_determinant = _in_blocks(factorise, len(sigma), self._cells)
        if self.parents:
            factor[order], log_determinant[order] = factor.copy(), log_determinant.copy()
        factor[:, 0] += factor[:, 0, :1] * self._origin
        return factor, self._constant - log_determinant / 2 - self.within_df * np.log(sigma)

    def readings(self, sigma: Floats, taus: Floats) -> list[Readings]:
        """Return the readings of the `informed` groups at each level above the lowest."""

        def climb(block: slice) -> tuple[Floats, ...]:
            steps = self._steps(sigma[block], taus[block])[:-1]
            return tuple(
                part for step in steps for part in (step.means + self._origin[:, None], step.variance)
            )

        parts = _in_blocks(climb, len(sigma), self._cells) if self.parents else ()
        return list(map(Readings, parts[::2], parts[1::2]))

    @cached_property
    def slots(self) -> list[Ints]:
        """For each level, each group's place among the `informed`, or -1. Position -1 also gives -1."""
        slots = [np.full(size + 1, -1) for size in self.sizes]
        for slot, informed in zip(slots, self.informed, strict=True):
            slot[informed] = np.arange(len(informed))
        return slots

    def paths(self, level: int, groups: Ints) -> Ints:
        """Return these groups' positions at their own level and each above. A new group's are negative."""
        paths = [groups]
        for parent in self.parents[level:]:
            above = np.append(parent, -1)[np.maximum(paths[-1], -1)]
            paths.append(np.where(above >= 0, above, np.where(paths[-1] < 0, paths[-1], -1 - paths[-1])))
        return np.array(paths)


def _in_blocks(work: Callable[[slice], tuple[Floats, ...]], nodes: int, cells: int) -> tuple[Floats, ...]:
    """Apply ``work`` to blocks of nodes, of ``cells`` values each, and join the arrays that it returns."""
    parts = in_threads(work, blocks(nodes, _CELLS_AT_ONCE // cells))
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))
