"""Proportions in groups, from successes and trials."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass

import numpy as np

from bayesreg import priors
from bayesreg.conjugate.beta_binomial import BetaBinomial
from bayesreg.conjugate.hierarchy import count_results
from bayesreg.conjugate.model import CountModel
from bayesreg.conjugate.pooling import Pooling, check_mixed_groups, check_replicates
from bayesreg.conjugate.population import Hyperprior
from bayesreg.conjugate.results import CountResults
from bayesreg.data.groups import GroupSums, Key
from bayesreg.data.rows import Ledger, Rows
from bayesreg.errors import check_type
from bayesreg.results.estimator import Options
from bayesreg_kernels.arrays import Floats


@dataclass(frozen=True)
class HierBetaBinomial(CountModel[CountResults]):
    """Proportions in groups, each shrunk toward the others as far as the data warrant.

    The model is::

        successes[i] ~ Binomial(trials[i], p[group[i]])
        p[g]         ~ Beta(a, b)

    so given (a, b) a group's posterior is Beta(a + its successes, b + its failures). Partial pooling
    learns (a, b), and reports ``mean`` = a / (a + b) and the correlation of two trials in a group,
    ``rho`` = 1 / (a + b + 1). Its ``fit`` also takes ``method="empirical"``, which plugs in their
    maximum-likelihood values.

    Parameters
    ----------
    successes : column name
        Counts or, without ``trials``, 0 and 1.
    trials : column name, optional
        Without it, each row is one trial.
    group : column name or list of them, optional
        Rows with the same label share a proportion. Without it, each row is a group.
    pooling : {"partial", "complete", "none"}
        Whether the groups' prior is learnt, all rows share one proportion, or the prior is fixed.
    prior : priors.Beta, optional
        The fixed prior, unless pooling is partial. The default is Jeffreys', Beta(1/2, 1/2).
    hyperprior : priors.MeanSpread, priors.Discrete or callable, optional
        The prior of the population, under partial pooling. A function takes arrays (a, b), and gives
        the log density with respect to da db. By default ``mean`` ~ Beta(1/2, 1/2), and
        sqrt(1/a + 1/b), which is roughly the sd of the groups' log odds, ~ HalfNormal(1).

    Examples
    --------
    >>> import bayesreg as br
    >>> results = br.HierBetaBinomial("tumors", trials="rats").fit(br.datasets.rat_tumors())
    >>> results.summary_frame().round(3)
           mean     sd  lower  median  upper
    mean  0.143  0.013  0.119   0.143  0.171
    rho   0.061  0.019  0.029   0.059  0.104
    """

    successes: Hashable
    _: KW_ONLY
    trials: Hashable | None = None
    group: Key = None
    pooling: Pooling = "partial"
    prior: priors.Beta | None = None
    hyperprior: Hyperprior | None = None

    _pair = BetaBinomial()
    _spread_name = "sqrt(1/a + 1/b)"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_type(
            "The prior of the mean", getattr(self.hyperprior, "mean", None), priors.Beta, "a priors.Beta"
        )

    @property
    def _columns(self) -> tuple[Hashable, Hashable | None]:
        return self.successes, self.trials

    def _read_size(self, rows: Rows) -> Floats:
        return np.ones(len(rows)) if self.trials is None else rows.counts(self.trials)

    def _read(self, rows: Rows) -> tuple[Floats, Floats, Ledger]:
        events, size = rows.binomial(self.successes, self.trials)
        return events, size, rows.ledger(events, size)

    def _facts(self) -> dict[str, str]:
        return {"Trials": "one a row" if self.trials is None else str(self.trials)}

    def _completed(self, given: priors.MeanSpread, events: Floats, size: Floats) -> priors.MeanSpread:
        return priors.MeanSpread(
            mean=given.mean or priors.Beta(a=0.5, b=0.5), spread=given.spread or priors.HalfNormal(scale=1)
        )

    def infer(self, statistics: GroupSums, options: Options) -> CountResults:
        if self.pooling == "partial":
            events, size = statistics.sums[:2]
            check_replicates(size, self.successes if self.trials is None else self.trials)
            if options.method == "empirical":
                check_mixed_groups([events, size - events])
        return count_results(self, statistics, options)
