"""Quantiles of normal mixtures, against SciPy's distribution function."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from bayesreg.distributions.families import Normal
from bayesreg.distributions.mixture import Mixture
from bayesreg_kernels.normal_mixtures import normal_mixture_quantiles

LEVELS = np.array([[1e-9, 1e-5, 0.025, 0.3, 0.5, 0.975, 0.9999]])


@given(
    st.integers(0, 10_000),
    st.integers(2, 40),
    st.sampled_from([1e-3, 0.3, 2]),
    st.sampled_from([1e-60, 1, 1e60]),
)
def test_quantiles_invert_the_distribution_function(seed, count, variety, unit):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.full(count, 0.5))
    mean, sd = unit * rng.normal(5, variety, (150, count)), unit * rng.lognormal(0, variety, (150, count))
    with np.errstate(all="ignore"):
        found = Mixture(weights, Normal(mean, sd).__getitem__, np.arange(150)).quantile(LEVELS)
    reached = special.ndtr((found.T[..., None] - mean) / sd) @ weights
    assert (np.abs(reached.T - LEVELS) < 3e-6 * np.minimum(LEVELS, 1 - LEVELS)).all()


def test_the_kernel_settles_on_a_smooth_mixture():
    scores = np.linspace(-4.5, 4.5, 301)
    ones = np.ones((2, len(scores)))
    found = normal_mixture_quantiles(
        np.full(2, 0.5), 0 * ones, ones, special.ndtr(scores), 0.9 * scores, 1e-12
    )
    assert found == pytest.approx(scores, abs=1e-9)
