import warnings

import pytest


@pytest.fixture
def exact_rows(_no_stray_warnings):
    """The test gives some rows a standard error of 0 on purpose."""
    warnings.filterwarnings("ignore", ".*taken as exact")


@pytest.fixture
def no_spread(_no_stray_warnings):
    """The test's effects are all alike on purpose."""
    warnings.filterwarnings("ignore", ".*single point")
