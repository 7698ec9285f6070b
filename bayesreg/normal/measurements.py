"""Estimates with standard errors, or raw measurements, reduced to the statistics of their groups."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.formulas import Encoder, columns_to_read, parse
from bayesreg.data.frames import MEASURES, as_frame
from bayesreg.data.groups import (
    Key,
    Labels,
    check_spelling,
    concatenate,
    factorize,
    key_columns,
    listed,
    locate,
    row_labels,
)
from bayesreg.data.kept import KeptRows
from bayesreg.data.partitions import is_dask, is_partitioned, reduce_table
from bayesreg.data.rows import LEAST_MAGNITUDE, MOST_MAGNITUDE, Ledger, Missing, Rows
from bayesreg.errors import DataError, DataWarning, warn
from bayesreg.normal.hierarchy.sums import Sums
from bayesreg.normal.hierarchy.tree import Tree
from bayesreg_kernels.arrays import Floats, Ints, floats

#: With two or more unknown sds there are thousands of nodes, each with a coefficient covariance.
MOST_COEFFICIENTS_WITH_MANY_NODES = 200
#: Past this, a t is as good as normal.
_MOST_DF = 1e8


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
    columns : Columns
        Where they were read from.
    outcome : str
        The name of what was measured.
    outcome_columns : list
        The columns that the outcome is computed from.
    labels, sums : Index, Sums
        The lowest groups. Where they are not ``keyed`` by a column, each row is one.
    levels : list of Level
        The levels that they are nested in.
    encoder : Encoder or None
        The formula's terms; None where there were no rows to learn them from.
    kept : KeptRows or None
        The rows themselves, unless they came in blocks and were pooled into groups.
    df : ndarray or None
        The degrees of freedom of each group's standard error, where that was estimated.
    measure : str or None
        What the outcome is, such as "Log odds ratio", where the table says so.
    """

    columns: Columns
    outcome: str
    outcome_columns: Sequence[Hashable]
    labels: Labels
    sums: Sums
    keyed: bool
    levels: Sequence[Level]
    encoder: Encoder | None
    ledger: Ledger
    kept: KeptRows | None
    df: Floats | None = None
    measure: str | None = None

    @property
    def coefficients(self) -> list[str]:
        """The coefficients' names; an intercept alone is ``mu``."""
        assert self.encoder is not None
        names = list(self.encoder.names) if self.has_slopes or not self.encoder.intercept else ["mu"]
        for name in {"tau", "sigma"}.intersection(names):
            raise DataError(
                f"The covariate {name!r} has the name of one of the model's sds. Rename the column."
            )
        return names

    @property
    def all_labels(self) -> list[Labels]:
        """Each level's labels, from the lowest up."""
        return [self.labels, *(level.labels for level in self.levels)]

    @property
    def has_slopes(self) -> bool:
        """Whether the formula has any coefficient but the intercept."""
        return self.encoder is not None and len(self.encoder.names) > self.encoder.intercept

    @staticmethod
    def merge(parts: Sequence[Measurements]) -> Measurements:
        """Return the statistics of all the parts' rows together. They must share their terms."""
        ledger = Ledger.merge([part.ledger for part in parts])
        kept = KeptRows.merge_if_all([part.kept for part in parts])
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
        dfs = [part.df for part in parts if part.df is not None]
        df = np.concatenate(dfs) if dfs else None
        return replace(
            parts[0], labels=labels, sums=sums, levels=levels, ledger=ledger, kept=kept, df=df
        ).pooled()

    def pooled(self) -> Measurements:
        """Pool the groups that bear the same label."""
        if not self.keyed:
            return self
        codes, labels = factorize(self.labels)
        df = None if self.df is None else floats(np.bincount(codes, self.df, len(labels)))
        if df is not None and (repeated := np.bincount(codes, self.sums.size, len(labels)) > 1).any():
            raise DataError(
                f"Column {_name(labels)} repeats {listed(labels[repeated])}, but with df= a group is a row. "
                "Leave out group=, or give each group one estimate from all its replicates."
            )
        exact = np.bincount(codes[self.sums.variance == 0])
        if exact.max(initial=0) > 1:
            raise DataError(
                f"Column {self.columns.error!r} is 0 in {exact.max()} rows of group "
                f"{labels.tolist()[exact.argmax()]!r}, and each claims to be its exact value. Keep only one."
            )
        levels = [Level(level.labels, _parents(codes, labels, level)) for level in self.levels]
        return replace(self, labels=labels, sums=self.sums.pooled(codes, len(labels)), levels=levels, df=df)

    def refuse_exact(self) -> None:
        """Refuse groups with no sampling error, as a model must whose tau is 0."""
        if exact := self.labels[self.sums.variance == 0][:5].tolist():
            raise DataError(
                f"Column {self.columns.error!r} is 0 for {exact}, which leaves no variance at all "
                "when tau is 0 too. Give the true standard errors, or let tau be positive."
            )

    def warn_of_likely_errors(self) -> None:
        """Warn of a standard error of 0 among others, and of a few labels that repeat where most do not."""
        sums, labels = self.sums, self.labels
        if self.columns.df is None and not sums.variance.all() and sums.variance.any():
            warn(
                f"Column {self.columns.error!r} is 0 at the label(s) {listed(labels[sums.variance == 0])}, "
                "so those effects are taken as exact. If 0 stands for an unknown or a rounded error, give "
                "the true one, or drop those rows.",
                DataWarning,
            )
        if not (self.columns.known_errors and self.keyed):
            return
        if 0 < np.count_nonzero(repeated := sums.size > 1) < np.count_nonzero(sums.size == 1):
            warn(
                f"Column {_name(labels)} repeats {listed(labels[repeated])}, whose rows are pooled as "
                "measurements of one effect. If they are different studies, give them different labels or "
                "leave out group=.",
                DataWarning,
            )

    def row_by_row(self) -> tuple[Sums, Ints]:
        """Return the statistics of each of the kept rows alone, and its group's position."""
        assert self.kept is not None
        assert self.encoder is not None
        formula = parse(self.columns.formula, frame := self.kept.frame())
        rows = formula.rows(frame, self.columns.others)
        design, outcome = self.encoder.design(rows), rows.numbers(formula.outcome)
        sums = Sums.of_rows(design.matrix, outcome, design.offset, self.columns.variances(rows))
        return sums, locate(self.labels, rows, self.columns.group)

    def tree(self, many_nodes: bool) -> Tree:
        """Check the labels of the whole table, and return its likelihood. ``many_nodes`` is as in `Tree`."""
        for labels in self.all_labels[not self.keyed :]:
            check_spelling(labels)
        parents = [level.codes for level in self.levels[:1]] + [
            _parents(below.codes, below.labels, above)
            for below, above in zip(self.levels, self.levels[1:], strict=False)
        ]
        return Tree(self.sums, parents, list(map(len, self.all_labels)), many_nodes)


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

    ``se``, ``variance`` and ``df`` are each a column's name, a number or None. Without the first two,
    every row's variance is 1: it is in units of a sigma that the model supplies.
    """

    formula: Hashable
    se: Hashable | float | None = None
    variance: Hashable | float | None = None
    group: Key = None
    nested_in: Sequence[Key] = ()
    unknown_sds: int = 1
    df: Hashable | float | None = None

    def __post_init__(self) -> None:
        if self.se is not None and self.variance is not None:
            raise ValueError("Give se or variance, not both.")
        for name in ("formula", "se", "variance", "df"):
            if not isinstance(value := getattr(self, name), Hashable) or isinstance(value, pd.Series):
                raise TypeError(f"{name} must name a column of the table, and is a {type(value).__name__}.")
        if isinstance(self.error, Real) and not 1 / MOST_MAGNITUDE <= float(self.error) <= MOST_MAGNITUDE:
            raise ValueError(
                f"One se or variance for all rows must be positive and finite, not {self.error!r}."
            )
        if isinstance(self.df, Real) and not 1 <= float(self.df) < np.inf:
            raise ValueError(
                f"df must be finite and 1 or more, not {self.df!r}. For known errors, leave it out."
            )
        keys = [key_columns(key) for key in self.keys]
        if not all(keys[1:]) or any(keys.count(key) > 1 for key in keys):
            raise ValueError("group and each level of nested_in must be different columns.")

    @property
    def error(self) -> Hashable | float | None:
        """The column, or the number, that gives the standard errors or the variances."""
        return self.variance if self.se is None else self.se

    @property
    def known_errors(self) -> bool:
        """Whether the rows are estimates with standard errors, rather than raw measurements."""
        return self.error is not None

    @property
    def error_columns(self) -> list[Hashable]:
        """The column of standard errors or variances, if there is one."""
        return [] if self.error is None or isinstance(self.error, Real) else [self.error]

    @property
    def keys(self) -> list[Key]:
        """Each level's key, from the lowest up."""
        return [self.group, *self.nested_in]

    @cached_property
    def others(self) -> list[Hashable]:
        """The columns that are read beside the formula's."""
        return [
            *self.error_columns,
            *([] if self.df is None or isinstance(self.df, Real) else [self.df]),
            *(name for key in self.keys for name in key_columns(key)),
        ]

    def variances(self, rows: Rows, *, infinite: bool = True) -> Floats:
        """Return each row's sampling variance. It may be 0, and ``infinite`` unless that is refused."""
        if self.error_columns:
            errors = rows.nonnegative(self.error, infinite=infinite)
            if self.se is not None and errors.min(initial=1) < LEAST_MAGNITUDE:
                tiny = (errors > 0) & (errors < LEAST_MAGNITUDE)
                rows.refuse(tiny, self.se, f"is below {LEAST_MAGNITUDE:g}", "Change the unit, or give 0.")
        elif self.known_errors and self.error in rows.frame.columns:
            option = "variance" if self.se is None else "se"
            raise DataError(
                f"{option}={self.error!r} could be that number, or the column of that name. Rename it."
            )
        else:
            error = float(self.error) if isinstance(self.error, Real) else 1.0
            return np.broadcast_to(error if self.se is None else error * error, len(rows))
        return errors if self.se is None else errors * errors

    def _degrees_of_freedom(self, rows: Rows, variance: Floats) -> Floats | None:
        if self.df is None:
            return None
        if isinstance(self.df, Real):
            return np.full(len(rows), min(float(self.df), _MOST_DF))
        df = rows.nonnegative(self.df, infinite=True)
        remedy = "A row without replicates has no standard error: drop it, or give it an infinite one."
        rows.refuse((df < 1) & (variance < np.inf), self.df, "must be 1 or more", remedy)
        return np.clip(df, 1, _MOST_DF)

    def reduce(self, data: Any, missing: Missing, encoder: Encoder | None = None) -> Measurements:
        """Check any table, and reduce it. The terms are learnt from it, unless ``encoder`` has them."""
        if encoder is None and is_dask(data) and not (formula := parse(self.formula, data)).intercept_only:
            encoder = formula.settle(data, self.others, missing)
            self._check_width(encoder)
        summarise = partial(self._summarise, missing, encoder, is_partitioned(data))
        return reduce_table(data, [*columns_to_read(self.formula, data), *self.others], summarise)

    def _check_width(self, encoder: Encoder) -> None:
        if self.unknown_sds > 1 and len(encoder.names) > MOST_COEFFICIENTS_WITH_MANY_NODES:
            raise DataError(
                f"The formula has {len(encoder.names)} coefficients, and with two or more unknown sds "
                f"the limit is {MOST_COEFFICIENTS_WITH_MANY_NODES}. Merge categories, or give all sds "
                "but one a number."
            )

    def _summarise(
        self, missing: Missing, encoder: Encoder | None, partitioned: bool, frame: pd.DataFrame
    ) -> Measurements:
        formula = parse(self.formula, frame)
        rows, design = formula.rows(frame, self.others, missing), None
        if encoder is not None:
            design = encoder.design(rows)
        elif len(rows):
            design = formula.design(rows, self._check_width)
            if partitioned:
                design.encoder.require_stateless()
        outcome = rows.numbers(formula.outcome) if len(rows) else np.empty(0)
        matrix, offset = (np.empty((0, 1)), None) if design is None else (design.matrix, design.offset)
        sums = Sums.of_rows(matrix, outcome, offset, self.variances(rows))
        levels = [Level(*factorize(row_labels(rows, key))[::-1]) for key in self.nested_in]
        labels, keyed = row_labels(rows, self.group), bool(key_columns(self.group))
        encoder, ledger = None if design is None else design.encoder, rows.ledger(outcome)
        kept = None if partitioned and keyed else KeptRows.of(rows, [*formula.columns, *self.others], ledger)
        sources = [name for name in formula.columns if name not in formula.covariates] or formula.columns[:1]
        return Measurements(
            self,
            str(formula.outcome),
            sources,
            labels,
            sums,
            keyed,
            levels,
            encoder,
            ledger,
            kept,
            self._degrees_of_freedom(rows, sums.variance),
            frame.attrs.get(MEASURES, {}).get(formula.outcome),
        ).pooled()

    def extended(self, old: Measurements, more: Any, missing: Missing) -> Measurements:
        """Return the statistics of the old and the new rows together.

        Where all the rows are in memory, the terms are learnt afresh, so new categories are welcome.
        """
        if not old.ledger.used:
            return self.reduce(more, missing)
        if old.kept is None or old.encoder is None or old.encoder.stateless or is_partitioned(more):
            return Measurements.merge([old, self.reduce(more, missing, old.encoder)])
        frame = as_frame(more)
        formula = parse(self.formula, frame)
        rows = formula.rows(frame, self.others, missing)
        kept = KeptRows.merge([old.kept, KeptRows.of(rows, [*formula.columns, *self.others], rows.ledger())])
        both = self.reduce(kept.frame(), missing)
        ledger = replace(kept.ledger, fingerprint=both.ledger.fingerprint)
        return replace(both, ledger=ledger, kept=replace(kept, ledger=ledger))

    def nothing(self) -> Measurements:
        """Return the statistics of no rows."""
        formula = parse(self.formula)
        frame = pd.DataFrame({name: np.empty(0) for name in [*formula.columns, *self.others]})
        return self.reduce(frame, "raise", formula.without_rows().encoder)
