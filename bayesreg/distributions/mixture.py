"""Weighted mixtures of a conjugate family. With one node, these are the closed forms."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesreg.distributions.base import Composite, Pointwise
from bayesreg.distributions.counts import Binomial, Count, NegativeBinomial, Poisson
from bayesreg.distributions.families import Beta, Continuous, Family, Gamma, Normal
from bayesreg.distributions.moments import mixed_moments
from bayesreg.distributions.roots import continuous_quantile, count_quantile, normal_quantiles
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.count_mixtures import summed_quantiles
from bayesreg_kernels.mixtures import mixture_quantiles
from bayesreg_kernels.threads import blocks, in_threads

#: Given row numbers, returns their rows-by-nodes components.
Components = Callable[[Ints], Family]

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
    def exact(family: Family) -> "Mixture":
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

    def take(self, rows: Ints) -> "Mixture":
        return replace(self, rows=self.rows[rows])

    def _by_block(self, answer: Callable[[Family, slice], Floats], *columns: int) -> Floats:
        values = np.empty((*columns, len(self))).T

        def fill(block: slice) -> None:
            values[block] = answer(self.components(self.rows[block]), block)

        if len(self):
            in_threads(fill, blocks(len(self), _CELLS_PER_BLOCK // len(self.weights)))
        return values

    def _moments(self, family: Family) -> tuple[Floats, Floats]:
        return mixed_moments(self.weights, *family.moments(), self.edge, isinstance(family, Normal))

    def moments(self) -> tuple[Floats, Floats]:
        both = self._by_block(lambda family, _: np.stack(self._moments(family)).T, 2)
        return both[:, 0], both[:, 1]

    def at(self, function: Pointwise, x: Floats) -> Floats:
        values = self._by_block(lambda family, rows: family.at(function, x[rows, None]) @ self.weights)
        return values if function == "pdf" else np.minimum(values, 1)

    def quantile(self, q: Floats) -> Floats:
        return self._by_block(
            lambda family, at: self._quantile(family, q[at] if len(q) > 1 else q), q.shape[1]
        )

    def _quantile(self, family: Family, q: Floats) -> Floats:
        if isinstance(family, Count):
            return self._count_quantile(family, q)
        assert isinstance(family, Continuous)
        if len(self.weights) == 1:
            return family.quantile(q)
        size = len(family.parameters[0])
        if isinstance(family, Beta | Gamma):
            q = np.broadcast_to(q, (size, q.shape[1]))
            is_beta = isinstance(family, Beta)
            a, b = family.parameters
            found = mixture_quantiles(self.weights, a, b, is_beta, q, self.tolerance)
            found = special.expit(found) if is_beta else np.exp(found)
            rows, columns = np.nonzero(np.isnan(found))
            found[rows, columns] = np.where(q[rows, columns] > 0, *family.support[::-1])
            rows, columns = (at[q[rows, columns] % 1 > 0] for at in (rows, columns))
            if len(rows):
                found[rows, columns] = continuous_quantile(self.weights, family[rows], q[rows, columns])
            return found
        if isinstance(family, Normal):
            mean, sd = (values.T for values in family.parameters)
            return normal_quantiles(self.weights[:, None], mean, sd, q, self.tolerance)
        return np.stack([continuous_quantile(self.weights, family, level) for level in q.T]).T

    def _count_quantile(self, family: Count, q: Floats) -> Floats:
        if len(self.weights) == 1 or not isinstance(family, Binomial | Poisson | NegativeBinomial):
            return self._searched(family, q)
        means, variances = np.broadcast_arrays(*family.moments())
        q = np.broadcast_to(q, (len(means), q.shape[1]))
        found = summed_quantiles(self.weights, means, variances, q)
        if (rest := np.isnan(found).any(axis=1)).any():
            found[rest] = self._searched(family[rest], q[rest])
        return found

    def _searched(self, family: Count, q: Floats) -> Floats:
        mean, variance = family[:, np.argmax(self.weights)].moments()
        sd = np.sqrt(variance)
        guesses = mean[:, None] + sd[:, None] * np.clip(special.ndtri(q), -9, 9)
        found = [
            count_quantile(self.weights, family, *pair, sd / 16) for pair in zip(q.T, guesses.T, strict=True)
        ]
        return floats(found).T
