"""Benchmarks of the public calls: each route's fit, and every call of each estimator's main route."""

from functools import cache

import pytest

from benchmarks.routes import CALLS, ROUTES, arguments, main_routes

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.AccuracyWarning")

_MIDDLING = 5  # times the small size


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
    assert benchmark.pedantic(CALLS[call], setup=lambda: (fresh(), {}), rounds=4) is not None
