"""The flexible priors' solver and posteriors, against dense matrices and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

from bayesreg import max_threads, priors
from bayesreg.distributions.convolved import Convolved
from bayesreg.distributions.normal_means import Mixtures
from bayesreg.normal.mixtures.flexible_priors import FLEXIBLE_PRIORS
from bayesreg.normal.mixtures.weights import Sample, fit_weights, tolerance
from bayesreg_kernels.threads import numerical

approx = pytest.approx

SPIKE_AND_SLABS = np.array([[0.6, 0.3, 0.1], [0, 0, 0], [0, 1, 4.0]])
ATOMS = np.array([[0.2, 0.5, 0.28, 0.02], [-2, 0, 1, 3.5], [0, 0, 0, 0]])
BOTH = np.array([[0.3, 0.3, 0.2, 0.2], [-4, -1, 2, 5], [0.5, 0, 0, 0.3]])


def sparse_effects(size, seed=0):
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.5, 1.5, size)
    return rng.normal(0, rng.choice([0, 1, 3], size, p=[0.8, 0.1, 0.1])) + rng.normal(0, se), se


def fit(family, y, se):
    return numerical(FLEXIBLE_PRIORS[family].fit)(Sample(y, se**2, np.ones(len(y))))


def log_densities(y, se, means, sds):
    return stats.norm.logpdf(y[:, None], means, np.hypot(se[:, None], sds))


def log_likelihoods(y, se, prior):
    return special.logsumexp(log_densities(y, se, *prior[1:]), b=prior[0], axis=1)


def most_gain(y, se, prior, means, sds):
    """Bound, by concavity, how much better any mixture of these components fits than the prior."""
    ratios = log_densities(y, se, means, sds) - log_likelihoods(y, se, prior)[:, None]
    return len(y) * (special.logsumexp(ratios, axis=0).max() - np.log(len(y)))


def hard_data(name):
    rng, size = np.random.default_rng(1), 9_000  # enough to be started from bins
    se = np.exp(rng.normal(0, 3, size)) if name == "unequal errors" else np.ones(size)
    theta = {
        "no effects": np.zeros(size),
        "heavy tails": rng.standard_cauchy(size),
        "unequal errors": rng.normal(size=size) * (rng.random(size) < 0.3),
        "one outlier": np.r_[1e7, rng.normal(size=size - 1)],
        "tiny errors": rng.normal(0, 1e4, size),
    }[name]
    return rng.normal(theta, se), se


@pytest.mark.parametrize(
    "name", ["no effects", "heavy tails", "unequal errors", "one outlier", "tiny errors"]
)
@pytest.mark.slow
def test_hard_data_are_fitted_to_optimality(name):
    y, se = hard_data(name)
    fits = {family: fit(family, y, se) for family in FLEXIBLE_PRIORS}
    for fitted in fits.values():
        assert fitted.gap <= tolerance(len(y))
        assert fitted.log_likelihood == approx(log_likelihoods(y, se, fitted.prior).sum(), rel=1e-11)
    # With its imagined nulls, the scale mixture's gradient is level on its own components.
    weights, means, sds = prior = fits["scale-mixture"].prior
    ratios = np.exp(log_densities(y, se, means, sds) - log_likelihoods(y, se, prior)[:, None])
    assert ratios.sum(axis=0) + 9 * (sds == 0) / weights == approx(len(y) + 9, rel=1e-3)
    y = y + 1e5 * np.median(se) + np.ptp(y)  # no effect is near 0, so nothing is imagined
    assert most_gain(y, se, fit("npmle", y, se).prior, np.linspace(y.min(), y.max(), 100), 0) < 1e-3


@given(st.integers(1, 60), st.integers(0, 10**6), st.sampled_from([0.1, 1, 30]))
def test_no_other_weights_fit_better(size, seed, spread):
    y, se = sparse_effects(size, seed)
    y, means, sds = y * spread, np.linspace(-9, 9, 50) * spread, np.arange(50) % 2 * 1.0
    best = numerical(fit_weights)(Sample(y, se**2, np.ones(size)), means, sds)
    assert best.weights.min() >= 0
    assert best.weights.sum() == approx(1)
    assert most_gain(y, se, np.array([best.weights, means, sds])[:, best.weights > 0], means, sds) < 1e-6


def test_the_npmle_is_close_to_the_best_of_all_priors():
    y, se = sparse_effects(300)
    far = fit("npmle", y + 50, se)
    assert most_gain(y + 50, se, far.prior, 50 + np.linspace(y.min(), y.max(), 5000), 0) < 0.1
    # Gathering the nulls at 0 costs less than a likelihood-ratio test would notice.
    assert far.log_likelihood - fit("npmle", y, se).log_likelihood < stats.chi2.ppf(0.95, 1) / 2


@pytest.mark.parametrize("size", [12, 400, 9_000])
def test_point_normal_against_a_general_optimiser(size):
    y, se = sparse_effects(size, seed=4)

    def loss(x):
        return -log_likelihoods(y, se, np.array([[x[0], 1 - x[0]], [0, 0], [0, x[1]]])).sum()

    options = {"xatol": 1e-7, "fatol": 1e-9}
    best = optimize.minimize(loss, [0.7, 2], method="Nelder-Mead", bounds=[(0, 1), (0, 20)], options=options)
    fitted = fit("point-normal", y, se)
    assert fitted.log_likelihood == approx(-best.fun, abs=1e-6)
    assert fitted.prior[2, -1] == approx(best.x[1], rel=1e-4)


def test_threads_do_not_change_the_fit():
    y, se = sparse_effects(40_000)
    with max_threads(1):
        alone = fit("scale-mixture", y, se)
    with max_threads(2):
        assert np.array_equal(fit("scale-mixture", y, se).prior, alone.prior)


def posterior(prior, y, se):
    return Mixtures.posteriors(prior, np.array([[y], [se], [0.0], [0.0]]))


def integrated(prior, y, se, function, upper=40.0):
    """Integrate a function against prior times likelihood, up to ``upper``."""
    total = 0.0
    for weight, mean, sd in prior.T:
        if sd == 0:
            total += weight * function(mean) * stats.norm.pdf(y, mean, se) * (mean <= upper)
        else:
            x = np.linspace(-40, upper, 40_001)
            height = function(x) * stats.norm.pdf(y, x, se) * stats.norm.pdf(x, mean, sd)
            total += weight * integrate.simpson(height, x=x)
    return total


@pytest.mark.parametrize("prior", [SPIKE_AND_SLABS, ATOMS, BOTH])
@pytest.mark.parametrize(("y", "se"), [(0.3, 1.0), (-2.6, 0.8), (6.0, 1.5), (1.0, 5.0)])
def test_posteriors_against_integration(prior, y, se):
    found, total = posterior(prior, y, se), integrated(prior, y, se, np.ones_like)

    def cdf(x):
        return integrated(prior, y, se, np.ones_like, x) / total

    mean = integrated(prior, y, se, lambda x: x) / total
    sd = np.sqrt(integrated(prior, y, se, lambda x: (x - mean) ** 2) / total)
    assert np.ravel(found.moments()) == approx([mean, sd], abs=1e-9)
    assert found.cdf(np.zeros(1))[0] == approx(cdf(0), abs=1e-9)
    assert found.sf(np.ones(1))[0] == approx(1 - cdf(1), abs=1e-9)
    assert found.false_sign_rates()[0] == approx(min(cdf(0), 1 - cdf(-1e-12)), abs=1e-9)
    levels = np.array([0.001, 0.025, 0.5, 0.975])
    for level, x in zip(levels, found.quantile(levels[None])[0], strict=True):
        assert cdf(x - 1e-6) < level <= cdf(x + 1e-6)

    lower, upper = found.shortest(0.1)[0]
    tails = np.linspace(1e-9, 0.1 - 1e-9, 2001)[None]
    assert cdf(upper) - cdf(lower - 1e-12) > 0.9 - 1e-8
    assert upper - lower <= (found.quantile(tails + 0.9) - found.quantile(tails)).min() + 1e-7

    draws = found.sample(40_000, np.random.default_rng(0), np.zeros(1, dtype=int))
    assert draws.mean() == approx(mean, abs=4 * sd / 200)
    assert (draws <= 0).mean() == approx(cdf(0), abs=0.01)


def test_far_tails_and_the_limits_of_the_error():
    normal = np.array([[1.0], [0.0], [1.0]])
    assert posterior(normal, 2, 1).sf(np.array([20.0]))[0] == approx(stats.norm.sf(20, 1, 0.5**0.5), 1e-12, 0)
    q = np.array([0, 1e-30, 1 - 1e-12, 1])
    assert_allclose(posterior(normal, 2, 1).quantile(q[None])[0], stats.norm.ppf(q, 1, 0.5**0.5), 1e-8)
    assert np.ravel(posterior(BOTH, 0.7, 0).moments()).tolist() == [0.7, 0]
    assert posterior(BOTH, 0.7, 0).shortest(0.05).tolist() == [[0.7, 0.7]]
    assert posterior(ATOMS, 9, np.inf).cdf(np.zeros(1))[0] == approx(0.7)


def test_the_distribution_of_an_estimate():
    family = Convolved(np.array([1.0]), np.array([2.0]), BOTH)
    x = np.linspace(-30, 30, 6001)
    density = np.exp(log_likelihoods(x - 1, np.full(len(x), 2.0), BOTH))
    assert_allclose(np.exp(family.log_pdf(x)), density)
    assert family.cdf(x[3000])[0] == approx(integrate.simpson(density[:3001], x=x[:3001]))
    assert family.cdf(family.quantile(np.array([0.01, 0.6]))) == approx([0.01, 0.6])
    mean = integrate.simpson(x * density, x=x)
    assert np.ravel(family.moments()) == approx([mean, integrate.simpson((x - mean) ** 2 * density, x=x)])
    assert (
        stats.kstest(family[np.zeros(5000, dtype=int)].sample(np.random.default_rng(0)), family.cdf).pvalue
        > 0.01
    )


def test_the_prior_object():
    prior = priors.NormalMixture(weights=[1, 3], means=[2, 0], sds=[1, 0])
    frozen = prior.to_scipy()
    assert (frozen.mean(), frozen.var()) == approx((0.5, 1.0))
    assert frozen.pdf(2) == approx(0.25 * stats.norm.pdf(0))
    assert frozen.ppf([0.5, 0.875]) == approx([0, 2])
    assert prior.widened(3).to_scipy().std() == approx(3)
    with pytest.raises(ValueError, match="positive weights"):
        priors.NormalMixture(weights=[1, 0], means=[0, 0], sds=[1, 1])


@pytest.mark.parametrize("seed", range(6))
def test_a_scale_mixture_does_not_trade_its_nulls_for_narrow_normals(seed):
    """Four effects in five are 0. Plain maximum likelihood can put no weight there at all."""
    weights, _, sds = fit("scale-mixture", *sparse_effects(10_000, seed)).prior
    assert weights @ (sds == 0) == approx(0.8, abs=0.12)
