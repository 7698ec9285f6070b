"""EmpiricalBayesNormal through its public interface, against dense algebra and brute force."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesreg as br
from bayesreg import EmpiricalBayesNormal, priors

approx = pytest.approx
FLEXIBLE = ["point-normal", "scale-mixture", "npmle"]
KINDS = [{}, {"adjust": False}, *({"prior": prior} for prior in FLEXIBLE)]
every_kind = pytest.mark.parametrize("options", KINDS, ids=["default", "plug-in", *FLEXIBLE])


def simulated(size, seed=0):
    rng = np.random.default_rng(seed)
    se, theta = rng.uniform(0.5, 1.5, size), rng.normal(0, 3, size) * (rng.random(size) < 0.5)
    return pd.DataFrame({"y": rng.normal(theta, se), "se": se, "x": rng.normal(size=size), "theta": theta})


def dense(y, design, covariance):
    """Return the GLS coefficients, their covariance, and the ordinary and restricted log likelihoods."""
    precision = np.linalg.inv(covariance)
    spread = np.linalg.inv(design.T @ precision @ design)
    best = spread @ design.T @ precision @ y
    ordinary = stats.multivariate_normal.logpdf(y, design @ best, covariance)
    return best, spread, ordinary, ordinary + np.linalg.slogdet(spread)[1] / 2


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize("rows_per_group", [1, 3])
def test_estimates_and_plug_in_against_dense_algebra(method, rows_per_group):
    data = simulated(45).assign(g=np.arange(45) // rows_per_group)
    y, design = data["y"].to_numpy(), np.column_stack([np.ones(45), data["x"]])
    member = pd.get_dummies(data["g"]).to_numpy(float)

    def at(tau):
        return dense(y, design, np.diag(data["se"] ** 2) + tau**2 * member @ member.T)

    which = 3 if method == "reml" else 2
    tau = optimize.minimize_scalar(lambda t: -at(t)[which], bounds=(0, 9), options={"xatol": 1e-9}).x
    best, spread, llf, _ = at(tau)
    results = EmpiricalBayesNormal("y ~ x", se="se", group="g", adjust=False).fit(data, method=method)
    assert_allclose(results.params, [*best, tau], rtol=1e-6)
    assert_allclose(results.cov_params().iloc[:2, :2], spread, rtol=1e-5)
    assert results.llf == approx(llf, abs=1e-6)
    assert (results.fitted_prior.mean, results.fitted_prior.sd) == approx((0, tau))
    precision = 1 / tau**2 + member.T @ data["se"] ** -2
    effects = member.T @ ((y - design @ best) / data["se"] ** 2) / precision
    assert_allclose(results.groups.params, member.T @ design @ best / rows_per_group + effects, atol=1e-6)
    loadings = (
        member.T @ design / rows_per_group
        - (member.T / data["se"].to_numpy() ** 2) @ design / precision[:, None]
    )
    variance = 1 / precision + np.diag(loadings @ spread @ loadings.T)  # Henderson's error of the BLUP
    assert_allclose(results.groups.bse**2, variance, rtol=1e-5)
    centre = design.mean(axis=0)
    assert results.new_group.bse.iloc[0] ** 2 == approx(tau**2 + centre @ spread @ centre, rel=1e-5)
    known = EmpiricalBayesNormal("y ~ x", se="se", group="g", tau=tau, adjust=False).fit(data)
    assert_allclose(known.groups.params, results.groups.params, atol=1e-6)
    assert_allclose(known.groups.bse, precision**-0.5, rtol=1e-6)
    assert_allclose(known.new_group.bse, results.new_group.bse, rtol=1e-5)
    adjusted = EmpiricalBayesNormal("y ~ x", se="se", group="g").fit(data, method=method)
    assert_allclose(adjusted.params, results.params)


def test_the_higher_of_two_peaks_is_found():
    data = pd.DataFrame({"y": [0.0, 0.1, -0.1, 0.05, 40, -40], "se": [0.02] * 4 + [7] * 2})
    taus = np.geomspace(1e-3, 100, 400)
    heights = np.array([dense(data["y"], np.ones((6, 1)), np.diag(data["se"] ** 2 + t**2))[2] for t in taus])
    assert np.sum((heights[1:-1] > heights[:-2]) & (heights[1:-1] > heights[2:])) == 2
    assert EmpiricalBayesNormal("y", se="se").fit(data, method="ml").llf >= heights.max()


def test_default_intervals_average_over_a_flat_prior_and_do_not_collapse():
    schools = br.datasets.eight_schools()
    y, variance = schools["effect"].to_numpy(float), schools["se"].to_numpy(float) ** 2
    tau = (np.arange(40_000)[:, None] + 0.5) / 40
    weight = 1 / (variance + tau**2)
    precision = weight.sum(1)
    mu = weight @ y / precision
    mass = special.softmax(
        (np.log(weight) - weight * (y - mu[:, None]) ** 2).sum(1) / 2 - np.log(precision) / 2
    )
    kept = variance[0] * weight[:, 0]
    school = stats.norm(y[0] + kept * (mu - y[0]), np.sqrt(variance[0] * (1 - kept) + kept**2 / precision))

    results = EmpiricalBayesNormal("effect", se="se").fit(schools)
    assert results.params.tolist() == [approx(np.average(y, weights=1 / variance)), 0]
    bounds = results.groups.conf_int().iloc[0]
    assert [mass @ school.cdf(bound) for bound in bounds] == approx([0.025, 0.975], abs=1e-5)
    assert results.groups.lfsr.iloc[0] == approx(mass @ school.cdf(0), abs=1e-5)
    with pytest.warns(br.AccuracyWarning, match="estimated as 0"):
        plug_in = EmpiricalBayesNormal("effect", se="se", adjust=False).fit(schools)
    assert_allclose([*plug_in.groups.bse, *plug_in.new_group.bse], np.sum(1 / variance) ** -0.5)
    assert plug_in.conf_int().loc["tau", "upper"] > 10


def test_one_to_three_units():
    data, default = simulated(3, seed=3), EmpiricalBayesNormal("y", se="se")
    for size in (1, 2):
        with pytest.raises(br.ImproperError, match="Give tau a number"):
            default.fit(data.head(size))
    with pytest.raises(br.ImproperError, match="Give tau a number"):
        EmpiricalBayesNormal("y", se="se", adjust=False).fit(data.head(1))
    assert np.isfinite(default.fit(data).groups.summary_frame()).all(axis=None)
    alone = EmpiricalBayesNormal("y", se="se", tau=2).fit(data.head(1)).groups
    assert (alone.params.iloc[0], alone.bse.iloc[0]) == approx((data["y"][0], data["se"][0]))


def components(prior, y, se):
    """Return each row's joint densities with, and posterior means and variances under, the components."""
    y, variance, (means, sds) = np.c_[y], np.c_[se] ** 2, np.array([prior.means, prior.sds])
    trust = sds**2 / (sds**2 + variance)
    joint = prior.weights * stats.norm.pdf(y, means, np.sqrt(variance + sds**2))
    return joint, means + trust * (y - means), trust * variance


