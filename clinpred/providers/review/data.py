"""The data of a review, their recalibration, and their restriction to publishable providers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from clinpred.errors import DataError
from clinpred.frames.rows import RowFlow
from clinpred.messages import Option
from clinpred.metrics.calibration.observed_expected import (
    ObservedExpectedCounts,
    count_observed_expected,
)
from clinpred.metrics.predictions import APPARENT_ORIGINS, Origin, Predictions
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.chunking import map_chunks
from clinpred.numerics.counts.count_tests import to_scaled_test
from clinpred.numerics.counts.selection import expand_ranges
from clinpred.numerics.links import LOGIT
from clinpred.numerics.ranks import argsort_stable
from clinpred.providers.inputs.provider_index import ProviderIndex
from clinpred.providers.review.recalibration import shift_predictions, solve_shift
from clinpred.suppression.rounding import round_counts
from clinpred.suppression.rules import SuppressionRule

MAX_STACKED_ROWS = 20_000_000
_BINS_PER_LOGIT = 32

type DesignBuilder = Callable[[IntArray], tuple[FloatArray, FloatArray | None]]
"""Maps row indices to the design matrix, of shape (rows, coefficients), and the offset."""


@dataclass(frozen=True, eq=False)
class ReviewSource:
    """The origin of a review's counts.

    Patient rows have ``predictions``. A table of counts has ``row_counts``: n, O and E, with the
    shape (3, rows in use). ``build_design`` is None unless a model is reviewed on its development
    data. ``shift`` is the review's recalibration, on the link scale.
    """

    origin: Origin
    flow: RowFlow
    predictions: Predictions | None = None
    build_design: DesignBuilder | None = None
    shift: float | None = None
    notes: tuple[str, ...] = ()
    row_counts: FloatArray | None = None

    @property
    def is_centred(self) -> bool:
        """Whether the expected total was fitted to these rows."""
        return self.shift is not None or self.origin in APPARENT_ORIGINS

    @property
    def is_estimated(self) -> bool:
        """Whether observed counts are estimates, because of censoring or sampling weights."""
        return self.predictions is not None and self.predictions.is_estimated

    @property
    def has_units(self) -> bool:
        """Whether the rows lie in clusters or survey strata."""
        return self.predictions is not None and self.predictions.weighting.has_units

    @property
    def is_risk(self) -> bool:
        """Whether the rows are patients with predicted probabilities."""
        return self.predictions is not None and self.predictions.outcome.is_risk

    def select_rows(self, rows: IntArray) -> ReviewSource:
        """Return the source of ``rows``, which may repeat. The notes still cover all rows."""
        if self.row_counts is not None:
            return replace(self, row_counts=self.row_counts[:, rows])
        assert self.predictions is not None
        if not len(rows):
            return replace(self, row_counts=np.empty((3, 0)))
        selection = self.predictions.select_rows(rows)
        return replace(self, predictions=replace(selection, flow=self.predictions.flow))

    def apply_shift(self, shift: float) -> ReviewSource:
        """Return the source with ``shift`` added to every expectation on the link scale."""
        if self.predictions is not None:
            return replace(
                self, predictions=shift_predictions(self.predictions, shift), shift=shift
            )
        assert self.row_counts is not None
        return replace(self, row_counts=self.row_counts * [[1], [1], [np.exp(shift)]], shift=shift)


@dataclass(frozen=True, eq=False)
class ReviewData:
    """The cells of one table, and the rows that they hold."""

    providers: ProviderIndex
    source: ReviewSource
    mid_p_weight: float

    @cached_property
    def counts(self) -> ObservedExpectedCounts:
        """The counts of the providers that are present."""
        source, codes, weight = self.source, self.providers.codes, self.mid_p_weight
        if source.row_counts is None:
            assert source.predictions is not None
            return count_observed_expected(source.predictions, codes, weight)
        n, observed, expected = (np.bincount(codes, v).astype(float) for v in source.row_counts)
        counts = ObservedExpectedCounts.from_poisson_counts(n, observed, expected, weight)
        counts = replace(counts, max_count=np.fmin(n, np.inf))
        if (source.row_counts[0] % 1 != 0).any():  # n is absent, or is person-time
            return counts
        test = to_scaled_test(counts.test)
        max_count = np.maximum(n, test.expected)
        return replace(counts, test=replace(test, max_count=max_count))

    def find_suppressed(self, rule: SuppressionRule, is_forced: BoolArray) -> BoolArray:
        """Return the mask of the cells that ``rule`` hides, given that ``is_forced`` are hidden."""
        providers, counts = self.providers, self.counts
        is_suppressed = rule.find_suppressed(
            providers.index[providers.is_present],
            counts.events,
            np.nan_to_num(counts.n),
            counts.expected,
            bool(np.isfinite(counts.max_count).all()),
            is_forced[providers.is_present],
        )
        return providers.expand_values(is_suppressed, False)

    def solve_shift(self, step: int | None) -> float:
        """Return the shift that equates the expected total to the observed, rounded to ``step``."""
        counts, multiplier = self.source.row_counts, 1.0
        if step and (observed := np.nan_to_num(self.counts.observed)).any():
            multiplier = round_counts(observed, step).sum() / observed.sum()
        if counts is None:
            assert self.source.predictions is not None
            return solve_shift(self.source.predictions, multiplier)
        if not counts[1:].any(1).all():
            raise DataError(
                t"{Option('recalibrate', True)} needs some observed and expected events. "
                t"Leave it out."
            )
        return float(np.log(multiplier * counts[1].sum() / counts[2].sum()))

    def clear_cells(self, is_cleared: BoolArray) -> ReviewData:
        """Return the data without the rows of the cells that ``is_cleared`` marks."""
        providers = self.providers
        if (is_kept := ~is_cleared[providers.is_present]).all():
            return self
        rows = np.flatnonzero(is_kept[providers.codes])
        providers = replace(
            providers,
            is_present=providers.is_present & ~is_cleared,
            codes=(np.cumsum(is_kept) - 1)[providers.codes[rows]],
        )
        return replace(self, providers=providers, source=self.source.select_rows(rows))

    def merge_cells(self, index: pd.Index, targets: IntArray) -> ReviewData:
        """Return the data with each cell added to the cell of ``index`` in ``targets``."""
        providers = self._map_providers(index, np.arange(len(targets)), targets)
        ranks = (np.cumsum(providers.is_present) - 1)[targets[self.providers.is_present]]
        return replace(self, providers=replace(providers, codes=ranks[self.providers.codes]))

    def copy_cells(self, index: pd.Index, cells: IntArray, targets: IntArray) -> ReviewData:
        """Return the cells ``index``, with the rows of ``cells[i]`` added to ``targets[i]``."""
        providers, old = self._map_providers(index, cells, targets), self.providers
        is_present = old.is_present[cells]
        cells = (np.cumsum(old.is_present) - 1)[cells[is_present]]
        targets = (np.cumsum(providers.is_present) - 1)[targets[is_present]]
        order, all_sizes = self._rows_by_cell
        sizes, starts = all_sizes[cells], (np.cumsum(all_sizes) - all_sizes)[cells]
        if (row_count := sizes.sum()) > max(MAX_STACKED_ROWS, len(order)):
            raise DataError(
                t"The windows of {Option('rolling')} hold {row_count:,} rows, and the limit is "
                t"{MAX_STACKED_ROWS:,}. Use quarters, or select later dates with {Option('where')}."
            )
        rows = order[expand_ranges(starts, sizes)]
        providers = replace(providers, codes=targets.repeat(sizes))
        return replace(self, providers=providers, source=self.source.select_rows(rows))

    def pool_rows(self) -> ReviewData:
        """Return the data with a cell's patients of nearly equal risk merged, if they are binomial.

        O and E are unchanged, and the variance changes by less than 1 part in 40,000.
        """
        source, predictions = self.source, self.source.predictions
        if (
            not source.is_risk
            or source.is_estimated
            or source.has_units
            or not len(self.providers.codes)
        ):
            return self
        assert predictions is not None
        bins = (map_chunks(LOGIT.forward, predictions.risk) * _BINS_PER_LOGIT // 1).astype(np.intp)
        bins = 2 * (bins - bins.min()) + (predictions.y > 0)
        pools, keys = pd.factorize(self.providers.codes * (bins.max() + 1) + bins)
        rows = np.empty(len(keys), np.intp)
        rows[pools] = np.arange(len(pools))
        weights = np.bincount(pools, predictions.weights)
        risk = np.bincount(pools, predictions.weights * predictions.risk) / weights
        pooled = replace(predictions.select_rows(rows), risk=risk, weights=weights)
        return replace(
            self,
            providers=replace(self.providers, codes=self.providers.codes[rows]),
            source=replace(source, predictions=pooled, build_design=None),
        )

    @cached_property
    def _rows_by_cell(self) -> tuple[IntArray, IntArray]:
        """The rows in order of their cell, and the number in each cell that is present."""
        return argsort_stable(self.providers.codes), np.bincount(self.providers.codes)

    def _map_providers(self, index: pd.Index, cells: IntArray, targets: IntArray) -> ProviderIndex:
        """Return the providers of ``copy_cells``, still with the old ``codes``."""
        old = self.providers

        def sum_cells(values: BoolArray | IntArray | bool) -> IntArray:
            values = np.broadcast_to(values, len(old.index))[cells]
            return np.bincount(targets, values, len(index)).astype(np.intp)

        return ProviderIndex(
            index,
            sum_cells(old.is_present) > 0,
            old.codes,
            sum_cells(old.excluded_counts),
            sum_cells(old.is_suppressed_at_source) > 0,
        )
