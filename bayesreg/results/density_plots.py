"""What the plots of densities show: one parameter's curves, or two parameters' contours."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.errors import ImproperError
from bayesreg.inference.diagnostics import SEED
from bayesreg.report import plots
from bayesreg.results.labels import position
from bayesreg.results.protocol import Fit
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Floats, Ints, floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes


#: A plot whose data are chosen, and the number of labelled rows for which it needs room.
Drawing = tuple[Callable[["Axes"], None], int]
Names = Hashable | Sequence[Hashable] | None

_MOST_CURVES = 6
_CELLS = 120
_REACH = 25  # of the smoothing window, in cells


def chosen_rows(results: Fit, rows: Names, default: Table) -> tuple[Table, Ints]:
    """Return the table, of parameters or else of groups, that has the ``rows`` named, and their positions."""
    if rows is None:
        return default, np.arange(len(default))
    names = list(rows) if isinstance(rows, list | pd.Index | np.ndarray) else [rows]
    if not names:
        raise ValueError("rows must name at least one parameter or group.")
    groups = results.display().groups
    table = results.parameters if groups is None or names[0] in results.parameters.index else groups
    if names[0] not in table.index:  # suggest the nearest of both kinds
        position(
            pd.Index([*results.parameters.index[:1_000], *table.index[:1_000]], tupleize_cols=False), names[0]
        )
    return table, np.array([position(table.index, name) for name in names])


def _at(table: Table, row: int, method: str, x: Floats) -> Floats:
    return floats(getattr(table.marginals.take(np.full(len(x), row)), method)(x))


def _approximation(results: Fit) -> Table | None:
    with contextlib.suppress(ImproperError):
        return results.normal_approximation() if results.nobs else None
    return None


def _prior_density(results: Fit, table: Table, row: int, x: Floats) -> Floats | None:
    """Return a row's prior density; None if it is improper, or was estimated."""
    with contextlib.suppress(ValueError):
        name = table.index[row]
        if table is results.parameters and (prior := results.display().priors.get(name)):
            lower, upper = prior.support
            density = np.exp(prior.log_density(x) - prior.log_positive_mass())
            return np.where((lower <= x) & (x <= upper), density, 0.0)
        alone = results.widened(1.0).prior_only()  # with its defaults spelt out
        if table is results.parameters and name in alone.index:
            return _at(alone, position(alone.index, name), "pdf", x)
        if table is results.display().groups:
            new = alone.new_group
            return _at(new, position(new.index, name[-1]) if len(new) > 1 else 0, "pdf", x)
    return None


def _points(table: Table, row: int, count: int) -> Floats:
    """Return the centres of cells that show a row's bulk, however heavy its tails, within its support."""
    levels = np.r_[0, 0.001, np.linspace(0.1, 0.9, 9), 0.999, 1]
    quantiles = table.marginals.take(np.array([row])).quantile(levels[None])[0]
    if not (np.diff(quantiles[1:-1]) > 0).all():
        raise ValueError(f'{table.index[row]!r} has mass on single values, so no density. Try "forest".')
    least, low, first, *_, last, high, most = quantiles
    low, high = max(low, first - 2 * (last - first)), min(high, last + 2 * (last - first))
    low, high = max(low - (high - low) / 8, least), min(high + (high - low) / 8, most)
    return floats(low + (high - low) * (np.arange(count) + 0.5) / count)


def posterior(results: Fit, *, rows: Names = None) -> Drawing:
    """Choose densities, each with its prior and its normal approximation where those exist."""
    table, chosen = chosen_rows(results, rows, results.parameters)
    if rows is None and (results.display().groups is not results.parameters or len(chosen) > _MOST_CURVES):
        chosen = chosen[:1]  # parameters have units of their own
    if len(chosen) > _MOST_CURVES:
        raise ValueError(f"More than {_MOST_CURVES} densities cannot be told apart. Try a forest plot.")
    normal, curves = _approximation(results) if table is results.parameters else None, {}
    for row in chosen.tolist():
        x, name = _points(table, row, 300), table.index[row]
        heights = {"posterior": _at(table, row, "pdf", x)}
        prior = _prior_density(results, table, row, x) if results.nobs else None
        if prior is not None and prior.max() > 1e-4 * np.median(heights["posterior"]):
            heights["prior"] = prior
        if normal is not None and name in normal.index:
            heights["normal approximation"] = _at(normal, position(normal.index, name), "pdf", x)
        curves[name] = x, heights
    return partial(plots.densities, curves=curves), 0


