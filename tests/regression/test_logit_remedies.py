"""Each refusal of a logit, and then the remedy that its message names."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg import BayesLogit, priors

dd = pytest.importorskip("dask.dataframe")

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=60), "g": list("abc") * 20, "id": range(60), "t": [0, 0, 1] * 20})
DATA = DATA.assign(y=RNG.logistic(size=60) < DATA["x"], sure=DATA["x"] > 0, twice=2 * DATA["x"])
DASK, FLAT = dd.from_pandas(DATA, 2), priors.Flat()
HUGE = pd.DataFrame({"g": list("abc"), "y": [1e11, 2e11, 3e11], "n": 1e12})
WIDE = pd.concat([DATA] * 10).assign(z=np.arange(600))


def fit(data=DATA, formula="y ~ x", method="auto", **options):
    return BayesLogit(formula, **options).fit(data, method=method, effective_draws=400)


def log_odds_by_group():
    y, n = HUGE["y"], HUGE["n"]
    return br.HierNormal("y", se="se").fit({"y": np.log(y / (n - y)), "se": np.sqrt(1 / y + 1 / (n - y))})


CASES = {
    "pd.concat": (lambda: fit(iter([DATA, DATA])), lambda: fit(pd.concat([DATA, DATA]))),
    "compute": (lambda: fit(DASK, group="g"), lambda: fit(DASK[["y", "x", "g"]].compute(), group="g")),
    "in memory": (lambda: fit(DASK).loo(), lambda: fit(DASK.compute()).loo()),
    "map_partitions": (
        lambda: fit().predict(DASK),
        lambda: DASK.map_partitions(fit().predict).compute(),
    ),
    "needs group=": (lambda: fit(tau=1), lambda: fit(tau=1, group="g")),
    "Pass group=": (lambda: fit().groups, lambda: fit(group="g").groups),
    "tau as a number": (lambda: fit(group="id"), lambda: fit(group="id", tau=1)),
    "HierNormal": (lambda: fit(HUGE, "y", trials="n", group="g"), log_odds_by_group),
    "Rename": (
        lambda: fit(DATA.assign(tau=DATA["x"]), "y ~ tau", group="g"),
        lambda: fit(DATA.assign(tau_=DATA["x"]), "y ~ tau_", group="g"),
    ),
    "Change its unit": (
        lambda: fit(DATA.assign(x=DATA["x"] * 1e-110)),
        lambda: fit(DATA.assign(x=DATA["x"] * 1e-10)),
    ),
    "singular.*UnitFree": (
        lambda: fit(formula="y ~ x + twice", prior=FLAT),
        lambda: fit(formula="y ~ x + twice", prior=br.priors.UnitFree()),
    ),
    "separated.*sd=2.5": (
        lambda: fit(formula="sure ~ x", prior=FLAT),
        lambda: fit(formula="sure ~ x", prior=priors.Normal(mean=0, sd=2.5)),
    ),
    "HalfNormal": (
        lambda: fit(group="t", tau=FLAT, prior=FLAT),
        lambda: fit(group="t", tau=priors.HalfNormal(scale=1), prior=FLAT),
    ),
    "no evidence": (lambda: fit(prior=FLAT).log_evidence, lambda: fit().log_evidence),
    'Use "auto"': (lambda: fit(formula="y ~ x + g", method="grid"), lambda: fit(formula="y ~ x + g")),
    "give a proper one": (
        lambda: BayesLogit("y ~ x").prior_only(),
        lambda: BayesLogit("y ~ x", prior=priors.Normal(sd=1)).prior_only(),
    ),
    "make it a column": (
        lambda: fit(formula="y ~ I(x**3)").effective_dose(dose="x"),
        lambda: fit(DATA.assign(cube=DATA["x"] ** 3), "y ~ cube").effective_dose(dose="cube"),
    ),
    "other values in at=": (
        lambda: fit(formula="y ~ x:t").effective_dose(dose="x", at={"t": 0}),
        lambda: fit(formula="y ~ x:t").effective_dose(dose="x", at={"t": 1}),
    ),
    "one of them with at=": (
        lambda: fit(WIDE, "y ~ x + z").effective_dose(dose="x", by="z"),
        lambda: fit(WIDE, "y ~ x + z").effective_dose(dose="x", at={"z": 3}),
    ),
    "atexog names.*'g'": (
        lambda: fit(formula="y ~ x + g").get_margeff(atexog={"g[T.b]": 1}),
        lambda: fit(formula="y ~ x + g").get_margeff(atexog={"g": "b"}),
    ),
    'infinite.*at="mean"': (
        lambda: fit(formula="y ~ sqrt(id)").get_margeff(),
        lambda: fit(formula="y ~ sqrt(id)").get_margeff(at="mean"),
    ),
    "Leave out one": (
        lambda: fit().get_margeff(method="eyex", dummy=True),
        lambda: fit().get_margeff(method="eyex"),
    ),
}


@pytest.mark.parametrize("words", CASES)
def test_the_remedy_works(words):
    refused, followed = CASES[words]
    with pytest.raises(ValueError, match=words):
        refused()
    assert followed() is not None
