"""Averages of many rows under a mixture prior or t errors, which are drawn with their terms merged."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

PI0, SLAB = 0.9, 2.0
PRIOR = br.priors.NormalMixture(weights=[PI0, 1 - PI0], means=[0, 0], sds=[0, SLAB])


def simulated(size):
    rng = np.random.default_rng(size)
    se, x = rng.lognormal(0, 0.3, size), rng.normal(size=size)
    y = SLAB * rng.normal(size=size) * (rng.random(size) > PI0) + se * rng.normal(size=size)
    return pd.DataFrame({"y": y, "se": se, "x": x, "g": np.arange(size)})


def exact_cdf(data, weights, points, sd):
    """Invert the product of the terms' characteristic functions, by Gil-Pelaez's formula."""
    y, variance = data["y"].to_numpy(), data["se"].to_numpy() ** 2
    trust = SLAB**2 / (SLAB**2 + variance)
    odds = (1 - PI0) / PI0 * np.sqrt(1 - trust) * np.exp(trust * y**2 / variance / 2)
    t = (np.arange(200) + 0.5) * 0.2 / sd
    at = np.outer(t, weights / weights.sum())
    terms = (1 + odds * np.exp(1j * at * trust * y - at**2 * trust * variance / 2)) / (1 + odds)
    return 0.5 - (np.exp(-1j * np.outer(points, t)) * terms.prod(axis=1)).imag @ (t[0] * 2 / t) / np.pi


@pytest.mark.parametrize("heavy", [1, 60])
def test_an_average_of_thousands_of_groups_has_the_exact_quantiles(heavy):
    data, weights, levels = simulated(3_000), np.r_[np.full(5, heavy), np.ones(2_995)], [0.025, 0.5, 0.975]
    average = br.EmpiricalBayesNormal("y", se="se", prior=PRIOR).fit(data).groups.average(weights)
    assert average.effective_draws > 20_000
    found = exact_cdf(data, weights, average.quantile(levels).iloc[0], average.bse.iloc[0])
    assert found == pytest.approx(levels, rel=0.012, abs=0.002)


def test_averages_that_share_rows_move_together():
    groups = br.EmpiricalBayesNormal("y", se="se", prior=PRIOR).fit(simulated(1_500)).groups
    twice = groups.take(np.tile(np.arange(1_500), 2)).average(by=np.repeat(["a", "b"], 1_500))
    draws = twice.sample(50, rng=0)
    assert draws["a"].std() > 0
    assert draws["a"].to_numpy() == pytest.approx(draws["b"].to_numpy())


@pytest.mark.parametrize("options", [{"prior": "npmle"}, {"df": 5}], ids=str)
@pytest.mark.parametrize("answer", ["get_prediction", "predictive"])
def test_rows_of_one_group_are_averaged_as_their_draws_would_be(options, answer):
    results = br.EmpiricalBayesNormal("y ~ x", se="se", group="g", **options).fit(simulated(200))
    new = pd.DataFrame({"g": np.repeat([0, 1, 2, 999], 6), "x": np.linspace(-3, 5, 24), "se": 0.5})
    table, weights = getattr(results, answer)(new), np.arange(1.0, 25)
    draws = table.sample(40_000, rng=1).to_numpy() @ weights / weights.sum()
    average = table.average(weights)
    assert average.bse.iloc[0] == pytest.approx(draws.std(), rel=0.04)
    assert np.mean(draws < average.quantile(0.8).iloc[0]) == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize("options", [{"prior": "point-normal"}, {"df": 5}], ids=str)
def test_a_plot_of_the_groups_names_the_outcome(options):
    results = br.EmpiricalBayesNormal("y", se="se", **options).fit(simulated(200))
    assert results.groups.quantity.name == "y"
