"""Each remedy that an error about a table names is followed, and gives the right answer."""

import ast
import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.data.formulas import parse
from bayesreg.data.outcomes import check_two_labels, outcome_labels
from bayesreg.data.rows import Rows
from tests.support.wards import MODELS, NUMERIC, assert_same, table

WARDS = table().assign(size=lambda d: 100 * d["size"])
RATES = MODELS["rates"]


def refusal(call, *args, **options):
    with pytest.raises(ValueError, match=r"\w") as caught:
        call(*args, **options)
    return str(caught.value)


def with_thousands(mark):
    return WARDS.assign(size=[f"{size:,}".replace(",", mark) for size in WARDS["size"]]).to_csv(index=False)


@pytest.mark.parametrize(
    ("name", "text", "option"),
    [
        ("rates", WARDS.to_csv(index=False, sep=";"), "sep"),
        ("rates", WARDS.to_csv(index=False, sep="\t"), "sep"),
        ("rates", WARDS.to_csv(index=False, sep=";", decimal=","), "sep"),
        ("rates", WARDS.to_csv(index=False).replace(",", ", "), "skipinitialspace"),
        ("normal", WARDS.to_csv(index=False, decimal=","), "decimal"),
        *(("proportions", with_thousands(mark), "thousands") for mark in ",. '"),
        ("rates", WARDS.replace({"ward": {"ash": "NA"}}).to_csv(index=False), "keep_default_na"),
    ],
    ids=lambda value: value[-12:],
)
def test_the_option_named_reads_the_file(name, text, option):
    message = refusal(MODELS[name].fit, pd.read_csv(io.StringIO(text)))
    value = ast.literal_eval(re.search(rf"""{option}=('[^']+'|"'"|False|True)""", message)[1])
    assert_same(MODELS[name].fit(pd.read_csv(io.StringIO(text), **{option: value})), MODELS[name].fit(WARDS))


def with_cell(name, cell):
    data = WARDS.astype({name: object})
    data.loc[3, name] = cell
    return data


@pytest.mark.parametrize("cell", ["N.A.", "not recorded", "?"])
def test_an_unrecorded_count_can_be_left_out(cell):
    text = with_cell("events", cell).to_csv(index=False)
    assert f"na_values=[{cell!r}]" in refusal(RATES.fit, pd.read_csv(io.StringIO(text)))
    results = RATES.fit(pd.read_csv(io.StringIO(text), na_values=[cell]), missing="drop")
    assert_same(results, RATES.fit(WARDS.drop(3)))


SUPPRESSED = {"<5": "(0, 4)", "<=10": "(0, 10)", "≤ 3": "(0, 3)", "1-4": "(1, 4)", "1 to 9": "(1, 9)"}


@pytest.mark.parametrize("name", ["rates", "proportions", "logit"])
@pytest.mark.parametrize("cell", [*SUPPRESSED, "Suppressed", "*", "(D)", "x", ".."])
@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_a_suppressed_count_is_never_steered_out_of_the_fit(name, cell, missing):
    message = refusal(MODELS[name].fit, with_cell("events", cell), missing=missing)
    assert f"BayesGLM(..., suppressed={{{cell!r}: {SUPPRESSED.get(cell, '(least, most)')}}})" in message
    assert not re.search("missing|na_values|drop", message)


@pytest.mark.parametrize(("name", "column"), [("rates", "size"), ("logit", "size"), ("normal", "y")])
def test_only_events_can_be_declared_suppressed(name, column):
    assert not re.search("suppressed|missing", refusal(MODELS[name].fit, with_cell(column, "<5")))


def test_an_empty_column_cannot_be_mended_by_dropping_rows():
    assert "drop" not in refusal(RATES.fit, WARDS.assign(events=np.nan))


def test_a_title_is_skipped():
    text = "Wards in 2020,,,,,,\n" + WARDS.to_csv(index=False)
    assert "skiprows" in refusal(RATES.fit, pd.read_csv(io.StringIO(text)))
    assert_same(RATES.fit(pd.read_csv(io.StringIO(text), skiprows=1)), RATES.fit(WARDS))


