"""Partial pooling, with the population integrated out."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.conjugate.groups import Groups
from bayesreg.conjugate.model import CountModel
from bayesreg.conjugate.pair import Pair
from bayesreg.conjugate.population import Population
from bayesreg.conjugate.results import ON_BOUNDARY, CountResults
from bayesreg.conjugate.sums import Counts, GroupSums
from bayesreg.distributions.gaussian import Gaussian, GaussianOnScales
from bayesreg.errors import ImproperError, public
from bayesreg.inference.held_out import held_out
from bayesreg.inference.mode import Mode
from bayesreg.priors import Prior
from bayesreg.results.estimator import Options
from bayesreg.results.protocol import Display
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, Ints


def estimates(pair: Pair, mode: Mode) -> GaussianOnScales:
    """Return the hyperparameters at a mode, with normal errors on their unbounded scales."""
    steps = 1e-3 * np.linalg.cholesky(mode.covariance).T
    root = (pair.unbounded(mode.point + steps) - pair.unbounded(mode.point - steps)) / 2e-3
    mean, spread = pair.scales.values()
    normal = Gaussian(pair.unbounded(mode.point[None])[0], root.T @ root)
    return GaussianOnScales(normal, [mean] * pair.width + [spread])


class PartialResults(CountResults):
    """What full and empirical Bayes have in common."""

    _population: Population

    @property
    @public
    def fitted_prior(self) -> Prior:
        """The learnt population, as a prior object.

        It is the maximum-likelihood one under ``method="empirical"``, or the pooled posterior if that
        has no spread. Under full Bayes it is a typical one; ``new_group`` allows for its uncertainty.
        """
        groups, data = self._groups, self._data
        alpha = groups.concentration((groups.rule.weights @ groups.rule.points)[None])
        return data.pair.prior((alpha + data.totals * groups.pooled)[:, 0])

    def _maximum_likelihood(self) -> Mode | None:
        self._data.pair.check_maximum(self._data.values)
        return self._population.maximum_likelihood()

    @public
    def normal_approximation(self, use_prior: bool = True) -> Table:
        with_prior = use_prior and not self.diagnostics.plug_in
        if (mode := self._population.mode() if with_prior else self._maximum_likelihood()) is None:
            raise ImproperError(ON_BOUNDARY.format(repr(self.index[-1])))
        normal = estimates(self._data.pair, mode).delta_method()
        return Table(normal.marginals(), normal, self.index)

    def _log_probability(self, groups: Ints, points: Floats, units: Ints) -> Floats:
        """Return the units-by-points log probability of the counts of ``groups[units]``."""
        pair = self._data.pair
        return pair.log_probability(self._data.values[:, groups[units], None], pair.concentration(points))


class HierarchyResults(PartialResults):
    """The results of partial pooling, with the population integrated out."""

    def __init__(
        self, model: CountModel[Any], sums: GroupSums, options: Options, data: Counts, population: Population
    ) -> None:
        self._data, self._population = data, population
        self._rule = rule = population.posterior(options)
        self._groups = Groups(data, rule, data.pair.concentration, smoothed=population.smoothed)
        super().__init__(model, sums, options, population.parameters(rule), rule.diagnostics)

    @property
    def hyperposterior(self) -> pd.DataFrame:
        """The a-by-b table of posterior probabilities, under a `Discrete` hyperprior."""
        if (table := self._population.hyperposterior(self._rule)) is None:
            raise AttributeError("hyperposterior needs a Discrete hyperprior. Try pdf, for the densities.")
        return table

    @cached_property
    @public
    def log_evidence(self) -> float:
        self._refuse_weights("evidence")
        self._population.check_normalised()
        return self._rule.log_integral + float(self._data.allocation.sum())

    def display(self) -> Display:
        log_density = self._rule.log_pdf if len(self) == 2 else None
        hyperposterior = self._population.hyperposterior(self._rule)
        return replace(super().display(), log_density=log_density, hyperposterior=hyperposterior)

    def held_out(self) -> Series | None:
        if math.isfinite(self._rule.effective_draws):
            return None
        codes, first = self._data.distinct()

        def refit(unit: int) -> float:
            rest = self._population.without(first[unit]).posterior(self.options)
            return self._rule.log_integral - rest.log_integral

        values = held_out(self._rule, partial(self._log_probability, first), len(first), refit)
        return pd.Series(values[codes] + self._data.allocation, index=self._data.labels)

    def widened(self, factor: float) -> CountModel[Any]:
        return self.model.with_prior(self._population.widened(factor))

    def _priors_and_notes(self) -> tuple[list[str], list[str]]:
        pair, (lines, notes) = self._data.pair, self._population.describe(self._rule)
        return [f"each {pair.parameter} ~ {pair.population}", *lines], notes
