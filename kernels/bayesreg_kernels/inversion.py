"""Small beta-binomial counts, drawn by inverting their distribution function."""

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.jit import kernel

_RUN = 64


@kernel
def beta_binomials(trials: Floats, a: Floats, b: Floats, zero: Floats, uniform: Floats) -> Floats:
    """Return rows-by-points counts, for each row's ``trials`` and each point's ``a`` and ``b``.

    ``zero`` has the probabilities of no successes. A run of points goes up the counts in step, which
    vectorises, until the last has passed its ``uniform``.
    """
    counts, mass, left = np.zeros(zero.shape), np.empty(_RUN), np.empty(_RUN)
    for row in range(len(trials)):
        for start in range(0, len(a), _RUN):
            run = slice(start, start + _RUN)
            first, second, found, n = a[run], b[run], counts[row, run], trials[row]
            for j in range(len(found)):
                mass[j], left[j] = zero[row, start + j], uniform[row, start + j]
            for k in range(int(n)):
                going, ways = 0, (n - k) / (k + 1)
                for j in range(len(found)):
                    left[j] -= mass[j]
                    found[j] += 1.0 if left[j] > 0 else 0.0
                    going += left[j] > 0
                    mass[j] *= ways * (first[j] + k) / (second[j] + (n - 1 - k))
                if not going:
                    break
    return counts
