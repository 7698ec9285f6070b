"""Chains in step on a regression's exact posterior.

Each iteration moves the hyperparameters with z held, by a Metropolis step, and then moves z by Hamiltonian
Monte Carlo. `bayesreg_kernels.mixed` says what z is. The hyperparameters' coordinates, u, are normal scores.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from bayesreg.inference.mode import Mode
from bayesreg.inference.normal_scores import NormalScores
from bayesreg.inference.proposals import Ellipse, Proposal
from bayesreg.regression.solvers.sparse.start import log_marginal
from bayesreg.regression.solvers.sparse.system import SparseSystem
from bayesreg.regression.solvers.sparse.tilts import Tilts
from bayesreg_kernels import mixed
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.lanes import LANES, aligned
from bayesreg_kernels.threads import blocks, in_threads

#: The chains form this many teams, each of which has a thread.
TEAMS = 2
CHAINS = TEAMS * LANES
MOST_LEAPFROGS = 256

_MOST_MOVES = 20  # of the hyperparameters, in an iteration
_WORK_PER_CALL = 3e7  # in entries: a fraction of a second, so that Ctrl-C is heard
_VALUES_PER_CALL = 2**16


class _Team:
    """The state of the chains in one set of lanes."""

    def __init__(self, system: SparseSystem, rng: np.random.Generator) -> None:
        self._rows, self._size = system.state_rows, system.size
        self.rng = np.random.Generator(np.random.SFC64(rng.integers(2**63)))

    @cached_property
    def state(self) -> Floats:
        """The chains' own state."""
        return aligned(self._rows)

    @cached_property
    def spare(self) -> Floats:
        """Room for a proposal's."""
        return aligned(self._rows)

    @property
    def z(self) -> Floats:
        """A view of the scores at which the chains stand."""
        return self.state[-3 * self._size - 1 : -2 * self._size - 1]

    @property
    def x(self) -> Floats:
        """A view of their effects and coefficients."""
        return self.state[-2 * self._size - 1 : -self._size - 1]


