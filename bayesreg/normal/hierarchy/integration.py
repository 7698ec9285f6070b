"""The posterior of the unknown sds: where it lies, whether it is proper, and a rule that integrates it."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import special

from bayesreg.errors import ImproperError
from bayesreg.inference.compact import Funnel
from bayesreg.inference.diagnostics import EFFECTIVE_DRAWS, SEED
from bayesreg.inference.mode import Mode, find_modes
from bayesreg.inference.quadrature import integrate
from bayesreg.inference.rules import Rule
from bayesreg.normal.hierarchy.model import NormalModel
from bayesreg.normal.hierarchy.posterior import Posterior
from bayesreg.priors import StudentT
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.special import HALF_LOG_2PI, softplus

_FAR = 30.0  # far enough out in log sd to show a divergence, but not so far that rounding passes for one
_PATH_STEP = 0.5
_DEPTH = 25.0  # a path whose log density stays this far below the common path's holds no mode that matters
_BEYOND = 40  # a path goes on for this many steps past the typical size of the data


def starting_points(model: NormalModel, path: Floats | None = None) -> Floats:
    """Return paths of points that pass near every mode, one after another."""
    path = _common_path(model) if path is None else path
    if len(model.unknown) == 1 or not (others := list(_conflict_paths(model, path))):
        return path
    heights = np.nan_to_num(model.log_density(np.vstack([path, *others])), nan=-np.inf, neginf=-np.inf)
    best, *tops = heights.reshape(-1, len(path)).max(axis=1)
    return np.vstack([*(other for other, top in zip(others, tops, strict=True) if top > best - _DEPTH), path])


def _conflict_paths(model: NormalModel, path: Floats) -> Iterator[Floats]:
    """Yield the path as it would be if one sd alone took up a conflict between the data and the priors."""
    names = list(model.scales)
    levels = [names.index(name) for name in model.taus if name in names]
    for level in levels if len(levels) > 1 else ():
        other = path.copy()
        other[:, np.setdiff1d(levels, level)] = path[0, np.setdiff1d(levels, level)]
        yield other
    if "sigma" in names and levels:
        pooled, at, scale = model.at(path[:1]), names.index("sigma"), model.scales["sigma"]
        excess = abs(pooled.factor[0, -1, -1]) / math.sqrt(max(model.tree.sums.informative.sum(), 1))
        if excess > 1.5:
            other = path.copy()
            other[:, at] = np.minimum(
                scale.coordinate(excess * pooled.sigma), 8 if scale.upper < np.inf else np.inf
            )
            yield other
    if student := [(at, t) for at, t in enumerate(model.coefficients.values()) if isinstance(t, StudentT)]:
        other, freed = path.copy(), path[None, -_BEYOND].copy()
        freed[:, : len(student)] += 30
        estimates = model.at(freed).mean[0]
        other[:, : len(student)] = np.log([math.hypot(estimates[at] - t.mean, t.scale) for at, t in student])
        yield other


def _common_path(model: NormalModel) -> Floats:
    """Return points at which all the levels have one sd, from negligible to far beyond the data's spread."""
    rough = model.rough
    typical = math.log(rough.between or rough.within or 1.0)
    sweep = np.arange(
        min(math.log(rough.negligible), typical) - 6, typical + _BEYOND * _PATH_STEP, _PATH_STEP
    )
    swept = [name for name in model.scales if name in model.taus] or list(model.scales)
    columns = []
    for name, scale in model.scales.items():
        if name in swept:
            logs = sweep
        elif name == "sigma":
            logs = np.full(len(sweep), math.log(rough.within) if rough.within else typical)
        else:
            logs = np.full(len(sweep), math.log(vars(model.unknown[name])["scale"]))
        if math.isfinite(scale.upper):
            logs = logs - math.log(scale.upper - scale.lower)
            logs = np.linspace(min(logs[0], -8), 8, len(logs)) if name in swept else np.minimum(logs, 2)
        columns.append(logs)
    return np.column_stack(columns)


def check_identified(model: NormalModel, point: Floats) -> None:
    """Refuse coefficients that neither the data nor a prior determines."""
    if not model.flat:
        return
    given, names = model.at(point[None]), list(model.coefficients)
    independent = model.tree.independent(model.flat, given.sigma, given.taus)
    if lost := [names[at] for at in model.flat if at not in independent]:
        cause = (
            "on these rows, each is constant or a combination of earlier terms. Drop those terms, or give"
            if len(model.tree.informed[0])
            else "no row has a finite standard error. Give"
        )
        raise ImproperError(
            f"Under a flat prior the data do not determine {', '.join(lost[:8])}: {cause} HierNormal a "
            "proper prior, such as prior=priors.Normal(mean=0, sd=...)."
        )


def _check_proper(model: NormalModel, start: Floats) -> None:
    """Refuse a posterior that does not fall off as some of the sds, together, vanish or grow."""
    sums, names = model.tree.sums, list(model.unknown)
    singular = (sums.variance == 0).any() or "sigma" in names
    growing = [i for i, prior in enumerate(model.unknown.values()) if not prior.proper]
    vanishing = [i for i in model.reported if singular and model.scales[names[i]].lower == 0]
    rays = [
        (sign, subset)
        for sign, free in ((-1, vanishing), (1, growing))
        for size in sorted({1, 2, len(free)} - {0})
        for subset in combinations(free, size)
    ]
    if not rays:
        return
    steps = floats([[sign * (i in subset) for i in range(len(names))] for sign, subset in rays])
    near, far = np.split(model.log_density(start + np.vstack([(_FAR - 1) * steps, _FAR * steps])), 2)
    for ray in np.flatnonzero((far - near > -0.01) & (far > -1e15)):
        sign, subset = rays[ray]
        raise ImproperError(_why_improper(model, [names[i] for i in subset], growing=sign > 0))


