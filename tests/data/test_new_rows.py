"""One rule for new rows and for labels, under every estimator."""

import datetime
import re

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.data.new_rows import assign_groups, kept_terms
from bayesreg.data.rows import Rows

STUDIES = pd.DataFrame({"k": [2, 30, 11, 0, 19, 7], "n": 40, "se": 2.0, "x": np.arange(6.0)})
BY_ROW = {
    "rates": br.PoissonGamma("k", exposure="n", pooling="partial"),
    "proportions": br.HierBetaBinomial("k", trials="n"),
    "normal": br.HierNormal("k ~ x", se="se"),
    "empirical": br.EmpiricalBayesNormal("k", se="se"),
}
WARDS = pd.DataFrame({"g": np.repeat(range(6), 3), "x": [0.0, 1, 2] * 6, "n": 30})
WARDS["k"] = 4 * WARDS["g"] + np.arange(18) % 4
BY_GROUP = {
    "rates": br.PoissonGamma("k", exposure="n", group="g", pooling="partial"),
    "proportions": br.HierBetaBinomial("k", trials="n", group="g"),
    "normal": br.HierNormal("k ~ x", group="g"),
    "logit": br.BayesLogit("k ~ x", trials="n", group="g"),
}
by_row = pytest.mark.parametrize("model", BY_ROW.values(), ids=BY_ROW)
by_group = pytest.mark.parametrize("model", BY_GROUP.values(), ids=BY_GROUP)


def are_new(results, new):
    return results.get_prediction(new).summary_frame()["new_group"].tolist()


@by_row
def test_row_numbers_match_only_beside_the_fitted_outcomes(model):
    results = model.fit(STUDIES)
    for rows in (STUDIES, STUDIES.tail(3), STUDIES[::-1], STUDIES.iloc[[2, 2]], STUDIES.astype(float)):
        assert results.predict(rows).tolist() == pytest.approx(results.groups.params[rows.index].tolist())
    assert are_new(results, STUDIES.assign(x=9, n=50, se=1)) == [False] * 6
    assert are_new(results, STUDIES.assign(k=[2, 30, 12, 0, 19, 7])) == [
        False,
        False,
        True,
        False,
        False,
        False,
    ]
    assert are_new(results, {"k": [2, 5], "x": 3, "n": 50, "se": 1}) == [True, True]
    assert are_new(results, STUDIES.head(3).drop(columns="k")) == [True] * 3
    assert results.predict({"x": [3, 3, 3]}).nunique() == 1


@by_row
def test_the_whole_index_without_outcomes_is_refused_with_remedies_that_work(model):
    results, new = model.fit(STUDIES), STUDIES.drop(columns="k")
    with pytest.raises(br.DataError, match=r"include 'k'.*new.rename\(index=\"new \{\}\".format\)"):
        results.predict(new)
    assert are_new(results, new.rename(index="new {}".format)) == [True] * 6
    assert are_new(results, new.assign(x=9, n=50, se=1)) == [True] * 6


@by_row
def test_row_numbers_that_an_update_repeats(model):
    more = STUDIES.assign(k=STUDIES["k"] + 1)
    results = model.fit(STUDIES).update(more)
    assert results.predict(more).tolist() == pytest.approx(results.groups.params[6:].tolist())


@by_row
@pytest.mark.parametrize("index", [pd.Index(list("abcdef")), pd.Index(range(10, 16), name="study")])
def test_an_index_of_real_labels_names_the_groups(model, index):
    results, new = model.fit(STUDIES.set_axis(index)), STUDIES.set_axis(index).drop(columns="k")
    assert results.predict(new).tolist() == pytest.approx(results.groups.params.tolist())
    assert are_new(results, new.reset_index().head(2)) == [index.name is None] * 2


@by_group
def test_only_rows_with_one_label_share_a_new_group(model):
    new = {"g": pd.array([7, 7, 8, None, None], dtype="Int64"), "x": 1.0}
    correlation = model.fit(WARDS).get_prediction(new).sample(4000, rng=0).corr().to_numpy()
    assert correlation[0, 1] == pytest.approx(1)
    assert np.triu(correlation[1:, 1:], 1).max() < 0.6


def test_new_groups_are_numbered_after_the_known_without_holes():
    rows = Rows(pd.DataFrame({"g": ["z", "b", None, "z", " ", "y"]}), [])
    groups, new = assign_groups(pd.Index(["a", "b"], name="g"), rows, "g")
    assert (groups.tolist(), new.tolist()) == ([2, 1, 3, 2, 4, 5], [True, False, True, True, True, True])


