"""The normal family under normal or flat priors. Given the hyperparameters, all else is normal."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from bayesreg.distributions.base import Marginals
from bayesreg.distributions.families import Normal
from bayesreg.distributions.mixture import Components
from bayesreg.distributions.views import Stacked
from bayesreg.errors import ImproperError
from bayesreg.inference.diagnostics import SEED
from bayesreg.inference.mixing import mix
from bayesreg.inference.mode import LogDensity, Mode, find_modes
from bayesreg.inference.quadrature import integrate
from bayesreg.inference.rules import Rule
from bayesreg.regression.blocks import Block, summed
from bayesreg.regression.density import Density
from bayesreg.regression.posterior import MOST_KEPT, JointDraws
from bayesreg.regression.solvers.sparse.start import log_marginal
from bayesreg.regression.solvers.sparse.system import SparseSystem
from bayesreg.results.estimator import Options
from bayesreg_kernels import mixed
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.lanes import LANES
from bayesreg_kernels.special import HALF_LOG_2PI
from bayesreg_kernels.threads import blocks, in_threads

_CHEAP_ENTRIES = 2_000  # with fewer, more draws bring the effects nearer to the parameters' accuracy
_REMEDY = "Give sigma and tau numbers, or proper priors such as priors.HalfNormal(scale=...)."


def _over_hypers(density: Density, log_density: LogDensity, modes: Callable[[], list[Mode]]) -> Rule:
    if not len(density.hypers):
        return Rule(np.empty((1, 0)), np.ones(1), log_integral=float(log_density(np.empty((1, 0)))[0]))
    return integrate(log_density, modes(), density.hypers.scales, remedy=_REMEDY)


class Linear(Rule):
    """The posterior of a linear model without random terms, from one pass of sums of squares.

    In a basis that makes both the data's information and the prior's diagonal, each coordinate is
    independent given sigma. Its `points` are a few draws, since every marginal is exact.
    """

    exact_combinations = True

    def __init__(self, density: Density) -> None:
        self._density, self._origin = density, density.coefficients.point
        start, centre = density.hypers.start()[None], density.covariates.centre
        self._typical = float(density.nuisance(density.hypers.values(start))[0])
        work = partial(Block.derivatives, centre=centre, point=self._origin, nuisance=self._typical)
        self._fit, data, information = summed(density.data.map(work))
        self._constant, prior, precision = density.prior.derivatives(self._origin)
        unit = (information + precision).diagonal() ** -0.5
        try:
            shares, basis = linalg.eigh(
                *(matrix * np.outer(unit, unit) for matrix in (information, information + precision))
            )
        except linalg.LinAlgError:
            raise ImproperError(
                "Some terms are collinear to within rounding, and their priors are too wide to tell them "
                "apart. In a product or a power, write center(x) for a variable that is far from 0. "
                "Otherwise drop a term, or use narrower priors."
            ) from None
        # With a share of 0, the rounding in a collinear direction's gradient would win as sigma goes to 0.
        self._shares = np.where(shares > 1 - 1e-13, 1.0, shares.clip(1e-17))
        self._basis = unit[:, None] * basis
        if not precision.any():
            self._shares[:] = 1
        self._gradients = data @ self._basis, prior @ self._basis
        self._constant += np.linalg.slogdet(self._basis)[1] + density.size * HALF_LOG_2PI
        if not density.hypers.proper and -2 * self._fit <= 1e-24 * density.covariates.rows:
            raise ImproperError(f"The posterior is improper: the formula fits every row exactly. {_REMEDY}")
        path = start + np.arange(-30, 10, 0.5)[:, None]
        self.grid = _over_hypers(
            density,
            self._log_density,
            lambda: find_modes(self._log_density, path, np.ones(1), tolerance=1e-2),
        )
        points = self.sample(400, np.random.default_rng(SEED))
        super().__init__(
            points, np.full(400, 1 / 400), self.grid.diagnostics, log_integral=self.grid.log_integral
        )

    def _given(self, coordinates: Floats) -> tuple[Floats, Floats, Floats]:
        """Return 1 / sigma^2, and the points-by-coordinates means and precisions in the basis."""
        nuisance = self._density.nuisance(self._density.hypers.values(coordinates))
        ratio = nuisance[:, None] / self._typical
        precision = ratio * self._shares + (1 - self._shares)
        return nuisance, (ratio * self._gradients[0] + self._gradients[1]) / precision, precision

    def _log_density(self, coordinates: Floats) -> Floats:
        (nuisance, mean, precision), density = self._given(coordinates), self._density
        rest = density.hypers.log_prior(coordinates) + density.log_normaliser(nuisance) + self._constant
        return floats(
            rest
            + self._fit * nuisance / self._typical
            + np.sum(precision * mean**2 - np.log(precision), 1) / 2
        )

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        coordinates = self.grid.sample(size, rng)
        _, mean, precision = self._given(coordinates)
        return np.hstack([self._origin + rng.normal(mean, precision**-0.5) @ self._basis.T, coordinates])

    def given(self, directions: Floats, shift: Floats, noise: float, coordinates: Floats) -> Components:
        """Return the components of ``directions @ point + shift``, plus ``noise`` times an outcome's own."""
        return partial(self._normals, directions, shift, noise, *self._given(coordinates))

    def _normals(
        self,
        directions: Floats,
        shift: Floats,
        noise: float,
        nuisance: Floats,
        mean: Floats,
        precision: Floats,
        rows: Ints,
    ) -> Normal:
        chosen = directions[rows, : len(self._origin)]
        loadings, centre = chosen @ self._basis, chosen @ self._origin + shift[rows]
        return Normal(
            centre[:, None] + loadings @ mean.T, np.sqrt(loadings**2 @ (1 / precision.T) + noise / nuisance)
        )

    def combinations(self, directions: Floats, shift: Floats | float = 0.0, noise: float = 0.0) -> Marginals:
        return mix(
            self.grid,
            partial(self.given, directions, np.broadcast_to(shift, len(directions)), noise),
            len(directions),
        )

    def marginals(self, values: Callable[[Floats], Floats]) -> Marginals:
        coefficients = self.combinations(self._density.covariates.to_coefficients)
        return (
            Stacked([coefficients, self.grid.marginals(values)])
            if len(self._density.hypers)
            else coefficients
        )

    def log_predictive(self, rows: Block, coordinates: Floats, at: Ints) -> Floats:
        """Return the rows-by-points log density of some rows, each given sigma and all the others."""
        some = rows.take(at)
        shift = some.offset if len(some.offset) else np.zeros(len(some))
        fitted = self.given(some.columns.T - self._density.covariates.centre, shift, 0, coordinates)(
            np.arange(len(at))
        )
        (mean, variance), nuisance = fitted.moments(), self._given(coordinates)[0]
        left = 1 - variance * nuisance  # one less the leverage
        density = (
            np.log(left * nuisance) - (some.outcome[:, None] - mean) ** 2 * nuisance / left
        ) / 2 - HALF_LOG_2PI
        return np.where(left > 1e-10, density, -math.inf)


