"""Detection of the table in a grid: its header, and the non-data rows above and below it."""

import re
from collections.abc import Collection
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinpred.errors import DataError, warn
from clinpred.frames.columns import describe_rows
from clinpred.messages import Option
from clinpred.numerics.arrays import IntArray
from clinpred.tables.buffers import may_contain
from clinpred.tables.grid import SAMPLE_SIZE, Grid, TableBody
from clinpred.tables.inference import MISSING
from clinpred.tables.markers import ERROR_VALUES, SUPPRESSED
from clinpred.tables.merged_cells import build_column_names, find_redundant_columns, has_subheader

_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_TOTAL = re.compile(r"(?i)(?:(?:grand|sub)[ -]?)?(?:totals?|totaal|totale|sum|summe|gesamt):?")
_UNIT = re.compile(
    r"(?i)[-=_ ]+|%|\(.*\)|\[.*\]|(?-i:n|m)|count|number|code|text|date|percent"
    r"|proportion|y(ea)?rs?|months"
    r"|days|hours|min|kg|cm|kg/m2|mmhg|bpm"
    r"|[mu\u00b5n]?(g|mol)/[dm]?l|0/1|y(es)?/no?|[dmy]+([-/.][dmy]+){2}"
)
_COUNT = "[0-9]+(?:[,. \u00a0][0-9]{3})*"
_MAX_SUMMARY_ROWS = 10_000


def find_table_body(
    grid: Grid,
    header: int | None,
    footer: int | None,
    skip: Collection[int],
    missing: Collection[str],
) -> TableBody:
    """Return the named columns and the data rows, warning of rows excluded by detection."""
    cell_counts = np.zeros(len(grid.cells), np.int32)
    for column in grid.columns:
        cell_counts += column.is_valid().to_numpy() if column.null_count else 1
    if invalid_rows := [row for row in [*skip, header or 1] if row > len(cell_counts)]:
        raise DataError(
            t"It has no row {invalid_rows[0]:,}. Check {Option('header')} and {Option('skip')}."
        )
    cell_counts[[row - 1 for row in skip]] = 0
    header_row = _find_header(grid, cell_counts) if header is None else header - 1
    if not cell_counts[header_row]:
        raise DataError(
            t"Row {header_row + 1} is empty. Set {Option('header')} to the row of the column names."
        )
    rows: IntArray = np.flatnonzero(cell_counts[header_row + 1 :]) + header_row + 1
    end = max(
        len(rows) - (_count_footer_rows(grid, cell_counts, rows) if footer is None else footer), 0
    )
    rows, footer_rows = rows[:end], rows[end:]
    rows = _drop_repeated_headers(grid, rows, header_row)
    if (
        header is None
        and len(rows) > 1
        and (_is_units(grid, int(rows[0])) or _is_verified_total(grid, rows, 0))
    ):
        _warn_of_excluded_rows(
            grid, rows[:1], "as units or totals", Option("header", header_row + 1)
        )
        rows = rows[1:]
    if footer is None and len(rows) > 1 and _is_verified_total(grid, rows, -1):
        rows, footer_rows = rows[:-1], np.append(rows[-1], footer_rows)
    _check_rows(grid, rows, header_row)
    if header is None:
        _check_first_row(grid, rows, missing)
    if footer is None:
        _check_last_row(grid, cell_counts, rows, len(footer_rows))
    body = TableBody(grid, rows, _name_columns(grid, header_row, rows, header is not None))
    if header is None:
        _warn_of_excluded_rows(
            grid, np.flatnonzero(cell_counts[:header_row]), "above the header", Option("header")
        )
    if footer is None:
        _warn_of_excluded_rows(grid, footer_rows, "below the table", Option("footer", 0))
    elif len(footer_rows) and _continues_table(grid, cell_counts, rows, int(footer_rows[0])):
        # A saved analysis applies its footer to a new file, which may have none.
        _warn_of_excluded_rows(grid, footer_rows, "which may be data", Option("footer"))
    _warn_of_hidden_rows(grid, rows)
    _warn_of_subtotals(body)
    return body


