"""Tune the chains: their approximation, the hyperparameters' proposal and the length of the steps."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesreg.inference.progress import Progress
from bayesreg.inference.proposals import Proposal
from bayesreg.regression.solvers.sparse.chains import CHAINS, MOST_LEAPFROGS, TEAMS, Chains
from bayesreg.regression.solvers.sparse.tilts import Tilts, fit_tilts, held_directions
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.lanes import LANES
from bayesreg_kernels.mixed import Approximation

_MOST_WINDOWS = 25
_MOST_JUMPS = 40
_REJECTION = 0.2  # of the trajectories
_LEAST_ACCEPTANCE, _AMPLE_ACCEPTANCE = 0.25, 0.75  # of the hyperparameters' moves
_SLOW = (0.3, 0.6, 0.7)  # autocorrelations, each of which calls for one more round of tilts
_MOST_LOSS = 0.2  # in the mean log density that an approximation gives the draws
_MEDIAN_SQUARE = 0.455  # of a standard normal
_FITTED_ITERATIONS = 8


@dataclass(frozen=True)
class _Window:
    """A stretch of warm-up: its draws of ``u``, its last traces, and the log variance of its last z."""

    u: Floats
    trace: Floats
    log_variance: float

    def is_like(self, before: _Window | None) -> bool:
        """Tell whether the draws have about the means and sds that they had ``before``."""
        if before is None:
            return False
        sd, shift = self.u.std(axis=0), self.u.mean(axis=0) - before.u.mean(axis=0)
        return bool(((np.abs(shift) < 0.4 * sd) & (sd < 1.35 * before.u.std(axis=0))).all())

    def has_steady_scores(self, before: _Window | None) -> bool:
        """Tell whether z is spread like a standard normal, or else as it was ``before``."""
        noise = 6 / math.sqrt(self.trace[0].size * TEAMS)
        unchanged = before is not None and abs(self.log_variance - before.log_variance) < 0.1
        return unchanged or abs(self.log_variance) < 0.3 + noise

    @property
    def autocorrelation(self) -> float:
        """The greatest correlation of a coordinate with its next draw."""
        steps = self.u[CHAINS:] - self.u[:-CHAINS]
        return float(np.max(1 - steps.var(axis=0) / 2 / self.u.var(axis=0), initial=0))


def warm_up(chains: Chains, progress: Progress) -> None:
    """Refit the approximation, the proposal and the steps in windows, until none of them changes much."""
    system, least = chains.system, 1

    def run(length: int) -> _Window:
        progress.reach(0)
        return _window(chains, length)

    def tune_steps() -> bool:
        """Suit the leapfrogs to the last window, and tell whether they were enough."""
        nonlocal least
        _, acceptance, divergences = chains.tallies.tolist()
        if chains.leapfrogs == MOST_LEAPFROGS or chains.turn < 1:
            chains.turn = min(chains.turn * float(np.clip(2 * acceptance, 0.3, 1.4)), 1)
        if divergences and chains.shorten_steps(1.4):
            least = chains.leapfrogs
            return False
        wanted = chains.leapfrogs * min(math.sqrt((1 - acceptance) / _REJECTION), 2)  # they go as step^2
        wanted = max(wanted - 0.15, min(1.4 * wanted, chains.leapfrogs))  # a step too long costs the more
        chains.leapfrogs = min(max(math.ceil(wanted), least), MOST_LEAPFROGS)
        return bool(acceptance > 1 - 1.7 * _REJECTION)

    run(3)
    _refit(chains, system.approximation(run(6).trace))
    for _ in range(_MOST_JUMPS if chains.hypers and chains.tallies[0] < 0.45 else 0):
        steady = tune_steps()
        _refit(chains, system.approximation(run(4).trace[-2 * TEAMS :]))
        if not _jump(chains) and steady:
            break
    before = None
    for count in range(_MOST_WINDOWS):
        window = run(min(12 + 6 * count, 24 + 4 * chains.hypers))
        settled = [
            tune_steps(),
            window.has_steady_scores(before),
            not chains.hypers or chains.tallies[0] > _AMPLE_ACCEPTANCE or window.is_like(before),
            tune_proposal(chains, window.u, adapt=count > 0),
        ]
        _refit(chains, system.approximation(window.trace))
        if all(settled):
            break
        before = window
    for slow in () if system.density.family.gaussian else _SLOW:
        if window.autocorrelation < slow or not _tilt(chains, window.u):
            break
        window = run(24)
        tune_steps()
        tune_proposal(chains, window.u, adapt=True)


def tune_proposal(chains: Chains, u: Floats, adapt: bool) -> bool:
    """Refit the proposal to draws of all the chains, and tell whether its moves were short enough."""
    if not chains.hypers:
        return True
    before, acceptance = chains.innovation, float(chains.tallies[0])
    if adapt or acceptance < 0.1:
        innovation = before * float(np.clip(acceptance / _LEAST_ACCEPTANCE, 0.5, 2)) ** 0.7
        chains.innovation = 1.0 if innovation > 0.9 else innovation
    chains.propose_from(chains.proposal.refitted_to_chains(u.reshape(-1, CHAINS, chains.hypers)))
    return chains.innovation > 0.75 * before


def _window(chains: Chains, length: int) -> _Window:
    u, traces, tallies = [], list[Floats](), np.zeros(3)
    for batch in chains.batches(length):
        trace = chains.run(np.ones(batch.stop - batch.start))
        tallies += chains.tallies * len(trace) / length
        u.append(chains.u_in(trace))
        traces = [*traces, *trace][-_FITTED_ITERATIONS:]
    chains.tallies = tallies
    variance = np.median([np.square(team.z) for team in chains.teams]) / _MEDIAN_SQUARE
    return _Window(np.concatenate(u), np.concatenate(traces), float(np.log(variance)))


def _refit(chains: Chains, approximation: Approximation, tilts: Tilts | None = None) -> None:
    """Take another approximation, unless the chains' draws are much less likely under it.

    Beside a wall a few draws have huge scores, so a fit to them can be far off.
    """
    before, old = chains.log_weights, (chains.approximation, chains.tilts)
    chains.approximate_by(approximation, tilts)
    if not np.mean(chains.log_weights - before) < _MOST_LOSS:
        chains.approximate_by(*old)
    for team in chains.teams:  # a chain that lies far below the others might never move again
        heights = team.state[-1] - np.square(team.z).sum(axis=0) / 2
        middle = np.argsort(heights)[LANES // 2]
        lost = heights < heights[middle] - 20 - 6 * math.sqrt(len(team.z))
        if lost.any():
            team.state[:, lost] = team.state[:, [middle]]


def _jump(chains: Chains) -> bool:
    """Move the chains and the proposal by a Newton step, and tell whether that was a long one.

    Laplace's mode can be many sds off where groups are small and many, and the chains would crawl.
    """
    (shape,), axes = chains.proposal.parts, np.eye(chains.hypers)

    def height(scores: Floats) -> float:
        u = np.tile(shape.at(scores), (CHAINS, 1))
        return float(np.median(chains.move_to(u) + shape.log_density(u)))

    middle, up, down = height(0 * axes[0]), floats([*map(height, axes)]), floats([*map(height, -axes)])
    step = np.nan_to_num((up - down) / 2 / np.maximum(2 * middle - up - down, 0.25))
    while (is_long := bool(step @ step > 0.25 * len(step))) and not height(step) > middle:
        step /= 2
    shape = replace(shape, centre=shape.at(step * is_long))
    chains.proposal = Proposal([shape], np.ones(1))
    chains.move_to((shape.sample(CHAINS, chains.rng) + shape.centre) / 2)
    return is_long


def _tilt(chains: Chains, u: Floats) -> bool:
    """Let the approximation follow the hyperparameters over these draws, and tell whether that would pay."""

    def settings(u: Floats) -> Floats:
        return chains.system.settings(chains.coordinates.points(u)[0])

    traces, z = list[Floats](), [team.z.copy() for team in chains.teams]
    directions = held_directions(chains.system, chains.approximation, u, floats(z), settings)
    if not directions.size:
        return False
    z.clear()
    for _ in range(_FITTED_ITERATIONS):
        traces += list(chains.run(np.ones(1))[0])
        z += [team.z.copy() for team in chains.teams]
    _refit(chains, *fit_tilts(chains.system, floats(traces), u, floats(z), settings, directions))
    return True
