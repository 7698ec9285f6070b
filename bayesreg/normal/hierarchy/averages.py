"""Weighted sums of a normal hierarchy's targets, which are normal given the sds."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesreg.distributions.base import Marginals
from bayesreg.distributions.families import Normal
from bayesreg.distributions.mixture import Components
from bayesreg.distributions.sums import Sums, Weights, compact, owners, weight_matrix
from bayesreg.inference.mixing import mix
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks, in_threads

if TYPE_CHECKING:
    from bayesreg.normal.hierarchy.posterior import Posterior, Targets

_CELLS_PER_BLOCK = 2**18
_MOST_KEPT = 10_000_000


def target_sums(posterior: "Posterior", targets: "Targets", weights: Weights) -> Sums:
    """Return sums of targets, of which those in one sum and one group are first merged into one."""
    taken, owner = targets.take(weights.indices.astype(np.intp)), owners(weights)
    paths = taken.paths if taken.levels is None or any(taken.levels) else np.full_like(taken.paths, -1)
    codes, first = _combinations(owner, *paths)
    total = floats(np.bincount(codes, weights.data))
    share = weights.data / total[codes]
    covariates = floats([np.bincount(codes, share * values) for values in taken.covariates])
    noise = None if taken.noise is None else floats(np.bincount(codes, share**2 * taken.noise))
    merged = type(targets)(covariates, paths[:, first], noise, targets.levels)
    weights = weight_matrix(total, owner[first], np.arange(len(first)), weights.shape[0])
    return _TargetSums(posterior.targets(merged)[1], weights, posterior, merged)


def _combinations(codes: Ints, *others: Ints) -> tuple[Ints, Ints]:
    """Return a code for each distinct combination, and one position that bears each code."""
    first = np.arange(len(codes))
    for values in others:
        _, first, codes = np.unique(codes * (np.ptp(values) + 1) + values, True, True)
    return codes, first


@dataclass(frozen=True)
class _TargetSums(Sums):
    """Sums of ``targets``, whose joint distribution is ``base``."""

    posterior: "Posterior"
    targets: "Targets"

    @cached_property
    def _by_normal(self) -> list[tuple[Weights, Weights]]:
        """For each source of noise: the targets' weights on each sum's normals, and the sums of those."""
        used, weights = compact(self.weights)
        owner, maps = owners(weights), []
        for normals in [*self.targets.paths[:, used], *[used] * (self.targets.noise is not None)]:
            codes, first = _combinations(owner, normals[weights.indices])
            loadings = weight_matrix(weights.data, codes, weights.indices.astype(np.intp), len(first))
            maps.append(
                (loadings, weight_matrix(np.ones(len(first)), owner[first], np.arange(len(first)), len(self)))
            )
        return maps

    def _normals(self, points: Floats) -> Components:
        (used, weights), posterior, by_normal = compact(self.weights), self.posterior, self._by_normal

        def at_nodes(block: slice) -> Floats:
            mean, shared, own = posterior.linear(posterior.at(points[block]), self.targets, used)
            nodes = block.stop - block.start
            loadings = weights @ shared.reshape(-1, len(used)).T
            variance = np.sum(loadings.reshape(len(self), nodes, -1) ** 2, axis=2)
            for (_, multiple), (within, across) in zip(own, by_normal, strict=True):
                variance += across @ (within @ multiple.T) ** 2
            return np.stack([weights @ mean.T, np.sqrt(variance)])

        length = _CELLS_PER_BLOCK // (len(used) * posterior.tree.width)
        return Normal(*np.concatenate(in_threads(at_nodes, blocks(len(points), length)), axis=2)).__getitem__

    def marginals(self) -> Marginals | None:
        rule = self.posterior.rule
        if not self.weights.nnz:
            return None
        if self.weights.nnz == len(self) and np.allclose(self.weights.data, 1, rtol=1e-12):
            return self.posterior.targets(self.targets.take(self.weights.indices.astype(np.intp)))[0]
        return mix(rule, self._normals, len(self)) if len(self) * len(rule) <= _MOST_KEPT else None
