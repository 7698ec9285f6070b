"""Shares of categories, from counts or from raw answers."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from bayesreg import priors
from bayesreg.conjugate.answers import Answers, sum_answers, sum_columns
from bayesreg.conjugate.model import Pooling
from bayesreg.conjugate.pair import Pair
from bayesreg.conjugate.pooling import Pooled
from bayesreg.conjugate.sums import Counts, GroupSums
from bayesreg.conjugate.survey import Survey
from bayesreg.data.frames import has_column, optional
from bayesreg.data.groups import Key, key_columns, listed, locate
from bayesreg.data.rows import Rows, is_blank
from bayesreg.errors import DataError, check_type, suggestion
from bayesreg.results.estimator import Options
from bayesreg_kernels.arrays import Floats, Ints

#: The most categories under partial pooling, where each is a hyperparameter.
MOST_POOLED_CATEGORIES = 200


@dataclass(frozen=True)
class DirichletMultinomial(Pooled):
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
    strata, cluster : column name or list of them, optional
        The survey's strata, and its primary sampling units, whose labels are nested in the strata. Each
        share's design effect is then estimated by linearisation, as for sampling with replacement.
    group : column name or list of them, optional
        Rows with the same label share their shares. Tables are then indexed by (group, category).
    pooling : {"complete", "none", "partial"}, optional
        The default is ``"complete"`` without ``group``, and ``"none"`` with it.
    prior : priors.Dirichlet, optional
        The fixed prior, unless pooling is partial. The default is 1 / sqrt(2k) for each of k categories.
    hyperprior : priors.MeanSpread, optional
        The prior of the population, under partial pooling. By default the mean shares have that prior,
        and sqrt(2 mean(1 / alpha)), which is roughly the sd of the groups' log odds, ~ HalfCauchy(1).
        Under this default, that mean is over the categories that someone chose.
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
    strata: Key = None
    cluster: Key = None
    group: Key = None
    pooling: Pooling | None = None
    prior: priors.Dirichlet | None = None
    hyperprior: priors.MeanSpread | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_priors(priors.Dirichlet)
        check_type("hyperprior", self.hyperprior, priors.MeanSpread, "a priors.MeanSpread")
        effect = self.design_effect
        if effect is not None and not (isinstance(effect, Real) and 0 < float(effect) < math.inf):
            raise ValueError(f"design_effect must be a positive number, not {effect!r}.")
        if self._design_columns and effect is not None:
            raise ValueError(
                "strata= and cluster= estimate the design effect. Leave out them, or design_effect."
            )
        if self._design_columns and not key_columns(self.group) and self.pooling != "complete":
            raise ValueError(f"With strata= or cluster=, pooling={self.pooling!r} needs group=.")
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
    def _design_columns(self) -> list[Hashable]:
        return [*key_columns(self.strata), *key_columns(self.cluster)]

    @property
    def _survey(self) -> Survey:
        group = None if self.pooling == "complete" else self.group
        return Survey(self.strata, self.cluster, group, None if self.counts_in_rows else self.categories)

    @property
    def counts_in_rows(self) -> bool:
        return isinstance(self.categories, tuple)

    @property
    def outcome_columns(self) -> list[Hashable]:
        return key_columns(self.categories)

    @property
    def size_columns(self) -> list[Hashable]:
        return self.outcome_columns if self.counts_in_rows else optional(self.counts)

    @property
    def columns(self) -> list[Hashable]:
        return list(dict.fromkeys([*super().columns, *optional(self.weights), *self._design_columns]))

    @property
    def quantity(self) -> str:
        return "share"

    def read(self, rows: Rows) -> list[Floats]:
        return [rows.counts(name) for name in self.outcome_columns]

    def summarise(self, rows: Rows) -> GroupSums:
        if self.counts_in_rows:
            sums = sum_columns(rows, self.outcome_columns, self.weights, self.group)
        else:
            sums = sum_answers(rows, self.categories, self.counts, self.weights, self.group)
        if not self._design_columns:
            return sums
        counts = [rows.counts(name) for name in self.size_columns] or [np.ones(len(rows))]
        return replace(sums, by_design=self._survey.summarise(rows, counts, self.weights))

    def no_statistics(self) -> GroupSums:
        return GroupSums.empty(len(self.outcome_columns) * self.counts_in_rows + 3)

    def _answers(self, sums: GroupSums) -> Answers:
        if self.counts_in_rows:
            return Answers.from_columns(sums, self.outcome_columns)
        # The categories that the prior names exist, whether or not anyone chose them.
        alpha = getattr(self.prior or getattr(self.hyperprior, "mean", None), "alpha", None)
        answers = Answers.from_answers(
            sums, self.counts is not None, list(alpha) if isinstance(alpha, Mapping) else []
        )
        if len(answers.categories) < 2:
            found = f"only {listed(answers.categories)}" if len(answers.categories) else "no answers"
            prior = "prior={}" if self.pooling != "partial" else "hyperprior=priors.MeanSpread(mean={})"
            raise DataError(
                f"Column {self.categories!r} has {found}, and shares need two categories. Name them all in "
                f"{prior.format('priors.Dirichlet({...})')}, or fit a categorical that lists them."
            )
        return answers

    def tabulate(self, statistics: GroupSums, options: Options) -> Counts:
        answers = self._answers(statistics)
        if self.pooling == "partial" and len(answers.categories) > MOST_POOLED_CATEGORIES:
            raise DataError(
                f"Partial pooling takes up to {MOST_POOLED_CATEGORIES} categories, and there are "
                f"{len(answers.categories):,}. Merge the rare ones, or use "
                f"{self.instead('none', options.method)}."
            )
        if self.pooling == "partial":
            self._check_replicates([answers.respondents], options)
        if self._design_columns:
            return self._survey.effective(answers, statistics, by_category=self.pooling != "partial")
        if self.weights is None and self.design_effect is None:
            return answers.unweighted()
        return answers.effective(self.design_effect, pooled=self.pooling == "complete")

    def named_cells(self, rows: Rows, pair: Pair) -> Ints | None:
        name = self.categories
        if self.counts_in_rows or not has_column(rows.frame, name) or is_blank(rows.column(name)).any():
            return None
        category = locate(pair.names, rows, name)
        if (unseen := category < 0).any():
            remedy = suggestion(rows.column(name)[unseen].iloc[0], pair.names)
            rows.refuse(unseen, name, "has unseen categories", remedy)
        return category
