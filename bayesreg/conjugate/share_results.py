"""The results of shares: what holds under any pooling."""

from abc import abstractmethod
from collections.abc import Hashable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesreg.conjugate.answers import ShareCounts
from bayesreg.conjugate.pooling import COLLAPSED, Pooling, group_table
from bayesreg.conjugate.shares import Cells, Concentration, Multinomials, Shares, others
from bayesreg.data.frames import as_frame, has_column, optional
from bayesreg.data.groups import GroupSums, Key, distinct_rows, locate
from bayesreg.data.new_rows import assign_groups
from bayesreg.data.rows import Rows
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.counts import BetaBinomial, Binomial, log_coefficient, log_dirichlet_multinomial
from bayesreg.distributions.families import Family
from bayesreg.distributions.variates import shares
from bayesreg.distributions.views import Repeated
from bayesreg.errors import DataError, ImproperError, public, suggestion
from bayesreg.inference.joints import Shared
from bayesreg.inference.mixing import mix
from bayesreg.inference.rules import Rule
from bayesreg.inference.shrinkage import population_share
from bayesreg.priors import Dirichlet, MeanSpread
from bayesreg.results.estimator import Estimator
from bayesreg.results.protocol import Description, Display, Outcomes
from bayesreg.results.results import Results
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, Ints, floats


class ShareModel(Estimator[GroupSums, "ShareResults"]):
    """What the results need to know of a model of shares."""

    categories: Any
    counts: Hashable | None
    weights: Hashable | None
    design_effect: float | None
    group: Key
    pooling: Pooling | None
    prior: Dirichlet | None
    hyperprior: MeanSpread | None

    @property
    def _wide(self) -> bool:
        """Whether ``categories`` lists count columns, rather than naming a column of answers."""
        return isinstance(self.categories, tuple)

    @property
    def _weighted(self) -> bool:
        """Whether the counts are effective ones."""
        return self.weights is not None or self.design_effect is not None


class GroupShares:
    """The Dirichlet posteriors of groups, observed and new, mixed over a ``rule`` for the population."""

    def __init__(self, data: ShareCounts, rule: Rule, concentration: Concentration, pooled: bool) -> None:
        self.data, self.rule, self.concentration, self.pooled = data, rule, concentration, pooled

    def posterior(
        self, groups: Ints, new_size: Floats | None = None, cells: Ints | None = None
    ) -> tuple[Marginals, Joint]:
        """Return the posterior of these groups' shares, or of new counts in them; of some ``cells``, or all.

        A number past the last group is a new one. Cell i * K + k is category k of ``groups[i]``.
        """
        width, known = self.data.counts.shape
        distinct, group = np.unique(groups * (not self.pooled), return_inverse=True)
        counts = (
            self.data.counts.sum(axis=1, keepdims=True)
            if self.pooled
            else np.pad(self.data.counts, ((0, 0), (0, 1)))[:, np.minimum(distinct, known)]
        )
        cells = np.arange(len(groups) * width) if cells is None else cells
        batch, category = np.divmod(cells, width)
        count, rest = counts[category, group[batch]], others(counts)[category, group[batch]]
        size = None if new_size is None else new_size[batch]
        codes, first = distinct_rows(floats(category), count, rest, *([] if size is None else [size]))
        conditionals = Cells(
            self.concentration,
            category[first],
            count[first],
            rest[first],
            None if size is None else size[first],
        )
        marginals, joint = (
            Repeated(mix(self.rule, conditionals, len(first)), codes),
            Shares(self.rule, self.concentration, counts),
        )
        if new_size is not None:
            return marginals, Shared(Multinomials(joint, group, new_size), cells)
        in_order = (
            len(cells) == counts.size and (group[batch] * width + category == np.arange(counts.size)).all()
        )
        return marginals, joint if in_order else Shared(joint, group[batch] * width + category)

    def table(self) -> Table:
        """Return the table of the observed groups."""
        counts, size = self.data.counts, self.data.counts.sum(axis=0)
        extras = {"raw": (counts / size).T.ravel(), "size": size.repeat(len(counts))}
        return Table(*self.posterior(np.arange(len(size))), self.data.cells(self.data.labels), extras)

    def shared(self) -> tuple[Marginals, Joint]:
        """Return the posterior of the shares of a new group, which under complete pooling are everyone's."""
        return self.posterior(np.array([len(self.data.labels)]))


