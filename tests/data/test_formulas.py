"""Formulas: designs against formulaic's own on clean data, and every trap on data that are not."""

import pickle
import subprocess
import sys
import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bayesreg import DataError, ImproperError
from bayesreg.data.formulas import parse
from bayesreg.data.kept import KeptRows
from bayesreg.data.rows import Rows

_rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": _rng.normal(size=60),
        "x": _rng.uniform(1, 9, 60),
        "z": _rng.normal(size=60),
        "k": _rng.integers(1, 4, 60),
        "a": _rng.choice(["low", "mid", "high"], 60),
        "b": _rng.choice(["f", "m"], 60),
        "odd name": _rng.normal(size=60),
    }
)


def design(text, frame=DATA):
    formula = parse(text, frame)
    return formula.design(formula.rows(frame))


def encode(encoder, frame):
    return encoder.design(Rows(frame, encoder.columns)).matrix


def assert_as_formulaic(right):
    ours, theirs = design(f"y ~ {right}"), formulaic.model_matrix(right, DATA, context={})
    assert list(ours.encoder.names) == list(theirs.columns)
    assert_allclose(ours.matrix, theirs.to_numpy(dtype=float), atol=1e-12)
    assert ours.matrix.flags.f_contiguous
    again = encode(pickle.loads(pickle.dumps(ours.encoder)), DATA.iloc[[7, 3]])
    assert_allclose(again, ours.matrix[[7, 3]], atol=1e-12)


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "x + z + a",
        "0 + a + b",
        "a * b * x",
        "a / x - 1",
        "(x + z + b)**2",
        "np.log(x) + log(x):b + I(x**2) + {x * z}",
        "scale(x) + center(z) + standardize(k) + scale(z, center=False)",
        "C(k) + C(a, Treatment('mid')) + C(b, Sum)",
        "C(a, contr.poly) + C(k, levels=[3, 2, 1])",
        "bs(x, df=5) + cr(z, df=3) + poly(k, 2)",
        "bs(x, df=4, include_intercept=True) + poly(z, 2, raw=True)",
        "0 + bs(x, df=4, include_intercept=True):b + C(a, Helmert):z",
        "0 + C(a, Sum) + C(k, [[1, 0], [0, 1], [2, 2]]) + cc(x, 3)",
        "`odd name` + np.exp(`odd name`) + Q('odd name'):x",
        "I(a == 'low') + I(x - x.mean())",
    ],
)
def test_designs_are_formulaics(right):
    assert_as_formulaic(right)


@given(
    st.lists(
        st.lists(st.sampled_from(["a", "b", "C(k)", "x"]), min_size=1, unique=True), min_size=1, max_size=4
    ),
    st.sampled_from(["0", "1"]),
)
def test_any_interactions_are_coded_as_formulaic_does(terms, intercept):
    assert_as_formulaic(" + ".join([intercept, *map(":".join, terms)]))


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.astype(object),
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype({"a": "category", "k": "int8"}),
        lambda d: d.astype({"a": pd.CategoricalDtype(["unused", "high", "low", "mid"])}),
        lambda d: d.set_axis([0] * len(d)),
        lambda d: d.set_index("a"),
    ],
)
def test_the_way_columns_are_held_does_not_matter(change):
    text = "y ~ x + a * center(z) + C(k) + I(k * 100) + I((z > 0) + (x > 5))"
    expected, got = design(text), design(text, change(DATA))
    assert got.encoder.names == expected.encoder.names
    assert_allclose(got.matrix, expected.matrix)
    assert_allclose(encode(expected.encoder, change(DATA)), expected.matrix)
    assert got.matrix[:, got.encoder.names.index("I((z > 0) + (x > 5))")].max() == 2


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("bs(x, knots=[6, 3])", "bs(x, knots=[3, 6])"),
        ("bs(x, None, (6, 3))", "bs(x, knots=[3, 6])"),
        ("cr(x, knots=[6, 3])", "cr(x, knots=[3, 6])"),
        ("C(a, Treatment)", "a"),
        ("C(a, contr.treatment) * x", "a * x"),
        ("poly(x, 2, True)", "x + I(x**2)"),
    ],
)
def test_other_spellings_give_the_same_columns(written, meant):
    assert_allclose(design(f"y ~ {written}").matrix, formulaic.model_matrix(meant, DATA), atol=1e-12)


