"""The prior on a regression's coefficients that is scaled by its covariates."""

from dataclasses import dataclass

from bayesreg.priors.base import Parametric


@dataclass(frozen=True, kw_only=True)
class UnitFree(Parametric):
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
    _scales = ("sd", "intercept_sd")
