"""HierNormal's posteriors against brute force, regime by regime."""

import warnings

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesreg as br
from bayesreg import priors
from tests.support.dense_normal import (
    Dense,
    assert_five,
    five_of_grid,
    five_of_mixture,
    half_t,
    log_prior_mass,
    same,
)

SCHOOLS = br.datasets.eight_schools()
LOG_TAU = np.linspace(-22, 14, 1441)


def simulated(count, tau, seed=0):
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.5, 2, count)
    return rng.normal(3, np.hypot(tau, se)), se


def check_meta_analysis(results, y, se, tau, log_prior, mu=None):
    """Compare every kind of row, and return the reference."""
    count, variance = len(y), tau[:, None] ** 2
    covariance = (np.square(se) + variance)[:, None] * np.eye(count)
    prior = (0, 0) if mu is None else (mu.sd**-2, mu.mean)
    dense = Dense(np.asarray(y, float), np.ones((count, 1)), covariance, log_prior, *prior)
    assert_five(results, "mu", dense.five([1]))
    assert_five(results.new_group, 0, dense.five([1], own=tau**2))
    for row in {0, count - 1, int(np.argmax(y))}:
        if se[row]:
            pull = variance[:, 0] / (variance[:, 0] + se[row] ** 2)
            mean, spread = dense.given(np.ones(1))
            group = pull * y[row] + (1 - pull) * mean, pull * se[row] ** 2 + (1 - pull) ** 2 * spread
            assert_five(results.groups, row, five_of_mixture(dense.weights, *group))
    return dense


REGIMES = {
    "two groups": ([0.1, 0.9], [0.05, 0.4]),
    "no spread": ([2.0] * 12, np.linspace(0.5, 2, 12)),
    "far apart": ([-4e3, 1e3, 2e3, 9e3, 0], [0.01, 0.02, 1, 0.5, 0.1]),
    "two modes": ([0] * 6 + [-42, 42] * 3, [0.4] * 6 + [10] * 6),
    "errors of every size": ([0.3, 0.301, -2, 50, 7e3, 0.2], [1e-4, 1e-3, 1, 1e2, 1e4, 0.1]),
    "an exact row": ([1, 2.5, -1, 0.3], [0, 1, 2, 0.5]),
    "two exact rows": ([1, 2.5, -1, 0.3, 2], [0, 1, 2, 0, 1]),
    "forty alike": simulated(40, 0),
}


