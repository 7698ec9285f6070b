"""The same table gives the same answer however it is held, through fit, update and prediction."""

import datetime
import pickle
import warnings
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from tests.support.wards import (
    ALL,
    COLUMNS,
    MODELS,
    NUMERIC,
    WARDS,
    assert_same,
    group_labels,
    models,
    reference,
    table,
)

each_estimator = pytest.mark.parametrize("name", MODELS)


def cells(convert, columns=NUMERIC):
    return lambda d: d.assign(**{c: pd.Series(map(convert, d[c].tolist()), d.index, object) for c in columns})


def typed(dtype, columns=NUMERIC):
    return lambda d: d.astype(dict.fromkeys(columns, dtype))


def indexed(make):
    return lambda d: d.set_axis(make(len(d)))


TEXT = ["ward", "answer"]
FORMS = {
    "int8": typed("int8", ["events", "size"]),
    "uint64": typed("uint64", ["events", "size"]),
    "float16": typed("float16"),
    "long double": typed(np.longdouble),
    "big-endian": lambda d: d.astype({"events": ">i4", "size": ">i8", "x": ">f8", "y": ">f4"}),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow-backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "arrow decimal": lambda d: typed(pd.ArrowDtype(pa.decimal128(12, 3)))(cells(Decimal)(d)),
    "arrow dictionary": typed(pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())), TEXT),
    "arrow string view": lambda d: d.assign(
        **{c: pd.arrays.ArrowExtensionArray(pa.array(d[c].tolist(), pa.string_view())) for c in TEXT}
    ),
    "python strings": typed("string[python]", TEXT),
    "objects": lambda d: d.astype(object),
    "Decimal": cells(Decimal),
    "Fraction": cells(Fraction),
    "numpy scalars": cells(np.float32),
    "numbers as text": cells(
        lambda cell: f" {cell} ".replace("-", "\N{MINUS SIGN}"), ["events", "size", "y", "se"]
    ),
    "sparse": lambda d: typed(pd.SparseDtype(object), TEXT)(typed(pd.SparseDtype(float, 0.0))(d)),
    "categorical": typed("category", [*TEXT, "events", "size", "se", "y"]),
    "one index label": indexed(lambda n: ["same"] * n),
    "missing index labels": indexed(lambda n: [np.nan] * n),
    "MultiIndex": indexed(lambda n: pd.MultiIndex.from_arrays([np.arange(n) // 2, ["a"] * n])),
    "dates": indexed(lambda n: pd.date_range("2020-03-01", periods=n, tz="Europe/Paris")),
    "periods": indexed(lambda n: pd.period_range("2020-03", periods=n, freq="M")),
    "intervals": indexed(lambda n: pd.IntervalIndex.from_arrays(np.arange(n), np.arange(n) + 5)),
    "categorical index": indexed(lambda n: pd.CategoricalIndex(np.arange(n) % 2)),
    "keys in the index": lambda d: d.set_index(["ward", "x"]),
    "key in both": lambda d: d.set_index("ward", drop=False),
    "second header row": lambda d: d.set_axis(pd.MultiIndex.from_product([d.columns, [""]]), axis=1),
    "odd unused columns": lambda d: pd.concat(
        [d, d[["x", "x"]].add_prefix("old "), d[[]].assign(lists=[[1]] * len(d), gap=None)], axis=1
    ),
    "dict of arrays": lambda d: {c: d[c].to_numpy() for c in d},
    "dict of Polars columns": lambda d: pl.from_pandas(d).to_dict(),
    "dict of Arrow columns": lambda d: {c: pa.array(d[c]) for c in d},
    "records": lambda d: d.to_dict("records"),
    "record array": lambda d: d.to_records(index=False),
    "polars": lambda d: pl.from_pandas(d).with_columns(pl.struct("x").alias("s"), pl.lit(None).alias("n")),
    "polars enum": lambda d: pl.from_pandas(d).cast(
        {"ward": pl.Enum(WARDS), "answer": pl.Categorical, "y": pl.Decimal(12, 3), "size": pl.Int128}
    ),
    "pyarrow": pa.Table.from_pandas,
    "pyarrow with an index": lambda d: pa.Table.from_pandas(d.set_index("ward")),
    "pyarrow batch": pa.RecordBatch.from_pandas,
    "pyarrow dictionary": lambda d: pa.Table.from_pandas(typed("category", TEXT)(d)),
}


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_fit_update_and_prediction(name, form):
    change, data = FORMS[form], table()
    expected, predicted, predictive = reference(name)
    results = ALL[name].fit(change(data.head(9))).update(change(data.tail(6)))
    assert_same(results, expected)
    assert_allclose(results.predict(change(data.tail(4))), predicted, rtol=1e-8)
    assert_allclose(results.predictive(change(data.tail(4))).params, predictive, rtol=1e-8)


UNGROUPED = {
    "rates": br.PoissonGamma("events", exposure="size", pooling="none"),
    "shares": br.DirichletMultinomial(["events", "size"], pooling="none"),
    "proportions": br.HierBetaBinomial("events", trials="size", pooling="none"),
    "normal": br.HierNormal("y", se="se", tau=1.0),
    "empirical": br.EmpiricalBayesNormal("y", se="se"),
}


@pytest.mark.parametrize("name", UNGROUPED)
@pytest.mark.parametrize("form", ["MultiIndex", "dates", "periods", "intervals"])
def test_without_a_key_the_index_labels_the_groups(name, form):
    data = FORMS[form](table())
    data = data[~data.index.duplicated()]
    results = UNGROUPED[name].fit(data.head(5)).update(data.iloc[5:])
    assert group_labels(results).equals(data.index)
    means = results.groups.params.to_numpy().reshape(len(data), -1)
    assert_allclose(np.reshape(results.predict(data.iloc[[6, 2]]), (2, -1)), means[[6, 2]])
    assert "Results" in results.summary().as_text()


NAMES = {
    "awkward": ["ward no.", "# events (all)", "class", "x", "y ~ z", "s.e. `%`", "答え\n"],
    "ours": ["mean", "raw", "sd", "x", "Intercept", "tau", "new_group"],
    "numbers": [0, 1, 2.5, "x", 4, "5", -1],
    "dates": [*pd.date_range("2020", periods=7)],
    "tuples": [("a", name) for name in COLUMNS],
}


@each_estimator
@pytest.mark.parametrize("kind", NAMES)
def test_any_column_name(name, kind):
    names = dict(zip(COLUMNS, NAMES[kind], strict=True))
    data = table().set_axis(pd.Index(NAMES[kind]), axis=1)
    if kind == "tuples":  # as categories, a tuple lists count columns
        names["answer"], data = "answer", data.set_index(table()["answer"])
    model = models(**{role: label for role, label in names.items() if role != "x"})[name]
    results = model.fit(data.head(9)).update(data.tail(6))
    assert_same(results, reference(name)[0])
    assert_allclose(results.predictive(data.tail(4)).params, reference(name)[2], rtol=1e-8)
    assert "birch" in results.summary().as_text()


def test_a_standard_error_that_could_be_a_column_or_a_number():
    with pytest.raises(br.DataError, match="se=1 could be"):
        br.HierNormal(0, se=1).fit(pd.DataFrame(table()[["y", "se"]].to_numpy()))


KEYS = {
    "integers": pd.Index([-3, 2, 10, 11, 2**40]),
    "extreme integers": pd.Index([-(2**63), 0, 2**53, 2**53 + 1, 2**63 - 1]),
    "unsigned": pd.Index(np.array([0, 1, 2**63, 2**64 - 2, 2**64 - 1], dtype=np.uint64)),
    "nullable": pd.Index([1, 2, 10, 20, 2**60 + 1], dtype="Int64"),
    "floats": pd.Index([-0.5, 0.1, 0.3, 0.1 + 0.2, np.inf]),
    "codes": pd.Index(["007", "01", "1.0", "NA", "None"]),
    "timestamps": pd.DatetimeIndex(list(pd.date_range("2021-10-31", periods=5, freq="h", tz="Europe/Paris"))),
    "dates": pd.Index([datetime.date(2020, month, 1) for month in range(1, 6)]),
    "periods": pd.period_range("2020Q3", periods=5, freq="Q"),
    "durations": pd.to_timedelta([1, 2, 3, 5, 8], unit="D"),
    "intervals": pd.IntervalIndex.from_tuples([(0, 5), (0, 18), (18, 65), (18, 99), (65, 99)]),
    "tuples": pd.Index([("a", 1), ("a", 2), ("b", 1), ("b", 2), ("c", 1)], tupleize_cols=False),
    "mixed": pd.Index([1, 2, 10, "other", "unknown"]),
    "bytes": pd.Index([b"a", b"b", b"c", b"d", b"\xff"]),
    "ordered": pd.CategoricalIndex(list("zaybx"), categories=list("zaybx"), ordered=True),
    "bins": pd.CategoricalIndex(pd.cut(np.arange(5), 5)),
}


@each_estimator
@pytest.mark.parametrize("kind", KEYS)
def test_labels_keep_their_type_and_order(name, kind):
    warnings.filterwarnings("ignore", ".*pooled as measurements")  # the first rows repeat few labels
    labels = KEYS[kind].rename("ward")
    data = table().assign(ward=labels[np.arange(15) % 5])
    results = MODELS[name].fit(data.iloc[[4, 3, 8, 1, 2]]).update(data.drop([4, 3, 8, 1, 2]))
    pd.testing.assert_index_equal(group_labels(results), labels)
    expected, predicted, _ = reference(name)
    assert_same(results, expected, rtol=1e-6)
    assert_allclose(results.predict(data.tail(4)), predicted, rtol=1e-6)
    assert "Results" in results.summary().as_text()


@each_estimator
@pytest.mark.parametrize("key", [["site", "year"], ("site", "year")])
def test_groups_keyed_by_several_columns(name, key):
    warnings.filterwarnings("ignore", ".*pooled as measurements")  # the first rows repeat few labels
    sites = pd.Categorical(["west", "west", "east", "east", "north"], ["west", "south", "east", "north"])
    years = pd.to_datetime(["2019", "2020", "2019", "2020", "2019"])
    labels = pd.MultiIndex.from_arrays([sites, years], names=key)
    data = pd.concat([table(), labels[np.arange(15) % 5].to_frame(index=False)], axis=1)
    results = models(ward=key)[name].fit(data.tail(6)).update(data.head(9))
    pd.testing.assert_index_equal(group_labels(results), labels)
    assert_same(results, reference(name)[0], rtol=1e-6)
    assert_allclose(results.predict(data.tail(4)), reference(name)[1], rtol=1e-6)
    unseen = results.get_prediction(data.head(2).assign(site=["south", None]))
    assert unseen.summary_frame()["new_group"].all()
    with pytest.raises(br.DataError, match=r"'site'.*'West' in row 0"):
        results.predict(data.head(1).assign(site="West"))


@each_estimator
@pytest.mark.parametrize("held_by", [lambda d: d, pa.Table.from_pandas, "polars", "later"])
def test_an_empty_level_is_a_group_without_data(name, held_by):
    levels, data = ["fir", "oak", *WARDS[:4]], table()
    declared = data.astype({"ward": pd.CategoricalDtype(levels)})
    if held_by == "later":
        results = MODELS[name].fit(data.head(9)).update(declared.tail(6))
    elif held_by == "polars":
        results = MODELS[name].fit(pl.from_pandas(data).cast({"ward": pl.Enum(levels)}))
    else:
        results = MODELS[name].fit(held_by(declared.head(9))).update(data.tail(6))
    assert group_labels(results).tolist() == levels
    assert_allclose(results.groups.bse["oak"], results.new_group.bse, rtol=0.05)


def test_a_polars_categorical_has_only_its_own_labels():
    other = pl.Series(["zebra", "fir"], dtype=pl.Categorical)
    data = pl.from_pandas(table()[::-1]).cast({"ward": pl.Categorical})
    assert group_labels(MODELS["rates"].fit(data)).tolist() == WARDS
    assert other[0] == "zebra"


def arrow_backed(data):
    return pd.DataFrame({name: pd.arrays.ArrowExtensionArray(data[name]) for name in data.column_names})


ARROW_FORMS = [lambda data: data, arrow_backed, lambda data: {name: data[name] for name in data.column_names}]


@pytest.mark.parametrize("form", ARROW_FORMS)
def test_an_arrow_dictionary_has_only_the_labels_of_its_rows(form):
    answers = pa.array(["gone", "yes", "no", "yes"]).dictionary_encode()
    results = br.DirichletMultinomial("answer").fit(form(pa.table({"answer": answers}).slice(1)))
    assert results.params.index.tolist() == ["no", "yes"]


@pytest.mark.parametrize("form", ARROW_FORMS)
@pytest.mark.parametrize(
    "unused",
    [
        pa.array([10**8] * 4, pa.date32()),
        pa.array([2**62] * 4, pa.timestamp("s")),
        pa.array([1] * 4, pa.timestamp("s", "No/Where")),
        pa.array([1] * 4, pa.time64("ns")),
        pa.array(["a"] * 4, pa.string_view()),
        pa.array([["a"]] * 4, pa.list_(pa.string_view())),
        pa.RunEndEncodedArray.from_arrays([4], [1]),
        pa.UnionArray.from_sparse(pa.array([0, 1] * 2, pa.int8()), [pa.array([1] * 4), pa.array(["a"] * 4)]),
        pa.DictionaryArray.from_arrays([0, 1] * 2, pa.array([[1], [2]])),
        pa.DictionaryArray.from_arrays([0, 1] * 2, pa.array(["a", None])),
    ],
    ids=lambda unused: str(unused.type),
)
def test_an_unused_arrow_column_stops_nothing(form, unused):
    data = pa.table({"events": [3, None, 1, 2], "unused": unused})
    model = br.PoissonGamma("events", prior=br.priors.Gamma(shape=1, rate=2))
    assert model.fit(form(data), missing="drop").params.item() == pytest.approx(7 / 5)


def test_an_arrow_column_that_pandas_cannot_hold_is_refused_if_read():
    data = pa.table({"ward": pa.array([10**8, 10**9], pa.date32()), "events": [1, 2], "size": [9, 9]})
    with pytest.raises(br.DataError, match="'ward'"):
        MODELS["rates"].fit(data)


def test_an_empty_dask_partition_adds_no_level(tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    table().to_csv(tmp_path / "wards.csv", index=False)
    data = dd.read_csv(tmp_path / "wards.csv", dtype=dict.fromkeys(TEXT, "category"))
    data = data.repartition(npartitions=9).shuffle("answer")
    assert_same(MODELS["shares"].fit(data), reference("shares")[0])
    assert group_labels(MODELS["rates"].fit(data)).tolist() == WARDS


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table])
def test_nulls_do_not_round_long_identifiers(library):
    data = library({"ward": [2**60, 2**60 + 1, None], "events": [1, 2, 3], "size": [9, 9, 9]})
    assert group_labels(MODELS["rates"].fit(data, missing="drop")).tolist() == [2**60, 2**60 + 1]


@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]", object, "Sparse[bool]", "category"])
def test_true_is_an_event(dtype):
    data = pd.DataFrame({"ill": pd.Series([True, False, False, True, True]).astype(dtype)})
    assert br.HierBetaBinomial("ill", pooling="complete").fit(data).params["p"] == pytest.approx(3.5 / 6)
    assert br.DirichletMultinomial("ill").fit(data).params.tolist() == pytest.approx([2.5 / 6, 3.5 / 6])
    flat = br.BayesLogit("ill", prior=br.priors.Flat()).fit(data)
    assert flat.predict(data.head(1)).item() == pytest.approx(3 / 5, abs=1e-4)


