"""The inner loops of quadrature: interpolation between a grid's nodes, and Gauss rules for its mass."""

import math

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import kernel

#: The denominators of Lagrange's basis on 0, ..., 7.
_DENOMINATORS = (-5040.0, 720.0, -240.0, 144.0, -144.0, 240.0, -720.0, 5040.0)


@kernel
def interpolate_rows(log_mass: Floats, position: Floats, floor: float) -> Floats:
    """Interpolate each row, raised to ``floor``, by the polynomial through the 8 nodes nearest a position."""
    count = log_mass.shape[1]
    values, basis = np.empty((len(log_mass), len(position))), np.empty(8)
    for i in range(len(position)):
        left = min(max(int(position[i]), 0), count - 2)
        start = min(max(left - 3, 0), count - 8)
        t, before, after = position[i] - start, 1.0, 1.0
        for j in range(8):
            basis[j] = before / _DENOMINATORS[j]
            before *= t - j
        for j in range(7, -1, -1):
            basis[j] *= after
            after *= t - j
        for row in range(len(log_mass)):
            value = 0.0
            for j in range(8):
                value += basis[j] * max(log_mass[row, start + j], floor)
            # Where a tail plunges the polynomial swings, and must not put mass where there is none.
            first, second = max(log_mass[row, left], floor), max(log_mass[row, left + 1], floor)
            values[row, i] = min(max(value, min(first, second) - 0.5), max(first, second) + 0.5)
    return values


@kernel
def jacobi_matrices(x: Floats, weights: Floats, order: int) -> Floats:
    """Return the lower halves of the Jacobi matrices of each row's distribution, by Lanczos's method.

    Once there are no more points to tell apart, the rest of a matrix is zero.
    """
    size = x.shape[1]
    jacobi, basis = np.zeros((len(x), order, order)), np.empty((order + 1, size))
    for row in range(len(x)):
        for i in range(size):
            basis[0, i] = math.sqrt(weights[row, i])
        for k in range(order):
            vector, length = basis[k + 1], 0.0
            for i in range(size):
                vector[i] = x[row, i] * basis[k, i]
                length += vector[i] * vector[i]
            for step in range(2 * (k + 1)):  # the vectors drift, unless they are orthogonalised twice
                earlier, overlap = basis[k - step % (k + 1)], 0.0
                for i in range(size):
                    overlap += vector[i] * earlier[i]
                for i in range(size):
                    vector[i] -= overlap * earlier[i]
                if step == 0:
                    jacobi[row, k, k] = overlap
            left = 0.0
            for i in range(size):
                left += vector[i] * vector[i]
            if k + 1 == order or not left > 1e-20 * length:
                break
            jacobi[row, k + 1, k] = norm = math.sqrt(left)
            for i in range(size):
                vector[i] /= norm
    return jacobi
