"""The default priors of a logit: what they are, and what must not move them."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesreg as br
from bayesreg import priors
from bayesreg.regression.medians import middle_values, middle_values_in_blocks

RNG = np.random.default_rng(3)
DATA = pd.DataFrame({"x": RNG.normal(size=120), "z": RNG.lognormal(size=120), "g": list("aabc") * 30})
DATA["y"] = RNG.logistic(size=120) < 2 * DATA["x"] + 0.3 * DATA["z"]
FORMULAS = ["y ~ x + z", "y ~ x * z", "y ~ x * g", "y ~ g + x:g", "y ~ x + I(x**2)", "y ~ 0 + g + x"]


def at_mode(formula, data, **options):
    return br.BayesLogit(formula, **options).fit(data, method="laplace")


@pytest.mark.parametrize(
    ("x", "n", "median", "unit"),
    [
        ([0, 1, 3, 10, 30, 100, 1000], 20, 10, 15),
        ([0, 1, 2], [4980, 19, 1], 0, 1),
        ([2, 7], 10, 4.5, 5),
        ([2, 7], [10, 11], 7, 5),
        ([0.3, 0.1 + 0.2, 1.3], [50, 20, 5], 0.3, 1),
    ],
)
def test_the_default_is_a_normal_for_each_unit_about_the_median(x, n, median, unit):
    data = pd.DataFrame({"x": x, "n": n, "y": np.arange(len(x)) % 2})
    written = {"Intercept": priors.Normal(sd=10), "x": priors.Normal(sd=4 / unit)}
    expected = at_mode("y ~ x", data.assign(x=data["x"] - median), trials="n", prior=written)
    assert at_mode("y ~ x", data, trials="n").log_evidence == pytest.approx(expected.log_evidence, abs=1e-6)


def test_covariates_share_one_variance():
    data = DATA.assign(**{name: DATA[name] - DATA[name].median() for name in "xz"})
    written = {name: priors.Normal(sd=4 / np.sqrt(2) / data[name].abs().median()) for name in "xz"}
    expected = at_mode("y ~ x + z", data, prior={"Intercept": priors.Normal(sd=10), **written})
    assert at_mode("y ~ x + z", DATA).log_evidence == pytest.approx(expected.log_evidence, abs=1e-6)


@pytest.mark.parametrize("formula", FORMULAS)
def test_units_origins_and_counts_change_nothing(formula):
    counts = DATA.assign(n=1 + np.arange(120) % 3).assign(y=lambda d: d["y"] * d["n"])
    rows = counts.loc[counts.index.repeat(counts["n"])].assign(y=lambda d: d["y"] > 0)
    moved = rows.assign(x=2000 - 30 * rows["x"], z=5 + rows["z"] / 1000)
    expected = at_mode(formula, counts, trials="n").log_evidence
    assert at_mode(formula, moved).log_evidence == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("formula", FORMULAS[:4])
def test_a_stray_row_that_the_curve_fits_moves_nothing(formula):
    stray = pd.concat([DATA, pd.DataFrame({"x": [9999.0], "z": DATA["z"].median(), "g": "a", "y": True})])
    before, after = at_mode(formula, DATA), at_mode(formula, stray)
    assert ((after.params - before.params).abs() < 0.05 * before.bse).all()


def test_a_large_spread_between_groups_is_found():
    effects = 5 * special.ndtri((np.arange(30) + 0.5) / 30)
    data = {"g": range(30), "n": 10, "y": np.rint(10 * special.expit(effects - 1))}
    lower, upper = br.BayesLogit("y", trials="n", group="g").fit(data).conf_int().loc["tau"]
    assert lower < 5 < upper


@pytest.mark.parametrize("size", [1, 6, 7, 40_000])
@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize(
    "sample",
    [lambda size: np.arange(0, size, 9), lambda size: np.arange(size // 4)],
    ids=["fair", "misleading"],
)
def test_medians_are_those_of_the_repeated_values(size, decimals, sample):
    rng = np.random.default_rng(size)
    values, weights = np.sort(rng.lognormal(size=size).round(decimals)), rng.integers(1, 4, size)
    repeated = values.repeat(weights)
    expected = [repeated[(len(repeated) - 1) // 2], repeated[len(repeated) // 2], len(repeated)]
    assert list(middle_values(rng.permutation(repeated), None)) == expected
    assert list(middle_values(values, weights)) == expected
    parts = np.split(rng.permutation(size), [0, size // 5, size // 2])
    found = middle_values_in_blocks(
        SimpleNamespace(map=lambda work: [work(part) for part in parts]),
        lambda part: [(values[part], 1.0 * weights[part])],
        [sample(size)],
    )
    assert found[:, 0].tolist() == expected


def test_a_stray_row_that_walls_off_a_square_leaves_the_rest_of_the_posterior():
    """The success at 999 only rules out a square that turns the curve down."""
    half = pd.DataFrame({"x": [-2, -1, 0, 1, 2], "y": [14, 20, 26, 31, 35], "n": 50})
    prior = priors.Normal(sd=3)
    model = br.BayesLogit("y ~ x + I(x**2)", trials="n", prior=prior)
    draws = model.fit(half, effective_draws=40_000).sample(40_000, rng=0)
    expected = draws[draws @ np.array([1, 999, 999**2]) > 0]
    found = model.fit(pd.concat([half, pd.DataFrame({"x": [999], "y": 1, "n": 1})]))
    assert ((found.params - expected.mean()).abs() < 0.07 * expected.std()).all()
    assert found.bse.tolist() == pytest.approx(expected.std().tolist(), rel=0.07)
