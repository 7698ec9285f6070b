"""Shares under a fixed prior, where every answer has a closed form."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from bayesreg.conjugate import pooling
from bayesreg.conjugate.answers import ShareCounts
from bayesreg.conjugate.share_results import GroupShares, ShareModel, ShareResults
from bayesreg.data.groups import GroupSums, listed
from bayesreg.distributions.counts import log_coefficient, log_dirichlet_multinomial
from bayesreg.distributions.gaussian import Gaussian
from bayesreg.errors import DataError, ImproperError, public
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.inference.influence import WIDENING, shift_notes
from bayesreg.inference.rules import Rule
from bayesreg.priors import Dirichlet
from bayesreg.results.estimator import Options
from bayesreg.results.table import Series, Table, check_cells
from bayesreg_kernels.arrays import Floats


def under_prior(data: ShareCounts, alpha: Floats, pooled: bool) -> GroupShares:
    """Return the groups' posteriors under Dirichlet(alpha)."""
    return GroupShares(data, Rule.at(alpha), np.transpose, pooled)


def given_the_rest(counts: Floats, alpha: Floats) -> Floats:
    """Return the log probability of each group's counts, when all groups share their shares."""
    return log_dirichlet_multinomial(
        list(counts), list(alpha[:, None] + (counts.sum(axis=1, keepdims=True) - counts))
    )


class FixedShareResults(ShareResults):
    """The results under complete pooling, or none."""

    def __init__(self, model: ShareModel, sums: GroupSums, options: Options, data: ShareCounts) -> None:
        self._prior = model.prior or Dirichlet((2 * len(data.categories)) ** -0.5)
        self._alpha = self._prior.concentration(data.categories.tolist())
        self._groups = groups = under_prior(data, self._alpha, model.pooling == "complete")
        params = (
            Table(*groups.shared(), data.categories)
            if groups.pooled or not len(data.labels)
            else groups.table()
        )
        super().__init__(model, sums, options, params, Diagnostics(method="closed form"))

    @property
    def _counts(self) -> Floats:
        """The counts behind each set of shares, as categories by sets."""
        counts = self._groups.data.counts
        return counts.sum(axis=1, keepdims=True) if self._groups.pooled or not counts.size else counts

    @cached_property
    @public
    def log_evidence(self) -> float:
        self._refuse_weights("evidence")
        counts = list(self._counts)
        in_order = log_dirichlet_multinomial(counts, list(self._alpha)) - log_coefficient(counts)
        return float(in_order.sum() + self._groups.data.log_constant.sum())

    @public
    def normal_approximation(self, use_prior: bool = True) -> Table:
        check_cells(len(self), len(self), "covariances", "Fit fewer groups.")
        excess = self._counts.T + (self._alpha - 1) * use_prior
        if not (inside := excess.ravel() > 0).all():
            raise ImproperError(pooling.ON_BOUNDARY.format(listed(self.index[~inside])))
        total = excess.sum(axis=1, keepdims=True)
        covariances = [(np.diag(p) - np.outer(p, p)) / n for p, n in zip(excess / total, total, strict=True)]
        normal = Gaussian((excess / total).ravel(), block_diag(*covariances))
        return Table(normal.marginals(), normal, self.index)

    def held_out(self) -> Series:
        data, alpha = self._groups.data, self._alpha
        if not self.model._wide and self.model.group is None:  # the units are the respondents
            self._refuse_weights("leave-one-out without group")
            counts = data.counts[:, 0]
            check_cells(int(counts.sum()), 1, "answers", "Give group=, to leave out groups.")
            values = np.log((alpha + counts - 1) / (alpha.sum() + counts.sum() - 1))
            return pd.Series(values, index=data.categories).repeat(counts.astype(np.intp).tolist())
        if self.statistics.collapsed:
            raise DataError(pooling.COLLAPSED)
        values = (
            given_the_rest(data.counts, alpha)
            if self._groups.pooled
            else log_dirichlet_multinomial(list(data.counts), list(alpha))
        )
        return pd.Series(values + self._allocation, index=data.labels)

    def widened(self, factor: float) -> ShareModel:
        return self.model.with_prior(self._prior.widened(factor))

    def _priors_and_notes(self) -> tuple[list[str], list[str]]:
        line = f"{'' if self._groups.pooled else 'each set of '}shares ~ {self._prior}"
        if self.model.prior is not None or not self.nobs:
            return [line], []
        alpha, wider = (self._counts.T + self._alpha / k for k in (1, WIDENING**2))
        total = alpha.sum(axis=1, keepdims=True)
        shifts = (
            np.abs(wider / wider.sum(axis=1, keepdims=True) - alpha / total)
            / np.sqrt(alpha * (total - alpha) / (total + 1))
            * total
        )
        return [f"{line} (default)"], shift_notes(cast(Sequence[Hashable], self.index), shifts.ravel())
