"""The integral of a density from draws of it, by bridge sampling (Meng and Wong 1996)."""

import math

import numpy as np
from scipy import special

from bayesreg.inference.chains import mixing
from bayesreg.inference.mode import LogDensity
from bayesreg.inference.proposals import Ellipse
from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.threads import blocks


def bridge(
    log_density: LogDensity,
    draws: Floats,
    heights: Floats,
    proposal: Ellipse,
    size: int,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Return the log integral and its standard error (Fruhwirth-Schnatter 2004).

    ``draws`` are iterations by chains by coordinates, and ``heights`` is the log density at each.
    ``proposal`` gives ``size`` more draws, and must not have been fitted to these.
    """
    own = heights.ravel() - proposal.log_density(draws.reshape(heights.size, -1))
    batches = (proposal.sample(block.stop - block.start, rng) for block in blocks(size, 4096))
    other = np.concatenate([log_density(points) - proposal.log_density(points) for points in batches])
    return log_ratio_of_integrals(own.reshape(heights.shape), other)


def log_ratio_of_integrals(by_chain: Floats, other: Floats) -> tuple[float, float]:
    """Return the log of one density's integral over another's, and its standard error.

    Both arrays hold the log ratio of the densities: at iterations-by-chains draws of the first, and at
    independent draws of the second.
    """
    own, other, size = by_chain.ravel(), np.where(other < np.inf, other, -np.inf), len(other)
    odds = math.log(own.size / 2 / size)  # chains' draws are worth about half of independent ones
    estimate = float(np.median(own))
    for _ in range(200):
        toward, back = special.expit(other - estimate + odds), special.expit(estimate - own - odds)
        step = float(np.log(toward.mean() + 1e-300) - np.log(back.mean() + 1e-300)) - odds
        estimate += step if abs(step) < 1 else step / 2  # far from the root, whole steps can cycle
        if abs(step) < 1e-6:
            break
    effective = mixing(back.reshape(*by_chain.shape, 1))[0][0]
    variance = toward.var() / toward.mean() ** 2 / size + back.var() / back.mean() ** 2 / effective
    return estimate, math.sqrt(variance) if variance < np.inf else math.inf
