"""Estimates with standard errors, or raw measurements, reduced to the statistics of their groups."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.formulas import Design, Encoder, Formula, columns_to_read, parse
from bayesreg.data.frames import as_frame
from bayesreg.data.groups import (
    Key,
    Labels,
    check_spelling,
    concatenate,
    factorize,
    key_columns,
    row_labels,
)
from bayesreg.data.kept import KeptRows
from bayesreg.data.partitions import is_dask, is_partitioned, reduce_table
from bayesreg.data.rows import LEAST_MAGNITUDE, MOST_MAGNITUDE, Ledger, Missing, Rows
from bayesreg.errors import DataError
from bayesreg.normal.hierarchy.sums import Sums
from bayesreg.normal.hierarchy.tree import Tree
from bayesreg_kernels.arrays import Floats, Ints

#: With two or more unknown sds there are thousands of nodes, each with a coefficient covariance.
MOST_COEFFICIENTS_WITH_MANY_NODES = 200


@dataclass(frozen=True)
class Level:
    """A higher level's ``labels``, and each lowest group's position among them (-1 if it has no rows)."""

    labels: Labels
    codes: Ints


@dataclass(frozen=True)
class Measurements:
    """The statistics of groups of normal rows.

    Attributes
    ----------
    outcome, errors : str
        The names of what was measured, and of its standard errors or variances.
    labels, sums : Index, Sums
        The lowest groups. Where they are not ``keyed`` by a column, each row is one.
    levels : list of Level
        The levels that they are nested in.
    encoder : Encoder or None
        The formula's terms; None where there were no rows to learn them from.
    source : KeptRows or None
        The rows themselves, kept only where more rows would change the terms, as with categories.
    """

    outcome: str
    errors: str
    labels: Labels
    sums: Sums
    keyed: bool
    levels: Sequence[Level]
    encoder: Encoder | None
    ledger: Ledger
    source: KeptRows | None = None

    @staticmethod
    def merge(parts: Sequence["Measurements"]) -> "Measurements":
        """Return the statistics of all the parts' rows together. They must share their terms."""
        ledger = Ledger.merge([part.ledger for part in parts])
        parts = [part for part in parts if part.ledger.used] or parts[:1]
        levels = []
        for pieces in zip(*(part.levels for part in parts), strict=True):
            codes, labels = factorize(concatenate([piece.labels for piece in pieces]))
            tables = np.split(codes, np.cumsum([len(piece.labels) for piece in pieces[:-1]], dtype=np.intp))
            renumbered = [
                np.append(table, -1)[piece.codes] for table, piece in zip(tables, pieces, strict=True)
            ]
            levels.append(Level(labels, np.concatenate(renumbered)))
        labels, sums = concatenate([part.labels for part in parts]), Sums.join([part.sums for part in parts])
        return replace(parts[0], labels=labels, sums=sums, levels=levels, ledger=ledger, source=None).pooled()

    def pooled(self) -> "Measurements":
        """Pool the groups that bear the same label."""
        if not self.keyed:
            return self
        codes, labels = factorize(self.labels)
        exact = np.bincount(codes[self.sums.variance == 0])
        if exact.max(initial=0) > 1:
            raise DataError(
                f"Column {self.errors!r} is 0 in {exact.max()} rows of group "
                f"{labels.tolist()[exact.argmax()]!r}, and each claims to be its exact value. Keep only one."
            )
        levels = [Level(level.labels, _parents(codes, labels, level)) for level in self.levels]
        return replace(self, labels=labels, sums=self.sums.pooled(codes, len(labels)), levels=levels)

    def tree(self, condensed: bool) -> Tree:
        """Check the labels of the whole table, and return its likelihood. ``condensed`` is as in `Tree`."""
        for labels in [self.labels] * self.keyed + [level.labels for level in self.levels]:
            check_spelling(labels)
        parents = [level.codes for level in self.levels[:1]] + [
            _parents(below.codes, below.labels, above)
            for below, above in zip(self.levels, self.levels[1:], strict=False)
        ]
        return Tree(
            self.sums, parents, [len(self.labels), *(len(level.labels) for level in self.levels)], condensed
        )