@pytest.mark.parametrize(("y", "se"), REGIMES.values(), ids=REGIMES)
@pytest.mark.usefixtures("exact_rows")
def test_default_prior_in_every_regime(y, se):
    results = br.HierNormal("y", se="se").fit({"y": y, "se": se})
    u = LOG_TAU[:: 1 + len(y) // 20] + np.log(half_t(y, se).std()) * (min(se) > 1e-3)
    log_prior = half_t(y, se).logpdf(np.exp(u)) + u
    dense = check_meta_analysis(results, y, se, np.exp(u), log_prior)
    assert_five(results, "tau", five_of_grid(u, dense.weights))


def test_the_two_mode_regime_has_two_modes():
    y, se = REGIMES["two modes"]
    density = br.HierNormal("y", se="se").fit({"y": y, "se": se}).pdf([0.05, 4, 25]).loc["tau"].to_numpy()
    assert density[1] < 0.5 * min(density[0], density[2])


@pytest.mark.parametrize(
    "prior",
    [
        priors.HalfNormal(scale=0.01),
        priors.HalfNormal(scale=1e4),
        priors.HalfCauchy(scale=5),
        priors.Normal(mean=-3, sd=4),
        priors.Normal(mean=300, sd=30),
        priors.StudentT(df=3, mean=2, scale=4),
        priors.Gamma(shape=2, rate=0.1),
        priors.LogNormal(median=3, log_sd=1),
    ],
    ids=str,
)
def test_priors_on_tau_and_the_evidence(prior):
    y, se, mu = SCHOOLS["effect"].to_numpy(), SCHOOLS["se"].to_numpy(), priors.Normal(mean=-5, sd=20)
    results = br.HierNormal("effect", se="se", tau=prior, prior=mu).fit(SCHOOLS)
    dense = check_meta_analysis(results, y, se, np.exp(LOG_TAU), log_prior_mass(prior, LOG_TAU), mu)
    assert_five(results, "tau", five_of_grid(LOG_TAU, dense.weights))
    assert results.log_evidence == pytest.approx(dense.log_evidence, abs=1e-5)


@pytest.mark.parametrize(("lower", "upper"), [(0, 100), (-1, 0.5), (40, 60), (0, 1e5)])
def test_bounded_priors_on_tau(lower, upper):
    y, se, mu = SCHOOLS["effect"].to_numpy(), SCHOOLS["se"].to_numpy(), priors.Normal(mean=0, sd=20)
    results = br.HierNormal("effect", se="se", tau=priors.Uniform(lower=lower, upper=upper), prior=mu).fit(
        SCHOOLS
    )
    u = np.linspace(-30, 25, 1101)

    def tau(u):
        return max(lower, 0) + (upper - max(lower, 0)) * special.expit(u)

    dense = check_meta_analysis(results, y, se, tau(u), stats.logistic.logpdf(u) + np.log(0.05), mu)
    assert_five(results, "tau", five_of_grid(u, dense.weights, tau))
    assert results.log_evidence == pytest.approx(dense.log_evidence, abs=1e-5)


@pytest.mark.parametrize(("count", "tau"), [(3_000, 0), (3_000, 0.2), (60_000, 1.5)])
def test_very_many_groups(count, tau):
    y, se = simulated(count, tau)
    results = br.HierNormal("y", se="se", tau=priors.Flat()).fit({"y": y, "se": se})
    u = np.linspace(-22, 0, 800) if tau < 1 else np.log(tau) + np.linspace(-0.06, 0.06, 81)
    log_mass, mean, variance = np.empty((3, len(u)))
    for node, spread in enumerate(np.exp(2 * u)):
        weight = 1 / (se**2 + spread)
        mean[node], variance[node] = np.average(y, weights=weight), 1 / weight.sum()
        log_mass[node] = np.log(weight).sum() + np.log(variance[node]) - weight @ (y - mean[node]) ** 2
    weights = special.softmax(log_mass / 2 + u)
    assert_five(results, "tau", five_of_grid(u, weights))
    assert_five(results, "mu", five_of_mixture(weights, mean, variance))
    frame = results.groups.summary_frame()
    for row in (0, np.argmax(y / se), np.argmin(se)):
        pull = 1 / (1 + se[row] ** 2 * np.exp(-2 * u))
        group = pull * y[row] + (1 - pull) * mean, pull * se[row] ** 2 + (1 - pull) ** 2 * variance
        expected = five_of_mixture(weights, *group)
        assert frame.iloc[row, :5].tolist() == pytest.approx(expected, abs=1e-4 * expected[1], rel=0)


def raw_rows(sizes, seed=1):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(len(sizes)), sizes)
    x, z = rng.normal(size=len(group)), rng.normal(size=len(sizes))[group]
    y = 1 + 0.5 * x - z + rng.normal(size=len(sizes))[group] + rng.normal(size=len(group))
    return pd.DataFrame({"y": y.round(3), "x": x.round(3), "z": z.round(3), "g": group})


@pytest.mark.parametrize(("unit", "offset"), [(1e-40, 0), (1e40, 0), (1, 1e9), (1e-6, -3e2), (1e12, 1e18)])
@pytest.mark.parametrize("groups", [6, 50])
def test_units_and_offsets_do_not_matter(unit, offset, groups):
    data, model = raw_rows([3] * groups), br.HierNormal("y ~ x + z", group="g")
    expected = model.fit(data)
    moved = model.fit(data.assign(y=data["y"] * unit + offset, x=data["x"] * 1e-8, z=data["z"] + 1e6))
    for name, factor in {"x": unit * 1e8, "z": unit, "tau": unit, "sigma": unit}.items():
        assert_five(moved, name, expected.summary_frame().loc[name].to_numpy() * factor)
    five = expected.groups.summary_frame().iloc[0, :5].to_numpy()
    assert_five(moved.groups, 0, five * unit + offset * np.array([1, 0, 1, 1, 1]))


