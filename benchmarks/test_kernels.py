"""Benchmarks of the compiled loops, each on inputs that keep it busy for about a millisecond.

Those that take a family's formula or a sparse pattern are timed by `test_mixed_models`.
"""

import pkgutil

import numpy as np
import pytest

rng = np.random.default_rng(0)
ROWS, POINTS, NODES = 2_000, 128, 9

columns, points = rng.standard_normal((20, ROWS)), rng.normal(0, 0.3, (POINTS, 20))
ones = np.ones(ROWS)
tiles, scores = rng.standard_normal((9, 20, 224), np.float32), points.astype(np.float32)

log_odds = columns.T @ points.T

counts, shapes = np.arange(1.0, ROWS + 1), rng.uniform(1, 30, POINTS)
weights, levels = np.full(NODES, 1 / NODES), np.tile([0.025, 0.5, 0.975], (ROWS, 1))
a, b = (
    rng.uniform(2, 3, NODES) + rng.poisson(5, (ROWS, 1)),
    rng.uniform(12, 16, NODES) + rng.poisson(25, (ROWS, 1)),
)
centres, precisions = rng.normal(0, 0.2, (NODES, ROWS)), rng.uniform(0.8, 1.2, (NODES, ROWS))

prior = np.array([weights, np.zeros(NODES), np.linspace(0, 4, NODES)])
units = np.array([rng.normal(0, 2, ROWS), rng.uniform(0.5, 1.5, ROWS), 0 * ones, 0 * ones])
atoms = np.tile([weights, np.linspace(-2, 2, NODES), np.zeros(NODES)], (ROWS, 1, 1))
mixtures = np.tile(prior, (ROWS, 1, 1))
uniform, normal = rng.random((ROWS, 50)), rng.standard_normal((ROWS, 50))

#: Each kernel's arguments, by ``module.kernel`` and then any variant.
CASES = {
    "count_mixtures.summed_quantiles": (weights, a, 2 * a, levels),
    "grids.interpolate_rows": (log_odds, np.linspace(0, POINTS - 1, 50), -700.0),
    "grids.jacobi_matrices": (centres, np.full(centres.shape, 1 / ROWS), 9),
    "inversion.beta_binomials": (30 * ones, np.ones(50), np.ones(50), np.full((ROWS, 50), 1 / 31), uniform),
    "logistic_draws.signed_log_likelihoods": (tiles, scores),
    "logistic.chances": (log_odds,),
    "marginal.log_multichoose_sums": (shapes, counts, ones),
    "marginal.log_exposure_sums": (shapes, 2 * shapes, counts, ones, counts),
    "marginal.beta_binomial_tail_ratio": (100 * ones, 1_000 * ones, a[:, 0], b[:, 0]),
    "mixtures.mixture_quantiles-beta": (weights, a, b, True, levels, 1e-5),
    "mixtures.mixture_quantiles-gamma": (weights, a, b, False, levels, 1e-5),
    "nested.pool": (uniform[:, :4, None], *uniform[:2], np.arange(ROWS), np.full(ROWS // 2, 2), False),
    "normal_means.densities": (units[0], units[1] ** 2, np.linspace(-8, 8, 100), np.zeros(100)),
    "normal_means.given_error": (centres, 1 / precisions, -uniform.T[:9], uniform.T[9:18]),
    "normal_means.posterior_mixtures": (prior, units),
    "normal_means.mixture_moments": (mixtures,),
    "normal_means.mixture_tails": (mixtures, 0 * ones),
    "normal_means.point_mass_tails": (atoms,),
    "normal_means.quantiles_on_point_masses": (atoms, np.cumsum(atoms[:, 0], axis=1) - atoms[:, 0], levels),
    "normal_means.mixture_draws": (mixtures, uniform, normal),
    "normal_mixtures.normal_mixture_quantiles": (
        np.full(centres.shape, 1 / NODES),
        centres,
        1 / precisions,
        0.975 * ones[None],
        1.96 * ones[None],
        1e-5,
    ),
    "panels.chebyshev_moments": (20 * uniform.ravel(), normal.reshape(1, -1), 20),
    "pareto.mean_logs": (-uniform[:, :20], np.sort(uniform)),
    "summaries.summaries": (log_odds, np.full(POINTS, 1 / POINTS), levels),
    "sampling.gamma_proposals": (1 + 9 * uniform[::-1].ravel(), normal.ravel(), uniform.ravel()),
}
#: The arrays that a kernel writes to, which it takes by name.
OUTPUTS = {"nested.pool": {"upper": np.zeros((3, 3, 50)), "log_determinant": np.zeros(50)}}


@pytest.mark.parametrize("name", CASES)
def test_kernel(benchmark, name):
    # Looked up here, so that a revision without this kernel can still run the other cases.
    kernel = pkgutil.resolve_name("bayesreg_kernels." + name.partition("-")[0])
    inputs = [np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x for x in CASES[name]]
    found = benchmark(kernel, *inputs, **OUTPUTS.get(name, {}))
    assert np.isfinite(found[0] if isinstance(found, tuple) else found).all()
