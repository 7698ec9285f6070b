"""Proportions in groups, from successes and trials."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from bayesreg import priors
from bayesreg.conjugate.beta_binomial import BetaBinomial
from bayesreg.conjugate.model import Pooling
from bayesreg.conjugate.pooling import Pooled
from bayesreg.conjugate.population import Hyperprior, check_hyperprior
from bayesreg.conjugate.sums import Counts, GroupSums
from bayesreg.data.frames import optional
from bayesreg.data.groups import Key
from bayesreg.data.outcomes import check_two_labels, outcome_labels
from bayesreg.data.rows import Rows
from bayesreg.results.estimator import Options
from bayesreg_kernels.arrays import Floats

_PAIR = BetaBinomial()


@dataclass(frozen=True)
class HierBetaBinomial(Pooled):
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
        Counts or, without ``trials``, 0 and 1 or two labels.
    trials : column name, optional
        Without it, each row is one trial.
    success : label, optional
        Of an outcome's two labels, the one that is the event.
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
    success: Hashable | None = None
    group: Key = None
    pooling: Pooling = "partial"
    prior: priors.Beta | None = None
    hyperprior: Hyperprior | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_priors(priors.Beta)
        check_hyperprior(self.hyperprior)
        if self.success is not None and self.trials is not None:
            raise ValueError("success= names a label, and trials= goes with counts. Leave out one.")

    @property
    def outcome_columns(self) -> list[Hashable]:
        return [self.successes]

    @property
    def size_columns(self) -> list[Hashable]:
        return optional(self.trials)

    @property
    def quantity(self) -> str:
        return f"proportion of {self.successes}" + ("" if self.success is None else f" = {self.success}")

    def read(self, rows: Rows) -> list[Floats]:
        events, trials = rows.binomial(self.successes, self.trials, self.success)
        return [events, trials - events]

    def summarise(self, rows: Rows) -> GroupSums:
        events, trials = rows.binomial(self.successes, self.trials, self.success)
        ledger, failures = rows.ledger(events, trials), np.subtract(trials, events, out=trials)
        sums = self._sum_events(rows, _PAIR, [events, failures], ledger)
        return replace(sums, outcome_labels=outcome_labels(rows, self.successes, self.success))

    def tabulate(self, statistics: GroupSums, options: Options) -> Counts:
        check_two_labels(self.successes, statistics.outcome_labels, self.success)
        if self.pooling == "partial":
            self._check_replicates(statistics.sums[:2], options)
        facts = {"Trials": "one a row" if self.trials is None else str(self.trials)}
        return Counts.of_events(
            _PAIR, statistics, facts | ({} if self.success is None else {"Success": str(self.success)})
        )
