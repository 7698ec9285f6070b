"""Simulated tables in the shapes in which people hold grouped data."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg import priors
from bayesreg.errors import DataError
from bayesreg.regression.posterior import MixedPosterior


def panel(groups=12, seed=0):
    """Return yearly rows of groups whose levels and trends vary."""
    rng, g = np.random.default_rng(seed), np.arange(groups).repeat(9)
    t = np.tile(np.arange(-4.0, 5.0), groups)
    y = 2 * rng.normal(size=groups)[g] + 0.2 * rng.normal(size=groups)[g] * t + rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "t": t, "year": t + 2000, "y": y})


@pytest.fixture(scope="module")
def by_origin():
    return [br.BayesGLM(f"y ~ {x} + ({x} | g)").fit(panel()) for x in ("t", "year")]


def assert_alike(first, second, within=0.1):
    assert np.asarray(second.params) == pytest.approx(np.asarray(first.params), abs=within * first.bse.min())
    assert np.asarray(second.bse) == pytest.approx(np.asarray(first.bse), rel=within)


def test_calendar_years_give_the_slopes_and_predictions_of_centred_ones(by_origin):
    centred, years = by_origin
    assert years.bse["year"] == pytest.approx(centred.bse["t"], rel=0.06)
    assert years.params["tau[year|g]"] == pytest.approx(centred.params["tau[t|g]"], rel=0.06)
    assert_alike(centred.effects("t|g"), years.effects("year|g"))
    new = pd.DataFrame({"g": [0, 1, 99], "t": [-3, 6, 6], "year": [1997, 2006, 2006]})
    assert_alike(centred.get_prediction(new), years.get_prediction(new), 0.2)


def test_intercepts_are_reported_at_zero_as_written(by_origin):
    centred, years = by_origin
    at_zero = centred.effects("g").params - 2000 * centred.effects("t|g").params
    assert years.effects("g").params.to_numpy() == pytest.approx(at_zero.to_numpy(), abs=20)
    assert years.params["tau[g]"] == pytest.approx(2000 * years.params["tau[year|g]"], rel=0.01)
    assert years.params["corr[Intercept,year|g]"] < -0.97
    assert years.new_group.bse.iloc[0] == pytest.approx(np.hypot(years.params, years.bse)["tau[g]"], rel=0.08)
    row = {"g": [3], "year": [2002]}
    shift = years.predict(row, effects=["g"]).iloc[0] - years.predict(row, effects=False).iloc[0]
    assert shift == pytest.approx(years.effects("g").params[3], abs=20)
    assert "tau[g] at the median covariates ~ StudentT" in str(years.summary())


def test_sensitivity_keeps_the_default_prior_at_the_median(by_origin):
    centred, years = (results.sensitivity() for results in by_origin)
    assert years.loc["tau[year|g]"].iloc[:, 0].to_numpy() == pytest.approx(
        centred.loc["tau[t|g]"].iloc[:, 0].to_numpy(), rel=0.08
    )


def test_a_given_prior_is_on_the_intercepts_at_zero():
    tau = {"g": priors.Uniform(lower=0, upper=0.5)}
    results = br.BayesGLM("y ~ year + (year | g)", tau=tau).fit(panel().assign(year=lambda d: d.t + 5))
    assert results.conf_int(0.001).loc["tau[g]"].iloc[1] <= 0.5


def test_a_covariate_of_minus_one_counts_in_its_group_s_size():
    data = panel().assign(x=lambda d: np.where(d.t > 0, 1, -1))
    assert (br.BayesGLM("y ~ x + (x | g)").fit(data).effects("g").summary_frame()["size"] == 9).all()


def test_a_group_may_have_a_dot_in_its_name():
    dotted = br.BayesGLM("y ~ t + (1 | plot.id)").fit(panel().rename(columns={"g": "plot.id"}))
    plain = br.BayesGLM("y ~ t + (1 | g)").fit(panel())
    assert dotted.params["tau[plot.id]"] == plain.params["tau[g]"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ (offset(t) | g)", {}, "An offset goes among the fixed terms"),
        ("y ~ (0 | g)", {}, r"Cannot read '\(0 \| g\)'"),
        ("y ~ I(t^2) + (1 | g)", {}, r"A power is written \*\*"),
        ("g | trials(year) ~ t", {"family": "binomial"}, 'with trials="n"'),
        ("y ~ walk(t) + (1 | t)", {}, "copy the column"),
        ("level ~ t + (1 | g)", {}, "never changes within a level of 'g', so sigma"),
        ("level ~ (t | g)", {"family": "gamma"}, "never changes within a level of 'g', so cv"),
        ("g ~ t + offset(log(g))", {"family": "poisson"}, "exposure=, which may be 0"),
        ("y ~ spatial(g)", {"neighbors": {str(g): [str(g + 1)] for g in range(11)}}, "as in neighbors"),
        ("y ~ spatial(g)", {"neighbors": np.eye(12, k=1)}, "For an adjacency matrix"),
    ],
)
def test_a_usual_slip_is_named(formula, options, message):
    with pytest.raises((DataError, ValueError), match=message):
        br.BayesGLM(formula, **options).fit(panel().assign(level=lambda d: np.sqrt(1 + d.g)))


def test_an_adjacency_matrix_can_be_given_as_the_error_says():
    labels, matrix = list("abcdefghijkl"), np.eye(12, k=1) + np.eye(12, k=-1)
    data = panel().assign(g=lambda d: np.array(labels)[d.g])
    maps = np.array(labels)[np.argwhere(np.array(matrix))], {labels[at]: [labels[at + 1]] for at in range(11)}
    assert_alike(*(br.BayesGLM("y ~ spatial(g)", neighbors=one).fit(data) for one in maps), within=0.2)


@pytest.mark.parametrize(
    ("fixed", "noted"), [("C(g) + year", True), ("g + C(t) + t:g + I(g**2) + I(g**3)", False)]
)
def test_the_summary_tells_of_a_factor_that_is_both_fixed_and_random(fixed, noted):
    text = " ".join(str(br.BayesGLM(f"y ~ {fixed} + (1 | g)").fit(panel()).summary()).split())
    assert ("the data say nothing about tau[g]" in text) == noted


def test_a_growth_curve_is_the_same_wherever_time_starts():
    data = panel(20).assign(age=lambda d: d.t + 30, day=lambda d: d.t + 300)
    first, second = (
        br.BayesGLM(f"y ~ t + I(t**2) + ({x} + I({x}**2) | g)").fit(data) for x in ("age", "day")
    )
    new = pd.DataFrame({"g": [0, 99], "t": 5, "age": 35, "day": 305})
    assert_alike(first.get_prediction(new), second.get_prediction(new), 0.2)
    effects = [first.effects(name).params[0] for name in ("g", "age|g", "I(age ** 2)|g")]
    shift = first.predict(new).iloc[0] - first.predict(new, effects=False).iloc[0]
    assert np.dot(effects, [1, 35, 35**2]) == pytest.approx(shift, abs=0.05)


@pytest.mark.parametrize("bar", ["|", "||"])
def test_too_many_slopes_are_refused_before_their_columns_are_made(bar):
    row = np.arange(50_000)
    data = pd.DataFrame({"y": np.sin(row), "g": row % 7, "item": row % 400})
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match="would have 400"):
            br.BayesGLM(f"y ~ (C(item) {bar} g)").fit(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40e6  # the columns take 160 MB


@pytest.mark.parametrize("first", ["spatial(g)", "walk(g)"])
def test_two_centred_terms_go_together(first):
    """Centred effects in a balanced table leave the intercept its flat-prior posterior: about the mean."""
    data = panel().assign(y=np.random.default_rng(0).normal(size=108))
    neighbors = {g: [g + 1] for g in range(11)} if "spatial" in first else None
    results = br.BayesGLM(f"y ~ {first} + walk(t)", neighbors=neighbors).fit(data)
    assert results.params["Intercept"] == pytest.approx(data.y.mean(), abs=0.01)
    assert results.effects("t").params.sum() == pytest.approx(0, abs=1e-4)
    counts = data.assign(y=np.random.default_rng(0).poisson(4, 108))
    results = br.BayesGLM(f"y ~ {first} + walk(t)", family="poisson", neighbors=neighbors).fit(counts)
    assert results.predict(counts).mean() == pytest.approx(counts.y.mean(), rel=0.005)


def test_groups_without_any_event_leave_tau_near_its_prior():
    """Only the chance of no event counts, and that falls as tau grows. Weighted prior draws give it."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": np.arange(10).repeat(12), "x": rng.normal(size=120), "k": 0})
    prior = {"Intercept": br.priors.Normal(mean=-5, sd=10), "x": br.priors.Normal(sd=4)}
    results = br.BayesGLM("k ~ x + (1 | g)", family="poisson", prior=prior).fit(table)
    intercept, slope, tau = (
        rng.normal(-5, 10, 50_000),
        rng.normal(0, 4, 50_000),
        abs(rng.standard_t(4, 50_000)),
    )
    effects = (tau * rng.standard_normal((10, 50_000)))[table["g"]]
    weights = np.exp(-np.exp(intercept + np.outer(table["x"], slope) + effects).sum(axis=0))
    expected = np.array([intercept, slope, tau]) @ weights / weights.sum()
    assert (abs(results.params - expected) < 0.07 * results.bse).all()
    assert results.diagnostics.shortfall is None