def _drop_repeated_headers(grid: Grid, rows: IntArray, header_row: int) -> IntArray:
    """Return ``rows`` without copies of the header, which concatenated exports contain."""
    names, copies = grid.get_row(header_row), rows
    columns = [(column, name) for column, name in zip(grid.columns, names, strict=True) if name]
    for column, name in columns[::-1]:
        if len(copies):
            cells = column if copies is rows else column.take(copies)
            is_equal = pc.equal(cells, name).fill_null(False).to_numpy()
            copies = copies[is_equal[rows] if copies is rows else is_equal]
    if len(columns) < 2 or not len(copies):
        return rows
    warn(f"Left out {describe_rows(pd.Index(copies + 1), copies >= 0)}: the column names again.")
    return np.setdiff1d(rows, copies)


def _is_units(grid: Grid, row: int) -> bool:
    """Return whether every cell of ``row`` is a unit, such as "(years)" or "%", or a rule."""
    cells = [cell for cell in grid.get_row(row) if cell]
    return len(cells) > 1 and all(map(_UNIT.fullmatch, cells))


def _is_verified_total(grid: Grid, rows: IntArray, index: int) -> bool:
    """Return whether ``rows[index]`` is labelled as a total, and holds the sum of a column."""
    if not _is_total(grid, rows[index]):
        return False
    for column, cell in zip(grid.columns, grid.get_row(rows[index]), strict=True):
        if cell and re.fullmatch(_COUNT, cell):
            counts = column.take(np.delete(rows, index))
            counts = counts.filter(pc.match_substring_regex(counts, f"^{_COUNT}$"))
            total = pc.sum(pc.replace_substring_regex(counts, r"\D", "").cast(pa.float64()))
            if len(counts) > 1 and 0 < total.as_py() == float(re.sub(r"\D", "", cell)):
                return True
    return False


def _warn_of_hidden_rows(grid: Grid, rows: IntArray) -> None:
    if len(hidden := rows[np.isin(rows, grid.hidden_rows)]):
        warn(
            t"The sheet hides or filters out {len(hidden):,} of its {len(rows):,} data rows, "
            t"starting at row {hidden[0] + 1:,}. All are read. To leave rows out, delete them or "
            t"list them in {Option('skip')}."
        )


def find_merged_numbers(body: TableBody) -> dict[str, int]:
    """Return, by column, the first row number at which a number is merged over several rows."""
    first_rows = {
        cells.first_column: cells.first_row
        for cells in sorted(body.grid.merged_ranges, reverse=True)
        if body.rows[0] <= cells.first_row < min(cells.last_row, body.rows[-1])
    }
    return {
        name: first_rows[index] + 1
        for name, index in body.column_indices.items()
        if index in first_rows and _is_number(body.grid.get_row(first_rows[index])[index])
    }


def _warn_of_subtotals(body: TableBody) -> None:
    """Warn, in a short table, of an inner row that is labelled Subtotal, or is the only Total."""
    if len(body.rows) > _MAX_SUMMARY_ROWS:
        return
    for cells in body.columns.values():
        if not may_contain(cells, ["t", "T"]):
            continue
        matches = pc.match_substring_regex(cells, r"(?i)^(?:sub|grand)[ -]?totals?\b")
        if not matches.true_count:
            matches = pc.match_substring_regex(cells, r"(?i)^totals?:?$")
            if matches.true_count != 1:
                continue
        if len(rows := body.rows[1:-1][matches.fill_null(False).to_numpy(False)[1:-1]]):
            warn(
                t"Kept {body.grid.describe_row(rows[0])} as data, but it may be a subtotal. Set "
                t"{Option('skip', (rows[:10] + 1).tolist())} to leave out such rows."
            )


def _is_number(cell: str | None) -> bool:
    return cell is not None and _NUMBER.fullmatch(cell.strip()) is not None


def _warn_of_excluded_rows(grid: Grid, rows: IntArray, location: str, option: Option) -> None:
    if len(rows):
        listed = ", ".join(map(grid.describe_row, rows[:5]))
        suffix = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
        warn(t"Left out {listed}{suffix}, {location}. If that is wrong, set {option}.")


