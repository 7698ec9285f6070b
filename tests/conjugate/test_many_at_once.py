"""The quicker routes that large arrays take, against SciPy and mpmath."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from bayesreg.distributions import counts, families
from bayesreg.distributions.incomplete import beta_quantile
from bayesreg.distributions.mixture import Mixture

SEEDED = settings(max_examples=25, deadline=None, derandomize=True)


@SEEDED
@given(st.integers(0, 10_000))
def test_many_beta_quantiles_invert_the_function(seed):
    rng = np.random.default_rng(seed)
    (a, b), q = 10 ** rng.uniform(-0.3, 7.2, (2, 500)), special.ndtr(rng.uniform(-9, 4.5, 500))
    a[:20] = 1000
    with np.errstate(all="ignore"):
        x = beta_quantile(a, b, q)
    slack = np.maximum(1e-7 * np.minimum(x, np.sqrt(families.Beta(a, b).moments()[1])), 1e-12 * x)
    assert (special.betainc(a, b, x - slack) <= q).all()
    assert (special.betainc(a, b, np.minimum(x + slack, 1)) >= q).all()


@SEEDED
@given(st.floats(-3, 12), st.integers(0, 50_000), st.integers(1, 50_000))
def test_counts_at_many_points(log_shape, events, rest):
    a, b = np.full(200, 10**log_shape), np.full(200, 10**log_shape * rest / (events + 1))
    k, n = np.array([[events], [0.0]]), np.array([[events + rest], [0.0]])
    with mpmath.workdps(50):
        first, second, size = mpmath.mpf(a[0]), mpmath.mpf(b[0]), events + rest
        chance = mpmath.binomial(size, events) * mpmath.beta(first + events, second + rest)
        odds = (size / (size + second)) ** events * (second / (size + second)) ** first
        expected = [chance / mpmath.beta(first, second), mpmath.binomial(first + events - 1, events) * odds]
        expected = [float(mpmath.log(value)) for value in expected]
    for family, value in zip((counts.BetaBinomial, counts.NegativeBinomial), expected, strict=True):
        with np.errstate(all="ignore"):
            found = family(n, a, b).log_pmf(k)
        assert found[:, 7].tolist() == pytest.approx([value, 0], abs=2e-9, rel=1e-12)


@SEEDED
@given(st.integers(0, 10_000), st.floats(-1, 10), st.booleans())
def test_the_far_tails_of_mixtures(seed, log_shape, is_beta):
    rng, tails = np.random.default_rng(seed), np.array([1e-5, 1e-8, 2.0**-40])
    a = np.exp(log_shape + rng.normal(0, 2 / np.sqrt(1 + np.exp(log_shape)), (1, 5)))
    b, weights = np.full((1, 5), (a.mean() + 5) * np.exp(rng.uniform(0, 6))), rng.dirichlet(np.ones(5))
    mixture = Mixture(weights, (families.Beta if is_beta else families.Gamma)(a, b).__getitem__, np.arange(1))
    with np.errstate(all="ignore"):
        low, high = mixture.quantile(np.r_[tails, 1 - tails][None]).reshape(2, -1, 1)
    if is_beta:
        below, above = special.betainc(a, b, low), special.betaincc(a, b, high)
    else:
        below, above = special.gammainc(a, b * low), special.gammaincc(a, b * high)
    assert below @ weights == pytest.approx(tails, rel=2e-4, abs=0)
    assert above @ weights == pytest.approx(tails, rel=2e-4, abs=0)
