"""Cell texts that stand for an absent value."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinpred.errors import DataError, format_values, warn
from clinpred.frames.integers import has_long_integer
from clinpred.messages import Option
from clinpred.result import format_count
from clinpred.tables.workbooks.metadata import UNCALCULATED

NULL_LITERALS = ("NA", "NaN", "nan", "NULL")
"""What R, pandas and SQL write, without quotation marks, for a missing value of any type."""
SUPPRESSED = ("*", "**", "[c]", "Suppressed", "suppressed", "<5", "<6", "<8", "<10", "<11")
"""What publishers write in place of a count of at most 10."""
MERGED_NUMBERS = "clinpred.merged_numbers"
"""The key in ``DataFrame.attrs`` of the first row number, by column, of a merged number."""
ERROR_VALUES = (
    *("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"),
    *("#GETTING_DATA", "#BLOCKED!", "#UNKNOWN!", "#FIELD!", "#CONNECT!", "#BUSY!", "#PYTHON!"),
    UNCALCULATED,
)


def mask_error_values(name: str, cells: pa.Array) -> pa.Array:
    """Replace spreadsheet errors by null, with a warning; reject formulas without a value."""
    is_error = pc.is_in(cells, pa.array(ERROR_VALUES))
    if not is_error.true_count:
        return cells
    errors = cells.filter(is_error)
    if formula_count := pc.equal(errors, UNCALCULATED).true_count:
        raise DataError(
            t"Column {name!r} has {format_count(formula_count, 'cell')} whose formula has no "
            t"stored result. Open the workbook in a spreadsheet program, recalculate it and save "
            t"it, or set {Option('missing', [UNCALCULATED])} if the column is not needed."
        )
    values = sorted(pc.unique(errors).to_pylist())
    warn(
        t"Column {name!r} has {format_count(len(errors), 'cell')} with the spreadsheet error "
        t"{format_values(values)}, read as missing. Correct the formula, or set "
        t"{Option('missing', values)} to confirm."
    )
    return pc.if_else(is_error, None, cells)


def mask_null_literals(name: str, cells: pa.Array, is_quoted: pa.Array) -> pa.Array:
    """Replace the unquoted ``NULL_LITERALS`` of a text column by null, with a warning."""
    is_null = pc.and_not(pc.is_in(cells, pa.array(NULL_LITERALS)), is_quoted)
    if not is_null.true_count:
        return cells
    values = sorted(pc.unique(cells.filter(is_null)).to_pylist())
    warn(
        t"Column {name!r} has {format_count(is_null.true_count, 'cell')} with "
        t"{format_values(values)}, read as missing. Set {Option('text', [name])} if that is a "
        t"label, or {Option('missing', values)} to confirm."
    )
    return pc.if_else(is_null, None, cells)


def mask_missing_values(column: pd.Series, missing: Collection[str]) -> pd.Series:
    """Mask the cells equal to a text in ``missing``, or to its number at the column's precision."""
    numbers = pd.to_numeric(pd.Series(list(missing)), errors="coerce").dropna()
    if column.dtype == np.float32:
        numbers = numbers.astype(np.float32)
    is_missing = column.isin([*missing, *numbers])
    if not is_missing.any():
        return column
    if column.dtype.kind in "iu" and has_long_integer(column):
        column = column.convert_dtypes()
    return column.mask(is_missing)
