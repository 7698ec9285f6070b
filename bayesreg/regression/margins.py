"""Marginal effects on the probability, averaged over the trials for each posterior draw."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesreg.distributions.draws import Draws
from bayesreg.errors import DataError, check_choice, suggestion
from bayesreg.regression.routes import Posterior
from bayesreg.regression.trials import Trials
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Bools, Floats, floats
from bayesreg_kernels.logistic import chances
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_PER_BLOCK = 2**17
_JOBS = 16


@dataclass(frozen=True)
class _Effects:
    """Sums a block's effects. It holds no rows, so that it can be sent to a partition.

    ``fixed`` has the values at which columns are held, and NaN for the others. Each of the
    ``switches`` is a 0/1 column, with the flags of the columns that are 0 whenever it is 1.
    """

    points: Floats
    centre: Floats
    coefficients: Floats
    method: str
    fixed: Floats
    switches: Mapping[int, Bools]
    grouped: Posterior | None

    def __call__(self, block: Trials) -> Floats:
        def share(part: slice) -> Floats:
            rows, total = block.take(part), np.zeros(self.coefficients.shape)
            for some in blocks(len(rows), max(_CELLS_PER_BLOCK // len(self.points), 16)):
                total += self._summed(rows.take(some))
            return total

        return floats(sum(in_threads(share, blocks(len(block), max(len(block) // _JOBS, 256)))))

    def _summed(self, rows: Trials) -> Floats:
        held = self.fixed[:, None]
        rows = replace(rows, columns=np.where(np.isnan(held), rows.columns, held))
        log_odds = self.grouped.log_odds(rows) if self.grouped else rows.log_odds(self.centre, self.points)
        relative = self.method.startswith("ey")
        failure = chances(-log_odds)
        response = failure if relative else failure * chances(log_odds)
        weights = rows.trials * rows.columns if self.method.endswith("ex") else rows.trials[None]
        effects: Floats = (weights @ response) * self.coefficients
        for column, rivals in self.switches.items():
            without = log_odds - rows.columns[rivals].T @ self.coefficients[rivals]
            on, off = chances(without + self.coefficients[column]), chances(without)
            effects[column] = rows.trials @ (np.log(on / off) if relative else on - off)
        return effects


def marginal_effects(
    posterior: Posterior, at: str, method: str, atexog: Mapping[str, float], dummy: bool
) -> Table:
    """Return the table of effects; the arguments are those of ``get_margeff``."""
    check_choice("at", at, ["overall", "mean", "median", "zero"])
    check_choice("method", method, ["dydx", "eyex", "dyex", "eydx"])
    if dummy and method.endswith("ex"):
        raise ValueError(f"dummy=True has no meaning with method={method!r}, a relative change in x.")
    density, draws = posterior.density, posterior.draws
    covariates = density.covariates
    (shown,) = np.nonzero(covariates.terms != "Intercept")
    if not len(shown):
        raise ValueError("The formula has no covariates, so there are no marginal effects.")
    indicators = (covariates.least == 0) & (covariates.most == 1) & covariates.two_valued if dummy else []
    switches = {
        j: (covariates.terms == covariates.terms[j]) & indicators for j in np.flatnonzero(indicators).tolist()
    }
    coefficients = density.parameters(draws.points)[:, : density.size].T
    grouped = posterior if isinstance(density.data, Trials) and len(density.data.groups) else None
    fixed = _fixed(posterior, at, atexog)
    effects = _Effects(draws.points, covariates.centre, coefficients, method, fixed, switches, grouped)
    values = floats(sum(density.data.map(effects)))[shown].T / covariates.trials
    table = Draws(values, draws.weights, draws.diagnostics.effective_draws)
    return Table(table, table, pd.Index(covariates.names)[shown])


def _fixed(posterior: Posterior, at: str, atexog: Mapping[str, float]) -> Floats:
    covariates, data = posterior.density.covariates, posterior.density.data
    fixed = np.full(len(covariates.names), np.nan)
    if at == "mean":
        fixed[:] = covariates.mean
    elif at == "zero":
        fixed[:] = covariates.terms == "Intercept"
    elif at == "median":
        if not isinstance(data, Trials):
            raise DataError('A median needs all the rows at once, and they are in partitions. Use at="mean".')
        halves = [0.5 - 1e-12, 0.5 + 1e-12]  # the midpoint, where half the trials lie on either side of a gap
        for j, column in enumerate(data.columns):
            fixed[j] = np.quantile(column, halves, weights=data.trials, method="inverted_cdf").mean()
    for name, value in atexog.items():
        if name not in covariates.names:
            raise ValueError(
                f"atexog names {name!r}, which is no coefficient. {suggestion(name, covariates.names)}"
            )
        if not np.isfinite(value):
            raise ValueError(f"atexog must hold {name!r} at a finite number, not {value!r}.")
        fixed[list(covariates.names).index(name)] = value
    return fixed
