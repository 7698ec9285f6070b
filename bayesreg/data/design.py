"""Design matrices: the values of a formula's columns on any rows."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from bayesreg.data.coding import lay_out
from bayesreg.data.expressions import Factor
from bayesreg.data.factors import Learnt, Values, check_finite
from bayesreg.data.groups import check_spelling
from bayesreg.data.rows import MOST_MAGNITUDE, Rows
from bayesreg.data.syntax import Sides
from bayesreg.errors import DataError
from bayesreg_kernels.arrays import Floats

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Design:
    """A float64, column-major ``matrix`` with a row for each row of data, and the summed ``offset``."""

    matrix: Floats
    offset: Floats | None
    encoder: Encoder

    def refuse_vanishing(self) -> None:
        """Refuse a column so small throughout that its coefficient's variance would overflow."""
        least, first = 1 / MOST_MAGNITUDE, np.abs(self.matrix[:256]).max(axis=0)
        for at in np.flatnonzero((first > 0) & (first < least)):
            if np.abs(self.matrix[:, at]).max() < least:
                raise DataError(
                    f"The term {self.encoder.names[at]} is never above {least:g}. Change its unit."
                )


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
        for one in learnt.values():
            if one.levels is not None and not one.levels_given:
                check_spelling(one.levels)
        layout = lay_out(sides.terms, learnt)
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
        matrix = np.empty((len(rows), len(self.names)), order="F")
        for out, name, columns in zip(matrix.T, self.names, self._products, strict=True):
            parts = [
                values[label][:, coding] if isinstance(coding, int) else coding[values[label]]
                for label, _, coding in columns
            ]
            out[:] = parts[0] if parts else 1.0
            for part in parts[1:]:
                out *= part
            if parts and not out @ out <= MOST_MAGNITUDE**2:  # one pass finds NaN, inf and huge values
                numeric = tuple(source for one in columns for source in self._learnt[one.label].numeric)
                for source in numeric:
                    rows.numbers(source)
                check_finite(Factor(name, numeric), rows, out)
        offsets = [values[label][:, 0].astype(np.float64) for label in self._offsets]
        return Design(matrix, reduce(np.add, offsets) if offsets else None, self)