class Chains:
    """Chains on the posterior of a ``system``, from a normal ``approximation`` and a ``mode``.

    Attributes
    ----------
    leapfrogs : int
        The number of gradients in a trajectory.
    turn : float
        A trajectory's length in quarter turns: 1, but less beside steep walls and more in heavy tails.
    innovation : float
        The share of the ``proposal``'s variance that a move of the hyperparameters draws afresh.
    tallies : ndarray
        The shares of moves accepted, and the number of divergences, in the last `run`.
    """

    def __init__(
        self, system: SparseSystem, approximation: mixed.Approximation, mode: Mode, rng: np.random.Generator
    ) -> None:
        self.system, self.approximation, self.rng = system, approximation, rng
        self.tilts: Tilts | None = None
        self.hypers = count = len(mode.point)
        self.coordinates = NormalScores.around(partial(log_marginal, system, approximation), mode)
        self.teams = [_Team(system, rng) for _ in range(TEAMS)]
        self.leapfrogs, self.turn, self.innovation = 1 if system.density.family.gaussian else 2, 1.0, 1.0
        root = np.linalg.cholesky(mode.covariance / np.outer(mode.sd, mode.sd))
        self.proposal = Proposal([Ellipse(np.zeros(count), floats(root), 8.0 + 2 * count)], np.ones(1))
        self.move_to(self.proposal.sample(CHAINS, rng) / 2)
        self.tallies = np.zeros(3)

    @property
    def work(self) -> float:
        """The entries that a team's iteration goes through."""
        system = self.system
        entries = system.design.nnz + 8 * len(system.model.data) + 2 * system.entries
        return float((self.leapfrogs + self._moves) * entries)

    @property
    def _moves(self) -> int:
        return min(self.hypers, 1) * min(1 + self.leapfrogs // 3, _MOST_MOVES)

    @property
    def u(self) -> Floats:
        """The coordinates at which the chains stand."""
        return np.concatenate([self.u_in(team.state) for team in self.teams])

    @property
    def log_weights(self) -> Floats:
        """The chains' log weights."""
        return np.concatenate([team.state[-1] for team in self.teams])

    def u_in(self, states: Floats) -> Floats:
        """Return the coordinates in a state or in traces, a row for each draw."""
        points = states[..., self.system.width - self.hypers : self.system.width, :].mT
        return self.coordinates.of(points.reshape(math.prod(points.shape[:-1]), self.hypers))

    def _settings(self, u: Floats) -> Floats:
        """Return the settings at these coordinates, as moves by settings by lanes."""
        points, log_slope = self.coordinates.points(u)
        settings = self.system.settings(points)
        settings[:, mixed.LOG_BASE] += log_slope - self.proposal.log_density(u)
        if self.tilts:
            self.tilts.apply(u, settings)
        return settings.reshape(-1, LANES, self.system.width).transpose(0, 2, 1)

    def _each[R](self, work: Callable[[int], R], length: int) -> list[R]:
        """Do each team's work; in threads, if ``length`` iterations are worth starting them."""
        return in_threads(work, range(TEAMS)) if self.work * length > 1e5 else list(map(work, range(TEAMS)))

    def _set(self, team: _Team, settings: Floats) -> None:
        trace, always = self.system.new_trace(1), np.full((1, 1, LANES), np.inf)
        self.system.advance(self.approximation, team.state, team.spare, settings[None, None], always, trace)

    def move_to(self, u: Floats) -> Floats:
        """Put the chains at these coordinates with z as it is, and return their log weights."""
        settings = self._settings(u)
        self._each(lambda at: self._set(self.teams[at], settings[at]), 1)
        return self.log_weights

    def propose_from(self, proposal: Proposal) -> None:
        """Change the hyperparameters' proposal, to which the log weights are relative."""
        u = self.u
        changes = self.proposal.log_density(u) - proposal.log_density(u)
        for team, change in zip(self.teams, changes.reshape(TEAMS, LANES), strict=True):
            team.state[[mixed.LOG_BASE, -1]] += change
        self.proposal = proposal

    def approximate_by(self, approximation: mixed.Approximation, tilts: Tilts | None) -> None:
        """Change the approximation, and z so that x stays as it is."""
        self.approximation, self.tilts = approximation, tilts
        settings = self._settings(self.u)

        def change(at: int) -> None:
            x = (team := self.teams[at]).x.copy()
            self._set(team, settings[at])
            team.z[:] += self.system.step_in_scores(approximation, team.state, x - team.x)
            self._set(team, settings[at])

        self._each(change, 1)

    def _iterate(self, team: _Team, powers: Floats, trace: Floats) -> Floats:
        """Make an iteration at each of the ``powers``; write the ``trace``, and return the tallies."""
        system, rng, length, moves = self.system, team.rng, len(powers), self._moves
        # Varied turns break cycles, and the rare short one frees a chain from a tight corner.
        short, least = rng.random((length, LANES)) < 0.05, 0.85 if self.turn <= 1 else 0.5
        turns = np.where(short, 0.3, rng.uniform(least, 1.15, (length, LANES)))
        steps = turns * (self.turn * math.pi / 2 / self.leapfrogs)
        steps = np.stack([steps, np.cos(steps), np.sin(steps)], axis=1)
        momenta = rng.standard_normal((length, system.size, LANES))
        slack = rng.standard_exponential((length, moves + 1, LANES))
        advance = partial(system.advance, self.approximation, team.state, team.spare)
        if self.innovation == 1:  # independent proposals can all be made beforehand
            u = rng.permutation(self.proposal.sample(length * moves * LANES, rng))
            proposals = self._settings(u).reshape(length, moves, system.width, LANES)
            return advance(proposals, slack, trace, powers, (momenta, steps, self.leapfrogs))
        tallies = np.zeros(3)
        for t, move in np.ndindex(length, moves):
            at, leapfrogs = slice(t, t + 1), self.leapfrogs * (move == moves - 1)
            proposals = self._settings(self.proposal.near(self.u_in(team.state), self.innovation, rng))[None]
            trajectories = momenta[at], steps[at], leapfrogs
            tallies += advance(proposals, slack[at, move:], trace[at], powers[at], trajectories)
        return tallies

    def batches(self, length: int) -> list[slice]:
        """Cut a run into calls that are short, and whose traces are small."""
        return blocks(length, int(min(_WORK_PER_CALL / self.work, _VALUES_PER_CALL / self.system.size)))

    def run(self, powers: Floats) -> Floats:
        """Return the iterations-by-teams traces of a run with the log weight at these ``powers``."""
        traces, trials = self.system.new_trace(TEAMS, len(powers)), len(powers) * CHAINS
        tallies = self._each(lambda at: self._iterate(self.teams[at], powers, traces[at]), len(powers))
        self.tallies = np.sum(tallies, axis=0) / [trials * max(self._moves, 1), trials, 1]
        return traces.swapaxes(0, 1)

    def restart(self) -> Floats:
        """Draw the chains afresh from the proposal and the standard normal; return their log weights."""
        for team in self.teams:
            team.z[:] = team.rng.standard_normal(team.z.shape)
        return self.move_to(self.proposal.sample(CHAINS, self.rng))

    def release(self) -> None:
        """Free the chains' memory, and keep their tuning."""
        self.teams = [_Team(self.system, self.rng) for _ in range(TEAMS)]

    def lengthen_trajectories(self, factor: int) -> bool:
        """Take ``factor`` quarter turns in place of one, in steps as long; tell whether that was possible."""
        if self.turn != 1 or factor * self.leapfrogs > MOST_LEAPFROGS:
            return False
        self.leapfrogs, self.turn = factor * self.leapfrogs, factor
        return True

    def shorten_steps(self, factor: float) -> bool:
        """Take ``factor`` times the leapfrogs, and at least one more; tell whether that was possible."""
        before = self.leapfrogs
        self.leapfrogs = min(max(round(before * factor), before + 1), MOST_LEAPFROGS)
        return self.leapfrogs > before
