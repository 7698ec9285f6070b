"""What the results under a normal prior add for a meta-analysis."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.errors import ImproperError, check_probability, public
from bayesreg.normal.hierarchy.heterogeneity import CochranQ, pooling_weights
from bayesreg.normal.hierarchy.posterior import Posterior
from bayesreg.normal.results.base import NormalResults
from bayesreg.report.text import number
from bayesreg.results.labels import named
from bayesreg.results.protocol import Display, need_data
from bayesreg.results.table import Series
from bayesreg_kernels.arrays import Floats

_TAILS = np.array([[0.025, 0.975]])


class ReviewResults(NormalResults, ABC):
    """The heterogeneity of studies whose true effects are normal, and their weights."""

    @cached_property
    def _q(self) -> CochranQ:
        return CochranQ(self._tree)

    @abstractmethod
    def _spread(self, alpha: float) -> Floats:
        """Return the estimate of the sd between studies, and the ends of its interval."""

    @property
    def _weighting(self) -> Posterior:
        """The sds under which the studies are weighted."""
        return self._posterior

    @property
    @public
    def weights(self) -> Series:
        """Each group's share of the pooled estimate: 1 / (se^2 + tau^2), scaled to sum to 1.

        `HierNormal` averages the shares over the posterior of the sds. With nested levels, a group has its
        share of its parent's. With covariates, these are the weights of the regression.
        """
        need_data(self, "weights")
        return self.groups.series(pooling_weights(self._weighting), "weight")

    @public
    def heterogeneity(self, alpha: float = 0.05) -> Series:
        """Return Cochran's ``Q`` with its ``df`` and ``pvalue``, and ``I2`` and ``tau`` with their intervals.

        Q is the sum of the squared standardised residuals if tau were 0. I2 is tau^2 / (tau^2 + s^2), where
        s^2 is a typical sampling variance. With covariates, all are of what those leave unexplained.

        `EmpiricalBayesNormal` gives its estimate of tau, and the Q-profile interval: the values at which
        the generalised Q is not extreme for its chi-squared distribution. `HierNormal` gives posterior
        medians and intervals, and with nested levels, of all their variances together.

        Parameters
        ----------
        alpha : float
            The probability outside the intervals.

        Examples
        --------
        >>> import bayesreg as br
        >>> results = br.EmpiricalBayesNormal("effect", se="se").fit(br.datasets.eight_schools())
        >>> results.heterogeneity()[["Q", "df", "pvalue", "I2"]].round(2).to_dict()
        {'Q': 4.71, 'df': 7.0, 'pvalue': 0.7, 'I2': 0.0}
        """
        check_probability("alpha", alpha)
        need_data(self, "heterogeneity")
        if not self._columns.known_errors:
            raise ValueError(
                "Q and I-squared are of estimates with se= or variance=. For raw rows, the share of variance "
                'between groups is derive(icc=lambda d: d["tau"] ** 2 / (d["tau"] ** 2 + d["sigma"] ** 2)).'
            )
        if self._tree.moderated is not None:
            raise ValueError("Q is chi-squared only where the errors are known. For it, fit without df=.")
        if not self._can_differ:
            raise ImproperError("Heterogeneity takes more studies than there are coefficients between them.")
        q, tau = self._q, self._spread(alpha)
        return pd.Series(
            [q.statistic, q.df, special.chdtrc(q.df, q.statistic), *q.i_squared(tau), *tau],
            named(["Q", "df", "pvalue", "I2", "I2_lower", "I2_upper", "tau", "tau_lower", "tau_upper"]),
            name="heterogeneity",
        )

    @property
    def _can_differ(self) -> bool:
        known = self._columns.known_errors and self._tree.moderated is None
        return known and len(self._tree.variance) > 1 and self._q.df > 0

    @cached_property
    def _reported(self) -> dict[str, float]:
        """The `heterogeneity` that the summary and the plots print."""
        return {str(name): value for name, value in self.heterogeneity().items()}

    def display(self) -> Display:
        return replace(super().display(), review=self._review if self._columns.known_errors else None)

    def _review(self) -> tuple[Series, str]:
        if not self._can_differ:
            return self.weights, ""
        found = self._reported
        share = f", I-squared = {found['I2']:.1%}" * bool(np.isfinite(found["I2"]))
        return self.weights, f"{_q_in_words(found)}{share}, tau = {number(found['tau'], 2)}"

    def _review_notes(self, estimate: str, interval: str) -> list[str]:
        """Return the summary's notes on heterogeneity and on a new study, naming the kind of each number."""
        if not self._columns.known_errors or not self.nobs:
            return []
        notes, sloped = [], self.statistics.has_slopes
        if self._can_differ:
            found = self._reported
            notes.append(f"{'Residual heterogeneity' if sloped else 'Heterogeneity'}: {_q_in_words(found)}.")
            share, lower, upper = (f"{found[name]:.1%}" for name in ("I2", "I2_lower", "I2_upper"))
            if np.isfinite(found["I2"]):
                spread = f" ({estimate}; 95% {interval} {lower} to {upper})" * (lower != upper)
                notes.append(f"I-squared: {share}{spread}.")
        ends = self.new_group.marginals.quantile(_TAILS)[0]
        bounds = ", ".join(number(end, 4, float(np.ptp(ends)) / 4) for end in ends)
        where = " at the average covariates" * sloped
        return [*notes, f"The 95% interval for the true effect in a new study{where} is [{bounds}]."]


def p_in_words(pvalue: float) -> str:
    """Return a p-value as a report prints it."""
    return "p < 0.0001" if pvalue < 1e-4 else f"p = {pvalue:.2g}"


def _q_in_words(found: dict[str, float]) -> str:
    return f"Q = {number(found['Q'])} (df {found['df']:,.0f}, {p_in_words(found['pvalue'])})"
