"""A logit of single trials as importance sampling sees it: in standard scores about the mode."""

from dataclasses import dataclass, replace

import numpy as np

from bayesreg.inference.importance import Sampled, importance_sample
from bayesreg.inference.mode import Mode
from bayesreg.regression.blocks import shared_out
from bayesreg.regression.coefficients import LinearPrior
from bayesreg.regression.density import Density
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.logistic_draws import TILE, Singles, signed_log_likelihoods
from bayesreg_kernels.threads import blocks, in_threads

_TILES_PER_JOB = 32
_MOST_LOG_ODDS = 100.0  # per sd of a coordinate; beyond it, single precision would blur a wall


@dataclass(frozen=True)
class Whitened:
    """The density of the scores z that put a point at ``mode + root @ z``, at a third of the cost.

    Rounding adds noise of about 1e-6 sqrt(rows) to the log density. That acts on a sampler as a further
    random weight with that sd, which is nothing beside its Monte Carlo error.
    """

    exact: Density
    root: Floats
    tiles: Singles
    prior: LinearPrior
    constant: float = 0.0

    @staticmethod
    def of(exact: Density) -> Whitened | None:
        """Return the quick density, or None where single precision does not serve."""
        data, family = exact.data.whole, exact.family
        if (
            data is None
            or family.link != "logit"
            or not family.additive
            or exact.has_own
            or not (len(data) and (data.size == 1).all())
        ):
            return None
        mode, count = exact.mode, -(-len(data) // TILE)
        root, rows = floats(np.linalg.cholesky(mode.covariance)), -(-len(data) // (32 * count)) * 32
        tiles = np.empty((count, exact.size + 1, rows), dtype=np.float32)

        def fill(at: slice) -> float:
            some = data.take(slice(at.start * rows, at.stop * rows))
            signed = np.zeros((exact.size + 1, (at.stop - at.start) * rows))  # the padding adds a constant
            signed[:, : len(some)] = np.vstack([root.T, mode.point]) @ (
                some.columns - exact.covariates.centre[:, None]
            )
            signed[-1, : len(some.offset)] += some.offset
            signed[:, : len(some)] *= 1 - 2 * some.outcome
            tiles[at] = signed.reshape(len(signed), -1, rows).transpose(1, 0, 2)
            return float(max(signed.max(), -signed.min()))

        if not np.max(in_threads(fill, blocks(count, _TILES_PER_JOB))) < _MOST_LOG_ODDS:
            return None
        prior = replace(exact.prior, matrix=exact.prior.matrix @ root, shift=exact.prior.matrix @ mode.point)
        quick = Whitened(exact, root, tiles, prior)
        height = exact.log_density(mode.point[None]) + np.log(root.diagonal()).sum()
        return replace(quick, constant=float((height - quick.log_density(np.zeros((1, exact.size))))[0]))

    def points(self, scores: Floats) -> Floats:
        """Return the points in the exact density's coordinates."""
        return self.exact.mode.point + scores @ self.root.T

    def log_density(self, scores: Floats) -> Floats:
        """Return the log of likelihood times prior, with all constants."""
        singles = np.empty((len(scores), len(self.root) + 1), dtype=np.float32)
        singles[:, :-1], singles[:, -1] = scores, 1
        likelihood = shared_out(
            lambda tiles, at: signed_log_likelihoods(self.tiles[tiles], singles[at]),
            blocks(len(self.tiles), _TILES_PER_JOB),
            min(len(self.tiles), _TILES_PER_JOB) * self.tiles.shape[2] * (len(self.root) + 24),
            len(scores),
        )
        return likelihood + self.prior.log_density(scores) + self.constant

    def sample(self, rng: np.random.Generator, effective_draws: int) -> Sampled:
        """Sample the posterior, and return the draws in the exact density's coordinates."""
        origin = np.zeros(len(self.root))
        drawn = importance_sample(
            self.log_density,
            Mode(origin, float(self.log_density(origin[None])[0]), np.eye(len(origin))),
            rng,
            effective_draws,
            parameters=lambda scores: self.exact.parameters(self.points(scores)),
            patient=False,
        )
        return Sampled(self.points(drawn.points), drawn.weights, drawn.diagnostics, drawn.log_integral)
