"""Effective doses: where along one covariate the fitted curve reaches a given probability."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.draws import Draws
from bayesreg.distributions.scales import LINEAR, Scale
from bayesreg.distributions.views import OnScale, Stacked, WithMoments
from bayesreg.errors import check_probability, suggestion
from bayesreg.inference.planar import Plane, RatioScale
from bayesreg.inference.rules import Rule
from bayesreg.regression.posterior import Posterior
from bayesreg.regression.variables import CaseBlocks, Cases, Variables
from bayesreg.results.covariates import checked_setting
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Floats, Ints, floats

_PROBES = 9
_MOST_LEVELS = 512
#: Names to which tables give a meaning of their own.
_OTHER_COLUMNS = ("mean", "sd", "lower", "median", "upper", "raw", "size", "n", "se")


def _checked_chances(p: ArrayLike) -> Floats:
    """Return one probability or a list of them as an array."""
    if (chances := floats(p)).ndim > 1 or not chances.size:
        raise ValueError(f"p must be a probability or a list of them, not {p!r}.")
    for chance in chances.ravel().tolist():
        check_probability("p", chance)
    return chances


def _dose_ranges(cases: CaseBlocks, dose: Hashable, by: Hashable) -> dict[Any, Floats]:
    """Return the least and the greatest dose at each level of ``by``."""
    ranges: dict[Any, Floats] = {}
    for level, ends in chain.from_iterable(cases.map(partial(_ranges, dose, by))):
        ranges[level] = np.sort(np.append(ends, ranges.get(level, ends)))[[0, -1]]
    return ranges


def _ranges(dose: Hashable, by: Hashable, cases: Cases) -> list[tuple[Any, Floats]]:
    codes, levels = cases.frame[by].factorize()
    if len(levels) > _MOST_LEVELS:
        raise ValueError(f"by={by!r} has over {_MOST_LEVELS} values. Hold it at one of them with at=.")
    ends = pd.Series(cases.numbers(dose)).groupby(codes).agg(["min", "max"])
    return list(zip(levels.tolist(), ends.to_numpy(), strict=True))


@dataclass(frozen=True)
class Line:
    """The linear predictor ``base @ point + offset + (slope @ point) * u`` at the dose ``scale.value(u)``."""

    base: Floats
    offset: float
    slope: Floats
    scale: Scale

    @staticmethod
    def of(
        variables: Variables, centre: Floats, dose: Hashable, span: Floats, setting: Mapping[Hashable, Any]
    ) -> Line:
        """Find the scale on which the formula is straight in the dose, by encoding a few doses."""
        last = span[1] if span[1] > span[0] else span[0] + max(abs(span[0]), 1)
        doses = np.linspace(span[0], last, _PROBES)
        design = variables.design(dose, doses, setting)
        matrix, offset = design.matrix - centre, np.zeros(_PROBES) if design.offset is None else design.offset
        rise = design.matrix - design.matrix[0]
        if not rise.any():
            raise ValueError(
                f"No coefficient's term changes with {dose!r} at {dict(setting)}. Give other values in at=."
            )
        leading = rise[:, np.abs(rise[-1]).argmax()]
        for scale in (LINEAR, Scale(0.0), _shifted_log(doses, leading)):
            u = scale.coordinate(doses)
            slope = rise[-1] / (u[-1] - u[0])
            misfit = np.abs(rise - np.outer(u - u[0], slope))
            room = 1e-7 * np.abs(rise).max(axis=0) + 1e-14 * np.abs(design.matrix).max(axis=0)
            if np.isfinite(u).all() and (misfit <= room).all() and not np.ptp(offset):
                return Line(matrix[0] - u[0] * slope, float(offset[0]), slope, scale)
        raise ValueError(
            f"An effective dose needs a formula that is a straight line in {dose!r} or in its logarithm. "
            "For another transform, make it a column of the table; for a curve, see get_prediction."
        )

    def steepness(self, points: Floats) -> Floats:
        """Return the slope at each point."""
        return points[:, : len(self.slope)] @ self.slope

    def doses(self, points: Floats, targets: Floats) -> Floats:
        """Return the points-by-targets doses at which the linear predictor reaches these ``targets``."""
        gap = targets - self.offset - (points[:, : len(self.base)] @ self.base)[:, None]
        return self.scale.value(gap / self.steepness(points)[:, None])


def _shifted_log(doses: Floats, values: Floats) -> Scale:
    """Return the scale log(dose + c) that is straight through the first, middle and last ``values``."""
    share, half = values[_PROBES // 2] / values[-1], (doses[-1] - doses[0]) / 2
    low, high = -60.0, 40.0
    for _ in range(60):
        middle = (low + high) / 2
        ratio = math.exp(-middle)
        low, high = (middle, high) if math.log1p(ratio) / math.log1p(2 * ratio) > share else (low, middle)
    return Scale(doses[0] - half * math.exp(low))


@dataclass(frozen=True)
class _GivenSigns(Joint):
    """Effective doses, line by line, where each line's slope has its sign in ``signs``.

    A draw in which a slope has the other sign is replaced for that line alone, so that uncertain
    slopes leave the other lines as they are. ``share`` is the least probability of a sign.
    """

    rule: Rule
    lines: Sequence[Line]
    targets: Floats
    signs: Floats
    share: float

    @property
    def effective_draws(self) -> float:
        return self.rule.diagnostics.effective_draws * self.share

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        points, doses = self.rule.sample(size, rng), []
        for line, sign in zip(self.lines, self.signs, strict=True):
            while np.count_nonzero(right := sign * line.steepness(points) > 0) < size:
                points = np.concatenate([points, self.rule.sample(size + 16, rng)])
            chosen, (wrong,) = np.arange(size), np.nonzero(~right[:size])
            chosen[wrong] = size + np.flatnonzero(right[size:])[: len(wrong)]
            doses.append(line.doses(points[chosen], self.targets))
        return np.hstack(doses)[:, rows]


def _marginals(posterior: Posterior, line: Line, targets: Floats) -> tuple[Marginals, float, Rule]:
    """Return the doses given the slope's likelier sign, the chance that it is positive, and the rule."""
    rule, pair = posterior.rule, floats([line.base, line.slope])
    planar = pair.shape == (2, 2) and pair[0, 0] * pair[1, 1] != pair[0, 1] * pair[1, 0]
    if planar and isinstance(rule, Plane):
        rising = float(rule.combinations(line.slope[None]).sf(np.zeros(1))[0])
        sign, parts = math.copysign(1, rising - 0.5), []
        for target in targets - line.offset:
            ratio, centre, width = rule.ratio(-sign * line.base, sign * target, sign * line.slope)
            parts.append(OnScale(ratio, RatioScale(centre=centre, width=width, further=line.scale)))
        return Stacked(parts), rising, rule
    draws = posterior.draws
    slopes = line.steepness(draws.points)
    rising = min(float(draws.weights @ (slopes > 0)), 1.0)
    right = math.copysign(1, rising - 0.5) * slopes > 0
    weights = draws.weights[right]
    return Draws(line.doses(draws.points[right], targets), weights / weights.sum()), rising, draws