@dataclass(frozen=True)
class LinearMixed:
    """The exact marginals of a linear mixed model's parameters, with one or two hyperparameters at most."""

    system: SparseSystem
    approximation: mixed.Approximation

    def solve(self, mode: Mode) -> tuple[Rule, Marginals]:
        """Return the rule over the hyperparameters, and the marginals."""
        density = self.system.density
        grid = _over_hypers(density, partial(log_marginal, self.system, self.approximation), lambda: [mode])
        parts = [mix(grid, self._given, density.size)]
        return grid, Stacked(
            [*parts, grid.marginals(density.hypers.values)] if len(density.hypers) else parts
        )

    def draws(self, grid: Rule, options: Options) -> JointDraws:
        """Draw the hyperparameters from their ``grid``, and all else from its normal given those."""
        system, count, rng = self.system, len(self.system.places), np.random.default_rng(options.seed)
        wanted = options.effective_draws * (4 if system.entries + system.design.nnz < _CHEAP_ENTRIES else 1)
        sets = -(-min(wanted, MOST_KEPT // max(count, 1)) // LANES)
        coordinates = grid.sample(sets * LANES, rng)
        effects, x = np.empty((count, sets, LANES), np.float32), np.empty((sets, LANES, system.density.size))

        def draw(job: tuple[slice, np.random.Generator]) -> None:
            at, rng = job
            settings = system.settings(coordinates[at.start * LANES : at.stop * LANES])
            z = rng.standard_normal((at.stop - at.start, system.size, LANES))
            drawn = system.prepared(self.approximation, settings, z)[0][:, system.width : -1]
            effects[:, at], x[at] = drawn[:, system.places].transpose(1, 0, 2), drawn[:, count:].mT

        jobs = blocks(sets, 2**14 // system.size)
        in_threads(draw, list(zip(jobs, rng.spawn(len(jobs)), strict=True)))
        points = np.hstack([system.points(x.reshape(sets * LANES, -1)), coordinates])
        return JointDraws(points, effects.reshape(count, len(points)), len(points))

    def _given(self, coordinates: Floats) -> Components:
        system, density = self.system, self.system.density
        settings, moments = system.settings(coordinates), np.empty((2, density.size, len(coordinates)))
        directions = density.covariates.to_coefficients @ system.points(np.eye(density.size)).T
        for at in blocks(len(settings), LANES):
            trace, state = system.prepared(self.approximation, settings[at])
            count = at.stop - at.start
            moments[0, :, at] = directions @ trace[0, -1 - density.size : -1, :count]
            for some in blocks(density.size, 2**16 // system.size):
                vectors = np.zeros((some.stop - some.start, system.size, LANES))
                vectors[:, -density.size :] = directions[some, :, None]
                mixed.whitened(self.approximation, state, vectors=vectors)
                moments[1, some, at] = np.sqrt(np.einsum("ijk,ijk->ik", vectors, vectors))[:, :count]
        return Normal(*moments).__getitem__
