"""A regression's posterior density: the likelihood, the priors, and the mode."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from bayesreg.errors import ImproperError
from bayesreg.inference.condense import on_panels
from bayesreg.inference.mode import Mode
from bayesreg.inference.newton import Derivatives, newton
from bayesreg.priors import Flat
from bayesreg.regression.blocks import Block, Blocks, joined, summed
from bayesreg.regression.coefficients import Covariates, LinearPrior
from bayesreg.regression.families import Family
from bayesreg.regression.hypers import Hypers
from bayesreg.regression.separation import fewest_terms, separating, singular
from bayesreg.regression.terms.base import Sparse, Term, picking
from bayesreg_kernels.arrays import Bools, Floats, floats
from bayesreg_kernels.panels import ORDER

type Likelihood = Callable[[Floats, Floats], Floats]

_SUSPECT_SD = 30.0  # on the link's scale: no row that the model fits imperfectly leaves a coefficient so free
DIFFERENCE = 1e-3  # in a hyperparameter's coordinate
_THINNING = 16
_REMEDY = "use a proper one, such as priors.UnitFree() or priors.Normal(mean=0, sd=2.5)."


@dataclass(frozen=True)
class Density:
    """The posterior of the coefficients, in the coordinates of `Covariates`, and then of the ``hypers``.

    Those are the ``terms``' hyperparameters, and last the family's own. The likelihood here is that
    without the terms, whose effects are for the solvers to integrate out.
    """

    data: Blocks
    family: Family
    covariates: Covariates
    prior: LinearPrior
    hypers: Hypers
    terms: Sequence[Term] = ()

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.covariates.names)

    @property
    def names(self) -> list[str]:
        """The names of the parameters."""
        return [*self.covariates.names, *self.hypers.scales]

    @property
    def proper(self) -> bool:
        """Whether all the priors are proper."""
        return not self.prior.flat.any() and self.hypers.proper

    @property
    def rows(self) -> Block:
        """The rows, which must be in memory."""
        assert self.data.whole is not None
        return self.data.whole

    def by_term(self, values: Floats) -> list[Floats]:
        """Split the values of the hyperparameters among the terms."""
        return np.split(values, np.cumsum([len(term.hypers) for term in self.terms], dtype=int), axis=1)[:-1]

    def _variables(self, term: Term) -> slice:
        first = sum(other.size for other in self.terms[: self.terms.index(term)])
        return slice(first, first + term.size)

    def placed(self, term: Term) -> Sparse:
        """Return the matrix that picks a term's variables from those of all the terms."""
        own = self._variables(term)
        return picking(np.arange(own.start, own.stop), own.stop)

    def level_totals(self, term: Term, values: Floats) -> Floats:
        """Return the sums over each level of a term, of ``values`` whose last axis is the rows."""
        assert self.rows.effects is not None
        touched = abs(self.rows.effects[:, self._variables(term)]) @ term.levels.T
        return floats(values @ (touched != 0))

    @cached_property
    def _own(self) -> Hypers:
        return Hypers(self.hypers.every[sum(len(term.hypers) for term in self.terms) :], self.hypers.flat)

    @property
    def has_own(self) -> bool:
        """Whether the last hyperparameter is the family's own."""
        return bool(self._own.every)

    @property
    def has_one_factor(self) -> bool:
        """Whether the only term is a plain intercept."""
        return len(self.terms) == 1 and self.terms[0].plain

    def hyper_values(self, points: Floats) -> Floats:
        """Return the values of all the hyperparameters at each point. Further coordinates are ignored."""
        return self.hypers.values(points[:, self.size : self.size + len(self.hypers)])

    def own(self, values: Floats) -> Floats:
        """Return the family's own parameter from those values; 0 if it has none."""
        return values[:, -1] if self._own.every else np.zeros(len(values))

    def nuisance(self, values: Floats) -> Floats:
        """Return that parameter as the kernels take it."""
        return self.family.nuisance(self.own(values))

    @cached_property
    def _typical_outcome(self) -> float:
        return float(self.rows.outcome.mean()) if len(self.rows) else 0.0

    def precisions(self, values: Floats) -> list[tuple[Floats, Floats]]:
        """Return each term's `Term.precision`, which stops where the data could not tell it from infinite."""
        weight = len(self.rows) * (self._typical_outcome if self.family.discrete else 1)
        most = 1e8 * max(weight, 1) * self.family.information(self.nuisance(values), self._typical_outcome)
        return [term.precision(own, most) for term, own in zip(self.terms, self.by_term(values), strict=True)]

    def parameters(self, points: Floats) -> Floats:
        """Return the coefficients at each point, followed by the hyperparameters' coordinates."""
        parameters = points[:, : self.size + len(self.hypers)].copy()
        shift = parameters[:, : self.size] @ self.covariates.centre
        parameters[:, np.flatnonzero(self.covariates.constant)] -= shift[:, None]
        return parameters

    def values(self, points: Floats) -> Floats:
        """Return the parameters at each point, as the summary shows them."""
        values, hypers = self.parameters(points), self.hyper_values(points)
        for term, own in zip(self.terms, self.by_term(hypers), strict=True):
            own[:] = term.reported(own)
        values[:, self.size :] = hypers[:, list(self.hypers.priors)]
        return values

    @cached_property
    def _tally(self) -> tuple[Floats, Floats]:
        outcomes, times = map(np.concatenate, zip(*self.data.map(_tally), strict=True))
        return outcomes, times

    def log_normaliser(self, nuisance: Floats) -> Floats:
        """Return the sum over the rows of `Family.log_normaliser`."""
        if not self._own.every:
            return np.zeros(len(nuisance))
        outcomes, times = self._tally
        terms = self.family.log_normaliser(outcomes, nuisance[:, None])
        return floats(np.broadcast_to(terms, (len(nuisance), len(times))) @ times)

    def _log_rest(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """Return the hyperparameters' values, and the terms of the log density that have only those."""
        values = self.hypers.values(coordinates)
        return values, self.hypers.log_prior(coordinates) + self.log_normaliser(self.nuisance(values))

    def likelihood(self, points: Floats, values: Floats) -> Floats:
        """Return the log likelihood without its normaliser."""
        centre, nuisance = self.covariates.centre, self.nuisance(values)
        work = partial(Block.log_likelihood, centre=centre, points=points, nuisance=nuisance)
        return floats(sum(self.data.map(work)))

    def log_density(self, points: Floats) -> Floats:
        """Return the log of likelihood times prior, with all constants."""
        return self.log_density_with(self.likelihood, points)

    def log_density_with(self, likelihood: Likelihood, points: Floats) -> Floats:
        """Return the same with a stand-in for `likelihood`."""
        coefficients, (values, rest) = points[:, : self.size], self._log_rest(points[:, self.size :])
        return likelihood(coefficients, values) + self.prior.log_density(coefficients) + rest

    def log_density_of_values(self, values: Floats) -> Floats:
        """Return the log density, up to a constant, of the parameters in their own units."""
        points, size, log_slope = values.copy(), self.size, np.zeros(len(values))
        points[:, :size] += np.outer(points[:, :size] @ self.covariates.centre, self.covariates.constant)
        for column, scale in zip(points.T[size:], self.hypers.scales.values(), strict=True):
            column[:] = scale.coordinate(column)
            log_slope += scale.log_slope(column)
        inside = np.isfinite(points).all(axis=1)
        return np.where(inside, self.condensed().log_density(points) - log_slope, -np.inf)

    def derivatives_at(self, coefficients: Floats, coordinates: Floats) -> list[Derivatives]:
        """Return the derivatives in the coefficients, at each of the hyperparameters' ``coordinates``."""
        values, rest = self._log_rest(coordinates)
        work = partial(_derivatives, self.covariates.centre, coefficients, self.nuisance(values).tolist())
        value, gradient, information = self.prior.derivatives(coefficients)
        parts = zip(rest, zip(*self.data.map(work), strict=True), strict=True)
        return [summed([(value + constant, gradient, information), *blocks]) for constant, blocks in parts]

    def derivatives(self, point: Floats) -> Derivatives:
        """Return the log density at a point, its gradient and its negated Hessian."""
        size = self.size
        if not len(self.hypers):
            return self.derivatives_at(point, np.empty((1, 0)))[0]
        middle, up, down = self.derivatives_at(
            point[:size], point[size:] + DIFFERENCE * floats([[0], [1], [-1]])
        )
        information = np.empty((size + 1, size + 1))
        information[:size, :size] = middle[2]
        information[size, :size] = information[:size, size] = (down[1] - up[1]) / (2 * DIFFERENCE)
        information[size, size] = (2 * middle[0] - up[0] - down[0]) / DIFFERENCE**2
        return middle[0], np.append(middle[1], (up[0] - down[0]) / (2 * DIFFERENCE)), information

    def without_prior(self) -> Self:
        """Return the likelihood alone."""
        flat = LinearPrior(self.covariates.to_coefficients, [Flat()] * self.size)
        return replace(self, prior=flat, hypers=replace(self.hypers, flat=True))

    def without_terms(self) -> Density:
        """Return the posterior of the same rows without the random terms."""
        return Density(self.data, self.family, self.covariates, self.prior, self._own) if self.terms else self

    @property
    def thinned(self) -> Density:
        """A likeness of this posterior from a sample of the rows, where they are many; else itself."""
        return self._sample or self  # to cache self would make a cycle, and keep the design in memory

    @cached_property
    def _sample(self) -> Density | None:
        rows, least = self.data.whole, max(4_000, 100 * self.size)
        count = self.covariates.rows if rows is None else len(rows)
        if self.terms or not self.family.additive or count < _THINNING * least:
            return None
        if rows is None:  # its samples lack any controls
            some = joined(self.covariates.samples)
            return None if len(some) < least or self.family.has_controls else replace(self, data=some)
        some = rows.take(
            np.sort(np.random.default_rng(0).choice(len(rows), len(rows) // _THINNING, replace=False))
        )
        weight = len(rows) / len(some)
        return replace(self, data=replace(some, outcome=some.outcome * weight, size=some.size * weight))

    @cached_property
    def rough_mode(self) -> Mode:
        """Where Newton's method stops with the hyperparameters at typical values, at a mode or not."""
        start, span = self.covariates.start(), self.covariates.most - self.covariates.least
        if self.thinned is not self:
            rough = self.thinned.rough_mode
            # A rare level may be separated in the sample, and would be a poor place to start.
            if (np.abs(rough.point - start) * span < 100).all():
                start = np.where(rough.sd * span < 2, rough.point, start)
        typical = self.hypers.start()[None]
        return newton(
            lambda point: self.derivatives_at(point, typical)[0],
            start,
            # Sds shrink as the root of the rows, so this holds the linear predictor to a fixed accuracy.
            tolerance=1e-3 if len(self.hypers) else min(1e-7 * math.sqrt(self.covariates.rows + 1), 1e-3),
        )

    @cached_property
    def coefficients(self) -> Mode:
        """The coefficients' mode at typical hyperparameters; ImproperError if flat priors leave none."""
        flat = self.prior.flat
        if not flat.any():
            return self.rough_mode
        directions, involved = floats(np.linalg.inv(self.prior.matrix)[:, flat]), flat.copy()
        involved[flat] = singular(directions, self.covariates)
        if involved.any():
            raise ImproperError(
                f"The posterior is improper: the design is singular in {self.named(involved)}, so the "
                "likelihood is level along a direction with a flat prior. In a product or a power, write "
                f"center(x) for a variable that is far from 0. Otherwise drop a term, or {_REMEDY}"
            )
        # A rare level hardly spreads its column, so it is the range that tells how far a row can move.
        span = (self.covariates.most - self.covariates.least).clip(self.covariates.spread)
        to_coefficients = self.covariates.to_coefficients
        if self.family.gaussian or (self.rough_mode.sd * span < _SUSPECT_SD).all():
            return self.rough_mode
        if (direction := separating(directions, self.covariates, self.data)) is None:
            return self.rough_mode
        # Newton's method runs off along every term that takes part. If that is all, the fewest will do.
        sd = np.sqrt(np.sum(to_coefficients @ self.rough_mode.covariance * to_coefficients, axis=1))
        involved = flat & ~(sd * span < _SUSPECT_SD**2)
        if involved[flat].all() or not involved.any():
            involved = fewest_terms(direction, flat, self.covariates, self.data)
        raise ImproperError(
            f"The posterior is improper: the outcomes are separated by {self.named(involved)}, so the "
            "likelihood rises for ever along a direction with a flat prior. A level with no events does "
            f"that. To fit it, {_REMEDY}"
        )

    @cached_property
    def mode(self) -> Mode:
        """The joint mode."""
        if not len(self.hypers):
            return self.coefficients
        longest = np.append(np.full(self.size, np.inf), 1.0)
        start = np.append(self.coefficients.point, self.hypers.start())
        return newton(self.derivatives, start, longest=longest, tolerance=1e-4)

    def named(self, chosen: Bools) -> str:
        """List some of the coefficients."""
        names = np.array(self.covariates.names)[chosen].tolist()
        return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")

    def condensed(self) -> Density:
        """Return the same posterior from few rows, where there are an intercept and one covariate."""
        covariates, plain = self.covariates, self.family.additive and not self.hypers.every
        if (
            not plain
            or covariates.constant.tolist() != [True, False]
            or covariates.has_offset
            or covariates.rows < 200
        ):
            return self
        # A posterior that the data hold is spent long before this slope.
        width = 2 / float(abs(self.mode.point[1]) + 30 * self.mode.sd[1])
        panels = (covariates.most[1] - covariates.least[1]) / width + 1
        if not panels < min(covariates.rows / (4 * ORDER), 2**14):
            return self
        parts = self.data.map(partial(_on_panels, covariates.least[1], width, math.floor(panels)))
        position, outcome, size = np.hstack([sums for sums, _ in parts])
        position, row = np.unique(position, return_inverse=True)
        columns, none = (
            np.stack([np.ones(len(position)), covariates.least[1] + width * position]),
            np.empty(0),
        )
        outcome, size = (floats(np.bincount(row, values)) for values in (outcome, size))
        return replace(
            self, data=Block(self.family, columns, none, outcome, size, none, None, sum(c for _, c in parts))
        )


def _tally(block: Block) -> tuple[Floats, Floats]:
    return block.family.tally(block.outcome)


def _derivatives(
    centre: Floats, point: Floats, nuisances: Sequence[float], block: Block
) -> list[Derivatives]:
    return [block.derivatives(centre, point, nuisance) for nuisance in nuisances]


def _on_panels(least: float, width: float, panels: int, block: Block) -> tuple[Floats, float]:
    """Move the rows to a few positions, which keeps the likelihood for slopes up to 2 / ``width``."""
    counts = np.stack([block.outcome, block.size])
    return np.vstack(on_panels((block.columns[1] - least) / width, counts, panels)), block.constant
