"""BayesLogit's posterior against brute force, statsmodels, and one route against another."""

import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import bayesreg as br
from bayesreg import priors
from bayesreg.regression.solvers.whitened import Whitened
from tests.support.logit_reference import BruteForce, assert_alike, simulate, weighted_prior_draws

ASSAY = br.datasets.bioassay()
SEPARATED = ASSAY.assign(deaths=[0, 0, 5, 5])
NORMAL = priors.Normal(mean=0, sd=2.5)


def assay(prior=None):
    return br.BayesLogit("deaths ~ dose", trials="animals", prior=prior)


@pytest.mark.parametrize(
    ("data", "prior", "box"),
    [
        (ASSAY, priors.Normal(mean=1, sd=4), [(-6, 9), (-6, 32)]),
        (ASSAY, priors.StudentT(df=4, mean=0, scale=2.5), [(-8, 16), (-6, 90)]),
        (SEPARATED, priors.Normal(mean=0, sd=10), [(-8, 26), (-4, 70)]),
        (ASSAY.assign(deaths=0), priors.Normal(mean=0, sd=5), [(-34, 5), (-28, 28)]),
    ],
    ids=["normal", "student", "separated", "no events"],
)
def test_grid_against_brute_force(data, prior, box):
    results, exact = assay(prior).fit(data), BruteForce(data, prior, box)
    for axis in (0, 1):
        expected = exact.marginal(axis)
        assert results.summary_frame().iloc[axis].to_numpy() == pytest.approx(
            expected, abs=1e-4 * expected[1]
        )
    assert results.log_evidence == pytest.approx(exact.log_evidence, abs=1e-5)


def test_separation_under_a_vast_prior_is_a_wedge_of_the_prior():
    """As the prior widens, the likelihood becomes the indicator of a wedge, whose moments are known."""
    sd = 1e5
    results = assay(priors.Normal(mean=0, sd=sd)).fit(SEPARATED)
    low, high = np.arctan([0.05, 0.30])
    mean = sd * np.sqrt(np.pi / 2) * np.array([np.cos(low) - np.cos(high), np.sin(high) - np.sin(low)])
    assert results.params.to_numpy() == pytest.approx(mean / (high - low), rel=1e-3)
    assert results.log_evidence == pytest.approx(np.log((high - low) / (2 * np.pi)), abs=1e-3)
    assert results.sample(20_000, rng=0).mean().to_numpy() == pytest.approx(results.params, rel=0.02)


@given(st.integers(1, 10**6), st.floats(0.01, 0.99))
def test_an_intercept_under_a_flat_prior_is_the_logit_of_a_beta(size, share):
    events, failures = 1 + int(size * share), 1 + size - int(size * share)
    model = br.BayesLogit("y", trials="n", prior=priors.Flat())
    found = model.fit({"y": [events], "n": [events + failures]}).summary_frame().iloc[0]
    sd = np.sqrt(special.polygamma(1, [events, failures]).sum())
    quantiles = special.logit(stats.beta.ppf([0.025, 0.5, 0.975], events, failures))
    expected = [special.digamma(events) - special.digamma(failures), sd, *quantiles]
    assert found.to_numpy() == pytest.approx(expected, abs=1e-4 * sd)


@pytest.mark.parametrize("intercept", [0.3, -7.0])
def test_condensed_rows_give_the_posterior_of_all_the_rows(intercept):
    formula, data = simulate(6_000, 1, intercept=intercept)
    condensed = br.BayesLogit(formula, prior=NORMAL).fit(data)
    whole = br.BayesLogit(formula + " + offset(zero)", prior=NORMAL).fit(data.assign(zero=0.0))
    assert condensed.summary_frame().to_numpy() == pytest.approx(whole.summary_frame().to_numpy(), abs=1e-8)
    assert condensed.log_evidence == pytest.approx(whole.log_evidence, abs=1e-7)


