"""The statistics of a review, from which its result, text, plots and report are built."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, DataError
from clinpred.messages import Option
from clinpred.metrics.calibration.observed_expected import ObservedExpectedCounts
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.counts.count_tests import CountTest
from clinpred.numerics.counts.overdispersion import ExcessVariance
from clinpred.numerics.counts.selection import select_groups
from clinpred.options import check_keys, check_positive
from clinpred.providers.inputs.provider_index import ProviderIndex
from clinpred.providers.review.cells import drop_levels, group_cells
from clinpred.providers.review.data import ReviewData, ReviewSource
from clinpred.providers.review.dispersion import Dispersion, estimate_dispersion
from clinpred.providers.review.labels import ReviewLabels
from clinpred.providers.review.levels import LevelNames, ReviewLevels
from clinpred.providers.review.options import ReviewOptions
from clinpred.providers.review.peers import (
    MIN_PEERS,
    PeerComparison,
    compare_with_peers,
    select_peer_names,
)
from clinpred.providers.review.table import RATIO_COLUMNS, build_review_table, compute_pooled_rates
from clinpred.result import INTERVAL_COLUMNS, format_count
from clinpred.suppression.rounding import RoundedCounts, round_counts
from clinpred.suppression.rules import RuleName, SuppressionRule

COUNT_COLUMNS = ["n", "excluded", "events", "observed"]


class ReviewView(NamedTuple):
    """One table of a review: its index levels, and the values at which other levels are fixed."""

    names: LevelNames
    selection: tuple[tuple[str, Any], ...] = ()
    is_by_excess: bool = False
    has_windows: bool = True


@dataclass(frozen=True, eq=False)
class ReviewAnalysis:
    """The internal state of an ``OEReview``: one table, whose statistics are computed on first use.

    Only ``levels`` holds every count. The other fields omit suppressed providers, and are rounded
    if the rule rounds. Outputs use only those.
    """

    levels: ReviewLevels
    view: ReviewView
    options: ReviewOptions
    data: ReviewData
    is_suppressed: BoolArray

    @property
    def level(self) -> float:
        """The confidence level of the intervals and flags."""
        return self.options.level

    @property
    def rule(self) -> SuppressionRule | None:
        """The suppression rule."""
        return self.options.rule

    @property
    def providers(self) -> ProviderIndex:
        """The rows of the table."""
        return self.data.providers

    @property
    def source(self) -> ReviewSource:
        """The origin of the counts."""
        return self.data.source

    @property
    def labels(self) -> ReviewLabels:
        """The words for providers and events."""
        return self.levels.layout.labels

    @property
    def period_name(self) -> str | None:
        """The index level that holds the period."""
        name = self.levels.layout.period_name
        return name if name in self.view.names else None

    @property
    def has_trend(self) -> bool:
        """Whether the table is divided into periods."""
        return self.period_name is not None

    @property
    def hierarchy(self) -> LevelNames:
        """The index levels other than the period, provider first."""
        return tuple(name for name in self.view.names if name != self.period_name)

    @property
    def periods(self) -> list[Any]:
        """The labels of the periods in the table, in calendar order."""
        if self.period_name is None:
            return []
        return group_cells(self.providers.index, [self.period_name])[0].tolist()

    @property
    def rolling(self) -> int | None:
        """The number of months, quarters or years in a period, if the table's periods overlap."""
        return self.levels.layout.rolling if self.has_trend and self.view.has_windows else None

    @property
    def has_overlap(self) -> bool:
        """Whether rows of the table share patients, because their periods overlap."""
        return bool(self.rolling or (self.has_trend and self.levels.disjoint_periods))

    @property
    def grouping_text(self) -> str:
        """The names of the index levels, as a phrase."""
        names = [str(name) for name in self.providers.index.names if name is not None]
        return " and ".join(names) or "provider"

    @property
    def row_noun(self) -> str:
        """The noun for a row of the table."""
        if self.hierarchy and self.hierarchy != self.levels.layout.hierarchy[:1]:
            return "group"
        if self.has_trend:
            return "provider-period" if self.hierarchy else "period"
        return "provider"

    def format_label(self, key: object) -> str:
        """Return the index entry ``key`` as text, with display names beside codes."""
        values = key if isinstance(key, tuple) else (key,)
        return ", ".join(
            map(self.labels.format_code, self.providers.index.names, values, strict=True)
        )

    @property
    def is_highlighted(self) -> BoolArray:
        """The mask of the rows that belong to a highlighted provider."""
        index, names = self.providers.index, self.levels.layout.hierarchy[:1]
        if not names or names[0] not in self.view.names:
            return np.zeros(len(index), bool)
        return index.get_level_values(names[0]).isin(self.labels.highlight)

    @cached_property
    def rounded_counts(self) -> RoundedCounts | None:
        """The counts after rounding, if the rule rounds."""
        if not (self.rule and self.rule.step):
            return None
        exact = self._exact_counts
        return RoundedCounts.from_exact_counts(exact, self.rule.step, self.source.is_estimated)

    @property
    def counts(self) -> ObservedExpectedCounts:
        """The published counts of the providers that are present."""
        return self.rounded_counts.counts if self.rounded_counts else self._exact_counts

    @property
    def excess_variance(self) -> ExcessVariance | None:
        """The variance of patients' counts beyond Poisson's."""
        return self._exact_counts.excess

    @cached_property
    def test(self) -> CountTest:
        """The test against the model, of the providers that are present."""
        if not len(self.counts.n):
            return self.counts.test
        periods = group_cells(self.providers.index, [self.period_name] if self.period_name else [])
        try:
            self.options.check_provider_count(self.providers.count_providers())
            test = self.options.build_test(self.counts, periods[1][self.providers.is_present])
        except DataError as error:
            if not (suppressed_count := self.is_suppressed.sum()):
                raise
            raise DataError(
                t"{Option('suppress', self.options.suppress)} hides "
                t"{format_count(suppressed_count, 'provider')}, which no statistic may use. "
                t"{error.message}"
            ) from None
        return self.rounded_counts.build_conservative_test(test) if self.rounded_counts else test

    @cached_property
    def peers(self) -> PeerComparison | None:
        """The comparison with peers, unless there are too few or the options omit it."""
        providers, levels, names = self.providers, self.levels, self.view.names
        if not self.options.compares_peers or providers.is_present.sum() < MIN_PEERS:
            return None
        is_partial = np.zeros(len(providers.index), bool)
        if len(levels.withheld_rows) and not self.rolling:
            is_partial = levels.find_withheld(names)
        return compare_with_peers(
            self.data,
            self.rounded_counts,
            self.options.find_rated(self.counts),
            is_partial[providers.is_present],
            self._peer_names,
        )

    def omit_peers(self) -> ReviewAnalysis:
        """Return the same analysis without the comparison with peers, which is never computed."""
        analysis = replace(self)
        vars(analysis)["peers"] = None
        return analysis

    @property
    def has_peers(self) -> bool:
        """Whether the table has the columns that compare providers with their peers."""
        return self.peers is not None

    @property
    def peer_test(self) -> CountTest:
        """The test against peers, of the providers that are present."""
        assert self.peers is not None
        return self.peers.test

    @property
    def flag_column(self) -> str:
        """The column of the flags with which findings lead."""
        return "peer_flag" if self.has_peers else "flag"

    @cached_property
    def table(self) -> pd.DataFrame:
        """The statistics of all providers. Outputs use ``build_published_table``."""
        return build_review_table(
            self.providers, self.counts, self.test, self.peers, self._reference_rates, self.options,
            self.is_suppressed,
        )  # fmt: skip

    def build_published_table(self, scale: float = 1) -> pd.DataFrame:
        """Return the table under the suppression rule, with ratios multiplied by ``scale``."""
        table, index = self.mask_table(self.table), self.providers.index
        if self.rule:
            excluded = table["excluded"].mask(self._is_exclusion_suppressed).to_numpy()
            step = self.rule.step
            table["excluded"] = round_counts(excluded, step) if step else excluded
        if check_positive("scale", scale) != 1:
            table[table.columns.intersection(RATIO_COLUMNS)] *= scale
        for name in table.columns.intersection(COUNT_COLUMNS):
            if (table[name].dropna() % 1 == 0).all():
                table[name] = table[name].astype("Int64" if table[name].hasnans else "int64")
        named_levels = [name for name in self.hierarchy if name in self.labels.names]
        for position, name in enumerate(named_levels):
            display_names = index.get_level_values(name).map(self.labels.names[name])
            table.insert(position, f"{name} name" if position else "name", display_names)
        return table

    def mask_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a copy of ``table``, by provider, with only the flags of a suppressed provider."""
        if self.rule is None:
            return table.copy()
        names = table.select_dtypes("number").columns
        table = table.astype(dict.fromkeys(names, float))
        table.loc[self.is_suppressed, names] = np.nan
        if self.rule.step:
            is_midpoint = table["expected"].between(0, self.rule.step / 2, inclusive="neither")
            table.loc[is_midpoint, names.intersection(["expected", "excess"])] = np.nan
        return table

    def select_flagged(self, column: str) -> pd.DataFrame:
        """Return the published rows that are ``high`` or ``low`` in ``column``."""
        table = self.build_published_table()
        return table[table[column].isin(["high", "low"])]

    @property
    def flagged(self) -> pd.DataFrame:
        """The published rows whose ``flag`` is ``high`` or ``low``."""
        return self.select_flagged("flag")

    @property
    def chance_flags(self) -> float:
        """The expected number of false flags among the published providers."""
        return float(self.table["chance"].sum())

    @property
    def peer_chance_flags(self) -> float:
        """The expected number of false flags against peers."""
        return float(self.table["peer_chance"].sum())

    @cached_property
    def dispersion(self) -> Dispersion:
        """The dispersion of the rated providers, in periods that do not overlap."""
        is_rated = self.options.find_rated(self.counts)
        if self.has_overlap:
            calendar, periods = self.levels.layout.calendar, self.levels.disjoint_periods
            if calendar is not None:
                periods = calendar.windows.index[:: -calendar.window_size].tolist()
            is_disjoint = self.providers.index.get_level_values(self.period_name).isin(periods)
            is_rated &= is_disjoint[self.providers.is_present]
        return estimate_dispersion(self.counts.test, is_rated, self.source.is_centred)

    @cached_property
    def top_level(self) -> ReviewAnalysis:
        """The coarsest table of the same patients, in which each occurs once."""
        levels, selection = self.levels, self.view.selection
        names = list(levels.layout.hierarchy[:1] if levels.disjoint_periods else levels.chain[0])
        names = [name for name in names if name not in dict(selection)]
        return analyse_view(
            self.levels, ReviewView(tuple(names), selection, False, bool(selection))
        )

    @cached_property
    def overall(self) -> pd.Series:
        """The published providers pooled, with no allowance for variation between them."""
        names, top = ["n", "observed", "expected", *INTERVAL_COLUMNS, "p_value"], self.top_level
        if not top.providers.is_present.any():
            return pd.Series(np.nan, names, name="All")
        if top.rounded_counts:
            counts = top.rounded_counts.sum_counts()
        else:
            counts = top.data.merge_cells(*group_cells(top.providers.index, ())).counts
        inference = [*counts.test.compute_interval(self.level), counts.test.compute_p_value()]
        values = [counts.n, counts.observed, counts.expected, counts.ratio]
        values += list(np.where(np.isnan(counts.ratio), np.nan, inference))
        return pd.Series(np.ravel(values), names, name="All")

    def list_levels(self) -> list[LevelNames]:
        """Return the index levels of each table in the hierarchy, coarsest first."""
        order_names, hierarchy = self.levels.layout.order_names, self.hierarchy
        prefixes = [hierarchy[: depth + 1] for depth in range(len(hierarchy))]
        tables = [
            order_names([*names, last]) for names in prefixes for last in (None, self.period_name)
        ]
        return list(dict.fromkeys([*tables, self.view.names]))

    def aggregate(self, names: Sequence[str]) -> ReviewAnalysis:
        """Return the table of totals by ``names``, which are among this table's index levels."""
        check_keys("by", names, self.view.names)
        return analyse_view(
            self.levels, self.view._replace(names=self.levels.layout.order_names(names))
        )

    def select_period(self, label: object = None) -> ReviewAnalysis:
        """Return the rows of one period, by default the latest."""
        selection = (*self.view.selection, self._find_period(label))
        return analyse_view(
            self.levels, self.view._replace(names=self.hierarchy, selection=selection)
        )

    def select_provider(self, provider: object, period: object = None) -> ReviewView:
        """Return the view of one provider's total, or of one part of it that a tuple names."""
        values, index = (
            provider if isinstance(provider, tuple) else (provider,),
            self.providers.index,
        )
        if not 0 < len(values) <= len(self.hierarchy):
            raise ClinpredError(
                t"{Option('provider', provider)} must have one value for each of the first columns "
                t"of {Option('by')}, which are {list(self.hierarchy)}. Pass a period as "
                t"{Option('period')}."
            )
        selection = [
            (name, self.labels.find_code(name, index.unique(name), value))
            for name, value in zip(self.hierarchy, values, strict=False)
        ]
        selection += [] if period is None else [self._find_period(period)]
        return ReviewView((), (*self.view.selection, *selection))

    def drill_down(self, provider: object, by: str, period: object = None) -> ReviewAnalysis:
        """Return one provider's rows divided by the column ``by``, most excess events first."""
        view, levels = self.select_provider(provider, period), self.levels
        if not isinstance(by, str) or by in dict(view.selection):
            raise ClinpredError(t"{Option('by', by)} must be one column that divides the provider.")
        if by not in levels.layout.names:
            levels = levels.get_extension(by)
        return analyse_view(levels, view._replace(names=(by,), is_by_excess=True))

    def suppress_counts(self, rule: RuleName) -> ReviewAnalysis:
        """Return this table under the suppression ``rule``."""
        levels = replace(self.levels, options=replace(self.levels.options, suppress=rule))
        return analyse_view(levels, self.view).check_options()

    def check_options(self) -> ReviewAnalysis:
        """Raise DataError now, and not on first use, if the options do not suit the data."""
        self.options.check_provider_count(self.levels.input_data.providers.count_providers())
        if self.test and self.options.peers and not self.has_peers:
            raise DataError(
                t"{Option('peers', True)} needs {MIN_PEERS} or more published providers with a "
                t"ratio in one period. Review more providers, or leave it out."
            )
        return self

    def _find_period(self, label: object) -> tuple[str, Any]:
        if (name := self.period_name) is None:
            raise ClinpredError(
                t"This review has no periods. Pass {Option('date')} and {Option('period')} to it."
            )
        periods = self.periods
        return name, periods[-1] if label is None else self.labels.find_code(name, periods, label)

    @cached_property
    def _exact_counts(self) -> ObservedExpectedCounts:
        return self.data.counts

    @cached_property
    def _peer_names(self) -> LevelNames:
        return select_peer_names(self.providers.index, self.hierarchy, self.period_name)

    @cached_property
    def _reference_rates(self) -> FloatArray:
        """The rate of each specialty over all periods, or in each as New York has it.

        A period's own rate would count a trend twice, unless the model is refitted in each period.
        """
        if self.options.reference_rate is not None:
            return np.full(len(self.counts.n), float(self.options.reference_rate))
        is_by_period = self.options.preset == "new_york"
        names = [name for name in self._peer_names if is_by_period or name != self.period_name]
        groups = group_cells(self.providers.index, names)[1][self.providers.is_present]
        return compute_pooled_rates(self.counts, groups)

    @cached_property
    def _is_exclusion_suppressed(self) -> BoolArray:
        """Only the finest table shows excluded rows, or its totals would give the hidden ones."""
        assert self.rule is not None
        excluded_counts = np.where(self.is_suppressed, 0, self.providers.excluded_counts)
        if self.view.names != self.levels.layout.names or self.levels.is_extended or self.rolling:
            return np.full(len(excluded_counts), self.source.flow.excluded > 0)
        return self.rule.find_suppressed_counts(self.providers.index, excluded_counts)


