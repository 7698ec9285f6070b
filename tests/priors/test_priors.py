import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesreg as br
from bayesreg import priors

PROPER = [
    priors.Gamma(shape=3, rate=5),
    priors.Beta(a=0.5, b=4),
    priors.Normal(mean=-1, sd=2),
    priors.StudentT(df=4, mean=1, scale=3),
    priors.HalfNormal(scale=0.5),
    priors.HalfCauchy(scale=5),
    priors.LogNormal(median=2, log_sd=0.7),
    priors.Uniform(lower=-1, upper=3),
]


@pytest.mark.parametrize("prior", PROPER, ids=str)
def test_densities_agree_with_scipy(prior):
    twin = prior.to_scipy()
    x = twin.ppf([0.01, 0.4, 0.99])
    assert prior.log_density(x) == pytest.approx(twin.logpdf(x))
    assert prior.log_positive_mass() == pytest.approx(twin.logsf(0))
    assert prior.support == twin.support()
    assert prior.widened(3).to_scipy().ppf(0.999) > twin.ppf(0.999)


def test_a_mean_and_an_upper_bound_give_the_larger_shape():
    prior = priors.Gamma.from_mean(0.6, upper=1.44)
    assert prior.shape == pytest.approx(3, abs=0.05)
    assert (prior.to_scipy().mean(), prior.to_scipy().cdf(1.44)) == pytest.approx((0.6, 0.975))
    beta = priors.Beta.from_mean(0.1, upper=0.3, prob=0.9).to_scipy()
    assert (beta.mean(), beta.cdf(0.3)) == pytest.approx((0.1, 0.9))
    with pytest.raises(ValueError, match="No gamma"):
        priors.Gamma.from_mean(0.6, upper=100)


@given(
    lower=st.floats(1e-6, 0.9),
    share=st.floats(1e-3, 0.99),
    prob=st.floats(0.5, 0.999),
    family=st.sampled_from([priors.Gamma, priors.Beta]),
)
def test_an_interval_is_reproduced(lower, share, prob, family):
    upper = lower + share * (1 - lower)
    assert family.from_interval(lower, upper, prob).to_scipy().interval(prob) == pytest.approx(
        (lower, upper), rel=1e-6
    )


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: priors.Gamma(3, 5), TypeError, "positional"),
        (lambda: priors.Gamma(shape=3, rates=5), TypeError, "Did you mean 'rate'"),
        (lambda: priors.Normal(mean=0, sd=0), ValueError, "positive"),
        (lambda: priors.Beta(a=np.nan, b=1), ValueError, "finite"),
        (lambda: priors.Uniform(lower=1, upper=1), ValueError, "below"),
        (lambda: priors.Dirichlet([1, -1]), ValueError, "positive"),
        (
            lambda: priors.Dirichlet({"yes": 1, "noo": 1}).concentration(["yes", "no"]),
            ValueError,
            "Did you mean 'no'",
        ),
        (lambda: priors.Discrete(a=[1, 2], b=[1], weights=[1, 2]), ValueError, "2 by 1"),
        (lambda: priors.Discrete(a=range(1, 2000), b=range(1, 2000)), ValueError, "limit"),
        (lambda: priors.Flat().to_scipy(), br.ImproperError, "not a distribution"),
    ],
)
def test_impossible_priors_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()