@pytest.fixture(scope="module")
def by_sex_and_region():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"sex": [*"fm"] * 120, "region": np.arange(240) // 30, "x": rng.normal(size=240)})
    data["y"] = rng.poisson(
        np.exp(0.3 * data["x"] + rng.normal(0, 0.7, (8, 2))[data["region"], data.index % 2])
    )
    return data, br.BayesGLM("y ~ sex + x + (1 | region:sex)", family="poisson").fit(data)


def test_a_factor_acts_through_the_groups_that_it_labels(by_sex_and_region):
    data, results = by_sex_and_region
    women, men = (results.predict(data.assign(sex=sex)).mean() for sex in "fm")
    assert results.get_margeff().params["sex[T.m]"] == pytest.approx(men - women)


def test_the_covariance_of_effects_gives_the_sd_of_their_difference(by_sex_and_region):
    effects = by_sex_and_region[1].groups
    weights = np.r_[1, -1, np.zeros(14)]
    sd = effects.contrast(*effects.index[:2]).bse.iloc[0]
    assert np.sqrt(weights @ effects.cov_params() @ weights) == pytest.approx(sd, rel=0.01)


def test_times_that_span_seconds_have_their_slope_per_day():
    rng = np.random.default_rng(1)
    seconds, x = rng.integers(6, size=60), rng.normal(size=60)
    data = pd.DataFrame({"t": pd.Timestamp("2020") + pd.to_timedelta(seconds, "s"), "x": x})
    results = br.BayesGLM("y ~ t + offset(x)").fit(data.assign(y=2 * seconds + x + rng.normal(0, 0.001, 60)))
    assert results.get_margeff().params["t"] == pytest.approx(2 * 86_400, rel=2e-4)


