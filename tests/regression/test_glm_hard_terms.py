"""Posteriors that are hard to sample: each must reach its accuracy, with no warning, and be right."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import signal, special, stats

import bayesreg as br
from bayesreg import priors
from bayesreg.regression.solvers.sparse.system import SparseSystem
from tests.support.glm_reference import FAMILIES, assert_moments, assert_summary
from tests.support.term_covariances import walk_covariance

WIDE = priors.Normal(mean=0, sd=10)


@pytest.mark.parametrize(
    ("name", "groups", "rows", "size", "tau"),
    [
        pytest.param("poisson", 30, 3, 50, 0.0, id="an sd of 0"),
        pytest.param("poisson", 3, 5, 5, 1.0, id="three levels"),
        pytest.param("poisson", 12, 2, 10**7, 0.5, id="large counts"),
        pytest.param("logit", 80, [1, 2, 3, 2], 1, 1.5, id="binary groups of one to three"),
        pytest.param("logit", 40, 6, 1, 5.0, id="a tau of 5"),
    ],
)
def test_the_sampler_agrees_with_quadrature(name, groups, rows, size, tau):
    """Quadrature is held to brute force in `test_glm_terms`, and shares no step with the sampler."""
    rng, g = np.random.default_rng(1), np.arange(groups).repeat(np.resize(rows, groups))
    data = {"g": g, "n": size, "y": FAMILIES[name].simulate(rng, rng.normal(0, tau, groups)[g], size)}
    model = FAMILIES[name].model("y ~ 1 + (1 | g)", prior=WIDE, tau=priors.HalfNormal(scale=3))
    exact, sampled = model.fit(data), model.fit(data, method="sample")
    assert (exact.diagnostics.method, sampled.diagnostics.divergences) == ("quadrature", 0)
    assert sampled.effective_draws >= 4_000
    assert_summary(sampled, exact.summary_frame().iloc[:, :5].to_numpy())
    assert sampled.log_evidence == pytest.approx(exact.log_evidence, abs=0.05)


def test_a_covariate_that_is_constant_within_groups():
    """Balanced groups' means are a linear model of their own, whose variance is tau^2 + sigma^2 / rows."""
    rng, g = np.random.default_rng(2), np.arange(10).repeat(4)
    w = rng.normal(size=10)
    data = pd.DataFrame({"g": g, "w": w[g], "y": rng.normal((w + rng.normal(size=10))[g], 0.01)})
    means = data.groupby("g").mean()
    slope, covariance = np.polyfit(means["w"], means["y"], 1, cov="unscaled")
    for method in ("auto", "sample"):
        results = br.BayesGLM("y ~ w + (1 | g)", tau=1, sigma=0.01).fit(data, method=method)
        assert_moments(results, slope[::-1], np.sqrt(covariance.diagonal()[::-1] * (1 + 0.01**2 / 4)))


def test_a_correlation_near_one():
    rng, (g, x) = np.random.default_rng(3), np.divmod(np.arange(240), 8)
    effects = rng.normal(size=30)[g] * (1 + (x - 3.5) / 4)
    data = {"g": g, "x": x - 3.5, "n": 200, "y": rng.binomial(200, special.expit(effects))}
    results = br.BayesLogit("y ~ x + (x | g)", trials="n").fit(data)
    assert results.effective_draws >= 4_000
    assert results.conf_int().loc["corr[Intercept,x|g]"].between(0.98, 1).all()
    assert results.params["tau[x|g]"] / results.params["tau[g]"] == pytest.approx(0.25, abs=0.015)


def test_a_walk_beside_a_covariate_is_not_lost_at_a_tiny_tau():
    """The walk's precision then swamps the data's in rounding, which must not pass for a mode."""
    t, x = [0, 0, 1, 2, 2, 4, 5, 5, 6, 9, 9, 10], np.random.default_rng(0).normal(size=12)
    spreads = {"tau": priors.HalfNormal(scale=0.8), "sigma": priors.LogNormal(median=0.6, log_sd=0.4)}
    model = br.BayesGLM("y ~ x + walk(t)", prior=priors.Normal(mean=0, sd=1), **spreads)
    data = {"t": t, "x": x, "y": np.random.default_rng(1).normal(size=12)}
    assert_summary(model.fit(data, method="sample"), model.fit(data).summary_frame().iloc[:, :5].to_numpy())


@pytest.mark.parametrize("seed", range(4))
def test_counts_without_any_event(seed):
    """The likelihood is a wall, at which a few draws have huge scores. Weighted prior draws are the truth."""
    rng, g = np.random.default_rng(4), np.arange(10).repeat(3)
    data = {"g": g, "x": rng.normal(size=30), "y": 0}
    model = br.BayesGLM("y ~ x + (1 | g)", family="poisson", prior=WIDE, tau=priors.HalfNormal(scale=1))
    a, b, tau = rng.normal(0, [[10], [10], [1]], (3, 200_000))
    effects = tau * rng.normal(size=(10, len(tau)))
    weights = np.exp(-np.exp(a + np.outer(data["x"], b) + effects[g]).sum(axis=0))
    mean = np.average([a, b, abs(tau)], axis=1, weights=weights)
    sd = np.sqrt(np.cov([a, b, abs(tau)], aweights=weights).diagonal())
    assert_moments(model.fit(data, rng=seed), mean, sd)


def small_binary_groups(groups, rows, tau):
    rng, (g, t) = np.random.default_rng(5), np.divmod(np.arange(groups * rows), rows)
    chance = special.expit(rng.normal(-2, tau, groups)[g])
    return pd.DataFrame({"g": g, "t": t - t.mean(), "y": rng.binomial(1, chance)})


