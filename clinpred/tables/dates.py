"""Parsing of text dates, where exactly one day/month/year order fits the whole column."""

import datetime
import re
from calendar import Month
from typing import Literal

import pandas as pd
import pyarrow as pa

from clinpred.errors import DataError, warn
from clinpred.messages import Alternatives, Option
from clinpred.options import get_choices

type DateOrder = Literal["dmy", "mdy", "ymd"]
type DateFields = list[str] | None
"""Three date fields in their written order, and the time. None if the text is not a date."""

ORDERS = get_choices(DateOrder)
MONTH_NUMBERS = {month.name.lower()[:n]: month.value for month in Month for n in (3, 4, 9)}
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?\d{4}|\d\d?[-/]\d\d?[-/]\d\d"
    r"|\d\d\.\d\d\.\d\d|\d\d?[-/. ]{0,2}[a-z]{3,9}[-/., ]{0,2}(?:\d\d){1,2}"
    r"|[a-z]{3,9}[-. ]{1,2}\d\d?[-, ]{1,2}\d{4}|\d{4}[-/ ][a-z]{3,9}[-/ ]\d\d?"
)
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_UTC_OFFSET = r" ?(?:z|utc|gmt|bst|[-+]\d\d(?::?\d\d)?)"
_DATE = re.compile(
    rf"(?:{_WEEKDAY})?({_DAY})(?:(?:,? +|[t:])(\d\d?(?:[:.]\d\d| ?[ap]m).*?)(?:{_UTC_OFFSET})?)?"
)
_ORDINAL_SUFFIX = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
_FIELD = re.compile(r"\d+|[a-z]+")
_MIN_DATES_FOR_SPAN = 10
_LATEST_YEAR = datetime.date.today().year + 1


def parse_dates(name: str, cells: pa.Array, order: str | None) -> pa.Array | None:
    """Return ``cells`` as timestamps in local clock time, or None if they are not dates."""
    head = cells.drop_null()[:50].to_pylist()
    if 2 * sum(map(is_date_text, head)) <= len(head):
        return None
    try:
        return cells.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        encoded = cells.dictionary_encode()
    texts = encoded.dictionary.to_pylist()
    dates = parse_unambiguously(name, texts, order)
    if dates.hasnans:
        warn(
            t"Column {name!r} looks like dates, but {texts[dates.isna().argmax()]!r} does not "
            t"fit, so it is kept as text and will not sort by date. Correct that value, or set "
            t"{Option('dates')} or {Option('missing')}."
        )
        return None
    return pa.array(dates.as_unit("us")).take(encoded.indices)


def parse_date_candidates(texts: list[str]) -> list[pd.DatetimeIndex]:
    """Return ``texts`` parsed in each plausible day/month/year order, with NaT where one fails."""
    return list(_parse_in_orders([_split_date(text) for text in texts], None).values())


def parse_unambiguously(name: str, texts: list[str], order: str | None) -> pd.DatetimeIndex:
    """Return the dates of the order that fits ``texts`` best, with NaT where it does not fit.

    Raises DataError if several orders fit every text and give different dates.
    """
    fields = [_split_date(text) for text in texts]
    _reject_partly_swapped(name, texts, fields)
    candidates = _parse_in_orders(fields, order)
    complete = {candidate: dates for candidate, dates in candidates.items() if not dates.hasnans}
    best = min(candidates.values(), key=lambda dates: dates.isna().sum())
    for other in complete.values():
        if not best.equals(other):
            remedy = Alternatives(" in read_table, or convert it with pandas.to_datetime", "")
            raise DataError(
                t"Column {name!r} holds dates such as {texts[(best != other).argmax()]!r}, whose "
                t"order of day, month and year is not clear. Set {Option('dates')} to "
                t"{' or '.join(map(repr, complete))}{remedy}."
            )
    return best


def is_date_text(text: str) -> bool:
    """Return whether ``text`` is spelled like a date with a day, a month and a year."""
    return _split_date(text) is not None


