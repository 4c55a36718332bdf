"""Replacement of whole cells of a column, such as the age ``90+`` by ``90``."""

from collections.abc import Mapping

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinpred.errors import warn
from clinpred.tables.buffers import has_leading_zero
from clinpred.tables.typed_files import convert_to_text


def replace_cells(name: str, cells: pa.Array, replacements: Mapping[str, str]) -> pa.Array:
    """Return the text ``cells`` after ``replacements``, in which an empty value is missing."""
    result = cells
    for old, new in replacements.items():
        is_match = pc.equal(cells, old).fill_null(False)
        result = pc.if_else(is_match, pa.scalar(new or None, cells.type), result)
        warn(
            f"Cells of {name!r} with {old!r}, read as {repr(new) if new else 'missing'}: "
            f"{is_match.true_count:,}."
        )
    return result


def replace_values(column: pd.Series, replacements: Mapping[str, str], is_label: bool) -> pd.Series:
    """Apply ``replace_cells`` to a typed ``column``. It becomes numeric if every value is."""
    cells = pa.array(convert_to_text(column).tolist(), pa.string(), from_pandas=True)
    cells = replace_cells(str(column.name), cells, replacements)
    text = cells.to_pandas().set_axis(column.index)
    numbers = pd.to_numeric(text, errors="coerce")
    return (
        text if is_label or has_leading_zero(cells) or numbers.count() < text.count() else numbers
    )
