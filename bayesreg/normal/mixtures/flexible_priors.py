"""The point-normal, scale-mixture and nonparametric priors of normal means, by maximum likelihood.

Each is a mixture of normals: an array of the components' weights, means and sds.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.inference.newton import Derivatives, newton
from bayesreg.normal.mixtures.weights import Sample, evaluate, fit_weights, peaks, tolerance
from bayesreg.priors import Normal, NormalMixture
from bayesreg_kernels.arrays import Floats, floats

#: The most candidate atoms of the nonparametric prior, and the most sds of a scale mixture.
MOST_ATOMS, MOST_SCALES = 600, 100
#: The imagined nulls of a scale mixture, as in ashr, and of the NPMLE, whose means more would bias.
SCALE_NULLS, NPMLE_NULLS = 9.0, 3.0
_FEW_NULLS = 0.02  # a share of null effects that would add little to any false sign rate
_CLEAR_GAIN = 5.4  # in log likelihood: a likelihood-ratio test at 0.001
_NULL = floats([[1], [0], [0]])
_FIRST_ATOMS = 100
_STEP = 1e-4  # of differences in the log sd
_FINEST = 4  # at best, 2**4 lattice points to a standard error
_AFFORDABLE_CELLS = 250_000_000


class Fitted(NamedTuple):
    """A prior, its log likelihood, and the most that other weights of its candidate components could add."""

    prior: Floats
    log_likelihood: float
    gap: float


def _with_best_weights(sample: Sample, means: Floats, sds: Floats, nulls: float) -> Fitted:
    """Fit the weights of these components and of a point mass at 0, with a penalty that favours the latter.

    The likelihood hardly tells 0 from very small effects, yet false sign rates turn on it. So, as in
    Stephens (2017), a few imagined ``nulls`` settle the matter on the cautious side.
    """
    sds, means = np.unique([np.r_[0.0, sds], np.r_[0.0, means]], axis=1)
    penalised = replace(sample, nulls=nulls)
    best = fit_weights(penalised, means, sds)
    penalty = float(special.xlogy(nulls, best.weights @ ((means == 0) & (sds == 0))))
    prior = floats([best.weights, means, sds])[:, best.weights > 0]
    return Fitted(prior, best.log_likelihood - penalty, best.gap(penalised.size))


def _scales(sample: Sample) -> Floats:
    """Return sds a factor of sqrt(2) apart, from a tenth of the least error to twice the largest effect."""
    least = math.sqrt(sample.variance.min()) / 10
    most = max(2 * math.sqrt(max((sample.y**2 - sample.variance).max(), 0)), 8 * least)
    steps = math.ceil(2 * (math.log2(most) - math.log2(least)))
    return floats(most * 2 ** np.linspace(-steps / 2, 0, min(steps + 1, MOST_SCALES)))


def scale_mixture(sample: Sample) -> Fitted:
    """Fit a point mass at 0 and zero-mean normals on a grid of sds (Stephens 2017)."""
    sds = _scales(sample)
    return _with_best_weights(sample, np.zeros(len(sds)), sds, SCALE_NULLS)


def npmle(sample: Sample) -> Fitted:
    """Fit point masses anywhere (Kiefer and Wolfowitz 1956), and at 0 those that may as well be there.

    Otherwise the point that holds the null effects would fall just beside 0, and give them all its sign.
    """
    rows, (means, sds) = sample.binned, _lattice(sample)
    effects = rows.y
    if rows.line is not None:  # a candidate on the regression line must not pass for the nulls
        effects, means = rows.y + rows.line, np.where(means == 0, 1e-300, means)
    precise = rows.variance <= np.median(rows.variance)
    near_zero = np.average(effects**2 < rows.variance, weights=rows.times * precise)
    if near_zero < 0.68 * _FEW_NULLS:  # of nulls, 68% lie within a standard error of 0
        return _with_best_weights(sample, means, sds, 0.0)
    prior, _, gap = _with_best_weights(sample, means, sds, NPMLE_NULLS)
    # One step of EM takes back the imagined nulls' own weight.
    prior[0] *= evaluate(sample, *prior).gradient
    prior = prior[:, prior[0] > 1e-9 / sample.size]
    prior[0] /= prior[0].sum()
    best = Fitted(prior, evaluate(sample, *prior).log_likelihood, gap)
    # A t's tail often leaves a null estimate alone and far out, where it would get a point of its own.
    if (
        sample.df is not None
        and best.log_likelihood < evaluate(sample, *_NULL).log_likelihood + 2 * _CLEAR_GAIN
    ):
        return scale_mixture(sample)
    return best


def _lattice(sample: Sample) -> tuple[Floats, Floats]:
    """Return the means and sds of candidates that suit each estimate.

    They are 100 evenly spaced points, and around each estimate a finer lattice whose step is the least
    fraction of its standard error that their number allows.
    """
    origin, step = sample.y.min(), np.ptp(sample.y) / (_FIRST_ATOMS - 1)
    if not step:
        return sample.y[:1], np.zeros(1)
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
    return origin + step * means, step * sds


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


def _spike_and_slab(sample: Sample, sd: float) -> tuple[Floats, ...]:
    """Return both `densities` and their log factor, and two derivatives of the slab's log in the log sd."""
    if sample.df is None:
        (spike, slab), log_factor = sample.densities(np.zeros(2), floats([0, sd]))
        total = sample.variance + sd * sd
        part, square = sd * sd / total, sample.y**2 / total
        first = (square - 1) * part
        return spike, slab, log_factor, first, 2 * (first * (1 - part) - square * part**2)
    sds = np.r_[0, sd * np.exp([-_STEP, 0, _STEP])]
    parts = [np.vstack(sample.take(at).densities(np.zeros(4), sds)) for at in sample.blocks(sds)]
    spike, narrower, slab, wider, log_factor = np.hstack(parts)
    down, up = np.log(narrower / slab), np.log(wider / slab)
    return spike, slab, log_factor, (up - down) / (2 * _STEP), (up + down) / _STEP**2


