"""Any in-memory table as a pandas DataFrame, and its columns by name."""

import re
import sys
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesreg.errors import DataError, suggestion
from bayesreg_kernels.arrays import Bools

#: Dask gives this level to a categorical in an empty partition.
_DASK_PLACEHOLDER = "__UNKNOWN_CATEGORIES__"

#: The key in a DataFrame's ``attrs`` of a dict that says what some of its columns measure.
MEASURES = "bayesreg.measures"


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas, Polars or PyArrow table, a dict of columns, or records, as a DataFrame."""
    if isinstance(data, pd.DataFrame):
        return data
    if _is_record(data):
        return pd.DataFrame([dict(data)])
    if isinstance(data, Mapping):
        try:
            return pd.DataFrame({name: _foreign_column(values) for name, values in data.items()})
        except (TypeError, ValueError) as error:
            raise DataError(f"The columns {list(data)} do not form a table: {error}.") from error
    if is_records(data) or (isinstance(data, np.ndarray) and data.dtype.names):
        return pd.DataFrame(data, copy=True)
    if isinstance(data, pd.Series):
        raise DataError(
            "Expected a table, not a Series. For a column use .to_frame(); for a row, .loc[[label]]."
        )
    return _foreign_frame(data)


def _is_record(data: Any) -> bool:
    return isinstance(data, Mapping) and not any(map(types.is_list_like, data.values()))


def is_records(data: Any) -> bool:
    """Tell a list of rows, each a dict of cells, from a list of tables."""
    return isinstance(data, list | tuple) and len(data) > 0 and all(map(_is_record, data))


def _foreign_frame(data: Any) -> pd.DataFrame:
    if (arrow := sys.modules.get("pyarrow")) and isinstance(data, arrow.Table | arrow.RecordBatch):
        return _arrow_frame(data)
    import narwhals

    table = narwhals.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(table, narwhals.DataFrame):
        raise DataError(
            "Expected one table in memory (a pandas, Polars or PyArrow frame, or a dict of columns), not "
            f"{type(data).__module__.partition('.')[0]}.{type(data).__name__}. Read a file with pandas "
            "first, collect a lazy frame, and predict for one block at a time."
        )
    columns = {series.name: _foreign_column(series.to_native()) for series in table.iter_columns()}
    return pd.DataFrame(columns, copy=False)


def _arrow_frame(table: Any) -> pd.DataFrame:
    """Return an Arrow table. One that was made from pandas remembers its index and its categoricals."""
    origin, names = table.schema.pandas_metadata or {"columns": [], "index_columns": []}, table.schema.names
    declared = {entry["field_name"] for entry in origin["columns"] if entry["pandas_type"] == "categorical"}
    columns = [
        _arrow_column(cells, name in declared) for name, cells in zip(names, table.columns, strict=True)
    ]
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    frame.columns = pd.Index(names)  # they may repeat
    stored = [name for name in names if name in origin["index_columns"]]
    if origin["index_columns"] and len(index := table.select(stored).to_pandas().index) == len(frame):
        return frame.drop(columns=stored).set_axis(index)
    return frame


def _arrow_column(values: Any, declared: bool = False) -> Any:
    """Return an Arrow column as pandas holds it. One that it cannot hold is refused only if read."""
    arrow = sys.modules["pyarrow"]
    try:
        # A dictionary is only a way to store text, and keeps the values of rows that were filtered out.
        if arrow.types.is_dictionary(values.type) and not (declared or values.type.ordered):
            values = values.cast(values.type.value_type)
        if arrow.types.is_integer(values.type) and values.null_count:  # floats would round long identifiers
            return pd.arrays.IntegerArray(np.array(values.fill_null(0)), np.array(values.is_null()))
        return values.to_pandas().array
    except arrow.ArrowException, ValueError, OverflowError, KeyError:  # the last for an unknown time zone
        return pd.Series(
            [None if gap else [f"Arrow {values.type}"] for gap in np.array(values.is_null())]
        ).array


def _foreign_column(values: Any) -> Any:
    """Return a Polars or Arrow column as pandas holds it, losing nothing; and anything else as it is."""
    library = type(values).__module__.partition(".")[0]
    if library != "polars":
        return _arrow_column(values) if library == "pyarrow" else values
    import narwhals

    series = narwhals.from_native(values, series_only=True)
    if series.dtype.is_integer() and series.dtype not in (narwhals.Int128, narwhals.UInt128):
        whole = series.fill_null(0).to_numpy()
        return pd.arrays.IntegerArray(whole, series.is_null().to_numpy()) if series.null_count() else whole
    if series.dtype.is_float():
        return series.to_numpy()
    if series.dtype == narwhals.Categorical:  # it declares no levels, and no order
        series = series.cast(narwhals.String)
    try:
        return series.to_native().to_pandas().array
    except ImportError, ValueError:  # that way is through PyArrow, which may be absent or lack the type
        if isinstance(series.dtype, narwhals.Enum):
            return pd.Categorical(series.to_list(), series.dtype.categories, ordered=True)
        return pd.Series(series.to_list()).array


def plain(values: pd.Series) -> pd.Series:
    """Return a column out of the storage formats in which pandas can neither sort nor search it."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype):
        return values if dtype.isnative else values.astype(dtype.newbyteorder())
    if isinstance(dtype, pd.CategoricalDtype) and _DASK_PLACEHOLDER in dtype.categories:
        return values.cat.set_categories(dtype.categories.drop(_DASK_PLACEHOLDER))
    if isinstance(dtype, pd.SparseDtype):
        return pd.Series(np.asarray(values), values.index, name=values.name)
    if isinstance(dtype, pd.ArrowDtype) and re.search("dictionary|_view|run_end", str(dtype)):
        return pd.Series(_arrow_column(sys.modules["pyarrow"].array(values)), values.index, name=values.name)
    return values


