"""Moderated variances (Smyth 2004).

Each estimated variance is the true one times a chi-squared over its df. The true ones are scaled inverse
chi-squared, with a ``prior_df`` and a ``prior_variance`` that match the moments of the estimates' logs.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesreg.errors import DataError
from bayesreg.inference.newton import Derivatives, newton
from bayesreg_kernels.arrays import Floats, floats


@dataclass(frozen=True)
class Moderated:
    """The ``variance`` and ``df`` under which each estimate's error is Student's t, and their prior."""

    variance: Floats
    df: Floats
    prior_variance: float
    prior_df: float


def moderate(variance: Floats, df: Floats) -> Moderated:
    """Shrink variances that were estimated with ``df`` degrees of freedom toward one another.

    A variance of 0, as from tied replicates, is moderated, but does not inform the prior.
    """
    used = (variance > 0) & (variance < np.inf)
    if not used.any():
        raise DataError("No row has a positive, finite standard error, so there is none to moderate.")
    half, codes = np.unique(df[used] / 2, return_inverse=True)
    logs = np.log(variance[used]) - (special.digamma(half) - np.log(half))[codes]
    excess = logs.var(ddof=1) - special.polygamma(1, half)[codes].mean() if len(logs) > 1 else 0.0
    if excess > 0:
        prior_half = _inverse_trigamma(excess)
        prior_variance = float(np.exp(logs.mean() + special.digamma(prior_half) - np.log(prior_half)))
    else:  # the variances differ no more than by chance
        prior_half, prior_variance = np.inf, float(np.average(variance[used], weights=df[used]))
    own = df / (df + 2 * prior_half)
    moderated = np.where(variance < np.inf, own * variance + (1 - own) * prior_variance, np.inf)
    # No variance is better known than all of them together.
    total = np.minimum(df + 2 * prior_half, df[used].sum())
    return Moderated(floats(moderated), floats(total), prior_variance, 2 * prior_half)


def _inverse_trigamma(value: float) -> float:
    """Maximise digamma(x) - value x. Trigamma exceeds 1 / x and 1 / x^2, so the start is below the root."""

    def derivatives(x: Floats) -> Derivatives:
        return (
            float(special.digamma(x[0]) - value * x[0]),
            special.polygamma(1, x) - value,
            -special.polygamma(2, x[None]),
        )

    return float(newton(derivatives, floats([max(1 / value, value**-0.5)])).point[0])
