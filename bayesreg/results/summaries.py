"""What a fit's summary holds: its facts, estimates, priors and notes."""

import contextlib
import math

import numpy as np

from bayesreg.errors import ImproperError
from bayesreg.report.summary import Section, Summary, facts_section
from bayesreg.results.protocol import Fit
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Floats, Ints


def summary(results: Fit, alpha: float, max_rows: int | None, digits: int | None) -> Summary:
    """Return the answer of `Table.summary`, for a fit."""
    description, ledger, diagnostics = results.description(), results.statistics.ledger, results.diagnostics
    facts = {"Dep. Variable": description.outcome, "No. Observations": f"{results.nobs:,}"}
    facts |= {**description.facts, "Method": diagnostics.method, "Accuracy": diagnostics.accuracy}
    with contextlib.suppress(ImproperError):
        if results.nobs and description.with_evidence:
            value, error = results.log_evidence + 0.0, diagnostics.evidence_error
            facts["Log evidence"] = f"{value:.2f} +/- {error:.2g}" if error > 5e-4 else f"{value:.3f}"
    notes = [*description.notes, *filter(None, [diagnostics.checks, diagnostics.shortfall])]
    for count, reason in ((ledger.empty, "empty in every column"), (ledger.dropped, "with missing values")):
        if count:
            notes.append(f"Left out: {count:,} {'row' if count == 1 else 'rows'} {reason}.")
    display, parameters, tables = results.display(), results.parameters, [facts_section(facts)]
    if display.variance_components is not None and len(display.variance_components[0]):
        tables += _fixed_and_random(parameters, alpha, digits, *display.variance_components)
    elif display.groups is not parameters:
        tables.append(parameters.section(alpha, None, digits))
    if groups := display.groups:
        tables.append(groups.section(alpha, max_rows, digits))
        if max_rows is not None and len(groups) > max_rows:
            notes.append(
                f"{max_rows} of {len(groups):,} rows are shown; groups.summary_frame() has them all."
            )
    title = f"{type(results.model).__name__} Results"
    return Summary(title, tables, {"Priors": description.priors, "Notes": notes})


def _fixed_and_random(
    parameters: Table, alpha: float, digits: int | None, random: Ints, levels: Floats
) -> list[Section]:
    """Format the coefficients, and then the sds and correlations beside their numbers of levels."""
    exact = math.isinf(parameters.effective_draws)
    fixed, spreads = (parameters.take(rows) for rows in (np.arange(random[0]), random))
    counts = [f"{count:,.0f}" for count in levels] + [""] * (len(random) - len(levels))
    spreads.extras = {"levels": np.array(counts, dtype=object)}
    return [
        table.section(alpha, None, digits, exact).titled(title)
        for title, table in (("Fixed effects", fixed), ("Random effects", spreads))
    ]
