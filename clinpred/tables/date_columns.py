"""Conversion of a column of dates, in any usual spelling, to timestamps."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from clinpred.errors import DataError, format_values
from clinpred.frames.columns import as_level, as_number, get_series
from clinpred.messages import Alternatives, Option
from clinpred.numerics.arrays import Array, FloatArray
from clinpred.tables.dates import MONTH_NUMBERS, expand_year, parse_unambiguously

EXCEL_EPOCH = np.datetime64("1899-12-30", "us")
SERIAL_RANGE = (32874, 73051)
"""Excel's serial numbers of 1990 to 2099. The day counts of R, SAS and Stata are smaller."""
_MISSING_TEXTS = {"", "na", "n/a", "nan", "nat", "null", "none", ".", "-", "0000-00-00"}
_MONTH = re.compile(
    r"(?P<year>\d{4})(?:[-/. ]|-?m)?(?P<month>\d\d?|[a-z]+)"
    r"|(?P<month_first>\d\d?(?=[-/. ]\d{4})|[a-z]+)[-/., ']*(?P<year_last>\d{4}|\d\d)"
)
_QUARTER = re.compile(
    r"(?P<year>\d{4})[- ]?q(?:uarter|tr)? ?(?P<quarter>[1-4])"
    r"|q(?:uarter|tr)? ?(?P<quarter_first>[1-4])[-, ]*(?P<year_last>\d{4}|\d\d)"
)
_MONTH_COUNTS = {"M": 1, "Q": 3, "Y": 12}


@dataclass(frozen=True, eq=False)
class DateColumn:
    """Local clock times as ``datetime64[us]``, with NaT for missing.

    ``month_count`` is 0 for dates. It is 1, 3 or 12 for labels of months, calendar quarters or
    years, whose ``values`` are their first days.
    """

    values: Array
    month_count: int = 0


def read_dates(frame: pd.DataFrame, name: str) -> DateColumn:
    """Return the column ``name`` as dates.

    It can hold timestamps, dates, pandas periods, text, Excel serial numbers, or numbers such as
    20240131, 202401 and 2024. The placeholders 1900-01-01 and 9999-12-31 are missing.

    Raises
    ------
    DataError
        If a value is not a date, or if the order of day and month is ambiguous.
    """
    dates = convert_dates(get_series(frame, name))
    is_placeholder = (dates.values >= np.datetime64("2999")) | (
        dates.values < np.datetime64("1900-01-02")
    )
    if not is_placeholder.any():
        return dates
    return DateColumn(
        np.where(is_placeholder, np.datetime64("NaT", "us"), dates.values), dates.month_count
    )


def convert_dates(column: pd.Series) -> DateColumn:
    """Return ``column`` converted as by ``read_dates``, but with its placeholders."""
    if isinstance(column.dtype, pd.PeriodDtype):
        month_count = _MONTH_COUNTS.get(column.array.freqstr[0], 0)
        return DateColumn(column.dt.start_time.to_numpy("datetime64[us]"), month_count)
    if column.dtype.kind == "M":
        if getattr(getattr(column.dtype, "pyarrow_dtype", column.dtype), "tz", None):
            column = column.dt.tz_localize(None)
        return DateColumn(column.astype("datetime64[us]").to_numpy())
    codes, uniques = pd.factorize(column)
    texts = np.array([str(as_level(value)).strip() for value in uniques.tolist()], object)
    is_present = np.array([text.casefold() not in _MISSING_TEXTS for text in texts], bool)
    values, month_count = np.full(len(texts) + 1, np.datetime64("NaT", "us")), 0
    if is_present.any():
        dates = _parse_texts(texts[is_present].tolist(), str(column.name))
        values[:-1][is_present], month_count = dates.values, dates.month_count
    return DateColumn(values[codes], month_count)


def convert_to_days(times: Array) -> FloatArray:
    """Return the ``datetime64`` values ``times`` as days since 1970, with NaN for NaT."""
    return (times - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _parse_texts(texts: list[str], name: str) -> DateColumn:
    parsers = {12: _parse_year, 1: _parse_month, 3: _parse_quarter}
    for month_count, parse in () if all(map(_is_financial_year, texts)) else parsers.items():
        if parse(texts[0]) and all(starts := [parse(text) for text in texts]):
            return DateColumn(np.array(starts, "datetime64[us]"), month_count)
    dates = parse_unambiguously(name, [_rewrite_number(text) for text in texts], None)
    if dates.hasnans:
        remedy = Alternatives("mark them as missing", t"name them with {Option('missing')}")
        raise DataError(
            t"Column {name!r} must hold dates, such as 2024-03-31, but holds "
            t"{format_values(np.array(texts)[dates.isna()].tolist(), 3)}. Correct these values or "
            t"{remedy}. If they are labels of periods, pass the column in {Option('by')}."
        )
    return DateColumn(dates.to_numpy("datetime64[us]"))


def _rewrite_number(text: str) -> str:
    """Return an Excel serial number or 20240131 as an ISO date, and other text unchanged."""
    if (number := as_number(text)) is None:
        return text
    if SERIAL_RANGE[0] <= number < SERIAL_RANGE[1]:
        return str(EXCEL_EPOCH + np.timedelta64(round(number * 86400), "s"))
    return re.sub(r"^((?:19|20|99)\d\d)([01]\d)(\d\d)$", r"\1-\2-\3", text)


def _is_financial_year(text: str) -> bool:
    """Return True for a label such as "2010/11", which is also spelled like a month."""
    match = re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", text)
    return match is not None and int(match[1]) + 1 == int(match[2])


def _parse_year(text: str) -> str | None:
    return text if re.fullmatch(r"(19|20)\d\d", text) else None


def _parse_month(text: str) -> str | None:
    """Return a label such as "Jan-24", "2024M1" or 202401 as "2024-01", or None."""
    if (match := _MONTH.fullmatch(text.casefold())) is None:
        return None
    year = expand_year(match["year"] or match["year_last"])
    month = match["month"] or match["month_first"]
    number = int(month) if month.isdigit() else MONTH_NUMBERS.get(month, 0)
    return f"{year}-{number:02}" if 1 <= number <= 12 and 1900 < year < 2100 else None


def _parse_quarter(text: str) -> str | None:
    """Return the first month of a calendar quarter such as "2024Q1" or "Q1 2024", or None."""
    if (match := _QUARTER.fullmatch(text.casefold())) is None:
        return None
    year = expand_year(match["year"] or match["year_last"])
    return f"{year}-{3 * int(match['quarter'] or match['quarter_first']) - 2:02}"