def holds_numbers(values: Any) -> bool:
    """Tell whether a column or an index is stored as NumPy's real numbers or booleans."""
    return isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"


def keep_rows(frame: pd.DataFrame, kept: Bools) -> pd.DataFrame:
    """Return the rows that are ``kept``, whatever the columns that no model reads may hold."""
    try:
        return frame[kept]
    except NotImplementedError:  # Arrow cannot filter some of its own types
        return pd.concat([plain(values)[kept] for _, values in frame.items()], axis=1)


def has_column(frame: pd.DataFrame, name: Hashable) -> bool:
    """Tell whether ``name`` is a column, or a named level of the index."""
    return name in frame.columns or (name is not None and name in frame.index.names)


def column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """Return the column or index level called ``name``, or say what was probably meant."""
    if name not in frame.columns:
        if not has_column(frame, name):
            raise DataError(f"The table has no column {name!r}. {_advice(frame, name)}")
        level = frame.index.get_level_values(frame.index.names.index(name))
        return plain(pd.Series(level, index=frame.index))
    values = frame[name]
    if isinstance(values, pd.DataFrame):
        remedy = "Keep one of them."
        if frame.columns.nlevels > 1:
            remedy = "Name one with its whole tuple; as a key or a category, put that tuple in a list."
        raise DataError(f"The table has {values.shape[1]} columns called {name!r}. {remedy}")
    return plain(values)


def has_optional_column(frame: pd.DataFrame, name: Hashable) -> bool:
    """Tell whether a column that may be absent is there. One that differs only in case or spaces raises."""
    if has_column(frame, name):
        return True
    if str(name).strip().lower() in {str(header).strip().lower() for header in frame.columns}:
        column(frame, name)
    return False


def optional(name: Hashable | None) -> list[Hashable]:
    """Return the name of an optional column as a list of one, or of none."""
    return [] if name is None else [name]


def _advice(frame: pd.DataFrame, name: Hashable) -> str:
    """Explain a missing column; most often the file was read with the wrong options."""
    wanted = str(name)
    if f" {wanted}" in frame.columns:
        return f"It has {' ' + wanted!r}: read the file with skipinitialspace=True."
    for header in map(str, frame.columns):
        for separator in ";\t|,":
            if wanted in [part.strip(" \"'") for part in header.split(separator)] and separator in header:
                return f"Its header is one piece, {header!r}: read the file with sep={separator!r}."
    for position, (label, *row) in enumerate(frame.head(10).itertuples(name=None)):
        cells = [*(label if isinstance(label, tuple) else [label]), *row]
        if any(isinstance(cell, str) and wanted in cell.replace("\t", ";").split(";") for cell in cells):
            return (
                f"That name stands in row {position + 1} of the data, below the header "
                f"{str(frame.columns[0])!r}: skip the lines above it, with read_csv's skiprows or header."
            )
    return suggestion(name, frame.columns)
