"""Hamiltonian Monte Carlo that tunes itself, with many chains in step so that gradients come in batches."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesreg.inference.annealing import EVIDENCE_ERROR, anneal
from bayesreg.inference.bridge import bridge
from bayesreg.inference.chains import FAR_FROM_NORMAL, MOST_R_HAT, chains_shortfall, least_mixed
from bayesreg.inference.diagnostics import EFFECTIVE_DRAWS, Diagnostics
from bayesreg.inference.importance import MOST_VALUES, Parameters, Sampled, importance_sample
from bayesreg.inference.mode import Gradient, LogDensity, Mode
from bayesreg.inference.progress import Progress
from bayesreg.inference.proposals import Ellipse
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.special import HALF_LOG_2PI

_CHAINS = 32
_ACCEPTANCE = 0.8
_MOST_LEAPFROGS = 200
_MOST_GRADIENTS = 200_000  # batches of them, for the default number of draws
_MOST_WINDOWS = 12
_MOST_RESTARTS = 2
_MOST_BRIDGE_ERROR = 0.07  # past this error, annealing costs less than more draws do
_MOST_DRAWS_PER_EFFECTIVE = 40


def sample_posterior(
    log_density: LogDensity,
    gradient: Gradient,
    mode: Mode,
    rng: np.random.Generator,
    effective_draws: int = EFFECTIVE_DRAWS,
    *,
    parameters: Parameters | None = None,
) -> Sampled:
    """Use `importance_sample` where its checks pass, and otherwise `hmc_sample`."""
    sampled = importance_sample(log_density, mode, rng, effective_draws, parameters=parameters, patient=False)
    if sampled.diagnostics.shortfall is None:
        return sampled
    return hmc_sample(log_density, gradient, mode, rng, effective_draws, parameters=parameters)


def hmc_sample(
    log_density: LogDensity,
    gradient: Gradient,
    mode: Mode,
    rng: np.random.Generator,
    effective_draws: int = EFFECTIVE_DRAWS,
    *,
    parameters: Parameters | None = None,
) -> Sampled:
    """Run chains until they agree, every parameter has ``effective_draws``, and the integral is precise.

    The arguments are those of `importance_sample`. The integral is by bridge sampling, or else annealing.
    """
    size = len(mode.point)
    most = min(_MOST_DRAWS_PER_EFFECTIVE * max(effective_draws, EFFECTIVE_DRAWS), MOST_VALUES // 4 // size)
    most = max(most, 2 * effective_draws) // _CHAINS
    with Progress("Hamiltonian Monte Carlo") as progress:
        chains = _Chains(gradient, mode, rng, progress)
        chains.warm_up()
        budget = int(_MOST_GRADIENTS * max(effective_draws / EFFECTIVE_DRAWS, 1)) // chains.leapfrogs
        most, leapfrogs = min(most, budget), chains.leapfrogs
        length, (log_integral, error) = max(int(1.7 * effective_draws / _CHAINS), 100), (math.nan, math.nan)
        while True:
            draws, log_densities, gradients = chains.run(length)
            if chains.divergences and chains.restart_with_shorter_steps():
                most = max(min(most, budget * leapfrogs // chains.leapfrogs), length)
                continue
            points = draws.reshape(-1, size)
            values = points if parameters is None else parameters(points)
            effective, r_hat = least_mixed(values.reshape(length, _CHAINS, -1))
            shortage = max(effective_draws / max(effective, 1), (r_hat - 1) / (MOST_R_HAT - 1))
            if shortage <= 1 or length >= most:
                third = length // 3
                proposal = _matched(chains.shape, draws[:third], gradients[:third])
                # Where the density falls steeply, the gradients alone mislead.
                spaced = draws[:third:3].reshape(-1, size)
                proposal = proposal.refitted(spaced, np.ones(len(spaced)))
                more = len(points) * max(chains.leapfrogs // 3, 1)  # each costs one density, and no gradient
                log_integral, error = bridge(
                    log_density, draws[third:], log_densities[third:], proposal, more, rng
                )
                if error > _MOST_BRIDGE_ERROR:
                    annealed = anneal(partial(chains.tempered, proposal), budget, progress)
                    log_integral, error = min((log_integral, error), annealed, key=lambda found: found[1])
                    break
                shortage = max(shortage, (error / EVIDENCE_ERROR) ** 2)
            if shortage <= 1 or length >= most:
                break
            length = min(int(length * min(1.1 * shortage, 4)), most)
    diagnostics = Diagnostics(
        method="HMC",
        error=max(effective, 1) ** -0.5,
        evidence_error=error,
        effective_draws=max(effective, 1),
        nodes=len(points),
        r_hat=r_hat,
        divergences=chains.divergences,
    )
    diagnostics = replace(diagnostics, shortfall=_shortfall(diagnostics, effective_draws))
    return Sampled(points, np.full(len(points), 1 / len(points)), diagnostics, log_integral)


def _shortfall(found: Diagnostics, target: int) -> str | None:
    if shortfall := chains_shortfall(found, target, FAR_FROM_NORMAL):
        return shortfall
    if found.evidence_error > 1.25 * EVIDENCE_ERROR:
        return (
            f"The log evidence has a standard error of {found.evidence_error:.2g}; the estimates are sound."
        )
    return None


def _matched(shape: Ellipse, draws: Floats, gradients: Floats) -> Ellipse:
    """Return the normal shape whose gradients best match the ``gradients`` at the ``draws``.

    Its covariance C solves C cov(gradients) C = cov(draws). That is exact for a normal target from as
    few draws as coordinates, where their covariance alone would take many times more.
    """
    size = draws.shape[-1]
    scores, gradients = shape.scores(draws.reshape(-1, size)), gradients.reshape(-1, size) @ shape.root
    centre, ridge = scores.mean(axis=0), np.eye(size) / len(scores)
    scores, gradients = scores - centre, gradients - gradients.mean(axis=0)
    root = np.linalg.cholesky(scores.T @ scores / len(scores) + ridge)
    values, vectors = np.linalg.eigh(root.T @ (gradients.T @ gradients / len(scores) + ridge) @ root)
    # These are near 1 for a normal. Where the density falls steeply they are huge, so they are capped.
    factor = root @ vectors * np.clip(values, 1e-4, 1e2) ** -0.25
    return Ellipse(shape.at(centre), shape.root @ np.linalg.cholesky(factor @ factor.T), 50.0 * size)


@dataclass
class _Tempered:
    """The geometric path from a normal with the shape of ``start``, at a ``power`` of 0, to the posterior."""

    gradient: Gradient
    start: Ellipse
    power: float = 0.0

    def __post_init__(self) -> None:
        whitener = np.linalg.inv(self.start.root)
        self._precision = whitener.T @ whitener
        self._peak = np.log(whitener.diagonal()).sum() - len(whitener) * HALF_LOG_2PI

    def with_gap(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the log density, its gradient, and its derivative with respect to the power."""
        log_densities, gradients = self.gradient(points)
        pull = (self.start.centre - points) @ self._precision
        gap = log_densities - self._peak - np.einsum("ij,ij->i", pull, points - self.start.centre) / 2
        return log_densities - (1 - self.power) * gap, pull + self.power * (gradients - pull), gap

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        return self.with_gap(points)[:2]


