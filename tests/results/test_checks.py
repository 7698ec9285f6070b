"""Predictive checks must rarely alarm at a true model, and must notice a false one."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from tests.support.fits import MODELS, fit


def proportions(rng, size=30, strength=20):
    n = rng.integers(10, 100, size)
    return pd.DataFrame({"n": n, "y": rng.binomial(n, rng.beta(0.3 * strength, 0.7 * strength, size))})


def rates(rng, size=30, shape=5):
    n = rng.uniform(1, 20, size)
    return pd.DataFrame({"n": n, "y": rng.poisson(n * rng.gamma(shape, 1 / shape, size))})


def effects(rng, size=12):
    se = rng.uniform(0.5, 1.5, size)
    return pd.DataFrame({"se": se, "y": rng.normal(0, np.hypot(se, 1))})


def trials(rng, size=300, curve=0.0):
    x = rng.normal(size=size)
    return pd.DataFrame({"x": x, "y": rng.binomial(1, special.expit(x + curve * (x**2 - 1)))})


def shares(rng, size=20, strength=1e9):
    p = rng.dirichlet(np.array([0.5, 0.3, 0.2]) * strength, size)
    return pd.DataFrame(rng.multinomial(60, p), columns=list("abc"))


TRUE_MODELS = {
    "proportions": (lambda: br.HierBetaBinomial("y", trials="n"), proportions),
    "pooled rate": (lambda: br.PoissonGamma("y", exposure="n"), lambda rng: rates(rng, shape=1e9)),
    "effects": (lambda: br.HierNormal("y", se="se"), effects),
    "logit": (lambda: br.BayesLogit("y ~ x"), trials),
    "shares": (lambda: br.DirichletMultinomial(list("abc")), shares),
}


def false_alarms(name, replicates):
    model, simulate = TRUE_MODELS[name]
    checks = [model().fit(simulate(np.random.default_rng(seed))).check() for seed in range(replicates)]
    return sum(bool(check.failed) for check in checks), sum(len(check.outliers) > 0 for check in checks)


@pytest.mark.parametrize("name", TRUE_MODELS)
@pytest.mark.parametrize("replicates", [10, pytest.param(400, marks=pytest.mark.slow)])
def test_false_alarms_are_within_alpha(name, replicates):
    assert max(false_alarms(name, replicates)) <= stats.binom.ppf(0.98, replicates, 0.05)


@pytest.mark.parametrize("seed", range(3))
def test_overdispersion_is_found(seed):
    rng = np.random.default_rng(seed)
    assert "dispersion" in br.PoissonGamma("y", exposure="n").fit(rates(rng)).check().failed
    pooled = br.HierBetaBinomial("y", trials="n", pooling="complete")
    assert "dispersion" in pooled.fit(proportions(rng)).check().failed
    assert "dispersion" in br.DirichletMultinomial(list("abc")).fit(shares(rng, strength=20)).check().failed


@pytest.mark.parametrize("seed", range(3))
def test_a_missing_curve_is_found(seed):
    rng = np.random.default_rng(seed)
    assert br.BayesLogit("y ~ x").fit(trials(rng, 800, curve=0.6)).check().failed == ["lack of fit"]
    frame = effects(rng, 100).assign(x=np.linspace(-2, 2, 100))
    frame["y"] += 3 * frame["x"] + 1.5 * frame["x"] ** 2
    assert "lack of fit" in br.HierNormal("y ~ x", se="se").fit(frame).check().failed


def test_excess_zeros_are_found():
    frame = proportions(np.random.default_rng(0), 400, strength=200)
    frame.loc[:59, "y"] = 0
    assert "zeros" in br.HierBetaBinomial("y", trials="n").fit(frame).check().failed


def test_an_outlier_cannot_hide_by_inflating_the_spread():
    frame = effects(np.random.default_rng(1), 8)
    frame.loc[3, "y"] = 25
    model = br.HierNormal("y", se="se", tau=br.priors.HalfCauchy(scale=1))
    check = model.fit(frame).check()
    assert check.outliers.index.tolist() == [3]
    assert not check.passed
    held_out = model.fit(frame.drop(3)).predictive(frame.loc[[3], ["se"]])
    assert check.units.loc[3, "p_value"] == pytest.approx(2 * held_out.sf(25).item(), rel=0.15)
    assert "Outlying groups: 1 of 8, namely 3." in str(check)


def test_an_influential_row_is_not_thereby_an_outlier():
    # Without its third dose this assay is separated, so nothing is known of that dose from the others.
    model = br.BayesLogit("deaths ~ dose", trials="animals", prior=br.priors.Flat())
    assert model.fit(br.datasets.bioassay()).check().passed
    separated = {"x": [0, 1, 1], "y": [0, 3, 9], "n": [10, 10, 20]}
    assert br.BayesLogit("y ~ x", trials="n").fit(separated, method="laplace").check().passed


def test_p_values_of_units_are_those_of_refits():
    frame, model = proportions(np.random.default_rng(2), 15), br.HierBetaBinomial("y", trials="n")
    units = model.fit(frame).check().units
    for unit in (units["p_value"].idxmin(), 0, 1):
        new, y = model.fit(frame.drop(unit)).predictive(frame.loc[[unit]]), frame["y"][unit]
        expected = min(2 * new.cdf(y).item(), 2 * new.sf(y - 1).item(), 1)
        assert units["p_value"][unit] == pytest.approx(expected, rel=0.15)


def test_with_nothing_to_learn_the_dispersion_is_chi_squared():
    frame = effects(np.random.default_rng(3))
    known = br.HierNormal("y", se="se", tau=1.0, prior=br.priors.Normal(mean=0, sd=1e-6))
    found, total = known.fit(frame).check().tests.loc["dispersion"], frame.eval("y**2 / (1 + se**2)").sum()
    assert found.tolist() == pytest.approx(
        [total / 12, stats.chi2.median(12) / 12, stats.chi2.sf(total, 12)], abs=0.025
    )


@pytest.mark.parametrize("name", MODELS)
def test_every_estimator_reports(name):
    check = fit(name).check()
    assert check.units["p_value"].between(0, 1).all()
    assert check.tests["p_value"].between(0, 1).all()
    assert check.units["expected"].mean() == pytest.approx(
        check.units["observed"].mean(), abs=check.units["sd"].mean()
    )
    assert "Findings" in repr(check)
    assert "<table" in check._repr_html_()


def visits(rng, groups=30, rows=6):
    """Simulated counts and measurements, which the hierarchies fit."""
    g = np.arange(groups).repeat(rows)
    effect = rng.normal(0, 0.4, groups)[g]
    chance = 1 / (1 + np.exp(1 - effect))
    return pd.DataFrame(
        {
            "g": g,
            "n": 60,
            "k": rng.binomial(60, chance),
            "y": rng.normal(effect, 1),
            "c": rng.poisson(20 * np.exp(effect)),
        }
    )


WITH_ROWS = {
    "rates": (br.PoissonGamma("c", group="g", pooling="partial"), "c", 70),
    "unpooled rates": (br.PoissonGamma("c", group="g"), "c", 70),
    "proportions": (br.HierBetaBinomial("k", trials="n", group="g"), "k", 50),
    "measurements": (br.HierNormal("y", group="g"), "y", 8),
}


@pytest.mark.parametrize(("model", "column", "stray"), WITH_ROWS.values(), ids=WITH_ROWS)
def test_a_stray_row_is_found_within_its_group(model, column, stray):
    table = visits(np.random.default_rng(0))
    assert model.fit(table).check().passed
    table.loc[40, column] = stray
    check = model.fit(table).check()
    assert not check.passed
    assert check.outlying_rows.index[0] == 40
    assert "Outlying rows within groups" in " ".join(check.findings)


def test_rows_that_came_in_blocks_are_said_to_be_untested():
    table = visits(np.random.default_rng(0))
    check = WITH_ROWS["proportions"][0].fit(iter([table[:90], table[90:]])).check()
    assert "rows within groups were not tested" in check.tested[-1]
    assert check.rows.empty


def test_skewed_rows_fail():
    rng = np.random.default_rng(1)
    table = visits(rng, 50, 10).assign(y=rng.gamma(4, size=500))
    assert "skewness within groups" in WITH_ROWS["measurements"][0].fit(table).check().failed


def test_a_long_table_is_sampled_for_the_tests_and_searched_whole_for_outliers():
    table = visits(np.random.default_rng(0), 30, 2_000)
    table.loc[1_000, "c"] = 150
    check = WITH_ROWS["rates"][0].fit(table).check()
    assert "one in 2 of the rows" in check.tested[-1]
    assert check.outlying_rows.index.tolist() == [1_000]
