"""The coverage study, and proof that it sees a poor prior. ``coverage.py`` prints it as a table."""

import pytest

import bayesreg as br
from tests.studies.coverage import SETTINGS, cover, main
from tests.studies.coverage_conjugate import covered


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS)
def test_default_intervals_cover(name):
    study = cover(name, SETTINGS[name], 100)
    assert study.passed, (study.coverage, study.troubles)


def test_a_uniform_prior_is_seen_to_miss_a_rare_risk():
    def uniform(rng):
        model = br.HierBetaBinomial("y", trials="n", pooling="complete", prior=br.priors.Beta(a=1, b=1))
        return covered(model.fit({"y": [rng.binomial(1_000, 2e-5)], "n": [1_000]}), 2e-5)

    study = cover("uniform", uniform, 20)
    assert (study.coverage, study.passed, study.troubles) == (0, False, [])


def test_an_error_covers_nothing():
    study = cover("broken", lambda rng: br.PoissonGamma("y").fit({"y": [-1]}), 3)
    assert (study.coverage, len(study.troubles)) == (0, 3)


def test_the_table_has_a_row_for_each_chosen_setting(capsys):
    assert main(["--only", "PoissonGamma: one rate", "--replicates", "30"]) == 0
    assert capsys.readouterr().out.count("| PoissonGamma: one rate") == 2
