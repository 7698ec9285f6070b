"""Special functions and kernels against mpmath, over their whole range."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy import stats

from bayesreg.distributions import counts, families
from bayesreg.distributions.mixture import Mixture
from bayesreg.inference.condense import condense, tally
from bayesreg_kernels import special
from bayesreg_kernels.logistic import chances
from bayesreg_kernels.marginal import log_exposure_sums, log_multichoose_sums
from bayesreg_kernels.normal_mixtures import _cdf_and_density

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
POSITIVE = np.r_[np.geomspace(1e-300, 1e300, 201), np.linspace(0.05, 20, 201)]


@pytest.fixture(autouse=True)
def _precise():
    with mp.workdps(60), np.errstate(all="ignore"):
        yield


def exact(function, *arrays):
    return np.array(
        [float(function(*(mp.mpf(value.item()) for value in values))) for values in np.broadcast(*arrays)]
    )


def compiled(function, x):
    return njit(lambda values: np.array([function(value) for value in values]))(x)


def stirling_error(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


@pytest.mark.parametrize(
    ("function", "reference", "x"),
    [
        (special.exp, mp.exp, np.r_[np.linspace(-708, 709, 501), np.linspace(-1, 1, 101)]),
        (special.log, mp.log, np.r_[POSITIVE, 1 + np.geomspace(1e-15, 1, 31)]),
        (special.log1p, mp.log1p, np.r_[POSITIVE, -np.geomspace(1e-300, 0.999999, 101)]),
        (special.softplus, lambda x: mp.log1p(mp.exp(x)), np.r_[np.linspace(-700, 700, 301), 1e5]),
    ],
)
def test_elementary_functions_in_kernels(function, reference, x):
    np.testing.assert_allclose(compiled(function, x), exact(reference, x), rtol=1e-15)


def test_stirling_error_in_kernels_and_in_numpy():
    x = POSITIVE[POSITIVE < 1e20]
    for values in (compiled(special.stirling_error, x), special.stirling_error(x)):
        np.testing.assert_allclose(values, exact(stirling_error, x), rtol=2e-15, atol=2e-14)


def test_the_normal_distribution_in_kernels():
    z = np.linspace(-40, 40, 801)
    cdf, density = np.transpose(njit(lambda values: [_cdf_and_density(value) for value in values])(z))
    np.testing.assert_allclose(cdf, exact(mp.ncdf, z), rtol=0, atol=1e-14)
    np.testing.assert_allclose(density, exact(mp.npdf, z), rtol=1e-13, atol=1e-30)


def test_the_logistic_function():
    x = np.r_[np.linspace(-700, 700, 301), np.linspace(-3, 3, 61)]
    np.testing.assert_allclose(chances(x[None])[0], exact(lambda x: 1 / (1 + mp.exp(-x)), x), rtol=1e-15)


@pytest.mark.parametrize("count", [0, 1e-3, 1, 7.5, 8, 1e4, 1e13])
def test_log_poisson(count):
    mean = np.r_[
        np.geomspace(1e-100, 1e100, 41), (count + 1) * np.geomspace(0.1, 10, 21), count + count**0.5 + 1
    ]
    expected = exact(lambda k, mean: k * mp.log(mean) - mean - mp.loggamma(k + 1), count, mean)
    np.testing.assert_allclose(special.log_poisson(count, mean), expected, rtol=1e-13, atol=1e-8)


def test_log_exposure_sums():
    shape, rate = (values.ravel() for values in np.meshgrid(*[np.geomspace(1e-20, 1e20, 11)] * 2))
    expected = exact(lambda a, b: 2 * a * mp.log(b / (b + 3)) + 7 * mp.log(3 / (b + 3)), shape, rate)
    found = log_exposure_sums(shape, rate, *np.array([[3.0], [2.0], [7.0]]))
    np.testing.assert_allclose(found, expected, rtol=1e-14)


def test_log_multichoose():
    shape = np.geomspace(1e-12, 1e25, 38)
    for k in [0.01, 1, 7, 8, 53, 1e6, 1e12]:
        expected = exact(lambda a, k: mp.loggamma(a + k) - mp.loggamma(a) - mp.loggamma(k + 1), shape, k)
        got = log_multichoose_sums(shape, np.array([float(k)]), np.ones(1))
        np.testing.assert_allclose(got, expected, rtol=1e-14, atol=1e-13)


@pytest.mark.parametrize("n", [1, 20, 1e4, 1e9, 1e13])
@pytest.mark.parametrize("strength", [1e-4, 3, 1e6, 1e18])
def test_predictive_probabilities_do_not_cancel(n, strength):
    a, b = 0.3 * strength, 0.7 * strength
    k = np.unique(np.clip(np.rint([0, 0.3 * n, 0.3 * n + n**0.5, n]), 0, n))

    def rising(x, count):
        return mp.loggamma(x + count) - mp.loggamma(x)

    def beta_binomial(k, n, a, b):
        return (
            rising(1, n)
            - rising(1, k)
            - rising(1, n - k)
            + rising(a, k)
            + rising(b, n - k)
            - rising(a + b, n)
        )

    def negative_binomial(k, n, a, b):
        return rising(a, k) - rising(1, k) + a * mp.log(b / (b + n)) + k * mp.log(n / (b + n))

    parameters = map(np.float64, (n, a, b))
    np.testing.assert_allclose(
        counts.BetaBinomial(*parameters).log_pmf(k), exact(beta_binomial, k, n, a, b), rtol=1e-12, atol=1e-8
    )
    got = counts.NegativeBinomial(*map(np.float64, (n, a, strength))).log_pmf(k)
    np.testing.assert_allclose(got, exact(negative_binomial, k, n, a, strength), rtol=1e-12, atol=1e-8)


@pytest.mark.parametrize(
    ("n", "a", "b"),
    [
        (10, 2, 5),
        (40, 0.1, 0.2),
        (3000, 0.5, 900),
        (400_000, 3, 7),
        (2_000_000, 4e7, 6e7),
        (300_000, 0.2, 0.3),
    ],
)
def test_beta_binomial_tails_and_quantiles(n, a, b):
    family = counts.BetaBinomial(*map(np.float64, (n, a, b)))
    mass = np.exp(family.log_pmf(np.arange(n + 1.0)))
    q = np.array([1e-4, 0.025, 0.3, 0.5, 0.975, 0.9999])
    k = np.searchsorted(np.cumsum(mass), q)
    np.testing.assert_allclose(family.cdf(k * 1.0), np.cumsum(mass)[k], rtol=1e-7)
    np.testing.assert_allclose(family.sf(k - 1.0), np.cumsum(mass[::-1])[::-1][k], rtol=1e-7)
    assert Mixture.exact(family[None]).quantile(q[None])[0].tolist() == k.tolist()


def test_tails_stay_relatively_accurate():
    assert families.Beta(np.float64(4), np.float64(500)).sf(np.float64(0.5)) == pytest.approx(
        float(mp.betainc(500, 4, 0, 0.5, regularized=True)), rel=1e-10, abs=0
    )
    assert families.Beta(np.float64(3), np.float64(1e12)).sf(np.float64(1e-10)) == pytest.approx(
        stats.gamma.sf(100, 3), rel=1e-7, abs=0
    )


@given(
    seed=st.integers(0, 10_000),
    log_shape=st.floats(-3, 14),
    family=st.sampled_from(["beta", "gamma"]),
    scatter=st.floats(0, 3),
)
def test_mixture_quantiles_invert_scipys_distribution_functions(seed, log_shape, family, scatter):
    rng = np.random.default_rng(seed)
    a = np.exp(log_shape + rng.normal(0, scatter / np.sqrt(1 + np.exp(log_shape)), (1, 5)))
    b, weights = np.full((1, 5), a.mean() * np.exp(rng.uniform(0, 6))), rng.dirichlet(np.ones(5))
    ours, theirs = (
        (families.Beta(a, b), stats.beta(a, b))
        if family == "beta"
        else (families.Gamma(a, b), stats.gamma(a, scale=1 / b))
    )
    mixture, q = Mixture(weights, ours.__getitem__, np.arange(1)), np.array([1e-6, 0.025, 0.5, 0.975])
    x, slack = mixture.quantile(q[None]).T, 2e-5 * mixture.moments()[1]
    assert (theirs.cdf(x - slack) @ weights <= q).all()
    assert (theirs.cdf(x + slack) @ weights >= q).all()


@pytest.mark.parametrize("shape", [0.02, 0.7, 1, 4.5, 1e6])
def test_gamma_and_beta_variates(shape):
    rng, many = np.random.default_rng(1), np.full(50_000, float(shape))
    assert (
        stats.kstest(
            families.Gamma(many, np.float64(2)).sample(rng), stats.gamma(shape, scale=0.5).cdf
        ).pvalue
        > 1e-3
    )
    assert (
        stats.kstest(families.Beta(many, np.float64(3)).sample(rng), stats.beta(shape, 3).cdf).pvalue > 1e-3
    )


@given(seed=st.integers(0, 10_000), spread=st.floats(1e-9, 6), log_c=st.floats(-20, 20))
def test_condensed_sums_equal_the_long_ones(seed, spread, log_c):
    rng, c = np.random.default_rng(seed), np.exp(log_c)
    x, weights = np.exp(rng.normal(0, spread, 3000)), rng.random((2, 3000))
    points, condensed = condense(x, weights)
    assert len(points) < 1000
    np.testing.assert_allclose(condensed @ np.log1p(points / c), weights @ np.log1p(x / c), rtol=1e-12)
    np.testing.assert_allclose(condensed @ (1 / (points + c)), weights @ (1 / (x + c)), rtol=1e-12)
    whole = np.floor(x)
    values, times = tally(whole)
    assert times @ np.log1p(values / c) == pytest.approx(np.log1p(whole / c).sum(), rel=1e-12)
