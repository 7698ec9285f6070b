"""Ordinary hard settings for the default priors of `BayesLogit`. All the data are simulated."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import bayesreg as br

DRAWS = 1_000


def covered(table, truth):
    bounds, truth = table.conf_int().loc[list(truth)], np.array(list(truth.values()))
    return (bounds["lower"].to_numpy() < truth) & (truth < bounds["upper"].to_numpy())


def fit(rng, terms, columns, log_odds, trials=1, **options):
    data = pd.DataFrame({**columns, "n": trials, "y": rng.binomial(trials, special.expit(log_odds))})
    return br.BayesLogit(f"y ~ {terms}", trials="n", **options).fit(data, effective_draws=DRAWS)


def slope(covariate, intercept, truth, trials, rng):
    x = np.asarray(covariate(rng), dtype=float)
    return covered(fit(rng, "x", {"x": x}, intercept + truth * x, trials), {"x": truth})


def skewed_doses(rng):
    dose = np.array([0, 1, 3, 10, 30, 100, 300, 1000.0])
    results = fit(rng, "dose", {"dose": dose}, 0.3 * (dose - 10), 20)
    return np.append(covered(results, {"dose": 0.3}), covered(results.effective_dose(dose="dose"), {0.5: 10}))


def adjusted_assay(rng):
    dose, others = np.repeat([-0.86, -0.3, -0.05, 0.73], 15), rng.normal(size=(2, 60))
    columns = {"dose": dose, "age": others[0], "weight": others[1], "male": np.arange(60) % 2}
    return covered(fit(rng, " + ".join(columns), columns, 1 + 8 * dose + others[1] / 2), {"dose": 8})


def rare_allele(odds_ratio, rng):
    alleles, truth = np.arange(3), np.log(odds_ratio)
    results = fit(rng, "alleles", {"alleles": alleles}, -4 + truth * alleles, np.array([4980, 19, 1]))
    return covered(results, {"alleles": truth})


def many_categories(rng):
    effects = np.append(0, 1.5 * special.ndtri((np.arange(19) + 0.5) / 19))
    results = fit(rng, "C(k)", {"k": np.arange(20)}, effects - 1, 15)
    return covered(results, {f"C(k)[T.{k}]": effects[k] for k in range(1, 20)})


def many_covariates(truth, rng):
    x, names = rng.normal(size=(200, len(truth))), [f"x{j}" for j in range(len(truth))]
    results = fit(rng, " + ".join(names), dict(zip(names, x.T, strict=True)), x @ truth)
    return covered(results, dict(zip(names, truth, strict=True)))[truth != 0]


def interaction(rng):
    x, t = rng.lognormal(0, 1.2, 300), rng.integers(2, size=300)
    results = fit(rng, "x * t", {"x": x, "t": t}, -1 + 0.3 * x - t + 1.2 * x * t)
    return covered(results, {"x": 0.3, "t": -1, "x:t": 1.2})


def square(rng):
    age = np.append(rng.uniform(20, 80, 299), 999)
    results = fit(rng, "age + I(age**2)", {"age": age}, 2 - 0.01 * (age - 45) ** 2)
    return covered(results, {"age": 0.9, results.params.index[2]: -0.01})


def spline(rng):
    x, grid = rng.uniform(0, 6, 200), np.arange(1.0, 6)
    results = fit(rng, "bs(x, df=6)", {"x": x}, 2 * np.sin(x) - 1)
    truth = dict(enumerate(special.expit(2 * np.sin(grid) - 1)))
    return covered(results.get_prediction({"x": grid}), truth)


def groups(count, trials, tau, name, rng):
    results = fit(rng, "1", {"g": np.arange(count)}, rng.normal(-1, tau, count), trials, group="g")
    return covered(results, {name: {"tau": tau, "Intercept": -1}[name]})


_SETTINGS = {
    "doses from 0 to 1,000, LD50 of 10": skewed_doses,
    "lognormal covariate": partial(slope, lambda rng: rng.lognormal(0, 2, 200), -2, 1, 1),
    "one covariate value of 10,000 sds": partial(slope, lambda rng: [*rng.normal(size=99), 1e4], 0, 1, 1),
    "steep curve, 4 doses of 5 animals": partial(slope, lambda _: [-0.86, -0.3, -0.05, 0.73], 1, 10, 5),
    "steep curve, 8 log odds per sd": partial(slope, lambda rng: rng.normal(size=100), 0, 8, 1),
    "steep curve, 60 animals and 3 other covariates": adjusted_assay,
    "rare events, about 5 in all": partial(slope, lambda _: [0, 1], -9, 1, 10_000),
    "odds ratio of 100, 20 in each arm": partial(slope, lambda _: [0, 1], -2.3, 4.6, 20),
    "rare allele without effect": partial(rare_allele, 1),
    "rare allele with an odds ratio of 10": partial(rare_allele, 10),
    "20 categories of 15 trials": many_categories,
    "15 covariates on 200 rows": partial(many_covariates, np.linspace(-1, 1, 15)),
    "8 covariates on 200 rows": partial(many_covariates, np.linspace(-1, 1, 8)),
    "30 covariates on 200 rows": partial(many_covariates, np.linspace(-0.6, 0.6, 30)),
    "one steep effect among 15 covariates": partial(many_covariates, 4 * np.eye(15)[0]),
    "interaction with a lognormal covariate": interaction,
    "square, with one age of 999": square,
    "spline of 6 columns on 200 rows": spline,
    "intercept of 3 groups, tau 1": partial(groups, 3, 50, 1, "Intercept"),
    "tau of 2 from 4 groups": partial(groups, 4, 50, 2, "tau"),
    "tau of 0.2 from 10 groups": partial(groups, 10, 50, 0.2, "tau"),
    "tau of 5 from 30 groups": partial(groups, 30, 10, 5, "tau"),
}
SETTINGS: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    f"BayesLogit: {words}": setting for words, setting in _SETTINGS.items()
}
