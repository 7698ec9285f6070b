"""Shares of categories, from counts or from raw answers."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import pandas as pd
from pandas.api.types import is_list_like

from bayesreg import priors
from bayesreg.conjugate.answers import ShareCounts, sum_answers, sum_columns
from bayesreg.conjugate.pooling import (
    METHODS,
    Pooling,
    check_method,
    prior_option,
    reduce_counts,
    resolve_pooling,
)
from bayesreg.conjugate.share_fixed import FixedShareResults
from bayesreg.conjugate.share_hierarchy import EmpiricalShareResults, ShareHierarchyResults
from bayesreg.conjugate.share_results import ShareModel, ShareResults
from bayesreg.data.frames import optional
from bayesreg.data.groups import GroupSums, Key, key_columns, listed
from bayesreg.data.rows import Missing, Rows
from bayesreg.errors import DataError, check_type
from bayesreg.results.estimator import Options


@dataclass(frozen=True)
class DirichletMultinomial(ShareModel):
    """The shares of categories: one set for all rows, one for each group, or the groups' shrunk together.

    The model is::

        counts[i] ~ Multinomial(total[i], shares[group[i]])
        shares[g] ~ Dirichlet(alpha)

    so given alpha a group's posterior is Dirichlet(alpha + its counts). Partial pooling learns alpha,
    and reports the mean shares, alpha / sum(alpha), and ``rho`` = 1 / (sum(alpha) + 1). Its ``fit``
    also takes ``method="empirical"``, which plugs in their maximum-likelihood values.

    Parameters
    ----------
    categories : list of column names, or one column name
        A count column for each category, or one column of answers.
    counts : column name, optional
        How many gave each row's answer.
    weights : column name, optional
        Survey weights. The weighted shares count for Kish's effective sample size.
    design_effect : float, optional
        The survey's whole design effect, weighting included: the effective sample size is the
        number of respondents divided by it, in place of Kish's.
    group : column name or list of them, optional
        Rows with the same label share their shares. Tables are then indexed by (group, category).
    pooling : {"complete", "none", "partial"}, optional
        The default is ``"complete"`` without ``group``, and ``"none"`` with it.
    prior : priors.Dirichlet, optional
        The fixed prior, unless pooling is partial. The default is uniform.
    hyperprior : priors.MeanSpread, optional
        The prior of the population, under partial pooling. By default the mean shares ~ Dirichlet(1/2),
        and sqrt(2 mean(1 / alpha)), which is roughly the sd of the groups' log odds, ~ HalfCauchy(1).
        With two categories it is that of `HierBetaBinomial`.

    Examples
    --------
    >>> import bayesreg as br
    >>> poll = br.DirichletMultinomial(["clinton", "trump", "other"]).fit(br.datasets.poll())
    >>> poll.contrast("clinton", "trump").summary_frame().round(3)
                      mean    sd  lower  median  upper
    clinton - trump  0.031  0.03 -0.028   0.031   0.09
    """

    categories: Hashable | Sequence[Hashable]
    _: KW_ONLY
    counts: Hashable | None = None
    weights: Hashable | None = None
    design_effect: float | None = None
    group: Key = None
    pooling: Pooling | None = None
    prior: priors.Dirichlet | None = None
    hyperprior: priors.MeanSpread | None = None

    methods = METHODS

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "pooling", resolve_pooling(self.pooling, self.group, self.prior, self.hyperprior)
        )
        check_type("prior", self.prior, priors.Dirichlet, "a priors.Dirichlet")
        check_type("hyperprior", self.hyperprior, priors.MeanSpread, "a priors.MeanSpread")
        check_type(
            "The prior of the mean",
            getattr(self.hyperprior, "mean", None),
            priors.Dirichlet,
            "a priors.Dirichlet",
        )
        effect = self.design_effect
        if effect is not None and not (isinstance(effect, Real) and 0 < float(effect) < math.inf):
            raise ValueError(f"design_effect must be a positive number, not {effect!r}.")
        given: Any = self.categories
        if is_list_like(given):
            object.__setattr__(self, "categories", columns := tuple(given))
            if not 2 <= len(set(columns)) == len(columns):
                raise ValueError(
                    f"categories must list two or more different count columns, not {list(columns)}."
                )
            if self.counts is not None:
                raise ValueError("counts= goes with one column of answers, not with a list of count columns.")
        elif self.group is None and self.pooling != "complete":
            raise ValueError(f"pooling={self.pooling!r} of a column of answers needs group=.")
        elif given in key_columns(self.group):
            raise ValueError(f"Column {given!r} cannot be both the answer and the group.")

    @property
    def _count_columns(self) -> list[Hashable]:
        return key_columns(self.categories) if self._wide else []

    def _summarise(self, needed: list[Hashable], missing: Missing, frame: pd.DataFrame) -> GroupSums:
        rows = Rows(frame, needed, missing)
        if self._wide:
            return sum_columns(rows, self._count_columns, self.weights, self.group)
        return sum_answers(rows, self.categories, self.counts, self.weights, self.group)

    def reduce(self, data: Any, missing: Missing) -> GroupSums:
        needed = [
            *key_columns(self.categories),
            *optional(self.counts),
            *optional(self.weights),
            *key_columns(self.group),
        ]
        one_group = self._wide and self.pooling == "complete" and self.group is None
        return reduce_counts(data, needed, partial(self._summarise, needed, missing), one_group)

    def no_statistics(self) -> GroupSums:
        return GroupSums.empty(len(self._count_columns) + 3)

    def _declared_categories(self) -> list[Hashable]:
        """Return the categories that the prior names, which exist whether or not anyone chose them."""
        alpha = getattr(self.prior or getattr(self.hyperprior, "mean", None), "alpha", None)
        return list(alpha) if isinstance(alpha, Mapping) else []

    def _tabulate(self, sums: GroupSums) -> ShareCounts:
        if self._wide:
            return ShareCounts.from_columns(sums, self._count_columns)
        data = ShareCounts.from_answers(sums, self.counts is not None, self._declared_categories())
        if len(data.categories) < 2:
            found = f"only {listed(data.categories)}" if len(data.categories) else "no answers"
            raise DataError(
                f"Column {self.categories!r} has {found}, and shares need two categories. "
                "Make it a categorical that lists them all, or name them in a priors.Dirichlet dict."
            )
        return data

    def infer(self, statistics: GroupSums, options: Options) -> ShareResults:
        check_method(options.method, self.pooling, self.hyperprior)
        data = self._tabulate(statistics)
        if self._weighted:
            data = data.effective(self.design_effect, pooled=self.pooling == "complete")
        if self.pooling != "partial":
            return FixedShareResults(self, statistics, options, data)
        learnt = EmpiricalShareResults if options.method == "empirical" else ShareHierarchyResults
        return learnt(self, statistics, options, data)

    def with_prior(self, prior: Any) -> Self:
        return replace(self, **prior_option(self.pooling, prior))
