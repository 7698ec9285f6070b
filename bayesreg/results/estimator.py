"""What every estimator does: reduce a table to statistics, then infer from them."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd

from bayesreg.data.groups import key_columns
from bayesreg.data.partitions import Statistics
from bayesreg.data.rows import Missing
from bayesreg.errors import DataError, KeywordChecked, check_choice, public
from bayesreg.inference.diagnostics import EFFECTIVE_DRAWS, SEED
from bayesreg.results.frozen import frozen
from bayesreg.results.table import Seed


@dataclass(frozen=True)
class Options:
    """The arguments of ``fit``, kept so that ``update`` and refits repeat them."""

    missing: Missing = "raise"
    method: str = "auto"
    seed: int = SEED
    effective_draws: int = EFFECTIVE_DRAWS


class Estimator[S: Statistics, R](KeywordChecked, ABC):
    """The base of the estimators, each a frozen dataclass that describes a model."""

    #: The values that ``fit`` takes for ``method``; the first is the default.
    methods: ClassVar[tuple[str, ...]] = ("auto",)

    def __post_init__(self) -> None:
        for name, option in vars(self).items():
            object.__setattr__(self, name, frozen(option))

    def __dir__(self) -> list[str]:
        """Offer the options and the two ways to fit, and not what the library's own layers ask."""
        offered = {"fit", "prior_only", *(option.name for option in fields(cast(Any, self)))}
        return [name for name in super().__dir__() if name in offered or name.startswith("_")]

    @property
    def group_columns(self) -> list[Hashable]:
        """The columns that the option ``group`` names, where the model has one."""
        return key_columns(getattr(self, "group", None))

    @public
    def fit(
        self,
        data: Any,
        *,
        missing: Missing = "raise",
        method: str | None = None,
        rng: Seed = None,
        effective_draws: int = EFFECTIVE_DRAWS,
    ) -> R:
        """Compute the posterior. Neither the model nor the data is changed.

        Parameters
        ----------
        data : table
            A pandas, Polars, PyArrow or Dask frame, a dict of columns, or an iterator of frames.
        missing : {"raise", "drop"}
            What to do with a row that lacks a value the model needs. Rows that are empty in
            every column are always skipped. The summary counts both.
        method : str, optional
            The route to the posterior; each estimator lists its own.
        rng : int or numpy.random.Generator, optional
            Seeds the routes that sample. Without it the seed is fixed, so a script repeats.
        effective_draws : int
            The routes that sample go on until every parameter has this many.

        Returns
        -------
        Results

        Raises
        ------
        DataError
            If the data cannot be used as given.
        ImproperError
            If the posterior is improper.
        """
        method = self.methods[0] if method is None else method
        check_choice("missing", missing, ["raise", "drop"])
        check_choice("method", method, self.methods)
        if not 100 <= effective_draws <= 10**7:
            raise ValueError(f"effective_draws must be from 100 to 10,000,000, not {effective_draws!r}.")
        model = self._for_columns_of(data)
        statistics = model.reduce(data, missing)
        if not (ledger := statistics.ledger).used:
            left_out = f" ({ledger.empty} empty, {ledger.dropped} with missing values)" * bool(
                ledger.empty + ledger.dropped
            )
            raise DataError(
                f"The table has no rows to fit{left_out}. For the prior alone, call prior_only()."
            )
        seed = SEED if rng is None else int(np.random.default_rng(rng).integers(2**63))
        return model.infer(statistics, Options(missing, method, seed, int(effective_draws)))

    def _for_columns_of(self, data: Any) -> Self:
        """Return the model with its key in a list, if that is a tuple which names one column of ``data``."""
        model: Any = self
        if (
            isinstance(getattr(model, "group", None), tuple)
            and isinstance(data, pd.DataFrame)
            and model.group in data.columns
        ):
            return replace(model, group=[model.group])  # type: ignore[no-any-return]
        return self

    @public
    def prior_only(self) -> R:
        """Return the results with no data.

        Their ``new_group`` is the marginal prior, and their ``predictive`` the prior predictive.

        Raises
        ------
        ImproperError
            If a prior is improper, or is a default that is scaled by the data.
        """
        return self.infer(self.no_statistics(), Options(method=self.methods[0]))

    @abstractmethod
    def reduce(self, data: Any, missing: Missing) -> S:
        """Check the data, and reduce them to statistics. There may be no rows."""

    def extended(self, statistics: S, more: Any, missing: Missing) -> S:
        """Return the statistics of the old rows and of ``more`` together."""
        return type(statistics).merge([statistics, self.reduce(more, missing)])

    @abstractmethod
    def no_statistics(self) -> S:
        """Return the statistics of no rows."""

    @abstractmethod
    def infer(self, statistics: S, options: Options) -> R:
        """Compute the posterior."""

    @abstractmethod
    def with_prior(self, prior: Any) -> Self:
        """Return the model with ``prior`` in the place where a user of ``sensitivity`` would mean it."""
