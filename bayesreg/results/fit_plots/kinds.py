"""The kinds of plot that a fit has."""

import contextlib
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.errors import ImproperError, suggestion
from bayesreg.inference.diagnostics import SEED
from bayesreg.report.plots import densities, league, residuals
from bayesreg.report.plots.axes import COLOURS, Axes, Drawing
from bayesreg.results.checks import Expectations, ordered_residuals
from bayesreg.results.fit_plots.curves import curve
from bayesreg.results.fit_plots.forest import forest, pooled, shown_table
from bayesreg.results.fit_plots.funnel import funnel, raw_estimates
from bayesreg.results.labels import position
from bayesreg.results.protocol import Fit, Outcomes, need_data
from bayesreg.results.table import Table
from bayesreg.results.table_plots import kinds as tables
from bayesreg.results.table_plots.densities import contours, density
from bayesreg.results.table_plots.view import ON_A_SCALE, Kind, View, draw, given_options
from bayesreg_kernels.arrays import Floats, floats

_MOST_STUDIES = 100


def _approximation(results: Fit) -> Table | None:
    with contextlib.suppress(ImproperError):
        return results.normal_approximation() if results.nobs else None
    return None


def _prior_density(results: Fit, of_parameter: bool, name: Any, x: Floats) -> Floats | None:
    """Return a parameter's or a group's prior density; None if it is improper, or was estimated."""
    display = results.display()
    with contextlib.suppress(ValueError):
        if of_parameter and (prior := display.priors.get(name)):
            lower, upper = prior.support
            heights = np.exp(prior.log_density(x) - prior.log_positive_mass())
            return np.where((lower <= x) & (x <= upper), heights, 0.0)
        alone = results.widened(1.0).prior_only()  # with its defaults spelt out
        if of_parameter and name in alone.index:
            return density(alone, position(alone.index, name), x)
        if not of_parameter or display.groups is results.parameters:
            new = alone.new_group
            return density(new, position(new.index, name[-1]) if len(new) > 1 else 0, x)
    return None


def _posterior(results: Fit, view: View) -> Drawing:
    """Prepare densities, each with its prior and its normal approximation where those exist."""
    display, (table, of_parameters) = results.display(), shown_table(results, view, groups_first=False)
    alike = display.alike or display.groups is results.parameters
    if view.rows is None and not (alike and len(table) <= len(COLOURS)):
        view = replace(view, rows=table.index[:1].tolist())  # parameters have units of their own
    normal = _approximation(results) if of_parameters else None

    def beside(name: Hashable, x: Floats, heights: Floats) -> dict[str, Floats]:
        prior = _prior_density(results, of_parameters, name, x) if results.nobs else None
        found = {"prior": prior} if prior is not None and prior.max() > 1e-4 * np.median(heights) else {}
        if normal is not None and name in normal.index:
            copies = np.full(len(x), position(normal.index, name))
            found["normal approximation"] = normal.marginals.take(copies).pdf(x)
        return found

    return tables.posterior(table, view, beside)


def _joint(results: Fit, view: View) -> Drawing:
    table, of_parameters = shown_table(results, view, groups_first=False)
    if not of_parameters:
        return tables.joint(table, view)
    exact = results.display().log_density if len(table) == 2 else None
    return tables.joint(table, view, _approximation(results), exact)


def _hyperposterior(results: Fit, view: View) -> Drawing:
    """Prepare the posterior of the population's centre and spread, or the table of a discrete one."""
    display, parameters = results.display(), results.parameters
    if display.hyperposterior is not None:
        return partial(densities.heat_map, table=display.hyperposterior)
    if display.spread is None and shown_table(results, view)[1]:
        raise ValueError(
            'This fit learns no population of groups, so it has no hyperparameters. Try "posterior".'
        )
    if len(parameters) == 1:
        return _posterior(results, view)
    exact = display.log_density if len(parameters) == 2 else None
    return contours(parameters, np.array([0, display.spread or 1]), None, exact, view.label)


def _caterpillar(results: Fit, view: View) -> Drawing:
    table, of_parameters = shown_table(results, view)
    centre = None if of_parameters else pooled(results)
    return tables.caterpillar(
        table, view, view.intervals(centre)[0, 1] if centre and len(centre) == 1 else None
    )


def _histogram(results: Fit, view: View) -> Drawing:
    raw_estimates(results.display().groups, "histogram")
    return tables.histogram(shown_table(results, view)[0], view)


def _shrinkage(results: Fit, view: View) -> Drawing:
    frame, groups = raw_estimates(results.display().groups, "shrinkage"), results.groups
    names, rows = tables.categories(groups), frame["row"].to_numpy()
    frame = frame.assign(mean=groups.params.to_numpy()[rows], category=rows % max(len(names), 1))
    name = view.measured(results.display().quantity).name
    return partial(league.shrinkage, frame=frame, quantity=name, categories=names)


