"""The likelihood of single trials at a sampler's draws, in single precision, which is three times as fast.

Rows come whitened, so that no product cancels, and signed, so that each adds -log(1 + e^x).
"""

import numpy as np
from numpy.typing import NDArray

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import kernel
from bayesreg_kernels.special import exp_single, log

type Singles = NDArray[np.float32]

#: The most rows in a tile. So many factors between 1 / sqrt(2) and sqrt(2) stay within range.
TILE = 224
_POINTS = 64
_ZERO, _ONE, _SQRT_HALF = np.float32(0), np.float32(1), np.float32(0.5**0.5)


@kernel
def signed_log_likelihoods(tiles: Singles, scores: Singles) -> Floats:
    """Return the log likelihood, but for a constant, at each row of ``scores``.

    ``tiles`` is tiles by coordinates by rows, and x is ``scores @ tile``.
    """
    values, rows = np.zeros(len(scores)), tiles.shape[2]
    room, products = np.empty((_POINTS, rows), np.float32), np.empty(_POINTS)
    for index in range(len(tiles)):
        for begin in range(0, len(scores), _POINTS):
            some, sums = scores[begin : begin + _POINTS], values[begin : begin + _POINTS]
            np.dot(some, tiles[index], room[: len(some)])
            for k in range(len(some)):
                hinge, product = _ZERO, _ONE
                for i in range(rows):
                    x = room[k, i]
                    hinge += x if x > _ZERO else _ZERO
                    product *= _SQRT_HALF + _SQRT_HALF * exp_single(-abs(x))
                sums[k] -= hinge
                products[k] = product
            for k in range(len(some)):
                sums[k] -= log(products[k])
    return values
