"""CSV that is safe to open in a spreadsheet."""

import codecs
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
lazy from pyarrow import csv

from clinpred.errors import DataError
from clinpred.frames.columns import Data, as_frame
from clinpred.messages import format_option_value
from clinpred.tables.output_files import PathLike, write_atomically

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NUMBER = re.compile(r"[-+](?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def write_csv(frame: Data, path: PathLike) -> Path:
    """Write a table as UTF-8 CSV, atomically.

    Text that a spreadsheet would evaluate, such as ``=1+1``, is prefixed with an apostrophe.
    Numbers retain every digit. The index is written unless it holds unnamed integers. A file with
    non-ASCII characters starts with the byte-order mark that Excel requires.

    Parameters
    ----------
    frame : DataFrame or dict of columns
        The table, such as the ``to_frame()`` of a result.
    path : str or path-like
        The output file. An existing file is replaced.

    Returns
    -------
    pathlib.Path
        The path that was written.

    Examples
    --------
    >>> print(write_csv({"site": ["A", "=1+1"], "deaths": [3, 5]}, "sites.csv").read_text())
    "site","deaths"
    "A",3
    "'=1+1",5
    """
    frame = _convert_to_frame(frame)
    index = frame.index
    if any(name is not None for name in index.names) or index.dtype.kind not in "iu":
        frame = frame.reset_index(allow_duplicates=True)
    columns = [_convert_column(column) for _, column in frame.items()]
    sink = pa.BufferOutputStream()
    csv.write_csv(pa.table(columns, [_escape_formula(str(name)) for name in frame.columns]), sink)
    content = sink.getvalue().to_pybytes()
    return write_atomically(path, content if content.isascii() else codecs.BOM_UTF8 + content)


def _convert_to_frame(data: Data) -> pd.DataFrame:
    try:
        frame = as_frame(data)
    except DataError as error:
        if isinstance(data, pd.DataFrame | Mapping):
            raise
        remedy = "Call .to_frame() on it." if hasattr(data, "to_frame") else "The path is second."
        raise DataError(
            "write_csv(frame, path) requires a DataFrame or a dict of columns as frame, not "
            f"{type(data).__name__}. {remedy}"
        ) from error
    if not len(frame.columns):
        raise DataError(
            f"frame={format_option_value(data)} has no columns. Give a table with at least one."
        )
    return frame


def _convert_column(column: pd.Series) -> pa.Array:
    try:
        return _convert_to_arrow(column)
    except (TypeError, UnicodeError, pa.ArrowException) as error:
        raise DataError(
            f"Cannot write column {column.name!r} of dtype {column.dtype}: {error}. Each cell "
            "must be one number, date or Unicode text."
        ) from error


def _escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _convert_to_arrow(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "fiub":
        return pa.array(column, from_pandas=True)
    codes, uniques = pd.factorize(column)
    texts = pa.array(map(_escape_formula, uniques.astype(str).tolist()), pa.string())
    return texts.take(pa.array(codes, mask=codes < 0))
