"""A normal hierarchy's fitted rows, as a plot of its curves takes them."""

import numpy as np

from bayesreg.data.formulas import parse
from bayesreg.data.groups import key_columns
from bayesreg.data.new_rows import term_name
from bayesreg.errors import DataError
from bayesreg.normal.measurements import Measurements
from bayesreg.report.quantity import Quantity
from bayesreg.results.protocol import Cases


def cases(statistics: Measurements, response: Quantity) -> Cases:
    """Return the rows' covariates and labels, with their outcomes and precisions."""
    if statistics.kept is None or statistics.encoder is None or not statistics.ledger.used:
        raise DataError("This plot needs the fitted rows, and none were kept. Fit a table in memory.")
    frame, encoder, rows = statistics.kept.frame(), statistics.encoder, statistics.row_by_row()[0]
    columns = statistics.columns
    # An exact estimate is drawn as large as the most precise of the others.
    variance = np.maximum(rows.variance, rows.variance[rows.variance > 0].min(initial=np.inf))
    effects = {key_columns(key)[0]: [term_name(key)] for key in columns.keys if len(key_columns(key)) == 1}
    formula = parse(columns.formula, frame)
    return Cases(
        frame, rows.outcomes, 1 / variance, response, formula, encoder.columns, list(encoder.levels), effects
    )
