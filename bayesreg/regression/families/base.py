"""What a family must say of itself."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.distributions import families
from bayesreg.priors import Flat, StudentT, UnitFree
from bayesreg.regression.families.links import LOG, Link
from bayesreg.regression.hypers import Hyper
from bayesreg_kernels import likelihoods
from bayesreg_kernels.arrays import Bools, Floats

#: The default prior of an sd on the link's scale, and of a coefficient of variation.
HALF_T = StudentT(df=4, scale=1).as_default()


class Observed(NamedTuple):
    """Each row's ``outcome``, and its ``size`` in trials or exposure.

    A suppressed count is anything from the outcome to ``width`` more. Without any, ``width`` is empty.
    """

    outcome: Floats
    size: Floats
    width: Floats = np.empty(0)


@dataclass(frozen=True, kw_only=True)
class Family(ABC):
    """An outcome's distribution given its linear predictor. The fields are the options that it takes.

    It may have a parameter of its ``own``, which the kernels take in the form of a ``nuisance``.
    """

    link: str

    name: ClassVar[str]
    #: Each link's inverse, by name. The first is the default.
    links: ClassVar[Mapping[str, Link]] = {"log": LOG}
    #: Whether rows with the same covariates may be replaced by their sums.
    additive: ClassVar[bool] = False
    #: Whether the log likelihood is quadratic, so that the linear predictor has the outcome's unit.
    gaussian: ClassVar[bool] = False
    #: Whether the outcomes are counts, and whether those are out of a number of trials.
    discrete: ClassVar[bool] = False
    bounded: ClassVar[bool] = False
    #: Whether `information` differs from one mean to another.
    information_varies: ClassVar[bool] = False
    default_prior: ClassVar[UnitFree | Flat] = UnitFree()
    #: What `check` advises, by finding.
    remedies: ClassVar[Mapping[str, str]] = {}

    @property
    def scale(self) -> Link:
        """The inverse of the link."""
        return self.links[self.link]

    @property
    def size_column(self) -> Hashable | None:
        """The column of trials or exposure."""
        return None

    @property
    def event(self) -> Hashable | None:
        """The label that counts as an event, where the outcomes are labels."""
        return None

    @property
    def has_controls(self) -> bool:
        """Whether a linear predictor may be minus infinity."""
        return False

    def read_size(self, rows: Rows) -> Floats:
        """Return the rows' trials or exposure."""
        return np.ones(len(rows))

    @abstractmethod
    def read(self, rows: Rows, outcome: Hashable) -> Observed:
        """Check and return the rows' outcomes."""

    def own(self, unit: float) -> list[Hyper]:
        """Return its own parameter, if it has one. ``unit`` is the linear predictor's."""
        return []

    def nuisance(self, own: Floats) -> Floats:
        """Return its own parameter as the formula takes it."""
        return own

    @property
    @abstractmethod
    def formula(self) -> likelihoods.Formula:
        """The kernels' formula for a row."""

    def log_constant(self, outcome: Floats, size: Floats) -> Floats:
        """Return the part of each row's log likelihood that has no parameter in it."""
        return np.zeros(len(outcome))

    def log_normaliser(self, outcome: Floats, nuisance: Floats) -> Floats:
        """Return the part that has only the nuisance in it, for arguments that broadcast."""
        return np.zeros(1)

    def tally(self, outcome: Floats) -> tuple[Floats, Floats]:
        """Return a few outcomes, and weights, that give the same sum of `log_normaliser` as all do."""
        return np.zeros(1), np.full(1, float(len(outcome)))

    def information(self, nuisance: Floats, mean: float) -> Floats:
        """Return how the weight of a row with this mean varies with the nuisance."""
        return np.ones(len(nuisance))

    def bounds(self, rows: Observed) -> tuple[Bools, Bools]:
        """Flag the rows whose likelihood vanishes as the linear predictor falls, and as it rises."""
        return (np.ones(len(rows.outcome), dtype=bool),) * 2

    def overall(self, outcome: Floats, size: Floats) -> Floats:
        """Return the finite linear predictors that about suit these totals."""
        return self.scale.coordinate((outcome + 0.5 * self.discrete) / (size + self.bounded))

    def fingerprint(self, rows: Observed) -> list[Floats]:
        """Return the columns whose probability the evidence is."""
        return [rows.outcome, *[rows.size] * self.bounded, *[rows.width] * bool(len(rows.width))]

    def prior_centre(self, overall: float) -> float:
        """Return the default prior's mean for the intercept. It follows the data if they have a unit."""
        return overall

    def mean(self, predictor: Floats, own: Floats) -> Floats:
        """Return the mean, probability or rate, for arguments that broadcast."""
        return self.scale.value(predictor)

    @abstractmethod
    def distribution(self, mean: Floats, size: Floats, own: Floats) -> families.Family:
        """Return the distribution of an outcome, for arguments that broadcast."""

    @abstractmethod
    def matching(self, mean: Floats, variance: Floats, size: Floats) -> families.Family:
        """Return a distribution with these moments, for the total outcome of a group of this size."""

    def describe(self, outcome: Hashable, total: float, size: float) -> dict[str, str]:
        """Return the summary's facts about the outcome."""
        return {}

    def quantity(self, outcome: Hashable) -> str:
        """Return what `mean` is called on an axis."""
        return f"mean {outcome}"
