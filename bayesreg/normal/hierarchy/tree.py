"""The likelihood of nested groups, with every group's effect integrated out in one pass up the levels.

Given the coefficients, the groups under one parent are noisy estimates of that parent's effect. They
reduce to their precision-weighted mean, which goes up a level, and their deviations from it, which
bear on the coefficients alone. Arrays are nodes by (variables by) groups; level 0 is the lowest.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayesreg.normal.hierarchy.between import Between, Condensed
from bayesreg.normal.hierarchy.moderation import Moderated
from bayesreg.normal.hierarchy.sums import Sums
from bayesreg.normal.hierarchy.triangles import combine, echelon
from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.nested import pool
from bayesreg_kernels.special import HALF_LOG_2PI
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_AT_ONCE = 2**17
_FEW_GROUPS = 32

_Pair = tuple[Floats, Floats]


class GroupMeans(NamedTuple):
    """What a group's rows say of its effect: the ``means`` of all variables, and their ``variance``."""

    means: Floats
    variance: Floats


class _Siblings(NamedTuple):
    """The ``order`` that sorts a level's informed groups by parent, the most precise sibling first."""

    order: Ints
    counts: Ints
    top: bool = False

    def only(self, parents: Ints) -> _Siblings:
        """Return the children of these parents."""
        counts = self.counts[parents]
        shifts = np.cumsum(self.counts)[parents] - np.cumsum(counts)
        return _Siblings(self.order[np.arange(counts.sum()) + np.repeat(shifts, counts)], counts)


