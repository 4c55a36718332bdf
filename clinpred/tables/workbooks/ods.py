"""Worksheet metadata of ``.ods`` files (OpenDocument 1.3, part 3, section 9)."""

import re
from io import BytesIO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from clinpred.tables.workbooks.metadata import UNCALCULATED, CellRange, SheetMetadata

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"
_CALC_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
_PARAGRAPH = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}p"
_ZERO_PADDED = re.compile(r"0\d{1,31}")
_SCAN_MARKERS = (b"covered-table-cell", b"table:visibility", b":formula=", b'type="error"')
_SCAN_PATTERNS = (
    re.compile(rb"number-rows-repeated"),
    re.compile(rb"number-columns-repeated=.\d\d[^>]*+>\s*+<(?:table:table-cell|text:)"),
    re.compile(rb":p>0\d"),
)
"""Repeated rows; ten or more repeated cells inside a row; a leading zero."""
_MAX_REPEATS = 20_000
"""Past this count, only the last copy of a repeated row or cell is recorded."""


def scan_ods(archive: ZipFile) -> dict[str, SheetMetadata]:
    """Return the metadata of every sheet, or of none if there is nothing to report."""
    content = archive.read("content.xml")
    if not _needs_cell_scan(content):
        return {}
    sheets, metadata, row = {}, SheetMetadata(), 0
    for _, element in ElementTree.iterparse(BytesIO(content)):
        if element.tag == f"{_TABLE}table-row":
            row = _scan_row(element, row, metadata)
            element.clear()
        elif element.tag == f"{_TABLE}table":
            sheets[element.get(f"{_TABLE}name", "")] = metadata
            metadata, row = SheetMetadata(), 0
    return sheets


def _needs_cell_scan(content: bytes) -> bool:
    """Return False for plain values without long empty runs, which spares parsing the XML twice."""
    if any(marker in content for marker in _SCAN_MARKERS):
        return True
    end = max(content.rfind(b"value-type"), content.rfind(b":p>"), 0)
    return any(pattern.search(content, 0, end) for pattern in _SCAN_PATTERNS)


def _expand_repeats(element: Element, attribute: str, start: int) -> range:
    """Return the indices of the copies of a row or cell."""
    stop = start + max(int(element.get(_TABLE + attribute, 1)), 1)
    return range(start if stop - start <= _MAX_REPEATS else stop - 1, stop)


def _scan_row(element: Element, first_row: int, metadata: SheetMetadata) -> int:
    """Record a row in ``metadata``, and return the index of the next row."""
    rows, next_column = _expand_repeats(element, "number-rows-repeated", first_row), 0
    if element.get(f"{_TABLE}visibility", "visible") != "visible":
        metadata.hidden_rows.extend(rows)
    for cell in element:
        columns = _expand_repeats(cell, "number-columns-repeated", next_column)
        next_column = columns.stop
        if len(cell) or _VALUE_TYPE in cell.attrib or f"{_TABLE}formula" in cell.attrib:
            for row in rows if len(rows) * len(columns) <= _MAX_REPEATS else rows[-1:]:
                for column in columns:
                    _scan_cell(cell, row, column, metadata)
    return rows.stop


def _scan_cell(cell: Element, row: int, column: int, metadata: SheetMetadata) -> None:
    text, value_type = cell.findtext(_PARAGRAPH), cell.get(_VALUE_TYPE)
    is_padded = value_type == "float" and _ZERO_PADDED.fullmatch(text or "")
    metadata.add_cell(row, column, len(text) if text and is_padded else 0)
    if cell.get(_CALC_TYPE) == "error":
        metadata.cell_texts[row, column] = text if text and text[0] == "#" else "#VALUE!"
    elif value_type is None and text is None and f"{_TABLE}formula" in cell.attrib:
        metadata.cell_texts[row, column] = UNCALCULATED
    row_span = int(cell.get(f"{_TABLE}number-rows-spanned", 1))
    column_span = int(cell.get(f"{_TABLE}number-columns-spanned", 1))
    if row_span * column_span > 1:
        last_row, last_column = row + row_span - 1, column + column_span - 1
        metadata.merged_ranges.append(CellRange(row, column, last_row, last_column))
