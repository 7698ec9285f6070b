"""The numbers behind plots of densities: a row's curve, or two rows' contours."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from numbers import Real

import numpy as np
from scipy import special

from bayesreg.inference.diagnostics import SEED
from bayesreg.report import text
from bayesreg.report.plots import densities
from bayesreg.report.plots.axes import Drawing
from bayesreg.report.plots.densities import CONTOURS, Density
from bayesreg.results.labels import position
from bayesreg.results.table_plots.view import Plotted
from bayesreg_kernels.arrays import Floats, Ints, floats

#: Takes a row's name, points and heights, and gives other curves to draw with its own.
type Beside = Callable[[Hashable, Floats, Floats], Mapping[str, Floats]]

_POINTS, _CELLS = 240, 120
_REACH = 25  # of the smoothing window, in cells
_LEVELS = np.r_[0, 0.001, np.linspace(0.1, 0.9, 9), 0.999, 1]


def density(table: Plotted, row: int, x: Floats) -> Floats:
    """Return one row's density, or its probabilities if it is a count."""
    if np.isinf(table.effective_draws):
        return floats(table.marginals.take(np.full(len(x), row)).pdf(x))
    one = table.marginals.take(np.array([row]))  # or its draws would be copied and sorted for each point
    return floats([one.pdf(point)[0] for point in x[:, None]])


def _quantiles(table: Plotted, row: int) -> Floats:
    return floats(table.marginals.take(np.array([row])).quantile(_LEVELS[None])[0])


def has_density(table: Plotted, row: int) -> bool:
    """Tell whether a row can be drawn as a curve: it is a count, or has little mass on any one value."""
    quantiles = _quantiles(table, row)[1:-1]
    return bool(np.isfinite(quantiles).all() and (table.marginals.discrete or (np.diff(quantiles) > 0).all()))


def _points(table: Plotted, row: int, count: int) -> Floats:
    """Return the centres of cells that show a row's bulk, however heavy its tails, within its support."""
    if not has_density(table, row):
        raise ValueError(f'{table.index[row]!r} has mass on single values, so no density. Try "forest".')
    least, low, first, *_, last, high, most = _quantiles(table, row)
    if table.marginals.discrete:
        return floats(np.unique(np.linspace(low, high, count).round()))
    low, high = max(low, first - 2 * (last - first)), min(high, last + 2 * (last - first))
    low, high = max(low - (high - low) / 8, least), min(high + (high - low) / 8, most)
    return floats(low + (high - low) * (np.arange(count) + 0.5) / count)


def curves(table: Plotted, label: str | None, beside: Beside | None) -> list[Density]:
    """Return each row's curve."""
    found = []
    for row, name in enumerate(table.index):
        heights = density(table, row, x := _points(table, row, _POINTS))
        called = text.label(name)
        if isinstance(name, Real) and table.index.name is not None:
            called = f"{text.label(table.index.name)} = {called}"
        if label is not None:
            called = label if len(table.index) == 1 else f"{label}: {called}"
        found.append(Density(called, x, heights, beside(name, x, heights) if beside else {}))
    return found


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


def contours(
    table: Plotted,
    pair: Ints,
    normal: Plotted | None,
    log_density: Callable[[Floats], Floats] | None,
    label: str | None,
) -> Drawing:
    """Choose two rows' contours: from the ``log_density`` of a table of two, and otherwise from draws."""
    if table.marginals.discrete:
        raise ValueError('Counts have no contours. Try "posterior".')
    names, (x, y) = table.index[pair].tolist(), (_points(table, row, _CELLS) for row in pair.tolist())
    points = np.stack(np.meshgrid(x, y), axis=-1)
    draws = table.joint.sample(300_000, np.random.default_rng(SEED), pair)
    cells = (draws - points[0, 0]) / (points[1, 1] - points[0, 0])
    shown = cells[((cells > -0.5) & (cells < _CELLS - 0.5)).all(axis=1)]
    if log_density is None:
        mass = _smoothed(shown, table.joint.effective_draws)
    else:
        mass = special.softmax(log_density(points.reshape(-1, 2)[:, np.argsort(pair)])).reshape(
            _CELLS, _CELLS
        )
    mass *= len(shown) / len(draws) / mass.sum()
    ordered = np.sort(mass, axis=None)[::-1]
    at = np.searchsorted(np.cumsum(ordered), CONTOURS)
    surfaces = {"posterior": (mass, ordered[at[at < len(ordered)]])}
    if normal is not None and all(name in normal.index for name in names):
        at = np.array([position(normal.index, name) for name in names])
        covariance = _pair_covariance(normal, at)
        if np.linalg.det(covariance) > 1e-12 * np.diag(covariance).prod():
            offsets = points - normal.marginals.take(at).moments()[0]
            distance = np.sum(offsets @ np.linalg.inv(covariance) * offsets, axis=-1)
            surfaces["normal approximation"] = distance, -2 * np.log1p(-CONTOURS)
    return partial(densities.contours, x=x, y=y, surfaces=surfaces, names=names, label=label)


def _pair_covariance(normal: Plotted, pair: Ints) -> Floats:
    if len(normal.index) <= 1_000 and (covariance := normal.joint.covariance()) is not None:
        return floats(covariance[np.ix_(pair, pair)])
    return floats(np.cov(normal.joint.sample(100_000, np.random.default_rng(SEED), pair).T))
