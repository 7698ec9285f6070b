"""Bad tables, options and models: each message names its cause, and each remedy that it gives works."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from bayesreg import priors
from tests.support.glm_reference import FAMILIES, table
from tests.support.term_covariances import MAP

FLAT = priors.Flat()


def labelled(name):
    data = table(name).set_axis([f"r{k}" for k in range(24)])
    return data.assign(g=np.arange(24) // 4, row=np.arange(24), area=np.resize(list(MAP), 24))


def with_cell(name, column, cell):
    data = labelled(name).astype({column: object})
    data.loc["r7", column] = cell
    return data.infer_objects()


def assert_names(caught, *words):
    assert [word for word in words if word not in str(caught.value)] == [], caught.value


@pytest.mark.parametrize(
    ("name", "column", "cell", "cause"),
    [
        ("poisson", "y", -1, "negative"),
        ("poisson", "y", 2.5, "whole"),
        ("poisson", "y", "<5", "suppressed="),
        ("poisson", "n", 0, "zero where 'y' has events"),
        ("poisson", "n", -3, "negative"),
        ("poisson", "n", np.nan, "missing"),
        ("negative-binomial", "y", 0.5, "whole"),
        ("negative-binomial", "n", np.inf, "finite"),
        ("probit", "y", 99, "'n'"),
        ("gamma", "y", 0, "positive"),
        ("gamma", "y", -2.0, "positive"),
        ("normal", "y", np.inf, "finite"),
        ("normal", "y", "heavy", "number"),
        ("normal", "y", None, "missing"),
    ],
)
def test_a_bad_cell_is_named(name, column, cell, cause):
    with pytest.raises(br.DataError) as caught:
        FAMILIES[name].model("y ~ x").fit(with_cell(name, column, cell))
    assert_names(caught, repr(column), "r7", cause)


@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_text_that_is_not_listed_is_never_dropped(missing):
    data, ranges = with_cell("poisson", "y", "<10"), {"<5": (0, 4)}
    with pytest.raises(br.DataError) as caught:
        FAMILIES["poisson"].model("y ~ x", suppressed=ranges).fit(data, missing=missing)
    assert_names(caught, "'y'", "r7", "<10", "suppressed")
    assert FAMILIES["poisson"].model("y ~ x", suppressed=ranges | {"<10": (0, 9)}).fit(data).nobs == 24


def test_a_range_must_be_possible():
    for name, size in (("poisson", 0), ("logit", 2)):
        data = with_cell(name, "y", "*")
        data.loc["r7", "n"] = size
        with pytest.raises(br.DataError) as caught:
            FAMILIES[name].model("y ~ x", suppressed={"*": (3, 9)}).fit(data)
        assert_names(caught, "'n'", "r7")


@pytest.mark.parametrize("column", ["y", "n", "x", "g"])
def test_a_gap_is_refused_or_dropped_on_request(column):
    data, model = with_cell("poisson", column, None), FAMILIES["poisson"].model("y ~ x + (1 | g)", tau=0.5)
    with pytest.raises(br.DataError) as caught:
        model.fit(data)
    assert_names(caught, repr(column), "r7", 'missing="drop"')
    dropped = model.fit(data, missing="drop")
    assert dropped.nobs == 23
    assert dropped.params.to_numpy() == pytest.approx(model.fit(labelled("poisson").drop("r7")).params)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"exposure": "n"}, ["exposure=", "normal", "poisson"]),
        ({"cv": 0.5}, ["cv=", "gamma"]),
        ({"family": "poisson", "trials": "n"}, ["trials=", "binomial"]),
        ({"family": "poisson", "sigma": 1}, ["sigma=", "normal"]),
        ({"family": "poisson", "background": True}, ["background=", "binomial"]),
        ({"family": "gamma", "suppressed": {"<5": (0, 4)}}, ["suppressed="]),
        ({"family": "binomial", "per": 1000}, ["per="]),
        ({"family": "poisson", "link": "probit"}, ["link", "log"]),
        ({"family": "poison"}, ["family", "poisson"]),
        ({"family": "poisson", "per": 0}, ["per", "positive"]),
        ({"family": "gamma", "cv": -1}, ["cv", "positive"]),
        ({"family": "poisson", "suppressed": {"<5": (4, 0)}}, ["'<5'", "least and greatest"]),
        ({"family": "poisson", "suppressed": {"<5": 4}}, ["'<5'", "least and greatest"]),
        ({"family": "binomial", "background": 1.5}, ["background", "1.5"]),
        ({"tau": 1}, ["tau", "(1 | g)"]),
        ({"neighbors": MAP}, ["spatial(area)"]),
    ],
)
def test_a_bad_option_is_named_before_any_data(options, words):
    with pytest.raises(ValueError, match=r"\w") as caught:
        br.BayesGLM("y ~ x", **options)
    assert_names(caught, *words)


@pytest.mark.parametrize("name", ["poisson", "negative-binomial", "probit", "cloglog"])
def test_a_level_without_events_needs_a_proper_prior(name):
    data = labelled(name)
    data.loc[data["kind"] == "c", "y"] = 0
    with pytest.raises(br.ImproperError) as caught:
        FAMILIES[name].model("y ~ kind", prior=FLAT).fit(data)
    assert_names(caught, "kind[T.c]", "prior")
    assert FAMILIES[name].model("y ~ kind").fit(data).conf_int().loc["kind[T.c]", "upper"] < -1


def test_cells_that_may_all_be_zero_need_a_proper_prior():
    data, options = {"y": ["<5"] * 3, "n": [1, 2, 3]}, {"suppressed": {"<5": (0, 4)}}
    with pytest.raises(br.ImproperError, match="prior"):
        FAMILIES["poisson"].model("y ~ 1", prior=FLAT, **options).fit(data)
    assert FAMILIES["poisson"].model("y ~ 1", **options).fit(data).rate_ratios().quantile(0.975).item() < 2


@pytest.mark.parametrize("x", [[1.0, 2], [1.0, 2, 3, 4, 5]], ids=["saturated", "on a line"])
def test_an_exact_fit_needs_a_proper_prior_on_sigma(x):
    data = {"x": x, "y": 2 * np.array(x) + 1}
    with pytest.raises(br.ImproperError, match="sigma"):
        br.BayesGLM("y ~ x").fit(data)
    assert br.BayesGLM("y ~ x", sigma=0.1).fit(data).params["x"] == pytest.approx(2)


def test_collinear_columns_need_a_proper_prior():
    data = labelled("normal").eval("twice = 2 * x")
    with pytest.raises(br.ImproperError, match="twice"):
        br.BayesGLM("y ~ x + twice").fit(data)
    means = br.BayesGLM("y ~ x + twice", prior=priors.Normal(mean=0, sd=5)).fit(data).params
    assert means["twice"] == pytest.approx(2 * means["x"])


def test_improper_priors_give_no_evidence():
    with pytest.raises(br.ImproperError, match=r"sigma=priors\.HalfNormal"):
        _ = br.BayesGLM("y ~ x").fit(labelled("normal")).log_evidence


ASSAY = pd.DataFrame({"dose": [0, 1, 2, 4, 8], "n": 50, "y": [5, 9, 20, 38, 48]}, index=list("vwxyz"))


def test_controls_need_a_background_and_it_a_rising_curve():
    probit = FAMILIES["probit"].model
    with pytest.raises(br.DataError) as caught:
        probit("y ~ log(dose)").fit(ASSAY)
    assert_names(caught, "dose", "'v'", "background=True")
    with pytest.raises(br.DataError) as caught:
        probit("y ~ log(dose)", background=True).fit(ASSAY.eval("y = n - y"))
    assert_names(caught, "falls with log(dose)", "other outcome")
    with pytest.raises(br.ImproperError, match="default prior"):
        probit("y ~ log(dose)", background=True, prior=FLAT).fit(ASSAY)
    with pytest.raises(br.DataError, match="dose"):
        probit("y ~ log(dose)", background=True).fit(ASSAY.eval("dose = dose - 1"))
    assert probit("y ~ log(dose)", background=True).fit(ASSAY).nobs == 5


@pytest.mark.parametrize(
    ("name", "terms", "words", "remedy"),
    [
        ("poisson", "(1 | site)", ["'site'", "one level", "'only'"], {"tau": 0.5}),
        ("normal", "(1 | row)", ["'row'", "residual", "sigma"], {"sigma": 0.3}),
        ("gamma", "(1 | row)", ["'row'", "residual", "cv"], {"cv": 0.3}),
        ("negative-binomial", "(1 | row)", ["'row'", "residual", "cv"], {"cv": 0.3}),
        ("normal", "w + (w | g)", ["slope of w", "'g'", "never changes"], {"formula": "y ~ w + (1 | g)"}),
        ("normal", "(1 | g) + (1 | w)", ["'g'", "'w'", "same groups"], {"formula": "y ~ (1 | g)"}),
        ("normal", "(1 | g) + (x | g)", ["tau[g]", "one term"], {"formula": "y ~ (x | g)"}),
        ("normal", "walk(kind)", ["'kind'", "number"], {"formula": "y ~ walk(g)"}),
        ("normal", "walk(one)", ["'one'", "one level"], {"formula": "y ~ 1"}),
        ("normal", "(1 | gg)", ["'gg'", "'g'"], {"formula": "y ~ (1 | g)"}),
    ],
)
def test_a_term_that_the_data_cannot_support(name, terms, words, remedy):
    data = labelled(name).assign(site="only", one=1.0).eval("w = g * 1.5")
    with pytest.raises(br.DataError) as caught:
        FAMILIES[name].model(f"y ~ {terms}").fit(data)
    assert_names(caught, *words)
    assert FAMILIES[name].model(**{"formula": f"y ~ {terms}"} | remedy).fit(data).nobs == 24


def test_single_trials_say_nothing_of_their_own_spread():
    with pytest.raises(br.DataError, match="No group in 'row' has two trials"):
        br.BayesGLM("y ~ (1 | row)", family="binomial").fit(labelled("logit").eval("y = y > 3"))


def test_a_map_must_hold_the_tables_areas():
    data, model = (
        with_cell("normal", "area", "Atlantis"),
        br.BayesGLM("y ~ spatial(area)", neighbors=MAP, sigma=1),
    )
    for call in (model.fit, model.fit(labelled("normal")).predict):
        with pytest.raises(br.DataError) as caught:
            call(data)
        assert_names(caught, "'area'", "r7", "Atlantis", "island")
    results = br.BayesGLM("y ~ spatial(area)", neighbors=MAP | {"Atlantis": []}, sigma=1).fit(data)
    assert len(results.effects("area")) == len(MAP) + 1


def test_unknown_effects_are_named():
    with pytest.raises(ValueError, match=r"'x\|gg'.*'x\|g'"):
        br.BayesGLM("y ~ (x || g)", tau={"x|gg": 1}).fit(labelled("normal"))
    with pytest.raises(ValueError, match=r"'gg'.*'g'"):
        br.BayesGLM("y ~ (1 | g)").fit(labelled("normal")).effects("gg")


def test_too_many_effects_are_refused():
    size = 400_000
    data = {"y": np.arange(2 * size) % 7, "g": np.arange(2 * size) // 2}
    with pytest.raises(br.DataError, match=r"400,000 effects.*limits"):
        br.BayesGLM("y ~ (1 | g)", family="poisson").fit(data)


@pytest.mark.parametrize(
    "formula", ["y ~ x + (y | g)", "y ~ (0 + x:y || g)", "I(2 * y) ~ (y | g)", "y ~ (1 | y)", "y ~ walk(y)"]
)
def test_the_outcome_cannot_be_in_a_random_term(formula):
    with pytest.raises(ValueError, match="outcome's column 'y' is also in a random term"):
        br.BayesGLM(formula).fit(labelled("normal"))


def test_a_change_from_baseline_may_vary_with_the_baseline():
    assert "tau[x|g]" in br.BayesGLM("I(y - x) ~ (0 + x | g)").fit(labelled("normal")).index


@pytest.mark.parametrize("options", [{}, {"prior": br.priors.Normal(sd=1e12), "sigma": 1}])
def test_a_product_that_rounding_loses_is_refused_with_a_remedy_that_works(options):
    rng = np.random.default_rng(0)
    seconds, x = rng.uniform(0, 30, 300), rng.normal(size=300)
    t = pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s")
    data = pd.DataFrame({"t": t, "x": x, "y": rng.normal(x * seconds / 30)})
    with pytest.raises(br.ImproperError, match=r"write center\(x\)"):
        br.BayesGLM("y ~ t * x", **options).fit(data)
    per_second = np.linalg.lstsq(np.column_stack([x**0, seconds, x, seconds * x]), data["y"])[0][3]
    results = br.BayesGLM("y ~ center(t) * x", **options).fit(data)
    assert results.params.iloc[3] == pytest.approx(86_400 * per_second, rel=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_collinear_columns_leave_sigma_as_it_is_however_they_round(seed):
    rng = np.random.default_rng(seed)
    data = {"x": (x := rng.normal(size=30)), "other": rng.uniform(1, 3) * x, "y": x + rng.normal(size=30)}
    results = br.BayesGLM("y ~ x + other", prior=priors.Normal(mean=0, sd=100)).fit(data)
    squares = np.linalg.lstsq(np.column_stack([np.ones(30), x]), data["y"])[1][0]
    assert results.quantile(0.5)["sigma"] == pytest.approx(np.sqrt(squares / stats.chi2.median(28)), rel=1e-4)


@pytest.mark.parametrize("method", ["auto", "laplace"])
@pytest.mark.parametrize("rows", [2_000, 50_000])
def test_a_level_without_events_is_found_however_little_exposure_it_has(rows, method):
    rng, rare = np.random.default_rng(0), np.arange(rows) == 0
    table = {
        "x": rng.normal(size=rows),
        "rare": rare,
        "n": np.where(rare, 1, 1e5),
        "y": rng.poisson(10 * ~rare),
    }
    model = br.BayesGLM("y ~ x + rare", family="poisson", exposure="n", prior=priors.Flat())
    with pytest.raises(br.ImproperError, match="separated by rare,"):
        model.fit(table, method=method)


def test_a_walk_has_no_prior_without_its_times():
    model = br.BayesGLM("y ~ walk(t)", family="poisson", prior=priors.Normal(mean=0, sd=1))
    with pytest.raises(br.ImproperError, match="centred on the fitted times"):
        model.prior_only()
