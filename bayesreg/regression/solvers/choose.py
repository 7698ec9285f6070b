"""Choose the route to a regression's posterior."""

import math
from contextlib import suppress
from functools import partial

import numpy as np

from bayesreg.distributions.base import Marginals
from bayesreg.distributions.scales import LINEAR
from bayesreg.distributions.views import OnScale, Stacked
from bayesreg.errors import ImproperError, warn
from bayesreg.inference.diagnostics import EFFECTIVE_DRAWS, Diagnostics
from bayesreg.inference.importance import Sampled, importance_sample
from bayesreg.inference.mode import Mode
from bayesreg.inference.newton import Laplace, laplace_error
from bayesreg.inference.planar import Plane
from bayesreg.inference.quadrature import integrate
from bayesreg.inference.rules import Rule
from bayesreg.regression.density import Density
from bayesreg.regression.posterior import JointDraws, MixedPosterior, Posterior
from bayesreg.regression.solvers.linear import Linear, LinearMixed
from bayesreg.regression.solvers.one_factor import OneFactor
from bayesreg.regression.solvers.sparse.chains import Chains
from bayesreg.regression.solvers.sparse.sampler import log_evidence, sample
from bayesreg.regression.solvers.sparse.start import find_start
from bayesreg.regression.solvers.sparse.system import SparseSystem
from bayesreg.regression.solvers.starts import clear_of_walls
from bayesreg.regression.solvers.taylor import sample_by_cubic
from bayesreg.regression.solvers.whitened import Whitened
from bayesreg.regression.tails import tail_powers
from bayesreg.results.estimator import Options
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.mixed import Approximation

_CHEAP_WORK = 5_000
_MOST_WHOLE_COST = 1e8  # multiplications in a factor, for which a fit takes minutes
_TINY = 1e-300
_NO_CURVATURE = (
    "No normal distribution matches this posterior at its mode, as when the coefficients can fit every row "
    "exactly, or a covariate has a value far beyond its others."
)


def solve(density: Density, options: Options) -> Posterior:
    """Take the route that ``options.method`` names, or for ``"auto"`` the most exact."""
    if options.method == "laplace":
        return approximate(density, options)
    powers, count = tail_powers(density), len(density.names)
    exact, normal_priors = options.method != "sample", not density.prior.student_t[2].any()
    linear = exact and density.family.gaussian and normal_priors and len(density.hypers) <= 2
    gridded = exact and count <= 2 and (not density.terms or density.has_one_factor)
    if options.method == "grid" and not (linear or gridded):
        raise ValueError(
            'method="grid" is for one or two parameters and at most a plain random intercept, and this '
            f'model has {count} parameters. Use "auto".'
        )
    if not density.terms:
        rule = Linear(density) if linear else on_grid(density) if gridded else _weighted(density, options)
        if rule is not None:
            return Posterior(density, rule, _marginals(density, rule), options, powers)
        _check_residuals(density)
    system = SparseSystem(density)
    start = find_start(system)
    if linear and not system.detached:
        solver = LinearMixed(system, start[0])
        rule, marginals = solver.solve(start[1])
        return MixedPosterior(density, rule, marginals, options, powers, partial(solver.draws, rule, options))
    if gridded:
        rule, simulate = on_grid(OneFactor.of(density)), partial(_joint_draws, system, start, options)
        return MixedPosterior(density, rule, _marginals(density, rule), options, powers, simulate)
    chains, points, joint, diagnostics = _run_chains(system, start, options)
    rule = Sampled(points, np.full(len(points), 1 / len(points)), diagnostics)
    marginals, later = rule.marginals(density.values), partial(log_evidence, chains, points)
    if not density.terms:
        return Posterior(density, rule, marginals, options, powers, later)
    return MixedPosterior(density, rule, marginals, options, powers, partial(_given, joint), later)


def approximate(density: Density, options: Options) -> Posterior:
    """Return the normal approximation at the mode, with any random intercept integrated out."""
    if density.terms and not density.has_one_factor:
        raise ImproperError(
            "The normal approximation is offered for at most one random intercept. The default method gives "
            "the posterior itself."
        )
    rng, smooth = np.random.default_rng(options.seed), OneFactor.of(density) if density.terms else density
    mode, likeness = smooth.mode, smooth.thinned
    if likeness is not smooth and not (likeness.rough_mode.sd < 2 * smooth.rough_mode.sd).all():
        likeness = smooth  # the sample lacks a rare level's rows or events
    try:
        error = laplace_error(likeness.log_density, mode if likeness is smooth else likeness.mode, rng)
        rule = Laplace(mode, rng, error)
    except np.linalg.LinAlgError:
        raise ImproperError(f"{_NO_CURVATURE} The default method needs none.") from None
    if isinstance(smooth, OneFactor):
        simulate = partial(_normal_draws, smooth, rule, options)
        return MixedPosterior(density, rule, _marginals(density, rule), options, None, simulate)
    return Posterior(density, rule, _marginals(density, rule), options)


