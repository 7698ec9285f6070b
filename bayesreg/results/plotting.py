"""The plots of a fit: those of its tables, with what only the model knows, and those of its data."""

import contextlib
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.distributions.transformed import Elementwise
from bayesreg.errors import ImproperError, suggestion
from bayesreg.inference.diagnostics import SEED
from bayesreg.report.plots import densities, league, residuals
from bayesreg.report.plots.axes import COLOURS, Drawing
from bayesreg.results import table_plots
from bayesreg.results.checks import Expectations, ordered_residuals
from bayesreg.results.curve_plots import curve
from bayesreg.results.density_plots import contours, density
from bayesreg.results.forest_plots import forest, pooled, shown_table
from bayesreg.results.funnel_plots import funnel, raw_estimates
from bayesreg.results.labels import position
from bayesreg.results.protocol import Fit, Outcomes, need_data
from bayesreg.results.table import Table
from bayesreg.results.table_plots import Names
from bayesreg_kernels.arrays import Floats, floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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


def _posterior(
    results: Fit,
    *,
    rows: Names = None,
    transform: Elementwise | None = None,
    quantity: str | None = None,
    reference: float | None = None,
    label: str | None = None,
) -> Drawing:
    """Choose densities, each with its prior and its normal approximation where those exist."""
    display = results.display()
    table, of_parameters = shown_table(results, rows, groups_first=False)
    if rows is None and not (
        (display.alike or display.groups is results.parameters) and len(table) <= len(COLOURS)
    ):
        rows = table.index[:1].tolist()  # parameters have units of their own
    normal = _approximation(results) if of_parameters else None

    def beside(name: Hashable, x: Floats, heights: Floats) -> dict[str, Floats]:
        prior = _prior_density(results, of_parameters, name, x) if results.nobs else None
        found = {"prior": prior} if prior is not None and prior.max() > 1e-4 * np.median(heights) else {}
        if normal is not None and name in normal.index:
            found["normal approximation"] = density(normal, position(normal.index, name), x)
        return found

    return table_plots.posterior(
        table, beside, rows=rows, transform=transform, quantity=quantity, reference=reference, label=label
    )


def _joint(results: Fit, *, rows: Names = None, label: str | None = None) -> Drawing:
    table, of_parameters = shown_table(results, rows, groups_first=False)
    if not of_parameters:
        return table_plots.joint(table, rows=rows, label=label)
    exact = results.display().log_density if len(table) == 2 else None
    return table_plots.joint(table, _approximation(results), exact, rows=rows, label=label)


def _hyperposterior(results: Fit, *, label: str | None = None) -> Drawing:
    """Choose the posterior of the population's centre and spread, or the table of a discrete one."""
    display, parameters = results.display(), results.parameters
    if display.hyperposterior is not None:
        return partial(densities.heat_map, table=display.hyperposterior)
    if display.spread is None and shown_table(results, None)[1]:
        raise ValueError(
            'This fit learns no population of groups, so it has no hyperparameters. Try "posterior".'
        )
    if len(parameters) == 1:
        return _posterior(results, label=label)
    exact = display.log_density if len(parameters) == 2 else None
    return contours(parameters, np.array([0, display.spread or 1]), None, exact, label)


def _caterpillar(
    results: Fit,
    *,
    rows: Names = None,
    transform: Elementwise | None = None,
    quantity: str | None = None,
    reference: float | None = None,
    label: str | None = None,
    alpha: float = 0.05,
) -> Drawing:
    table, of_parameters = shown_table(results, rows)
    centre = None if of_parameters else pooled(results)
    single = centre is not None and len(centre) == 1
    return table_plots.caterpillar(
        table,
        table_plots.intervals(centre, alpha, transform)[0, 1] if centre and single else None,
        rows=rows,
        transform=transform,
        quantity=quantity,
        reference=reference,
        label=label,
        alpha=alpha,
    )


def _histogram(results: Fit, *, quantity: str | None = None) -> Drawing:
    raw_estimates(results.display().groups, "histogram")
    return table_plots.histogram(shown_table(results, None)[0], quantity=quantity)


