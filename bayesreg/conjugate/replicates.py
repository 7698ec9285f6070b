"""What the model expects of the counts of groups, or of the rows within them: for checks and for loo."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg.conjugate.pair import Concentration
from bayesreg.conjugate.sums import Counts
from bayesreg.distributions.families import Family
from bayesreg.distributions.variates import shares
from bayesreg.results.protocol import Outcomes
from bayesreg_kernels.arrays import Floats, Ints


@dataclass(frozen=True)
class Replicates(ABC):
    """The distribution of each unit's counts, at the points that ``draw`` takes from the posterior."""

    data: Counts
    draw: Callable[[int, np.random.Generator], Floats]

    @cached_property
    def _whole(self) -> Floats:
        """The counts, rounded if they are weighted."""
        return np.rint(self.data.values) if self.data.weighted else self.data.values

    @abstractmethod
    def _given(self, points: Floats, size: Floats, units: Ints, category: Ints) -> Family:
        """Return the cells-by-points distribution of the counts."""

    @abstractmethod
    def _shares(self, points: Floats, units: Ints, rng: np.random.Generator) -> Floats:
        """Return categories-by-units-by-points shares."""

    @abstractmethod
    def _log_probability(self, points: Floats, counts: Floats, units: Ints) -> Floats:
        """Return the units-by-points log probability of their ``counts``."""

    def given(self, points: Floats, cells: Ints) -> Family:
        """Return the cells-by-points distribution of the counts."""
        units, category = np.divmod(cells, self.data.pair.width)
        return self._given(points, self._size[units, None], units, category)

    @cached_property
    def _size(self) -> Floats:
        return self.data.pair.size(self._whole)

    def jointly(self, points: Floats, cells: Ints, rng: np.random.Generator) -> Floats:
        """Draw all of a unit's categories together."""
        unit, category = np.divmod(cells, self.data.pair.width)
        units, at = np.unique(unit, return_inverse=True)
        chances = np.moveaxis(self._shares(points, units, rng), 0, -1)
        return self.data.pair.draw_counts(self._size[units, None], chances, rng)[at, :, category]

    def log_probability(self, points: Floats, units: Ints) -> Floats:
        """Return the units-by-points log probability of their rows."""
        of_counts = self._log_probability(points, self.data.values[:, units, None], units)
        return of_counts + self.data.allocation[units, None]

    def outcomes(self, name: Hashable, unit: str, remedies: dict[str, str]) -> Outcomes:
        """Return the counts as the outcomes that the shared tools take."""
        pair, labels = self.data.pair, self.data.labels
        observed = pd.Series(self._whole[: pair.width].T.ravel(), index=pair.index(labels), name=name)
        grouped, jointly = (labels, self.jointly) if pair.width > 1 else (None, None)
        return Outcomes(
            observed, self.draw, self.given, grouped, jointly, self.log_probability, unit, remedies
        )


@dataclass(frozen=True)
class GivenPopulation(Replicates):
    """Groups given their population, with their own parameters integrated out."""

    concentration: Concentration

    def _given(self, points: Floats, size: Floats, units: Ints, category: Ints) -> Family:
        a, b = self.data.pair.split(self.concentration(points))
        return self.data.pair.predictive(size, *((a[category], b[category]) if len(a) > 1 else (a, b)))

    def _shares(self, points: Floats, units: Ints, rng: np.random.Generator) -> Floats:
        return shares(self.concentration(points)[:, None].repeat(len(units), axis=1), rng)

    def _log_probability(self, points: Floats, counts: Floats, units: Ints) -> Floats:
        return self.data.pair.log_probability(counts, self.concentration(points))


@dataclass(frozen=True)
class GivenParameters(Replicates):
    """Units given the parameter of their ``group``. A point holds all the groups' cells, group by group."""

    group: Ints

    def _given(self, points: Floats, size: Floats, units: Ints, category: Ints) -> Family:
        cells = self.group[units] * self.data.pair.width + category if points.shape[1] > 1 else [0]
        return self.data.pair.sampling(size, points.T[cells])

    def _shares(self, points: Floats, units: Ints, rng: np.random.Generator | None = None) -> Floats:
        by_group = points.reshape(len(points), -1, self.data.pair.width).T
        return by_group if by_group.shape[1] == 1 else by_group[:, self.group[units]]

    def _log_probability(self, points: Floats, counts: Floats, units: Ints) -> Floats:
        return self.data.pair.log_likelihood(counts, self._shares(points, units))
