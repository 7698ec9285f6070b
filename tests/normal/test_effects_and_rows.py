"""The effects of each level, predictions with some of them, and the checks of rows within groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from tests.normal.test_empirical_bayes_normal import every_kind, simulated
from tests.normal.test_hier_normal import nested_rows

TAUS = {"g": 0.6, "district": 0.9, "region": 1.4}


@pytest.fixture(scope="module")
def nested():
    """A fit; the mixed model's matrices by term; and the mean and covariance from Henderson's equations."""
    data = nested_rows()
    results = br.HierNormal("y ~ x", se="se", group="g", nested_in=["district", "region"], tau=TAUS).fit(data)
    parts = {"line": np.column_stack([np.ones(len(data)), data["x"]])}
    parts |= {name: pd.get_dummies(data[name]).to_numpy(float) for name in TAUS}
    term = np.concatenate([[name] * part.shape[1] for name, part in parts.items()])
    design, weights = np.hstack(list(parts.values())), data["se"].to_numpy() ** -2
    covariance = np.linalg.inv(
        (design.T * weights) @ design + np.diag([TAUS.get(t, np.inf) ** -2 for t in term])
    )
    return results, design, term, covariance @ design.T @ (weights * data["y"]), covariance


def assert_normal(table, rows, mean, covariance):
    assert_allclose(table.params, rows @ mean, atol=1e-9)
    assert_allclose(table.cov_params(), rows @ covariance @ rows.T, atol=1e-9)
    draws = table.sample(20_000, rng=0)
    assert_allclose(draws.mean(), rows @ mean, atol=0.05)
    assert_allclose(draws.cov(), rows @ covariance @ rows.T, atol=0.08)


@pytest.mark.parametrize("name", TAUS)
def test_effects_are_a_level_s_own_deviations(nested, name):
    results, _, term, *posterior = nested
    table = results.effects(name)
    places = np.argsort(np.argsort(table.index))
    assert_normal(table, np.eye(len(term))[term == name][places], *posterior)


@pytest.mark.parametrize("effects", [False, ["g"], ["region"], ["g", "region"], ["district", "region"], True])
def test_predictions_keep_the_effects_that_are_named(nested, effects):
    results, design, term, *posterior = nested
    kept = np.isin(term, ["line", *(list(TAUS) * effects if isinstance(effects, bool) else effects)])
    assert_normal(results.get_prediction(nested_rows(), effects=effects), design * kept, *posterior)


@every_kind
def test_without_effects_every_row_has_the_population_s_mean(options):
    data = simulated(80)
    results = br.EmpiricalBayesNormal("y", se="se", **options).fit(data)
    line = results.get_prediction(data.head(2), effects=False)
    assert_allclose(line.bse, results.bse.get("mu", 0), rtol=1e-6)
    assert_allclose(line.params, results.params.get("mu", 0), atol=0.01)
    assert_allclose(*line.sample(5, rng=0).to_numpy().T)


@pytest.mark.parametrize("estimator", [br.HierNormal, br.EmpiricalBayesNormal])
def test_row_numbers_name_studies_only_beside_their_outcomes(estimator):
    data = simulated(12)
    results = estimator("y ~ x", se="se").fit(data)
    new = {"x": [0.5] * 3}
    assert_allclose(results.predict(new), results.predict(new, effects=False))
    assert_allclose(results.predict(data.tail(3)), results.groups.params.tail(3))


def pupils(seed, noise=lambda rng, size: rng.normal(size=size)):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(20), 25)
    x = rng.normal(size=len(g))
    return pd.DataFrame({"y": x + rng.normal(size=20)[g] + noise(rng, len(g)), "x": x, "g": g})


@pytest.mark.parametrize(
    "model",
    [
        br.HierNormal("y ~ x", group="g"),
        br.EmpiricalBayesNormal("y ~ x", se=1, group="g"),
        br.EmpiricalBayesNormal("y ~ x", se=1, group="g", prior="npmle"),
    ],
)
def test_a_stray_row_within_a_group_fails_the_check(model):
    data = pupils(0)
    assert model.fit(data).check().passed
    data.loc[77, "y"] += 19
    assert model.fit(data).check().outlying_rows.index.tolist() == [77]
    assert "were not tested" in str(model.fit(iter([data[:200], data[200:]])).check())


def test_skewed_rows_fail_the_check():
    skewed = pupils(3, lambda rng, size: rng.beta(1.5, 4, size) * 5)
    assert "skewness within groups" in br.HierNormal("y ~ x", group="g").fit(skewed).check().failed


def test_the_checks_remedies_work():
    skewed = pupils(1).eval("y = exp(y / 2)")
    assert not br.HierNormal("y ~ x", group="g").fit(skewed).check().passed
    assert br.HierNormal("log(y) ~ x", group="g").fit(skewed).check().passed
    assert "nested_in=" in str(br.HierNormal("y ~ x", se=0.5, group="g").fit(pupils(2)).check())
    assert br.HierNormal("y ~ x", se=0.5, nested_in="g").fit(pupils(2)).check().passed
