"""What a conjugate pair of likelihood and prior must offer, to be pooled in any way."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesreg.data.groups import Labels, distinct_rows
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.counts import BetaBinomial, Count, NegativeBinomial
from bayesreg.distributions.families import Beta, Family, Gamma, Normal
from bayesreg.distributions.mixture import Components, Mixture
from bayesreg.distributions.scales import Scale
from bayesreg.distributions.sums import Weights
from bayesreg.distributions.views import Repeated
from bayesreg.inference.compact import Funnel
from bayesreg.inference.joints import Independent
from bayesreg.inference.mixing import mix
from bayesreg.inference.rules import Rule
from bayesreg.priors import MeanSpread, Prior
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks, in_threads

#: Maps a rule's points to the prior's parameters, with a column for each point.
type Concentration = Callable[[Floats], Floats]
#: Maps those columns of parameters to a number for each.
type OfAlpha = Callable[[Floats], Floats]

#: Sums of log probabilities whose terms are larger than this lose too many digits to cancellation.
MOST_MAGNITUDE = 3e11


class Pair(ABC):
    """A likelihood and its conjugate prior, whose parameters ``alpha`` are updated by adding the ``counts``.

    Along their first axis, both hold events and exposure, successes and failures, or the categories.
    A group's parameter has ``width`` cells: one rate, one proportion, or a share for each category.
    A population is also a point in unbounded coordinates: those of its mean, and then its spread.
    """

    #: What the summary calls a group's parameter, its population, and the spread in the hyperprior.
    parameter: ClassVar[str]
    population: ClassVar[str]
    spread: ClassVar[str]
    #: The names of the population's mean and spread, and the maps from their coordinates.
    scales: ClassVar[dict[str, Scale]]
    #: The derivative of the log of the groups' sd in the spread's coordinate.
    spread_power: ClassVar[float]
    #: The alpha of the constant density.
    flat: ClassVar[tuple[float, float]]
    #: A cell's distribution, and that of its count with the cell integrated out.
    family: ClassVar[type[Beta] | type[Gamma]]
    predictive: ClassVar[type[BetaBinomial] | type[NegativeBinomial]]

    # The likelihood and the prior

    @property
    @abstractmethod
    def default(self) -> Prior | None:
        """The prior of a parameter for which the user gave none; None for an improper one."""

    @abstractmethod
    def alpha(self, prior: Any) -> Floats:
        """Return the parameters of a prior object, or of the `default`."""

    @abstractmethod
    def prior(self, alpha: Floats) -> Prior:
        """Invert `alpha`."""

    @abstractmethod
    def size(self, counts: Floats) -> Floats:
        """Return the exposure or the trials in ``counts``; of alpha, what the prior is worth."""

    @abstractmethod
    def sampling(self, size: Floats, parameter: Floats) -> Count:
        """Return the distribution of a cell's count, given its parameter."""

    @abstractmethod
    def log_constant(self, counts: Floats | list[Floats]) -> Floats:
        """Return the part of the log likelihood that does not hold the parameter."""

    @abstractmethod
    def mode(self, a: Floats, b: Floats) -> tuple[Floats, Floats]:
        """Return the mode of a cell's density, and the inverse of the curvature of its logarithm there."""

    def log_probability(self, counts: Floats, alpha: Floats) -> Floats:
        """Return the log probability of a group's counts, with its parameter integrated out."""
        return self.predictive(self.size(counts), *alpha).log_pmf(counts[0])

    def log_likelihood(self, counts: Floats, parameter: Floats) -> Floats:
        """Return the log probability of a group's counts, given its cells along the first axis."""
        return self.sampling(self.size(counts), parameter[0]).log_pmf(counts[0])

    def draw_counts(self, size: Floats, cells: Floats, rng: np.random.Generator) -> Floats:
        """Draw the counts of samples of some ``size``, given their ``cells`` along the last axis."""
        return self.sampling(size[..., None], cells).sample(rng)

    def normal_approximation(self, counts: Floats, alpha: Floats | None) -> tuple[Marginals, Joint]:
        """Return the normal at each group's mode: the likelihood's without ``alpha``, and NaN on a bound."""
        mode, variance = self.mode(*(counts + floats(self.flat if alpha is None else alpha)[:, None]))
        normal = Normal(np.where(variance > 0, mode, np.nan), np.sqrt(variance))
        return Mixture.exact(normal), Independent(Rule.at(np.zeros(0)), partial(_at_any, normal), len(mode))

    def confidence_limits(self, counts: Floats, alpha: float) -> Floats:
        """Return each group's exact limits from its own counts: Garwood's, or Clopper and Pearson's."""
        events, rest = counts
        lower = self.family(events, rest + self.flat[1]).quantile(floats(alpha / 2))
        upper = self.family(events + 1, rest).quantile(floats(1 - alpha / 2))
        limits = np.where([events > 0, rest > 0], [lower, upper], floats(self.family.support)[:, None])
        return np.where(self.size(counts) > 0, limits, np.nan).T

    # Cells

    @property
    def names(self) -> Labels:
        """The names of the cells under complete pooling."""
        return pd.Index([self.parameter])

    @property
    def width(self) -> int:
        """The number of cells in a group."""
        return 1

    def index(self, labels: Labels) -> Labels:
        """Return the index of all the cells of these groups."""
        return labels

    def split(self, alpha: Floats) -> tuple[Floats, Floats]:
        """Return the two parameters of each cell's `family`, with the cells along the first axis."""
        return alpha[:1], alpha[1:]

    def marginals(self, rule: Rule, cells: Cells) -> Marginals:
        """Return the cells' marginals, solving each distinct problem once."""
        columns = [cells.a, cells.b, *([floats(cells.category)] if self.width > 1 else [])]
        codes, first = distinct_rows(*columns, *([] if cells.new_size is None else [cells.new_size]))
        return Repeated(mix(rule, cells.take(first), len(first)), codes)

    def joint(self, rule: Rule, concentration: Concentration, counts: Floats) -> Joint:
        """Return the joint posterior of the cells of groups with these counts, group by group."""
        return Independent(rule, Cells.of(self, concentration, counts), counts.shape[1])

    def exact_sums(self, alpha: Floats, weights: Weights) -> Marginals | None:
        """Return weighted sums of cells with the posteriors ``alpha``, if they have a closed form."""
        return None

    # The population

    @property
    def hyperparameters(self) -> Labels:
        """The names of the population's mean, cell by cell, and of its spread."""
        return pd.Index(list(self.scales))

    @abstractmethod
    def concentration(self, points: Floats) -> Floats:
        """Return alpha at each point."""

    @abstractmethod
    def points(self, a: Floats, b: Floats) -> Floats:
        """Invert `concentration`, where alpha is (a, b)."""

    def unbounded(self, points: Floats) -> Floats:
        """Return the `hyperparameters` at each point, on their unbounded scales."""
        return points

    def values(self, points: Floats) -> Floats:
        """Return the `hyperparameters` at each point."""
        (mean, spread), unbounded = self.scales.values(), self.unbounded(points)
        return np.column_stack([mean.value(unbounded[:, :-1]), spread.value(unbounded[:, -1])])

    @abstractmethod
    def default_hyperprior(self, totals: Floats) -> MeanSpread:
        """Return the prior of the population; its mean is None where there is no default."""

    @abstractmethod
    def log_hyperprior(self, prior: MeanSpread) -> OfAlpha:
        """Return the log density of the coordinates."""

    @abstractmethod
    def log_marginal(self, counts: Floats) -> OfAlpha:
        """Return the log probability of all groups' counts."""

    @abstractmethod
    def centre(self, counts: Floats) -> Floats:
        """Return a rough, finite estimate of the mean's coordinate from each group."""

    @abstractmethod
    def funnel(self, totals: Floats) -> Funnel:
        """Return the funnel of data with these total counts."""

    def check_maximum(self, counts: Floats) -> None:  # noqa: B027
        """Raise ImproperError if no population is the likeliest."""


