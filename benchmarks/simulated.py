"""The simulated tables that every benchmark uses."""

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit


def logit(size: int, rng: Generator, predictors: int, groups: int = 0) -> pd.DataFrame:
    """Return a binary ``y``, predictors ``x0, x1, ...`` with AR(1) correlation 0.3, and any groups ``g``."""
    x = rng.standard_normal((predictors, size))
    for j in range(1, predictors):
        x[j] = 0.3 * x[j - 1] + np.sqrt(1 - 0.3**2) * x[j]
    table = pd.DataFrame(x.T).add_prefix("x")
    log_odds = rng.normal(0, 0.5) + rng.normal(0, 0.5, predictors) @ x
    if groups:
        table["g"] = rng.permutation(size) % groups
        log_odds += rng.normal(0, 0.5, groups)[table["g"]]
    return table.assign(y=rng.binomial(1, expit(log_odds)))


def proportions(size: int, rng: Generator, most_trials: int = 52) -> pd.DataFrame:
    """Return ``y`` successes in ``n`` trials, at rates from Beta(2.4, 14.3)."""
    trials = rng.integers(10, most_trials, size, endpoint=True)
    return pd.DataFrame({"y": rng.binomial(trials, rng.beta(2.4, 14.3, size)), "n": trials})


def rates(size: int, rng: Generator) -> pd.DataFrame:
    """Return ``y`` events in an ``exposure``, at rates from Gamma(3, 5)."""
    exposure = rng.uniform(1, 100, size)
    return pd.DataFrame({"y": rng.poisson(exposure * rng.gamma(3, 1 / 5, size)), "exposure": exposure})


def estimates(size: int, rng: Generator) -> pd.DataFrame:
    """Return each ``effect`` and its ``se``, where the true effects have sd 6."""
    se = rng.uniform(9, 18, size)
    return pd.DataFrame({"effect": rng.normal(rng.normal(8, 6, size), se), "se": se})


def sparse_estimates(size: int, rng: Generator) -> pd.DataFrame:
    """Return each ``effect`` and its ``se``, where 80% of true effects are 0 and the rest have sd 1 or 3."""
    se, sd = rng.uniform(0.5, 1.5, size), rng.choice([0, 1, 3], size, p=[0.8, 0.1, 0.1])
    return pd.DataFrame({"effect": rng.normal(rng.normal(0, sd), se), "se": se})


def uneven_groups(size: int, rng: Generator) -> pd.DataFrame:
    """Return a row for each text-labelled ``unit``, with heavy-tailed sizes and rare events."""
    trials = np.ceil(rng.lognormal(6, 2, size)).astype(np.int64)
    se, x = rng.lognormal(0, 0.7, size), rng.standard_normal(size)
    votes = rng.multinomial(trials, rng.dirichlet([20, 15, 4, 0.5], size))
    return pd.DataFrame(
        {
            "unit": _labels("unit", rng.permutation(size)),
            "kind": _labels("kind", rng.permutation(size) % 4),
            "x": x,
            "trials": trials,
            "exposure": trials * rng.uniform(0.5, 1.5, size),
            "events": rng.binomial(trials, rng.beta(2, 600, size)),
            "effect": rng.normal(0.3 * x + rng.standard_t(3, size) * (rng.random(size) < 0.5), se),
            "se": se,
            **dict(zip("abcd", votes.T, strict=True)),
        }
    )


def records(size: int, rng: Generator, groups: int | None = None) -> pd.DataFrame:
    """Return raw rows in text-labelled units of heavy-tailed size (20 rows on average), nested in regions."""
    groups = groups or max(size // 20, 2)
    popularity = rng.lognormal(0, 1.2, groups)
    unit, kind = rng.choice(groups, size, p=popularity / popularity.sum()), rng.permutation(size) % 4
    regions = max(groups // 10, 3)
    x, z = rng.standard_normal((2, size))
    level = rng.normal(0, 0.5, groups)[unit] + rng.normal(0, 0.3, regions)[unit % regions]
    level += 0.5 * x + 0.2 * kind
    return pd.DataFrame(
        {
            "unit": _labels("unit", unit),
            "region": _labels("region", unit % regions),
            "kind": _labels("kind", kind),
            "x": x,
            "z": z,
            "event": rng.binomial(1, expit(level - 3)),
            "score": rng.normal(level),
            "answer": _labels("answer", np.digitize(rng.normal(level), [0, 1, 3])),
            "weight": rng.lognormal(0, 0.5, size),
        }
    )


def visits(size: int, rng: Generator, groups: int) -> pd.DataFrame:
    """Return one part of a long log of rows in groups ``g``. A group's true level is the same in all."""
    truth, g = np.random.default_rng(groups), rng.integers(groups, size=size)
    level, trials = truth.normal(0, 0.5, groups)[g], rng.integers(1, 20, size)
    events = rng.binomial(trials, expit(level - 2))
    x, se = rng.standard_normal(size), rng.uniform(0.5, 1.5, size)
    columns = {"g": g, "events": events, "others": trials - events, "trials": trials}
    return pd.DataFrame(columns | {"x": x, "score": rng.normal(level, se), "se": se})


def _labels(name: str, codes: np.ndarray) -> np.ndarray:
    return np.array([f"{name} {code}" for code in range(codes.max() + 1)], dtype=object)[codes]
