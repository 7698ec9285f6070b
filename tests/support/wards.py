"""One small simulated table, and each estimator's model of it."""

import functools

import numpy as np
import pandas as pd

import bayesreg as br

COLUMNS = ("ward", "events", "size", "x", "y", "se", "answer")
NUMERIC = ["events", "size", "x", "y", "se"]
WARDS = ["ash", "birch", "cedar", "elm", "fir"]


def table(rows=15, seed=0):
    """Numbers are small and in eighths, so that every dtype holds them exactly."""
    rng = np.random.default_rng(seed)
    ward, size, x = np.arange(rows) % 5, rng.integers(60, 127, rows), rng.integers(-12, 13, rows) / 8
    return pd.DataFrame(
        {
            "ward": np.array(WARDS)[ward],
            "events": rng.binomial(size, 1 / (1 + np.exp(0.5 - 0.4 * ward - 0.5 * x))),
            "size": size,
            "x": x,
            "y": np.round(8 * (ward + x + rng.normal(size=rows))) / 8,
            "se": rng.integers(4, 12, rows) / 8,
            "answer": np.array(["no", "unsure", "yes"])[np.arange(rows) % 3],
        }
    )


def models(ward="ward", events="events", size="size", y="y", se="se", answer="answer"):
    """Return a model of the wards for each estimator, given the names of the columns."""
    return {
        "rates": br.PoissonGamma(events, exposure=size, group=ward, prior=br.priors.Gamma(shape=1, rate=2)),
        "shares": br.DirichletMultinomial(answer, counts=events, group=ward),
        "proportions": br.HierBetaBinomial(events, trials=size, group=ward),
        "logit": br.BayesLogit(events, trials=size, group=ward, tau=0.7),
        "normal": br.HierNormal(y, se=se, group=ward),
        "empirical": br.EmpiricalBayesNormal(y, se=se, group=ward),
    }


MODELS = models()
#: Models with a covariate.
REGRESSIONS = {
    "logit slope": br.BayesLogit("events ~ x", trials="size"),
    "normal slope": br.HierNormal("y ~ x", se="se", group="ward"),
    "rate slope": br.BayesGLM("events ~ x", family="poisson", exposure="size"),
    "linear mixed": br.BayesGLM("y ~ x + (1 | ward)", tau=br.priors.HalfNormal(scale=2), sigma=1),
}
ALL = MODELS | REGRESSIONS


@functools.cache
def reference(name):
    results = ALL[name].fit(table())
    return results, np.asarray(results.predict(table().tail(4))), results.predictive(table().tail(4)).params


def numbers(results):
    """Return the means and sds of the parameters, and of the groups where there are any."""
    tables = [results] + ([] if getattr(results.model, "group", None) is None else [results.groups])
    return np.concatenate([column for table in tables for column in (table.params, table.bse)])


def assert_same(got, expected, rtol=1e-8):
    assert got.nobs == expected.nobs
    np.testing.assert_allclose(numbers(got), numbers(expected), rtol=rtol, atol=1e-10, equal_nan=False)


def group_labels(results):
    """Return the groups' labels, without the categories that shares add to them."""
    index = results.groups.params.index
    return index.droplevel(-1).unique() if isinstance(results.model, br.DirichletMultinomial) else index
