import re
import sys

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from tests.report.figures import drawn, legend, only, shown, spans, texts, ticks
from tests.support.fits import MODELS, fit

KINDS = [
    "posterior",
    "joint",
    "hyperposterior",
    "forest",
    "caterpillar",
    "shrinkage",
    "funnel",
    "histogram",
    "curve",
    "residuals",
    "check",
]


NO_GROUPS = {"hyperposterior": "no population", "shrinkage": "needs groups", "histogram": "needs groups"}
LINES = ["logit grid", "logit sampled", "poisson grid", "negative binomial sampled"]
#: Beside a curve, which needs a covariate: the plots that each fit cannot have, and why.
REFUSED = {
    "pooled rate": NO_GROUPS | {"joint": "needs two parameters"},
    "unpooled proportions": {"hyperposterior": "no population"},
    "pooled shares": NO_GROUPS | {"funnel": "one estimate for each group"},
    "shares": {"funnel": "one estimate for each group"},
    **dict.fromkeys(LINES, NO_GROUPS | {"funnel": "needs groups"}),
    "point-normal": {"joint": "mass on single values"},
}


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_is_drawn_or_refused_for_one_that_is(name):
    refused = REFUSED.get(name, {}) | (
        {} if name in [*LINES, "logit groups"] else {"curve": "numeric predictor"}
    )
    for kind in [None, *KINDS]:
        if kind not in refused:
            assert drawn(fit(name), kind).has_data()
            continue
        with pytest.raises(ValueError, match=refused[kind]) as refusal:
            drawn(fit(name), kind)
        (offered,) = re.findall(r'"([a-z-]+)"', str(refusal.value))
        assert offered in KINDS
        assert offered not in refused


def test_the_curves_are_the_prior_the_posterior_and_the_normal():
    model = br.PoissonGamma("deaths", exposure="people", per=1e5, prior=br.priors.Gamma(shape=3, rate=5))
    truths = [stats.gamma(6, scale=1 / 7), stats.gamma(3, scale=1 / 5), stats.norm(5 / 7, 5**0.5 / 7)]
    for line, truth in zip(drawn(model.fit(br.datasets.asthma())).lines, truths, strict=True):
        assert line.get_ydata() == pytest.approx(truth.pdf(line.get_xdata()))


@pytest.mark.parametrize("name", ["pooled shares", "proportions", "logit grid", "estimates"])
def test_contours_enclose_their_shares(name):
    results = fit(name)
    ax, draws = drawn(results, "joint"), results.sample(10_000, 0).to_numpy()[:, :2]
    for path, share in zip(ax.collections[0].get_paths()[::-1], [0.5, 0.8], strict=False):
        assert path.contains_points(draws).mean() == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("kind", ["caterpillar", "shrinkage", "funnel", "check"])
def test_thousands_of_groups_keep_few_labels(kind):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"n": rng.integers(5, 60, 3_000)}, index=[f"$^{{ group {i}" for i in range(3_000)])
    frame["y"] = rng.binomial(frame["n"], rng.beta(3, 9, 3_000))
    ax = drawn(br.HierBetaBinomial("y", trials="n").fit(frame), kind, render=True)
    assert len(ax.get_xticklabels()) + len(ax.get_yticklabels()) + len(ax.texts) < 45
    assert ax.get_position().width > 0.6


def asthma(shape, rate):
    model = br.PoissonGamma(
        "deaths", exposure="people", per=1e5, prior=br.priors.Gamma(shape=shape, rate=rate)
    )
    return model.fit(br.datasets.asthma())


def test_two_posteriors_get_their_own_colours_and_a_legend():
    ax = drawn(asthma(3, 5).select("rate"))
    assert ax.get_legend() is None
    asthma(1.2, 2).select("rate").plot(ax=ax)
    asthma(1, 1).plot(ax=ax, label="$5 flat$")
    lines = shown(ax, "posterior")
    for line, (shape, rate) in zip(lines, [(6, 7), (4.2, 4), (4, 3)], strict=True):
        assert line.get_ydata() == pytest.approx(stats.gamma.pdf(line.get_xdata(), shape, scale=1 / rate))
    assert len({line.get_color() for line in lines}) == 3
    assert legend(ax) == ["rate (1)", "rate (2)", "$5 flat$", "prior", "normal approximation"]
    assert ax.get_ylim()[1] > max(line.get_ydata().max() for line in lines)


def test_a_count_is_drawn_as_its_probabilities():
    ax = drawn(asthma(3, 5).predictive({"people": [200_000]}))
    counts, chances = only(ax, "posterior").get_data()
    assert counts.tolist() == list(range(len(counts)))
    assert chances == pytest.approx(stats.nbinom.pmf(counts, 6, 7 / 9))
    assert ax.get_ylabel() == "Probability"


def test_a_ratio_of_shares_is_drawn_with_the_line_at_1():
    poll = br.DirichletMultinomial(["clinton", "trump", "other"], prior=br.priors.Dirichlet(1))
    ax = drawn(poll.fit(br.datasets.poll()).contrast("clinton", "trump", kind="ratio"))
    x, heights = only(ax, "posterior").get_data()
    assert heights == pytest.approx(stats.betaprime.pdf(x, 393, 365), rel=1e-3)
    assert only(ax, "reference").get_xdata() == [1, 1]
    assert (ax.get_xlabel(), legend(ax)) == ("Ratio", ["clinton / trump"])


