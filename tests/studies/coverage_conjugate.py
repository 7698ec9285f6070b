"""Settings in which the default priors of rates, proportions and shares must cover the truth."""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import bayesreg as br


def covered(table, truth):
    lower, upper = table.conf_int().to_numpy().T
    return (lower <= truth) & (truth <= upper)


def one_proportion(p, n, rng):
    model = br.HierBetaBinomial("y", trials="n", pooling="complete")
    return covered(model.fit({"y": [rng.binomial(n, p)], "n": [n]}), p)


def one_rate(expected, rng):
    return covered(br.PoissonGamma("y").fit({"y": [rng.poisson(expected)]}), expected)


def shares(truth, n, which, rng):
    answers = {"answer": range(len(truth)), "n": rng.multinomial(n, truth)}
    return covered(br.DirichletMultinomial("answer", counts="n").fit(answers), truth)[which]


def one_large(k):
    return np.r_[0.7, np.full(k - 1, 0.3 / (k - 1))]


def zipf(k):
    return 1 / np.arange(1, k + 1) / np.sum(1 / np.arange(1, k + 1))


# Each hierarchy gives its model and data, the true population, and the true groups with a new one last.


def rates(groups, expected, cv, rng):
    exposure, rate = expected * rng.uniform(0.5, 1.5, groups), rng.gamma(cv**-2, cv**2, groups + 1)
    data = {"y": rng.poisson(exposure * rate[:-1]), "n": exposure}
    return br.PoissonGamma("y", exposure="n", pooling="partial"), data, [1, cv], rate


def proportions(groups, n, a, b, rng):
    p = rng.beta(a, b, groups + 1)
    data = {"y": rng.binomial(n, p[:-1]), "n": n}
    return br.HierBetaBinomial("y", trials="n"), data, [a / (a + b), 1 / (a + b + 1)], p


def pooled_shares(groups, n, mean, rho, rng):
    truth = rng.dirichlet(mean * (1 / rho - 1), groups + 1)
    data = pd.DataFrame(rng.multinomial(n, truth[:-1]))
    return br.DirichletMultinomial(list(data), pooling="partial"), data, [*mean, rho], truth


def hierarchy(simulate, target, method, rng):
    model, data, population, truth = simulate(rng)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The likelihood is greatest with no spread")
        results = model.fit(data, method=method, effective_draws=1000)
    if target == "groups":
        return covered(results.groups, truth[:-1].ravel())
    if target == "a new group":
        return covered(results.new_group, truth[-1])
    return covered(results, population)[slice(-1) if target == "the mean" else -1]


HIERARCHIES = {
    "PoissonGamma: 3 groups of 20 events, cv 0.5": partial(rates, 3, 20, 0.5),
    "PoissonGamma: 40 groups of half an event, cv 0.7": partial(rates, 40, 0.5, 0.7),
    "PoissonGamma: 30 groups of 20 events, cv 3": partial(rates, 30, 20, 3),
    "PoissonGamma: 100 groups of 20 events, cv 5": partial(rates, 100, 20, 5),
    "HierBetaBinomial: 3 groups of 100 trials, Beta(6, 14)": partial(proportions, 3, 100, 6, 14),
    "HierBetaBinomial: 20 groups of 10,000 trials, a risk of 1e-4": partial(
        proportions, 20, 10_000, 2, 20_000
    ),
    "HierBetaBinomial: 15 groups of 1,000 trials, Beta(0.5, 50)": partial(proportions, 15, 1_000, 0.5, 50),
    "HierBetaBinomial: 10 groups of 30 trials, Beta(1, 1)": partial(proportions, 10, 30, 1, 1),
    "DirichletMultinomial: 4 groups of 100 in 4 categories, rho 0.05": partial(
        pooled_shares, 4, 100, zipf(4), 0.05
    ),
    "DirichletMultinomial: 8 groups of 40 in 10 categories, rho 0.2": partial(
        pooled_shares, 8, 40, zipf(10), 0.2
    ),
}
PLUG_INS = {
    "PoissonGamma: plug-in, 10 groups of 10 events, cv 0.2": partial(rates, 10, 10, 0.2),
    "PoissonGamma: plug-in, 15 groups of 100 events, cv 0.5": partial(rates, 15, 100, 0.5),
    "HierBetaBinomial: plug-in, 4 groups of 100 trials, Beta(6, 14)": partial(proportions, 4, 100, 6, 14),
}

SETTINGS = {
    "HierBetaBinomial: a risk of 2e-5, from 1,000 trials": partial(one_proportion, 2e-5, 1_000),
    "HierBetaBinomial: a risk of 0.002, from 1,000 trials": partial(one_proportion, 0.002, 1_000),
    "HierBetaBinomial: a proportion of 0.9, from 12 trials": partial(one_proportion, 0.9, 12),
    "PoissonGamma: one rate, with 0.5 events expected": partial(one_rate, 0.5),
    "PoissonGamma: one rate, with 5 events expected": partial(one_rate, 5),
    "DirichletMultinomial: a share of 0.7 among 20, from 30 answers": partial(shares, one_large(20), 30, 0),
    "DirichletMultinomial: a share of 0.7 among 50, from 100 answers": partial(shares, one_large(50), 100, 0),
    "DirichletMultinomial: 8 equal shares, from 30 answers": partial(
        shares, np.full(8, 1 / 8), 30, slice(None)
    ),
    "DirichletMultinomial: 20 Zipf shares, from 50 answers": partial(shares, zipf(20), 50, slice(None)),
    **{
        f"{name}: {target}": partial(hierarchy, simulate, target, method)
        for method, settings in (("auto", HIERARCHIES), ("empirical", PLUG_INS))
        for name, simulate in settings.items()
        for target in ("the mean", "the spread", "groups", "a new group")
    },
}

#: Settings in which no prior of the same kind reaches the bar without failing one of those above.
BEYOND_REACH = {
    "DirichletMultinomial: 8 equal shares, from 15 answers": partial(
        shares, np.full(8, 1 / 8), 15, slice(None)
    ),
    "DirichletMultinomial: the rarer half of 200 Zipf shares, from 500 answers": partial(
        shares, zipf(200), 500, slice(100, None)
    ),
    "HierBetaBinomial: 10 groups of 20 trials, Beta(0.2, 0.2): the spread": partial(
        hierarchy, partial(proportions, 10, 20, 0.2, 0.2), "the spread", "auto"
    ),
}
