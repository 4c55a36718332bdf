"""Chronological order of period labels such as "Dec-24", "Q1 2024/25" and dates as text."""

import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

import numpy as np
import pandas as pd

from clinpred.errors import DataError, format_values
from clinpred.frames.columns import CategoricalArray, as_level, as_number, get_series, holds_dates
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.tables.dates import MONTH_NUMBERS, expand_year, parse_date_candidates
from clinpred.tables.periods import reject_raw_dates

type SortKey = tuple[float, ...]

_IGNORED_WORDS = {"fy", "cy", "sfy", "ffy", "year", "to", "of", "ending", "ended"}
_YEAR = r"(?:19|20)\d\d(?!\d)"
_QUARTER = (
    r"(?<!\d)([1-4])(?:q(?=\d\d|\W|$)|(?:st|nd|rd|th) (?:quarter|qtr))"
    r"|(?:quarter|qtr|q)\W?0?([1-4])(?!\d)"
)
_NUMBERED_PERIOD = r"(?<![a-z])(?:half|h|month|m|period|p|week|wk|w)\W?(\d\d?)(?!\d)"
_PERIOD_COLUMN = re.compile(
    r"(?<![a-z])(period|quarter|qtr|month|week|year|date|time|phase|season|wave|era)s?(?![a-z])"
)
_DURATION_COLUMN = re.compile(
    r"(?<![a-z])(age|aged|gestation|stay|wait|waiting|day|experience|since|to)(?![a-z])"
)
_SAMPLE_SIZE = 20
_ROW_SAMPLE_SIZE = 5000
_MAX_TWO_DIGIT_YEAR_SPAN = 15