@pytest.mark.parametrize("data", [ASSAY, SEPARATED], ids=["overlapping", "separated"])
@pytest.mark.parametrize("sd", [5, 100])
def test_importance_sampling_against_the_grid(data, sd):
    model = assay(priors.Normal(mean=0, sd=sd))
    assert_alike(model.fit(data, method="sample"), model.fit(data))


def test_hmc_against_importance_sampling(monkeypatch):
    formula, data = simulate(150, 6)
    model = br.BayesLogit(formula, prior=priors.StudentT(df=5, scale=1))
    results = model.fit(data, effective_draws=20_000)
    monkeypatch.setattr("bayesreg.regression.solvers.choose._weighted", mock.Mock(return_value=None))
    chains = model.fit(data)
    assert (results.diagnostics.method, chains.diagnostics.method) == ("importance sampling", "HMC")
    assert (np.abs(chains.params - results.params) < 0.07 * results.bse).all()
    assert chains.bse.to_numpy() == pytest.approx(results.bse, rel=0.05)
    assert chains.log_evidence == pytest.approx(results.log_evidence, abs=0.05)


def test_more_coefficients_than_rows():
    formula, data = simulate(8, 20)
    prior = priors.Normal(mean=0, sd=1)
    results = br.BayesLogit(formula, prior=prior).fit(data)
    mean, sd, log_evidence = weighted_prior_draws(data, 1.0, 1_000_000)
    assert (np.abs(results.params - mean) < 0.08 * sd).all()
    assert results.bse.to_numpy() == pytest.approx(sd, rel=0.06)
    assert results.log_evidence == pytest.approx(log_evidence, abs=0.06)


def test_levels_without_events_by_hmc():
    """With a coefficient for each level, the posterior is a product of integrals in one dimension."""
    data = pd.DataFrame({"level": [f"L{i:02}" for i in range(30)], "y": np.arange(30) % 3, "n": 20})
    results = br.BayesLogit("y ~ 0 + level", trials="n", prior=priors.Normal(mean=0, sd=8)).fit(data)
    x = np.linspace(-60, 10, 7001)
    density = stats.binom.pmf(data[["y"]], 20, special.expit(x)) * stats.norm.pdf(x, 0, 8)
    total, first, second = (integrate.trapezoid(density * x**k, x) for k in range(3))
    sd = np.sqrt(second / total - (first / total) ** 2)
    assert results.diagnostics.method == "HMC"
    assert results.diagnostics.effective_draws >= 4000
    assert (np.abs(results.params - first / total) < 0.06 * sd).all()
    assert results.bse.to_numpy() == pytest.approx(sd, rel=0.06)
    assert results.log_evidence == pytest.approx(np.log(total).sum(), abs=0.05)


@pytest.mark.parametrize(
    ("dataset", "formula"),
    [
        ("spector", "GRADE ~ GPA + TUCE + PSI"),
        ("anes96", "vote ~ PID + selfLR + np.log(age) + C(educ)"),
        ("fair", "cheated ~ rate_marriage * religious + age + I(age**2) + C(occupation)"),
    ],
)
def test_the_flat_prior_limit_is_statsmodels(dataset, formula):
    data = getattr(sm.datasets, dataset).load_pandas().data
    data = data.assign(cheated=(data["affairs"] > 0) * 1) if dataset == "fair" else data
    expected = smf.logit(formula, data).fit(disp=False)
    model = br.BayesLogit(formula, prior=priors.Flat())
    mode = model.fit(data, method="laplace")
    order = mode.index.str.replace(" ", "").get_indexer(expected.params.index.str.replace(" ", ""))
    assert mode.params.iloc[order].to_numpy() == pytest.approx(expected.params, rel=1e-7)
    assert mode.cov_params().iloc[order, order].to_numpy() == pytest.approx(
        expected.cov_params().to_numpy(), rel=1e-5
    )
    if len(data) > 5_000:
        full = model.fit(data)
        assert (np.abs(full.params - mode.params) < 0.15 * mode.bse).all()
        assert full.bse.to_numpy() == pytest.approx(mode.bse, rel=0.05)