def test_a_total_is_removed_or_relabelled():
    data = pd.concat([WARDS, pd.DataFrame([{"ward": "All", "answer": "no", **WARDS[NUMERIC].sum()}], [99])])
    assert "row 99. Remove it. If it is an ordinary row, replace its 'All' under 'ward'" in refusal(
        RATES.fit, data
    )
    assert RATES.fit(data.drop(99)).nobs == 15
    assert RATES.fit(data.replace("All", "oak")).nobs == 16


def test_what_is_not_a_table_is_made_one():
    model, lazy = br.PoissonGamma("events"), pl.from_pandas(WARDS).lazy()
    assert ".to_frame()" in refusal(model.fit, WARDS["events"])
    assert "collect" in refusal(model.fit, lazy)
    assert_same(model.fit(WARDS["events"].to_frame()), model.fit(lazy.collect()))


def columns(right, data):
    formula = parse(f"y ~ {right}")
    design = formula.design(formula.rows(data))
    return design.matrix[:, 1:] if design.offset is None else design.offset[:, None]


X, CODES = WARDS[["x"]].to_numpy(), WARDS.assign(k=["1.1", "1.10", "2"] * 5)
DUMMIES = np.eye(3)[np.arange(15) % 3, 1:]
GENES = WARDS.assign(k=["AA", "Aa", "aa"] * 5)


@pytest.mark.parametrize(
    ("right", "data", "advice", "mended", "change", "expected"),
    [
        ("x * x", WARDS, "I(x**2)", "I(x**2)", None, X**2),
        ("x^2", WARDS, "I(x**2)", "I(x**2)", None, X**2),
        ("1 - offset(x)", WARDS, "+ offset(-x)", "1 + offset(-x)", None, -X),
        ("x:offset(x + 1)", WARDS, "offset(a * b)", "offset(x * (x + 1))", None, X * (X + 1)),
        ("ln(exp(x))", WARDS, "'log'", "log(exp(x))", None, X),
        ("a b", WARDS.assign(**{"a b": X}), "`backticks`", "`a b`", None, X),
        ("k", CODES, "C(...)", "C(k)", None, DUMMIES),
        ("k", CODES, '.astype("category")', "k", lambda k: k.astype("category"), DUMMIES),
        ("k", CODES, "pd.to_numeric", "k", pd.to_numeric, [[1.1], [1.1], [2]] * 5),
        ("k", CODES.replace("2", "3+"), "C(...)", "C(k)", None, DUMMIES),
        ("k", GENES, '.astype("category")', "k", lambda k: k.astype("category"), DUMMIES),
        ("C(k)", GENES, '.astype("category")', "C(k)", lambda k: k.astype("category"), DUMMIES),
    ],
)
def test_the_formula_named_gives_the_columns_meant(right, data, advice, mended, change, expected):
    assert advice in refusal(columns, right, data)
    assert_allclose(columns(mended, data.assign(k=change(data["k"])) if change else data), expected)


def test_the_terms_named_for_partitions_work_there():
    dd = pytest.importorskip("dask.dataframe")
    data = WARDS.assign(x=WARDS["x"] + 4)
    parts = dd.from_pandas(data, npartitions=3)
    message = refusal(parse("y ~ bs(x, df=4)").settle, parts)
    terms = re.findall(r"(?:bs|poly|I)\(.*?\)", message.partition("as in")[2].replace("...", "4"))
    assert len(terms) == 3
    for term in terms:
        encoder = parse(f"y ~ {term}").settle(parts)
        assert encoder.stateless
        assert_allclose(encoder.design(Rows(data, ())).matrix[:, 1:], columns(term, data))


def test_a_text_outcome_is_read_once_its_event_is_named():
    def read(data, success=None):
        rows = Rows(data, ["answer"])
        check_two_labels("answer", outcome_labels(rows, "answer", success), success)
        return rows.binomial("answer", None, success)[0].tolist()

    two = WARDS[WARDS["answer"] != "unsure"]
    assert "success=" in refusal(read, two)
    assert "Did you mean 'yes'" in refusal(read, two, "Yes")
    assert read(two, "yes") == [0, 1] * 5
    assert "df['answer'] == 'yes', and leave out success=" in refusal(read, WARDS, "yes")
    assert read(WARDS.assign(answer=WARDS["answer"] == "yes")) == [0, 0, 1] * 5
