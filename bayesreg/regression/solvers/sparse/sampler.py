"""Run a regression's chains until they have the draws wanted, or on to its evidence."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bayesreg.errors import ImproperError, warn
from bayesreg.inference.annealing import EVIDENCE_ERROR, anneal
from bayesreg.inference.bridge import bridge
from bayesreg.inference.chains import FAR_FROM_NORMAL, MOST_R_HAT, chains_shortfall, least_mixed
from bayesreg.inference.diagnostics import EFFECTIVE_DRAWS, Diagnostics
from bayesreg.inference.progress import Progress
from bayesreg.inference.proposals import Ellipse
from bayesreg.regression.posterior import MOST_KEPT, JointDraws
from bayesreg.regression.solvers.sparse.chains import CHAINS, TEAMS, Chains
from bayesreg.regression.solvers.sparse.warm_up import tune_proposal, warm_up
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.lanes import LANES
from bayesreg_kernels.threads import blocks, in_threads

_MOST_ITERATIONS = 15_000  # for the default number of draws
_MOST_GRADIENTS = 1e6  # likewise, in one chain
_MOST_WORK = 1e12  # in entries of one team: about half an hour
_MOST_RESTARTS = 3
_LONGEST_LEARNING = 1_000  # iterations, after which the proposal stays as it is
_SLOW = 8  # times the first run, if that is what the chains would need
_HOPELESS = 20  # times the longest run, if that is what the chains would need
_EVIDENCE_WORK = 2e10
_LONGEST_BRIDGE = 1_500  # iterations, to which longer chains are thinned
_CAUSE = (
    "The posterior is far from normal, as when events are too rare or too clustered to pin a tau down, or "
    "the data hardly tell some terms apart. Fewer terms, centred slopes or a narrower prior on tau help."
)


class _Record:
    """Each iteration's parameters, and the effects of each ``stride``-th; it doubles when room runs out."""

    def __init__(self, chains: Chains, target: int) -> None:
        self._system, count = chains.system, len(chains.system.places)
        self._room = 2 * max(min(5 * target, MOST_KEPT // max(count, 1)) // (2 * CHAINS), 4)
        self._effects = np.empty((self._room, TEAMS, count, LANES), dtype=np.float32)
        self._points, self._values = list[Floats](), list[Floats]()
        self.length, self._stride, self.divergences = 0, 1, 0

    def add(self, trace: Floats) -> None:
        """Take the iterations-by-teams traces of a run."""
        system, first, density = self._system, self._system.width, self._system.density
        hypers, coefficients = (
            trace[:, :, end - count : end].mT.reshape(len(trace) * CHAINS, count)
            for end, count in ((first, len(density.hypers)), (-1, density.size))
        )
        points = np.hstack([system.points(coefficients), hypers])
        values, is_sd = (
            density.values(points),
            [one.upper == math.inf for one in density.hypers.scales.values()],
        )
        values[:, density.size + np.flatnonzero(is_sd)] **= 0.5  # its tail may be too heavy to judge by
        self._points.append(points.reshape(len(trace), CHAINS, -1))
        self._values.append(values.reshape(len(trace), CHAINS, -1))
        while self.length + len(trace) > self._room * self._stride:
            for slot in range(1, self._room // 2):
                self._effects[slot] = self._effects[2 * slot]
            self._stride *= 2
        kept = trace[-self.length % self._stride :: self._stride, :, first : first + len(system.places)]
        slots = self._effects[-(-self.length // self._stride) :][: len(kept)]
        in_threads(lambda at: np.copyto(slots[at], kept[at]), blocks(len(kept), 2**18 // (kept[:1].size + 1)))
        self.length += len(trace)

    @property
    def points(self) -> Floats:
        """The iterations-by-chains points."""
        return np.concatenate(self._points)

    def mixing(self, stride: int = 1) -> tuple[float, float]:
        """Return the parameters' least effective draws and greatest R-hat."""
        return least_mixed(np.concatenate(self._values)[::stride])

    def joint(self, effective: float) -> JointDraws:
        """Return the draws that have effects. Some effects may be worth less than the parameters."""
        points, places = self.points[:: self._stride], self._system.places
        effects = self._effects[: len(points)]
        some = floats(effects[:, :, :: len(places) // 64 + 1].mT)
        some = some.reshape(len(points), CHAINS, some.shape[-1])
        effective = effective if self._stride == 1 else self.mixing(self._stride)[0]
        worth = min(effective, least_mixed(some, spreads=False)[0])
        return JointDraws(points.reshape(-1, points.shape[2]), _ByVariable(effects, places), max(worth, 1))


@dataclass(frozen=True)
class _ByVariable:
    """Effects that are held by iteration, as they were drawn, and read as variables by draws."""

    held: NDArray[np.float32]
    places: Ints

    def __getitem__(self, variables: Ints) -> NDArray[np.float32]:
        chosen = self.held.transpose(2, 0, 1, 3)[self.places[variables]]
        return chosen.reshape(len(variables), len(self.held) * CHAINS)


def sample(chains: Chains, target: int, patience: float = math.inf) -> tuple[Floats, JointDraws, Diagnostics]:
    """Return all the draws of the parameters, those that have effects too, and how well the chains mixed.

    The chains stop short once they would need more `Chains.work` than the ``patience``.
    """
    scale, first = max(target / EFFECTIVE_DRAWS, 1), max(int(1.35 * target / CHAINS), 100)
    has_terms = bool(chains.system.density.terms)
    # With terms, it is their sds that are slow, and longer trajectories would not help.
    has_heavy_tails = not has_terms and chains.system.density.prior.student_t[2].any()
    with Progress("Sampling") as progress:
        warm_up(chains, progress)
        length, record, restarts = first, _Record(chains, target), 0
        while True:
            affordable = min(_MOST_ITERATIONS, _MOST_GRADIENTS / chains.leapfrogs, _MOST_WORK / chains.work)
            most = max(int(scale * affordable), 100)
            for batch in chains.batches(length - record.length):
                record.add(chains.run(np.ones(batch.stop - batch.start)))
                record.divergences += int(chains.tallies[2])
                progress.reach(record.length / length)
                if record.divergences and restarts < _MOST_RESTARTS and chains.shorten_steps(1.6):
                    record, restarts = _Record(chains, target), restarts + 1
                    break
            else:
                effective, r_hat = record.mixing()
                shortage = max(target / max(effective, 1), (r_hat - 1) / (MOST_R_HAT - 1))
                hopeless = length >= _LONGEST_LEARNING and length * shortage > _HOPELESS * most
                if shortage <= 1 or length >= most or hopeless or length * shortage * chains.work > patience:
                    break
                if has_heavy_tails and length * shortage > _SLOW * first and chains.lengthen_trajectories(5):
                    length, record = first, _Record(chains, target)
                    continue
                if shortage > 1.3 and length < _LONGEST_LEARNING:
                    latest = record.points[-200:, :, chains.system.density.size :]
                    tune_proposal(chains, chains.coordinates.of(np.concatenate(latest)), adapt=False)
                length = min(int(length * min(1.07 * shortage, 2)) + 4, most)
    chains.release()
    points = record.points.reshape(length * CHAINS, -1)
    diagnostics = Diagnostics(
        method="sparse HMC" if has_terms else "HMC",
        error=max(effective, 1) ** -0.5,
        evidence_error=math.nan,
        effective_draws=max(effective, 1),
        nodes=len(points),
        r_hat=r_hat,
        divergences=record.divergences,
    )
    diagnostics = replace(
        diagnostics, shortfall=chains_shortfall(diagnostics, target, _CAUSE if has_terms else FAR_FROM_NORMAL)
    )
    return points, record.joint(effective), diagnostics


def log_evidence(chains: Chains, points: Floats) -> tuple[float, float]:
    """Return the log evidence and its standard error, given the ``points`` that the chains drew."""
    value, error = (math.nan, math.inf) if chains.system.density.terms else _bridged(chains, points)
    if error > EVIDENCE_ERROR:
        value, error = min((value, error), _annealed(chains), key=lambda found: found[1])
    if math.isinf(error):
        raise ImproperError(
            "The evidence of this model is out of reach: its posterior is too far from normal in too "
            "many directions for a run of reasonable length. Compare the models with loo()."
        )
    if error > 1.25 * EVIDENCE_ERROR:
        warn(f"The log evidence has a standard error of {error:.2g}, since a longer run was out of reach.")
    return value, error


def _bridged(chains: Chains, points: Floats) -> tuple[float, float]:
    """Use the draws of a model without terms. Annealing would start many chains beyond any steep wall."""
    log_density, draws = chains.system.density.log_density, points.reshape(-1, CHAINS, points.shape[1])
    draws = draws[:: len(draws) // _LONGEST_BRIDGE + 1]
    fitted, kept = np.concatenate(draws[: len(draws) // 3]), draws[len(draws) // 3 :]
    try:
        proposal = Ellipse.like_normal(fitted.mean(axis=0), np.atleast_2d(np.cov(fitted.T)))
    except np.linalg.LinAlgError:
        return math.nan, math.inf
    heights = log_density(np.concatenate(kept)).reshape(kept.shape[:2])
    size = heights.size * min(1 + chains.leapfrogs // 3, 16)
    value, error = bridge(log_density, kept, heights, proposal, size, chains.rng)
    return (value, error) if error < 5 * EVIDENCE_ERROR else (math.nan, math.inf)


def _annealed(chains: Chains) -> tuple[float, float]:
    """Anneal from the sampler's approximation."""

    def run(powers: Floats) -> Floats:
        log_weights = [chains.restart()[None]]
        for batch in chains.batches(len(powers)):
            log_weights.append(chains.run(powers[batch])[:, :, -1].reshape(-1, CHAINS))
            progress.reach(0)
        return np.concatenate(log_weights)

    with Progress("Evidence") as progress:
        found = anneal(run, max(_EVIDENCE_WORK / chains.work, 2_000), progress)
    chains.release()
    return found
