"""Rates, from counts and exposures."""

import math
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from numbers import Real

import numpy as np

from bayesreg import priors
from bayesreg.conjugate.gamma_poisson import GammaPoisson
from bayesreg.conjugate.hierarchy import count_results
from bayesreg.conjugate.model import CountModel
from bayesreg.conjugate.pooling import Pooling
from bayesreg.conjugate.population import Hyperprior
from bayesreg.conjugate.results import CountResults
from bayesreg.data.groups import GroupSums, Key
from bayesreg.data.rows import Ledger, Rows
from bayesreg.errors import DataError, ImproperError
from bayesreg.results.estimator import Options
from bayesreg_kernels.arrays import Floats


@dataclass(frozen=True)
class PoissonGamma(CountModel[CountResults]):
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

    _pair = GammaPoisson()
    _spread_name = "cv"
    _mean_prior_uses_data = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.per, Real) or not 0 < float(self.per) < math.inf:
            raise ValueError(f"per must be a positive number, not {self.per!r}.")
        mean = getattr(self.hyperprior, "mean", None)
        if mean is not None and not (isinstance(mean, priors.Univariate) and mean.support[1] == math.inf):
            raise TypeError(
                f"The prior of the mean rate must cover all positive numbers, which {mean} does not."
            )

    @property
    def _columns(self) -> tuple[Hashable, Hashable | None]:
        return self.counts, self.exposure

    @property
    def _unit(self) -> float:
        return self.per

    def _read_size(self, rows: Rows) -> Floats:
        exposure = np.ones(len(rows)) if self.exposure is None else rows.nonnegative(self.exposure)
        return exposure if self.per == 1 else exposure / self.per

    def _read(self, rows: Rows) -> tuple[Floats, Floats, Ledger]:
        events, size = rows.counts(self.counts), self._read_size(rows)
        if not size.all():
            rows.refuse(
                (size == 0) & (events > 0), self.exposure, f"is zero where {self.counts!r} has events"
            )
        return events, size, rows.ledger(events)

    def _facts(self) -> dict[str, str]:
        unit = f"{self.per:,.12g} " * (self.per != 1)
        return {"Rate per": unit + ("row" if self.exposure is None else str(self.exposure))}

    def _completed(self, given: priors.MeanSpread, events: Floats, size: Floats) -> priors.MeanSpread:
        if given.mean is None and not size.any():
            raise ImproperError(
                "The default prior of the mean rate is centred by the data, and there are none. "
                "Give hyperprior=priors.MeanSpread(mean=priors.LogNormal(median=..., log_sd=...))."
            )
        mean = given.mean or priors.LogNormal(median=float((events.sum() + 0.5) / size.sum()), log_sd=2.5)
        return priors.MeanSpread(mean=mean, spread=given.spread or priors.StudentT(df=4, scale=1))

    def infer(self, statistics: GroupSums, options: Options) -> CountResults:
        if self.pooling == "partial" and statistics.ledger.used and not statistics.sums[1].any():
            raise DataError(f"Column {self.exposure!r} is zero in every row, so there is nothing to pool.")
        return count_results(self, statistics, options)
