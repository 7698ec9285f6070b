"""What a plot of a regression's curve shows."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.regression.variables import along
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Floats, floats

_MOST_DOSES = 24
_DOSES_DRAWN = 101


def curve(
    predict: Callable[[pd.DataFrame], Table],
    dose: Hashable,
    held: Mapping[Hashable, Any],
    doses: Floats,
    outcome: Floats,
    size: Floats,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the predictions along a covariate with the others ``held``, and the data beside them."""
    drawn = doses_to_draw(doses[size > 0])
    table = predict(along(dose, drawn, held).set_axis(pd.Index(drawn, name=dose)))
    return table.summary_frame(), observed_rates(dose, doses, outcome, size)


def doses_to_draw(doses: Floats) -> Floats:
    """Return doses that lie close on a linear axis, on a logarithmic one, and where the data crowd."""
    least, most = doses.min(), doses.max()
    among_data = np.quantile(np.unique(doses), np.linspace(0, 1, 2 * _DOSES_DRAWN))
    spaced = np.geomspace(least, most, _DOSES_DRAWN) if least > 0 else among_data
    return floats(np.union1d(np.linspace(least, most, _DOSES_DRAWN), spaced))


def observed_rates(dose: Hashable, doses: Floats, successes: Floats, trials: Floats) -> pd.DataFrame:
    """Return the ``raw`` rate and the ``size`` at each dose, or where they are many, in bins of like size."""
    distinct, bins = np.unique(doses, return_inverse=True)
    if len(distinct) > _MOST_DOSES:
        bins = np.searchsorted(np.quantile(doses, np.linspace(0, 1, _MOST_DOSES // 2 + 1)[1:-1]), doses)
    sums = floats([np.bincount(bins, values) for values in (trials, successes, trials * doses)])
    size, events, total = sums[:, sums[0] > 0]
    return pd.DataFrame({"raw": events / size, "size": size}, index=pd.Index(total / size, name=dose))
