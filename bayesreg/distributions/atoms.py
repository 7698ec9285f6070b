"""A posterior on finitely many points."""

from dataclasses import dataclass

import numpy as np

from bayesreg.distributions.base import Composite, Pointwise
from bayesreg.distributions.moments import mixed_moments
from bayesreg_kernels.arrays import Floats, Ints, floats


@dataclass(frozen=True)
class Atoms(Composite):
    """Points-by-rows ``values``, with probabilities ``weights``."""

    values: Floats
    weights: Floats

    @property
    def discrete(self) -> bool:
        return True

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def take(self, rows: Ints) -> Atoms:
        return Atoms(self.values[:, rows], self.weights)

    def moments(self) -> tuple[Floats, Floats]:
        return mixed_moments(self.weights, self.values.T, np.zeros(1))

    def quantile(self, q: Floats) -> Floats:
        values, weights = self.values[self.weights > 0].T, self.weights[self.weights > 0]
        found = np.empty((len(self), q.shape[1]))
        for row, levels in enumerate(np.broadcast_to(q, found.shape)):
            order = np.argsort(values[row])
            found[row] = values[row, order][
                np.searchsorted(np.cumsum(weights[order])[:-1], levels * (1 - 1e-13))
            ]
        return found

    def at(self, function: Pointwise, x: Floats) -> Floats:
        values = np.where(np.isclose(self.values, x, rtol=1e-13, atol=0), x, self.values)  # but for rounding
        return floats(self.weights @ {"pdf": values == x, "cdf": values <= x, "sf": values > x}[function])
