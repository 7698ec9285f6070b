"""The multivariate normal: normal approximations, and estimates with their standard errors."""

from dataclasses import dataclass

import numpy as np

from bayesreg.posteriors.base import Contrast, Joint, Marginals
from bayesreg.posteriors.families import Normal
from bayesreg.posteriors.mixture import Mixture
from bayesreg_kernels.arrays import Floats, Ints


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
        return self.mean[rows] + rng.standard_normal((size, len(sd))) @ root.T

    def covariance(self) -> Floats:
        return self.matrix

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        if kind != "difference":
            return None
        variance = self.matrix[first, first] + self.matrix[second, second] - 2 * self.matrix[first, second]
        return Mixture.exact(Normal(self.mean[[first]] - self.mean[second], np.sqrt([max(variance, 0.0)])))
