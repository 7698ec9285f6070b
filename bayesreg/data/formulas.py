"""Formulas, from their text to a design matrix.

A table in memory is encoded by ``parse(text, frame)``, `Formula.rows` and `Formula.design`. The
design's `Encoder` then encodes new rows. A Dask frame gets its encoder from `Formula.settle`, and
the blocks of an iterator are encoded one by one if the encoder is ``stateless``.

Examples
--------
>>> frame = pd.DataFrame({"y": [0, 1, 1], "dose": [1, 10, 100], "sex": ["f", "m", "f"]})
>>> formula = parse("y ~ log10(dose) + sex", frame)
>>> design = formula.design(formula.rows(frame))
>>> design.encoder.names
('Intercept', 'log10(dose)', 'sex[T.m]')
>>> design.encoder.design(Rows(frame.tail(1), design.encoder.columns)).matrix
array([[1., 2., 0.]])
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.covariates import kinds_of
from bayesreg.data.design import Design, Encoder
from bayesreg.data.expressions import Factor
from bayesreg.data.factors import Learnt, Values, check_finite, evaluate, learn, one_for_each_row
from bayesreg.data.frames import has_column, holds_numbers
from bayesreg.data.partitions import header, is_dask, reduce_table
from bayesreg.data.rows import Ledger, Missing, Rows
from bayesreg.data.syntax import Sides, split
from bayesreg.data.transforms import Memory, in_days
from bayesreg.errors import DataError, ImproperError
from bayesreg_kernels.arrays import Bools

__all__ = ["Design", "Encoder", "Formula", "columns_to_read", "parse"]


class Formula:
    """A parsed formula.

    Attributes
    ----------
    outcome : hashable
        The name under which `rows` holds the outcome: its column, or the text of its expression.
    covariates : tuple
        The columns that the right-hand side reads, offsets included.
    columns : tuple
        All the columns that are read.
    intercept_only : bool
        Whether the right-hand side is the intercept alone, with no offset.
    """

    def __init__(self, sides: Sides) -> None:
        self._sides, response = sides, sides.response
        factors = [factor for term in (*sides.terms, sides.offsets) for factor in term]
        self._factors = {factor.label: factor for factor in factors}
        if len(self._factors) < len(set(factors)):
            raise ValueError(
                "A column of the formula has the same name as one of its expressions. Rename it."
            )
        if response in factors:
            raise ValueError(
                f"The outcome {response.label} is also right of the ~, where it would explain itself."
            )
        self.outcome = response.columns[0] if response.source is None else response.label
        self.covariates = tuple(dict.fromkeys(name for factor in factors for name in factor.columns))
        self.columns = tuple(dict.fromkeys(response.columns + self.covariates))
        self.intercept_only = not factors

    def rows(self, frame: pd.DataFrame, others: Iterable[Hashable] = (), missing: Missing = "raise") -> Rows:
        """Return the rows that have the formula's columns and ``others``, with the `outcome` to read."""
        rows = Rows(frame, [*self.columns, *others], missing)
        if self._sides.response.source is not None:
            rows.add_column(self.outcome, self._compute_outcome(rows, {}))
        return rows

    def _compute_outcome(self, rows: Rows, memory: Memory) -> pd.Series:
        response = self._sides.response
        if not len(rows):
            return pd.Series(index=rows.index, dtype=float)
        value = in_days(evaluate(response, rows, kinds_of(response, rows), memory))
        values = one_for_each_row(value, response, rows)
        if values.dtype.kind == "f":
            check_finite(response, rows, values.to_numpy())
        return values

    def _outcome_learns(self, rows: Rows) -> bool:
        memory: Memory = {}
        if self._sides.response.source is not None:
            self._compute_outcome(rows, memory)
        return bool(memory)

    def _learn(self, rows: Rows) -> tuple[dict[str, Learnt], dict[str, Values]]:
        learnt, values = {}, {}
        for label, factor in self._factors.items():
            learnt[label], values[label] = learn(factor, rows)
        for offset in self._sides.offsets:
            if learnt[offset.label].fields != ("",):
                raise DataError(f"The term {offset.label} must give one number for each row.")
        return learnt, values

    def _encoder(self, learnt: Mapping[str, Learnt], outcome_learns: bool) -> Encoder:
        unsettled = [label for label, one in learnt.items() if not one.stateless]
        return Encoder(self._sides, learnt, unsettled + [str(self.outcome)] * outcome_learns)

    @cached_property
    def _plain(self) -> Encoder | None:
        """The encoder of numeric columns, which teach nothing; None if the formula has an expression."""
        if any(factor.source is not None for factor in (self._sides.response, *self._factors.values())):
            return None
        learnt = {label: Learnt(one, {one.columns[0]: float}) for label, one in self._factors.items()}
        return self._encoder(learnt, False)

    def design(self, rows: Rows, check: Callable[[Encoder], None] | None = None) -> Design:
        """Learn the categories and transforms from these rows (at least one), and encode them.

        ``check`` may refuse the terms before their matrix is allocated.
        """
        columns = {label: rows.column(factor.columns[0]) for label, factor in self._factors.items()}
        if all(map(holds_numbers, columns.values())) and self._plain is not None:
            encoder, values = self._plain, {label: x.to_numpy()[:, None] for label, x in columns.items()}
        else:
            learnt, values = self._learn(rows)
            encoder = self._encoder(learnt, self._outcome_learns(rows))
        if check is not None:
            check(encoder)
        design = encoder.assemble(values, rows)
        design.refuse_vanishing()
        return design

    def without_rows(self) -> Design:
        """Return the design of no rows, for a fit of the prior alone. Each covariate is taken as a number."""
        with suppress(DataError):
            encoder = self.design(Rows(pd.DataFrame(dict.fromkeys(self.columns, (0.25, 0.75))), ())).encoder
            if encoder.stateless:
                return encoder.design(Rows(pd.DataFrame(), ()))
        raise ImproperError(
            "Without data the formula's terms are not known. For prior_only(), use numeric columns, "
            "and no transform that learns from the rows."
        )

    def zero_logs(self, rows: Rows) -> Bools:
        """Flag the rows on which a term takes the logarithm of 0, as ``log(dose)`` does for a control."""
        zero = np.zeros(len(rows), dtype=bool)
        for x in (x for term in self._sides.terms for factor in term for x in factor.logged):
            zero |= np.asarray(evaluate(x, rows, kinds_of(x, rows), {})) == 0
        return zero

    def without_controls(self, rows: Rows) -> tuple[Rows, Bools | None]:
        """Return the rows that have no `zero_logs`, and their flags among all if any row has one."""
        if len(rows) and (controls := self.zero_logs(rows)).any():
            return Rows(rows.frame[~controls], ()), ~controls
        return rows, None

    def settle(
        self, data: Any, others: Sequence[Hashable] = (), missing: Missing = "raise", controls: bool = False
    ) -> Encoder:
        """Learn the categories and transforms from all the partitions of a Dask DataFrame, in one pass.

        Raises DataError for a term, such as a spline with knots at quantiles, that needs all the rows
        at once. With ``controls``, the rows that have `zero_logs` teach nothing.
        """
        seen = reduce_table(
            data, [*self.columns, *others], partial(self._summarise, others, missing, controls)
        )
        if seen.learnt is None:
            raise DataError("The table has no rows to fit.")
        return self._encoder(seen.learnt, False)

    def _summarise(
        self, others: Sequence[Hashable], missing: Missing, controls: bool, frame: pd.DataFrame
    ) -> _Seen:
        rows = Rows(frame, [*self.columns, *others], missing)
        rows = self.without_controls(rows)[0] if controls else rows
        if not len(rows):
            return _Seen(None, rows.ledger())
        learnt, _ = self._learn(rows)
        refused = [label for label, one in learnt.items() if not one.mergeable]
        for label in refused + [str(self.outcome)] * self._outcome_learns(rows):
            raise DataError(
                f"The term {label} needs all the rows at once, and they are in partitions. Write out what it "
                "would learn, as in bs(x, knots=[...], lower_bound=0, upper_bound=9), "
                "poly(x, 2, raw=True) or I(x - 50), or make it a column first."
            )
        return _Seen(learnt, rows.ledger())


