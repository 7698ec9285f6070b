"""The quick routes from many draws to a table, against plain sorting and summing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from bayesreg.distributions import counts
from bayesreg.distributions.blockwise import Blockwise
from bayesreg.distributions.draws import Draws
from bayesreg.distributions.mixture import Mixture
from bayesreg.inference.psis import left_out, pareto_smooth
from bayesreg_kernels.pareto import mean_logs
from bayesreg_kernels.threads import numerical

LEVELS = np.array([[0, 1e-9, 0.001, 0.025, 0.3, 0.5, 0.975, 0.9999, 1]])
SHAPES = {
    "normal": lambda z: z,
    "far from zero": lambda z: 1e9 + z,
    "long tail": lambda z: np.exp(4 * z),
    "ratio": lambda z: 1 / z,
    "two modes": lambda z: z + 1e3 * np.sign(z),
    "constant": lambda z: 0 * z + 0.1,
}


def by_sorting(values, weights, levels):
    order = np.argsort(values)
    order = order[weights[order] > 0]
    middles = np.cumsum(weights[order]) - weights[order] / 2
    return np.where(levels < 1, np.interp(levels, middles, values[order]), values[order[-1]])


@settings(derandomize=True, max_examples=80, deadline=None)
@given(
    st.sampled_from(list(SHAPES)),
    st.sampled_from([1, 2, 7, 300, 5000]),
    st.integers(0, 3),
    st.integers(0, 99),
)
def test_quantiles_of_weighted_draws_are_those_of_a_full_sort(shape, size, unevenness, seed):
    rng = np.random.default_rng(seed)
    values = SHAPES[shape](rng.normal(size=(size, 3)))
    weights = np.exp(unevenness * rng.normal(size=size))
    weights[1::5] *= unevenness != 1
    weights /= weights.sum()
    levels = np.hstack([LEVELS.repeat(3, axis=0), rng.random((3, 4))])
    expected = [by_sorting(row, weights, at) for row, at in zip(values.T, levels, strict=True)]
    assert Draws(values, weights).quantile(levels) == pytest.approx(np.array(expected), rel=1e-6, abs=1e-9)


def test_infinite_and_tied_draws_keep_their_places():
    values = np.array([[np.inf, 3, 1, 2, -np.inf], [1, 0, 1, 0, 1]]).T
    found = Draws(values).quantile(np.array([[0, 0.2, 0.5, 0.6, 0.85, 1]]))
    assert found == pytest.approx(np.array([[-np.inf, -np.inf, 2, 2.5, np.inf, np.inf], [0, 0, 1, 1, 1, 1]]))


def test_a_table_of_many_rows_finds_their_values_once():
    rng, seen = np.random.default_rng(0), []
    values, weights = rng.gamma(2, size=(300, 2000)), rng.dirichlet(np.ones(2000))
    table = Blockwise(lambda rows: seen.extend(rows) or values[rows], weights, 1000, np.arange(300))
    table.quantile(LEVELS)
    mean, sd = table.moments()
    assert sorted(seen) == list(range(300))
    assert mean == pytest.approx(values @ weights)
    assert sd**2 == pytest.approx(values**2 @ weights - mean**2)
    assert table.take(np.array([7, 2])).moments()[0] == pytest.approx(mean[[7, 2]])


@pytest.mark.parametrize("name", ["binomial", "poisson", "negative binomial"])
def test_quantiles_of_mixed_counts_are_those_of_scipys_probabilities(name):
    rng = np.random.default_rng(1)
    mean = np.array([0, 1e-4, 0.3, 4, 60, 450, 900])[:, None] * rng.lognormal(0, 0.2, (7, 30))
    weights, shape = rng.dirichlet(np.ones(30)), np.geomspace(0.2, 1e5, 30)
    trials = np.array([3.0, 1, 1, 5, 70, 5000, 1000])[:, None]
    chance = np.minimum(mean / trials, 1)
    family, reference = {
        "binomial": (counts.Binomial(trials, chance), stats.binom(trials, chance)),
        "poisson": (counts.Poisson(mean), stats.poisson(mean)),
        "negative binomial": (
            counts.NegativeBinomial(mean, shape, shape),
            stats.nbinom(shape, shape / (shape + mean)),
        ),
    }[name]
    levels = LEVELS[:, 1:-1]
    found = numerical(Mixture(weights, family.__getitem__, np.arange(7)).quantile)(levels)
    for level, count in zip(levels[0], found.T, strict=True):
        assert (reference.cdf(count[:, None]) @ weights >= level).all()
        assert (reference.cdf(count[:, None] - 1) @ weights < level).all()


def test_a_left_out_probability_is_the_mean_under_the_smoothed_weights():
    log_likelihood = -np.array([[0], [0.01], [0.3], [2], [400]]) * np.random.default_rng(2).chisquare(
        1, (5, 999)
    )
    smoothed, k = pareto_smooth(-log_likelihood)
    expected = special.logsumexp(smoothed + log_likelihood, axis=1) - special.logsumexp(smoothed, axis=1)
    assert np.array(left_out(log_likelihood)) == pytest.approx(np.array([expected, k]))


@pytest.mark.parametrize("least", [-3, -1e17, -1e200])
def test_products_of_factors_give_the_sums_of_their_logarithms(least):
    excess, theta = (
        np.sort(np.random.default_rng(3).random((2, 37))),
        np.tile([least, -0.1, 0.5, 0.999], (2, 1)),
    )
    expected = np.log1p(-theta[:, :, None] * excess[:, None]).mean(axis=2)
    assert mean_logs(theta, excess) == pytest.approx(expected, rel=1e-12)
