"""A table that cannot be used as given is refused, and the error says where and why."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesreg as br
from tests.support.wards import MODELS, NUMERIC, REGRESSIONS, assert_same, group_labels, reference, table

each_estimator = pytest.mark.parametrize("name", MODELS)


@each_estimator
@pytest.mark.parametrize(
    "cell",
    ["n/a", "1,5", np.inf, 1e200, 10**400, 1j, [1], pd.Timestamp("2020"), np.timedelta64(1, "D")],
    ids=lambda cell: repr(cell)[:12],
)
def test_a_bad_cell_is_named_by_fit_and_update(name, cell):
    column = "y" if name in ("normal", "empirical") else "events"
    data = table().astype({column: object}).rename(index="r{}".format)
    data.at["r6", column] = cell
    for call in (MODELS[name].fit, reference(name)[0].update):
        with pytest.raises(br.DataError, match=f"'{column}'.* in row 'r6'"):
            call(data)


@pytest.mark.parametrize("name", ["rates", "shares", "proportions", "logit"])
def test_shares_typed_where_counts_belong(name):
    data = table()
    with pytest.raises(br.DataError, match=r"'events' must hold whole counts.*not shares"):
        MODELS[name].fit(data.assign(events=data["events"] / data["size"]))
    recovered = data.assign(events=data["events"] / data["size"] * data["size"])
    assert_same(MODELS[name].fit(recovered), reference(name)[0])


@each_estimator
@pytest.mark.parametrize("twin", ["Cedar", "cedar ", "\xa0cedar", "\ufeffcedar", "\uff43edar"])
def test_labels_that_look_alike_are_pointed_out(name, twin):
    more = table().head(1).assign(ward=twin)
    results, both = reference(name)[0], pd.concat([table(), more])
    for call, data in ((MODELS[name].fit, both), (results.update, more), (results.predict, more)):
        with pytest.raises(br.DataError, match=r"'ward'.*case, spaces"):
            call(data)
    assert len(group_labels(MODELS[name].fit(both.astype({"ward": "category"})))) == 6


def test_an_accent_typed_in_two_ways_is_pointed_out():
    with pytest.raises(br.DataError, match="encoding"):
        MODELS["rates"].fit(table().head(2).assign(ward=["caf\u00e9", "cafe\u0301"]))


@each_estimator
def test_a_misspelt_key_column_does_not_make_every_group_new(name):
    with pytest.raises(br.DataError, match="Did you mean 'Ward '"):
        reference(name)[0].predict(table().rename(columns={"ward": "Ward "}))


@each_estimator
@pytest.mark.parametrize(("first", "note"), [(False, "Total"), (True, "All wards"), (False, None)])
def test_a_line_of_totals_is_refused(name, first, note):
    data = table().assign(note="ward")
    total = pd.DataFrame([{"note": note, "ward": "ash", "answer": "yes", **data[NUMERIC].sum()}], index=[99])
    with pytest.raises(br.DataError, match=r"total of the other rows.*row 99"):
        MODELS[name].fit(pd.concat([total, data] if first else [data, total]))


@pytest.mark.parametrize("name", REGRESSIONS)
@pytest.mark.parametrize("spelling", ["({})", "{}-", "${}", "{}%"])
def test_formatted_amounts_do_not_become_categories(name, spelling):
    with pytest.raises(br.DataError, match="'x' must hold numbers"):
        REGRESSIONS[name].fit(table().assign(x=table()["se"].map(spelling.format)))


@pytest.mark.parametrize(
    ("labels", "events"),
    [
        (["a", "b", "All Saints"], [1, 2, 3]),
        (["a", "b", "Sumner"], [10, 20, 30]),
        (["All of the time", "Sometimes", "Never"], [50, 30, 20]),
        (["Total hip replacement", "Resurfacing", "Revision"], [50, 30, 20]),
        (["Overall survival", "Relapse", "Response"], [50, 30, 20]),
        (["All ages"] * 4, [30, 10, 0, 20]),
        (["Total"] * 4, [30, 10, 0, 20]),
        (["a", "b", "c", None], [1, 1, 1, 3]),
    ],
)
def test_a_row_that_happens_to_equal_the_rest_is_kept(labels, events):
    data = pd.DataFrame({"note": labels, "events": events, "size": 100})
    assert br.PoissonGamma("events", exposure="size").fit(data).nobs == len(data)


@pytest.mark.parametrize("label", ["TOTAL:", "All", "Grand total", "All ages", "UK total", "Total (n = 6)"])
@pytest.mark.parametrize("at", range(4))
@pytest.mark.parametrize("in_index", [False, True])
def test_a_total_of_small_counts_is_found_anywhere(label, at, in_index):
    rows = [("young", 1, 100), ("adult", 2, 300), ("old", 3, 200)]
    data = pd.DataFrame([*rows[:at], (label, 6, 600), *rows[at:]], columns=["age", "events", "size"])
    with pytest.raises(br.DataError, match="total of the other rows"):
        br.PoissonGamma("events", exposure="size").fit(data.set_index("age") if in_index else data)


@each_estimator
@pytest.mark.parametrize(
    ("saved", "advice"),
    [
        (lambda d: d.to_csv(index=False, sep=";"), "sep=';'"),
        (lambda d: d.to_csv(index=False, sep=";", decimal=","), "sep=';'"),
        (lambda d: d.to_csv(index=False, sep="\t"), r"sep='\\t'"),
        (lambda d: "Wards in 2020,,,,,,\n\n" + d.to_csv(index=False), "skiprows"),
        (lambda d: "Wards in 2020\n" + d.to_csv(index=False), "skiprows"),
        (lambda d: d.assign(events=d.events + 0.5).to_csv(index=False, decimal=","), "decimal=','"),
        (lambda d: d.assign(events="1,200", y="1,200.5").to_csv(index=False), "thousands=','"),
        (lambda d: d.assign(events="1 200", y="1 200.5").to_csv(index=False), "thousands=' '"),
        (lambda d: d.to_csv(index=False) * 2, "repeats the header"),
    ],
)
def test_a_file_read_with_the_wrong_options_says_which(name, saved, advice):
    with pytest.raises(br.DataError, match=advice):
        MODELS[name].fit(pd.read_csv(io.StringIO(saved(table()))))


@pytest.mark.parametrize(
    "data",
    [None, "wards.csv", np.ones((3, 2)), table()["y"], {}, [], [1, 2], {"events": [[1]]}, pl.LazyFrame()],
)
def test_what_is_not_a_table(data):
    for model in MODELS.values():
        with pytest.raises(br.DataError):
            model.fit(data)
