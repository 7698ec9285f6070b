"""The integral of a density by annealed importance sampling (Neal 2001)."""

import math
from collections.abc import Callable

import numpy as np

from bayesreg.inference.progress import Progress
from bayesreg.inference.rules import normalise
from bayesreg_kernels.arrays import Floats, floats

#: The standard error that keeps a log integral within 0.05.
EVIDENCE_ERROR = 0.02
_PILOT_STEPS = 40


def anneal(run: Callable[[Floats], Floats], budget: float, progress: Progress) -> tuple[float, float]:
    """Return the log integral and its standard error, in about ``budget`` steps at most.

    ``run(powers)`` draws chains afresh from a normalised density, and moves them once under that density
    times each power of the target's ratio to it. It returns the log ratios, at the start and after each
    move, by chains. A pilot shows how slowly the power must rise to 1 for the weights to be nearly even.
    Where the budget is far too small for that, the answer is NaN with an infinite error.
    """

    def log_weights(steps: int) -> Floats:
        powers = np.linspace(0, 1, steps + 1) ** 2
        return floats(np.diff(powers) @ run(powers[1:-1]).clip(-1e200))

    pilot = np.stack([log_weights(_PILOT_STEPS) for _ in range(2)])
    lower, upper = np.quantile(pilot, [0.16, 0.84])
    difficulty = _PILOT_STEPS * ((upper - lower) / 2) ** 2
    if not math.sqrt(difficulty / budget / pilot.shape[1]) < 5 * EVIDENCE_ERROR:
        return math.nan, math.inf
    steps, runs = int(np.clip(4 * difficulty, 8, budget / 4)), list[Floats]()
    while True:
        runs.append(log_weights(steps))
        weights, log_total = normalise(np.concatenate(runs))
        error = math.sqrt(max(float(weights @ weights) - 1 / len(weights), 0.0))
        progress.reach(min((EVIDENCE_ERROR / max(error, 1e-9)) ** 2, 1))
        if len(runs) >= 4 and (error < 0.85 * EVIDENCE_ERROR or len(runs) * steps >= budget):
            return log_total - math.log(len(weights)), error