def _find_header(grid: Grid, cell_counts: IntArray) -> int:
    """Return the first row with more than half as many cells as the widest row."""
    sample = np.flatnonzero(cell_counts)[:SAMPLE_SIZE]
    if not len(sample):
        raise DataError("It is empty. Export it again.")
    header_row = int(sample[np.argmax(2 * cell_counts[sample] > cell_counts[sample].max())])
    while has_subheader(grid, header_row) and cell_counts[header_row + 1]:
        header_row += 1
    if any(map(_is_number, grid.get_row(header_row))):
        raise DataError(
            t"The column names should be in {grid.describe_row(header_row)}, but it holds "
            t"numbers. Set {Option('header')} to the row of the names, or add one with a name for "
            t"each field."
        )
    return header_row


def _get_isolated_text(grid: Grid, cell_counts: IntArray, row: int) -> str | None:
    """Return a row's only cell, if it is text that occurs in no wider row of its column."""
    if cell_counts[row] != 1 or cell_counts.max() == 1:
        return None
    column, text = next((i, cell) for i, cell in enumerate(grid.get_row(row)) if cell)
    if any(map(_is_number, grid.ragged.get(row, [text]))):
        return None
    is_equal = pc.equal(grid.columns[column], text).fill_null(False).to_numpy()
    return None if (cell_counts[is_equal] > 1).any() else text


def _count_footer_rows(grid: Grid, cell_counts: IntArray, rows: IntArray) -> int:
    """Count the trailing notes: isolated texts, the first of them distinct from the data."""
    count = 0
    for distance, row in enumerate(rows[:0:-1][:SAMPLE_SIZE], 1):
        text = _get_isolated_text(grid, cell_counts, row)
        if text is None:
            break
        is_prose = " " in text
        if not cell_counts[row - 1] or (
            is_prose and (row in grid.ragged or _is_in_numeric_column(grid, rows, row))
        ):
            count = distance
    return count


def _is_in_numeric_column(grid: Grid, rows: IntArray, row: int) -> bool:
    """Return whether the only cell of ``row`` is in a column that starts with numbers."""
    column = next(i for i, cell in enumerate(grid.get_row(row)) if cell)
    return all(map(_is_number, grid.columns[column].take(rows[rows < row][:20]).to_pylist()))


def _check_rows(grid: Grid, rows: IntArray, header_row: int) -> None:
    if not len(rows):
        raise DataError(
            f"It has no data below the names in {grid.describe_row(header_row)}. Export it again."
        )
    for row in rows[np.isin(rows, list(grid.ragged))][:1].tolist():
        raise DataError(
            t"The table has {grid.cells.num_columns} fields, but {grid.describe_row(row)} has "
            t"{len(grid.ragged[row])}. Correct that row, putting quotation marks round a value "
            t"that holds {grid.separator!r}. If it is not data, set {Option('skip', [row + 1])}."
        )


def _check_first_row(grid: Grid, rows: IntArray, missing: Collection[str]) -> None:
    """Reject a first row of totals, or one with only text in the numeric columns."""
    first = grid.get_row(rows[0])
    text_columns = [
        column
        for column, cell in enumerate(first)
        if cell
        and cell not in (*MISSING, *ERROR_VALUES, *SUPPRESSED, *missing)
        and not cell.lstrip("<>≤≥= ")[:1].isdigit()
    ]
    number_columns = [column for column, cell in enumerate(first) if _is_number(cell)]

    def has_numbers_below(column: int) -> bool:
        below = list(filter(None, grid.columns[column].take(rows[1:20]).to_pylist()))
        return bool(below) and all(map(_is_number, below))

    if not any(map(has_numbers_below, number_columns)) and any(
        map(has_numbers_below, text_columns)
    ):
        raise DataError(
            t"The data start with {grid.describe_row(rows[0])}, which has text where the rows "
            t"below have numbers. If it holds units, set {Option('skip', [int(rows[0]) + 1])}. If "
            t"it is a patient, or holds the names, set {Option('header')} to the row of the "
            t"column names."
        )
    if _is_total(grid, rows[0]):
        raise DataError(
            t"The data start with {grid.describe_row(rows[0])}, which looks like totals. Set "
            t"{Option('skip', [int(rows[0]) + 1])} to leave it out, or {Option('header')} if it "
            t"is data."
        )


