"""Design matrices: which columns a formula's terms have, and their values on any rows."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from bayesreg.data.expressions import MOST_COEFFICIENTS, Factor
from bayesreg.data.factors import Categories, Learnt, Values, check_finite
from bayesreg.data.groups import check_spelling
from bayesreg.data.rows import MOST_MAGNITUDE, Rows
from bayesreg.data.syntax import Sides, Term
from bayesreg.errors import DataError
from bayesreg_kernels.arrays import Floats

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Design:
    """A float64, column-major ``matrix`` with a row for each row of data, and the summed ``offset``."""

    matrix: Floats
    offset: Floats | None
    encoder: "Encoder"

    def refuse_vanishing(self) -> None:
        """Refuse a column so small throughout that its coefficient's variance would overflow."""
        least, first = 1 / MOST_MAGNITUDE, np.abs(self.matrix[:256]).max(axis=0)
        for at in np.flatnonzero((first > 0) & (first < least)):
            if np.abs(self.matrix[:, at]).max() < least:
                raise DataError(
                    f"The term {self.encoder.names[at]} is never above {least:g}. Change its unit."
                )


class _Column(NamedTuple):
    """One column of one factor: a value for each of its levels, or a position among its fields."""

    label: str
    name: str
    coding: Floats | int


class Encoder:
    """All that was learnt from the fitted rows, so that any rows can be encoded as they were.

    Attributes
    ----------
    names : tuple of str
        The names of the design matrix's columns.
    terms : tuple of str
        For each of those, the term that it belongs to.
    sources : tuple of frozenset
        For each of those, the columns of data that it reads.
    intercept : bool
        Whether the first of them is the intercept.
    columns : tuple
        The columns of data that are read.
    levels : dict
        The levels of each column of data that enters as categories.
    """

    def __init__(self, sides: Sides, learnt: Mapping[str, Learnt], unsettled: Sequence[str]) -> None:
        self._learnt, self._unsettled = learnt, unsettled
        self._offsets = [factor.label for factor in sides.offsets]
        layout = _lay_out(sides.terms, learnt)
        self._products = [columns for _, columns in layout]
        self.terms = tuple(":".join(factor.label for factor in term) or INTERCEPT for term, _ in layout)
        self.sources = tuple(frozenset(name for f in term for name in f.columns) for term, _ in layout)
        self.names = tuple(":".join(c.name for c in columns) or INTERCEPT for columns in self._products)
        if len(set(self.names)) < len(self.names):
            name = Counter(self.names).most_common(1)[0][0]
            raise DataError(f"Two coefficients would be called {name!r}. Rename the column.")
        self.intercept = not sides.terms[0]
        self.columns = tuple(dict.fromkeys(name for one in learnt.values() for name in one.factor.columns))
        self.levels: dict[Hashable, list[Any]] = {
            one.factor.columns[0]: one.levels.tolist()
            for one in learnt.values()
            if one.levels is not None and not one.numeric and len(one.factor.columns) == 1
        }

    @property
    def stateless(self) -> bool:
        """Whether nothing was learnt from the rows, so that blocks can be encoded one by one."""
        return not self._unsettled

    def require_stateless(self) -> None:
        """Refuse a formula that cannot be applied to blocks of rows that are seen only once."""
        if self._unsettled:
            raise DataError(
                f"The term {self._unsettled[0]} depends on all the rows, and an iterator shows them a "
                "block at a time. Write out what it would learn, as in C(x, levels=[...]) or "
                "I((x - 50) / 10), or pass one DataFrame or a Dask DataFrame."
            )

    def design(self, rows: Rows) -> Design:
        """Encode any rows that have the `columns`. An unseen level raises DataError."""
        if not len(rows):
            return Design(
                np.empty((0, len(self.names)), order="F"), np.empty(0) if self._offsets else None, self
            )
        return self.assemble({label: one.read(rows) for label, one in self._learnt.items()}, rows)

    def assemble(self, values: Mapping[str, Values], rows: Rows) -> Design:
        """Multiply out the factors' ``values`` on these rows."""
        arrays: dict[str, Any] = {}
        for label, value in values.items():
            learnt = self._learnt[label]
            if isinstance(value, Categories):
                arrays[label] = learnt.positions(value, rows)
            elif value is None:
                arrays[label] = _plain(rows, learnt.factor.columns[0])[:, None]
            else:
                check_finite(value, learnt.factor, rows)
                arrays[label] = value
        matrix = np.empty((len(rows), len(self.names)), order="F")
        for out, name, columns in zip(matrix.T, self.names, self._products, strict=True):
            parts = [
                arrays[label][:, coding] if isinstance(coding, int) else coding[arrays[label]]
                for label, _, coding in columns
            ]
            out[:] = parts[0] if parts else 1.0
            for part in parts[1:]:
                out *= part
            if parts and not out @ out <= MOST_MAGNITUDE**2:  # one pass finds NaN, inf and huge values
                self._refuse(out, name, columns, rows)
        offsets = [arrays[label][:, 0].astype(np.float64) for label in self._offsets]
        return Design(matrix, reduce(np.add, offsets) if offsets else None, self)

    def _refuse(self, values: Floats, name: str, columns: Sequence[_Column], rows: Rows) -> None:
        numeric = tuple(source for column in columns for source in self._learnt[column.label].numeric)
        for source in numeric:
            rows.numbers(source)
        check_finite(values, Factor(name, numeric), rows)


