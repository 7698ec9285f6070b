"""Leave-one-out for rows that move their own effects much, against dense algebra and plain integrals."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from tests.support.term_covariances import walk_covariance

ROWS, SIGMA = 24, 0.25
_rng = np.random.default_rng(5)
DATA = pd.DataFrame({"t": np.arange(ROWS), "a": np.arange(ROWS) // 2, "x": _rng.normal(size=ROWS)})
DATA["shift"] = _rng.normal(size=ROWS)
_same, _times = np.equal.outer(*[DATA["a"].to_numpy()] * 2), np.arange(float(ROWS))
COVARIANCES = {
    "walk(t)": walk_covariance(_times, _times),
    "(0 + x | a)": _same * np.outer(DATA["x"], DATA["x"]),
    "(1 | a)": _same * 1.0,
}


@pytest.mark.parametrize("term", COVARIANCES)
def test_normal_rows_of_high_leverage_are_left_out_in_closed_form(term):
    priors = {"prior": br.priors.Normal(mean=0, sd=2), "tau": br.priors.HalfNormal(scale=1), "sigma": SIGMA}
    y = np.linalg.cholesky(COVARIANCES[term] + SIGMA**2 * np.eye(ROWS)) @ np.random.default_rng(0).normal(
        size=ROWS
    )
    loo = br.BayesGLM(f"y ~ 1 + offset(shift) + {term}", **priors).fit(DATA.assign(y=y + DATA["shift"])).loo()
    taus = np.linspace(0.01, 6, 400)
    total = 4 + taus[:, None, None] ** 2 * COVARIANCES[term] + SIGMA**2 * np.eye(ROWS)

    def log_evidence(kept):
        covariance = total[:, kept][:, :, kept]
        squares = np.linalg.solve(covariance, y[kept]) @ y[kept]
        return special.logsumexp(-(taus**2 + squares + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2)

    expected = [log_evidence(np.arange(ROWS)) - log_evidence(np.arange(ROWS) != row) for row in range(ROWS)]
    assert loo.pointwise.to_numpy() == pytest.approx(expected, abs=0.06)


def test_counts_in_small_groups_are_left_out_with_or_without_their_intercept():
    rng = np.random.default_rng(2)
    groups = np.arange(20).repeat(np.resize([1, 2, 3, 12], 20))
    counts = rng.poisson(np.exp(1 + 1.2 * rng.normal(size=20))[groups])
    model = br.BayesGLM("y ~ 1 + (1 | g)", family="poisson", prior=br.priors.Normal(mean=0, sd=2), tau=1.2)
    loo = model.fit({"y": counts, "g": groups}).loo()
    centres, etas = np.linspace(-2, 4, 121), np.linspace(-9, 9, 1801)
    population, each = (
        stats.norm.pdf(etas, centres[:, None], 1.2),
        stats.poisson.logpmf(counts[:, None], np.exp(etas)),
    )

    def log_evidence(kept):
        by_group = np.exp((groups[kept] == np.arange(20)[:, None]) @ each[kept]) @ population.T
        return special.logsumexp(np.log(by_group).sum(axis=0) - centres**2 / 8)

    every = np.arange(len(counts))
    expected = [log_evidence(every) - log_evidence(every != row) for row in every]
    assert loo.pointwise.to_numpy() == pytest.approx(expected, abs=0.06)


def test_long_groups_are_left_out_a_few_draws_at_a_time():
    rng = np.random.default_rng(4)
    groups = np.arange(8).repeat([300, 2, 5, 200, 9, 30, 1, 14])
    y = rng.normal(rng.normal(size=8)[groups])
    model = br.BayesGLM("y ~ 1 + (1 | g)", prior=br.priors.Normal(mean=0, sd=2), tau=1.0, sigma=1.0)
    loo = model.fit({"y": y, "g": groups}, method="sample").loo(by="g")
    total = 4 + np.equal.outer(groups, groups) + np.eye(len(y))

    def log_evidence(kept):
        return stats.multivariate_normal.logpdf(y[kept], cov=total[kept][:, kept])

    expected = log_evidence(groups >= 0) - np.array([log_evidence(groups != group) for group in range(8)])
    assert loo.pointwise.to_numpy() == pytest.approx(expected, abs=0.06)


@pytest.mark.slow
def test_picking_the_rows_to_integrate_does_not_flatter_the_total():
    rng = np.random.default_rng(6)
    groups = np.arange(600).repeat(2)
    y = rng.binomial(1, special.expit(2 * rng.normal(size=600))[groups])
    # So narrow a prior leaves the groups independent, and a row is then predicted by its partner alone.
    model = br.BayesLogit("y ~ 1 + (1 | g)", prior=br.priors.Normal(mean=0, sd=1e-3), tau=2.0)
    scores, weights = special.roots_hermitenorm(100)
    agrees = 2 * weights @ special.expit(2 * scores) ** 2 / weights.sum()
    expected = 2 * np.log(np.where(y[::2] == y[1::2], agrees, 1 - agrees)).sum()
    assert model.fit({"y": y, "g": groups}).loo().elpd == pytest.approx(expected, abs=0.4)


def test_rows_that_alone_fix_their_slopes_are_refitted():
    rng = np.random.default_rng(3)
    groups = np.arange(8).repeat([1, 1, 1, 1, 6, 6, 6, 6])
    x = rng.uniform(0.5, 1.5, len(groups))
    counts = rng.poisson(np.exp(3 + x * rng.normal(0, 0.8, 8)[groups]))
    model = br.BayesGLM(
        "y ~ 1 + (0 + x | g)", family="poisson", prior=br.priors.Normal(mean=0, sd=3), tau=0.8
    )
    loo = model.fit({"y": counts, "x": x, "g": groups}).loo()
    centres, slopes = np.linspace(1, 5, 201), np.linspace(-5, 5, 1001)
    each = stats.poisson.logpmf(counts[:, None, None], np.exp(centres[:, None] + x[:, None, None] * slopes))

    def log_evidence(kept):
        by_group = np.tensordot(groups[kept] == np.arange(8)[:, None], each[kept], 1)
        by_group = special.logsumexp(by_group + stats.norm.logpdf(slopes, 0, 0.8), axis=2)
        return special.logsumexp(by_group.sum(axis=0) - centres**2 / 18)

    every = np.arange(len(counts))
    assert (loo.pareto_k[:4] == 0).all()
    expected = [log_evidence(every) - log_evidence(every != row) for row in range(4)]
    assert loo.pointwise[:4].to_numpy() == pytest.approx(expected, abs=0.2)


def test_an_outlying_group_is_refitted():
    groups = np.arange(6).repeat(4)
    y = np.random.default_rng(1).normal(np.where(groups == 0, 12, 0))
    model = br.BayesGLM(
        "y ~ 1 + (1 | g)", prior=br.priors.Normal(mean=0, sd=2), tau=br.priors.HalfNormal(scale=3), sigma=1.0
    )
    loo = model.fit({"y": y, "g": groups}, method="sample").loo(by="g")
    taus = np.arange(0.005, 20, 0.01)

    def log_evidence(kept):
        same = np.equal.outer(groups[kept], groups[kept])
        each = [
            stats.multivariate_normal.logpdf(y[kept], cov=4 + t**2 * same + np.eye(len(same))) for t in taus
        ]
        return special.logsumexp(each - taus**2 / 18)

    assert loo.pareto_k[0] == 0
    assert loo.pointwise[0] == pytest.approx(log_evidence(groups >= 0) - log_evidence(groups > 0), abs=0.2)


def test_an_outlier_of_a_plain_regression_is_refitted():
    arm, counts = np.arange(3).repeat(3), np.array([90, 20, 24, 9, 12, 11, 30, 27, 33])
    model = br.BayesGLM("y ~ 0 + C(arm)", family="poisson", prior=br.priors.Normal(mean=0, sd=5))
    loo = model.fit({"y": counts, "arm": arm}).loo()
    etas = np.linspace(0, 6, 6001)
    each = stats.poisson.logpmf(counts[:3, None], np.exp(etas))
    log_evidences = [special.logsumexp(each[first:].sum(axis=0) - etas**2 / 50) for first in (0, 1)]
    assert loo.pointwise[0] == pytest.approx(np.subtract(*log_evidences), abs=0.05)


def test_more_hard_rows_than_can_be_refitted_are_named():
    rng = np.random.default_rng(0)
    table = {"y": rng.poisson(np.exp(6 + rng.normal(size=40))), "x": rng.uniform(1, 2, 40), "g": range(40)}
    results = br.BayesGLM("y ~ 1 + (0 + x | g)", family="poisson").fit(table)
    with pytest.warns(br.AccuracyWarning, match=r"Pareto k is above 0.7 for \d\d of 40 units"):
        results.loo()


@pytest.mark.parametrize("others", ["", " + (1 | g)"])
def test_large_counts_on_a_walk_are_foretold_by_their_neighbours(others):
    rng = np.random.default_rng(7)
    counts = rng.poisson(np.exp(5 + np.cumsum(rng.normal(0, 0.2, 60))))
    tau = {"t": 0.2} | ({"g": 1e-4} if others else {})
    model = br.BayesGLM(f"y ~ 1 + walk(t){others}", family="poisson", prior=br.priors.Flat(), tau=tau)
    loo = model.fit({"y": counts, "t": np.arange(60), "g": np.arange(60)}).loo()
    etas = np.linspace(1, 9, 1601)
    step, each = stats.norm.pdf(etas[:, None], etas, 0.2), stats.poisson.pmf(counts[:, None], np.exp(etas))

    def filtered(likelihoods):
        """Return the density of the log mean at each time, given the counts before it."""
        densities = [np.ones(len(etas))]
        for likelihood in likelihoods[:-1]:
            densities.append(step @ (densities[-1] * likelihood / (densities[-1] @ likelihood)))
        return np.array(densities)

    others = filtered(each) * filtered(each[::-1])[::-1]
    expected = np.log(np.vecdot(others, each) / others.sum(axis=1))
    assert loo.pointwise.to_numpy() == pytest.approx(expected, abs=0.15)
    assert loo.elpd == pytest.approx(expected.sum(), abs=0.5)


def test_a_walks_level_moves_the_intercept_against_its_prior():
    y, times = np.array([0.3, 0.9, 0.1, -0.4, 0.2]), np.arange(5.0)
    model = br.BayesGLM("y ~ 1 + walk(t)", prior=br.priors.Normal(mean=0.1, sd=0.1), tau=1.0, sigma=0.2)
    loo = model.fit({"y": y, "t": times}).loo()
    precision = np.linalg.inv(0.01 + walk_covariance(times, times) + 0.04 * np.eye(5))
    sd = precision.diagonal() ** -0.5
    expected = stats.norm.logpdf(precision @ (y - 0.1) * sd**2, 0, sd)
    assert loo.pointwise.to_numpy() == pytest.approx(expected, abs=0.04)
