"""New data outside the development range: counting such rows, and rejecting recoded columns."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
import pandas as pd

from clinpred.errors import DataError
from clinpred.formula.expression import COMPARISON_TOLERANCE
from clinpred.formula.variable import Variable
from clinpred.frames.columns import (
    MAX_MAGNITUDE,
    Extremes,
    compute_extremes,
    read_column,
    to_numbers,
)
from clinpred.messages import Option
from clinpred.numerics.arrays import Array, BoolArray, FloatArray
from clinpred.numerics.tolerance import is_above, is_below

UNIT_FACTOR = 2
"""A value within this factor of the development range is never taken for another unit."""
MEDIAN_FACTOR = 5
"""A positive value suggests a larger unit only if it is this many times below the median."""
EXTREME_WIDTHS = 3
"""One value is enough for a rejection if it lies this many widths beyond the range."""


def find_outside(values: FloatArray, low: float, high: float) -> BoolArray:
    """Return True where ``values`` lie outside ``[low, high]`` by more than rounding error."""
    outside = is_below(values, low, COMPARISON_TOLERANCE)
    outside |= is_above(values, high, COMPARISON_TOLERANCE)
    return outside


def is_outside(extremes: Extremes, low: float, high: float) -> bool:
    """Return True if a column with these ``extremes`` has a value outside ``[low, high]``."""
    return extremes[0] <= extremes[1] and bool(find_outside(np.array(extremes), low, high).any())


def select_outside(outside: Mapping[str, BoolArray], rows: Array | slice) -> dict[str, BoolArray]:
    """Return the masks of ``outside`` for ``rows``, without those that mark no row."""
    return {name: selected for name, mask in outside.items() if (selected := mask[rows]).any()}


def count_extrapolated(outside: Mapping[str, BoolArray]) -> int:
    """Return the number of rows that any column's mask marks."""
    return int(np.count_nonzero(reduce(np.logical_or, outside.values(), np.False_)))


def describe_extrapolation(
    outside: Mapping[str, BoolArray], row_count: int, copies: int = 1
) -> tuple[str, ...]:
    """Return a sentence that counts the extrapolated rows, or no sentence if there are none.

    The masks in ``outside`` hold ``copies`` of each of ``row_count`` rows.
    """
    if not (total := count_extrapolated(outside) // copies):
        return ()
    counts = {name: np.count_nonzero(mask) // copies for name, mask in outside.items()}
    causes = ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count)
    return (
        f"{total:,} of {row_count:,} rows {'is' if total == 1 else 'are'} extrapolated beyond the "
        f"development range ({causes}).",
    )


def check_column(variable: Variable, frame: pd.DataFrame) -> None:
    """Apply ``check_values`` to a column. ``Design.read_inputs`` reports invalid columns."""
    try:
        values = to_numbers(read_column(frame, variable.name), variable.name)
    except DataError:
        return
    extremes = compute_extremes(values)
    if max(map(abs, extremes)) <= MAX_MAGNITUDE:
        check_values(variable, values, extremes)


def check_values(variable: Variable, values: FloatArray, extremes: Extremes) -> None:
    """Raise ``DataError`` if ``values`` appear to have another coding or unit than ``variable``.

    The rule is clinpred's own. docs/formulas.md states it, with its measured error rates.
    """
    low, high = variable.low, variable.high
    assert low is not None and high is not None
    if not is_outside(extremes, low, high):
        return
    is_binary = (low, high) == (0, 1) or ((low, high) == (1, 2) and _is_zero_one(values))
    median = variable.quartiles[1] if variable.quartiles else None
    if is_binary or _suggests_other_unit(values, extremes, low, median, high):
        outside_count = np.count_nonzero(find_outside(values, low, high))
        raise DataError(
            t"Column {variable.name!r} ranges from {extremes[0]:g} to {extremes[1]:g} in these "
            t"data, but from {low:g} to {high:g} in the development data; {outside_count:,} of "
            t"{len(values):,} rows are outside. Check its "
            t"{'coding' if is_binary else 'unit, and any code for missing values'}. If the values "
            t"are correct, pass {Option('allow_extrapolation', True)}."
        )


def _is_zero_one(values: FloatArray) -> bool:
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def _suggests_other_unit(
    values: FloatArray, extremes: Extremes, low: float, median: float | None, high: float
) -> bool:
    """Return True if most ``values`` are far outside ``[low, high]``, or one is extreme."""
    width = high - low
    lower, upper = _compute_limits(low, high, width, width)
    centre = (low + high) / 2 if median is None else median
    small_limit = max(min(low / UNIT_FACTOR, centre / MEDIAN_FACTOR), 0)
    if not is_outside(extremes, max(small_limit, lower) if small_limit else lower, upper):
        return False
    is_far = find_outside(values, lower, upper) | ((values > 0) & (values < small_limit))
    if 2 * np.count_nonzero(is_far) > np.count_nonzero(~np.isnan(values)):
        return True
    if median is None:
        return False
    below, above = median - low, high - median
    lower_margin = EXTREME_WIDTHS * width * max(below / above, 1) if above else MAX_MAGNITUDE
    upper_margin = EXTREME_WIDTHS * width * max(above / below, 1) if below else MAX_MAGNITUDE
    return is_outside(extremes, *_compute_limits(low, high, lower_margin, upper_margin))


def _compute_limits(
    low: float, high: float, lower_margin: float, upper_margin: float
) -> tuple[float, float]:
    """Return the range widened by the margins, and by at least ``UNIT_FACTOR``."""
    return (
        min(low - lower_margin, low / UNIT_FACTOR, low * UNIT_FACTOR),
        max(high + upper_margin, high / UNIT_FACTOR, high * UNIT_FACTOR),
    )
