"""HierNormal as it is used: tables of every kind, draws, predictions, approximations and refusals."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import bayesreg as br
from bayesreg import priors
from tests.normal.test_hier_normal import SCHOOLS, nested_rows, raw_rows
from tests.support.dense_normal import assert_five, same

FLAT, UNIT = priors.Flat(), priors.HalfNormal(scale=1)


def assert_same_fit(got, expected):
    assert got.nobs == expected.nobs
    pd.testing.assert_frame_equal(got.summary_frame(), expected.summary_frame(), rtol=1e-8)
    pd.testing.assert_frame_equal(got.groups.summary_frame(), expected.groups.summary_frame(), rtol=1e-8)


def mixed_rows():
    data = raw_rows([40, 1, 3, 25, 2, 7, 60, 2]).sample(frac=1, random_state=0).eval("top = g // 3")
    se = np.r_[0, np.inf, np.inf, np.linspace(0.5, 2, len(data) - 3)]
    return data.assign(se=se, kind=np.where(data["x"] > 0.5, "high", "low"))


BLOCKWISE = {
    "raw": br.HierNormal("y ~ x + z", group="g"),
    "errors": br.HierNormal("y ~ x", se="se", group="g", nested_in=["top"], tau={"top": 1}),
    "rows": br.HierNormal("y", se="se"),
}


@pytest.mark.parametrize("model", BLOCKWISE.values(), ids=BLOCKWISE)
@pytest.mark.usefixtures("exact_rows")
def test_blocks_updates_and_dask_equal_the_whole(model):
    data = mixed_rows()
    whole = model.fit(data)
    chunked = model.fit(
        data.iloc[start:stop] for start, stop in [(0, 0), (0, 1), (1, 50), (50, 50), (50, 140)]
    )
    assert_same_fit(chunked, whole)
    pd.testing.assert_series_equal(chunked.loo().pointwise, whole.loo().pointwise, rtol=1e-7)
    assert_same_fit(model.fit(data.head(90)).update(data.tail(50)), whole)
    dask = pytest.importorskip("dask.dataframe")
    assert_same_fit(model.fit(dask.from_pandas(data, npartitions=4, sort=False)), whole)


def test_terms_that_learn_from_the_rows():
    data = mixed_rows().sort_values("kind", ignore_index=True)
    data.loc[130:, "kind"] = "late"
    model = br.HierNormal("y ~ center(x) + kind", group="g")
    whole = model.fit(data)
    assert_same_fit(model.fit(data.head(100)).update(data.tail(40)), whole)
    with pytest.raises(br.DataError, match="depends on all the rows"):
        model.fit(iter([data.head(100), data.tail(40)]))
    dask = pytest.importorskip("dask.dataframe")
    assert_same_fit(model.fit(dask.from_pandas(data, npartitions=5)), whole)


def test_variances_merge_without_cancellation():
    data, model = raw_rows([30] * 5).sample(frac=1, random_state=1), br.HierNormal("y", group="g")
    moved = data.assign(y=data["y"] + 1e10)
    results = model.fit(moved.iloc[start : start + 7] for start in range(0, 150, 7))
    assert results.params[1:].tolist() == pytest.approx(model.fit(data).params[1:].tolist(), rel=1e-5)


@pytest.mark.usefixtures("exact_rows")
def test_zero_and_infinite_standard_errors():
    data = SCHOOLS.assign(se=[0, np.inf, 16, 11, 9, 11, 10, 18])
    model = br.HierNormal("effect", se="se", group="school", prior=priors.Normal(mean=0, sd=20))
    results, without = model.fit(data), model.fit(data.drop(1))
    assert results.groups.summary_frame().loc["A"].tolist()[:5] == pytest.approx(
        [28, 0, 28, 28, 28], abs=1e-12
    )
    assert_five(results.groups, "B", without.new_group.summary_frame().iloc[0].to_numpy(), 1e-8)
    assert results.log_evidence == pytest.approx(without.log_evidence)
    assert results.nobs == 8
    assert "infinite standard error" in results.summary().as_text()


@pytest.mark.usefixtures("exact_rows")
def test_an_exact_row_within_a_group():
    data = mixed_rows().query("se < 100")
    results = br.HierNormal("y ~ x", se="se", group="g", tau=2, prior=priors.Normal(mean=0, sd=3)).fit(data)
    covariance = np.diag(data["se"] ** 2) + 4 * same(data["g"]) + 9 + 9 * np.outer(data["x"], data["x"])
    assert results.log_evidence == pytest.approx(stats.multivariate_normal.logpdf(data["y"], cov=covariance))


def test_empty_levels_are_new_groups():
    data = nested_rows()
    data["g"] = pd.Categorical(data["g"], [*range(8, -1, -1), 50, 51])
    data["region"] = pd.Categorical(data["region"], list("cbad"))
    results = br.HierNormal("y ~ x", se="se", group="g", nested_in="region", tau=1).fit(data)
    assert results.groups.index.tolist() == [*range(8, -1, -1), 50, 51]
    assert results.groups.bse[50] == pytest.approx(results.new_group.bse.iloc[0])
    assert results.groups.contrast(50, 51).bse.iloc[0] == pytest.approx(2)
    assert results.level("region").bse["d"] ** 2 == pytest.approx(results.new_group.bse.iloc[0] ** 2 - 1)


def test_predictions_share_the_groups_that_their_labels_name():
    results = br.HierNormal("y", se="se", group="g", nested_in=["region"], tau=1).fit(nested_rows())
    new = pd.DataFrame(
        {"g": [0, 0, 70, 70, None, None, 71], "region": ["a", None, "z", "z", "z", None, "z"], "se": 3},
        index=list("pqrstuv"),
    )
    means = results.get_prediction(new)
    assert means.summary_frame()["new_group"].tolist() == [False] * 2 + [True] * 5
    variances = [means.contrast(*pair).bse.iloc[0] ** 2 for pair in ("pq", "rs", "rt", "rv", "tu")]
    assert variances == pytest.approx([0, 0, 2, 2, 4])
    assert results.predictive(new).contrast("p", "q").bse.iloc[0] ** 2 == pytest.approx(18)
    assert results.predict(new.head(0)).empty
    with pytest.raises(br.DataError, match="region"):
        results.predict({"g": [0], "region": ["b"]})


ROUTES = {"closed form": (1, 0.5), "quadrature": (1, UNIT), "importance sampling": (UNIT, UNIT)}


@pytest.mark.parametrize("route", ROUTES)
def test_draws_are_joint_within_and_across_tables(route):
    sigma, tau = ROUTES[route]
    results = br.HierNormal("y ~ x", group="g", nested_in=["district"], sigma=sigma, tau=tau).fit(
        nested_rows()
    )
    results = pickle.loads(pickle.dumps(results))
    assert results.diagnostics.method == route
    new = nested_rows().head(3).assign(g=[70, 70, 71], district=[1, 1, 9])
    for table in (results, results.groups, results.level("district"), results.predictive(new)):
        draws, sd = table.sample(20_000, rng=1), table.bse.to_numpy()
        assert (draws.mean() - table.params).to_numpy() / sd == pytest.approx(0, abs=0.035)
        assert (draws.cov() - table.cov_params()).to_numpy() / np.outer(sd, sd) == pytest.approx(0, abs=0.07)
    # Group 5 is alone in district 2, so the two differ by no more than that group's own effect.
    gap = results.groups.sample(5_000, rng=2)[5] - results.level("district").sample(5_000, rng=2)[2]
    own = 0.5 if route == "closed form" else results.sample(5_000, rng=2)["tau[g]"]
    assert np.std(gap / own) < 1.1


def test_the_log_likelihood_of_a_unit_is_that_of_all_its_rows():
    data = mixed_rows().query("0 < se < 100")
    results = br.HierNormal("y ~ x + z", se="se", group="g").fit(data)
    draws, rows = results.sample(3, rng=5), data[data["g"] == 0]
    got = results.outcomes().log_likelihood(
        results.outcomes().draw(3, np.random.default_rng(5)), np.array([0, 1])
    )[0]
    for value, (intercept, x, z, tau) in zip(got, draws.to_numpy(), strict=True):
        mean, covariance = intercept + x * rows["x"] + z * rows["z"], np.diag(rows["se"] ** 2) + tau**2
        assert value == pytest.approx(stats.multivariate_normal.logpdf(rows["y"], mean, covariance))


@pytest.mark.parametrize("use_prior", [False, True])
def test_normal_approximation(use_prior):
    data, slope = raw_rows([4, 2, 6, 3, 5, 4, 1]), priors.StudentT(df=4, mean=1, scale=0.3)
    model = br.HierNormal("y ~ x", group="g", tau=UNIT, prior={"x": slope})

    def cost(theta):
        intercept, x, tau, sigma = theta
        covariance = sigma**2 * np.eye(len(data)) + tau**2 * same(data["g"])
        log_prior = stats.t.logpdf(x, 4, 1, 0.3) - tau**2 / 2 - np.log(sigma)
        return (
            -stats.multivariate_normal.logpdf(data["y"], intercept + x * data["x"], covariance)
            - use_prior * log_prior
        )

    mode, steps = optimize.minimize(cost, [1, 0.5, 1, 1]).x, 1e-3 * np.eye(4)
    hessian = [
        [sum(s * t * cost(mode + s * a + t * b) for s in (1, -1) for t in (1, -1)) / 4e-6 for a in steps]
        for b in steps
    ]
    normal = model.fit(data).normal_approximation(use_prior)
    assert normal.params.to_numpy() == pytest.approx(mode, abs=1e-4)
    assert normal.cov_params().to_numpy() == pytest.approx(np.linalg.inv(hessian), abs=1e-4)


def test_normal_approximation_at_no_spread():
    normal = br.HierNormal("effect", se="se").fit(SCHOOLS).normal_approximation(use_prior=False)
    weight = SCHOOLS["se"] ** -2.0
    mu = np.average(SCHOOLS["effect"], weights=weight)
    curvature = (weight - weight**2 * (SCHOOLS["effect"] - mu) ** 2).sum()
    assert normal.params.tolist() == pytest.approx([mu, 0])
    assert normal.bse.tolist() == pytest.approx([weight.sum() ** -0.5, curvature**-0.5], rel=1e-4)


def test_prior_only_adds_the_variances():
    prior = priors.Normal(mean=5, sd=2)
    model = br.HierNormal("y ~ x", group="g", nested_in=["r"], sigma=3, tau={"g": 1, "r": 4}, prior=prior)
    results = model.prior_only()
    assert results.new_group.summary_frame().iloc[0, :2].tolist() == pytest.approx([5, 21**0.5])
    assert results.predictive({"x": [2.0]}).summary_frame().iloc[0, :2].tolist() == pytest.approx(
        [15, 46**0.5]
    )
    learnt = br.HierNormal("effect", se="se", tau=priors.HalfNormal(scale=3), prior=prior)
    assert learnt.prior_only().new_group.bse.iloc[0] == pytest.approx(13**0.5, rel=1e-5)
    assert learnt.prior_only().log_evidence == pytest.approx(0, abs=1e-5)
    assert "tau" in learnt.prior_only().summary().as_text()
    assert_same_fit(learnt.prior_only().update(SCHOOLS), learnt.fit(SCHOOLS))
    with pytest.raises(br.ImproperError, match="mu, tau"):
        br.HierNormal("y", se="se").prior_only()


@pytest.mark.parametrize(("studies", "means", "sds"), [(3, False, False), (4, True, False), (5, True, True)])
def test_moments_exist_as_the_tail_allows(studies, means, sds):
    """Under a flat prior the density of tau falls off as tau^(1 - studies)."""
    results = br.HierNormal("effect", se="se", tau=FLAT).fit(SCHOOLS.head(studies))
    for table in (results, results.new_group):
        assert (np.isfinite(table.params) == means).all()
        assert (np.isfinite(table.bse) == sds).all()
        assert np.isfinite(table.conf_int().to_numpy()).all()
    assert np.isfinite(results.groups.bse).all()


def test_moments_that_do_not_exist_when_sampling():
    results = br.HierNormal("y ~ x", group="g", nested_in=["region"], tau={"region": FLAT}).fit(nested_rows())
    assert results.diagnostics.method == "importance sampling"
    assert np.isfinite(results.bse).to_dict() == {
        "Intercept": False,
        "x": True,
        "tau[g]": True,
        "tau[region]": False,
        "sigma": True,
    }
    assert np.isfinite(results.groups.bse).all()


def test_i_squared_and_the_new_study():
    results = br.HierNormal("effect", se="se", tau=FLAT).fit(SCHOOLS)
    weight = SCHOOLS["se"] ** -2.0
    typical, tau = 7 * weight.sum() / (weight.sum() ** 2 - (weight**2).sum()), results.quantile(0.5)["tau"]
    text = results.summary().as_text()
    assert f"I-squared: {tau**2 / (tau**2 + typical):.1%}" in text
    assert "[{:.2f}, {:.2f}]".format(*results.new_group.conf_int().iloc[0]) in text


def test_the_summary_says_when_the_default_prior_drives_tau():
    def notes(data):
        return " ".join(br.HierNormal("effect", se="se").fit(data).summary().remarks["Notes"])

    assert "pulls against the data for tau" in notes(SCHOOLS.head(2))
    assert "pulls against" not in notes(pd.concat([SCHOOLS] * 5))


def test_sensitivity_moves_the_prior_that_is_meant():
    results = br.HierNormal("effect", se="se").fit(SCHOOLS)
    tight, centred = priors.HalfNormal(scale=1), priors.Normal(mean=0, sd=1)
    assert results.model.with_prior(tight) == br.HierNormal("effect", se="se", tau=tight)
    assert results.model.with_prior(centred) == br.HierNormal("effect", se="se", prior=centred)
    assert results.widened(1.0).fit(SCHOOLS).params.tolist() == pytest.approx(results.params.tolist())
    assert results.widened(3.0).fit(SCHOOLS).params["tau"] > results.params["tau"]


@pytest.mark.parametrize(
    ("model", "data", "cause"),
    [
        (br.HierNormal("effect", se="se", tau=FLAT), SCHOOLS.head(2), "tau grows.*2 groups.*HalfNormal"),
        (br.HierNormal("y ~ x + z", group="g", tau=FLAT), raw_rows([4] * 3), "tau grows"),
        (br.HierNormal("effect"), SCHOOLS, "no group has two rows.*se="),
        (br.HierNormal("y", group="g"), {"y": [0.1, 0.1, 0.1, 0.7, 0.7], "g": list("aaabb")}, "no spread"),
        (br.HierNormal("y ~ x", group="g"), raw_rows([4] * 3).eval("y = 0.3 * x + z"), "no spread"),
        (br.HierNormal("y", se="se"), {"y": [0.1, 0.1, 2], "se": [0, 0, 1]}, "agree exactly"),
        (br.HierNormal("y", se="se"), {"y": [0.1] * 2 + [2] * 40, "se": [0] * 2 + [1] * 40}, "agree exactly"),
        (br.HierNormal("y ~ x + w", group="g"), raw_rows([4] * 40).eval("w = 3 * x + 1"), "determine w"),
        (br.HierNormal("y", se="se", tau=1), {"y": [1.0], "se": [np.inf]}, "finite standard error"),
        (br.HierNormal("y"), {"y": [1.0, 1.0]}, "scaled by the data"),
        (br.HierNormal("y", group="g", nested_in="region", tau=FLAT), nested_rows().query("g < 8"), "region"),
    ],
)
def test_improper_posteriors_are_refused(model, data, cause):
    with pytest.raises(br.ImproperError, match=cause):
        model.fit(data)


def test_no_evidence_under_improper_priors():
    with pytest.raises(br.ImproperError, match="mu, sigma"):
        _ = br.HierNormal("y", group="g").fit(raw_rows([3] * 4)).log_evidence


@pytest.mark.parametrize(
    ("options", "data", "cause"),
    [
        ({"group": "g"}, {"y": [1, 2], "se": 0, "g": "a"}, "'se' is 0 in 2 rows of group 'a'"),
        ({"tau": 0}, {"y": [1, 2], "se": [0, 1]}, "'se' is 0"),
        (
            {"group": "g", "nested_in": "r"},
            {"y": [1, 2], "se": 1, "g": "a", "r": [1, 2]},
            "not nested in 'r'",
        ),
        ({"group": "g"}, {"y": [1, 2], "se": 1, "g": ["a", "A"]}, "differ only in case"),
    ],
)
def test_impossible_tables_are_refused(options, data, cause):
    with pytest.raises(br.DataError, match=cause):
        br.HierNormal("y", se="se", **options).fit(data)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"se": "se", "variance": 1}, "not both"),
        ({"se": "se", "sigma": 1}, "do not take it"),
        ({"se": -1}, "positive"),
        ({"se": [1, 2]}, "name a column"),
        ({"sigma": 0}, "positive"),
        ({"tau": "1"}, "number, or a prior"),
        ({"tau": priors.Uniform(lower=-2, upper=0)}, "no positive value"),
        ({"group": "school", "tau": {"scool": 1}}, "Did you mean 'school'"),
        ({"prior": UNIT}, "Flat, Normal or StudentT"),
        ({"se": "se", "prior": {"mus": FLAT}}, "Did you mean 'mu'"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        br.HierNormal("effect", **options).fit(SCHOOLS)


CELLS = st.sampled_from([0.0, 1.0, -2.5, 0.1, 7.0, 1e6])
ROWS = st.tuples(CELLS, CELLS, st.sampled_from([0.0, 1e-6, 0.5, 1.0, 1e5, np.inf]), st.integers(0, 3))


@settings(max_examples=40)
@given(st.lists(ROWS, max_size=7), st.sampled_from(["y", "y ~ x"]), st.booleans(), st.booleans())
def test_any_small_table_gives_an_answer_or_a_reason(rows, formula, errors, grouped):
    model = br.HierNormal(formula, se="se" if errors else None, group="g" if grouped else None)
    warnings.simplefilter("ignore", br.DataWarning)
    try:
        results = model.fit(pd.DataFrame(rows, columns=["y", "x", "se", "g"]))
    except br.DataError, br.ImproperError:
        return
    for table in (results, results.groups, results.new_group):
        bounds = table.summary_frame()[["mean", "sd", "lower", "median", "upper"]].to_numpy()
        # With an unknown sigma and few rows to spare, the posterior is a t whose moments need not exist.
        has_moments = errors or len(rows) > len({row[3] for row in rows}) + 3
        assert np.isfinite(bounds if has_moments else bounds[:, 2:]).all()
        assert (np.diff(bounds[:, 2:]) >= 0).all()
    assert "tau" in results.summary().as_text()


def test_levels_too_large_to_keep_give_the_same_answers(monkeypatch):
    model = br.HierNormal("y ~ x", se="se", group="g", nested_in=["district", "region"], tau={"g": 1})
    kept = model.fit(nested_rows())
    expected = kept.groups.summary_frame(), kept.groups.sample(50, rng=0)
    monkeypatch.setattr("bayesreg.normal.hierarchy.model._MOST_KEPT", 0)
    groups = model.fit(nested_rows()).groups
    pd.testing.assert_frame_equal(groups.summary_frame(), expected[0], rtol=1e-9)
    pd.testing.assert_frame_equal(groups.sample(50, rng=0), expected[1], rtol=1e-9)


def test_known_sds_compile_nothing():
    script = """
