"""Headers and columns of a grid whose merged ranges have been filled."""

from collections import Counter

import numpy as np

from clinpred.numerics.arrays import IntArray
from clinpred.tables.grid import Grid
from clinpred.tables.workbooks.metadata import CellRange


def get_row_ranges(grid: Grid, row: int) -> list[CellRange]:
    """Return the merged ranges that include ``row``."""
    return [cells for cells in grid.merged_ranges if cells.first_row <= row <= cells.last_row]


def has_subheader(grid: Grid, row: int) -> bool:
    """Return True if the merged cells of header ``row`` extend into, or group, the next row."""
    ranges = get_row_ranges(grid, row)
    if not ranges or row + 1 == len(grid.cells):
        return False
    if any(cells.last_row > row for cells in ranges):
        return True
    groups = [range(cells.first_column, cells.last_column + 1) for cells in ranges]
    next_row = grid.get_row(row + 1)
    is_split = any(len({next_row[column] for column in group} - {None}) > 1 for group in groups)
    return is_split and _is_name_row(grid, row + 1, set().union(*groups))


def _is_name_row(grid: Grid, row: int, grouped_columns: set[int]) -> bool:
    """Return True if ``row`` is text that stands above numbers, or only below merged cells."""
    cells = {column: cell for column, cell in enumerate(grid.get_row(row)) if cell}
    if not all(map(_has_letter, cells.values())):
        return False
    above, below = grid.get_row(row - 1), grid.get_row(min(row + 1, len(grid.cells) - 1))
    return all(column in grouped_columns or not above[column] for column in cells) or any(
        (cell := below[column]) and not _has_letter(cell) for column in cells
    )


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))


def build_column_names(grid: Grid, header_row: int, inherit: bool) -> list[str | None]:
    """Return the header's cells. A repeated name is prefixed with the merged cell above it.

    With ``inherit``, an empty cell takes the name above it, if that row has merged cells.
    """
    names = list(grid.get_row(header_row))
    for row in range(header_row - 1, -1, -1):
        if not (ranges := get_row_ranges(grid, row)):
            break
        counts, parents = Counter(names), grid.get_row(row)
        if inherit:
            names = [name or parent for name, parent in zip(names, parents, strict=True)]
        for cells in ranges:
            for column in range(cells.first_column, cells.last_column + 1):
                if cells.last_row == row and (name := names[column]) and counts[name] > 1:
                    names[column] = f"{parents[column]} {name}"
    return names


def find_redundant_columns(grid: Grid, header_row: int, rows: IntArray) -> set[int]:
    """Return the columns that only widen their left neighbour, by a merge in the header."""
    redundant = set()
    for cells in get_row_ranges(grid, header_row):
        first = grid.columns[cells.first_column].take(rows).to_numpy()
        for column in range(cells.first_column + 1, cells.last_column + 1):
            values = grid.columns[column].take(rows)
            if np.all((values.to_numpy() == first) | values.is_null().to_numpy()):
                redundant.add(column)
    return redundant
