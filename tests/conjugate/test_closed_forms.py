"""Rates, proportions and shares under a fixed prior, against SciPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import bayesreg as br
from bayesreg import priors

ROWS = pd.DataFrame({"site": list("abab"), "y": [3, 0, 7, 2], "n": [10, 4, 12, 9]})


def five(law):
    return np.array([law.mean(), law.std(), *law.ppf([0.025, 0.5, 0.975])])


@given(
    st.lists(st.tuples(st.integers(0, 10**6), st.integers(1, 10**6)), min_size=1, max_size=6),
    st.floats(0.1, 50),
    st.floats(0.1, 50),
)
def test_each_group_has_its_conjugate_posterior(pairs, a, b):
    y, extra = np.array(pairs).T
    data = {"y": y, "n": y + extra}
    rates = br.PoissonGamma(
        "y", exposure="n", per=10, pooling="none", prior=priors.Gamma(shape=a, rate=b)
    ).fit(data)
    shares = br.HierBetaBinomial("y", trials="n", pooling="none", prior=priors.Beta(a=a, b=b)).fit(data)
    for row, (events, size) in enumerate(zip(y, y + extra, strict=True)):
        assert rates.summary_frame().iloc[row, :5].to_numpy() == pytest.approx(
            five(stats.gamma(a + events, scale=1 / (b + size / 10))), rel=1e-9
        )
        assert shares.summary_frame().iloc[row, :5].to_numpy() == pytest.approx(
            five(stats.beta(a + events, b + size - events)), rel=1e-9
        )
    assert rates.log_evidence == pytest.approx(
        stats.nbinom.logpmf(y, a, b / (b + (y + extra) / 10)).sum(), abs=1e-6
    )
    assert shares.log_evidence == pytest.approx(stats.betabinom.logpmf(y, y + extra, a, b).sum(), abs=1e-6)


@pytest.mark.parametrize("pooling", ["complete", "none"])
def test_evidence_is_of_the_rows_as_given(pooling):
    sets = [ROWS] if pooling == "complete" else [rows for _, rows in ROWS.groupby("site")]
    prior = priors.Gamma(shape=2, rate=3)

    def total(density, most):
        return sum(np.log(integrate.quad(density, 0, most, args=(rows,), epsabs=0)[0]) for rows in sets)

    rates = br.PoissonGamma("y", exposure="n", group="site", pooling=pooling, prior=prior).fit(ROWS)
    assert rates.log_evidence == pytest.approx(
        total(lambda rate, d: stats.poisson.pmf(d["y"], rate * d["n"]).prod() * prior.to_scipy().pdf(rate), 9)
    )
    shares = br.HierBetaBinomial("y", trials="n", group="site", pooling=pooling).fit(ROWS)
    assert shares.log_evidence == pytest.approx(
        total(lambda p, d: stats.binom.pmf(d["y"], d["n"], p).prod() * stats.beta.pdf(p, 0.5, 0.5), 1)
    )
    wide = br.DirichletMultinomial(["y", "rest"], group="site", pooling=pooling).fit(
        ROWS.assign(rest=ROWS["n"] - ROWS["y"])
    )
    assert wide.log_evidence == pytest.approx(shares.log_evidence)


def test_asthma():
    model = br.PoissonGamma("deaths", exposure="people", per=100_000, prior=priors.Gamma(shape=3, rate=5))
    city = br.datasets.asthma()
    results, predictive = model.fit(city), stats.nbinom(6, 7 / 9)
    assert results.sf(30)["rate"] == pytest.approx(stats.gamma.sf(30, 6, scale=1 / 7), rel=1e-9, abs=0)
    assert results.predictive(city).summary_frame().iloc[0].to_numpy() == pytest.approx(five(predictive))
    assert results.predictive(city).pmf([0, 2.5, 4]).iloc[0].tolist() == pytest.approx(
        predictive.pmf([0, 2.5, 4])
    )
    assert model.prior_only().predictive(city).sf(2).iloc[0] == pytest.approx(stats.nbinom.sf(2, 3, 5 / 7))
    assert results.update(pd.concat([city] * 9)).params["rate"] == pytest.approx(33 / 25)
    for use_prior, expected in ((True, (5 / 7, 5 / 49)), (False, (1.5, 0.75))):
        normal = results.normal_approximation(use_prior)
        assert (normal.params["rate"], normal.cov_params().iloc[0, 0]) == pytest.approx(expected)


def test_a_falling_density_has_its_shortest_interval_at_zero():
    results = br.PoissonGamma("y").fit({"y": [0, 0]})
    assert results.conf_int(kind="hpd").iloc[0].tolist() == pytest.approx(
        [0, stats.gamma.ppf(0.95, 0.5, scale=0.5)]
    )
    with pytest.raises(br.ImproperError, match="boundary"):
        results.normal_approximation()


def test_jeffreys_prior_is_improper_without_exposure():
    results = br.PoissonGamma("y", exposure="n", group="site").fit(ROWS)
    for attempt in (lambda: results.log_evidence, lambda: results.new_group, results.model.prior_only):
        with pytest.raises(br.ImproperError, match="proper prior"):
            attempt()
    with pytest.raises(br.ImproperError, match="'c'"):
        results.update({"site": ["c"], "y": [0], "n": [0]})
    assert results.update({"site": ["a"], "y": [0], "n": [0]}).params.equals(results.params)


def test_the_poll():
    results = br.DirichletMultinomial(["clinton", "trump", "other"], prior=priors.Dirichlet(1)).fit(
        br.datasets.poll()
    )
    law = stats.dirichlet([393, 365, 156])
    assert results.cov_params().to_numpy() == pytest.approx(law.cov())
    assert results.log_evidence == pytest.approx(
        stats.dirichlet_multinomial.logpmf([392, 364, 155], [1, 1, 1], 911)
    )
    assert results.contrast("clinton", "trump", "ratio").summary_frame().iloc[0].to_numpy() == pytest.approx(
        five(stats.betaprime(393, 365))
    )
    predictive = results.predictive({"wave": [2]}, trials=50)
    assert predictive.pmf(20).iloc[0] == pytest.approx(stats.betabinom.pmf(20, 50, 393, 521))
    assert (predictive.sample(100, rng=1).sum(axis=1) == 50).all()


@pytest.mark.parametrize("alpha", [[393, 365, 156], [900, 2, 400], [1.5, 30, 1], [5, 3]])
def test_a_lead_is_exact(alpha):
    names = list("abc")[: len(alpha)]
    lead = br.DirichletMultinomial(names, prior=priors.Dirichlet(alpha)).prior_only().contrast("a", "b")
    a, b, *rest = alpha

    def cdf(x):
        if not rest:
            return stats.beta.cdf((1 + x) / 2, a, b)
        second = stats.beta(b, a + rest[0])
        return integrate.quad(
            lambda t: second.pdf(t) * stats.beta.cdf((x + t) / (1 - t), a, rest[0]),
            *second.interval(1 - 1e-13),
            limit=200,
        )[0]

    assert [cdf(x) for x in lead.quantile([0.025, 0.5, 0.975]).iloc[0]] == pytest.approx(
        [0.025, 0.5, 0.975], abs=1e-6
    )
    assert lead.sf(0).iloc[0] == pytest.approx(special.betainc(b, a, 0.5), rel=1e-6, abs=0)
    draws = np.random.default_rng(1).dirichlet(alpha, 200_000)
    assert lead.bse.iloc[0] == pytest.approx(np.std(draws[:, 0] - draws[:, 1]), rel=0.01)


def test_an_update_of_the_prior_can_drop_missing_values():
    prior = br.PoissonGamma("y", prior=br.priors.Gamma(shape=2, rate=1)).prior_only()
    more = pd.DataFrame({"y": [3, np.nan, 4], "site": list("abc")})
    with pytest.raises(br.DataError, match='missing="drop"'):
        prior.update(more)
    updated = prior.update(more, missing="drop")
    assert updated.params["rate"] == pytest.approx((2 + 7) / (1 + 2))
    assert "1 row with missing values" in updated.summary().as_text()


def test_no_interval_of_counts_is_shorter_than_the_shortest():
    results = br.PoissonGamma("y", exposure="e", prior=br.priors.Gamma(shape=2, rate=1)).fit(
        {"y": [20], "e": [9]}
    )
    exposures = np.geomspace(0.1, 100, 150)
    intervals = results.predictive({"e": exposures}).conf_int(kind="hpd").to_numpy(dtype=int)
    for exposure, (lower, upper) in zip(exposures, intervals, strict=True):
        below = stats.nbinom(22, 10 / (10 + exposure)).cdf(np.arange(-1, 1_000))
        starts = np.flatnonzero(below <= 0.05)
        assert below[upper + 1] - below[lower] >= 0.95
        assert upper - lower == np.min(np.searchsorted(below, below[starts] + 0.95) - 1 - starts)


def test_an_update_of_normal_means_can_drop_missing_values():
    first = br.HierNormal("y", se="se", tau=0).fit({"y": [1.0], "se": [2.0]})
    updated = first.update({"y": [np.nan, 4.0], "se": [2.0, 2.0]}, missing="drop")
    assert (updated.nobs, updated.params["mu"]) == pytest.approx((2, 2.5))


def test_a_sharp_gamma_has_the_far_tails_asked_for():
    prior = priors.Gamma.from_interval(0.9995, 1.0005, prob=1 - 2e-7)
    # At a shape of 1e8, the cube root of a gamma is normal to many digits (Wilson and Hilferty).
    roots, variance = np.cbrt(np.array([0.9995, 1.0005]) * prior.rate / prior.shape), 1 / (9 * prior.shape)
    assert stats.norm.sf(np.abs(roots - 1 + variance) / np.sqrt(variance)) == pytest.approx(1e-7, rel=1e-4)
