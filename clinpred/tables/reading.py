"""``read_table``: the entry point for every supported file format."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd

from clinpred.errors import ClinpredError, DataError, FormulaError
from clinpred.frames.columns import find_column, get_series, match_column_names, require_columns
from clinpred.messages import Option
from clinpred.options import check_choice, check_count, reject_options
from clinpred.tables.dates import DateOrder
from clinpred.tables.grid import (
    COMPRESSED_SUFFIXES,
    MAX_BYTES,
    TableBody,
    check_size,
    read_delimited,
)
from clinpred.tables.inference import infer_types
from clinpred.tables.layout import find_merged_numbers, find_table_body
from clinpred.tables.markers import MERGED_NUMBERS, mask_missing_values
from clinpred.tables.output_files import PathLike
from clinpred.tables.replacements import replace_cells, replace_values
from clinpred.tables.typed_files import ColumnSelector, convert_to_text, read_parquet
lazy from clinpred.tables.statistical_files import read_labelled_file, read_r_file
lazy from clinpred.tables.workbooks.worksheet import read_worksheet

type ColumnFinder = Callable[[pd.Index], Collection[str]]
type DecimalMark = Literal[".", ","]

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
LABELLED_SUFFIXES = (".sav", ".zsav", ".dta", ".sas7bdat", ".xpt")
R_SUFFIXES = (".rds", ".rda", ".rdata")
TYPED_SUFFIXES = PARQUET_SUFFIXES + LABELLED_SUFFIXES + R_SUFFIXES
UNSUPPORTED_SUFFIXES = (".json", ".pdf", ".docx", ".tar", ".7z")
MAX_ROWS = 2**31


def read_table(
    path: PathLike,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: DecimalMark | None = None,
    dates: DateOrder | None = None,
    header: int | None = None,
    footer: int | None = None,
    skip: Iterable[int] = (),
    text: Iterable[str] = (),
    missing: Iterable[str] = (),
    numbered: bool = False,
) -> pd.DataFrame:
    """Read a CSV, Excel, SPSS, Stata, SAS, R or Parquet file of up to 2 GB.

    If the file is ambiguous, the error names the option that resolves it. A title or footnote that
    is excluded is quoted in a warning. Codes retain their leading zeros.

    Parameters
    ----------
    path : str or path-like
        The file. Its extension selects the format; an unknown extension is read as CSV.
        A text file can be compressed, as in ``cases.csv.gz``.
    sheet : str, optional
        The name of the worksheet, or of the data frame in an ``.RData`` file. It is required if
        several hold data.
    encoding : str, optional
        The text encoding, such as ``"cp1252"`` or ``"utf-16"``. The default is UTF-8.
    separator : str, optional
        The field separator. By default it is detected among comma, semicolon, tab and ``|``.
    decimal : {".", ","}, optional
        The decimal separator. By default it is inferred from all numeric columns.
    dates : {"dmy", "mdy", "ymd"}, optional
        The order of day, month and year, required if several fit.
    header : int, optional
        The row of column names, counted from 1 as in a spreadsheet. By default it is detected.
    footer : int, optional
        The number of non-empty rows at the end that are not data. By default it is detected.
    skip : iterable of int
        The numbers of other rows that are not data.
    text : iterable of str
        Columns to read verbatim, without type inference.
    missing : iterable of str
        Cell texts that mean a missing value, such as ``"*"``.
    numbered : bool, default False
        Index the rows by their numbers in the file, which later error messages then quote.

    Returns
    -------
    pandas.DataFrame
        The table. Each column has the type that all its cells share, or else is text.

    Raises
    ------
    DataError
        If the file is absent, corrupt or ambiguous.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("cases.csv").write_text("site;risk\\n007;0,25\\n012;0,5\\n")
    >>> cp.read_table("cases.csv")
      site  risk
    0  007  0.25
    1  012  0.50
    """
    return TableFile(
        path, sheet, encoding, separator, decimal, dates, header, footer, skip, text, missing,
        numbered,
    ).read()  # fmt: skip


@dataclass
class TableFile:
    """An input file and the validated options of ``read_table``.

    ``replacements`` maps a column's name to the new text of each cell text that is replaced.
    """

    path: PathLike
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    header: int | None = None
    footer: int | None = None
    skip: Iterable[int] = ()
    text: Iterable[str] = ()
    missing: Iterable[str] = ()
    numbered: bool = False
    replacements: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.file = _check_input_path(self.path)
        self.suffix = self.file.suffix.lower()
        self.skipped_rows = [check_count("skip", row, 1, MAX_ROWS) for row in _as_list(self.skip)]
        self.text_columns = [str(name) for name in _as_list(self.text)]
        self.missing_markers = [str(mark).strip() for mark in _as_list(self.missing)]
        self._reject_inapplicable_options()
        self._check_options()

    def read(
        self,
        required: Collection[str] = (),
        labels: Collection[str] = (),
        find_required: ColumnFinder | None = None,
        keep_unused: bool = False,
    ) -> pd.DataFrame:
        """Return the table. If it has every ``required`` column, the others may be omitted.

        ``find_required`` maps the file's column names to more required columns, such as those of a
        row filter. With ``keep_unused``, the other columns are returned without type inference.

        Columns are matched apart from case and spaces, and are returned under the names asked for.
        In a text file or workbook the columns ``labels`` remain text, but unlike with ``text``, an
        unquoted ``NA`` is missing.
        """
        required = [*required, *self.text_columns, *labels, *self.replacements] if required else []

        def select(names: list[str]) -> list[str]:
            extra = find_required(pd.Index(names)) if required and find_required else ()
            return _select_columns(names, [*required, *extra])

        with _prefix_errors(self.file):
            check_size(self.file.stat().st_size, MAX_BYTES, "bytes")
            if self.suffix in TYPED_SUFFIXES:
                frame = self._read_typed_file(list if keep_unused else select, labels)
                index = pd.RangeIndex(1, len(frame) + 1)
            else:
                body = self._read_body(required)
                frame = self._infer_types(body, select(list(body.columns)), labels, keep_unused)
                index = pd.Index(body.rows + 1)
        frame = match_column_names(frame, [*required, *self.text_columns, *labels])
        return frame.set_axis(index) if self.numbered else frame

    def _read_typed_file(self, select: ColumnSelector, labels: Collection[str]) -> pd.DataFrame:
        if self.suffix in PARQUET_SUFFIXES:
            frame = read_parquet(self.file, select, labels)
        elif self.suffix in R_SUFFIXES:
            frame = read_r_file(self.file, self.sheet, self.missing_markers)
        else:
            frame = read_labelled_file(self.file, self.encoding, self.missing_markers)
        for name in frame.columns if self.missing_markers else ():
            frame[name] = mask_missing_values(frame[name], self.missing_markers)
        require_columns(frame, labels)
        for name, replacements in self.replacements.items():
            column = get_series(frame, name)
            is_label = find_column(labels, str(column.name)) is not None
            frame[column.name] = replace_values(column, replacements, is_label)
        for column in [get_series(frame, name) for name in self.text_columns]:
            frame[column.name] = convert_to_text(column)
        return frame

    def _read_body(self, required: Collection[str]) -> TableBody:
        if self.suffix in WORKBOOK_SUFFIXES:
            grid = read_worksheet(self.file, self.sheet, self.decimal or ".", required)
        else:
            grid = read_delimited(self.file, self.encoding or "utf-8", self.separator, self.header)
        return find_table_body(
            grid, self.header, self.footer, self.skipped_rows, self.missing_markers
        )

    def _infer_types(
        self, body: TableBody, selected: list[str], labels: Collection[str], keep_unused: bool
    ) -> pd.DataFrame:
        names = list(body.columns)
        require_columns(
            pd.DataFrame(columns=names), [*self.text_columns, *labels, *self.replacements]
        )
        for name, replacements in self.replacements.items():
            column = find_column(names, name) or name
            body.columns[column] = replace_cells(column, body.columns[column], replacements)
        frame = infer_types(
            body, selected, decimal=self.decimal, dates=self.dates,
            text=[find_column(names, name) or name for name in self.text_columns],
            labels=[find_column(names, name) or name for name in labels],
            missing=self.missing_markers,
        )  # fmt: skip
        if keep_unused:
            unused = {name: body.columns[name].to_pandas() for name in names if name not in frame}
            frame = pd.DataFrame(dict(frame.items()) | unused, columns=names)
        if merged_numbers := find_merged_numbers(body):
            frame.attrs[MERGED_NUMBERS] = merged_numbers
        return frame

    def _reject_inapplicable_options(self) -> None:
        suffix, reason = self.suffix, f"to a {self.suffix or 'text'} file"
        if suffix not in WORKBOOK_SUFFIXES + R_SUFFIXES:
            reject_options(reason, sheet=self.sheet)
        if suffix in TYPED_SUFFIXES + WORKBOOK_SUFFIXES:
            encoding = None if suffix in LABELLED_SUFFIXES else self.encoding
            reject_options(reason, separator=self.separator, encoding=encoding)
        if suffix in TYPED_SUFFIXES:
            reject_options(reason, decimal=self.decimal, dates=self.dates)
            reject_options(
                reason, header=self.header, footer=self.footer, skip=self.skipped_rows or None
            )

    def _check_options(self) -> None:
        if (separator := self.separator) is not None and (
            not isinstance(separator, str)
            or len(separator.encode()) != 1
            or separator.isalnum()
            or separator in '"\r\n'
        ):
            raise ClinpredError(
                t"{Option('separator', separator)} must be one character, such as ';' or a tab."
            )
        if self.decimal is not None:
            check_choice("decimal", self.decimal, DecimalMark)
        if self.dates is not None:
            check_choice("dates", self.dates, DateOrder)
        for name, minimum in (("header", 1), ("footer", 0)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), minimum, MAX_ROWS)


@contextmanager
def _prefix_errors(file: Path) -> Iterator[None]:
    """Raise any error as a ``DataError`` that names ``file``. Each library has its own types."""
    try:
        yield
    except Warning, FormulaError:
        raise
    except DataError as error:
        raise DataError(t"Cannot read {file.name!r}. {error.message}") from error
    except Exception as error:
        raise DataError(
            f"Cannot read {file.name!r}: {error}. Check that it is a whole {file.suffix or 'CSV'} "
            "file with no password, or save it again as CSV."
        ) from error


def _select_columns(names: Collection[str], required: Collection[str]) -> list[str]:
    """Return the ``names`` that are ``required``; all of them if a required name is absent."""
    matches = {find_column(names, name) for name in required}
    return [name for name in names if name in matches or None in matches or not matches]


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _check_input_path(path: PathLike) -> Path:
    try:
        file = Path(path).expanduser()
        exists = file.is_file()
    except (TypeError, OSError, RuntimeError) as error:
        raise DataError(f"Give the path of a file that you may read: {error}.") from error
    if not exists:
        raise DataError(f"There is no file {str(path)!r}. Check the name and the directory.")
    suffix, inner_suffix = file.suffix.lower(), Path(file.stem).suffix.lower()
    is_binary = inner_suffix in UNSUPPORTED_SUFFIXES + TYPED_SUFFIXES + WORKBOOK_SUFFIXES
    if suffix in UNSUPPORTED_SUFFIXES or (suffix in COMPRESSED_SUFFIXES and is_binary):
        raise DataError(
            f"Cannot read {file.name!r}. Unpack it, or save it as CSV, Excel or Parquet."
        )
    return file
