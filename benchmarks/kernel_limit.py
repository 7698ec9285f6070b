"""How far the sampler's logit kernel is from this machine's matrix-multiply limit, on one core."""

import timeit

import numpy as np
from threadpoolctl import threadpool_limits

from bayesreg_kernels.logistic_draws import TILE, signed_log_likelihoods

_COORDINATES, _TILES, _DRAWS, _SIDE = 22, 32, 2_000, 1_500  # 20 predictors, an intercept and the mode


def main() -> None:
    rng = np.random.default_rng(0)
    tiles = rng.standard_normal((_TILES, _COORDINATES, TILE), np.float32) / 4
    scores = rng.standard_normal((_DRAWS, _COORDINATES), np.float32)
    square = rng.standard_normal((_SIDE, _SIDE), np.float32)
    with threadpool_limits(1):
        kernel = min(timeit.repeat(lambda: signed_log_likelihoods(tiles, scores), number=1, repeat=20))
        product = min(timeit.repeat(lambda: square @ square, number=1, repeat=5))
    cost, limit = kernel / (_TILES * TILE * _DRAWS), product / _SIDE**3 * _COORDINATES
    print(f"Kernel: {cost * 1e9:.2f} ns for each row and draw.")
    print(f"Its multiplications alone, in a large product: {limit * 1e9:.2f} ns ({cost / limit:.1f}x).")


if __name__ == "__main__":
    main()
