"""Any function of a table's rows, by seeded simulation in bounded blocks."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg.data.groups import Labels
from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.blockwise import Blockwise
from bayesreg.distributions.draws import Draws
from bayesreg.errors import suggestion
from bayesreg.inference.diagnostics import SEED
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks

type DrawFunction = Callable[[pd.DataFrame], ArrayLike]

#: The draws of more rows than this are made again when asked for, and not kept.
MOST_KEPT = 2_000
_CELLS_AT_ONCE = 2**23
_SIMULATED_CELLS = 40_000_000


class Probability(float):
    """A simulated probability: a float whose ``mcse`` attribute is its Monte Carlo standard error."""

    mcse: float

    def __new__(cls, value: float, mcse: float = 0.0) -> Self:
        """Attach the error to the value."""
        probability = super().__new__(cls, value)
        probability.mcse = mcse
        return probability


def affordable_draws(cost: int) -> int:
    """Return how many draws to make, from 4,000 to 100,000, if each takes ``cost`` random values."""
    return min(max(10_000_000 // max(cost, 1), 4_000), 100_000)


@dataclass(frozen=True)
class Seeded(Joint):
    """The ``count`` rows of a ``whole``, as known from the seeded draws that ``draw`` makes of any of them.

    Those of few rows are made once, since each draw may take a pass over a great many others.
    """

    whole: Joint
    count: int
    draw: Callable[[Ints], Draws]
    worth: float

    @property
    def effective_draws(self) -> float:
        return self.worth

    @cached_property
    def _kept(self) -> Draws | None:
        return self.draw(np.arange(self.count)) if self.count <= MOST_KEPT else None

    def values(self, rows: Ints) -> Floats:
        """Return the rows-by-draws values."""
        return (self.draw(rows) if self._kept is None else self._kept.take(rows)).values.T

    def marginals(self) -> Marginals:
        """Return the distribution of each row."""
        if self._kept is not None:
            return self._kept
        return Blockwise(self.values, self.draw(np.arange(1)).weights, self.worth, np.arange(self.count))

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        return (self.whole if self._kept is None else self._kept).sample(size, rng, rows)

    def covariance(self) -> Floats | None:
        return None if self._kept is None else self._kept.covariance()

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        return self.whole.contrast(first, second, kind)


def _simulate(joint: Joint, rows: int) -> Iterator[Floats]:
    """Yield seeded draws of all rows, a bounded block at a time."""
    size = min(max(_SIMULATED_CELLS // max(rows, 1), 1_000), 100_000)
    rng = np.random.default_rng(SEED)
    for block in blocks(size, _CELLS_AT_ONCE // max(rows, 1)):
        yield joint.sample(block.stop - block.start, rng, np.arange(rows))


def covariance(joint: Joint, sd: Floats) -> Floats:
    """Return the covariance of rows with these ``sd``s. Their correlations may be simulated."""
    if (matrix := joint.covariance()) is None:
        matrix = Draws(np.concatenate(list(_simulate(joint, len(sd))))).covariance()
    found = np.sqrt(np.diag(matrix))
    ratio = np.where(np.isfinite(sd), sd / np.where(found > 0, found, np.inf), np.nan)
    np.fill_diagonal(matrix := floats(matrix * np.outer(ratio, ratio)), sd**2)
    return matrix


def _evaluated(function: DrawFunction, draws: pd.DataFrame) -> Floats:
    try:
        return floats(function(draws))
    except KeyError as error:
        if error.args and isinstance(label := error.args[0], Hashable) and label not in draws.columns:
            error.add_note(f"The draws have no column {label!r}. {suggestion(label, draws.columns)}")
        raise


def derived(joint: Joint, index: Labels, functions: Mapping[str, DrawFunction]) -> Draws:
    """Return the draws of each of ``functions``."""
    parts = []
    for block in _simulate(joint, len(index)):
        draws = pd.DataFrame(block, columns=index, copy=False)
        columns = {name: _evaluated(function, draws) for name, function in functions.items()}
        for name, values in columns.items():
            if values.shape != (len(draws),):
                raise ValueError(
                    f"{name!r} must give one value for each draw (each row), not shape {values.shape}."
                )
            if np.isnan(values).any():
                raise ValueError(f"{name!r} is NaN for some draws.")
        parts.append(np.column_stack(list(columns.values())))
    values = np.concatenate(parts)
    return Draws(values, effective_draws=1 / (1 / len(values) + 1 / joint.effective_draws))


def probability(joint: Joint, index: Labels, function: DrawFunction) -> Probability:
    """Return the share of draws for which ``function`` is true."""
    draws = derived(joint, index, {"function": function})
    if not np.isin(draws.values, (0, 1)).all():
        raise ValueError("The function must give True or False for each draw. For numbers, use derive.")
    share = float(draws.values.mean())
    variance = max(share * (1 - share), 1 / len(draws.values))
    return Probability(share, math.sqrt(variance / draws.effective_draws))