def _plain(rows: Rows, name: Hashable) -> Any:
    """Return a numeric column without a copy, and so unchecked, where NumPy already holds it."""
    cells = rows.column(name)
    is_numpy = isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf"
    return cells.to_numpy() if is_numpy else rows.numbers(name)


def _lay_out(terms: Sequence[Term], learnt: Mapping[str, Learnt]) -> list[tuple[Term, tuple[_Column, ...]]]:
    """Return, for each column of the design, its term and the factors' columns that it multiplies."""
    for one in learnt.values():
        if one.levels is not None and not one.levels_given:
            check_spelling(one.levels)
    layout: list[tuple[Term, tuple[_Column, ...]]] = []
    spanned: set[frozenset[str]] = set()
    for term in terms:
        for piece in _pieces([learnt[factor.label] for factor in term], spanned):
            codings = [_coding(learnt[label], reduced) for label, reduced in piece.items()]
            if (count := len(layout) + math.prod(map(len, codings))) > MOST_COEFFICIENTS:
                raise DataError(
                    f"With the term {':'.join(piece)} the formula has {count:,} coefficients, and the limit "
                    f"is {MOST_COEFFICIENTS}. Merge categories, or pass one that has many as group=."
                )
            layout += [(term, columns[::-1]) for columns in product(*codings[::-1])]
    if not layout:
        raise DataError("The formula has no coefficients on these rows.")
    return layout


def _pieces(factors: Sequence[Learnt], spanned: set[frozenset[str]]) -> list[dict[str, bool]]:
    """Split what a term adds to the space already ``spanned`` into products of full or reduced factors.

    A categorical factor spans its contrasts and the intercept, so a term spans one piece for each subset
    of its categoricals. New pieces are then joined where they can be: a + a:contrasts(b) is a:b in full.
    """
    labels = [one.factor.label for one in factors]
    optional = [one.factor.label for one in factors if one.spans_intercept]
    if 2 ** len(optional) > MOST_COEFFICIENTS:
        raise DataError(f"The term {':'.join(labels)} is past the limit of {MOST_COEFFICIENTS} coefficients.")
    pieces: list[dict[str, bool]] = []
    for kept in (subset for size in range(len(optional) + 1) for subset in combinations(optional, size)):
        piece = {label: label in kept for label in labels if label in kept or label not in optional}
        if frozenset(piece) in spanned:
            continue
        spanned.add(frozenset(piece))
        while joined := next(
            (
                (smaller, label)
                for smaller in pieces
                for label, reduced in piece.items()
                if reduced and {**smaller, label: True} == piece and label not in smaller
            ),
            None,
        ):
            pieces.remove(joined[0])
            piece[joined[1]] = False
        pieces.append(piece)
    return pieces


def _coding(learnt: Learnt, reduced: bool) -> list[_Column]:
    """Return a factor's columns; ``reduced`` leaves out the intercept that they would span."""
    label = learnt.factor.label
    if learnt.levels is None:
        return [_Column(label, label + field, i) for i, field in enumerate(learnt.fields)][reduced:]
    levels = learnt.levels.tolist()
    if learnt.contrasts is None:
        names = [f"{label}[{'T.' * reduced}{level}]" for level in levels]
        return [_Column(label, *pair) for pair in zip(names, np.eye(len(levels)), strict=True)][reduced:]
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts

    try:
        contrasts: Any = learnt.contrasts() if isinstance(learnt.contrasts, type) else learnt.contrasts
        contrasts = contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
        coding = contrasts.get_coding_matrix(levels, reduced_rank=reduced)
    except (ValueError, TypeError, IndexError) as error:
        raise DataError(f"The contrasts of {label} do not suit its levels {levels[:8]}: {error}") from error
    pattern = contrasts.get_factor_format(levels, reduced_rank=reduced)
    return [
        _Column(label, pattern.format(name=label, field=field), values.to_numpy(dtype=np.float64))
        for field, values in coding.items()
    ]
