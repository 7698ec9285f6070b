"""The results of rates, proportions and shares: what holds under any pooling."""

from abc import abstractmethod
from collections.abc import Hashable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.conjugate.groups import Groups
from bayesreg.conjugate.model import CountModel
from bayesreg.conjugate.replicates import GivenParameters, GivenPopulation, Replicates
from bayesreg.conjugate.sums import Counts, GroupSums
from bayesreg.data.frames import as_frame, has_column
from bayesreg.data.groups import locate
from bayesreg.data.new_rows import Effects, assign_groups, kept_terms, term_name
from bayesreg.data.rows import Rows
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.errors import DataError, ImproperError, public
from bayesreg.inference.shrinkage import population_share
from bayesreg.report.quantity import Quantity
from bayesreg.results.keys import RowKeys
from bayesreg.results.new_rows import for_each_row
from bayesreg.results.protocol import IN_BLOCKS, Description, Display, Outcomes, Sampling
from bayesreg.results.results import NEW_GROUP, Results
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, Ints, floats

ON_BOUNDARY = "The mode of {} is on the boundary, where no normal matches it. Use the full posterior."


class CountResults(Results):
    """The results of `PoissonGamma`, `HierBetaBinomial` and `DirichletMultinomial`."""

    model: CountModel[Any]
    statistics: GroupSums
    _data: Counts
    _groups: Groups

    # Groups

    def _posterior(
        self, groups: Ints | None = None, new_size: Floats | None = None, cells: Ints | None = None
    ) -> tuple[Marginals, Joint]:
        return self._groups.posterior(groups, new_size, cells)

    def _group_table(self, unit: float) -> Table:
        pair, counts = self._data.pair, self._data.values
        size = pair.size(counts)
        raw = (counts[: pair.width] / size).T.ravel()
        size = size if unit == 1 else size * unit
        extras = {"raw": raw, "size": size if pair.width == 1 else size.repeat(pair.width)}
        keys = RowKeys.of_cells(len(size), pair.width)
        return Table(*self._posterior(), pair.index(self._data.labels), extras, keys=keys)

    @cached_property
    @public
    def groups(self) -> Table:
        return self._group_table(self.model.unit).measuring(self._quantity)

    @cached_property
    @public
    def new_group(self) -> Table:
        pair = self._data.pair
        index = pair.names if pair.width > 1 else pd.Index([NEW_GROUP])
        return Table(*self._posterior(np.array([len(self._data.labels)])), index).measuring(self._quantity)

    @property
    @public
    def shrinkage(self) -> Series:
        groups, pair = self._groups, self._data.pair
        strength, size = pair.size(groups.concentration(groups.rule.points)), pair.size(self._data.values)
        shares = population_share(groups.rule.weights, strength, size * (not groups.pooled))
        return self.groups.series(shares.repeat(pair.width), "shrinkage")

    # New rows

    def _for_rows(self, rows: Rows, effects: Effects, size: Floats | None = None, add: bool = False) -> Table:
        """Answer for each row. If rows name their categories, ``add`` makes one sample of a group's rows."""
        model, pair = self.model, self._data.pair
        category, pooled = model.named_cells(rows, pair), model.pooling == "complete"
        index = pair.index(rows.index) if category is None else rows.index
        keys = RowKeys.of_cells(len(rows), pair.width if category is None else 1, rows.frame)
        if not kept_terms(effects, [] if pooled else [term_name(model.group)]) and not pooled:
            if model.pooling == "none":
                raise ValueError(
                    "Unpooled groups have no common mean to predict. Leave out effects, or use "
                    f"{model.instead('partial')}."
                )
            mean = self.take(np.tile(np.arange(pair.width), len(rows)) if category is None else category)
            return Table(mean.marginals, mean.joint, index, keys=keys)
        groups, extras, cells = np.zeros(len(rows), dtype=np.intp), {}, None
        add = add and category is not None
        if not pooled or (add and model.group is not None):
            fitted = self.statistics.kept
            groups, new = assign_groups(self._data.labels, rows, model.group, fitted, model.outcome_columns)
            extras = {} if pooled else {"new_group": new.repeat(pair.width) if category is None else new}
        if category is not None:
            sample = np.arange(len(rows))
            if add:
                groups, sample = np.unique(groups, return_inverse=True)
                size = floats(np.bincount(sample, size))
            cells = sample * pair.width + category
        return Table(*self._posterior(groups, size, cells), index, extras, keys=keys)

    @public
    def get_prediction(self, new: Any, effects: Effects = True) -> Table:
        """Return the table of the rate, proportion or shares for each row of ``new``.

        Shares are indexed by (row, category); but if every row names an answer, each has the share of its
        own. ``effects=False`` gives the population's mean in place of the row's group.
        """
        return self._for_rows(Rows(as_frame(new), []), effects).measuring(self._quantity)

    @public
    def predict(self, new: Any, effects: Effects = True) -> Any:
        """Return the means of `get_prediction` on the index of ``new``, with a column for each category."""
        rows, pair = Rows(as_frame(new), []), self._data.pair
        means = self._for_rows(rows, effects).params
        if pair.width == 1 or self.model.named_cells(rows, pair) is not None:
            return means
        return pd.DataFrame(means.to_numpy().reshape(len(rows), pair.width), rows.index, pair.names)

    @public
    def predictive(self, new: Any, *, trials: Hashable | None = None) -> Table:
        """Return the table of new counts, laid out as in `get_prediction`.

        Parameters
        ----------
        new : table
            It has the exposure or the trials. The number of new answers is a row's total over the count
            columns, or its group's total of ``counts``, or else 1.
        trials : int or column name, optional
            The size of each row's new sample, in place of that.
        """
        frame, model, pair = as_frame(new), self.model, self._data.pair
        if isinstance(trials, int | np.integer) and not has_column(frame, trials):
            frame, trials = frame.assign(**{"trials=": trials}), "trials="  # no column of the model's
        columns = model.size_columns if trials is None else [trials]
        if (each := model.named_cells(Rows(frame, []), pair) is None) and not model.counts_in_rows:
            frame = frame.drop(columns=model.outcome_columns, errors="ignore")  # some did not answer

        def answer(rows: Rows) -> Table:
            size = model.read_size(rows, columns)
            return self._for_rows(rows, True, size, add=trials is None and bool(columns))

        table = for_each_row(frame, columns, self.options.missing, answer, pair.index if each else None)
        return table.measuring(Quantity(f"Count of {self._outcome}"))

    # Checks and comparisons

    def _refuse_weights(self, what: str) -> None:
        if self._data.weighted:
            raise ImproperError(
                f"Weighted counts are not the outcomes of a multinomial, so they have no {what}."
            )

    def _refuse_collapsed(self) -> None:
        if self.statistics.collapsed:
            raise DataError(
                "Rows that came in blocks were added up, not kept. To check them, fit a table in memory, "
                'or give group= together with pooling="complete".'
            )

    @property
    def data_key(self) -> Hashable:
        return super().data_key if self._data.key is None else (super().data_key, self._data.key)

    def outcomes(self) -> Outcomes:
        self._refuse_collapsed()
        groups, data, model = self._groups, self._data, self.model
        replicates: Replicates = GivenPopulation(data, groups.rule.sample, groups.concentration)
        if groups.pooled:
            draw = partial(groups.new_group()[1].sample, rows=np.arange(data.pair.width))
            replicates = GivenParameters(data, draw, np.zeros(len(data.labels), dtype=np.intp))
        remedies = {"dispersion": f"Learn how much they differ, with {model.instead('partial')}."}
        unit = "group" if self.statistics.keyed else "row"
        return replicates.outcomes(self._outcome, unit, {} if model.pooling == "partial" else remedies)

    def rows_within(self) -> Outcomes | str | None:
        model, data, kept = self.model, self._data, self.statistics.kept
        if not self.statistics.keyed or not model.counts_in_rows:
            return None
        if kept is None:
            return IN_BLOCKS
        rows = kept.rows()
        counts, group = np.stack(model.read(rows)), locate(data.labels, rows, model.group)
        repeated = np.bincount(group)[group] > 1  # a group's only row was tested as the group
        if not repeated.any():
            return None
        counts = counts[:, repeated]
        distinct, group = np.unique(group[repeated] * (not self._groups.pooled), return_inverse=True)
        draw = partial(self._posterior(distinct)[1].sample, rows=np.arange(len(distinct) * data.pair.width))
        within = Counts(data.pair, rows.index[repeated], counts, None, {})
        remedy = 'To let each row have its own parameter, leave out group= and use pooling="partial".'
        return GivenParameters(within, draw, group).outcomes(self._outcome, "row", {"dispersion": remedy})

    # The summary

    @property
    def _outcome(self) -> Hashable:
        first, *others = columns = self.model.outcome_columns
        return ", ".join(map(str, columns)) if others else first

    @property
    def _quantity(self) -> Quantity:
        return Quantity(self.model.quantity)

    def display(self) -> Display:
        model, pair = self.model, self._data.pair
        sampling = None
        if pair.width == 1:
            sampling = Sampling(
                str(next(iter(model.size_columns), "Number of rows")), pair.sampling, model.unit
            )
        if model.pooling == "partial":
            groups = self.groups if self.nobs else None
            limits = partial(pair.confidence_limits, self._data.values) if pair.width == 1 else None
            return Display(self._quantity, groups, 0, pair.width, sampling=sampling, raw_limits=limits)
        groups = self if model.pooling == "none" and self.nobs else None
        return Display(self._quantity, groups, sampling=sampling, alike=model.pooling == "complete")

    @abstractmethod
    def _priors_and_notes(self) -> tuple[list[str], list[str]]:
        """Return the summary's lines on the priors, and its notes."""

    def description(self) -> Description:
        model, data = self.model, self._data
        facts, (priors, notes) = {**data.facts, "Pooling": str(model.pooling)}, self._priors_and_notes()
        if model.pooling != "complete" or model.group is not None:
            facts["No. Groups"] = f"{len(data.labels):,}"
        return Description(str(self._outcome), facts, priors, [*notes, *data.notes])
