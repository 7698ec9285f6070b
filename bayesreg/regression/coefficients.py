"""The coordinates in which a regression is fitted, and the prior on them.

The coordinates are the coefficients, except that the intercept is taken at the average covariates.
That keeps the arithmetic accurate for a covariate, such as a date, that is far from zero.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from bayesreg.data.formulas import Encoder
from bayesreg.errors import DataError
from bayesreg.inference.newton import Derivatives
from bayesreg.priors import Flat, Normal, StudentT, UnitFree
from bayesreg.regression.blocks import Block, Blocks, Treated
from bayesreg.regression.families import Family
from bayesreg.regression.scaling import robust_scaling
from bayesreg_kernels.arrays import Bools, Floats, floats
from bayesreg_kernels.threads import blocks, in_threads

type Resolved = Flat | Normal | StudentT
type CoefficientPrior = Resolved | UnitFree


class _Totals(NamedTuple):
    """What one pass over some rows tells; ``sums`` are by size, of 1, outcomes, offset and columns."""

    rows: int
    has_offset: bool
    sums: Floats
    least: Floats
    most: Floats
    adds_to_one: Bools


def _totals(terms: Bools, with_sample: bool, block: Block) -> tuple[list[_Totals], list[Block]]:
    def of(rows: slice) -> _Totals:
        part = block.take(rows)
        offset = part.offset @ part.size if len(part.offset) else 0.0
        sums = np.concatenate([[part.size.sum(), part.outcome.sum(), offset], part.columns @ part.size])
        least, most = part.columns.min(axis=1, initial=np.inf), part.columns.max(axis=1, initial=-np.inf)
        ones = [np.abs(part.columns[term].sum(axis=0) - 1).max(initial=0) < 1e-14 for term in terms]
        return _Totals(len(part), bool(len(part.offset)), sums, least, most, np.array(ones, dtype=bool))

    return in_threads(of, blocks(len(block), 2**18 // len(block.columns))), [
        block.sample()
    ] if with_sample else []


class Covariates:
    """The design's columns, summarised over the trials, exposure or rows, without any controls.

    Attributes
    ----------
    names : sequence of str
    constant : ndarray of bool
        The columns that add up to 1 in every row: the intercept, or the levels that stand in for it.
    centre : ndarray
        What is subtracted from each column.
    to_coefficients : ndarray
        The matrix that takes a point to the coefficients.
    samples : list of Block
        Where the rows are not in memory, a sample of each block.
    """

    def __init__(self, data: Blocks, family: Family, encoder: Encoder) -> None:
        names, terms, sources = encoder.names, encoder.terms, encoder.sources
        self._data = data = Treated.of(data, family) if family.has_controls else data
        self._family, self.names, self.terms, self._sources = family, names, np.array(terms), sources
        candidates = self.terms == np.array(list(dict.fromkeys(terms)))[:, None]
        candidates = candidates[candidates.sum(axis=1) > 1] if sources[0] else candidates[:1]
        found = data.map(partial(_totals, candidates, data.whole is None))
        parts, self.samples = (list(chain(*lists)) for lists in zip(*found, strict=True))
        rows, has_offset, sums, least, most, adds_to_one = map(np.array, zip(*parts, strict=True))
        self.has_offset = bool(has_offset.any())
        self.rows, self.least, self.most = int(rows.sum()), least.min(axis=0), most.max(axis=0)
        for j in np.flatnonzero((self.least < self.most) & (self.most - self.least < 1e-100)).tolist():
            raise DataError(f"The term {names[j]} varies by less than 1e-100. Change its unit.")
        self.size, self.outcome = sums[:, :2].sum(axis=0)
        means = sums[:, 2:].sum(axis=0) / (self.size or 1)
        self.offset, self.mean = means[0], np.where(self.least == self.most, self.least, means[1:])
        self.constant = candidates[adds_to_one.all(axis=0)][:1].any(axis=0)
        self.centre = np.where(self.constant | ~self.constant.any(), 0.0, self.mean)
        self.to_coefficients = np.eye(len(names)) - np.outer(self.constant, self.centre)

    @cached_property
    def squares(self) -> Floats:
        """The mean squares and products of the centred columns."""
        return floats(sum(self._data.map(partial(Block.squares, centre=self.centre))) / (self.size or 1))

    @cached_property
    def spread(self) -> Floats:
        """The root mean square of each centred column; its own size, or 1, where it does not vary."""
        spread = np.sqrt(self.squares.diagonal())
        return np.where(spread > 0, spread, np.where(self.mean != 0, np.abs(self.mean), 1.0))

    def start(self) -> Floats:
        """Return the point that gives every row about the overall rate."""
        return floats(self.constant * (self.overall - self.offset))

    @property
    def overall(self) -> float:
        """The linear predictor that about suits the outcomes' total."""
        return float(self._family.overall(floats(self.outcome), floats(self.size))) if self.size else 0.0

    @property
    def intercept_centre(self) -> float:
        """The default prior's mean for the linear predictor."""
        return self._family.prior_centre(self.overall)

    def treated(self, family: Family) -> Blocks:
        """Return the rows that are not controls, as if of another ``family``."""
        return Treated.of(self._data, family)

    def on(self, data: Blocks) -> Covariates:
        """Return the same coordinates for other rows, which may tell fewer coefficients apart."""
        other = copy.copy(self)
        vars(other).update(_data=data)
        vars(other).pop("squares", None)
        return other

    def standardised(self) -> tuple[Floats, Floats, float]:
        """Return the matrix that takes a point to effects at the medians, their units and the offset."""
        origin, cleared, unit, offset = robust_scaling(
            self._data,
            self.samples,
            self.terms.tolist(),
            self._sources,
            self.constant,
            self.most - self.least,
        )
        to_medians = np.eye(len(unit)) + np.outer(self.constant, origin - self.centre)
        return floats(np.linalg.solve(cleared, to_medians)), unit, offset


