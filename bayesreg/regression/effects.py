"""The tables of a random term's effects."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg.regression.posterior import MixedPosterior
from bayesreg.regression.predictions import Deviations
from bayesreg.regression.terms.base import Term, picking
from bayesreg.results.results import NEW_GROUP
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Floats


def effects_table(posterior: MixedPosterior, name: str, with_raw: bool = False) -> Table:
    """Return the effects of this name; ``with_raw``, beside the levels' own estimates where they have any."""
    density = posterior.density
    term = next(term for term in density.terms if name in term.effects)
    joint = Deviations(posterior, term.effects[name] @ density.placed(term))
    extras = {"size": density.level_totals(term, density.rows.size)}
    if with_raw and term.plain and not density.family.has_controls and not len(density.rows.width):
        raw, se = _raw_effects(posterior, term, extras["size"])
        extras = {"raw": raw, **extras, "se": se}
    # On a map or in time, a level without rows still learns from its neighbours.
    informed = None if term.independent else np.ones(len(term.labels), dtype=bool)
    return Table(joint.marginals(), joint, term.labels, extras, informed)


def _raw_effects(posterior: MixedPosterior, term: Term, size: Floats) -> tuple[Floats, Floats]:
    """Return the link of each level's observed total less that of its expected total, and the error."""
    density, rule = posterior.density, posterior.rule
    rows, family = density.rows, density.family
    predictor = posterior.predictor((rule.weights @ rule.points)[None])
    expected = rows.size * predictor.mean(predictor(replace(rows, effects=None)))[:, 0]
    count = density.level_totals(term, np.ones(len(rows)))
    seen, fitted = (
        np.where(size > 0, family.overall(density.level_totals(term, values), size), np.nan)
        for values in (rows.outcome, expected)
    )
    variance = family.distribution(family.scale.value(seen), size / count, predictor.own).moments()[1]
    return seen - fitted, np.sqrt(count * variance) / size / family.scale.slope(seen)


def new_group_table(posterior: MixedPosterior, term: Term) -> Table:
    """Return the effect of a level that the only ``term`` has not seen."""
    if term.intercepts is None and not term.independent:
        raise ValueError("A walk's effect depends on the time. Use get_prediction, with the times wanted.")
    weights = np.append(np.zeros(term.size), term.new_level)
    joint = Deviations(posterior, picking(np.zeros(1, dtype=np.intp), 1, weights[None]))
    return Table(joint.marginals(), joint, pd.Index([NEW_GROUP]))
