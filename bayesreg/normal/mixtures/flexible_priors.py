"""The point-normal, scale-mixture and nonparametric priors of normal means, by maximum likelihood.

Each is a mixture of normals: an array of the components' weights, means and sds.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesreg.normal.mixtures.weights import Sample, evaluate, fit_weights
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.normal_means import densities

#: The most candidate atoms of the nonparametric prior, and the most sds of a scale mixture.
MOST_ATOMS, MOST_SCALES = 600, 100
IMAGINED_NULLS = 9.0
_FIRST_ATOMS = 100
_FINEST = 4  # at best, 2**4 lattice points to a standard error
_AFFORDABLE_CELLS = 250_000_000


class Fitted(NamedTuple):
    """A prior, its log likelihood, and the most that other weights of its candidate components could add."""

    prior: Floats
    log_likelihood: float
    gap: float


def _with_best_weights(sample: Sample, means: Floats, sds: Floats) -> Fitted:
    best = fit_weights(sample, means, sds)
    return Fitted(floats([best.weights, means, sds])[:, best.weights > 0], best[1], best.gap(sample.size))


def _scales(sample: Sample) -> Floats:
    """Return sds a factor of sqrt(2) apart, from a tenth of the least error to twice the largest effect."""
    least = math.sqrt(sample.variance.min()) / 10
    most = max(2 * math.sqrt(max((sample.y**2 - sample.variance).max(), 0)), 8 * least)
    steps = math.ceil(2 * (math.log2(most) - math.log2(least)))
    return floats(most * 2 ** np.linspace(-steps / 2, 0, min(steps + 1, MOST_SCALES)))


def scale_mixture(sample: Sample) -> Fitted:
    """Fit a point mass at 0 and zero-mean normals on a grid of sds (Stephens 2017).

    The likelihood hardly tells the point mass from narrow normals, yet false sign rates turn on it. So,
    as in that paper, a few imagined nulls settle the matter on the cautious side.
    """
    simple = point_normal(sample.binned)
    sds = np.unique(np.r_[0, _scales(sample), simple.prior[2]])
    prior, penalised, gap = _with_best_weights(replace(sample, nulls=IMAGINED_NULLS), np.zeros(len(sds)), sds)
    fitted = Fitted(prior, penalised - IMAGINED_NULLS * math.log(prior[0, 0]), gap)
    # The family includes the point-normal, so it must not fit worse.
    return max(fitted, fit(sample, simple.prior), key=lambda found: found.log_likelihood)


def npmle(sample: Sample) -> Fitted:
    """Fit point masses anywhere (Kiefer and Wolfowitz 1956), from candidates that suit each estimate.

    The candidates are 100 evenly spaced points, and around each estimate a finer lattice whose step is
    the least fraction of its standard error that their number allows.
    """
    origin, step = sample.y.min(), np.ptp(sample.y) / (_FIRST_ATOMS - 1)
    if not step:
        return _with_best_weights(sample, sample.y[:1], np.zeros(1))
    halvings = np.ceil(np.log2(step) - 0.5 * np.log2(sample.variance)) + _FINEST
    halvings, position = np.clip(halvings, 0, 44).astype(np.int8), (sample.y - origin) / step
    occupied = {
        int(level): np.unique(np.floor(position[halvings == level] * 2.0**level))
        for level in np.flatnonzero(np.bincount(halvings))
    }
    for fineness in itertools.count(_FINEST, -1):
        means, sds = _candidates(occupied, fineness)
        if len(means) <= MOST_ATOMS and (fineness <= 1 or len(means) * len(sample.y) <= _AFFORDABLE_CELLS):
            break
    return _with_best_weights(sample, origin + step * means, step * sds)


def _candidates(occupied: dict[int, Floats], fineness: int) -> tuple[Floats, Floats]:
    """Return means and sds, in first steps, with 2**fineness lattice points or more to a standard error.

    ``occupied`` has, for each number of halvings of the first step, the cells that hold estimates at the
    finest resolution. Point masses further apart than an estimate's error would drag it to the lattice,
    so there normals that overlap take their place.
    """
    atoms, normals = [np.arange(float(_FIRST_ATOMS))], []
    reach = 2 ** max(fineness - 1, 0)
    for level, cells in occupied.items():
        coarser = min(_FINEST - fineness, level)
        near = np.unique(np.floor(cells / 2**coarser))[: MOST_ATOMS + 1, None] + np.arange(
            1 - reach, reach + 1
        )
        step = 0.5 ** (level - coarser)
        if fineness >= 0 or level <= _FINEST:
            atoms.append(np.clip(near.ravel() * step, 0, _FIRST_ATOMS - 1))
        else:
            normals.append(np.column_stack([np.full(near.size, 0.6 * step), near.ravel() * step]))
    points = np.unique(np.concatenate(atoms))
    sds, means = np.vstack([np.column_stack([0 * points, points]), *normals]).T
    if normals:
        sds, means = np.unique([sds, means], axis=1)
    return means, sds


class _Slab(NamedTuple):
    """The best share for a normal of one sd, with the log likelihood and its slope in the log of the sd."""

    share: float
    log_likelihood: float
    slope: float


def _slab(sample: Sample, sd: float) -> _Slab:
    from scipy.optimize import brentq

    (spike, slab), log_factor = densities(sample.y, sample.variance, np.zeros(2), floats([0, sd]))
    excess = slab - spike

    def score(share: float) -> float:
        return float(sample.times @ (excess / ((1 - share) * spike + share * slab)))

    share = (
        0.0 if score(0.0) <= 0 else 1.0 if score(1.0) >= 0 else brentq(score, 0, 1, xtol=1e-15, maxiter=500)
    )
    mixed, total = (1 - share) * spike + share * slab, sample.variance + sd * sd
    slope = sample.times @ (slab / mixed * (sample.y**2 / total - 1) * (sd * sd / total))
    # With no share the likelihood is flat in the sd; the score then tells which sd comes nearest to one.
    nearness = min(score(0.0), 0.0) if share == 0 else 0.0
    return _Slab(share, float(sample.times @ (np.log(mixed) + log_factor)) + nearness, float(slope))


def point_normal(sample: Sample) -> Fitted:
    """Fit a point mass at 0 and one zero-mean normal, by profiling over the normal's sd."""
    sds = _scales(sample)
    heights = floats([_slab(sample.binned, sd).log_likelihood for sd in sds])
    padded = np.r_[-np.inf, heights, -np.inf]
    (peaks,) = np.nonzero((heights >= padded[:-2]) & (heights >= padded[2:]))
    fits = []
    for peak in sorted(peaks, key=lambda peak: -heights[peak])[:3]:
        sd = _climb(lambda sd: _slab(sample, sd).slope, sds[peak], sds[0] / 100, sds[-1] * 2)
        share = _slab(sample, sd).share
        prior = np.array([[1 - share, share], [0, 0], [0, sd]])
        best = evaluate(sample, *prior)
        fits.append(Fitted(prior[:, prior[0] > 0], best.log_likelihood, best.gap(sample.size)))
    return max(fits, key=lambda fit: fit.log_likelihood)


def _climb(slope: Callable[[float], float], start: float, least: float, most: float) -> float:
    """Follow a slope uphill from ``start`` to where it vanishes, or to a bound."""
    from scipy.optimize import brentq

    factor = 2**0.5 if slope(start) > 0 else 2**-0.5
    while least < start * factor < most:
        if (slope(start * factor) > 0) != (factor > 1):
            return float(brentq(slope, start, start * factor, xtol=1e-11 * start, maxiter=500))
        start *= factor
    return start


#: Each prior's fitting function, by the name that users give it.
FAMILIES: dict[str, Callable[[Sample], Fitted]] = {
    "point-normal": point_normal,
    "scale-mixture": scale_mixture,
    "npmle": npmle,
}


def fit(sample: Sample, prior: str | Floats) -> Fitted:
    """Fit the family of priors so named; or, of one that is given, only find the likelihood."""
    if isinstance(prior, str):
        return FAMILIES[prior](sample)
    return Fitted(prior, evaluate(sample, *prior).log_likelihood, 0.0)
