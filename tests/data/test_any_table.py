"""Ordinary tables give a sound result. Any other gives that, a DataError or an ImproperError."""

import contextlib
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesreg as br
from tests.support.wards import MODELS, REGRESSIONS, numbers, table

EVERY_MODEL = {
    **MODELS,
    **REGRESSIONS,
    "pooled rates": br.PoissonGamma("events", exposure="size", group="ward", pooling="partial"),
    "one rate": br.PoissonGamma("events", exposure="se"),
    "weighted shares": br.DirichletMultinomial("answer", weights="se"),
    "raw normal": br.HierNormal("y", group="ward"),
    "point-normal": br.EmpiricalBayesNormal("y", se="se", prior="point-normal"),
    "npmle": br.EmpiricalBayesNormal("y", se="se", prior="npmle"),
}
JUNK = [
    None,
    np.nan,
    np.inf,
    -np.inf,
    -1,
    0.5,
    2.0**60,
    1e300,
    1e-300,
    5e-324,
    "",
    "x",
    "3",
    True,
    pd.NaT,
    (1,),
]


@st.composite
def tables(draw, multiples=(1, 1, 1, 100)):
    """Degenerate and extreme tables; a few have a cell of junk."""
    rows = draw(st.integers(1, 7))

    def column(elements):
        return np.array(draw(st.lists(elements, min_size=rows, max_size=rows)))

    def unit():
        return 10.0 ** draw(st.sampled_from([0, 0, 0, 6, -6, 30, -30, 95, -95, -200]))

    size = column(st.sampled_from([0, 1, 2, 9, 50])) * draw(st.sampled_from(multiples))
    small, scale = st.sampled_from([0, 1, -1, 2.5, 40, 1e-9]), unit()
    data = pd.DataFrame(
        {
            "ward": column(st.sampled_from("abcdef")),
            "answer": column(st.sampled_from("pqr")),
            "events": np.ceil(size * column(st.sampled_from([0, 1, 0.5, 0.3, 1e-9]))),
            "size": size,
            "x": unit() * (column(small) + draw(st.sampled_from([0, 0, 1e9]))),
            "y": scale * (column(small) + draw(st.sampled_from([0, 0, 1e9]))),
            "se": draw(st.sampled_from([scale, scale, unit()]))
            * column(st.sampled_from([1, 1, 2, 0.3, 1, 0.5, 1e-8, 1e8, 0, np.inf])),
        }
    )
    if draw(st.integers(0, 4)) == 0:
        name = draw(st.sampled_from(list(data.columns)))
        cells = data[name].tolist()
        cells[draw(st.integers(0, rows - 1))] = draw(st.sampled_from(JUNK))
        data[name] = pd.Series(cells)
    return data


@st.composite
def ordinary_tables(draw):
    """Simulated wards in any unit, which no estimator has a reason to refuse."""
    data, unit = table(draw(st.integers(10, 30)), draw(st.integers(0, 999))), 10.0 ** draw(st.integers(-6, 6))
    return data.assign(y=unit * data["y"], se=unit * data["se"], x=data["x"] / unit)


def assert_sound(answer):
    frame = answer.summary_frame()
    assert frame[["lower", "median", "upper"]].notna().all(axis=None), frame
    ends = frame[["lower", "median", "upper"]].to_numpy()
    assert ((ends[:, :-1] <= ends[:, 1:]) | np.isclose(ends[:, :-1], ends[:, 1:], 1e-14, 0)).all(), frame
    assert (frame["sd"].fillna(0) >= 0).all(), frame
    # A mean is NaN only where it does not exist, and then there is no finite sd.
    assert not (frame["mean"].isna() & np.isfinite(frame["sd"])).any(), frame
    finite = frame[np.isfinite(frame["sd"])]
    slack = 1.01 * finite["sd"] + 1e-9 * finite["median"].abs() + 1e-150
    assert ((finite["mean"] - finite["median"]).abs() <= slack).all(), frame  # true of any distribution


def exercise(model, data, refusals=(br.DataError, br.ImproperError)):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", br.AccuracyWarning)
        warnings.simplefilter("ignore", br.DataWarning)
        try:
            results = model.fit(data)
        except refusals:
            return
        assert_sound(results)
        assert results.nobs == len(data)
        assert "Results" in results.summary().as_text()
        questions = [lambda: results.predictive(data.head(2)), lambda: results.get_prediction(data.head(2))]
        if getattr(model, "group", None) or isinstance(model, br.EmpiricalBayesNormal):
            questions += [lambda: results.groups, lambda: results.new_group]
        for question in questions:
            with contextlib.suppress(*refusals):
                assert_sound(question())


@pytest.mark.parametrize("name", EVERY_MODEL)
@settings(max_examples=4)
@given(ordinary_tables())
def test_an_ordinary_table_is_never_refused(name, data):
    exercise(EVERY_MODEL[name], data, refusals=())


@pytest.mark.parametrize("name", EVERY_MODEL)
@settings(max_examples=8)
@given(tables())
def test_a_sound_result_or_a_refusal(name, data):
    exercise(EVERY_MODEL[name], data)


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY_MODEL)
@settings(max_examples=300)
@given(tables(multiples=(1, 1, 1, 10**3, 10**8, 10**14)))
def test_a_sound_result_or_a_refusal_at_length(name, data):
    exercise(EVERY_MODEL[name], data)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=5)
@given(st.permutations(range(15)), st.integers(12, 14))
def test_neither_the_order_of_rows_nor_a_split_matters(name, order, cut):
    data = table().iloc[order]
    results = MODELS[name].fit(data.iloc[:cut]).update(data.iloc[cut:])
    np.testing.assert_allclose(numbers(results), numbers(MODELS[name].fit(table())), rtol=1e-6, atol=1e-9)
