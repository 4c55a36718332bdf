"""The patients of each group, as the input of one-stage pooling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clinpred.metrics.batch import PredictionBatch
from clinpred.metrics.predictions import Predictions
from clinpred.metrics.registry import METRICS
from clinpred.metrics.utility.positives import is_followup_too_short
from clinpred.numerics.arrays import FloatArray, IntArray, compute_moments, divide_or_nan
from clinpred.numerics.inference.meta_analysis import centre_log_sizes

OWN_VARIANCE_SIZE = 200
"""The size at which a group's own variance has the same weight as that of all groups."""
MIN_EFFECTIVE_SIZE = 5
"""The least precision, in events, with which a regression on size must estimate the mean."""


@dataclass(frozen=True, eq=False)
class GroupSample:
    """One group. ``pseudo_outcomes`` replace its outcomes if follow-up ends before the horizon."""

    predictions: Predictions
    pseudo_outcomes: FloatArray | None

    @cached_property
    def batch(self) -> PredictionBatch:
        """The argument of a metric."""
        return PredictionBatch.from_predictions(self.predictions)

    def estimate_mean(
        self, function: Callable[[FloatArray], FloatArray]
    ) -> tuple[float, FloatArray]:
        """Return the mean of a non-negative ``function`` of the outcome, and its influence."""
        predictions, y = self.predictions, self.pseudo_outcomes
        if y is None:
            return predictions.compute_mean(function(predictions.response))
        values = y * function(np.ones(len(y))) + (1 - y) * function(np.zeros(len(y)))
        mean = float(np.average(values, weights=predictions.weights))
        return max(mean, 0), (values - mean) / predictions.total_weight

    def compute_covariance(self, influence: FloatArray) -> FloatArray:
        """Return the covariance of means from their (mean, row) ``influence``; NaN for one row."""
        predictions = self.predictions
        return predictions.variance_estimator.compute_covariance(
            influence * predictions.bessel_factor
        )


@dataclass(frozen=True, eq=False)
class GroupSamples:
    """All groups of ``predictions``, whose row indices are in ``group_rows``."""

    predictions: Predictions
    group_rows: Sequence[IntArray]

    @cached_property
    def batch(self) -> PredictionBatch:
        """All patients, as the argument of a metric."""
        return PredictionBatch.from_predictions(self.predictions)

    @cached_property
    def groups(self) -> list[GroupSample]:
        """Each group. One with short follow-up borrows the later follow-up of the others."""
        predictions = self.predictions
        mean, influence = predictions.estimate_observed()
        pseudo_outcomes = mean + predictions.total_weight * influence
        return [
            GroupSample(
                predictions.select_rows(rows),
                pseudo_outcomes[rows] if is_followup_too_short(predictions, rows) else None,
            )
            for rows in self.group_rows
        ]

    @cached_property
    def patient_counts(self) -> FloatArray:
        """The number of patients in each group."""
        return np.array([group.predictions.total_weight for group in self.groups])

    @cached_property
    def overall_shift(self) -> float:
        """The calibration intercept of all patients; NaN without both outcomes."""
        return float(METRICS["calibration_intercept"].compute_value(self.batch)[0])

    @cached_property
    def fitted_means(self) -> FloatArray:
        """Each patient's prediction after ``overall_shift``."""
        (linear_predictor,) = self.batch.resampled.linear_predictor
        return self.batch.link.inverse(linear_predictor + np.nan_to_num(self.overall_shift))

    @cached_property
    def sizes(self) -> FloatArray:
        """The binomial or Poisson variance of each group's events, or else its patient count."""
        outcome, means = self.predictions.outcome, self.fitted_means
        if outcome.is_continuous:
            return self.patient_counts
        return np.maximum(self.sum_rows(means * (1 - means) if outcome.is_risk else means), 1e-8)

    @cached_property
    def log_sizes(self) -> FloatArray | None:
        """The covariate of the mixed models; None if the data cannot determine its coefficient."""
        if (log_sizes := centre_log_sizes(self.patient_counts)) is None:
            return None
        if self.predictions.outcome.is_continuous:
            return log_sizes
        mean, sd = compute_moments(log_sizes, self.sizes)
        if self.sizes.sum() * sd**2 < MIN_EFFECTIVE_SIZE * (sd**2 + mean**2):
            return None
        events = self.sum_rows(self.predictions.response)
        has_outcomes = [events > 0]
        if self.predictions.outcome.is_risk:
            has_outcomes.append(events < self.patient_counts - 1e-9)
        # An outcome that occurs at only one size has no finite coefficient.
        is_finite = all(len(np.unique(log_sizes[mask])) > 1 for mask in has_outcomes)
        return log_sizes if is_finite else None

    def sum_rows(self, values: FloatArray) -> FloatArray:
        """Return each group's weighted sum of ``values``, which has one for each patient."""
        pairs = zip(self.groups, self.group_rows, strict=True)
        return np.array([group.predictions.weights @ values[rows] for group, rows in pairs])

    def smooth_variances(self, variances: FloatArray, shapes: FloatArray) -> FloatArray:
        """Return ``variances`` that are proportional to ``shapes``, except in large groups.

        A small group's own variance is correlated with its estimate, so weights from it would bias
        a mean.
        """
        ratios = divide_or_nan(variances, shapes)
        sizes = self.sizes * np.isfinite(ratios)
        ratios = np.where(sizes > 0, ratios, 0)
        common = divide_or_nan(sizes @ ratios, sizes.sum())
        own_weights = sizes**2 / (sizes**2 + OWN_VARIANCE_SIZE**2)
        return shapes * (common + (ratios - common) * own_weights)
