"""Models that cannot be fitted, refused with their cause before any work is done."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from bayesreg.errors import DataError, ImproperError
from bayesreg.priors import Flat, UnitFree
from bayesreg.regression.blocks import Block
from bayesreg.regression.coefficients import CoefficientPrior
from bayesreg.regression.density import Density
from bayesreg.regression.hypers import MOST_HYPERS, Hypers
from bayesreg.regression.terms.base import Term

#: The most effects in all the random terms.
MOST_EFFECTS = 300_000
#: With more, rounding in the likelihood keeps every route for random terms from settling.
MOST_GROUPED_COUNT = 1e11
_PLAIN_EVIDENCE = 4.0  # standard errors


def check_size(terms: Sequence[Term]) -> None:
    """Refuse random terms past the limits."""
    effects, hypers = sum(term.size for term in terms), sum(len(term.hypers) for term in terms)
    if effects > MOST_EFFECTS or hypers > MOST_HYPERS:
        raise DataError(
            f"The random terms have {effects:,} effects, with {hypers} sds and correlations. The limits are "
            f"{MOST_EFFECTS:,} and {MOST_HYPERS}. Use coarser groups, or fewer terms."
        )


def check_prior_alone(chosen: Mapping[str, CoefficientPrior], hypers: Hypers) -> None:
    """Refuse priors that make no distribution without data."""
    faults = {name: prior for name, prior in chosen.items() if isinstance(prior, Flat | UnitFree)}
    for name, prior in (faults | {one.name: one.prior for one in hypers.every if not one.proper}).items():
        reason = "a default that is scaled by the data" if isinstance(prior, UnitFree) else "flat"
        raise ImproperError(f"The prior on {name} is {reason}. Without data, give a proper one.")


def check_model(density: Density) -> None:
    """Refuse a model whose parameters clash, or of which the data can say nothing."""
    for name, count in Counter(
        [*density.covariates.names, *(one.name for one in density.hypers.every)]
    ).items():
        if count > 1:
            remedy = (
                "Rename that column."
                if name in density.covariates.names
                else "Give each effect in one term only. For a walk or a map beside (1 | g), copy the column "
                "under another name."
            )
            raise DataError(f"Two parameters would be called {name!r}. {remedy}")
    if density.covariates.rows and density.terms:
        _check_terms(density)
    if density.family.has_controls:
        _check_background(density)


def _check_terms(density: Density) -> None:
    rows, family = density.rows, density.family
    total = (rows.size if family.bounded else rows.outcome).sum()
    if family.discrete and total > MOST_GROUPED_COUNT:
        raise DataError(
            f"The {'trials' if family.bounded else 'counts'} sum to {total:.3g}, and with random terms the "
            f"limit is {MOST_GROUPED_COUNT:g}. With so many, use HierNormal on the groups' "
            f"{family.scale.quantity}."
        )
    free = {
        term: np.count_nonzero(np.bincount(term.codes)) for term in density.terms if not term.hypers[0].known
    }
    own = density.hypers.every[-1] if density.has_own and not family.bounded else None
    for term, used in free.items():
        tau = term.hypers[0].name
        if used < 2:
            raise DataError(
                f"{term.name!r} has only one level, {term.labels[term.codes[:1]].tolist()[0]!r}, so the data "
                f"say nothing about {tau}. Leave it out, or give tau as a number."
            )
        if term.independent and own and not own.known and len(term.codes) <= used * len(term.effects):
            raise DataError(
                f"The effects of {term.name!r} are as many as the rows, so the data cannot tell {tau} from "
                f"the residual spread, {own.name}. Use coarser groups, leave the term out, or give "
                f"{own.name} as a number."
            )
        if term.intercepts is not None and own and not own.known and _constant_within(density, term):
            raise DataError(
                f"The outcome never changes within a level of {term.name!r}, so {own.name} would be 0. It is "
                f"measured once for each level: keep one row of each, and leave the term out."
            )
        if term.independent and family.bounded and density.level_totals(term, rows.size).max() == 1:
            raise DataError(
                f"No group in {term.name!r} has two trials, so the data say nothing about {tau}. "
                "Use coarser groups, give tau as a number, or leave the groups out."
            )
    for first, second in combinations([term for term in free if term.plain], 2):
        if free[first] == free[second] == len(np.unique(first.codes * len(second.labels) + second.codes)):
            raise DataError(
                f"{first.name!r} and {second.name!r} divide the rows into the same groups, so the data "
                "cannot tell their effects apart. Keep one of them."
            )


def _constant_within(density: Density, term: Term) -> bool:
    """Tell whether measurements are repeated in a term's levels, and all alike within each."""
    outcome = density.rows.outcome
    if density.family.discrete or len(outcome) == len(np.unique(term.codes)):
        return False
    last = np.empty(len(term.labels))
    last[term.codes] = outcome
    return bool((last[term.codes] == outcome).all())


def _check_background(density: Density) -> None:
    if density.prior.flat.any():
        raise ImproperError(
            "With a background, the likelihood levels off as the curve sinks to it, so a flat prior leaves "
            "the posterior improper. Use the default prior, or a proper one such as priors.Normal(sd=20)."
        )
    covariates = density.covariates
    doses = [j for j, name in enumerate(covariates.names) if re.fullmatch(r"(np\.)?log\w*\([^:]*\)", name)]
    if not doses and len(varying := np.flatnonzero(~covariates.constant)) == 1:
        doses = varying.tolist()
    if not covariates.size or not doses:
        return
    family = replace(density.family, background=None)  # type: ignore[call-arg]
    plain = Density(covariates.treated(family), family, covariates, density.prior, Hypers([])).mode
    slopes = (plain.point / plain.sd)[doses]
    controls, trials = np.sum(density.data.map(Block.totals), axis=0) - [covariates.outcome, covariates.size]
    rate = (controls + covariates.outcome) / (trials + covariates.size)
    excess = (controls - trials * rate) / math.sqrt(
        rate * (1 - rate) * trials * covariates.size / (trials + covariates.size) + 1
    )
    if slopes.max() < -_PLAIN_EVIDENCE / 2 or excess > _PLAIN_EVIDENCE:
        raise DataError(
            f"The outcome falls with {covariates.names[doses[0]]}, and a background is a floor from which "
            "it rises. Count the other outcome: the dead in place of the survivors, or for labels the other "
            "success=."
        )