class Plane:
    """An even grid over two log sds."""

    def __init__(self, first, second, first_prior, second_prior):
        self.axes = first, second
        self.first, self.second = (
            np.exp(2 * u).reshape(-1, 1, 1) for u in np.meshgrid(first, second, indexing="ij")
        )
        self.log_prior = np.add.outer(
            log_prior_mass(first_prior, first), log_prior_mass(second_prior, second)
        ).ravel()

    def five(self, dense, axis):
        return five_of_grid(self.axes[axis], dense.weights.reshape(len(self.axes[0]), -1).sum(axis=1 - axis))


def test_unknown_sigma_with_covariates_on_rows_and_groups():
    data, tau = raw_rows([1, 2, 3, 1, 14]), priors.HalfNormal(scale=2)
    results = br.HierNormal("y ~ x + z", group="g", tau=tau, prior={"z": priors.Normal(mean=1, sd=2)}).fit(
        data
    )
    plane = Plane(np.linspace(-1.5, 2.2, 50), np.linspace(-14, 3, 120), None, tau)
    X, first = np.column_stack([np.ones(21), data["x"], data["z"]]), (data["g"] == 2).to_numpy()
    covariance = plane.first * np.eye(21) + plane.second * same(data["g"])
    dense = Dense(
        data["y"].to_numpy(), X, covariance, plane.log_prior, np.array([0, 0, 0.25]), np.array([0, 0, 1])
    )
    for row, x in enumerate(np.eye(3)):
        assert_five(results, row, dense.five(x))
    assert_five(results, "sigma", plane.five(dense, 0))
    assert_five(results, "tau", plane.five(dense, 1))
    sigma2, tau2 = plane.first.ravel(), plane.second.ravel()
    cross = tau2[:, None] * first
    assert_five(results.groups, 2, dense.five(X[first].mean(axis=0), cross, tau2))
    assert_five(results.new_group, 0, dense.five(X.mean(axis=0), 0, tau2))
    new = pd.DataFrame({"x": 2.0, "z": -1.0, "g": [2, 99]})
    assert_five(results.get_prediction(new), 0, dense.five([1, 2, -1], cross, tau2))
    assert_five(results.predictive(new), 0, dense.five([1, 2, -1], cross, tau2 + sigma2))
    assert_five(results.predictive(new), 1, dense.five([1, 2, -1], 0, tau2 + sigma2))
    last = (data["g"] == 4).to_numpy()
    gap = dense.five(X[first].mean(axis=0) - X[last].mean(axis=0), cross - tau2[:, None] * last, 2 * tau2)
    assert_five(results.groups.contrast(2, 4), 0, gap)
    assert_five(results.contrast("x", "z"), 0, dense.five([0, 1, -1]))
    left_out = [dense.log_evidence - dense.without(data["g"] == g).log_evidence for g in range(4)]
    assert results.loo().pointwise.tolist()[:4] == pytest.approx(left_out, abs=1e-5)


@pytest.mark.parametrize("count", [6, pytest.param(150, marks=pytest.mark.slow)])
def test_a_ridge_where_the_data_fix_only_the_total_variance(count):
    y, prior = simulated(count, 1)[0], priors.HalfNormal(scale=2)
    results = br.HierNormal("y", tau=prior, sigma=prior).fit({"y": y})
    u = np.arange(-16, 3, 0.025)
    plane = Plane(u, u, prior, prior)
    total = (plane.first + plane.second).ravel()
    weights = special.softmax(plane.log_prior - (count - 1) * (np.log(total) + y.var(ddof=1) / total) / 2)
    for name in ("sigma", "tau"):
        assert_five(results, name, five_of_grid(u, weights.reshape(len(u), -1).sum(axis=0)))
    held = weights > 1e-14
    weights, total, pull = weights[held], total[held], (plane.second.ravel() / total)[held]
    assert_five(results, "mu", five_of_mixture(weights, np.full(len(total), y.mean()), total / count))
    mean, variance = y.mean() + pull * (y[0] - y.mean()), total * (1 - pull) * (pull + (1 - pull) / count)
    assert_five(results.groups, 0, five_of_mixture(weights, mean, variance))