class ShareResults(Results):
    """The results of `DirichletMultinomial`."""

    model: ShareModel
    statistics: GroupSums
    _groups: GroupShares

    @cached_property
    @public
    def groups(self) -> Table:
        return self._groups.table()

    @cached_property
    @public
    def new_group(self) -> Table:
        return Table(*self._groups.shared(), self._groups.data.categories)

    def _answers_in(self, rows: Rows) -> Ints | None:
        """Return the category that each new row names, if they have a column of answers."""
        name, categories = self.model.categories, self._groups.data.categories
        if self.model._wide or not has_column(rows.frame, name):
            return None
        category = locate(categories, rows, name)
        if (unseen := category < 0).any():
            rows.refuse(
                unseen,
                name,
                "has unseen categories",
                suggestion(rows.column(name)[unseen].iloc[0], categories),
            )
        return category

    def _for_rows(self, rows: Rows, size: Floats | None, size_by_group: bool = False) -> Table:
        data, category = self._groups.data, self._answers_in(rows)
        extras: dict[str, NDArray[Any]] = {}
        groups = np.zeros(len(rows), dtype=np.intp)
        if self.model.pooling != "complete" or self.model.group is not None:
            groups, extras["new_group"] = assign_groups(data.labels, rows, self.model.group)
        if self.model.pooling == "complete":
            extras = {}
        if category is None:
            extras = {name: values.repeat(len(data.categories)) for name, values in extras.items()}
            return Table(*self._groups.posterior(groups, size), data.cells(rows.index), extras)
        batch = np.arange(len(rows))
        if size is not None and size_by_group:
            groups, batch = np.unique(groups, return_inverse=True)
            size = floats(np.bincount(batch, size))
        return Table(
            *self._groups.posterior(groups, size, batch * len(data.categories) + category), rows.index, extras
        )

    @public
    def get_prediction(self, new: Any) -> Table:
        """Return the table of shares: by (row, category), or of its own answer if a row gives one."""
        return self._for_rows(Rows(as_frame(new), []), None)

    @public
    def predict(self, new: Any) -> Any:
        """Return the mean shares on the index of ``new``: a column for each category, or each row's own."""
        rows, categories = Rows(as_frame(new), []), self._groups.data.categories
        means = self._for_rows(rows, None).params
        if self._answers_in(rows) is not None:
            return means
        return pd.DataFrame(means.to_numpy().reshape(len(rows), len(categories)), rows.index, categories)

    @public
    def predictive(self, new: Any, *, trials: Hashable | None = None) -> Table:
        """Return the table of new counts, laid out as in `get_prediction`.

        Parameters
        ----------
        new : table
            The number of new answers is a row's total over the count columns, or its group's total
            of ``counts``, or else 1.
        trials : int or column name, optional
            The number of new answers for each row, in place of that.
        """
        frame, model = as_frame(new), self.model
        if isinstance(trials, int | np.integer) and not has_column(frame, trials):
            frame = frame.assign(trials=trials)
            trials = "trials"
        columns = (
            [trials]
            if trials is not None
            else list(model.categories)
            if model._wide
            else optional(model.counts)
        )
        rows = Rows(frame, columns)
        size = floats(sum(rows.counts(name) for name in columns)) if columns else np.ones(len(rows))
        return self._for_rows(rows, size, size_by_group=trials is None and bool(columns))

    def _refuse_weights(self, what: str) -> None:
        if self.model._weighted:
            raise ImproperError(
                f"Weighted counts are not the outcomes of a multinomial, so they have no {what}."
            )

    @cached_property
    @public
    def _allocation(self) -> Floats:
        """The log probability of each group's rows, given its counts."""
        data = self._groups.data
        return (
            np.zeros(len(data.labels))
            if self.model._weighted
            else data.log_constant - log_coefficient(list(data.counts))
        )

    @property
    def data_key(self) -> Hashable:
        # Answers show only in their sums, and the grouping of counted answers sets their coefficients.
        data = self._groups.data
        if self.model._weighted:
            return super().data_key, float(data.respondents.sum())
        totals = zip(data.categories, data.counts.sum(axis=1).tolist(), strict=True)
        chosen = frozenset((category, total) for category, total in totals if total)
        return super().data_key, chosen, round(float(data.log_constant.sum()), 3)

    def _given(self, points: Floats, cells: Ints) -> Family:
        counts, alpha = self._groups.data.counts, self._groups.concentration(points)
        group, category = np.divmod(cells, len(counts))
        size = np.rint(counts[:, group]).sum(axis=0)[:, None]
        return BetaBinomial(size, alpha[category], others(alpha)[category])

    def outcomes(self) -> Outcomes:
        if self.statistics.collapsed:
            raise DataError(COLLAPSED)
        data, groups = self._groups.data, self._groups
        observed = pd.Series(np.rint(data.counts).T.ravel(), index=data.cells(data.labels))
        if groups.pooled:
            draw = partial(groups.shared()[1].sample, rows=np.arange(len(data.categories)))
            return Outcomes(
                observed, draw, self._given_shares, data.labels, self._replicate, self._log_likelihood
            )
        return Outcomes(
            observed, groups.rule.sample, self._given, data.labels, self._replicate, self._log_likelihood
        )

    def _replicate(self, points: Floats, cells: Ints, rng: np.random.Generator) -> Floats:
        counts = self._groups.data.counts
        groups, at = np.unique(cells // len(counts), return_inverse=True)
        chances = points
        if not self._groups.pooled:
            alpha = self._groups.concentration(points)[:, None]
            chances = np.moveaxis(shares(alpha.repeat(len(groups), axis=1), rng), 0, -1)
        size = np.rint(counts[:, groups]).sum(axis=0).astype(np.int64)
        return floats(rng.multinomial(size[:, None], chances)[at, :, cells % len(counts)])

    def _given_shares(self, points: Floats, cells: Ints) -> Family:
        group, category = np.divmod(cells, points.shape[1])
        return Binomial(np.rint(self._groups.data.counts[:, group]).sum(axis=0)[:, None], points.T[category])

    def _log_likelihood(self, points: Floats, units: Ints) -> Floats:
        counts = self._groups.data.counts[:, units]
        if self._groups.pooled:
            value = counts.T @ np.log(np.maximum(points.T, 1e-300)) + log_coefficient(list(counts))[:, None]
        else:
            value = log_dirichlet_multinomial(
                list(counts[:, :, None]), list(self._groups.concentration(points))
            )
        return floats(value + self._allocation[units, None])

    @property
    @public
    def shrinkage(self) -> Series:
        groups = self._groups
        strength, counts = groups.concentration(groups.rule.points).sum(axis=0), groups.data.counts
        size = counts.sum(axis=0) * (not groups.pooled)
        return self.groups.series(
            population_share(groups.rule.weights, strength, size).repeat(len(counts)), "shrinkage"
        )

    def display(self) -> Display:
        spread = len(self) - 1 if self.model.pooling == "partial" else None
        return Display("share", group_table(self, self.model.pooling), spread=spread)

    @abstractmethod
    def _priors_and_notes(self) -> tuple[list[str], list[str]]:
        """Return the summary's lines on the priors, and its notes."""

    def description(self) -> Description:
        model, data = self.model, self._groups.data
        facts = {"Respondents": f"{data.respondents.sum():,.0f}", "Categories": f"{len(data.categories):,}"}
        priors, notes = self._priors_and_notes()
        if model._weighted:
            facts["Effective size"] = f"{data.counts.sum():,.1f}"
            source = (
                "Kish's formula for the weights"
                if model.design_effect is None
                else f"a design effect of {model.design_effect:g}"
            )
            notes.append(f"Counts are scaled to their effective sample size, from {source}.")
        facts["Pooling"] = str(model.pooling)
        if model.pooling != "complete" or model.group is not None:
            facts["No. Groups"] = f"{len(data.labels):,}"
        outcome = ", ".join(map(str, model.categories)) if model._wide else str(model.categories)
        return Description(outcome, facts, priors, notes)
