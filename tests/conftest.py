import warnings

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

pytest.register_assert_rewrite("tests.support")

# Seeded and quick. The first call of a kernel compiles it, so there are no deadlines.
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _no_stray_warnings():
    """A test that expects one of these says so with pytest.warns."""
    import bayesreg as br

    with warnings.catch_warnings():
        for category in (RuntimeWarning, br.AccuracyWarning, br.DataWarning):
            warnings.simplefilter("error", category)
        yield


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    """The workers take every core, so more threads would only wait for each other."""
    import scipy.linalg  # noqa: F401  # its BLAS must be loaded to be limited

    with threadpool_limits(1):
        yield
