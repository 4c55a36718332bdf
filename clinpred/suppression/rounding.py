"""Counts rounded for publication, and a test that uses only the rounded values."""

from dataclasses import dataclass, replace

import numpy as np

from clinpred.metrics.calibration.observed_expected import ObservedExpectedCounts
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.counts.count_tests import (
    MIN_EXPECTED,
    CountTest,
    ScaledCountTest,
    Tails,
    to_scaled_test,
)
from clinpred.numerics.tolerance import round_down, round_up


def round_counts(counts: FloatArray, step: int) -> FloatArray:
    """Round to the nearest multiple of ``step``, with halves rounded up."""
    return round_down(counts / step + 0.5) * step


@dataclass(frozen=True, eq=False)
class RoundedCounts:
    """Rounded counts, and the range of the unrounded ones that they stand for.

    ``counts.test`` includes the variance of the rounding error, and ``scale`` is its design effect
    without that. An observed count is within ``margin`` of its rounded value.
    """

    counts: ObservedExpectedCounts
    margin: float
    expected_lower: FloatArray
    expected_upper: FloatArray
    scale: FloatArray

    @classmethod
    def from_exact_counts(
        cls, exact: ObservedExpectedCounts, step: int, is_estimated: bool
    ) -> RoundedCounts:
        """Round to multiples of ``step``. Expected counts are rounded too, as they can give n or O.

        One that would round to 0 is known within a factor of about 2, and taken as the midpoint.
        """
        n, events, observed, expected, max_count = (
            round_counts(values, step)
            for values in (exact.n, exact.events, exact.observed, exact.expected, exact.max_count)
        )
        power = np.minimum(
            2 ** np.floor(np.log2(np.maximum(exact.expected, MIN_EXPECTED)) + 1e-9), 1
        )
        lower = np.where(expected > 0, expected - step / 2, power)
        upper = np.where(power < 1, 2 * power, expected + step / 2)
        midpoint, margin = (lower + upper) / 2, step / 2 if is_estimated else step // 2
        scaled = to_scaled_test(exact.test)
        scale = round_up(scaled.scale * 10) / 10
        limit = round_counts(scaled.max_count, step) + step / 2
        test = ScaledCountTest(
            np.nan_to_num(observed), np.minimum(midpoint, limit), limit, scaled.mid_p_weight, scale
        )
        error_variance = ((observed > 0) * step**2 + (upper - lower) ** 2) / 12
        test = replace(test, scale=scale * (1 + error_variance / test.variance))
        counts = ObservedExpectedCounts(
            n, events, observed, midpoint * (exact.expected >= MIN_EXPECTED), test, max_count
        )
        return cls(counts, margin, lower, upper, scale)

    def build_conservative_test(self, test: CountTest) -> RoundedTest:
        """Return ``test``, a test of ``counts``, as one that holds for all the unrounded counts."""
        exact = replace(test, scale=self.scale) if isinstance(test, ScaledCountTest) else test
        # A whole count that rounds to 0 is 0, since the small ones are hidden.
        margins = np.where((test.observed > 0) | (self.margin % 1 > 0), self.margin, 0)
        high = replace(
            exact, observed=np.maximum(test.observed - margins, 0), expected=self.expected_upper
        )
        low = replace(exact, observed=test.observed + margins, expected=self.expected_lower)
        return RoundedTest(
            test.observed,
            test.expected,
            test.max_count,
            test.mid_p_weight,
            test,
            low,
            high,
            self.margin,
        )

    def scale_expected(self, factors: FloatArray) -> RoundedCounts:
        """Return the counts with the range of each expected count multiplied by ``factors``."""
        lower, upper = self.expected_lower * factors, self.expected_upper * factors
        return replace(self, expected_lower=lower, expected_upper=upper)

    def sum_counts(self) -> ObservedExpectedCounts:
        """Return the sums of the rounded counts, tested with the sum of their variances."""
        counts, is_defined = self.counts, ~np.isnan(self.counts.observed)
        columns = np.array([counts.n, counts.observed, counts.expected])
        n, observed, expected = columns[:, is_defined].sum(1, keepdims=True)
        total = ObservedExpectedCounts.from_poisson_counts(
            n, observed, expected, counts.test.mid_p_weight
        )
        scale = np.maximum(
            counts.test.variance[is_defined].sum() / total.test.expected, MIN_EXPECTED
        )
        return replace(total, test=replace(to_scaled_test(total.test), scale=scale))


@dataclass(frozen=True, eq=False)
class RoundedTest(CountTest):
    """A test that rejects only if it would for every count that rounds to the published one.

    ``high`` tests the minimum observed count against the maximum expected one, ``low`` the reverse,
    and ``nominal`` the rounded counts. Intervals cover those of all the counts between.
    """

    nominal: CountTest
    low: CountTest
    high: CountTest
    margin: float

    @property
    def sd(self) -> float:
        """The SD between providers that the test allows for."""
        return getattr(self.nominal, "sd", 0.0)

    def compute_tails(
        self, count: FloatArray, shift: FloatArray | float, mid_p_weight: float
    ) -> Tails:
        return self.nominal.compute_tails(count, shift, mid_p_weight)

    def compute_z_scores(self) -> FloatArray:
        return np.maximum(self.high.compute_z_scores(), 0) + np.minimum(
            self.low.compute_z_scores(), 0
        )

    def compute_interval(self, level: float) -> Tails:
        return self.high.compute_interval(level)[0], self.low.compute_interval(level)[1]

    def compute_limits(self, level: float) -> Tails:
        lower = self.low.compute_limits(level)[0] - (self.low.observed - self.observed)
        return np.maximum(lower, 0), self.high.compute_limits(level)[1] + self.margin
