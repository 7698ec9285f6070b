"""Effective doses: where along one covariate the fitted curve reaches a given probability."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.data.formulas import Encoder
from bayesreg.data.rows import Rows
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.draws import Draws
from bayesreg.distributions.scales import LINEAR, Scale
from bayesreg.distributions.views import OnScale, Stacked, WithMoments
from bayesreg.inference.planar import Plane, RatioScale
from bayesreg.inference.rules import Rule
from bayesreg.regression.routes import Posterior
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Floats, Ints, floats

_PROBES = 9
_MOST_DOSES = 24


def typical(rows: Rows, name: Hashable, is_category: bool) -> Any:
    """Return a column's mean over the rows, or its commonest value where a mean would not be one."""
    values = rows.column(name)
    if is_category or values.dtype.kind in "bmM" or isinstance(values.dtype, pd.CategoricalDtype):
        return values.mode().iloc[0]
    numbers = pd.to_numeric(values, errors="coerce")
    return values.mode().iloc[0] if numbers.isna().any() else float(numbers.mean())


def along(dose: Hashable, doses: Floats, setting: Mapping[Hashable, Any]) -> pd.DataFrame:
    """Return a row for each of the ``doses``, with the other covariates at one ``setting``."""
    return pd.DataFrame({**{name: [value] * len(doses) for name, value in setting.items()}, dose: doses})


def observed_rates(dose: Hashable, doses: Floats, successes: Floats, trials: Floats) -> pd.DataFrame:
    """Return the ``raw`` rate and the ``size`` at each dose, or where they are many, in bins of like size."""
    distinct, bins = np.unique(doses, return_inverse=True)
    if len(distinct) > _MOST_DOSES:
        bins = np.searchsorted(np.quantile(doses, np.linspace(0, 1, _MOST_DOSES // 2 + 1)[1:-1]), doses)
    sums = floats([np.bincount(bins, values) for values in (trials, successes, trials * doses)])
    size, events, total = sums[:, sums[0] > 0]
    return pd.DataFrame({"raw": events / size, "size": size}, index=pd.Index(total / size, name=dose))


@dataclass(frozen=True)
class Line:
    """Log odds ``base @ point + offset + (slope @ point) * u`` at the dose ``scale.value(u)``."""

    base: Floats
    offset: float
    slope: Floats
    scale: Scale

    @staticmethod
    def of(
        encoder: Encoder, centre: Floats, dose: Hashable, span: Floats, setting: Mapping[Hashable, Any]
    ) -> "Line":
        """Find the scale on which the formula is straight in the dose, by encoding a few doses."""
        doses = np.linspace(
            span[0], span[1] if span[1] > span[0] else span[0] + max(abs(span[0]), 1), _PROBES
        )
        design = encoder.design(Rows(along(dose, doses, setting), encoder.columns))
        matrix, offset = design.matrix - centre, np.zeros(_PROBES) if design.offset is None else design.offset
        rise = design.matrix - design.matrix[0]
        if not rise.any():
            raise ValueError(f"No coefficient's term changes with {dose!r} at {dict(setting)}.")
        leading = rise[:, np.abs(rise[-1]).argmax()]
        for scale in (LINEAR, Scale(0.0), _shifted_log(doses, leading)):
            u = scale.coordinate(doses)
            slope = rise[-1] / (u[-1] - u[0])
            misfit = np.abs(rise - np.outer(u - u[0], slope))
            room = 1e-7 * np.abs(rise).max(axis=0) + 1e-14 * np.abs(design.matrix).max(axis=0)
            if np.isfinite(u).all() and (misfit <= room).all() and not np.ptp(offset):
                return Line(matrix[0] - u[0] * slope, float(offset[0]), slope, scale)
        raise ValueError(
            f"An effective dose needs log odds that are a straight line in {dose!r} or in its logarithm. "
            "For another transform, make it a column of the table; for a curve, see get_prediction."
        )

    def steepness(self, points: Floats) -> Floats:
        """Return the slope at each point."""
        return points[:, : len(self.slope)] @ self.slope

    def doses(self, points: Floats, log_odds: Floats) -> Floats:
        """Return the points-by-targets doses at which these ``log_odds`` are reached."""
        gap = log_odds - self.offset - (points[:, : len(self.base)] @ self.base)[:, None]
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
class _GivenSign(Joint):
    """The effective doses of the draws whose slope has the ``sign``, which has probability ``share``."""

    rule: Rule
    line: Line
    log_odds: Floats
    sign: float
    share: float

    @property
    def effective_draws(self) -> float:
        return self.rule.diagnostics.effective_draws * self.share

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        points = self.rule.points[:0]
        while len(points) < size:
            more = self.rule.sample(size + 16, rng)
            points = np.concatenate([points, more[self.sign * self.line.steepness(more) > 0]])
        return self.line.doses(points[:size], self.log_odds[rows])


def effective_doses(posterior: Posterior, line: Line, p: Floats, span: Floats) -> Table:
    """Return the table of the doses that give the probabilities ``p``, given the slope's likelier sign."""
    rule, log_odds = posterior.rule, special.logit(p)
    pair = floats([line.base, line.slope])
    shape: Marginals
    source: Rule
    if (
        isinstance(rule, Plane)
        and pair.shape == (2, 2)
        and pair[0, 0] * pair[1, 1] != pair[0, 1] * pair[1, 0]
    ):
        rising = float(rule.combinations(line.slope[None]).sf(np.zeros(1))[0])
        sign, source = math.copysign(1, rising - 0.5), rule
        parts = []
        for target in log_odds - line.offset:
            ratio, centre, width = rule.ratio(-sign * line.base, sign * target, sign * line.slope)
            parts.append(OnScale(ratio, RatioScale(centre=centre, width=width, further=line.scale)))
        shape = Stacked(parts)
    else:
        source = posterior.draws
        slopes = line.steepness(source.points)
        rising = min(float(source.weights @ (slopes > 0)), 1.0)
        sign = math.copysign(1, rising - 0.5)
        weights = source.weights[sign * slopes > 0]
        shape = Draws(line.doses(source.points[sign * slopes > 0], log_odds), weights / weights.sum())
    median = shape.quantile(np.array([[0.5]]))[:, 0]
    extras = {"prob_rising": np.full(len(p), rising), "extrapolated": (median < span[0]) | (median > span[1])}
    marginals = WithMoments(shape, np.full(len(p), np.nan), np.full(len(p), np.inf))
    joint = _GivenSign(source, line, log_odds, sign, max(rising, 1 - rising))
    return Table(marginals, joint, pd.Index(p, name="p"), extras)
