"""Roots of many increasing functions at once."""

from collections.abc import Callable

import numpy as np

from clinpred.numerics.arrays import BoolArray, FloatArray, divide_or_nan


def find_increasing_root(
    function: Callable[[FloatArray], FloatArray],
    start: FloatArray,
    step: FloatArray,
    is_selected: BoolArray | bool = True,
    tolerance: float = 1e-10,
) -> FloatArray:
    """Return the root of each element of ``function``, by secant steps inside a bracket.

    No bracket need be known: ``step`` estimates the inverse slope, and steps grow until the
    sign changes. Elements that are not ``is_selected`` stay at ``start``.
    """
    x, value = start, function(start)
    lower, upper = np.full(len(x), -1e100), np.full(len(x), 1e100)
    displacement, max_step = -value * step, np.minimum(3 * step, 3 + np.abs(x))
    for iteration in range(200):
        lower, upper = np.where(value < 0, x, lower), np.where(value > 0, x, upper)
        active = (
            is_selected & (np.abs(value) > tolerance) & (upper - lower > 1e-14 * (1 + np.abs(x)))
        )
        if not np.count_nonzero(active):
            break
        displacement = np.where(
            displacement * value < 0,
            np.minimum(np.maximum(displacement, -max_step), max_step),
            -np.sign(value) * max_step,
        )
        new_x = np.where(active, x + displacement, x)
        needs_bisection = (
            (new_x <= lower) | (new_x >= upper) | (iteration >= 12 and iteration % 2 == 1)
        ) & active
        if np.count_nonzero(needs_bisection):
            new_x = np.where(needs_bisection & (upper - lower <= 1e99), (lower + upper) / 2, new_x)
        new_value = function(new_x)
        displacement = -new_value * divide_or_nan(new_x - x, new_value - value)
        x, value, max_step = new_x, new_value, 2 * max_step
    return x
