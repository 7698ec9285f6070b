"""The probability of each group's own rows: given the shared parameters, and given the other groups."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.distributions.families import Normal
from bayesreg.normal.hierarchy.integration import integrate_sds
from bayesreg.normal.hierarchy.model import Given
from bayesreg.normal.hierarchy.posterior import Posterior
from bayesreg.normal.hierarchy.targets import Targets
from bayesreg.normal.hierarchy.tree import Tree
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.special import HALF_LOG_2PI
from bayesreg_kernels.threads import blocks

#: Taking a group out by subtraction is trusted while it leaves this share of the information.
_LEAST_LEFT = 1e-6


@dataclass(frozen=True)
class Units:
    """The lowest groups that have any information.

    The shared parameters are sigma, the lowest tau, the coefficients and, where there are more
    levels, the summed effects at each group of the next.
    """

    posterior: Posterior

    @property
    def groups(self) -> Ints:
        """Each unit's position among all the groups."""
        return self.posterior.tree.informed[0]

    def draw(self, size: int, rng: np.random.Generator, means: Targets | None = None) -> Floats:
        """Draw the shared parameters; with these ``means`` in place of the parents' effects, if given."""
        posterior, tree = self.posterior, self.posterior.tree
        points, coefficients = posterior.draw(size, rng)
        given = posterior.model.at(points)
        if means is None and tree.parents:
            means = Targets(np.zeros((tree.width, tree.sizes[1])), tree.paths(1, np.arange(tree.sizes[1])))
        drawn = [] if means is None else [posterior.draw_targets(means, points, coefficients, rng)]
        return np.column_stack([given.sigma, given.taus[:, 0], coefficients, *drawn])

    def given(self, shared: Floats, units: Ints) -> Normal:
        """Return the units-by-draws distribution of the units' mean outcomes."""
        tree, groups = self.posterior.tree, self.groups[units]
        sums = tree.sums
        # np.dot, since with a lone coefficient matmul would not go through BLAS.
        mean = np.dot(sums.means[:-1, groups].T, shared[:, 2 : tree.width + 1].T)
        mean += sums.covariates[-1, groups, None]
        if tree.parents:
            mean += shared[:, tree.width + 1 + tree.parents[0][groups]].T
        variance = sums.variance[groups, None] * shared[:, 0] ** 2
        variance += shared[:, 1] ** 2
        return Normal(mean, np.sqrt(variance, out=variance))

    @cached_property
    def observed(self) -> Floats:
        """The units' mean outcomes."""
        return self.posterior.tree.sums.outcomes[self.groups]

    @cached_property
    def _by_owner(self) -> tuple[Ints, Ints]:
        """The order that sorts the deviations by group, and where each group's begin."""
        sums = self.posterior.tree.sums
        counts = np.bincount(sums.owner, minlength=len(sums))
        return np.argsort(sums.owner, kind="stable"), np.r_[0, np.cumsum(counts)]

    def _deviations(self, groups: Ints) -> Floats:
        """Return groups-by-rows-by-variables deviations, padded with rows of zeros."""
        order, starts = self._by_owner
        counts = starts[groups + 1] - starts[groups]
        which, row = np.nonzero(np.arange(counts.max(initial=0)) < counts[:, None])
        padded = np.zeros((len(groups), counts.max(initial=0), self.posterior.tree.width))
        padded[which, row] = self.posterior.tree.sums.deviations.T[order[starts[groups[which]] + row]]
        return padded

    def _log_constant(self, groups: Ints, sigma: Floats) -> Floats:
        """Return the groups-by-nodes terms that turn the density of a mean into that of its rows."""
        sums = self.posterior.tree.sums
        df = sums.informative[groups, None] - 1
        return floats(-df * (np.log(sigma) + HALF_LOG_2PI) - sums.log_volume[groups, None] / 2)

    def log_likelihood(self, shared: Floats, units: Ints) -> Floats:
        """Return the units-by-draws log density of all of each unit's rows."""
        groups, sigma, width = self.groups[units], shared[:, 0], self.posterior.tree.width
        density = self.given(shared, units).log_pdf(self.observed[units, None])
        if not self.posterior.tree.within_df:
            return density
        density += self._log_constant(groups, sigma)
        for row in self._deviations(groups).transpose(1, 0, 2):
            density -= ((row[:, -1:] - row[:, :-1] @ shared[:, 2 : width + 1].T) / sigma) ** 2 / 2
        return floats(density)

    def log_predictive(self, points: Floats, units: Ints) -> Floats:
        """Return the units-by-points log density of each unit's rows, given the sds and all other rows.

        It is NaN where a unit holds so much of the information that it cannot be subtracted.
        """
        width = self.posterior.tree.width
        height = 1 + int(np.diff(self._by_owner[1])[self.groups[units]].max(initial=0))
        length = 2**20 // (len(points) * height * max(height, width))
        given = self.posterior.at(points)
        return np.vstack(
            [self._log_predictive(given, self.groups[units[at]]) for at in blocks(len(units), length)]
        )

    def _log_predictive(self, given: Given, groups: Ints) -> Floats:
        tree = self.posterior.tree
        # What a group's mean adds to the others', given the coefficients, is one row of least squares.
        parent, noises = self.posterior.descend(given, tree.paths(0, groups)[1:])
        variance = np.multiply.outer(given.sigma**2, tree.sums.variance[groups]) + given.taus[:, :1] ** 2
        left = 1 - sum(noise**2 for noise in noises) / variance
        row = (tree.sums.means[:, groups] - parent) / np.sqrt(variance * left)[:, None]
        deviations = self._deviations(groups) / given.sigma[:, None, None, None]
        rows = np.concatenate([row.mT[:, :, None], deviations], axis=2)
        # The group's rows have residuals e and hat matrix H in the whole fit. Without the group, its
        # density is |I - H|^(1/2) exp(-e'(I - H)^-1 e / 2).
        residuals = rows[..., -1] - np.einsum("ngrc,nc->ngr", rows[..., :-1], given.mean)
        whitened = rows[..., :-1] @ given.root[:, None]
        log_kept, squares = _downdate(whitened, residuals)
        density = (log_kept - squares - np.log(variance / left)) / 2 - HALF_LOG_2PI
        return floats(
            np.where(left > _LEAST_LEFT, density, np.nan).T + self._log_constant(groups, given.sigma)
        )

    def log_evidence_without(self, unit: int) -> float:
        """Return the log normalising constant of the posterior from all the other units."""
        model = self.posterior.model
        smaller = self.tree_without(unit, many_nodes=bool(model.unknown))
        return integrate_sds(model.on(smaller)).rule.log_integral

    def tree_without(self, unit: int, many_nodes: bool) -> Tree:
        """Return the likelihood of all the other units. ``many_nodes`` is as in `Tree`."""
        tree, group = self.posterior.tree, self.groups[unit]
        sums, others = tree.sums, np.arange(len(tree.sums)) != group
        kept = sums.owner != group
        sums = replace(
            sums,
            variance=np.where(others, sums.variance, np.inf),
            informative=sums.informative * others,
            log_volume=sums.log_volume * others,
            deviations=sums.deviations[:, kept],
            owner=sums.owner[kept],
        )
        return tree.of(sums, many_nodes)


def _downdate(whitened: Floats, residuals: Floats) -> tuple[Floats, Floats]:
    """Return log |I - A A'| and e'(I - A A')^-1 e, for stacks of ``whitened`` rows A and ``residuals`` e."""
    left = np.eye(whitened.shape[-2]) - whitened @ whitened.mT
    log_kept, squares = np.zeros((2, *residuals.shape[:-1]))
    for _ in range(whitened.shape[-2]):  # Gaussian elimination, on all the small matrices at once
        pivot = np.where(left[..., 0, 0] > _LEAST_LEFT, left[..., 0, 0], np.nan)
        log_kept += np.log(pivot)
        squares += residuals[..., 0] ** 2 / pivot
        multiples = left[..., 1:, 0] / pivot[..., None]
        residuals = residuals[..., 1:] - multiples * residuals[..., :1]
        left = left[..., 1:, 1:] - multiples[..., None] * left[..., :1, 1:]
    return log_kept, squares
