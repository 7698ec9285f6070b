"""The posterior of coefficients, groups and predictions, over a rule for the unknown sds.

Given the sds and coefficients, a group's effect is its parent's, pulled toward the group's own
mean, plus independent noise. So one pass down the levels gives any group's normal distribution.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayesreg.distributions.base import Contrast, Joint, Marginals, Source
from bayesreg.distributions.draws import Draws
from bayesreg.distributions.families import Normal
from bayesreg.distributions.mixture import Components
from bayesreg.distributions.moments import mixed_moments
from bayesreg.distributions.sums import Sums, Weights, compact, owners, weight_matrix
from bayesreg.distributions.variates import draw_in_blocks
from bayesreg.distributions.views import Stacked, WithMoments
from bayesreg.inference.mixing import mix
from bayesreg.inference.rules import Rule
from bayesreg.normal.hierarchy.model import Given, NormalModel
from bayesreg.normal.hierarchy.targets import Targets, combinations
from bayesreg.normal.hierarchy.tree import GroupMeans
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks, in_threads

_MOST_COVARIANCE_WORK = 4e10
_FEW_COEFFICIENTS = 8
_CELLS_PER_BLOCK, _MOST_KEPT = 2**18, 10_000_000


class Linear(NamedTuple):
    """Targets given the sds. Each is its ``mean`` plus multiples of independent standard normals.

    ``shared`` (nodes by coefficients by targets) multiplies those behind the coefficients. ``own``
    has, for each level and then for the sampling noise, which normal each target takes, and how much.
    """

    mean: Floats
    shared: Floats
    own: list[tuple[Ints, Floats]]

    def marginals(self) -> Normal:
        """Return the targets-by-nodes normals."""
        variance = np.einsum("ncr,ncr->nr", self.shared, self.shared)
        for _, multiple in self.own:
            variance += multiple * multiple
        return Normal(self.mean.T, np.sqrt(variance).T)


class Posterior(Source):
    """A `NormalModel` whose unknown sds are distributed as ``rule``. ``given`` is at its nodes."""

    def __init__(self, model: NormalModel, rule: Rule) -> None:
        self.model, self.rule, self.tree, self.given = model, rule, model.tree, model.at(rule.points)

    def at(self, points: Floats) -> Given:
        """Return the model given these points; what is computed at the rule's own is kept."""
        return self.given if points is self.rule.points else self.model.at(points)

    def mixed(self, normals: Callable[[Given, Ints], Normal], size: int) -> Marginals:
        """Return the marginals of ``size`` rows that are ``normals(given, rows)`` given the sds."""
        return mix(self.rule, partial(self._components, normals), size)

    def _components(self, normals: Callable[[Given, Ints], Normal], points: Floats) -> Components:
        return partial(normals, self.at(points))

    def _coefficients(self, given: Given, rows: Ints) -> Normal:
        root = given.root[:, rows]
        return Normal(given.mean.T[rows], np.sqrt(np.vecdot(root, root)).T)

    def parameters(self) -> tuple[Marginals, Joint]:
        """Return the coefficients, then the model's reported sds."""
        rule, model = self.rule, self.model
        parts = [self.mixed(self._coefficients, len(model.coefficients))]
        if model.reported:
            sds = rule.marginals(model.values)
            if not rule.quadrature:  # draws alone cannot show that a moment does not exist
                values = model.values(rule.points).T
                sds = WithMoments(sds, *mixed_moments(rule.weights, values, np.zeros_like(values), rule.edge))
            parts.append(sds.take(np.array(model.reported)))
        return Stacked(parts), _Parameters(self)

    def targets(self, targets: Targets) -> tuple[Marginals, Joint]:
        """Return the distribution of ``targets``."""
        return self.mixed(partial(self._normals, targets), len(targets)), _Together(self, targets)

    def _normals(self, targets: Targets, given: Given, rows: Ints) -> Normal:
        return self.linear(given, targets, rows).marginals()

    def _group_means(
        self, given: Given, level: int, groups: Ints, nodes: Ints | slice, coefficients: Floats | None
    ) -> GroupMeans | None:
        """Return these groups' means, or their residuals from ``coefficients``; None if all are new.

        A new group's variance is infinite.
        """
        at = groups if level == 0 else self.tree.slot(level, groups)
        if at.max(initial=-1) < 0:
            return None
        known, sums = np.maximum(at, 0), self.tree.sums
        if level == 0:
            means = sums.means.take(known, axis=1)[None]
            variance = np.multiply.outer(given.sigma[nodes] ** 2, sums.variance[known])
            if coefficients is not None:
                means = means[:, -1:] - np.dot(coefficients, means[0, :-1])[:, None]
        else:
            distinct, repeats = np.unique(known, return_inverse=True)
            means, variance = given.group_means(level, distinct, nodes)
            if coefficients is not None:
                means = means[:, -1:] - np.einsum("...c,...cr->...r", coefficients, means[:, :-1])[:, None]
            means, variance = means.take(repeats, axis=-1), variance.take(repeats, axis=-1)
        variance[:, at < 0] = np.inf
        return GroupMeans(means, variance)

    def descend(
        self,
        given: Given,
        paths: Ints,
        levels: Sequence[bool] | None = None,
        nodes: Ints | slice = slice(None),
        coefficients: Floats | None = None,
    ) -> tuple[Floats, list[Floats]]:
        """Return the summed effects along ``paths`` given the coefficients b, and each level's noise sd.

        The effects are c'(-b, 1), and this returns c: nodes by variables by targets. Where
        ``coefficients`` are given, it returns the product, as a single variable.
        ``levels`` is as in `Targets`.
        """
        taus, lowest = given.taus[nodes], len(self.tree.sizes) - len(paths)
        effects, noises = np.zeros((1, self.tree.width if coefficients is None else 1, 1)), list[Floats]()
        steps = []
        for level in reversed(range(lowest, len(self.tree.sizes))):
            tau = taus[:, level, None]
            observed = self._group_means(given, level, paths[level - lowest], nodes, coefficients)
            if observed is None:
                noises = [np.broadcast_to(tau, (len(tau), paths.shape[1])), *noises]
            else:
                means, variance = observed
                shrinkage, reliability = 1 / (1 + tau**2 / variance), tau**2 / (variance + tau**2)
                above, effects = effects, reliability[:, None] * means
                if noises:
                    effects += shrinkage[:, None] * above
                noises = [tau * np.sqrt(shrinkage), *(shrinkage * noise for noise in noises)]
            steps.append((effects, noises))
        if levels is None:
            return effects, noises
        # A level's deviation is the sum down to it, less the sum down to the level above.
        effects, noises = np.zeros_like(effects), [np.zeros_like(noise) for noise in noises]
        for at, sign in enumerate(np.diff(floats(levels), prepend=0)):
            summed, multiples = steps[-1 - at]
            effects += sign * summed
            noises[at:] = [noise + sign * more for noise, more in zip(noises[at:], multiples, strict=True)]
        return effects, noises

    def plugged_in(self, targets: Targets) -> Targets:
        """Return targets in which the groups with data take the coefficients' means for the truth.

        All the sds must be known. A new group's error is still that of the coefficients, and more.
        """
        given, covariates = self.given, targets.covariates.copy()
        informed = self.tree.slot(0, targets.paths[0]) >= 0
        loadings = informed * (
            covariates[:-1] - self.descend(given, targets.paths, targets.levels)[0][0, :-1]
        )
        covariates[:-1] -= loadings
        covariates[-1] += given.mean[0] @ loadings
        return replace(targets, covariates=covariates)

    def linear(self, given: Given, targets: Targets, rows: Ints, nodes: slice = slice(None)) -> Linear:
        """Return these of the targets, given the sds at some of the ``nodes``."""
        taken, root = targets.take(rows), given.root[nodes]
        covariates, paths = taken.covariates, taken.paths
        effects, noises = self.descend(given, paths, targets.levels, nodes)
        loadings = covariates[:-1] - effects[:, :-1]
        mean = np.einsum("...c,...cr->...r", given.mean[nodes], loadings) + effects[:, -1] + covariates[-1]
        own = list(zip(paths, noises, strict=True))
        if taken.noise is not None:
            own.append((rows, np.multiply.outer(given.sigma[nodes], np.sqrt(taken.noise))))
        return Linear(mean, root * loadings if root.shape[1] == 1 else root.mT @ loadings, own)

    @cached_property
    def _lookup(self) -> tuple[Floats, Ints]:
        order = np.argsort(self.rule.points[:, 0])
        return self.rule.points[order, 0], order

    def locate(self, points: Floats) -> tuple[Given, Ints | slice]:
        """Return the model at points drawn from the rule, and each one's node in it."""
        if self.rule.quadrature:
            return self.model.at(points), slice(None)
        if len(self.rule) == 1:
            return self.given, slice(None)
        first, order = self._lookup
        return self.given, order[np.searchsorted(first, points[:, 0])]

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draw points of the rule, and coefficients to go with them."""
        rule, count = self.rule, len(self.model.coefficients)
        points = rule.sample(size, rng)
        if rounded := rule.quadrature and count > _FEW_COEFFICIENTS:
            # A factor for every draw would be slow, so the coefficients take that of the nearest point of a
            # fine lattice. That moves their sds by under a thousandth.
            sd = np.sqrt(rule.weights @ (rule.points - rule.weights @ rule.points) ** 2)
            step = np.minimum(0.15 * sd, 0.1)
            nearest = np.round(points / step) * step
            order = np.lexsort(nearest.T)

        def coefficients(block: slice, rng: np.random.Generator) -> Floats:
            if rounded:
                distinct, repeats = np.unique(nearest[order[block]], axis=0, return_inverse=True)
            given, nodes = (self.model.at(distinct), repeats) if rounded else self.locate(points[block])
            normal = rng.standard_normal((block.stop - block.start, count, 1))
            return floats(given.mean[nodes] + (given.root[nodes] @ normal)[..., 0])

        drawn = draw_in_blocks(size, count, rng, coefficients, cost=count**2 // 4)
        return points, drawn[np.argsort(order)] if rounded else drawn

    def draw_targets(
        self, targets: Targets, points: Floats, coefficients: Floats, rng: np.random.Generator
    ) -> Floats:
        """Draw targets to go with what `draw` gave. Higher levels come out alike in every table."""
        sizes, paths = self.tree.sizes, targets.paths
        lowest, streams = len(sizes) - len(paths), list[tuple[int, int, int, Ints | slice]]()
        for level, groups in enumerate(paths, start=lowest):
            known = groups >= 0
            distinct, columns = np.unique(groups, return_inverse=True)
            new = int(np.sum(distinct < 0))
            if level > 0 and known.any():
                streams.append((level, new, sizes[level], np.where(known, new + groups, columns)))
            else:
                in_order = np.array_equal(distinct, groups)
                streams.append((level, new, len(distinct) - new, slice(None) if in_order else columns))

        def fill(block: slice, rng: np.random.Generator) -> Floats:
            given, nodes = self.locate(points[block])
            effects, noises = self.descend(given, paths, targets.levels, nodes, coefficients[block])
            values = np.dot(coefficients[block], targets.covariates[:-1])
            values += effects[:, 0]
            values += targets.covariates[-1]
            seed = int(rng.integers(2**63))
            for (level, *counts, columns), noise in zip(streams, noises, strict=True):
                normals = [
                    np.random.Generator(np.random.SFC64([seed, level, kind])).standard_normal(
                        (len(values), count)
                    )
                    for kind, count in enumerate(counts)
                    if count
                ]
                drawn = normals[0] if len(normals) == 1 else np.hstack(normals or [values])
                values += noise * drawn[:, columns]
            if targets.noise is not None:
                values += (
                    given.sigma[nodes, None] * np.sqrt(targets.noise) * rng.standard_normal(values.shape)
                )
            return floats(values)

        cost = max(sizes) if len(sizes) > 1 and (paths >= 0).any() else 0
        return draw_in_blocks(len(points), paths.shape[1], rng, fill, cost)

    def covariance(self, linear: Callable[[Given], Linear], size: int) -> Floats | None:
        """Return the covariance of ``size`` rows, or None where simulating it is much cheaper."""
        rule, depth = self.rule, self.tree.width + len(self.tree.sizes)
        if len(rule) > 1 and size**2 * len(rule) * depth > _MOST_COVARIANCE_WORK:
            return None
        means, total = [], np.zeros((size, size))
        for block in blocks(len(rule), 2**20 // (max(size, self.tree.width) * depth)):
            mean, shared, own = linear(self.model.at(rule.points[block]))
            root = np.sqrt(rule.weights[block, None])
            shared = (shared * root[:, None]).reshape(len(root) * shared.shape[1], size)
            total += shared.T @ shared
            for normal, multiple in own:
                total += (normal[:, None] == normal) * ((multiple * root).T @ (multiple * root))
            means.append(mean)
        return total + Draws(np.concatenate(means), rule.weights).covariance()

    def difference(self, pair: Callable[[Given], Linear]) -> Marginals:
        """Return the first of a ``pair`` of rows less the second."""
        return self.mixed(partial(_difference, pair), 1)


def _difference(pair: Callable[[Given], Linear], given: Given, rows: Ints) -> Normal:
    mean, shared, own = pair(given)
    signs = np.repeat([[1.0], [-1.0]], len(rows), axis=1)
    noises = [
        (rows, multiple @ signs if normal[0] == normal[1] else np.sqrt(multiple**2 @ signs**2))
        for normal, multiple in own
    ]
    return Linear(mean @ signs, shared @ signs, noises).marginals()


@dataclass(frozen=True)
class _Parameters(Joint):
    """The coefficients and the reported sds."""

    posterior: Posterior

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        model, (points, coefficients) = self.posterior.model, self.posterior.draw(size, rng)
        return np.hstack([coefficients, model.values(points)[:, model.reported]])[:, rows]

    def _linear(self, rows: Ints | slice, given: Given) -> Linear:
        model, root = self.posterior.model, given.root
        sds = given.values[:, model.reported]
        shared = np.concatenate([root.mT, np.zeros((*root.shape[:2], sds.shape[1]))], axis=2)
        return Linear(np.hstack([given.mean, sds])[:, rows], shared[..., rows], [])

    def covariance(self) -> Floats | None:
        return self.posterior.covariance(partial(self._linear, slice(None)), len(self.posterior.model.names))

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        if kind != "difference" or max(first, second) >= len(self.posterior.model.coefficients):
            return None
        return self.posterior.difference(partial(self._linear, np.array([first, second])))


@dataclass(frozen=True)
class _Together(Joint):
    """Targets, which share the sds, the coefficients and the effects of common ancestors."""

    posterior: Posterior
    targets: Targets

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        return self.posterior.draw_targets(self.targets.take(rows), *self.posterior.draw(size, rng), rng)

    def sums(self, weights: Weights) -> Sums:
        merged, weights = self.targets.merged(weights)
        return _TargetSums(replace(self, targets=merged), weights)

    def _linear(self, rows: Ints) -> Callable[[Given], Linear]:
        return partial(self.posterior.linear, targets=self.targets, rows=rows)

    def covariance(self) -> Floats | None:
        return self.posterior.covariance(self._linear(np.arange(len(self.targets))), len(self.targets))

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        pair = self._linear(np.array([first, second]))
        return self.posterior.difference(pair) if kind == "difference" else None


@dataclass(frozen=True)
class _TargetSums(Sums):
    """Weighted sums of targets, which are normal given the sds."""

    base: _Together

    @cached_property
    def _by_normal(self) -> list[tuple[Weights, Weights]]:
        """For each source of noise: the targets' weights on each sum's normals, and the sums of those."""
        (used, weights), targets = compact(self.weights), self.base.targets
        rows, owner, maps = weights.indices.astype(np.intp), owners(weights), []
        for normals in [*targets.paths[:, used], *[used] * (targets.noise is not None)]:
            codes, first = combinations(owner, normals[rows])
            across = weight_matrix(np.ones(len(first)), owner[first], np.arange(len(first)), len(self))
            maps.append((weight_matrix(weights.data, codes, rows, len(first)), across))
        return maps

    def _normals(self, points: Floats) -> Components:
        (used, weights), posterior = compact(self.weights), self.base.posterior
        given = posterior.at(points)

        def at_nodes(nodes: slice) -> Floats:
            mean, shared, own = posterior.linear(given, self.base.targets, used, nodes)
            loadings = weights @ shared.reshape(-1, len(used)).T
            variance = np.sum(loadings.reshape(len(self), len(mean), -1) ** 2, axis=2)
            for (_, multiple), (within, across) in zip(own, self._by_normal, strict=True):
                variance += across @ (within @ multiple.T) ** 2
            return np.stack([weights @ mean.T, np.sqrt(variance)])

        parts = blocks(len(points), _CELLS_PER_BLOCK // (len(used) * posterior.tree.width))
        # The first block makes what the others share.
        found = [at_nodes(parts[0]), *in_threads(at_nodes, parts[1:])]
        return Normal(*np.concatenate(found, axis=2)).__getitem__

    def marginals(self) -> Marginals | None:
        weights, posterior = self.weights, self.base.posterior
        if weights.nnz == len(self) and np.allclose(weights.data, 1, rtol=1e-12):
            return posterior.targets(self.base.targets)[0].take(weights.indices.astype(np.intp))
        affordable = weights.nnz and len(self) * len(posterior.rule) <= _MOST_KEPT
        return mix(posterior.rule, self._normals, len(self)) if affordable else None
