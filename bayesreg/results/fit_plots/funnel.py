"""What a funnel shows: limits from chance alone (Spiegelhalter 2005), and limits that allow for spread."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.distributions.families import Family, Normal, Student
from bayesreg.distributions.mixture import Mixture
from bayesreg.distributions.transformed import Elementwise
from bayesreg.report.plots.axes import Drawing
from bayesreg.report.plots.funnel import LEVELS, Funnel
from bayesreg.report.plots.funnel import funnel as draw_funnel
from bayesreg.results.protocol import Fit, Sampling
from bayesreg.results.table import Table
from bayesreg.results.table_plots.view import View
from bayesreg_kernels.arrays import Floats, Ints, floats

_SIZES = 60
_ERRORS = Sampling("Standard error", lambda se, truth: Normal(truth, se))


def raw_estimates(table: Table | None, kind: str) -> pd.DataFrame:
    """Return the groups' raw estimates and sizes, with their positions as ``row``; empty groups have none."""
    if table is None or not np.isfinite(table.extras.get("raw", np.nan)).any():
        raise ValueError(
            f'A {kind} plot needs groups with raw estimates, and this fit has none. Try "forest".'
        )
    frame = pd.DataFrame({**table.extras, "row": np.arange(len(table))}, index=table.index)
    return frame[np.isfinite(frame["raw"].to_numpy())]


def _mixed(sampling: Sampling, sizes: Floats, truths: Floats, weights: Floats) -> Mixture:
    """Return the distribution of the outcome at each size, averaged over the true values."""

    def components(rows: Ints) -> Family:
        return sampling.given(*np.broadcast_arrays(sizes[rows, None], truths))

    return Mixture(weights, components, np.arange(len(sizes)))


def _limits(sampling: Sampling, sizes: Floats, truths: Floats, weights: Floats) -> Floats:
    """Return the levels-by-sizes limits of the raw estimate.

    For a count they are r + 1/2 - (F(r) - p) / P(r), where r is its p quantile. That is a curve in place of
    a sawtooth, and a count lies outside it just when its mid-P value is below the level.
    """
    outcomes = _mixed(sampling, sizes := sizes / sampling.unit, truths, weights)
    limits = outcomes.quantile(LEVELS[None]).T
    if not outcomes.discrete:
        return limits
    steps = [
        (outcomes.cdf(count) - level) / outcomes.pdf(count)
        for count, level in zip(limits, LEVELS, strict=True)
    ]
    return floats(np.clip(limits + 0.5 - steps, *outcomes.quantile(floats([[0, 1]])).T) / sizes)


def _population(new_group: Table, count: int) -> tuple[Floats, Floats]:
    """Return points and weights that stand for a new group's true value, far into its tails."""
    levels = special.ndtr(np.linspace(-5.5, 5.5, count))
    edges = new_group.marginals.quantile(levels[None])[0]
    # A value that has mass of its own is an edge many times over, and keeps that mass.
    return (edges[1:] + edges[:-1]) / 2, np.diff(levels) / (levels[-1] - levels[0])


def funnel(results: Fit, view: View) -> Drawing:
    """Prepare the raw estimates, and limits about the ``reference`` or else the overall value."""
    display = results.display()
    try:
        groups: Table | None = results.groups
    except ValueError:
        groups = None
    frame = raw_estimates(groups, "funnel")
    if len(results.groups) > 1 and "size" in frame and "se" not in frame and display.sampling is None:
        raise ValueError('A funnel plot needs one estimate for each group, not several. Try "caterpillar".')
    sampling, upright = display.sampling or _ERRORS, display.sampling is None
    column = "se" if upright else "n" if "n" in frame else "size"
    frame, measured = frame[np.isfinite(frame[column].to_numpy())], display.quantity.under(view.transform)
    if estimated := upright and "df" in frame:
        df = floats(frame["df"].median())
        sampling = Sampling(sampling.size, lambda se, truth: Student(truth, np.maximum(se, 1e-100), df))
    raw, size = frame["raw"].to_numpy(), frame[column].to_numpy()
    if display.adjustment and (adjustment := display.adjustment()).any():
        raw = raw - adjustment[frame["row"]]
        measured = measured.called(f"{measured.name}, adjusted for covariates")
    counts = sampling.given(np.ones(1), np.ones(1)).discrete
    if view.reference is not None:
        target = _target(view.reference, view.transform, sampling)
    elif display.centre is None and display.adjustment is None and display.quantity.null is not None:
        target = display.quantity.null  # the groups are deviations from it
    else:
        target = float(raw @ size / size.sum() if counts else results.new_group.quantile(0.5).iloc[0])
    along = _sizes(size, upright)
    one, units = (floats([target]), np.ones(1)), size / sampling.unit
    chance, spread = _limits(sampling, along, *one), None
    if display.groups is not None and display.groups is not results.parameters:
        population = _population(results.new_group, 241 if counts or estimated else 4_001)
        spread = _limits(sampling, along, *population)
        if upright:  # with no error, they are those of a new group's true value
            spread[:, 0] = results.new_group.marginals.quantile(LEVELS[None])[0]
    outcomes, at_target = np.rint(raw * units) if counts else raw, _mixed(sampling, units, *one)
    half = at_target.pdf(outcomes) / 2 if counts else 0.0
    surprise = np.minimum(at_target.cdf(outcomes) - half, at_target.sf(outcomes) + half)
    units_shown = frame.index, view.shown(raw), size, surprise, float(view.shown(one[0])[0])
    limits = along, view.shown(chance), None if spread is None else view.shown(spread)
    shown = Funnel(*units_shown, *limits, measured.called(view.quantity), sampling.size, upright)
    return partial(draw_funnel, shown=shown)


def _target(reference: float, transform: Elementwise | None, sampling: Sampling) -> float:
    """Return a target, which is given on the scale shown, on the scale fitted."""
    if transform is not None and transform is not np.exp:
        raise ValueError("A funnel takes a reference with transform=np.exp, or with no transform.")
    target = float(reference if transform is None else np.log(reference))
    if not (np.isfinite(target) and sampling.given(np.ones(1), floats([target])).moments()[1][0] > 0):
        raise ValueError(f"reference={reference!r} is not a value that a group could have and vary about.")
    return target


def _sizes(size: Floats, upright: bool) -> Floats:
    """Return where to compute limits: from a standard error of 0, or over sizes that are whole if all are."""
    if upright:
        return floats(np.union1d(np.linspace(0, 1.05 * size.max() or 1, _SIZES), [size.min(), size.max()]))
    along = np.geomspace(size.min() / 1.1, size.max() * 1.05, _SIZES)
    return floats(np.unique(np.fmax(along.round(), 1)) if (size % 1 == 0).all() else along)