class Tree:
    """The groups of ``sums``, nested in further levels.

    Parameters
    ----------
    sums : Sums
    parents : sequence of ndarray
        For each level but the top, each group's position in the next; -1 for a group with no rows.
    sizes : sequence of int
        The number of groups at each level.
    many_nodes : bool
        Whether the likelihood will be wanted at many values of the sds.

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

    def __init__(self, sums: Sums, parents: Sequence[Ints], sizes: Sequence[int], many_nodes: bool) -> None:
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
        self._many_nodes, self._lower = many_nodes, list(self._sort())

    def of(self, sums: Sums, many_nodes: bool) -> Tree:
        """Return the likelihood of other statistics of the same groups."""
        return Tree(sums, self.parents, self.sizes, many_nodes)

    def _sort(self) -> Iterator[_Siblings]:
        best = self.variance
        for parent in self.parents:
            above = parent[self.informed[-1]]
            order = np.lexsort([best, above])
            informed, starts, counts = np.unique(above[order], return_index=True, return_counts=True)
            self.informed.append(informed)
            best = best[order[starts]]
            yield _Siblings(order, counts)

    @cached_property
    def _between(self) -> Between | None:
        """A lone level's regression, unless `pool` is the faster. For few nodes it compiles nothing."""
        if self.parents or (self._many_nodes and len(self.variance) <= _FEW_GROUPS):
            return None
        return (Condensed if self._many_nodes else Between)(self.means, self.variance)

    @cached_property
    def _scaled(self) -> tuple[Floats, Floats, Floats]:
        """Each variable's size and, in those units so that no square overflows, what `pool` starts from."""
        unit = np.abs(np.vstack([self.means.T, self.within])).max(axis=0, initial=1e-300)
        groups, upper = np.empty((len(self.variance), self.width + 1, 1)), self.within / unit
        groups[:, :-1, 0], groups[:, -1, 0] = self.means.T / unit, self.variance
        if self.within_df:
            pivots = upper.diagonal()
            upper = upper / np.where(pivots, pivots, 1)[:, None]
            np.fill_diagonal(upper, pivots**2)
        return unit, groups, upper[..., None]

    def _climb(self, levels: Sequence[_Siblings], sigma: Floats, taus: Floats, factored: bool) -> _Pair:
        """Return the factor and log determinant that ``levels`` give, or else their parents' `GroupMeans`."""
        (unit, groups, within), width = self._scaled, self.width * factored
        # The working arrays must stay in the cache, and a thread needs more work than it takes to start.
        length = max(min(_CELLS_AT_ONCE // self.width**2, 128), 2**14 // (groups.size + 1))
        if 2 * min(length, len(sigma)) < width:  # too few nodes to vectorise over
            length = 1

        def lowest(sigma: Floats, tau: Floats) -> tuple[Floats, ...]:
            upper, log_determinant = within[:width, :width].repeat(len(tau), axis=2), np.zeros(len(tau))
            if self.within_df:
                _pivots(upper)[:] /= sigma**2
            parents = pool(groups, sigma, tau, *levels[0], upper=upper, log_determinant=log_determinant)
            return parents, upper, log_determinant

        def higher(taus: Floats, groups: Floats, upper: Floats, log_determinant: Floats) -> _Pair:
            for level, siblings in enumerate(levels[1:], start=1):
                ones, tau = np.ones(len(taus)), taus[:, level]
                groups = pool(groups, ones, tau, *siblings, upper=upper, log_determinant=log_determinant)
            if not factored:
                return groups.T[:, :-1] * unit[:, None], groups.T[:, -1]
            pivots, _pivots(upper)[:] = np.sqrt(upper.diagonal()), 1
            return np.multiply(upper.transpose(2, 0, 1), pivots[..., None] * unit, order="C"), log_determinant

        if len(levels) == 1:
            return _in_blocks(
                lambda at: higher(taus[at], *lowest(sigma[at], taus[at, 0])), len(sigma), length
            )
        # On a grid, many nodes differ only in the sds of higher levels, and share the work of the lowest.
        distinct, repeats = np.unique(sigma + 1j * taus[:, 0], return_inverse=True)
        order = np.argsort(repeats)

        def sharing(block: slice) -> _Pair:
            shared = lowest(distinct[block].real, distinct[block].imag)
            nodes = order[slice(*np.searchsorted(repeats, [block.start, block.stop], sorter=order))]

            def each(at: slice) -> _Pair:
                own = repeats[nodes[at]] - block.start
                return higher(taus[nodes[at]], *(values.take(own, axis=-1) for values in shared))

            return _in_blocks(each, len(nodes), length)

        (first, second), back = _in_blocks(sharing, len(distinct), length), np.argsort(order)
        return first[back], second[back]

    def factor(self, sigma: Floats, taus: Floats) -> tuple[Floats, Floats]:
        """Return R and c at each node: the log likelihood of coefficients b is c - |R (-b, 1)|^2 / 2."""

        def one_level(between: Between, at: slice) -> _Pair:
            factor, log_determinant = between.at(sigma[at], taus[at, 0])
            within = [self.within / sigma[at, None, None]] if self.within_df else []
            return combine([factor, *within]), log_determinant

        if (between := self._between) is None:
            count = len(self.informed[-1])
            top = _Siblings(np.arange(count), np.array([count]), top=True)
            factor, log_determinant = self._climb([*self._lower, top], sigma, taus, factored=True)
        else:
            length = _CELLS_AT_ONCE // (between.cells + self.width**2)
            factor, log_determinant = _in_blocks(partial(one_level, between), len(sigma), length)
        factor[:, 0] += factor[:, 0, :1] * self._origin
        return factor, self._constant - log_determinant / 2 - self.within_df * np.log(sigma)

    def group_means(self, level: int, slots: Ints, sigma: Floats, taus: Floats) -> GroupMeans:
        """Return the means of these `informed` groups of a higher level, from their descendants alone."""
        levels: list[_Siblings] = []
        for siblings in reversed(self._lower[:level]):
            levels.insert(0, siblings.only(levels[0].order if levels else slots))
        levels[1:] = [_Siblings(np.arange(len(order)), counts) for order, counts, _ in levels[1:]]
        means, variance = self._climb(levels, sigma, taus, factored=False)
        return GroupMeans(np.add(means, self._origin[:, None], order="C"), np.ascontiguousarray(variance))

    def independent(self, columns: Sequence[int], sigma: Floats, taus: Floats) -> list[int]:
        """Return those of the ``columns`` that are no combination of earlier ones, judged at one node."""
        if self.width == 2 and self.means[0].any():  # a lone coefficient needs one row
            return list(columns)
        factor = self.factor(sigma, taus)[0][0][:, columns]
        pivots = echelon(factor / np.abs(factor).max(axis=0, initial=1e-300)).diagonal()
        return [column for column, pivot in zip(columns, pivots, strict=True) if pivot]

    def degrees_of_freedom(self, level: int, columns: Sequence[int]) -> int:
        """Return a level's informed groups, less those of the ``columns`` that are constant within them."""
        within = self.within
        if level:
            within = self._climb(self._lower[:level], np.ones(1), np.ones((1, level)), factored=True)[0][0]
        if not (within := within[:, columns]).any():
            return len(self.informed[level]) - len(columns)
        return len(self.informed[level]) - int(np.sum(echelon(within).diagonal() == 0))

    @cached_property
    def _slots(self) -> list[Ints]:
        slots = [np.full(size + 1, -1) for size in self.sizes]
        for slot, informed in zip(slots, self.informed, strict=True):
            slot[informed] = np.arange(len(informed))
        return slots

    def slot(self, level: int, groups: Ints) -> Ints:
        """Return these groups' places among the `informed` of their level; -1 for new and empty ones."""
        return self._slots[level][np.maximum(groups, -1)]

    def paths(self, level: int, groups: Ints) -> Ints:
        """Return these groups' positions at their own level and each above. A new group's are negative."""
        paths = [groups]
        for parent in self.parents[level:]:
            above = np.append(parent, -1)[np.maximum(paths[-1], -1)]
            paths.append(np.where(above >= 0, above, np.where(paths[-1] < 0, paths[-1], -1 - paths[-1])))
        return np.array(paths)


def _pivots(upper: Floats) -> Floats:
    """Return a writable view of the squared pivots, by nodes."""
    return upper.reshape(-1, upper.shape[2])[:: len(upper) + 1]


def _in_blocks(work: Callable[[slice], _Pair], nodes: int, length: int) -> _Pair:
    """Apply ``work`` to blocks of up to ``length`` nodes, and join the arrays that it returns."""
    if nodes <= max(length, 1):
        return work(slice(0, nodes))
    first, second = zip(*in_threads(work, blocks(nodes, length)), strict=True)
    return np.concatenate(first), np.concatenate(second)
