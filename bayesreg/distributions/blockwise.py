"""Many rows that are functions of the same draws, computed a few rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from bayesreg.distributions.base import Composite, Pointwise
from bayesreg.distributions.draws import Draws
from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_PER_BLOCK = 2**18


@dataclass(frozen=True)
class Blockwise(Composite):
    """Marginals from ``values(rows)``, rows by draws, so that the whole of that matrix is never held."""

    values: Callable[[Ints], Floats]
    weights: Floats
    effective_draws: float
    rows: Ints
    #: The means and sds, which come with any quantiles and so spare a table a second pass.
    _moments: list[Floats] = field(default_factory=list, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Ints) -> Blockwise:
        return replace(self, rows=self.rows[rows])

    def _by_block(self, answer: Callable[[Draws, slice], Floats]) -> Floats:
        def solve(block: slice) -> Floats:
            return answer(Draws(self.values(self.rows[block]).T, self.weights, self.effective_draws), block)

        return np.concatenate(in_threads(solve, blocks(len(self), _CELLS_PER_BLOCK // len(self.weights))))

    def moments(self) -> tuple[Floats, Floats]:
        if not self._moments:
            self.quantile(np.empty((1, 0)))
        return self._moments[0].copy(), self._moments[1].copy()

    def quantile(self, q: Floats) -> Floats:
        found = self._by_block(lambda draws, at: draws.summary(q[at] if len(q) > 1 else q))
        self._moments[:] = found[:, :2].T.copy()
        return found[:, 2:]

    def shortest(self, alpha: float) -> Floats:
        return self._by_block(lambda draws, _: draws.shortest(alpha))

    def at(self, function: Pointwise, x: Floats) -> Floats:
        return self._by_block(lambda draws, rows: draws.at(function, x[rows]))
