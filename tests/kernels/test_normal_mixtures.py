"""Quantiles of normal mixtures, against SciPy's distribution function."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from bayesreg.distributions.families import Normal
from bayesreg.distributions.mixture import Mixture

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


def test_far_tails_gaps_and_ends():
    mean, sd = np.array([[-40.0, 40, 0], [3, 3, 3]]), np.array([[1, 1e-6, 1e9], [0, 0, 0]])
    weights, levels = (
        np.array([0.5, 0.5 - 1e-8, 1e-8]),
        np.array([[0, 1e-100, 1e-8, 0.49, 0.51, 1 - 1e-9, 1]]),
    )
    with np.errstate(all="ignore"):
        found, exact = Mixture(weights, Normal(mean, sd).__getitem__, np.arange(2)).quantile(levels)
    z = (found[:, None] - mean[0]) / sd[0]
    assert special.ndtr(z) @ weights == pytest.approx(levels[0], rel=1e-4, abs=0)
    assert special.ndtr(-z) @ weights == pytest.approx(1 - levels[0], rel=1e-4, abs=0)
    assert (exact == 3).all()
