"""Operations on the index of a review's table, in which each entry is a *cell*."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from clinpred.frames.columns import CategoricalArray
from clinpred.numerics.arrays import IntArray
from clinpred.tables.periods import Periods

MISSING_LABEL = "(missing)"


def group_cells(index: pd.Index, names: Sequence[str]) -> tuple[pd.Index, IntArray]:
    """Return the combinations of the levels ``names``, and each cell's position among them."""
    if not names:
        return pd.Index(["All"], name="provider"), np.zeros(len(index), np.intp)
    index = _to_multi_index(index)
    positions = [index.names.index(name) for name in names]
    return _combine_levels(
        [index.levels[i] for i in positions], [index.codes[i] for i in positions], names
    )


def drop_levels(index: pd.Index, names: Sequence[str]) -> pd.Index:
    """Return ``index``, in which the levels ``names`` are constant, without those levels."""
    if len(names) < index.nlevels:
        return index.droplevel(list(names))
    return group_cells(index, ())[0][: len(index)]


def split_cells(
    index: pd.Index, codes: IntArray, labels: CategoricalArray, name: str
) -> tuple[pd.Index, IntArray]:
    """Return ``index`` with a last level of the rows' ``labels``, and each row's cell or -1."""
    index, is_assigned = _to_multi_index(index), codes >= 0
    level = pd.Index([*labels.levels, MISSING_LABEL] if labels.codes.min() < 0 else labels.levels)
    keys = codes * len(level) + labels.codes % len(level)
    pair_codes, pairs = pd.factorize(keys[is_assigned], sort=True)
    parents, parts = np.divmod(pairs, len(level))
    level_codes = [*(level_codes[parents] for level_codes in index.codes), parts]
    codes = np.full(len(codes), -1)
    codes[is_assigned] = pair_codes
    return pd.MultiIndex([*index.levels, level], level_codes, names=[*index.names, name]), codes


def assign_windows(
    index: pd.Index, period_name: str, calendar: Periods
) -> tuple[pd.Index, IntArray, IntArray]:
    """Return the cells of rolling windows, and pairs of a cell of ``index`` and a window of it."""
    index = _to_multi_index(index)
    periods = pd.Index(calendar.labels).get_indexer(index.get_level_values(period_name))
    windows = periods[:, None] - np.arange(calendar.window_size)
    cells, offsets = np.nonzero((windows >= 0) & (windows < len(calendar.windows)))
    levels, codes = list(index.levels), [level_codes[cells] for level_codes in index.codes]
    position = index.names.index(period_name)
    levels[position], codes[position] = calendar.windows.index, windows[cells, offsets]
    window_index, window_cells = _combine_levels(levels, codes, index.names)
    return window_index, cells, window_cells


def _to_multi_index(index: pd.Index) -> pd.MultiIndex:
    if isinstance(index, pd.MultiIndex):
        return index
    return pd.MultiIndex([index], [np.arange(len(index))], names=[index.name])


def _combine_levels(
    levels: Sequence[pd.Index], codes: Sequence[IntArray], names: Sequence[str]
) -> tuple[pd.Index, IntArray]:
    """Return the sorted distinct combinations of ``codes``, and the position of each entry."""
    positions = np.zeros(len(codes[0]), np.intp)
    for level, level_codes in zip(levels, codes, strict=True):
        keys = positions * len(level) + level_codes
        _, first, positions = np.unique(keys, return_index=True, return_inverse=True)
    index = pd.MultiIndex(levels, [level_codes[first] for level_codes in codes], names=names)
    return index if len(names) > 1 else index.get_level_values(0), positions
