"""Classification of the labels in a table of counts: totals, benchmarks and ordinary labels."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from clinpred.numerics.arrays import BoolArray, IntArray

_DIMENSIONS = (
    "hospital|provider|trust|site|facilit|centre|center|surgeon|unit|ward|region|area|count|"
    "procedure|operation|diagnos|condition|cause|specialt|type|categor|group|patient|person|"
    "case|admission|age|sex|gender|year|quarter|month|period|combined|surger|service|department"
)
_TOTAL_LABEL = re.compile(
    rf"(?:^|[-:(,] ?)all (?:(?!other)\w+ )?(?:{_DIMENSIONS})(?:s|es|ies|y|is)?\)?$"
    r"|^(?:(?:grand|sub|overall|national|state|england)\W?)?totals?$"
    r"|^(?:all|any|overall|persons|both sexes|national|england|full year|ytd)$"
    r"|^(?:state|nation|system|trust)\W?wide(?: total)?$"
)
_POSSIBLE_TOTAL_LABEL = re.compile(
    r"\b(?:all|(?:sub)?totals?|overall|combined|both|sum|state|statewide|national|england)\b"
)
_STATISTICS = "average|avg|mean|median|benchmark"
# "England average", "Mean (all trusts)", "National rate", "Peer group".
_BENCHMARK_LABEL = re.compile(
    rf"\b(?:{_STATISTICS})s?(?: (?:rate|value|ratio))?\W*(?:\(.*\))?$"
    rf"|^(?:{_STATISTICS})(?: (?:of|for|across|all|hospital|provider|trust)\b| ?[-:,])"
    r"|^(?:national|england|state|statewide) (?:rate|value|figure|result|ratio)s?$|^peer group$"
)
_NATIONAL_LABEL = re.compile(r"^(?:national|nation|england|(?:state|nation)\W?wide)(?: \(.*\))?$")
# Beside these, "Average" is a rating and "National" is a tier of hospitals.
_RATING_LABEL = re.compile(
    rf"\b(?:above|below|than|same as)\b.*\b(?:{_STATISTICS}|national|expected)\b"
    r"|^(?:good|poor|high|low|higher|lower|better|worse|above|below|regional|district|local)$"
)
# Every total and benchmark label contains one of these.
_KEYWORDS = re.compile(
    f"all|any|total|combined|both|sum|state|nation|england|wide|persons|year|ytd|peer|{_STATISTICS}"
)
# Beside these, "Total", "Subtotal", "England" and "ALL" (the leukaemia) are ordinary categories.
_CONTRAST_LABEL = re.compile(
    r"^(?:partial|hemi|unicomp|distal|revision|resurf|(?:wales|scotland|aml|cll|cml)$)"
)
_MAX_NUMBERED_ROWS = 10_000
_MAX_FEATURE_COUNT = 12


@dataclass(frozen=True)
class LabelColumn:
    """A column's codes, of shape (rows,), and its levels with their normalised texts.

    The masks have shape (levels,). A total is a label such as "All procedures". A possible total
    is one such as "North total", but also "Total hip replacement". A benchmark is one such as
    "England average", and a national label one such as "England".
    """

    name: str
    codes: IntArray
    levels: list[object]
    texts: list[str]
    is_total: BoolArray
    is_possible_total: BoolArray
    is_benchmark: BoolArray
    is_national: BoolArray


def classify_columns(labels: pd.DataFrame, by: Sequence[str]) -> Iterator[LabelColumn]:
    """Yield each column of ``labels`` that can label a row, ``by`` first. Blank is a level."""
    columns = [(str(name), column) for name, column in labels.items()]
    if not by:
        columns.append(("index", labels.index.to_flat_index().to_series()))
    for name, column in sorted(columns, key=lambda item: item[0] not in by):
        if name not in by and column.dtype.kind == "f" and (column % 1 > 0).any():
            continue
        try:
            codes, levels = pd.factorize(column, use_na_sentinel=False)
        except TypeError, NotImplementedError:  # Nested cells cannot be labels.
            continue
        is_row_number = name not in by and column.dtype.kind in "iuf" and len(levels) == len(codes)
        if not (is_row_number and len(codes) > _MAX_NUMBERED_ROWS):
            yield _classify_levels(name, codes, levels.tolist())


def _classify_levels(name: str, codes: IntArray, levels: list[object]) -> LabelColumn:
    texts = [" ".join(v.casefold().split()) if isinstance(v, str) else "" for v in levels]
    if not _KEYWORDS.search("\n".join(texts)):
        return LabelColumn(name, codes, levels, texts, *np.zeros((4, len(texts)), bool))

    def match_levels(pattern: re.Pattern[str]) -> BoolArray:
        return np.array([bool(pattern.search(text.strip(" .:*"))) for text in texts])

    is_unambiguous = (
        np.array([" " in text for text in texts]) | ~match_levels(_CONTRAST_LABEL).any()
    )
    is_total = match_levels(_TOTAL_LABEL) & is_unambiguous
    is_possible_total = match_levels(_POSSIBLE_TOTAL_LABEL) & ~is_total
    is_eligible = is_unambiguous & ~match_levels(_RATING_LABEL).any()
    is_benchmark, is_national = (
        match_levels(pattern) & is_eligible for pattern in (_BENCHMARK_LABEL, _NATIONAL_LABEL)
    )
    return LabelColumn(
        name, codes, levels, texts, is_total, is_possible_total, is_benchmark, is_national
    )


def iterate_label_contrasts(columns: Sequence[LabelColumn], rows: IntArray) -> Iterator[BoolArray]:
    """Yield masks over ``rows`` of the labels that are written unlike the others, as subtotals are.

    Such a label is blank, repeats another column, has or lacks a common word, or has its own
    pattern of capitals and digits. A mask covers at most half of ``rows``.
    """
    texts = [np.array(column.texts, object)[column.codes[rows]] for column in columns]
    masks = [(first == second) & (first != "") for first, second in combinations(texts, 2)]
    for column in columns:
        features = [_list_features(level) for level in column.levels]
        counts = Counter(feature for level_features in features for feature in level_features)
        masks += [
            np.array([feature in level_features for level_features in features])[column.codes[rows]]
            for feature, count in [*counts.most_common(_MAX_FEATURE_COUNT), ("blank", 2)]
            if count > 1
        ]
    masks = [~mask if 2 * mask.sum() > len(rows) else mask for mask in masks]
    yield from {mask.tobytes(): mask for mask in masks if mask.sum() > 1}.values()


def _list_features(level: object) -> list[str]:
    if not isinstance(level, str):
        return ["blank"] if pd.isna(level) else []
    words = dict.fromkeys(re.findall(r"[^\W\d]{2,}", level.casefold()))
    return [*words, f"capitals {level.isupper()}", f"digits {sum(map(str.isdigit, level))}"]
