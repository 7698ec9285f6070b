"""A regression's fitted rows, as a plot of its curves takes them."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from bayesreg.regression.encoding import Encoding
from bayesreg.regression.fitted import FittedRows
from bayesreg.report.quantity import Quantity
from bayesreg.results.protocol import Cases


def cases(encoding: Encoding, fitted: FittedRows) -> Cases:
    """Return the rows' covariates and labels, with their outcomes for each trial or unit of exposure."""
    family, size, rows = encoding.reader.family, fitted.units.rows.size, fitted.rows
    effects, times = dict[Hashable, list[str]](), walked(encoding)
    for term in encoding.terms:
        if term.labels.nlevels == 1:
            effects.setdefault(term.labels.name, []).extend(term.effects)
    covariates = [name for name in encoding.needed(encoding.effect_names) if name not in times]
    columns = {
        name: rows.column(name).array
        for name in (*covariates, *encoding.encoder.columns, *encoding.term_columns)
    }
    return Cases(
        pd.DataFrame(columns, index=rows.index),
        fitted.known.to_numpy() / np.where(size > 0, size, np.nan),
        size,
        Quantity(family.quantity(encoding.formula.outcome)),
        encoding.formula,
        list(dict.fromkeys([*encoding.encoder.columns, *covariates])),
        list(encoding.encoder.levels),
        effects,
        times,
        family.discrete,
    )


def walked(encoding: Encoding) -> list[Hashable]:
    """Return the columns of times: those whose values a term needs, and is also labelled by."""
    return [term.labels.name for term in encoding.terms if list(term.needed) == list(term.labels.names)]