def _is_total(grid: Grid, row: int) -> bool:
    """Return whether ``row`` has a label such as Total that is unique in its column."""
    return any(
        cell and _TOTAL.fullmatch(cell) and pc.sum(pc.equal(column, cell)).as_py() == 1
        for column, cell in zip(grid.columns, grid.get_row(row), strict=True)
    )


def _check_last_row(grid: Grid, cell_counts: IntArray, rows: IntArray, footer_count: int) -> None:
    """Reject a last row of totals, and warn of one that may be a note."""
    last = rows[-1]
    if _is_total(grid, last):
        raise DataError(
            t"The table ends with {grid.describe_row(last)}, which looks like totals. Set "
            t"{Option('footer', footer_count + 1)} to leave it out, or "
            t"{Option('footer', footer_count)} if it is data."
        )
    is_detached = not cell_counts[last - 1] and 2 * cell_counts[last] <= cell_counts.max()
    if (
        is_detached
        or " " in (_get_isolated_text(grid, cell_counts, last) or "")
        or _is_sum(grid, rows)
    ):
        warn(
            t"Kept {grid.describe_row(last)} as data, but it may be a note or a total. Set "
            t"{Option('footer', footer_count + 1)} to leave it out, or "
            t"{Option('footer', footer_count)} to confirm it."
        )


def _continues_table(grid: Grid, cell_counts: IntArray, rows: IntArray, row: int) -> bool:
    """Return whether ``row`` directly follows ``rows``, has as many cells, and is not a total."""
    return bool(
        len(rows) > 1
        and row == rows[-1] + 1
        and cell_counts[row] >= max(cell_counts[rows[-SAMPLE_SIZE:]].min(), 2)
        and not _is_total(grid, row)
        and not _is_sum(grid, np.append(rows, row))
    )


def _is_sum(grid: Grid, rows: IntArray) -> bool:
    """Return whether, in a short table, two counts in the last row are their column sums."""
    if not 4 <= len(rows) <= _MAX_SUMMARY_ROWS:
        return False
    sums = 0
    for column, last in zip(grid.columns, grid.get_row(rows[-1]), strict=True):
        if last and last.isdecimal() and len(last) < 16 and int(last) >= len(rows):
            counts = column.take(rows[:-1])
            counts = counts.filter(pc.ascii_is_decimal(counts)).cast(pa.float64())
            sums += pc.sum(counts).as_py() == int(last)
    return sums >= 2


def _name_columns(grid: Grid, header_row: int, rows: IntArray, is_explicit: bool) -> dict[str, int]:
    """Return column indices by name. A column with neither a name nor a value is dropped."""
    redundant = find_redundant_columns(grid, header_row, rows)
    columns: list[tuple[str, int]] = []
    for index, name in enumerate(build_column_names(grid, header_row, inherit=not is_explicit)):
        column, number = grid.columns[index], index + 1
        if index in redundant or (name is None and column.take(rows).null_count == len(rows)):
            continue
        # A note beside the table is set apart from it. An adjacent value may have been shifted.
        is_detached = bool(columns) and index > columns[-1][1] + 1
        is_note = grid.separator is None and column.take(rows).null_count > len(rows) / 2
        if name is None and columns and not (is_explicit or is_detached or is_note):
            raise DataError(
                t"Column {number} has values but no name in {grid.describe_row(header_row)}. Set "
                t"{Option('header')} to the row of the column names; "
                t"{Option('header', header_row + 1)} calls this one 'column {number}'."
            )
        columns.append((normalize("NFC", " ".join((name or f"column {number}").split())), index))
    return _resolve_repeated_names(grid, rows, columns)


def _resolve_repeated_names(
    grid: Grid, rows: IntArray, columns: list[tuple[str, int]]
) -> dict[str, int]:
    """Keep one of identical columns with the same name. Otherwise each name gains its number.

    No differing column keeps the repeated name, so an analysis cannot use the wrong one.
    """
    indices_by_name: dict[str, list[int]] = {}
    for name, index in columns:
        indices_by_name.setdefault(name, []).append(index)
    names = {}
    for name, (first, *others) in indices_by_name.items():
        if all(grid.columns[first].take(rows).equals(grid.columns[i].take(rows)) for i in others):
            names[first] = name
        else:
            names |= {index: f"{name} (column {index + 1})" for index in (first, *others)}
    return {names[index]: index for index in sorted(names)}
