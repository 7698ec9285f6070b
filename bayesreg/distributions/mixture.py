"""Weighted mixtures of a conjugate family. With one node, these are the closed forms."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesreg.distributions.base import Composite, Pointwise
from bayesreg.distributions.families import Family
from bayesreg.distributions.moments import mixed_moments
from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.threads import blocks, in_threads

#: Given row numbers, returns their rows-by-nodes components.
type Components = Callable[[Ints], Family]

_CELLS_PER_BLOCK = 2**15


@dataclass(frozen=True)
class Mixture(Composite):
    """Each of ``rows`` is a mixture of its ``components``, with the same ``weights`` for all.

    Components are built a block of rows at a time, so the rows-by-nodes array is never held whole.
    ``edge`` is as in `mixed_moments`; ``tolerance`` is for quantiles, in sds.
    """

    weights: Floats
    components: Components
    rows: Ints
    edge: Ints | None = None
    tolerance: float = 5e-6

    @staticmethod
    def exact(family: Family) -> Mixture:
        """Return the marginals of a family that has one element for each row."""
        return Mixture(np.ones(1), family[:, None].__getitem__, np.arange(len(family.parameters[0])))

    @property
    def discrete(self) -> bool:
        return self.components(self.rows[:0]).discrete

    @property
    def resolution(self) -> float:
        return self.tolerance / 2 if len(self.weights) > 1 else super().resolution

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Ints) -> Mixture:
        return replace(self, rows=self.rows[rows])

    def _by_block(self, answer: Callable[[Family, slice], Floats], *columns: int) -> Floats:
        values = np.empty((*columns, len(self))).T

        def fill(block: slice) -> None:
            values[block] = answer(self.components(self.rows[block]), block)

        if len(self):
            in_threads(fill, blocks(len(self), _CELLS_PER_BLOCK // len(self.weights)))
        return values

    def _moments(self, family: Family) -> tuple[Floats, Floats]:
        return mixed_moments(self.weights, *family.moments(), self.edge, family.two_sided)

    def moments(self) -> tuple[Floats, Floats]:
        both = self._by_block(lambda family, _: np.stack(self._moments(family)).T, 2)
        return both[:, 0], both[:, 1]

    def at(self, function: Pointwise, x: Floats) -> Floats:
        values = self._by_block(lambda family, rows: family.at(function, x[rows, None]) @ self.weights)
        return values if function == "pdf" else np.minimum(values, 1)

    def quantile(self, q: Floats) -> Floats:
        def solve(family: Family, rows: slice) -> Floats:
            return family.mixed_quantile(self.weights, q[rows] if len(q) > 1 else q, self.tolerance)

        return self._by_block(solve, q.shape[1])
