"""Tall tables, which are sampled under a cubic expansion of the likelihood, against dense grids."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg.regression.solvers import choose, taylor

ROWS = 2_400
PRIOR = br.priors.Normal(sd=3)


@pytest.fixture
def taken(monkeypatch):
    """Record whether each fit kept the cubic's draws."""
    record = []

    def sample(*arguments):
        record.append((drawn := taylor.sample_by_cubic(*arguments)) is not None)
        return drawn

    monkeypatch.setattr(choose, "sample_by_cubic", sample)
    return record


def assert_is_the_grid(results, log_joint):
    """The grid is placed by the fit, but reaches far enough to show any other posterior."""
    axes = [mean + sd * np.linspace(-7, 9, 65) for mean, sd in zip(results.params, results.bse, strict=True)]
    heights = np.array([log_joint(a, axes[1][:, None]) for a in axes[0]])
    mass = special.softmax(heights)
    for axis, marginal, mean, sd in zip(
        axes, [mass.sum(1), mass.sum(0)], results.params, results.bse, strict=True
    ):
        assert marginal[[0, -1]].max() < 1e-6
        assert mean == pytest.approx(marginal @ axis, abs=0.02 * sd)
        assert sd == pytest.approx(np.sqrt(marginal @ (axis - marginal @ axis) ** 2), rel=0.015)
    cell = np.prod([axis[1] - axis[0] for axis in axes])
    assert results.log_evidence == pytest.approx(special.logsumexp(heights) + np.log(cell), abs=0.005)


def test_a_rare_level_keeps_its_skewed_posterior(taken):
    rng, rare = np.random.default_rng(0), np.arange(ROWS) < 12
    table = pd.DataFrame(
        {"rare": rare * 1.0, "t": rng.uniform(0.5, 1.5, ROWS), "o": rng.normal(0, 0.1, ROWS)}
    )
    table["y"] = rng.poisson(table["t"] * np.exp(table["o"] + 1 - rare))
    model = br.BayesGLM("y ~ rare + offset(o)", family="poisson", exposure="t", prior=PRIOR)
    results = model.fit(table, method="sample", effective_draws=40_000)

    def log_joint(a, b):
        means = table["t"].to_numpy() * np.exp(a + b * rare + table["o"].to_numpy())
        prior = stats.norm(0, 3).logpdf(a) + stats.norm(0, 3).logpdf(b[:, 0])
        return stats.poisson.logpmf(table["y"].to_numpy(), means).sum(axis=1) + prior

    assert taken == [True]
    assert_is_the_grid(results, log_joint)


def test_a_family_with_a_parameter_of_its_own(taken):
    y = np.random.default_rng(1).gamma(2, 3, ROWS)
    model = br.BayesGLM("y ~ 1", family="gamma", prior=PRIOR, cv=br.priors.HalfNormal(scale=1))
    results = model.fit({"y": y}, method="sample", effective_draws=40_000)

    def log_joint(a, cv):
        prior = stats.norm(0, 3).logpdf(a) + stats.halfnorm.logpdf(cv[:, 0])
        return stats.gamma.logpdf(y, cv**-2, scale=np.exp(a) * cv**2).sum(axis=1) + prior

    assert taken == [True]
    assert_is_the_grid(results, log_joint)


def test_a_cubic_that_disagrees_with_the_exact_density_is_dropped(taken, monkeypatch):
    rng = np.random.default_rng(2)
    table = pd.DataFrame(rng.normal(size=(4_000, 2)), columns=["x", "z"])
    table["y"] = rng.logistic(size=4_000) < 1 + table["x"]
    br.BayesLogit("y ~ x + z").fit(table)
    monkeypatch.setattr(taylor, "_THIRD_AND_FOURTH", taylor._THIRD_AND_FOURTH * [[-1], [1]])
    br.BayesLogit("y ~ x + z").fit(table)
    assert taken == [True, False]
