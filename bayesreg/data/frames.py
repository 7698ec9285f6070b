"""Any in-memory table as a pandas DataFrame, and its columns by name."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.errors import DataError, suggestion


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas, Polars or PyArrow table, a record array or a dict of columns as a DataFrame."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        try:
            return pd.DataFrame(dict(data), index=[0] if all(map(np.isscalar, data.values())) else None)
        except ValueError as error:
            raise DataError(f"The columns {list(data)} do not form a table: {error}.") from error
    if isinstance(data, np.ndarray) and data.dtype.names:
        return pd.DataFrame(data)
    import narwhals

    table = narwhals.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(table, narwhals.DataFrame):
        raise DataError(
            f"Expected a table (a pandas, Polars or PyArrow frame, or a dict of columns), not "
            f"{type(data).__name__}. Read a file with pandas first, and collect a lazy frame."
        )
    frame: pd.DataFrame = table.to_pandas()
    return frame


def has_column(frame: pd.DataFrame, name: Hashable) -> bool:
    """Tell whether ``name`` is a column, or a named level of the index."""
    return name in frame.columns or (name is not None and name in frame.index.names)


def column(frame: pd.DataFrame, name: Hashable) -> "pd.Series[Any]":
    """Return the column or index level called ``name``, or say what was probably meant."""
    if not has_column(frame, name):
        raise DataError(f"The table has no column {name!r}. {_advice(frame, name)}")
    if name not in frame.columns:
        return pd.Series(frame.index.get_level_values(frame.index.names.index(name)), index=frame.index)
    values = frame[name]
    if isinstance(values, pd.DataFrame):
        raise DataError(f"The table has {values.shape[1]} columns called {name!r}. Keep one of them.")
    return values


def _advice(frame: pd.DataFrame, name: Hashable) -> str:
    """Explain a missing column; most often the file was read with the wrong options."""
    wanted = str(name)
    for header in map(str, frame.columns):
        for separator in ";\t|,":
            if wanted in [part.strip(" \"'") for part in header.split(separator)] and separator in header:
                return f"Its header is one piece, {header!r}: read the file with sep={separator!r}."
    for position, row in enumerate(frame.head(10).reset_index().itertuples(index=False)):
        if any(wanted in str(cell).replace("\t", ";").split(";") for cell in row):
            return (
                f"That name stands in row {position + 1} of the data, below the header "
                f"{str(frame.columns[0])!r}: skip the lines above it, with read_csv's skiprows or header."
            )
    return suggestion(name, frame.columns)
