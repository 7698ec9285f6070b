"""Which posterior moments exist, where a prior has heavy tails and the likelihood does not trim them.

If a covariate separates the outcomes, the likelihood levels off as its coefficient grows, and the
posterior keeps a power tail from the prior (Ghosh, Li and Mitra 2018).
"""

import math

import numpy as np

from bayesreg.errors import ImproperError
from bayesreg.priors import Flat, HalfCauchy, StudentT
from bayesreg.regression.blocks import Block
from bayesreg.regression.density import Density
from bayesreg.regression.terms.base import Term
from bayesreg_kernels.arrays import Floats, floats


def _power(prior: object) -> float:
    """Return the a for which the prior's mass beyond r falls as r^-a."""
    if isinstance(prior, StudentT):
        return prior.df
    return -1.0 if isinstance(prior, Flat) else 1.0 if isinstance(prior, HalfCauchy) else math.inf


def _extremes(block: Block) -> Floats:
    """Return the greatest of x and of -x, for each column, among the successes and among the failures."""
    outcomes = block.bounds()
    greatest = [block.columns.max(axis=1, where=rows, initial=-np.inf) for rows in outcomes]
    least = [block.columns.min(axis=1, where=rows, initial=np.inf) for rows in outcomes]
    return np.stack([floats(greatest), -floats(least)])


def _with_term(density: Density, term: Term, powers: Floats) -> None:
    """Write the powers of a term's sds. Far out, each level that its rows bound gives a factor 1 / tau."""
    rows, flat = density.rows, density.prior.flat
    bounded = np.count_nonzero(density.level_totals(term, floats(rows.bounds())).min(axis=0))
    # A flat coefficient that the effects can stand in for gives up to a factor tau, and shares its tail.
    loose = flat & (density.covariates.constant if term.independent else False)
    if term.plain and flat.any():
        columns = rows.columns[flat] - density.covariates.centre[flat, None]
        counts = density.level_totals(term, np.ones(len(rows))).clip(1)
        between = np.sum(density.level_totals(term, columns) ** 2 / counts, axis=1)
        loose[flat] = between > np.vecdot(columns, columns) * (1 - 1e-9)
    spent, family = np.count_nonzero(loose) if term.independent else 1, density.family
    needed = 2 + (spent if family.gaussian else max(flat.sum(), spent))
    for one in term.hypers[: len(term.effects)]:
        if one.known:
            continue
        if not one.proper and bounded < needed:
            kind = " with both outcomes" if family.bounded else " with events" * family.discrete
            raise ImproperError(
                f"Under a flat prior on {one.name}, {needed} groups{kind} ensure a proper posterior, and "
                f"there are {bounded}. Use a proper prior, such as priors.HalfNormal(scale=1)."
            )
        powers[0, density.names.index(one.name)] = power = _power(one.prior) + bounded - spent
        powers[:, np.flatnonzero(loose)] = np.minimum(powers[:, np.flatnonzero(loose)], power)


def tail_powers(density: Density) -> Floats:
    """Return the power of each parameter's upper and lower tail, 2 by parameters; ``inf`` for a light one.

    A moment exists if its order is below the power. Each coefficient is tried alone and together with
    the intercept. Raises ImproperError if a tail has no finite mass.
    """
    own = floats([_power(prior) for prior in density.prior.priors])
    powers = np.full((2, len(density.names)), np.inf)
    density.without_terms().coefficients  # noqa: B018  (this refuses a singular or separated design)
    for term in density.terms if density.covariates.rows else ():
        _with_term(density, term, powers)
    if density.family.has_controls:  # the likelihood levels off at the background, and trims no tail
        powers[:, : density.size] = own
        return powers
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
