"""What a logit's summary says in words."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from bayesreg.inference.influence import WIDENING, influence_notes
from bayesreg.inference.newton import Laplace
from bayesreg.priors import UnitFree, Univariate
from bayesreg.regression.coefficients import CoefficientPrior, LinearPrior
from bayesreg.regression.density import Logit, MixedLogit
from bayesreg.regression.reading import BinaryReader
from bayesreg.regression.routes import Posterior
from bayesreg.regression.separation import singular
from bayesreg.results.protocol import Description

_MOST_LINES = 12


def describe(
    posterior: Posterior,
    reader: BinaryReader,
    outcome: Hashable,
    priors: Sequence[CoefficientPrior],
    default_tau: bool,
) -> Description:
    """Return the summary's facts, priors and notes."""
    density = posterior.density
    event = f"{outcome} = {1 if reader.success is None else reader.success}"
    facts = {
        "Event": event if reader.trials is None else f"{outcome} of {reader.trials}",
        "Events / Trials": f"{density.covariates.successes:,.0f} / {density.covariates.trials:,.0f}",
    }
    lines, notes = _prior_lines(density, priors), _influence(posterior, priors, default_tau)
    if isinstance(density, MixedLogit):
        facts["No. Groups"] = f"{density.intercepts.count:,}"
        known = not isinstance(density.tau, Univariate)
        half = ", above 0" if isinstance(density.tau, Univariate) and density.tau.support[0] < 0 else ""
        lines.append(f"tau = {density.tau:g} (known)" if known else f"tau ~ {density.tau}{half}")
        notes.append("The groups' rows are their deviations in log odds, from draws.")
    if density.covariates.trials and (aliased := singular(np.eye(density.size), density.covariates)).any():
        notes.append(f"The design is singular: only the prior tells apart {density.named(aliased)}.")
    defaults = [isinstance(prior, UnitFree) for prior in priors] & ~density.covariates.constant
    if (np.count_nonzero(density.prior.matrix[defaults], axis=1) > 1).any():
        notes.append(
            "The default prior of a term inside a product or a power is on its effect near the medians."
        )
    if density.proper and any(isinstance(prior, UnitFree) for prior in priors):
        notes.append("The evidence depends on default priors that are scaled by the data.")
    if isinstance(posterior.rule, Laplace):
        notes.append(
            'This is the normal approximation at the mode; method="auto" gives the posterior itself.'
        )
    return Description(str(outcome), facts, lines, notes)


def _prior_lines(density: Logit, priors: Sequence[CoefficientPrior]) -> list[str]:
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


def _influence(posterior: Posterior, priors: Sequence[CoefficientPrior], default_tau: bool) -> list[str]:
    """Say which estimates wider defaults would move."""
    density, rule = posterior.density, posterior.rule
    if not density.covariates.trials:
        return []
    pairs = zip(priors, density.prior.priors, strict=True)
    wider = LinearPrior(
        density.prior.matrix, [p.widened(WIDENING) if isinstance(g, UnitFree) else p for g, p in pairs]
    )
    points, names = rule.points[:, : density.size], list(density.covariates.names)
    log_ratio = wider.log_density(points) - density.prior.log_density(points)
    if isinstance(density, MixedLogit) and isinstance(density.tau, Univariate):
        names.append("tau")
        if default_tau:
            log_ratio += replace(density, tau=density.tau.widened(WIDENING)).log_tau_prior(rule.points)
            log_ratio -= density.log_tau_prior(rule.points)
    return influence_notes(names, density.parameters(rule.points), rule.weights, log_ratio)
