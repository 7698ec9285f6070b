"""What a regression's summary says in words."""

from collections.abc import Hashable, Sequence

import numpy as np

from bayesreg.inference.influence import WIDENING, influence_notes
from bayesreg.priors import UnitFree
from bayesreg.regression.blocks import Block
from bayesreg.regression.coefficients import CoefficientPrior, LinearPrior
from bayesreg.regression.density import Density
from bayesreg.regression.posterior import Posterior
from bayesreg.regression.separation import singular
from bayesreg.regression.terms.base import Term
from bayesreg.results.protocol import Description

_MOST_LINES = 12


def describe(
    posterior: Posterior, outcome: Hashable, priors: Sequence[CoefficientPrior], named: bool
) -> Description:
    """Return the summary's facts, priors and notes. The family is left out if the model is ``named`` so."""
    density, family = posterior.density, posterior.density.family
    facts = {} if named else {"Family": family.name, "Link": family.link}
    totals = np.array([density.covariates.outcome, density.covariates.size])
    if family.has_controls:  # which the covariates leave out
        totals = np.sum(density.data.map(Block.totals), axis=0)
    facts |= family.describe(outcome, *totals)
    lines = [*_prior_lines(density, priors), *dict.fromkeys(map(str, density.hypers.every))]
    notes = _influence(posterior, priors)
    if len(density.terms) == 1:
        facts["No. Groups"] = f"{len(density.terms[0].labels):,}"
        notes.append(f"The groups' rows are their deviations in {family.scale.quantity}, from draws.")
    maps = [term for term in density.terms if term.centred and term.intercepts is not None]
    if family.gaussian and any(len(term.codes) <= len(term.labels) for term in maps):
        notes.append(
            "With one row to an area, the data cannot tell the independent part of its effect from sigma. "
            "Only the priors divide the two."
        )
    notes += [
        f"The fixed terms already give each level of {term.name!r} a mean of its own, so the data say "
        f"nothing about {term.hypers[0].name}. Keep the fixed terms or the random one."
        for term in density.terms
        if term.plain and not term.hypers[0].known and _absorbed(density, term)
    ]
    if density.covariates.size and (aliased := singular(np.eye(density.size), density.covariates)).any():
        notes.append(f"The design is singular: only the prior tells apart {density.named(aliased)}.")
    defaults = [isinstance(prior, UnitFree) for prior in priors] & ~density.covariates.constant
    if (np.count_nonzero(density.prior.matrix[defaults], axis=1) > 1).any():
        notes.append(
            "The default prior of a term inside a product or a power is on its effect near the medians."
        )
    if density.proper and not posterior.evidence_is_known:
        notes.append("The evidence is computed when log_evidence is first asked for.")
    elif density.proper and any(isinstance(prior, UnitFree) for prior in priors):
        notes.append("The evidence depends on default priors that are scaled by the data.")
    if posterior.options.method == "laplace":
        notes.append(
            'This is the normal approximation at the mode; method="auto" gives the posterior itself.'
        )
    return Description(str(outcome), facts, lines, notes, with_evidence=posterior.evidence_is_known)


def _absorbed(density: Density, term: Term) -> bool:
    """Tell whether the fixed columns span the indicators of a term's levels."""
    if not 0 < len(term.labels) <= density.size:
        return False
    columns = (density.rows.columns.T - density.covariates.centre) / density.covariates.spread
    sums = density.level_totals(term, columns.T)
    explained = np.sum(sums * np.linalg.lstsq(columns.T @ columns, sums)[0])
    return bool(explained > density.level_totals(term, np.ones(len(columns))).sum() * (1 - 1e-9))


def _prior_lines(density: Density, priors: Sequence[CoefficientPrior]) -> list[str]:
    covariates, sharing = density.covariates, dict[str, list[str]]()
    for j, (given, resolved) in enumerate(zip(priors, density.prior.priors, strict=True)):
        name, scaled = covariates.names[j], isinstance(given, UnitFree)
        if scaled and covariates.constant[j] and covariates.centre.any():
            name += " at the median covariates"
        sharing.setdefault(f"{resolved}{' (default)' * scaled}", []).append(name)
    lines = [
        f"{', '.join(names) if len(names) <= 6 else f'{names[0]} and {len(names) - 1} others'} ~ {prior}"
        for prior, names in sharing.items()
    ]
    if len(lines) > _MOST_LINES:
        scaled_rest = next((f", by default {p}" for p in priors if isinstance(p, UnitFree)), "")
        lines[_MOST_LINES - 1 :] = [f"... and {len(lines) - _MOST_LINES + 1} more{scaled_rest}"]
    return lines


def _influence(posterior: Posterior, priors: Sequence[CoefficientPrior]) -> list[str]:
    """Say which estimates wider defaults would move."""
    density, rule, size = posterior.density, posterior.solved, posterior.density.size
    if not density.covariates.size:
        return []
    hypers = density.hypers
    coordinates = rule.points[:, rule.points.shape[1] - len(hypers) :]
    log_ratio = hypers.widened(WIDENING).log_prior(coordinates) - hypers.log_prior(coordinates)
    if rule.points.shape[1] < len(density.names):  # the coefficients were integrated out
        return influence_notes(density.names[size:], coordinates, rule.weights, log_ratio) if hypers else []
    pairs = zip(priors, density.prior.priors, strict=True)
    wider = LinearPrior(
        density.prior.matrix, [p.widened(WIDENING) if isinstance(g, UnitFree) else p for g, p in pairs]
    )
    log_ratio += wider.log_density(rule.points[:, :size]) - density.prior.log_density(rule.points[:, :size])
    return influence_notes(density.names, density.parameters(rule.points), rule.weights, log_ratio)
