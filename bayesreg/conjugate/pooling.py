"""Choose the route from a count model's sums to its results."""

from collections.abc import Sequence

import numpy as np

from bayesreg.conjugate.fixed import FixedPriorResults
from bayesreg.conjugate.hierarchy import HierarchyResults
from bayesreg.conjugate.model import CountModel
from bayesreg.conjugate.plug_in import PlugInResults
from bayesreg.conjugate.population import DiscretePopulation, FunctionPopulation, Population
from bayesreg.conjugate.results import CountResults
from bayesreg.conjugate.sampled import SampledPopulation
from bayesreg.conjugate.sums import GroupSums
from bayesreg.errors import DataError, check_type
from bayesreg.priors import Discrete, MeanSpread
from bayesreg.results.estimator import Options
from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.threads import blocks


class Pooled(CountModel[CountResults]):
    """A count model, with the three poolings."""

    def infer(self, statistics: GroupSums, options: Options) -> CountResults:
        empirical = options.method == "empirical"
        if empirical and self.pooling != "partial":
            raise ValueError(
                f'method="empirical" estimates the population, so it needs pooling="partial", not '
                f"{self.pooling!r}. Leave out method, or use {self.instead('partial')}."
            )
        if empirical and self.hyperprior is not None:
            raise ValueError(
                'method="empirical" maximises the likelihood, and would ignore the hyperprior. Leave out one.'
            )
        data = self.tabulate(statistics, options)
        if self.pooling != "partial":
            return FixedPriorResults(self, statistics, options, data)
        given = MeanSpread() if self.hyperprior is None else self.hyperprior
        kind = SampledPopulation if len(data.values) > 2 else Population
        if not isinstance(given, MeanSpread):
            kind = DiscretePopulation if isinstance(given, Discrete) else FunctionPopulation
        population = kind(data.pair, data.values, given)
        return (PlugInResults if empirical else HierarchyResults)(self, statistics, options, data, population)

    def _check_replicates(self, counts: Sequence[Floats] | Floats, options: Options) -> None:
        """Refuse partial pooling of groups whose single trials say nothing of the spread between them."""
        trials = (np.sum([column[at] for column in counts], axis=0) for at in blocks(len(counts[0]), 2**12))
        if len(counts[0]) and all(some.max() <= 1 for some in trials):
            column = (self.size_columns or self.outcome_columns)[0]
            raise DataError(
                f"No group has two trials in column {column!r}, so the data say nothing of how groups "
                "differ. Name a group= that several rows share, or use "
                f"{self.instead('complete', options.method)}."
            )

    def _check_priors(self, conjugate: type) -> None:
        """Raise TypeError unless the fixed prior, and that of the groups' mean, are of this class."""
        described = f"a priors.{conjugate.__name__}"
        check_type("prior", self.prior, conjugate, described)
        check_type("The prior of the mean", getattr(self.hyperprior, "mean", None), conjugate, described)
