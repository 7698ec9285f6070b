"""Which posterior moments exist, where a prior has heavy tails and the likelihood does not trim them.

If a covariate separates the outcomes, the likelihood levels off as its coefficient grows, and the
posterior keeps a power tail from the prior (Ghosh, Li and Mitra 2018).
"""

import math

import numpy as np

from bayesreg.errors import ImproperError
from bayesreg.priors import Flat, HalfCauchy, StudentT
from bayesreg.regression.density import Logit, MixedLogit
from bayesreg.regression.trials import Trials
from bayesreg_kernels.arrays import Floats, floats


def _power(prior: object) -> float:
    """Return the a for which the prior's mass beyond r falls as r^-a."""
    if isinstance(prior, StudentT):
        return prior.df
    return -1.0 if isinstance(prior, Flat) else 1.0 if isinstance(prior, HalfCauchy) else math.inf


def _extremes(block: Trials) -> Floats:
    """Return the greatest of x and of -x, for each column, among the successes and among the failures."""
    outcomes = block.successes > 0, block.successes < block.trials
    greatest = [block.columns.max(axis=1, where=rows, initial=-np.inf) for rows in outcomes]
    least = [block.columns.min(axis=1, where=rows, initial=np.inf) for rows in outcomes]
    return np.stack([floats(greatest), -floats(least)])


def tail_powers(density: Logit) -> Floats:
    """Return the power of each parameter's upper and lower tail, 2 by parameters; ``inf`` for a light one.

    A moment exists if its order is below the power. Each coefficient is tried alone and together with
    the intercept. Raises ImproperError if a tail has no finite mass.
    """
    own = floats([_power(prior) for prior in density.prior.priors])
    powers = np.full((2, len(density.mode.point)), np.inf)
    if isinstance(density, MixedLogit) and density.scale is not None:
        successes, trials = density.intercepts.totals()
        mixed = np.count_nonzero((successes > 0) & (successes < trials))
        powers[0, -1] = _power(density.tau) + mixed - density.prior.flat[density.covariates.constant].sum()
    if not ((own > 0) & (own <= 3)).any():
        return powers
    (high_success, high_failure), (low_success, low_failure) = np.max(density.data.map(_extremes), axis=0)
    # The coefficient may grow with the intercept at a threshold from ``lower`` to ``upper``; or fall.
    lower, upper = floats([high_failure, high_success]), -floats([low_success, low_failure])
    coefficients = powers[:, : density.size]
    coefficients[:] = np.where((lower <= 0) & (upper >= 0), own, np.inf)
    if density.covariates.terms[0] == "Intercept":
        together = np.where(lower <= upper, own + own[0] + (lower == upper), np.inf)[:, 1:]
        coefficients[:, 1:] = np.minimum(coefficients[:, 1:], together)
        sides = floats([[lower[0, 1:] < 0, upper[1, 1:] > 0], [upper[0, 1:] > 0, lower[1, 1:] < 0]]) > 0
        inherited = np.where(sides, together, np.inf).min(axis=(1, 2), initial=np.inf)
        coefficients[:, 0] = np.minimum(coefficients[:, 0], inherited)
    if (unbounded := coefficients.min(axis=0) <= 0).any():
        raise ImproperError(
            f"The posterior is improper: the outcomes are separated by {density.named(unbounded)}, and "
            "these priors' tails are too heavy to make up for it. Give each of them a proper prior."
        )
    return powers
