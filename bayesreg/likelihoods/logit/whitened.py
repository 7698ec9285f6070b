"""A logit of single trials as its samplers see it: in standard scores about the mode."""

from dataclasses import dataclass, replace

import numpy as np

from bayesreg.likelihoods.logit.density import Logit, MixedLogit
from bayesreg.likelihoods.logit.trials import Trials, shared_out
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.logistic_draws import TILE, Singles, signed_log_likelihoods
from bayesreg_kernels.threads import blocks, in_threads

_TILES_PER_JOB = 32
_MOST_LOG_ODDS = 100.0  # per sd of a coordinate; beyond it, single precision would blur a wall


@dataclass(frozen=True)
class Whitened:
    """The same density as ``exact``, at a third of the cost.

    Rounding adds noise of about 1e-6 sqrt(rows) to the log density. That acts on a sampler as a further
    random weight with that sd, which is nothing beside its Monte Carlo error.
    """

    exact: Logit
    tiles: Singles
    whitener: Floats
    constant: float = 0.0

    @staticmethod
    def of(exact: Logit) -> "Whitened | Logit":
        """Return the quick density where single precision serves, and otherwise the exact one."""
        data = exact.data
        if (
            isinstance(exact, MixedLogit)
            or not isinstance(data, Trials)
            or not len(data)
            or (data.trials != 1).any()
        ):
            return exact
        mode, count = exact.mode, -(-len(data) // TILE)
        root, rows = np.linalg.cholesky(mode.covariance), -(-len(data) // (32 * count)) * 32
        tiles = np.empty((count, exact.size + 1, rows), dtype=np.float32)

        def fill(at: slice) -> float:
            some = data.take(slice(at.start * rows, at.stop * rows))
            signed = np.zeros((exact.size + 1, (at.stop - at.start) * rows))  # the padding adds a constant
            signed[:, : len(some)] = np.vstack([root.T, mode.point]) @ (
                some.columns - exact.covariates.centre[:, None]
            )
            signed[-1, : len(some.offset)] += some.offset
            signed[:, : len(some)] *= 1 - 2 * some.successes
            tiles[at] = signed.reshape(len(signed), -1, rows).transpose(1, 0, 2)
            return float(max(signed.max(), -signed.min()))

        if not max(in_threads(fill, blocks(count, _TILES_PER_JOB))) < _MOST_LOG_ODDS:
            return exact
        quick = Whitened(exact, tiles, floats(np.linalg.inv(root)))
        return replace(
            quick,
            constant=float(exact.log_density(mode.point[None])[0] - quick.log_density(mode.point[None])[0]),
        )

    def _likelihood(self, points: Floats, with_slopes: bool) -> tuple[Floats, Floats]:
        scores = np.ones((len(points), self.exact.size + 1), dtype=np.float32)
        scores[:, :-1] = (points - self.exact.mode.point) @ self.whitener.T

        def part(tiles: slice, at: slice) -> tuple[Floats, Floats]:
            values, slopes = signed_log_likelihoods(self.tiles[tiles], scores[at], with_slopes)
            return values, slopes[:, :-1]

        work = self.tiles[:_TILES_PER_JOB, 0].size * (self.exact.size + 24) // 2
        return shared_out(part, blocks(len(self.tiles), _TILES_PER_JOB), work, points, with_slopes)

    def log_density(self, points: Floats) -> Floats:
        """Return the log of likelihood times prior, with all constants."""
        return self._likelihood(points, False)[0] + self.exact.prior.log_density(points) + self.constant

    def gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the log density and its gradient."""
        (values, slopes), (prior_values, prior_slopes) = (
            self._likelihood(points, True),
            self.exact.prior.gradient(points),
        )
        return values + prior_values + self.constant, slopes @ self.whitener + prior_slopes
