"""The prior on a regression's coefficients that is scaled by its covariates."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

from bayesreg.priors.base import Prior


@dataclass(frozen=True, kw_only=True)
class UnitFree(Prior):
    """Normal priors on log odds that no change of a covariate's unit or origin affects.

    Parameters
    ----------
    sd : float
        The prior sd of the change in log odds over one unit of a covariate. The unit is the median
        distance from the median, among the trials that differ from it: one step, for a covariate
        with two values. A product or a power is first cleared of the lower terms that it contains.
        With k covariates that vary in most rows, each gets ``sd / sqrt(k)``; a rare level keeps ``sd``.
    intercept_sd : float
        The prior sd of the log odds at the median covariates.

    Examples
    --------
    >>> print(UnitFree().widened(2))
    UnitFree(sd=8, intercept_sd=20)
    """

    sd: float = 4.0
    intercept_sd: float = 10.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, Real) or not 0 < float(value) < math.inf:
                raise ValueError(f"UnitFree's {name} must be a positive, finite number, not {value!r}.")

    def widened(self, factor: float) -> Self:
        return replace(self, sd=self.sd * factor, intercept_sd=self.intercept_sd * factor)