def test_text_in_arithmetic_is_an_amount():
    got = design("y ~ log(x) + I(k)", DATA.astype({"x": str, "k": str})).matrix
    assert_allclose(got[:, 1:], np.c_[np.log(DATA["x"]), DATA["k"]])


DAYS = 19_700 + np.arange(60.0)
DATES = pd.Series(pd.date_range("2023-12-09", periods=60))
DATES_HELD = {
    **{unit: DATES.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")},
    "UTC": DATES.dt.tz_localize("UTC"),
    "dates": DATES.dt.date,
    "timestamps": DATES.astype(object),
    "arrow dates": DATES.astype("date32[pyarrow]"),
    "arrow timestamps": DATES.astype("timestamp[ms][pyarrow]"),
}


@pytest.mark.parametrize("fitted", DATES_HELD)
def test_dates_are_counted_in_days(fitted):
    text = "y ~ t + center(t) + I(t - t.min()) + I(t.dt.day)"
    got = design(text, DATA.assign(t=DATES_HELD[fitted]))
    expected = np.c_[np.ones(60), DAYS, DAYS - DAYS.mean(), DAYS - DAYS[0], DATES.dt.day]
    assert_allclose(got.matrix, expected)
    for held in (*DATES_HELD.values(), DATES.dt.strftime("%Y-%m-%d")):
        assert_allclose(encode(got.encoder, pd.DataFrame({"t": held[-3:]})), expected[-3:])
    for wrong in (2024, "01/02/2024", pd.Timedelta(days=1)):
        with pytest.raises(DataError, match="'t' must hold dates"):
            encode(got.encoder, pd.DataFrame({"t": [wrong]}))


def test_an_instant_is_the_same_in_any_time_zone():
    paris = DATES.dt.tz_localize("Europe/Paris")
    got = design("y ~ t + bs(t, df=3) + I(t.dt.hour)", DATA.assign(t=paris))
    assert_allclose(got.matrix[:, 1], DAYS - 1 / 24, rtol=1e-12)
    for held in (paris.dt.tz_convert("Asia/Tokyo").dt.as_unit("s"), DATES):
        assert_allclose(encode(got.encoder, pd.DataFrame({"t": held})), got.matrix, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["timedelta64[s]", "timedelta64[ns]", "duration[ms][pyarrow]", object])
def test_durations_are_counted_in_days(dtype):
    frame = DATA.assign(t=pd.to_timedelta(12 * DATA["k"], unit="h").astype(dtype))
    assert_allclose(design("y ~ t + log(t)", frame).matrix[:, 1:].T, [DATA["k"] / 2, np.log(DATA["k"] / 2)])


@pytest.mark.parametrize("right", ["g", "C(g)", "C(g, Treatment('aa')) * x"])
def test_declared_levels_may_differ_only_in_case(right):
    frame = DATA.assign(g=pd.Categorical(["AA", "Aa", "aa"] * 20, ["AA", "Aa", "aa"]))
    assert_allclose(design(f"y ~ {right}", frame).matrix, formulaic.model_matrix(right, frame))


def test_tuples_are_labels():
    assert design("y ~ a", DATA.assign(a=[(1, 2), (3, 4)] * 30)).encoder.names[1:] == ("a[T.(3, 4)]",)


def test_a_categorical_keeps_its_order():
    frame = DATA.astype({"a": pd.CategoricalDtype(["low", "mid", "high"])})
    assert design("y ~ a", frame).encoder.names == ("Intercept", "a[T.mid]", "a[T.high]")


@pytest.mark.parametrize("name", ["a ~ b", "~", "log(y)", "1/0", 3, ("a", 1), "`"])
def test_any_column_name_is_an_outcome(name):
    frame = pd.DataFrame({"other": [0, 0], name: [1.0, 2.0]})
    formula = parse(name, frame)
    assert formula.intercept_only
    assert formula.rows(frame).numbers(formula.outcome).tolist() == [1, 2]


def test_names_and_cells_are_never_evaluated():
    frame = pd.DataFrame({"y": 0, "1/0": [1.0, 2.0], "C": ["{1/0}", "1/0"], "scale": [3, 5], "it's": [7, 9]})
    got = design("y ~ log2(`1/0`) + C(C) + center(scale) + I(`it's`)", frame)
    assert got.matrix.tolist() == [[1, 0, 1, -1, 7], [1, 1, 0, 1, 9]]


def test_names_that_python_would_respell_or_that_look_like_terms():
    frame = pd.DataFrame({"y": 0, "\N{MICRO SIGN}g": [1.0, 4.0], "offset(x)": [3, 5]})
    assert design("y ~ sqrt(\N{MICRO SIGN}g) + `offset(x)`", frame).matrix.tolist() == [[1, 1, 3], [1, 2, 5]]


def test_outcomes_and_offsets():
    formula = parse("I(y > 0) ~ z + offset(log(x)) + offset(k)")
    rows = formula.rows(DATA)
    assert_array_equal(rows.numbers(formula.outcome), DATA["y"] > 0)
    assert formula.design(rows).encoder.names == ("Intercept", "z")
    assert_allclose(formula.design(rows).offset, np.log(DATA["x"]) + DATA["k"])
    assert formula.covariates == ("z", "x", "k")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("y ~ x + (1|a)", "group=.*BayesGLM"),
        ("y ~ x + 1|a", "group="),
        ("y ~ (1 + x || a)", "group="),
        ("cbind(y, k - y) ~ x", "trials="),
        ("y + (k - y) ~ x", "trials="),
        ("y / k ~ x", "trials="),
        ("~ x", "one outcome"),
        ("y ~ x ~ z", "one outcome"),
        ("y ~ x + x^2", r"I\(x\*\*2\)"),
        ("y ~ x * x", r"I\(x\*\*2\)"),
        ("y ~ x + x:z:x", r"I\(x\*\*2\)"),
        ("y ~ (x + z) * x", r"I\(x\*\*2\)"),
        ("y ~ x:`x`", r"I\(x\*\*2\)"),
        ("y ~ (x)**2", r"I\(x\*\*2\)"),
        ("y ~ log(x):log(x)", r"I\(log\(x\)\*\*2\)"),
        ("y ~ `odd name` * `odd name`", r"I\(`odd name`\*\*2\)"),
        ("y ~ .", "list them"),
        ("y ~ 0", "no coefficients"),
        ("y ~ factor(a)", "Did you mean 'C'"),
        ("y ~ design(x)", "do not see your variables"),
        ("y ~ x - offset(z)", "offset"),
        ("y ~ x:offset(z)", "offset"),
        ("y ~ x +", "Cannot read"),
        ("y ~ log(x", "Cannot read"),
        ("y ~ log(x x)", "Cannot read"),
        ("y ~ odd name", "backticks"),
        ("y ~ C(class)", "backticks"),
    ],
)
def test_other_spellings_are_told_ours(text, advice):
    with pytest.raises(ValueError, match=advice):
        parse(text)


