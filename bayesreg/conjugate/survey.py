"""The sampling variance of weighted shares in a stratified or clustered survey, by linearisation."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg.conjugate.answers import MOST_CELLS, Answers
from bayesreg.conjugate.shares import DesignEffects
from bayesreg.conjugate.sums import Counts, GroupSums
from bayesreg.data.groups import (
    Key,
    Labels,
    check_spelling,
    factorize,
    key_columns,
    listed,
    match,
    row_labels,
)
from bayesreg.data.kept import KeptRows
from bayesreg.data.rows import Ledger, Rows
from bayesreg.distributions.sums import weight_matrix
from bayesreg.errors import DataError
from bayesreg_kernels.arrays import Bools, Floats, Ints, floats

#: With fewer degrees of freedom, a variance is too uncertain to credit a design with more than Kish's size.
_LEAST_FREEDOM = 8
#: The most shares whose correlations between groups are worked out.
_MOST_JOINED = 1_000


@dataclass(frozen=True)
class Survey:
    """The columns of a survey's design. ``group`` is empty where all rows share their shares."""

    strata: Key
    cluster: Key
    group: Key
    answer: Key

    @property
    def _key(self) -> list[Hashable]:
        keys = self.strata, self.cluster, self.group, self.answer
        return list(dict.fromkeys(name for key in keys for name in key_columns(key)))

    def summarise(self, rows: Rows, counts: Sequence[Floats], weights: Hashable | None) -> GroupSums:
        """Sum the rows, respondents, weighted counts and squared weights in each cell of the design."""
        weight = 1.0 if weights is None else rows.nonnegative(weights)
        columns = [np.ones(len(rows)), floats(sum(counts))]
        columns += [weight**power * column for power in (1, 2) for column in counts]
        return GroupSums.of(rows, self._key, columns, Ledger())

    def _labels(self, cells: Labels, *keys: Key) -> Labels:
        names = dict.fromkeys(name for key in keys for name in key_columns(key))
        levels = [cells.get_level_values(self._key.index(name)) for name in names]
        if len(levels) > 1:
            return pd.MultiIndex.from_arrays(levels)
        return levels[0] if levels else pd.Index(np.zeros(len(cells), dtype=np.intp))

    def _numbered(self, cells: Labels, *keys: Key) -> tuple[Ints, Labels]:
        codes, labels = factorize(self._labels(cells, *keys))
        codes, occurring = pd.factorize(codes, sort=True)
        check_spelling(labels := labels[occurring])
        return codes, labels

    def _refuse_lonely(self, strata: Labels, kept: KeptRows | None) -> None:
        unit = f"cluster in {self.cluster!r}" if key_columns(self.cluster) else "respondent"
        if not key_columns(self.strata):
            raise DataError(f"All the rows are of one {unit}, which gives no variance. Leave out cluster=.")
        where = ""
        if kept is not None:
            rows = kept.rows()
            where = f", in rows {listed(rows.index[match(strata, row_labels(rows, self.strata)) >= 0])}"
        raise DataError(
            f"Column {self.strata!r} has strata with one {unit}, which gives no variance: {listed(strata)}"
            f"{where}. Merge each with a similar stratum."
        )

    def effective(self, answers: Answers, sums: GroupSums, by_category: bool) -> Counts:
        """Scale the weighted counts to their effective sample size, which may differ ``by_category``."""
        pooled = not key_columns(self.group)
        kish = answers.effective(None, pooled)
        if sums.by_design is None or not answers.counts.any():
            return kish
        counts = kish.totals if pooled else kish.values
        size = counts.sum(axis=0)
        shares = np.nan_to_num(counts / size).T
        covariance, freedom, facts, across = self._covariance(answers, sums.by_design, shares, sums.kept)
        variance, simple = np.einsum("gkk->gk", covariance), shares * (1 - shares) / size[:, None]
        # A share of 0 or 1 has no variance to go by, and nor has a group that lies in one cluster.
        known = (variance > 1e-10 * simple) & (simple > 0)
        effect = np.where(known, variance / simple, 0.0)
        effect = np.where(freedom[:, None] < _LEAST_FREEDOM, np.maximum(effect, known), effect)
        weight = known * (1 - shares)  # Rao and Scott's mean design effect
        common = np.where(known.any(axis=1), np.sum(weight * effect, axis=1) / weight.sum(axis=1), 1.0)
        values = kish.values / common
        effects, joined = None, across is not None and by_category and shares.size <= _MOST_JOINED
        if across is not None and joined:
            covariance = _joined(across(), covariance, freedom >= _LEAST_FREEDOM)
        if by_category and (len(counts) > 2 or joined):
            effects = DesignEffects.of(np.where(known, effect / common[:, None], 1.0), covariance, known)
        facts |= {"Effective size": f"{values.sum():,.1f}"}
        facts |= {"Design effect": f"{answers.respondents.sum() / values.sum():.3g}"}
        notes = ["Counts are scaled to their effective sample size, from the design's linearised variance."]
        if across is not None and not joined:
            notes.append("The groups share clusters, but their sampling errors are taken as independent.")
        if len(few := np.flatnonzero((freedom < _LEAST_FREEDOM) & (size > 0))):
            where = "" if pooled else f" for {listed(answers.labels[few])}"
            notes.append(
                f"The variance has under {_LEAST_FREEDOM} degrees of freedom{where}, so it is uncertain, and "
                "the effective size is held to at most Kish's."
            )
        return replace(kish, columns=values, facts={**kish.facts, **facts}, notes=notes, effects=effects)

    def _covariance(
        self, answers: Answers, cells: GroupSums, shares: Floats, kept: KeptRows | None
    ) -> tuple[Floats, Floats, dict[str, str], Callable[[], Floats] | None]:
        """Return each group's covariance of shares, its degrees of freedom, and the summary's counts.

        Where groups share clusters, a function follows that gives the covariance of all their cells.

        A sampling unit's residual is z = sum w (y - p) / sum w. A stratum of n units adds n / (n - 1) times
        their squares about its mean. Units without any of a group's rows count too, with z = 0.
        """
        (groups, width), occurs = shares.shape, cells.sums[0] > 0
        labels, (respondents, *columns) = cells.labels[occurs], (values[occurs] for values in cells.sums[1:])
        if max(len(labels), groups * width) * width > MOST_CELLS:
            raise DataError(
                f"{width:,} categories are too many for strata= or cluster=. Merge the rare ones."
            )
        totals, squares = np.split(np.column_stack(columns), 2, axis=1)
        if key_columns(self.answer):
            chosen = match(answers.categories, self._labels(labels, self.answer))[:, None] == np.arange(width)
            totals, squares = totals * chosen, squares * chosen
        group = np.zeros(len(labels), dtype=np.intp)
        if key_columns(self.group):
            group = match(answers.labels, self._labels(labels, self.group))
        weight = np.bincount(group, totals.sum(axis=1), groups)
        weight = np.where(weight > 0, weight, 1.0)[group, None]
        residuals = (totals - totals.sum(axis=1, keepdims=True) * shares[group]) / weight

        stratum, strata = self._numbered(labels, self.strata)
        facts = {"No. Strata": f"{len(strata):,}"} if key_columns(self.strata) else {}
        if clustered := bool(key_columns(self.cluster)):
            cluster, clusters = self._numbered(labels, self.strata, self.cluster)
            units = floats(np.bincount(stratum[np.unique(cluster, return_index=True)[1]]))
            facts["No. Clusters"] = f"{len(clusters):,}"
        else:
            units = floats(np.bincount(stratum, respondents))
        if (units == 1).any():
            self._refuse_lonely(strata[units == 1], kept)
        n = np.maximum(units, 2)[stratum]

        between, within_strata = _products(residuals, stratum, group, groups, 1 / (n - 1))
        across = None
        if clustered:
            each, present = _products(residuals, cluster, group, groups, n / (n - 1))
            if present.sum() > len(clusters):

                def across() -> Floats:
                    total = _all_products(residuals, cluster, group, groups, n / (n - 1))
                    return total - _all_products(residuals, stratum, group, groups, 1 / (n - 1))

        else:  # a respondent's residual is that of one answer
            squared = _summed(squares / weight**2 * (n / (n - 1))[:, None], group, groups)
            cross = squared[:, :, None] * shares[:, None]
            each = squared[:, :, None] * np.eye(width) - cross - cross.mT
            each += squared.sum(axis=1)[:, None, None] * shares[:, :, None] * shares[:, None]
            present = floats(np.bincount(group, respondents, groups))
        return each - between, present - within_strata, facts, across