def _why_improper(model: NormalModel, names: list[str], growing: bool) -> str:
    listed = " and ".join(names)
    opening = (
        f"The posterior is improper: it does not fall off as {listed} {'grows' if growing else 'goes to 0'}"
    )
    if growing:
        level = list(model.taus).index(names[-1]) if names[-1] in model.taus else None
        count = int(model.tree.sums.informative.sum()) if level is None else len(model.tree.informed[level])
        return (
            f"{opening}, because {count:,} {'rows' if level is None else 'groups'} are too few for the prior "
            f"{model.unknown[names[-1]]}. Use a proper prior, such as priors.HalfNormal(scale=...)."
        )
    if "sigma" not in names:
        return (
            f"{opening}, because rows with a standard error of 0 agree exactly. Give those rows their true "
            "standard errors, or give tau a positive number."
        )
    if model.tree.within_df:
        return f"{opening}, because the rows show no spread within groups. Give sigma a number."
    return (
        f"{opening}, because no group has two rows to show the spread within groups. Name the standard "
        "errors with se= or groups of several rows with group=, or give sigma a number."
    )


def _stretched(scores: Floats) -> tuple[Floats, Floats]:
    """Return about ``scores`` above 0 and ``-scores**2 / 2`` below, and the log of that map's slope.

    Where an sd may be 0 its logarithm has a long exponential arm, which in the scores is a normal tail.
    """
    log_cdf = special.log_ndtr(scores)
    slope = np.exp(-(scores**2) / 2 - HALF_LOG_2PI - log_cdf) + special.expit(scores)
    return log_cdf + softplus(scores), np.log(slope)


def _sampled(model: NormalModel, mode: Mode, seed: int, effective_draws: int) -> Rule:
    """Sample the sds. A node far out in each upper tail then shows which moments do not exist."""
    from bayesreg.inference.importance import Sampled, importance_sample

    def points(scores: Floats) -> Floats:
        return mode.point + _stretched(scores)[0]

    def log_density(scores: Floats) -> Floats:
        offsets, log_slopes = _stretched(scores)
        return floats(model.log_density(mode.point + offsets) + log_slopes.sum(axis=1))

    origin = np.zeros(len(mode.point))
    start = Mode(origin, mode.height, mode.covariance * np.exp(-2 * _stretched(origin)[1]))
    draws = importance_sample(
        log_density, start, np.random.default_rng(seed), effective_draws, parameters=points
    )
    far = mode.point + _FAR * np.eye(len(mode.point))
    weights = np.exp(model.log_density(far) - mode.height)
    weights = np.where(np.isinf([scale.upper for scale in model.scales.values()]), weights, 0.0)
    far, weights = far[weights > 1e-120], weights[weights > 1e-120]
    rule = Sampled(
        np.vstack([points(draws.points), far]),
        np.r_[draws.weights, weights],
        draws.diagnostics,
        draws.log_integral,
    )
    rule.edge = np.arange(len(draws), len(rule))
    return rule


def _modes(model: NormalModel, path: Floats) -> list[Mode]:
    """Return the modes. A lone sd's lone peak, if wider than the path's steps, is read off a parabola."""
    if path.shape[1] == 1:
        heights = model.log_density(path)
        top, rises = int(heights.argmax()), heights[1:] - heights[:-1]
        if 0 < top < len(rises) and rises[:top].min() > 0 and not (rises[top:] > 0).any():
            step, bend = path[1] - path[0], rises[top - 1] - rises[top]
            path = path[top : top + 1] + step * (rises[top - 1] / bend - 0.5)
            if 1e-3 < bend < 1:
                return [Mode(path[0], float(heights[top]), step[None] ** 2 / bend)]
    return find_modes(model.log_density, path, np.full(path.shape[1], 1.5), tolerance=1e-2)


def integrate_sds(model: NormalModel, seed: int = SEED, effective_draws: int = EFFECTIVE_DRAWS) -> Posterior:
    """Return the posterior: at one node if no sd is unknown, on a grid for one or two, and else sampled."""
    count = len(model.unknown)
    if not count:
        point = np.empty((1, 0))
        check_identified(model, point[0])
        return Posterior(model, Rule(point, np.ones(1), log_integral=float(model.log_density(point)[0])))
    typical = (path := _common_path(model))[-_BEYOND]
    check_identified(model, typical)
    _check_proper(model, typical)
    modes = _modes(model, starting_points(model, path))
    if count > 2:
        return Posterior(model, _sampled(model, modes[0], seed, effective_draws))
    last = list(model.scales.values())[-1]
    floor = min(model.rough.negligible, float(last.value(modes[0].point[-1])))
    grid = integrate(model.log_density, modes, model.scales, funnel=Funnel(floor, scale=last))
    return Posterior(model, grid)
