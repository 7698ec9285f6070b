"""Do the two sides give the same answer?"""

import math

import numpy as np
import pandas as pd

from benchmarks.side_by_side.sides import Measurement

#: Thousands of numbers are compared, so a gap must be this many Monte Carlo errors to count.
_ERRORS_ALLOWED = 5
#: Each column's Monte Carlo error, over the mean's. The sd's allows for tails as heavy as an exponential's.
_RELATIVE_ERRORS = {"mean": 1.0, "sd": 1.4, "lower": 2.7, "median": 1.3, "upper": 2.7}
_LIKELIHOOD_ROUNDING = 1e-9


def disagreements(ours: Measurement, peer: Measurement, tolerance: float, same_prior: bool) -> list[str]:
    """List the gaps beyond Monte Carlo error plus ``tolerance``, in posterior sds.

    Priors fitted on different grids part in the far tails. So unless the two sides have the ``same_prior``,
    the gap is the root mean square over the rows, in the data's units.
    """
    noise = _ERRORS_ALLOWED * math.sqrt(1 / ours.effective_draws + 1 / peer.effective_draws)
    found = []
    for name, columns in peer.tables.items():
        table = pd.DataFrame(ours.tables[name])
        for column, values in columns.items():
            gap = np.abs(table[column] - values)
            gap = gap / table["sd"] if same_prior else np.sqrt(np.mean(gap.to_numpy() ** 2))
            if not (gap <= tolerance + noise * _relative_error(table, column)).all():
                found.append(f"{name} {column} by {np.max(np.asarray(gap)):.2g}{' sd' * same_prior}")
    if peer.log_likelihood is not None:
        shortfall = peer.log_likelihood - ours.log_likelihood
        if not shortfall <= _LIKELIHOOD_ROUNDING * abs(peer.log_likelihood):
            found.append(f"log likelihood lower by {shortfall:.2g}")
    return found


def _relative_error(table: pd.DataFrame, column: str) -> np.ndarray | float:
    error = _RELATIVE_ERRORS.get(column, 1.0)
    if column not in ("lower", "upper"):
        return error
    # A tail that reaches further than a normal's is thinner, and its quantile less sure.
    reach = np.abs(table[column] - table["median"]) / (1.96 * table["sd"])
    return error * np.maximum(reach, 1) ** 2