@dataclass(frozen=True, eq=False)
class _SelectedAnalysis(ReviewAnalysis):
    """The ``cells`` of the table ``parent``, with the tests that they have there."""

    parent: ReviewAnalysis
    cells: IntArray

    def _select_groups[T](self, value: T) -> T:
        is_present = self.parent.providers.is_present
        return select_groups(value, (np.cumsum(is_present) - 1)[self.cells[is_present[self.cells]]])

    @cached_property
    def _exact_counts(self) -> ObservedExpectedCounts:
        if not self.providers.is_present.any():
            return self.data.counts
        return self._select_groups(self.parent._exact_counts)

    @cached_property
    def test(self) -> CountTest:
        return self._select_groups(self.parent.test) if len(self.counts.n) else self.counts.test

    @cached_property
    def peers(self) -> PeerComparison | None:
        peers = self._select_groups(self.parent.peers)
        return peers if peers and peers.is_compared.any() else None

    @cached_property
    def _reference_rates(self) -> FloatArray:
        return self._select_groups(self.parent._reference_rates)

    @cached_property
    def _is_exclusion_suppressed(self) -> BoolArray:
        return self.parent._is_exclusion_suppressed[self.cells]


def analyse_levels(levels: ReviewLevels) -> ReviewAnalysis:
    """Return the analysis of the finest table."""
    return analyse_view(levels, ReviewView(levels.layout.names)).check_options()


