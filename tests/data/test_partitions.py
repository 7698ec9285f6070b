"""Iterators and Dask frames give the in-memory answer, and their rows stay where they are."""

import gc
import io
import os
import pickle
import weakref
from dataclasses import replace
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dask.callbacks import Callback
from dask.distributed import Client, LocalCluster

import bayesreg as br
from tests.support.wards import MODELS, REGRESSIONS, WARDS, assert_same, group_labels, models, table

SUMS = {name: model for name, model in MODELS.items() if name != "logit"}
STREAMED = SUMS | {"raw normal": br.HierNormal("y", group="ward"), "slope": REGRESSIONS["normal slope"]}
PARTITIONED = STREAMED | {"logit": REGRESSIONS["logit slope"]}
DATA = table(60)


@pytest.fixture(autouse=True)
def _one_task_at_a_time():
    with dask.config.set(scheduler="synchronous"):
        yield


def pieces(data, cuts=(0, 0, 1, 3, 4, 9, 9, 20, 21, 40, 41)):
    """Cut into blocks, some empty, and more than are merged at once."""
    return [data.iloc[start:stop] for start, stop in zip(cuts, [*cuts[1:], None], strict=True)]


def as_dask(blocks):
    return dd.from_delayed([dask.delayed(block) for block in blocks], blocks[-1].head(0), verify_meta=False)


ITERATORS = {
    "generator": lambda d: iter(pieces(d)),
    "read_csv": lambda d: pd.read_csv(io.StringIO(d.to_csv(index=False)), chunksize=13),
    "polars": lambda d: pl.from_pandas(d).iter_slices(25),
    "arrow reader": lambda d: pa.Table.from_pandas(d).to_reader(max_chunksize=25),
}


@pytest.mark.parametrize("name", STREAMED)
@pytest.mark.parametrize("source", ITERATORS)
def test_an_iterator_gives_the_in_memory_answer(name, source):
    assert_same(STREAMED[name].fit(ITERATORS[source](DATA)), STREAMED[name].fit(DATA))


@pytest.mark.parametrize("name", PARTITIONED)
def test_dask_gives_the_in_memory_answer_and_counts_rows_alike(name):
    data, model = DATA.assign(note="seen"), PARTITIONED[name]
    data.loc[5] = data.loc[7, list(DATA)] = data.loc[30, ["events", "y"]] = None
    expected = model.fit(data, missing="drop")
    results = model.fit(as_dask(pieces(data, (0, 0, 5, 6))), missing="drop")
    assert_same(results, expected, rtol=1e-6 if name == "logit" else 1e-8)
    for note in ("1 row empty in every column", "2 rows with missing values"):
        assert note in results.summary().as_text()


@pytest.mark.parametrize("name", PARTITIONED)
def test_update_takes_partitions(name):
    results = PARTITIONED[name].fit(DATA.head(30)).update(dd.from_pandas(DATA.tail(30), 2))
    assert_same(results, PARTITIONED[name].fit(DATA), rtol=1e-6 if name == "logit" else 1e-8)


def test_a_sampled_logit_settles_its_terms_on_all_partitions():
    data = DATA.sort_values(["answer", "x"], ignore_index=True)
    model = br.BayesLogit("events ~ scale(x) + answer", trials="size")
    results, expected = model.fit(dd.from_pandas(data, 3), rng=1), model.fit(data, rng=2)
    assert results.params.index.equals(expected.params.index)
    assert (abs(results.params - expected.params) < 4 * np.sqrt(2 / 4000) * expected.bse).all()
    assert results.log_evidence == pytest.approx(expected.log_evidence, abs=0.05)


@pytest.mark.parametrize("source", [iter, as_dask])
def test_variances_merge_without_cancellation(source):
    model = STREAMED["raw normal"]
    results, expected = model.fit(source(pieces(DATA.assign(y=DATA["y"] + 2.0**30)))), model.fit(DATA)
    assert results.params[["tau", "sigma"]].tolist() == pytest.approx(expected.params.iloc[1:], rel=1e-6)


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize("source", [iter, as_dask])
def test_labels_survive_partitions(name, source):
    levels = pd.CategoricalDtype(["oak", *WARDS[::-1]], ordered=True)
    data = DATA.astype({"ward": levels}).assign(year=pd.to_datetime(["2021", "2020"] * 30))
    for key in ("ward", ["ward", "year"]):
        model = models(ward=key)[name]
        results, expected = model.fit(source(pieces(data, (0, 0, 2)))), model.fit(data)
        pd.testing.assert_index_equal(group_labels(results), group_labels(expected))
        assert_same(results, expected)


@pytest.mark.parametrize("name", SUMS)
def test_categories_that_each_partition_found_for_itself(name):
    data = DATA.sort_values("ward", ascending=False, ignore_index=True)
    unknown = dd.from_pandas(data, 3).astype({"ward": "category", "answer": "category"})
    assert not unknown["ward"].cat.known
    results = SUMS[name].fit(unknown)
    assert group_labels(results).tolist() == WARDS
    assert_same(results, SUMS[name].fit(data))