@pytest.mark.parametrize("prior", FLEXIBLE)
def test_flexible_tables_follow_from_the_fitted_prior(prior):
    data = simulated(300)
    results = EmpiricalBayesNormal("y", se="se", prior=prior).fit(data)
    joint, means, variances = components(results.fitted_prior, data["y"], data["se"])
    weights = joint / joint.sum(1, keepdims=True)
    mean = (weights * means).sum(1)
    assert results.llf == approx(np.log(joint.sum(1)).sum())
    assert_allclose(results.groups.params, mean, atol=1e-10)
    assert_allclose(results.groups.bse**2, (weights * (variances + means**2)).sum(1) - mean**2, atol=1e-10)
    with np.errstate(all="ignore"):
        tails = [np.nan_to_num(special.ndtr(sign * means / np.sqrt(variances)), nan=1) for sign in (1, -1)]
    assert_allclose(results.groups.lfsr, (weights * tails).sum(2).min(0), atol=1e-12)
    population = results.fitted_prior.to_scipy()
    assert results.params["tau"] == approx(population.std())
    assert results.new_group.bse.iloc[0] == approx(np.hypot(population.std(), results.bse.get("mu", 0)))

    again = EmpiricalBayesNormal("y", se="se", prior=results.fitted_prior)
    assert again.fit(data).log_evidence == approx(results.llf)
    assert again.prior_only().new_group.bse.iloc[0] == approx(population.std())


