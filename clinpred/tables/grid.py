"""A grid of uninterpreted text cells, and the CSV parser that produces one."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from clinpred.errors import DataError, format_values
from clinpred.messages import Option
from clinpred.numerics.arrays import IntArray
from clinpred.tables.buffers import may_have_spaces
from clinpred.tables.markers import NULL_LITERALS
from clinpred.tables.workbooks.metadata import CellRange

MAX_BYTES = 2_000_000_000
MAX_COLUMNS = 20_000
MAX_RAGGED_ROWS = 1000
SAMPLE_SIZE = 200
_HEAD_BYTES = 2_000_000
SEPARATORS = (",", ";", "\t", "|")
_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
COMPRESSED_SUFFIXES = (*_DECOMPRESSORS, ".zip")


@dataclass(frozen=True)
class Grid:
    """Trimmed text cells, with null for an empty one. Row index 0 is the file's row 1.

    ``ragged`` holds the fields of each row that has too many or too few. In ``cells``, such a row
    is its whole text in the first column. ``parse_quoted`` returns the cells with each unquoted
    null literal as null, or None if no null literal is quoted.
    """

    cells: pa.Table
    separator: str | None = None
    ragged: dict[int, list[str]] = field(default_factory=dict)
    merged_ranges: Sequence[CellRange] = ()
    hidden_rows: Sequence[int] = ()
    may_have_errors: bool = True
    parse_quoted: Callable[[], pa.Table | None] = field(default=lambda: None)

    @cached_property
    def columns(self) -> list[pa.ChunkedArray]:
        return self.cells.columns

    def get_row(self, row_index: int) -> list[str | None]:
        """Return the cells of one row."""
        return [column[int(row_index)].as_py() for column in self.columns]

    def find_quoted_literals(self, column: int) -> pa.Array:
        """Return True for each row whose cell in ``column`` is a quoted null literal: ``"NA"``."""
        if (cells := self.parse_quoted()) is None:
            return pa.repeat(False, len(self.cells))
        return pc.is_in(cells.column(column), pa.array(NULL_LITERALS)).combine_chunks()

    def describe_row(self, row_index: int) -> str:
        """Return the number and the truncated text of a row, for a message."""
        text = ", ".join(filter(None, self.get_row(row_index)))
        return f"row {row_index + 1:,} ({text if len(text) <= 80 else text[:80] + '...'!r})"


@dataclass(frozen=True)
class TableBody:
    """The data rows of a grid, and the grid's column index for each column name."""

    grid: Grid
    rows: IntArray
    column_indices: dict[str, int]

    @cached_property
    def columns(self) -> dict[str, pa.IntArray]:
        return {
            name: self.select_rows(self.grid.columns[index].chunk(0))
            for name, index in self.column_indices.items()
        }

    def select_rows(self, cells: pa.IntArray) -> pa.IntArray:
        """Return the data rows of a grid column, without a copy if they are contiguous."""
        is_contiguous = self.rows[-1] - self.rows[0] + 1 == len(self.rows)
        return cells.slice(self.rows[0], len(self.rows)) if is_contiguous else cells.take(self.rows)

    def find_quoted_literals(self, name: str) -> pa.IntArray:
        """Return True for each cell of column ``name`` that is a quoted null literal."""
        return self.select_rows(self.grid.find_quoted_literals(self.column_indices[name]))


def check_size(count: int, maximum: int, unit: str) -> None:
    """Raise if ``count`` exceeds ``maximum``."""
    if count > maximum:
        raise DataError(
            f"It has {count:,} {unit}, and the limit is {maximum:,}. Keep only what is needed."
        )


def read_delimited(path: Path, encoding: str, separator: str | None, header: int | None) -> Grid:
    """Return the grid of a delimited text file."""
    content = _transcode_to_utf8(_read_content(path), encoding).removesuffix(b"\x1a")
    if declaration := re.match(rb'"?sep=(.)"?\1*(?=[\r\n])', content):  # Excel's convention
        content, separator = content[declaration.end() :], separator or declaration[1].decode()
    if re.match(rb'"[^"\r\n]*"[,;] +"', content):  # a space before each opening quotation mark
        content = re.sub(rb'("(?:[^"]|"")*+")|(?<=[,;]) +', rb"\1", content)
    separator, width = _detect_dialect(content[:_HEAD_BYTES], separator, header)
    check_size(width, MAX_COLUMNS, "columns")
    if header in (None, 1):
        content, width = _repair_header(content, separator, width)
    cells, ragged_lines = _parse_rows(content, separator, width, use_threads=True)
    if ragged_lines:  # Arrow reports their row numbers only when single-threaded
        cells, ragged_lines = _parse_rows(content, separator, width, use_threads=False)
    if b'"' in content and len(cells) + len(ragged_lines) < max(map(content.count, (b"\n", b"\r"))):
        _check_quotes(cells, ragged_lines, separator)
    ragged = {
        row: next(csv.reader([line], delimiter=separator), []) for row, line in ragged_lines.items()
    }
    lines = {
        row: ragged_lines[row] if "".join(ragged[row]).strip() else None for row in ragged_lines
    }
    if b'="' in content:  # ="007" keeps the zeros of a code in Excel
        cells = pa.table(map_columns(_unwrap_text_formulas, cells.columns), cells.column_names)
    return Grid(
        trim_cells(_insert_ragged_rows(cells, lines)),
        separator,
        ragged,
        may_have_errors=b"#" in content,
        parse_quoted=cache(partial(_parse_quoted, content, separator, width, lines)),
    )


