"""The providers of a table, and the provider of each row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, DataError
from clinpred.frames.columns import (
    CategoricalArray,
    Level,
    get_series,
    read_column,
    read_groups,
    to_categorical,
)
from clinpred.frames.rows import to_row_indexer
from clinpred.messages import Option
from clinpred.numerics.arrays import Array, BoolArray, IntArray
from clinpred.tables.period_labels import is_period_column, sort_levels

type GroupColumns = str | Sequence[str] | None

BLANK_LABEL = "(blank)"
MAX_PROVIDERS, MAX_CELLS = 200_000, 1_000_000
"""The limits on the values of one grouping column, and on the combinations of all."""


def check_column_names(by: GroupColumns, option: str = "by") -> tuple[str, ...]:
    """Return the value ``by`` of the keyword argument ``option`` as a tuple of column names."""
    names = tuple(by) if isinstance(by, list | tuple) else () if by is None else (by,)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ClinpredError(
            t"{Option(option)} must be a column's name, or a list of different names."
        )
    return names


@dataclass(frozen=True, eq=False)
class ProviderIndex:
    """All providers in the data, including those whose rows were all excluded.

    Attributes
    ----------
    index
        The providers' labels.
    is_present, excluded_counts : shape (providers,)
        Whether the provider has a row in use, and its number of excluded rows.
    codes : shape (rows in use,)
        The index of each row's provider among those that are present.
    is_suppressed_at_source : shape (providers,), or False
        Whether the provider has no result because the publisher suppressed its counts.
    """

    index: pd.Index
    is_present: BoolArray
    codes: IntArray
    excluded_counts: IntArray
    is_suppressed_at_source: BoolArray | bool = False

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        names: Sequence[str],
        rows: IntArray,
        is_omitted: BoolArray | None = None,
    ) -> ProviderIndex:
        """Build from the columns ``names``. ``rows`` indexes the rows in use."""
        groups = {name: read_groups(frame, name) for name in names}
        return cls.from_codes(*encode_groups(frame, groups), rows, is_omitted)

    @classmethod
    def from_codes(
        cls, index: pd.Index, codes: IntArray, rows: IntArray, is_omitted: BoolArray | None
    ) -> ProviderIndex:
        """Build from each row's position in ``index``, or -1.

        Rows marked in ``is_omitted``, such as totals, belong to no provider.
        """
        if is_omitted is not None and is_omitted.any():
            codes = np.where(is_omitted, -1, codes)
            is_listed = np.bincount(codes + 1, minlength=len(index) + 1)[1:] > 0
            index, codes = index[is_listed], np.append(np.cumsum(is_listed) - 1, -1)[codes]
            index = index.remove_unused_levels() if isinstance(index, pd.MultiIndex) else index
        provider_count = max(index.levshape) if isinstance(index, pd.MultiIndex) else len(index)
        if provider_count > MAX_PROVIDERS:
            raise DataError(
                t"The data hold {provider_count:,} providers, and the limit is {MAX_PROVIDERS:,}. "
                t"Check that {Option('by')} names a provider and not a patient."
            )
        if len(index) > MAX_CELLS:
            raise DataError(
                t"The data hold {len(index):,} combinations of {list(index.names)}, and the limit "
                t"is {MAX_CELLS:,}. Use a longer {Option('period')}, or fewer rows with "
                t"{Option('where')}."
            )
        row_counts = used_counts = np.bincount(codes + 1, minlength=len(index) + 1)[1:]
        if not isinstance(to_row_indexer(rows, len(codes)), slice):
            is_used = np.zeros(len(codes), bool)
            is_used[rows] = True
            used_counts = np.bincount(codes[is_used], minlength=len(index))
            codes = (np.cumsum(used_counts > 0) - 1)[codes[rows]]
        return cls(index, used_counts > 0, codes, row_counts - used_counts)

    def count_providers(self) -> int:
        """Return the number of providers present, counting each once over all its periods."""
        if isinstance(self.index, pd.MultiIndex):
            return max(len(np.unique(codes[self.is_present])) for codes in self.index.codes)
        return int(self.is_present.sum())

    def expand_values(self, values: Array, fill_value: object = np.nan) -> Array:
        """Return the present providers' ``values``, with ``fill_value`` for the others."""
        dtype = np.result_type(values, np.asarray(fill_value))
        expanded = np.full(len(self.index), fill_value, dtype)
        expanded[self.is_present] = values
        return expanded


def encode_groups(
    frame: pd.DataFrame, groups: dict[str, CategoricalArray], optional_names: Sequence[str] = ()
) -> tuple[pd.Index, IntArray]:
    """Return the combinations of the labels in ``groups``, and each row's position in them or -1.

    Periods are in calendar order. Other labels are sorted in the first column, and in file order
    in later columns. A missing label in one of the later columns ``optional_names`` becomes
    ``BLANK_LABEL``.
    """
    codes = np.zeros(len(frame), int)
    if not groups:
        return pd.Index(["All"], name="provider"), codes
    first_name, *other_names = groups
    labels = _sort_groups(
        get_series(frame, first_name), groups[first_name], is_period_column(first_name), codes
    )
    levels = [pd.Index(labels.levels, name=first_name)]
    codes, level_codes = labels.codes, [np.arange(len(labels.levels))]
    for name in other_names:
        labels = _sort_groups(get_series(frame, name), groups[name], True, codes)
        labels = _label_blanks(labels) if name in optional_names else labels
        is_labelled, size = (codes >= 0) & (labels.codes >= 0), len(labels.levels)
        pair_codes, pairs = pd.factorize((codes * size + labels.codes)[is_labelled], sort=True)
        codes = np.full(len(frame), -1)
        codes[is_labelled] = pair_codes
        level_codes = [*(earlier[pairs // size] for earlier in level_codes), pairs % size]
        levels.append(pd.Index(labels.levels, name=name))
    index = pd.MultiIndex(levels, level_codes, names=list(groups)) if other_names else levels[0]
    return index, codes


def _label_blanks(labels: CategoricalArray) -> CategoricalArray:
    """Return ``labels`` with ``BLANK_LABEL`` for each missing one."""
    if labels.codes.min(initial=0) >= 0:
        return labels
    levels = tuple(dict.fromkeys([*labels.levels, BLANK_LABEL]))
    codes = np.where(labels.codes < 0, levels.index(BLANK_LABEL), labels.codes)
    return CategoricalArray(codes, levels)


def _sort_groups(
    column: pd.Series, labels: CategoricalArray, is_period: bool, provider_codes: IntArray
) -> CategoricalArray:
    has_order = getattr(column.dtype, "ordered", False) or column.dtype.kind in "mM"
    if has_order or not any(isinstance(level, str) for level in labels.levels):
        return labels
    return sort_levels(labels, is_period, provider_codes)


def format_provider_label(key: object) -> str:
    """Return the index entry ``key`` as text for a sentence or a plot."""
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def read_display_names(frame: pd.DataFrame, code_column: str, name_column: str) -> dict[Level, str]:
    """Return the display name of each code: its commonest, if the name was changed or misspelled.

    Of equally common names, the last in the table is used. A code without a name is omitted.
    """
    labels = read_groups(frame, code_column)
    names = to_categorical(read_column(frame, name_column))
    is_named, name_count = (labels.codes >= 0) & (names.codes >= 0), len(names.levels)
    pair_codes, pairs = pd.factorize((labels.codes * name_count + names.codes)[is_named])
    by_frequency = pairs[np.argsort(np.bincount(pair_codes), kind="stable")].tolist()
    return {
        labels.levels[pair // name_count]: str(names.levels[pair % name_count])
        for pair in by_frequency
    }
