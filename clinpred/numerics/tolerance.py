"""Comparisons, rounding and ties that ignore floating-point rounding error.

Tolerances are relative, so 1e-20 and 2e-20 are distinct, and only 0 equals 0. Every function
takes scalars or arrays, except those that find or merge ties. A comparison with NaN is False.
"""

import numpy as np

from clinpred.numerics.arrays import Array, BoolArray, FloatArray

TOLERANCE = 1e-12
"""The relative difference up to which two computed values are equal."""
TIME_TOLERANCE = 2.0**-26
"""The same for follow-up times, which are often differences of larger numbers. It is the square
root of the machine epsilon, as in ``aeqSurv`` of R's survival package."""
MAX_MARGIN = 1e-3
"""The largest absolute margin of a comparison, so that distinct integers are never equal."""

type Numeric = Array | float


def compute_margin(limit: Numeric, tolerance: float = TOLERANCE) -> FloatArray:
    """Return the absolute difference up to which a value equals ``limit``."""
    return np.minimum(tolerance * np.abs(limit), MAX_MARGIN)


def add_margin(limit: Numeric, tolerance: float = TOLERANCE) -> FloatArray:
    """Return the largest value that equals ``limit``, for use with ``searchsorted``."""
    return limit + compute_margin(limit, tolerance)


def subtract_margin(limit: Numeric, tolerance: float = TOLERANCE) -> FloatArray:
    """Return the smallest value that equals ``limit``, for use with ``searchsorted``."""
    return limit - compute_margin(limit, tolerance)


def is_at_least(values: Numeric, limit: Numeric, tolerance: float = TOLERANCE) -> BoolArray:
    """Return ``values >= limit``, ignoring rounding error."""
    return values >= subtract_margin(limit, tolerance)


def is_at_most(values: Numeric, limit: Numeric, tolerance: float = TOLERANCE) -> BoolArray:
    """Return ``values <= limit``, ignoring rounding error."""
    return values <= add_margin(limit, tolerance)


def is_above(values: Numeric, limit: Numeric, tolerance: float = TOLERANCE) -> BoolArray:
    """Return ``values > limit``, ignoring rounding error."""
    return values > add_margin(limit, tolerance)


def is_below(values: Numeric, limit: Numeric, tolerance: float = TOLERANCE) -> BoolArray:
    """Return ``values < limit``, ignoring rounding error."""
    return values < subtract_margin(limit, tolerance)


def is_close(values: Numeric, target: Numeric, tolerance: float = TOLERANCE) -> BoolArray:
    """Return ``values == target``, ignoring rounding error."""
    return is_at_least(values, target, tolerance) & is_at_most(values, target, tolerance)


def snap_to(values: Numeric, target: Numeric, tolerance: float = TOLERANCE) -> FloatArray:
    """Return ``values``, with ``target`` in place of those that are close to it."""
    return np.where(is_close(values, target, tolerance), target, values)


def snap_to_integers(values: Numeric) -> FloatArray:
    """Return ``values``, with 3.0 in place of 3.0000000000000004."""
    return snap_to(values, np.rint(values))


def round_up(values: Numeric) -> FloatArray:
    """Return the ceiling, ignoring rounding error."""
    return np.ceil(snap_to_integers(values))


def round_down(values: Numeric) -> FloatArray:
    """Return the floor, ignoring rounding error. ``round_down(x + 0.5)`` rounds halves up."""
    return np.floor(snap_to_integers(values))


def find_distinct(values: FloatArray) -> FloatArray:
    """Return the sorted distinct values, with one value for each run of close values."""
    distinct = np.unique(values)
    return np.delete(distinct, np.flatnonzero(is_at_most(distinct[1:], distinct[:-1])) + 1)


def merge_near_ties(values: FloatArray) -> FloatArray:
    """Return a vector in which each run of close values is replaced by its lower median."""
    ordered = np.sort(values)
    return _merge_runs(values, ordered, is_at_most(ordered[1:], ordered[:-1]))


def merge_tied_times(times: FloatArray) -> FloatArray:
    """Return finite follow-up times with near ties merged, as survival's ``aeqSurv`` does.

    The margin is ``TIME_TOLERANCE`` times the mean distinct time, or times 1 if that is larger.
    Unlike in R, that scale is at most 100 times the median distinct time, so neither one
    outlier nor a very large unit merges all times. A time within the margin of 0 becomes 0.
    """
    if (times == np.rint(times)).all():
        return times
    ordered = np.sort(times)
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    scale = min(max(np.abs(distinct).mean(), 1), 100 * abs(distinct[len(distinct) // 2]))
    margin = TIME_TOLERANCE * scale
    merged = _merge_runs(times, ordered, np.diff(ordered) <= margin)
    return merged if distinct[0] > margin else np.where(np.abs(merged) <= margin, 0, merged)


def _merge_runs(values: FloatArray, ordered: FloatArray, is_tied: BoolArray) -> FloatArray:
    """Merge runs of the sorted values, where ``is_tied`` joins ``ordered[1:]`` to the one before.

    A run takes its lower median, so one nearby value cannot move many equal ones off a horizon.
    """
    if not (is_tied & (ordered[1:] != ordered[:-1])).any():
        return values
    first, last = np.flatnonzero(np.diff(is_tied, prepend=False, append=False)).reshape(-1, 2).T
    is_member = np.append(is_tied, False) | np.append(False, is_tied)
    # A table of the members' low bits rules out most rows far more quickly than a search.
    has_member = np.zeros(1 << 16, bool)
    has_member[ordered[is_member].view(np.uint64).astype(np.uint16)] = True
    rows = np.flatnonzero(has_member[values.view(np.uint64).astype(np.uint16)])
    run = np.maximum(ordered[first].searchsorted(values[rows], "right") - 1, 0)
    is_in_run = (ordered[first][run] <= values[rows]) & (values[rows] <= ordered[last][run])
    merged = values.copy()
    merged[rows[is_in_run]] = ordered[(first + last) // 2][run[is_in_run]]
    return merged