def analyse_view(levels: ReviewLevels, view: ReviewView) -> ReviewAnalysis:
    """Return the analysis of one table of ``levels``, which is built once."""
    layout = levels.layout
    has_period = layout.period_name in [*view.names, *dict(view.selection)]
    view = view._replace(
        has_windows=view.has_windows and has_period and layout.rolling is not None,
        is_by_excess=view.is_by_excess and bool(view.selection),
    )
    if view not in levels.cache:
        levels.cache[view] = (_select_cells if view.selection else _analyse_table)(levels, view)
    return levels.cache[view]


def _analyse_table(levels: ReviewLevels, view: ReviewView) -> ReviewAnalysis:
    """Suppression comes first, so that no statistic depends on a suppressed provider."""
    data, is_suppressed = levels.publish_table(view.names, view.has_windows)
    options = levels.options
    if view.names != levels.layout.names or levels.is_extended:
        has_providers = bool(set(view.names) - {levels.layout.period_name})
        provider_count = data.providers.count_providers() if has_providers else 1
        options = options.adapt_to_provider_count(provider_count)
    return ReviewAnalysis(levels, view, options, data, is_suppressed)


def _select_cells(levels: ReviewLevels, view: ReviewView) -> ReviewAnalysis:
    selection = dict(view.selection)
    names = levels.layout.order_names([*view.names, *selection])
    parent = analyse_view(levels, ReviewView(names, has_windows=view.has_windows))
    index = parent.providers.index
    matches = [index.get_level_values(name) == value for name, value in selection.items()]
    cells = np.flatnonzero(np.all(matches, axis=0))
    if not len(cells):
        labels = ", ".join(map(str, selection.values()))
        raise DataError(f"There are no rows for {labels}. Choose another provider or period.")
    if view.is_by_excess:
        excess = parent.providers.expand_values(parent.counts.observed - parent.counts.expected)
        cells = cells[np.argsort(-excess[cells], kind="stable")]
    selected_index = drop_levels(index[cells], list(selection))
    data = parent.data.copy_cells(selected_index, cells, np.arange(len(cells)))
    is_suppressed = parent.is_suppressed[cells]
    return _SelectedAnalysis(levels, view, parent.options, data, is_suppressed, parent, cells)