def test_a_simulated_quantity_is_drawn_from_its_draws():
    x, heights = only(drawn(asthma(3, 5).derive(twice=lambda d: 2 * d["rate"])), "posterior").get_data()
    assert heights == pytest.approx(stats.gamma.pdf(x, 6, scale=2 / 7), abs=0.02)


def test_a_histogram_counts_the_raw_and_the_posterior_means():
    mice = br.datasets.simulated_mice()
    model = br.HierBetaBinomial("sick", trials="mice", pooling="none", prior=br.priors.Beta(a=1, b=3))
    ax = drawn(model.fit(mice), "histogram")
    truths = {
        "Observed": mice["sick"] / mice["mice"],
        "Posterior means": (mice["sick"] + 1) / (mice["mice"] + 4),
    }
    for gid, values in truths.items():
        counts, edges, _ = only(ax, gid).get_data()
        assert counts.sum() == 50
        assert (
            np.abs(np.cumsum(counts - np.histogram(values, edges)[0])).max()
            <= np.isclose(values.to_numpy()[:, None], edges[1:-1]).sum()
        )


@pytest.mark.parametrize("count", [3, 60, 3_000])
def test_a_league_table_is_in_order_and_names_its_extremes(count):
    rng = np.random.default_rng(count)
    frame = pd.DataFrame(
        {"y": rng.permutation(count) + 5, "n": 4_000}, index=[f"unit {i}" for i in range(count)]
    )
    model = br.HierBetaBinomial("y", trials="n", pooling="none", prior=br.priors.Beta(a=1, b=1))
    ax, frame = drawn(model.fit(frame), "caterpillar", render=True), frame.sort_values("y")
    truth = stats.beta(frame[["y"]] + 1, 4_001 - frame[["y"]])
    assert spans(only(ax, "interval").get_ydata()) == pytest.approx(truth.ppf([0.025, 0.975]))
    if count <= 60:
        assert ticks(ax, "x") == frame.index.tolist()
    else:
        highest, lowest = (
            [line.split(":")[0] for line in words.split("\n")[1:]] for words in texts(ax, "name")
        )
        assert (highest, lowest) == (frame.index[:-6:-1].tolist(), frame.index[:5].tolist())


@pytest.mark.parametrize("kind", ["forest", "caterpillar"])
def test_shares_by_group_are_told_apart_by_colour(kind):
    counts = pd.DataFrame({"yes": [10, 50], "no": [30, 20], "unsure": [60, 30]}, index=["N", "S"])
    model = br.DirichletMultinomial(list(counts), pooling="none", prior=br.priors.Dirichlet(1))
    ax = drawn(model.fit(counts), kind)
    assert legend(ax) == ["yes", "no", "unsure"]
    assert len({line.get_color() for line in shown(ax, "estimate")}) == 3
    for line, (_, column) in zip(shown(ax, "estimate"), counts.items(), strict=True):
        assert line.get_data()[kind == "caterpillar"] == pytest.approx(
            stats.beta.median(column + 1, 102 - column)
        )
    assert ticks(ax, "x" if kind == "caterpillar" else "y") == ["N", "S"]


def test_residuals_are_standardised_and_name_an_outlier():
    """Under a prior that pins the rate at 2, they are Pearson's."""
    frame = pd.DataFrame({"y": [9, 22, 70, 37], "t": [5, 10, 15, 20]}, index=list("abcd"))
    results = br.PoissonGamma("y", exposure="t", prior=br.priors.Gamma(shape=2e9, rate=1e9)).fit(frame)
    ax, expected = drawn(results, "residuals"), 2 * frame["t"].to_numpy()
    x, residuals = only(ax, "residual").get_data()
    assert x == pytest.approx(expected, rel=1e-4)
    assert residuals == pytest.approx((frame["y"].to_numpy() - expected) / expected**0.5, abs=1e-3)
    assert texts(ax, "name") == ["c"]


def test_residuals_against_a_covariate_follow_least_squares():
    x = np.linspace(0, 1, 200)
    frame = pd.DataFrame({"x": x, "y": np.random.default_rng(0).normal(8 * x**2)})
    along, residuals = only(drawn(br.BayesGLM("y ~ x").fit(frame), "residuals", x="x"), "residual").get_data()
    gaps = frame["y"].to_numpy() - np.polyval(np.polyfit(x, frame["y"], 1), x)
    assert along.tolist() == x.tolist()
    assert residuals == pytest.approx(gaps / gaps.std(ddof=2), rel=0.02, abs=0.01)


def test_no_setting_changes_and_a_refused_plot_opens_no_figure():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    settings, results = dict(mpl.rcParams), fit("pooled rate")
    for kind, options, message in [
        ("forrest", {}, "Did you mean 'forest'"),
        ("dose-response", {}, "needs a regression"),
        ("hyperposterior", {}, "no hyperparameters"),
        ("check", {"rows": "rate"}, "no use for rows"),
        ("posterior", {"rows": "rat"}, "Did you mean 'rate'"),
    ]:
        with pytest.raises(ValueError, match=message):
            results.plot(kind, **options)
    assert not pyplot.get_fignums()
    pyplot.close(results.plot().figure)
    assert dict(mpl.rcParams) == settings


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"bayesreg\[plot\]"):
        fit("pooled rate").plot()


def test_one_repeated_label_does_not_hide_the_other_groups_residuals():
    frame = pd.DataFrame({"y": np.arange(30) % 7, "g": np.minimum(np.arange(30), 28)})
    ax = drawn(br.PoissonGamma("y", group="g", pooling="partial").fit(frame), "residuals")
    assert len(only(ax, "residual").get_xdata()) == 29