def on_grid(density: Density) -> Rule:
    """Integrate a posterior of one or two parameters."""
    if len(density.hypers):
        return integrate(
            density.log_density, [density.mode], {density.names[0]: LINEAR, **density.hypers.scales}
        )
    return Plane(density.condensed().log_density, density.mode, density.covariates.to_coefficients)


def _run_chains(
    system: SparseSystem, start: tuple[Approximation, Mode], options: Options
) -> tuple[Chains, Floats, JointDraws, Diagnostics]:
    """Sample. If detached terms mix so slowly that the whole factor is quicker, begin again with that."""
    chains = Chains(system, *start, np.random.default_rng(options.seed))
    can_attach = bool(system.detached) and system.whole_cost < _MOST_WHOLE_COST
    # The whole factor needs about an iteration for ten draws, and four multiplications take a unit of work.
    iterations = max(options.effective_draws, EFFECTIVE_DRAWS) / 10
    patience = iterations * system.whole_cost / 4 if can_attach else math.inf
    points, joint, diagnostics = sample(chains, options.effective_draws, patience)
    if diagnostics.shortfall and can_attach:
        whole = SparseSystem(system.density, whole=True)
        return _run_chains(whole, find_start(whole), options)
    return chains, points, joint, diagnostics


def _weighted(density: Density, options: Options) -> Rule | None:
    """Sample a model without terms by importance sampling, or return None if chains should do it."""
    in_memory = density.data.whole is not None  # chains would read every partition thousands of times
    with suppress(np.linalg.LinAlgError):  # chains do not start from the joint mode
        rule = _importance(density, options)
        return None if rule.diagnostics.shortfall and in_memory else rule
    if not in_memory:
        raise ImproperError(f"{_NO_CURVATURE} Fit the model in memory.")
    return None


def _check_residuals(density: Density) -> None:
    """Refuse rows that the formula fits exactly, if the posterior then piles up at a spread of 0."""
    family, rows = density.family, density.rows
    if family.discrete or not len(density.hypers) or not len(rows):
        return
    (own,) = density.hypers.every
    eta = rows.outcome if family.gaussian else np.log(rows.outcome)
    eta, design = eta - (rows.offset if len(rows.offset) else 0), rows.columns.T - density.covariates.centre
    design /= density.covariates.spread
    fit, _, rank, _ = np.linalg.lstsq(design, eta)
    is_exact = np.abs(eta - design @ fit).max() <= 1e-12 * np.abs(eta).max()
    # The log density of the spread's log, far down. Each row to spare divides the density by the spread.
    tail = density.hypers.priors[0].log_density(floats(_TINY)) + (1 + rank - len(rows)) * np.log(_TINY)
    if is_exact and tail > -50:
        raise ImproperError(
            f"The posterior is improper: the formula fits every row exactly. Give {own.name} as a number, "
            "or a prior that keeps it from 0."
        )


def _importance(density: Density, options: Options) -> Rule:
    """Draw about the mode, and weigh by the quickest density that serves."""
    rng, target = np.random.default_rng(options.seed), options.effective_draws
    if drawn := sample_by_cubic(density, rng, target):
        return drawn
    start = clear_of_walls(density)
    if start is density.mode and (quick := Whitened.of(density)):
        return quick.sample(rng, target)
    patient = density.data.whole is None
    return importance_sample(
        density.log_density, start, rng, target, parameters=density.parameters, patient=patient
    )


def _marginals(density: Density, rule: Rule) -> Marginals:
    if not isinstance(rule, Plane | Laplace):  # these two hold coordinates, and know only their combinations
        return rule.marginals(density.values)
    unit, size = np.eye(len(density.names)), density.size
    scales = zip(unit[size:], density.hypers.scales.values(), strict=True)
    hypers = [OnScale(rule.combinations(own[None]), scale) for own, scale in scales]
    coefficients = rule.combinations(density.covariates.to_coefficients @ unit[:size])
    return Stacked([coefficients, *hypers]) if hypers else coefficients


def _given(joint: JointDraws) -> JointDraws:
    return joint


def _joint_draws(system: SparseSystem, start: tuple[Approximation, Mode], options: Options) -> JointDraws:
    chains = Chains(system, *start, np.random.default_rng(options.seed))
    cheap = chains.work < _CHEAP_WORK  # then the effects come nearer to the parameters' accuracy
    _, joint, diagnostics = sample(chains, options.effective_draws * (4 if cheap else 1))
    if diagnostics.shortfall:
        warn(diagnostics.shortfall)
    return joint


def _normal_draws(density: OneFactor, rule: Rule, options: Options) -> JointDraws:
    return JointDraws(
        rule.points, density.normal_effects(rule.points, np.random.default_rng(options.seed)), len(rule)
    )
