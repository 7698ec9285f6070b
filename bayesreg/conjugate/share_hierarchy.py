"""Shares that are partially pooled: full Bayes, and the empirical plug-in."""

from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesreg.conjugate import plug_in, pooling
from bayesreg.conjugate.answers import ShareCounts
from bayesreg.conjugate.share_fixed import given_the_rest, under_prior
from bayesreg.conjugate.share_population import SharePopulation
from bayesreg.conjugate.share_results import GroupShares, ShareModel, ShareResults
from bayesreg.data.groups import GroupSums, listed
from bayesreg.distributions.base import Marginals
from bayesreg.distributions.draws import Draws
from bayesreg.distributions.gaussian import Gaussian, GaussianOnScales
from bayesreg.distributions.scales import LOGIT
from bayesreg.distributions.views import Stacked
from bayesreg.errors import DataError, ImproperError, public
from bayesreg.inference.held_out import held_out, held_out_of_maximum
from bayesreg.inference.influence import influence_notes
from bayesreg.inference.joints import Functions
from bayesreg.inference.mode import Mode
from bayesreg.inference.quadrature import Grid
from bayesreg.inference.rules import Rule
from bayesreg.priors import Dirichlet, HalfCauchy, HalfNormal, MeanSpread
from bayesreg.results.estimator import Options
from bayesreg.results.table import Series, Table

#: The most categories under partial pooling, where each is a hyperparameter.
MOST_POOLED_CATEGORIES = 200


class _LearntShareResults(ShareResults):
    """What full and empirical Bayes have in common."""

    def _learn_from(self, model: ShareModel, data: ShareCounts) -> "pd.Index[Any]":
        """Set up the population, and return the names of its parameters."""
        if len(data.categories) > MOST_POOLED_CATEGORIES:
            raise DataError(
                f"Partial pooling takes up to {MOST_POOLED_CATEGORIES} categories, and there are "
                f'{len(data.categories):,}. Merge the rare ones, or use pooling="none".'
            )
        pooling.check_replicates(data.respondents, model.categories)
        given = model.hyperprior or MeanSpread()
        # The rarest category sets the spread. A light tail would lift its share to keep the spread down.
        spread = given.spread or (HalfCauchy if len(data.categories) > 2 else HalfNormal)(scale=1)
        mean = cast(Dirichlet, given.mean or Dirichlet((2 * len(data.categories)) ** -0.5))
        self._hyperprior = MeanSpread(mean=mean, spread=spread)
        self._population = SharePopulation(data.counts, mean.concentration(data.categories.tolist()), spread)
        return pd.Index([*data.categories, "rho"], dtype=object, tupleize_cols=False)

    @property
    @public
    def fitted_prior(self) -> Dirichlet:
        """The learnt population as a prior object: the likeliest, or under full Bayes a typical one."""
        groups = self._groups
        alpha = groups.concentration((groups.rule.weights @ groups.rule.points)[None])[:, 0]
        alpha = alpha + groups.data.counts.sum(axis=1) * groups.pooled
        return Dirichlet(dict(zip(groups.data.categories, alpha.tolist(), strict=True)))

    def _maximum_likelihood(self, data: ShareCounts) -> Mode | None:
        if len(absent := data.categories[data.counts.sum(axis=1) == 0]) and len(data.categories) > 2:
            raise ImproperError(
                f"No one chose {listed(absent)}, so the likeliest population is not a Dirichlet. "
                "Leave out such categories, or leave out method for the full posterior."
            )
        pooling.check_mixed_groups(list(data.counts))
        return self._population.maximum_likelihood()

    def _estimates(self, mode: Mode) -> GaussianOnScales:
        steps = 1e-3 * np.linalg.cholesky(mode.covariance).T
        root = (
            self._population.logits(mode.point + steps) - self._population.logits(mode.point - steps)
        ) / 2e-3
        return GaussianOnScales(
            Gaussian(self._population.logits(mode.point[None])[0], root.T @ root), [LOGIT] * root.shape[1]
        )

    @public
    def normal_approximation(self, use_prior: bool = True) -> Table:
        with_prior = use_prior and self.options.method != "empirical"
        mode = self._population.mode() if with_prior else self._maximum_likelihood(self._groups.data)
        if mode is None:
            raise ImproperError(pooling.ON_BOUNDARY.format("'rho'"))
        normal = self._estimates(mode).delta_method()
        return Table(normal.marginals(), normal, self.index)

    def _without(self, group: int) -> SharePopulation:
        return replace(self._population, counts=np.delete(self._population.counts, group, axis=1))