GAPS = {
    "None": lambda d: d.astype(object).where(d.notna(), None),
    "spaces": lambda d: d.astype(object).fillna("  "),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow-backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda d: d.astype("category"),
    "sparse": typed("Sparse[float]"),
    "masked arrays": lambda d: {c: np.ma.array(table()[c].to_numpy(), mask=d[c].isna()) for c in d},
    "polars": pl.from_pandas,
    "pyarrow": pa.Table.from_pandas,
}


@each_estimator
@pytest.mark.parametrize("form", GAPS)
def test_gaps_are_named_or_dropped_and_counted(name, form):
    data = table()
    data.loc[3, ["events", "y"]] = data.loc[7, "ward"] = data.loc[11] = None
    with pytest.raises(br.DataError, match=r"missing values: .* in row [37]\."):
        MODELS[name].fit(GAPS[form](data))
    results = MODELS[name].fit(GAPS[form](data), missing="drop")
    assert_same(results, MODELS[name].fit(table().drop([3, 7, 11])))
    text = results.summary().as_text()
    assert "1 row empty in every column" in text
    assert "2 rows with missing values" in text


@each_estimator
def test_rows_without_information_change_nothing(name):
    nothing = table().head(3).assign(events=0, size=0, se=np.inf)
    results, expected = reference(name)[0].update(nothing), reference(name)[0]
    assert_allclose(results.groups.params, expected.groups.params, rtol=1e-8)
    assert_allclose(results.bse, expected.bse, rtol=1e-8)