@dataclass(frozen=True)
class _Seen:
    """What was seen in some partitions of each factor; None if they have no rows."""

    learnt: Mapping[str, Learnt] | None
    ledger: Ledger

    @staticmethod
    def merge(parts: Sequence[_Seen]) -> _Seen:
        ledger = Ledger.merge([part.ledger for part in parts])
        if not (taught := [part.learnt for part in parts if part.learnt is not None]):
            return _Seen(None, ledger)
        return _Seen({label: Learnt.merge([one[label] for one in taught]) for label in taught[0]}, ledger)


def parse(formula: Hashable, table: Any = None) -> Formula:
    """Return the parsed formula. A bare column name is that outcome with an intercept alone.

    Parameters
    ----------
    formula : hashable
        The text of a formula, or the name of a column.
    table : pandas or Dask DataFrame, or KeptRows, optional
        Text with a ``~`` is a column's name if this table has such a column.
    """
    is_text = isinstance(formula, str) and "~" in formula
    return _parse(formula, is_text and not (table is not None and has_column(header(table), formula)))


@lru_cache(maxsize=256, typed=True)
def _parse(formula: Hashable, is_text: bool) -> Formula:
    return Formula(split(str(formula)) if is_text else Sides(Factor.of_column(formula)))


def columns_to_read(formula: Hashable, data: Any) -> tuple[Hashable, ...]:
    """Return the formula's columns for `reduce_table`, which selects them only from a Dask DataFrame."""
    return parse(formula, data).columns if is_dask(data) else ()
