"""The posterior of normal effects that are seen with t errors.

Given tau, the other groups give the coefficients a normal distribution. A group's own t likelihood then
enters exactly, as a mixture of normals.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.distributions.base import Joint
from bayesreg.distributions.convolved import Convolved
from bayesreg.distributions.normal_means import Mixtures
from bayesreg.distributions.sums import Sums, Weights
from bayesreg.distributions.t_errors import USUAL_NODES, as_normals
from bayesreg.distributions.variates import draw_in_blocks
from bayesreg.inference.rules import Rule
from bayesreg.normal.hierarchy.model import Given
from bayesreg.normal.hierarchy.posterior import Posterior
from bayesreg.normal.hierarchy.targets import Targets
from bayesreg.normal.hierarchy.units import Units
from bayesreg.normal.student.tree import StudentTree
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.normal_means import given_error
from bayesreg_kernels.threads import blocks

_CELLS_AT_ONCE = 2**16
_AFFORDABLE_CELLS = 20_000
_LEAST_LEFT = 1e-6  # of the information on a group's own line, when the group is taken out


def _data(tree: StudentTree, groups: Ints) -> tuple[Floats, Floats, Floats, Floats]:
    """Return 1 for the groups with data and 0 for others, and their means, variances and df."""
    seen = tree.slot(0, groups) >= 0
    at = np.where(seen, groups, tree.informed[0][0])
    return floats(seen), tree.sums.means[:, at], tree.sums.variance[at], tree.df[at]


class _Others:
    """What the other groups say of each of ``groups``: the whole fit, less its own score and information.

    Arrays are nodes by groups. A group lies ``gap`` from the others' regression line, which has the variance
    ``line`` there; with tau^2 that is ``spread``. ``left`` is their share of the information on that point.
    ``own`` is the group's ``covariates``, standardised.
    """

    def __init__(self, tree: StudentTree, given: Given, groups: Ints, plugged_in: bool = False) -> None:
        self.seen, means, variance, df = _data(tree, groups)
        gap = means[-1] - given.mean @ means[:-1]
        tau2 = np.broadcast_to(given.taus**2, gap.shape)
        self.errors = as_normals(np.abs(gap).max(axis=0), variance, df)
        weights, precision, _ = given_error(gap, tau2, *self.errors)
        self.score = self.seen * gap * np.sum(weights * precision, axis=0)
        self.information = self.seen / (tau2 + variance * (df + 3) / (df + 1))
        self.own = given.root.mT @ means[:-1] * (not plugged_in)
        line, self.covariates = np.sum(self.own**2, axis=1), means[:-1]
        self.left = np.maximum(1 - self.information * line, _LEAST_LEFT)
        self.line = line / self.left
        self.gap, self.spread = gap + self.score * self.line, self.line + tau2

    def given_own_row(self) -> tuple[Floats, ...]:
        """Return `given_error` for each group's own estimate."""
        return given_error(self.gap, self.spread, *self.errors)


