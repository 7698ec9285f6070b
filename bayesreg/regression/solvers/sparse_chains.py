"""Chains on a mixed model's exact posterior, which tune themselves.

Each iteration moves the hyperparameters with z held, by a Metropolis step whose proposal is fitted during
warm-up; and then moves z by Hamiltonian Monte Carlo. `bayesreg_kernels.mixed` says what z is.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from bayesreg.inference.mode import Mode, find_mode
from bayesreg.inference.normal_scores import NormalScores
from bayesreg.inference.progress import Progress
from bayesreg.inference.proposals import Ellipse, Proposal
from bayesreg.regression.solvers.sparse_system import SparseSystem
from bayesreg.regression.solvers.sparse_tilts import Tilts, fit_tilts
from bayesreg_kernels import mixed
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.lanes import LANES, aligned
from bayesreg_kernels.threads import blocks, in_threads

T = TypeVar("T")
R = TypeVar("R")

#: The chains form this many teams, each of which has a thread.
TEAMS = 2
CHAINS = TEAMS * LANES

_MOST_LEAPFROGS = 64
_MOST_WINDOWS = 25
_MOST_JUMPS = 40
_REJECTION = 0.2  # of the trajectories
_LEAST_ACCEPTANCE, _AMPLE_ACCEPTANCE = 0.25, 0.75  # of the hyperparameters' moves
_SLOW = (0.33, 0.6, 0.7)  # autocorrelations, each of which calls for one more round of tilts
_MOST_LOSS = 0.2  # in the mean log density that an approximation gives the draws
_MEDIAN_SQUARE = 0.455  # of a standard normal
_FITTED_ITERATIONS = 8
_WORK_PER_CALL = 3e7  # in entries: a fraction of a second, so that Ctrl-C is heard
_VALUES_PER_CALL = 2**18


def find_start(system: SparseSystem, coefficients: Floats, start: Floats) -> tuple[mixed.Approximation, Mode]:
    """Return the normal approximation at the joint mode, and the mode of Laplace's density of the rest."""
    x, width = system.start(coefficients), np.ones(len(start))
    gaussian, mode = system.density.family.gaussian, Mode(start, 0.0, np.eye(len(start)))
    for _ in range(12):
        settings = system.settings(mode.point[None])
        for _ in range(40):  # Newton's method, with steps too short to overshoot an exponential
            approximation = system.approximation(
                np.r_[settings[0], x, 0.0][None, :, None].repeat(LANES, axis=2)
            )
            step = system.prepared(approximation, settings)[0][0, system.width : -1, 0] - x
            longest = 0.0 if gaussian else float(np.abs(system.design @ step).max(initial=0))
            x += step / max(1.0, longest / 2)
            if longest < 0.3:
                break
        if not len(start):
            break

        before = mode.point
        mode = find_mode(partial(log_marginal, system, approximation), before, width, tolerance=0.2)
        is_exact = gaussian and not system.detached
        if is_exact or (np.abs(mode.point - before) < np.maximum(mode.sd, 0.02)).all():
            break
    return approximation, mode


def log_marginal(system: SparseSystem, approximation: mixed.Approximation, points: Floats) -> Floats:
    """Return the log weight at z = 0, for each of the hyperparameters' ``points``."""
    settings = system.settings(points)
    length = LANES * int(np.clip(2e5 / system.state_rows, 1, 64))

    def part(at: slice) -> Floats:
        return system.prepared(approximation, settings[at])[0][:, -1].ravel()[: at.stop - at.start]

    values = np.concatenate(
        in_threads(part, [slice(at, min(at + length, len(points))) for at in range(0, len(points), length)])
    )
    return np.where(values > -1e300, values, -np.inf)


class _Team:
    """The state of the chains in one set of lanes."""

    def __init__(self, system: SparseSystem, rng: np.random.Generator) -> None:
        self._rows = system.state_rows
        self.rng = np.random.Generator(np.random.SFC64(rng.integers(2**63)))

    @cached_property
    def state(self) -> Floats:
        """The chains' own state."""
        return aligned(self._rows)

    @cached_property
    def spare(self) -> Floats:
        """Room for a proposal's."""
        return aligned(self._rows)