@pytest.mark.parametrize("name", SUMS)
def test_blocks_whose_dtypes_differ(name):
    data = DATA.assign(ward=np.arange(60) % 5)
    a, b, c, d = pieces(data, (0, 10, 20, 40))
    blocks = [a, b.astype({"ward": float, "events": float}), c.convert_dtypes(), d.astype(object)]
    results = SUMS[name].fit(iter(blocks))
    assert group_labels(results).tolist() == [0, 1, 2, 3, 4]
    assert_same(results, SUMS[name].fit(data))
    with pytest.raises(br.DataError, match=r"'ward'.*or type: \[0, '0'\]"):
        SUMS[name].fit(iter([a, b.astype({"ward": str})]))


@pytest.mark.parametrize("name", PARTITIONED)
def test_an_error_names_the_block_the_column_and_the_row(name):
    data = DATA.astype({"events": float})
    data.loc[33, ["events", "y"]] = np.inf
    blocks = pieces(data, (0, 10, 30, 40))
    for source in [as_dask(blocks)] + [iter(blocks)] * (name != "logit"):
        with pytest.raises(br.DataError, match=r"block 2 .*'(events|y)' must be finite: inf in row 33"):
            PARTITIONED[name].fit(source)
    with pytest.raises(br.DataError, match=r"Did you mean '(EVENTS|Y)'"):
        PARTITIONED[name].fit(dd.from_pandas(DATA.rename(columns={"events": "EVENTS", "y": "Y"}), 2))
    with pytest.raises(br.DataError, match="no rows"):
        PARTITIONED[name].fit(as_dask([DATA.head(0)] * 2))


@pytest.mark.parametrize(
    ("model", "source", "advice"),
    [
        (REGRESSIONS["logit slope"], iter, "dask.dataframe"),
        (MODELS["logit"], as_dask, "random term"),
        (br.HierNormal("y ~ answer", group="ward"), iter, r"levels=\["),
        (br.HierNormal("y ~ bs(x, df=4)", group="ward"), as_dask, r"knots=\["),
        (MODELS["rates"], lambda _: iter([]), "used up"),
    ],
)
def test_what_cannot_be_done_in_blocks_is_refused(model, source, advice):
    with pytest.raises(br.DataError, match=advice):
        model.fit(source(pieces(DATA, (0, 30))))


@pytest.mark.parametrize("name", PARTITIONED)
def test_prediction_asks_for_one_table(name):
    with pytest.raises(br.DataError, match=r"one table"):
        PARTITIONED[name].fit(DATA).predict(dd.from_pandas(DATA, 2))


@pytest.mark.parametrize("name", STREAMED)
def test_a_chunk_is_let_go_before_the_next_but_one(name):
    read = []

    def chunks():
        for seed in range(4):
            gc.collect(1)
            assert all(chunk() is None for chunk in read[:-1])
            read.append(weakref.ref(chunk := table(5_000, seed)))
            yield chunk

    assert len(pickle.dumps(STREAMED[name].fit(chunks()).statistics)) < 10_000


@pytest.mark.parametrize("name", PARTITIONED)
def test_no_task_sees_two_partitions_and_only_statistics_come_back(name):
    frames, answers = [], []

    def after_task(key, result, *_):
        if isinstance(result, pd.DataFrame | pd.Series):
            frames.append(len(result))
        else:
            answers.append(len(pickle.dumps(result)))

    data = dd.from_map(table, [20_000] * 3, range(3), meta=DATA.head(0))
    with Callback(posttask=after_task):
        results = PARTITIONED[name].fit(data, method="laplace" if name == "logit" else None)
    assert results.nobs == 60_000
    assert max(frames, default=0) <= 20_000
    assert 0 < max(answers) < 20_000  # less than a byte for each row of one partition


def block_that_ends_its_first_worker(seed, folder, parent):
    assert os.getpid() != parent
    if seed == 2 and not (marker := Path(folder, "ended")).exists():
        marker.touch()
        os._exit(1)
    return table(20, seed)


@pytest.mark.slow
def test_a_cluster_gives_the_same_answers_and_outlives_a_worker(tmp_path):
    whole = pd.concat([table(20, seed) for seed in range(4)], ignore_index=True)
    blocks = dd.from_map(
        block_that_ends_its_first_worker, range(4), args=[str(tmp_path), os.getpid()], meta=DATA.head(0)
    )
    with (
        dask.config.set(scheduler=None),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path),
        ) as cluster,
        Client(cluster),
    ):
        for name, model in PARTITIONED.items():
            method = "laplace" if name == "logit" else None
            assert_same(model.fit(blocks, method=method), model.fit(whole, method=method))
            assert (tmp_path / "ended").exists()
        with pytest.raises(br.DataError, match=r"block \d .*'x' cannot be negative"):
            replace(MODELS["rates"], exposure="x").fit(blocks)