def _name(labels: Labels) -> str:
    return ", ".join(map(repr, labels.names))


def _parents(codes: Ints, labels: Labels, above: Level) -> Ints:
    """Return the one group ``above`` that each of ``labels`` lies in, or refuse a label that lies in two."""
    seen = above.codes >= 0
    codes, theirs, parents = codes[seen], above.codes[seen], np.full(len(labels), -1)
    parents[codes] = theirs
    for row in np.flatnonzero(parents[codes] != theirs)[:1]:
        both = above.labels[[theirs[row], parents[codes[row]]]].tolist()
        raise DataError(
            f"Column {_name(labels)} is not nested in {_name(above.labels)}: {labels.tolist()[codes[row]]!r} "
            f"lies in both {both[0]!r} and {both[1]!r}. List the levels from the lowest up; and if labels "
            f"are reused, key that level by both columns, as [{_name(above.labels)}, {_name(labels)}]."
        )
    return parents


@dataclass(frozen=True)
class Columns:
    """Where a normal model finds its outcome, covariates, standard errors and groups.

    ``se`` and ``variance`` are each a column's name, a number or None. Without either, every row's
    variance is 1: it is in units of a sigma that the model supplies.
    """

    formula: Hashable
    se: Hashable | float | None = None
    variance: Hashable | float | None = None
    group: Key = None
    nested_in: Sequence[Key] = ()
    unknown_sds: int = 1

    def __post_init__(self) -> None:
        if self.se is not None and self.variance is not None:
            raise ValueError("Give se or variance, not both.")
        for name, value in (("formula", self.formula), ("se", self.se), ("variance", self.variance)):
            if not isinstance(value, Hashable) or isinstance(value, pd.Series):
                raise TypeError(f"{name} must name a column of the table, and is a {type(value).__name__}.")
        if isinstance(self._error, Real) and not 1 / MOST_MAGNITUDE <= float(self._error) <= MOST_MAGNITUDE:
            raise ValueError(
                f"One se or variance for all rows must be positive and finite, not {self._error!r}."
            )
        keys = [key_columns(key) for key in (self.group, *self.nested_in)]
        if not all(keys[1:]) or any(keys.count(key) > 1 for key in keys):
            raise ValueError("group and each level of nested_in must be different columns.")

    @property
    def _error(self) -> Hashable | float | None:
        return self.variance if self.se is None else self.se

    @property
    def known_errors(self) -> bool:
        """Whether the rows are estimates with standard errors, rather than raw measurements."""
        return self._error is not None

    @property
    def error_columns(self) -> list[Hashable]:
        """The column of standard errors or variances, if there is one."""
        return [] if self._error is None or isinstance(self._error, Real) else [self._error]

    @cached_property
    def _others(self) -> list[Hashable]:
        return [
            *self.error_columns,
            *(name for key in (self.group, *self.nested_in) for name in key_columns(key)),
        ]

    def variances(self, rows: Rows, *, infinite: bool = True) -> Floats:
        """Return each row's sampling variance. It may be 0, and ``infinite`` unless that is refused."""
        if self.error_columns:
            errors = rows.nonnegative(self._error, infinite=infinite)
            if self.se is not None and errors.min(initial=1) < LEAST_MAGNITUDE:
                tiny = (errors > 0) & (errors < LEAST_MAGNITUDE)
                rows.refuse(tiny, self.se, f"is below {LEAST_MAGNITUDE:g}", "Change the unit, or give 0.")
        elif self.known_errors and self._error in rows.frame.columns:
            option = "variance" if self.se is None else "se"
            raise DataError(
                f"{option}={self._error!r} could be that number, or the column of that name. Rename it."
            )
        else:
            error = float(self._error) if isinstance(self._error, Real) else 1.0
            return np.broadcast_to(error if self.se is None else error * error, len(rows))
        return errors if self.se is None else errors * errors

    def refuse_exact(self, statistics: Measurements) -> None:
        """Refuse groups with no sampling error, as a model must whose tau is 0."""
        if exact := statistics.labels[statistics.sums.variance == 0][:5].tolist():
            raise DataError(
                f"Column {self._error!r} is 0 for {exact}, which leaves no variance at all "
                "when tau is 0 too. Give the true standard errors, or let tau be positive."
            )

    def reduce(self, data: Any, missing: Missing, encoder: Encoder | None = None) -> Measurements:
        """Check any table, and reduce it. The terms are learnt from it, unless ``encoder`` has them."""
        if encoder is None and is_dask(data) and not (formula := parse(self.formula, data)).intercept_only:
            encoder = formula.settle(data, self._others, missing)
            self._check_width(encoder)
        summarise = partial(self._summarise, missing, encoder, is_partitioned(data))
        return reduce_table(data, [*columns_to_read(self.formula, data), *self._others], summarise)

    def _check_width(self, encoder: Encoder) -> None:
        if self.unknown_sds > 1 and len(encoder.names) > MOST_COEFFICIENTS_WITH_MANY_NODES:
            raise DataError(
                f"The formula has {len(encoder.names)} coefficients, and with two or more unknown sds "
                f"the limit is {MOST_COEFFICIENTS_WITH_MANY_NODES}. Merge categories, or give sigma a number."
            )

    def _summarise(
        self, missing: Missing, encoder: Encoder | None, partitioned: bool, frame: pd.DataFrame
    ) -> Measurements:
        formula = parse(self.formula, frame)
        rows, source = formula.rows(frame, self._others, missing), None
        if encoder is not None:
            design = encoder.design(rows)
        elif not len(rows):
            return self._measured(formula, rows, None)
        elif not (design := formula.design(rows, self._check_width)).encoder.stateless:
            if partitioned:
                design.encoder.require_stateless()
            source = self._source(formula, rows)
        return replace(self._measured(formula, rows, design), source=source)

    def _source(self, formula: Formula, rows: Rows) -> KeptRows:
        return KeptRows.of(rows, [*formula.columns, *self._others], Ledger())

    def _measured(self, formula: Formula, rows: Rows, design: Design | None) -> Measurements:
        outcome = rows.numbers(formula.outcome) if len(rows) else np.empty(0)
        matrix, offset = (np.empty((0, 1)), None) if design is None else (design.matrix, design.offset)
        sums = Sums.of_rows(matrix, outcome, offset, self.variances(rows))
        levels = [Level(*factorize(row_labels(rows, key))[::-1]) for key in self.nested_in]
        labels, keyed = row_labels(rows, self.group), bool(key_columns(self.group))
        encoder, ledger = None if design is None else design.encoder, rows.ledger(outcome)
        return Measurements(
            str(formula.outcome), str(self._error), labels, sums, keyed, levels, encoder, ledger
        ).pooled()

    def extended(self, old: Measurements, more: Any, missing: Missing) -> Measurements:
        """Return the statistics of the old and the new rows together.

        Where the old rows were kept, the terms are learnt afresh, so new categories are welcome.
        """
        if not old.ledger.used:
            return self.reduce(more, missing)
        if old.source is None or is_partitioned(more):
            return Measurements.merge([old, self.reduce(more, missing, old.encoder)])
        frame = as_frame(more)
        formula = parse(self.formula, frame)
        rows = formula.rows(frame, self._others, missing)
        both = self.reduce(KeptRows.merge([old.source, self._source(formula, rows)]).frame(), missing)
        ledger = Ledger.merge([old.ledger, rows.ledger()])
        return replace(both, ledger=replace(ledger, fingerprint=both.ledger.fingerprint))

    def nothing(self) -> Measurements:
        """Return the statistics of no rows, with every covariate taken to be a number."""
        formula = parse(self.formula)
        frame = pd.DataFrame({name: [0.25, 0.5] for name in [*formula.columns, *self._others]})
        try:
            encoder = formula.design(formula.rows(frame)).encoder
        except DataError:
            encoder = None
        if encoder is None or not encoder.stateless:
            raise ValueError(
                "Without data the formula's terms are not known. For prior_only(), use numeric columns, "
                "and no transform that learns from the rows."
            )
        return self.reduce(frame.head(0), "raise", encoder)
