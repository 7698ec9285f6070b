"""Leave-one-out cross-validation: exact where the fit knows how, and else Pareto-smoothed."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesreg.data.groups import Key
from bayesreg.errors import warn
from bayesreg.inference.diagnostics import EFFECTIVE_DRAWS, SEED
from bayesreg.inference.psis import DOUBTFUL_PARETO_K, MOST_PARETO_K, left_out
from bayesreg.report import text
from bayesreg.results.protocol import Fit
from bayesreg.results.table import Series
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_AT_ONCE = 2**18
_AFFORDABLE_CELLS = 20_000_000
_FEWEST_DRAWS = 200
_INTEGRATED_CELLS, _INTEGRATED_DRAWS, _FEWEST_INTEGRATED = 200_000_000, 1_000, 50
_MOST_REFITS, _REFITTED_ROWS = 12, 20_000  # and their rows in all: among more, a few units matter little
_SHORT_TABLE = 200  # rows
_EVEN_WEIGHTS = 0.1  # log weights with a smaller sd need no more than the fewest draws


@dataclass(frozen=True, repr=False)
class LeaveOneOut:
    """How well a model predicts each unit (a group, or a row where there are none) from all the others.

    Attributes
    ----------
    pointwise : Series
        Each unit's log probability given the others, with its own parameter integrated out.
    pareto_k : Series or None
        For an estimate from draws, each unit's Pareto k: above 0.7, its estimate cannot be trusted.
        It is 0 for a unit that was left out by a refit, and None where no draws were used.
    method : str
        How the values were found.
    """

    pointwise: Series
    pareto_k: Series | None
    method: str

    @property
    def elpd(self) -> float:
        """The expected log predictive density: the sum of ``pointwise``. Higher is better."""
        return float(floats(self.pointwise).sum())

    @property
    def se(self) -> float:
        """The standard error of ``elpd``, from the spread among units."""
        return error_of_sum(floats(self.pointwise))

    def __repr__(self) -> str:
        how = self.method + ("" if self.pareto_k is None else f", largest k {self.pareto_k.max():.2f}")
        worst = self.pointwise.nsmallest(3).items()
        improper = "\nWithout a unit at -inf the posterior is improper. A proper prior mends that."
        return (
            f"Leave-one-out over {len(self.pointwise):,} units ({how})\n"
            f"elpd {self.elpd:.2f}, standard error {self.se:.2f}\n"
            f"Worst predicted: {', '.join(f'{text.label(name)} ({value:.2f})' for name, value in worst)}"
            f"{improper if self.elpd == -math.inf else ''}"
        )


def error_of_sum(terms: Floats) -> float:
    """Return the standard error of a sum of independent terms; ``nan`` for one, or an infinite one."""
    defined = len(terms) > 1 and np.isfinite(terms).all()
    return math.sqrt(len(terms) * np.var(terms, ddof=1)) if defined else math.nan


def _smoothed(log_likelihood: Floats) -> Floats:
    """Return each unit's log probability, its Pareto k, and the sd of its log weights."""
    return np.stack([*left_out(log_likelihood), log_likelihood.std(axis=1)])


def _doubtful(found: Floats, draws: int) -> Ints:
    """Return the units for which so many draws were too few, those of the largest k first."""
    _, k, sd = found
    (units,) = np.nonzero((k > DOUBTFUL_PARETO_K) | (sd > _EVEN_WEIGHTS * math.sqrt(draws / _FEWEST_DRAWS)))
    return np.asarray(units[np.argsort(-k[units], kind="stable")])


def _heavy_tailed(found: Floats, least_k: float) -> Ints:
    """Return the units whose weights are uneven and have a larger Pareto k, the largest first."""
    units = np.argsort(-found[1], kind="stable")
    return units.compress((found[1, units] > least_k) & (found[2, units] > _EVEN_WEIGHTS))


def _worth_refitting(found: Floats, rows: int) -> Ints:
    """Return the units that cannot be trusted, if they are few; in a short table, the doubtful ones too."""
    untrusted = _heavy_tailed(found, MOST_PARETO_K)
    if len(untrusted) > min(_MOST_REFITS, _REFITTED_ROWS // rows):
        return untrusted[:0]
    return _heavy_tailed(found, DOUBTFUL_PARETO_K)[:_MOST_REFITS] if rows <= _SHORT_TABLE else untrusted


def leave_one_out(results: Fit, by: Key = None) -> LeaveOneOut:
    """Return the answer of `Results.loo`."""
    outcomes = results.left_out(by)
    usual_units = outcomes is None or (by is None and outcomes.unit == results.outcomes().unit)
    if usual_units and (exact := results.held_out()) is not None:
        plug_in = results.diagnostics.plug_in
        return LeaveOneOut(exact.rename("elpd"), None, "by refits and Newton steps" if plug_in else "exact")
    outcomes = outcomes or results.outcomes()
    labels, rng = outcomes.units, np.random.default_rng(SEED)

    def estimate(units: Ints, draws: int) -> Floats:
        points = outcomes.draw(draws, rng)
        parts = blocks(len(units), _CELLS_AT_ONCE // draws)
        return np.hstack(in_threads(lambda at: _smoothed(outcomes.log_likelihood(points, units[at])), parts))

    # Among many units few move the posterior, so only those few get every draw.
    draws = int(np.clip(_AFFORDABLE_CELLS // len(labels), _FEWEST_DRAWS, EFFECTIVE_DRAWS))
    found = estimate(np.arange(len(labels)), draws)
    if draws < EFFECTIVE_DRAWS and len(doubtful := _doubtful(found, draws)):
        found[:, doubtful] = estimate(doubtful, EFFECTIVE_DRAWS)
    if outcomes.integrated and len(doubtful := _doubtful(found, EFFECTIVE_DRAWS)):
        affordable = _INTEGRATED_CELLS // len(labels)  # one unit's integral goes through all the others
        worst = doubtful[: max(affordable // _INTEGRATED_DRAWS, _FEWEST_INTEGRATED)]
        draws = int(np.clip(affordable // len(worst), _INTEGRATED_DRAWS, EFFECTIVE_DRAWS))
        if (values := outcomes.integrated(outcomes.draw(draws, rng), worst)) is not None:
            found[:, worst] = _smoothed(values)
    for unit in _worth_refitting(found, results.nobs).tolist():
        if outcomes.refitted and not math.isnan(value := outcomes.refitted(unit)):
            found[:, unit] = value, 0.0, 0.0
    if len(bad := labels[_heavy_tailed(found, MOST_PARETO_K)]):
        warn(
            f"Pareto k is above {MOST_PARETO_K} for {len(bad):,} of {len(labels):,} units, worst "
            f"{bad[:5].tolist()}. They move the posterior too far to be left out by reweighting, so their "
            "values are in doubt: refit without each, and use predictive."
        )
    return LeaveOneOut(
        pd.Series(found[0], labels, name="elpd"),
        pd.Series(found[1], labels, name="pareto_k"),
        "Pareto-smoothed",
    )
