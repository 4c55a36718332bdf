"""Counts that vary more than a Poisson model allows: the test for it, and the extra variance."""

from typing import NamedTuple

import numpy as np
from scipy import special

from clinpred.numerics.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    compute_tail_sums,
    divide_or_nan,
    dot,
)
from clinpred.numerics.inference.intervals import (
    compute_satterthwaite_df,
    compute_student_width_ratio,
)

CRITICAL_Z = 1.96
"""For each of two one-sided tests, which together fire for about 5% of Poisson samples."""
MIN_PATIENTS_PER_OUTLIER = 200
_MIN_DF, _PRIOR_DF = 4, 10


def detect_overdispersion(
    y: FloatArray, mean: FloatArray, weights: FloatArray, parameter_count: int
) -> BoolArray:
    """Return whether counts show extra variance in proportion to their fitted mean, or to its
    square.

    These are the score tests of Dean (1992), with each leverage taken in proportion to the mean
    where its own value matters. Leading axes are a batch.
    """
    mean, n = np.maximum(mean, 1e-100), weights.sum(-1)
    excess, squares = (y - mean) ** 2 - y, dot(weights, mean**2)
    linear_z = (dot(weights, excess / mean) + parameter_count) / np.sqrt(2 * n)
    quadratic_z = (dot(weights, excess) + parameter_count * squares / dot(weights, mean)) / np.sqrt(
        2 * squares
    )
    return (np.maximum(linear_z, quadratic_z) > CRITICAL_Z) & (n > parameter_count)


class ExcessVariance(NamedTuple):
    """A patient's variance beyond Poisson's, as ``linear * mean`` or as ``square * mean**2``.

    ``factor`` is the variance observed, over Poisson's, without ``outlier_count`` outlying rows.
    ``linear`` and ``square`` are arrays by group if the groups differ in their variance.
    """

    linear: FloatArray | float
    square: FloatArray | float
    factor: float
    outlier_count: int = 0

    def compute_excess_ratio(
        self, mean: FloatArray, concentration: FloatArray | float = 1.0
    ) -> FloatArray:
        """Return the extra variance over the mean. Data seldom show the form, so it is the greater.

        For a total, ``concentration`` is the sum of its patients' squared shares.
        """
        extra = np.maximum(self.linear, self.square * concentration * mean)
        # With more, nearly every total would be 0, and one under the mean could count as high.
        return np.minimum(extra, 20 * (1 + mean))


def estimate_excess_variance(
    y: FloatArray,
    expected: FloatArray,
    weights: FloatArray,
    codes: IntArray,
    *,
    is_by_group: bool = False,
) -> ExcessVariance | None:
    """Return the extra variance among patients of the same group; None unless it is detected.

    Each group's expected counts are scaled to its observed total, so that differences between
    groups do not count. Both forms are moment estimates that allow for small groups. For their own
    error, they are raised as far as Student's 95% interval exceeds the normal one. With
    ``is_by_group``, each group has its own estimate if Levene's test finds that groups differ.
    """
    group_count = int(codes.max()) + 1
    fit = _WithinGroupFit(y, expected, weights, codes)
    outlier_rows = fit.find_outliers() if codes.any() and fit.is_overdispersed else fit.rows[:0]
    if len(outlier_rows):
        rows = np.delete(np.arange(len(y)), outlier_rows)
        fit = _WithinGroupFit(y[rows], expected[rows], weights[rows], codes[rows])
    if not fit.is_overdispersed:
        return None
    y, weights = fit.y, fit.weights
    df = min(
        compute_satterthwaite_df(fit.errors, weights, weights), weights.sum() - fit.parameter_count
    )
    poisson, variance = float(weights @ fit.mean), float(weights @ fit.errors)
    extra = variance * compute_student_width_ratio(max(df, 2), 0.95) ** 2 - poisson
    squares = max(weights @ (y * (fit.total - y) * fit.odds), weights @ fit.mean**2 / 10)
    excess = ExcessVariance(
        extra / poisson, float(extra / squares), variance / poisson, len(outlier_rows)
    )
    if is_by_group and fit.has_unequal_variances(excess):
        return fit.estimate_by_group(excess, group_count)
    return excess if excess.factor > 1 else None


