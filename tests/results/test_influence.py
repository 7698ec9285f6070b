"""Each estimator's influence against fits of the table without the group."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    g, x = np.arange(18) % 6, rng.normal(size=18)
    columns = {"g": np.array(list("abcdef"))[g], "up": g // 2, "x": x, "n": 30, "se": rng.uniform(0.5, 1, 18)}
    yes = rng.binomial(30, 0.2 + g / 10)
    return pd.DataFrame(columns | {"yes": yes, "no": 30 - yes, "y": rng.normal(x + g)}, np.arange(18) + 100)


@pytest.mark.parametrize(
    ("model", "column"),
    [
        (br.HierNormal("y", se="se"), None),
        (br.HierNormal("y ~ center(x)", group="g"), "g"),
        (br.EmpiricalBayesNormal("y ~ x", se="se"), None),
        (br.EmpiricalBayesNormal("y", se="se", prior="npmle"), None),
        (br.PoissonGamma("yes", exposure="n", group="g", pooling="partial"), "g"),
        (br.HierBetaBinomial("yes", trials="n", group="g"), "g"),
        (br.DirichletMultinomial(["yes", "no"], group="g", pooling="complete"), "g"),
        (br.BayesLogit("yes ~ x", trials="n"), None),
        (br.BayesLogit("yes ~ 1", trials="n", group="g"), "g"),
        (br.BayesGLM("y ~ x + (1 | g)"), "g"),
    ],
)
def test_it_equals_a_refit(table, model, column):
    labels = table[column] if column else table.index.to_series()
    left_out = labels.iloc[3]
    found = model.fit(table).influence(only=left_out, alpha=0.1)
    refit = model.fit(table[labels != left_out]).summary_frame(0.1).iloc[:, :5]
    assert found.index.tolist() == [(left_out, name) for name in refit.index]
    assert_allclose(found, refit, rtol=1e-9)


def test_a_pooled_proportion_in_closed_form(table):
    model = br.HierBetaBinomial("yes", trials="n", group=["up", "g"], pooling="complete")
    found, others = model.fit(table).influence(), table["yes"].sum() - table.groupby("g")["yes"].sum()
    assert found.index.names == ["up", "g", "parameter"]
    assert_allclose(found["mean"], (others + 0.5) / (15 * 30 + 1))


def test_a_higher_level_can_be_left_out(table):
    model = br.HierNormal("y", se="se", nested_in=["up"], tau=1)
    found = model.fit(table).influence("up")
    assert_allclose(found.loc[2], model.fit(table.query("up != 2")).summary_frame())


def test_gaps_repeated_labels_and_empty_levels(table):
    table = table.set_axis([0] * 18).assign(g=pd.Categorical(table["g"], list("zabcdef")))
    table.iloc[0, table.columns.get_loc("y")] = np.nan
    assert len(br.HierNormal("y", se="se", tau=1).fit(table, missing="drop").influence()) == 17
    found = br.HierNormal("y", group="g", tau=1, sigma=1).fit(table, missing="drop").influence()
    assert found.index.get_level_values("g").tolist() == list("abcdef")


def test_a_group_that_the_model_needs_is_named(table):
    table["lone"] = (table.index == 104) * 1.0
    with pytest.warns(br.AccuracyWarning, match="Without 104, the model cannot be fitted"):
        found = br.HierNormal("y ~ lone", se="se", tau=1).fit(table).influence()
    assert found.index[found["mean"].isna()].tolist() == [(104, "Intercept"), (104, "lone")]
    with pytest.warns(br.AccuracyWarning, match="Without 104, a category has no rows"):
        found = (
            br.HierNormal("y ~ C(up)", se="se", tau=1)
            .fit(table.assign(up=table["up"] + 9 * table["lone"]))
            .influence()
        )
    assert found.loc[104, "mean"].isna().tolist() == [False, False, False, True]


def test_refusals_and_their_remedies(table):
    with pytest.raises(ValueError, match='pooling="partial"'):
        br.PoissonGamma("yes", group="g").fit(table).influence()
    with pytest.raises(br.DataError, match="in memory"):
        br.HierNormal("y", group="g").fit(iter([table[:9], table[9:]])).influence()
    many = br.HierNormal("y", se=1, tau=1).fit({"y": np.arange(3000.0)})
    with pytest.raises(ValueError, match=r"influence\(only=\[0, 1\]\)"):
        many.influence()
    assert_allclose(many.influence(only=[0, 1])["mean"], [1500, 1500 - 1 / 2999])
    with pytest.raises(ValueError, match="column that the model reads"):
        many.influence("g")
    crossed = br.BayesGLM("y ~ 1 + (1 | g) + (1 | up)", tau=1, sigma=1).fit(table)
    with pytest.raises(ValueError, match=r"influence\(by='g'\)"):
        crossed.influence()
    assert len(crossed.influence(by="g", only="a")) == 1
