"""Counts that a table withholds, as with "<5", and the ranges that they stand for."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.rows import Rows
from bayesreg_kernels.arrays import Floats, floats

type Suppressed = Mapping[Hashable, tuple[int, int]]
#: The most counts that one cell may stand for.
MOST_WIDTH = 10_000


def check_ranges(suppressed: Any) -> None:
    """Refuse anything but a dict from a cell to the least and the greatest count that it stands for."""
    example = 'as in suppressed={"<5": (0, 4)}'
    if not isinstance(suppressed, Mapping):
        raise TypeError(f"suppressed must be a dict of ranges, {example}, not {suppressed!r}.")
    for cell, ends in suppressed.items():
        if pd.isna(cell) or not str(cell).strip():
            raise ValueError(
                f'suppressed cannot name blank cells. Mark them first with .fillna("<5"), {example}.'
            )
        pair = pd.api.types.is_list_like(ends) and len(ends) == 2
        whole = pair and all(isinstance(end, Real) and float(end).is_integer() for end in ends)
        if not (whole and 0 <= ends[0] <= ends[1] < ends[0] + MOST_WIDTH):
            raise ValueError(
                f"suppressed must give {cell!r} its least and greatest count, {example}, and at most "
                f"{MOST_WIDTH:,} counts in all; not {ends!r}."
            )


def at_their_least(rows: Rows, outcome: Hashable, suppressed: Suppressed | None) -> tuple[Rows, Floats]:
    """Return the rows with each suppressed cell at its least count, and how much more each may be."""
    if not suppressed:
        return rows, np.empty(0)
    ranges = {_spelling(cell): ends for cell, ends in suppressed.items()}
    codes, cells = rows.column(outcome).factorize()
    listed = [ranges.get(_spelling(cell)) for cell in cells]
    least = np.array(
        [cell if ends is None else ends[0] for cell, ends in zip(cells, listed, strict=True)], object
    )
    replaced = Rows(rows.frame, ())
    replaced.add_column(outcome, pd.Series(least[codes], index=rows.index))
    return replaced, floats([0 if ends is None else ends[1] - ends[0] for ends in listed])[codes]


def _spelling(cell: object) -> str:
    """Return a cell without its spaces or case; a code such as -1 is the same as a number or as text."""
    return "".join(str(cell).split()).casefold().removesuffix(".0")
