"""Rates and proportions under a fixed prior, where every answer has a closed form."""

from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesreg.conjugate.model import CountModel
from bayesreg.conjugate.pair import Pair
from bayesreg.conjugate.pooling import ON_BOUNDARY
from bayesreg.conjugate.results import CountResults, Groups
from bayesreg.data.groups import GroupSums, distinct_rows, listed
from bayesreg.distributions.families import Family, Normal
from bayesreg.distributions.mixture import Mixture
from bayesreg.errors import ImproperError, public
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.inference.influence import WIDENING, shift_notes
from bayesreg.inference.joints import Unconditional
from bayesreg.inference.rules import Rule
from bayesreg.results.estimator import Options
from bayesreg.results.protocol import Outcomes
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, Ints, floats

_REMEDY = "Give a proper prior, such as prior=priors.Gamma.from_interval(lower, upper)."


def fixed_rule(pair: Pair, a: float, b: float) -> Rule:
    """Return the prior (a, b) as a rule of one node."""
    return Rule.at(pair.points(floats(a), floats(b))[0])


def pooled_outcomes(groups: Groups, observed: Series) -> Outcomes:
    """Return the units of complete pooling, whose one parameter is all that they share."""
    joint, first = groups.posterior(np.zeros(1, dtype=np.intp))[1], np.zeros(1, dtype=np.intp)
    return Outcomes(observed, partial(joint.sample, rows=first), partial(_given_parameter, groups))


def _given_parameter(groups: Groups, points: Floats, units: Ints) -> Family:
    return groups.model._pair.sampling(groups.size[units, None], points[:, 0])


class FixedPriorResults(CountResults):
    """The results under complete pooling, or none."""

    _a: float
    _b: float

    def __init__(self, model: CountModel[Any], sums: GroupSums, options: Options) -> None:
        pair, pooled = model._pair, model.pooling == "complete"
        self._a, self._b = pair.default if model.prior is None else vars(model.prior).values()
        self._groups = Groups(model, sums, fixed_rule(pair, self._a, self._b), pooled)
        size = self._groups.size
        if self._b == 0 and not (size.any() if pooled else len(size) and size.all()):
            where = "" if pooled or not len(size) else f" in {listed(sums.labels[size == 0])}"
            other = ' Or use pooling="partial", or drop those rows and unused categories.' * bool(where)
            raise ImproperError(
                f"Jeffreys' prior is improper, and there is no exposure{where}. {_REMEDY}{other}"
            )
        if pooled or not len(size):
            params = Table(*self._groups.posterior(np.zeros(1, dtype=np.intp)), pd.Index([pair.parameter]))
        else:
            params = self._groups.table()
        super().__init__(model, sums, options, params, Diagnostics(method="closed form"))

    def _check_new_group(self) -> None:
        if self._b == 0 and not self._groups.pooled:
            raise ImproperError(
                f'A new group has only the improper default prior. {_REMEDY} Or use pooling="partial".'
            )

    @property
    def _data(self) -> tuple[Floats, Floats]:
        """The events and size behind each parameter."""
        return self._groups.totals(np.arange(len(self)))

    def _log_probability(self, a: Floats, b: Floats, events: Floats, size: Floats) -> Floats:
        return self.model._pair.predictive(size, a, b).log_pmf(events)

    @cached_property
    @public
    def log_evidence(self) -> float:
        if self._b == 0:
            raise ImproperError(f"Jeffreys' prior is improper, so there is no evidence. {_REMEDY}")
        events, size = self._data
        codes, first = distinct_rows(events, size)
        totals = self._log_probability(floats(self._a), floats(self._b), events[first], size[first])[codes]
        constants = self.statistics.sums[2].sum() - self.model._pair.log_constant(events, size).sum()
        return float(totals.sum() + constants)

    @public
    def normal_approximation(self, use_prior: bool = True) -> Table:
        pair = self.model._pair
        a, b = (self._a, self._b) if use_prior else pair.flat
        mode, variance = pair.mode(*pair.updated(floats(a), floats(b), *self._data))
        if not (inside := (variance > 0) & np.isfinite(variance)).all():
            raise ImproperError(ON_BOUNDARY.format(listed(self.index[~inside])))
        normal = Normal(mode, np.sqrt(variance))
        return Table(Mixture.exact(normal), Unconditional(normal).joint(), self.index)

    def _totals(self) -> Outcomes:
        if self._groups.pooled:
            return pooled_outcomes(self._groups, self._observed())
        self._check_new_group()
        return Outcomes(self._observed(), self._groups.rule.sample, self._groups.given_population)

    def held_out(self) -> Series:
        self._check_new_group()
        events, size, pooled = self._groups.events, self._groups.size, self._groups.pooled
        others = (events.sum() - events) * pooled, (size.sum() - size) * pooled
        a, b = self.model._pair.updated(floats(self._a), floats(self._b), *others)
        if not np.all(b > 0):
            raise ImproperError(f"Without its one exposed row, the posterior is improper. {_REMEDY}")
        return pd.Series(
            self._log_probability(a, b, events, size) + self._allocation, index=self._observed().index
        )

    def widened(self, factor: float) -> CountModel[Any]:
        # Jeffreys' prior is half an event in no exposure; a hair of exposure makes that a Gamma.
        rate = self._b or 1e-12 * float(self._data[1].min())
        return self.model.with_prior(self.model._pair.prior(self._a, rate).widened(factor))

    def _priors_and_notes(self) -> tuple[list[str], list[str]]:
        pair, given = self.model._pair, self.model.prior
        prior = "Jeffreys, proportional to rate^(-1/2)" if self._b == 0 else pair.prior(self._a, self._b)
        name = pair.parameter if self._groups.pooled else f"each {pair.parameter}"
        lines = [f"{name} ~ {prior}{'' if given else ' (default)'}"]
        if given is not None or not self.nobs:
            return lines, []
        (mean, variance), (wider, _) = (
            pair.family(*pair.updated(floats(self._a / k), floats(self._b / k), *self._data)).moments()
            for k in (1, WIDENING**2)
        )
        return lines, shift_notes(
            cast(Sequence[Hashable], self.index), np.abs(wider - mean) / np.sqrt(variance)
        )
