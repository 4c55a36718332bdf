"""One spelling for each level of a predictor in a data file."""

import re
from collections.abc import Sequence

import pandas as pd

from clinpred.frames.columns import (
    CategoricalArray,
    Level,
    convert_series,
    holds_dates,
    normalise_text,
    warn_of_merged_spellings,
)

_HETEROZYGOTE = re.compile(r"([A-Z])/?(?=[a-z])(?i:\1)")
"""A genotype such as Aa, which shows that letter case distinguishes the column's levels."""


def unify_spellings(column: pd.Series, model_levels: Sequence[Level]) -> pd.Series:
    """Return ``column`` with one spelling of the labels that differ only in case or spaces.

    The spelling is that of ``model_levels``, or else the commonest. A warning lists the others.
    """
    if column.dtype.kind != "O" or holds_dates(column):
        return column
    labels = convert_series(column)
    if not isinstance(labels, CategoricalArray):
        return column
    counts = dict(zip(labels.levels, labels.count_levels().tolist(), strict=True))
    observed = sorted(labels.get_observed_levels(), key=lambda level: -counts[level])
    spellings: dict[str, list[Level]] = {}
    for level in dict.fromkeys([*model_levels, *observed]):
        if isinstance(level, str):
            if _HETEROZYGOTE.fullmatch(level):
                return column
            spellings.setdefault(normalise_text(level), []).append(level)
    groups = [group for group in spellings.values() if len(group) > 1]
    if not groups:
        return column
    warn_of_merged_spellings(groups, str(column.name))
    replacements = {level: group[0] for group in groups for level in group[1:]}
    unified = column.astype(object).replace(replacements)
    if not labels.is_declared:
        return unified.astype(column.dtype)
    levels = dict.fromkeys(replacements.get(level, level) for level in labels.levels)
    return unified.astype(pd.CategoricalDtype(list(levels)))
