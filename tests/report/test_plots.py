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


def drawn(results, kind=None, render=False, **options):
    ax = Figure(layout="constrained").subplots()
    assert results.plot(kind, ax, **options) is ax
    if render:
        FigureCanvasAgg(ax.figure).draw()
    return ax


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
