"""The count of events among patients whose risks differ, for many groups at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.chunking import CHUNK_ELEMENTS
from clinpred.numerics.counts.case_mix import MAX_EXACT_ROWS, CaseMix
from clinpred.numerics.counts.count_tests import CountTest, Tails
from clinpred.numerics.counts.fourier_counts import FourierCountTest
from clinpred.numerics.counts.tabulated_counts import (
    TabulatedCountTest,
    compute_table_lengths,
    tabulate_log_weights,
)


@dataclass(frozen=True, eq=False)
class PoissonBinomialTest(CountTest):
    """The test of a count of independent events with known risks.

    Small groups are tabulated, in batches that fit the processor's cache. The others, and any whose
    table would underflow, use the characteristic function.
    """

    case_mix: CaseMix

    @cached_property
    def variance(self) -> FloatArray:
        return self.case_mix.compute_variance()

    def compute_tails(
        self, count: FloatArray, shift: FloatArray | float, mid_p_weight: float
    ) -> Tails:
        shifts = shift + np.zeros(len(count))
        low, high = self._map_batches(
            lambda test, i: test.compute_tails(count[i], shifts[..., i], mid_p_weight)
        )
        return low, high

    def compute_interval(self, level: float) -> Tails:
        lower, upper = self._map_batches(lambda test, _: test.compute_interval(level))
        return lower, upper

    def compute_limits(self, level: float) -> Tails:
        lower, upper = self._map_batches(lambda test, _: test.compute_limits(level))
        return lower, upper

    def compute_false_alarm_rate(self, lower: FloatArray, upper: FloatArray) -> FloatArray:
        return self._map_batches(lambda test, i: test.compute_false_alarm_rate(lower[i], upper[i]))

    def compute_detectable_ratio(self, upper: FloatArray, power: float) -> FloatArray:
        # A limit that allows for variation between providers can lie beyond the tables.
        counts = np.where(upper < self.max_count, upper, 0)
        is_tabulated = (counts <= self.expected + 5 * np.sqrt(self.expected) + 10).all()
        batches = self._batches if is_tabulated else list(self._build_batches(counts))
        return self._map_batches(
            lambda test, i: test.compute_detectable_ratio(upper[i], power), batches
        )

    def _map_batches(
        self,
        function: Callable[[CountTest, IntArray], ArrayLike],
        batches: list[tuple[CountTest, IntArray]] | None = None,
    ) -> FloatArray:
        """Return the (..., group) values of a function of each batch's test and groups."""
        tests, groups = zip(*(batches or self._batches), strict=True)
        values = np.concatenate(list(map(function, tests, groups, strict=True)), -1)
        return values[..., np.argsort(np.concatenate(groups))]

    @cached_property
    def _batches(self) -> list[tuple[CountTest, IntArray]]:
        return list(self._build_batches(self.observed))

    def _build_batches(self, counts: FloatArray) -> Iterator[tuple[CountTest, IntArray]]:
        """Yield tests that are accurate near ``counts``, each with the indices of its groups."""
        n, is_pending = self.max_count, np.ones(len(counts), bool)
        lengths = compute_table_lengths(counts, self.expected, n)
        is_fractional = self.case_mix.sum_unweighted(self.case_mix.weights % 1) > 0
        small_groups = np.flatnonzero((n <= MAX_EXACT_ROWS) & ~is_fractional)
        small_groups = small_groups[np.argsort(lengths[small_groups], kind="stable")]
        batch_codes = np.cumsum(lengths[small_groups]) // CHUNK_ELEMENTS
        for groups in np.split(small_groups, np.flatnonzero(np.diff(batch_codes)) + 1):
            if len(groups := groups[np.argsort(-n[groups], kind="stable")]):
                case_mix = self.case_mix.select_groups(groups)
                table, is_accurate = tabulate_log_weights(case_mix, int(lengths[groups].max()))
                if len(groups := groups[is_accurate]):
                    is_pending[groups] = False
                    table = table.compress(is_accurate, 1)
                    yield TabulatedCountTest(*self._select_counts(groups), table), groups
        if len(groups := np.flatnonzero(is_pending)):
            case_mix = self.case_mix.select_groups(groups)
            yield FourierCountTest(*self._select_counts(groups), case_mix), groups

    def _select_counts(self, groups: IntArray) -> tuple[FloatArray, FloatArray, FloatArray, float]:
        return (
            self.observed[groups],
            self.expected[groups],
            self.max_count[groups],
            self.mid_p_weight,
        )
