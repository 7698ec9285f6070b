"""One small fit of each estimator and route, for the tests that hold for all of them."""

import functools

import numpy as np
import pandas as pd

import bayesreg as br
from bayesreg import priors

_rng = np.random.default_rng(11)
LABELS = ["St Mary's Hospital for Sick Children, Northern Wing", "$5 to $10 ^{_", *"cdefghij"]
GROUPS = pd.DataFrame({"g": LABELS, "n": _rng.integers(20, 90, 10), "x": np.linspace(-1, 1, 10)})
GROUPS["y"] = _rng.binomial(GROUPS["n"], _rng.beta(5, 10, 10))
GROUPS["a"] = _rng.binomial(GROUPS["n"] - GROUPS["y"], _rng.beta(8, 8, 10))
GROUPS["b"] = GROUPS["n"] - GROUPS["y"] - GROUPS["a"]
GROUPS["se"] = _rng.uniform(0.2, 0.6, 10)
GROUPS["effect"] = _rng.normal(_rng.normal(0.5, 0.8, 10), GROUPS["se"])
GROUPS["z"] = _rng.normal(size=10)
ROWS = GROUPS.loc[GROUPS.index.repeat(3), ["g", "effect"]].reset_index(drop=True)
ROWS["effect"] += _rng.normal(0, 0.5, 30)

_WIDE, _TAU = priors.Normal(mean=0, sd=3), priors.HalfNormal(scale=1)
_RATES = priors.MeanSpread(mean=priors.LogNormal(median=0.3, log_sd=1))

#: No prior here is scaled by the data, so a refit of fewer rows is of the same model.
MODELS = {
    "pooled rate": lambda: br.PoissonGamma("y", exposure="n", prior=priors.Gamma(shape=1, rate=2)),
    "rates": lambda: br.PoissonGamma("y", exposure="n", group="g", pooling="partial", hyperprior=_RATES),
    "unpooled proportions": lambda: br.HierBetaBinomial("y", trials="n", group="g", pooling="none"),
    "proportions": lambda: br.HierBetaBinomial("y", trials="n", group="g"),
    "pooled shares": lambda: br.DirichletMultinomial(["y", "a", "b"]),
    "shares": lambda: br.DirichletMultinomial(["y", "a", "b"], group="g", pooling="partial"),
    "logit grid": lambda: br.BayesLogit("y ~ x", trials="n", prior=_WIDE),
    "logit sampled": lambda: br.BayesLogit("y ~ x + z", trials="n", prior=_WIDE),
    "logit groups": lambda: br.BayesLogit("y ~ x", trials="n", group="g", prior=_WIDE),
    "poisson grid": lambda: br.BayesGLM("y ~ x", family="poisson", exposure="n", prior=_WIDE),
    "negative binomial sampled": lambda: br.BayesGLM(
        "y ~ x", family="negative-binomial", exposure="n", prior=_WIDE, cv=_TAU
    ),
    "linear mixed": lambda: br.BayesGLM("effect ~ 1 + (1 | g)", prior=_WIDE, tau=_TAU, sigma=_TAU),
    "estimates": lambda: br.HierNormal("effect", se="se", group="g", tau=_TAU, prior=_WIDE),
    "rows": lambda: br.HierNormal("effect", group="g", tau=_TAU, sigma=_TAU, prior=_WIDE),
    "empirical": lambda: br.EmpiricalBayesNormal("effect", se="se", group="g"),
    "point-normal": lambda: br.EmpiricalBayesNormal("effect", se="se", group="g", prior="point-normal"),
    "npmle": lambda: br.EmpiricalBayesNormal("effect", se="se", group="g", prior="npmle"),
}


def data(name):
    return ROWS if name in ("rows", "linear mixed") else GROUPS


@functools.cache
def fit(name):
    return MODELS[name]().fit(data(name))


def group(name):
    """The column of a model's groups, if it has any. `BayesGLM` names it in the formula."""
    return "g" if name == "linear mixed" else getattr(fit(name).model, "group", None)


def main_table(name):
    """The groups, where the model has them, and otherwise the parameters."""
    results = fit(name)
    return results if group(name) is None else results.groups
