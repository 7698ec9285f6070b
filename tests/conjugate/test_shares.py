"""Shares from raw answers, survey weights and partial pooling."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesreg as br
from bayesreg import priors

COUNTS = np.array([[30, 22, 6], [11, 25, 9], [42, 30, 4], [8, 3, 1]])
WIDE = pd.DataFrame(COUNTS, columns=list("abc"), index=list("ENSW")).rename_axis("region").reset_index()
LONG = WIDE.melt("region", var_name="answer", value_name="n")
ANSWERS = LONG.loc[LONG.index.repeat(LONG["n"])].drop(columns="n").reset_index(drop=True)


def pooled(counts, **options):
    frame = pd.DataFrame(counts)
    return br.DirichletMultinomial(list(frame), pooling="partial").fit(frame, **options)


@pytest.mark.parametrize("pooling", ["complete", "none", "partial"])
def test_three_layouts_agree(pooling):
    options = {"group": "region", "pooling": pooling}
    wide = br.DirichletMultinomial(list("abc"), **options).fit(WIDE)
    long = br.DirichletMultinomial("answer", counts="n", **options).fit(LONG)
    answers = br.DirichletMultinomial("answer", **options).fit(ANSWERS.sample(frac=1, random_state=1))
    for other in (long, answers):
        assert other.groups.index.tolist() == wide.groups.index.tolist()
        np.testing.assert_allclose(other.groups.summary_frame(), wide.groups.summary_frame())
    orders = special.gammaln(COUNTS.sum(axis=1) + 1).sum() - special.gammaln(COUNTS + 1).sum()
    assert (long.log_evidence, answers.log_evidence + orders) == pytest.approx((wide.log_evidence,) * 2)


def test_evidence_of_other_answers_or_another_grouping_is_not_compared():
    model = br.DirichletMultinomial("answer")
    with pytest.raises(br.DataError, match="different data"):
        br.bayes_factor(
            model.fit(ANSWERS), model.fit(ANSWERS.assign(answer=ANSWERS["answer"].shift(1, fill_value="a")))
        )
    with pytest.raises(br.DataError, match="different data"):
        br.bayes_factor(
            *(br.DirichletMultinomial("answer", counts="n", group=key).fit(LONG) for key in (None, "region"))
        )


def test_weights_count_for_their_effective_size():
    weight = np.random.default_rng(1).uniform(0.3, 3, len(ANSWERS))
    shares = pd.Series(weight).groupby(ANSWERS["answer"]).sum() / weight.sum()
    for effect, size in ((None, weight.sum() ** 2 / (weight @ weight)), (1.7, len(weight) / 1.7)):
        model = br.DirichletMultinomial("answer", weights="w", design_effect=effect)
        results = model.fit(ANSWERS.assign(w=1000 * weight)[:100]).update(
            ANSWERS.assign(w=1000 * weight)[100:]
        )
        assert results.bse.to_numpy() ** 2 == pytest.approx(stats.dirichlet(6**-0.5 + size * shares).var())
    with pytest.raises(br.ImproperError, match="Weighted"):
        _ = results.log_evidence


def test_categories_that_no_one_chose_survive():
    declared = pd.DataFrame({"answer": pd.Categorical(["b", "b"], categories=["c", "b", "a"])})
    assert br.DirichletMultinomial("answer").fit(declared).params.to_dict() == pytest.approx(
        dict(zip("cba", stats.dirichlet(np.array([0, 2, 0]) + 6**-0.5).mean(), strict=True))
    )
    named = br.DirichletMultinomial("answer", prior=priors.Dirichlet({"b": 1, "z": 2}))
    assert named.fit({"answer": ["b"]}).params.to_dict() == pytest.approx({"b": 0.5, "z": 0.5})
    assert named.prior_only().params.to_dict() == pytest.approx({"b": 1 / 3, "z": 2 / 3})
    with pytest.raises(br.DataError, match="only 'b'"):
        br.DirichletMultinomial("answer").fit({"answer": ["b"]})


def test_two_categories_are_the_beta_binomial():
    rats = br.datasets.rat_tumors()
    shares = pooled(np.c_[rats["tumors"], rats["rats"] - rats["tumors"]])
    binomial = br.HierBetaBinomial("tumors", trials="rats").fit(rats)
    np.testing.assert_allclose(shares.summary_frame().iloc[[0, 2]], binomial.summary_frame(), rtol=1e-9)
    np.testing.assert_allclose(1 - shares.conf_int().iloc[1, ::-1], binomial.conf_int().iloc[0], rtol=1e-9)
    np.testing.assert_allclose(shares.groups.conf_int().iloc[::2], binomial.groups.conf_int(), atol=2e-6)
    assert (shares.log_evidence, shares.loo().elpd) == pytest.approx(
        (binomial.log_evidence, binomial.loo().elpd)
    )


def log_likelihood(counts, alpha):
    return sum(stats.dirichlet_multinomial.logpmf(row, alpha, row.sum()) for row in counts)


def test_sampled_pooling_against_a_dense_grid():
    first, second, z = np.meshgrid(np.linspace(-4, 6, 90), np.linspace(-4, 6, 90), (np.arange(36) + 0.5) / 8)
    mean, spread = special.softmax([first, second, 0 * z], axis=0).reshape(3, -1).T, 0.2 * np.sinh(z.ravel())
    alpha = mean * (2 * np.mean(1 / mean, axis=1) / spread**2)[:, None]
    log_prior = (
        stats.dirichlet.logpdf(mean.T, [6**-0.5] * 3) + np.log(mean).sum(1) + stats.halfcauchy.logpdf(spread)
    )
    log_mass = (
        log_likelihood(COUNTS, alpha) + log_prior + np.log(0.2 * np.cosh(z.ravel()) / 8 * (10 / 89) ** 2)
    )
    weights, results = special.softmax(log_mass), pooled(COUNTS, effective_draws=20_000)
    assert results.log_evidence == pytest.approx(
        special.logsumexp(log_mass), abs=4 * results.diagnostics.evidence_error
    )
    expected = weights @ np.c_[mean, 1 / (alpha.sum(1) + 1)]
    assert (np.abs(results.params - expected) < 4 * results.mcse).all()
    last = stats.beta(alpha[:, 2] + 1, alpha[:, :2].sum(1) + 11)
    found = results.groups.summary_frame().loc[(3, 2)]
    assert [weights @ last.cdf(found[name]) for name in ("lower", "median", "upper")] == pytest.approx(
        [0.025, 0.5, 0.975], abs=0.006
    )
    held_out = -np.log(weights @ np.exp(-log_likelihood(COUNTS[3:], alpha)))
    with pytest.warns(br.AccuracyWarning, match="Pareto k"):  # of four groups, the large ones are influential
        loo = results.loo()
    assert loo.pointwise[3] == pytest.approx(held_out, abs=0.03)


def test_the_plug_in_maximises_scipys_likelihood():
    counts = np.random.default_rng(2).multinomial(80, np.random.default_rng(3).dirichlet([8, 5, 2, 1], 25))
    best = optimize.minimize(lambda x: -log_likelihood(counts, np.exp(x)), np.zeros(4), tol=1e-9)
    results = pooled(counts, method="empirical")
    assert list(results.fitted_prior.alpha.values()) == pytest.approx(np.exp(best.x), rel=1e-4)
    assert results.llf == pytest.approx(-best.fun)
    with pytest.warns(br.AccuracyWarning, match="no spread"):
        assert pooled([[50, 30, 20]] * 3, method="empirical").groups.params.iloc[0] == pytest.approx(
            (150 + 6**-0.5) / (300 + 3 * 6**-0.5)
        )


def test_a_rare_category_is_not_inflated():
    results = pooled([[6000, 3999, 1], [6020, 3980, 0], [5950, 4048, 2]])
    assert 0.5e-4 < results.new_group.params[2] < 3e-4


@pytest.mark.parametrize(
    "counts",
    [[[5e8, 3e8, 2e8], [2, 1, 0], [3, 3, 1]], [[40, 30, 9]], [[9, 0, 0], [0, 7, 0], [0, 0, 8], [6, 0, 0]]],
)
def test_hard_cases_reach_their_effective_draws(counts):
    assert pooled(counts).diagnostics.effective_draws >= 4000


def test_predictions():
    results = br.DirichletMultinomial("answer", counts="n", group="region", prior=priors.Dirichlet(1)).fit(
        LONG
    )
    means = results.predict(pd.DataFrame({"region": ["W", "unseen"]}, index=[7, 7]))
    assert means.index.tolist() == [7, 7]
    assert means.to_numpy() == pytest.approx(np.array([[9 / 15, 4 / 15, 2 / 15], [1 / 3] * 3]))
    assert results.predict(LONG).iloc[-1] == pytest.approx(2 / 15)
    assert results.predictive(LONG).pmf(1).iloc[-1] == pytest.approx(stats.betabinom.pmf(1, 12, 2, 13))
    with pytest.raises(br.DataError, match="unseen categories"):
        results.predict({"answer": ["zebra"]})


def test_the_same_answers_are_the_same_data_in_any_order_of_categories():
    counts = pd.DataFrame({"x": [3, 1], "y": [0, 5], "z": [2, 2]})
    listed, reordered = (br.DirichletMultinomial(list(names)).fit(counts) for names in ("xyz", "zxy"))
    assert br.bayes_factor(listed, reordered) == pytest.approx(1)
    one, swapped = (br.DirichletMultinomial("a").fit({"a": list(answers)}) for answers in ("xxy", "xyy"))
    with pytest.raises(br.DataError, match="different data"):
        br.bayes_factor(one, swapped)


def test_unchosen_categories_against_importance_sampling_from_the_prior():
    counts, rng = np.array([[6, 2, 0, 0, 1], [3, 4, 0, 0, 0], [7, 1, 0, 0, 1]]), np.random.default_rng(0)
    mean, spread = rng.dirichlet([10**-0.5] * 5, 400_000), np.abs(rng.standard_cauchy(400_000))
    total = 2 * np.mean(1 / mean[:, [0, 1, 4]], axis=1) / spread**2
    alpha = mean * np.minimum(total, 1e9)[:, None]  # SciPy's differences of log gammas cancel beyond that
    weights, results = np.exp(log_likelihood(counts, alpha)), pooled(counts)
    assert results.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.05)
    expected = np.average(np.c_[mean, 1 / (total + 1)], axis=0, weights=weights)
    assert (np.abs(results.params - expected) < 0.07 * results.bse).all()


def test_a_given_prior_on_the_spread_holds_as_written_beside_an_unchosen_category():
    """The reference weights draws from that prior by the likelihood."""
    table = pd.DataFrame({"a": [3, 1], "b": [1, 4], "c": [0, 0]})
    hyperprior = priors.MeanSpread(mean=priors.Dirichlet([2, 2, 0.5]), spread=priors.HalfNormal(scale=1))
    results = br.DirichletMultinomial(list(table), pooling="partial", hyperprior=hyperprior).fit(table)
    rng = np.random.default_rng(0)
    mean = rng.dirichlet([2, 2, 0.5], 100_000)
    total = (2 * np.mean(1 / mean, axis=1) / rng.normal(size=100_000) ** 2).clip(max=1e9)
    weights = np.prod(
        [stats.dirichlet_multinomial.pmf(row, mean * total[:, None], row.sum()) for row in table.to_numpy()],
        0,
    )
    expected = np.average(1 / (total + 1), weights=weights)
    assert results.params["rho"] == pytest.approx(expected, abs=0.06 * results.bse["rho"])


def test_the_tail_toward_no_spread_is_sampled_in_full():
    """The data suggest some spread, but do not rule out none. The reference weights prior draws."""
    counts, rng = (
        np.array([[0, 2, 2], [0, 1, 0], [6, 1, 2], [14, 6, 5], [13, 28, 19]]),
        np.random.default_rng(0),
    )
    mean, spread = rng.dirichlet([3, 2, 1], 200_000), np.abs(rng.normal(0, 0.8, 200_000))
    total = np.minimum(2 * np.mean(1 / mean, axis=1) / spread**2, 1e9)
    weights = special.softmax(log_likelihood(counts, mean * total[:, None]))
    hyperprior = priors.MeanSpread(mean=priors.Dirichlet([3, 2, 1]), spread=priors.HalfNormal(scale=0.8))
    model = br.DirichletMultinomial([0, 1, 2], pooling="partial", hyperprior=hyperprior)
    fits = [model.fit(pd.DataFrame(counts), rng=seed, effective_draws=400) for seed in range(30)]
    found = np.mean([fit.cdf(2e-4)["rho"] for fit in fits])
    assert found == pytest.approx(weights @ (1 / (total + 1) < 2e-4), rel=0.3)  # about 0.0065
