"""A test of each count against the centre and the usual variation of its group. It is our own.

Variation between providers is known in two forms (Spiegelhalter 2005): a multiple of the sampling
variance, or a variance of the log ratio that is added to it. The form is chosen by likelihood.
The centre and the variance are estimated without the outliers, and corrected for that truncation,
as in reweighted least trimmed squares (Rousseeuw and Leroy 1987).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray, sum_by_group
from clinpred.numerics.counts.count_tests import MIN_EXPECTED, ScaledCountTest, Tails, mix_tails
from clinpred.numerics.counts.overdispersion import compute_negative_binomial_tails
from clinpred.numerics.counts.selection import select_groups

_CUTOFFS = (1.3, 1.3, 1.7, 3.0, 3.0)
"""The largest absolute z-score that each refit retains: first to find outliers, then to readmit."""
_EXPONENTS = np.array([[0.0], [0.5], [1.0]])
"""The forms of the extra variance, from a multiple of the sampling variance to an additive one."""
_MIN_OUTLIER_EXCESS = 2.0
_ITERATION_COUNT = 6


@dataclass(frozen=True, eq=False, kw_only=True)
class PeerTest(ScaledCountTest):
    """A scaled count whose variance is further multiplied by ``inflation``.

    Where that variance exceeds Poisson's, the count is negative binomial, which is more skewed.
    A count that is nearer to its maximum than to 0 is treated through its complement.
    """

    inflation: FloatArray

    @property
    def variance(self) -> FloatArray:
        return super().variance * self.inflation

    def compute_tails(
        self, count: FloatArray, shift: FloatArray | float, mid_p_weight: float
    ) -> Tails:
        mean = np.maximum(self.compute_mean(shift + np.zeros(len(count))), MIN_EXPECTED)
        is_mirrored = 2 * mean > self.max_count
        mean, count = (np.where(is_mirrored, self.max_count - v, v) for v in (mean, count))
        mean = np.maximum(mean, MIN_EXPECTED)
        scale = self.scale * self.inflation
        excess_ratio = scale * (1 - mean / self.max_count) - 1
        is_wide, tails = excess_ratio > 1e-6, np.empty((2, *mean.shape))
        count, max_count, scale = (
            np.broadcast_to(v, mean.shape) for v in (count, self.max_count, scale)
        )
        below, above = (
            compute_negative_binomial_tails(k[is_wide], mean[is_wide], excess_ratio[is_wide])
            for k in (count, count + 1)
        )
        tails[:, is_wide] = mix_tails(below, above, mid_p_weight)
        narrow = ScaledCountTest(
            count[~is_wide], mean[~is_wide], max_count[~is_wide], mid_p_weight, scale[~is_wide]
        )
        tails[:, ~is_wide] = narrow.compute_tails(narrow.observed, 0.0, mid_p_weight)
        low, high = np.where(is_mirrored, tails[::-1], tails)
        return low, high


def build_peer_test(test: ScaledCountTest, groups: IntArray, is_member: BoolArray) -> PeerTest:
    """Return ``test`` about the centre of each group, with the variance between its members."""
    peer_test = PeerTest(
        test.observed, test.expected, test.max_count, test.mid_p_weight, test.scale,
        inflation=np.ones(len(groups)),
    )  # fmt: skip
    peer_test = _refit_groups(peer_test, groups, is_member, 1.0)
    for cutoff in _CUTOFFS:
        # A difference of one or two events is no outlier, or sparse groups would lose every event.
        is_outlier = np.abs(peer_test.observed - peer_test.expected) > _MIN_OUTLIER_EXCESS
        z = select_groups(peer_test, np.flatnonzero(is_outlier)).compute_z_scores()
        is_outlier[is_outlier] = np.abs(z) > cutoff
        truncated_variance = special.chdtr(3, cutoff**2) / special.chdtr(1, cutoff**2)
        peer_test = _refit_groups(peer_test, groups, is_member & ~is_outlier, truncated_variance)
    return peer_test


def _refit_groups(
    test: PeerTest, groups: IntArray, is_retained: BoolArray, truncated_variance: float
) -> PeerTest:
    """Return ``test`` with the centre and inflation that the retained counts give."""
    for _ in range(2):
        test = _shift_centre(test, groups, is_retained)
        inflation = _estimate_inflation(test, groups, is_retained, truncated_variance)
        test = replace(test, inflation=inflation)
    return test


def _shift_centre(test: PeerTest, groups: IntArray, is_retained: BoolArray) -> PeerTest:
    """Move each group's expected counts towards the observed, weighted by their precision."""
    weights = is_retained / (test.scale * test.inflation)
    # Half an event on each side keeps the centre of a group without events finite.
    observed, expected = (
        np.bincount(groups, weights * v) + 0.5 for v in (test.observed, test.expected)
    )
    shift = np.log(observed / expected)
    if test.is_bounded:
        total = np.bincount(groups, weights * test.max_count) + 1
        shift += np.log((total - expected) / (total - observed))
    return replace(test, expected=np.maximum(test.compute_mean(shift[groups]), MIN_EXPECTED))


def _estimate_inflation(
    test: PeerTest, groups: IntArray, is_retained: BoolArray, truncated_variance: float
) -> FloatArray:
    """Return each count's total variance over its sampling variance, averaged over the forms."""
    group_count = int(groups.max()) + 1

    def sum_retained(values: FloatArray) -> FloatArray:
        return sum_by_group(groups, values * is_retained, group_count)

    variance = test.variance / test.inflation
    information, member_counts = (
        variance / test.scale**2,
        np.bincount(groups, is_retained, group_count),
    )
    correction = member_counts / np.maximum(member_counts - 1, 1) / truncated_variance
    squares = (test.observed - test.expected) ** 2 / variance * correction[groups]
    # The squared residual of a Poisson count has the variance 2 + 1 / mean.
    precision = 1 / (2 + 1 / information)
    sizes = information**_EXPONENTS
    inflation = np.broadcast_to(test.inflation, sizes.shape)
    for _ in range(_ITERATION_COUNT):
        weights = precision * sizes / inflation**2
        extra = sum_retained(weights * (squares - 1)) / np.maximum(
            sum_retained(weights * sizes), 1e-300
        )
        inflation = 1 + np.maximum(extra, 0)[:, groups] * sizes
    log_likelihood = -sum_retained(precision * (np.log(inflation) + squares / inflation))
    return (special.softmax(log_likelihood, axis=0)[:, groups] * inflation).sum(0)