def test_offsets_and_counts_are_those_of_a_glm():
    data = ASSAY.assign(shift=[0.5, -1.0, 2.0, 0.1])
    glm = smf.glm(
        "deaths + I(5 - deaths) ~ dose", data, offset=data["shift"], family=sm.families.Binomial()
    ).fit()
    results = br.BayesLogit("deaths ~ dose + offset(shift)", trials="animals").fit(data)
    likelihood = results.normal_approximation(use_prior=False)
    assert likelihood.params.to_numpy() == pytest.approx(glm.params, rel=1e-6)
    assert likelihood.bse.to_numpy() == pytest.approx(glm.bse, rel=1e-4)


def test_a_warm_start_from_a_sample_of_the_rows_ends_at_the_mode():
    formula, data = simulate(70_000, 3)
    results = br.BayesLogit(formula, prior=priors.Flat()).fit(data, method="laplace")
    assert results.params.to_numpy() == pytest.approx(
        smf.logit(formula, data).fit(disp=False).params, rel=1e-8
    )


def test_laplace_states_the_error_of_its_evidence():
    formula, data = simulate(300, 4)
    model = br.BayesLogit(formula)
    rough = model.fit(data, method="laplace")
    assert abs(rough.log_evidence - model.fit(data).log_evidence) < rough.diagnostics.evidence_error < 0.5


def test_rare_events_and_wildly_scaled_collinear_columns():
    """Under a flat prior, a linear change of the columns is the same change of the posterior."""
    formula, data = simulate(4_000, 2, intercept=-5.5)
    model = br.BayesLogit(formula, prior=priors.Flat())
    awkward = data.assign(x0=1e-8 * data["x0"], x1=1.7e9 + 1e4 * (data["x0"] + 1e-4 * data["x1"]))
    plain, found = model.fit(data), model.fit(awkward)
    assert found.params["x1"] == pytest.approx(plain.params["x1"], abs=0.08 * plain.bse["x1"])
    assert found.bse["x1"] == pytest.approx(plain.bse["x1"], rel=0.06)
    assert found.predict(awkward[:5]).to_numpy() == pytest.approx(plain.predict(data[:5]), rel=0.05)


@pytest.mark.parametrize(
    "formula", ["y ~ x0 * x1", "y ~ x0 + I(x0**2)", "y ~ 0 + side + x0", "y ~ side * x0"]
)
def test_the_default_prior_ignores_units_and_origins(formula):
    _, data = simulate(60, 2)
    data = data.assign(side=np.where(data["x1"] > 0.5, "a", "b"))
    moved = data.assign(x0=2000 + 3 * data["x0"], x1=1e-3 * data["x1"] - 5)
    first, second = (br.BayesLogit(formula).fit(table, method="laplace") for table in (data, moved))
    assert second.predict(moved).to_numpy() == pytest.approx(first.predict(data), rel=1e-4)
    assert second.log_evidence == pytest.approx(first.log_evidence, abs=1e-4)


def test_priors_by_name_and_by_term():
    data = pd.DataFrame({"g": list("abc"), "x": [1.0, 4.0, 2.0], "y": 0, "n": 0})
    chosen = {"g": priors.Normal(mean=1, sd=2), "g[T.c]": priors.Normal(mean=-3, sd=0.5), "Intercept": NORMAL}
    results = br.BayesLogit("y ~ g", trials="n", prior=chosen).fit(data, method="laplace")
    assert results.params.to_numpy() == pytest.approx([0, 1, -3])
    assert results.bse.to_numpy() == pytest.approx([2.5, 2, 0.5])
    with pytest.raises(ValueError, match="Did you mean 'Intercept'"):
        br.BayesLogit("y ~ g", trials="n", prior={"intercept": NORMAL}).fit(data)


def test_the_prior_alone_and_its_update():
    model = assay(priors.Normal(mean=1, sd=3))
    alone = model.prior_only()
    assert alone.conf_int().iloc[1].tolist() == pytest.approx(stats.norm.interval(0.95, 1, 3), abs=3e-4)
    assert alone.update(ASSAY[:1]).update(ASSAY[1:]).params.tolist() == pytest.approx(model.fit(ASSAY).params)
    with pytest.raises(br.ImproperError, match="scaled by the data"):
        assay().prior_only()