import numba, numpy as np, bayesreg as br
numba.core.dispatcher.Dispatcher.compile = None
row = np.arange(5000)
data = {"y": np.sin(row), "x": np.cos(row), "se": 1 + row / 1e3, "g": row // 5}
results = br.HierNormal("y ~ x", se="se", group="g", tau=1).fit(data)
print(results.summary(), results.groups.summary_frame())
"""
    assert "I-squared" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_rows_that_contradict_their_errors_are_refused():
    data = {"y": [0, 1e9, 2, 3], "study": list("aabc")}
    with pytest.raises(br.DataError, match="known error"):
        br.HierNormal("y", se=1, group="study").fit(data)
    with pytest.raises(br.DataError, match="known error"):
        br.HierNormal("y", sigma=1, group="study").fit(data)


def test_a_redundant_moderator_under_a_proper_prior_leaves_q_as_it_was():
    data = br.datasets.eight_schools().assign(x=np.sin(np.arange(8))).eval("twice = 2.3 * x")
    model = br.HierNormal("effect ~ x + twice", se="se", prior=br.priors.Normal(mean=0, sd=20))
    design = np.column_stack([np.ones(8), data["x"]]) / data[["se"]].to_numpy()
    (q,) = np.linalg.lstsq(design, data["effect"] / data["se"])[1]
    assert model.fit(data).heterogeneity()[["Q", "df"]].tolist() == pytest.approx([q, 6])


def test_there_is_no_check_of_rows_that_all_have_no_weight():
    model = br.HierNormal("y", se="se", tau=1, prior=br.priors.Normal(mean=0, sd=1))
    with pytest.raises(br.ImproperError, match="finite standard error"):
        model.fit({"y": [1.0, 2.0], "se": [np.inf, np.inf]}).check()


def test_draws_of_many_coefficients_follow_the_exact_posterior_and_their_own_sds():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"g": np.arange(96) // 12, "c": np.tile(list("abcdefghijkl"), 8)})
    data["y"] = rng.normal(size=8)[data["g"]] + rng.normal(size=96)
    results = br.HierNormal("y ~ c", group="g").fit(data)
    draws = results.sample(40_000, rng=0)
    for level in (0.05, 0.5, 0.95):
        assert (draws < results.quantile(level)).mean().to_numpy() == pytest.approx(level, abs=0.01)
    # The design is balanced, so given the sds the intercept has this variance.
    scores = (draws.iloc[:, 0] - results.params.iloc[0]) / np.sqrt(
        (draws["tau"] ** 2 + draws["sigma"] ** 2) / 8
    )
    wide = draws["tau"] > draws["tau"].quantile(0.75)
    assert [scores[wide].std(), scores[~wide].std()] == pytest.approx([1, 1], abs=0.025)
