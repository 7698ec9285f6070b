"""What the three count models share: their options, and the way from rows to sums."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from bayesreg.conjugate.pair import Pair
from bayesreg.conjugate.sums import Counts, GroupSums
from bayesreg.data.groups import Key, key_columns
from bayesreg.data.kept import KeptRows
from bayesreg.data.partitions import is_partitioned, reduce_table
from bayesreg.data.rows import Ledger, Missing, Rows
from bayesreg.errors import check_choice
from bayesreg.priors import MeanSpread, Univariate
from bayesreg.results.estimator import Estimator, Options
from bayesreg_kernels.arrays import Floats, Ints, floats

type Pooling = Literal["complete", "none", "partial"]


class CountModel[R](Estimator[GroupSums, R]):
    """A model of counts in groups, under a conjugate prior that is fixed or learnt."""

    methods = ("auto", "empirical")
    __dataclass_fields__: ClassVar[dict[str, Any]]
    group: Key
    pooling: Pooling | None
    prior: Any
    hyperprior: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pooling is None:
            object.__setattr__(self, "pooling", "none" if key_columns(self.group) else "complete")
        check_choice("pooling", self.pooling, ["complete", "none", "partial"])
        if self.pooling == "partial" and self.prior is not None:
            raise ValueError(
                "Partial pooling learns the prior. In place of prior=, give the prior of the groups' mean as "
                f"hyperprior=priors.MeanSpread(mean=...); or use {self.instead('complete')}."
            )
        if self.pooling != "partial" and self.hyperprior is not None:
            raise ValueError(
                f'hyperprior needs pooling="partial", not {self.pooling!r}. Use {self.instead("partial")}, '
                "or give a fixed prior= in place of the hyperprior."
            )

    def instead(self, pooling: Pooling, method: str = "auto") -> str:
        """Return the advice to change the pooling, with the options that must go if it is followed."""
        clashes = {"prior": self.prior} if pooling == "partial" else {"hyperprior": self.hyperprior}
        names = [name for name, value in clashes.items() if value is not None] + ["method"] * (
            method != "auto"
        )
        return f'pooling="{pooling}"' + (f" without {' and '.join(names)}" if names else "")

    @property
    @abstractmethod
    def outcome_columns(self) -> list[Hashable]:
        """The columns that hold the outcome."""

    @property
    @abstractmethod
    def size_columns(self) -> list[Hashable]:
        """The columns that give a row's exposure, trials or number of answers."""

    @property
    def columns(self) -> list[Hashable]:
        """All the columns that the model reads."""
        return list(dict.fromkeys([*self.outcome_columns, *self.size_columns, *key_columns(self.group)]))

    @property
    @abstractmethod
    def quantity(self) -> str:
        """What a group's parameter is called on an axis."""

    @property
    def unit(self) -> float:
        """The size, as the user holds it, to which the parameter refers."""
        return 1.0

    @property
    def counts_in_rows(self) -> bool:
        """Whether each row holds a whole sample's counts, and not one respondent's or category's."""
        return True

    @abstractmethod
    def read(self, rows: Rows) -> list[Floats]:
        """Return the rows' counts, as the pair holds them."""

    def read_size(self, rows: Rows, columns: list[Hashable]) -> Floats:
        """Return the sizes, in `unit`, of rows whose outcome is yet to be seen: the total of ``columns``."""
        return floats(sum(map(rows.counts, columns))) if columns else np.ones(len(rows))

    @abstractmethod
    def summarise(self, rows: Rows) -> GroupSums:
        """Check the rows, and sum them by group."""

    @abstractmethod
    def tabulate(self, statistics: GroupSums, options: Options) -> Counts:
        """Check the sums of all the rows, and arrange them."""

    def named_cells(self, rows: Rows, pair: Pair) -> Ints | None:
        """Return the category that each new row names, or None if the rows ask for all their cells."""
        return None

    def _sum_events(self, rows: Rows, pair: Pair, counts: list[Floats], ledger: Ledger) -> GroupSums:
        """Sum two columns of ``counts`` by group, with their log constants if rows share a parameter."""
        if self.pooling != "complete" and not key_columns(self.group):
            return GroupSums.of(rows, None, np.stack(counts), ledger)
        return GroupSums.of(rows, self.group, [*counts, pair.log_constant(counts)], ledger)

    def _summarise(self, missing: Missing, in_blocks: bool, frame: pd.DataFrame) -> GroupSums:
        sums = self.summarise(rows := Rows(frame, self.columns, missing))
        if in_blocks and sums.keyed:
            return sums
        if in_blocks and self.pooling == "complete":
            return sums.total()
        return replace(sums, kept=KeptRows.of(rows, self.columns, sums.ledger))

    def reduce(self, data: Any, missing: Missing) -> GroupSums:
        return reduce_table(data, self.columns, partial(self._summarise, missing, is_partitioned(data)))

    def no_statistics(self) -> GroupSums:
        return GroupSums.empty(3)

    def with_prior(self, prior: Any) -> Self:
        """Under partial pooling, a prior of one number is the spread's."""
        if self.pooling != "partial":
            return replace(self, prior=prior)
        return replace(self, hyperprior=MeanSpread(spread=prior) if isinstance(prior, Univariate) else prior)
