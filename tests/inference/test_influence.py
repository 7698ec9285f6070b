import numpy as np
import pytest

from bayesreg.inference.influence import influence_notes

X = np.linspace(-12, 12, 2001)


@pytest.mark.parametrize(
    ("mean", "sd", "words"),
    [(0.1, 1.1, None), (0.8, 1, "the estimate by up to 0.8 sd"), (0, 1.5, "the interval by up to 1.0 sd")],
)
def test_a_prior_that_moves_a_standard_normal(mean, sd, words):
    weights = np.exp(-(X**2) / 2)
    notes = influence_notes(["b"], X[:, None], weights / weights.sum(), (X**2 - ((X - mean) / sd) ** 2) / 2)
    assert ["pulls against the data for b" in note and words in note for note in notes] == [True] * bool(
        words
    )