def is_period_column(column_name: str) -> bool:
    """Return True if ``column_name`` contains a word such as "period" or "quarter"."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column_name).casefold()
    return _PERIOD_COLUMN.search(name) is not None and _DURATION_COLUMN.search(name) is None


def find_period_column(frame: pd.DataFrame, by: Sequence[str]) -> str | None:
    """Return the last column of ``by`` that holds periods, judged by its labels or its name.

    Raises DataError if a column holds the dates of single days.
    """
    reject_raw_dates(frame, by)
    for name in reversed(by):
        column = get_series(frame, name)
        if holds_dates(column) or isinstance(column.dtype, pd.PeriodDtype):
            return name
        values = column.iloc[:: len(column) // _ROW_SAMPLE_SIZE + 1].dropna().unique()
        texts = [str(as_level(value)) for value in values[:_SAMPLE_SIZE]]
        if is_period_column(name) or 2 * _count_calendar_labels(texts) > len(texts):
            return name
    return None


def sort_levels(
    labels: CategoricalArray, is_period: bool, provider_codes: IntArray
) -> CategoricalArray:
    """Return ``labels`` with its levels in calendar order, where they have one.

    Other levels keep their order, unless ``is_period``: then they are sorted by their number
    ("Week 2", "Week 10"), or else as in the file. Levels outside the calendar go last.
    """
    sample = [str(level) for level in labels.levels[:: len(labels.levels) // _SAMPLE_SIZE + 1]]
    if not is_period and 2 * _count_calendar_labels(sample) <= len(sample):
        return labels
    texts = [str(level) for level in labels.levels]
    ranks = _rank_by_calendar(texts, labels.codes)
    if ranks is None or 2 * np.isnan(ranks).sum() > len(texts):
        # Categories in alphabetical order are a default, and say nothing about time.
        is_alphabetical = texts == sorted(texts) and as_number(texts[0]) is None
        if not is_period or (labels.is_declared and not is_alphabetical):
            return labels
        ranks = _rank_by_number(texts)
    if ranks is None:
        ranks = _rank_in_file_order(labels, provider_codes)[0].astype(np.float64)
    return labels.recode(tuple(labels.levels[code] for code in np.argsort(ranks, kind="stable")))


def rank_periods(
    labels: CategoricalArray, column_name: str, provider_codes: IntArray
) -> tuple[IntArray, bool]:
    """Return each level's chronological rank, and whether it is only the order in the file.

    Raises DataError if the labels are ambiguous dates, or if the file gives no consistent order.
    """
    numbers = [as_number(level) for level in labels.levels]
    if None not in numbers:
        return np.unique(np.array(numbers, float), return_inverse=True)[1], False
    texts = [str(level) for level in labels.levels]
    times = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
    if not times.hasnans:
        return pd.factorize(times, sort=True)[0], False
    ranks = _rank_by_calendar(texts, labels.codes)
    if ranks is not None and np.isnan(ranks).all():
        ranks = _rank_by_number(texts)
        if ranks is None and numbers.count(None) == len(numbers):
            file_ranks, is_consistent = _rank_in_file_order(labels, provider_codes)
            if is_consistent:
                return file_ranks, True
    if ranks is None or np.isnan(ranks).any():
        unparsed = texts if ranks is None else np.array(texts)[np.isnan(ranks)].tolist()
        raise DataError(
            f"Column {column_name!r} holds text such as {format_values(unparsed[:3])}, whose "
            "order in time is unclear. Convert it with pandas.to_datetime, giving the format, or "
            "to an ordered categorical."
        )
    return ranks.astype(np.intp), False


def find_overlapping_periods(labels: Sequence[object]) -> list[tuple[int, int]]:
    """Return the index pairs of labels that overlap, as 2008-2010 does 2010 and 2009-2011."""
    ranges = sorted(
        (bounds, i) for i, label in enumerate(labels) if (bounds := _parse_range(label))
    )
    return [
        (index, next_index)
        for (bounds, index), (next_bounds, next_index) in combinations(ranges, 2)
        if next_bounds[0] <= bounds[1] and next_bounds != bounds
    ]


def _parse_range(label: object) -> tuple[int, int] | None:
    """Return the first and last month of a year or a range, counted from year 0."""
    text = str(label).casefold().strip()
    if re.fullmatch(_YEAR, text):
        return 12 * int(text), 12 * int(text) + 11
    if match := re.fullmatch(rf"({_YEAR}) ?(?:[-\u2013]|to) ?({_YEAR})", text):
        start, end = int(match[1]), int(match[2])
        # Consecutive financial years, 2008-2009 and 2009-2010, do not overlap.
        return (12 * start, 12 * end + 11) if end - start > 1 else None
    months = re.findall(r"([a-z]{3,9})[-. ]*(\d{4}|\d\d)(?!\d)", text)
    if len(months) != 2 or any(month not in MONTH_NUMBERS for month, _ in months):
        return None
    first, last = (12 * expand_year(year) + MONTH_NUMBERS[month] - 1 for month, year in months)
    return first, last


def _count_calendar_labels(texts: list[str]) -> int:
    date_count = max(dates.notna().sum() for dates in parse_date_candidates(texts))
    return int(max(date_count, sum(_parse_period(text) is not None for text in texts)))


def _rank_by_calendar(texts: list[str], codes: IntArray) -> FloatArray | None:
    """Return dense ranks, NaN for a label that is not a period, or None for ambiguous dates."""
    candidates = parse_date_candidates([text.strip() for text in texts])
    if all("/" in text for text in texts):
        candidates = candidates[:2]  # "31/01/25" does not start with a two-digit year.
    date_count = max(dates.notna().sum() for dates in candidates)
    if 2 * date_count >= len(texts):
        rankings = [
            pd.Series(dates).rank(method="dense").to_numpy() - 1
            for dates in candidates
            if dates.notna().sum() == date_count
        ]
        if all(np.array_equal(ranks, rankings[0], equal_nan=True) for ranks in rankings):
            return rankings[0]
        return None
    keys = [_parse_period(text) for text in texts]
    periods = [key for key in keys if key is not None]
    if any(len(key) > 1 for key in periods):
        keys = [key if key and len(key) > 1 else None for key in keys]
        years = [key[0] for key in keys if key]
        # "01-Jan" to "31-Jan" are days of a month, not years.
        has_full_year = any(re.search(_YEAR, text) for text in texts)
        if not has_full_year and max(years) - min(years) > _MAX_TWO_DIGIT_YEAR_SPAN:
            keys = [key[::-1] if key else None for key in keys]
    elif periods:
        in_file_order = [key[0] for code in pd.unique(codes[codes >= 0]) if (key := keys[code])]
        start = _find_cycle_start(list(dict.fromkeys(in_file_order)))
        keys = [((key[0] - start) % 12,) if key else None for key in keys]
    return _rank_keys(keys)


def _parse_period(text: str) -> SortKey | None:
    """Return (year, position in the year), or (month,) for a label without a year, or None."""
    text = text.casefold().strip()
    if match := re.fullmatch(rf"(\d\d?)[-/. ]({_YEAR})", text):
        return int(match[2]), int(match[1])
    if match := re.fullmatch(rf"(?:[a-z]?[fc]y ?)?({_YEAR})(?: ?[-/.\u2013] ?(\d{{1,4}}))?", text):
        return int(match[1]), int(match[2] or 0)
    quarter = re.search(_QUARTER, text)
    match = quarter or re.search(_NUMBERED_PERIOD, text)
    remainder = f"{text[: match.start()]} {text[match.end() :]}" if match else text
    words, numbers = re.findall(r"[^\W\d_]+", remainder), re.findall(r"\d+", remainder)
    months = [MONTH_NUMBERS[word] for word in words if word in MONTH_NUMBERS]
    if set(words) - MONTH_NUMBERS.keys() - _IGNORED_WORDS or {len(n) for n in numbers} - {1, 2, 4}:
        return None
    if quarter:
        month = 3 * int(quarter[1] or quarter[2])
        return (expand_year(numbers[0]), month) if numbers else (month,)
    if match:
        return (expand_year(numbers[0]), int(match[1])) if numbers else None
    if not months or len(numbers) > len(months):
        return None
    # A range such as "Nov-Jan 2025" is ordered by its end.
    return (expand_year(numbers[-1]), months[-1]) if numbers else (months[-1],)


def _find_cycle_start(months: Sequence[float]) -> float:
    """Return the first of ``months``, which have no year and are given in file order.

    A file that runs April to March starts in April. November, December and January start in
    November in any row order. Anything else starts in January.
    """
    calendar = sorted(months)
    intervals = {month: (month - calendar[i - 1]) % 12 for i, month in enumerate(calendar)}
    offset, max_interval = calendar.index(months[0]), max(intervals.values())
    is_rotation = list(months) == calendar[offset:] + calendar[:offset]
    if is_rotation and (offset == 0 or intervals[months[0]] == max_interval):
        return months[0]
    is_contiguous = len(months) > 2 and len(set(sorted(intervals.values())[:-1])) == 1
    return max(intervals, key=intervals.__getitem__) if is_contiguous else calendar[0]


def _rank_by_number(texts: list[str]) -> FloatArray | None:
    """Rank labels that differ only in their numbers, or return None if they differ otherwise."""
    if len({re.sub(r"\d+", "0", text) for text in texts}) > 1:
        return None
    keys = [tuple(map(float, re.findall(r"\d+", text))) for text in texts]
    # With several varying numbers, as in "12/24", the most significant one is unknown.
    varying_count = sum(len(set(values)) > 1 for values in zip(*keys, strict=True))
    is_range = all(len(key) == 2 and key[1] == key[0] + 1 for key in keys)
    return _rank_keys(keys) if varying_count == 1 or is_range else None


def _rank_keys(keys: Sequence[SortKey | None]) -> FloatArray:
    ranks = {key: rank for rank, key in enumerate(sorted({key for key in keys if key}))}
    return np.array([ranks[key] if key else np.nan for key in keys])


def _rank_in_file_order(
    labels: CategoricalArray, provider_codes: IntArray
) -> tuple[IntArray, bool]:
    """Return each level's rank in the file, and whether all providers' rows follow that order.

    The providers' sequences are merged, so a period that the first provider lacks is not put
    last. If they conflict, levels are ranked by their first row.
    """
    is_labelled = labels.codes >= 0
    codes, providers = labels.codes[is_labelled], provider_codes[is_labelled]
    level_count, codes_in_file_order = len(labels.levels), pd.unique(codes)
    first_ranks = np.argsort(codes_in_file_order)
    by_provider = np.argsort(providers, kind="stable")
    ranks, providers = first_ranks[codes[by_provider]], providers[by_provider]
    is_step = (providers[1:] == providers[:-1]) & (ranks[1:] != ranks[:-1])
    previous, following = ranks[:-1][is_step], ranks[1:][is_step]
    if (previous < following).all():
        return first_ranks, True
    sorter = TopologicalSorter[int](dict.fromkeys(range(level_count), ()))
    for edge in pd.unique(previous * level_count + following).tolist():
        sorter.add(edge % level_count, edge // level_count)
    try:
        return np.argsort(list(sorter.static_order()))[first_ranks], True
    except CycleError:
        return first_ranks, False
