"""Past each stated limit there is a refusal, in a process that has no memory to spare for the attempt."""

import json
import re
import sys

import pytest

from tests.support.fresh_process import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")

#: Each call, and the start of its refusal with the limit that it must state.
CALLS = {
    'br.BayesLogit("hit ~ name").fit(big)': "DataError.*limit is 512",
    'br.BayesLogit("hit ~ C(id)").fit(big)': "DataError.*limit is 512",
    'br.HierNormal("y ~ name", se=1.0).fit(big)': "DataError.*limit is 512",
    'br.BayesLogit("hit ~ C(a) * C(b)").fit(big)': "DataError.*limit is 512",
    'br.BayesLogit("hit ~ bs(y, df=100000)").fit(big)': "DataError.*limit is 512",
    'br.BayesLogit("hit ~ poly(y, 100000)").fit(big)': "DataError.*limit is 512",
    'br.HierNormal("y ~ C(a)", group="b").fit(big)': "DataError.*limit is 200",
    'br.DirichletMultinomial("name").fit(big)': "DataError.*100,000 categories",
    'br.DirichletMultinomial("a", group="id").fit(big)': "DataError.*50,000,000 pairs",
    'br.DirichletMultinomial("a", group="b", pooling="partial").fit(big)': "DataError.*200 categories",
    "br.priors.Discrete(a=np.arange(1, 50_000), b=np.arange(1, 50_000))": "ValueError.*1,048,576 nodes",
    "rates.sample(10_000)": "ValueError.*250,000,000 values",
    "rates.cov_params()": "ValueError.*250,000,000 values",
    "rates.ranks()": "ValueError.*250,000,000 values",
    'br.BayesLogit("hit ~ C(a)").fit(big.head(9), effective_draws=10**7)': "ValueError.*67,108,864 values",
    'br.PoissonGamma("hit").fit(big, effective_draws=10**8)': "ValueError.*10,000,000",
    'br.BayesLogit("hit", trials="n", group="a").fit(big[:9].assign(n=1e12))': r"DataError.*trials.*1e\+11",
    'br.PoissonGamma("id").fit({"id": [2.0**54]})': r"DataError.*2\*\*53",
    'br.HierNormal("y", se=1.0).fit({"y": [1e101, 0]})': r"DataError.*1e\+100",
    'br.HierNormal("y", se="s").fit({"y": [1, 0], "s": [1, 1e-200]})': "DataError.*1e-150",
    'br.DirichletMultinomial("a", weights="w").fit(big.assign(w=1e-200))': "DataError.*1e-150",
    'br.HierNormal("hit ~ I(y * 1e-200)", se=1.0).fit(big)': "DataError.*1e-100",
}


@pytest.fixture(scope="module")
def refusals():
    code = """
        import json, resource, sys
        import numpy as np, pandas as pd
        import bayesreg as br

        rows = np.arange(300_000)
        big = pd.DataFrame({"id": rows, "a": rows % 401, "b": rows % 397, "hit": rows % 2, "y": np.sin(rows)})
        big["name"] = "p" + big["id"].astype(str)
        rates = br.PoissonGamma("hit", pooling="none").fit({"hit": np.arange(1_300_000) % 2})
        br.BayesLogit("hit ~ bs(y, df=3)").fit(big.head(50), method="laplace")  # load what is loaded late

        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 300 * 2**20,) * 2)
        refusals = {}
        for call in [*sys.argv[1:], "np.ones(10**8)"]:
            try:
                with br.max_threads(1):
                    eval(call)
            except Exception as error:
                refusals[call] = f"{type(error).__name__}: {error}"
        print(json.dumps(refusals))
        """
    return json.loads(run(code, *CALLS))


def test_the_cap_holds(refusals):
    assert "MemoryError" in refusals["np.ones(10**8)"]


@pytest.mark.parametrize("call", CALLS)
def test_refused_before_allocating(refusals, call):
    assert re.match(CALLS[call], refusals[call])
