"""The likelihood of many rows as a cubic about the mode, so that a draw need not visit them all."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesreg.inference.importance import Sampled, importance_sample
from bayesreg.regression.blocks import Block, summed
from bayesreg.regression.density import Density
from bayesreg.regression.solvers.starts import level_step
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.glm import kernels
from bayesreg_kernels.threads import blocks, in_threads

_ROWS_PER_SQUARE = 50  # times the coefficients squared; with fewer rows or events, the quartic term shows
_MOST_COEFFICIENTS = 100
_MOST_KEPT = 2**15  # rows of a block
_QUARTIC = 0.1  # a row is kept whole if its fourth difference, times the number of rows, is larger
_STEPS = np.arange(-2.0, 3.0)  # in sds
_THIRD_AND_FOURTH = np.array([[-0.5, 1, 0, -1, 0.5], [1, -4, 6, -4, 1]])
_CHECKED_DRAWS = 48
_SHARE_OF_ERROR = 0.25  # of the Monte Carlo error


class _Expansion(NamedTuple):
    """Some rows' value, gradient and information at each nuisance, and their ``cubic`` in the scores.

    The rows that these would not suit are left out, and ``kept`` whole.
    """

    values: Floats
    gradients: Floats
    information: Floats
    cubic: Floats
    kept: Block


def _expand(
    centre: Floats, point: Floats, root: Floats, nuisances: Floats, total: int, block: Block
) -> _Expansion | None:
    """Expand a block of the ``total`` rows about a ``point``; None if too many rows would be kept."""
    size, pointwise = len(point), kernels(block.family.formula).pointwise

    def part(at: slice) -> tuple[Floats, Floats]:
        rows = block.take(at)
        scores = root.T @ (rows.columns - centre[:, None])
        sd = np.sqrt(np.einsum("ij,ij->j", scores, scores)).clip(1e-30)
        predictors = rows.predictor(centre, point[None]) + np.outer(sd, _STEPS)
        values = pointwise(rows.data(), predictors, np.full(len(_STEPS), np.median(nuisances)))
        third, fourth = _THIRD_AND_FOURTH @ values.T
        rough = ~(np.abs(fourth) < _QUARTIC / total)
        directions, third = (scores / sd).astype(np.float32), np.where(rough, 0, third).astype(np.float32)
        cubic = np.zeros((size, size, size))
        for i in range(size):  # each product of three scores is filed under the first of them
            cubic[i, i:, i:] = (directions[i:] * (third * directions[i])) @ directions[i:].T / 2
            cubic[i, i, i + 1 :] /= 2
            cubic[i, i + 1 :, i] /= 2
            cubic[i, i, i] /= 3
        return cubic, floats(rough)

    cubics, flags = zip(*in_threads(part, blocks(len(block), 2**17 // size)), strict=True)
    kept = block.take(np.flatnonzero(np.concatenate(flags)))
    if len(kept) > min(len(block) / 8 + 100, _MOST_KEPT):
        return None
    found = []
    for nuisance in nuisances.tolist():
        value, gradient, information = kept.derivatives(centre, point, nuisance)
        found.append(summed([block.derivatives(centre, point, nuisance), (-value, -gradient, -information)]))
    values, gradients, informations = map(floats, zip(*found, strict=True))
    return _Expansion(values, gradients, informations, floats(sum(cubics)), kept)


class _Cubic:
    """A density's likelihood from its ``parts``, interpolated between ``nodes`` of the family's parameter."""

    def __init__(self, density: Density, root: Floats, nodes: Floats, parts: Sequence[_Expansion]) -> None:
        self._density, self._whitener, self._nodes = density, np.linalg.inv(root).T, nodes
        *terms, self._kept = zip(*parts, strict=True)
        self._values, self._gradients, self._information, self._cubic = (floats(sum(term)) for term in terms)

    def __call__(self, points: Floats, values: Floats) -> Floats:
        density, total = self._density, np.zeros(len(points))
        steps, own = points - density.mode.point[: density.size], density.own(values)
        for at, node in enumerate(self._nodes):  # Lagrange's polynomial
            slopes, others = (
                self._gradients[at] - steps @ self._information[at] / 2,
                np.delete(self._nodes, at),
            )
            share = np.prod((own[:, None] - others) / (node - others), axis=1)
            total += share * (self._values[at] + np.vecdot(slopes, steps))
        scores = steps @ self._whitener
        for i, score in enumerate(scores.T):
            total += score * np.vecdot(scores[:, i:] @ self._cubic[i, i:, i:], scores[:, i:])
        for block in filter(len, self._kept):
            total += block.log_likelihood(density.covariates.centre, points, density.nuisance(values))
        return total


def sample_by_cubic(density: Density, rng: np.random.Generator, effective_draws: int) -> Sampled | None:
    """Sample under the cubic; return None unless the exact density agrees at some of the draws.

    An error in the log weights whose sd is e moves no mean by more than e sds.
    """
    size, rows = density.size, density.covariates.rows
    events, trials, family = density.covariates.outcome, density.covariates.size, density.family
    rarer = min(events, trials - events) if family.bounded else events if family.discrete else rows
    if min(rows, 3 * rarer) < _ROWS_PER_SQUARE * max(size, 4) ** 2 or size > _MOST_COEFFICIENTS:
        return None
    mode = density.mode
    root = floats(np.linalg.cholesky(mode.covariance[:size, :size]))
    steps = 1.5 * _STEPS[:, None] if len(density.hypers) else np.zeros((1, 1))
    values = density.hyper_values(mode.point + steps * mode.sd)
    work = partial(
        _expand, density.covariates.centre, mode.point[:size], root, density.nuisance(values), rows
    )
    found = density.data.map(work)
    if len(parts := [part for part in found if part]) < len(found):
        return None
    log_density = partial(density.log_density_with, _Cubic(density, root, density.own(values), parts))
    if level_step(density, log_density, mode) is not None:
        return None
    drawn = importance_sample(
        log_density, mode, rng, effective_draws, parameters=density.parameters, patient=False
    )
    if drawn.diagnostics.shortfall:
        return None
    checked = drawn.sample(_CHECKED_DRAWS, rng)
    errors = density.log_density(checked) - log_density(checked)
    drawn.log_integral += float(errors.mean())
    return drawn if errors.std() < _SHARE_OF_ERROR / math.sqrt(effective_draws) else None