@pytest.mark.parametrize("name", ["normal", "empirical"])
def test_a_zero_standard_error_fixes_its_group(name):
    data = table()
    data.loc[0, "se"] = 0
    with pytest.warns(br.DataWarning, match="taken as exact"):
        row = MODELS[name].fit(data).groups.summary_frame().loc["ash"]
    assert row[["mean", "sd", "lower", "upper"]].tolist() == pytest.approx([data.y[0], 0, *[data.y[0]] * 2])


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("form", ["objects", "arrow-backed", "polars", "pyarrow"])
def test_no_rows(name, form):
    none, expected = FORMS[form](table().head(0)), reference(name)[0]
    with pytest.raises(br.DataError, match="no rows"):
        ALL[name].fit(none)
    assert_same(expected.update(none), expected)
    assert len(expected.predict(none)) == len(expected.predictive(none).summary_frame()) == 0


def test_one_row():
    row = {"events": 3, "size": 10, "y": 2.0, "se": 0.5}
    assert br.PoissonGamma("events", exposure="size").fit(row).params.item() == pytest.approx(0.35)
    assert br.DirichletMultinomial(["events", "size"]).fit(row).params["events"] == pytest.approx(3.5 / 14)
    assert br.HierNormal("y", se="se", tau=1.2).fit(row).bse["mu"] == pytest.approx(1.3)
    logit = br.BayesLogit("events", trials="size", prior=br.priors.Flat()).fit(row)
    assert logit.predict(row).item() == pytest.approx(0.3, abs=1e-4)


@pytest.mark.parametrize("held", [str, lambda day: day.date(), lambda day: day.as_unit("s")])
def test_a_date_finds_its_group_however_it_is_held(held):
    data = table().assign(ward=pd.date_range("2020", periods=5).tolist() * 3)
    results = MODELS["proportions"].fit(data)
    new = data.tail(4).assign(ward=data["ward"].map(held))
    assert_allclose(results.predict(new), reference("proportions")[1])


@pytest.mark.parametrize("model", [*ALL.values(), *UNGROUPED.values()])
def test_the_frame_and_the_results_are_independent(model):
    data = table()
    before, expected = pickle.dumps(data), model.fit(table())
    results = model.fit(data)
    prediction = results.predictive(data)
    assert pickle.dumps(data) == before
    data.loc[:, NUMERIC], data.loc[:, "ward"], data.index.name = 1, "elm", "edited"
    assert results.summary().as_text() == expected.summary().as_text()
    assert_same(results.update(table()), expected.update(table()))
    pd.testing.assert_frame_equal(prediction.summary_frame(), expected.predictive(table()).summary_frame())
