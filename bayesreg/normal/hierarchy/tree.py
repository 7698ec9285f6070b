"""The likelihood of nested groups, with every group's effect integrated out in one pass up the levels.

Given the coefficients, the groups under one parent are noisy estimates of that parent's effect. They
reduce to their precision-weighted mean, which goes up a level, and their deviations from it, which
bear on the coefficients alone. Arrays are nodes by (variables by) groups; level 0 is the lowest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesreg.normal.hierarchy.between import Between
from bayesreg.normal.hierarchy.moderation import Moderated
from bayesreg.normal.hierarchy.sums import Sums
from bayesreg.normal.hierarchy.triangles import combine, echelon, triangle
from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.nested import NODES_AT_ONCE, climb
from bayesreg_kernels.special import HALF_LOG_2PI
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_AT_ONCE = 2**17
_FEW_GROUPS = 32
#: Up to this many variables, the compiled pass is about so many times as fast as LAPACK's.
_NARROW, _COMPILED_GAIN = 12, 8


class GroupMeans(NamedTuple):
    """What a group's rows say of its effect: the ``means`` of all variables, and their ``variance``."""

    means: Floats
    variance: Floats


class _Step(NamedTuple):
    """What one level adds to the likelihood, and the group means that it hands up."""

    factor: Floats
    log_determinant: Floats
    means: Floats
    variance: Floats


