"""Partial pooling by empirical Bayes, with the maximum-likelihood population plugged in."""

import math
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.conjugate.groups import Groups
from bayesreg.conjugate.hierarchy import PartialResults, estimates
from bayesreg.conjugate.model import CountModel
from bayesreg.conjugate.population import Population
from bayesreg.conjugate.sums import Counts, GroupSums
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.clipped import Clipped
from bayesreg.distributions.gaussian import Gaussian
from bayesreg.distributions.views import Stacked, WithMoments
from bayesreg.errors import ImproperError, public
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.inference.held_out import held_out_of_maximum
from bayesreg.inference.rules import Rule
from bayesreg.results.estimator import Options
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, Ints, floats

# The standard error of the log of the groups' sd, if a dozen groups were seen without noise. With a
# larger one, intervals that took the population as known would cover less than 90% of the time.
_MOST_ERROR = 0.2
_KNOWN = (
    "The population is plugged in at its maximum-likelihood value, which the data determine well. The "
    "groups' intervals take it as known, and its own are Wald's."
)
_UNCERTAIN = (
    "The means plug in the maximum-likelihood population. The data leave its spread uncertain, so the sds, "
    "intervals and draws are those of the full posterior under the default hyperprior."
)
_NO_SPREAD = (
    "The likelihood is greatest with no spread between groups, so each group's mean is the completely "
    "pooled one. Leave out method, for means that allow for some spread."
)


class PlugInResults(PartialResults):
    """The results of ``method="empirical"``.

    Where the population is too uncertain to be taken as known, only the means plug it in.
    """

    def __init__(
        self, model: CountModel[Any], sums: GroupSums, options: Options, data: Counts, population: Population
    ) -> None:
        self._data, self._population, pair = data, population, data.pair
        self._mode = mode = self._maximum_likelihood()
        self._alpha, self._averaged = pair.alpha(pair.default), None
        if mode is None:
            self._groups = Groups.under(data, self._alpha, pooled=True)
        else:
            self._groups = Groups(data, Rule.at(mode.point), pair.concentration)
        shortfall = None if mode else _NO_SPREAD
        if mode is not None and mode.sd[-1] * pair.spread_power <= _MOST_ERROR:
            params = Table((wald := estimates(pair, mode)).marginals(), wald, pair.hyperparameters)
        else:
            rule = population.posterior(options)
            self._averaged = Groups(data, rule, pair.concentration, smoothed=population.smoothed)
            full, shortfall = population.parameters(rule), shortfall or rule.diagnostics.shortfall
            params = Table(self._uncertain(full.marginals), full.joint, full.index)
        diagnostics = Diagnostics(
            method="empirical Bayes (plug-in)", error=math.nan, plug_in=True, shortfall=shortfall
        )
        super().__init__(model, sums, options, params, diagnostics)

    def _uncertain(self, full: Marginals) -> Marginals:
        """Return the estimates of the population, with the intervals of its ``full`` posterior."""
        pair, sd = self._data.pair, full.moments()[1]
        if self._mode is not None:
            return WithMoments(full, pair.values(self._mode.point[None])[0], sd)
        pooled = self._groups.new_group()[0].moments()[0]
        mean = WithMoments(full.take(np.arange(pair.width)), pooled, sd[:-1])
        # A spread of 0 must lie in its own interval, which keeps the posterior's upper limit.
        error = full.take(np.array([pair.width])).quantile(floats([[0.975]])) / special.ndtri(0.975)
        scale = list(pair.scales.values())[-1]
        spread = Clipped(Gaussian(np.zeros(1), error**2).marginals(), np.zeros(1), floats([scale.upper]))
        return Stacked([mean, spread])

    def _posterior(
        self, groups: Ints | None = None, new_size: Floats | None = None, cells: Ints | None = None
    ) -> tuple[Marginals, Joint]:
        plugged, joint = super()._posterior(groups, new_size, cells)
        if self._averaged is None:
            return plugged, joint
        marginals, joint = self._averaged.posterior(groups, new_size, cells)
        return WithMoments(marginals, plugged.moments()[0], marginals.moments()[1]), joint

    @property
    def log_evidence(self) -> float:
        self._refuse_weights("evidence")
        raise ImproperError(
            "A plug-in has no prior on its population, so no evidence. Leave out method, or see llf."
        )

    @cached_property
    @public
    def llf(self) -> float:
        """The log probability of the rows, at the maximum-likelihood population."""
        data, pair = self._data, self._data.pair
        if self._mode is not None:
            return self._mode.height + float(data.allocation.sum())
        pooled = data.totals[: pair.width] / pair.size(data.totals)
        return float(np.sum(pair.log_likelihood(data.values, pooled) + data.allocation))

    def held_out(self) -> Series:
        data, (codes, first) = self._data, self._data.distinct()
        pooled, log_probability = data.given_the_rest(self._alpha), partial(self._log_probability, first)
        if self._mode is None:
            return pd.Series(pooled, index=data.labels)

        def refit(unit: int) -> float:
            if (mode := self._population.without(first[unit]).maximum_likelihood()) is None:
                return float(pooled[first[unit]] - data.allocation[first[unit]])
            return float(log_probability(mode.point[None], np.array([unit]))[0, 0])

        values = held_out_of_maximum(self._mode, log_probability, len(first), refit)
        return pd.Series(values[codes] + data.allocation, index=data.labels)

    def widened(self, factor: float) -> NoReturn:
        raise ValueError('method="empirical" has no prior to vary. Leave out method, for the full posterior.')

    def _priors_and_notes(self) -> tuple[list[str], list[str]]:
        line = f"each {self._data.pair.parameter} ~ {self.fitted_prior} (estimated)"
        return [line], [_KNOWN if self._averaged is None else _UNCERTAIN]