def _held(variables: Variables, dose: Hashable, at: Any, by: Hashable) -> dict[Hashable, Any]:
    """Return the values of the covariates other than ``dose`` and ``by``."""
    others = [name for name in variables.each if name != dose]
    if dose not in (doses := variables.doses):
        raise ValueError(f"dose={dose!r} is not a numeric column of the formula. {suggestion(dose, doses)}")
    if by is not None and not (isinstance(by, Hashable) and by in others):
        raise ValueError(f"by={by!r} is not another covariate of the formula. {suggestion(by, others)}")
    typical = {name: variables.typical[name] for name in others if name != by}
    return typical | checked_setting("at", at, list(typical))


def effective_doses(
    posterior: Posterior, variables: Variables, p: ArrayLike, dose: Hashable, at: Any, by: Hashable
) -> Table:
    """Return the table of `RegressionResults.effective_dose`."""
    p, held = _checked_chances(p), _held(variables, dose, at, by)
    amount, density = variables.amounts[dose], posterior.density
    span, index = floats([amount.least, amount.most]), pd.Index(p.ravel(), name="p")
    settings, spans = [held], span[None]
    if by is not None:
        ranges = _dose_ranges(variables.cases, dose, by)
        levels = variables.each[by].levels or sorted(ranges)
        settings, spans = [{**held, by: one} for one in levels], floats([ranges[one] for one in levels])
        labels = pd.Index(levels, name=by, tupleize_cols=False)
        index = pd.MultiIndex.from_product([labels, index]) if p.ndim else labels
    lines = [Line.of(variables, density.covariates.centre, dose, span, setting) for setting in settings]
    targets = density.family.scale.coordinate(p.ravel())
    parts, chances, rules = zip(*(_marginals(posterior, line, targets) for line in lines), strict=True)
    shape, rising = Stacked(list(parts)), floats(chances)
    median, (least, most) = shape.quantile(np.array([[0.5]]))[:, 0], spans.repeat(len(targets), axis=0).T
    extras = {"prob_rising": rising.repeat(len(targets)), "extrapolated": (median < least) | (median > most)}
    for name, value in held.items():
        label = f"at {name}" if name in (*extras, *_OTHER_COLUMNS) else str(name)
        extras[label] = np.full(len(index), value, dtype=float if isinstance(value, float) else object)
    marginals = WithMoments(shape, np.full(len(index), np.nan), np.full(len(index), np.inf))
    share = float(np.maximum(rising, 1 - rising).min())
    joint = _GivenSigns(rules[0], lines, targets, np.copysign(1, rising - 0.5), share)
    return Table(marginals, joint, index, extras)
