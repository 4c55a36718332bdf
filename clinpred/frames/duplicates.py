"""Detection of rows that repeat an earlier row or its identifier."""

import numpy as np
import pandas as pd

from clinpred.errors import DataError, warn
from clinpred.frames.columns import describe_rows, get_series
from clinpred.messages import Option
from clinpred.numerics.arrays import BoolArray

_MAX_ROWS_PER_IDENTIFIER = 10


def find_duplicate_rows(frame: pd.DataFrame) -> BoolArray:
    """Return a mask of the rows that equal an earlier row. Nested cells are compared as text."""
    cells = {
        position: column if column.dtype.kind != "O" else column.astype(str)
        for position, (_, column) in enumerate(frame.reset_index(drop=True).items())
    }
    return pd.DataFrame(cells).duplicated().to_numpy()


def drop_duplicate_spells(
    frame: pd.DataFrame, id_column: str | None
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Return ``frame`` without exact copies of a row with the same identifier, and notes.

    Rows that share an identifier but differ elsewhere can be readmissions, so they are kept and
    counted. Warnings name the rows. The notes, which can enter a report, hold only counts.
    """
    if id_column is None:
        return frame, ()
    codes, identifiers = pd.factorize(get_series(frame, id_column))
    if identifiers.dtype.kind == "O":
        codes[np.isin(codes, np.flatnonzero(identifiers.astype(str).str.strip() == ""))] = -1
    row_counts = np.bincount(codes + 1)
    if len(frame) - row_counts[:1].sum() > _MAX_ROWS_PER_IDENTIFIER * len(identifiers):
        raise DataError(
            t"{Option('id', id_column)} has only {len(identifiers):,} different values in "
            t"{len(frame):,} rows. Name the column that identifies a spell."
        )
    rows = np.flatnonzero((row_counts[codes + 1] > 1) & (codes >= 0))
    is_copy, is_repeat = np.zeros((2, len(frame)), bool)
    is_copy[rows] = find_duplicate_rows(frame.iloc[rows])
    is_repeat[rows] = pd.Index(codes[rows]).duplicated() & ~is_copy[rows]
    notes = []
    for mask, description in (
        (is_copy, f"Exact copies of an earlier row with the same {id_column}, excluded"),
        (is_repeat, f"Rows that repeat an earlier {id_column} with other values, kept"),
        (codes < 0, f"Rows with no {id_column}, kept but not checked for duplicates"),
    ):
        if mask.any():
            notes.append(f"{description}: {np.count_nonzero(mask):,}.")
            warn(f"{notes[-1]} See {describe_rows(frame.index, mask)}.")
    return frame[~is_copy] if is_copy.any() else frame, tuple(
        notes or [f"No {id_column} occurs twice."]
    )
