"""What a curve draws, against least squares and the truths that the data were made from."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from scipy import stats

import bayesreg as br
from tests.report.figures import drawn, legend, only, shown, texts, ticks

approx = pytest.approx

_rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": _rng.uniform(0, 10, 60), "z": _rng.normal(5, 1, 60), "arm": ["a", "b", "b"] * 20})
ROWS["y"] = _rng.normal(ROWS["x"] + 2 * ROWS["z"] + 3 * (ROWS["arm"] == "b"))
LINE = np.linalg.lstsq(np.column_stack([np.ones(60), ROWS[["x", "z"]], ROWS["arm"] == "b"]), ROWS["y"])[0]


@pytest.fixture(scope="module")
def linear():
    return br.BayesGLM("y ~ x + z + arm").fit(ROWS)


def test_a_bubble_plot_is_the_weighted_line_with_its_band():
    x, y, se = np.arange(6.0), np.array([0.1, 0.5, 0.4, 1.1, 0.9, 1.6]), np.linspace(0.2, 0.4, 6)
    ax = drawn(br.HierNormal("y ~ x", se="se", tau=0.2).fit({"x": x, "y": y, "se": se}), x="x")
    line, covariance = np.polyfit(x, y, 1, w=1 / np.hypot(se, 0.2), cov="unscaled")
    along, heights = only(ax, "curve").get_data()
    assert heights == approx(np.polyval(line, along))
    along, edge = only(ax, "band").get_paths()[0].vertices.T
    design = np.column_stack([along, np.ones(len(along))])
    sd = np.sqrt(np.sum(design @ covariance * design, axis=1))
    assert abs(edge - design @ line) == approx(stats.norm.ppf(0.975) * sd)
    bubbles = only(ax, "observed")
    assert np.asarray(bubbles.get_offsets()) == approx(np.column_stack([x, y]))
    assert bubbles.get_sizes() / bubbles.get_sizes()[0] == approx((se[0] / se) ** 2)


def test_each_level_has_a_curve_with_the_rest_held_at_their_means(linear):
    ax = drawn(linear, "curve", x="z")
    assert (legend(ax), ax.get_legend().get_title().get_text()) == (["a", "b"], "arm")
    for b, (line, points) in enumerate(zip(shown(ax, "curve"), shown(ax, "observed"), strict=True)):
        z, heights = line.get_data()
        assert heights == approx(LINE[0] + LINE[1] * ROWS["x"].mean() + LINE[2] * z + LINE[3] * b)
        assert np.asarray(points.get_offsets()) == approx(ROWS[ROWS["arm"] == "ab"[b]][["z", "y"]].to_numpy())
    assert texts(ax, "note") == [f"Predicted at x = {ROWS['x'].mean():.4g}"]


def test_at_holds_columns_and_over_sets_the_ends(linear):
    ax = drawn(linear, x="x", at={"z": 0, "arm": "a"}, over=(-5, 20))
    x, heights = only(ax, "curve").get_data()
    assert (x[0], x[-1], len(only(ax, "observed").get_offsets())) == (-5, 20, 20)
    assert heights == approx(LINE[0] + LINE[1] * x)


def test_a_factor_along_the_axis_gives_an_interval_for_each_level(linear):
    ax = drawn(linear, x="arm")
    assert ticks(ax, "x") == ["a", "b"]
    assert np.diff(only(ax, "estimate").get_ydata()) == approx(LINE[3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "zz"}, "Did you mean 'z'"),
        ({"x": "x", "by": "x"}, "by names 'x'"),
        ({"at": {"z": [1, 2]}}, "one value for 'z'"),
        ({"by": "arm", "rows": ["c"]}, "has no level 'c'"),
        ({"over": ["a", "b"]}, "two or more numbers"),
    ],
)
def test_bad_options_are_refused(linear, options, message):
    with pytest.raises(ValueError, match=message):
        drawn(linear, "curve", **options)


def test_controls_stand_at_0_on_a_broken_log_axis():
    def truth(dose):
        return 0.1 + 0.9 * dose / (dose + 10)

    assay = pd.DataFrame({"dose": [0, 1, 3, 10, 30, 100], "n": 100_000})
    assay["dead"] = (assay["n"] * truth(assay["dose"])).round()
    ax = drawn(br.BayesLogit("dead ~ log(dose)", trials="n", background=True).fit(assay), render=True)
    doses, heights = only(ax, "curve").get_data()
    assert (doses[0], doses[-1], ax.get_xscale()) == (1, 100, "log")
    assert heights == approx(truth(doses), abs=1e-3)
    control = ax.get_xticks()[0]
    assert ticks(ax, "x")[0] == "0"
    assert ax.get_xlim()[0] < control < only(ax, "break").get_position()[0] < 1
    assert np.asarray(only(ax, "observed").get_offsets())[0] == approx([control, 0.1])
    assert only(ax, "estimate").get_xydata()[0] == approx([control, 0.1], abs=1e-3)


def test_a_walk_is_drawn_over_its_dates_without_the_other_terms():
    """The noise is slight, so the trend is the mean of the two houses."""
    dates, trend = pd.date_range("2024-01-01", periods=12, freq="7D"), np.sin(np.arange(12) / 2)
    polls = pd.DataFrame({"date": dates.repeat(2), "house": ["A", "B"] * 12})
    polls["y"] = trend.repeat(2) + np.tile([0.2, -0.2], 12)
    results = br.BayesGLM("y ~ walk(date) + (1 | house)", sigma=0.001, tau={"date": 1, "house": 0.2}).fit(
        polls
    )
    for options, lean in (({}, 0), ({"at": {"house": "A"}}, 0.2)):
        days, heights = only(drawn(results, render=True, **options), "curve").get_xydata().T
        assert days == approx(date2num(dates), rel=0, abs=1e-6)
        assert heights == approx(trend + lean, abs=0.01)


def test_single_trials_are_shown_in_bins():
    x = np.linspace(-3, 3, 1_600)
    y = np.random.default_rng(1).random(1_600) < 1 / (1 + np.exp(-x))
    points = only(drawn(br.BayesLogit("y ~ x").fit({"x": x, "y": y})), "observed").get_offsets()
    assert np.asarray(points) == approx(np.column_stack([x, y]).reshape(16, 100, 2).mean(axis=1))
