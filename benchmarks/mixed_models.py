"""Simulated tables in the shapes of well-known mixed models, and the models that every side fits to them.

A table has the outcome ``y``, any trials or exposure ``n``, covariates ``x0, x1, ...`` and integer labels.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import spatial, special


def _table(
    rng: Generator, covariates: np.ndarray, level: float, **terms: tuple[np.ndarray, float]
) -> pd.DataFrame:
    """Return the covariates, the terms' labels and the linear predictor ``eta``. A term is (labels, tau)."""
    table = pd.DataFrame(np.asarray(covariates, dtype=float).T).add_prefix("x")
    eta = level + table.to_numpy() @ rng.normal(0, 0.4, table.shape[1])
    for name, (labels, tau) in terms.items():
        table[name] = np.unique(labels, return_inverse=True)[1]
        eta += rng.normal(0, tau, table[name].max() + 1)[table[name]]
    return table.assign(eta=eta)


def _levels(labels: np.ndarray) -> np.ndarray:
    """Return the indicators of all levels but the first."""
    return labels == np.unique(labels)[1:, None]


def _uneven(rng: Generator, size: int, count: int) -> np.ndarray:
    """Return labels of groups whose sizes are skewed, none of them empty."""
    shares = special.softmax(rng.normal(0, 0.8, count))
    return np.sort(np.append(np.arange(count), rng.choice(count, size - count, p=shares)))


