"""Rates, from counts and exposures."""

import math
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from numbers import Real

import numpy as np

from bayesreg import priors
from bayesreg.conjugate.gamma_poisson import GammaPoisson
from bayesreg.conjugate.model import Pooling
from bayesreg.conjugate.pooling import Pooled
from bayesreg.conjugate.population import Hyperprior, check_hyperprior
from bayesreg.conjugate.sums import Counts, GroupSums
from bayesreg.data.frames import optional
from bayesreg.data.groups import Key
from bayesreg.data.rows import Rows
from bayesreg.errors import DataError, check_type
from bayesreg.results.estimator import Options
from bayesreg_kernels.arrays import Floats

_PAIR = GammaPoisson()


@dataclass(frozen=True)
class PoissonGamma(Pooled):
    """Event rates: one for all rows, one for each group, or the groups' shrunk toward each other.

    The model is::

        counts[i] ~ Poisson(rate[group[i]] * exposure[i] / per)
        rate[g]   ~ Gamma(shape=a, rate=b)

    so given (a, b) a group's posterior is Gamma(a + its counts, b + its exposure / per). Partial
    pooling learns (a, b), and reports ``mean`` = a / b and ``cv`` = 1 / sqrt(a). Its ``fit`` also
    takes ``method="empirical"``, which plugs in their maximum-likelihood values.

    Parameters
    ----------
    counts : column name
        The numbers of events.
    exposure : column name, optional
        Person-time, expected counts or the like. Without it, each row has an exposure of 1.
    per : float
        Rates, and their prior, are per this many units of exposure.
    group : column name or list of them, optional
        Rows with the same label share a rate. Without it, each row is a group.
    pooling : {"complete", "none", "partial"}, optional
        The default is ``"complete"`` without ``group``, and ``"none"`` with it.
    prior : priors.Gamma, optional
        The fixed prior, unless pooling is partial. The default is Jeffreys', 1 / sqrt(rate).
    hyperprior : priors.MeanSpread, priors.Discrete or callable, optional
        The prior of the population, under partial pooling. A function takes arrays (a, b), and gives
        the log density with respect to da db. By default ``cv`` ~ half a t(4), and log ``mean`` ~
        Normal(log of the pooled rate with half an event added, 2.5).

    Examples
    --------
    >>> import bayesreg as br
    >>> prior = br.priors.Gamma(shape=3, rate=5)
    >>> model = br.PoissonGamma("deaths", exposure="people", per=100_000, prior=prior)
    >>> model.fit(br.datasets.asthma()).summary_frame().round(3)
           mean    sd  lower  median  upper
    rate  0.857  0.35  0.315    0.81  1.667
    """

    counts: Hashable
    _: KW_ONLY
    exposure: Hashable | None = None
    per: float = 1
    group: Key = None
    pooling: Pooling | None = None
    prior: priors.Gamma | None = None
    hyperprior: Hyperprior | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_type("prior", self.prior, priors.Gamma, "a priors.Gamma")
        check_hyperprior(self.hyperprior)
        if not isinstance(self.per, Real) or not 0 < float(self.per) < math.inf:
            raise ValueError(f"per must be a positive number, not {self.per!r}.")
        mean = getattr(self.hyperprior, "mean", None)
        if mean is not None and not (isinstance(mean, priors.Univariate) and mean.support[1] == math.inf):
            raise TypeError(
                f"The prior of the mean rate must cover all positive numbers, which {mean} does not."
            )

    @property
    def outcome_columns(self) -> list[Hashable]:
        return [self.counts]

    @property
    def size_columns(self) -> list[Hashable]:
        return optional(self.exposure)

    @property
    def quantity(self) -> str:
        return f"rate of {self.counts}" + (f" per {self.per:,g}" if self.per != 1 else "")

    @property
    def unit(self) -> float:
        return self.per

    def read_size(self, rows: Rows, columns: list[Hashable]) -> Floats:
        exposure = rows.nonnegative(columns[0]) if columns else np.ones(len(rows))
        return exposure if self.per == 1 else exposure / self.per

    def read(self, rows: Rows) -> list[Floats]:
        events, size = rows.counts(self.counts), self.read_size(rows, self.size_columns)
        if not size.all():
            rows.refuse(
                (size == 0) & (events > 0), self.exposure, f"is zero where {self.counts!r} has events"
            )
        return [events, size]

    def summarise(self, rows: Rows) -> GroupSums:
        counts = self.read(rows)
        return self._sum_events(rows, _PAIR, counts, rows.ledger(counts[0]))

    def tabulate(self, statistics: GroupSums, options: Options) -> Counts:
        if self.pooling == "partial" and statistics.ledger.used and not statistics.sums[1].any():
            raise DataError(f"Column {self.exposure!r} is zero in every row, so there is nothing to pool.")
        unit = f"{self.per:,.12g} " * (self.per != 1) + (
            "row" if self.exposure is None else str(self.exposure)
        )
        return Counts.of_events(_PAIR, statistics, {"Rate per": unit})