def with_cell(name, value):
    frame = DATA.astype({name: object if isinstance(value, str) else float})
    frame.loc[41, name] = value
    return frame


@pytest.mark.parametrize(
    ("text", "frame", "message"),
    [
        ("y ~ log(x)", with_cell("x", 0), r"'x' makes the term log\(x\).*0.0 in row 41\."),
        ("y ~ scale(log(x))", with_cell("x", -1), r"undefined: -1.0 in row 41\."),
        ("log(x) ~ z", with_cell("x", 0), "row 41"),
        ("y ~ offset(log(x))", with_cell("x", 0), "row 41"),
        ("y ~ x", with_cell("x", np.inf), "'x' must be finite: inf in row 41"),
        ("y ~ center(x)", with_cell("x", np.nan), "'x' has missing.*row 41"),
        ("y ~ x", with_cell("x", "<5"), "'<5' in row 41"),
        ("y ~ x", DATA.assign(x=DATA["x"].astype(str).str.replace(".", ",")), "decimal=','"),
        ("y ~ k", DATA.astype({"k": str}), "amounts or codes"),
        ("y ~ a", with_cell("a", "Low "), "differ only in case"),
        ("y ~ k", DATA.assign(k=["250.1", "250.10", "401.9"] * 20), "amounts or codes"),
        ("y ~ k", DATA.assign(k=["1E1", "2E3", "+1"] * 20), "amounts or codes"),
        ("y ~ np.isin(k, ['1'])", DATA.astype({"k": str}), "amounts or codes"),
        ("y ~ log(k)", DATA.assign(k=["1_1", "11", "12"] * 20), "must hold numbers: '1_1'"),
        ("y ~ scale(x)", DATA.assign(x=0.1), "undefined"),
        ("y ~ a", DATA.assign(a=[[1, 2], [3, 4]] * 30), "cannot serve as labels"),
        ("y ~ log(a)", DATA, "cannot be computed from 'a'"),
        ("y ~ I(x * DATA)", DATA, "no column 'DATA'"),
        ("y ~ I(x.rank())", DATA, "other rows"),
        ("y ~ np.cumsum(x)", DATA, "other rows"),
        ("y ~ pd.qcut(x, 3)", DATA, "other rows"),
        ("y ~ np.mean(x)", DATA, "one value for each row"),
        ("y ~ offset(a)", DATA, "one number for each row"),
        ("y ~ C(a, Treatment('none'))", DATA, "contrasts"),
        ("y ~ C(k, levels=[1, 2])", DATA, "levels given"),
        ("y ~ C(x) * C(z)", DATA, "limit is 512"),
        ("y ~ bs(x, df=100000)", DATA, "limit is 512"),
        ("y ~ Intercept", DATA.assign(Intercept=1), "Two coefficients"),
    ],
)
def test_bad_data_are_named(text, frame, message):
    with pytest.raises(DataError, match=message):
        design(text, frame)


