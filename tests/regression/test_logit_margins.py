"""Marginal effects and effective doses through whole formulas, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special

import bayesreg as br
from bayesreg import priors
from bayesreg.regression import margins


def patients(size):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=size),
            "w": rng.lognormal(0, 2, size),
            "t": rng.random(size) < 0.4,
            "arm": rng.choice(list("abc"), size, p=[0.2, 0.5, 0.3]),
            "ward": rng.integers(6, size=size),
        }
    )
    log_odds = data["x"] * (1 - 2 * data["t"]) + 0.3 * np.log(data["w"]) + (data["arm"] == "b")
    return data.assign(y=rng.logistic(size=size) < log_odds + data["ward"] / 4 - 1)


DATA = patients(300)


def fit(terms, data=DATA, **options):
    return br.BayesLogit(f"y ~ {terms}", **options).fit(data, effective_draws=1_000)


def change(results, before, after):
    """The posterior mean of the average change in probability, from the same draws as the effects."""
    return (results.predict(after) - results.predict(before)).mean()


@pytest.mark.parametrize(
    "terms",
    [
        "x * t",
        "x + I(x**2) + t",
        "x * arm",
        "bs(x, df=4)",
        "x + t + offset(x / 2)",
        "t + w + offset(x)",
        "x:w + x + w",
    ],
)
def test_a_derivative_goes_through_every_term(terms):
    results = fit(terms)
    ends = [DATA.assign(x=(DATA["x"] + h).clip(DATA["x"].min(), DATA["x"].max())) for h in (-1e-4, 1e-4)]
    slopes = (results.predict(ends[1]) - results.predict(ends[0])) / (ends[1]["x"] - ends[0]["x"])
    assert results.get_margeff().params["x"] == pytest.approx(slopes.mean(), rel=1e-4)


@pytest.mark.parametrize("method", ["dydx", "dyex"])
def test_a_logarithm_over_many_decades(method):
    results = fit("log(w) + x")
    relative = (results.predict(DATA.assign(w=DATA["w"] * (1 + 1e-6))) - results.predict(DATA)) / 1e-6
    expected = (relative if method == "dyex" else relative / DATA["w"]).mean()
    assert results.get_margeff(method=method).params["w"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("group", [None, "ward"])
def test_levels_and_switches_go_through_every_term(group):
    results = fit("x * t + x * arm", group=group)
    effects = results.get_margeff(dummy=True).params
    assert effects.index.tolist() == ["x", "t", "arm[T.b]", "arm[T.c]"]
    assert effects["t"] == pytest.approx(change(results, DATA.assign(t=False), DATA.assign(t=True)))
    held = DATA.assign(x=1.0, t=True)
    found = results.get_margeff(atexog={"x": 1, "t": True}).params["arm[T.c]"]
    assert found == pytest.approx(change(results, held.assign(arm="a"), held.assign(arm="c")))


@pytest.mark.parametrize("at", ["overall", "mean", "median", "zero"])
@pytest.mark.parametrize("terms", ["x * C(arm, Sum)", "0 + arm + arm:x", "scale(x) * C(arm, Helmert)"])
def test_the_coding_changes_nothing(terms, at):
    found, expected = (fit(one, prior=priors.Flat()).get_margeff(at) for one in (terms, "x * arm"))
    assert ((found.params - expected.params).abs() / expected.bse < 0.15).all()


def test_a_chosen_reference_level_is_kept():
    results = fit("x + C(arm, Treatment('b'))")
    expected = [change(results, DATA.assign(arm="b"), DATA.assign(arm=arm)) for arm in "ac"]
    assert results.get_margeff().params.iloc[1:].tolist() == pytest.approx(expected)


def test_bands_of_a_number_are_levels_and_a_jump_is_no_slope():
    data = DATA.assign(x=DATA["x"].round())
    results = fit("I(x > 0) + w", data)
    expected = change(results, data.assign(x=0), data.assign(x=1))
    assert results.get_margeff().params["I(x > 0)"] == pytest.approx(expected)
    results = fit("x + I(x > 0) + w", data)
    expected = change(results, data.assign(x=data["x"] - 1e-6), data) / 1e-6
    assert results.get_margeff().params["x"] == pytest.approx(expected, rel=1e-4)


def test_a_date_acts_per_day():
    data = DATA.assign(day=(DATA["x"] * 100).round())
    data["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(data["day"], unit="D")
    dated, counted = (fit(f"scale({name}) * t", data).get_margeff().params for name in ("date", "day"))
    assert dated.tolist() == pytest.approx(counted.tolist(), rel=1e-3)


@pytest.mark.parametrize("group", [None, "ward"])
@pytest.mark.slow
def test_many_rows_give_the_exact_average_in_every_draw(group, monkeypatch):
    data = patients(6_000)
    data["rare"] = data.index < 8
    results = fit("x * t + log(w) + arm + rare", data, group=group)
    found = results.get_margeff(dummy=True).sample(500, rng=0)
    monkeypatch.setattr(margins, "_FIRST_SAMPLE", len(data))
    exact = results.get_margeff(dummy=True).sample(500, rng=0)
    assert ((found - exact).std() < 0.015 * exact.std()).all()
    assert ((found - exact).mean().abs() < 0.005 * exact.std()).all()


DOSES = np.tile(np.geomspace(1, 300, 6), 3)
ASSAY = pd.DataFrame(
    {"dose": DOSES, "drug": np.repeat(list("cab"), 6), "wt": [20, 30] * 9, "n": [60, 20] * 9}
)
ASSAY["y"] = np.rint(ASSAY["n"] * special.expit(1.5 * np.log(DOSES / np.repeat([10, 20, 600], 6))))


def test_doses_are_held_at_the_average_trial_and_say_so():
    rows = ASSAY.loc[ASSAY.index.repeat(ASSAY["n"])]
    rows = rows.assign(y=rows.groupby(level=0).cumcount() < rows["y"])
    for results in fit("log(dose) + drug + wt", ASSAY, trials="n"), fit("log(dose) + drug + wt", rows):
        table = results.effective_dose(dose="dose")
        assert table.summary_frame().iloc[0][["drug", "wt"]].tolist() == ["a", 22.5]
        assert table.quantile(0.5).iloc[0] == pytest.approx(20, rel=0.06)
        assert "22.5" in table.summary().as_text()


def test_a_dose_for_each_level_and_relative_potency():
    results = fit("log(dose) + drug", ASSAY, trials="n")
    table = results.effective_dose(0.5, dose="dose", by="drug")
    assert table.summary_frame()["extrapolated"].to_dict() == {"a": False, "b": True, "c": False}
    alone = results.effective_dose(dose="dose", at={"drug": "c"})
    assert table.conf_int().loc["c"].tolist() == alone.conf_int().iloc[0].tolist()
    draws = results.sample(100_000, rng=0)
    potency = np.exp(draws["drug[T.c]"] / draws["log(dose)"]).quantile([0.025, 0.975])
    found = table.contrast("a", "c", kind="ratio").conf_int().iloc[0]
    assert found.tolist() == pytest.approx(potency.tolist(), rel=0.02)
    several = results.effective_dose([0.1, 0.5], dose="dose", by="drug").quantile(0.5)
    assert several["b", 0.5] == table.quantile(0.5)["b"] > several["b", 0.1]


def test_doses_of_many_level_curves_are_drawn_with_their_own_signs():
    flat = pd.DataFrame({"dose": [0, 1] * 25, "k": np.repeat(range(25), 2), "y": [10, 11] * 25, "n": 30})
    table = fit("0 + C(k) + C(k):dose", flat, trials="n").effective_dose(dose="dose", by="k")
    below = table.sample(20_000, rng=0) < table.quantile(0.5)
    assert below.mean().tolist() == pytest.approx([0.5] * 25, abs=0.03)


@pytest.mark.parametrize(("term", "least"), [("log(dose)", 0.01), ("dose", 0)])
def test_the_drawn_curve_is_the_fitted_one_on_its_axis(term, least):
    assay = pd.DataFrame({"dose": [least, 0.1, 1, 10, 100, 1000], "y": [0, 4, 16, 20, 20, 20], "n": 20})
    results = fit(term, assay, trials="n")
    ax = results.plot("dose-response", Figure().subplots())
    (x, y), scale = ax.lines[0].get_data(), np.log if ax.get_xscale() == "log" else np.asarray
    doses = np.geomspace(0.02, 900, 37)
    expected = results.predict({"dose": doses}).to_numpy()
    assert np.interp(scale(doses), scale(x), y) == pytest.approx(expected, abs=0.005)
