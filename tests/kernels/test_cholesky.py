"""The sparse factorisation, in bands and supernodes, against NumPy's dense one."""

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from bayesreg.regression.solvers.sparse.pattern import factor_pattern
from bayesreg_kernels.cholesky import BAND, factorise
from bayesreg_kernels.lanes import LANES, aligned, put


@numba.njit
def factorised(pattern, factor, work):
    put(work, 0, factorise(pattern, factor, work))


@settings(deadline=None)
@given(st.integers(1, 60), st.sampled_from([0.0, 0.03, 0.1, 1.0]), st.integers(0, 6), st.integers(0, 10**6))
def test_any_pattern(size, density, dense_rows, seed):
    rng = np.random.default_rng(seed)
    held = np.tril((rng.random((size, size)) < density) | (np.arange(size)[:, None] >= size - dense_rows), -1)
    lower = rng.normal(size=(LANES, size, size)) * held
    matrices = lower + lower.mT + (1 + np.abs(lower + lower.mT).sum(axis=1, keepdims=True)) * np.eye(size)
    pattern, *_ = factor_pattern(sparse.csc_array((1, size)), np.nonzero(held), np.zeros(size, int), [])
    rows, columns = pattern.rows, np.arange(size).repeat(np.diff(pattern.column_starts))
    factor, work = aligned(len(rows) + size), aligned(BAND * size)
    factor[:] = np.hstack([matrices[:, rows, columns], matrices.diagonal(0, 1, 2)]).T
    factorised(pattern, factor, work)
    expected = np.linalg.cholesky(matrices)
    diagonal = expected.diagonal(0, 1, 2)
    assert pytest.approx(np.hstack([expected[:, rows, columns], 1 / diagonal]), abs=1e-12) == factor.T
    assert work[0] == pytest.approx(np.log(diagonal).sum(axis=1), abs=1e-11)
