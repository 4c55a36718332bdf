"""Minimal .xlsx, .xlsb and .ods files with the same content as tests/fixtures/counts.xls."""

from struct import pack
from zipfile import ZipFile

from openpyxl import Workbook

HEADER = ["code", "hospital", "observed"]
ROWS = [[1, "A", 20], [12, None, 15], [345, "B", "#DIV/0!"]]
RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def create_workbook(rows, merged_ranges=()):
    workbook = Workbook()
    for row in rows:
        workbook.active.append(row)
    for merged_range in merged_ranges:
        workbook.active.merge_cells(merged_range)
    return workbook


def write_archive(path, members):
    with ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def write_xlsx(path, outlier=None):
    workbook = create_workbook([HEADER, *ROWS], ["B2:B3"])
    for cell in workbook.active["A"][1:]:
        cell.number_format = "0000"
    workbook.active.row_dimensions[3].hidden = True
    if outlier:
        workbook.active.cell(outlier[0] + 1, outlier[1] + 1, "note")
    workbook.save(path)


def encode_varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128, value >> 7])


def encode_record(record_type, payload=b""):
    return encode_varint(record_type) + encode_varint(len(payload)) + payload


def encode_string(text):
    return pack("<I", len(text)) + text.encode("utf-16-le")


def encode_row(row, cells):
    records = encode_record(0, pack("<IIHBBBI", row, 0, 300, 0, 0x10 * (row == 2), 0, 0))
    for column, value in cells:
        prefix = pack("<II", column, column == 0)
        if value == "#DIV/0!":
            records += encode_record(3, prefix + b"\x07")
        elif isinstance(value, str):
            records += encode_record(6, prefix + encode_string(value))
        elif value is not None:
            records += encode_record(5, prefix + pack("<d", value))
    return records


def write_xlsb(path, outlier=None):
    rows = b"".join(encode_row(row, enumerate(cells)) for row, cells in enumerate([HEADER, *ROWS]))
    if outlier:
        rows += encode_row(outlier[0], [(outlier[1], "note")])
    sheet = [(129,), (148, pack("<4I", 0, 3, 0, 2)), (145,)]
    merges = [(146,), (177, pack("<I", 1)), (176, pack("<4I", 1, 2, 1, 1)), (178,), (130,)]
    sheet_entry = pack("<II", 0, 1) + encode_string("rId1") + encode_string("Données")
    workbook = [(131,), (143,), (156, sheet_entry), (144,), (157, bytes(26)), (132,)]
    styles = [
        *[(615, pack("<I", 1)), (44, pack("<H", 164) + encode_string("0000")), (616,)],
        *[(617, pack("<I", 2)), (47, bytes(16)), (47, pack("<HH12x", 0, 164)), (618,)],
    ]

    def encode_records(records):
        return b"".join(encode_record(*record) for record in records)

    def format_relationship(kind, target):
        return (
            '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
            f'<Relationship Id="rId1" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/>'
            "</Relationships>"
        )

    members = {
        "_rels/.rels": format_relationship("officeDocument", "xl/workbook.bin"),
        "xl/_rels/workbook.bin.rels": format_relationship("worksheet", "worksheets/sheet1.bin"),
        "xl/workbook.bin": encode_records(workbook),
        "xl/styles.bin": encode_records(styles),
        "xl/worksheets/sheet1.bin": encode_records(sheet) + rows + encode_records(merges),
    }
    write_archive(path, members)


def format_ods_cell(value, column=None):
    if value is None:
        return "<table:covered-table-cell/>"
    attributes = 'office:value-type="string"'
    if value == "A":
        attributes += ' table:number-rows-spanned="2"'
    elif value == "#DIV/0!":
        attributes += ' office:string-value="" calcext:value-type="error"'
    elif isinstance(value, int):
        attributes = f'office:value-type="float" office:value="{value}"'
        value = f"{value:04}" if column == 0 else value
    return f"<table:table-cell {attributes}><text:p>{value}</text:p></table:table-cell>"


def write_ods(path, outlier=None):
    def format_row(cells, attributes=""):
        return f"<table:table-row {attributes}>{cells}</table:table-row>"

    def repeat_empty_cell(count):
        return f'<table:table-cell table:number-columns-repeated="{count}"/>'

    rows = "".join(
        format_row(
            "".join(map(format_ods_cell, cells, range(3), strict=True)) + repeat_empty_cell(16_381),
            'table:visibility="filter"' * (row == 2),
        )
        for row, cells in enumerate([HEADER, *ROWS])
    )
    empty_row_count = (outlier[0] if outlier else 1_048_576) - 4
    rows += format_row(repeat_empty_cell(16_384), f'table:number-rows-repeated="{empty_row_count}"')
    if outlier:
        rows += format_row(repeat_empty_cell(outlier[1]) + format_ods_cell("note"))
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    content = (
        f"<office:document-content {namespaces} "
        'xmlns:calcext="urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0">'
        f'<office:body><office:spreadsheet><table:table table:name="Données">{rows}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": content,
    }
    write_archive(path, members)