def test_the_summary_names_the_event_and_an_influential_default():
    data = pd.DataFrame({"fate": ["alive", "alive", "dead", "dead"], "dose": [1, 2, 3, 4]})
    text = br.BayesLogit("fate ~ dose", success="dead").fit(data).summary().as_text()
    assert "fate = dead" in text
    assert "pulls against the data" in text
    formula, data = simulate(3_000, 1)
    assert "pulls against the data" not in br.BayesLogit(formula).fit(data).summary().as_text()


def test_improper_posteriors_name_their_terms():
    formula, data = simulate(200, 3)
    flat = priors.Flat()
    with pytest.raises(br.ImproperError, match="singular in x0, x2,"):
        br.BayesLogit(formula, prior=flat).fit(data.assign(x2=3 * data["x0"] + 7))
    with pytest.raises(br.ImproperError, match=r"separated by (Intercept, )?x1, so"):
        br.BayesLogit(formula, prior=flat).fit(
            data.assign(x1=data["x1"].abs() * (2 * data["y"] - 1) + 0.0, x0=0.01 * data["x0"])
        )
    levels = pd.DataFrame({"g": list("abcd"), "y": [3, 0, 4, 9], "n": 9})
    with pytest.raises(br.ImproperError, match=r"separated by g\[T.b\], g\[T.d\],"):
        br.BayesLogit("y ~ g", trials="n", prior=flat).fit(levels)
    with pytest.raises(br.ImproperError, match="too heavy"):
        assay({"Intercept": flat, "dose": priors.StudentT(df=1, scale=1)}).fit(SEPARATED, method="sample")


def test_a_steep_curve_that_just_overlaps_is_not_called_separated():
    x = np.r_[np.linspace(-1, 1, 200), -1e-3, 1e-3]
    data = pd.DataFrame({"x": x, "y": np.r_[x[:200] > 0, 1, 0]})
    expected = smf.logit("y ~ x", data).fit(disp=False, maxiter=100).params["x"]
    found = br.BayesLogit("y ~ x", prior=priors.Flat()).fit(data, method="laplace").params["x"]
    assert found == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("df", "has_mean", "has_sd"), [(1, False, False), (2, True, False), (3, True, True)])
def test_a_separated_level_keeps_the_tail_of_its_prior(df, has_mean, has_sd):
    levels = pd.DataFrame({"g": list("abc"), "y": [3, 0, 4], "n": 9})
    results = br.BayesLogit("y ~ g", trials="n", prior=priors.StudentT(df=df, scale=2.5)).fit(levels)
    assert (results.params > -np.inf).tolist() == [True, has_mean, True]
    assert np.isfinite(results.bse).tolist() == [True, has_sd, True]


def test_repeated_rows_are_their_counts():
    rng = np.random.default_rng(3)
    rows = pd.DataFrame(
        {"a": rng.integers(0, 3, 900), "b": rng.integers(0, 2, 900), "y": rng.random(900) < 0.3}
    )
    counts = rows.groupby(["a", "b"], as_index=False)["y"].agg(y="sum", n="size")
    long, short = br.BayesLogit("y ~ a + b").fit(rows), br.BayesLogit("y ~ a + b", trials="n").fit(counts)
    assert len(long._posterior.density.data) == 6
    assert long.params.to_numpy() == pytest.approx(short.params)
    orderings = np.log(special.comb(counts["n"], counts["y"])).sum()
    assert short.log_evidence - long.log_evidence == pytest.approx(orderings)


def test_threads_and_pickling_change_nothing():
    formula, data = simulate(20_000, 3)
    model = br.BayesLogit(formula)
    with br.max_threads(1):
        serial = model.fit(data, effective_draws=500)
    with br.max_threads(3):
        threaded = pickle.loads(pickle.dumps(model.fit(data, effective_draws=500)))
    assert threaded.summary_frame().equals(serial.summary_frame())
    assert threaded.predict(data[:3]).equals(serial.predict(data[:3]))


