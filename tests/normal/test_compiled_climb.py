"""The compiled pass up the levels, against the dense normal distribution of all the rows."""

from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from bayesreg.normal.hierarchy.sums import Sums
from bayesreg.normal.hierarchy.tree import Tree
from bayesreg_kernels.threads import numerical


@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([1e-60, 1.0, 1e60]))
@numerical
def test_the_likelihood_and_the_means_of_groups(seed, depth, unit):
    rng, sizes = np.random.default_rng(seed), [14, 7, 3, 2][:depth]
    parents = [rng.integers(0, above, below) for below, above in pairwise(sizes)]
    codes = [rng.integers(0, 14, 30)]
    for parent in parents:
        codes.append(parent[codes[-1]])
    design = np.column_stack([np.ones(30), rng.normal(size=30), rng.normal(size=14)[codes[0]] / unit])
    y, variance = rng.normal(3, 2, 30), rng.lognormal(0, 2, 30)
    tree = Tree(Sums.of_rows(design, y * unit, None, variance).pooled(codes[0], 14), parents, sizes, True)
    sigma, taus, b = rng.lognormal(size=5), rng.lognormal(0, 2, (5, depth)), rng.normal(size=3) * [1, 1, unit]
    factor, constant = tree.factor(sigma * unit, taus * unit)
    found = constant - np.sum((factor @ np.append(-b * unit, 1)) ** 2, axis=1) / 2 + 30 * np.log(unit)
    for node in range(5):
        parts = [tau**2 * (code[:, None] == code) for tau, code in zip(taus[node], codes, strict=True)]
        noise = np.diag(sigma[node] ** 2 * variance)
        assert_allclose(
            found[node], stats.multivariate_normal.logpdf(y, design @ b, noise + sum(parts)), 1e-7
        )
        if parents:
            rows = codes[-1] == tree.informed[-1][0]
            weights = np.linalg.inv((noise + sum(parts[:-1]))[np.ix_(rows, rows)]).sum(axis=0)
            means, spread = tree.group_means(depth - 1, np.array([0]), sigma * unit, taus * unit)
            assert_allclose(means[node, -1, 0] / unit, weights @ y[rows] / weights.sum(), atol=1e-7)
            assert_allclose(spread[node, 0] / unit**2, 1 / weights.sum(), 1e-7)
