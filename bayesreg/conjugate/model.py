"""What `PoissonGamma` and `HierBetaBinomial` share: events in a size, under a conjugate pair."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import pandas as pd

from bayesreg.conjugate.pair import Pair
from bayesreg.conjugate.pooling import METHODS, Pooling, prior_option, reduce_counts, resolve_pooling
from bayesreg.conjugate.population import Hyperprior
from bayesreg.data.frames import optional
from bayesreg.data.groups import GroupSums, Key, key_columns
from bayesreg.data.rows import Ledger, Missing, Rows
from bayesreg.errors import check_type
from bayesreg.priors import Discrete, MeanSpread, Univariate
from bayesreg.results.estimator import Estimator
from bayesreg_kernels.arrays import Floats

R = TypeVar("R")


class CountModel(Estimator[GroupSums, R]):
    """A model whose statistics are each group's events, size and log constant."""

    methods = METHODS
    _pair: ClassVar[Pair]
    #: What the summary calls the population's spread, in the hyperprior.
    _spread_name: ClassVar[str]
    #: Whether the default prior of the population's mean is centred by the data.
    _mean_prior_uses_data: ClassVar[bool] = False
    __dataclass_fields__: ClassVar[dict[str, Any]]
    group: Key
    pooling: Pooling | None
    prior: Univariate | None
    hyperprior: Hyperprior | None

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "pooling", resolve_pooling(self.pooling, self.group, self.prior, self.hyperprior)
        )
        conjugate = type(self._pair.prior(1, 1))
        check_type("prior", self.prior, conjugate, f"a priors.{conjugate.__name__}")
        described = "a priors.MeanSpread, a priors.Discrete or a function of (a, b)"
        check_type("hyperprior", self.hyperprior, (MeanSpread, Discrete, Callable), described)

    @property
    @abstractmethod
    def _columns(self) -> tuple[Hashable, Hashable | None]:
        """The columns of events and of sizes."""

    @property
    def _unit(self) -> float:
        """The size, as the user holds it, to which the parameter refers."""
        return 1.0

    @abstractmethod
    def _read(self, rows: Rows) -> tuple[Floats, Floats, Ledger]:
        """Return the rows' events, their sizes in `_unit`, and their ledger."""

    @abstractmethod
    def _read_size(self, rows: Rows) -> Floats:
        """Return the sizes, in `_unit`, of rows whose events are yet to be seen."""

    @abstractmethod
    def _facts(self) -> dict[str, str]:
        """Return the summary's facts about the sizes."""

    @abstractmethod
    def _completed(self, given: MeanSpread, events: Floats, size: Floats) -> MeanSpread:
        """Return the hyperprior with its defaults filled in."""

    def _summarise(self, needed: list[Hashable], missing: Missing, frame: pd.DataFrame) -> GroupSums:
        rows = Rows(frame, needed, missing)
        events, size, ledger = self._read(rows)
        return GroupSums.of(rows, self.group, [events, size, self._pair.log_constant(events, size)], ledger)

    def reduce(self, data: Any, missing: Missing) -> GroupSums:
        events, size = self._columns
        needed = [events, *optional(size), *key_columns(self.group)]
        one_group = self.pooling == "complete" and not key_columns(self.group)
        return reduce_counts(data, needed, partial(self._summarise, needed, missing), one_group)

    def no_statistics(self) -> GroupSums:
        return GroupSums.empty(3)

    def with_prior(self, prior: Any) -> Self:
        return replace(self, **prior_option(self.pooling, prior))