def test_wald_errors_of_the_flexible_priors_match_the_spread_of_estimates():
    for prior in ("point-normal", "npmle"):
        fits = [
            EmpiricalBayesNormal("y", se="se", prior=prior).fit(simulated(400, seed)) for seed in range(60)
        ]
        spread = np.std([fit.params for fit in fits], axis=0, ddof=1)
        assert_allclose(np.mean([fit.bse for fit in fits], axis=0), spread, rtol=0.3)


@pytest.mark.parametrize("prior", FLEXIBLE)
def test_discoveries_by_false_sign_rate_keep_their_rate(prior):
    data = simulated(20_000)
    groups = EmpiricalBayesNormal("y", se="se", prior=prior).fit(data).groups
    flags = groups.discoveries(0, side="either", fdr=0.05)
    assert groups.lfsr[flags].mean() == approx(0.05, abs=1e-3)
    assert (np.sign(groups.params) != np.sign(data["theta"]))[flags].mean() == approx(0.05, abs=0.015)


@pytest.mark.usefixtures("no_spread")
@pytest.mark.parametrize("prior", FLEXIBLE)
@pytest.mark.parametrize(("size", "variety"), [(40, 0.7), (1500, 0)])
def test_pure_noise_seldom_has_a_discovery(prior, size, variety):
    """Under the global null, the false discovery rate is the chance of any discovery."""
    rng, model, found = np.random.default_rng(0), EmpiricalBayesNormal("y", se="se", prior=prior), 0
    for se in rng.lognormal(0, variety, (40, size)):
        found += model.fit({"y": rng.normal(0, se), "se": se}).groups.discoveries(0, side="either").any()
    assert found <= stats.binom.ppf(0.95, 40, 0.05)


@pytest.mark.usefixtures("no_spread")
@pytest.mark.parametrize("prior", FLEXIBLE)
def test_a_spread_of_zero_is_still_uncertain(prior):
    results = EmpiricalBayesNormal("y", se=1, prior=prior).fit({"y": np.linspace(-1, 1, 50)})
    assert results.params["tau"] == 0
    assert (np.diff(results.conf_int()) > 0.3).all()


