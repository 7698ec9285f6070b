"""One answer for each new row, whether or not the row has gaps."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.data.frames import as_frame
from bayesreg.data.groups import Labels
from bayesreg.data.new_rows import read_new
from bayesreg.data.rows import Missing, Rows
from bayesreg.distributions.views import with_gaps
from bayesreg.inference.joints import Shared
from bayesreg.results.keys import RowKeys
from bayesreg.results.table import Table


def for_each_row(
    new: Any,
    needed: Sequence[Hashable],
    missing: Missing,
    answer: Callable[[Rows], Table],
    cells: Callable[[Labels], Labels] | None = None,
) -> Table:
    """Return the ``answer`` for the rows of ``new`` that have the ``needed`` cells, and NaN for others.

    Where a row has several answers, ``cells`` makes their index from the rows' own.
    """
    rows, complete, index = read_new(frame := as_frame(new), needed, missing)
    table = answer(rows)
    keys = RowKeys.of_cells(len(index), len(cells(index[:1])) if cells else 1, frame)
    if complete.all():
        table.row_keys = keys
        return table
    index = cells(index) if cells else index
    present, extras = complete.repeat(len(index) // len(complete)), {}
    for name, values in table.extras.items():
        extras[name] = np.full(len(index), False if values.dtype == bool else np.nan)
        extras[name][present] = values
    marginals = with_gaps(table.marginals, present)
    joint = Shared(table.joint, np.where(present, np.cumsum(present) - 1, -1))
    return Table(marginals, joint, index, extras, present, keys=replace(keys, answered=complete))
