"""Random variates for conjugate posteriors, and the sharing of large draws among threads."""

from collections.abc import Callable

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.sampling import gamma_proposals
from bayesreg_kernels.threads import blocks, in_threads

_VALUES_PER_BLOCK = 2**16


def draw_in_blocks(
    size: int,
    width: int,
    rng: np.random.Generator,
    draw: Callable[[slice, np.random.Generator], Floats],
    cost: int = 0,
) -> Floats:
    """Fill a size-by-width array from ``draw(block, rng)``, with a generator of its own for each block.

    ``cost`` is the number of values that one draw takes to make, where that exceeds ``width``.
    """
    parts = blocks(size, _VALUES_PER_BLOCK // max(width, cost, 1))
    values = np.empty((size, width), order="F" if parts[0].stop > 64 * width else "C")  # long runs to copy

    def fill(job: tuple[slice, int]) -> None:
        values[job[0]] = draw(job[0], np.random.Generator(np.random.SFC64(job[1])))  # NumPy's fastest

    in_threads(fill, list(zip(parts, rng.integers(2**63, size=len(parts)).tolist(), strict=True)))
    return values


def _gamma_from_one(shape: Floats, rng: np.random.Generator) -> Floats:
    flat = shape.ravel()
    draws = gamma_proposals(flat, rng.standard_normal(len(flat)), rng.random(len(flat)))
    (rejected,) = np.nonzero(draws < 0)
    draws[rejected] = rng.standard_gamma(flat[rejected])
    return draws.reshape(shape.shape)


def gammas(shape: Floats, rng: np.random.Generator) -> Floats:
    """Draw Gamma(shape, 1) variates."""
    if shape.min(initial=1) >= 1:
        return _gamma_from_one(shape, rng)
    flat = shape.flatten()
    own = flat[small := np.flatnonzero(flat < 1)]
    flat[small] += 1
    draws = _gamma_from_one(flat, rng)
    draws[small] *= np.exp(-rng.standard_exponential(len(small)) / own)
    return draws.reshape(shape.shape)


def _log_gammas(shape: Floats, rng: np.random.Generator) -> Floats:
    return np.log(_gamma_from_one(shape + 1, rng)) - rng.standard_exponential(shape.shape) / shape


def shares(concentration: Floats, rng: np.random.Generator) -> Floats:
    """Draw Dirichlet shares along the first axis."""
    if concentration.max(axis=0).min(initial=1) >= 0.1:
        draws = gammas(concentration, rng)
    else:  # gamma variates of tiny shape may all underflow, but their logarithms do not
        logs = _log_gammas(concentration, rng)
        draws = np.exp(logs - logs.max(axis=0))
    draws /= draws.sum(axis=0)
    return draws
