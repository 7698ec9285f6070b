"""A slice of the calibration study, and proof that it sees errors. ``calibration.py`` runs it whole."""

import warnings

import numpy as np
import pytest

from bayesreg.conjugate.gamma_poisson import GammaPoisson
from tests.studies import calibration_cases as cases
from tests.studies import calibration_glm
from tests.studies.calibration import calibrate

SLOW_ROUTES = {"quadrature", "importance sampling", "HMC", "sparse HMC"}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=[pytest.mark.slow] * (route in SLOW_ROUTES))
        for case, route in cases.CASES.items()
    ],
    ids=lambda case: case.__name__,
)
def test_ranks_are_uniform(case):
    replicates = 25 if cases.CASES[case] in SLOW_ROUTES else 80
    study = calibrate(case, replicates)
    assert not study.troubles
    assert study.routes[cases.CASES[case]] > 0.8 * replicates
    assert study.calibrated


@pytest.mark.slow
@pytest.mark.parametrize("case", calibration_glm.CASES, ids=lambda case: case.__name__)
def test_a_regressions_ranks_are_uniform(case):
    replicates = 200
    study = calibrate(case, replicates)
    assert not study.troubles
    assert study.routes[calibration_glm.CASES[case]] > 0.8 * replicates
    assert study.calibrated


def test_a_slip_in_the_algebra_is_detected(monkeypatch):
    monkeypatch.setattr(GammaPoisson, "split", lambda self, alpha: (alpha[:1] + 1, alpha[1:]))
    assert not calibrate(cases.rates_fixed, 80).calibrated


class Overconfident(cases.Replicate):
    def fit(self, model, data):
        """Count every row twice."""
        return super().fit(model, data.iloc[np.tile(range(len(data)), 2)])


class Blind(cases.Replicate):
    def fit(self, model, data):
        """Return the prior, under which parameters' ranks are as uniform as under the posterior."""
        return super().fit(model, data.assign(y=0, n=0))


@pytest.mark.parametrize(
    ("case", "replicate"), [(cases.normal_known_sds, Overconfident), (cases.proportions_fixed, Blind)]
)
def test_a_wrong_fit_is_detected(case, replicate):
    study = calibrate(case, 80, replicate=replicate)
    assert not study.troubles
    assert not study.calibrated


def test_warnings_and_errors_are_counted():
    def case(run):
        warnings.warn("doubtful", stacklevel=1)
        yield "x", run.rng.random()
        raise ValueError("broken")

    study = calibrate(case, 3)
    assert (len(study.troubles), len(study.ranks["x"])) == (6, 3)
