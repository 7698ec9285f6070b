"""Brute-force references for the normal hierarchy: the rows' whole covariance matrix, on a fine even grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import interpolate, optimize, special, stats

LEVELS = [0.025, 0.5, 0.975]


def same(labels):
    labels = np.asarray(labels)
    return 1.0 * (labels[:, None] == labels)


def five_of_mixture(weights, mean, variance):
    """The mean, sd and three quantiles of a normal mixture."""
    centre, sd = weights @ mean, np.sqrt(variance)
    spread = np.sqrt(weights @ (variance + (mean - centre) ** 2))

    def excess(z, level):
        return weights @ special.ndtr((centre + z * spread - mean) / sd) - level

    return [centre, spread, *(centre + spread * optimize.brentq(excess, -8, 8, (q,), 1e-12) for q in LEVELS)]


def five_of_grid(u, mass, value=np.exp):
    """The same for ``value(u)``, from the probability at each of the evenly spaced ``u``."""
    mean = mass @ value(u)
    cdf = interpolate.make_interp_spline(u, mass / (u[1] - u[0]), k=7).antiderivative()
    roots = [optimize.brentq(lambda x, q=q: cdf(x) - cdf(u[0]) - q, u[0], u[-1], xtol=1e-13) for q in LEVELS]
    return [mean, np.sqrt(mass @ (value(u) - mean) ** 2), *value(np.array(roots))]


@dataclass
class Dense:
    """y ~ Normal(X b, covariance), for a stack of covariances with prior masses exp(log_prior).

    ``precision`` and ``centre`` give the coefficients' normal priors; a precision of 0 is flat.
    """

    y: np.ndarray
    X: np.ndarray
    covariance: np.ndarray
    log_prior: np.ndarray | float = 0.0
    precision: np.ndarray | float = 0.0
    centre: np.ndarray | float = 0.0

    def __post_init__(self):
        X, count = self.X, self.X.shape[1]
        precision, self.centre = np.broadcast_to(self.precision, count), np.broadcast_to(self.centre, count)
        self.inverse = np.linalg.inv(self.covariance)
        information = X.T @ self.inverse @ X + np.diag(precision)
        self.V = np.linalg.inv(information)
        self.b = (self.V @ (X.T @ self.inverse @ self.y + precision * self.centre)[..., None])[..., 0]
        self.residual = self.y - self.b @ X.T
        squares = np.einsum("ni,nij,nj->n", self.residual, self.inverse, self.residual)
        squares += (self.b - self.centre) ** 2 @ precision
        determinants = np.linalg.slogdet(self.covariance)[1] + np.linalg.slogdet(information)[1]
        constant = (len(self.y) - count) * np.log(2 * np.pi) - np.log(
            precision[precision > 0] / (2 * np.pi)
        ).sum()
        self.log_mass = self.log_prior - (squares + determinants + constant) / 2

    @cached_property
    def log_evidence(self):
        return special.logsumexp(self.log_mass)

    @cached_property
    def weights(self):
        return np.exp(self.log_mass - self.log_evidence)

    def given(self, x, cross=0.0, own=0.0):
        """The mean and variance of x'b + u, where u has variance ``own`` and covariance ``cross`` with y."""
        cross = np.broadcast_to(cross, self.residual.shape)
        gain = np.einsum("nij,nj->ni", self.inverse, cross)
        rest = x - gain @ self.X
        variance = own - np.sum(gain * cross, axis=1) + np.einsum("ni,nij,nj->n", rest, self.V, rest)
        return self.b @ x + np.sum(gain * self.residual, axis=1), variance

    def five(self, x, cross=0.0, own=0.0):
        held = self.weights > 0
        return five_of_mixture(self.weights[held], *(v[held] for v in self.given(np.asarray(x), cross, own)))

    def without(self, rows):
        keep = ~np.asarray(rows)
        covariance = self.covariance[:, keep][:, :, keep]
        return Dense(self.y[keep], self.X[keep], covariance, self.log_prior, self.precision, self.centre)


def log_prior_mass(prior, u):
    """The prior probability of each cell of an even grid in log sd, restricted to positive values."""
    step = np.log(u[1] - u[0]) + u
    if prior is None:  # 1 / sigma
        return step - u
    if str(prior) == "Flat()":
        return step
    frozen = prior.to_scipy()
    return step + frozen.logpdf(np.exp(u)) - frozen.logsf(0)


def half_t(y, se):
    """The documented default prior on tau, for one row a group, as a sum over pairs of rows."""
    y, variance = np.asarray(y, float), np.square(se)
    i, j = np.triu_indices(len(y), 1)
    total = np.sort(variance)[1] or variance.max()
    for _ in range(2):
        weights = ((variance[i] + total) * (variance[j] + total)) ** -2.0
        total = np.average((y[i] - y[j]) ** 2 + variance[i] + variance[j], weights=weights) / 2
    return stats.t(4, scale=4 * np.sqrt(total))


def assert_five(table, row, expected, tolerance=1e-4):
    frame = table.summary_frame()
    got = (frame.loc[row] if isinstance(row, str) else frame.iloc[row])[:5].to_numpy(float)
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * expected[1])
