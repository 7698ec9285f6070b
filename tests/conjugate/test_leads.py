"""Leads and ratios of shares in many groups at once, and many small counts, against SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesreg as br
from bayesreg.distributions.counts import BetaBinomial

COUNTS = pd.DataFrame(
    [[0, 0, 0], [0, 0, 40], [40, 0, 0], [0, 7, 1], [3, 3, 3], [900, 2, 400], [5e5, 4e5, 0]], columns=[*"abc"]
)
A, B, REST = (COUNTS + 0.5).to_numpy().T
RESULTS = br.DirichletMultinomial([*"abc"], pooling="none", prior=br.priors.Dirichlet([0.5] * 3)).fit(COUNTS)


def lead_cdf(x, a, b, rest):
    """Average over the quantiles of the third share."""

    def given(level):
        return stats.beta.cdf((1 + x / (1 - stats.beta.ppf(level, rest, a + b))) / 2, a, b)

    return integrate.quad(given, 0, 1, points=[stats.beta.cdf(1 - abs(x), rest, a + b)], epsabs=1e-7)[0]


@pytest.mark.parametrize("level", [0.025, 0.6])
def test_each_groups_lead_has_its_own_quantiles(level):
    leads = RESULTS.contrast("a", "b")
    x = leads.quantile(level)
    assert [lead_cdf(*row) for row in zip(x, A, B, REST, strict=True)] == pytest.approx([level] * 7, abs=2e-5)
    assert leads.sf(x).to_numpy() == pytest.approx(1 - level, abs=1e-6)
    step = 1e-4 * leads.bse
    assert leads.pdf(x).to_numpy() == pytest.approx(
        (leads.cdf(x + step) - leads.cdf(x - step)) / 2 / step, 1e-2
    )
    assert leads.quantile([0, 1]).to_numpy().tolist() == [[-1, 1]] * 7


def test_each_groups_ratio_is_a_beta_prime():
    ratios, expected = RESULTS.contrast("a", "b", kind="ratio"), stats.betaprime(A, B)
    assert ratios.quantile(0.9).to_numpy() == pytest.approx(expected.ppf(0.9))
    assert ratios.params.to_numpy() == pytest.approx(expected.mean())
    assert ratios.bse.to_numpy() == pytest.approx(expected.std())
    for name in ("pdf", "cdf", "sf"):
        for x in (-1, 1.25):
            assert getattr(ratios, name)(x).to_numpy() == pytest.approx(getattr(expected, name)(x))


@pytest.mark.parametrize(("a", "b"), [(2.4, 14.3), (0.2, 0.1), (300, 1)])
def test_many_small_counts_have_their_distribution(a, b):
    trials, ones = np.array([[0.0], [1], [9], [100]]), np.ones((1, 50_001))
    draws = BetaBinomial(trials, a * ones, b * ones).sample(np.random.default_rng(0))
    for (n,), row in zip(trials.astype(int), draws.astype(int), strict=True):
        found = np.cumsum(np.bincount(row, minlength=n + 1)) / len(row)
        assert found == pytest.approx(stats.betabinom.cdf(np.arange(n + 1), n, a, b), abs=0.008)