def test_new_rows_are_checked_against_the_fitted_ones():
    encoder = design("y ~ a + x").encoder
    with pytest.raises(DataError, match=r"'hihg' in row 5.*Did you mean 'high'"):
        encode(encoder, pd.DataFrame({"a": ["low", "hihg"], "x": 1}, index=[4, 5]))
    with pytest.raises(DataError, match="must hold numbers"):
        encode(encoder, pd.DataFrame({"a": ["low"], "x": "many"}))
    assert encode(encoder, DATA.head(0)).shape == (0, 4)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_id_column_is_refused_before_allocating():
    frame = pd.DataFrame({"y": 0.0, "id": np.char.add("p", np.arange(100_000).astype(str))})

    def refused():
        with pytest.raises(DataError, match="group="):
            design("y ~ id", frame)

    assert peak_bytes(refused) < 5e6


def test_plain_columns_are_copied_once():
    frame = pd.DataFrame(np.ones((50_000, 11)), columns=list("yabcdefghij"))
    assert peak_bytes(lambda: design("y ~ " + " + ".join("abcdefghij"), frame)) < 1.1 * 8 * frame.size


def test_a_sum_of_columns_does_not_import_formulaic():
    script = (
        "import sys; from bayesreg.data.formulas import parse; parse('y');"
        "import pandas; table = pandas.DataFrame({'y': 0, 'a': [1, 2], 'b': ['f', 'm']});"
        "formula = parse('y ~ a + b'); formula.design(formula.rows(table));"
        "sys.exit('formulaic' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("text", "stateless"),
    [
        ("log(x) ~ z + I(z**2) + C(k, levels=[1, 2, 3])", True),
        ("y ~ bs(x, knots=[5], lower_bound=0, upper_bound=9) + poly(z, 2, raw=True)", True),
        ("y ~ a", False),
        ("y ~ center(x)", False),
        ("y ~ I(x / x.max())", False),
        ("y ~ bs(x, df=4)", False),
        ("scale(y) ~ x", False),
    ],
)
def test_stateless_formulas_encode_blocks_alone(text, stateless):
    whole = design(text)
    assert whole.encoder.stateless == stateless
    if stateless:
        assert_allclose(design(text, DATA.head(2)).matrix, whole.matrix[:2])
    else:
        with pytest.raises(DataError, match="iterator"):
            whole.encoder.require_stateless()


