"""What a job is, on either side.

A job is a function of a DataFrame that imports and compiles whatever it needs, and returns the work to be
timed: a function of no arguments that gives an `Answer`.
"""

import math
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

COLUMNS = ["mean", "sd", "lower", "median", "upper"]
LEVELS = np.array([0.025, 0.5, 0.975])
#: The sd of the normal prior on every coefficient. A regression's sds and cv are half-normal, of scale 1.
PRIOR_SD = 2.5


@dataclass
class Answer:
    """What work gives. ``charged`` replaces the clock's seconds, and ``draws`` are summarised untimed."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    draws: np.ndarray | None = None
    effective_draws: float = math.inf
    log_likelihood: float | None = None
    charged: float | None = None
    compiled: bool = False
    versions: list[str] = field(default_factory=list)


type Work = Callable[[], Answer]


def table(*columns: np.ndarray) -> pd.DataFrame:
    """Name the columns from ``mean`` on."""
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=False)), copy=False)


def summarise(draws: np.ndarray) -> pd.DataFrame:
    """Return the table of quantities-by-draws values."""
    quantiles = np.sort(draws, axis=1)[:, (LEVELS * draws.shape[1]).astype(int)]
    return table(draws.mean(axis=1), draws.std(axis=1), *quantiles.T)


def predictors(data: pd.DataFrame) -> list[str]:
    return [name for name in data.columns if name.startswith("x")]


def right_side(data: pd.DataFrame, terms: list[str]) -> str:
    return " + ".join([*predictors(data), *terms])


def group_columns(terms: list[str]) -> list[str]:
    return [re.findall(r"\w+", term)[-1] for term in terms]


def new_process(_: pd.DataFrame, script: str, empty_cache: bool = False) -> Work:
    """Run a script from the interpreter's start to its end."""

    def work() -> Answer:
        with tempfile.TemporaryDirectory() as cache:
            caches = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
            variables = os.environ | (caches if empty_cache else {})
            subprocess.run([sys.executable, "-c", script], env=variables, check=True)
            return Answer(compiled=any(Path(cache).rglob("*.nbi")))

    return work