class ShareHierarchyResults(_LearntShareResults):
    """The results of partial pooling, with the population integrated out."""

    def __init__(self, model: ShareModel, sums: GroupSums, options: Options, data: ShareCounts) -> None:
        names, population = self._learn_from(model, data), self._population
        self._rule = rule = population.posterior(np.random.default_rng(options.seed), options.effective_draws)
        self._groups = GroupShares(data, rule, population.concentration, pooled=False)
        marginals: Marginals
        if isinstance(rule, Grid):
            marginals = Stacked([rule.marginal(0), rule.marginal(0).mirrored(), rule.marginal(1)])
        else:
            marginals = Draws(population.values(rule.points), rule.weights, rule.diagnostics.effective_draws)
        super().__init__(
            model,
            sums,
            options,
            Table(marginals, Functions(rule, population.values), names),
            rule.diagnostics,
        )

    @cached_property
    def log_evidence(self) -> float:
        self._refuse_weights("evidence")
        if not self._hyperprior.proper:
            raise ImproperError(pooling.FLAT_HAS_NO_EVIDENCE)
        return self._rule.log_integral + float(self._allocation.sum())

    def held_out(self) -> "Series | None":
        if not isinstance(self._rule, Grid):
            return None

        def refit(group: int) -> float:
            rest = self._without(group).posterior(
                np.random.default_rng(self.options.seed), self.options.effective_draws
            )
            return self._rule.log_integral - rest.log_integral + float(self._allocation[group])

        labels = self._groups.data.labels
        return pd.Series(held_out(self._rule, self._log_likelihood, len(labels), refit), index=labels)

    def widened(self, factor: float) -> ShareModel:
        return self.model.with_prior(self._hyperprior.widened(factor))

    def _priors_and_notes(self) -> tuple[list[str], list[str]]:
        given, population, rule = self.model.hyperprior or MeanSpread(), self._population, self._rule
        names = "mean shares", "spread of the log odds"
        lines = [
            "each set of shares ~ Dirichlet(mean shares * (1 / rho - 1))",
            *pooling.hyperprior_lines(names, self._hyperprior, given),
        ]
        if not self.nobs:
            return lines, []
        wide = pooling.widen_defaults(self._hyperprior, given)
        mean_counts = cast(Dirichlet, wide.mean).concentration(self._groups.data.categories.tolist())
        wider = replace(population, mean_counts=mean_counts, spread=wide.spread or population.spread)
        log_ratio = wider.log_prior(rule.points) - population.log_prior(rule.points)
        return lines, influence_notes(
            list(self.index), population.logits(rule.points), rule.weights, log_ratio
        )


class EmpiricalShareResults(_LearntShareResults, plug_in.PlugIn):
    """The results of partial pooling, with the maximum-likelihood population plugged in."""

    def __init__(self, model: ShareModel, sums: GroupSums, options: Options, data: ShareCounts) -> None:
        names = self._learn_from(model, data)
        self._mode = mode = self._maximum_likelihood(data)
        if mode is None:
            self._groups = under_prior(data, self._population.mean_counts, pooled=True)
            params = plug_in.without_spread(*self._groups.shared(), names)
        else:
            self._groups = GroupShares(
                data, Rule.at(mode.point), self._population.concentration, pooled=False
            )
            params = Table((estimates := self._estimates(mode)).marginals(), estimates, names)
        super().__init__(model, sums, options, params, plug_in.diagnostics(mode))

    @cached_property
    @public
    def llf(self) -> float:
        """The log probability of the rows, at the maximum-likelihood population."""
        counts = self._groups.data.counts
        point = counts.sum(axis=1) / counts.sum() if self._mode is None else self._mode.point
        return float(self._log_likelihood(point[None], np.arange(counts.shape[1])).sum())

    def held_out(self) -> Series:
        data = self._groups.data
        values = given_the_rest(data.counts, self._population.mean_counts) + self._allocation

        def refit(group: int) -> float:
            mode = self._without(group).maximum_likelihood()
            return float(
                values[group]
                if mode is None
                else self._log_likelihood(mode.point[None], np.array([group]))[0, 0]
            )

        found = (
            values
            if self._mode is None
            else held_out_of_maximum(self._mode, self._log_likelihood, len(values), refit)
        )
        return pd.Series(found, index=data.labels)

    def _priors_and_notes(self) -> tuple[list[str], list[str]]:
        return [f"each set of shares ~ {self.fitted_prior} (estimated)"], [plug_in.NOTE]
