"""Selection of some groups from the counts and tests of many."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from clinpred.numerics.arrays import IntArray


def select_groups(value: Any, groups: IntArray) -> Any:
    """Return ``value``, an array by group or a record of such values, for ``groups`` only.

    A class whose arrays are not by group defines a method of this name.
    """
    if isinstance(value, np.ndarray):
        return value[groups]
    if hasattr(value, "select_groups"):
        return value.select_groups(groups)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(select_groups(item, groups) for item in value))
    if not is_dataclass(value) or isinstance(value, type):
        return value
    names = [field.name for field in fields(value) if field.init]
    return replace(value, **{name: select_groups(getattr(value, name), groups) for name in names})


def expand_ranges(starts: IntArray, sizes: IntArray) -> IntArray:
    """Return the concatenation of ``range(start, start + size)`` over ``starts`` and ``sizes``."""
    return np.arange(sizes.sum()) + (starts - np.cumsum(sizes) + sizes).repeat(sizes)
