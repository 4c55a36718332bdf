"""Months, quarters, years and rolling windows from a column of dates."""

import re
from calendar import Month
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, DataError
from clinpred.frames.columns import get_series
from clinpred.messages import Option
from clinpred.numerics.arrays import Array, BoolArray, IntArray
from clinpred.options import check_choice, check_count, reject_options
from clinpred.tables.date_columns import DateColumn, convert_dates, read_dates
from clinpred.tables.dates import MONTH_NUMBERS

type PeriodUnit = Literal["month", "quarter", "year"]

_MONTH_COUNTS = {"month": 1, "quarter": 3, "year": 12}
_UNITS = {count: unit for unit, count in _MONTH_COUNTS.items()}
_MAX_ROLLING = 120
_SAMPLE_SIZE = 2000
_DAY, _MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")


@dataclass(frozen=True, eq=False)
class Periods:
    """The periods of a table's rows, consecutive from the first date to the last.

    Attributes
    ----------
    codes : shape (rows,)
        Each row's index in ``labels``, or -1 if its date is missing.
    labels
        The months, quarters or years, including any without rows.
    windows
        One row for each period to report, indexed by its label, with the columns ``start``,
        ``end`` (the last day) and ``is_complete``. Window ``j`` covers the codes from ``j`` to
        ``j + window_size - 1``. Without ``rolling``, the windows are the ``labels``.
    notes
        Sentences on missing dates and incomplete periods, for the result.
    """

    unit: PeriodUnit
    codes: IntArray
    labels: tuple[str, ...]
    window_size: int
    windows: pd.DataFrame
    notes: tuple[str, ...]

    def to_categorical(self) -> pd.Categorical:
        """Return each row's month, quarter or year as an ordered categorical."""
        return pd.Categorical.from_codes(self.codes, pd.Index(self.labels), ordered=True)

    def find_rows(self, window: int) -> BoolArray:
        """Return the mask of the rows in the window at index ``window``."""
        return (self.codes >= window) & (self.codes < window + self.window_size)

    def sum_windows(self, totals: Array) -> Array:
        """Convert ``totals`` of shape (..., labels) to totals of shape (..., windows)."""
        return np.lib.stride_tricks.sliding_window_view(totals, self.window_size, -1).sum(-1)


def assign_periods(
    frame: pd.DataFrame,
    date: str | None,
    period: PeriodUnit | None,
    year_start: int | str | None = None,
    rolling: int | None = None,
) -> Periods | None:
    """Return the periods of the rows of ``frame``, or None if ``date`` is None.

    Parameters
    ----------
    date
        The column of dates, in any form that ``read_dates`` takes.
    period
        The length of a period. The default is that of labels such as "Jan-24" or "2024Q1".
        For dates it is "quarter", or "month" with ``rolling``.
    year_start
        The first month of a financial year, such as 4 or "April".
    rolling
        The number of consecutive periods in each window.
    """
    if date is None:
        reason = t"without {Option('date')}"
        reject_options(reason, period=period, year_start=year_start, rolling=rolling)
        return None
    dates = read_dates(frame, date)
    default_unit = _UNITS.get(dates.month_count, "quarter" if rolling is None else "month")
    unit = check_choice("period", default_unit if period is None else period, PeriodUnit)
    if unit == "month":
        reject_options(t"to {Option('period', unit)}", year_start=year_start)
    size, offset = _MONTH_COUNTS[unit], _check_year_start(year_start) - 1
    window_size = 1 if rolling is None else check_count("rolling", rolling, 2, _MAX_ROLLING)
    day_codes, days = pd.factorize(dates.values.astype("datetime64[D]").view(np.int64))
    days = days.view("datetime64[D]")
    is_present = ~np.isnat(days)
    _check_resolution(dates, days[is_present], date, unit, offset)
    numbers = (days[is_present].astype("datetime64[M]").view(np.int64) - offset) // size
    codes = np.full(len(days), -1)
    codes[is_present] = numbers - numbers.min()
    bounds = (np.arange(numbers.min(), numbers.max() + 2) * size + offset).view("datetime64[M]")
    labels = tuple(_format_period(start, unit, offset) for start in bounds[:-1])
    if window_size > len(labels):
        raise DataError(
            t"{Option('rolling', rolling)} needs at least {window_size} {unit}s, but column "
            t"{date!r} covers {len(labels)}. Lower it, or give more data."
        )
    coverage = _find_coverage(np.sort(days[is_present]), dates.month_count)
    windows = _build_windows(bounds, labels, window_size, *coverage)
    codes = codes[day_codes]
    notes = _describe_periods(windows, date, int(np.count_nonzero(codes < 0)), *coverage[:2])
    return Periods(unit, codes, labels, window_size, windows, notes)