def _smoothed(shown: Floats, effective_draws: float) -> Floats:
    """Return y-by-x masses from draws' cell positions, smoothed along their own axes to keep a ridge thin."""
    repeats = max(len(shown) / effective_draws, 1)
    width = (len(shown) / repeats) ** (-1 / 6)
    # Smoothing spreads the draws, so they are drawn in by as much, unless they lie against a bound.
    free = np.mean((shown < 1) | (shown > _CELLS - 2), axis=0) < 1e-3
    shown = shown + (shown.mean(axis=0) - shown) * free * (1 - 1 / np.hypot(1, width + 0.08))
    cells = np.rint(shown).astype(np.intp) @ [1, _CELLS]
    counts = floats(np.bincount(cells, minlength=_CELLS**2)).reshape(_CELLS, _CELLS)
    offsets = np.stack(np.meshgrid(*[np.arange(-_REACH, _REACH + 1)] * 2), axis=-1)
    distance = np.sum(offsets @ np.linalg.inv(np.cov(shown.T) + 10 * np.eye(2)) * offsets, axis=-1)

    def smoothed(width: float) -> Floats:
        """Divide by the part of the window that is on the plot, which keeps the density up at a bound."""
        size = (2 * _CELLS,) * 2
        window = np.fft.rfft2(np.exp(-0.5 * distance / width**2), size)
        convolved = np.fft.irfft2(np.fft.rfft2([counts, np.ones_like(counts)], size) * window)
        total, cover = convolved[:, _REACH : _REACH + _CELLS, _REACH : _REACH + _CELLS]
        return floats(np.maximum(total / cover, 0))

    # Where draws are few, a wider window steadies the contours.
    sharp, broad = smoothed(width), smoothed(width + 0.13)
    return floats(broad + (sharp - broad) * broad / (broad + 20 * repeats))


def _contours(results: Fit, table: Table, pair: Ints, normal: Table | None) -> Drawing:
    names, (x, y) = table.index[pair].tolist(), (_points(table, row, _CELLS) for row in pair.tolist())
    points = np.stack(np.meshgrid(x, y), axis=-1)
    draws = table.joint.sample(300_000, np.random.default_rng(SEED), pair)
    cells = (draws - points[0, 0]) / (points[1, 1] - points[0, 0])
    shown = cells[((cells > -0.5) & (cells < _CELLS - 0.5)).all(axis=1)]
    log_density = results.display().log_density if table is results.parameters and len(table) == 2 else None
    exact = log_density(points.reshape(-1, 2)[:, np.argsort(pair)]) if log_density else None
    mass = (
        _smoothed(shown, table.joint.effective_draws)
        if exact is None
        else special.softmax(exact).reshape(_CELLS, _CELLS)
    )
    mass *= len(shown) / len(draws) / mass.sum()
    ordered = np.sort(mass, axis=None)[::-1]
    at = np.searchsorted(np.cumsum(ordered), plots.CONTOURS)
    surfaces = {"posterior": (mass, ordered[at[at < len(ordered)]])}
    if normal is not None and all(name in normal.index for name in names):
        at = np.array([position(normal.index, name) for name in names])
        covariance = _pair_covariance(normal, at)
        if np.linalg.det(covariance) > 1e-12 * np.diag(covariance).prod():
            offsets = points - normal.params.to_numpy()[at]
            distance = np.sum(offsets @ np.linalg.inv(covariance) * offsets, axis=-1)
            surfaces["normal approximation"] = distance, -2 * np.log1p(-plots.CONTOURS)
    return partial(plots.contours, x=x, y=y, surfaces=surfaces, names=names), 0


def _pair_covariance(normal: Table, pair: Ints) -> Floats:
    if len(normal) <= 1_000:
        return floats(normal.cov_params().to_numpy()[np.ix_(pair, pair)])
    return floats(np.cov(normal.joint.sample(100_000, np.random.default_rng(SEED), pair).T))


def joint(results: Fit, *, rows: Names = None) -> Drawing:
    """Choose two rows' contours, with those of the normal approximation."""
    table, pair = chosen_rows(results, rows, results.parameters)
    if len(set(pair := pair[:2] if rows is None else pair)) != 2 or len(pair) != 2:
        raise ValueError('A joint plot needs two parameters or two groups. For one, use "posterior".')
    return _contours(results, table, pair, _approximation(results) if table is results.parameters else None)


def hyperposterior(results: Fit) -> Drawing:
    """Choose the posterior of the population's centre and spread, or the table of a discrete one."""
    display = results.display()
    if display.hyperposterior is not None:
        return partial(plots.heat_map, table=display.hyperposterior), 0
    groups = display.groups
    if groups is None or groups is results.parameters or not len(groups):
        raise ValueError(
            'This fit learns no population of groups, so it has no hyperparameters. Try "posterior".'
        )
    if len(results.parameters) == 1:
        return posterior(results)
    return _contours(results, results.parameters, np.array([0, display.spread or 1]), None)
