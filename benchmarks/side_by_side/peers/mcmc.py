"""What an MCMC peer is charged: warm-up, 4,000 effective draws of each parameter, and the tables."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.measuring import cores, timed
from benchmarks.side_by_side.jobs import Answer, summarise

EFFECTIVE_DRAWS = 4_000
WARM_UP = 500
CHAINS = max(2, min(cores(), 4))
_GROUPS_AT_ONCE = 64


class Run(NamedTuple):
    """Quantities-by-draws output, the least effective size of a parameter, and the seconds spent.

    ``of_effects`` is the same for any effects. It bears on agreement, but is not charged for.
    """

    draws: np.ndarray
    effective: float
    warming: float
    sampling: float
    of_effects: float = math.inf


def charge(run: Run, tabulate: Callable[[np.ndarray], dict[str, pd.DataFrame]]) -> Answer:
    """Scale the time after warm-up to `EFFECTIVE_DRAWS`, and add that of the tables."""
    seconds, tables = timed(lambda: tabulate(run.draws))
    charged = run.warming + run.sampling * EFFECTIVE_DRAWS / run.effective + seconds
    # NUTS draws are worth less for sds and quantiles than for means.
    worth = min(run.effective, run.of_effects, run.draws.shape[1] / 2, EFFECTIVE_DRAWS)
    return Answer(tables, effective_draws=worth, charged=charged)


def conditional_groups(
    hyperparameters: np.ndarray, groups: int, draw: Callable[..., np.ndarray]
) -> pd.DataFrame:
    """Summarise ``draw(rng, rows, *hyperparameters)``, a block of groups at a time, on every core."""
    spaced = hyperparameters[:, np.linspace(0, hyperparameters.shape[1] - 1, EFFECTIVE_DRAWS).astype(int)]

    def block(rows: np.ndarray) -> pd.DataFrame:
        return summarise(draw(np.random.default_rng(rows[0]), rows[:, None], *spaced))

    with ThreadPoolExecutor(cores()) as executor:
        blocks = np.array_split(np.arange(groups), math.ceil(groups / _GROUPS_AT_ONCE))
        return pd.concat(executor.map(block, blocks), ignore_index=True)
