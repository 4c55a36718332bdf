"""Integers that float64 would round, such as long identifiers."""

from typing import Any

import numpy as np
import pandas as pd
lazy import pyarrow as pa

MAX_EXACT_INTEGER = 2**53
"""From this magnitude on, float64 cannot tell consecutive integers apart."""


def has_long_integer(column: pd.Series) -> bool:
    """Return True if a numeric column reaches ``MAX_EXACT_INTEGER`` in magnitude."""
    array = column.dropna().to_numpy()
    return bool(((array >= MAX_EXACT_INTEGER) | (array <= -MAX_EXACT_INTEGER)).any())


def restore_long_integers(frame: pd.DataFrame, source: Any) -> pd.DataFrame:
    """Replace, in place, each column that ``source.to_pandas()`` rounded because it has a null.

    ``source`` is an Arrow or polars table. The columns become ``Int64`` or ``UInt64``.
    """
    if not isinstance(frame, pd.DataFrame) or not frame.columns.is_unique:
        return frame
    names = [
        name
        for name, column in frame.items()
        if column.dtype == np.float64 and has_long_integer(column)
    ]
    if names and hasattr(source, "__arrow_c_stream__"):
        table = pa.table(source)
        dtypes = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
        for name in set(names) & set(table.column_names):
            if table[name].type in dtypes:
                frame[name] = table[name].to_pandas(types_mapper=dtypes.get).array
    return frame