def test_rows_of_one_group_under_a_given_prior():
    data = simulated(12).assign(g=np.arange(12) // 3)
    results = EmpiricalBayesNormal("y", se="se", group="g", prior=priors.Normal(mean=1, sd=2)).fit(data)
    covariance = np.diag(data["se"] ** 2) + 4 * np.kron(np.eye(4), np.ones((3, 3)))
    assert results.llf == approx(stats.multivariate_normal.logpdf(data["y"], np.ones(12), covariance))
    assert results.loo().elpd == approx(results.llf)


def test_the_npmle_takes_covariates_and_every_prior_an_offset():
    rng, data = np.random.default_rng(2), simulated(600)
    effect = rng.choice([-3.0, 3.0], 600)
    data["y"] = rng.normal(10 + 2 * data["x"] + effect, data["se"])
    errors = {
        prior: EmpiricalBayesNormal("y ~ x", se="se", prior=prior).fit(data).groups.params
        - (10 + 2 * data["x"] + effect)
        for prior in ("normal", "npmle")
    }
    assert errors["npmle"].std() < 0.7 * errors["normal"].std()

    data = simulated(200)
    plain = EmpiricalBayesNormal("y", se="se", prior="point-normal").fit(data)
    model = EmpiricalBayesNormal("y ~ offset(x)", se="se", prior="point-normal")
    moved = model.fit(data.assign(y=data["y"] + data["x"]))
    assert_allclose(moved.groups.params - data["x"], plain.groups.params, atol=1e-8)
    with pytest.raises(ValueError, match="centred at 0"):
        EmpiricalBayesNormal("y ~ x", se="se", prior="point-normal").fit(data)


@every_kind
def test_predictions(options):
    data = simulated(80).assign(g=lambda d: d.index.astype(str))
    results = EmpiricalBayesNormal("y", se="se", group="g", **options).fit(data)
    new = pd.DataFrame({"g": ["7", "unseen", "7"], "se": [2.0, 1.0, 0.5]}, index=[5, 5, 1])
    expected = pd.concat([results.groups.summary_frame().loc[["7"]], results.new_group.summary_frame()])
    table, outcomes = results.get_prediction(new), results.predictive(new)
    assert_allclose(table.summary_frame().iloc[:, :5], expected.iloc[[0, 1, 0], :5], atol=1e-3)
    assert table.summary_frame()["new_group"].tolist() == [False, True, False]
    assert_allclose(outcomes.bse**2, table.bse**2 + new["se"].to_numpy() ** 2, rtol=1e-4)
    assert_allclose(*table.sample(50, rng=0).to_numpy().T[[0, 2]])
    covariance = np.cov(outcomes.sample(40_000, rng=0).to_numpy().T)
    assert_allclose(np.diag(covariance), outcomes.bse**2, rtol=0.05)
    assert covariance[0, 2] == approx(table.bse.iloc[0] ** 2, abs=0.04)


@every_kind
def test_any_unit_and_any_blocks(options):
    dd = pytest.importorskip("dask.dataframe")
    data = simulated(120).assign(g=np.arange(120) % 70)
    model = EmpiricalBayesNormal("y", se="se", group="g", **options)
    expected = model.fit(data).groups.summary_frame().iloc[:, :5]
    fits = [
        model.fit(iter([data.iloc[:1], data.iloc[1:1], data.iloc[1:]])),
        model.fit(dd.from_pandas(data, npartitions=4)),
        pickle.loads(pickle.dumps(model.fit(data.iloc[:50]))).update(data.iloc[50:]),
    ]
    for fit in fits:
        assert_allclose(fit.groups.summary_frame().iloc[:, :5], expected, atol=1e-8)
    for unit in (1e-30, 1e30):
        scaled = model.fit(data.assign(y=data["y"] * unit, se=data["se"] * unit))
        assert_allclose(scaled.groups.summary_frame().iloc[:, :5] / unit, expected, atol=1e-5)


@every_kind
def test_zero_and_infinite_errors(options):
    data, model = simulated(60), EmpiricalBayesNormal("y", se="se", **options)
    data.loc[[0, 1], "se"] = 0, np.inf
    with pytest.warns(br.DataWarning, match=r"'se' is 0 at the label\(s\) 0,"):
        results, without = model.fit(data), model.fit(data.drop(1))
    frame = results.groups.summary_frame().iloc[:, :5]
    assert frame.loc[0].tolist() == approx([data["y"][0], 0] + [data["y"][0]] * 3)
    assert_allclose(frame.loc[1], results.new_group.summary_frame().iloc[0], atol=1e-3)
    assert results.llf == approx(without.llf)
    assert "exact" in results.summary().as_text()


@pytest.mark.parametrize("size", [14, 70])
@pytest.mark.parametrize("options", KINDS[1:], ids=["plug-in", *FLEXIBLE])
def test_leave_one_out_against_refits(options, size):
    data, model = simulated(size, seed=5), EmpiricalBayesNormal("y", se="se", **options)
    others = [
        EmpiricalBayesNormal("y", se="se", prior=model.fit(data.drop(i)).fitted_prior) for i in data.index
    ]
    refits = [given.fit(data.loc[[i]]).llf for i, given in enumerate(others)]
    assert_allclose(model.fit(data).loo().pointwise, refits, atol=1e-6 if size < 50 else 0.1)


def test_default_leave_one_out_against_a_refit():
    data, model = simulated(9), EmpiricalBayesNormal("y", se="se")
    density = model.fit(data.drop(4)).predictive(data.loc[[4]]).pdf(data["y"][4]).iloc[0]
    assert model.fit(data).loo().pointwise[4] == approx(np.log(density), abs=1e-4)


@every_kind
def test_checks_sensitivity_and_export(options):
    data = simulated(100)
    results = EmpiricalBayesNormal("y", se="se", **options).fit(data)
    assert "dispersion" not in results.check().failed
    other = EmpiricalBayesNormal("y", se="se", prior="npmle").fit(data)
    both = results.sensitivity(lambda r: r.groups, free="npmle")
    assert_allclose(both.xs("free", level="prior")["mean"], other.groups.params)
    spreads = results.sensitivity(lambda r: r.new_group)["sd"].droplevel(0)
    assert spreads["stronger"] < spreads["fitted"] < spreads["weaker"]
    assert results.normal_approximation().params.tolist() == approx(results.params.tolist())
    with pytest.raises(br.ImproperError, match="llf"):
        br.bayes_factor(results, other)
    pytest.importorskip("xarray")
    log_likelihood = results.to_datatree(draws=50, rng=0)["log_likelihood"]["y"].sum("unit")
    assert float(log_likelihood.mean()) == approx(results.llf, abs=2)


def test_the_funnel_of_a_flexible_prior_has_its_predictive_limits():
    axes = pytest.importorskip("matplotlib.figure").Figure().add_subplot()
    results = EmpiricalBayesNormal("y", se="se", prior="point-normal").fit(simulated(50))
    results.plot("funnel", ax=axes)
    limit = results.predictive(pd.DataFrame({"se": [simulated(50)["se"].min()]}, index=["new"])).quantile(
        0.975
    )
    upper = [line for line in axes.lines if line.get_gid() == "95%, allowing for spread"][1]
    assert np.isclose(upper.get_xdata(), limit.iloc[0]).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "se or variance"),
        ({"se": 1, "prior": "point_normal"}, "Did you mean 'point-normal'"),
        ({"se": 1, "prior": "npmle", "tau": 1}, "no other prior"),
        ({"se": 1, "tau": -1}, "0 or more"),
        ({"se": 1, "tau": priors.HalfNormal(scale=1)}, "HierNormal"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        EmpiricalBayesNormal("y", **options)


@every_kind
@given(
    st.lists(
        st.tuples(
            st.sampled_from([0.0, 1.0, -2.5, 1e9]) | st.floats(-30, 30),
            st.sampled_from([0.0, 1e-6, 1.0, 1e6, np.inf]) | st.floats(0.1, 10),
        ),
        min_size=1,
        max_size=9,
    )
)
def test_any_table_gives_an_answer_or_a_clear_error(options, rows):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(no width|estimated as 0)", br.AccuracyWarning)
        warnings.filterwarnings("ignore", ".*taken as exact", br.DataWarning)
        try:
            results = EmpiricalBayesNormal("y", se="se", **options).fit(
                pd.DataFrame(rows, columns=["y", "se"])
            )
        except br.DataError, br.ImproperError:
            return
    bounds = results.groups.summary_frame()[["lower", "median", "upper"]].to_numpy()
    assert np.isfinite([results.llf, *results.params, *bounds.flat, *results.groups.lfsr]).all()
    assert (np.diff(bounds) >= 0).all()
    assert not results.conf_int().isna().any(axis=None)


def test_no_rows_by_components_matrix_is_held():
    data, model = simulated(100_000), EmpiricalBayesNormal("y", se="se", prior="npmle")
    assert len(model.fit(data.head(50)).groups.lfsr) == len(model.fit(data.head(50)).groups.params)  # compile
    tracemalloc.start()
    groups = model.fit(data).groups
    assert groups.params.corr(data["theta"]) > 0.9
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * len(data)


@pytest.mark.parametrize(("count", "tau", "most"), [(8, 1, 0.85), (100, 0.5, 0.5)])
def test_default_intervals_are_shorter_than_the_raw_ones(count, tau, most):
    rng, model = np.random.default_rng(0), EmpiricalBayesNormal("y", se=1)
    fits = [model.fit({"y": rng.normal(0, np.hypot(1, tau), count)}) for _ in range(30)]
    assert np.mean([np.diff(fit.groups.conf_int()) for fit in fits]) < most * 3.92
