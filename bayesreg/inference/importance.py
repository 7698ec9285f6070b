"""Adaptive importance sampling, for any smooth density on unbounded coordinates."""

import math
from collections.abc import Callable

import numpy as np

from bayesreg.distributions.draws import resample
from bayesreg.errors import ImproperError
from bayesreg.inference.diagnostics import EFFECTIVE_DRAWS, Diagnostics
from bayesreg.inference.mode import LogDensity, Mode
from bayesreg.inference.progress import Progress
from bayesreg.inference.proposals import Ellipse, Proposal, kish_size
from bayesreg.inference.psis import MOST_PARETO_K, pareto_smooth
from bayesreg.inference.rules import Rule, normalise
from bayesreg_kernels.arrays import Floats

#: Maps points to the parameters, points by parameters, whose effective draws are counted.
type Parameters = Callable[[Floats], Floats]

#: The most values (1 GB) in a sampler's draws.
MOST_VALUES = 2**27
# A proposal is kept if this share of its draws is effective. Less is asked of each refit.
_EFFICIENCIES = (0.7, 0.55, 0.45, 0.35, 0.25, 0.18, 0.12, 0.08, 0.05, 0.03, 0.0)
_EFFICIENCIES_BEFORE_FALLBACK = (0.7, 0.4, 0.25, 0.15)
_MOST_DRAWS_PER_EFFECTIVE = 100
_BATCH = 4096
_FEW_DIMENSIONS = 12


class Sampled(Rule):
    """Weighted draws from a posterior."""

    reducible = True

    def __init__(
        self, points: Floats, weights: Floats, diagnostics: Diagnostics, log_integral: float = math.nan
    ) -> None:
        super().__init__(points, weights, diagnostics, log_integral=log_integral)

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        return self.points[resample(self.weights, size, rng)]


def importance_sample(
    log_density: LogDensity,
    mode: Mode,
    rng: np.random.Generator,
    effective_draws: int = EFFECTIVE_DRAWS,
    *,
    parameters: Parameters | None = None,
    patient: bool = True,
) -> Sampled:
    """Draw until every parameter has ``effective_draws``, or say in ``shortfall`` why not.

    The first proposal is a Student-t at the mode. While too few of its draws count, it is refitted
    to them and split into a mixture, which follows skew, long tails and funnels.

    Parameters
    ----------
    log_density : callable
        The unnormalised log density, Jacobians included. NaN counts as no density.
    mode : Mode
        Where to start; it need not be exact.
    parameters : callable, optional
        The quantities whose effective draws are counted; by default the coordinates.
    patient : bool
        If false, give up early on a hard posterior, because the caller has another method.
    """
    size = len(mode.point)
    if effective_draws * size > MOST_VALUES / 2:
        raise ValueError(
            f"{effective_draws:,} effective draws of {size:,} parameters are past the limit of "
            f"{MOST_VALUES // 2:,} values. Ask for fewer."
        )
    proposal = Proposal([Ellipse.like_normal(mode.point, mode.covariance)], np.ones(1))
    # In a few dimensions a mixture can take any shape. In many, a poor start is seldom mended.
    persistent = patient or size <= _FEW_DIMENSIONS
    efficiencies = (
        _EFFICIENCIES if patient else _EFFICIENCIES[:-1] if persistent else _EFFICIENCIES_BEFORE_FALLBACK
    )
    with Progress("Importance sampling") as progress:
        for stage, efficiency in enumerate(efficiencies):
            pilot = (800 + 10 * size) * (max(stage, 1) if persistent else 1)
            run = _Run(log_density, proposal, rng, parameters, progress)
            sampled = run.until(effective_draws, pilot, efficiency)
            hopeless = not persistent and sampled.diagnostics.effective_draws < 5 + size / 2
            if sampled.diagnostics.shortfall is None or hopeless:
                break
            proposal = proposal.refitted(run.points, run.log_weights, split=stage > 0)
    return sampled


class _Run:
    """The draws from one proposal."""

    def __init__(
        self,
        log_density: LogDensity,
        proposal: Proposal,
        rng: np.random.Generator,
        parameters: Parameters | None,
        progress: Progress,
    ) -> None:
        self._log_density, self._proposal, self._rng = log_density, proposal, rng
        self._parameters, self._progress = parameters, progress
        self.points, self.log_weights = np.empty((0, len(proposal.parts[0].centre))), np.empty(0)

    def until(self, target: int, pilot: int, efficiency: float) -> Sampled:
        """Draw until ``target`` draws are effective, unless their share falls below ``efficiency``."""
        most = min(
            _MOST_DRAWS_PER_EFFECTIVE * max(target, EFFECTIVE_DRAWS), MOST_VALUES // self.points.shape[1]
        )
        self._extend(pilot, max(target, pilot))
        while True:
            effective, count = self._effective(normalise(self.log_weights)[0]), len(self.points)
            if effective >= target or effective < efficiency * count or count >= most:
                return self._result(target, effective)
            needed = min(int(1.02 * count * target / effective) + 50, 8 * count, most)
            self._extend(needed - count, count * target / effective)

    def _extend(self, count: int, expected: float) -> None:
        points, log_weights = [self.points], [self.log_weights]
        for start in range(0, count, _BATCH):
            points.append(self._proposal.sample(min(_BATCH, count - start), self._rng))
            ratio = self._log_density(points[-1]) - self._proposal.log_density(points[-1])
            log_weights.append(np.where(ratio < np.inf, ratio, -np.inf))
            self._progress.reach(sum(map(len, points)) / expected)
        self.points, self.log_weights = np.concatenate(points), np.concatenate(log_weights)
        if self.log_weights.max() == -np.inf:
            raise ImproperError("The posterior density is not finite near its mode. Use a proper prior.")

    def _effective(self, weights: Floats) -> float:
        """Return the least of the weights' own effective size and that of each parameter's mean."""
        points, weights = self.points[weights > 1e-30], weights[weights > 1e-30]
        values = points if self._parameters is None else self._parameters(points)
        squares = (values - weights @ values) ** 2
        return float(np.fmin.reduce(weights @ squares / (weights**2 @ squares), initial=kish_size(weights)))

    def _result(self, target: int, effective: float) -> Sampled:
        smoothed, k = pareto_smooth(self.log_weights)
        weights, log_total = normalise(smoothed)
        count, shortfall = len(weights), None
        if effective < target or k > MOST_PARETO_K:
            shortfall = (
                f"Importance sampling gave {effective:,.0f} effective draws of the {target:,} wanted, with "
                f"Pareto k {k:.2f}. The posterior is far from normal; more informative priors help."
            )
        diagnostics = Diagnostics(
            method="importance sampling",
            error=effective**-0.5,
            evidence_error=math.sqrt(max(float(weights @ weights) - 1 / count, 0.0)),
            effective_draws=effective,
            nodes=count,
            pareto_k=float(k),
            shortfall=shortfall,
        )
        held = weights > 1e-30  # the rest may lie where a model's formulas overflow
        return Sampled(self.points[held], weights[held], diagnostics, log_total - math.log(count))
