"""Checks for table layouts that would give a provider the wrong counts."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from clinpred.errors import DataError
from clinpred.frames.columns import (
    CategoricalArray,
    combine_codes,
    describe_rows,
    find_column,
    get_series,
    read_groups,
)
from clinpred.frames.duplicates import find_duplicate_rows
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.tables.markers import MERGED_NUMBERS
from clinpred.tables.period_labels import find_overlapping_periods
from clinpred.tables.periods import reject_raw_dates

_IDENTIFIER_NAME = re.compile(
    r"^(?:p?id|mrn|(?:patient|case|record|spell|episode|admission|encounter|nhs)[ _.]?"
    r"(?:id|no|number))$",
    re.IGNORECASE,
)
_SAMPLE_SIZE = 1000


def check_filled_down(labels: CategoricalArray, column_name: str, index: pd.Index) -> None:
    """Raise DataError if each label is written only on the first row of its block."""
    is_blank = labels.codes < 0
    if not is_blank.any() or is_blank[0]:
        return
    block_count = np.count_nonzero(is_blank[1:] & ~is_blank[:-1])
    codes = labels.codes[~is_blank]
    is_unique = labels.count_levels().max() == 1
    has_repeats = (codes[1:] == codes[:-1]).any()
    if not has_repeats and block_count >= max(2, len(codes) * (0.5 if is_unique else 0.9)):
        raise DataError(
            f"Column {column_name!r} is blank in {describe_rows(index, is_blank)}, below labels "
            f"such as {labels.levels[codes[0]]!r} that are written once per block of rows. If a "
            f"blank means the label above, fill it down: data[{column_name!r}].ffill(). Otherwise "
            "remove those rows."
        )


def check_unmerged_counts(frame: pd.DataFrame, names: Sequence[str]) -> None:
    """Raise DataError if a count was copied down a merged range of its workbook."""
    for name, row in frame.attrs.get(MERGED_NUMBERS, {}).items():
        if find_column(names, name):
            raise DataError(
                f"Column {name!r} has a count merged over several rows, starting at row {row:,} "
                "of the sheet, which would be added more than once. Unmerge the cells and give "
                "each row its own count."
            )


def check_patient_rows(frame: pd.DataFrame, by: Sequence[str]) -> None:
    """Check a table with one row per patient for blank labels and for repeated records.

    Two patients can have identical rows, so copies are rejected only if an identifier column is
    unique among the other rows.
    """
    reject_raw_dates(frame, by)
    for name in by:
        if get_series(frame, name).hasnans:
            check_filled_down(read_groups(frame, name), name, frame.index)
    for name, column in frame.items():
        if name in by or not _IDENTIFIER_NAME.search(str(name)) or column.dtype == np.object_:
            continue
        sample = column.iloc[:_SAMPLE_SIZE]
        if 10 * sample.nunique() < len(sample) or column.is_unique:
            continue
        candidates = frame[column.duplicated(keep=False).to_numpy() & column.notna().to_numpy()]
        is_duplicate = find_duplicate_rows(candidates)
        if is_duplicate.any() and candidates[~is_duplicate].loc[:, name].is_unique:
            raise DataError(
                t"The data have exact copies of earlier rows, with the same {name!r}, in "
                t"{describe_rows(candidates.index, is_duplicate)}. Pass {Option('id', name)} to "
                t"exclude them, or remove that column if each copy is another patient."
            )


def check_duplicate_rows(
    frame: pd.DataFrame, rows: IntArray, counts: dict[str, FloatArray], provider_codes: IntArray
) -> None:
    """Raise DataError if a row is repeated in a table whose labels otherwise identify each row.

    Rows of single patients may be identical, so a repeat must hold more than one event.
    """
    values = [column[rows] for column in counts.values()]

    keys = combine_codes([provider_codes[rows], *(pd.factorize(v)[0] for v in values)], len(rows))
    if not (pd.Index(keys).duplicated() & (values[0] > 1)).any():
        return
    cells = frame.iloc[rows]
    is_duplicate = find_duplicate_rows(cells)
    is_label = [name not in counts and dtype.kind != "f" for name, dtype in cells.dtypes.items()]
    is_keyed = any(is_label) and not find_duplicate_rows(cells.loc[~is_duplicate, is_label]).any()
    if is_keyed and (is_duplicate & (values[0] > 1)).any():
        raise DataError(
            "The table has exact copies of earlier rows in "
            f"{describe_rows(cells.index, is_duplicate)}, so their counts would be added twice. "
            "Remove them with data.drop_duplicates(), or add the column that tells the rows "
            "apart."
        )


def check_disjoint_periods(
    frame: pd.DataFrame, rows: IntArray, provider_codes: IntArray, by: Sequence[str]
) -> None:
    """Raise DataError if rolling periods such as 2008-2010 and 2009-2011 would be added up."""
    for name, column in frame.items():
        if name in by or not isinstance(column.dtype, pd.StringDtype):
            continue
        codes, levels = pd.factorize(column.array[rows])
        for code, other in find_overlapping_periods(levels[:1000].tolist()):
            providers = provider_codes[rows]
            if np.isin(providers[codes == code], providers[codes == other]).any():
                raise DataError(
                    t"Column {name!r} has the overlapping periods {levels[code]!r} and "
                    t"{levels[other]!r}, whose sum counts the same patients twice. Add {name!r} "
                    t"to {Option('by')}, or keep only periods that do not overlap."
                )