def _profile(sample: Sample, sd: float) -> tuple[float, Derivatives]:
    """Return the best share for a normal of this sd, and the log likelihood's derivatives in the log sd."""
    from scipy.optimize import brentq

    spike, slab, log_factor, first, second = _spike_and_slab(sample, sd)
    excess = slab - spike

    def score(share: float) -> float:
        return float(sample.times @ (excess / ((1 - share) * spike + share * slab)))

    share = (
        0.0 if score(0.0) <= 0 else 1.0 if score(1.0) >= 0 else brentq(score, 0, 1, xtol=1e-15, maxiter=500)
    )
    mixed = (1 - share) * spike + share * slab
    ratio = slab / mixed
    height = float(sample.times @ (np.log(mixed) + log_factor))
    slope, curvature = sample.times @ (ratio * first), sample.times @ (ratio * (first**2 + second))
    if not share:  # the likelihood is flat in the sd, and the score tells which comes nearest to a share
        return 0.0, (height + score(0.0), floats([slope]), floats([[-curvature]]))
    curvature -= share * (sample.times @ (ratio * first) ** 2)
    if share < 1:  # the best share moves with the sd
        mixed_partial = sample.times @ (ratio * first * spike / mixed)
        curvature += mixed_partial**2 / (share * (sample.times @ (excess / mixed) ** 2))
    return share, (height, floats([share * slope]), floats([[-share * curvature]]))


def _best_sd(sample: Sample, start: float) -> float:
    mode = newton(
        lambda at: _profile(sample, math.exp(at[0]))[1], np.log([start]), longest=0.5, tolerance=1e-4
    )
    return math.exp(mode.point[0])


def point_normal(sample: Sample) -> Fitted:
    """Fit a point mass at 0 and one zero-mean normal, by profiling over the normal's sd."""
    sds = _scales(sample)
    heights = floats([_profile(sample.binned, sd)[1][0] for sd in sds])
    best = null = _as_given(_NULL, sample)
    for peak in sorted(peaks(heights), key=lambda peak: -heights[peak])[:3]:
        sd = _best_sd(sample.binned, sds[peak])
        sd = sd if sample.binned is sample else _best_sd(sample, sd)
        share = _profile(sample, sd)[0]
        prior = np.array([[1 - share, share], [0, 0], [0, sd]])
        found = evaluate(sample, *prior)
        if found.log_likelihood > best.log_likelihood + tolerance(sample.size):
            best = Fitted(prior[:, prior[0] > 0], found.log_likelihood, found.gap(sample.size))
    if 0 < best.log_likelihood - null.log_likelihood < _CLEAR_GAIN:  # noise alone could have made this slab
        return _with_best_weights(sample, np.zeros(1), best.prior[2, -1:], SCALE_NULLS)
    return best


def _as_given(prior: Floats, sample: Sample) -> Fitted:
    return Fitted(prior, evaluate(sample, *prior).log_likelihood, 0.0)


class Family(NamedTuple):
    """A family of priors: how to ``fit`` one, which summaries are ``reported``, and their ``meaning``.

    A ``centred`` family has its normals at 0. One that is not ``estimated`` holds a single, given prior.
    """

    name: str
    fit: Callable[[Sample], Fitted]
    reported: list[str]
    meaning: str
    centred: bool = False
    estimated: bool = True


def family_of(prior: str | Normal | NormalMixture) -> Family:
    """Return the family so named, or that of this prior alone."""
    if isinstance(prior, str):
        return FLEXIBLE_PRIORS[prior]
    if isinstance(prior, Normal):
        prior = NormalMixture(weights=[1], means=[prior.mean], sds=[prior.sd])
    fit = partial(_as_given, floats([prior.weights, prior.means, prior.sds]))
    return Family("given", fit, ["mu", "tau"], "tau is the prior's sd.", estimated=False)


_FAMILIES = (
    Family(
        "point-normal",
        point_normal,
        ["pi0", "slab_sd", "tau"],
        "pi0 is the share of effects that are 0, slab_sd the sd of the rest, tau that of all.",
        centred=True,
    ),
    Family(
        "scale-mixture",
        scale_mixture,
        ["pi0", "tau"],
        "pi0 is the share of effects that are 0, and tau the sd of all. No data can tell zero from very "
        "small effects, so pi0 may be lower than its interval says; the posterior means hardly depend on it.",
        centred=True,
    ),
    Family(
        "npmle",
        npmle,
        ["mu", "tau"],
        "tau is the prior's sd. This prior is a set of points, so intervals end on those and may have no "
        "width. The posterior means are the answers to rely on.",
    ),
)
FLEXIBLE_PRIORS = {family.name: family for family in _FAMILIES}
