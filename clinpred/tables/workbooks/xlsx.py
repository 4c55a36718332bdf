"""Worksheet metadata of ``.xlsx`` and ``.xlsm`` files (ECMA-376, part 1).

Worksheets are searched as bytes: an XML parser takes several times as long as calamine's read.
"""

import re
from collections.abc import Iterator
from functools import cache
from xml.etree import ElementTree
from zipfile import ZipFile

from clinpred.tables.workbooks.metadata import (
    MAX_UNCHECKED_CELLS,
    UNCALCULATED,
    SheetMetadata,
    get_padded_width,
)

_DIMENSION = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d+)"')
_ROW_OR_CELL = re.compile(
    rb"<(?:\w+:)?(?:row\b([^>]*)>|c\b([^>]*?)(?:/>|>(.*?)</(?:\w+:)?c>))", re.S
)
_REFERENCE = re.compile(rb"""\br=["']([A-Z]{0,3})(\d+)""")
_STYLE = re.compile(rb"""\bs=["'](\d+)""")
_HIDDEN = re.compile(rb"""hidden=["'](?:1|true)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ />]")
_VALUE = re.compile(rb"<(?:\w+:)?v(?: [^>]*)?>([^<]+)")
_UNCACHED_FORMULA = re.compile(rb"f>\s*(?:</|<(?:\w+:)?v\s*(?:/>|></))")


def scan_xlsx(archive: ZipFile, sheet: str | None) -> dict[str, SheetMetadata]:
    """Return the metadata of ``sheet``, or of every sheet if it is None."""
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    part_names = read_part_names(archive, "xl/_rels/workbook.xml.rels")
    padded_widths = _read_padded_widths(archive)
    needs_calculation = any(
        element.get("fullCalcOnLoad") in ("1", "true") for element in workbook.iterfind("{*}calcPr")
    )
    sheets = {}
    for element in workbook.iterfind("{*}sheets/{*}sheet"):
        name = element.attrib["name"]
        identifier = next((value for key, value in element.items() if key.endswith("}id")), "")
        if sheet in (None, name) and identifier in part_names:
            content = archive.read(part_names[identifier])
            sheets[name] = _scan_sheet(content, padded_widths, needs_calculation)
    return sheets


def read_part_names(archive: ZipFile, relationships_name: str) -> dict[str, str]:
    """Map each relationship ID of the workbook to a member of the archive."""
    members = {name.lower().removeprefix("xl/"): name for name in archive.namelist()}
    targets = {
        element.attrib["Id"]: element.attrib["Target"].lower().lstrip("/").removeprefix("xl/")
        for element in ElementTree.fromstring(archive.read(relationships_name))
    }
    return {key: members[target] for key, target in targets.items() if target in members}


def _read_padded_widths(archive: ZipFile) -> dict[int, int]:
    """Map the index of each style that adds leading zeros to its digit count."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    format_widths = {
        element.get("numFmtId"): get_padded_width(element.get("formatCode", ""))
        for element in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    return {
        index: width
        for index, element in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        if (width := format_widths.get(element.get("numFmtId")))
    }


def _scan_sheet(
    content: bytes, padded_widths: dict[int, int], needs_calculation: bool
) -> SheetMetadata:
    metadata = SheetMetadata(may_have_merges=b"mergeCell" in content)
    if not (padded_widths or _needs_cell_scan(content, needs_calculation)):
        return metadata
    formula_values = {}
    for row, column, attributes, body in _iterate_cells(content, metadata.hidden_rows):
        style = _STYLE.search(attributes) if padded_widths else None
        metadata.add_cell(row, column, padded_widths.get(int(style[1]), 0) if style else 0)
        if _FORMULA.search(body):
            value = _VALUE.search(body)
            if value or b't="str"' not in attributes:  # otherwise the result is an empty string
                formula_values[row, column] = value[1] if value else None
    # XlsxWriter caches 0 for every formula, and requests a calculation on load.
    has_placeholders = needs_calculation and set(formula_values.values()) <= {b"0", None}
    for cell, cached_value in formula_values.items():
        if cached_value is None or has_placeholders:
            metadata.cell_texts[cell] = UNCALCULATED
    return metadata


def _needs_cell_scan(content: bytes, needs_calculation: bool) -> bool:
    """Return False if the declared range is dense, no row is hidden and formulas have values."""
    dimension = _DIMENSION.search(content, 0, 4096)
    if dimension is None:
        return True
    cell_count = (_parse_column(dimension[1]) + 1) * int(dimension[2])
    if cell_count > MAX_UNCHECKED_CELLS + len(content) // 20:
        return True
    if _HIDDEN.search(content, max(content.find(b"sheetData"), 0)):
        return True
    return b"f>" in content and (needs_calculation or bool(_UNCACHED_FORMULA.search(content)))


def _iterate_cells(
    content: bytes, hidden_rows: list[int]
) -> Iterator[tuple[int, int, bytes, bytes]]:
    """Yield the row, column, attributes and body of non-empty cells; append to ``hidden_rows``."""
    row = column = -1
    for match in _ROW_OR_CELL.finditer(content):
        row_attributes, attributes, body = match.groups()
        if row_attributes is not None:
            reference = _REFERENCE.search(row_attributes)
            row, column = int(reference[2]) - 1 if reference else row + 1, -1
            if _HIDDEN.search(row_attributes):
                hidden_rows.append(row)
            continue
        if reference := _REFERENCE.search(attributes):
            row, column = int(reference[2]) - 1, _parse_column(reference[1])
        else:
            column += 1
        if body:
            yield row, column, attributes, body


@cache
def _parse_column(letters: bytes) -> int:
    """Return the zero-based index of a column: ``AB`` is 27."""
    return sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1])) - 1
