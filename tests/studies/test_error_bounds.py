"""The errors that fits report, against their true errors on random problems."""

import itertools
import re
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg import priors
from tests.support.brute_counts import Brute
from tests.support.dense_normal import LEVELS, Dense, five_of_grid, log_prior_mass, same
from tests.support.logit_reference import BruteForce

KINDS = ["binomial", "poisson"]


def seeds(quick, slow=12):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, slow))]


def count_model(kind, **options):
    if kind == "binomial":
        return br.HierBetaBinomial("y", trials="n", **options)
    return br.PoissonGamma("y", exposure="n", pooling="partial", **options)


def random_counts(rng):
    n = rng.choice([3, 10, 40], rng.integers(4, 14))
    p = special.expit(rng.normal(rng.uniform(-1.5, 0.5), rng.choice([0, 0.4, 1.5]), len(n)))
    return pd.DataFrame({"y": rng.binomial(n, p), "n": n})


def random_assay(rng):
    dose, animals = rng.normal(rng.normal(), 1, 5), rng.integers(2, 12, 5)
    deaths = rng.binomial(animals, special.expit(rng.normal() + rng.normal(0, 2) * dose))
    data, prior = (
        pd.DataFrame({"dose": dose, "animals": animals, "deaths": deaths}),
        priors.Normal(mean=0, sd=2),
    )
    model = br.BayesLogit("deaths ~ dose", trials="animals", prior=prior)
    return model, data, BruteForce(data, prior, [(-15, 15)] * 2, size=801)


def assert_within(table, expected, error):
    expected = np.atleast_2d(expected)
    found = table.summary_frame().to_numpy(float)[: len(expected), : expected.shape[1]]
    assert (np.abs(found - expected) / expected[:, [1]]).max() <= error


def assert_first_row_within(table, mean, sd, cdf, error):
    assert_within(table, [mean, sd], error)
    for x, level in zip(table.quantile(LEVELS).iloc[0], LEVELS, strict=True):
        assert cdf(x - error * sd) <= level <= cdf(x + error * sd)


# Quadrature


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("kind", KINDS)
def test_count_hierarchies(kind, seed):
    data = random_counts(np.random.default_rng(seed))
    results, brute = count_model(kind).fit(data), Brute(kind, data["y"], data["n"])
    found, u = results.diagnostics, np.linspace(-18, 22, 1200)
    t = np.linspace(-46, 12, 600) if kind == "binomial" else np.linspace(-25, 4, 630)
    log_evidence, expected = brute.hyperparameters(u, t)
    assert_within(results, expected, found.error)
    y, n = data.to_numpy(float).T
    assert abs(results.log_evidence - log_evidence) <= found.evidence_error
    for table, row in ((results.groups, (y[0], n[0])), (results.new_group, (0, 0))):
        assert_first_row_within(table, *brute.group(*row, u, (y.sum() + 1) ** -0.5, 60), found.error)


@pytest.mark.parametrize("seed", seeds(6))
def test_meta_analyses(seed):
    rng = np.random.default_rng(seed)
    se = rng.lognormal(0, rng.uniform(0, 2), rng.integers(2, 16))
    y = rng.normal(1, np.hypot(se, rng.choice([0, 0.5, 5])))
    tau, u = priors.HalfNormal(scale=rng.lognormal(0.5, 1)), np.linspace(-26, 8, 1701)
    results = br.HierNormal("y", se="se", tau=tau, prior=priors.Normal(mean=0, sd=5)).fit({"y": y, "se": se})
    variance, unit, found = np.exp(2 * u), np.eye(len(y)), results.diagnostics
    covariance = (se**2 + variance[:, None])[:, None] * unit
    dense = Dense(y, np.ones((len(y), 1)), covariance, log_prior_mass(tau, u), 1 / 25)
    assert_within(results, [dense.five([1]), five_of_grid(u, dense.weights)], found.error)
    assert_within(
        results.groups, [dense.five([1], np.outer(variance, row), variance) for row in unit], found.error
    )
    assert_within(results.new_group, dense.five([1], own=variance), found.error)
    assert abs(results.log_evidence - dense.log_evidence) <= found.evidence_error


@pytest.mark.parametrize("seed", seeds(2))
def test_two_unknown_sds(seed):
    rng, sd = np.random.default_rng(seed), priors.HalfNormal(scale=2)
    group = np.repeat(range(4), rng.integers(2, 4, 4))
    y = rng.normal(rng.normal(0, rng.choice([0, 1, 3]), 4)[group])
    results = br.HierNormal("y", group="g", tau=sd, sigma=sd, prior=priors.Normal(mean=0, sd=5)).fit(
        {"y": y, "g": group}
    )
    u, v, found = np.linspace(-24, 3.5, 276), np.linspace(-4, 3.2, 145), results.diagnostics
    between, within = (np.exp(2 * x).reshape(-1, 1, 1) for x in np.meshgrid(u, v, indexing="ij"))
    log_prior = np.add.outer(log_prior_mass(sd, u), log_prior_mass(sd, v)).ravel()
    dense = Dense(y, np.ones((len(y), 1)), between * same(group) + within * np.eye(len(y)), log_prior, 1 / 25)
    mass = dense.weights.reshape(len(u), len(v))
    expected = [dense.five([1]), five_of_grid(u, mass.sum(axis=1)), five_of_grid(v, mass.sum(axis=0))]
    assert_within(results, expected, found.error)
    assert_within(results.groups, dense.five([1], between[:, 0] * (group == 0), between.ravel()), found.error)
    assert abs(results.log_evidence - dense.log_evidence) <= found.evidence_error