def nested_rows():
    data = raw_rows([2, 1, 3, 2, 1, 1, 2, 2, 1], seed=3)
    data["district"] = np.array([0, 0, 1, 1, 1, 2, 3, 3, 4])[data["g"]]
    data["region"] = np.array(list("aabbc"))[data["district"]]
    return data.assign(se=np.linspace(0.4, 1.5, len(data))).sample(frac=1, random_state=0)


def test_three_nested_levels_of_which_two_are_learnt():
    data, prior = nested_rows(), priors.HalfNormal(scale=1)
    tau = {"g": prior, "district": 0.7, "region": prior}
    results = br.HierNormal("y ~ x", se="se", group="g", nested_in=["district", "region"], tau=tau).fit(data)
    assert results.index.tolist() == ["Intercept", "x", "tau[g]", "tau[region]"]
    u = np.linspace(-14, 2.4, 100)
    plane = Plane(u, u, prior, prior)
    variances = {"g": plane.first, "district": np.full_like(plane.first, 0.49), "region": plane.second}
    covariance = np.diag(data["se"] ** 2) + sum(v * same(data[name]) for name, v in variances.items())
    X = np.column_stack([np.ones(len(data)), data["x"]])
    dense = Dense(data["y"].to_numpy(), X, covariance, plane.log_prior)

    def effect(new=(), **labels):
        cross = sum(
            variances[name][:, 0] * (data[name] == label).to_numpy() for name, label in labels.items()
        )
        return cross, sum(variances[name].ravel() for name in (*new, *labels))

    def average(name, label):
        return X[data[name] == label].mean(axis=0)

    assert_five(results, "x", dense.five([0, 1]))
    assert_five(results, "tau[g]", plane.five(dense, 0))
    assert_five(results, "tau[region]", plane.five(dense, 1))
    assert_five(results.groups, 2, dense.five(average("g", 2), *effect(g=2, district=1, region="a")))
    assert_five(
        results.level("district"), 3, dense.five(average("district", 3), *effect(district=3, region="b"))
    )
    assert_five(results.level("region"), "c", dense.five(average("region", "c"), *effect(region="c")))
    assert_five(results.new_group, 0, dense.five(X.mean(axis=0), *effect(variances)))
    unseen = results.get_prediction({"x": [1.0], "g": [77], "district": [1]})
    assert_five(unseen, 0, dense.five([1, 1], *effect(["g"], district=1, region="a")))
    cross = effect(g=0, district=0)[0] - effect(g=2, district=1)[0]
    cousins = dense.five(average("g", 0) - average("g", 2), cross, 2 * effect(["g", "district"])[1])
    assert_five(results.groups.contrast(0, 2), 0, cousins)
    left_out = [dense.log_evidence - dense.without(data["g"] == g).log_evidence for g in (2, 5, 8)]
    assert results.loo().pointwise[[2, 5, 8]].tolist() == pytest.approx(left_out, abs=1e-5)


def test_three_unknown_sds_are_sampled():
    data, prior, mu = nested_rows(), priors.HalfNormal(scale=1), priors.Normal(mean=0, sd=3)
    results = br.HierNormal("y", group="g", nested_in="district", tau=prior, sigma=prior, prior=mu).fit(data)
    assert results.diagnostics.method == "importance sampling"
    assert results.diagnostics.effective_draws >= 4000
    sds = stats.halfnorm.ppf(stats.qmc.Sobol(3, seed=0).random(2**14))
    parts = np.stack([same(data["g"]), same(data["district"]), np.eye(len(data))])
    X, covariance = np.ones((len(data), 1)), np.tensordot(sds**2, parts, 1)
    dense = Dense(data["y"].to_numpy(), X, covariance, -np.log(len(sds)), 1 / 9)
    assert_five(results, "mu", dense.five([1]), 0.05)
    assert (
        np.abs(results.params.to_numpy()[1:] - dense.weights @ sds) < 4 * results.mcse.to_numpy()[1:]
    ).all()
    cross = np.outer(sds[:, 0] ** 2, data["g"] == 2) + np.outer(sds[:, 1] ** 2, data["district"] == 1)
    assert_five(results.groups, 2, dense.five([1], cross, (sds[:, :2] ** 2).sum(axis=1)), 0.08)
    assert results.log_evidence == pytest.approx(dense.log_evidence, abs=0.05)


