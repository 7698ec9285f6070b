"""The coordinates in which a logit is fitted, and the prior on them.

The coordinates are the coefficients, except that the intercept is taken at the average covariates.
That keeps the arithmetic accurate for a covariate, such as a date, that is far from zero.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesreg.errors import DataError
from bayesreg.inference.newton import Derivatives
from bayesreg.priors import Flat, Normal, StudentT, UnitFree
from bayesreg.regression.scaling import robust_scaling
from bayesreg.regression.trials import Blocks, Trials
from bayesreg_kernels.arrays import Bools, Floats, floats
from bayesreg_kernels.threads import blocks, in_threads

Resolved: TypeAlias = Flat | Normal | StudentT
CoefficientPrior: TypeAlias = Resolved | UnitFree


class _Totals(NamedTuple):
    """What one pass over some rows tells; ``sums`` are over trials, of 1, successes, offset and columns."""

    rows: int
    has_offset: bool
    sums: Floats
    least: Floats
    most: Floats
    adds_to_one: Bools


def _totals(terms: Bools, block: Trials) -> list[_Totals]:
    def of(rows: slice) -> _Totals:
        part = block.take(rows)
        offset = part.offset @ part.trials if len(part.offset) else 0.0
        sums = np.concatenate([[part.trials.sum(), part.successes.sum(), offset], part.columns @ part.trials])
        least, most = part.columns.min(axis=1, initial=np.inf), part.columns.max(axis=1, initial=-np.inf)
        ones = [np.abs(part.columns[term].sum(axis=0) - 1).max(initial=0) < 1e-14 for term in terms]
        return _Totals(len(part), bool(len(part.offset)), sums, least, most, np.array(ones, dtype=bool))

    return in_threads(of, blocks(len(block), 2**18 // len(block.columns)))


class Covariates:
    """The design's columns, summarised over all the trials.

    Attributes
    ----------
    names : sequence of str
    constant : ndarray of bool
        The columns that add up to 1 in every row: the intercept, or the levels that stand in for it.
    centre : ndarray
        What is subtracted from each column.
    to_coefficients : ndarray
        The matrix that takes a point to the coefficients.
    """

    def __init__(
        self, data: Blocks, names: Sequence[str], terms: Sequence[str], sources: Sequence[frozenset[Hashable]]
    ) -> None:
        self._data, self.names, self.terms, self._sources = data, names, np.array(terms), sources
        candidates = self.terms == np.array(list(dict.fromkeys(terms)))[:, None]
        candidates = candidates[candidates.sum(axis=1) > 1] if sources[0] else candidates[:1]
        parts = [part for block in data.map(partial(_totals, candidates)) for part in block]
        rows, has_offset, sums, least, most, adds_to_one = map(np.array, zip(*parts, strict=True))
        self.has_offset = bool(has_offset.any())
        self.rows, self.least, self.most = int(rows.sum()), least.min(axis=0), most.max(axis=0)
        for j in np.flatnonzero((self.least < self.most) & (self.most - self.least < 1e-100)).tolist():
            raise DataError(f"The term {names[j]} varies by less than 1e-100. Change its unit.")
        self.trials, self.successes = sums[:, :2].sum(axis=0)
        means = sums[:, 2:].sum(axis=0) / max(self.trials, 1)
        self.offset, self.mean = means[0], np.where(self.least == self.most, self.least, means[1:])
        self.constant = candidates[adds_to_one.all(axis=0)][:1].any(axis=0)
        self.centre = np.where(self.constant | ~self.constant.any(), 0.0, self.mean)
        self.to_coefficients = np.eye(len(names)) - np.outer(self.constant, self.centre)

    @cached_property
    def squares(self) -> Floats:
        """The mean squares and products of the centred columns."""
        return floats(sum(self._data.map(partial(Trials.squares, centre=self.centre))) / max(self.trials, 1))

    @cached_property
    def spread(self) -> Floats:
        """The root mean square of each centred column; its own size, or 1, where it does not vary."""
        spread = np.sqrt(self.squares.diagonal())
        return np.where(spread > 0, spread, np.where(self.mean != 0, np.abs(self.mean), 1.0))

    def start(self) -> Floats:
        """Return the point that gives every row about the overall rate."""
        log_odds = np.log((self.successes + 0.5) / (self.trials - self.successes + 0.5))
        return floats(self.constant * (log_odds - self.offset))

    def standardised(self) -> tuple[Floats, Floats, float]:
        """Return the matrix that takes a point to effects at the medians, their units and the offset."""
        origin, cleared, unit, offset = robust_scaling(
            self._data, self.terms.tolist(), self._sources, self.constant, self.most - self.least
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
    def of(priors: Sequence[CoefficientPrior], covariates: Covariates) -> "LinearPrior":
        """Put each prior on its coefficient as written, or scale it if it is `UnitFree`."""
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
                resolved.append(Normal(mean=0.0 - offset, sd=prior.intercept_sd))
            else:
                resolved.append(Normal(sd=prior.sd / unit[j]))
        return LinearPrior(matrix, resolved)

    @cached_property
    def flat(self) -> Bools:
        """The combinations whose prior is flat."""
        return np.array([isinstance(prior, Flat) for prior in self.priors])

    @cached_property
    def _shape(self) -> tuple[Floats, Floats, Floats, float]:
        """Each prior's mean, 1 / scale^2 and 1 / df, and the log density where all are at their means."""
        rows = [
            (p.mean, p.scale**-2, 1 / p.df)
            if isinstance(p, StudentT)
            else (p.mean, p.sd**-2, 0.0)
            if isinstance(p, Normal)
            else (0.0, 0.0, 0.0)
            for p in self.priors
        ]
        mean, precision, inverse_df = floats(rows).T
        peak = sum(float(prior.log_density(at)) for prior, at in zip(self.priors, mean, strict=True))
        return mean, precision, inverse_df, peak

    def _terms(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the log density, and each combination's first derivative and negated second."""
        mean, precision, inverse_df, peak = self._shape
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

    def gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the log density at each point, and its gradient."""
        values, slopes, _ = self._terms(points)
        return values, slopes @ self.matrix

    def derivatives(self, point: Floats) -> Derivatives:
        """Return the log density at a point, its gradient and its negated Hessian."""
        value, slope, curvature = self._terms(point)
        return float(value), slope @ self.matrix, (self.matrix.T * curvature) @ self.matrix
