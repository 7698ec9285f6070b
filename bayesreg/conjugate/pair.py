"""What a conjugate pair of count and prior must offer to be pooled in any way."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from bayesreg.distributions.counts import BetaBinomial, Count, NegativeBinomial
from bayesreg.distributions.families import Beta, Family, Gamma
from bayesreg.distributions.mixture import Components
from bayesreg.distributions.scales import Scale
from bayesreg.inference.compact import Funnel
from bayesreg.inference.mode import LogDensity
from bayesreg.priors import MeanSpread, Univariate
from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.threads import blocks, in_threads

#: Sums of log probabilities whose terms are larger than this lose too many digits to cancellation.
MOST_MAGNITUDE = 3e11


class Pair(ABC):
    """Events in a size (trials, or exposure), and the prior with parameters (a, b) that is conjugate.

    A population (a, b) is also a point in two unbounded coordinates: its mean, and its spread.
    """

    #: The name of the one parameter under complete pooling.
    parameter: ClassVar[str]
    #: The names of the population's mean and spread, and the maps from their coordinates.
    scales: ClassVar[dict[str, Scale]]
    #: The prior of a parameter for which the user gave none.
    default: ClassVar[tuple[float, float]]
    #: The (a, b) of the constant density.
    flat: ClassVar[tuple[float, float]]
    family: ClassVar[type[Beta] | type[Gamma]]
    predictive: ClassVar[type[BetaBinomial] | type[NegativeBinomial]]

    @abstractmethod
    def sampling(self, size: Floats, parameter: Floats) -> Count:
        """Return the distribution of events, given the parameter."""

    @abstractmethod
    def prior(self, a: float, b: float) -> Univariate:
        """Return (a, b) as a prior object."""

    @abstractmethod
    def updated(self, a: Floats, b: Floats, events: Floats, size: Floats) -> tuple[Floats, Floats]:
        """Return the posterior's (a, b)."""

    @abstractmethod
    def mode(self, a: Floats, b: Floats) -> tuple[Floats, Floats]:
        """Return the density's mode, and the inverse of the curvature of its logarithm there."""

    @abstractmethod
    def log_constant(self, events: Floats, size: Floats) -> Floats:
        """Return the part of the log likelihood that does not hold the parameter."""

    @abstractmethod
    def population(self, points: Floats) -> tuple[Floats, Floats]:
        """Return (a, b) at each point."""

    @abstractmethod
    def points(self, a: Floats, b: Floats) -> Floats:
        """Invert `population`."""

    @abstractmethod
    def log_marginal(self, events: Floats, size: Floats) -> LogDensity:
        """Return the log probability of all groups' events as a function of points."""

    @abstractmethod
    def log_hyperprior(self, prior: MeanSpread, points: Floats) -> Floats:
        """Return the log density of the coordinates."""

    @abstractmethod
    def centre(self, events: Floats, size: Floats) -> Floats:
        """Return a rough, finite estimate of the mean's coordinate from each count."""

    @abstractmethod
    def funnel(self, events: float, size: float) -> Funnel:
        """Return the funnel of data with these totals."""

    def values(self, points: Floats) -> Floats:
        """Return the population's mean and spread at each point."""
        return np.column_stack(
            [scale.value(u) for scale, u in zip(self.scales.values(), points.T, strict=True)]
        )

    def log_probability(self, points: Floats, events: Floats, size: Floats) -> Floats:
        """Return the groups-by-points log probabilities, each group's parameter integrated out."""
        return self.predictive(size[:, None], *self.population(points)).log_pmf(events[:, None])


@dataclass(frozen=True)
class Conjugates:
    """Groups' posteriors given the population or, with ``new_size``, their predictives."""

    pair: Pair
    events: Floats
    size: Floats
    new_size: Floats | None = None

    def __call__(self, points: Floats) -> Components:
        return partial(self._components, *self.pair.population(points))

    def _components(self, a: Floats, b: Floats, rows: Ints) -> Family:
        a, b = self.pair.updated(a, b, self.events[rows, None], self.size[rows, None])
        return (
            self.pair.family(a, b)
            if self.new_size is None
            else self.pair.predictive(self.new_size[rows, None], a, b)
        )


def without_cancellation(
    sums: Floats, magnitude: Floats, groups: int, log_probability: Callable[[Ints, slice], Floats]
) -> Floats:
    """Redo, group by group, the ``sums`` that matter but whose terms are too large to cancel accurately.

    ``log_probability(nodes, block)`` is groups by nodes. Only billions of alike trials get this far.
    """
    (nodes,) = np.nonzero((magnitude > MOST_MAGNITUDE) & (sums > np.fmax.reduce(sums) - 60))
    if len(nodes):
        parts = in_threads(
            lambda block: log_probability(nodes, block).sum(axis=0), blocks(groups, 2**15 // len(nodes))
        )
        sums[nodes] = np.sum(parts, axis=0)
    return sums
