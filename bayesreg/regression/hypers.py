"""Hyperparameters: the sds, shares and correlations of a regression's terms and family."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.distributions.scales import Scale
from bayesreg.priors import Univariate
from bayesreg_kernels.arrays import Floats

#: The most sds and correlations in all the random terms.
MOST_HYPERS = 40
#: An sd is known, or has a prior.
type Sd = Univariate | float


@dataclass(frozen=True)
class Hyper:
    """A positive parameter, with a ``prior`` that is restricted to positive values, or else a known value.

    A search starts from ``typical``. ``default`` tells that the user did not choose the prior.
    Where the summary shows a function of it, as for a correlation, the prior is ``stated`` in words.
    """

    name: str
    prior: Univariate | float
    typical: float = 0.5
    default: bool = False
    stated: str = ""

    @staticmethod
    def given(name: str, given: Any, default: Univariate, typical: float = 0.5) -> Hyper:
        """Return the hyperparameter under what the user gave: a prior, a number or None."""
        if given is None:
            return Hyper(name, default, typical, default=True)
        return Hyper(name, given if isinstance(given, Univariate) else float(given), typical)

    @property
    def known(self) -> bool:
        """Whether it is a number."""
        return not isinstance(self.prior, Univariate)

    @property
    def proper(self) -> bool:
        """Whether it is a number, or has a proper prior."""
        return not isinstance(self.prior, Univariate) or self.prior.proper

    def __str__(self) -> str:
        if not isinstance(self.prior, Univariate):
            return f"{self.name} = {self.prior:g} (known)"
        restriction = ", above 0" * (self.prior.support[0] < 0)
        return self.stated or f"{self.name} ~ {self.prior}{restriction}{' (default)' * self.default}"

    def widened(self, factor: float) -> Hyper:
        """Return it under a prior with ``factor`` times the spread."""
        return replace(self, prior=self.prior.widened(factor)) if isinstance(self.prior, Univariate) else self


@dataclass(frozen=True)
class Hypers:
    """Some hyperparameters. Those that are unknown have a coordinate each, on the whole line.

    With ``flat``, the priors only give the ranges, and the density is constant in the coordinates.
    """

    every: Sequence[Hyper]
    flat: bool = False

    @cached_property
    def priors(self) -> dict[int, Univariate]:
        """The unknown ones' priors, by their position among all."""
        return {at: one.prior for at, one in enumerate(self.every) if isinstance(one.prior, Univariate)}

    @cached_property
    def scales(self) -> dict[str, Scale]:
        """The map from each coordinate to its value, by name."""
        supports = ((self.every[at].name, prior.support) for at, prior in self.priors.items())
        return {name: Scale(max(lower, 0.0), upper) for name, (lower, upper) in supports}

    def __len__(self) -> int:
        return len(self.priors)

    @property
    def proper(self) -> bool:
        """Whether all the priors are proper."""
        return all(one.proper for one in self.every)

    def start(self) -> Floats:
        """Return the coordinates of the typical values, or of the middle of a range that lacks one."""
        start = np.zeros(len(self))
        for column, (at, scale) in enumerate(zip(self.priors, self.scales.values(), strict=True)):
            found = float(scale.coordinate(np.array(self.every[at].typical)))
            start[column] = found if math.isfinite(found) else 0.0
        return start

    def values(self, points: Floats) -> Floats:
        """Return the points-by-hyperparameters values of them all, known ones too."""
        values = np.empty((len(points), len(self.every)))
        unknown = iter(zip(self.scales.values(), points.T, strict=True))
        for at, one in enumerate(self.every):
            if isinstance(one.prior, Univariate):
                scale, coordinate = next(unknown)
                values[:, at] = scale.value(coordinate).clip(1e-100, 1e100)
            else:
                values[:, at] = one.prior
        return values

    @cached_property
    def _log_mass(self) -> float:
        return float(sum(prior.log_positive_mass() for prior in self.priors.values()))

    def log_prior(self, points: Floats) -> Floats:
        """Return the log prior density of the coordinates."""
        if self.flat:
            return np.zeros(len(points))
        total = np.full(len(points), -self._log_mass)
        for prior, scale, coordinate in zip(
            self.priors.values(), self.scales.values(), points.T, strict=True
        ):
            total += prior.log_density(scale.value(coordinate)) + scale.log_slope(coordinate)
        return total

    def widened(self, factor: float) -> Hypers:
        """Return them with every default prior widened."""
        return Hypers([one.widened(factor) if one.default else one for one in self.every])
