"""The count hierarchies on dense, even grids, with nothing but SciPy."""

import numpy as np
from scipy import interpolate, special, stats


def _sum_log_multichoose(shape, counts):
    values, times = np.unique(counts[counts > 0], return_counts=True)
    return sum(
        (-n * (special.betaln(shape, k) + np.log(k)) for k, n in zip(values, times, strict=True)), 0 * shape
    )


class Brute:
    """The default hierarchy of proportions or of rates. ``u`` is the logit or log of the mean."""

    def __init__(self, kind, y, n):
        self.binomial, self.y, self.n = kind == "binomial", np.asarray(y, float), np.asarray(n, float)

    def ab(self, u, s):
        """The spread s is sqrt(1/a + 1/b), or the cv."""
        if self.binomial:
            return (1 + np.exp(u)) / s**2, (1 + np.exp(-u)) / s**2
        return 1 / s**2 + 0 * u, np.exp(-u) / s**2

    def log_density(self, u, s):
        """Of (u, s), with all constants."""
        (a, b), y, n = self.ab(u, s), self.y, self.n
        prior = stats.halfnorm.logpdf(s) if self.binomial else stats.t.logpdf(s, 4) + np.log(2)
        value = prior + _sum_log_multichoose(a, y)
        if self.binomial:
            value = value + _sum_log_multichoose(b, n - y) - _sum_log_multichoose(a + b, n)
            return value + (special.log_expit(u) + special.log_expit(-u)) / 2 - np.log(np.pi)
        for size in np.unique(n):
            value = (
                value - (n == size).sum() * a * np.log1p(size / b) - y[n == size].sum() * np.log1p(b / size)
            )
        return value + stats.norm.logpdf(u, np.log((y.sum() + 0.5) / n.sum()), 2.5)

    def hyperparameters(self, u, t):
        """Return the log evidence, and five numbers for each parameter. t is logit rho, or log cv."""
        u2, t2 = np.meshgrid(u, t, indexing="ij")
        s = np.sqrt(np.exp(t2) / special.expit(u2) / special.expit(-u2)) if self.binomial else np.exp(t2)
        log_mass = self.log_density(u2, s) + np.log(
            s / (2 if self.binomial else 1) * (u[1] - u[0]) * (t[1] - t[0])
        )
        mass, link = special.softmax(log_mass), special.expit if self.binomial else np.exp
        assert max(mass[[0, -1]].sum(), mass[:, [0, -1]].sum()) < 1e-8, "the reference grid is too short"
        rows = []
        for x, margin in ((u, mass.sum(axis=1)), (t, mass.sum(axis=0))):
            mean = margin @ link(x)
            fine = np.linspace(x[0], x[-1], 200_001)
            cdf = interpolate.make_interp_spline(x, margin, k=7).antiderivative()(fine)
            quantiles = link(np.interp([0.025, 0.5, 0.975], cdf / cdf[-1], fine))
            rows.append([mean, np.sqrt(margin @ (link(x) - mean) ** 2), *quantiles])
        return special.logsumexp(log_mass), np.array(rows)

    def group(self, y, n, u, floor, count):
        """Return a group's mean and sd, and its distribution function.

        The density is even in s, so midpoints from 0 converge fast, and no component is too narrow.
        """
        reach, count = (12, count) if self.binomial or len(self.y) > 20 else (1e6, 3 * count)
        z = (np.arange(count) + 0.5) * np.arcsinh(reach / floor) / count
        pooled = np.log((self.y.sum() + 0.5) / (self.n.sum() - self.binomial * self.y.sum() + 0.5))
        v = np.linspace(*np.arcsinh((u[[0, -1]] - pooled) / (4 * floor)), len(u))
        u2, s = np.meshgrid(pooled + 4 * floor * np.sinh(v), floor * np.sinh(z), indexing="ij")
        mass = special.softmax(self.log_density(u2, s) + np.log(np.outer(np.cosh(v), np.cosh(z))))

        def posterior(least):
            a, b = self.ab(u2[mass > least], s[mass > least])
            each = stats.beta(a + y, b + n - y) if self.binomial else stats.gamma(a + y, scale=1 / (b + n))
            return mass[mass > least], each

        weights, each = posterior(1e-40)
        mean = weights @ each.mean()
        sd = np.sqrt(weights @ (each.var() + (each.mean() - mean) ** 2))
        weights, each = posterior(1e-13)
        return mean, sd, lambda x: weights @ each.cdf(x)
