"""The labels of a binary outcome, which can be checked only when every block of the table has been seen."""

from collections.abc import Hashable, Iterable

import pandas as pd

from bayesreg.data.groups import check_spelling
from bayesreg.data.rows import Rows
from bayesreg.errors import DataError, suggestion

_LABELS_SHOWN = 8


def outcome_labels(rows: Rows, outcome: Hashable, success: Hashable | None) -> tuple[Hashable, ...]:
    """Return the outcome's first few distinct labels; none unless one is named as the ``success``."""
    return () if success is None else tuple(rows.column(outcome).unique()[:_LABELS_SHOWN].tolist())


def check_two_labels(outcome: Hashable, labels: Iterable[Hashable], success: Hashable | None) -> None:
    """Refuse an outcome whose ``labels``, from all the blocks, are not the ``success`` and one other."""
    distinct = list(dict.fromkeys(labels))
    if len(distinct) > 2:
        check_spelling(pd.Index(distinct, name=outcome, dtype=object, tupleize_cols=False))
        raise DataError(
            f"Column {outcome!r} has more than two values: {distinct[:_LABELS_SHOWN]}. To set one against "
            f"the others, replace the column by df[{outcome!r}] == {success!r}, and leave out success=."
        )
    spellings = {str(label).strip().lower() for label in distinct}
    if success not in distinct and (len(distinct) == 2 or str(success).strip().lower() in spellings):
        raise DataError(
            f"Column {outcome!r} never has the value success={success!r}. {suggestion(success, distinct)}"
        )
