"""A worksheet as a grid of text cells."""

import re
import zipfile
from collections.abc import Collection
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import olefile
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetVisibleEnum

from clinpred.errors import DataError, format_values, warn
from clinpred.frames.columns import normalise_text
from clinpred.messages import Option
from clinpred.tables.grid import MAX_BYTES, Grid, check_size, trim_cells
from clinpred.tables.markers import ERROR_VALUES
from clinpred.tables.workbooks.biff import scan_xls, scan_xlsb
from clinpred.tables.workbooks.metadata import CellRange, SheetMetadata, format_column
from clinpred.tables.workbooks.ods import scan_ods
from clinpred.tables.workbooks.xlsx import scan_xlsx

type Rows = list[list[Any]]
_MAX_IDENTIFIER = 1e21
_HEAD_ROW_COUNT = 50
_DOCUMENTATION_NAME = re.compile(
    r"read.?me|notes?|cover(.?(sheet|page))?|contents|about|instructions?|info(rmation)?|title"
    r"|(data.?)?dictionary|code.?book|metadata|definitions|glossary|key|introduction|guidance",
    re.IGNORECASE,
)


def read_worksheet(path: Path, sheet: str | None, decimal: str, required: Collection[str]) -> Grid:
    """Return the grid of one worksheet. Numbers are formatted with the mark ``decimal``."""
    sheets, is_ods = _scan_sheets(path, sheet)
    for name, metadata in sheets.items():
        metadata.check_density(name)
    # calamine parses a sheet a second time for its merged ranges, and has none for ODS.
    has_no_merges = bool(sheets) and not any(scan.may_have_merges for scan in sheets.values())
    load_merged_cells = not (is_ods or has_no_merges)
    worksheet = _load_worksheet(path, sheet, load_merged_cells, required)
    metadata = sheets.get(worksheet.name, SheetMetadata())
    if load_merged_cells:
        ranges = worksheet.merged_cell_ranges
        metadata.merged_ranges = [CellRange(*start, *end) for start, end in ranges]
    rows: Rows = worksheet.to_python(False, preserve_errors=True, empty_as_none=True)
    _apply_metadata(rows, metadata)
    merged_ranges = _fill_merged_ranges(rows, metadata.merged_ranges)
    columns = [
        _convert_to_text(values, format_column(index), decimal)
        for index, values in enumerate(zip(*rows, strict=True))
    ]
    cells = trim_cells(pa.table(columns, [str(index) for index in range(len(columns))]))
    return Grid(cells, merged_ranges=merged_ranges, hidden_rows=metadata.hidden_rows)


def _scan_sheets(path: Path, sheet: str | None) -> tuple[dict[str, SheetMetadata], bool]:
    """Return the metadata of each sheet that calamine will load, and whether the file is ODS.

    calamine identifies the format by content, and loads every sheet of an XLS or ODS file.
    """
    with path.open("rb") as file:
        if file.read(len(olefile.MAGIC)) == olefile.MAGIC:
            return scan_xls(path), False
    with zipfile.ZipFile(path) as archive:
        unpacked_size = sum(member.file_size for member in archive.infolist())
        check_size(unpacked_size, MAX_BYTES, "bytes when unpacked")
        if "content.xml" in archive.namelist():
            return scan_ods(archive), True
        scan = scan_xlsb if "xl/workbook.bin" in archive.namelist() else scan_xlsx
        return scan(archive, sheet), False


def _load_worksheet(
    path: Path, sheet: str | None, load_merged_cells: bool, required: Collection[str]
) -> CalamineSheet:
    """Return ``sheet``, or the only sheet with data if it is None.

    Sheets that lack a ``required`` column, are hidden or hold documentation are chosen last.
    """
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    if sheet is not None and sheet not in book.sheet_names:
        raise DataError(
            t"It has no sheet {sheet!r}. Set {Option('sheet')} to "
            t"{format_values(book.sheet_names)}."
        )
    names = book.sheet_names if sheet is None else [sheet]
    worksheets = (
        book.get_sheet_by_name(name, load_merged_cells=load_merged_cells) for name in names
    )
    non_empty = [worksheet for worksheet in worksheets if worksheet.height]
    if not non_empty:
        raise DataError("It is empty. Export it again.")
    hidden = {s.name for s in book.sheets_metadata if s.visible != SheetVisibleEnum.Visible}
    candidates = non_empty
    for is_eligible in (
        lambda worksheet: _has_column_names(worksheet, required),
        lambda worksheet: worksheet.name not in hidden,
        lambda worksheet: not _DOCUMENTATION_NAME.fullmatch(worksheet.name.strip()),
        lambda worksheet: worksheet.height > 1 and not _is_prose(worksheet),
    ):
        if len(candidates) > 1:
            candidates = list(filter(is_eligible, candidates)) or candidates
    if len(candidates) > 1:
        raise DataError(
            t"It has the sheets {format_values(worksheet.name for worksheet in candidates)}. "
            t"Choose with {Option('sheet')}."
        )
    return candidates[0]


