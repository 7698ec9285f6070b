"""Null effects stay at 0 under the NPMLE, wherever the regression line lies."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br

MODEL = br.EmpiricalBayesNormal("y ~ x", se="se", prior="npmle")


def simulated(seed, share, slope, count=1_000):
    rng = np.random.default_rng(seed)
    x, se = rng.normal(size=count), rng.uniform(0.5, 1.5, count)
    truth = rng.normal(2 + slope * x) * (rng.random(count) < share)
    return pd.DataFrame({"y": rng.normal(truth, se), "x": x, "se": se, "truth": truth})


def test_pure_noise_gives_no_discoveries():
    warnings.filterwarnings("ignore", ".*single point")
    found = [
        MODEL.fit(simulated(seed, 0, 0)).groups.discoveries(0, side="either").sum() for seed in range(20)
    ]
    assert sum(found) <= 2


@pytest.mark.parametrize(("share", "slope", "least"), [(0.1, 0, 200), (0.3, 1, 1_000)])
def test_the_false_sign_rate_is_kept(share, slope, least):
    wrong = []
    for seed in range(8):
        groups = MODEL.fit(table := simulated(seed, share, slope)).groups
        wrong += list(
            (np.sign(groups.params) != np.sign(table["truth"]))[groups.discoveries(0, side="either")]
        )
    assert len(wrong) > least
    assert np.mean(wrong) < 0.075


def test_draws_and_predictions_hold_the_nulls():
    table = simulated(0, 0.3, 1).assign(g=range(1_000))
    results = br.EmpiricalBayesNormal("y ~ x", se="se", group="g", prior="npmle").fit(table)
    new = pd.DataFrame({"g": [3, 3, -1], "x": [table["x"][3], 1, 1], "se": 1})
    means = results.get_prediction(new)
    draws, at_zero = means.sample(40_000, 0), means.cdf(0) - means.cdf(-1e-12)
    assert at_zero[2] == pytest.approx(0.7, abs=0.1)
    assert_allclose((draws == 0).mean(), at_zero, atol=0.01)
    assert ((draws[0] == 0) == (draws[1] == 0)).all()
    assert_allclose(draws.mean(), means.params, atol=0.03)
    assert_allclose(results.predictive(new).bse ** 2, means.bse**2 + 1)
    assert_allclose(
        means.summary_frame().iloc[0, :5].astype(float), results.groups.summary_frame().iloc[3, :5]
    )


def test_a_perfect_line_is_not_taken_for_nulls():
    warnings.filterwarnings("ignore", ".*single point")
    x = np.arange(-10.0, 30)
    assert_allclose(MODEL.fit({"y": 4 * x, "x": x, "se": np.ones(40)}).groups.params, 4 * x, atol=0.01)