@pytest.mark.slow
def test_small_binary_groups_do_not_hold_a_large_tau_back():
    """Under pseudo-observations that stayed fixed, only a fifth of the draws would be effective."""
    model, data = br.BayesLogit("y ~ 1 + (1 | g)"), small_binary_groups(300, 5, 4.0)
    exact, sampled = model.fit(data), model.fit(data, method="sample")
    assert_summary(sampled, exact.summary_frame().iloc[:, :5].to_numpy())
    assert sampled.log_evidence == pytest.approx(exact.log_evidence, abs=0.05)
    assert sampled.effective_draws > 0.35 * sampled.diagnostics.nodes


def test_nor_the_spread_and_correlation_of_their_slopes():
    results = br.BayesLogit("y ~ t + (t | g)").fit(small_binary_groups(300, 4, 2.2))
    assert results.effective_draws > max(4_000, 0.15 * results.diagnostics.nodes)


@pytest.mark.parametrize("seed", range(2))
def test_no_chain_sticks_in_the_tail_of_a_huge_tau(seed):
    """Nearly every group has one kind of outcome, so the approximation changes much along that tail."""
    rng, g = np.random.default_rng(1), np.arange(60).repeat(5)
    data = {"g": g, "y": rng.binomial(1, special.expit(rng.normal(0, 10, 60)[g]))}
    model = br.BayesGLM("y ~ 1 + (1 | g)", family="binomial", prior=WIDE, tau=priors.HalfNormal(scale=10))
    sampled = model.fit(data, method="sample", rng=seed)
    assert sampled.diagnostics.nodes < 40 * sampled.effective_draws
    assert_summary(sampled, model.fit(data).summary_frame().iloc[:, :5].to_numpy())


def test_daily_noise_beside_a_long_walk_is_integrated_exactly():
    days, rng = np.arange(600.0), np.random.default_rng(0)
    covariance = 0.1**2 * walk_covariance(days, days) + (0.3**2 + 0.2**2) * np.eye(600) + 4
    y = np.linalg.cholesky(covariance) @ rng.normal(size=600)
    priors = {"prior": br.priors.Normal(mean=0, sd=2), "tau": {"t": 0.1, "day": 0.3}, "sigma": 0.2}
    results = br.BayesGLM("y ~ walk(t) + (1 | day)", **priors).fit({"y": y, "t": days, "day": days})
    assert results.log_evidence == pytest.approx(
        stats.multivariate_normal.logpdf(y, cov=covariance), abs=1e-5
    )


@pytest.mark.slow
def test_three_large_crossed_factors_start_in_a_few_steps():
    rng = np.random.default_rng(1)
    codes = {name: rng.integers(400, size=6_000) for name in "abc"}
    y = rng.poisson(np.exp(1 + sum(rng.normal(0, 0.5, 400)[own] for own in codes.values())))
    model = br.BayesGLM("y ~ (1 | a) + (1 | b) + (1 | c)", family="poisson")
    spy = {"autospec": True, "side_effect": SparseSystem.approximation}
    with mock.patch.object(SparseSystem, "approximation", **spy) as fitted:
        results = model.fit(codes | {"y": y})
    assert fitted.call_count < 50
    assert (np.abs(results.params - 0.5) < 4 * results.bse)[1:].all()


def test_an_epidemics_counts_of_all_sizes_leave_cv_free_to_near_0():
    rng, days = np.random.default_rng(3), np.arange(300)
    y = rng.poisson(np.exp(4 + 5 * np.sin(days / 30) + rng.normal(0, 0.12, 300)))
    options = {"prior": priors.Flat(), "tau": 0.22, "cv": priors.HalfNormal(scale=1)}
    results = br.BayesGLM("y ~ walk(t)", family="negative-binomial", **options).fit({"y": y, "t": days})
    assert results.diagnostics.nodes < 40_000

    cvs, etas = np.arange(0.004, 0.2, 0.008), np.arange(-5, 10, 0.008)
    shape, step = cvs[:, None] ** -2, stats.norm.pdf(np.arange(-1.6, 1.601, 0.008), 0, 0.22)[None]
    density, heights = np.ones((len(cvs), len(etas))), -(cvs**2) / 2
    for count in y:  # the forward algorithm
        density *= np.exp(
            special.gammaln(count + shape)
            - special.gammaln([count + 1])
            - special.gammaln(shape)
            + count * (etas - np.log(shape))
            - (count + shape) * np.log1p(np.exp(etas) / shape)
        )
        heights += np.log(total := density.sum(axis=1))
        density = signal.fftconvolve(density / total[:, None], step, "same", axes=1).clip(0)
    weights = special.softmax(heights)
    mean = weights @ cvs
    assert_moments(results.select("cv"), mean, np.sqrt(weights @ (cvs - mean) ** 2))


@pytest.mark.slow
def test_crossed_terms_that_mix_slowly_apart_are_factorised_together():
    rng = np.random.default_rng(0)
    g, t, x = rng.integers(350, size=700), rng.integers(700, size=700), rng.normal(size=700)
    trend = np.cumsum(rng.normal(0, 0.1, 700))
    eta = 8 + rng.normal(0, 0.5, 350)[g] + x * rng.normal(0, 0.15, 350)[g] + trend[t]
    table = {"y": rng.poisson(np.exp(eta) * rng.gamma(100, 0.01, 700)), "g": g, "t": t, "x": x}
    results = br.BayesGLM("y ~ x + (x || g) + walk(t)", family="negative-binomial").fit(table)
    assert results.diagnostics.nodes < 30_000
    assert (np.abs(results.params[2:] - [0.5, 0.15, 0.1, 0.1]) < 4 * results.bse[2:]).all()
