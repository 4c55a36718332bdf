"""Files that declare their columns' types: Parquet and the formats of statistical packages."""

from collections.abc import Callable, Collection
from pathlib import Path

import pandas as pd
lazy from pyarrow import parquet

from clinpred.frames.columns import as_level, find_column
from clinpred.frames.integers import restore_long_integers
from clinpred.tables.grid import check_size

type ColumnSelector = Callable[[list[str]], list[str]]

MAX_CELL_COUNT = 1_000_000_000


def read_parquet(path: Path, select: ColumnSelector, labels: Collection[str]) -> pd.DataFrame:
    """Read the columns that ``select`` chooses by name. Text ``labels`` are categorical."""
    metadata = parquet.read_metadata(path)
    schema = metadata.schema.to_arrow_schema()
    selected = select(schema.names)
    check_size(metadata.num_rows * len(selected), MAX_CELL_COUNT, "cells")
    label_names = {find_column(selected, name) for name in labels}
    encoded = [f.name for f in schema if f.name in label_names and str(f.type).endswith("string")]
    table = parquet.read_table(path, columns=selected, read_dictionary=encoded)
    frame = table.to_pandas(split_blocks=len(selected) < len(schema))
    frame = frame.reset_index(drop=all(n is None or n in frame.columns for n in frame.index.names))
    for name in encoded:
        column = frame[name].astype("category")
        frame[name] = column.cat.reorder_categories(column.cat.categories.sort_values())
    return restore_long_integers(frame, table)


def convert_to_text(column: pd.Series) -> pd.Series:
    """Return ``column`` as text, with whole numbers written without a decimal point."""
    codes, values = pd.factorize(column)
    texts = pd.array([str(as_level(value)) for value in values.tolist()], "str")
    return pd.Series(texts.take(codes, allow_fill=True), column.index)
