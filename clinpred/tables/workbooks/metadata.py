"""Properties of a worksheet that calamine does not report, or reports only after allocation."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from clinpred.errors import DataError

UNCALCULATED = "#UNCALCULATED"
"""The text of a formula cell that has no cached value."""
MAX_UNCHECKED_CELLS = 500_000


class CellRange(NamedTuple):
    """Zero-based, inclusive bounds."""

    first_row: int
    first_column: int
    last_row: int
    last_column: int


@dataclass
class SheetMetadata:
    """The result of scanning one worksheet. Keys are zero-based ``(row, column)`` pairs.

    ``cell_texts`` replaces calamine's values. ``padded_widths`` holds the digit count of each cell
    with a number format such as ``0000``.
    """

    used_rows: set[int] = field(default_factory=set)
    used_columns: set[int] = field(default_factory=set)
    value_count: int = 0
    may_have_merges: bool = True
    hidden_rows: list[int] = field(default_factory=list)
    merged_ranges: list[CellRange] = field(default_factory=list)
    cell_texts: dict[tuple[int, int], str] = field(default_factory=dict)
    padded_widths: dict[tuple[int, int], int] = field(default_factory=dict)

    def add_cell(self, row: int, column: int, padded_width: int = 0) -> None:
        """Record a cell that holds a value."""
        self.used_rows.add(row)
        self.used_columns.add(column)
        self.value_count += 1
        if padded_width:
            self.padded_widths[row, column] = padded_width

    def check_density(self, sheet_name: str) -> None:
        """Reject a used range that is nearly empty, since calamine allocates all of its cells."""
        last_row, last_column = max(self.used_rows, default=0), max(self.used_columns, default=0)
        table_size = len(self.used_rows) * len(self.used_columns)
        max_cell_count = MAX_UNCHECKED_CELLS + min(4 * table_size, 200 * self.value_count)
        if (last_row + 1) * (last_column + 1) > max_cell_count:
            raise DataError(
                f"Sheet {sheet_name!r} has only {self.value_count:,} values, but they extend to "
                f"row {last_row + 1:,} and column {format_column(last_column)}. Delete the cells "
                "outside the table, or copy the table to a new workbook."
            )


def get_padded_width(number_format: str) -> int:
    """Return 4 for the format ``0000``, and 0 for a format that adds no leading zeros."""
    return len(number_format) if re.fullmatch("0{2,32}", number_format) else 0


def format_column(index: int) -> str:
    """Return the letters of a zero-based column index: 27 is ``AB``."""
    quotient, remainder = divmod(index, 26)
    return (format_column(quotient - 1) if quotient else "") + chr(ord("A") + remainder)
