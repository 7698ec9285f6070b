"""Benchmarks of `BayesGLM`: each family and mixed model. These also time the kernels that it sets up."""

import numpy as np
import pytest

import bayesreg as br
from benchmarks import mixed_models
from benchmarks.side_by_side import ours

pytestmark = pytest.mark.skipif(not hasattr(br, "BayesGLM"), reason="this revision has no BayesGLM")

#: The kernels that take a family's formula or a sparse pattern, and the benchmark that rests on each.
KERNELS = {
    "glm.log_likelihoods": "test_counts",
    "glm.derivatives": "test_counts",
    "glm.pointwise": "test_leaving_out_rows",
    "intercepts.integrate": "test_one_intercept_by_quadrature",
    "mixed.advance": "test_mixed_model",
    "mixed.regress": "test_mixed_model",
    "mixed.whitened": "test_linear_mixed_model",
    "cholesky.fill_in": "test_mixed_model",
    "cholesky.weighted_squares": "test_mixed_model",
    "cholesky.inverse_diagonal": "test_mixed_model",
}
#: The true sds and the like, as simulated. A map's risk is no draw from the model, so it has none.
_TRUTHS = {
    "herds": {"tau[g]": 0.65},
    "growth": {"tau[g]": 0.5, "tau[x0|g]": 0.12, "sigma": 0.5},
    "sites": {"tau[g]": 0.55, "cv": 1},
    "patients": {"tau[g]": 4},
    "districts": {"tau[g]": 0.6, "corr[Intercept,x0|g]": -0.8},
    "broods": {"tau[g]": 0.55, "tau[h]": 0.75, "tau[k]": 0.55},
    "items": {"tau[g]": 1.35, "tau[h]": 0.5},
    "poll": {"tau[g]": 0.3},
    "ratings": {"tau[g]": 0.33, "tau[h]": 0.5, "sigma": 1.2},
}
_MOST_ROWS = {"counties": 400, "ratings": 3_000, "items": 2_400, "poll": 2_000}


def _table(name):
    shape = mixed_models.SHAPES[name]
    return shape.simulate(_MOST_ROWS.get(name, shape.size), np.random.default_rng(0))


def _assert_near(frame, truth):
    for name, value in truth.items():
        assert frame.loc[name, "mean"] == pytest.approx(value, abs=4 * frame.loc[name, "sd"])


@pytest.mark.parametrize("name", mixed_models.SHAPES)
def test_mixed_model(benchmark, name):
    shape, data = mixed_models.SHAPES[name], _table(name)
    answer = benchmark(ours.glm(data, shape.family, shape.terms))
    assert answer.effective_draws >= 1_000
    assert len(answer.tables["g"]) == data["g"].nunique()
    if name == "counties":
        smooth = np.sin(9 * data["east"]) + np.cos(7 * data["north"] * (1 + data["east"]))
        assert np.corrcoef(answer.tables["g"]["mean"], smooth)[0, 1] > 0.6
    else:
        _assert_near(answer.tables["params"], _TRUTHS[name])


@pytest.mark.parametrize(("family", "cv"), [("poisson", 0), ("negative-binomial", 0.7)])
def test_counts(benchmark, family, cv):
    data = mixed_models.events(10_000, np.random.default_rng(0), cv)
    frame = benchmark(ours.glm(data, family, [])).tables["params"]
    _assert_near(frame, {"Intercept": 0.5} | ({"cv": cv} if cv else {}))


def test_leaving_out_rows(benchmark):
    data = mixed_models.events(1_000, np.random.default_rng(0))
    model = br.BayesGLM("y ~ x0 + x1", family="negative-binomial")
    loo = benchmark.pedantic(lambda fit: fit.loo(), setup=lambda: ((model.fit(data),), {}), rounds=4)
    shares = data["y"].value_counts(normalize=True)
    assert loo.pointwise.mean() == pytest.approx(shares @ np.log(shares), abs=0.1)


def test_one_intercept_by_quadrature(benchmark):
    data, model = _table("sites"), br.BayesGLM("y ~ 1 + (1 | g)", family="poisson")
    results = benchmark(model.fit, data)
    assert results.diagnostics.method == "quadrature"
    _assert_near(results.summary_frame(), {"tau[g]": np.log(data.groupby("g")["y"].mean()).std()})


def test_linear_mixed_model(benchmark):
    data, model = _table("growth"), br.BayesGLM("y ~ x0 + (1 | g)")
    frame = benchmark(lambda: model.fit(data).summary_frame())
    # In a balanced design, the slope is that of least squares.
    assert frame.loc["x0", "mean"] == pytest.approx(np.polyfit(data["x0"], data["y"], 1)[0], rel=1e-6)
