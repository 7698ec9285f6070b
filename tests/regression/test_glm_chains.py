"""Models without terms that importance sampling leaves to the chains."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesreg as br
from bayesreg import priors


@pytest.mark.slow
@pytest.mark.parametrize("sd", [100, 300])
def test_levels_without_events_under_a_very_wide_prior(sd):
    """Each posterior is half the prior, against a steep wall, and is an integral in one dimension."""
    data = pd.DataFrame({"level": [*"abcdefghijklmnop"], "y": np.arange(16) % 2 * 4, "n": 10})
    model = br.BayesGLM(
        "y ~ 0 + level", family="binomial", link="probit", trials="n", prior=priors.Normal(sd=sd)
    )
    results, x = model.fit(data), np.linspace(-7 * sd, 10, 50_001)
    density = stats.binom.pmf(data[["y"]], 10, stats.norm.cdf(x).clip(1e-200)) * stats.norm.pdf(x, 0, sd)
    total, first, second = (integrate.trapezoid(density * x**k, x) for k in range(3))
    spread = np.sqrt(second / total - (first / total) ** 2)
    assert (results.diagnostics.method, results.diagnostics.shortfall) == ("HMC", None)
    assert (np.abs(results.params - first / total) < 0.06 * spread).all()
    assert results.bse.to_numpy() == pytest.approx(spread, rel=0.06)
    assert results.log_evidence == pytest.approx(np.log(total).sum(), abs=0.06)


@pytest.mark.slow
def test_a_gamma_regression_that_can_fit_every_row():
    """The joint density rises for ever as cv falls to 0, but the posterior is proper."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, 6))
    data = pd.DataFrame(x, columns=[*"abcdef"]).assign(y=rng.gamma(3, 1 / 3, 4))
    model = br.BayesGLM(
        "y ~ 0 + a + b + c + d + e + f",
        family="gamma",
        prior=priors.Normal(sd=0.3),
        cv=priors.HalfNormal(scale=1),
    )
    results = model.fit(data)
    # Draw cv and the errors from the model, and weigh the linear predictors that they imply by their prior.
    cv = abs(rng.normal(size=200_000))
    eta = np.log(data[["y"]].to_numpy() / rng.gamma(cv**-2, cv**2, (4, len(cv))).clip(1e-30))
    weights = stats.multivariate_normal(cov=0.3**2 * x @ x.T).pdf(eta.T) / data["y"].prod()
    expected = np.vstack([np.linalg.pinv(x) @ eta, cv]) @ weights / weights.sum()
    assert (abs(results.params - expected) < 0.07 * results.bse).all()
    assert results.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.06)
    with pytest.raises(br.ImproperError, match="can fit every row"):
        model.fit(data, method="laplace")


def test_many_coefficients_with_heavy_tails():
    """Without rows, each is its prior."""
    formula = "y ~ " + " + ".join(f"x{i}" for i in range(30))
    results = br.BayesLogit(formula, prior=priors.StudentT(df=3, scale=1)).prior_only()
    assert (results.diagnostics.method, results.diagnostics.shortfall) == ("HMC", None)
    assert stats.t.cdf(results.conf_int(), 3) == pytest.approx(np.tile([0.025, 0.975], (31, 1)), abs=0.008)


@pytest.mark.parametrize("family", ["gamma", "normal"])
def test_repeated_rows_that_are_fitted_exactly_are_refused(family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(4, 6)), columns=[*"abcdef"]).assign(y=rng.gamma(3, 1 / 3, 4))
    model = br.BayesGLM("y ~ a + b + c + d + e + f", family=family, prior=priors.StudentT(df=5, scale=1))
    with pytest.raises(br.ImproperError, match="fits every row exactly"):
        model.fit(pd.concat([data, data]))


def test_an_exact_fit_needs_a_proper_prior_on_sigma():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 7)), columns=[*"abcdefy"])
    formula, prior = "y ~ a + b + c + d + e + f", priors.StudentT(df=5, scale=1)
    with pytest.raises(br.ImproperError, match="fits every row exactly"):
        br.BayesGLM(formula, prior=prior).fit(data)
    results = br.BayesGLM(formula, prior=prior, sigma=priors.HalfNormal(scale=1)).fit(data)
    assert results.diagnostics.shortfall is None
