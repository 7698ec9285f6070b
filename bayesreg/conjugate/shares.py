"""The joint distributions of groups' shares."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesreg.conjugate.pair import Cells, Concentration, Pair
from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.families import Beta
from bayesreg.distributions.leads import Leads, ShareRatios
from bayesreg.distributions.variates import draw_in_blocks, shares
from bayesreg.inference.contrasts import independent_contrast
from bayesreg.inference.rules import Rule
from bayesreg_kernels.arrays import Bools, Floats, Ints, floats

_SCORES = np.linspace(-6, 6, 97)


@dataclass(frozen=True)
class Shares(Joint):
    """The shares of groups with categories-by-groups ``counts``; row g * K + k is category k of group g."""

    pair: Pair
    rule: Rule
    concentration: Concentration
    counts: Floats

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        points, width = self.rule.sample(size, rng), len(self.counts)
        groups, group = np.unique(rows // width, return_inverse=True)
        counts = self.counts[:, groups, None]

        def draw(at: slice, rng: np.random.Generator) -> Floats:
            alpha = (
                self.concentration(points[at] if len(self.rule) > 1 else self.rule.points)[:, None] + counts
            )
            return shares(np.broadcast_to(alpha, (width, len(groups), at.stop - at.start)), rng)[
                rows % width, group
            ].T

        return draw_in_blocks(size, len(rows), rng, draw, cost=width * len(groups))

    def covariance(self) -> Floats:
        alpha = self.concentration(self.rule.points) + self.counts.T[:, :, None]
        total, (groups, width, _) = alpha.sum(axis=1, keepdims=True), alpha.shape
        mean, weights = alpha / total, self.rule.weights
        centred = (mean - (mean @ weights)[..., None]).reshape(groups * width, -1)
        covariance = ((centred * weights) @ centred.T).reshape(groups, width, groups, width)
        scaled = mean * weights / (total + 1)
        within = scaled.sum(axis=2)[..., None] * np.eye(width) - scaled @ mean.transpose(0, 2, 1)
        covariance[np.arange(groups), :, np.arange(groups)] += within
        return floats(covariance.reshape(groups * width, -1))

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        group, category = np.divmod([first, second], len(self.counts))
        if group[0] != group[1]:
            cells = Cells.of(self.pair, self.concentration, self.counts[:, group])
            return independent_contrast(self.rule, cells, category + np.array([0, len(self.counts)]), kind)
        if len(self.rule) > 1:
            return None
        alpha = self.concentration(self.rule.points)[:, 0] + self.counts[:, group[0]]
        parts = np.append(alpha[category], np.delete(alpha, category).sum())[:, None]
        return Leads(parts) if kind == "difference" else ShareRatios(parts)


@dataclass(frozen=True)
class DesignEffects:
    """How a survey's design spreads each group's shares, where that differs from a Dirichlet's way.

    Attributes
    ----------
    relative : ndarray
        Groups by categories: each design effect, over the one that set the group's effective size.
    root : ndarray
        Groups by categories by factors: a square root of the shares' correlation matrix.
    known : ndarray
        False for a group of which the design tells nothing, so that it stays a Dirichlet.
    shared : bool
        Whether the factors are common to all groups, and not each group's own.
    """

    relative: Floats
    root: Floats
    known: Bools
    shared: bool = False

    @staticmethod
    def of(relative: Floats, covariance: Floats, known: Bools) -> DesignEffects:
        """Take the correlations from a ``covariance``, in the cells where it is ``known``.

        It has a matrix for each group, or one for the cells of all groups.
        """
        sd = np.sqrt(np.einsum("gkk->gk", covariance))
        sd[~known.reshape(sd.shape)] = np.inf
        correlation = covariance / sd[:, :, None] / sd[:, None]
        np.einsum("gkk->gk", correlation)[:] = 1
        values, vectors = np.linalg.eigh(correlation)
        root = (vectors * np.sqrt(np.maximum(values, 0))[:, None]).reshape(*known.shape, -1)
        if shared := len(covariance) < len(known):
            root = root[..., values[0] > 1e-10]
        return DesignEffects(relative, root, known.sum(axis=1) > 0, shared)

    def take(self, groups: Ints) -> DesignEffects:
        """Return those of some groups. A number past the last is a new group."""
        at = np.minimum(groups, len(self.known) - 1)
        known = self.known[at] & (at == groups)
        relative = np.where(known[:, None], self.relative[at], 1.0)
        return DesignEffects(relative, self.root[at], known, self.shared)

    def widen(self, cells: Cells, points: Floats) -> Cells:
        """Return all the groups' ``cells`` with the same means, and each with its own effective size."""
        a, b = (part[cells.category, 0] for part in cells.pair.split(cells.concentration(points)))
        return replace(
            cells, a=(a + cells.a) / self.relative.ravel() - a, b=(b + cells.b) / self.relative.ravel() - b
        )


@dataclass(frozen=True)
class SurveyShares(Joint):
    """Shares that are the betas of their ``cells``, joined by a normal copula and scaled to sum to 1."""

    plain: Joint
    rule: Rule
    cells: Cells
    effects: DesignEffects

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        width = self.cells.pair.width
        groups, group = np.unique(rows // width, return_inverse=True)
        cells = (groups[:, None] * width + np.arange(width)).ravel()
        betas = Beta(*self.cells(self.rule.points)(cells).parameters)
        logs = np.log(np.maximum(betas.quantile(special.ndtr(_SCORES)), 1e-300))
        root = self.effects.root[groups]
        factors = 1 if self.effects.shared else len(groups), root.shape[2]

        def draw(at: slice, rng: np.random.Generator) -> Floats:
            scores = root @ rng.standard_normal((*factors, at.stop - at.start))
            place = np.interp(scores.reshape(len(cells), -1), _SCORES, np.arange(len(_SCORES)))
            below = np.minimum(place.astype(np.intp), len(_SCORES) - 2)
            lower, upper = (np.take_along_axis(logs, below + step, axis=1) for step in (0, 1))
            values = np.exp(lower + (place - below) * (upper - lower)).reshape(scores.shape)
            return floats(values / values.sum(axis=1, keepdims=True))[group, rows % width].T

        draws = draw_in_blocks(size, len(rows), rng, draw, cost=max(len(cells), root.shape[2]))
        if (plain := ~self.effects.known[rows // width]).any():
            draws[:, plain] = self.plain.sample(size, rng, rows[plain])
        return draws
