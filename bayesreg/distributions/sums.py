"""Weighted sums of the rows of a joint distribution."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
from scipy import sparse

from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.draws import Draws
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks

#: A row for each sum, and a column for each row of the joint.
type Weights = sparse.csr_array[Any, Any]

_CELLS_AT_ONCE = 2**21


def weight_matrix(values: Floats, sums: Ints, rows: Ints, count: int) -> Weights:
    """Return ``count`` sums, of which ``sums[i]`` has ``values[i]`` times row ``rows[i]``."""
    return sparse.csr_array((values, (sums, rows)), shape=(count, int(rows.max(initial=0)) + 1))


def relabelled(weights: Weights, codes: Ints) -> Weights:
    """Move the weight of each row i to row ``codes[i]``."""
    return weight_matrix(weights.data, owners(weights), codes[weights.indices], weights.shape[0])


def owners(weights: Weights) -> Ints:
    """Return the sum to which each of the stored weights belongs."""
    return np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))


def compact(weights: Weights) -> tuple[Ints, Weights]:
    """Return the rows that have any weight, and the weights of those alone."""
    used, columns = np.unique(weights.indices, return_inverse=True)
    return used.astype(np.intp), weight_matrix(weights.data, owners(weights), columns, weights.shape[0])


@runtime_checkable
class Summable(Protocol):
    """A joint distribution that has a better way to its sums than to draw every row."""

    def sums(self, weights: Weights) -> Sums:
        """Return weighted sums of the rows."""


def sums_of(joint: Joint, weights: Weights) -> Sums:
    """Return the weighted sums of a joint's rows, in the best way that it knows."""
    return joint.sums(weights) if isinstance(joint, Summable) else Sums(joint, weights)


class UninformedError(Exception):
    """A sum gives weight to a row that has no data, and whose prior was never meant to stand for any."""


@dataclass(frozen=True)
class Sums(Joint):
    """The sums ``weights @ rows`` of the rows of ``base``. A subclass may know a faster or an exact way."""

    base: Joint
    weights: Weights

    def __len__(self) -> int:
        return int(self.weights.shape[0])

    @property
    def cost(self) -> int:
        """About how many random values one draw of all the sums takes."""
        return int(self.weights.nnz)

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        (used, weights), values = compact(self.weights[rows]), np.empty((size, len(rows)))
        for at in blocks(size, _CELLS_AT_ONCE // max(len(used), 1)):
            values[at] = (weights @ self.base.sample(at.stop - at.start, rng, used).T).T
        return values

    def draws(self, size: int, rng: np.random.Generator, rows: Ints) -> Draws:
        """Return ``size`` draws to keep; or the sums at a sampler's own draws, where it has them."""
        return Draws(self.sample(size, rng, rows), None, self.worth(size))

    def worth(self, size: int) -> float:
        """Return the effective number of those `draws`."""
        return 1 / (1 / size + 1 / self.effective_draws)

    def marginals(self) -> Marginals | None:
        """Return the exact marginals, or None to have them simulated."""
        return None

    def moments(self, rows: Marginals, weights: Weights) -> tuple[Floats, Floats] | None:
        """Return the means and sds, given that the sums are also ``weights`` times a table's ``rows``.

        An sd is NaN where only draws can tell. None leaves the means to them too.
        """
        used, weights = compact(weights)
        mean, sd = rows.moments() if len(used) == len(rows) else rows.take(used).moments()
        if self.base.independent and weights.nnz == self.weights.nnz:
            return weights @ mean, np.sqrt(weights.power(2) @ sd**2)
        return weights @ mean, np.where(np.isfinite(weights @ sd), np.nan, np.inf)

    def sums(self, weights: Weights) -> Sums:
        return sums_of(self.base, weights @ self.weights[: weights.shape[1]])

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        one, other = self.weights[[first]], self.weights[[second]]
        if one.nnz == other.nnz == 1 and np.allclose(floats([one.data, other.data]), 1, rtol=1e-12):
            rows = int(one.indices[0]), int(other.indices[0])
            return None if rows[0] == rows[1] else self.base.contrast(*rows, kind)
        return replace(self, weights=one - other).marginals() if kind == "difference" else None
