"""Stratified and clustered surveys. The expected values are those of R's survey package, version 4.5."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesreg as br
from bayesreg import priors


def _simulated():
    rng = np.random.default_rng(5)
    cluster = rng.integers(0, 48, 4000)
    chances = rng.gamma([3, 40, 30], size=(48, 3)) / [3, 40, 60]
    edges = np.cumsum(chances / chances.sum(axis=1, keepdims=True), axis=1)[cluster]
    return pd.DataFrame(
        {
            "stratum": cluster // 12,
            "village": cluster % 12,
            "weight": rng.uniform(1, 2 + cluster // 12),
            "answer": np.array(list("abc"))[(rng.random((4000, 1)) > edges).sum(axis=1)],
            "side": np.where(rng.random(4000) < (cluster % 3) / 2, "east", "west"),
        }
    )


SURVEY = _simulated()
DESIGN = {"strata": "stratum", "cluster": "village"}
SLIGHT = priors.Dirichlet(1e-9)


def model(**options):
    return br.DirichletMultinomial("answer", **{"weights": "weight", "prior": SLIGHT, **options})


def standard_errors(table):
    """A beta's variance is p(1 - p) / (n + 1), and the design's is p(1 - p) / n."""
    spread = table.params * (1 - table.params)
    return np.sqrt(spread / (spread / table.bse**2 - 1)).tolist()


@pytest.mark.parametrize(
    ("design", "errors"),
    [
        (DESIGN, [0.023058933, 0.017899889, 0.010985876]),
        ({"strata": "stratum"}, [0.0082089377, 0.0085203433, 0.0070697138]),
        ({"cluster": "village"}, [0.033631628, 0.021702304, 0.015969164]),
        (
            {**DESIGN, "group": "side"},
            [0.025740504, 0.020959404, 0.012583804, 0.032097531, 0.024238948, 0.017465964],
        ),
        (
            {"strata": "stratum", "group": "side"},
            [0.011712160, 0.011919979, 0.0097255005, 0.011467054, 0.012177064, 0.0102862102],
        ),
        ({**DESIGN, "group": "side", "pooling": "complete"}, [0.023058933, 0.017899889, 0.010985876]),
    ],
)
def test_each_share_has_its_linearised_variance(design, errors):
    assert standard_errors(model(**design).fit(SURVEY)) == pytest.approx(errors, rel=1e-6)


def test_the_shares_vary_together_as_the_design_says():
    results = model(**DESIGN).fit(SURVEY)
    assert results.params.tolist() == pytest.approx([0.35657655, 0.43322786, 0.21019559], rel=1e-6)
    assert results.contrast("b", "c").bse.iloc[0] == pytest.approx(0.018721022, rel=0.01)
    draws = results.sample(40_000, rng=0)
    assert draws.sum(axis=1).to_numpy() == pytest.approx(1)
    assert draws.quantile([0.025, 0.975]).T.to_numpy() == pytest.approx(
        results.conf_int().to_numpy(), abs=1e-3
    )
    assert "No. Clusters" in results.summary().as_text()


def test_groups_are_predicted_and_averaged_with_their_design_effects():
    results = model(**DESIGN, group="side", prior=None).fit(SURVEY)
    predicted = results.get_prediction({"side": ["west", "north"]})
    assert predicted.bse[0].tolist() == pytest.approx(results.bse["west"].tolist())
    assert predicted.sample(20_000, rng=0).std().tolist() == pytest.approx(predicted.bse.tolist(), rel=0.03)
    assert results.average().bse.tolist() == pytest.approx([0.022332236, 0.017625012, 0.010705507], rel=0.01)


def test_counted_rows_are_their_respondents():
    keys = ["stratum", "village", "answer"]
    counted = SURVEY.groupby(keys).size().rename("n").reset_index()
    wide = counted.pivot(index=keys[:2], columns="answer", values="n").fillna(0).reset_index()
    for design in (DESIGN, {"strata": "stratum"}):
        expected = br.DirichletMultinomial("answer", **design).fit(SURVEY).bse.tolist()
        long = br.DirichletMultinomial("answer", counts="n", **design).fit(counted)
        assert long.bse.tolist() == pytest.approx(expected)
        for table in (wide, [wide[:20], wide[20:]]):
            assert br.DirichletMultinomial(list("abc"), **design).fit(table).bse.tolist() == pytest.approx(
                expected
            )


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(500, 3500), st.floats(1e-3, 1e3))
def test_blocks_updates_and_the_unit_of_weight_change_nothing(cut, unit):
    grouped, table = model(**DESIGN, group="side"), SURVEY.assign(weight=SURVEY["weight"] * unit)
    expected = grouped.fit(SURVEY).summary_frame()
    for results in (
        grouped.fit(table[:cut]).update(table[cut:]),
        grouped.fit(iter([table[cut:], table[:1], table[1:cut]])),
        grouped.fit(dd.from_pandas(table.astype({"stratum": "category"}), chunksize=cut)),
    ):
        pd.testing.assert_frame_equal(results.summary_frame(), expected, check_index_type=False)


def test_partial_pooling_takes_the_mean_design_effect():
    results = model(**DESIGN, group="side", pooling="partial", prior=None).fit(SURVEY)
    east = results.groups.summary_frame().loc["east"]
    variances = np.array([0.025740504, 0.020959404, 0.012583804]) ** 2
    assert east["size"].tolist() == pytest.approx([2 / np.sum(variances / east["raw"])] * 3, rel=1e-6)


def test_a_group_within_one_cluster_keeps_kishs_size():
    by_village = {"group": ["stratum", "village"]}
    found, kish = (model(**by_village, **design).fit(SURVEY) for design in (DESIGN, {}))
    pd.testing.assert_frame_equal(found.summary_frame(), kish.summary_frame())
    assert "under 8 degrees of freedom" in found.summary().as_text()


def test_designs_without_a_variance_are_refused():
    lonely = SURVEY.copy()
    lonely.loc[[7, 9], ["stratum", "village"]] = 99
    with pytest.raises(br.DataError, match=r"'stratum' has strata with one cluster.*: 99, in rows 7, 9\."):
        model(**DESIGN).fit(lonely)
    with pytest.raises(br.DataError, match=r"one cluster.*: 99\. Merge"):
        model(**DESIGN).fit([lonely[:50], lonely[50:]])
    with pytest.raises(br.DataError, match=r"one respondent.*in rows 7\."):
        model(strata="stratum").fit(lonely.drop(9))
    with pytest.raises(br.DataError, match="Leave out cluster="):
        model(cluster="village").fit(SURVEY.assign(village=1))
    with pytest.raises(br.DataError, match="'village' has missing values: nan in row 3"):
        model(**DESIGN).fit(SURVEY.assign(village=SURVEY["village"].where(SURVEY.index != 3)))
    with pytest.raises(ValueError, match="design_effect"):
        model(**DESIGN, design_effect=2)


def test_groups_that_share_clusters_vary_together():
    results = model(**DESIGN, group="half").fit(SURVEY.assign(half=SURVEY.index % 2))
    shares = results.select("a")
    assert standard_errors(shares) == pytest.approx([0.02328347, 0.02579793], rel=1e-6)
    # As independent groups they would give 0.0348 and 0.0194.
    assert results.contrast((0, "a"), (1, "a")).bse.item() == pytest.approx(0.016847692, rel=0.015)
    assert shares.average([0.3, 0.7]).bse.item() == pytest.approx(0.023851663, rel=0.015)
    assert "independent" not in results.summary().as_text()


def test_two_answers_keep_the_correlation_between_groups():
    survey = SURVEY.assign(half=SURVEY.index % 2, answer=SURVEY["answer"].replace("c", "b"))
    results = model(**DESIGN, group="half").fit(survey)
    assert results.contrast(0, 1).bse.tolist() == pytest.approx([0.016847692] * 2, rel=0.015)
    predicted = results.get_prediction({"half": [1, 0]})
    assert predicted.contrast((0, "a"), (1, "a")).bse.item() == pytest.approx(0.016847692, rel=0.015)
