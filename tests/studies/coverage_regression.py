"""Ordinary hard settings for the default priors of regressions. All the data are simulated."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import bayesreg as br
from tests.support.glm_reference import FAMILIES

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


_LOGIT = {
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


def glm(rng, name, terms, columns, predictor, size=1, own=0.5, **options):
    data = pd.DataFrame({**columns, "n": size, "y": FAMILIES[name].simulate(rng, predictor, size, own)})
    return FAMILIES[name].model(f"y ~ {terms}", **options).fit(data, effective_draws=DRAWS)


def trend(name, covariate, intercept, truth, size, rng):
    x = np.asarray(covariate(rng), dtype=float)
    return covered(glm(rng, name, "x", {"x": x}, intercept + truth * x, size), {"x": truth})


def rare_rate(rng):
    return covered(glm(rng, "poisson", "1", {}, np.full(4, -13.0), 250_000), {"Intercept": -13})


def spread(name, rows, level, own, rng):
    return covered(glm(rng, name, "1", {}, np.full(rows, level), own=own), {FAMILIES[name].own: own})


def age_bands(rng):
    effects = np.linspace(0, 7, 10)
    results = glm(rng, "poisson", "C(k)", {"k": np.arange(10)}, effects - 11, 200_000)
    return covered(results, {f"C(k)[T.{k}]": effects[k] for k in range(1, 10)})


def suppressed(rng):
    x = rng.normal(size=40)
    counts = rng.poisson(np.exp(0.5 + 0.6 * x))
    model = br.BayesGLM("y ~ x", family="poisson", suppressed={"<5": (0, 4)})
    results = model.fit({"x": x, "y": np.where(counts < 5, "<5", counts.astype(str))})
    return covered(results, {"Intercept": 0.5, "x": 0.6})


def controls(background, steepness, name, rng):
    dose = np.array([0, 1, 2, 4, 8, 16, 32.0])
    p = background + (1 - background) * np.append(0, special.ndtr(steepness * np.log(dose[1:] / 6)))
    model = FAMILIES["probit"].model("y ~ log(dose)", background=True)
    results = model.fit({"dose": dose, "n": 20, "y": rng.binomial(20, p)}, effective_draws=DRAWS)
    if name == "LD50":
        return covered(results.effective_dose(dose="dose"), {0.5: 6})
    return covered(results, {name: {"background": background, "log(dose)": steepness}[name]})


def intercepts(name, count, rows, tau, size, target, rng):
    g = np.arange(count).repeat(rows)
    results = glm(rng, name, "1 + (1 | g)", {"g": g}, rng.normal(1, tau, count)[g], size)
    return covered(results, {target: {"tau[g]": tau, "Intercept": 1}[target]})


def crossed(name, rng):
    a, b = np.divmod(np.arange(60), 3)
    predictor = rng.normal(0, 0.5, 20)[a] + rng.normal(0, 1, 3)[b]
    results = glm(rng, name, "1 + (1 | a) + (1 | b)", {"a": a, "b": b}, predictor, 5)
    return covered(results, {"Intercept": 0, "tau[a]": 0.5, "tau[b]": 1})


def varying_slopes(name, corr, target, rng):
    g, x = np.divmod(np.arange(72), 6)
    effects = [1, 0.3] * rng.multivariate_normal([0, 0], [[1, corr], [corr, 1]], 12)[g]
    results = glm(rng, name, "x + (x | g)", {"g": g, "x": x}, effects[:, 0] + (0.2 + effects[:, 1]) * x, 10)
    return covered(results, {target: {"x": 0.2, "tau[x|g]": 0.3, "corr[Intercept,x|g]": corr}[target]})


def disease_map(rng):
    """The risk is a smooth surface over a 6 by 6 lattice, and not a draw from the prior."""
    row, column = np.divmod(area := np.arange(36), 6)
    pairs = np.argwhere(abs(row - row[:, None]) + abs(column - column[:, None]) == 1)
    predictor = 0.5 * np.sin(row / 1.5) + 0.1 * column - 7
    results = glm(
        rng, "poisson", "spatial(area)", {"area": area}, predictor, 5_000, neighbors=pd.DataFrame(pairs)
    )
    return covered(results.get_prediction({"area": area}), dict(enumerate(np.exp(predictor))))


def polls(step, target, rng):
    level, week = np.cumsum(rng.normal(0, step, 24)), np.arange(20)
    results = glm(rng, "logit", "walk(week)", {"week": week}, level[:20], 1_000)
    if target == "forecast":
        return covered(results.get_prediction({"week": [23]}), {0: special.expit(level[-1])})
    return covered(results, {"tau[week]": step})


def _arms(_):
    return np.arange(10) % 2


def _lognormal(rng):
    return rng.lognormal(0, 1, 60).clip(max=30)


_GLM = {
    **{f"{name}, lognormal covariate": partial(trend, name, _lognormal, -1, 0.3, 2) for name in FAMILIES},
    **{
        f"{name}, a ratio of 100 between arms of 5 rows": partial(trend, name, _arms, -1, 4.6, 3)
        for name in ("poisson", "negative-binomial", "gamma")
    },
    "probit, steep curve": partial(trend, "probit", lambda _: [-0.86, -0.3, -0.05, 0.73], 0.5, 6, 5),
    "cloglog, rare events": partial(trend, "cloglog", _arms, -9, 1, 2_000),
    "poisson, rare events, about 5 in all": partial(trend, "poisson", _arms, -13, 1, 120_000),
    "poisson, a rate from about 2 events": rare_rate,
    "poisson, counts of a million": partial(trend, "poisson", _arms, 14, 0.01, 1),
    "poisson, 10 age bands over a 1,000-fold range": age_bands,
    "poisson, 9 in 10 counts suppressed": suppressed,
    "negative-binomial, counts of a million": partial(trend, "negative-binomial", _arms, 14, 0.5, 1),
    "negative-binomial, cv of 0.1 from counts of 5": partial(spread, "negative-binomial", 30, 1.6, 0.1),
    "negative-binomial, cv of 4": partial(spread, "negative-binomial", 100, 2.0, 4),
    "gamma, cv of 0.01 from 5 rows": partial(spread, "gamma", 5, 12.0, 0.01),
    "gamma, cv of 3": partial(spread, "gamma", 20, -9.0, 3),
    "normal, sigma from 3 rows": partial(spread, "normal", 3, 1e4, 20),
    "background of 0.01": partial(controls, 0.01, 1, "background"),
    "background of 0.3, LD50": partial(controls, 0.3, 1, "LD50"),
    "background of 0.1, steep slope": partial(controls, 0.1, 3, "log(dose)"),
    **{
        f"{name}, {target} of {count} groups, tau {tau}": partial(intercepts, name, count, 4, tau, 3, target)
        for name, count, tau, target in [
            ("normal", 3, 20, "tau[g]"),
            ("normal", 3, 2, "Intercept"),
            ("normal", 10, 0.1, "tau[g]"),
            ("poisson", 3, 1, "Intercept"),
            ("poisson", 4, 2, "tau[g]"),
            ("poisson", 20, 4, "tau[g]"),
            ("negative-binomial", 5, 1, "tau[g]"),
            ("gamma", 4, 2, "Intercept"),
            ("probit", 20, 3, "tau[g]"),
        ]
    },
    **{f"{name}, 20 levels crossed with 3": partial(crossed, name) for name in ("normal", "logit")},
    "normal, mean of 12 varying slopes": partial(varying_slopes, "normal", 0, "x"),
    "normal, a correlation of 0.8": partial(varying_slopes, "normal", 0.8, "corr[Intercept,x|g]"),
    "poisson, sd of 12 varying slopes": partial(varying_slopes, "poisson", -0.5, "tau[x|g]"),
    "poisson, each area's risk on a map": disease_map,
    "logit, steps of 0.03 in 20 polls": partial(polls, 0.03, "tau"),
    "logit, a forecast from 20 polls": partial(polls, 0.1, "forecast"),
}
SETTINGS: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    f"{estimator}: {words}": setting
    for estimator, settings in {"BayesLogit": _LOGIT, "BayesGLM": _GLM}.items()
    for words, setting in settings.items()
}
