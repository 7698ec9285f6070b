"""Heterogeneity, tests of moderators and weights, against metafor's rma and confint and dense algebra."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx  # noqa: PT013
from scipy import stats

import bayesreg as br


@pytest.fixture
def bcg():
    """The 13 trials of BCG vaccine in Colditz et al. (1994), as metafor has them."""
    trials = br.effect_sizes.log_risk_ratio(
        [4, 6, 3, 62, 33, 180, 8, 505, 29, 17, 186, 5, 27],
        [123, 306, 231, 13598, 5069, 1541, 2545, 88391, 7499, 1716, 50634, 2498, 16913],
        [11, 29, 11, 248, 47, 372, 10, 499, 45, 65, 141, 3, 29],
        [139, 303, 220, 12867, 5808, 1451, 629, 88391, 7277, 1665, 27338, 2341, 17854],
    )
    return trials.assign(
        latitude=[44, 55, 42, 52, 13, 44, 19, 13, 27, 42, 18, 33, 33],
        year=[1948, 1949, 1960, 1977, 1973, 1953, 1973, 1980, 1968, 1961, 1974, 1969, 1976],
        allocation=list("rrrraarrrssss"),
    )


@pytest.mark.parametrize("adjust", [True, False])
@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("effect", [152.2330, 12, 1.996765e-26, 0.922214, 0.819177, 0.976781, 0.559681, 0.345970, 1.054270]),
        (
            "effect ~ latitude + year",
            [28.32514, 10, 0.001600974, 0.719778, 0.335619, 0.956782, 0.332847, 0.147609, 0.977176],
        ),
        (
            "effect ~ allocation",
            [132.3676, 10, 1.535213e-23, 0.887709, 0.731079, 0.963139, 0.601251, 0.352584, 1.093082],
        ),
    ],
)
def test_heterogeneity_is_metafors(bcg, formula, expected, adjust):
    results = br.EmpiricalBayesNormal(formula, se="se", adjust=adjust).fit(bcg)
    assert_allclose(results.heterogeneity(), expected, rtol=1e-3)  # metafor's roots are no closer
    if not adjust:
        assert_allclose(results.conf_int().loc["tau"], expected[-2:], rtol=1e-3)


@pytest.mark.parametrize(
    ("formula", "method", "expected"),
    [
        ("effect ~ latitude + year", "reml", [12.20425, 2, 0.002238106]),
        ("effect ~ allocation", "ml", [2.000051, 2, 0.3678701]),
        ("effect ~ 0 + allocation", "reml", [15.98415, 3, 0.001142499]),
    ],
)
def test_moderators_are_tested_as_by_metafor(bcg, formula, method, expected):
    tests = br.EmpiricalBayesNormal(formula, se="se").fit(bcg, method=method).moderator_tests()
    assert_allclose(tests.iloc[0, :3], expected, rtol=1e-3)


def test_knapp_and_hartungs_test_is_that_of_weighted_least_squares(bcg):
    from statsmodels.formula.api import wls

    results = br.EmpiricalBayesNormal("effect ~ latitude + year", se="se").fit(bcg)
    line = wls(
        "effect ~ latitude + year", bcg, weights=1 / (bcg["se"] ** 2 + results.params["tau"] ** 2)
    ).fit()
    tests = results.moderator_tests()
    assert tests.index.tolist() == ["all moderators", "latitude", "year"]
    assert_allclose(tests["F_pvalue"], [line.f_pvalue, *line.pvalues.iloc[1:]], rtol=1e-6)


def test_the_summary_says_it(bcg):
    text = " ".join(
        str(br.EmpiricalBayesNormal("effect ~ latitude + year", se="se").fit(bcg).summary()).split()
    )
    for words in (
        "Q = 28.33 (df 10, p = 0.0016)",
        "I-squared: 72.0%",
        "[0.1476, 0.9772]",
        "QM = 12.20 (df 2",
    ):
        assert words in text
    assert "Q = 152.2 (df 12, p < 0.0001)" in str(br.HierNormal("effect", se="se").fit(bcg).summary())


def test_weights_are_metafors(bcg):
    weights = br.EmpiricalBayesNormal("effect", se="se").fit(bcg).weights
    assert_allclose(100 * weights[[0, 3, 7, 11]], [5.05948, 9.69875, 10.18944, 3.82163], rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"nested_in": ["allocation"]}])
def test_the_weighted_mean_of_the_studies_is_the_posterior_mean(bcg, options):
    bcg.loc[2, "se"] = np.inf
    results = br.HierNormal("effect", se="se", **options).fit(bcg)
    assert results.weights @ bcg["effect"] == approx(results.params["mu"], abs=1e-5)
    assert results.weights.sum() == approx(1)
    assert results.weights[2] == 0


@given(st.integers(0, 10**6), st.sampled_from([3, 8, 60]), st.sampled_from([0.1, 3.0]))
def test_the_limits_solve_the_generalised_q(seed, count, spread):
    warnings.filterwarnings("ignore", "tau is estimated as 0")
    rng = np.random.default_rng(seed)
    se, x = np.exp(rng.normal(0, spread, count)) * 10.0 ** rng.integers(-6, 6), rng.normal(size=count)
    y = rng.normal(0, np.hypot(se, np.median(se)))
    results = br.EmpiricalBayesNormal("y ~ x", se="se", adjust=False).fit({"y": y, "x": x, "se": se})
    if results.heterogeneity()["pvalue"] > 0.975:  # no tau solves it
        assert results.conf_int(0.1).loc["tau", "upper"] > 0
        return
    for tau, level in zip(results.conf_int(0.1).loc["tau"], (0.95, 0.05), strict=True):
        w = 1 / np.hypot(se, tau)
        q, target = np.linalg.lstsq(np.c_[w, w * x], w * y)[1][0], stats.chi2.ppf(level, count - 2)
        assert q == approx(target, rel=1e-5) if tau else q <= target


def test_taus_draws_and_probabilities_follow_its_limits(bcg):
    results = pickle.loads(pickle.dumps(br.EmpiricalBayesNormal("effect", se="se", adjust=False).fit(bcg)))
    lower, upper = results.conf_int().loc["tau"]
    assert results.cdf([-1, lower, upper]).loc["tau"].tolist() == approx([0, 0.025, 0.975])
    assert results.sample(100_000, 0)["tau"].between(lower, upper).mean() == approx(0.95, abs=0.003)
    grid = np.linspace(lower, upper, 60)
    assert np.trapezoid(results.pdf(grid).loc["tau"], grid) == approx(0.95, abs=1e-3)


@pytest.mark.usefixtures("exact_rows")
def test_q_with_an_exact_study_is_about_that_study(bcg):
    bcg.loc[0, "se"] = 0
    q = br.HierNormal("effect", se="se").fit(bcg).heterogeneity()["Q"]
    assert q == approx((((bcg["effect"] - bcg["effect"][0]) / bcg["se"])[1:] ** 2).sum())


def test_what_has_no_heterogeneity_says_so(bcg):
    with pytest.raises(br.ImproperError, match="more studies"):
        br.HierNormal("effect", se="se", tau=1).fit(bcg[:1]).heterogeneity()
    with pytest.raises(ValueError, match="raw rows"):
        br.HierNormal("effect", group="allocation").fit(bcg).heterogeneity()
    with pytest.raises(ValueError, match="no moderators"):
        br.EmpiricalBayesNormal("effect", se="se").fit(bcg).moderator_tests()


def test_influence_is_metafors_leave1out(bcg):
    without = br.EmpiricalBayesNormal("effect", se="se", adjust=False).fit(bcg).influence(only=[0, 3, 7, 12])
    assert without.index.names == ["group", "parameter"]
    found = pd.concat([without["mean"].unstack(), without["sd"].unstack()["mu"]], axis=1)
    expected = [
        [-0.707084, -0.628409, -0.794768, -0.777536],
        [0.57979, 0.5126, 0.522669, 0.55112],
        [0.189961, 0.176619, 0.179878, 0.185536],
    ]
    assert_allclose(found.T, expected, atol=2e-5)


@pytest.mark.parametrize("spread", [0.3, 0.01, 0])
def test_studies_that_agree_too_closely_leave_tau_an_interval(spread):
    effects = np.linspace(-spread, spread, 12)
    with pytest.warns(br.AccuracyWarning, match="estimated as 0"):
        results = br.EmpiricalBayesNormal("y", se=2.0, adjust=False).fit({"y": effects})
    lower, upper = results.conf_int().loc["tau"]
    squares = max(effects @ effects, 1e-12)
    assert lower == 0
    assert stats.chi2.cdf(squares / (4 + upper**2), 11) / stats.chi2.cdf(squares / 4, 11) == pytest.approx(
        0.05
    )
    assert results.select("tau").cdf(upper).item() == pytest.approx(0.975)
    assert results.heterogeneity()["tau_upper"] == upper