@dataclass(frozen=True)
class StudentUnits(Units):
    """The `Units` of ``tree``."""

    tree: StudentTree

    def given(self, shared: Floats, units: Ints) -> Convolved:  # type: ignore[override]
        groups, unit_normal = self.groups[units, None], floats([[1], [0], [1]])
        mean, se = super().given(shared, units).mean, np.sqrt(self.tree.sums.variance[groups])
        return Convolved(mean, se, unit_normal, self.tree.df[groups], scale=shared[:, 1])

    def log_likelihood(self, shared: Floats, units: Ints) -> Floats:
        gap = self.observed[units] - super().given(shared, units).mean.T
        errors = as_normals(np.abs(gap).max(axis=0), *_data(self.tree, self.groups[units])[2:])
        tau2 = np.broadcast_to(shared[:, 1:2] ** 2, gap.shape)
        parts = blocks(len(shared), _CELLS_AT_ONCE // errors[0].size)
        return np.vstack([given_error(gap[at], tau2[at], *errors)[2] for at in parts]).T

    def log_predictive(self, points: Floats, units: Ints) -> Floats:
        given, parts = self.posterior.at(points), []
        for at in blocks(len(units), _CELLS_AT_ONCE // (len(points) * USUAL_NODES)):
            others = _Others(self.tree, given, self.groups[units[at]])
            parts.append(np.where(others.left > _LEAST_LEFT, others.given_own_row()[2], np.nan).T)
        return np.vstack(parts)


@dataclass(frozen=True)
class StudentTargets(Joint):
    """Some ``targets`` under the ``posterior`` of a model of ``tree``.

    With ``plugged_in``, the groups that have data take the coefficients' estimates for the truth.
    """

    posterior: Posterior
    tree: StudentTree
    targets: Targets
    plugged_in: bool

    @cached_property
    def _nodes(self) -> tuple[Rule, Given]:
        """The rule over tau. The more groups, the narrower its posterior, and the fewer its nodes."""
        rule, count = self.posterior.rule, len(self.tree.variance)
        if len(rule) * count > _AFFORDABLE_CELLS:
            rule = next(rule.compact(6 if count < 2_000 else 3), rule)
        return rule, self.posterior.at(rule.points)

    def marginals(self) -> Mixtures:
        """Return each target's distribution."""
        return Mixtures(self._mixtures, np.arange(len(self.targets)), len(self._nodes[0]) * USUAL_NODES)

    def sums(self, weights: Weights) -> Sums:
        """Return weighted sums of the targets."""
        merged, weights = self.targets.merged(weights)
        return Sums(replace(self, targets=merged), weights)

    def _mixtures(self, rows: Ints) -> Floats:
        (rule, given), targets = self._nodes, self.targets.take(rows)
        others = _Others(self.tree, given, targets.paths[0], self.plugged_in)
        seen, asked = others.seen, targets.covariates[:-1]
        # A target is its group's theta plus d'b, where d is how its covariates differ from the group's own.
        apart = given.root.mT @ (asked - seen * others.covariates) * (1 - seen * self.plugged_in)
        shared = seen * np.sum(others.own * apart, axis=1) / others.left
        slope = np.where(others.spread > 0, shared / others.spread, 0.0)  # of d'b on theta
        rest = np.sum(apart**2, axis=1) + shared * (others.information * shared * others.left - slope)
        mean = given.mean @ asked + targets.covariates[-1] - others.score * (shared + others.line)
        weights, precision, _ = others.given_own_row()
        pull = seen * (1 + slope) * others.spread * precision
        spread = (
            np.maximum(rest, 0) + (1 + slope) * pull * others.errors[1][:, None] + (1 - seen) * given.taus**2
        )
        components = floats(
            [
                weights * rule.weights[:, None],
                mean + pull * others.gap,
                spread if targets.noise is None else spread + targets.noise,
            ]
        )
        return components.reshape(3, -1, len(rows)).transpose(2, 0, 1).copy()

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        posterior, targets = self.posterior, self.targets.take(rows)
        points, coefficients = posterior.draw(size, rng)
        taus = posterior.model.at(points).taus
        groups, columns = np.unique(targets.paths[0], return_inverse=True)
        seen, means, variance, df = _data(self.tree, groups)
        estimates = posterior.rule.weights @ posterior.given.mean
        errors = as_normals(np.abs(means[-1] - estimates @ means[:-1]), variance, df)

        def fill(block: slice, rng: np.random.Generator) -> Floats:
            tau2, drawn = taus[block] ** 2, coefficients[block]
            used = np.broadcast_to(estimates, drawn.shape) if self.plugged_in else drawn
            gap = means[-1] - used @ means[:-1]
            weights, precision, _ = given_error(gap, np.broadcast_to(tau2, gap.shape), *errors)
            left, chosen = rng.random(gap.shape), np.zeros(gap.shape, dtype=np.uint8)
            for weight in weights[:-1]:
                left -= weight
                chosen += left > 0
            pull = seen * tau2 * np.take_along_axis(precision, chosen[None], axis=0)[0]
            effects = pull * gap + np.sqrt(tau2 * np.maximum(1 - pull, 0)) * rng.standard_normal(gap.shape)
            lines = np.where(seen[columns], used @ targets.covariates[:-1], drawn @ targets.covariates[:-1])
            values = lines + targets.covariates[-1] + effects[:, columns]
            if targets.noise is not None:
                values += np.sqrt(targets.noise) * rng.standard_normal(values.shape)
            return floats(values)

        return draw_in_blocks(size, len(rows), rng, fill, cost=errors[0].size // 4)