@dataclass(frozen=True)
class Cells:
    """Cells' posteriors given the population or, with ``new_size``, the predictives of their counts.

    The data add ``a`` and ``b`` to the two parameters of the prior of a cell's ``category``.
    """

    pair: Pair
    concentration: Concentration
    category: Ints
    a: Floats
    b: Floats
    new_size: Floats | None = None

    @staticmethod
    def of(pair: Pair, concentration: Concentration, counts: Floats) -> Cells:
        """Return all the cells of groups with these counts, group by group."""
        a, b = (part.T.ravel() for part in pair.split(counts))
        category = np.broadcast_to(np.arange(pair.width), (counts.shape[1], pair.width)).reshape(-1)
        return Cells(pair, concentration, category, a, b)

    def take(self, rows: Ints) -> Cells:
        """Return these cells alone."""
        size = None if self.new_size is None else self.new_size[rows]
        return replace(self, category=self.category[rows], a=self.a[rows], b=self.b[rows], new_size=size)

    def __call__(self, points: Floats) -> Components:
        return partial(self._components, *self.pair.split(self.concentration(points)))

    def _components(self, a: Floats, b: Floats, rows: Ints) -> Family:
        category = self.category[rows] if len(a) > 1 else 0
        a, b = a[category] + self.a[rows, None], b[category] + self.b[rows, None]
        if self.new_size is None:
            return self.pair.family(a, b)
        return self.pair.predictive(self.new_size[rows, None], a, b)


def _at_any(family: Family, points: Floats) -> Components:
    """Return a family with an element for each row, as the components at points that play no part."""
    return lambda rows: family[np.broadcast_to(rows[:, None], (len(rows), len(points)))]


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
