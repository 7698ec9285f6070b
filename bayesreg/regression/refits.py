"""Fits of some of a regression's rows under the same priors, for units that reweighting cannot leave out."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesreg.errors import ImproperError
from bayesreg.inference.bridge import log_ratio_of_integrals
from bayesreg.inference.rules import Rule
from bayesreg.regression.blocks import Block
from bayesreg.regression.density import Density
from bayesreg.regression.posterior import Posterior
from bayesreg.regression.solvers.choose import solve
from bayesreg_kernels.arrays import Floats

_DRAWS = 2_000
_MOST_ERROR = 0.2
_MOST_ANNEALED_ROWS = 500  # with more, an evidence can take many times as long as a fit


def _on(density: Density, rows: Block) -> Density:
    return replace(density, data=rows, covariates=density.covariates.on(rows))


def log_integral(integrate: Callable[[Density], Rule], density: Density, rows: Block) -> float:
    """Return the log evidence of other rows; infinite if they leave the posterior improper."""
    try:
        return integrate(_on(density, rows)).log_integral
    except ImproperError:
        return math.inf


def given_others(
    posterior: Posterior, others: Block, log_likelihood: Callable[[Posterior, Floats], Floats]
) -> float:
    """Return a unit's log probability given the ``others``, or NaN if a fit of those cannot settle it.

    That is the ratio of the two fits' evidences. Their densities differ only by the unit's
    ``log_likelihood``, so its values at the draws of both are all that bridge sampling needs. For a gross
    outlier the two posteriors hardly overlap, and each evidence is worked out alone.
    """
    if posterior.options.method == "laplace":
        return math.nan
    try:
        without = solve(_on(posterior.density, others), replace(posterior.options, effective_draws=_DRAWS))
    except ImproperError:
        return -math.inf
    if without.diagnostics.shortfall:
        return math.nan
    if not (posterior.evidence_is_known and without.evidence_is_known):
        rng = np.random.default_rng(posterior.options.seed)
        own, other = (log_likelihood(one, one.rule.sample(_DRAWS, rng)) for one in (posterior, without))
        value, error = log_ratio_of_integrals(own.T, other[0])
        if error < _MOST_ERROR:
            return value
        if len(others) > _MOST_ANNEALED_ROWS:
            return math.nan
    try:
        return posterior.log_evidence - without.log_evidence
    except ImproperError:  # one of them is out of reach
        return math.nan
