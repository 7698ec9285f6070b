"""The routes from a logit's density to its posterior: a grid, draws, or the normal approximation."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.draws import Draws
from bayesreg.distributions.families import Normal
from bayesreg.distributions.mixture import Mixture
from bayesreg.distributions.scales import LINEAR, Scale
from bayesreg.distributions.views import OnScale, Stacked, WithMoments
from bayesreg.inference.hmc import sample_posterior
from bayesreg.inference.importance import Sampled
from bayesreg.inference.joints import Functions
from bayesreg.inference.newton import Laplace, laplace_error
from bayesreg.inference.planar import Plane
from bayesreg.inference.quadrature import Grid, integrate
from bayesreg.inference.rules import Rule
from bayesreg.regression.density import Logit, MixedLogit
from bayesreg.regression.starts import clear_of_walls
from bayesreg.regression.tails import tail_powers
from bayesreg.regression.trials import Trials
from bayesreg.regression.whitened import Whitened
from bayesreg.results.estimator import Options
from bayesreg_kernels.arrays import Floats, Ints, floats

_DRAWS_PER_EFFECTIVE = 5  # fresh draws from a grid are cheap
_CELLS_KEPT = 2**24


@dataclass(frozen=True)
class Posterior:
    """A logit's ``density``, and the ``rule`` that integrates over it; ``powers`` are as in `tail_powers`."""

    density: Logit
    rule: Plane | Grid | Sampled | Laplace
    options: Options
    powers: Floats | None = None
    _kept: dict[int, Floats] = field(default_factory=dict, repr=False)

    @property
    def tau_scale(self) -> Scale | None:
        """The scale of the last coordinate, if that is tau's."""
        return self.density.scale if isinstance(self.density, MixedLogit) else None

    def values(self, points: Floats) -> Floats:
        """Return the parameters at each point."""
        values = self.density.parameters(points)
        if self.tau_scale is not None:
            values[:, -1] = self.tau_scale.value(values[:, -1])
        return values

    @property
    def joint(self) -> Joint:
        """The parameters' joint distribution."""
        return _Parameters(self.rule, self.values, self)

    def marginals(self) -> Marginals:
        """Return the parameters' marginals, with no finite value for a moment that does not exist."""
        marginals = self._marginals()
        if (powers := self.powers) is None or (powers > 2).all():
            return marginals
        (mean, sd), (above, below) = marginals.moments(), np.where(powers <= 1, np.inf, 0.0)
        return WithMoments(marginals, mean + above - below, np.where((powers > 2).all(axis=0), sd, np.inf))

    def _marginals(self) -> Marginals:
        rule, matrix = self.rule, self.density.covariates.to_coefficients
        if isinstance(rule, Sampled):
            return Draws(self.values(rule.points), rule.weights, rule.diagnostics.effective_draws)
        if isinstance(rule, Grid):
            return Stacked([rule.marginal(0), rule.marginal(1)])
        if self.tau_scale is None:
            return self.combinations(matrix)
        unit = np.eye(len(matrix) + 1)
        tau = OnScale(self.combinations(unit[-1:]), self.tau_scale)
        return Stacked([self.combinations(matrix @ unit[:-1]), tau])

    def combinations(self, directions: Floats, shift: Floats | float = 0.0) -> Marginals:
        """Return the marginals of ``directions @ point + shift``, on a plane or under the approximation."""
        if isinstance(self.rule, Plane):
            return self.rule.combinations(directions, shift)
        mode = self.density.mode
        sd = np.linalg.norm(directions @ np.linalg.cholesky(mode.covariance), axis=1)
        return Mixture.exact(Normal(directions @ mode.point + shift, sd))

    @cached_property
    def draws(self) -> Rule:
        """Weighted draws for the answers that are simulated: the sampler's own, or else seeded ones."""
        if isinstance(self.rule, Sampled):
            return self.rule
        size = _DRAWS_PER_EFFECTIVE * self.options.effective_draws
        size = min(size, max(_CELLS_KEPT // self.rule.points.shape[1], self.options.effective_draws))
        points = self.rule.sample(size, np.random.default_rng(self.options.seed))
        return Rule(points, np.full(size, 1 / size), replace(self.rule.diagnostics, effective_draws=size))

    def intercepts(self, groups: Ints, points: Floats | None = None, seed: int | None = None) -> Floats:
        """Draw groups-by-points intercepts; by default at the `draws`, and then the same on every call."""
        density = self.density
        assert isinstance(density, MixedLogit)
        kept = self._kept if points is None else {}
        points = self.draws.points if points is None else points
        tau, (distinct, repeats) = density.tau_at(points), np.unique(groups, return_inverse=True)
        values = np.empty((len(distinct), len(points)))
        for row, group in zip(values, distinct.tolist(), strict=True):
            rng = np.random.default_rng([self.options.seed if seed is None else seed, group + 1])
            row[:] = kept[group] if group in kept else density.intercepts.sample(points, tau, group, rng)
            if kept is self._kept and len(kept) * len(points) < _CELLS_KEPT:
                kept.setdefault(group, row.copy())
        return values[repeats]

    def log_odds(self, rows: Trials, points: Floats | None = None, seed: int | None = None) -> Floats:
        """Return rows-by-points log odds, with any intercepts drawn as `intercepts` draws them."""
        values = rows.log_odds(
            self.density.covariates.centre, self.draws.points if points is None else points
        )
        return values + self.intercepts(rows.groups, points, seed) if len(rows.groups) else values

    def predictor(self, points: Floats | None = None) -> Callable[[Trials], Floats]:
        """Return `log_odds` as a function of the rows. Without groups, it can be sent to a partition."""
        if isinstance(self.density, MixedLogit):
            return partial(self.log_odds, points=points)
        points = self.draws.points if points is None else points
        return partial(Trials.log_odds, centre=self.density.covariates.centre, points=points)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_kept": {}}


@dataclass(frozen=True)
class _Parameters(Functions):
    """Draws of the parameters. Unless they were sampled, a difference of two coefficients is exact."""

    posterior: Posterior

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        matrix = self.posterior.density.covariates.to_coefficients
        exact = isinstance(self.rule, Plane | Laplace) and self.posterior.tau_scale is None
        if (
            not exact
            or kind != "difference"
            or (self.posterior.powers is not None and (self.posterior.powers <= 2).any())
        ):
            return None
        return self.posterior.combinations(matrix[[first]] - matrix[second])


def infer(density: Logit, options: Options) -> Posterior:
    """Take the route that ``options.method`` names, or for ``"auto"`` the fastest that is exact."""
    mode, rng = density.mode, np.random.default_rng(options.seed)
    powers = tail_powers(density)
    if options.method == "laplace":
        likeness = density.thinned
        error = laplace_error(likeness.log_density, likeness.summit, rng)
        return Posterior(density, Laplace(mode, rng, error), options)
    if len(mode.point) > 2 and options.method == "grid":
        raise ValueError(
            f'method="grid" is for one or two parameters, and this model has {len(mode.point)}. Use "auto".'
        )
    if len(mode.point) > 2 or options.method == "sample":
        start = clear_of_walls(density)
        if start is mode and (quick := Whitened.of(density)):
            return Posterior(density, quick.sample(rng, options.effective_draws), options, powers)
        in_memory = isinstance(density.data, Trials)  # chains would read every partition thousands of times
        sampled = sample_posterior(
            density.log_density,
            start,
            rng,
            options.effective_draws,
            gradient=density.gradient if in_memory else None,
            parameters=density.parameters,
            evidence=density.proper,
        )
        return Posterior(density, sampled, options, powers)
    return Posterior(density, on_grid(density), options, powers)


def on_grid(density: Logit) -> Plane | Grid:
    """Integrate a posterior of one or two parameters."""
    mode = density.mode
    if isinstance(density, MixedLogit):
        fine = replace(density, intercepts=replace(density.intercepts, fineness=1.5))
        if density.scale is not None:
            return integrate(
                fine.log_density, [mode], {density.covariates.names[0]: LINEAR, "tau": density.scale}
            )
        return Plane(fine.log_density, mode, density.covariates.to_coefficients)
    return Plane(density.condensed(mode).log_density, mode, floats(density.covariates.to_coefficients))