@pytest.mark.parametrize("seed", seeds(3))
def test_assays(seed):
    model, data, brute = random_assay(np.random.default_rng(seed))
    results = model.fit(data)
    assert_within(results, [brute.marginal(0), brute.marginal(1)], results.diagnostics.error)
    assert abs(results.log_evidence - brute.log_evidence) <= results.diagnostics.evidence_error


# Hyperpriors given as functions. Each is a log density of (log a, log b), and is smooth off x = 0 and y = 0.

SHAPES = {
    "smooth": lambda x, y: -(x**2 + y**2 - x * y) / 1.5,
    "skewed": lambda x, y: 4 * (x - np.exp(x) + y - np.exp(y)),
    "kinked": lambda x, y: -3 * np.abs(x) - 2 * np.abs(y) - (x**2 + y**2) / 2,
    "stepped": lambda x, y: 0.02 * (x > 0) - x**2 - y**2,
    "fading out": lambda x, y: np.log(np.maximum(-x, 0)) - x**2 - y**2,
    "truncated": lambda x, y: np.where((x < 0) & (y < 0), -(x**2) - y**2, -np.inf),
}


def by_panels(kind, data, shape, centre):
    """Return the parameters' means and sds, and the first group's with its distribution function."""
    nodes, weights = np.polynomial.legendre.leggauss(10)
    axis = (np.arange(-8, 8, 0.5)[:, None] + (nodes + 1) / 4).ravel()
    x, y = (values.ravel() for values in np.meshgrid(axis, axis))
    a, b = centre[0] * np.exp(x), centre[1] * np.exp(y)
    log_mass = shape(x, y) + np.log(np.outer(*[np.tile(weights, 32)] * 2)).ravel()
    for k, n in data.to_numpy():
        if kind == "binomial":
            log_mass += special.betaln(a + k, b + n - k) - special.betaln(a, b)
        else:
            log_mass += special.gammaln(a + k) - special.gammaln(a) + a * np.log(b) - (a + k) * np.log(b + n)
    mass, (k, n) = special.softmax(log_mass), data.iloc[0]
    values = np.array([a / (a + b), 1 / (a + b + 1)] if kind == "binomial" else [a / b, a**-0.5])
    moments = np.column_stack([values @ mass, np.sqrt((values - (values @ mass)[:, None]) ** 2 @ mass)])
    a, b, mass = (values[mass > 1e-15] for values in (a, b, mass))
    each = stats.beta(a + k, b + n - k) if kind == "binomial" else stats.gamma(a + k, scale=1 / (b + n))
    mean = mass @ each.mean()
    return moments, (
        mean,
        np.sqrt(mass @ (each.var() + (each.mean() - mean) ** 2)),
        lambda x: mass @ each.cdf(x),
    )


QUICK = {("binomial", "smooth", 0), ("poisson", "skewed", 0)}


@pytest.mark.parametrize(
    ("kind", "shape", "seed"),
    [
        pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow)
        for case in itertools.product(KINDS, SHAPES, range(2))
    ],
)
def test_a_hyperprior_function_is_integrated_or_warned_of(kind, shape, seed):
    rng = np.random.default_rng(seed)
    data, centre = random_counts(rng), rng.uniform([1, 3], [4, 10])

    def hyperprior(a, b):
        return SHAPES[shape](np.log(a / centre[0]), np.log(b / centre[1])) - np.log(a * b)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", br.AccuracyWarning)
        results = count_model(kind, hyperprior=hyperprior).fit(data)
        results.groups.summary_frame()
    with np.errstate(divide="ignore"):
        moments, group = by_panels(kind, data, SHAPES[shape], centre)
    error = results.diagnostics.error
    assert_within(results, moments, error)
    assert (results.diagnostics.shortfall is not None) == (error > 1e-4)
    stated = [float(x) for warning in caught for x in re.findall(r"off by (\S+) sd", str(warning.message))]
    assert_first_row_within(
        results.groups, *group, max(error, 1e-4, 1.5 * sum(stated))
    )  # stated to one digit
    if shape in ("smooth", "skewed", "truncated"):
        assert bool(caught) == (shape == "truncated")


