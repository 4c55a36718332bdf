"""Reading and validation of a table of counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from string.templatelib import Template

import numpy as np
import pandas as pd

from clinpred.errors import DataError
from clinpred.frames import columns
from clinpred.frames.blanks import check_blank_counts, check_blank_zeros
from clinpred.frames.columns import CategoricalArray, describe_rows
from clinpred.frames.rows import RowFlow, select_complete_rows
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.tolerance import snap_to_integers
from clinpred.options import check_booleans
from clinpred.providers.inputs import layout_checks
from clinpred.providers.inputs.provider_index import encode_groups
from clinpred.providers.inputs.totals import find_redundant_rows
from clinpred.tables.markers import SUPPRESSED
from clinpred.tables.periods import reject_raw_dates

_MAX_COUNT = 1e10
_SHORT_TABLE_SIZE = 30


@dataclass(frozen=True)
class CountTable:
    """Validated counts. Arrays cover all input rows; ``rows`` indexes the rows in use.

    ``values`` has shape (count columns, rows). ``codes`` holds each row's position in ``index``,
    or -1 if a label is missing.
    """

    values: FloatArray
    index: pd.Index
    codes: IntArray
    rows: IntArray
    flow: RowFlow
    is_redundant: BoolArray
    is_suppressed: BoolArray
    notes: list[str]


def read_count_table(
    frame: pd.DataFrame, names: Sequence[str], groups: Sequence[str], totals: bool | None = None
) -> CountTable:
    """Read the count columns ``names``, of which the first must hold integers.

    A ``*`` is a count that its publisher suppressed; its row is excluded under that reason. Rows
    that repeat other rows' counts, such as totals, are left out of ``flow`` and named in ``notes``.
    ``totals`` settles doubtful rows, as in ``find_redundant_rows``.
    """
    if totals is not None:
        check_booleans(totals=totals)
    frame = columns.match_column_names(frame, [*names, *groups])
    layout_checks.check_unmerged_counts(frame, names)
    counts, missing, is_suppressed = {}, {}, np.zeros(len(frame), bool)
    for name in names:
        counts[name], is_starred = read_count_column(frame, name)
        missing[name] = np.isnan(counts[name]) & ~is_starred
        missing[f"{name} is suppressed as *"] = is_starred
        is_suppressed |= is_starred
    counts[names[0]] = snap_to_integers(counts[names[0]])
    reject_raw_dates(frame, groups)
    labels = {name: columns.read_groups(frame, name) for name in groups}
    _check_blanks(frame, counts, missing[names[0]], labels)
    missing |= {name: column.codes < 0 for name, column in labels.items()}
    index, codes = encode_groups(frame, labels) if groups else (frame.index, np.arange(len(frame)))
    # A patient's row has at most one event. So can each row of a short table of counts.
    evidence = [counts[name] for name in names[: 2 if len(frame) <= _SHORT_TABLE_SIZE else 1]]
    is_aggregated = len(counts) > 1 and np.nanmax(evidence, initial=0) > 1
    is_redundant, notes = np.zeros(len(frame), bool), list[str]()
    if is_aggregated:
        is_redundant, notes = find_redundant_rows(frame, counts, groups, codes, totals)
    notes += [note for column in labels.values() for note in column.notes]
    rows = np.flatnonzero(~is_redundant)
    complete_rows, flow = select_complete_rows(
        {reason: mask[rows] for reason, mask in missing.items()}, len(rows)
    )
    rows = rows[complete_rows]
    _check_ranges(frame, rows, counts)
    if is_aggregated and groups:
        layout_checks.check_duplicate_rows(frame, rows, counts, codes)
        layout_checks.check_disjoint_periods(frame, rows, codes, groups)
    values = np.array([counts[name] for name in names])
    return CountTable(
        values, index, codes, rows, flow, is_redundant, is_suppressed & ~is_redundant, notes
    )


def read_count_column(frame: pd.DataFrame, name: str) -> tuple[FloatArray, BoolArray]:
    """Return the column ``name`` as numbers, and the mask of its suppressed cells (NaN)."""
    column, is_starred = columns.read_column(frame, name), np.zeros(len(frame), bool)
    if isinstance(column, CategoricalArray):
        is_starred = column.map_levels((str(v).strip() in SUPPRESSED for v in column.levels), False)
        column = CategoricalArray(np.where(is_starred, -1, column.codes), column.levels)
    return columns.to_numbers(column, name), is_starred


def reject_rows(
    frame: pd.DataFrame, rows: IntArray, is_invalid: BoolArray, problem: str, remedy: Template | str
) -> None:
    """Raise DataError if any of ``rows`` is marked in ``is_invalid``."""
    if is_invalid.any():
        location = describe_rows(frame.index[rows], is_invalid)
        raise DataError(t"Column {problem} in {location}. {remedy}.")


def _check_blanks(
    frame: pd.DataFrame,
    counts: dict[str, FloatArray],
    is_blank: BoolArray,
    labels: dict[str, CategoricalArray],
) -> None:
    """Raise DataError if blank cells stand for the label above, or for a count of zero."""
    observed_name, *other_names = counts
    for name, column in labels.items():
        if (column.codes < 0).any():
            layout_checks.check_filled_down(column[~is_blank], name, frame.index[~is_blank])
    for name in other_names:
        is_blank = is_blank & ~np.isnan(counts[name])
    check_blank_counts(observed_name, counts[observed_name], is_blank, labels)
    for name in other_names[:1]:
        check_blank_zeros(observed_name, counts[observed_name], counts[name], is_blank, labels)


def _check_ranges(frame: pd.DataFrame, rows: IntArray, counts: dict[str, FloatArray]) -> None:
    for position, (name, column) in enumerate(counts.items()):
        values = column[rows]
        is_invalid = (values < 0) | (values > _MAX_COUNT)
        problem = f"must lie from 0 to {_MAX_COUNT:g}"
        remedy = "Correct the value or mark it as missing"
        if position == 0 and not is_invalid.any():
            is_invalid, problem = values % 1 > 0, "must be a whole number"
            remedy = "Give the count of events, not a rate"
        problem = f"{name!r} {problem}, but is {values[is_invalid.argmax()]:g}"
        reject_rows(frame, rows, is_invalid, problem, remedy)
