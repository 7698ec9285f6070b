"""What a funnel draws, against SciPy's distributions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesreg as br
from bayesreg import priors
from tests.report.figures import drawn, legend, only, shown, spans, texts

approx = pytest.approx

HOSPITALS = pd.DataFrame(
    {"deaths": [9, 30, 21, 75, 44, 56], "operations": [150, 420, 330, 500, 700, 900]}, index=list("ABCDEF")
)


def interpolated(counts, level):
    """The count at which the distribution function, spread evenly over each count's step, reaches a level."""
    k = np.arange(-1, 400)
    return max(np.interp(level, counts.cdf(k), k + 0.5), 0)


def test_the_outlying_hospital_is_named_outside_limits_about_a_flat_target():
    results = br.HierBetaBinomial("deaths", trials="operations").fit(HOSPITALS)
    ax, target = drawn(results, "funnel", render=True), 235 / 3000
    assert only(ax, "target").get_ydata() == approx([target, target])
    for gid, levels in (("95%", [0.025, 0.975]), ("99.8%", [0.001, 0.999])):
        for line, level in zip(shown(ax, gid), levels, strict=True):
            sizes, limits = line.get_data()
            assert limits == approx([interpolated(stats.binom(n, target), level) / n for n in sizes])
    assert texts(ax, "name") == ["D"]
    assert only(ax, "outside").get_xydata().tolist() == [[500, 0.15]]
    assert ax.get_ylim()[1] > 0.15
    assert ax.get_xlabel() == "operations"
    assert {"95% limits", "95%, allowing for spread"} <= set(legend(ax))


def test_the_limits_that_allow_for_spread_are_beta_binomial():
    model = br.HierBetaBinomial("deaths", trials="operations", hyperprior=priors.Discrete(a=[8], b=[92]))
    lines = shown(drawn(model.fit(HOSPITALS), "funnel"), "95%, allowing for spread")
    for line, level in zip(lines, [0.025, 0.975], strict=True):
        sizes, limits = (values[::10] for values in line.get_data())
        assert limits == approx([interpolated(stats.betabinom(n, 8, 92), level) / n for n in sizes], abs=2e-5)


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_the_units_marked_are_those_past_their_mid_p_value(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"years": rng.lognormal(8, 1.5, 40)})
    frame["cases"] = rng.poisson(frame["years"] * rng.gamma(4, 0.5, 40) / 1_000)
    results = br.PoissonGamma("cases", exposure="years", per=1_000, pooling="none").fit(frame)
    ax, counts = drawn(results, "funnel", reference=2), stats.poisson(frame["years"] / 500)
    mid_p = counts.cdf(frame["cases"]) - counts.pmf(frame["cases"]) / 2
    assert only(ax, "outside").get_xdata() == approx(frame["years"][abs(mid_p - 0.5) > 0.475].to_numpy())
    assert not shown(ax, "95%, allowing for spread")


def test_a_reviews_funnel_stands_on_its_standard_errors():
    frame = pd.DataFrame({"y": [1.0, 0.0, -1.0], "se": [0.5, 1.0, 2.0]})
    results = br.HierNormal("y", se="se", tau=1.0, prior=priors.Normal(mean=0.3, sd=1e-6)).fit(frame)
    ax = drawn(results, "funnel", transform=np.exp)
    for gid, tau in (("95%", 0), ("95%, allowing for spread", 1)):
        ratios, se = shown(ax, gid)[1].get_data()
        assert np.log(ratios) == approx(0.3 + stats.norm.ppf(0.975) * np.hypot(se, tau), abs=1e-5)
    assert (ax.get_ylim()[1], ax.get_ylabel(), ax.get_xscale()) == (0, "Standard error", "log")


def test_covariates_are_taken_out_of_the_estimates():
    x, se = np.arange(8.0), np.linspace(0.2, 0.5, 8)
    y = 2 * x + np.sin(3 * x) / 10
    ax = drawn(br.HierNormal("y ~ x", se="se", tau=0.1).fit({"x": x, "y": y, "se": se}), "funnel")
    slope = np.polyfit(x, y, 1, w=1 / np.hypot(se, 0.1))[0]
    assert only(ax, "inside").get_xdata() == approx(y - slope * (x - x.mean()))


def test_means_of_rows_have_limits_of_sigma_over_root_n():
    rows = pd.DataFrame({"g": np.repeat(list("abc"), [2, 5, 9]), "y": np.sin(np.arange(16))})
    ax = drawn(br.HierNormal("y", group="g", sigma=2, tau=1).fit(rows), "funnel", reference=0)
    sizes, limits = shown(ax, "95%")[1].get_data()
    assert limits == approx(stats.norm.ppf(0.975) * 2 / sizes**0.5)


@pytest.mark.parametrize("reference", [1.5, -0.1, np.nan])
def test_an_impossible_target_is_refused(reference):
    results = br.HierBetaBinomial("deaths", trials="operations").fit(HOSPITALS)
    with pytest.raises(ValueError, match="is not a value that a group could have"):
        drawn(results, "funnel", reference=reference)


def test_no_events_at_all_lie_on_the_target():
    ax = drawn(br.PoissonGamma("y", exposure="t", pooling="none").fit({"y": [0, 0], "t": [5, 9.5]}), "funnel")
    assert only(ax, "inside").get_xydata().tolist() == [[5, 0], [9.5, 0]]


def test_estimated_errors_give_student_limits_and_intervals():
    genes = pd.DataFrame({"b": [-1.0, 0.2, 0.4, 2.1, 0.9], "se": 1.0})
    results = br.EmpiricalBayesNormal("b", se="se", df=2, tau=1.5).fit(genes)  # alike, so 10 df in all
    ax = drawn(results, "funnel", reference=0)
    for line, level in zip(shown(ax, "95%"), [0.025, 0.975], strict=True):
        limits, errors = line.get_data()
        assert limits == approx(errors * stats.t.ppf(level, 10), abs=1e-9)
    assert texts(ax, "name") == []  # 2.1 lies past a normal's limit, and within the t's
    truths = results.new_group.quantile((np.arange(4000) + 0.5) / 4000).to_numpy().ravel()
    limits, errors = shown(ax, "95%, allowing for spread")[1].get_data()
    assert stats.t.cdf((limits[-1] - truths) / errors[-1], 10).mean() == approx(0.975, abs=2e-4)
    ends = spans(only(drawn(results, "forest"), "observed interval").get_xdata())
    assert ends == approx(np.column_stack(stats.t.interval(0.95, 10, genes["b"])))