class Chains:
    """Chains in step on the posterior of a ``system``, from a normal ``approximation`` and a ``mode``.

    Attributes
    ----------
    leapfrogs : int
        The number of gradients in a trajectory, which is a quarter turn.
    tallies : ndarray
        The shares of moves accepted, and the number of divergences, in the last `run`.
    """

    def __init__(
        self, system: SparseSystem, approximation: mixed.Approximation, mode: Mode, rng: np.random.Generator
    ) -> None:
        self.system, self._approximation, self._rng = system, approximation, rng
        self._tilts: Tilts | None = None
        self._count = count = len(mode.point)
        self._coordinates = NormalScores.around(partial(log_marginal, system, approximation), mode)
        self._teams = [_Team(system, rng) for _ in range(TEAMS)]
        self.leapfrogs, self._innovation = 1 if system.density.family.gaussian else 2, 1.0
        root = np.linalg.cholesky(mode.covariance / np.outer(mode.sd, mode.sd))
        self._proposal = Proposal([Ellipse(np.zeros(count), floats(root), 8.0 + 2 * count)], np.ones(1))
        self._move_to(self._proposal.sample(CHAINS, rng) / 2)
        self.tallies, self._least_leapfrogs = np.zeros(3), 1

    @property
    def work(self) -> float:
        """The entries that a team's iteration goes through."""
        system = self.system
        return float(
            (self.leapfrogs + self._moves)
            * (system.design.nnz + 8 * len(system.model.data) + 2 * system.entries)
        )

    @property
    def _moves(self) -> int:
        return min(self._count, 1) * (1 + self.leapfrogs // 3)

    def _settings(self, u: Floats) -> Floats:
        """Return the settings at these coordinates, as moves by settings by lanes."""
        points, log_slope = self._coordinates.points(u)
        settings = self.system.settings(points)
        settings[:, mixed.LOG_BASE] += log_slope - self._proposal.log_density(u)
        if self._tilts:
            self._tilts.apply(u, settings)
        return settings.reshape(-1, LANES, self.system.width).transpose(0, 2, 1)

    def _held(self, team: _Team) -> Floats:
        """Return the coordinates at which a team's chains stand."""
        return self._coordinates.of(team.state[self.system.width - self._count : self.system.width].T)

    def _scores(self, team: _Team) -> Floats:
        """Return a view of the z at which a team's chains stand."""
        return team.state[-3 * self.system.size - 1 : -2 * self.system.size - 1]

    def _move_to(self, u: Floats) -> Floats:
        """Put the chains at these coordinates with z as it is, and return their log weights."""

        def move(job: tuple[_Team, Floats]) -> Floats:
            (team, settings), trace = job, np.empty((1, self.system.width + self.system.size + 1, LANES))
            always = np.full((1, 1, LANES), np.inf)
            self.system.advance(
                self._approximation, team.state, team.spare, settings[None, None], always, trace
            )
            return floats(trace[0, -1])

        return np.concatenate(self._each(move, list(zip(self._teams, self._settings(u), strict=True)), 1))

    def _reweigh(self) -> Floats:
        """Work out the chains' states anew, after a change of the proposal; return their log weights."""
        return self._move_to(np.concatenate([self._held(team) for team in self._teams]))

    def _adopt(self, approximation: mixed.Approximation, tilts: Tilts | None) -> Floats:
        """Change the approximation, and z so that x stays as it is. Return the chains' log weights."""
        size = self.system.size
        held = [team.state[-2 * size - 1 : -size - 1].copy() for team in self._teams]
        self._approximation, self._tilts = approximation, tilts
        self._reweigh()
        for team, x in zip(self._teams, held, strict=True):
            step = x - team.state[-2 * size - 1 : -size - 1]
            self._scores(team)[:] += self.system.step_in_scores(approximation, team.state, step)
        return self._reweigh()

    def _each(self, work: Callable[[T], R], jobs: Sequence[T], length: int) -> list[R]:
        """Do each team's job; in threads, if ``length`` iterations are worth starting them."""
        return in_threads(work, jobs) if self.work * length > 1e5 else list(map(work, jobs))

    def _iterate(self, team: _Team, powers: Floats) -> tuple[Floats, Floats]:
        """Make an iteration at each of the ``powers``, and return the trace and the tallies."""
        system, rng, length, moves = self.system, team.rng, len(powers), self._moves
        trace = np.empty((length, system.width + system.size + 1, LANES))
        # Varied turns break cycles, and the rare short one frees a chain from a tight corner.
        turns = np.where(rng.random((length, LANES)) < 0.05, 0.3, rng.uniform(0.85, 1.15, (length, LANES)))
        steps = turns * (math.pi / 2 / self.leapfrogs)
        steps = np.stack([steps, np.cos(steps), np.sin(steps)], axis=1)
        momenta = rng.standard_normal((length, system.size, LANES))
        slack = rng.standard_exponential((length, moves + 1, LANES))
        state = self._approximation, team.state, team.spare
        if self._innovation == 1:  # independent proposals can all be made beforehand
            u = rng.permutation(self._proposal.sample(length * moves * LANES, rng))
            proposals = self._settings(u).reshape(length, moves, system.width, LANES)
            return trace, system.advance(
                *state, proposals, slack, trace, powers, (momenta, steps, self.leapfrogs)
            )
        tallies = np.zeros(3)
        for t, move in np.ndindex(length, moves):
            at, leapfrogs = slice(t, t + 1), self.leapfrogs * (move == moves - 1)
            proposals = self._settings(self._proposal.near(self._held(team), self._innovation, rng))[None]
            trajectories = momenta[at], steps[at], leapfrogs
            tallies += system.advance(
                *state, proposals, slack[at, move:], trace[at], powers[at], trajectories
            )
        return trace, tallies

    def batches(self, length: int) -> list[slice]:
        """Cut a run into calls that are short, and whose traces are small."""
        return blocks(length, int(min(_WORK_PER_CALL / self.work, _VALUES_PER_CALL / self.system.size)))

    def run(self, powers: Floats) -> Floats:
        """Return the iterations-by-teams traces of a run with the log weight at these ``powers``."""
        traces, tallies = zip(
            *self._each(lambda team: self._iterate(team, powers), self._teams, len(powers)), strict=True
        )
        trials = len(powers) * CHAINS
        self.tallies = np.sum(tallies, axis=0) / [trials * max(self._moves, 1), trials, 1]
        return np.stack(traces, axis=1)

    def restart(self) -> Floats:
        """Draw the chains afresh from the proposal and the standard normal; return their log weights."""
        for team in self._teams:
            self._scores(team)[:] = team.rng.standard_normal((self.system.size, LANES))
        return self._move_to(self._proposal.sample(CHAINS, self._rng))

    def release(self) -> None:
        """Free the chains' memory, and keep their tuning."""
        self._teams = [_Team(self.system, self._rng) for _ in range(TEAMS)]

    def shorten_steps(self, factor: float) -> bool:
        """Take ``factor`` times the leapfrogs, and at least one more; tell whether that was possible."""
        before, self.leapfrogs = (
            self.leapfrogs,
            min(max(round(self.leapfrogs * factor), self.leapfrogs + 1), _MOST_LEAPFROGS),
        )
        return self.leapfrogs > before

    def _window(self, length: int) -> tuple[Floats, Floats]:
        """Run a window of warm-up. Return its hyperparameters' coordinates, and its last traces."""
        system, points, traces, tallies = self.system, [], list[Floats](), np.zeros(3)
        for batch in self.batches(length):
            trace = self.run(np.ones(batch.stop - batch.start))
            tallies += self.tallies * len(trace) / length
            points.append(trace[:, :, system.width - self._count : system.width].transpose(0, 1, 3, 2))
            traces = [*traces, *trace][-_FITTED_ITERATIONS:]
        self.tallies = tallies
        held = np.concatenate(points).reshape(length * CHAINS, -1)
        return self._coordinates.of(held), np.concatenate(traces)

    def _tune_steps(self) -> bool:
        """Suit the leapfrogs to the last window, and tell whether they were enough."""
        _, acceptance, divergences = self.tallies.tolist()
        if divergences and self.shorten_steps(1.4):
            self._least_leapfrogs = self.leapfrogs
            return False
        wanted = self.leapfrogs * min(math.sqrt((1 - acceptance) / _REJECTION), 2)  # rejections go as step^2
        wanted = max(wanted - 0.15, min(1.4 * wanted, self.leapfrogs))  # a step too long costs the more
        self.leapfrogs = int(np.clip(math.ceil(wanted), self._least_leapfrogs, _MOST_LEAPFROGS))
        return acceptance > 1 - 1.7 * _REJECTION

    def _tune_proposal(self, u: Floats, adapt: bool) -> bool:
        """Refit the proposal to a window's draws, and tell whether its moves were short enough."""
        before, acceptance = self._innovation, float(self.tallies[0])
        if adapt or acceptance < 0.1:
            innovation = before * float(np.clip(acceptance / _LEAST_ACCEPTANCE, 0.5, 2)) ** 0.7
            self._innovation = 1.0 if innovation > 0.9 else innovation
        self._proposal = self._proposal.refitted_to_chains(u.reshape(-1, CHAINS, self._count))
        return self._innovation > 0.75 * before

    def _refit(self, approximation: mixed.Approximation, tilts: Tilts | None = None) -> None:
        """Take another approximation, unless the chains' draws are much less likely under it.

        Beside a wall a few draws have huge scores, so a fit to them can be far off.
        """
        before, old = self._reweigh(), (self._approximation, self._tilts)
        if not np.mean(self._adopt(approximation, tilts) - before) < _MOST_LOSS:
            self._adopt(*old)
        for team in self._teams:  # a chain that lies far below the others might never move again
            heights = team.state[-1] - np.square(self._scores(team)).sum(axis=0) / 2
            middle = np.argsort(heights)[LANES // 2]
            team.state[:, heights < heights[middle] - 20 - 6 * math.sqrt(self.system.size)] = team.state[
                :, [middle]
            ]

    def _jump(self) -> bool:
        """Move the chains and the proposal by a Newton step, and tell whether that was a long one.

        Laplace's mode can be many sds off where groups are small and many, and the chains would crawl.
        """
        (shape,), axes = self._proposal.parts, np.eye(self._count)

        def height(scores: Floats) -> float:
            u = np.tile(shape.at(scores), (CHAINS, 1))
            return float(np.median(self._move_to(u) + shape.log_density(u)))

        middle, up, down = height(0 * axes[0]), floats([*map(height, axes)]), floats([*map(height, -axes)])
        step = np.nan_to_num((up - down) / 2 / np.maximum(2 * middle - up - down, 0.25))
        while (is_long := bool(step @ step > 0.25 * self._count)) and not height(step) > middle:
            step /= 2
        shape = replace(shape, centre=shape.at(step * is_long))
        self._proposal = Proposal([shape], np.ones(1))
        self._move_to((shape.sample(CHAINS, self._rng) + shape.centre) / 2)
        return is_long

    def _is_standard(self) -> bool:
        """Tell whether the chains' z have about the spread of a standard normal."""
        z = np.hstack([self._scores(team) for team in self._teams])
        return abs(math.log(np.median(z * z) / _MEDIAN_SQUARE + 1e-300)) < 0.3 + 6 / math.sqrt(z.size)

    def _tilt(self, u: Floats) -> bool:
        """Let the approximation follow the hyperparameters over these draws, and tell whether it does."""

        def settings(u: Floats) -> Floats:
            return self.system.settings(self._coordinates.points(u)[0])

        traces, z = list[Floats](), list[Floats]()
        for _ in range(_FITTED_ITERATIONS):
            traces += list(self.run(np.ones(1))[0])
            z += [self._scores(team).copy() for team in self._teams]
        if tilted := fit_tilts(self.system, floats(traces), u, floats(z), settings):
            self._refit(*tilted)
        return bool(tilted)

    def learn(self, points: Floats) -> None:
        """Refit the proposal to the hyperparameters' iterations-by-chains ``points`` in a longer run."""
        if self._count:
            self._tune_proposal(self._coordinates.of(points[-200:].reshape(-1, self._count)), adapt=False)
            self._reweigh()

    def warm_up(self, progress: Progress) -> None:
        """Refit the approximation, the proposal and the steps in windows, until none of them changes much."""
        self._window(3)
        self._refit(self.system.approximation(self._window(6)[1]))
        for _ in range(_MOST_JUMPS if self._count and self.tallies[0] < 0.45 else 0):
            steady, trace = self._tune_steps(), self._window(4)[1]
            progress.reach(0)
            self._refit(self.system.approximation(trace[-2 * TEAMS :]))
            if not self._jump() and steady:
                break
        before = None
        for window in range(_MOST_WINDOWS):
            u, trace = self._window(min(12 + 6 * window, 24 + 4 * self._count))
            settled = [
                self._is_standard(),
                self._tune_steps(),
                self.tallies[0] > _AMPLE_ACCEPTANCE or _alike(u, before),
                not self._count or self._tune_proposal(u, window > 0),
            ]
            self._refit(self.system.approximation(trace))
            progress.reach(0)
            if all(settled):
                break
            before = u
        for slow in _SLOW if self._count and not self.system.density.family.gaussian else ():
            if _autocorrelation(u) < slow or not self._tilt(u):
                break
            u = self._window(24)[0]
            self._tune_steps()
            self._tune_proposal(u, adapt=True)
            self._reweigh()
            progress.reach(0)


def _alike(u: Floats, before: Floats | None) -> bool:
    """Tell whether two windows' draws have about the same means and sds."""
    if before is None:
        return False
    sd = u.std(axis=0)
    return bool(
        ((np.abs(u.mean(axis=0) - before.mean(axis=0)) < 0.4 * sd) & (sd < 1.35 * before.std(axis=0))).all()
    )


def _autocorrelation(u: Floats) -> float:
    """Return the greatest correlation of a coordinate in a window with its next draw."""
    return float(np.max(1 - (u[CHAINS:] - u[:-CHAINS]).var(axis=0) / 2 / u.var(axis=0)))
