"""Choose the route from a count model's sums to its results."""

from typing import Any

from bayesreg.conjugate.fixed import FixedPriorResults
from bayesreg.conjugate.hierarchy import HierarchyResults
from bayesreg.conjugate.model import CountModel
from bayesreg.conjugate.plug_in import PlugInResults
from bayesreg.conjugate.population import DiscretePopulation, FunctionPopulation, Population
from bayesreg.conjugate.results import CountResults
from bayesreg.conjugate.sampled import SampledPopulation
from bayesreg.conjugate.sums import GroupSums
from bayesreg.errors import DataError
from bayesreg.priors import Discrete, MeanSpread
from bayesreg.results.estimator import Options
from bayesreg_kernels.arrays import Floats


def infer(model: CountModel[Any], sums: GroupSums, options: Options) -> CountResults:
    """Fit the model's sums under its pooling."""
    empirical = options.method == "empirical"
    if empirical and model.pooling != "partial":
        raise ValueError(
            f'method="empirical" estimates the population, so it needs pooling="partial", not '
            f"{model.pooling!r}. Leave out method, or use {model.instead('partial')}."
        )
    if empirical and model.hyperprior is not None:
        raise ValueError(
            'method="empirical" maximises the likelihood, and would ignore the hyperprior. Leave out one.'
        )
    data, given = (
        model.tabulate(sums, options),
        MeanSpread() if model.hyperprior is None else model.hyperprior,
    )
    if model.pooling != "partial":
        return FixedPriorResults(model, sums, options, data)
    kind = SampledPopulation if len(data.values) > 2 else Population
    if not isinstance(given, MeanSpread):
        kind = DiscretePopulation if isinstance(given, Discrete) else FunctionPopulation
    population = kind(data.pair, data.values, given)
    return (PlugInResults if empirical else HierarchyResults)(model, sums, options, data, population)


def check_replicates(model: CountModel[Any], trials: Floats, options: Options) -> None:
    """Refuse partial pooling of groups whose single trials say nothing of the spread between them."""
    if len(trials) and trials.max() <= 1:
        raise DataError(
            f"No group has two trials in column {(model.size_columns or model.outcome_columns)[0]!r}, so the "
            "data say nothing of how groups differ. Name a group= that several rows share, or use "
            f"{model.instead('complete', options.method)}."
        )
