"""Counts: y ~ Poisson(exp(eta) exposure / per)."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.distributions import counts, families
from bayesreg.regression.families.base import Family, Observed
from bayesreg.regression.families.suppressed import Suppressed, at_their_least
from bayesreg_kernels import likelihoods
from bayesreg_kernels.arrays import Bools, Floats, floats


@dataclass(frozen=True, kw_only=True)
class Poisson(Family):
    """The Poisson family. Its mean is the rate per ``per`` units of ``exposure``."""

    exposure: Hashable | None = None
    per: float = 1
    suppressed: Suppressed | None = None

    name, discrete = "poisson", True
    remedies = dict.fromkeys(["dispersion", "zeros"], 'Allow for that with family="negative-binomial".')

    def __post_init__(self) -> None:
        if not isinstance(self.per, Real) or not 0 < float(self.per) < math.inf:
            raise ValueError(f"per must be a positive number, not {self.per!r}.")

    @property
    def additive(self) -> bool:  # type: ignore[override]
        return not self.suppressed

    @property
    def size_column(self) -> Hashable | None:
        return self.exposure

    def read_size(self, rows: Rows) -> Floats:
        return (np.ones(len(rows)) if self.exposure is None else rows.nonnegative(self.exposure)) / self.per

    def read(self, rows: Rows, outcome: Hashable) -> Observed:
        least, width = at_their_least(rows, outcome, self.suppressed)
        events, size = least.counts(outcome), self.read_size(rows)
        rows.refuse((size == 0) & (events > 0), self.exposure, f"is zero where {outcome!r} has events")
        return Observed(events, size, width)

    @property
    def formula(self) -> likelihoods.Formula:
        if self.suppressed:
            return likelihoods.censored(likelihoods.poisson, likelihoods.poisson_growth)
        return likelihoods.observed(likelihoods.poisson)

    def log_constant(self, outcome: Floats, size: Floats) -> Floats:
        return floats(special.xlogy(outcome, size) - counts.log_factorial(outcome))

    def bounds(self, rows: Observed) -> tuple[Bools, Bools]:
        return rows.outcome > 0, rows.size > 0

    def distribution(self, mean: Floats, size: Floats, own: Floats) -> families.Family:
        return counts.Poisson(size * mean)

    def matching(self, mean: Floats, variance: Floats, size: Floats) -> families.Family:
        shape = 1 / np.nan_to_num((variance - mean) / mean**2).clip(1e-12, 1e12)
        return counts.NegativeBinomial(mean, shape, shape)

    def _unit(self) -> str:
        return f"{self.per:,.12g} " * (self.per != 1) + (
            "row" if self.exposure is None else str(self.exposure)
        )

    def describe(self, outcome: Hashable, total: float, size: float) -> dict[str, str]:
        return {
            "Total events": f"{'at least ' * bool(self.suppressed)}{total:,.0f}",
            "Rate per": self._unit(),
        }

    def quantity(self, outcome: Hashable) -> str:
        return f"{outcome} per {self._unit()}" if self.exposure is not None else f"mean {outcome}"