def _read_content(path: Path) -> bytes:
    """Return the bytes of a text file, decompressed according to its extension."""
    if (suffix := path.suffix.lower()) not in COMPRESSED_SUFFIXES:
        return path.read_bytes()
    with _open_zip_member(path) if suffix == ".zip" else _DECOMPRESSORS[suffix](path) as file:
        content: bytes = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise DataError(
            f"It unpacks past the limit of {MAX_BYTES:,} bytes. Keep only what is needed."
        )
    return content


def _open_zip_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
        if len(names) != 1 or not names[0].lower().endswith((".csv", ".tsv", ".txt")):
            raise DataError(f"It holds {format_values(names)}, not one text file. Unpack it.")
        check_size(archive.getinfo(names[0]).file_size, MAX_BYTES, "bytes when unpacked")
        return archive.open(names[0])


def _repair_header(content: bytes, separator: str, width: int) -> tuple[bytes, int]:
    """Return ``content`` with its first line as wide as the rows below, if possible, and its width.

    The rows can start with row names, and either they or the header can end with a separator.
    """
    header, *rows = _parse_sample(content[:_HEAD_BYTES], separator, 0) or [[]]
    rows, mark = list(filter(None, rows)), separator.encode()
    if len(widths := set(map(len, rows))) != 1 or len(header) < 2:
        return content, width
    end = len(re.split(rb"[\r\n]", content[:_HEAD_BYTES], maxsplit=1)[0])
    if widths == {len(header) - 1} and content[:end].endswith(mark):
        return content[: end - 1] + content[end:], len(header) - 1
    if widths == {len(header) + 1} and not any(row[-1].strip() for row in rows):
        return content[:end] + mark + content[end:], len(header) + 1
    if widths == {len(header) + 1} and _has_row_names(content, header, rows, separator):
        return mark + content, len(header) + 1
    return content, width


def _has_row_names(
    content: bytes, header: list[str], rows: list[list[str]], separator: str
) -> bool:
    """Return whether the rows start with the unnamed row names of R's ``write.table``.

    A header can also be one field short because a name was omitted or a decimal comma split a
    value, so the first fields must be quoted like the header, or be row numbers.
    """
    names = [row[0] for row in rows]
    if len(set(names)) < len(names):
        return False
    is_numbered = all(map(str.isdecimal, names)) and separator != ","
    return re.match(rb'"[^\r\n]*"[\r\n]+"', content) is not None or (
        is_numbered and not re.search(r"(?i)id|no|num|code|row|patient|case", header[0])
    )


def _unwrap_text_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(cells, r'^="([^"]+)"$', r"\1")


def _parse_quoted(
    content: bytes, separator: str, width: int, lines: dict[int, str | None]
) -> pa.Table | None:
    if not any(f'"{literal}"'.encode() in content for literal in NULL_LITERALS):
        return None
    cells = _read_csv_as_text(content, separator, width, False, lambda _: "skip", NULL_LITERALS)
    return _insert_ragged_rows(cells, lines)


def _transcode_to_utf8(content: bytes, encoding: str) -> bytes:
    remedy = (
        t'Add {Option("encoding", "cp1252")} for Excel\'s "CSV", or '
        t'{Option("encoding", "utf-16")} for "Unicode text".'
    )
    try:
        if encoding != "utf-8" or not content.isascii():
            content = content.decode(encoding).replace("\ufeff", "").encode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(t"Line {line:,} is not {encoding} text. {remedy}") from error
    except LookupError as error:
        raise DataError(t"{Option('encoding', encoding)} is not known. {remedy}") from error
    if b"\0" in content:
        raise DataError(t"It holds NUL characters, so is not plain {encoding} text. {remedy}")
    if not content or content.isspace():
        raise DataError("It is empty. Export it again.")
    return content


def _detect_dialect(head: bytes, separator: str | None, header: int | None) -> tuple[str, int]:
    """Return the separator that splits the most rows into equal field counts, and that count."""
    if separator is None and re.match(rb'"[^"]*"(?: "[^"]*")+[\r\n]', head):  # R's write.table
        separator = " "
    candidates = (
        [separator]
        if separator
        else [candidate for candidate in SEPARATORS if candidate.encode() in head]
    )
    field_counts = {candidate: _count_fields(head, candidate, header) for candidate in candidates}
    max_row_count = max((row_count for _, row_count in field_counts.values()), default=0)
    best = [candidate for candidate in candidates if field_counts[candidate][1] == max_row_count]
    if not max_row_count:
        return separator or ",", 1
    if len(best) > 1:
        raise DataError(
            t"Its fields could be separated by any of {format_values(best)}. Set "
            t"{Option('separator')}."
        )
    return best[0], field_counts[best[0]][0]


