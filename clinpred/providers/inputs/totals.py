"""Detection of the rows in a table of counts that summarise other rows.

A total is recognised from its label and its counts together: the less specific the label, the
more evidence the counts must give. The rows that a total sums are its components.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from clinpred.errors import DataError, format_values, warn
from clinpred.frames.columns import MAX_MAGNITUDE, combine_codes
from clinpred.messages import Option
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.providers.inputs.row_labels import (
    LabelColumn,
    classify_columns,
    iterate_label_contrasts,
)
from clinpred.providers.inputs.subtotals import (
    EXPECTED_TOLERANCE,
    compare_halves,
    find_largest_half,
    find_rounding_unit,
    find_subtotals,
)
from clinpred.result import format_count

# A total over providers, whose other labels (such as a provider code) differ from its components'.
_PROVIDER_TOTAL_LABEL = re.compile(
    "hospitals|providers|trusts|facilities|state|nation|england|grand"
)
_SUM_EVIDENCE = "have the sums of other rows' counts, which could be a coincidence"
_LABEL_EVIDENCE = "are labelled like totals, but are not the sums of the other rows"
_MIN_MATCH_PROPORTION = 0.8
_MAX_CONTEXT_COLUMNS = 6
_MAX_CANDIDATE_LEVELS = 20
_MAX_SEQUENCE_LENGTH = 10_000
# Limits on the probability of a coincidence: for a possible total, for any other level, and for
# subtotals, which are sought in many orders. Above its limit, a match is only a doubt.
# The last limit is for subtotals that partition the table, or whose labels differ in form.
_POSSIBLE_TOTAL_LIMIT, _LEVEL_LIMIT = 0.01, 0.002
_SUBTOTAL_LIMIT, _SUBTOTAL_DOUBT_LIMIT, _PATTERN_DOUBT_LIMIT = 1e-4, 3e-3, 0.1


def find_redundant_rows(
    frame: pd.DataFrame,
    counts: dict[str, FloatArray],
    by: Sequence[str],
    provider_codes: IntArray,
    totals: bool | None,
) -> tuple[BoolArray, list[str]]:
    """Return a mask of the rows that repeat or summarise other rows, and a note if there are any.

    ``counts`` maps column names to values, observed first, with NaN where missing.
    ``provider_codes`` identifies the result row that each input row is added to. A total is
    redundant, unless it belongs to the same provider as its components and exceeds their sum: then
    the components are. The note is also issued as a warning.

    Rows that may or may not be totals raise DataError if ``totals`` is None. They are redundant if
    it is True. If it is False, no row is redundant.
    """
    if totals is False:
        return np.zeros(len(frame), bool), []
    columns = list(classify_columns(frame.loc[:, ~frame.columns.isin(counts)], by))
    values = np.array([*counts.values()])
    values[np.abs(values) >= MAX_MAGNITUDE] = np.nan
    search = _TotalSearch(
        values, columns, by, provider_codes, np.ones(len(frame), bool), bool(totals)
    )
    search.remove_summary_rows()
    for message, rows in search.doubts.items():
        if search.is_active[rows].all():
            raise DataError(
                t"{message} Pass {Option('totals', True)} to leave them out as totals, or "
                t"{Option('totals', False)} if no row of the table is a total."
            )
    if not (row_count := (~search.is_active).sum()):
        return ~search.is_active, []
    labels = list(search.removed_labels)
    if len(labels) > 5:
        labels[5:] = [f"{len(labels) - 5:,} more"]
    note = (
        f"The table holds totals or benchmarks of its own rows ({'; '.join(labels)}). "
        f"{format_count(row_count, 'row')} {'was' if row_count == 1 else 'were'} left out, so "
        "that only providers are reviewed and nothing is counted twice."
    )
    warn(note)
    return ~search.is_active, [note]


@dataclass(frozen=True)
class _Match:
    """Candidate rows compared with their components.

    ``group_codes`` has shape (rows,), and the other arrays (candidate rows,).
    """

    group_codes: IntArray
    component_count: IntArray
    is_comparable: BoolArray
    is_sum: BoolArray
    is_upper_bound: BoolArray
    coincidence_probability: float


@dataclass
class _TotalSearch:
    """Counts of shape (count columns, rows), and the mask of the rows that are not yet removed."""

    counts: FloatArray
    columns: list[LabelColumn]
    by: Sequence[str]
    provider_codes: IntArray
    is_active: BoolArray
    removes_doubtful: bool
    removed_labels: dict[str, None] = field(default_factory=dict)
    doubts: dict[str, IntArray] = field(default_factory=dict)

    def remove_summary_rows(self) -> None:
        """Deactivate benchmarks, totals and subtotals."""
        # Benchmarks come first, since they would be summed among a total's components.
        for column in self.columns:
            self._remove_benchmarks(column, column.is_benchmark)
        while True:
            for column in sorted(self.columns, key=lambda column: not column.is_total.any()):
                self._remove_totals(column)
            # A higher level equals the sum of its components once the lower level is removed.
            if not self._remove_subtotals():
                break
        for column in self.columns:
            self._remove_benchmarks(column, column.is_national)
            # "North total" is not a provider, even if some of its hospitals are not listed.
            if column.name in self.by[:1]:
                is_total = column.is_possible_total & [
                    text.endswith("total") for text in column.texts
                ]
                if len(rows := np.flatnonzero(is_total[column.codes] & self.is_active)):
                    self._record_doubt(column, rows, _LABEL_EVIDENCE)

    def _remove_rows(self, column: LabelColumn, rows: IntArray) -> None:
        self.is_active[rows] = False
        self._record_labels(column, column.codes[rows])

    def _record_labels(self, column: LabelColumn, codes: IntArray) -> None:
        for code in pd.unique(codes):
            self.removed_labels[f"{column.levels[code]!r} in {column.name!r}"] = None

    def _record_doubt(self, column: LabelColumn, rows: IntArray, evidence: str) -> None:
        """Record ``rows`` that may be totals, for an error unless a later step removes them."""
        if self.removes_doubtful:
            self._remove_rows(column, rows)
            return
        labels = format_values([column.levels[code] for code in pd.unique(column.codes[rows])], 5)
        self.doubts[f"The rows of {labels} in {column.name!r} {evidence}."] = rows

    def _remove_benchmarks(self, column: LabelColumn, is_benchmark: BoolArray) -> None:
        """Deactivate the levels that name a benchmark, whatever their counts.

        One word, such as "Average", can be a provider's attribute, so it counts only in a column
        that names the providers.
        """
        if not is_benchmark.any():
            return
        names_providers = (
            column.name in self.by or 2 * len(column.levels) > self.provider_codes.max()
        )
        is_benchmark = is_benchmark & np.array(
            [names_providers or " " in t for t in column.texts], bool
        )
        rows = np.flatnonzero(is_benchmark[column.codes] & self.is_active)
        if 2 * len(rows) <= self.is_active.sum():
            self._remove_rows(column, rows)

    def _remove_subtotals(self) -> bool:
        """Deactivate the subtotals of the first sequence that has any, and return True if so."""
        rows = np.flatnonzero(self.is_active)
        if not (self.columns and len(rows)):
            return False
        column = max(self.columns, key=lambda c: (any(c.texts), c.name in self.by, len(c.levels)))
        for subtotal_rows, probability, doubt_limit in self._iterate_subtotals(rows):
            if not self.is_active[subtotal_rows].all():
                continue
            if probability < _SUBTOTAL_LIMIT:
                self._remove_rows(column, subtotal_rows)
            elif probability < doubt_limit:
                self._record_doubt(column, subtotal_rows, _SUM_EVIDENCE)
        return not self.is_active[rows].all()

    def _iterate_subtotals(self, rows: IntArray) -> Iterator[tuple[IntArray, float, float]]:
        """Yield candidate subtotals among ``rows``, the chance of a coincidence, and its limit."""
        is_short = len(rows) < _MAX_SEQUENCE_LENGTH
        contrasts = list(iterate_label_contrasts(self.columns, rows)) if is_short else []
        for entry_codes, counts, order in self._iterate_sequences(rows):
            for entries, probability, is_partition in find_subtotals(counts[:, order]):
                is_subtotal = np.isin(entry_codes, order[entries])
                if any(np.array_equal(is_subtotal, mask) for mask in contrasts):
                    probability *= min(len(contrasts) / special.comb(len(order), len(entries)), 1)
                limit = _PATTERN_DOUBT_LIMIT if is_partition else _SUBTOTAL_DOUBT_LIMIT
                yield rows[is_subtotal], probability, limit
            if not self.is_active[rows].all():
                return
        # In any order, the largest rows or those labelled differently may have half of the counts.
        counts = self.counts[:, rows]
        tests = [(mask, len(contrasts), _PATTERN_DOUBT_LIMIT) for mask in contrasts]
        for mask, test_count, limit in [
            *tests,
            (find_largest_half(counts[1]), 1, _SUBTOTAL_DOUBT_LIMIT),
        ]:
            if is_short and 2 <= mask.sum() <= len(rows) / 3:
                yield rows[mask], test_count * compare_halves(counts, mask), limit

    def _iterate_sequences(self, rows: IntArray) -> Iterator[tuple[IntArray, FloatArray, IntArray]]:
        """Yield the entry code of each of ``rows``, the entries' counts, and an order of entries.

        An entry is a level of a ``by`` column, or one row. In each order a subtotal may precede
        its components: file order, its reverse, and descending size within a column's groups.
        """
        by_codes = [
            c.codes for c in self.columns if c.name in self.by and len(c.levels) < len(rows)
        ]
        for codes in [*by_codes, np.arange(len(self.is_active))]:
            if not 3 <= codes.max() < _MAX_SEQUENCE_LENGTH:
                continue
            entry_codes = codes[rows]
            counts = np.array([np.bincount(entry_codes, values[rows]) for values in self.counts])
            # Codes are in order of first appearance.
            entries = np.flatnonzero(np.bincount(entry_codes))
            entry_rows = np.empty(len(counts[0]), int)
            entry_rows[entry_codes] = rows
            parents = [
                c.codes[entry_rows[entries]]
                for c in self.columns
                if 1 < 2 * len(c.levels) <= len(entries)
            ]
            orders = [
                entries[np.lexsort((-counts[1, entries], parent))]
                for parent in parents[:_MAX_CONTEXT_COLUMNS]
            ]
            for order in (entries, entries[::-1], *orders):
                yield entry_codes, counts, order

    def _remove_totals(self, column: LabelColumn) -> None:
        """Deactivate the redundant rows for each level of ``column`` that is a total."""
        codes, texts = column.codes, column.texts
        self._remove_block_totals(column, column.is_possible_total)
        for code in self._select_candidates(column):
            is_component = ~column.is_total[codes] & (codes != code)
            is_removed = self._remove_level(
                column, code, is_component, column.is_total[code], texts[code]
            )
            is_category = self.by and column.name not in self.by
            if not is_removed and is_category and texts[code].startswith("all "):
                # "All PCI" includes "Non-Emergency PCI".
                is_subset = np.array([text.endswith(texts[code][3:]) for text in texts])[codes]
                self._remove_level(column, code, is_component & is_subset, True, "")
        self._remove_block_totals(column, column.is_total)

    def _remove_level(
        self, column: LabelColumn, code: int, is_component: BoolArray, is_total: bool, text: str
    ) -> bool:
        """Deactivate redundant rows, and return True, if level ``code`` is a total.

        If its label ``is_total``, its counts need only reach each component's, since components
        may be missing or rounded. Otherwise they must equal the sum of two or more components,
        more closely than a coincidence would.
        """
        rows = np.flatnonzero(self.is_active & (column.codes == code))
        is_component = is_component & self.is_active
        if not len(rows) or not is_component.any():
            return False
        matches = self._compare_in_contexts(column, rows, is_component)
        if is_total and not _PROVIDER_TOTAL_LABEL.search(text):
            matches = (self._restrict_to_provider(m, column, rows, is_component) for m in matches)
        match = max(matches, key=lambda m: m.is_sum.sum() + m.is_upper_bound.sum() * is_total)
        is_match = match.is_upper_bound if is_total else match.is_sum
        if not is_match.any() or is_match.sum() < _MIN_MATCH_PROPORTION * match.is_comparable.sum():
            if is_total and match.is_comparable.any():
                if " " in text:
                    raise DataError(
                        f"Column {column.name!r} has the label {column.levels[code]!r}, but its "
                        "rows are not totals of the other rows. Remove either those rows or "
                        "their components, or rename the label if it is an ordinary category."
                    )
                if column.name in self.by:
                    self._record_doubt(column, rows, _LABEL_EVIDENCE)
            return False
        if not is_total:
            component_counts = match.component_count[is_match]
            if component_counts.max() < 2:
                return False
            limit = _POSSIBLE_TOTAL_LIMIT if column.is_possible_total[code] else _LEVEL_LIMIT
            if match.coincidence_probability > limit:
                if component_counts.sum() > 2:
                    self._record_doubt(column, rows, _SUM_EVIDENCE)
                return False
        self._record_labels(column, column.codes[rows])
        # A total that exceeds its own provider's components is more complete, so it replaces them.
        keys = combine_codes([match.group_codes, self.provider_codes], len(is_component))
        is_retained = match.is_upper_bound & ~match.is_sum
        is_retained &= _count_components([keys], rows, is_component) == match.component_count
        self.is_active[is_component & np.isin(keys, keys[rows[is_retained]])] = False
        self.is_active[rows[~is_retained & (match.component_count > 0)]] = False
        return True

    def _restrict_to_provider(
        self, match: _Match, column: LabelColumn, rows: IntArray, is_component: BoolArray
    ) -> _Match:
        """Discard inexact matches with the components of other providers or periods.

        One hospital may report only "All procedures" while another reports each procedure.
        """
        context = [c.codes for c in self.columns if c.name in self.by and c is not column]
        local_count = _count_components([match.group_codes, *context], rows, is_component)
        is_valid = match.is_sum | (local_count == match.component_count)
        return replace(
            match,
            component_count=match.component_count * (is_valid | (local_count > 0)),
            is_comparable=match.is_comparable & (match.is_sum | (local_count > 0)),
            is_upper_bound=match.is_upper_bound & is_valid,
        )

    def _select_candidates(self, column: LabelColumn) -> IntArray:
        """Return the codes of the levels to test, largest first.

        An ordinary label is tested only if it has half the counts in at most a third of the rows.
        """
        row_counts = np.bincount(column.codes, self.is_active)
        sizes = np.bincount(column.codes, np.nan_to_num(self.counts[1]) * self.is_active)
        is_half = np.abs(2 * sizes - sizes.sum()) < 0.1 * sizes.sum()
        is_candidate = is_half & (3 * row_counts <= row_counts.sum())
        is_candidate |= column.is_total | column.is_possible_total
        candidates = np.flatnonzero(is_candidate & (row_counts > 0))
        return candidates[np.argsort(-sizes[candidates])][:_MAX_CANDIDATE_LEVELS]

    def _remove_block_totals(self, column: LabelColumn, is_eligible: BoolArray) -> None:
        """Deactivate the rows with labels such as "North total" that sum adjacent rows."""
        codes = [
            code for code in np.flatnonzero(is_eligible) if column.texts[code].endswith("total")
        ]
        is_candidate = np.isin(column.codes, codes) & self.is_active
        if not is_candidate.any():
            return
        rows, is_component = np.flatnonzero(is_candidate), ~is_candidate & self.is_active
        blocks = np.cumsum(is_candidate)
        matches = [
            self._compare_rows(rows, is_component, b) for b in (blocks - is_candidate, blocks)
        ]
        matches += self._compare_in_contexts(column, rows, is_component)
        match = max(matches, key=lambda match: match.is_sum.sum())
        if match.is_sum.mean() >= 0.5 and match.coincidence_probability <= _POSSIBLE_TOTAL_LIMIT:
            self._remove_rows(column, rows[match.is_sum])

    def _compare_in_contexts(
        self, column: LabelColumn, rows: IntArray, is_component: BoolArray
    ) -> Iterator[_Match]:
        """Yield a match for each set of columns that ``rows`` may share with their components."""
        priorities = {}
        for index, other in enumerate(self.columns):
            overlap = np.isin(other.codes[rows], other.codes[is_component]).mean()
            if other is not column and other.codes.any() and overlap >= 0.5:
                level_count = len(np.unique(other.codes[rows]))
                priorities[index] = (other.name not in self.by, -round(overlap, 1), -level_count)
        indices = sorted(priorities, key=priorities.__getitem__)[:_MAX_CONTEXT_COLUMNS]
        for size in range(len(indices) + 1):
            for context in combinations((self.columns[index].codes for index in indices), size):
                group_codes = combine_codes(context, len(is_component))
                yield (match := self._compare_rows(rows, is_component, group_codes))
                if match.is_sum.all():
                    return

    def _compare_rows(
        self, rows: IntArray, is_component: BoolArray, group_codes: IntArray
    ) -> _Match:
        """Compare each of ``rows`` with the components that have its group code."""
        group_count, groups = group_codes.max() + 1, group_codes[rows]
        component_groups = group_codes[is_component]
        components, totals = self.counts[:, is_component], self.counts[:, rows]
        component_count = np.bincount(component_groups, minlength=group_count)[groups]
        sums = np.array([np.bincount(component_groups, v, group_count)[groups] for v in components])
        maxima = np.zeros((len(components), group_count))
        for maximum, values in zip(maxima, components, strict=True):
            np.maximum.at(maximum, component_groups, np.nan_to_num(values))
        is_comparable = (component_count > 0) & ~np.isnan(totals[:2]).any(0)
        is_unique = is_comparable & (np.bincount(groups)[groups] == 1)
        errors, rounding = np.abs(totals - sums), find_rounding_unit(totals[1]) / 2
        tolerance = EXPECTED_TOLERANCE * totals[1]
        if rounding < 0.5:
            tolerance += rounding * np.sqrt(component_count)
        is_sum = is_unique & (errors[0] == 0) & (errors[1] <= tolerance)
        is_sum &= ~(errors[2:] > 0).any(0) & (totals[1] > 0)
        is_upper_bound = is_unique & ~(totals < 0.99 * maxima[:, groups]).any(0)
        # The chance that two independent Poisson counts are equal, times the chance that the
        # expected counts agree as closely as they do.
        is_evidence = is_sum & (component_count > 1)
        observed, expected = totals[:2, is_evidence]
        agreement = np.minimum(4 * np.maximum(errors[1, is_evidence], rounding) / expected, 1)
        probability = np.prod(agreement / np.sqrt(4 * np.pi * observed + 1))
        is_comparable &= ~(is_upper_bound & np.isnan(sums[:2]).any(0))
        return _Match(
            group_codes, component_count, is_comparable, is_sum, is_upper_bound, float(probability)
        )


def _count_components(
    context: Sequence[IntArray], rows: IntArray, is_component: BoolArray
) -> IntArray:
    """Return, for each of ``rows``, the number of components with the same codes in ``context``."""
    keys = combine_codes(context, len(is_component))
    return np.bincount(keys[is_component], minlength=len(keys))[keys[rows]]