@pytest.mark.parametrize("centre", [0, -40])
def test_student_t_prior_on_the_mean(centre):
    """Against a grid over mu and tau themselves. Far from the data, the prior gives two modes."""
    prior, tau = priors.StudentT(df=3, mean=centre, scale=2), priors.HalfNormal(scale=10)
    results = br.HierNormal("effect", se="se", tau=tau, prior=prior).fit(SCHOOLS)
    mu, u = np.linspace(-90, 70, 641), np.linspace(-14, 5, 191)
    sd = np.hypot(SCHOOLS["se"].to_numpy(), np.exp(u)[:, None])
    log_mass = stats.norm.logpdf(SCHOOLS["effect"].to_numpy(), mu[:, None, None], sd).sum(axis=2)
    log_mass += log_prior_mass(tau, u) + prior.to_scipy().logpdf(mu)[:, None] + np.log(0.25)
    mass = special.softmax(log_mass)
    assert results.index.tolist() == ["mu", "tau"]
    assert_five(results, "mu", five_of_grid(mu, mass.sum(axis=1), lambda x: x))
    assert_five(results, "tau", five_of_grid(u, mass.sum(axis=0)))
    assert results.log_evidence == pytest.approx(special.logsumexp(log_mass), abs=1e-5)


@pytest.mark.parametrize("count", [8, 45])
def test_leaving_out_an_influential_group(count):
    y, se = simulated(count, 0.1)
    y[0], se[1], prior = 40, 1e-5, priors.HalfCauchy(scale=1)
    results = br.HierNormal("y", se="se", tau=prior).fit({"y": y, "se": se})
    u = np.linspace(-20, 8, 400)
    covariance = (se**2 + np.exp(2 * u)[:, None])[:, None] * np.eye(count)
    dense = Dense(y, np.ones((count, 1)), covariance, log_prior_mass(prior, u))
    expected = [dense.log_evidence - dense.without(np.arange(count) == row).log_evidence for row in range(3)]
    assert results.loo().pointwise.tolist()[:3] == pytest.approx(expected, abs=1e-5)


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.integers(2, 40), st.sampled_from([0.0, 0.3, 30.0]), st.booleans())
def test_known_sds_are_generalised_least_squares(seed, groups, tau, nested):
    warnings.filterwarnings("ignore", ".*pooled as measurements")
    rng = np.random.default_rng(seed)
    data = raw_rows(rng.choice([1, 2, 15], groups), seed).eval("top = g // 3")
    data["se"], data["shift"] = rng.lognormal(size=(2, len(data)))
    model = br.HierNormal(
        "y ~ x + z + offset(shift)",
        se="se",
        group="g",
        nested_in=["top"] * nested,
        tau=tau,
        prior=priors.Normal(mean=0.5, sd=3),
    )
    results = model.fit(data)
    X, first = np.column_stack([np.ones(len(data)), data["x"], data["z"]]), (data["g"] == 0).to_numpy()
    between = tau**2 * (same(data["g"]) + nested * same(data["top"]))
    y = (data["y"] - data["shift"]).to_numpy()
    dense = Dense(y, X, (np.diag(data["se"] ** 2) + between)[None], 0, 1 / 9, 0.5)
    assert results.params.to_numpy() == pytest.approx(dense.b[0], abs=1e-8)
    assert results.cov_params().to_numpy() == pytest.approx(dense.V[0], abs=1e-8)
    assert results.log_evidence == pytest.approx(dense.log_evidence, abs=1e-6)
    (mean,), (variance,) = dense.given(X[first].mean(axis=0), between[0], between[0, 0])
    assert results.groups.params[0] == pytest.approx(mean + data["shift"][first].mean(), abs=1e-6)
    assert results.groups.bse[0] ** 2 == pytest.approx(variance, rel=1e-5)
    left_out = dense.log_evidence - dense.without(first).log_evidence
    assert results.loo().pointwise[0] == pytest.approx(left_out, abs=1e-6)


def test_data_far_out_in_the_tail_of_a_student_t_prior():
    """So far out, the prior is all but flat. Explaining the gap by tau instead is a much lesser mode."""
    data, tau = SCHOOLS.eval("effect = effect + 1e7"), priors.HalfCauchy(scale=5)
    results = br.HierNormal("effect", se="se", tau=tau, prior=priors.StudentT(df=1, scale=1)).fit(data)
    flat = br.HierNormal("effect", se="se", tau=tau).fit(data)
    assert results.conf_int().to_numpy() == pytest.approx(flat.conf_int().to_numpy(), abs=5e-4, rel=0)


