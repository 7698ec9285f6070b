"""A logit over Dask partitions gives the answer of the same rows in memory."""

import pickle

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg import priors
from tests.support.logit_reference import simulate

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("dask.distributed")

# Sorted, so that no partition has every level or a typical x0.
DATA = simulate(1_200, 2)[1].sort_values("x0", ignore_index=True).assign(site=np.repeat(list("cab"), 400))
FORMULA = "y ~ scale(x0) * x1 + site"
# In memory the same draws are weighted in single precision. The Monte Carlo error is about 1e-3.
SAME_DRAWS = 2e-5


def partitioned(data=DATA):
    return dd.from_pandas(data, npartitions=4)


@pytest.mark.parametrize(
    ("formula", "method"), [(FORMULA, "laplace"), (FORMULA, "sample"), ("y ~ x0", "grid")]
)
def test_every_route_equals_the_fit_in_memory(formula, method):
    model = br.BayesLogit(formula)
    found, expected = model.fit(partitioned(), method=method), model.fit(DATA, method=method)
    tolerance = SAME_DRAWS if method == "sample" else 1e-8
    pd.testing.assert_frame_equal(found.summary_frame(), expected.summary_frame(), rtol=0, atol=tolerance)
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=tolerance)
    assert found.nobs == len(DATA)


def test_answers_from_partitions():
    model = br.BayesLogit("y ~ x0 + site")
    found, expected = pickle.loads(pickle.dumps(model.fit(partitioned()))), model.fit(DATA)
    assert "site" in found.summary().as_text()
    for answer in (
        lambda fit: fit.get_margeff(dummy=True),
        lambda fit: fit.get_prediction(DATA[:3]),
        lambda fit: fit.effective_dose(dose="x0", at={"site": "a"}),
    ):
        pd.testing.assert_frame_equal(answer(found).summary_frame(), answer(expected).summary_frame())
    with pytest.raises(br.DataError, match="partitions"):
        found.loo()


def test_update_and_dropped_rows():
    data, model = DATA.assign(x1=DATA["x1"].where(DATA.index > 310)), br.BayesLogit(FORMULA)
    found = model.fit(partitioned(data[:900]), missing="drop", method="laplace").update(data[900:])
    assert found.nobs == 889
    assert found.params.to_numpy() == pytest.approx(model.fit(data, missing="drop", method="laplace").params)


def test_separation_is_judged_on_all_the_partitions():
    model = br.BayesLogit("y ~ site + x1", prior=priors.Flat())
    with pytest.raises(br.ImproperError, match=r"separated by site\[T.b\],"):
        model.fit(partitioned(DATA.assign(y=DATA["y"].where(DATA["site"] != "b", 0))))


def test_what_cannot_work_in_pieces_is_refused():
    with pytest.raises(br.DataError, match=r"pd\.concat"):
        br.BayesLogit(FORMULA).fit(iter([DATA]))
    with pytest.raises(br.DataError, match="group="):
        br.BayesLogit("y ~ x0", group="site").fit(partitioned())
    with pytest.raises(br.DataError, match="row 700"):
        br.BayesLogit("y ~ x0").fit(partitioned(DATA.assign(y=DATA["y"].where(DATA.index != 700, 2))))


@pytest.mark.slow
def test_on_a_cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    model = br.BayesLogit(FORMULA)
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        found = model.fit(partitioned())
    assert found.params.to_numpy() == pytest.approx(model.fit(DATA).params, abs=SAME_DRAWS)


@pytest.mark.parametrize("at", ["overall", "mean", "median"])
def test_effects_through_products_from_partitions(at):
    model, data = br.BayesLogit("y ~ x0 * site + x1"), DATA.assign(x1=DATA["x1"].where(DATA.index > 310))
    found, expected = (model.fit(one, missing="drop").get_margeff(at) for one in (partitioned(data), data))
    assert ((found.params - expected.params).abs() < 0.01 * expected.bse).all()


def test_doses_by_level_from_partitions():
    model = br.BayesLogit("y ~ x0 + site + x1")
    found, expected = (
        model.fit(one, method="laplace").effective_dose(dose="x0", by="site") for one in (partitioned(), DATA)
    )
    pd.testing.assert_frame_equal(found.summary_frame(), expected.summary_frame())


OLD, NEW = DATA[DATA.index % 2 == 0].assign(y=lambda d: d["y"] > 0), DATA[DATA.index % 2 == 1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (OLD, NEW.assign(y=NEW["y"] > 0).astype({"y": object})),
        (OLD.set_index("x1"), NEW),
        (OLD.set_axis(pd.date_range("2024", periods=len(OLD))), NEW.rename(index=str)),
        (OLD.astype({"site": "category"}), NEW.assign(site=pd.Categorical(NEW["site"].replace("b", "d")))),
    ],
    ids=["objects", "named index", "other index", "other categories"],
)
@pytest.mark.parametrize("first_is_dask", [True, False])
def test_an_update_leaves_each_table_as_it_is(old, new, first_is_dask):
    model = br.BayesLogit("y ~ x0 + site", success=True)
    tables = (partitioned(old), new)[:: 1 if first_is_dask else -1]
    found = model.fit(tables[0], method="laplace").update(tables[1]).update(partitioned(old))
    whole = pd.concat([old, new, old], ignore_index=True).astype({"y": bool, "site": str})
    expected = model.fit(whole, method="laplace")
    pd.testing.assert_frame_equal(found.summary_frame(), expected.summary_frame())


def test_the_evidence_counts_every_partitions_constant_once_though_the_first_is_empty():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=90), "n": 12, "y": rng.binomial(12, 0.3, 90).astype(float)})
    table.loc[:29, "y"] = np.nan
    model = br.BayesLogit("y ~ x", trials="n", prior=br.priors.Normal(mean=0, sd=2))
    results = model.fit(dd.from_pandas(table[:60], npartitions=2), missing="drop").update(table[60:])
    assert results.log_evidence == pytest.approx(model.fit(table[30:]).log_evidence, abs=1e-6)


@pytest.mark.parametrize("formula", ["dead ~ log(dose)", "dead ~ center(log(dose)) + sex"])
@pytest.mark.parametrize("background", [True, 0.08])
def test_controls_may_lie_in_any_partition_or_fill_one(formula, background):
    table = pd.DataFrame({"dose": [0, 0, 1, 2, 4, 0, 1, 4], "dead": [2, 1, 5, 9, 17, 2, 6, 18], "n": 20})
    table["sex"] = list("fmfmfmmf")
    model = br.BayesLogit(formula, trials="n", background=background)
    found, expected = model.fit(partitioned(table)), model.fit(table)
    assert (np.abs(found.params - expected.params) < 0.05 * expected.bse).all()
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=0.05)
    assert found.effective_dose(0.5, dose="dose").quantile(0.5).tolist() == pytest.approx(
        expected.effective_dose(0.5, dose="dose").quantile(0.5).tolist(), rel=0.02
    )


def test_a_category_is_read_from_the_partitions_whatever_type_is_declared():
    table = DATA[["y"]].assign(dose=np.resize([1, 2, 8], len(DATA)))
    parts = partitioned(table).map_partitions(
        lambda part: part.astype({"dose": pd.CategoricalDtype([1, 2, 8])}), meta=table[:0]
    )
    results = br.BayesLogit("y ~ dose").fit(parts, method="laplace")
    assert results.params.index.tolist() == ["Intercept", "dose[T.2]", "dose[T.8]"]