def _binomial(rng: Generator, table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(y=rng.binomial(table.get("n", 1), special.expit(table.pop("eta"))))


def _counts(rng: Generator, table: pd.DataFrame, cv: float = 0) -> pd.DataFrame:
    frailty = rng.gamma(cv**-2, cv**2, len(table)) if cv else 1
    return table.assign(y=rng.poisson(table.get("n", 1) * np.exp(table.pop("eta")) * frailty))


def _normal(rng: Generator, table: pd.DataFrame, sigma: float) -> pd.DataFrame:
    return table.assign(y=rng.normal(table.pop("eta"), sigma))


def _with_slopes(rng: Generator, table: pd.DataFrame, taus: list[float], corr: float) -> pd.DataFrame:
    effects = taus * rng.multivariate_normal([0, 0], [[1, corr], [corr, 1]], table["g"].max() + 1)[table["g"]]
    return table.assign(eta=table["eta"] + effects[:, 0] + effects[:, 1] * table["x0"])


def herds(size: int, rng: Generator) -> pd.DataFrame:
    period, herd = np.divmod(np.arange(size), 15)
    table = _table(rng, _levels(period), -1.8, g=(herd, 0.65))
    return _binomial(rng, table.assign(n=rng.integers(3, 28, size)))


def growth(size: int, rng: Generator) -> pd.DataFrame:
    subject, day = np.divmod(np.arange(size), 10)
    return _normal(rng, _with_slopes(rng, _table(rng, [day], 2.5, g=(subject, 0)), [0.5, 0.12], 0.1), 0.5)


def sites(size: int, rng: Generator) -> pd.DataFrame:
    site, visit = np.divmod(np.arange(size), 28)
    return _counts(rng, _table(rng, np.vstack([site % 2, _levels(visit % 7)]), -0.3, g=(site, 0.55)), cv=1)


def patients(size: int, rng: Generator) -> pd.DataFrame:
    patient, time = np.arange(size) * 294 // size, np.resize([0, 1, 2, 3, 6, 9, 12], size) / 2
    return _binomial(rng, _table(rng, [time, patient % 2, time * (patient % 2)], -2.5, g=(patient, 4)))


def districts(size: int, rng: Generator) -> pd.DataFrame:
    covariates = np.vstack(
        [rng.random(size) < 0.3, rng.normal(size=size), _levels(rng.integers(4, size=size))]
    )
    table = _table(rng, covariates, -0.5, g=(_uneven(rng, size, 60), 0))
    return _binomial(rng, _with_slopes(rng, table, [0.6, 0.8], -0.8))


def broods(size: int, rng: Generator) -> pd.DataFrame:
    brood, place = _uneven(rng, size, 118), _uneven(rng, 118, 63)
    covariates = np.vstack([rng.normal(size=63)[place[brood]], _levels(brood % 3)])
    terms = {"g": (place[brood], 0.55), "h": (brood, 0.75), "k": (np.arange(size), 0.55)}
    return _counts(rng, _table(rng, covariates, 0.5, **terms))


def items(size: int, rng: Generator) -> pd.DataFrame:
    person, item = np.divmod(np.arange(size), 24)
    covariates = np.vstack([rng.normal(size=size)[person], person % 4 == 0, _levels(item % 3), item % 2])
    return _binomial(rng, _table(rng, covariates, 0, g=(person, 1.35), h=(item, 0.5)))


def poll(size: int, rng: Generator) -> pd.DataFrame:
    """``size`` answers, summed in the cells of five factors. 20,000 fill about 6,000 cells."""
    counts = {"g": 50, "h": 6, "k": 5, "l": 5, "m": 4}
    shares = {name: special.softmax(1.95 * np.linspace(-1, 1, count) ** 3) for name, count in counts.items()}
    answers = pd.DataFrame({name: rng.choice(len(p), size, p=p) for name, p in shares.items()})
    cells = answers.assign(male=rng.integers(2, size=size)).value_counts().reset_index()
    terms = {name: (cells[name].to_numpy(), 0.3) for name in counts}
    table = _table(rng, [cells["male"], rng.normal(size=50)[cells["g"]]], 0, **terms)
    return _binomial(rng, table.assign(n=cells["count"]))


def ratings(size: int, rng: Generator) -> pd.DataFrame:
    """73,000 rows have 3,000 raters crossed with 1,100 rated. Most ratings stay within 14 departments."""
    rater, count = _uneven(rng, size, size * 3 // 73), max(size * 11 // 730, 28)
    within = rng.integers(count // 14, size=size) * 14 + rater % 14
    rated = np.where(rng.random(size) < 0.8, within, rng.integers(count, size=size))
    return _normal(rng, _table(rng, [rng.integers(2, size=size)], 3, g=(rater, 0.33), h=(rated, 0.5)), 1.2)


def counties(size: int, rng: Generator) -> pd.DataFrame:
    """Areas at random places, with skewed exposures and a risk that is part smooth and part noise."""
    east, north = rng.random((2, size))
    table = _table(rng, [rng.normal(size=size) / 2], 0, g=(np.arange(size), 0.12))
    table["eta"] += 0.25 * (np.sin(9 * east) + np.cos(7 * north * (1 + east)))
    return _counts(rng, table.assign(n=rng.lognormal(1.5, 1.3, size), east=east, north=north))


def borders(table: pd.DataFrame) -> np.ndarray:
    """Return the pairs of neighbours among `counties`, about six to an area."""
    corners = spatial.Delaunay(table[["east", "north"]]).simplices
    return np.unique(np.sort(corners[:, [[0, 1], [0, 2], [1, 2]]].reshape(-1, 2)), axis=0)


def events(size: int, rng: Generator, cv: float = 0) -> pd.DataFrame:
    """Counts with 20 covariates and no groups."""
    table = _table(rng, rng.standard_normal((20, size)), 0)
    return _counts(rng, table.assign(eta=0.5 + table["eta"] / 3), cv)


class Shape(NamedTuple):
    """A table's generator and usual size, and its model's family and random terms."""

    simulate: Callable[[int, Generator], pd.DataFrame]
    size: int
    family: str
    terms: list[str]


SHAPES = {
    "herds": Shape(herds, 56, "binomial", ["(1 | g)"]),
    "growth": Shape(growth, 180, "normal", ["(x0 | g)"]),
    "sites": Shape(sites, 644, "negative-binomial", ["(1 | g)"]),
    "patients": Shape(patients, 1_908, "binomial", ["(1 | g)"]),
    "districts": Shape(districts, 1_934, "binomial", ["(x0 | g)"]),
    "broods": Shape(broods, 403, "poisson", ["(1 | g)", "(1 | h)", "(1 | k)"]),
    "items": Shape(items, 7_584, "binomial", ["(1 | g)", "(1 | h)"]),
    "poll": Shape(poll, 20_000, "binomial", [f"(1 | {name})" for name in "ghklm"]),
    "counties": Shape(counties, 3_107, "poisson", ["spatial(g)"]),
    "ratings": Shape(ratings, 73_000, "normal", ["(1 | g)", "(1 | h)"]),
}