def test_partitions_settle_as_the_whole_table_does():
    dd = pytest.importorskip("dask.dataframe")
    frame = DATA.assign(x=DATA["x"] + 1e6).sort_values("a", ascending=False, ignore_index=True)
    parts = dd.from_pandas(frame, npartitions=11)
    parts, frame = parts[parts["a"] != "low"], frame[frame["a"] != "low"]
    text = "y ~ a * scale(x) + C(k, Sum) + I(center(z)**2)"
    encoder, whole = parse(text).settle(parts), design(text, frame)
    assert encoder.names == whole.encoder.names
    assert_allclose(encode(encoder, frame), whole.matrix, atol=1e-8)
    for text in ("y ~ bs(z, df=4)", "y ~ I(z - z.mean())", "y ~ scale(center(z)**2)", "center(y) ~ z"):
        with pytest.raises(DataError, match="all the rows at once"):
            parse(text).settle(parts)


def test_kept_rows_merge_into_the_whole_table():
    frame = DATA.sort_values("a")
    formula = parse("y ~ a + center(x)")
    blocks = [frame.iloc[:5].astype({"a": "category"}), frame.iloc[:0], frame.iloc[5:].copy()]
    parts = [KeptRows.of(rows, formula.columns, rows.ledger()) for rows in map(formula.rows, blocks)]
    blocks[2].loc[:, "x"] = 0.0
    merged = KeptRows.merge(parts)
    assert merged.ledger.used == len(frame)
    assert merged.frame().index.equals(frame.index)
    assert_allclose(
        design("y ~ a + center(x)", merged.frame()).matrix, design("y ~ a + center(x)", frame).matrix
    )


@pytest.mark.parametrize(
    ("right", "flagged"),
    [
        ("log(d) + x", [0]),
        ("scale(np.log10(d / x)):x", [0]),
        ("log2(x - 2) + I(log(d) / log(10))", [0, 1]),
        ("log(d + 1) + log1p(d) + offset(log(d))", []),
    ],
)
def test_logarithms_of_zero_are_flagged(right, flagged):
    formula = parse(f"y ~ {right}")
    rows = formula.rows(pd.DataFrame({"y": 0, "d": [0, 1, -3], "x": [1, 2, 3]}))
    assert np.flatnonzero(formula.zero_logs(rows)).tolist() == flagged


def test_a_formula_without_rows():
    empty = parse("y ~ log(x) * z").without_rows()
    assert empty.encoder.names == ("Intercept", "log(x)", "z", "log(x):z")
    assert empty.matrix.shape == (0, 4)
    for text in ("y ~ center(x)", "y ~ C(k)"):
        with pytest.raises(ImproperError, match="numeric columns"):
            parse(text).without_rows()


@pytest.mark.parametrize("formula", ["y ~ x + y", "y ~ x:y", "log(y) ~ x * log(y)"])
def test_an_outcome_cannot_explain_itself(formula):
    with pytest.raises(ValueError, match="is also right of the ~"):
        parse(formula)