def _has_column_names(worksheet: CalamineSheet, names: Collection[str]) -> bool:
    keys = set(map(normalise_text, names))
    return not keys or any(
        keys <= {normalise_text(str(cell)) for cell in row}
        for row in worksheet.to_python(nrows=_HEAD_ROW_COUNT)
    )


def _is_prose(worksheet: CalamineSheet) -> bool:
    """Return whether the sheet starts with text alone, one cell in each row."""
    rows = [
        [cell for cell in row if cell != ""] for row in worksheet.to_python(nrows=_HEAD_ROW_COUNT)
    ]
    return all(len(row) <= 1 and all(isinstance(cell, str) for cell in row) for row in rows)


def _apply_metadata(rows: Rows, metadata: SheetMetadata) -> None:
    """Write ``cell_texts`` and zero-padded codes into ``rows``, which is extended to fit them."""
    if cells := [*metadata.cell_texts, *metadata.padded_widths]:
        column_count = max(len(rows[0]), max(column for _, column in cells) + 1)
        rows.extend([] for _ in range(len(rows), max(cells)[0] + 1))
        for values in rows:
            values.extend([None] * (column_count - len(values)))
    for (row, column), width in metadata.padded_widths.items():
        value = rows[row][column]
        if type(value) in (int, float) and value >= 0 and value.is_integer():
            rows[row][column] = f"{int(value):0{width}}"
    for (row, column), text in metadata.cell_texts.items():
        rows[row][column] = text


def _fill_merged_ranges(rows: Rows, merged_ranges: list[CellRange]) -> list[CellRange]:
    """Copy each range's value to all its cells in ``rows``, and return the ranges filled.

    A row without a value of its own stays empty. A range that spans columns and holds the only
    value of its row is a title or a note, and is not filled.
    """
    if not merged_ranges:
        return []
    value_counts = [len(values) - values.count(None) - values.count("") for values in rows]
    filled_ranges = []
    for first_row, first_column, last_row, last_column in merged_ranges:
        if first_row >= len(rows) or first_column >= len(rows[0]):
            continue
        value = rows[first_row][first_column]
        if value is None or (last_column > first_column and value_counts[first_row] == 1):
            continue
        last_column = min(last_column, len(rows[0]) - 1)
        targets = [row for row in range(len(rows))[first_row : last_row + 1] if value_counts[row]]
        for row in targets:
            rows[row][first_column : last_column + 1] = [value] * (last_column - first_column + 1)
        last_row = max(targets, default=first_row)
        filled_ranges.append(CellRange(first_row, first_column, last_row, last_column))
    return filled_ranges


def _convert_to_text(values: tuple[Any, ...], column: str, decimal: str) -> pa.Array:
    """Return a column as text. Below the header, Arrow formats a column of numbers at once."""
    head, tail = values[:20], values[20:]
    format_value = lru_cache(None, typed=True)(partial(_format_value, decimal))
    value_types = set(map(type, tail)) - {type(None)}
    if value_types == {float}:
        texts = pa.array(tail, pa.float64()).cast(pa.string())
        if not pc.match_substring(texts, "e+").true_count:
            texts = texts if decimal == "." else pc.replace_substring(texts, ".", decimal)
            return pa.concat_arrays([_convert_to_text(head, column, decimal), texts])
    if CellError in value_types or CellError in map(type, head):
        values = tuple(map(_replace_error, values))
    if float in value_types or float in map(type, head):
        _warn_of_rounded_integers(values, column)
    return pa.array(list(map(format_value, values)), pa.string())


def _warn_of_rounded_integers(values: tuple[Any, ...], column: str) -> None:
    if any(type(value) is float and 1e15 <= abs(value) < _MAX_IDENTIFIER for value in values):
        warn(
            f"Column {column} has numbers of 16 digits or more, and a spreadsheet keeps only 15. "
            "If they are identifiers, some may now be equal: export them again as text."
        )


def _replace_error(value: object) -> object:
    if not isinstance(value, CellError):
        return value
    return value.value if value.value in ERROR_VALUES else "#VALUE!"


def _format_value(decimal: str, value: object) -> str | None:
    if isinstance(value, float):
        is_integer = value.is_integer() and abs(value) < _MAX_IDENTIFIER
        return str(int(value)) if is_integer else str(value).replace(".", decimal)
    return None if value is None else str(value) or None
