"""The incomplete gamma and beta functions, where SciPy's are wrong, against mpmath."""

import mpmath
import numpy as np
import pytest
from scipy import special

from bayesreg.distributions.counts import Poisson
from bayesreg.distributions.families import Beta, Gamma


def gamma_tail(shape, x):
    """Integrate the density from x outward, on whichever side of the mean x lies."""
    with mpmath.workdps(50):
        a, x = mpmath.mpf(shape), mpmath.mpf(float(x))
        step = mpmath.sqrt(a) / max(abs(x - a) / mpmath.sqrt(a), 1) * (1 if x > a else -1)
        peak = mpmath.exp((a - 1) * mpmath.log(x) - x - mpmath.loggamma(a))
        area = mpmath.quad(lambda t: (1 + t * step / x) ** (a - 1) * mpmath.exp(-t * step), [0, 1, 4, 16, 60])
        return float(peak * abs(step) * area)


@pytest.mark.parametrize("shape", [9e4, 1e5, 3e6, 1e8, 1e13])
@pytest.mark.parametrize("score", [-30, -8, -4.6, -0.3, 0, 2, 4.6, 30])
def test_gamma_tails(shape, score):
    x = np.array([shape + score * shape**0.5])
    gamma, poisson, truth = Gamma(np.array([shape]), np.ones(1)), Poisson(x), gamma_tail(shape, x[0])
    near, far = (gamma.sf, gamma.cdf) if score > 0 else (gamma.cdf, gamma.sf)
    assert near(x) == pytest.approx(truth, rel=1e-9, abs=0)
    assert far(x) == pytest.approx(1 - truth, rel=1e-9)
    assert (poisson.cdf if score > 0 else poisson.sf)(np.array([shape - 1])) == pytest.approx(
        truth, rel=1e-9, abs=0
    )
    if score <= 2:
        assert gamma.quantile(np.array([truth if score <= 0 else 1 - truth])) == pytest.approx(
            x, abs=1e-7 * shape**0.5
        )


def test_the_ends_of_a_huge_gamma():
    gamma = Gamma(np.array([1e8]), np.ones(1))
    assert gamma.cdf(np.array([0, 1, 1e9, np.inf])).tolist() == [0, 0, 1, 1]
    assert gamma.quantile(np.array([0.0, 1.0])).tolist() == [0, np.inf]


@pytest.mark.parametrize(("a", "b"), [(1000, 9102), (9102, 1000), (1000, 1000), (1000, 10**6), (999, 9102)])
@pytest.mark.parametrize("q", [1e-12, 0.025, 0.5, 0.975])
def test_beta_quantiles(a, b, q):
    (x,) = Beta(np.array([a * 1.0]), np.array([b * 1.0])).quantile(np.array([q]))
    with mpmath.workdps(50):  # the binomial's upper tail, through the shorter of its two sums
        n, x = a + b - 1, mpmath.mpf(x)
        terms, p = (a, x) if a < b else (b, 1 - x)
        total = mpmath.fsum(mpmath.binomial(n, k) * p**k * (1 - p) ** (n - k) for k in range(terms))
        assert float(1 - total if a < b else total) == pytest.approx(q, rel=1e-7, abs=0)


def test_every_beta_quantile_inverts_its_function():
    sizes = np.r_[0.5, 1, 30, 999, 1000, 1001, np.geomspace(1e3, 1e8, 40).round()]
    a, b, q = np.meshgrid(sizes, sizes[2:], [0, 1e-6, 0.025, 0.5, 0.975, 1])
    assert special.betainc(a, b, Beta(a, b).quantile(q)) == pytest.approx(q, rel=1e-6, abs=0)


def test_far_upper_tails_of_many_rare_proportions():
    """With a = 1, the upper tail is (1 - x)^b."""
    b, tail = np.meshgrid(np.geomspace(3, 3e6, 60), 0.5 ** np.arange(1, 45))
    beta, x = Beta(np.ones_like(b), b), -np.expm1(np.log(tail) / b)
    assert beta.quantile(1 - tail) == pytest.approx(x, rel=1e-10, abs=0)
    assert beta.sf(x) == pytest.approx(tail, rel=1e-9, abs=0)
