"""What checks and leave-one-out need of a regression: its rows or its groups, one by one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from bayesreg.distributions import families
from bayesreg.inference.diagnostics import SEED
from bayesreg.inference.held_out import held_out
from bayesreg.inference.psis import left_out
from bayesreg.inference.rules import Rule
from bayesreg.regression.blocks import Block
from bayesreg.regression.density import Density
from bayesreg.regression.posterior import MixedPosterior, Posterior
from bayesreg.regression.refits import given_others, log_integral
from bayesreg.regression.solvers.choose import on_grid
from bayesreg.regression.solvers.linear import Linear
from bayesreg.regression.solvers.one_factor import Integrals, OneFactor, integrals, members
from bayesreg.regression.terms.base import Sparse, Term, picking
from bayesreg_kernels.arrays import Bools, Floats, Ints, floats
from bayesreg_kernels.intercepts import LEFT_OUT, NOTHING
from bayesreg_kernels.lanes import LANES
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_AT_ONCE = 2**18
_FEW_ROWS, _STEP = 500, 0.1
# Rows are picked by their own weights, which at 0.5 and 0.7 would leave a total elpd too high by 1 or more.
_LONG_TAIL, _UNEVEN = 0.3, 0.35  # a Pareto k, and an sd of log weights
# Past so many rows in a group, the weights are nearly lognormal, and limits of 0.5 leave the total right.
_MIDDLING_GROUP, _LENIENT = 12, 0.5
_TINY_GROUP = 5  # rows, each of which moves the intercept much, even where its draws do not show it
_SMALL_GROUP = 30  # rows; in a larger group, one row seldom moves the intercept too far for reweighting


def _hard_to_reweight(log_likelihood: Floats, sizes: Ints) -> Bools:
    """Flag the rows, of groups of these ``sizes``, whose weights have a long tail or are very uneven."""
    limits = np.where(sizes > _MIDDLING_GROUP, _LENIENT, [[_LONG_TAIL], [_UNEVEN]])
    hard: Bools = (left_out(log_likelihood)[1] > limits[0]) | (log_likelihood.std(axis=1) > limits[1])
    return hard


@dataclass(frozen=True)
class RowUnits:
    """The ``rows`` as the user gave them, each a unit."""

    posterior: Posterior
    rows: Block

    @cached_property
    def observed(self) -> Floats:
        """Each row's outcome. A suppressed count is drawn from the model, within its range."""
        rows, observed, rng = self.rows, self.rows.outcome.copy(), np.random.default_rng(SEED)
        point = self.posterior.rule.sample(1, rng)
        for width in np.unique(rows.width[rows.width > 0]).tolist():
            (hidden,) = np.nonzero(rows.width == width)
            for at in (hidden[block] for block in blocks(len(hidden), _CELLS_AT_ONCE // int(width))):
                log_chances = self.given(point, at).log_pdf(observed[at, None] + np.arange(width + 1))
                observed[at] += np.argmax(log_chances + rng.gumbel(size=log_chances.shape), axis=1)
        return observed

    def given(self, points: Floats, units: Ints) -> families.Family:
        """Return the units-by-points distribution of the outcomes."""
        rows, predictor = self.rows.take(units), self.posterior.predictor(points)
        return rows.family.distribution(predictor.mean(predictor(rows)), rows.size[:, None], predictor.own)

    def log_likelihood(self, points: Floats, units: Ints) -> Floats:
        """Return the units-by-points log probability of the rows."""
        rows, predictor = self.rows.take(units), self.posterior.predictor(points)
        return rows.log_probability(predictor(rows), rows.family.nuisance(predictor.own))

    def held_out(self) -> Floats | None:
        """Return each row's exact log probability given the others, where the posterior allows."""
        rule, rows, density = self.posterior.solved, self.rows, self.posterior.density
        solve: Callable[[Density], Rule]
        log_likelihood: Callable[[Floats, Ints], Floats]
        if isinstance(rule, Linear):
            grid, solve, log_likelihood = rule.grid, Linear, partial(rule.log_predictive, rows)
        elif rule.quadrature and not density.terms:
            grid, solve, log_likelihood = rule, on_grid, self.log_likelihood
        else:
            return None
        codes, first = rows.alike(rows.outcome, rows.size, *[rows.width] * bool(len(rows.width)))

        def refit(unit: int) -> float:
            return rule.log_integral - log_integral(solve, density, self._others(first[unit]))

        return held_out(grid, lambda points, at: log_likelihood(points, first[at]), len(first), refit)[codes]

    def refitted(self, row: int) -> float:
        """Return a row's log probability from a fit of the others, as `given_others` does."""

        def log_likelihood(posterior: Posterior, points: Floats) -> Floats:
            return replace(self, posterior=posterior).log_likelihood(points, np.array([row]))

        return given_others(self.posterior, self._others(row), log_likelihood)

    def _others(self, row: int) -> Block:
        return self.rows.take(np.delete(np.arange(len(self.rows)), row)).compacted()


@dataclass(frozen=True)
class GroupUnits:
    """The levels of the term at a ``position``, each with its own intercept integrated out.

    ``codes`` has each row's level, and -1 for a control.
    """

    posterior: MixedPosterior
    by_row: RowUnits
    position: int
    codes: Ints

    @property
    def _term(self) -> Term:
        return self.posterior.density.terms[self.position]

    @cached_property
    def _members(self) -> tuple[Ints, Ints]:
        return members(self.codes, len(self._term.labels))

    def leverage(self) -> float:
        """Return about the share that a row has in what is known of its intercept, given all else."""
        (placed,) = np.nonzero(self.codes >= 0)
        some = placed[:: len(placed) // _FEW_ROWS + 1]
        rows, codes = self.by_row.rows.take(some), self.codes[some]
        points = self.posterior.rule.sample(LANES, np.random.default_rng(SEED))
        predictor = self.posterior.predictor(points)
        linear, nuisance = predictor(rows), rows.family.nuisance(predictor.own)
        down, middle, up = (rows.log_probability(linear + step, nuisance) for step in (-_STEP, 0, _STEP))
        information = (2 * middle - up - down).clip(0) / _STEP**2
        own = information * self.posterior.intercepts(self.position, codes, points)[1] ** 2
        return float(np.nanmean(own / (1 + own * np.diff(self._members[1])[codes, None])))

    def totals(self, values: Floats) -> Floats:
        """Return the sums of the rows' ``values`` over each level."""
        return floats(np.bincount(self.codes + 1, values, len(self._members[1]))[1:])

    def _without_intercepts(self, points: Floats, levels: Ints) -> tuple[Ints, Ints, Floats, Floats]:
        """Return the levels' rows and where each level's begin; and the predictors and the intercepts' sds.

        Each intercept is put at its prior mean given the other effects.
        """
        order, firsts = self._members
        counts = firsts[levels + 1] - firsts[levels]
        starts = np.append(0, np.cumsum(counts))
        rows = order[np.arange(starts[-1]) + np.repeat(firsts[levels] - starts[:-1], counts)]
        density = self.posterior.density
        if density.has_one_factor:  # no effect is left, so any points will do
            predictor = self.by_row.rows.take(rows).predictor(density.covariates.centre, points)
            return rows, starts, predictor, np.tile(density.hyper_values(points)[:, 0], (len(levels), 1))
        excess, sd = self.posterior.intercepts(self.position, levels, points)
        predictor = self.posterior.predictor(points)(self.by_row.rows.take(rows))
        return rows, starts, predictor - excess.repeat(counts, axis=0), sd

    def _batches(self, levels: Ints, points: int) -> list[Ints]:
        """Cut the levels into runs whose rows by points are few enough to hold."""
        load = np.cumsum(np.diff(self._members[1])[levels] + 1) // max(_CELLS_AT_ONCE // points, 1)
        return np.split(levels, np.flatnonzero(np.diff(load)) + 1)

    def _integrals(self, points: Floats, levels: Ints, wanted: int) -> tuple[Ints, Ints, Integrals, Floats]:
        at, starts, predictor, sd = self._without_intercepts(points, levels)
        rows = self.by_row.rows.take(at)
        nuisance = self.posterior.density.nuisance(self.posterior.density.hyper_values(points))
        found = integrals(rows, starts, predictor, sd, nuisance, wanted)
        return at, starts, found, rows.log_constants(nuisance)

    def _by_batch(self, work: Callable[[Floats, Ints], Floats], points: Floats, levels: Ints) -> Floats:
        """Join the levels-by-points answers of ``work``. A long level takes a few points at a time."""

        def batch(some: Ints) -> Floats:
            rows = int(np.diff(self._members[1])[some].sum())
            parts = blocks(len(points), max(2 * _CELLS_AT_ONCE // max(rows, 1), LANES))
            return np.concatenate([work(points[at], some) for at in parts], axis=-1)

        return np.concatenate(in_threads(batch, self._batches(levels, len(points))), axis=-2)

    def log_likelihood(self, points: Floats, units: Ints) -> Floats:
        """Return the levels-by-points log probability of all of each level's rows."""
        return self._by_batch(self._log_likelihood, points, units)

    def _log_likelihood(self, points: Floats, levels: Ints) -> Floats:
        _, starts, found, constants = self._integrals(points, levels, NOTHING)
        return floats(found.log_likelihood + _membership(starts).T @ constants)

    def held_out(self) -> Floats | None:
        """Return each level's exact log probability given the others, where the posterior is on a grid."""
        rule, density = self.posterior.solved, self.posterior.density
        if not rule.quadrature or rule.points.shape[1] < len(density.names):
            return None

        def refit(level: int) -> float:
            return rule.log_integral - log_integral(on_grid, OneFactor.of(density), self._others(level))

        return held_out(rule, self.log_likelihood, len(self._members[1]) - 1, refit)

    def refitted(self, level: int) -> float:
        """Return a level's log probability from a fit of the others, as `given_others` does."""

        def log_likelihood(posterior: Posterior, points: Floats) -> Floats:
            other = replace(self, posterior=posterior.mixed, by_row=replace(self.by_row, posterior=posterior))
            return other.log_likelihood(points, np.array([level]))

        return given_others(self.posterior, self._others(level), log_likelihood)

    def _others(self, level: int) -> Block:
        return self.by_row.rows.take(np.flatnonzero(self.codes != level)).compacted()

    def row_log_likelihood(self, points: Floats, units: Ints) -> Floats:
        """Return the same for some rows.

        Where a row moves its intercept too far for leave-one-out to reweight, the intercept is integrated
        out, given the level's other rows.
        """
        values, codes = self.by_row.log_likelihood(points, units), self.codes[units]
        sizes = np.diff(self._members[1])[codes]
        small = (codes >= 0) & (sizes <= _SMALL_GROUP)
        judged = small & ((sizes > _TINY_GROUP) | self._term.centred_intercepts)
        small[judged] = _hard_to_reweight(values[judged], sizes[judged])
        for levels in self._batches(np.unique(codes[small]), len(points)) if small.any() else ():
            at, _, found, constants = self._integrals(points, levels, LEFT_OUT)
            _, ours, theirs = np.intersect1d(units, at, assume_unique=True, return_indices=True)
            values[ours] = found.by_row[theirs] + constants[theirs]
        return values

    def given(self, points: Floats, units: Ints) -> families.Family:
        """Return a distribution with the mean and variance of each level's total, were its intercept new."""
        rows, (mean, variance) = self.by_row.rows, self._by_batch(self._moments, points, units)
        return rows.family.matching(mean, variance, self.totals(rows.size)[units, None])

    def _moments(self, points: Floats, levels: Ints) -> Floats:
        family, predictor = self.by_row.rows.family, self.posterior.predictor(points)
        at, starts, linear, sd = self._without_intercepts(points, levels)
        member, size = _membership(starts), self.by_row.rows.size[at, None]
        nodes = 2 if family.gaussian else int(np.clip(6 * sd.max(initial=0), 7, 40))
        scores, weights = special.roots_hermitenorm(nodes)
        shift, total, moments = member @ sd, member.T, []
        for score in scores:
            found = family.distribution(predictor.mean(linear + score * shift), size, predictor.own).moments()
            moments.append([total @ values for values in np.broadcast_arrays(*found)])
        (means, variances), weights = np.moveaxis(floats(moments), 0, -1), weights / weights.sum()
        mean = means @ weights
        return np.stack([mean, (variances + (means - mean[..., None]) ** 2) @ weights])


def _membership(starts: Ints) -> Sparse:
    """Return the rows-by-levels indicators, for levels whose rows begin at these ``starts``."""
    count = len(starts) - 1
    return picking(np.arange(count).repeat(np.diff(starts)), count)
