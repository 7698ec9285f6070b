"""Partially pooled rates and proportions, in every regime, against brute force."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import bayesreg as br
from bayesreg import priors
from tests.support.brute_counts import Brute

RATS = br.datasets.rat_tumors().rename(columns={"tumors": "y", "rats": "n"})


def model(kind, **options):
    if kind == "binomial":
        return br.HierBetaBinomial("y", trials="n", **options)
    return br.PoissonGamma("y", exposure="n", pooling="partial", **options)


def simulated(groups, n, a, b):
    rng = np.random.default_rng(3)
    return rng.binomial(n, rng.beta(a, b, groups)), np.full(groups, n)


# The data, then the ranges of the reference grid.
REGIMES = {
    "one group": ([3], [10], (-16, 14), (-46, 14)),
    "two groups": ([3, 70], [10, 100], (-12, 12), (-42, 10)),
    "no spread": ([20, 21, 19, 20, 22, 18], [100] * 6, (-5, 3), (-46, 4)),
    "no events": ([0] * 8, [30] * 8, (-46, 5), (-84, 6)),
    "all events": ([30] * 4, [30] * 4, (-5, 46), (-84, 6)),
    "rare events": ([12, 8, 10], [100_000] * 3, (-15, 9), (-52, 9)),
    "U-shaped": (*simulated(40, 12, 0.15, 0.15), (-3, 3), (-2, 4)),
    "billions of trials": (*simulated(6, 4 * 10**9, 20, 50), (-5, 4), (-9, 4)),
    "10,000 alike": (*simulated(10_000, 12, 2e8, 8e8), (-1.66, -1.33), (-46, -1.5)),
    "a million groups": (*simulated(10**6, 15, 2.4, 14.3), (-1.96, -1.77), (-2.86, -2.77)),
}
RATES = {"no events": (-22, 3), "all events": (-3, 8), "a million groups": (-1.955, -1.925)}
CVS = {"a million groups": (-0.66, -0.61), "U-shaped": (-24, 2.2), "no events": (-25, 12)}
QUICK = {"no spread", "no events", "U-shaped"}


@pytest.mark.parametrize(
    "regime", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in REGIMES]
)
@pytest.mark.parametrize("kind", ["binomial", "poisson"])
def test_every_regime(kind, regime):
    y, n, u_range, t_range = REGIMES[regime]
    if kind == "poisson":
        u_range = RATES.get(regime, u_range)
        if len(y) < 10:  # the variance of a mean rate comes from far out in its lognormal prior
            u_range = (u_range[0], np.log((np.sum(y) + 0.5) / np.sum(n)) + 24)
        t_range = CVS.get(regime, (-4 if max(n) > 1e9 else -25, 2.5 if len(y) > 20 else 7))
        y = (
            np.random.default_rng(4).poisson(15 * np.random.default_rng(5).gamma(3.57, 0.0403, len(y)))
            if len(y) > 1e5
            else y
        )
    results, brute = model(kind).fit(pd.DataFrame({"y": y, "n": n})), Brute(kind, y, n)
    u = np.linspace(*u_range, 700 if kind == "binomial" else 1400)
    log_evidence, expected = brute.hyperparameters(u, np.linspace(*t_range, 420))
    errors = np.abs(results.summary_frame().to_numpy() - expected) / expected[:, [1]]
    assert errors.max() <= results.diagnostics.error <= 1e-4
    if max(n) <= 10**6:
        assert results.log_evidence == pytest.approx(log_evidence, abs=1e-5, rel=1e-12)
    floor = min(1 / np.sqrt(np.sum(y) + 1), 1) if len(y) < 1e5 else 1
    for table, data in ((results.groups, (y[0], n[0])), (results.new_group, (0, 0))):
        mean, sd, cdf = brute.group(
            *data, np.linspace(*u_range, 2000 if len(y) < 1e5 else 400), floor, 60 if len(y) < 1e5 else 3000
        )
        row = table.summary_frame().iloc[0]
        assert (row["mean"], row["sd"]) == pytest.approx((mean, sd), abs=1e-4 * sd)
        for column, q in (("lower", 0.025), ("median", 0.5), ("upper", 0.975)):
            assert cdf(row[column] - 1e-4 * sd) <= q <= cdf(row[column] + 1e-4 * sd)


@pytest.mark.parametrize("kind", ["binomial", "poisson"])
def test_one_huge_group_among_small_ones(kind):
    """Its proportion is as good as known, so a hundred times more trials change nothing else."""
    huge, large = (
        model(kind).fit(pd.DataFrame({"y": [1, n // 2, 3], "n": [2, n, 7]})) for n in (10**9, 10**7)
    )
    difference = (huge.summary_frame() - large.summary_frame()).div(large.bse, axis=0)
    assert difference.abs().to_numpy().max() < 2e-4
    assert huge.groups.bse.iloc[1] == pytest.approx(
        np.sqrt((0.25 if kind == "binomial" else 0.5) / 1e9), rel=1e-4
    )


def test_alike_groups_with_trillions_of_trials_match_the_normal_model():
    n = 10**12
    y = np.random.default_rng(6).binomial(n, 0.25, 30)
    counts = model("binomial").fit(pd.DataFrame({"y": y, "n": n})).groups.summary_frame().iloc[:, :5]
    normal = br.HierNormal("p", se=np.sqrt(0.25 * 0.75 / n), tau=priors.Flat()).fit({"p": y / n})
    difference = counts - normal.groups.summary_frame().iloc[:, :5]
    assert difference.div(counts["sd"], axis=0).abs().to_numpy().max() < 1e-4


@given(log_unit=st.floats(-40, 40))
def test_rates_do_not_depend_on_the_unit(log_unit):
    unit, plain = np.exp(log_unit), model("poisson").fit(RATS.iloc[::5])
    scaled = model("poisson").fit(RATS.iloc[::5].assign(n=lambda d: d["n"] * unit))
    np.testing.assert_allclose(scaled.groups.conf_int() * unit, plain.groups.conf_int(), atol=5e-6)
    assert scaled.log_evidence == pytest.approx(plain.log_evidence, abs=1e-6)


def test_a_discrete_hyperprior_is_a_finite_sum():
    mice, weights = br.datasets.simulated_mice(), np.arange(1.0, 7).reshape(2, 3)
    grid = priors.Discrete(a=[1, 2], b=[1, 2, 3], weights=weights)
    results = br.HierBetaBinomial("sick", trials="mice", group="strain", hyperprior=grid).fit(mice)
    a, b = np.meshgrid([1, 2], [1, 2, 3], indexing="ij")
    log_joint = stats.betabinom.logpmf(mice["sick"], mice["mice"], a[..., None], b[..., None]).sum(
        -1
    ) + np.log(weights / 21)
    posterior, (y, n) = special.softmax(log_joint), mice.loc[0, ["sick", "mice"]]
    assert results.hyperposterior.to_numpy() == pytest.approx(posterior)
    assert results.log_evidence == pytest.approx(special.logsumexp(log_joint))
    assert results.params.tolist() == pytest.approx(
        [np.sum(posterior * a / (a + b)), np.sum(posterior / (a + b + 1))]
    )
    assert results.groups.sf(0.4)[1] == pytest.approx(
        np.sum(posterior * stats.beta.sf(0.4, a + y, b + n - y))
    )
    predictive = results.predictive(pd.DataFrame({"strain": [1, 99], "mice": 10}))
    each = [stats.betabinom(10, a + y, b + n - y), stats.betabinom(10, a, b)]
    assert predictive.cdf(3).tolist() == pytest.approx([np.sum(posterior * law.cdf(3)) for law in each])
    assert predictive.summary_frame()["new_group"].tolist() == [False, True]
    assert "grid's edge" in results.summary().as_text()


@pytest.mark.parametrize("kind", ["binomial", "poisson"])
def test_the_plug_in_maximises_scipys_likelihood(kind):
    def log_likelihood(a, b, rows=RATS):
        law = stats.betabinom(rows["n"], a, b) if kind == "binomial" else stats.nbinom(a, b / (b + rows["n"]))
        return law.logpmf(rows["y"]).sum()

    def best(rows):
        options = {"xatol": 1e-8, "fatol": 1e-12}
        return np.exp(
            optimize.minimize(
                lambda x: -log_likelihood(*np.exp(x), rows), [1, 2], method="Nelder-Mead", options=options
            ).x
        )

    results, (a, b) = model(kind).fit(RATS, method="empirical"), best(RATS)
    assert tuple(vars(results.fitted_prior).values()) == pytest.approx((a, b), rel=1e-5)
    assert results.llf == pytest.approx(log_likelihood(a, b))
    expected = (a + RATS["y"]) / (b + RATS["n"] + a * (kind == "binomial"))
    assert results.groups.params.to_numpy() == pytest.approx(expected, rel=1e-5)
    for unit in (0, 40, 67):
        held_out = log_likelihood(*best(RATS.drop(unit)), RATS.loc[[unit]])
        assert results.loo().pointwise[unit] == pytest.approx(held_out, abs=1e-3)
    assert "plug" in results.summary().as_text()


@pytest.mark.parametrize("y", [[20, 21, 19, 20], [0, 0, 0, 0]])
@pytest.mark.parametrize("kind", ["binomial", "poisson"])
def test_a_plug_in_spread_of_zero_is_still_uncertain(kind, y):
    data = pd.DataFrame({"y": y, "n": 100})
    with pytest.warns(br.AccuracyWarning, match="no spread"):
        results = model(kind).fit(data, method="empirical")
    full, pooled = model(kind).fit(data), (sum(y) + 0.5) / (400 + (kind == "binomial"))
    assert [*results.params, *results.groups.params] == pytest.approx([pooled, 0, *[pooled] * 4])
    assert results.conf_int().iloc[1].tolist() == pytest.approx([0, full.conf_int().iloc[1, 1]])
    for pick in (lambda r: r.groups, lambda r: r.new_group, lambda r: r.predictive({"n": [50]})):
        np.testing.assert_allclose(pick(results).conf_int(), pick(full).conf_int())


def test_a_plug_in_takes_only_a_well_determined_population_as_known():
    many, few = (
        model("binomial").fit(rows, method="empirical") for rows in (RATS, RATS.iloc[[0, 20, 45, 60, 68]])
    )
    np.testing.assert_allclose(many.new_group.conf_int().iloc[0], many.fitted_prior.to_scipy().interval(0.95))
    assert few.new_group.params.item() == pytest.approx(few.fitted_prior.to_scipy().mean())
    assert few.new_group.bse.item() > 1.2 * few.fitted_prior.to_scipy().std()


def test_draws_are_joint_and_follow_the_marginals():
    results = model("binomial").fit(pd.DataFrame({"y": [20, 21, 19, 25], "n": 100}))
    for table in (results, results.groups):
        draws = table.sample(40_000, rng=1)
        for column in draws.columns[:2]:
            uniform = table.cdf(np.quantile(draws[column], [0.01, 0.2, 0.5, 0.8, 0.99])).loc[column]
            assert uniform.tolist() == pytest.approx([0.01, 0.2, 0.5, 0.8, 0.99], abs=0.008)
    assert draws.corr().iloc[0, 1] > 0.3
    np.testing.assert_allclose(draws.cov(), results.groups.cov_params(), rtol=0.05)
    same = results.get_prediction(pd.DataFrame({"y": 19}, index=[2, 2])).sample(5, rng=1).to_numpy()
    assert (same[:, 0] == same[:, 1]).all()


def test_shortest_intervals_hold_their_mass_between_equal_densities():
    groups = model("binomial").fit(RATS).groups
    lower, upper = (column for _, column in groups.conf_int(kind="hpd").items())
    np.testing.assert_allclose(groups.cdf(upper) - groups.cdf(lower), 0.95, atol=1e-5)
    np.testing.assert_allclose(groups.pdf(upper), groups.pdf(lower), rtol=1e-3)


def test_the_prior_alone():
    prior = model("binomial").prior_only()
    assert prior.cdf(0.1)["mean"] == pytest.approx(stats.beta.cdf(0.1, 0.5, 0.5), abs=1e-5)
    rng = np.random.default_rng(7)
    mean, spread = rng.beta(0.5, 0.5, 400_000), np.abs(rng.normal(size=400_000))
    simulated = stats.betabinom.pmf(3, 10, 1 / (1 - mean) / spread**2, 1 / mean / spread**2)
    assert prior.predictive({"n": [10]}).pmf(3).iloc[0] == pytest.approx(
        np.nanmean(simulated[simulated < 1]), abs=5e-4
    )
    with pytest.raises(br.ImproperError, match="centred by the data"):
        model("poisson").prior_only()


def test_improper_posteriors_and_missing_moments():
    with pytest.raises(br.ImproperError, match="rho goes to 0"):
        model("binomial", hyperprior=lambda a, b: 0 * a).fit(RATS)
    with pytest.raises(br.ImproperError, match="unnormalised"):
        _ = model("binomial", hyperprior=lambda a, b: -2.5 * np.log(a + b)).fit(RATS).log_evidence
    heavy = priors.MeanSpread(mean=priors.Gamma(shape=2, rate=2), spread=priors.HalfCauchy(scale=1))
    prior = model("poisson", hyperprior=heavy).prior_only()
    assert prior.params.tolist() == [pytest.approx(1), np.inf]
    assert prior.quantile(0.5)["cv"] == pytest.approx(1, abs=1e-4)


def test_a_default_prior_that_drives_an_estimate_is_named():
    assert "pulls against the data" in model("binomial").fit(RATS.tail(1)).summary().as_text()
    assert "pulls against the data" not in model("binomial").fit(RATS).summary().as_text()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: model("binomial", prior=priors.Beta(a=1, b=1)), "learns the prior"),
        (lambda: br.PoissonGamma("y", hyperprior=priors.MeanSpread()), 'needs pooling="partial"'),
        (lambda: model("binomial", pooling="partail"), "Did you mean 'partial'"),
        (lambda: model("binomial", pooling="none").fit(RATS, method="empirical"), 'needs pooling="partial"'),
        (lambda: br.HierBetaBinomial("y").fit({"y": [0, 1, 1]}), "two trials"),
        (lambda: model("binomial").fit({"y": [0, 5], "n": [5, 5]}, method="empirical"), "without end"),
    ],
)
def test_options_that_contradict_are_refused(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