@pytest.mark.parametrize(
    ("options", "cells", "message"),
    [
        ({}, ["no", "yes", "no"], "success="),
        ({}, [1, 2, 1], "success="),
        ({"success": "yes"}, ["no", "yes", "maybe"], "more than two"),
        ({"success": "yes"}, ["no", "yes", "Yes"], "differ only in case"),
        ({"success": "yse"}, ["no", "yes", "no"], "Did you mean 'yes'"),
    ],
)
def test_outcomes_are_never_guessed(options, cells, message):
    with pytest.raises(br.DataError, match=message):
        br.BayesLogit("y ~ x", **options).fit({"y": cells, "x": [1, 2, 3]})


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"prior": priors.HalfNormal(scale=1)}, TypeError),
        ({"tau": 1.0}, ValueError),
        ({"group": "g", "tau": 0}, ValueError),
        ({"group": "g", "tau": float("nan")}, ValueError),
        ({"trials": "n", "success": 1}, ValueError),
    ],
)
def test_options_that_cannot_work(options, error):
    with pytest.raises(error):
        br.BayesLogit("y ~ x", **options)


def test_a_covariate_too_small_to_square_is_refused():
    with pytest.raises(br.DataError, match="dose is never above 1e-100"):
        assay().fit(ASSAY.assign(dose=ASSAY["dose"] * 1e-200))


def test_the_grid_is_for_two_parameters():
    formula, data = simulate(30, 2)
    with pytest.raises(ValueError, match="this model has 3"):
        br.BayesLogit(formula).fit(data, method="grid")


@pytest.mark.slow
def test_five_hundred_coefficients():
    """Each level's posterior is the logit of a beta."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"level": [f"L{i:03}" for i in range(500)], "y": rng.integers(4, 17, 500), "n": 20})
    results = br.BayesLogit("y ~ 0 + level", trials="n", prior=priors.Flat()).fit(data)
    a, b = data["y"].to_numpy(), 20 - data["y"].to_numpy()
    sd = np.sqrt(special.polygamma(1, a) + special.polygamma(1, b))
    assert (np.abs(results.params - special.digamma(a) + special.digamma(b)) < 0.07 * sd).all()
    assert results.bse.to_numpy() == pytest.approx(sd, rel=0.06)


@pytest.mark.parametrize(("rows", "size"), [(7, 3), (450, 30), (60_000, 8)])
def test_the_samplers_quick_density_is_the_exact_one(rows, size):
    rng = np.random.default_rng(rows)
    x = (
        rng.normal(size=(rows, size))
        @ (np.ones((size, size)) + 1e-3 * np.eye(size))
        * np.geomspace(1e-20, 1e20, size)
    )
    data = pd.DataFrame(x).add_prefix("x").assign(y=rng.random(rows) < 0.2, known=rng.normal(size=rows))
    formula = "y ~ offset(known) + " + " + ".join(data.columns[:size])
    exact = br.BayesLogit(formula).fit(data, method="laplace")._posterior.density
    quick, scores = Whitened.of(exact), 2 * rng.normal(size=(70, size + 1))
    found = quick.log_density(scores) - np.linalg.slogdet(quick.root)[1]
    expected = exact.log_density(quick.points(scores))
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 + 6e-6 * rows**0.5)


def test_a_rare_level_that_a_sample_of_the_rows_would_separate():
    formula, data = simulate(70_000, 1)
    data = data.assign(rare=data.index < 20, y=data["y"].mask(data.index < 20, data.index == 0).astype(int))
    found = br.BayesLogit(formula + " + rare", prior=priors.Flat()).fit(data, method="laplace")
    expected = smf.logit(formula + " + rare", data).fit(disp=False).params
    assert np.sort(found.params) == pytest.approx(np.sort(expected), rel=1e-6)
