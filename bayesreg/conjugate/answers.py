"""Counts by group and category, from count columns or from a column of answers."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from bayesreg.conjugate.multinomial import Multinomial
from bayesreg.conjugate.sums import Counts, GroupSums
from bayesreg.data.groups import Key, Labels, check_spelling, factorize, key_columns
from bayesreg.data.rows import LEAST_MAGNITUDE, Rows
from bayesreg.distributions.counts import log_coefficient
from bayesreg.errors import DataError
from bayesreg_kernels.arrays import Floats, floats

#: The most categories, and the most groups times categories.
MOST_CATEGORIES, MOST_CELLS = 100_000, 50_000_000


def _weighted(rows: Rows, counts: list[Floats], weights: Hashable | None) -> list[Floats]:
    """Return the weighted counts, then each row's respondents and their sum of squared weights."""
    respondents = floats(sum(counts))
    if weights is None:
        return [*counts, respondents, respondents]
    weight = rows.nonnegative(weights)
    return [*(weight * column for column in counts), respondents * (weight > 0), respondents * weight**2]


def sum_columns(rows: Rows, columns: Sequence[Hashable], weights: Hashable | None, group: Key) -> GroupSums:
    """Sum count columns by group. The last of the sums is the log of the rows' multinomial coefficients."""
    counts = [rows.counts(name) for name in columns]
    constant = log_coefficient(counts)
    # The same columns are the same data, in whatever order they are listed.
    ledger = rows.ledger(*(counts[at] for at in np.argsort([str(name) for name in columns])))
    return GroupSums.of(rows, group, [*_weighted(rows, counts, weights), constant], ledger)


def sum_answers(
    rows: Rows, answer: Hashable, counts: Hashable | None, weights: Hashable | None, group: Key
) -> GroupSums:
    """Sum a column of answers by group and answer."""
    times = np.ones(len(rows)) if counts is None else rows.counts(counts)
    return GroupSums.of(
        rows, [*key_columns(group), answer], _weighted(rows, [times], weights), rows.ledger(times)
    )


@dataclass(frozen=True)
class Answers:
    """Categories-by-groups ``counts``, with each group's ``respondents`` and ``squares`` of weights."""

    labels: Labels
    categories: Labels
    counts: Floats
    respondents: Floats
    squares: Floats
    #: The log of the number of orders of answers that would give each group's rows.
    log_constant: Floats

    @staticmethod
    def from_columns(sums: GroupSums, columns: Sequence[Hashable]) -> Answers:
        """Arrange what `sum_columns` summed."""
        if sums.keyed:
            check_spelling(sums.labels)
        categories = pd.Index(list(columns), tupleize_cols=False)
        return Answers(sums.labels, categories, floats(sums.sums[:-3]), *sums.sums[-3:])

    @staticmethod
    def from_answers(sums: GroupSums, counted: bool, declared: Sequence[Hashable]) -> Answers:
        """Arrange what `sum_answers` summed. If the rows were ``counted``, their order is not data.

        The ``declared`` categories join those that someone chose.
        """
        category, categories = factorize(sums.labels.get_level_values(-1))
        if unchosen := [name for name in declared if name not in categories]:
            categories = pd.Index([*categories, *unchosen], name=categories.name, tupleize_cols=False)
        group, labels = np.zeros(len(category), dtype=np.intp), pd.Index([0][: len(category)])
        if sums.labels.nlevels > 1:
            group, labels = factorize(cast(pd.MultiIndex, sums.labels).droplevel(-1))
        if len(categories) > MOST_CATEGORIES or len(categories) * len(labels) > MOST_CELLS:
            raise DataError(
                f"Column {categories.name!r} has {len(categories):,} categories, in {len(labels):,} groups. "
                f"The limits are {MOST_CATEGORIES:,} categories and {MOST_CELLS:,} pairs. "
                "Is it a column of identifiers?"
            )
        check_spelling(categories)
        check_spelling(labels)
        counts = np.zeros((len(categories), len(labels)))
        counts[category, group] = sums.sums[0]
        respondents, squares = (floats(np.bincount(group, column, len(labels))) for column in sums.sums[1:])
        constant = log_coefficient(list(counts)) if counted else np.zeros(len(labels))
        return Answers(labels, categories, counts, respondents, squares, constant)

    def _counts(self, counts: Floats, log_constant: Floats | None, key: Hashable) -> Counts:
        pair = Multinomial(self.categories, counts.sum(axis=1))
        facts = {"Respondents": f"{self.respondents.sum():,.0f}", "Categories": f"{len(counts):,}"}
        return Counts(pair, self.labels, counts, log_constant, facts, key=key, weighted=log_constant is None)

    def unweighted(self) -> Counts:
        """Return the counts as they are."""
        # Answers show only in their sums, and the grouping of counted answers sets their coefficients.
        totals = zip(self.categories, self.counts.sum(axis=1).tolist(), strict=True)
        chosen = frozenset((category, total) for category, total in totals if total)
        return self._counts(
            self.counts, self.log_constant, (chosen, round(float(self.log_constant.sum()), 3))
        )

    def effective(self, design_effect: float | None, pooled: bool) -> Counts:
        """Scale weighted counts to their effective sample size, within each group or over all.

        That is the respondents over the design effect, or else Kish's (sum of weights)^2 / sum of squares.
        """
        sums = self.counts.sum(axis=0), self.respondents, self.squares
        total, respondents, squares = (column.sum(keepdims=True) if pooled else column for column in sums)
        if ((total > 0) & (total < LEAST_MAGNITUDE)).any():
            raise DataError(f"A group's weights sum to less than {LEAST_MAGNITUDE:g}. Scale them up.")
        factor = total / squares if design_effect is None else respondents / design_effect / total
        data = self._counts(
            self.counts * np.where(total > 0, factor, 0.0), None, float(self.respondents.sum())
        )
        source = (
            "Kish's formula for the weights"
            if design_effect is None
            else f"a design effect of {design_effect:g}"
        )
        return replace(
            data,
            facts={**data.facts, "Effective size": f"{data.values.sum():,.1f}"},
            notes=[f"Counts are scaled to their effective sample size, from {source}."],
        )
