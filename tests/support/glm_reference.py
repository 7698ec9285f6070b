"""Each family in SciPy's terms, and posteriors by brute force that share nothing with the package."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_hess

import bayesreg as br
from bayesreg import priors
from tests.support.logit_reference import summarise


@dataclass(frozen=True)
class Family:
    """`BayesGLM`'s ``options``, the inverse link, and an outcome's ``law`` given mean, size and ``own``."""

    options: dict
    mean: Callable
    law: Callable
    own: str | None = None

    def model(self, formula, **options):
        return br.BayesGLM(formula, **self.options | options)

    def log_likelihood(self, y, mean, size, own):
        law = self.law(mean, size, own)
        return law.logpmf(y) if hasattr(law, "pmf") else law.logpdf(y)

    def simulate(self, rng, predictor, size, own=0.5):
        return self.law(self.mean(np.asarray(predictor)), size, own).rvs(random_state=rng)


def _binomial(link, mean):
    options = {"family": "binomial", "link": link, "trials": "n"}
    return Family(options, mean, lambda p, n, _: stats.binom(n, p))


FAMILIES = {
    "normal": Family({}, lambda eta: eta, lambda m, _, sigma: stats.norm(m, sigma), "sigma"),
    "logit": _binomial("logit", special.expit),
    "probit": _binomial("probit", special.ndtr),
    "cloglog": _binomial("cloglog", lambda eta: -np.expm1(-np.exp(eta))),
    "poisson": Family({"family": "poisson", "exposure": "n"}, np.exp, lambda m, n, _: stats.poisson(m * n)),
    "negative-binomial": Family(
        {"family": "negative-binomial", "exposure": "n"},
        np.exp,
        lambda m, n, cv: stats.nbinom(cv**-2, 1 / (1 + m * n * cv**2)),
        "cv",
    ),
    "gamma": Family({"family": "gamma"}, np.exp, lambda m, _, cv: stats.gamma(cv**-2, scale=m * cv**2), "cv"),
}
COEFFICIENT, SPREAD = priors.Normal(mean=0.2, sd=1.5), priors.LogNormal(median=0.5, log_sd=0.5)


def log_prior(*coefficients, log_spread=None):
    """Return the log density of `COEFFICIENT`, and of the logarithm of a `SPREAD`."""
    total = sum(stats.norm.logpdf(one, 0.2, 1.5) for one in coefficients)
    return total if log_spread is None else total + stats.norm.logpdf(log_spread, np.log(0.5), 0.5)


def proper_model(name, formula, **options):
    """Return the family's model under the priors of `log_prior`."""
    own = {FAMILIES[name].own: SPREAD} if FAMILIES[name].own else {}
    return FAMILIES[name].model(formula, **{"prior": COEFFICIENT} | own | options)


def table(name, rows=24, seed=0, own=0.5):
    """Return simulated outcomes ``y`` of the sizes ``n``, which rise with ``x`` and ``kind``."""
    rng = np.random.default_rng(seed)
    x, n, kind = rng.normal(size=rows), rng.integers(4, 15, rows), np.arange(rows) % 3
    y = FAMILIES[name].simulate(rng, 0.5 * x + 0.1 * kind - 0.5, n, own)
    return pd.DataFrame({"y": y, "n": n, "x": x, "kind": np.array(list("abc"))[kind]})


class Grid:
    """A posterior of up to three coordinates, tabulated evenly over a box whose faces hold no mass.

    ``log_joint`` takes each coordinate as a column, and gives a number for each row of them.
    """

    def __init__(self, log_joint, start, reach=9):
        def loss(point):
            return -log_joint(*point[:, None, None]).item()

        mode = optimize.minimize(loss, np.array(start, dtype=float), method="Nelder-Mead").x
        sds, size = (
            np.sqrt(np.linalg.inv(approx_hess(mode, loss, 1e-3)).diagonal()),
            {1: 401, 2: 141, 3: 33}[len(start)],
        )
        self.axes = [at + reach * sd * np.linspace(-1, 1, size) for at, sd in zip(mode, sds, strict=True)]
        self.points = [mesh.reshape(-1, 1) for mesh in np.meshgrid(*self.axes, indexing="ij")]
        with np.errstate(divide="ignore"):
            logs = log_joint(*self.points).ravel()
        self.log_evidence = special.logsumexp(logs) + sum(np.log(axis[1] - axis[0]) for axis in self.axes)
        self.mass = special.softmax(logs)
        self._margins = [
            np.bincount(np.unique(x, return_inverse=True)[1].ravel(), self.mass) for x in self.points
        ]
        assert max(margin[[0, -1]].max() for margin in self._margins) < 1e-6

    def moments(self, values):
        """Return the means and sds of points-by-quantities values."""
        mean = self.mass @ values
        return mean, np.sqrt(self.mass @ (values - mean) ** 2)

    def summary(self, *scales):
        """Return the five columns of each coordinate, under the increasing function given for it, or None."""
        rows = []
        for axis, margin, points, scale in zip(self.axes, self._margins, self.points, scales, strict=True):
            scale = scale or np.asarray
            rows.append([*self.moments(scale(points).ravel()), *scale(summarise(axis, margin)[2:])])
        return np.array(rows)


def assert_summary(found, expected):
    """A table's five columns are right to 2e-4 sd, or to five Monte Carlo errors if it was sampled."""
    gaps = np.abs(found.summary_frame().iloc[:, :5].to_numpy() - expected) / expected[:, [1]]
    tails = np.maximum(np.abs(expected[:, 2:] - expected[:, [3]]) / (1.96 * expected[:, [1]]), 1) ** 2
    errors = np.column_stack([np.tile([1, 1.2], (len(gaps), 1)), tails * [2.7, 1.3, 2.7]])
    assert (gaps < 2e-4 + 5 * errors / np.sqrt(found.effective_draws)).all(), gaps


def assert_left_out(results, expected, **options):
    """`loo` is right wherever its weights have a variance, which is for most units."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Pareto k", br.AccuracyWarning)
        loo = results.loo(**options)
    exact = loo.pareto_k is None
    trusted = np.full(len(expected), True) if exact else loo.pareto_k.to_numpy() < 0.5
    assert trusted.mean() > 0.5
    assert (loo.pointwise.to_numpy() - expected)[trusted] == pytest.approx(0, abs=1e-3 if exact else 0.1)


def assert_moments(found, mean, sd, tolerance=None):
    """A table's means and sds are right to ``tolerance`` sds; by default, to the accuracy that it states."""
    assert found.effective_draws >= 2_000
    tolerance = tolerance or 2e-4 + 5 / np.sqrt(found.effective_draws)
    assert (found.params.to_numpy() - mean) / sd == pytest.approx(0, abs=tolerance)
    assert found.bse.to_numpy() == pytest.approx(sd, rel=tolerance)
