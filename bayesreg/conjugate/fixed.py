"""Complete pooling and none: under a fixed prior, every answer has a closed form."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesreg.conjugate.groups import Groups
from bayesreg.conjugate.model import CountModel
from bayesreg.conjugate.results import ON_BOUNDARY, CountResults
from bayesreg.conjugate.sums import Counts, GroupSums
from bayesreg.data.groups import listed
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.errors import ImproperError, public
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.inference.influence import WIDENING, shift_notes
from bayesreg.results.estimator import Options
from bayesreg.results.protocol import Outcomes
from bayesreg.results.table import Series, Table, check_cells
from bayesreg_kernels.arrays import Floats, Ints

_REMEDY = "Give a proper prior, such as prior=priors.Gamma.from_interval(lower, upper)."


class FixedPriorResults(CountResults):
    """The results under complete pooling, or none. A prior of None is Jeffreys' for a rate, and improper."""

    def __init__(self, model: CountModel[Any], sums: GroupSums, options: Options, data: Counts) -> None:
        pair, pooled = data.pair, model.pooling == "complete"
        self._data, self._prior = data, model.prior or pair.default
        self._alpha = pair.alpha(self._prior)
        self._groups = Groups.under(data, self._alpha, pooled, vague=model.prior is None and not pooled)
        shared = pooled or not len(data.labels)
        #: The counts behind the parameters.
        self._counts = data.totals if shared else data.values
        if self._prior is None and not (size := pair.size(self._counts)).all():
            where = "" if shared else f" in {listed(data.labels[size == 0])}"
            other = ' Or use pooling="partial", or drop those rows and unused categories.' * bool(size.any())
            raise ImproperError(
                f"Jeffreys' prior is improper, and there is no exposure{where}. {_REMEDY}{other}"
            )
        params = Table(*self._groups.new_group(), pair.names) if shared else self._group_table(model.unit)
        super().__init__(model, sums, options, params, Diagnostics(method="closed form"))

    def _check_new_group(self) -> None:
        if self._prior is None and not self._groups.pooled:
            raise ImproperError(
                f'A new group has only the improper default prior. {_REMEDY} Or use pooling="partial".'
            )

    def _posterior(
        self, groups: Ints | None = None, new_size: Floats | None = None, cells: Ints | None = None
    ) -> tuple[Marginals, Joint]:
        if groups is not None and (groups >= len(self._data.labels)).any():
            self._check_new_group()
        return super()._posterior(groups, new_size, cells)

    def _each_alone(self) -> Floats:
        """Return the log probability of each group's rows under the prior."""
        data, (codes, first) = self._data, self._data.distinct()
        return data.pair.log_probability(data.values[:, first], self._alpha)[codes] + data.allocation

    @cached_property
    @public
    def log_evidence(self) -> float:
        self._refuse_weights("evidence")
        if self._prior is None:
            raise ImproperError(f"Jeffreys' prior is improper, so there is no evidence. {_REMEDY}")
        if not self._groups.pooled:
            return float(self._each_alone().sum())
        pair, totals = self._data.pair, self._data.totals
        in_order = pair.log_probability(totals, self._alpha) - pair.log_constant(totals)
        return float(in_order[0] + np.sum(cast(Floats, self._data.log_constant)))

    @public
    def normal_approximation(self, use_prior: bool = True) -> Table:
        alpha = self._alpha if use_prior else None
        table = Table(
            *self._data.pair.normal_approximation(self._counts, alpha), self.index, keys=self.row_keys
        )
        if not (inside := np.isfinite(table.params.to_numpy())).all():
            raise ImproperError(ON_BOUNDARY.format(listed(self.index[~inside])))
        return table

    def outcomes(self) -> Outcomes:
        self._check_new_group()
        return super().outcomes()

    def held_out(self) -> Series:
        data, alpha = self._data, self._alpha
        if not self.model.counts_in_rows and self.model.group is None:  # the units are the respondents
            self._refuse_weights("leave-one-out without group")
            counts = data.totals[:, 0]
            check_cells(int(counts.sum()), 1, "answers", "Give group=, to leave out groups.")
            values = np.log((alpha + counts - 1) / (alpha.sum() + counts.sum() - 1))
            return pd.Series(values, index=data.pair.names).repeat(counts.astype(np.intp).tolist())
        self._refuse_collapsed()
        self._check_new_group()
        if self._prior is None and np.count_nonzero(data.pair.size(data.values)) < 2:
            raise ImproperError(f"Without its one exposed row, the posterior is improper. {_REMEDY}")
        return pd.Series(
            data.given_the_rest(alpha) if self._groups.pooled else self._each_alone(), data.labels
        )

    def widened(self, factor: float) -> CountModel[Any]:
        # Jeffreys' prior is half an event in no exposure; a negligible exposure makes that a Gamma.
        prior = self._prior or self._data.pair.prior(
            self._alpha + np.array([0, 1e-12 * self._counts[1].min()])
        )
        return self.model.with_prior(prior.widened(factor))

    def _priors_and_notes(self) -> tuple[list[str], list[str]]:
        pair, prior = self._data.pair, self._prior or "Jeffreys, proportional to rate^(-1/2)"
        line = f"{'' if self._groups.pooled else 'each '}{pair.parameter} ~ {prior}"
        if self.model.prior is not None:
            return [line], []
        (mean, variance), (wider, wider_variance) = (
            pair.family(*pair.split(self._counts + self._alpha[:, None] / k)).moments()
            for k in (1, WIDENING**2)
        )
        shifts = (np.abs(wider - mean) / np.sqrt(variance)).T.ravel()
        ends = shifts + 2 * np.abs(np.sqrt(wider_variance / variance) - 1).T.ravel()
        return [f"{line} (default)"], shift_notes(
            cast(Sequence[Hashable], self.index), shifts, ends
        ) if self.nobs else []