def expand_year(digits: str) -> int:
    """Return the year written as ``digits``. Two digits mean 1969 to 2068."""
    year = int(digits)
    return year if len(digits) == 4 else year + (1900 if year > 68 else 2000)


def _split_date(text: str) -> DateFields:
    match = _DATE.fullmatch(_ORDINAL_SUFFIX.sub("", text.lower()))
    if match is None:
        return None
    fields = _FIELD.findall(match[1])
    is_valid = all(field.isdigit() or field in MONTH_NUMBERS for field in fields)
    time = re.sub(r"^\d\d?\.\d\d(\.\d\d)?", lambda m: m[0].replace(".", ":"), match[2] or "")
    return [*fields, time] if is_valid else None


def _reject_partly_swapped(name: str, texts: list[str], fields: list[DateFields]) -> None:
    """Reject a column in which a spreadsheet converted only the dates that fit its own order."""
    dates = [(text, date) for text, date in zip(texts, fields, strict=True) if date]
    converted = [date for _, date in dates if _find_fixed_order(date, None) == "ymd"]
    others = [(text, date) for text, date in dates if _find_fixed_order(date, None) is None]
    if (
        converted
        and others
        and all(date[2].isdigit() and int(date[2]) <= 12 for date in converted)
        and all(max(int(date[0]), int(date[1])) > 12 for _, date in others)
    ):
        raise DataError(
            t"Column {name!r} mixes text such as {others[0][0]!r} with dates whose day is never "
            t"above 12, so a spreadsheet has probably swapped their day and month. Export the "
            t"column again, or set {Option('text', [name])} if it is not needed."
        )


def _parse_in_orders(fields: list[DateFields], order: str | None) -> dict[str, pd.DatetimeIndex]:
    """Return the dates under ``order``, or else under each plausible order."""
    needs_order = any(_find_fixed_order(date, order) is None for date in fields if date)
    orders = (order,) if order else ORDERS if needs_order else ORDERS[:1]
    candidates = {candidate: _parse_in_order(fields, candidate, order) for candidate in orders}
    # Two-digit years also fit as days, and days as years, which spreads them over decades.
    spans = {
        key: dates.max() - dates.min() for key, dates in candidates.items() if not dates.hasnans
    }
    if "ymd" in spans and candidates["ymd"].normalize().nunique() >= _MIN_DATES_FOR_SPAN:
        max_span = max(3 * min(spans.values()), pd.Timedelta(days=5 * 365))
        return {key: candidates[key] for key, span in spans.items() if span <= max_span}
    return candidates


def _find_fixed_order(date: list[str], stated_order: str | None) -> str | None:
    """Return the order that a leading four-digit year or a month's name implies, if any."""
    if date[0] in MONTH_NUMBERS:
        return "mdy"
    if len(date[0]) == 4:
        return "ymd"
    if date[1] in MONTH_NUMBERS:
        return "ymd" if stated_order == "ymd" and len(date[2]) < 4 else "dmy"
    return None


def _parse_in_order(
    fields: list[DateFields], order: str, stated_order: str | None
) -> pd.DatetimeIndex:
    """Return dates in ``order``, with NaT where it does not fit."""
    iso_texts = [
        _format_iso_date(date, _find_fixed_order(date, stated_order) or order) if date else None
        for date in fields
    ]
    has_am_pm = any(date[3].endswith("m") for date in fields if date)
    return pd.to_datetime(iso_texts, format="mixed" if has_am_pm else "ISO8601", errors="coerce")


def _format_iso_date(fields: list[str], order: str) -> str | None:
    digits, month, day = (fields[order.index(letter)] for letter in "ymd")
    number = MONTH_NUMBERS.get(month) or int(month)
    if not (digits + day).isdigit() or len(digits) == 1 or len(day) > 2 or number > 12:
        return None
    year = expand_year(digits)
    year -= 100 * (len(digits) == 2 and year > _LATEST_YEAR)  # a date of birth such as 01/02/45
    return f"{year:04}-{number:02}-{day:0>2} {fields[3]}".strip()