@dataclass(frozen=True)
class LinearPrior:
    """Independent ``priors`` on the combinations ``matrix @ point + shift``."""

    matrix: Floats
    priors: Sequence[Resolved]
    shift: Floats | float = 0.0

    @staticmethod
    def of(priors: Sequence[CoefficientPrior], covariates: Covariates, scale: float) -> LinearPrior:
        """Put each prior on its coefficient as written; a `UnitFree` one is in units of ``scale``."""
        given = [prior for prior in priors if not isinstance(prior, UnitFree)]
        if len(given) == len(priors):
            return LinearPrior(covariates.to_coefficients, given)
        matrix, unit, offset = covariates.standardised()
        resolved: list[Resolved] = []
        for j, prior in enumerate(priors):
            if not isinstance(prior, UnitFree):
                matrix[j] = covariates.to_coefficients[j]
                resolved.append(prior)
            elif covariates.constant[j]:
                resolved.append(
                    Normal(mean=covariates.intercept_centre - offset, sd=scale * prior.intercept_sd)
                )
            else:
                resolved.append(Normal(sd=scale * prior.sd / unit[j]))
        return LinearPrior(matrix, resolved)

    @cached_property
    def flat(self) -> Bools:
        """The combinations whose prior is flat."""
        return np.array([isinstance(prior, Flat) for prior in self.priors])

    @cached_property
    def student_t(self) -> Floats:
        """Each prior's mean, 1 / scale^2 and 1 / df."""
        rows = [
            (p.mean, p.scale**-2, 1 / p.df)
            if isinstance(p, StudentT)
            else (p.mean, p.sd**-2, 0.0)
            if isinstance(p, Normal)
            else (0.0, 0.0, 0.0)
            for p in self.priors
        ]
        return floats(rows).T

    @cached_property
    def log_peak(self) -> float:
        """The log density where all the combinations are at their means."""
        return sum(
            float(prior.log_density(at)) for prior, at in zip(self.priors, self.student_t[0], strict=True)
        )

    def _terms(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the log density, and each combination's first derivative and negated second."""
        (mean, precision, inverse_df), peak = self.student_t, self.log_peak
        distance = points @ self.matrix.T + (self.shift - mean)
        score = precision * distance
        if not inverse_df.any():
            return peak - np.vecdot(score, distance) / 2, -score, precision
        squares = score * distance
        base = 1 + inverse_df * squares  # a t density is a power of this
        squares = np.where(inverse_df > 0, (1 + 1 / inverse_df) * np.log1p(inverse_df * squares), squares)
        weight = (1 + inverse_df) / base  # the t's weight, as in iteratively reweighted least squares
        return peak - squares.sum(axis=-1) / 2, -score * weight, precision * weight * (2 - base) / base

    def log_density(self, points: Floats) -> Floats:
        """Return the log density at each point."""
        return self._terms(points)[0]

    def gradient(self, points: Floats) -> Floats:
        """Return the gradient of the log density at each point."""
        return self._terms(points)[1] @ self.matrix

    def linearised(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the precisions of the normal priors that are most like these over some ``points``.

        Each is the slope of a combination's score on its value. The mean gradient is returned too.
        """
        (mean, precision, inverse_df), scores = self.student_t, self._terms(points)[1]
        distance = points @ self.matrix.T + (self.shift - mean)
        centred, middle = distance - distance.mean(axis=0), distance.mean(axis=0)
        slope = -np.vecdot(scores.T, centred.T) / np.vecdot(centred.T, centred.T)
        weight = precision * (1 + inverse_df) / (1 + inverse_df * (2 + precision * middle**2))
        varies = (inverse_df > 0) & (points[0] != points[-1]).any() & np.isfinite(slope)
        return np.where(varies, slope.clip(weight / 100), weight), scores.mean(axis=0) @ self.matrix

    def derivatives(self, point: Floats) -> Derivatives:
        """Return the log density at a point, its gradient and its negated Hessian."""
        value, slope, curvature = self._terms(point)
        return float(value), slope @ self.matrix, (self.matrix.T * curvature) @ self.matrix
