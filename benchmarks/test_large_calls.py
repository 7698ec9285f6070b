"""Benchmarks of the calls that a user may wait longest for: those after a fit, on large or awkward tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesreg as br
from benchmarks import simulated

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.AccuracyWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def after(benchmark):
    """Time a call on results that nothing has been asked of yet."""
    return lambda model, data, call: benchmark.pedantic(
        call, setup=lambda: ((model.fit(data),), {}), rounds=2
    )


def _shares(rng, groups, answers, concentration):
    truth = rng.dirichlet(concentration * np.array([0.4, 0.3, 0.15, 0.1, 0.05]), groups)
    data = pd.DataFrame(rng.multinomial(answers, truth), columns=list("abcde"))
    return br.DirichletMultinomial(list(data), pooling="partial"), data, truth


def _covers(frame, truth):
    return np.mean((frame["lower"] < truth) & (truth < frame["upper"]))


def test_shares_of_alike_regions(after, rng):
    model, data, truth = _shares(rng, 50, 100, 5_000)
    assert _covers(after(model, data, lambda fit: fit.groups.summary_frame()), truth.ravel()) > 0.85


def test_leaving_out_shares(after, rng):
    model, data, _ = _shares(rng, 2_000, 30, 20)
    loo = after(model, data, lambda fit: fit.loo())
    alpha = 20 * np.array([0.4, 0.3, 0.15, 0.1, 0.05])
    ways = special.gammaln(data + alpha) - special.gammaln(data + 1) - special.gammaln(alpha)
    true = ways.sum(axis=1) + special.gammaln([31, 20]).sum() - special.gammaln(50)
    assert loo.elpd == pytest.approx(true.sum(), abs=10)


def test_checking_shares(after, rng):
    model, data, _ = _shares(rng, 30, 100, 20)
    assert after(model, data, lambda fit: fit.check()).units["p_value"].median() > 0.2


def test_marginal_effects(after, rng):
    data = simulated.logit(100_000, rng, 5)
    found = after(
        br.BayesLogit("y ~ x0 + x1 + x2 + x3 + x4"), data, lambda fit: fit.get_margeff().summary_frame()
    )
    # With normal covariates, the average derivative is the slope of least squares (Stein's lemma).
    slopes = np.linalg.lstsq(data.assign(y=1), data["y"])[0][:5]
    assert found["mean"].to_numpy() == pytest.approx(slopes, abs=2e-3)


def test_predictions(after, rng):
    data = simulated.logit(100_000, rng, 5)
    model = br.BayesLogit("y ~ x0 + x1 + x2 + x3 + x4")
    found = after(model, data[:5_000], lambda fit: fit.get_prediction(data).summary_frame())
    assert found["mean"][:5_000].mean() == pytest.approx(data["y"][:5_000].mean(), abs=1e-3)
    assert found["mean"].between(found["lower"], found["upper"]).all()


@pytest.mark.parametrize("groups", [3_000, pytest.param(30_000, marks=pytest.mark.slow)])
def test_a_logit_with_its_groups(benchmark, rng, groups):
    truth, x = rng.normal(0, 0.5, groups), rng.normal(size=groups)
    data = pd.DataFrame(
        {"g": range(groups), "x": x, "n": 30, "y": rng.binomial(30, special.expit(x + truth))}
    )
    model = br.BayesLogit("y ~ x", trials="n", group="g")
    frame = benchmark.pedantic(lambda: model.fit(data).groups.summary_frame())
    assert _covers(frame, truth) == pytest.approx(0.95, abs=0.02)


def test_a_logit_with_a_coefficient_for_each_trial(benchmark, rng):
    trial, treated = np.divmod(np.arange(36), 2)
    chance = special.expit(rng.normal(-2, 0.7, 18)[trial] + rng.normal(-0.5 * treated, 0.3))
    data = pd.DataFrame(
        {"trial": trial, "t": treated, "arm": range(36), "n": 150, "y": rng.binomial(150, chance)}
    )
    model = br.BayesLogit("y ~ C(trial) + t", trials="n", group="arm")

    def job():
        results = model.fit(data)
        return results.summary_frame(), results.groups.summary_frame()

    parameters, arms = benchmark.pedantic(job)
    assert parameters.loc["t", "mean"] == pytest.approx(-0.5, abs=4 * parameters.loc["t", "sd"])
    assert len(arms) == 36


@pytest.mark.parametrize("kind", ["counts", "normal"])
def test_export(after, rng, kind):
    model, simulate = {
        "counts": (br.HierBetaBinomial("y", trials="n"), simulated.proportions),
        "normal": (br.HierNormal("effect", se="se"), simulated.estimates),
    }[kind]
    data = simulate(10_000, rng)
    tree, groups = after(model, data, lambda fit: fit.to_datatree()), model.fit(data).groups
    means = tree["posterior"]["groups"].mean(["chain", "draw"]).to_numpy()
    assert (np.abs(means - groups.params) < 0.1 * groups.bse).all()


def test_leads_of_unpooled_groups(after, rng):
    model, data, truth = _shares(rng, 2_000, 100, 20)
    leads = after(replace(model, pooling="none"), data, lambda fit: fit.contrast("a", "b").summary_frame())
    assert _covers(leads, truth[:, 0] - truth[:, 1]) == pytest.approx(0.95, abs=0.02)


def test_ranks_of_many_groups(after, rng):
    data = simulated.estimates(50_000, rng)
    ranks = after(br.HierNormal("effect", se="se"), data, lambda fit: fit.groups.ranks())
    assert ranks["mean"].mean() == pytest.approx(25_000.5)
    assert ranks["mean"].corr(data["effect"], method="spearman") < -0.9


def test_five_nested_levels(benchmark, rng):
    sizes = {"a": 2, "b": 6, "c": 24, "d": 120}
    data = pd.DataFrame({name: np.arange(1_653) // size for name, size in sizes.items()}).assign(se=0.3)
    data["y"] = rng.normal(0, np.hypot(0.3, 0.4), 1_653) + sum(
        rng.normal(0, 0.4, 1_653)[data[name]] for name in sizes
    )
    model = br.HierNormal("y", se="se", nested_in=list(sizes))
    frame = benchmark.pedantic(lambda: model.fit(data).summary_frame())[1:]
    assert len(frame) == 5
    assert (np.abs(frame["mean"] - 0.4) < 4 * frame["sd"]).all()