@pytest.mark.parametrize("y", [[0, 0, 0, 6, 11], [0, 0, 1, 4, 10]])
def test_a_smooth_density_is_not_taken_for_a_rough_one(y):
    """Halving this grid gains little at first."""
    mean, spread = priors.LogNormal(median=0.5, log_sd=1), priors.HalfNormal(scale=0.8)
    model = count_model("poisson", hyperprior=priors.MeanSpread(mean=mean, spread=spread))
    with warnings.catch_warnings(action="error"):
        groups = model.fit({"y": y, "n": [4, 1, 9, 25, 60]}).groups
        assert groups.cdf(groups.quantile(0.975)).to_numpy() == pytest.approx(0.975, abs=1e-5)


@pytest.mark.parametrize("y", [[0, 0, 0, 0, 1], [0, 0, 0, 1, 0]])
def test_upper_quantiles_after_one_event(y):
    data = pd.DataFrame({"y": y, "n": [4, 1, 9, 25, 60]})
    results = count_model("binomial").fit(data)
    for table in (results.groups, results.new_group):
        x = table.quantile(0.995)
        assert (abs(table.cdf(x) - 0.995) / table.pdf(x) < 5e-5 * table.bse).all()


def test_a_truncated_hyperprior_warns():
    def truncated(a, b):
        return np.where((a < 5) & (b < 20), 0, -np.inf)

    with pytest.warns(br.AccuracyWarning, match="has a jump"):
        count_model("binomial", hyperprior=truncated).fit({"y": [1, 4, 2], "n": [20, 20, 30]})


def test_a_hyperprior_whose_support_is_not_found_is_refused():
    def narrow(a, b):
        return np.where((abs(a - 51) < 1) & (abs(b - 102) < 1), 0, -np.inf)

    with pytest.raises(br.ImproperError, match="no density at any"):
        count_model("binomial", hyperprior=narrow).fit({"y": [1, 4, 2], "n": [20, 20, 30]})


# Monte Carlo errors are standard errors, so they must hold on average over seeds.


def assert_standard(scores):
    """Each column's true errors, in reported errors, are no larger than a standard normal's would be."""
    scores = np.asarray(scores)
    assert np.sum(scores**2, axis=0).max() < stats.chi2.isf(1e-3 / scores.shape[1], len(scores))
    assert np.sqrt(np.mean(scores**2)) > 0.3, "the reported errors are needlessly large"


def scores(results, means, log_evidence):
    evidence = (results.log_evidence - log_evidence) / results.diagnostics.evidence_error
    return [*(results.params - means) / results.mcse, evidence]


REPEATS = [20, pytest.param(200, marks=pytest.mark.slow)]


@pytest.mark.parametrize("repeats", REPEATS)
@pytest.mark.parametrize("route", ["importance sampling", "HMC"])
def test_sampled_assays(route, repeats, monkeypatch):
    if route == "HMC":
        monkeypatch.setattr("bayesreg.regression.solvers.choose._weighted", mock.Mock(return_value=None))
    rng, found = np.random.default_rng(0), []
    for _ in range(repeats // 5):
        model, data, brute = random_assay(rng)
        means = [brute.marginal(0)[0], brute.marginal(1)[0]]
        fits = [model.fit(data, method="sample", rng=rng) for _ in range(5)]
        assert {results.diagnostics.method for results in fits} == {route}
        found += [scores(results, means, brute.log_evidence) for results in fits]
    assert_standard(found)


@pytest.mark.parametrize("repeats", REPEATS)
def test_sampled_shares(repeats):
    """The reference weights draws from the prior."""
    rng, counts = np.random.default_rng(0), np.array([[3, 1, 0], [2, 2, 2], [1, 4, 0]])
    mean, spread = rng.dirichlet([2, 2, 2], 400_000), np.abs(rng.normal(size=400_000))
    total = 2 * np.mean(1 / mean, axis=1) / spread**2
    alpha = mean * total[:, None]
    weights = np.prod([stats.dirichlet_multinomial.pmf(row, alpha, row.sum()) for row in counts], axis=0)
    means = weights @ np.column_stack([mean, 1 / (total + 1)]) / weights.sum()
    hyperprior = priors.MeanSpread(mean=priors.Dirichlet(2), spread=priors.HalfNormal(scale=1))
    model = br.DirichletMultinomial(list("abc"), pooling="partial", hyperprior=hyperprior)
    data = pd.DataFrame(counts, columns=list("abc"))
    fits = (model.fit(data, rng=rng, effective_draws=500) for _ in range(repeats))
    assert_standard([scores(results, means, np.log(weights.mean())) for results in fits])


def test_simulated_functions_and_probabilities():
    rng, found = np.random.default_rng(0), []
    for size in range(2, 14):  # the simulation's seed is fixed, so each problem reads other draws
        y = rng.poisson(5, size)
        results = br.PoissonGamma("y", pooling="none", prior=priors.Gamma(shape=1, rate=1)).fit({"y": y})
        total, exact = results.derive(total=lambda d: d.sum(axis=1)), stats.gamma(y.sum() + size, scale=0.5)
        share = results.prob(lambda d, cut=exact.ppf(0.2): d.sum(axis=1) < cut)  # noqa: B008
        found.append([*(total.params - exact.mean()) / total.mcse, (share - 0.2) / share.mcse])
    assert_standard(found)
