"""The options that the three count models share."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesreg.data.groups import GroupSums, Key, Labels, key_columns
from bayesreg.data.partitions import is_partitioned, reduce_table
from bayesreg.errors import DataError, check_choice
from bayesreg.posteriors.atoms import Atoms
from bayesreg.posteriors.base import Joint, Marginals
from bayesreg.posteriors.views import Stacked
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Floats, Ints

Pooling = Literal["complete", "none", "partial"]
METHODS = ("auto", "empirical")

PLUG_IN = (
    "The population is plugged in at its maximum-likelihood value, so the groups' intervals do not allow "
    "for its uncertainty, and are too short when groups are few. Its own intervals are Wald's."
)
NO_SPREAD = (
    "The likelihood is greatest with no spread between groups, so each group gets the completely "
    "pooled posterior. Leave out method, for a posterior that allows for some spread."
)
PLUG_IN_HAS_NO_EVIDENCE = (
    "A plug-in fit has no prior on its population, so no evidence. Leave out method, or see llf."
)
PLUG_IN_HAS_NO_PRIOR = 'method="empirical" has no prior to vary. Leave out method, for the full posterior.'


def resolve_pooling(pooling: Pooling | None, group: Key, prior: object, hyperprior: object) -> Pooling:
    """Return the pooling in force, having checked that the priors given belong with it."""
    pooling = ("none" if key_columns(group) else "complete") if pooling is None else pooling
    check_choice("pooling", pooling, ["complete", "none", "partial"])
    if pooling == "partial" and prior is not None:
        raise ValueError(
            'Partial pooling learns the prior. Give hyperprior= instead, or pooling="none" or "complete".'
        )
    if pooling != "partial" and hyperprior is not None:
        raise ValueError(
            f'hyperprior needs pooling="partial", not {pooling!r}. For a fixed prior, give prior=.'
        )
    return pooling


def check_method(method: str, pooling: Pooling | None, hyperprior: object) -> None:
    """Refuse ``method="empirical"`` where there is nothing to estimate, or a hyperprior to ignore."""
    if method == "empirical" and pooling != "partial":
        raise ValueError(
            f'method="empirical" estimates the population, so it needs pooling="partial", not {pooling!r}.'
        )
    if method == "empirical" and hyperprior is not None:
        raise ValueError(
            'method="empirical" maximises the likelihood, and would ignore the hyperprior. Leave out one.'
        )


def check_replicates(size: Floats, column: Hashable) -> None:
    """Refuse partial pooling of groups whose single trials say nothing of the spread between them."""
    if len(size) and size.max() <= 1:
        raise DataError(
            f"No group has two trials in column {column!r}, so the data say nothing of how groups differ. "
            'Name the group= that rows share, or use pooling="complete".'
        )


def check_type(name: str, value: object, kind: Any, described: str) -> None:
    """Raise TypeError unless the option is None or of the right kind."""
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be {described}, not {value!r}.")


def reduce_counts(
    data: Any, columns: Sequence[Hashable], summarise: Callable[[pd.DataFrame], GroupSums], one_group: bool
) -> GroupSums:
    """Reduce a table to sums by group. Rows that come in blocks and are all ``one_group`` are not kept."""
    if one_group and is_partitioned(data):
        return reduce_table(data, columns, lambda block: summarise(block).total())
    return reduce_table(data, columns, summarise)


@dataclass(frozen=True)
class _ThenZero(Joint):
    """The rows of ``first``, and after them a constant 0."""

    first: Joint
    size: int

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        return np.pad(self.first.sample(size, rng, np.arange(self.size)), ((0, 0), (0, 1)))[:, rows]


def without_spread(marginals: Marginals, joint: Joint, index: Labels) -> Table:
    """Return the parameters of a population with no spread: the pooled ones, and then 0."""
    zero = Atoms(np.zeros((1, 1)), np.ones(1))
    return Table(Stacked([marginals, zero]), _ThenZero(joint, len(marginals)), index)
