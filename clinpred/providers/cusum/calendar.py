"""CUSUM charts on a calendar axis, coarse enough that no step shows one case.

The exact path gives each case's outcome and risk, from the sign and size of its step. These charts
keep only the peak of each block of cases, rounded down to a multiple of the largest step that one
event can cause. The rule is ours.
"""

import numpy as np
import pandas as pd

from clinpred.errors import DataError
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.tolerance import round_down
from clinpred.suppression.rules import SuppressionRule
from clinpred.tables.date_columns import convert_dates

MIN_CASES = 10
"""The minimum number of cases in a block, and in a chart."""
MAX_PERIODS = 60
_FREQUENCIES = {"W": (92, "%d %b %Y"), "M": (1800, "%b %Y"), "Q": (5400, "%Y Q%q")}
"""For each calendar period, the longest span in days for which it is used, and its label."""


def assign_periods(order: pd.Series, ranks: IntArray) -> tuple[IntArray, list[str]]:
    """Return each case's period, and the labels of all periods from the first to the last.

    ``ranks`` are the chronological ranks of the values in ``order``.
    """
    _, first_rows, codes = np.unique(ranks, return_index=True, return_inverse=True)
    values = order.iloc[first_rows]
    if values.dtype.kind in "iuf" and len(values) > MAX_PERIODS:
        periods, labels = _bin_numbers(values.to_numpy(float))
    elif (dates := _convert_to_dates(values)) is not None:
        periods, labels = _bin_dates(dates)
    else:
        stride = -(-len(values) // MAX_PERIODS)
        periods, labels = np.arange(len(values)) // stride, list(map(str, values.iloc[::stride]))
    return periods[codes], labels


def _convert_to_dates(values: pd.Series) -> pd.DatetimeIndex | None:
    """Return ascending ``values`` as dates, or None if they are numbers or labels of periods."""
    if values.dtype.kind in "iuf":
        return None
    try:
        column = convert_dates(values)
    except DataError:
        return None
    dates = pd.DatetimeIndex(column.values)
    return dates if dates.is_monotonic_increasing and not column.month_count else None


def _bin_dates(dates: pd.DatetimeIndex) -> tuple[IntArray, list[str]]:
    span = (dates[-1] - dates[0]).days
    options = ((name, label) for name, (limit, label) in _FREQUENCIES.items() if span <= limit)
    frequency, label = next(options, ("Y", "%Y"))
    periods = dates.to_period(frequency)
    calendar = pd.period_range(periods[0], periods[-1])
    labels = (calendar.start_time if frequency == "W" else calendar).strftime(label)
    return calendar.get_indexer(periods), labels.tolist()


def _bin_numbers(values: FloatArray) -> tuple[IntArray, list[str]]:
    min_width = (values[-1] - values[0]) / (MAX_PERIODS - 1)
    widths = 10 ** np.floor(np.log10(min_width)) * np.array([1, 2, 5, 10])
    width = widths[widths >= min_width][0]
    bins = round_down(values / width).astype(int)
    return bins - bins[0], [f"{index * width:.12g}" for index in range(bins[0], bins[-1] + 1)]


def summarise_blocks(
    cases: pd.DataFrame,
    periods: IntArray,
    ratio: float,
    rule: SuppressionRule | None,
    is_binary: bool,
) -> pd.DataFrame:
    """Return the blocks of one chart, whose ``cases`` lie in ascending ``periods``.

    A block runs from the period ``start`` to ``end``. Its ``estimate`` is its rounded peak, or
    infinity if it reached the threshold.
    """
    ends = _find_block_ends(cases["observed"].to_numpy(), periods, rule, is_binary)
    starts, threshold = np.append(0, ends + 1)[:-1], cases["upper"].iloc[0]
    peaks = np.maximum.reduceat(cases["estimate"].to_numpy(), starts)
    signal_counts = np.add.reduceat(cases["signal"].to_numpy(int), starts)
    # A rounded count must not follow from a block that is a single batch of tied cases.
    resolution = abs(np.log(ratio)) * (2 if rule and rule.step else 1)
    is_above = (signal_counts > 0) | (peaks >= threshold)
    estimates = np.where(is_above, np.inf, np.floor(peaks / resolution) * resolution)
    bounds = {"start": periods[starts], "end": periods[ends]}
    return pd.DataFrame(bounds | {"estimate": estimates, "signals": signal_counts})


def _find_block_ends(
    y: FloatArray, periods: IntArray, rule: SuppressionRule | None, is_binary: bool
) -> IntArray:
    """Return the index of each block's last case.

    A block holds whole periods and ``MIN_CASES`` cases, and under ``rule`` no small count.
    """
    period_ends = np.flatnonzero(np.diff(periods, append=periods[-1] + 1))
    n, events = period_ends + 1, np.cumsum(y)[period_ends]
    totals = np.column_stack([n, events, n - events if is_binary else n])
    min_count = 0
    if rule:
        step = rule.step or 1
        min_count = (rule.max_small_count // step + 1) * step
    minimums = np.array([MIN_CASES, min_count, min_count])
    has_enough_left = (totals[-1] - totals >= minimums).all(1)
    ends, previous = [], np.zeros(3)
    for end, total, is_allowed in zip(period_ends, totals, has_enough_left, strict=True):
        if is_allowed and (total - previous >= minimums).all():
            ends.append(end)
            previous = total
    return np.array([*ends, period_ends[-1]])