def _summed(values: Floats, codes: Ints, count: int) -> Floats:
    return floats(weight_matrix(np.ones(len(codes)), codes, np.arange(len(codes)), count) @ values)


def _products(
    residuals: Floats, unit: Ints, group: Ints, groups: int, factor: Floats
) -> tuple[Floats, Floats]:
    """Return each group's sum of ``factor`` z z' over the units' totals z, and its number of units."""
    _, first, codes = np.unique(unit * groups + group, return_index=True, return_inverse=True)
    totals = _summed(residuals, codes, len(first))
    across = weight_matrix(factor[first], group[first], np.arange(len(first)), groups)
    products = np.stack([across @ (totals * column[:, None]) for column in totals.T], axis=1)
    return products, floats(np.bincount(group[first], minlength=groups))


def _all_products(residuals: Floats, unit: Ints, group: Ints, groups: int, factor: Floats) -> Floats:
    """Return the sum of ``factor`` z z', where a unit's z runs over the cells of all groups."""
    width = residuals.shape[1]
    places = unit.repeat(width), (group[:, None] * width + np.arange(width)).ravel()
    values = (residuals * np.sqrt(factor)[:, None]).ravel()
    totals = sparse.csr_array((values, places), shape=(unit.max() + 1, groups * width))
    return floats((totals.T @ totals).toarray())


def _joined(across: Floats, within: Floats, trusted: Bools) -> Floats:
    """Return the covariance of all cells. A group that is not ``trusted`` is independent of the others."""
    groups, width, _ = within.shape
    whole = (across * np.outer(*[trusted.repeat(width)] * 2)).reshape(groups, width, groups, width)
    whole[np.arange(groups), :, np.arange(groups)] = within
    return floats(whole.reshape(1, groups * width, -1))
