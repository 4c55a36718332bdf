"""Worksheet metadata of Excel's binary formats: ``.xls`` ([MS-XLS]) and ``.xlsb`` ([MS-XLSB])."""

from collections.abc import Iterator
from pathlib import Path
from struct import Struct, unpack_from
from zipfile import ZipFile

from olefile import OleFileIO

from clinpred.tables.workbooks.metadata import SheetMetadata, get_padded_width
from clinpred.tables.workbooks.xlsx import read_part_names

type Records = Iterator[tuple[int, bytes]]
"""The type and the payload of each record."""

_XLS_HEADER = Struct("<HH")
_XLS_BOF, _XLS_EOF, _XLS_FILE_PASS, _XLS_BOUND_SHEET = 0x809, 0x0A, 0x2F, 0x85
_XLS_FORMAT, _XLS_XF, _XLS_ROW, _XLS_MUL_RK = 0x41E, 0xE0, 0x208, 0xBD
_XLS_CELLS = {0x06, 0xD6, 0xFD, 0x203, 0x204, 0x205, 0x27E}
"""Formula, RString, LabelSst, Number, Label, BoolErr and RK."""
_XLSB_ROW, _XLSB_FORMAT, _XLSB_XF, _XLSB_SHEET, _XLSB_BEGIN_CELL_XFS = 0, 44, 47, 156, 617
_XLSB_CELLS = range(2, 12)
"""BrtCellRk to BrtFmlaError."""


def scan_xls(path: Path) -> dict[str, SheetMetadata]:
    """Return the metadata of every sheet. An encrypted workbook has none."""
    with OleFileIO(str(path)) as container:
        name = next(filter(container.exists, ("Workbook", "Book")), None)
        stream = container.openstream(name).read() if name else b""
    has_flags = int(name == "Workbook")  # strings in Excel 95's "Book" have no flags byte
    offsets, format_widths = {}, {}
    padded_widths: dict[int, int] = {}
    for record_type, payload in _iterate_xls_records(stream, 0):
        if record_type == _XLS_FILE_PASS:
            return {}
        if record_type == _XLS_BOUND_SHEET:
            offsets[_decode_xls_string(payload[7:], has_flags)] = unpack_from("<I", payload)[0]
        elif record_type == _XLS_FORMAT:
            number_format = _decode_xls_string(payload[3 + has_flags :], has_flags)
            format_widths[payload[:2]] = get_padded_width(number_format)
        elif record_type == _XLS_XF:
            padded_widths[len(padded_widths)] = format_widths.get(payload[2:4], 0)
    return {
        sheet: _scan_xls_sheet(_iterate_xls_records(stream, offset), padded_widths)
        for sheet, offset in offsets.items()
    }


def _decode_xls_string(content: bytes, has_flags: int) -> str:
    is_wide = has_flags and content[0] & 1
    return content[has_flags:].decode("utf-16-le" if is_wide else "latin-1", "replace")


def _iterate_xls_records(stream: bytes, offset: int) -> Records:
    """Yield the records of the substream at ``offset``, without those of embedded charts."""
    depth = 0
    while offset + 4 <= len(stream):
        record_type, size = _XLS_HEADER.unpack_from(stream, offset)
        offset += 4 + size
        depth += (record_type == _XLS_BOF) - (record_type == _XLS_EOF)
        if depth == 1:
            yield record_type, stream[offset - size : offset]
        elif depth < 1:
            return


def _scan_xls_sheet(records: Records, padded_widths: dict[int, int]) -> SheetMetadata:
    metadata = SheetMetadata()
    for record_type, payload in records:
        if record_type in _XLS_CELLS:
            row, column, style = unpack_from("<HHH", payload)
            metadata.add_cell(row, column, padded_widths.get(style, 0))
        elif record_type == _XLS_MUL_RK:
            row, first_column = unpack_from("<HH", payload)
            for column, (style,) in enumerate(Struct("<H4x").iter_unpack(payload[4:-2])):
                metadata.add_cell(row, first_column + column, padded_widths.get(style, 0))
        elif record_type == _XLS_ROW and payload[12] & 0x20:  # fDyZero
            metadata.hidden_rows.append(unpack_from("<H", payload)[0])
    return metadata


def scan_xlsb(archive: ZipFile, sheet: str | None) -> dict[str, SheetMetadata]:
    """Return the metadata of ``sheet``, or of every sheet if it is None."""
    part_names = read_part_names(archive, "xl/_rels/workbook.bin.rels")
    has_styles = "xl/styles.bin" in archive.namelist()
    padded_widths = _read_xlsb_widths(archive.read("xl/styles.bin")) if has_styles else {}
    sheets = {}
    for record_type, payload in _iterate_xlsb_records(archive.read("xl/workbook.bin")):
        if record_type == _XLSB_SHEET:
            identifier = _decode_xlsb_string(payload[8:])
            name = _decode_xlsb_string(payload[12 + 2 * len(identifier) :])
            if sheet in (None, name) and identifier in part_names:
                records = _iterate_xlsb_records(archive.read(part_names[identifier]))
                sheets[name] = _scan_xlsb_sheet(records, padded_widths)
    return sheets


def _decode_xlsb_string(content: bytes) -> str:
    length = int.from_bytes(content[:4], "little")
    return content[4 : 4 + 2 * length].decode("utf-16-le", "replace")


def _iterate_xlsb_records(content: bytes) -> Records:
    offset = 0
    while offset < len(content):
        record_type, offset = _read_varint(content, offset)
        size, offset = _read_varint(content, offset)
        yield record_type, content[offset : offset + size]
        offset += size


def _read_varint(content: bytes, offset: int) -> tuple[int, int]:
    """Return a base-128 integer and the offset after it."""
    if content[offset] < 0x80:
        return content[offset], offset + 1
    high_bits, end = _read_varint(content, offset + 1)
    return (content[offset] & 0x7F) | (high_bits << 7), end


def _read_xlsb_widths(styles: bytes) -> dict[int, int]:
    """Map the index of each cell style to the digit count of its zero padding."""
    format_widths: dict[bytes, int] = {}
    padded_widths: dict[int, int] = {}
    for record_type, payload in _iterate_xlsb_records(styles):
        if record_type == _XLSB_FORMAT:
            format_widths[payload[:2]] = get_padded_width(_decode_xlsb_string(payload[2:]))
        elif record_type == _XLSB_BEGIN_CELL_XFS:
            padded_widths.clear()  # the earlier records are named styles
        elif record_type == _XLSB_XF:
            padded_widths[len(padded_widths)] = format_widths.get(payload[2:4], 0)
    return padded_widths


def _scan_xlsb_sheet(records: Records, padded_widths: dict[int, int]) -> SheetMetadata:
    metadata, row = SheetMetadata(), 0
    for record_type, payload in records:
        if record_type in _XLSB_CELLS:
            column, style = unpack_from("<IH", payload)
            metadata.add_cell(row, column, padded_widths.get(style, 0))
        elif record_type == _XLSB_ROW:
            (row,) = unpack_from("<I", payload)
            if payload[11] & 0x10:  # fDyZero
                metadata.hidden_rows.append(row)
    return metadata
