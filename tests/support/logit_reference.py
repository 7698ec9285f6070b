"""Simulated data for logits, and their posteriors by methods that share nothing with the package."""

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, optimize, special, stats


def simulate(rows, columns, intercept=0.0, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(rows, columns)), columns=[f"x{j}" for j in range(columns)])
    chance = special.expit(intercept + x @ rng.normal(0, 0.5, columns))
    return "y ~ " + " + ".join(x.columns), x.assign(y=rng.binomial(1, chance))


def summarise(x, mass):
    """Return the mean, the sd and three quantiles of a smooth density tabulated at evenly spaced points."""
    mass = mass / mass.sum()
    cdf = interpolate.CubicSpline(x, mass).antiderivative()
    levels = [
        optimize.brentq(lambda t, q=q: cdf(t) / cdf(x[-1]) - q, x[0], x[-1]) for q in (0.025, 0.5, 0.975)
    ]
    return np.array([mass @ x, np.sqrt(mass @ (x - mass @ x) ** 2), *levels])


class BruteForce:
    """An assay's posterior on a dense, even grid of intercepts and slopes."""

    def __init__(self, data, prior, box, size=401):
        self.data, self.prior = data, prior.to_scipy()
        self.axes = [np.linspace(*ends, size) for ends in box]
        self.a, self.b = np.meshgrid(*self.axes, indexing="ij")
        density = self.density(self.a, self.b)
        self.log_evidence = np.log(density.sum() * np.prod([axis[1] - axis[0] for axis in self.axes]))
        self.mass = density / density.sum()

    def density(self, a, b):
        logs = self.prior.logpdf(a) + self.prior.logpdf(b)
        for x, n, y in self.data[["dose", "animals", "deaths"]].to_numpy():
            logs = logs + np.log(special.comb(n, y)) + y * (a + b * x) - n * np.logaddexp(0, a + b * x)
        return np.exp(logs)

    def marginal(self, axis):
        return summarise(self.axes[axis], self.mass.sum(axis=1 - axis))


def weighted_prior_draws(data, sd, size):
    """Return posterior means, sds and the log evidence, by weighting draws from a normal prior."""
    x = np.column_stack([np.ones(len(data)), data.drop(columns="y")])
    draws = np.random.default_rng(1).normal(0, sd, (size, x.shape[1]))
    weights = special.expit(draws @ x.T * (2 * data["y"].to_numpy() - 1)).prod(axis=1)
    mean = weights @ draws / weights.sum()
    return mean, np.sqrt(weights @ draws**2 / weights.sum() - mean**2), np.log(weights.mean())


def assert_alike(sampled, exact):
    """Two fits agree within about four Monte Carlo errors."""
    assert (np.abs(sampled.params - exact.params) < 0.07 * exact.bse).all()
    assert sampled.bse.to_numpy() == pytest.approx(exact.bse, rel=0.07)
    assert sampled.log_evidence == pytest.approx(exact.log_evidence, abs=0.05)


def group_likelihoods(successes, trials, intercept, tau, b):
    """Return the joint density of each group's count and intercept ``b``, by group along the last axis."""
    return stats.binom.pmf(successes, trials, special.expit(intercept + b)) * stats.norm.pdf(b, 0, tau)
