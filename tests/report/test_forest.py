"""What a forest draws, against closed forms: with tau known, every interval is normal."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from tests.report.figures import drawn, legend, only, shown, spans, texts, ticks

approx = pytest.approx

TAU, Z = 0.5, stats.norm.ppf([0.025, 0.5, 0.975])
TRIALS = br.datasets.bcg()
TRIALS = TRIALS.join(br.effect_sizes.log_risk_ratio(*(TRIALS[name] for name in TRIALS.columns[1:5])))
TRIALS = TRIALS.rename(columns={"effect": "log_rr"})


def fit(formula="log_rr", trials=TRIALS, **options):
    return br.HierNormal(formula, se="se", group="trial", **({"tau": TAU} | options)).fit(trials)


def pooled(trials, spread=0.0):
    weights = 1 / (trials["se"] ** 2 + TAU**2)
    return np.average(trials["log_rr"], weights=weights) + Z * (1 / weights.sum() + spread**2) ** 0.5


def diamonds(ax):
    return np.array([patch.get_xy()[:3, 0] for patch in shown(ax, "pooled")])


def test_a_meta_analysis_has_all_its_parts():
    ax = drawn(fit(), transform=np.exp, render=True)
    y, se = TRIALS[["log_rr"]].to_numpy(), TRIALS[["se"]].to_numpy()
    weights, share = 1 / (se**2 + TAU**2), se**2 / (se**2 + TAU**2)
    shrunken = y + share * (pooled(TRIALS)[1] - y) + Z * np.sqrt(share * TAU**2 + share**2 / weights.sum())
    assert ticks(ax, "y") == [*TRIALS["trial"], "Pooled estimate", "Prediction for a new study"]
    assert (ax.get_xlabel(), ax.get_xscale(), only(ax, "reference").get_xdata()) == (
        "Risk ratio",
        "log",
        [1, 1],
    )
    observed, posterior = only(ax, "observed interval"), only(ax, "interval")
    assert spans(observed.get_xdata()) == approx(np.exp(y + Z * se)[:, ::2])
    assert spans(posterior.get_xdata()) == approx(np.exp(shrunken[:, ::2]))
    assert ax.yaxis_inverted()
    assert (observed.get_ydata() < posterior.get_ydata()).all()
    areas = only(ax, "observed").get_sizes()
    assert areas / areas.sum() == approx(weights[:, 0] / weights.sum())
    assert diamonds(ax)[0] == approx(np.exp(pooled(TRIALS)))
    assert only(ax, "prediction").get_xdata()[:2] == approx(np.exp(pooled(TRIALS, TAU)[::2]))
    cells = texts(ax, "column")
    assert cells[:2] == ["Weight", f"{weights[0, 0] / weights.sum():.1%}"]
    assert "0.41 [0.13, 1.26]" in cells  # Aronson's trial, as metafor prints it
    assert "{1:.2f} [{0:.2f}, {2:.2f}]".format(*np.exp(pooled(TRIALS))) in cells
    assert texts(ax, "note")[0].startswith("Heterogeneity: Q = 152.2 (df 12")


@pytest.mark.parametrize(
    "by",
    [
        TRIALS["allocation"],
        TRIALS["allocation"][::-1],
        TRIALS.set_index("trial")["allocation"][::-1],
        dict(zip(TRIALS["trial"], TRIALS["allocation"], strict=True)),
    ],
    ids=["rows", "shuffled rows", "labels", "dict"],
)
def test_subgroups_have_their_own_pooled_rows(by):
    ax, parts = drawn(fit(), by=by), dict(list(TRIALS.groupby("allocation")))
    labels = [label for name, part in parts.items() for label in (name, *part["trial"], f"Pooled, {name}")]
    assert ticks(ax, "y")[:-2] == labels
    assert diamonds(ax) == approx(np.array([*map(pooled, parts.values()), pooled(TRIALS)]))


def test_a_moderators_subgroups_are_the_models_own():
    ax = drawn(fit("log_rr ~ allocation"), by="allocation")
    assert diamonds(ax) == approx(np.array([pooled(part) for _, part in TRIALS.groupby("allocation")]))


def test_numbered_studies_are_not_taken_for_row_numbers():
    trials = TRIALS.assign(trial=range(12, -1, -1))
    ax = drawn(fit(trials=trials), by=trials["allocation"])
    assert diamonds(ax)[:3] == approx(np.array([pooled(part) for _, part in trials.groupby("allocation")]))


@pytest.mark.parametrize(
    ("order", "key"),
    [
        ("observed", TRIALS["log_rr"]),
        ("-weight", TRIALS["se"]),
        ("label", TRIALS["trial"]),
        (TRIALS["cases"] + TRIALS["se"], TRIALS["cases"] + TRIALS["se"]),
    ],
)
def test_the_order_is_the_users(order, key):
    ax, expected = drawn(fit(), order=order), TRIALS.loc[key.sort_values().index]
    assert ticks(ax, "y")[:13] == expected["trial"].tolist()
    assert np.asarray(only(ax, "observed").get_offsets())[:, 0] == approx(expected["log_rr"].to_numpy())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "allocation"}, r"by must be a Series, as in df\[column\]"),
        ({"by": TRIALS["allocation"].mask(TRIALS.index == 0)}, "has 0 for 'Aronson 1948'"),
        ({"order": "wieght"}, "Did you mean 'weight'"),
        ({"transform": np.exp, "reference": 0}, "positive on a log axis"),
        ({"alpha": 5}, "alpha must lie strictly between"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        drawn(fit(), **options)


@pytest.mark.parametrize(
    ("column", "options", "label"),
    [
        ("yi", {}, "Ratio"),
        ("logOR", {}, "Odds ratio"),
        ("log_yield", {}, "yield"),
        ("logins", {}, "Ratio"),
        ("yi", {"quantity": "Cost, $ per $"}, r"Cost, \$ per \$"),
    ],
)
def test_the_axis_is_in_words(column, options, label):
    results = fit(column, TRIALS.rename(columns={"log_rr": column}))
    for table in (results, results.groups):
        assert drawn(table, transform=np.exp, **options).get_xlabel() == label


def test_a_hundred_labels_are_whole_apart_and_on_the_page():
    names = [f"Study {i} of $5 to $10 ^{{_" for i in range(100)]
    names[3] = "The Collaborative Group for the Prevention of Disease, phase two"
    studies = pd.DataFrame({"trial": names, "log_rr": np.sin(np.arange(100)), "se": 0.3})
    ax = drawn(fit(trials=studies), render=True)
    assert [label.replace("\n", " ") for label in ticks(ax, "y")[:100]] == names
    labels = ax.get_yticklabels()
    boxes = [label.get_window_extent() for label in labels]
    assert min(label.get_fontsize() for label in labels) >= 8
    assert all(upper.y0 > lower.y1 for upper, lower in pairwise(boxes))
    assert min(box.x0 for box in boxes) >= 0
    assert max(cell.get_window_extent().x1 for cell in shown(ax, "column")) <= ax.figure.bbox.x1


def test_an_interval_that_would_dwarf_the_rest_ends_in_arrows():
    ax = drawn(fit(trials=TRIALS.assign(se=TRIALS["se"].mask(TRIALS.index == 0, 50))))
    assert np.ptp(ax.get_xlim()) < 10
    assert len(shown(ax, "arrow")) == 2
    assert any(cell.endswith("[\N{MINUS SIGN}98.89, 97.11]") for cell in texts(ax, "column"))


def test_a_second_forest_is_set_by_the_same_labels():
    ax = drawn(fit().groups, label="first")
    second = fit(trials=TRIALS[::-1][:4], tau=1e4).groups
    second.plot(ax=ax, label="second", rows=TRIALS["trial"][::-1][:4])
    one, two = shown(ax, "estimate")
    assert [ticks(ax, "y")[round(y)] for y in two.get_ydata()] == TRIALS["trial"][::-1][:4].tolist()
    assert two.get_xdata() == approx(TRIALS["log_rr"][::-1][:4].to_numpy(), abs=1e-6)
    assert one.get_color() != two.get_color()
    assert legend(ax) == ["Observed", "first", "second"]


def test_odds_ratios_leave_out_the_baseline():
    cells = {"a": [0, 1, 0, 1], "b": [0, 0, 1, 1], "y": [2000, 3333, 1111, 2000], "n": 10_000}
    ax = drawn(br.BayesLogit("y ~ a + b", trials="n").fit(cells).odds_ratios())
    assert (ticks(ax, "y"), ax.get_xlabel(), ax.get_xscale()) == (["a", "b"], "Odds ratio", "log")
    assert only(ax, "estimate").get_xdata() == approx([2, 0.5], rel=0.005)
    assert only(ax, "reference").get_xdata() == [1, 1]


def test_studies_with_two_keys_are_not_taken_for_shares():
    trials = TRIALS[:12].assign(paper=np.repeat(list("ABCDEF"), 2), arm=[1, 2] * 6)
    ax = drawn(br.HierNormal("log_rr", se="se", group=["paper", "arm"], tau=TAU).fit(trials))
    assert ticks(ax, "y")[:3] == ["A, 1", "A, 2", "B, 1"]
    assert diamonds(ax)[0] == approx(pooled(trials))


def test_a_subgroup_that_is_a_code_is_named_with_its_column():
    arm = pd.Series(np.arange(len(TRIALS)) % 2, TRIALS.index, name="arm")
    assert {"arm = 0", "Pooled, arm = 1"} <= set(ticks(drawn(fit(), by=arm), "y"))


def test_pooled_counts_have_their_exact_observed_intervals():
    counts = pd.DataFrame({"y": [0, 4, 19, 6], "n": [40, 90, 130, 6]})
    proportions = br.HierBetaBinomial("y", trials="n").fit(counts)
    ends = spans(only(drawn(proportions, "forest"), "observed interval").get_xdata())
    assert ends == approx(np.array([stats.binomtest(y, n).proportion_ci() for y, n in counts.to_numpy()]))
    rates = br.PoissonGamma("y", exposure="n", per=100, pooling="partial").fit(counts[:3])
    ends = spans(only(drawn(rates, "forest", alpha=0.1), "observed interval").get_xdata())
    limits = stats.chi2.ppf([0.05, 0.95], 2 * counts[["y"]][:3].to_numpy() + [0, 2]) / 2
    assert ends == approx(100 * np.nan_to_num(limits) / counts[["n"]][:3].to_numpy())


@pytest.mark.parametrize(
    ("measure", "transform", "label"),
    [
        ("log_odds_ratio", np.exp, "Odds ratio"),
        ("log_risk_ratio", np.exp, "Risk ratio"),
        ("log_rate_ratio", None, "Log rate ratio"),
        ("risk_difference", None, "Risk difference"),
    ],
)
def test_a_forest_of_effect_sizes_names_their_measure(measure, transform, label):
    sizes = getattr(br.effect_sizes, measure)([4, 9, 12], 120, [11, 8, 19], 130).assign(other=[0, 1, 3])
    forest = drawn(br.HierNormal("effect", se="se").fit(sizes), "forest", transform=transform)
    assert forest.get_xlabel().startswith(label)
    assert drawn(br.HierNormal("other", se="se").fit(sizes), "forest").get_xlabel().startswith("other")