def _shrinkage(results: Fit, *, quantity: str | None = None) -> Drawing:
    frame, groups = raw_estimates(results.display().groups, "shrinkage"), results.groups
    names, rows = table_plots.categories(groups), frame["row"].to_numpy()
    frame = frame.assign(mean=groups.params.to_numpy()[rows], category=rows % max(len(names), 1))
    name = results.display().quantity.called(quantity).name
    return partial(league.shrinkage, frame=frame, quantity=name, categories=names)


def _residuals(results: Fit, *, x: Hashable | None = None) -> Drawing:
    """Choose (observed - expected) / sd, for the rows if they were kept and otherwise for the groups."""
    need_data(results, "A plot of residuals")
    within, cases = results.rows_within(), results.display().cases
    outcomes = within if isinstance(within, Outcomes) else results.outcomes()
    if isinstance(within, Outcomes) and 2 * len(within.observed) < results.nobs:
        # Rows that are their groups' only ones are not among them, and here those are most.
        with contextlib.suppress(ImproperError):
            outcomes = max(within, results.outcomes(), key=lambda units: len(units.observed))
    expected, labels = Expectations.of(outcomes, np.random.default_rng(SEED)), outcomes.observed.index
    along, name = expected.mean, f"Expected {results.description().outcome}"
    if x is not None:
        frame = cases().frame.select_dtypes("number") if cases else pd.DataFrame()
        if x not in frame.columns:
            raise ValueError(
                f"x={x!r} is not a numeric column of the formula. {suggestion(x, frame.columns)}"
            )
        along, name = _values_for(frame[x], cases().frame if cases else frame, labels, outcomes.unit), str(x)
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
    return partial(
        residuals.residuals,
        x=total / np.bincount(bins),
        values=gap / np.sqrt(variance),
        labels=None,
        names=names,
    )


def _values_for(column: "pd.Series[Any]", frame: pd.DataFrame, labels: "pd.Index[Any]", unit: str) -> Floats:
    """Return a column's value for each unit: a row's own, or a group's mean."""
    keys = [name for name in labels.names if name in frame.columns] if unit == "group" else []
    values = column.groupby([frame[name] for name in keys], observed=True).mean() if keys else column
    return floats(values if values.index.equals(labels) else values.reindex(labels))


def _check(results: Fit) -> Drawing:
    need_data(results, "A predictive check")
    observed, replicated = ordered_residuals(results.outcomes())
    return partial(residuals.ordered, observed=observed, replicated=replicated)


_KINDS: dict[str, Callable[..., Drawing]] = {
    "posterior": _posterior,
    "joint": _joint,
    "hyperposterior": _hyperposterior,
    "forest": forest,
    "caterpillar": _caterpillar,
    "histogram": _histogram,
    "shrinkage": _shrinkage,
    "funnel": funnel,
    "curve": curve,
    "dose-response": curve,
    "residuals": _residuals,
    "check": _check,
}


def _default_kind(results: Fit, options: Mapping[str, Any]) -> str:
    """Return the plot that the options or the field call for, or else that suits the number of rows."""
    display, rows = results.display(), options.get("rows")
    if options.get("x") is not None:
        return "curve"
    given = {name for name, value in options.items() if value is not None}
    if display.plot and rows is None and given <= set(_KINDS[display.plot].__kwdefaults__ or ()):
        return display.plot
    table, of_parameters = shown_table(results, rows)
    studies = display.review is not None and not of_parameters and rows is None
    asked = bool(given & {"by", "order"})
    return (
        "forest"
        if asked or (studies and len(table) <= _MOST_STUDIES)
        else table_plots.default_kind(table, rows)
    )


def plot(results: Fit, kind: str | None, ax: "Axes | None", options: dict[str, Any]) -> "Axes":
    """Return the answer of `Results.plot`."""
    if (dose := options.pop("dose", None)) is not None:
        options["x"] = dose
    return table_plots.draw(
        _KINDS, _default_kind(results, options) if kind is None else kind, results, ax, options
    )
