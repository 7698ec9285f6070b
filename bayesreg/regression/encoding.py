"""From checked rows to a design: the fixed columns, the random terms' loadings, and an assay's controls."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg.data.formulas import Design, Encoder, Formula
from bayesreg.data.rows import Rows
from bayesreg.errors import DataError
from bayesreg.regression.blocks import CONTROL, Block
from bayesreg.regression.families.base import Family, Observed
from bayesreg.regression.reading import Reader
from bayesreg.regression.terms.base import Sparse, Term, picking
from bayesreg.regression.variables import Cases
from bayesreg_kernels.arrays import Bools


def treated_rows(family: Family, formula: Formula, rows: Rows) -> tuple[Rows, Bools | None]:
    """Return the rows that are not controls, and their flags among all if there are any controls."""
    return formula.without_controls(rows) if family.has_controls else (rows, None)


def with_remedy(family: Family, formula: Formula, rows: Rows, encode: Callable[[Rows], Design]) -> Design:
    """Encode the rows, and where a dose or an exposure of 0 under a logarithm stops that, say what to do."""
    try:
        return encode(rows)
    except DataError as error:
        if family.bounded and formula.zero_logs(rows).any():
            raise DataError(f"{error} If they are an assay's controls, fit with background=True.") from None
        if family.discrete and not family.bounded and re.search(r"offset\((np\.)?log\(", str(error)):
            raise DataError(f"{error} Or name the column as exposure=, which may be 0.") from None
        raise


def assemble(
    family: Family, design: Design, observed: Observed, treated: Bools | None, effects: Sparse | None
) -> Block:
    """Return all the rows, one for one, from the ``design`` and ``effects`` of those that are ``treated``."""
    columns, offset = design.matrix.T, np.empty(0) if design.offset is None else design.offset
    if treated is not None:
        columns, offset = np.zeros((len(columns), len(treated))), np.full(len(treated), CONTROL)
        columns[:, treated] = design.matrix.T
        offset[treated] = 0.0 if design.offset is None else design.offset
        if effects is not None:
            effects = picking(np.where(treated, np.cumsum(treated) - 1, -1), effects.shape[0]) @ effects
    return Block(family, columns, offset, *observed, effects)


def side_by_side(matrices: Sequence[Sparse]) -> Sparse | None:
    """Return the terms' matrices as one, or None if there are none."""
    return sparse.hstack(matrices, format="csr") if len(matrices) > 1 else next(iter(matrices), None)


@dataclass(frozen=True)
class Encoding:
    """All that was learnt from the fitted rows, so that any rows can be encoded as they were."""

    reader: Reader
    formula: Formula
    encoder: Encoder
    terms: Sequence[Term] = ()

    @property
    def effect_names(self) -> list[str]:
        """The names of the terms' effects."""
        return [name for term in self.terms for name in term.effects]

    @property
    def needed_by_terms(self) -> list[Hashable]:
        """The columns whose values, and not just whose labels, the random terms read."""
        return [name for term in self.terms for name in term.needed]

    @property
    def times(self) -> list[Hashable]:
        """The columns of times: those whose values a term needs, and is also labelled by."""
        return [term.labels.name for term in self.terms if list(term.needed) == list(term.labels.names)]

    def needed(self, kept: Sequence[str]) -> list[Hashable]:
        """Return the columns that new rows must have, for a prediction with the ``kept`` effects."""
        terms = (term for term in self.terms if term.effects.keys() & set(kept))
        return list(dict.fromkeys([*self.encoder.columns, *(name for term in terms for name in term.needed)]))

    def encode(
        self, rows: Rows, kept: Sequence[str], observed: Observed | None = None
    ) -> tuple[Block, Bools]:
        """Return any rows with the ``kept`` effects, and flags for those that have an unseen level."""
        family, new = self.reader.family, np.zeros(len(rows), dtype=bool)
        some, treated = treated_rows(family, self.formula, rows)
        design, effects = with_remedy(family, self.formula, some, self.encoder.design), None
        if kept:
            effects, new[slice(None) if treated is None else treated] = self.loadings(some, kept)
        observed = observed or Observed(np.zeros(len(rows)), np.ones(len(rows)))
        return assemble(family, design, observed, treated, effects), new

    def loadings(self, rows: Rows, kept: Sequence[str]) -> tuple[Sparse, Bools]:
        """Return the rows by the fitted variables, and then by the terms' unseen ones, which take turns."""
        entries: list[tuple[Any, Any, Any]] = []
        first, new = 0, np.zeros(len(rows), dtype=bool)
        total, count = sum(term.size for term in self.terms), len(self.terms)
        for at, term in enumerate(self.terms):
            if term.effects.keys() & set(kept):
                found = term.loadings(rows, kept)
                fitted, unseen, new = found.fitted.tocoo(), found.unseen.tocoo(), new | found.new
                entries.append((fitted.data, fitted.row, first + fitted.col))
                entries.append((unseen.data, unseen.row, total + at + count * unseen.col.astype(np.intp)))
            first += term.size
        values, row, column = map(np.concatenate, zip(*entries, strict=True))
        width = max(total, int(column.max(initial=0)) + 1)
        return sparse.csr_array((values, (row, column)), shape=(len(rows), width)), new

    def block(self, frame: pd.DataFrame, constant: float = 0.0) -> Block:
        """Return a partition's rows as the likelihood takes them."""
        formula, rows = self.reader.rows(frame)
        return self.encode(rows, (), self.reader.family.read(rows, formula.outcome))[0].compacted(constant)

    def cases(self, frame: pd.DataFrame) -> Cases | None:
        """Return those of some checked rows that have any size, and are not controls; None if none do."""
        formula, rows = self.reader.rows(frame)
        size = self.reader.family.read(rows, formula.outcome).size
        rows, treated = treated_rows(self.reader.family, formula, rows)
        if not (size := size if treated is None else size[treated]).any():
            return None
        columns = {name: rows.column(name).array for name in (*formula.covariates, *self.reader.term_columns)}
        largest = max(self.terms, key=lambda term: len(term.labels), default=None)
        groups = np.zeros(len(size), dtype=np.intp) if largest is None else largest.codes
        cases = Cases(pd.DataFrame(columns, index=rows.index, copy=False), size, groups)
        return cases if size.all() else cases.take(np.flatnonzero(size))
