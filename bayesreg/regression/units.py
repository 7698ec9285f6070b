"""What checks and leave-one-out need of a logit: its rows or groups, one by one."""

from dataclasses import dataclass, replace

import numpy as np

from bayesreg.distributions.counts import BetaBinomial, Binomial, log_coefficient
from bayesreg.distributions.families import Family
from bayesreg.errors import ImproperError
from bayesreg.inference.held_out import held_out
from bayesreg.inference.planar import Plane
from bayesreg.inference.quadrature import Grid
from bayesreg.regression.density import Logit, MixedLogit
from bayesreg.regression.reading import alike, compacted
from bayesreg.regression.routes import Posterior, on_grid
from bayesreg.regression.trials import Trials
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.logistic import chances
from bayesreg_kernels.special import softplus


@dataclass(frozen=True)
class RowUnits:
    """The ``rows`` as the user gave them, each a unit."""

    posterior: Posterior
    rows: Trials

    @property
    def observed(self) -> Floats:
        """Each unit's successes."""
        return self.rows.successes

    def given(self, points: Floats, units: Ints) -> Family:
        """Return the units-by-points distribution of the successes."""
        rows = self.rows.take(units)
        return Binomial(rows.trials[:, None], chances(self.posterior.log_odds(rows, points)))

    def log_likelihood(self, points: Floats, units: Ints) -> Floats:
        """Return the units-by-points log probability of the rows."""
        rows = self.rows.take(units)
        log_odds, y, n = self.posterior.log_odds(rows, points), rows.successes[:, None], rows.trials[:, None]
        return floats(
            log_coefficient([rows.successes, rows.trials - rows.successes])[:, None]
            + y * log_odds
            - n * softplus(log_odds)
        )

    def _alike(self) -> tuple[Ints, Ints]:
        return alike(self.rows, self.rows.successes, self.rows.trials)

    def _without(self, unit: int) -> Logit:
        others = compacted(self.rows.take(np.flatnonzero(np.arange(len(self.rows)) != unit)))
        return replace(self.posterior.density, data=others)

    def held_out(self) -> Floats | None:
        """Return each unit's exact log probability given the others, where the posterior is on a grid."""
        rule = self.posterior.rule
        if not isinstance(rule, Plane | Grid):
            return None
        codes, first = self._alike()

        def refit(unit: int) -> float:
            try:
                return rule.log_integral - on_grid(self._without(int(first[unit]))).log_integral
            except ImproperError:  # the others alone predict nothing
                return -np.inf

        return held_out(
            rule, lambda points, units: self.log_likelihood(points, first[units]), len(first), refit
        )[codes]


@dataclass(frozen=True)
class GroupUnits(RowUnits):
    """Each group is a unit, with its intercept integrated out."""

    @property
    def _density(self) -> MixedLogit:
        assert isinstance(self.posterior.density, MixedLogit)
        return self.posterior.density

    @property
    def observed(self) -> Floats:
        return self._density.intercepts.totals()[0]

    def given(self, points: Floats, units: Ints) -> Family:
        """Return the beta-binomial that has the mean and the variance of a group's total successes."""
        intercepts = self._density.intercepts
        mean, variance = intercepts.replicated(points, self._density.tau_at(points), units)
        n = intercepts.totals()[1][units, None]
        p = np.clip(mean / np.maximum(n, 1), 1e-100, 1 - 1e-16)
        correlation = np.nan_to_num((variance / (n * p * (1 - p)) - 1) / np.maximum(n - 1, 1))
        strength = 1 / np.clip(correlation, 1e-9, 1 - 1e-9) - 1
        return BetaBinomial(n, p * strength, (1 - p) * strength)

    def log_likelihood(self, points: Floats, units: Ints) -> Floats:
        rows, intercepts = self.rows, self._density.intercepts
        constants = np.bincount(
            rows.groups, log_coefficient([rows.successes, rows.trials - rows.successes]), intercepts.count
        )
        return floats(
            intercepts.by_group(points, self._density.tau_at(points), units) + constants[units, None]
        )

    def _alike(self) -> tuple[Ints, Ints]:
        groups = np.arange(self._density.intercepts.count)
        return groups, groups

    def _without(self, unit: int) -> Logit:
        others = compacted(self.rows.take(np.flatnonzero(self.rows.groups != unit)))
        return replace(self._density, data=others, intercepts=replace(self._density.intercepts, rows=others))
