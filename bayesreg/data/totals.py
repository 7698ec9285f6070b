"""Find a spreadsheet's line of totals, which would count everything twice."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from bayesreg.data.frames import plain
from bayesreg.errors import DataError
from bayesreg_kernels.arrays import Floats

_WORD = r"((grand|sub)\W*)?(totals?|totale|summe|gesamt|insgesamt|overall|all|sum)"
_TOTAL = re.compile(rf"\W*{_WORD}\W*", re.IGNORECASE)
#: "All ages", "Total deaths", "UK total", "Total (n = 90)"; but not "All of the time" or "Overall survival".
_LIKELY_TOTAL = re.compile(
    rf"\W*(all (?!of |the ).*s|total (\w+|(for|of|all) .*)|.* totals?|{_WORD}\s*[(:,].*)\W*", re.IGNORECASE
)
#: Among smaller counts, one row often equals the sum of the others by chance.
_LEAST_TELLING_SUM = 20


def refuse_total(frame: pd.DataFrame, outcomes: Sequence[Floats], read: Iterable[pd.Series]) -> None:
    """Refuse a row whose ``outcomes`` are the sums of the others', and whose label says so.

    A label that only suggests it, or a lone blank, needs a large sum in one of the columns ``read``.
    """
    if len(frame) < 3 or not outcomes:
        return
    sums = [values.sum() for values in outcomes]
    for at in {0, len(frame) - 1, int(outcomes[0].argmax())}:
        if not any(sums) or not all(
            math.isclose(2 * y[at], sum_) for y, sum_ in zip(outcomes, sums, strict=True)
        ):
            continue
        numeric = [*outcomes, *(cells.to_numpy(float) for cells in read if cells.dtype.kind in "iuf")]
        telling = any(y[at] >= _LEAST_TELLING_SUM and math.isclose(2 * y[at], y.sum()) for y in numeric)
        several = max(map(np.count_nonzero, outcomes)) > 3
        levels = (frame.index.get_level_values(level).to_series() for level in range(frame.index.nlevels))
        for cells in map(plain, (*levels, *(cells for _, cells in frame.items()))):
            label = _own_label(cells, at)
            if label is not None and (
                _TOTAL.fullmatch(label)
                or (telling and (_LIKELY_TOTAL.fullmatch(label) if label else several))
            ):
                totals = ", ".join(f"{values[at]:.12g}" for values in outcomes)
                raise DataError(
                    f"The table holds the total of the other rows ({totals}) in row "
                    f"{frame.index[[at]].tolist()[0]!r}. Remove it. If it is an ordinary row, replace its "
                    f"{repr(label) if label else 'blank'} under {cells.name or 'the index'!r}."
                )


def _own_label(cells: pd.Series, at: int) -> str | None:
    """Return a row's text, or "" for a blank, if no other row has the same."""
    if (blank := cells.isna().to_numpy())[at]:
        return "" if blank.sum() == 1 else None
    if cells.dtype.kind not in "OU" or not isinstance(label := cells.iloc[at], str):
        return None
    return (
        label.strip()
        if sum(isinstance(cell, str) and cell == label for cell in cells.tolist()) == 1
        else None
    )