def test_a_product_that_rounding_would_lose_is_warned_of_and_centring_saves_it():
    rng = np.random.default_rng(1)
    seconds, x = rng.integers(6, size=200), rng.normal(size=200)
    y = rng.poisson(np.exp(3 + 0.2 * seconds + 0.1 * x + 0.05 * seconds * x))
    data = pd.DataFrame({"t": pd.Timestamp("2020") + pd.to_timedelta(seconds, "s"), "x": x, "y": y})
    with pytest.warns(br.AccuracyWarning, match=r"t:x is lost to rounding.*center"):
        br.BayesGLM("y ~ t * x", family="poisson").fit(data)
    centred = br.BayesGLM("y ~ center(t) * x", family="poisson").fit(data)
    assert centred.params.iloc[-1] == pytest.approx(0.05 * 86_400, abs=3 * centred.bse.iloc[-1])


def test_the_parameters_of_an_integrated_fit_stay_exact_in_its_other_tables(monkeypatch):
    results = br.BayesLogit("tumors ~ 1", trials="rats", group="experiment").fit(br.datasets.rat_tumors())
    with monkeypatch.context() as patch:
        patch.setattr(MixedPosterior, "rule", property(lambda _: pytest.fail("The effects were simulated.")))
        for table in (results.select("tau"), results.odds_ratios(), results.normal_approximation()):
            table.summary()
            assert not table.mcse.any()
        x = np.linspace(-3, -1, 81)
        mean = np.trapezoid(np.exp(x) * [results.pdf(point)["Intercept"] for point in x], x)
        assert results.odds_ratios().params["Intercept"] == pytest.approx(mean, rel=2e-5)
    assert results.odds_ratios().derive(risk=lambda odds: odds["Intercept"] / 2).mcse.all()
