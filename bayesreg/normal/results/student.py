"""The results of `EmpiricalBayesNormal` under a normal prior, where the errors are Student's t."""

from functools import cached_property

import numpy as np

from bayesreg.data.groups import Labels
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.clipped import BoundedEstimates
from bayesreg.distributions.views import WithMoments
from bayesreg.normal.hierarchy.targets import Targets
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

    def _distribution(self, targets: Targets) -> tuple[Marginals, Joint]:
        unseen = self._tree.slot(0, targets.paths[0]) < 0
        if targets.levels is not None or unseen.all():  # no group's own error is in these
            return super()._distribution(targets)
        joint = StudentTargets(self._posterior, self._tree, targets, self._plugs_in_coefficients)
        if not unseen.any():
            return joint.marginals(), joint
        # With few groups, a new one's moments may not exist, and only the whole rule can tell.
        moments = np.where(unseen, self._posterior.targets(targets)[0].moments(), joint.marginals().moments())
        return WithMoments(joint.marginals(), *moments), joint

    shrinkage = Results.shrinkage  # under t errors, the posterior means are not weighted means

    @cached_property
    def _units(self) -> StudentUnits:
        return StudentUnits(self._posterior, self._tree)