def _parse_sample(head: bytes, separator: str, start: int) -> list[list[str]]:
    """Return the fields of ``SAMPLE_SIZE`` rows from the row index ``start``."""
    lines = io.TextIOWrapper(io.BytesIO(head), "utf-8", "ignore", newline="")
    records: list[list[str]] = []
    try:
        records.extend(islice(csv.reader(lines, delimiter=separator), start, start + SAMPLE_SIZE))
    except csv.Error:  # an unterminated field: the quoting is invalid with this separator
        records.append([])
    return records


def _count_fields(head: bytes, separator: str, header: int | None) -> tuple[int, int]:
    """Return the table's field count, and how many of the sampled rows have it."""
    widths = list(map(len, _parse_sample(head, separator, (header or 1) - 1)))
    counts = Counter(width for width in widths if width > 1)
    if header:
        width = max(widths[0], 1) if widths else 1
    elif counts and (counts.total() > 1 or widths.count(1) < 2):
        width = max(counts, key=counts.__getitem__)
    else:
        width = 1
    return width, counts[width]


def _parse_rows(
    content: bytes, separator: str, width: int, use_threads: bool
) -> tuple[pa.Table, dict[int, str]]:
    """Return the rows that have ``width`` fields, and the text of the others by row index."""
    ragged_lines: dict[int, str] = {}

    def record_ragged_row(row: arrow_csv.InvalidRow) -> str:
        ragged_lines[(row.number or 0) - 1] = row.text
        return "error" if use_threads or len(ragged_lines) > MAX_RAGGED_ROWS else "skip"

    try:
        cells = _read_csv_as_text(content, separator, width, use_threads, record_ragged_row)
    except pa.ArrowInvalid as error:
        if use_threads and ragged_lines:
            return pa.table({}), ragged_lines
        raise DataError(
            t"Its rows do not all have {width} fields ({error}). Look for a quotation mark that is "
            t"not closed, or set {Option('separator')} and {Option('header')}."
        ) from error
    return cells, ragged_lines


def _read_csv_as_text(
    content: bytes,
    separator: str,
    width: int,
    use_threads: bool,
    on_ragged_row: Callable[..., str],
    unquoted_nulls: Sequence[str] = (),
) -> pa.Table:
    """Read every cell as text. Arrow's type inference drops leading zeros and is no faster."""
    names = [str(number) for number in range(width)]
    block_size = min(max(len(content) // 2 + 1, 1 << 20), 1 << 23)
    return arrow_csv.read_csv(
        pa.BufferReader(content),
        arrow_csv.ReadOptions(column_names=names, use_threads=use_threads, block_size=block_size),
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=b'"' in content,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged_row,
        ),
        arrow_csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=["", *unquoted_nulls],
            quoted_strings_can_be_null=not unquoted_nulls,
            strings_can_be_null=True,
        ),
    )


def _check_quotes(cells: pa.Table, ragged_lines: dict[int, str], separator: str) -> None:
    """Reject a quoted value that contains whole rows, caused by a stray quotation mark."""
    escaped = re.escape(separator)
    fields = min(cells.num_columns - 1, 1000)
    pattern = rf"[\r\n](?:[^\r\n{escaped}]*{escaped}){{{fields}}}"
    for column in [*cells.columns, pa.array(ragged_lines.values(), pa.string())]:
        if matches := pc.filter(column, pc.match_substring_regex(column, pattern))[:1].to_pylist():
            raise DataError(
                f"The value that starts {matches[0][:40]!r} runs over the rows below it. "
                "Close or remove the quotation mark before it."
            )


def _insert_ragged_rows(cells: pa.Table, lines: dict[int, str | None]) -> pa.Table:
    """Return ``cells`` with each of ``lines`` inserted at its row index."""
    tables, start = [], 0
    for inserted_count, (row_index, line) in enumerate(lines.items()):
        tables.append(cells[start : row_index - inserted_count])
        tables.append(pa.Table.from_pylist([{"0": line}], cells.schema))
        start = row_index - inserted_count
    return pa.concat_tables([*tables, cells[start:]])


def trim_cells(cells: pa.Table) -> pa.Table:
    """Remove outer spaces, and replace empty cells by null."""
    return pa.table(map_columns(_trim_column, cells.columns), cells.column_names)


def map_columns[T](function: Callable[[pa.Array], T], columns: Sequence[pa.Array]) -> list[T]:
    """Apply ``function`` to each column; in threads if they are long, as Arrow releases the GIL."""
    if not columns or len(columns[0]) < 50_000:
        return list(map(function, columns))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, columns))


def _trim_column(column: pa.ChunkedArray) -> pa.Array:
    chunks = [_trim_chunk(chunk) if may_have_spaces(chunk) else chunk for chunk in column.chunks]
    return chunks[0] if len(chunks) == 1 else pa.chunked_array(chunks, pa.string()).combine_chunks()


def _trim_chunk(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    empty = pc.equal(cells, "")
    return pc.if_else(empty, None, cells) if empty.true_count else cells