def precise_fit(y, X, covariance):
    """Generalised least squares in many digits: the estimates, their sds, and the restricted likelihood."""
    y, X, inverse = mpmath.matrix(y), mpmath.matrix(X), covariance**-1
    information = X.T * inverse * X
    b = mpmath.lu_solve(information, X.T * inverse * y)
    squares = ((y - X * b).T * inverse * (y - X * b))[0]
    logs = mpmath.log(mpmath.det(covariance) * mpmath.det(information) * (2 * mpmath.pi) ** (X.rows - X.cols))
    sds = [float(mpmath.sqrt((information**-1)[i, i])) for i in range(X.cols)]
    return np.array(b.tolist(), float)[:, 0], np.array(sds), float(-(squares + logs) / 2)


@pytest.mark.parametrize("taus", [(1e-25, 0), (1e25, 0), (1e-9, 1e12), (1e9, 1e-3)], ids=str)
@pytest.mark.parametrize("condensed", [False, True])
@pytest.mark.usefixtures("exact_rows")
def test_sds_that_differ_by_many_orders(taus, condensed, monkeypatch):
    monkeypatch.setattr("bayesreg.normal.hierarchy.tree._FEW_GROUPS", 0 if condensed else 32)
    data = nested_rows().assign(se=[0, 1e-7, *np.linspace(0.5, 2, 13)])
    levels = ["region"] * bool(taus[1])
    results = br.HierNormal(
        "y ~ x + z", se="se", group="g", nested_in=levels, tau={"g": priors.HalfNormal(1)}
    )
    model = results.fit(data)._posterior.model
    given = model.given(np.array([taus[::-1][-len(model.unknown) :]]))
    with mpmath.workdps(120):
        covariance = mpmath.diag(data["se"].tolist()) ** 2
        for tau, name in zip(taus, ["g", "region"], strict=True):
            covariance += mpmath.mpf(tau) ** 2 * mpmath.matrix(same(data[name]))
        X = np.column_stack([np.ones(len(data)), data["x"], data["z"]])
        b, sd, log_likelihood = precise_fit(data["y"].tolist(), X, covariance)
    assert (np.abs(given.mean[0] - b) < 1e-6 * sd + 1e-13 * np.abs(b)).all()
    assert np.linalg.norm(given.root[0], axis=1) == pytest.approx(sd, rel=1e-6)
    assert given.log_marginal[0] == pytest.approx(log_likelihood, rel=1e-8)


@pytest.mark.parametrize("spread", [60, 1e4])
def test_sigma_takes_up_the_spread_that_a_tight_prior_denies_to_tau(spread):
    """One mode has a small sigma and tau far out in its prior's tail; the other has it the other way."""
    data, prior = raw_rows([2] * 4), priors.HalfNormal(scale=1)
    data["y"] += spread * data["g"]
    results = br.HierNormal("y", group="g", tau=prior).fit(data)
    plane = Plane(np.arange(-3, 7 + np.log(spread), 0.1), np.arange(-14, 5, 0.1), None, prior)
    covariance = plane.first * np.eye(8) + plane.second * same(data["g"])
    dense = Dense(data["y"].to_numpy(), np.ones((8, 1)), covariance, plane.log_prior)
    assert_five(results, "sigma", plane.five(dense, 0))
    assert_five(results, "tau", plane.five(dense, 1))


def test_the_sampler_starts_from_that_mode_too():
    """Beside a sigma of millions the taus vanish, which leaves the textbook's posterior for one sample."""
    data = raw_rows([2] * 12).eval("top = g // 3").eval("y = y + 1e7 * z")
    results = br.HierNormal("y", group="g", nested_in=["top"], tau=priors.HalfNormal(scale=1)).fit(data)
    precision = stats.gamma(23 / 2, scale=2 / (23 * data["y"].var()))
    assert results.quantile(0.5)["sigma"] == pytest.approx(precision.median() ** -0.5, rel=0.015)
