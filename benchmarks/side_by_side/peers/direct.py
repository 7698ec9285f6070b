"""The peers that do not sample a chain: optimisers, closed forms and direct draws."""

import numpy as np
import pandas as pd
from scipy import optimize, special

from benchmarks.side_by_side.jobs import LEVELS, PRIOR_SD, Answer, Work, predictors, table


def laplace(data: pd.DataFrame) -> Work:
    from glum import GeneralizedLinearRegressor

    def work() -> Answer:
        x, y = data[predictors(data)].to_numpy(), data["y"].to_numpy(float)
        model = GeneralizedLinearRegressor(family="binomial", alpha=1 / (len(y) * PRIOR_SD**2), l1_ratio=0)
        model.fit(x, y)
        mode = np.r_[model.intercept_, model.coef_]
        sd = model.std_errors(x, y, dispersion=1, robust=False, expected_information=True)
        return Answer({"params": table(mode, sd, *(mode + special.ndtri(LEVELS)[:, None] * sd))})

    return work


def beta_binomial_maximum(data: pd.DataFrame) -> Work:
    def work() -> Answer:
        y, n = data["y"].to_numpy(float), data["n"].to_numpy(float)

        def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
            a, b = np.exp(logs)
            shared = special.digamma(a + b) - special.digamma(a + b + n).mean()
            slopes = [
                special.digamma(c + k).mean() - special.digamma(c) + shared for c, k in ((a, y), (b, n - y))
            ]
            return special.betaln(a, b) - special.betaln(a + y, b + n - y).mean(), -np.exp(logs) * slopes

        a, b = np.exp(optimize.minimize(loss, np.zeros(2), jac=True, method="L-BFGS-B").x)
        return Answer({"params": table(np.array([a / (a + b), 1 / (a + b + 1)]))})

    return work


def fixed_rates(data: pd.DataFrame, shape: float, rate: float) -> Work:
    from conjugate.distributions import Gamma
    from conjugate.models import poisson_gamma

    def work() -> Answer:
        prior = Gamma(shape, rate)
        found = poisson_gamma(x_total=data["y"].to_numpy(), n=data["exposure"].to_numpy(), prior=prior).dist
        return Answer({"groups": table(found.mean(), found.std(), *map(found.ppf, LEVELS))})

    return work


def fixed_proportions(data: pd.DataFrame, a: float, b: float) -> Work:
    def work() -> Answer:
        y, n = data["y"].to_numpy(), data["n"].to_numpy()
        mean = (a + y) / (a + b + n)
        sd = np.sqrt(mean * (1 - mean) / (a + b + n + 1))
        return Answer({"groups": table(mean, sd, *special.betaincinv(a + y, b + n - y, LEVELS[:, None]))})

    return work


def dirichlet(data: pd.DataFrame, size: int) -> Work:
    def work() -> Answer:
        draws = np.random.default_rng(2).dirichlet(1 + data.to_numpy().sum(axis=0), size)
        return Answer(draws=draws, effective_draws=size)

    return work
