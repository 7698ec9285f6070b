"""Groups' conjugate posteriors, averaged over the population."""

from dataclasses import dataclass, replace

import numpy as np

from bayesreg.conjugate.averages import GroupsJoint
from bayesreg.conjugate.pair import Concentration, Pair
from bayesreg.conjugate.sums import Counts
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.variates import draw_in_blocks
from bayesreg.inference.joints import Shared
from bayesreg.inference.rules import Rule
from bayesreg_kernels.arrays import Floats, Ints


@dataclass(frozen=True)
class Groups:
    """Groups, observed and new, whose prior is the ``concentration`` at the points of a ``rule``.

    If they are ``pooled`` they are all one, which has all the data. Their marginals may be mixed over
    a ``smoothed`` concentration, which gives the same answer at less cost. ``vague`` is as in `GroupsJoint`.
    """

    data: Counts
    rule: Rule
    concentration: Concentration
    pooled: bool = False
    smoothed: Concentration | None = None
    vague: bool = False

    @staticmethod
    def under(data: Counts, alpha: Floats, pooled: bool, vague: bool = False) -> Groups:
        """Return the groups under a fixed prior."""
        return Groups(data, Rule.at(alpha), np.transpose, pooled, vague=vague)

    def _joint(self, counts: Floats, groups: Ints | None = None) -> GroupsJoint:
        """Return the joint of ``groups`` with these counts."""
        effects = self.data.effects
        if effects is not None and groups is not None:
            effects = effects.take(groups)
        return GroupsJoint(self.data.pair, self.rule, self.concentration, counts, self.vague, effects)

    def _distinct(self, groups: Ints) -> tuple[GroupsJoint, Ints]:
        """Return the joint of the distinct groups, and the position of each group among them."""
        if self.pooled:
            return self._joint(self.data.totals), np.zeros(len(groups), dtype=np.intp)
        distinct, group = np.unique(groups, return_inverse=True)
        counts, seen = np.zeros((len(self.data.values), len(distinct))), distinct < len(self.data.labels)
        counts[:, seen] = self.data.values[:, distinct[seen]]
        return self._joint(counts, distinct), group

    def posterior(
        self, groups: Ints | None = None, new_size: Floats | None = None, cells: Ints | None = None
    ) -> tuple[Marginals, Joint]:
        """Return the posterior of the observed groups or of ``groups``, or that of new counts in those.

        A number past the last group is a new one. Of all their cells, group by group, ``cells`` picks some.
        """
        pair, width = self.data.pair, self.data.pair.width
        if groups is None and not self.pooled:
            joint = self._joint(self.data.values)
            return pair.marginals(self.rule, joint.cells(self.smoothed)), joint
        joint, group = self._distinct(np.arange(len(self.data.labels)) if groups is None else groups)
        cells = np.arange(len(group) * width) if cells is None else cells
        sample, category = np.divmod(cells, width)
        at = group[sample] * width + category
        chosen = joint.cells(self.smoothed).take(at)
        if new_size is not None:
            marginals = pair.marginals(self.rule, replace(chosen, new_size=new_size[sample]))
            return marginals, _NewCounts(pair, joint, group, new_size, cells)
        in_order = np.array_equal(at, np.arange(joint.counts.shape[1] * width))
        return pair.marginals(self.rule, chosen), joint if in_order else Shared(joint, at)

    def new_group(self) -> tuple[Marginals, Joint]:
        """Return the posterior of a group without data, which under complete pooling is everyone's."""
        return self.posterior(np.array([len(self.data.labels)]))


@dataclass(frozen=True)
class _NewCounts(Joint):
    """Some ``cells`` of new samples, which have these ``sizes`` and are from these ``groups`` of a joint."""

    pair: Pair
    joint: Joint
    groups: Ints
    sizes: Floats
    cells: Ints

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        width, (sample, category) = self.pair.width, np.divmod(self.cells[rows], self.pair.width)
        samples, sample = np.unique(sample, return_inverse=True)
        groups, group = np.unique(self.groups[samples], return_inverse=True)
        drawn = self.joint.sample(size, rng, (groups[:, None] * width + np.arange(width)).ravel())
        drawn = drawn.reshape(size, len(groups), width)

        def draw(at: slice, rng: np.random.Generator) -> Floats:
            return self.pair.draw_counts(self.sizes[samples], drawn[at, group], rng)[:, sample, category]

        return draw_in_blocks(size, len(rows), rng, draw, cost=len(samples) * width)
