import re
import sys

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy import stats

import bayesreg as br
from tests.support.fits import LABELS, MODELS, fit

KINDS = [
    "posterior",
    "joint",
    "hyperposterior",
    "forest",
    "caterpillar",
    "shrinkage",
    "funnel",
    "dose-response",
    "check",
]


def drawn(results, kind=None, render=False, **options):
    ax = Figure(layout="constrained").subplots()
    assert results.plot(kind, ax, **options) is ax
    if render:
        FigureCanvasAgg(ax.figure).draw()
    return ax


NO_GROUPS = {"hyperposterior": "no population", "shrinkage": "needs groups"}
#: Beside a dose-response curve, which only a logit has: the plots that each fit cannot have, and why.
REFUSED = {
    "pooled rate": NO_GROUPS | {"joint": "needs two parameters"},
    "unpooled proportions": {"hyperposterior": "no population"},
    "pooled shares": NO_GROUPS | {"funnel": "one estimate for each group"},
    "shares": {"funnel": "one estimate for each group"},
    "logit grid": NO_GROUPS | {"funnel": "needs groups"},
    "logit sampled": NO_GROUPS | {"funnel": "needs groups"},
    "point-normal": {"joint": "mass on single values"},
}


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_is_drawn_or_refused_for_one_that_is(name):
    refused = REFUSED.get(name, {}) | ({} if "logit" in name else {"dose-response": "numeric predictor"})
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


def test_a_forest_shows_the_intervals_and_the_labels_as_text():
    results = fit("estimates")
    ax = drawn(results, "forest", render=True, transform=np.exp)
    ends = ax.lines[0].get_xdata().reshape(-1, 3)[:, :2]
    assert ends == pytest.approx(np.exp(results.groups.conf_int().to_numpy()))
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert LABELS[1].replace("$", r"\$") in labels
    assert labels[-2:] == ["mu", "new group"]
    assert max(map(len, labels)) <= 30


@pytest.mark.parametrize("kind", ["forest", "caterpillar", "shrinkage", "funnel", "check"])
def test_thousands_of_groups_keep_few_labels(kind):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"n": rng.integers(5, 60, 3_000)}, index=[f"$^{{ group {i}" for i in range(3_000)])
    frame["y"] = rng.binomial(frame["n"], rng.beta(3, 9, 3_000))
    ax = drawn(br.HierBetaBinomial("y", trials="n").fit(frame), kind, render=True)
    assert len(ax.get_xticklabels()) + len(ax.get_yticklabels()) + len(ax.texts) < 45
    assert ax.get_position().width > 0.6


def test_funnel_limits_are_the_predictive_quantiles():
    frame = pd.DataFrame({"y": [1.0, 0.0, -1.0], "se": [0.5, 1.0, 2.0]})
    results = br.HierNormal("y", se="se", tau=1.0, prior=br.priors.Normal(mean=0, sd=1e-6)).fit(frame)
    effect, se = drawn(results, "funnel").collections[1].get_paths()[0].vertices.T
    assert np.abs(effect) == pytest.approx(stats.norm.ppf(0.975) * np.hypot(se, 1), abs=1e-5)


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