@by_group
def test_a_gap_raises_or_gives_nan(model):
    new = pd.DataFrame(
        {"g": [0, 1, None, 2], "x": [0, None, None, 1], "n": [9, None, None, 9]}, index=list("abcd")
    )
    with pytest.raises(br.DataError, match=r"row 'b'.*row 'c'.*missing=\"drop\""):
        model.fit(WARDS).predictive(new)
    results = model.fit(WARDS, missing="drop")
    table, whole = results.predictive(new), results.predictive(new.dropna())
    frame = table.summary_frame()
    assert frame.loc[["a", "d"]].equals(whole.summary_frame())
    assert frame.loc[["b", "c"], "mean":"upper"].isna().all(axis=None)
    assert table.sample(5).isna().all().tolist() == [False, True, True, False]
    assert table.transform(np.negative).params.isna().tolist() == [False, True, True, False]
    assert table.conf_int(kind="hpd")["lower"].isna().tolist() == [False, True, True, False]
    assert table.discoveries(-99).tolist() == [True, False, False, True]
    assert table.ranks().index.tolist() == ["a", "d"]
    assert np.isfinite(table.cov_params().loc[["a", "d"], ["a", "d"]]).all(axis=None)
    assert "nan" in str(table)
    assert results.predictive(new[1:3]).params.isna().tolist() == [True, True]


@by_group
def test_effects_can_be_left_out(model):
    results, new = model.fit(WARDS), {"g": [0, 5, 9], "x": 1.0}
    with_them, without = results.predict(new), results.predict(new, effects=False)
    assert with_them[0] < without[0] < with_them[1]
    assert without.nunique() == 1
    assert results.predict(new, effects=["g"]).equals(with_them)
    assert results.predict(new, effects=[]).equals(without)


def test_effects_must_be_the_model_s():
    assert kept_terms(["b", "a"], ["a", "b", "c"]) == ["a", "b"]
    with pytest.raises(ValueError, match="Did you mean 'ward'"):
        kept_terms(["wards"], ["ward"])
    with pytest.raises(TypeError, match="True, False or a list"):
        kept_terms(None, ["ward"])


TWINS = {
    "lost zeros": (["01001", "01003"], [1001, 1003]),
    "lost zeros as floats": (["01001", "01003"], [1001.0, 1003.0]),
    "text": ([7, 8], ["7", "8"]),
    "text of floats": ([7, 8], ["7.0", "8.0"]),
    "declared": (pd.Categorical(["07", "08"]), pd.Categorical([7, 8])),
    "decimals": (["1.10", "1.20"], [1.1, 1.2]),
    "dates": (pd.to_datetime(["2020-01-01", "2020-01-02"]), ["2020-01-01", "2020-01-02"]),
    "days": (pd.to_datetime(["2020-01-01", "2020-01-02"]), [datetime.date(2020, 1, day) for day in (1, 2)]),
    "flags": ([False, True], ["False", "True"]),
    "flags as numbers": ([False, True], [0, 1]),
    "case": (pd.Categorical(["a", "b"]), ["A", "B"]),
}


@pytest.mark.parametrize(("fitted", "given"), TWINS.values(), ids=TWINS)
@pytest.mark.parametrize("name", ["proportions", "normal", "logit"])
def test_a_label_of_another_type_is_never_a_new_group(name, fitted, given):
    model, table = BY_GROUP[name], pd.DataFrame({"k": [3, 20, 5, 25], "n": 30, "x": [0.0, 0, 1, 1]})
    old, new = (table.assign(g=pd.Series(labels).array[[0, 1, 0, 1]]) for labels in (fitted, given))
    results = model.fit(old)
    calls = [lambda: not any(are_new(results, new)), lambda: len(results.update(new).groups) == 2]
    if name != "logit":
        calls.append(lambda: len(model.fit(iter([old, new])).groups) == 2)
    for matched in calls:
        try:
            assert matched()
        except br.DataError as error:
            assert re.search("'g' has labels that differ .*only in", str(error))  # noqa: PT017


@by_group
def test_declared_labels_are_used_as_declared(model):
    genotypes = pd.Categorical.from_codes(WARDS["g"] % 3, ["AA", "Aa", "aa"])
    table = WARDS.assign(g=genotypes)
    results = model.fit(table).update(table.astype({"g": str}))
    assert results.groups.index.tolist() == ["AA", "Aa", "aa"]
    assert are_new(results, {"g": ["aa", "AA"], "x": 0.0}) == [False, False]
    with pytest.raises(br.DataError, match="declare both in a categorical"):
        results.predict({"g": ["aA"], "x": 0.0})
    assert are_new(results, {"g": pd.Categorical(["aA"], ["AA", "Aa", "aa", "aA"]), "x": 0.0}) == [True]


def test_a_label_in_single_precision_is_refused():
    results = BY_GROUP["proportions"].fit({"g": [0.1, 0.2], "k": [3, 20], "n": 30})
    for call in (results.predict, results.update):
        with pytest.raises(br.DataError, match="'g' has labels that differ"):
            call({"g": np.float32([0.1, 0.2]), "k": [3, 20], "n": 30})