def reject_raw_dates(frame: pd.DataFrame, by: Iterable[str]) -> None:
    """Raise DataError if a column in ``by`` holds dates that are less than a week apart."""
    for name in by:
        column = get_series(frame, name)
        if column.dtype.kind in "fiub" and not re.search("date", name, re.IGNORECASE):
            continue
        rows = np.unique(np.linspace(0, len(column) - 1, min(len(column), _SAMPLE_SIZE), dtype=int))
        try:
            times = np.unique(convert_dates(column.iloc[rows]).values)
        except DataError, TypeError:
            continue
        gaps = np.diff(times[~np.isnat(times)])
        if np.count_nonzero(gaps < np.timedelta64(6, "D")) > 3:
            raise DataError(
                t"Column {name!r} holds dates, so each day would be a group of its own. Remove it "
                t"from {Option('by')}, and pass {Option('date', name)} with "
                t"{Option('period', 'quarter')} (or 'month' or 'year')."
            )


def _check_year_start(year_start: object) -> int:
    if year_start is None:
        return 1
    text = str(year_start).casefold()
    month = int(text) if text.isdecimal() else MONTH_NUMBERS.get(text, 0)
    if not 1 <= month <= 12:
        raise ClinpredError(
            t"{Option('year_start', year_start)} must be a month, such as 4 or 'April'."
        )
    return month


def _check_resolution(dates: DateColumn, days: Array, name: str, unit: str, offset: int) -> None:
    """Raise DataError if there is no date, or if a label in ``dates`` spans several periods."""
    if not len(days):
        raise DataError(t"Column {name!r} has no dates. Check {Option('date')}.")
    count = dates.month_count
    # With a financial year, "2024 Q1" could start in January or in the year's first month.
    if count > _MONTH_COUNTS[unit] or (count > 1 and offset):
        raise DataError(
            t"Column {name!r} holds whole {'years' if count == 12 else 'quarters'}, which do not "
            t"fit into the periods of {Option('period', unit)} and {Option('year_start')}. Give "
            t"a column of dates, or pass this column in {Option('by')}."
        )


def _format_period(start: np.datetime64, unit: PeriodUnit, offset: int) -> str:
    if unit == "month":
        return _format_month(start)
    years, month = divmod(int(start.view(np.int64)) - offset, 12)
    year = f"{1970 + years}/{(1971 + years) % 100:02}" if offset else str(1970 + years)
    return year if unit == "year" else f"{year} Q{month // 3 + 1}"


def _format_month(month: np.datetime64) -> str:
    date = month.item()
    return f"{Month(date.month).name[:3].title()} {date.year}"


def _find_coverage(days: Array, month_count: int) -> tuple[np.datetime64, np.datetime64, int]:
    """Return the first and last day that the sorted ``days`` cover, and a tolerance in days.

    The tolerance is twice the longest usual run of days without a row, such as a weekend. Dates
    that are all the first, or all the last, of a month stand for whole months, quarters or years.
    """
    months = days.astype("datetime64[M]")
    is_month_start = (months == days).all()
    is_month_end = (months + _MONTH == days + _DAY).all()
    if not month_count and len(days) > 1 and (is_month_start or is_month_end):
        month_count = int(np.gcd.reduce([12, *np.diff(months).view(np.int64)]))
    if month_count:
        first = months[0] - _MONTH * (month_count - 1 if is_month_end else 0)
        stop = months[-1] + _MONTH * (1 if is_month_end else month_count)
        return first.astype("datetime64[D]"), stop.astype("datetime64[D]") - _DAY, 0
    gaps = np.diff(days).view(np.int64) - 1
    tolerance = 2 * int(np.quantile(gaps, 0.98, method="lower")) if len(gaps) else 0
    return days[0], days[-1], tolerance


def _build_windows(
    bounds: Array,
    labels: tuple[str, ...],
    window_size: int,
    first_day: np.datetime64,
    last_day: np.datetime64,
    tolerance: int,
) -> pd.DataFrame:
    starts, stops = bounds[:-window_size], bounds[window_size:]
    if window_size > 1:
        pairs = zip(starts, stops - _MONTH, strict=True)
        labels = tuple(f"{_format_month(start)} to {_format_month(end)}" for start, end in pairs)
    starts, ends = starts.astype("datetime64[D]"), stops.astype("datetime64[D]") - _DAY
    is_complete = (starts + tolerance * _DAY >= first_day) & (ends - tolerance * _DAY <= last_day)
    return pd.DataFrame(
        {"start": starts, "end": ends, "is_complete": is_complete}, pd.Index(labels, name="period")
    )


def _describe_periods(
    windows: pd.DataFrame,
    name: str,
    missing_count: int,
    first_day: np.datetime64,
    last_day: np.datetime64,
) -> tuple[str, ...]:
    notes = []
    if missing_count:
        subject = "1 row has" if missing_count == 1 else f"{missing_count:,} rows have"
        notes.append(f"{subject} no date in {name}, and therefore no period.")
    if incomplete := windows.index[~windows["is_complete"]].tolist():
        first, last = (f"{day.item().day} {_format_month(day)}" for day in (first_day, last_day))
        notes.append(
            f"{' and '.join(incomplete)} {'is' if len(incomplete) == 1 else 'are'} incomplete: "
            f"the data run from {first} to {last}."
        )
    return tuple(notes)