class _Chains:
    """Chains that move in coordinates where the posterior is about as round as ``shape`` can make it."""

    def __init__(self, gradient: Gradient, mode: Mode, rng: np.random.Generator, progress: Progress) -> None:
        self._gradient, self._rng, self._progress = gradient, rng, progress
        self.shape = Ellipse.like_normal(mode.point, mode.covariance)
        size = len(mode.point)
        self._step, self._duration, self.divergences = size**-0.25, math.pi / 2, 0
        self._restarts = 0
        self._kept: list[tuple[Floats, Floats, Floats]] = []
        scores = rng.standard_normal((_CHAINS, size))
        for _ in range(40):  # a chain that started far out in a steep tail would never leave it
            points = self.shape.at(scores)
            self._state = points, *gradient(points)
            if not (far := ~(self._state[1] > mode.height - 10 - 2 * size)).any():
                break
            scores[far] /= 2

    @property
    def leapfrogs(self) -> int:
        """The number of gradients in a transition."""
        return min(math.ceil(self._duration / self._step), _MOST_LEAPFROGS)

    def _move(self, gradient: Gradient) -> float:
        """Make one transition of every chain, and return their mean chance of acceptance."""
        rng, root, (points, log_densities, gradients) = self._rng, self.shape.root, self._state
        leapfrogs = self.leapfrogs
        # Varied steps break cycles, and the rare short one frees a chain from a tight corner.
        step = min(self._step, self._duration / leapfrogs) * 1.25 * rng.random((_CHAINS, 1)) ** 0.25
        momentum = rng.standard_normal(points.shape)
        energy = np.einsum("ij,ij->i", momentum, momentum) / 2 - log_densities
        momentum += step / 2 * (gradients @ root)
        for remaining in range(leapfrogs, 0, -1):
            points = points + (step * momentum) @ root.T
            log_densities, gradients = gradient(points)
            momentum += (step if remaining > 1 else step / 2) * (gradients @ root)
        excess = np.einsum("ij,ij->i", momentum, momentum) / 2 - log_densities - energy
        excess[~np.isfinite(excess)] = np.inf
        self.divergences += int(np.count_nonzero(excess > 1000))
        chance = np.exp(-np.maximum(excess, 0))
        stays = rng.random(_CHAINS) >= chance
        for new, old in zip((points, log_densities, gradients), self._state, strict=True):
            new[stays] = old[stays]
        self._state = points, log_densities, gradients
        return float(chance.mean())

    def _tune(self, moves: int) -> tuple[Floats, Floats]:
        """Steer the step toward the acceptance wanted; return the draws and their gradients."""
        states = []
        for move in range(moves):
            gain = 2 / math.sqrt(1 + move / 2)
            self._step = min(
                self._step * math.exp(gain * (self._move(self._gradient) - _ACCEPTANCE)), self._duration
            )
            states.append(self._state)
            self._progress.reach(0)
        return floats([state[0] for state in states]), floats([state[2] for state in states])

    def warm_up(self) -> None:
        """Refit the shape in growing windows, until the draws' spread stops changing."""
        size = len(self.shape.centre)
        self._tune(6)
        spread = np.sqrt(np.sum(self.shape.root**2, axis=1))
        for window in range(_MOST_WINDOWS):
            draws, gradients = self._tune(10 + 5 * window + size // 8)
            self.shape = _matched(self.shape, draws, gradients)
            # A quarter turn along the widest direction gives nearly independent draws.
            widest = self.shape.scores(draws.reshape(-1, size)).std(axis=0).max()
            self._duration = math.pi / 2 * float(np.clip(widest, 1, 4))
            before, spread = spread, draws.std(axis=(0, 1))
            if window and (spread < 1.35 * before).all():
                break
        self._tune(8)
        self.divergences = 0

    def restart_with_shorter_steps(self) -> bool:
        """Discard the draws and halve the step, which may end divergences; False if that has been tried."""
        if self._restarts == _MOST_RESTARTS or 2 * self.leapfrogs > _MOST_LEAPFROGS:
            return False
        self._step, self._restarts = self._duration / self.leapfrogs / 2, self._restarts + 1
        self._kept, self.divergences = [], 0
        return True

    def run(self, length: int) -> tuple[Floats, Floats, Floats]:
        """Extend the chains to ``length``; return their draws, log densities and gradients."""
        while len(self._kept) < length:
            self._move(self._gradient)
            self._kept.append(self._state)
            self._progress.reach(len(self._kept) / length)
        draws, log_densities, gradients = map(floats, zip(*self._kept, strict=True))
        return draws, log_densities, gradients

    def tempered(self, start: Ellipse, powers: Floats) -> Floats:
        """Take the chains from a normal toward the posterior, as `anneal` asks."""
        path, divergences = _Tempered(self._gradient, start), self.divergences
        points, log_ratios = start.at(self._rng.standard_normal(self._state[0].shape)), []
        for path.power in powers:
            log_densities, gradients, log_ratio = path.with_gap(points)
            log_ratios.append(log_ratio)
            self._state = points, log_densities, gradients
            self._move(path)
            points = self._state[0]
        self.divergences = divergences
        return floats([*log_ratios, path.with_gap(points)[2]])
