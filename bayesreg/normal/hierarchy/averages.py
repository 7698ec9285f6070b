"""Weighted sums of a normal hierarchy's targets, which are normal given the sds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesreg.distributions.base import Marginals
from bayesreg.distributions.families import Normal
from bayesreg.distributions.mixture import Components
from bayesreg.distributions.sums import Sums, Weights, compact, owners, weight_matrix
from bayesreg.inference.mixing import mix
from bayesreg.inference.rules import Rule
from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_PER_BLOCK = 2**18
_MOST_KEPT = 10_000_000


def combinations(codes: Ints, *others: Ints) -> tuple[Ints, Ints]:
    """Return a code for each distinct combination, and one position that bears each code."""
    first = np.arange(len(codes))
    for values in others:
        _, first, codes = np.unique(codes * (np.ptp(values) + 1) + values, True, True)
    return codes, first


@dataclass(frozen=True)
class TargetSums(Sums):
    """Sums of targets, whose joint distribution is ``base`` and whose own marginals are ``each``.

    ``linear(points, rows)`` gives their `Linear` form, with ``width`` variables, and ``normals`` are its
    labels of their own normals.
    """

    each: Marginals
    rule: Rule
    linear: Callable[[Floats, Ints], tuple[Floats, Floats, list[tuple[Ints, Floats]]]]
    normals: Sequence[Ints]
    width: int

    @cached_property
    def _by_normal(self) -> list[tuple[Weights, Weights]]:
        """For each source of noise: the targets' weights on each sum's normals, and the sums of those."""
        used, weights = compact(self.weights)
        owner, maps = owners(weights), []
        for normals in self.normals:
            codes, first = combinations(owner, normals[used][weights.indices])
            loadings = weight_matrix(weights.data, codes, weights.indices.astype(np.intp), len(first))
            maps.append(
                (loadings, weight_matrix(np.ones(len(first)), owner[first], np.arange(len(first)), len(self)))
            )
        return maps

    def _normals(self, points: Floats) -> Components:
        (used, weights), by_normal = compact(self.weights), self._by_normal

        def at_nodes(block: slice) -> Floats:
            mean, shared, own = self.linear(points[block], used)
            nodes = block.stop - block.start
            loadings = weights @ shared.reshape(-1, len(used)).T
            variance = np.sum(loadings.reshape(len(self), nodes, -1) ** 2, axis=2)
            for (_, multiple), (within, across) in zip(own, by_normal, strict=True):
                variance += across @ (within @ multiple.T) ** 2
            return np.stack([weights @ mean.T, np.sqrt(variance)])

        length = _CELLS_PER_BLOCK // (len(used) * self.width)
        return Normal(*np.concatenate(in_threads(at_nodes, blocks(len(points), length)), axis=2)).__getitem__

    def marginals(self) -> Marginals | None:
        rule = self.rule
        if not self.weights.nnz:
            return None
        if self.weights.nnz == len(self) and np.allclose(self.weights.data, 1, rtol=1e-12):
            return self.each.take(self.weights.indices.astype(np.intp))
        return mix(rule, self._normals, len(self)) if len(self) * len(rule) <= _MOST_KEPT else None
