"""Whether the default 95% intervals of the two normal estimators cover, on simulated data."""

from functools import partial

import numpy as np

import bayesreg as br


def covered(table, truth):
    lower, upper = table.conf_int().to_numpy().T
    return (lower < truth) & (truth < upper)


def covers(results, name, truth):
    return covered(results.select(name), truth)[0]


def studies(rng, count, tau, worthless=0):
    """Return a fit of studies about a mean of 0, and their true effects."""
    se = np.r_[rng.uniform(0.08, 0.3, count), np.full(worthless, 10.0)]
    theta = rng.normal(0, tau, len(se))
    return br.HierNormal("y", se="se").fit({"y": rng.normal(theta, se), "se": se}), theta


def mean(rng, **setting):
    return covers(studies(rng, **setting)[0], "mu", 0)


def spread(rng, **setting):
    return covers(studies(rng, **setting)[0], "tau", setting["tau"])


def effects(rng, **setting):
    results, theta = studies(rng, **setting)
    return covered(results.groups, theta)


def new_study(rng, **setting):
    return covered(studies(rng, **setting)[0].new_group, rng.normal(0, setting["tau"]))


def one_large_study(rng):
    se = np.array([0.01, 0.3, 0.4, 0.5])
    return covers(br.HierNormal("y", se="se").fit({"y": rng.normal(0, np.hypot(se, 0.5)), "se": se}), "mu", 0)


def meta_regression(rng, count, name):
    x, se = rng.lognormal(size=count), rng.uniform(0.08, 0.3, count)
    table = {"y": rng.normal(5 * x, np.hypot(se, 1)), "se": se, "x": x}
    return covers(br.HierNormal("y ~ x", se="se").fit(table), name, {"x": 5, "tau": 1}[name])


def raw_rows(rng, count, tau, name):
    group = np.repeat(np.arange(count), rng.integers(2, 20, count))
    x = rng.normal(size=len(group))
    table = {"y": rng.normal(3 * x + rng.normal(0, tau, count)[group]), "x": x, "g": group}
    return covers(br.HierNormal("y ~ x", group="g").fit(table), name, {"Intercept": 0, "tau": tau}[name])


def nested(rng, count, name):
    region, se = np.repeat(np.arange(count), 5), rng.uniform(0.08, 0.3, 5 * count)
    table = {"y": rng.normal(rng.normal(0, 1, count)[region], np.hypot(se, 0.2)), "se": se, "region": region}
    results = br.HierNormal("y", se="se", nested_in=["region"]).fit(table)
    return covers(results, name, {"mu": 0, "tau[region]": 1, "tau[row]": 0.2}[name])


def empirical(rng, count, tau):
    theta, se = rng.normal(0, tau, count), rng.uniform(0.7, 1.4, count)
    results = br.EmpiricalBayesNormal("y", se="se").fit({"y": rng.normal(theta, se), "se": se})
    return covered(results.groups, theta)


SETTINGS = {
    **{
        f"HierNormal: mean of {count} studies, tau {tau}": partial(mean, count=count, tau=tau)
        for count, tau in [(2, 0.2), (2, 1), (2, 20), (3, 0), (3, 1), (5, 0.2), (8, 1)]
    },
    "HierNormal: mean of 3 studies and a worthless one": partial(mean, count=3, tau=0.3, worthless=1),
    "HierNormal: mean of 1 large study and 3 small ones": one_large_study,
    **{
        f"HierNormal: tau of {tau}, from {count} studies": partial(spread, count=count, tau=tau)
        for count, tau in [(2, 1), (3, 0.1), (3, 20), (8, 1)]
    },
    "HierNormal: each of 4 studies' effects": partial(effects, count=4, tau=0.2),
    "HierNormal: a new study after 3": partial(new_study, count=3, tau=1),
    "HierNormal: slope on a skewed covariate, 3 studies": partial(meta_regression, count=3, name="x"),
    "HierNormal: tau beside a covariate, 6 studies": partial(meta_regression, count=6, name="tau"),
    "HierNormal: intercept, raw rows in 2 groups": partial(raw_rows, count=2, tau=2, name="Intercept"),
    "HierNormal: tau, raw rows in 4 groups": partial(raw_rows, count=4, tau=5, name="tau"),
    "HierNormal: mean, studies nested in 2 regions": partial(nested, count=2, name="mu"),
    "HierNormal: tau between 3 regions": partial(nested, count=3, name="tau[region]"),
    "HierNormal: tau within 3 regions": partial(nested, count=3, name="tau[row]"),
    **{
        f"EmpiricalBayesNormal: each of {count:,} effects, tau {tau}": partial(
            empirical, count=count, tau=tau
        )
        for count, tau in [(5, 1), (8, 0), (15, 3), (30, 1), (100, 0.5), (1000, 0.25)]
    },
}
