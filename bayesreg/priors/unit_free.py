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
        The prior sd of the change in log odds over one sd of a covariate. A covariate with two
        values counts as having an sd of half their distance. A product or a power is first
        made uncorrelated with the lower terms that it contains.
    intercept_sd : float
        The prior sd of the log odds at the average covariates.

    Examples
    --------
    >>> print(UnitFree().widened(2))
    UnitFree(sd=5, intercept_sd=20)
    """

    sd: float = 2.5
    intercept_sd: float = 10.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, Real) or not 0 < float(value) < math.inf:
                raise ValueError(f"UnitFree's {name} must be a positive, finite number, not {value!r}.")

    def widened(self, factor: float) -> Self:
        return replace(self, sd=self.sd * factor, intercept_sd=self.intercept_sd * factor)
