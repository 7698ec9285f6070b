"""The options that the three count models share."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesreg.data.groups import GroupSums, Key, key_columns
from bayesreg.data.partitions import is_partitioned, reduce_table
from bayesreg.errors import DataError, ImproperError, check_choice
from bayesreg.inference.influence import WIDENING
from bayesreg.priors import MeanSpread, Univariate
from bayesreg.results.results import Results
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Floats

Pooling = Literal["complete", "none", "partial"]
METHODS = ("auto", "empirical")

FLAT_HAS_NO_EVIDENCE = "A flat hyperprior is improper, so there is no evidence. Use a proper one."
ON_BOUNDARY = "The mode of {} is on the boundary, where no normal matches it. Use the full posterior."
COLLAPSED = "Rows that came in blocks were added up, not kept. To check them, fit with group=."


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


def check_mixed_groups(counts: Sequence[Floats]) -> None:
    """Refuse maximum likelihood if groups differ, yet each has all its counts in one category."""
    if np.count_nonzero(counts, axis=0).max() <= 1 < np.count_nonzero(np.sum(counts, axis=1)):
        raise ImproperError(
            "No group has more than one kind of outcome, so the likelihood grows without end as the "
            "spread does. Leave out method, for the full posterior."
        )


def reduce_counts(
    data: Any, columns: Sequence[Hashable], summarise: Callable[[pd.DataFrame], GroupSums], one_group: bool
) -> GroupSums:
    """Reduce a table to sums by group. Rows that come in blocks and are all ``one_group`` are not kept."""
    if one_group and is_partitioned(data):
        return reduce_table(data, columns, lambda block: summarise(block).total())
    return reduce_table(data, columns, summarise)


def prior_option(pooling: Pooling | None, prior: Any) -> dict[str, Any]:
    """Return the option under which ``prior`` belongs. Under partial pooling, a bare one is the spread's."""
    if pooling != "partial":
        return {"prior": prior}
    return {"hyperprior": MeanSpread(spread=prior) if isinstance(prior, Univariate) else prior}


def widen_defaults(in_force: MeanSpread, given: MeanSpread) -> MeanSpread:
    """Widen the parts of a hyperprior that the user did not give."""
    wide = in_force.widened(WIDENING)
    return MeanSpread(mean=given.mean or wide.mean, spread=given.spread or wide.spread)


def hyperprior_lines(names: tuple[str, str], in_force: MeanSpread, given: MeanSpread) -> list[str]:
    """Return the summary's lines on the priors of the mean and the spread."""
    parts = zip(names, (in_force.mean, in_force.spread), (given.mean, given.spread), strict=True)
    return [f"{name} ~ {prior}{'' if chosen else ' (default)'}" for name, prior, chosen in parts]


def group_table(results: Results, pooling: Pooling | None) -> Table | None:
    """Return the groups that the summary prints. Without pooling, they are the parameters."""
    if pooling == "complete" or not results.nobs:
        return None
    return results if pooling == "none" else results.groups
