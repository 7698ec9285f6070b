"""Benchmarks of the public calls: each route's fit, and every call of each estimator's main route."""

from functools import cache

import numpy as np
import pytest

from benchmarks.routes import CALLS, ROUTES, arguments, main_routes

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.AccuracyWarning")

_MIDDLING = 5  # times the small size


def _ordered(frame):
    return len(frame) > 0 and (frame["lower"] <= frame["upper"]).all()


def _estimates(frame, rows):
    inside = frame["median"].between(frame["lower"], frame["upper"])
    return len(frame) >= rows and len(frame) % rows == 0 and inside.all()


#: What each call's answer must be, given the fit and the new rows, so that none is quick by being wrong.
_HOLDS = {
    "summary": lambda text, fit, _: f"{fit.nobs:,}" in text and "nan" not in text,
    "table": lambda frame, *_: _estimates(frame, 1),
    "hpd": lambda frame, *_: _ordered(frame),
    "sample": lambda draws, *_: len(draws) == 100 and (draws.std() > 0).mean() > 0.5,
    "predict": lambda means, _, new: means.index.equals(new.index) and np.isfinite(means).all(axis=None),
    "get_prediction": lambda frame, _, new: _estimates(frame, len(new)),
    "predictive": lambda frame, _, new: _estimates(frame, len(new)),
    "ranks": lambda ranks, *_: _ordered(ranks) and ranks["prob_top"].sum() > 0.999,
    "discoveries": lambda flags, fit, _: flags.dtype == bool and len(flags) >= len(fit),
    "loo": lambda loo, *_: np.isfinite(loo.elpd) and loo.elpd == pytest.approx(loo.pointwise.sum()),
    "check": lambda check, *_: len(check.tests) > 0 and check.units["p_value"].median() > 0.2,
    "sensitivity": lambda frame, *_: len(frame.index.unique("prior")) == 3 and _ordered(frame),
    "update": lambda updated, fit, new: updated.nobs == fit.nobs + len(new),
    "plot": lambda ax, *_: ax.has_data(),
    "to_datatree": lambda tree, *_: tree["posterior"].sizes["draw"] == 100,
}


@cache
def _arguments(name):
    return arguments(ROUTES[name], ROUTES[name].data(_MIDDLING * ROUTES[name].small))


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("name", ROUTES)
def test_fit(benchmark, name, size):
    route = ROUTES[name]
    data = route.data(getattr(route, size))
    assert benchmark(lambda: CALLS["table"](route.fit(data), data))["median"].notna().all()


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("name", main_routes())
def test_call(benchmark, name, call):
    fresh = _arguments(name)
    answer = benchmark.pedantic(CALLS[call], setup=lambda: (fresh(), {}), rounds=4)
    assert _HOLDS[call](answer, *fresh())
