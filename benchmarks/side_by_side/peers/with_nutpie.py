"""Hierarchies by nutpie, under bayesreg's default priors. Conjugate groups are integrated out."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from arviz_stats import ess

from benchmarks.measuring import timed
from benchmarks.side_by_side.jobs import Answer, Work, summarise
from benchmarks.side_by_side.peers.mcmc import (
    CHAINS,
    EFFECTIVE_DRAWS,
    WARM_UP,
    Run,
    charge,
    conditional_groups,
)


def sampler(
    model: pm.Model,
    names: list[str],
    tabulate: Callable[[np.ndarray], dict[str, pd.DataFrame]],
    effects: Sequence[str] = (),
    draws: int = EFFECTIVE_DRAWS,
) -> Work:
    """Sample the parameters ``names`` and any ``effects``. The first run makes so many ``draws``."""
    every = [*names, *effects]
    compiled, length = nutpie.compile_pymc_model(model, var_names=every), draws // CHAINS

    def sample(tune: int, draws: int):
        return nutpie.sample(
            compiled, tune=tune, draws=draws, chains=CHAINS, cores=CHAINS, seed=1, progress_bar=False
        )

    def work() -> Answer:
        nonlocal length
        seconds, trace = timed(lambda: sample(WARM_UP, length))
        draws = np.vstack([trace.posterior[name].to_numpy().reshape(CHAINS * length, -1).T for name in every])
        sizes = ess(trace, var_names=every)
        effective, of_effects = (min(float(sizes[name].min()) for name in some) for some in (names, every))
        # One call does both phases, so its time is divided as the gradients were.
        steps = np.array(
            [int(trace[phase]["n_steps"].sum()) for phase in ("warmup_sample_stats", "sample_stats")]
        )
        # A further run draws about as many as are charged for, so that little is left to scale.
        length = math.ceil(length * EFFECTIVE_DRAWS / effective)
        return charge(Run(draws, effective, *(seconds * steps / steps.sum()), of_effects), tabulate)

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

    return sampler(model, ["mean", "rho"], _with_groups(len(data), draw))


def _spread(y: np.ndarray, variance: np.ndarray) -> float:
    """Return the weighted spread that scales `HierNormal`'s default prior on tau."""
    total = np.sort(variance)[1]
    for _ in range(2):
        weights = (variance + total) ** -2 / np.sum((variance + total) ** -2)
        scatter = weights @ (y - weights @ y) ** 2 + (weights - weights**2) @ variance
        total = scatter / (1 - weights @ weights)
    return math.sqrt(total)


def normal(data: pd.DataFrame) -> Work:
    y, variance = data["effect"].to_numpy(float), data["se"].to_numpy(float) ** 2
    with pm.Model() as model:
        tau = pm.HalfStudentT("tau", nu=4, sigma=4 * _spread(y, variance))
        pm.Normal("y", pm.Flat("mu"), pm.math.sqrt(tau**2 + variance), observed=y)

    def draw(rng, rows, mu, tau):
        trust = tau**2 / (tau**2 + variance[rows])
        return (
            mu + trust * (y[rows] - mu) + np.sqrt(trust * variance[rows]) * rng.standard_normal(trust.shape)
        )

    return sampler(model, ["mu", "tau"], _with_groups(len(data), draw))


def _with_groups(
    groups: int, draw: Callable[..., np.ndarray]
) -> Callable[[np.ndarray], dict[str, pd.DataFrame]]:
    return lambda draws: {"params": summarise(draws), "groups": conditional_groups(draws, groups, draw)}