@dataclass(frozen=True)
class _Siblings:
    """The ``order`` that sorts a level's informed groups by parent, the most precise sibling first."""

    order: Ints
    starts: Ints
    counts: Ints

    def only(self, parents: Ints) -> "_Siblings":
        """Return the children of these parents."""
        counts = self.counts[parents]
        starts = np.cumsum(counts) - counts
        members = np.arange(counts.sum()) + np.repeat(self.starts[parents] - starts, counts)
        return _Siblings(self.order[members], starts, counts)

    def pooled(self, means: Floats, variance: Floats) -> _Step:
        """Pool each parent's children into one mean. Their ``means`` and ``variance`` come in `order`."""
        log_determinant, weights, width = np.log(variance).sum(axis=1), 1 / variance[:, None], means.shape[1]
        if not len(self.starts):  # the top level's groups have a parent whose effect is zero
            rows = means * np.sqrt(weights)
            return _Step(triangle(rows.mT), log_determinant, rows[..., :0], variance[:, :0])
        first = means[..., self.starts]
        offsets = means - np.repeat(first, self.counts, axis=2)
        pooled = 1 / np.add.reduceat(weights, self.starts, axis=2)
        shift = np.add.reduceat(offsets * weights, self.starts, axis=2) * pooled
        # Leading rows of zeros keep a constant variable's row of the factor empty.
        rows = np.zeros((len(variance), width, width + variance.shape[1]))
        np.subtract(offsets, np.repeat(shift, self.counts, axis=2), out=rows[..., width:])
        rows[..., width:] *= np.sqrt(weights)
        log_determinant -= np.log(pooled[:, 0]).sum(axis=1)
        return _Step(triangle(rows.mT), log_determinant, first + shift, pooled[:, 0])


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
    means, variance : ndarray
        Those of the lowest informed groups. With an intercept, the means are less the most precise group's.
    within : ndarray
        The triangular factor of the deviations within the lowest groups.
    """

    #: The errors' moderated variances and degrees of freedom, if they are not known.
    moderated: Moderated | None = None

    def __init__(self, sums: Sums, parents: Sequence[Ints], sizes: Sequence[int], condensed: bool) -> None:
        self.sums, self.parents, self.sizes, self.width = sums, parents, sizes, len(sums.means)
        self.informed = [np.flatnonzero(sums.variance < np.inf)]
        self.within = echelon(sums.deviations.T) if len(sums.owner) else np.zeros((self.width, self.width))
        self.within_df = float(sums.informative.sum()) - len(self.informed[0])
        self._constant = -float(sums.informative.sum() * HALF_LOG_2PI + sums.log_volume.sum() / 2)
        every = len(self.informed[0]) == len(sums)
        self.variance = sums.variance if every else sums.variance[self.informed[0]]
        self.means = sums.means.copy() if every else sums.means.take(self.informed[0], axis=1)
        # With an intercept, variables are measured from the most precise group, so no offset costs digits.
        self._origin = np.zeros(self.width)
        if len(self.variance) and (self.means[0] == 1).all() and not self.within[:, 0].any():
            self._origin[1:] = self.means[1:, np.argmin(self.variance)]
            self.means -= self._origin[:, None]
        many = condensed and not parents and len(self.variance) > _FEW_GROUPS
        self._between = Between(self.means, self.variance) if many else None
        self._siblings = [] if many else self._sort()
        self._compiled = condensed and not many and self.width <= _NARROW and len(self.variance) > 0

    def of(self, sums: Sums, condensed: bool) -> "Tree":
        """Return the likelihood of other statistics of the same groups."""
        return Tree(sums, self.parents, self.sizes, condensed)

    def _sort(self) -> list[_Siblings]:
        levels, best = [], self.variance
        for parent in self.parents:
            above = parent[self.informed[-1]]
            order = np.lexsort([best, above])
            informed, starts, counts = np.unique(above[order], return_index=True, return_counts=True)
            self.informed.append(informed)
            levels.append(_Siblings(order, starts, counts))
            best = best[order[starts]]
        order = np.argpartition(best, range(min(self.width, len(best)))) if len(best) else self.informed[-1]
        return [*levels, _Siblings(order, order[:0], order[:0])]

    def _first_step(self, levels: Sequence[_Siblings], sigma: Floats, tau: Floats) -> _Step:
        """Climb the lowest level, which is most of the work."""
        if (between := self._between) is not None:
            cells = len(between) + self.width**2
            factor, log_determinant = _in_blocks(lambda at: between.at(sigma[at], tau[at]), len(tau), cells)
            return _Step(factor, log_determinant, factor[..., :0], factor[:, 0, :0])
        siblings = levels[0]
        means, variance = self.means.take(siblings.order, axis=1)[None], self.variance[siblings.order]

        def pooled(at: slice) -> _Step:
            return siblings.pooled(means, sigma[at, None] ** 2 * variance + tau[at, None] ** 2)

        return _Step(*_in_blocks(pooled, len(tau), means.size + self.width**2))

    def _steps(self, levels: Sequence[_Siblings], sigma: Floats, taus: Floats) -> list[_Step]:
        if not self.parents:
            return [self._first_step(levels, sigma, taus[:, 0])]
        # On a grid, many nodes differ only in the sds of higher levels.
        distinct, repeats = np.unique(sigma + 1j * taus[:, 0], return_inverse=True)
        first = self._first_step(levels, distinct.real, distinct.imag)
        steps = [_Step(*(values[repeats] for values in first))]
        for level, siblings in enumerate(levels[1:], start=1):
            total = steps[-1].variance[:, siblings.order] + taus[:, level, None] ** 2
            steps.append(siblings.pooled(steps[-1].means[..., siblings.order], total))
        return steps

    def _climb(
        self,
        levels: Sequence[_Siblings],
        sigma: Floats,
        taus: Floats,
        keep: Callable[[list[_Step], Floats], tuple[Floats, ...]],
    ) -> tuple[Floats, ...]:
        """Return ``keep(steps, sigma)`` for all nodes, climbing with a block of like nodes at a time."""
        order = np.argsort(taus[:, 0]) if self.parents else slice(None)
        sigma, taus = sigma[order], taus[order]
        cells = self.width * (sum(len(up.starts) for up in levels) + self.width * (len(self.sizes) + 1))
        kept = _in_blocks(
            lambda at: keep(self._steps(levels, sigma[at], taus[at]), sigma[at]), len(sigma), cells
        )
        return kept if isinstance(order, slice) else tuple(values[np.argsort(order)] for values in kept)

    def _combined(self, steps: list[_Step], sigma: Floats) -> tuple[Floats, Floats]:
        within = [self.within / sigma[:, None, None]] if self.within_df else []
        return combine([step.factor for step in steps] + within), np.sum(
            [s.log_determinant for s in steps], axis=0
        )

    def _worth_compiled(self, sigma: Floats, taus: Floats) -> bool:
        """Tell whether the compiled pass is the faster. The other shares the lowest level along a grid."""
        if not self._compiled or len(self.sizes) == 1:
            return self._compiled
        share = len(np.unique(sigma + 1j * taus[:, 0])) / len(sigma) + len(self.informed[1]) / len(
            self.variance
        )
        return share * _COMPILED_GAIN > 1

    @cached_property
    def _scaled(self) -> tuple[Floats, Floats, Floats]:
        """The size of each variable, and the means and ``within`` in those units, so no square overflows."""
        unit = np.maximum(np.abs(np.vstack([self.means.T, self.within])).max(axis=0), 1e-300)
        return unit, np.ascontiguousarray(self.means.T / unit), self.within[self.within.any(axis=1)] / unit

    @cached_property
    def _layout(self) -> tuple[Ints, Ints, Ints]:
        *lower, top = self._siblings
        return _laid_out([*lower, replace(top, counts=np.array([len(top.order)]))])

    def _climb_compiled(self, levels: Sequence[_Siblings], sigma: Floats, taus: Floats) -> tuple[Floats, ...]:
        """Return the factor and log determinant of all the levels, or the `GroupMeans` of lower ones."""
        (unit, means, within), whole = self._scaled, levels is self._siblings
        layout = self._layout if whole else _laid_out(levels)

        def work(at: slice) -> tuple[Floats, ...]:
            factor, log_determinant, top = climb(
                means, self.variance, within, *layout, sigma[at], taus[at].T, whole
            )
            return (
                (factor * unit, log_determinant) if whole else (top.T[:, :-1] * unit[:, None], top.T[:, -1])
            )

        nodes = max(NODES_AT_ONCE, 2**14 // len(layout[0]))  # a thread needs more work than it takes to start
        return _in_blocks(work, len(sigma), _CELLS_AT_ONCE // nodes)

    def factor(self, sigma: Floats, taus: Floats) -> tuple[Floats, Floats]:
        """Return R and c at each node: the log likelihood of coefficients b is c - |R (-b, 1)|^2 / 2."""
        if self._worth_compiled(sigma, taus):
            factor, log_determinant = self._climb_compiled(self._siblings, sigma, taus)
        else:
            factor, log_determinant = self._climb(self._siblings, sigma, taus, self._combined)
        factor[:, 0] += factor[:, 0, :1] * self._origin
        return factor, self._constant - log_determinant / 2 - self.within_df * np.log(sigma)

    def group_means(self, level: int, slots: Ints, sigma: Floats, taus: Floats) -> GroupMeans:
        """Return the means of these `informed` groups of a higher level, from their descendants alone."""
        levels: list[_Siblings] = []
        for siblings in reversed(self._siblings[:level]):
            levels.insert(0, siblings.only(levels[0].order if levels else slots))
        levels[1:] = [replace(siblings, order=np.arange(len(siblings.order))) for siblings in levels[1:]]
        if self._worth_compiled(sigma, taus):
            means, variance = self._climb_compiled(levels, sigma, taus)
        else:
            means, variance = self._climb(levels, sigma, taus, lambda steps, _: steps[-1][2:])
        return GroupMeans(np.add(means, self._origin[:, None], order="C"), np.ascontiguousarray(variance))

    def degrees_of_freedom(self, level: int, columns: Sequence[int]) -> int:
        """Return a level's informed groups, less those of the ``columns`` that are constant within them."""
        steps = (
            self._steps(self._siblings, np.ones(1), np.ones((1, len(self.sizes))))[:level] if level else []
        )
        within = np.vstack([self.within, *(step.factor[0] for step in steps)])[:, columns]
        if not within.any():
            return len(self.informed[level]) - len(columns)
        return len(self.informed[level]) - int(np.sum(echelon(within).diagonal() == 0))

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


def _laid_out(levels: Sequence[_Siblings]) -> tuple[Ints, Ints, Ints]:
    """Return the levels as `climb` takes them."""
    counts = [level.counts for level in levels]
    return (
        np.concatenate([level.order for level in levels]),
        np.concatenate(counts),
        np.array(list(map(len, counts))),
    )


def _in_blocks(work: Callable[[slice], tuple[Floats, ...]], nodes: int, cells: int) -> tuple[Floats, ...]:
    """Apply ``work`` to blocks of nodes, of ``cells`` values each, and join the arrays that it returns."""
    if nodes * cells <= _CELLS_AT_ONCE:
        return work(slice(0, nodes))
    parts = in_threads(work, blocks(nodes, _CELLS_AT_ONCE // cells))
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))
