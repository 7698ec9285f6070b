"""What the count models share when their population is estimated and plugged in."""

import math
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from bayesreg.data.groups import Labels
from bayesreg.distributions.atoms import Atoms
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.views import Stacked
from bayesreg.errors import ImproperError
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.inference.mode import Mode
from bayesreg.results.results import Results
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Floats, Ints

NOTE = (
    "The population is plugged in at its maximum-likelihood value, so the groups' intervals do not allow "
    "for its uncertainty, and are too short when groups are few. Its own intervals are Wald's."
)
_NO_SPREAD = (
    "The likelihood is greatest with no spread between groups, so each group gets the completely "
    "pooled posterior. Leave out method, for a posterior that allows for some spread."
)


@dataclass(frozen=True)
class _ThenZero(Joint):
    """The rows of ``first``, and after them a constant 0."""

    first: Joint
    size: int

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        return np.pad(self.first.sample(size, rng, np.arange(self.size)), ((0, 0), (0, 1)))[:, rows]


def without_spread(marginals: Marginals, joint: Joint, index: Labels) -> Table:
    """Return the parameters of a population with no spread: the pooled ones, and then 0."""
    zero = Atoms(np.zeros((1, 1)), np.ones(1))
    return Table(Stacked([marginals, zero]), _ThenZero(joint, len(marginals)), index)


def diagnostics(mode: Mode | None) -> Diagnostics:
    """Return the diagnostics of a plug-in fit, whose likelihood has this mode, or none with any spread."""
    return Diagnostics(
        method="empirical Bayes (plug-in)",
        error=math.nan,
        plug_in=True,
        shortfall=None if mode else _NO_SPREAD,
    )


class PlugIn(Results):
    """Results whose population was estimated, and so has no prior."""

    @property
    def log_evidence(self) -> float:
        raise ImproperError(
            "A plug-in has no prior on its population, so no evidence. Leave out method, or see llf."
        )

    def widened(self, factor: float) -> NoReturn:
        raise ValueError('method="empirical" has no prior to vary. Leave out method, for the full posterior.')
