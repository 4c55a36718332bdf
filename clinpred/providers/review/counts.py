"""A review from a table of observed and expected counts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from clinpred.errors import DataError
from clinpred.frames.rows import RowFlow
from clinpred.messages import Option
from clinpred.numerics.arrays import BoolArray, FloatArray
from clinpred.numerics.counts.count_tests import compute_critical_z
from clinpred.numerics.tolerance import is_above
from clinpred.providers.inputs.count_table import (
    CountTable,
    read_count_table,
    reject_rows,
)
from clinpred.providers.inputs.expected_rates import resolve_expected_counts
from clinpred.providers.inputs.provider_index import ProviderIndex
from clinpred.providers.inputs.subtotals import MAX_SUPPRESSED_COUNT
from clinpred.providers.review.analysis import (
    ReviewAnalysis,
    ReviewView,
    analyse_levels,
    analyse_view,
)
from clinpred.providers.review.data import ReviewData, ReviewSource
from clinpred.providers.review.layout import LayoutOptions, ReviewLayout, read_layout
from clinpred.providers.review.levels import ReviewLevels
from clinpred.providers.review.options import ReviewOptions
from clinpred.result import format_count


def analyse_counts(
    frame: pd.DataFrame,
    options: ReviewOptions,
    layout_options: LayoutOptions,
    observed: str,
    expected: str | None,
    n: str | None,
    expected_rate: str | None,
    per: float | None,
    totals: bool | None,
) -> ReviewAnalysis:
    """Analyse a table of counts. ``clinpred.oe_from_counts`` describes the parameters."""
    layout = read_layout(frame, layout_options)
    frame, expected, notes = resolve_expected_counts(
        layout.frame, observed, expected, expected_rate, n, per
    )
    table = read_count_table(
        frame,
        [observed, expected] if n is None else [observed, expected, n],
        layout.columns,
        totals,
    )
    table = replace(table, index=layout.rename_index(table.index), notes=[*notes, *table.notes])
    if n is not None:
        remedy = t"If it is person-time, omit {Option('n')} and pass {Option('reference_rate')}"
        *counts, sizes = table.values[:, table.rows]
        for name, values in zip((observed, expected), counts, strict=True):
            problem = f"{name!r} exceeds the patients in {n!r}"
            reject_rows(frame, table.rows, is_above(values, sizes), problem, remedy)
    if not table.is_suppressed.any():
        return analyse_levels(_build_levels(table, options, layout))
    levels = _build_levels(table, replace(options, suppress=None), layout)
    analysis = analyse_view(levels, ReviewView(layout.names, has_windows=False))
    rows = table.rows[~_find_undetermined_rows(analysis, table)]
    if not len(rows):
        raise DataError(
            f"Every flag depends on counts in {observed!r} or {expected!r} that are "
            "suppressed at source as '*'. Give each provider's published total."
        )
    if dropped_count := len(table.rows) - len(rows):
        reasons = {**table.flow.missing, "provider has rows suppressed": dropped_count}
        table = replace(table, rows=rows, flow=RowFlow(table.flow.total, len(rows), reasons))
    return analyse_levels(_build_levels(table, options, layout))


def _build_levels(table: CountTable, options: ReviewOptions, layout: ReviewLayout) -> ReviewLevels:
    """Assign the rows in use to their providers."""
    codes, notes = table.codes, table.notes.copy()
    providers = ProviderIndex.from_codes(table.index, codes, table.rows, table.is_redundant)
    listed_codes = np.unique(codes[(codes >= 0) & ~table.is_redundant])
    has_suppressed = np.isin(listed_codes, codes[table.is_suppressed])
    is_absent = has_suppressed & ~providers.is_present
    providers = replace(providers, is_suppressed_at_source=is_absent)
    observed, expected, *sizes = table.values[:, table.rows]
    n = sizes[0] if sizes else np.full(len(observed), np.nan)
    if absent_count := is_absent.sum():
        notes.append(
            f"There is no result for {format_count(absent_count, 'provider')}, whose counts were "
            "suppressed at source."
        )
    if partial_count := has_suppressed.sum() - absent_count:
        notes.append(
            f"For {format_count(partial_count, 'provider')}, some rows were suppressed at source "
            "and the ratio covers the other rows. Such a provider is flagged only if the flag "
            f"holds for every suppressed count from 0 to {MAX_SUPPRESSED_COUNT}."
        )
    if len(table.rows) > providers.is_present.sum():
        notes.append(f"Rows with the same {' and '.join(layout.names)} were added up.")
    row_counts = np.array([n, observed, expected])
    source = ReviewSource("external", table.flow, notes=tuple(notes), row_counts=row_counts)
    data = ReviewData(providers, source, options.mid_p_weight)
    row_cells = np.where((codes < 0) | table.is_redundant, -1, np.searchsorted(listed_codes, codes))
    withheld_rows = np.flatnonzero(table.is_suppressed & (row_cells >= 0))
    return ReviewLevels(layout, options, data, row_cells, table.rows, withheld_rows)


def _find_undetermined_rows(analysis: ReviewAnalysis, table: CountTable) -> BoolArray:
    """Return a mask over ``table.rows`` of providers whose suppressed rows could undo their flag.

    Publishers suppress small counts, so the remaining rows are a biased sample.
    """
    codes, test = table.codes, analysis.test
    is_suppressed = table.is_suppressed & (codes >= 0)
    provider_codes, z = np.unique(codes[table.rows]), test.compute_z_scores()

    def sum_suppressed(column: FloatArray, is_maximal: BoolArray) -> FloatArray:
        """Sum each provider's suppressed rows, with ``*`` as its maximum or else as 0."""
        bounds = MAX_SUPPRESSED_COUNT * np.isin(codes, provider_codes[is_maximal])
        values = np.where(np.isnan(column), bounds, column)[is_suppressed]
        return np.bincount(codes[is_suppressed], values, codes.max() + 1)[provider_codes]

    factor = np.exp(analysis.source.shift or 0)
    observed = sum_suppressed(table.values[0], z <= 0)
    expected = factor * sum_suppressed(table.values[1], z > 0)
    # The number of patients in a suppressed row may be unknown too, so the count is unbounded.
    worst_z = replace(
        test,
        observed=test.observed + observed,
        expected=test.expected + expected,
        max_count=test.max_count + np.inf,
    ).compute_z_scores()
    limit = compute_critical_z(analysis.level)
    is_undetermined = (np.abs(z) > limit) & (worst_z * np.sign(z) <= limit)
    is_undetermined &= np.isin(provider_codes, codes[is_suppressed])
    return np.isin(codes[table.rows], provider_codes[is_undetermined])
