"""The results of rates and proportions: what holds under any pooling."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesreg.conjugate.model import CountModel
from bayesreg.conjugate.pair import Conjugates, Pair
from bayesreg.conjugate.pooling import COLLAPSED, group_table
from bayesreg.data.frames import as_frame, optional
from bayesreg.data.groups import GroupSums, Labels, check_spelling, distinct_rows
from bayesreg.data.new_rows import assign_groups
from bayesreg.data.rows import Rows
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.families import Family, Gamma
from bayesreg.distributions.mixture import Mixture
from bayesreg.distributions.views import Repeated, Rescaled
from bayesreg.errors import DataError, public
from bayesreg.inference.joints import Independent, NewCounts, Shared
from bayesreg.inference.mixing import mix
from bayesreg.inference.rules import Rule
from bayesreg.inference.shrinkage import population_share
from bayesreg.results.protocol import Description, Display, Outcomes
from bayesreg.results.results import NEW_GROUP, Results
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, Ints


class Groups:
    """The conjugate posteriors of groups, observed and new, mixed over a ``rule`` for the population.

    Under complete pooling all groups are one, which has all the data.
    """

    def __init__(self, model: CountModel[Any], sums: GroupSums, rule: Rule, pooled: bool) -> None:
        self.model, self.labels, self.rule, self.pooled = model, sums.labels, rule, pooled
        self.events, self.size = sums.sums[:2]
        if sums.keyed:
            check_spelling(sums.labels)

    def totals(self, groups: Ints) -> tuple[Floats, Floats]:
        """Return the data behind each group's parameter. A number past the last is a new group."""
        if self.pooled:
            return np.full(len(groups), self.events.sum()), np.full(len(groups), self.size.sum())
        at = np.minimum(groups, len(self.events))
        return np.append(self.events, 0)[at], np.append(self.size, 0)[at]

    def posterior(
        self, groups: Ints | None = None, new_size: Floats | None = None
    ) -> tuple[Marginals, Joint]:
        """Return the posterior of these groups' parameters (all, by default), or of new events in them."""
        pair = self.model._pair
        if groups is None and not self.pooled:
            events, size = self.events, self.size
            joint: Joint = Independent(self.rule, Conjugates(pair, events, size), len(events))
        else:
            groups = np.arange(len(self.events)) if groups is None else groups
            distinct, codes = np.unique(groups * (not self.pooled), return_inverse=True)
            joint = Shared(
                Independent(self.rule, Conjugates(pair, *self.totals(distinct)), len(distinct)), codes
            )
            events, size = self.totals(groups)
        if new_size is None:
            return _marginals(pair, self.rule, events, size), joint
        codes, first = distinct_rows(events, size, new_size)
        predictives = Conjugates(pair, events[first], size[first], new_size[first])
        return Repeated(mix(self.rule, predictives, len(first)), codes), NewCounts(
            joint, pair.sampling, new_size
        )

    def given_population(self, points: Floats, groups: Ints) -> Family:
        """Return the groups-by-points distribution of their events, with their parameters integrated out."""
        return self.model._pair.predictive(self.size[groups, None], *self.model._pair.population(points))

    def table(self) -> Table:
        """Return the table of the observed groups."""
        extras = {"raw": self.events / self.size, "size": self.size * self.model._unit}
        return Table(*self.posterior(), self.labels, extras)


def _marginals(pair: Pair, rule: Rule, events: Floats, size: Floats) -> Marginals:
    """Return the groups' marginals, solving each distinct problem once."""
    if len(rule) == 1 and pair.family is Gamma:  # gammas of one shape differ only in scale
        (shape,), (rate,) = pair.population(rule.points)
        codes, first = distinct_rows(events)
        return Rescaled(
            Repeated(Mixture.exact(Gamma(shape + events[first], np.ones(1))), codes), 1 / (rate + size)
        )
    codes, first = distinct_rows(events, size)
    return Repeated(mix(rule, Conjugates(pair, events[first], size[first]), len(first)), codes)


class CountResults(Results):
    """The results of `PoissonGamma` and `HierBetaBinomial`."""

    model: CountModel[Any]
    statistics: GroupSums
    _groups: Groups

    @cached_property
    @public
    def groups(self) -> Table:
        return self._groups.table()

    @property
    @public
    def shrinkage(self) -> Series:
        rule = self._groups.rule
        a, b = self.model._pair.population(rule.points)
        strength = b if self.model._pair.family is Gamma else a + b
        shares = population_share(rule.weights, strength, self._groups.size * (not self._groups.pooled))
        return self.groups.series(shares, "shrinkage")

    def _check_new_group(self) -> None:
        """Raise ImproperError if a group without data has no distribution."""

    def _table(
        self, groups: Ints, index: Labels, new_size: Floats | None = None, **extras: NDArray[Any]
    ) -> Table:
        if (groups >= len(self._groups.events)).any():
            self._check_new_group()
        return Table(*self._groups.posterior(groups, new_size), index, extras)

    @cached_property
    @public
    def new_group(self) -> Table:
        return self._table(np.array([len(self._groups.events)]), pd.Index([NEW_GROUP]))

    def _for_rows(self, rows: Rows, new_size: Floats | None) -> Table:
        if self.model.pooling == "complete":
            return self._table(np.zeros(len(rows), dtype=np.intp), rows.index, new_size)
        groups, unseen = assign_groups(self.statistics.labels, rows, self.model.group)
        return self._table(groups, rows.index, new_size, new_group=unseen)

    @public
    def get_prediction(self, new: Any) -> Table:
        return self._for_rows(Rows(as_frame(new), []), None)

    @public
    def predictive(self, new: Any) -> Table:
        rows = Rows(as_frame(new), optional(self.model._columns[1]))
        return self._for_rows(rows, self.model._read_size(rows))

    @cached_property
    @public
    def _allocation(self) -> Floats:
        """The log probability of each group's rows, given their total."""
        events, size, constant = self.statistics.sums
        return constant - self.model._pair.log_constant(events, size)

    def _observed(self) -> Series:
        if self.statistics.collapsed:
            raise DataError(COLLAPSED)
        return pd.Series(self._groups.events, index=self.statistics.labels, name=self.model._columns[0])

    @abstractmethod
    def _totals(self) -> Outcomes:
        """Return the groups' total events as outcomes."""

    def outcomes(self) -> Outcomes:
        totals = self._totals()
        return replace(
            totals,
            log_probability=lambda points, units: (
                totals.log_likelihood(points, units) + self._allocation[units, None]
            ),
        )

    def display(self) -> Display:
        unit, learnt = self.model._unit, self.model.pooling == "partial"
        name = "rate" if self.model._pair.family is Gamma else "proportion"
        quantity = f"{name} of {self.model._columns[0]}" + (f" per {unit:,g}" if unit != 1 else "")
        return Display(quantity, group_table(self, self.model.pooling), *((0, 1) if learnt else (None, None)))

    @abstractmethod
    def _priors_and_notes(self) -> tuple[list[str], list[str]]:
        """Return the summary's lines on the priors, and its notes."""

    def description(self) -> Description:
        facts = {
            "Total events": f"{self._groups.events.sum():,.0f}",
            **self.model._facts(),
            "Pooling": str(self.model.pooling),
        }
        if self.model.pooling != "complete" or self.statistics.keyed:
            facts["No. Groups"] = f"{len(self._groups.events):,}"
        return Description(str(self.model._columns[0]), facts, *self._priors_and_notes())
