"""The multivariate normal: normal approximations, and estimates with their standard errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.families import Normal
from bayesreg.distributions.mixture import Mixture
from bayesreg.distributions.scales import Scale
from bayesreg.distributions.views import OnScale, Stacked
from bayesreg_kernels.arrays import Floats, Ints, floats


@dataclass(frozen=True)
class Gaussian(Joint):
    """A normal vector. Its covariance may be singular, as that of shares is."""

    mean: Floats
    matrix: Floats

    def marginals(self) -> Marginals:
        """Return the normal marginals."""
        return Mixture.exact(Normal(self.mean, np.sqrt(np.diag(self.matrix))))

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        sd = np.sqrt(np.diag(self.matrix))
        unit = np.where(sd > 0, sd, 1.0)  # factorise correlations, so that units do not matter
        values, vectors = np.linalg.eigh(self.matrix / np.outer(unit, unit))
        root = (sd[:, None] * vectors * np.sqrt(np.where(values > 1e-13, values, 0)))[rows]
        return floats(self.mean[rows] + rng.standard_normal((size, len(sd))) @ root.T)

    def covariance(self) -> Floats:
        return self.matrix

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        if kind != "difference":
            return None
        variance = self.matrix[first, first] + self.matrix[second, second] - 2 * self.matrix[first, second]
        return Mixture.exact(Normal(self.mean[[first]] - self.mean[second], np.sqrt([max(variance, 0.0)])))


@dataclass(frozen=True)
class GaussianOnScales(Joint):
    """Point estimates, whose errors are jointly normal on their unbounded ``scales``."""

    unbounded: Gaussian
    scales: Sequence[Scale]

    def marginals(self) -> Marginals:
        """Return each estimate with its Wald interval."""
        normal = self.unbounded.marginals()
        return Stacked(
            [OnScale(normal.take(np.array([row])), scale) for row, scale in enumerate(self.scales)]
        )

    def delta_method(self) -> Gaussian:
        """Return the normal approximation on the estimates' own scales."""
        pairs = list(zip(self.scales, self.unbounded.mean, strict=True))
        slopes = np.exp([scale.log_slope(u) for scale, u in pairs])
        return Gaussian(
            np.array([scale.value(u) for scale, u in pairs]), self.unbounded.matrix * np.outer(slopes, slopes)
        )

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        draws = self.unbounded.sample(size, rng, rows)
        return np.column_stack([self.scales[row].value(u) for row, u in zip(rows, draws.T, strict=True)])

    def covariance(self) -> Floats:
        return self.delta_method().matrix