class _WithinGroupFit:
    """The patients who can differ from their group, each with a share of its observed total."""

    def __init__(
        self, y: FloatArray, expected: FloatArray, weights: FloatArray, codes: IntArray
    ) -> None:
        observed_totals, expected_totals = (
            np.bincount(codes, weights * y),
            np.bincount(codes, weights * expected),
        )
        proportion = divide_or_nan(expected, expected_totals[codes])
        self.rows = rows = np.flatnonzero(
            (proportion > 0) & (proportion < 1 - 1e-9) & (observed_totals[codes] > 0)
        )
        self.y, self.weights, self.total = y[rows], weights[rows], observed_totals[codes[rows]]
        self.codes = codes[rows]
        self.mean, self.odds = (
            proportion[rows] * self.total,
            proportion[rows] / (1 - proportion[rows]),
        )
        self.errors = (self.y - self.mean) ** 2 * (1 + self.odds)
        self.parameter_count = int(np.count_nonzero(np.bincount(codes[rows])))
        self.is_overdispersed = self.y.any() and detect_overdispersion(
            self.y, self.mean, self.weights, self.parameter_count
        )

    def has_unequal_variances(self, pooled: ExcessVariance) -> bool:
        """Return whether absolute Pearson residuals differ between groups (Levene 1960), at 5%."""
        weights, group_count = self.weights, self.parameter_count
        if pooled.factor <= 1 or group_count < 2 or weights.sum() <= group_count:
            return False
        variances = self.mean * (1 + pooled.compute_excess_ratio(self.mean))
        values = np.sqrt(self.errors / variances)
        means = divide_or_nan(*(np.bincount(self.codes, w) for w in (weights * values, weights)))
        between = weights @ (means[self.codes] - np.average(values, weights=weights)) ** 2
        within = weights @ (values - means[self.codes]) ** 2
        df = group_count - 1, weights.sum() - group_count
        return bool(between * df[1] > special.fdtri(*df, 0.95) * within * df[0])

    def estimate_by_group(self, pooled: ExcessVariance, group_count: int) -> ExcessVariance:
        """Return each group's own extra variance, raised by (t / z) squared. This is our own rule.

        A group that seems less variable than the ``pooled`` estimate is moved towards it, as if
        that came from ``_PRIOR_DF`` more patients. A more variable group is not.
        """

        def sum_groups(values: FloatArray | float) -> FloatArray:
            return np.bincount(self.codes, self.weights * values, group_count)

        df, poisson = np.maximum(sum_groups(1.0) - 1, 0), np.maximum(sum_groups(self.mean), 1e-100)
        width_ratios = special.stdtrit(np.maximum(df, _MIN_DF), 0.975) / CRITICAL_Z
        extra = np.maximum(sum_groups(self.errors) * width_ratios**2 - poisson, 1e-6 * poisson)
        squares = np.maximum(
            sum_groups(self.y * (self.total - self.y) * self.odds), sum_groups(self.mean**2) / 10
        )
        own = (df > 0) * extra / np.maximum([poisson, squares], 1e-100)
        shortfall = np.maximum([[pooled.linear], [pooled.square]] - own, 0)
        linear, square = own + shortfall * _PRIOR_DF / (_PRIOR_DF + df)
        return pooled._replace(linear=linear, square=square)

    def find_outliers(self) -> IntArray:
        """Return rows whose own error exceeds all smaller ones together, as a code such as 999
        does.

        They say nothing of other groups. At most one patient in ``MIN_PATIENTS_PER_OUTLIER``
        qualifies.
        """
        max_outlier_count = int(self.weights.sum()) // MIN_PATIENTS_PER_OUTLIER
        order = np.argsort(self.errors)[::-1]
        errors, weights = self.errors[order], self.weights[order]
        smaller = compute_tail_sums(weights * errors) - weights * errors
        outlier_ranks = np.flatnonzero((errors > smaller) & (weights.cumsum() <= max_outlier_count))
        return self.rows[order[: outlier_ranks.max(initial=-1) + 1]]


def compute_negative_binomial_tails(
    count: FloatArray, mean: FloatArray, extra: FloatArray | float
) -> tuple[FloatArray, FloatArray]:
    """Return the probabilities of under ``count`` and of the rest, if the variance is ``mean * (1 +
    extra)``.
    """
    is_positive = count > 1e-12
    below, remainder = compute_beta_tails(
        np.where(is_positive, count, 1), mean / extra, extra / (1 + extra), 1 / (1 + extra)
    )
    return below * is_positive, np.where(is_positive, remainder, 1)


def compute_beta_tails(
    a: FloatArray, b: FloatArray, x: FloatArray | float, complement: FloatArray | float
) -> tuple[FloatArray, FloatArray]:
    """Return the mass of Beta(a, b) above and below ``x``, whose ``complement`` is ``1 - x``.

    Only the tail that excludes the mean is integrated, so that both keep their relative accuracy.
    """
    is_low = x * b < complement * a
    tail = special.betainc(
        np.where(is_low, a, b), np.where(is_low, b, a), np.where(is_low, x, complement)
    )
    return np.where(is_low, 1 - tail, tail), np.where(is_low, tail, 1 - tail)
