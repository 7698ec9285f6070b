"""The results of `EmpiricalBayesNormal` under a normal prior, where the errors are Student's t."""

from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.data.groups import Labels
from bayesreg.distributions.clipped import BoundedEstimates
from bayesreg.distributions.views import WithMoments
from bayesreg.normal.hierarchy.posterior import Targets
from bayesreg.normal.mixtures.posteriors import Built
from bayesreg.normal.results.empirical import NormalPriorResults
from bayesreg.normal.student.posterior import StudentTargets, StudentUnits
from bayesreg.normal.student.tree import StudentTree
from bayesreg.results.results import Results
from bayesreg.results.table import Table


class StudentResults(NormalPriorResults):
    """As `NormalPriorResults`, but for what rests on normal errors."""

    _tree: StudentTree

    def _with_confidence_limits(self, index: Labels) -> Table:
        lower, upper = np.where(index == "tau", 0.0, -np.inf), np.full(len(index), np.inf)
        wald = BoundedEstimates(self._estimates.normal, lower, upper)
        return Table(wald.marginals(), wald, index)

    def _table(self, targets: Targets, index: Labels, extras: dict[str, Any] | None = None) -> Table:
        unseen = self._tree.slots[0][np.maximum(targets.paths[0], -1)] < 0
        if targets.levels is not None or unseen.all():  # no group's own error is in these
            return super()._table(targets, index, extras)
        plugged_in = not (self._adjusted or self._estimates.model.unknown)
        joint = StudentTargets(self._posterior, self._tree, targets, plugged_in)
        marginals = Built(joint.mixtures, np.arange(len(index)), joint.width)
        if not unseen.any():
            return Table(marginals, joint, index, extras)
        # With few groups, a new one's moments may not exist, and only the whole rule can tell.
        moments = np.where(unseen, self._posterior.targets(targets)[0].moments(), marginals.moments())
        return Table(WithMoments(marginals, *moments), joint, index, extras)

    shrinkage = Results.shrinkage  # under t errors, the posterior means are not weighted means

    @cached_property
    def _units(self) -> StudentUnits:
        return StudentUnits(self._posterior, self._tree)