def _residuals(results: Fit, view: View) -> Drawing:
    """Prepare (observed - expected) / sd, for the rows if they were kept and otherwise for the groups."""
    need_data(results, "A plot of residuals")
    within, cases = results.rows_within(), results.display().cases
    outcomes = within if isinstance(within, Outcomes) else results.outcomes()
    if isinstance(within, Outcomes) and 2 * len(within.observed) < results.nobs:
        # Rows that are their groups' only ones are not among them, and here those are most.
        with contextlib.suppress(ImproperError):
            outcomes = max(within, results.outcomes(), key=lambda units: len(units.observed))
    expected, labels = Expectations.of(outcomes, np.random.default_rng(SEED)), outcomes.observed.index
    along, name = expected.mean, f"Expected {results.description().outcome}"
    if (x := view.x) is not None:
        frame = cases().frame if cases else pd.DataFrame()
        if x not in (numeric := frame.select_dtypes("number").columns):
            raise ValueError(f"x={x!r} is not a numeric column of the formula. {suggestion(x, numeric)}")
        along, name = _values_for(frame[x], frame, labels, outcomes.unit), str(x)
    elif np.ptp(along) <= 1e-9 * np.abs(along).max():
        along, name = expected.sd, "Predictive standard deviation"
    (usable,) = np.nonzero((expected.sd > 0) & np.isfinite(expected.sd))
    if not len(usable):
        raise ValueError(
            'No outcome has a finite, positive predictive sd to scale its residual. Try "forest".'
        )
    along, gaps, sd = along[usable], (floats(outcomes.observed) - expected.mean)[usable], expected.sd[usable]
    if not expected.binary:
        names = name, "Standardised residual"
        return partial(residuals.residuals, x=along, values=gaps / sd, labels=labels[usable], names=names)
    # One trial's residual takes two values, so those of like rows are summed (Gelman and Hill 2007).
    edges = np.quantile(along, np.linspace(0, 1, int(np.clip(np.sqrt(len(along)), 2, 60)) + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, along), return_inverse=True)[1]
    total, gap, variance = (np.bincount(bins, values) for values in (along, gaps, sd**2))
    names = name, "Standardised residual of a bin of rows"
    along, values = total / np.bincount(bins), gap / np.sqrt(variance)
    return partial(residuals.residuals, x=along, values=values, labels=None, names=names)


def _values_for(column: pd.Series, frame: pd.DataFrame, labels: pd.Index, unit: str) -> Floats:
    """Return a column's value for each unit: a row's own, or a group's mean."""
    keys = [name for name in labels.names if name in frame.columns] if unit == "group" else []
    values = column.groupby([frame[name] for name in keys], observed=True).mean() if keys else column
    return floats(values if values.index.equals(labels) else values.reindex(labels))


def _check(results: Fit, _: View) -> Drawing:
    need_data(results, "A predictive check")
    observed, replicated = ordered_residuals(results.outcomes())
    return partial(residuals.ordered, observed=observed, replicated=replicated)


_CURVE = Kind(curve, ["x", "by", "at", "over", *ON_A_SCALE, "alpha"])
_KINDS = {
    "posterior": Kind(_posterior, ON_A_SCALE),
    "joint": Kind(_joint, ["rows", "label"]),
    "hyperposterior": Kind(_hyperposterior, ["label"]),
    "forest": Kind(forest, [*ON_A_SCALE, "alpha", "order", "by"]),
    "caterpillar": Kind(_caterpillar, [*ON_A_SCALE, "alpha"]),
    "histogram": Kind(_histogram, ["quantity"]),
    "shrinkage": Kind(_shrinkage, ["quantity"]),
    "funnel": Kind(funnel, ["reference", "transform", "quantity"]),
    "curve": _CURVE,
    "dose-response": _CURVE,
    "residuals": Kind(_residuals, ["x"]),
    "check": Kind(_check),
}


def _default_kind(results: Fit, given: Mapping[str, Any]) -> str:
    """Return the plot that the options or the field call for, or else that suits the number of rows."""
    display, view = results.display(), View(given.get("rows"))
    if "x" in given:
        return "curve"
    if display.plot and view.rows is None and given.keys() <= set(_KINDS[display.plot].options):
        return display.plot
    table, of_parameters = shown_table(results, view)
    studies = display.review and not of_parameters and view.rows is None and len(table) <= _MOST_STUDIES
    return "forest" if studies or given.keys() & {"by", "order"} else tables.default_kind(table, view)


def plot(results: Fit, kind: str | None, ax: Axes | None, options: Mapping[str, Any]) -> Axes:
    """Return the answer of `Results.plot`."""
    if "dose" in (given := given_options(options)):
        given["x"] = given.pop("dose")
    return draw(_KINDS, _default_kind(results, given) if kind is None else kind, results, ax, given)
