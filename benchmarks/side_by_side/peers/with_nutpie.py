"""Hierarchies by nutpie, under bayesreg's default priors. Conjugate groups are integrated out."""

import math
from collections.abc import Callable

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from arviz_stats import ess

from benchmarks.measuring import timed
from benchmarks.side_by_side.jobs import PRIOR_SD, Answer, Work, predictors, summarise
from benchmarks.side_by_side.peers.mcmc import (
    CHAINS,
    EFFECTIVE_DRAWS,
    WARM_UP,
    Run,
    charge,
    conditional_groups,
)


def _sampler(
    model: pm.Model, names: list[str], tabulate: Callable[[np.ndarray], dict[str, pd.DataFrame]]
) -> Work:
    compiled, length = nutpie.compile_pymc_model(model, var_names=names), EFFECTIVE_DRAWS // CHAINS

    def sample(tune: int, draws: int):
        return nutpie.sample(
            compiled, tune=tune, draws=draws, chains=CHAINS, cores=CHAINS, seed=1, progress_bar=False
        )

    def work() -> Answer:
        nonlocal length
        seconds, trace = timed(lambda: sample(WARM_UP, length))
        draws = np.vstack([trace.posterior[name].to_numpy().reshape(CHAINS * length, -1).T for name in names])
        effective = min(float(size.min()) for size in ess(trace, var_names=names).data_vars.values())
        # One call does both phases, so its time is divided as the gradients were.
        steps = np.array(
            [int(trace[phase]["n_steps"].sum()) for phase in ("warmup_sample_stats", "sample_stats")]
        )
        # A further run draws about as many as are charged for, so that little is left to scale.
        length = math.ceil(length * EFFECTIVE_DRAWS / effective)
        return charge(Run(draws, effective, *(seconds * steps / steps.sum())), tabulate)

    sample(2, 2)  # the first call imports and compiles
    return work


def beta_binomial(data: pd.DataFrame) -> Work:
    y, n = data["y"].to_numpy(), data["n"].to_numpy()
    with pm.Model() as model:
        mean, spread = pm.Beta("mean", 0.5, 0.5), pm.HalfNormal("spread", 1)
        size = 1 / (spread**2 * mean * (1 - mean))
        pm.Deterministic("rho", 1 / (size + 1))
        pm.BetaBinomial("y", n=n, alpha=mean * size, beta=(1 - mean) * size, observed=y)

    def draw(rng, rows, mean, rho):
        size = 1 / rho - 1
        return rng.beta(mean * size + y[rows], (1 - mean) * size + (n[rows] - y[rows]))

    return _sampler(model, ["mean", "rho"], _with_groups(len(data), draw))


def normal(data: pd.DataFrame) -> Work:
    y, variance = data["effect"].to_numpy(float), data["se"].to_numpy(float) ** 2
    with pm.Model() as model:
        tau = pm.HalfStudentT("tau", nu=4, sigma=np.sqrt(y.var(ddof=1) + np.median(variance)))
        pm.Normal("y", pm.Flat("mu"), pm.math.sqrt(tau**2 + variance), observed=y)

    def draw(rng, rows, mu, tau):
        trust = tau**2 / (tau**2 + variance[rows])
        return (
            mu + trust * (y[rows] - mu) + np.sqrt(trust * variance[rows]) * rng.standard_normal(trust.shape)
        )

    return _sampler(model, ["mu", "tau"], _with_groups(len(data), draw))


def _with_groups(
    groups: int, draw: Callable[..., np.ndarray]
) -> Callable[[np.ndarray], dict[str, pd.DataFrame]]:
    return lambda draws: {"params": summarise(draws), "groups": conditional_groups(draws, groups, draw)}


def random_intercepts(data: pd.DataFrame) -> Work:
    """Keep Bambi's non-centred intercepts: on these data they give more effective draws than centred ones."""
    import bambi

    terms, weak = predictors(data), bambi.Prior("Normal", mu=0, sigma=PRIOR_SD)
    intercepts = bambi.Prior("Normal", mu=0, sigma=bambi.Prior("HalfNormal", sigma=1))
    priors = dict.fromkeys(["Intercept", *terms], weak) | {"1|g": intercepts}
    formula = f"y ~ {' + '.join(terms)} + (1|g)"
    model = bambi.Model(formula, data, "bernoulli", priors, center_predictors=False)
    model.build()
    names = ["Intercept", *terms, "1|g_sigma"]

    def tabulate(draws: np.ndarray) -> dict[str, pd.DataFrame]:
        return {"params": summarise(draws[: len(names)]), "groups": summarise(draws[len(names) :])}

    return _sampler(model.backend.model, [*names, "1|g"], tabulate)
