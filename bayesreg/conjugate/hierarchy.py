"""Rates and proportions that are partially pooled: full Bayes, and the empirical plug-in."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.conjugate import plug_in, pooling
from bayesreg.conjugate.fixed import FixedPriorResults, fixed_rule, pooled_outcomes
from bayesreg.conjugate.model import CountModel
from bayesreg.conjugate.pair import Pair
from bayesreg.conjugate.population import Population
from bayesreg.conjugate.results import CountResults, Groups
from bayesreg.data.groups import GroupSums, distinct_rows
from bayesreg.distributions.atoms import Atoms
from bayesreg.distributions.base import Marginals
from bayesreg.distributions.gaussian import Gaussian, GaussianOnScales
from bayesreg.distributions.views import Stacked
from bayesreg.errors import ImproperError, public
from bayesreg.inference.held_out import held_out, held_out_of_maximum
from bayesreg.inference.influence import influence_notes
from bayesreg.inference.joints import Functions
from bayesreg.inference.mode import Mode
from bayesreg.inference.quadrature import Grid
from bayesreg.inference.rules import Rule
from bayesreg.priors import Discrete, MeanSpread, Univariate
from bayesreg.results.estimator import Options
from bayesreg.results.protocol import Display, Outcomes
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, Ints, floats

_HEAVY_EDGE = 0.1


def _population(model: CountModel[Any], sums: GroupSums) -> Population:
    events, size = sums.sums[:2]
    given = MeanSpread() if model.hyperprior is None else model.hyperprior
    hyperprior = model._completed(given, events, size) if isinstance(given, MeanSpread) else given
    return Population(model._pair, events, size, hyperprior)


def _estimates(pair: Pair, mode: Mode) -> GaussianOnScales:
    return GaussianOnScales(Gaussian(mode.point, mode.covariance), list(pair.scales.values()))


class _PartialResults(CountResults):
    """What full and empirical Bayes have in common."""

    _population: Population

    @property
    @public
    def fitted_prior(self) -> Univariate:
        """The learnt population, as a prior object.

        It is the maximum-likelihood one under ``method="empirical"``, or the pooled posterior if that
        has no spread. Under full Bayes it is a typical one; ``new_group`` allows for its uncertainty.
        """
        rule, pair = self._groups.rule, self.model._pair
        a, b = pair.population((rule.weights @ rule.points)[None])
        if self._groups.pooled:
            a, b = pair.updated(a, b, self._groups.events.sum(), self._groups.size.sum())
        return pair.prior(float(a[0]), float(b[0]))

    @public
    def normal_approximation(self, use_prior: bool = True) -> Table:
        population = self._population
        if use_prior and self.options.method != "empirical":
            mode: Mode | None = population.modes(population.log_posterior)[0]
        else:
            mode = population.maximum_likelihood()
        if mode is None:
            raise ImproperError(pooling.ON_BOUNDARY.format(repr(self.index[1])))
        normal = _estimates(population.pair, mode).delta_method()
        return Table(normal.marginals(), normal, self.index)

    def _totals(self) -> Outcomes:
        if self._groups.pooled:
            return pooled_outcomes(self._groups, self._observed())
        return Outcomes(self._observed(), self._groups.rule.sample, self._groups.given_population)


class HierarchyResults(_PartialResults):
    """The results of partial pooling, with the population integrated out."""

    def __init__(self, model: CountModel[Any], sums: GroupSums, options: Options) -> None:
        self._population = _population(model, sums)
        rule, self._log_integral = self._population.posterior()
        self._groups = Groups(model, sums, rule, pooled=False)
        pair = model._pair
        marginals: Marginals
        if isinstance(rule, Grid):
            marginals = Stacked([rule.marginal(0), rule.marginal(1)])
        else:
            marginals = Atoms(pair.values(rule.points), rule.weights)
        params = Table(marginals, Functions(rule, pair.values), pd.Index(list(pair.scales)))
        super().__init__(model, sums, options, params, rule.diagnostics)

    @property
    def hyperposterior(self) -> pd.DataFrame:
        """The a-by-b table of posterior probabilities, under a `Discrete` hyperprior."""
        grid = self.model.hyperprior
        if not isinstance(grid, Discrete):
            raise AttributeError(
                'hyperposterior needs a Discrete hyperprior. Try pdf, or plot("hyperposterior").'
            )
        weights = self._groups.rule.weights.reshape(len(grid.a), len(grid.b))
        return pd.DataFrame(
            weights, index=pd.Index(grid.a, name="a"), columns=pd.Index(grid.b, name="b"), copy=True
        )

    @cached_property
    def log_evidence(self) -> float:
        if not isinstance(self._population.hyperprior, MeanSpread | Discrete):
            raise ImproperError(
                "A hyperprior given as a function is unnormalised. For the evidence, use priors.MeanSpread."
            )
        if isinstance(prior := self._population.hyperprior, MeanSpread) and not prior.proper:
            raise ImproperError(pooling.FLAT_HAS_NO_EVIDENCE)
        return self._log_integral + float(self._allocation.sum())

    def display(self) -> Display:
        if isinstance(rule := self._groups.rule, Grid):
            return replace(super().display(), log_density=rule.log_pdf)
        return replace(super().display(), hyperposterior=self.hyperposterior)

    def held_out(self) -> Series:
        population = self._population
        codes, first = distinct_rows(population.events, population.size)

        def log_likelihood(points: Floats, units: Ints) -> Floats:
            return population.pair.log_probability(
                points, population.events[first[units]], population.size[first[units]]
            )

        def refit(unit: int) -> float:
            return self._log_integral - population.without(first[unit]).posterior()[1]

        values = held_out(self._groups.rule, log_likelihood, len(first), refit)
        return pd.Series(values[codes] + self._allocation, index=self.statistics.labels)

    def widened(self, factor: float) -> CountModel[Any]:
        hyperprior = self._population.hyperprior
        if not isinstance(hyperprior, MeanSpread | Discrete):
            raise ValueError(
                "A hyperprior given as a function cannot be widened. Name the priors to compare."
            )
        return self.model.with_prior(hyperprior.widened(factor))

    def _priors_and_notes(self) -> tuple[list[str], list[str]]:
        population, given, rule = self._population, self.model.hyperprior, self._groups.rule
        lines, prior = (
            [f"each {population.pair.parameter} ~ {population.pair.family.__name__}(a, b)"],
            population.hyperprior,
        )
        if isinstance(prior, Discrete):
            return [*lines, f"(a, b) ~ {prior}"], self._edge_notes()
        if not isinstance(prior, MeanSpread):
            return [*lines, "(a, b) ~ the log density given, unnormalised"], []
        given = given if isinstance(given, MeanSpread) else MeanSpread()
        lines += pooling.hyperprior_lines(("mean", self.model._spread_name), prior, given)
        if not self.nobs:
            return lines, []
        wide = pooling.widen_defaults(prior, given)
        log_ratio = population.pair.log_hyperprior(wide, rule.points) - population.log_prior(rule.points)
        notes = influence_notes(list(self.index), rule.points, rule.weights, log_ratio)
        if given.mean is None and self.model._mean_prior_uses_data:
            notes.append(
                "The default prior of mean is centred by the data, so the evidence is a little flattering."
            )
        return lines, notes

    def _edge_notes(self) -> list[str]:
        table, notes = self.hyperposterior, []
        for margin in (table.sum(axis=1).sort_index(), table.sum(axis=0).sort_index()):
            for end in (0, -1) if len(margin) > 1 and self.nobs else ():
                if margin.iloc[end] > _HEAVY_EDGE:
                    notes.append(f"{margin.iloc[end]:.0%} at {margin.index.name} = {margin.index[end]:g}")
        return (
            [f"The posterior is heavy on the grid's edge ({', '.join(notes)}). Widen the grid."]
            if notes
            else []
        )


class EmpiricalResults(_PartialResults, plug_in.PlugIn):
    """The results of partial pooling, with the maximum-likelihood population plugged in."""

    def __init__(self, model: CountModel[Any], sums: GroupSums, options: Options) -> None:
        self._population, pair = _population(model, sums), model._pair
        self._mode = mode = self._population.maximum_likelihood()
        self._groups = Groups(
            model, sums, Rule.at(mode.point) if mode else fixed_rule(pair, *pair.default), pooled=mode is None
        )
        if mode is None:
            params = plug_in.without_spread(
                *self._groups.posterior(np.zeros(1, dtype=np.intp)), pd.Index(list(pair.scales))
            )
        else:
            estimates = _estimates(pair, mode)
            params = Table(estimates.marginals(), estimates, pd.Index(list(pair.scales)))
        super().__init__(model, sums, options, params, plug_in.diagnostics(mode))

    @cached_property
    @public
    def llf(self) -> float:
        """The log probability of the rows, at the maximum-likelihood population."""
        groups = self._groups
        if self._mode is not None:
            return self._mode.height + float(self._allocation.sum())
        pooled = self.model._pair.sampling(groups.size, groups.events.sum() / groups.size.sum())
        return float(np.sum(pooled.log_pmf(groups.events) + self._allocation))

    def held_out(self) -> Series:
        population, pair = self._population, self.model._pair
        codes, first = distinct_rows(population.events, population.size)
        events, size = population.events[first], population.size[first]
        others = population.events.sum() - events, population.size.sum() - size
        pooled = pair.predictive(
            size, *pair.updated(floats(pair.default[0]), floats(pair.default[1]), *others)
        ).log_pmf(events)

        def refit(unit: int) -> float:
            mode = population.without(first[unit]).maximum_likelihood()
            return float(
                pooled[unit]
                if mode is None
                else pair.log_probability(mode.point[None], events[[unit]], size[[unit]])[0, 0]
            )

        def log_likelihood(points: Floats, units: Ints) -> Floats:
            return pair.log_probability(points, events[units], size[units])

        values = (
            pooled
            if self._mode is None
            else held_out_of_maximum(self._mode, log_likelihood, len(first), refit)
        )
        return pd.Series(values[codes] + self._allocation, index=self.statistics.labels)

    def _priors_and_notes(self) -> tuple[list[str], list[str]]:
        return [f"each {self.model._pair.parameter} ~ {self.fitted_prior} (estimated)"], [plug_in.NOTE]


def count_results(model: CountModel[Any], sums: GroupSums, options: Options) -> CountResults:
    """Fit the model's sums under its pooling."""
    pooling.check_method(options.method, model.pooling, model.hyperprior)
    if model.pooling != "partial":
        return FixedPriorResults(model, sums, options)
    return (EmpiricalResults if options.method == "empirical" else HierarchyResults)(model, sums, options)
