"""Weighted means of a table's rows, against closed forms, convolution and plain simulation."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import bayesreg as br
from bayesreg import priors
from tests.support.fits import GROUPS, MODELS, fit, main_table

TAILS = [0.025, 0.5, 0.975]
TOWNS = pd.DataFrame(
    {
        "town": list("AAABBB"),
        "age": ["young", "middle", "old"] * 2,
        "deaths": [2, 9, 60, 0, 14, 130],
        "people": [9000, 5000, 3000, 4000, 6000, 8000],
    }
)
STANDARD = pd.Series({"old": 2.0, "young": 5.0, "middle": 3.0})


def rates(**options):
    model = br.PoissonGamma("deaths", exposure="people", per=1000, group=["town", "age"], **options)
    return model.fit(TOWNS).groups


def agrees(table, draws, within=0.06):
    """Compare a table with draws-by-rows values from elsewhere, in sds."""
    found, sd = table.summary_frame(), draws.std(axis=0)
    assert (found["mean"] - draws.mean(axis=0)).to_numpy() / sd == pytest.approx(0, abs=within)
    assert found["sd"].to_numpy() == pytest.approx(sd, rel=within)
    gaps = found[["lower", "median", "upper"]].to_numpy().T - np.quantile(draws, TAILS, axis=0)
    assert gaps / sd == pytest.approx(0, abs=2.5 * within)


@pytest.mark.parametrize("name", [name for name in MODELS if "shares" not in name])
def test_every_estimator_averages_its_joint_draws(name):
    if name == "unpooled proportions":
        table = MODELS[name]().with_prior(priors.Beta(a=1, b=1)).fit(GROUPS).groups
    else:
        table = fit(name).get_prediction(GROUPS)
    weights, by = np.arange(1.0, 11), np.arange(10) % 2
    draws = table.sample(40_000, rng=1).to_numpy()
    means = np.column_stack([np.average(draws[:, by == k], 1, weights[by == k]) for k in (0, 1)])
    averages = table.average(weights, by)
    agrees(averages, means)
    if name != "pooled rate":
        agrees(averages.contrast(0, 1), means[:, :1] - means[:, 1:])
    assert pickle.loads(pickle.dumps(averages)).params.tolist() == averages.params.tolist()


def test_rates_weighted_by_exposure_are_the_pooled_rate():
    found = rates().average(TOWNS.set_index(["town", "age"])["people"], by="town")
    exact = stats.gamma([[71.5], [144.5]], scale=[[1 / 17], [1 / 18]])
    assert found.quantile(TAILS).to_numpy() == pytest.approx(exact.ppf(TAILS), rel=1e-9)
    assert found.mcse.tolist() == [0, 0]


def test_a_given_prior_stays_with_each_row():
    table = rates(prior=priors.Gamma(shape=2, rate=1)).select(("A", "young"), ("A", "old"))
    young, old = stats.gamma(4, scale=5 / 7 / 10), stats.gamma(62, scale=2 / 7 / 4)
    found = table.average(STANDARD)
    assert found.params.iloc[0] == pytest.approx(young.mean() + old.mean())
    assert found.bse.iloc[0] == pytest.approx(np.hypot(young.std(), old.std()))
    below = integrate.quad(lambda x: young.pdf(x) * old.cdf(4.2 - x), 0, 4.2)[0]
    assert found.cdf(4.2).iloc[0] == pytest.approx(below, abs=0.005)


def test_standardised_rates_gain_half_an_event_in_all():
    found = rates().average(STANDARD, by="town")
    for town, rows in TOWNS.groupby("town"):
        weight = rows["age"].map(STANDARD) / 10
        step, variance = weight / rows["people"] * 1000, weight**2 / rows["people"]
        events = rows["deaths"] + 0.5 * variance / variance.sum()
        assert (found.params[town], found.bse[town]) == pytest.approx(
            (step @ events, np.sqrt(step**2 @ events))
        )
    again = rates().average(STANDARD, by="town").average()
    assert again.params.iloc[0] == pytest.approx(rates().average(STANDARD).params.iloc[0])


def test_many_small_groups_do_not_pile_up_their_priors():
    table = pd.DataFrame({"y": [1] * 6 + [0] * 294, "n": 10})
    found = br.HierBetaBinomial("y", trials="n", pooling="none").fit(table).average()
    assert found.params.iloc[0] == pytest.approx(6.5 / 3001, rel=1e-3)
    assert found.quantile(TAILS).iloc[0].tolist() == pytest.approx(
        stats.beta(6.5, 2994.5).ppf(TAILS), rel=0.06
    )


@pytest.mark.parametrize("trials", [1, 2, 5])
def test_averages_of_tiny_groups_have_the_sampling_variance(trials):
    rng = np.random.default_rng(trials)
    weights = rng.uniform(1, 3, 1500)
    table = {"y": rng.binomial(trials, 0.3, 1500), "n": [trials] * 1500}
    found = br.HierBetaBinomial("y", trials="n", pooling="none").fit(table).average(weights)
    assert found.params.iloc[0] == pytest.approx(np.average(table["y"], weights=weights) / trials, abs=5e-4)
    sd = np.sqrt(0.21 / trials * weights @ weights) / weights.sum()
    assert found.bse.iloc[0] == pytest.approx(sd, rel=0.05)
    assert np.ptp(found.conf_int().to_numpy()) == pytest.approx(3.92 * sd, rel=0.06)


@pytest.mark.parametrize("pooling", ["none", "partial"])
@pytest.mark.parametrize("mean", [0.0005, 0.7])
@pytest.mark.parametrize("kind", ["rates", "proportions"])
@pytest.mark.slow
def test_cells_drawn_together_match_cells_drawn_singly(kind, mean, pooling):
    rng = np.random.default_rng(3)
    size, weights = np.ceil(rng.lognormal(2, 1, 1100)).astype(int), rng.lognormal(0, 1, 1100)
    table = {"n": size, "y": rng.binomial(size, rng.beta(2 * mean, 2 - 2 * mean, 1100))}
    if kind == "rates":
        model, prior = br.PoissonGamma("y", exposure="n", pooling=pooling), priors.Gamma(shape=0.001, rate=1)
    else:
        model, prior = br.HierBetaBinomial("y", trials="n", pooling=pooling), priors.Beta(a=0.001, b=1)
    groups = (model.with_prior(prior) if pooling == "none" else model).fit(table).groups
    draws = groups.sample(8000, rng=0).to_numpy() @ weights / weights.sum()
    found = groups.average(weights)
    assert stats.kstest(draws, lambda x: np.interp(x, *_curve(found))).statistic < 0.022
    variance = weights @ groups.cov_params().to_numpy() @ weights / weights.sum() ** 2
    assert found.bse.iloc[0] == pytest.approx(np.sqrt(variance), rel=0.01)


def _curve(table):
    levels = np.linspace(0, 1, 1001)
    return table.quantile(levels).iloc[0], levels


def test_a_linear_model_averages_to_its_prediction_at_the_mean():
    results = br.BayesGLM("effect ~ x + z").fit(GROUPS)
    at_mean = {name: [np.average(GROUPS[name], weights=GROUPS["n"])] for name in "xz"}
    found = results.get_prediction(GROUPS).average("n").summary_frame()
    assert found.to_numpy() == pytest.approx(
        results.get_prediction(at_mean).summary_frame().to_numpy(), rel=1e-6
    )


def test_shares_are_averaged_category_by_category():
    groups = main_table("shares")
    weights, half = GROUPS.set_index("g")["n"], GROUPS.set_index("g")["x"] > 0
    draws = groups.sample(20_000, rng=2)
    whole = groups.average(weights)
    assert whole.index.tolist() == ["y", "a", "b"]
    means = [draws.xs(name, axis=1, level=-1) @ weights / weights.sum() for name in whole.index]
    agrees(whole, np.column_stack(means))
    assert whole.sample(5, rng=0).sum(axis=1).tolist() == pytest.approx([1] * 5)
    halves = groups.average(weights, half)
    assert halves.index.tolist() == [(side, name) for side in (False, True) for name in "yab"]
    by_position = groups.average(weights.sort_index().to_numpy())
    assert by_position.params.tolist() == pytest.approx(whole.params.tolist())


def test_every_way_to_name_weights_and_groups():
    cells = TOWNS.assign(standard=TOWNS["age"].map(STANDARD)).set_axis(list("uvwxyz"))
    model = br.PoissonGamma("deaths", exposure="people", group=["town", "age"], pooling="partial")
    table = model.fit(TOWNS).get_prediction(cells)
    expected = (table.params * cells["standard"]).groupby(cells["town"]).sum() / 10
    for weights, by in [
        ("standard", "town"),
        (cells["standard"][::-1], cells["town"][::-1]),
        (STANDARD.rename_axis("age"), cells[["town"]]),
        (cells["standard"].tolist(), cells["town"].tolist()),
        (cells["standard"].to_dict(), pd.Categorical(cells["town"], ["A", "Z", "B"])),
    ]:
        assert table.average(weights, by).params.to_dict() == pytest.approx(expected.to_dict())
    both = table.average(by=["town", cells["age"] == "old"])
    assert both.index.names == ["town", "age"]
    assert both.index[0] == ("A", False)
    assert both.select(("B", True)).params.iloc[0] == pytest.approx(table.params["z"])
    assert table.select("z", "u").transform(np.log).average(by="town").index.tolist() == ["A", "B"]


@pytest.mark.parametrize(
    ("weights", "by", "message"),
    [
        (STANDARD.drop("old"), None, r"no value for the rows \('A', 'old'\), \('B', 'old'\)"),
        ({**STANDARD, "infant": 1}, None, "labels 'infant', which the table lacks"),
        (STANDARD.replace(2, -2), None, r"negative: -2.0 in row \('A', 'old'\)"),
        (STANDARD.replace(2, np.nan), None, r"missing values: nan in row \('A', 'old'\)"),
        (STANDARD.replace(2, np.inf), None, r"finite: inf in row \('A', 'old'\)"),
        (pd.concat([STANDARD, STANDARD[:1]]), None, "several values for the labels 'old'"),
        ([1, 1, 1, 0, 0, 0], "town", r"sum to 0 for 'B', in rows \('B', 'middle'\)"),
        ([1, 2], None, "2 values, and the table has 6 rows"),
        (None, "twon", "Did you mean 'town'"),
        (None, [1, 1, 1, 2, 2, None], r"missing values in the rows \('B', 'young'\)"),
    ],
)
def test_impossible_weights_name_their_rows(weights, by, message):
    with pytest.raises(br.DataError, match=message):
        rates().average(weights, by)


def test_rows_without_an_answer_are_not_passed_over():
    results = MODELS["logit grid"]().fit(GROUPS, missing="drop")
    table = results.get_prediction({"x": [0, np.nan, 1]})
    with pytest.raises(br.DataError, match="rows 1 have gaps"):
        table.average()
    assert table.average([1, 0, 1]).params.iloc[0] == pytest.approx(table.params.mean())
    with pytest.raises(ValueError, match="not alike"):
        results.average()


def test_averages_are_tables():
    table = rates().average(STANDARD, by="town")
    first = table.prob(lambda draws: draws["A"] > draws["B"])
    assert table.ranks().loc["A", "prob_top"] == pytest.approx(first, abs=0.01)
    assert table.contrast("A", "B", kind="ratio").sf(1).iloc[0] == pytest.approx(first, abs=0.01)
    assert table.transform(np.log).quantile(0.5).tolist() == pytest.approx(
        np.log(table.quantile(0.5)).tolist()
    )
    assert table.cov_params().iloc[0, 1] == pytest.approx(0, abs=0.01)


def test_very_many_averages_are_not_kept_as_draws():
    events = np.arange(4200) % 7
    groups = br.PoissonGamma("y", pooling="none", prior=priors.Gamma(shape=1, rate=1)).fit({"y": events})
    found = groups.average(np.tile([1, 1.0001], 2100), by=np.arange(4200) // 2).select(0, 2099)
    exact = stats.gamma(events.reshape(-1, 2).sum(axis=1)[[0, -1]] + 2, scale=1 / 4)
    assert found.quantile(0.5).tolist() == pytest.approx(exact.median().tolist(), rel=0.04)


def test_many_cells_take_little_memory():
    rng = np.random.default_rng(0)
    table = fit("logit sampled").get_prediction({name: rng.normal(size=10_000) for name in "xz"})
    tracemalloc.start()
    table.average(by=np.arange(10_000) % 5).summary_frame()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 4_000 * 8 / 5


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.lists(st.floats(0.01, 100), min_size=10, max_size=10), st.floats(1e-6, 1e6), st.permutations(range(10))
)
def test_the_unit_and_the_order_of_weights_do_not_matter(values, unit, order):
    groups = main_table("estimates")
    weights = pd.Series(values, groups.index)
    found = groups.average(weights.iloc[list(order)] * unit)
    assert found.params.iloc[0] == pytest.approx(np.average(groups.params, weights=weights), abs=1e-4)
    variance = weights @ groups.cov_params() @ weights / weights.sum() ** 2
    assert found.bse.iloc[0] == pytest.approx(np.sqrt(variance), rel=1e-3)


@pytest.mark.parametrize("call", ["get_prediction", "predictive"])
def test_nested_and_new_groups_share_their_effects(call):
    table = GROUPS.assign(region=list("AABBBCCCDD"))
    model = br.HierNormal("effect ~ x", se="se", group="g", nested_in=["region"], tau=0.4)
    new = table.iloc[[0, 0, 1, 2, 5, 5, 7, 9]].assign(
        g=[*table["g"][[0, 0, 1]], *"uvvw", None], x=np.arange(8)
    )
    rows, weights = getattr(model.fit(table), call)(new), np.arange(1.0, 9)
    matrix = np.stack([weights * (np.arange(8) % 3 == k) for k in range(3)])
    matrix /= matrix.sum(axis=1, keepdims=True)
    covariance = matrix @ rows.cov_params().to_numpy() @ matrix.T
    found = rows.average(weights, np.arange(8) % 3)
    assert found.params.tolist() == pytest.approx(matrix @ rows.params)
    assert (found.bse**2).tolist() == pytest.approx(np.diag(covariance))
    assert found.contrast(1, 2).bse.iloc[0] ** 2 == pytest.approx([0, 1, -1] @ covariance @ [0, 1, -1])
    assert found.average().bse.iloc[0] ** 2 == pytest.approx(covariance.mean())


def test_a_town_that_lacks_an_age_band_is_not_standardised_to_the_rest():
    standard, towns = {"young": 5, "middle": 3, "old": 2}, TOWNS[:-1]
    rates = br.PoissonGamma("deaths", exposure="people", group=["town", "age"]).fit(towns).groups
    with pytest.raises(br.DataError, match=r"for 'B' lack rows .* lacks 'old'"):
        rates.average(standard, by="town")
    as_they_are = rates.average(rates.index.get_level_values("age").map(standard).to_numpy(), by="town")
    assert as_they_are.params["B"] == pytest.approx(3 / 8 * 14 / 6000, rel=0.15)
    assert rates.average(standard | {"old": 0}, by="town").params["B"] == as_they_are.params["B"]
    # Labels that lie within the averages are no standard population.
    assert len(rates.average({"A": 1, "B": 2}, by="town")) == 2


def test_an_empty_group_does_not_bring_its_vague_prior_into_an_average():
    table = pd.DataFrame({"g": list("abc"), "y": [30, 40, 0], "n": [1000, 1000, 0]})
    groups = br.HierBetaBinomial("y", trials="n", group="g", pooling="none").fit(table).groups
    with pytest.raises(br.DataError, match=r"rows .*'c'.* have weight but no data"):
        groups.average()
    assert groups.average([1, 1, 0]).params.iloc[0] == pytest.approx(70.5 / 2001, rel=1e-6)
    pooled = br.HierBetaBinomial("y", trials="n", group="g", pooling="partial").fit(table).groups
    assert pooled.average().quantile(0.5).iloc[0] == pytest.approx(0.035, abs=0.005)


@pytest.mark.parametrize("alike", [None, False, True])
@pytest.mark.slow
def test_averages_of_very_many_shares_match_drawing_each_group(alike):
    """One category is rare, and a few groups weigh much. The reference averages draws of every cell."""
    rng, mean = np.random.default_rng(3), np.array([0.55, 0.3, 0.147, 0.003])
    counts = rng.multinomial(rng.integers(2, 60, 1_300), mean if alike else rng.dirichlet(12 * mean, 1_300))
    options = {"prior": br.priors.Dirichlet(0.05)} if alike is None else {"pooling": "partial"}
    groups = (
        br.DirichletMultinomial(range(4), **{"pooling": "none", **options}).fit(pd.DataFrame(counts)).groups
    )
    weights = rng.lognormal(0, 1.5, 1_300)
    average = groups.average(weights.repeat(4))
    draws = groups.sample(5_000, rng=0).to_numpy().reshape(-1, 1_300, 4)
    draws = np.einsum("dgk,g->dk", draws, weights / weights.sum())
    for table, values in ((average, draws), (average.contrast(0, 1), draws[:, :1] - draws[:, 1:2])):
        found = table.summary_frame()
        assert found["sd"].to_numpy() == pytest.approx(values.std(axis=0), rel=0.045)
        for name, level in (("lower", 0.025), ("median", 0.5), ("upper", 0.975)):
            below = (values < found[name].to_numpy()).mean(axis=0)
            assert below == pytest.approx(level, abs=5 * np.sqrt(level * (1 - level) / 5_000))


@pytest.mark.parametrize("mean", [[0.003, 0.997], [0.003, 0.004, 0.993], [0.004, 0.296, 0.7]], ids=str)
def test_averages_of_very_many_shares_sum_to_one_and_keep_their_skews(mean):
    """The cumulants of independent Dirichlets add up, and those of a lead are known."""
    counts, width = np.random.default_rng(5).multinomial(10, mean, 2_600), len(mean)
    model = br.DirichletMultinomial(range(width), pooling="none", prior=br.priors.Dirichlet(0.001))
    draws = model.fit(pd.DataFrame(counts)).groups.average().sample(100_000, rng=0).to_numpy()
    assert np.abs(draws.sum(axis=1) - 1).max() < 1e-12
    strength = 10 + 0.001 * width
    shares = (counts + 0.001) / strength
    for signs in (*np.eye(width), np.eye(width)[0] - np.eye(width)[1]):
        gap = signs - (shares @ signs)[:, None]
        variance = np.sum(shares * gap**2) / (strength + 1)
        third = 2 * np.sum(shares * gap**3) / (strength + 1) / (strength + 2)
        assert np.std(draws @ signs) == pytest.approx(np.sqrt(variance) / 2_600, rel=0.012)
        assert stats.skew(draws @ signs) == pytest.approx(third / variance**1.5, abs=0.04)


def test_a_rare_share_of_very_many_pooled_groups_varies_more_where_it_is_larger():
    """Each group has a beta's variance given the population, which is part of the average's skew."""
    rng = np.random.default_rng(6)
    counts = rng.multinomial(6, rng.dirichlet(14 * np.array([0.0022, 0.3, 0.6978]), 1_700))
    results = br.DirichletMultinomial(range(3), pooling="partial").fit(pd.DataFrame(counts))
    population = results.sample(40_000, rng=1).to_numpy()
    strength = 1 / population[:, -1] - 1
    # The groups have one size, so their rare shares add up to nearly a gamma.
    exact = rng.gamma(1_700 * strength * population[:, 0] + counts[:, 0].sum()) / (strength + 6) / 1_700
    found = results.groups.average().summary_frame().iloc[0][["lower", "upper"]]
    assert found.to_numpy() == pytest.approx(np.quantile(exact, [0.025, 0.975]), abs=0.04 * exact.std())
