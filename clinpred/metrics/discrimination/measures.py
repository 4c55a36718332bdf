"""Metrics of discrimination: the probability that a pair of patients is ranked correctly."""

from typing import ClassVar

import numpy as np

from clinpred.families.target import Target
from clinpred.metrics.base import RISK_TARGETS, Limits, Metric, build_estimate
from clinpred.metrics.batch import (
    BIN_COUNT,
    PredictionBatch,
    ResampledPredictions,
    offset_event_ranks,
)
from clinpred.metrics.discrimination.concordance import (
    compute_concordance,
    compute_concordance_influence,
)
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import FloatArray, IntArray, dot, sum_by_group
from clinpred.numerics.chunking import map_chunks
from clinpred.numerics.cox_censoring import CoxFollowup
from clinpred.numerics.inference.intervals import Estimate
from clinpred.numerics.ranks import compute_dense_ranks, compute_placements


class RankMetric(Metric):
    """A proportion of concordant pairs."""

    scale, bounds, no_information_value, is_ranked = "logit", (0, 1), 0.5, True

    def compute_limits(self, batch: PredictionBatch, estimate: Estimate, level: float) -> Limits:
        return compute_rank_limits(estimate, self.count_pairs(batch.predictions), level)

    def count_pairs(self, predictions: Predictions) -> int:
        """Return the number of comparable pairs that share no patient."""
        count = predictions.outcome.count_limiting_cases(predictions.n, predictions.events)
        return _limit_to_clusters(predictions, count)


class ConcordanceIndex(RankMetric):
    """The index in ``row`` of ``compute_concordance``, which computes both in one pass."""

    targets = (Target.CENSORED,)
    row: ClassVar[int]

    def compute_value(self, batch: PredictionBatch) -> FloatArray:
        return batch.resampled.get_cached(_compute_indices)[self.row, batch.index]

    def compute_influence(self, batch: PredictionBatch) -> FloatArray:
        return batch.get_cached(_compute_index_influences)[1][self.row]

    def compute_estimate(self, batch: PredictionBatch) -> Estimate:
        value = batch.get_cached(_compute_index_influences)[0][self.row]
        return self.build_estimate(batch, float(value))


class HarrellC(ConcordanceIndex):
    """Harrell's C, with follow-up truncated at the horizon."""

    name, label, row = "harrell_c", "Harrell’s C", 0


class UnoC(ConcordanceIndex):
    """Uno's C, which weights pairs by the inverse probability of censoring."""

    name, label, row = "uno_c", "Uno’s C", 1


class Auc(RankMetric):
    """The area under the ROC curve, with DeLong's variance."""

    name, label, targets = "auc", "AUC", RISK_TARGETS

    def count_pairs(self, predictions: Predictions) -> int:
        return count_auc_pairs(predictions)

    def compute_value(self, batch: PredictionBatch) -> FloatArray:
        return batch.get_cached(_compute_placements)[0]

    def compute_influence(self, batch: PredictionBatch) -> FloatArray:
        return _compute_delong_influence(
            batch.predictions,
            batch.resampled.class_ranks[0],
            *batch.get_cached(_compute_placements),
        )


def _compute_indices(resampled: ResampledPredictions) -> FloatArray:
    """Return the (index, set of weights, resample) concordance. The sets share one sort."""
    assert resampled.timeline is not None
    ranks, rank_count = resampled.ranks
    weights = np.stack([points.weights for points in resampled.timed_points])
    ranks = resampled.append_bins(ranks, np.arange(BIN_COUNT))
    censoring_weights = None
    if isinstance(resampled.predictions.followup, CoxFollowup):
        combined = np.stack([*map(resampled.sum_on_timeline, resampled.combined_weight_sets)])
        censoring_weights = combined / (weights + (weights == 0))
    followup = resampled.timeline.followup
    return compute_concordance(followup, ranks, rank_count, weights, censoring_weights)


def _compute_index_influences(batch: PredictionBatch) -> tuple[FloatArray, FloatArray]:
    return compute_concordance_influence(batch.predictions, *batch.resampled.ranks)


def _compute_placements(batch: PredictionBatch) -> tuple[FloatArray, FloatArray]:
    weights, resampled = batch.outcomes.weights, batch.resampled
    if not resampled.is_binned:
        weights = sum_by_group(resampled.class_ranks, weights, 2 * batch.distinct_count)
    return compute_placements(weights)


def count_auc_pairs(predictions: Predictions) -> int:
    """Return the number of cases or, if fewer, of controls. The AUC's variance requires two."""
    return _limit_to_clusters(predictions, min(predictions.events or 0, predictions.non_events))


def _limit_to_clusters(predictions: Predictions, pair_count: int) -> int:
    """Return ``pair_count``, or the number of clusters with an event if that is smaller."""
    clusters = predictions.weighting.get_clusters(predictions.rows)
    if clusters is None:
        return pair_count
    return min(pair_count, len(np.unique(clusters[predictions.response > 0])))


def compute_auc(predictions: Predictions) -> tuple[float, FloatArray]:
    """Return the AUC and its influence, without the cost of building a ``PredictionBatch``."""
    ranks, rank_count = compute_dense_ranks(predictions.risk)
    ranks = offset_event_ranks(ranks, rank_count, predictions.response)
    auc, placements = compute_placements(
        np.bincount(ranks, predictions.combined_weights, 2 * rank_count)
    )
    return float(auc), _compute_delong_influence(predictions, ranks, auc, placements)


def _compute_delong_influence(
    predictions: Predictions, class_ranks: IntArray, auc: FloatArray, placements: FloatArray
) -> FloatArray:
    """Return the centred placement values, scaled so that their variance is DeLong's."""

    def compute_scale(weight: float, count: int) -> float:
        if count < 2:  # a single placement value has no sample variance
            return np.nan
        is_delong = predictions.followup is None and not predictions.weighting.has_units
        correction = count / (count - 1) if is_delong else 1
        return correction**0.5 / (weight or np.nan)

    def scale_placements(ranks: IntArray, y: FloatArray) -> FloatArray:
        return (placements.take(ranks) - auc) * (control_scale + (case_scale - control_scale) * y)

    weights = predictions.combined_weights
    case_weight = float(dot(weights, predictions.response))
    case_scale = compute_scale(case_weight, predictions.events or 0)
    control_scale = compute_scale(weights.sum() - case_weight, predictions.non_events)
    gradient = map_chunks(scale_placements, class_ranks, predictions.response)
    return predictions.compute_influence(gradient)


def compute_auc_with_limits(predictions: Predictions, level: float) -> tuple[float, float, float]:
    """Return the AUC and its lower and upper limit."""
    value, influence = compute_auc(predictions)
    estimate = build_estimate(predictions, value, influence, "logit", is_ranked=True)
    return value, *compute_rank_limits(estimate, count_auc_pairs(predictions), level)


def compute_rank_limits(estimate: Estimate, pair_count: int, level: float) -> Limits:
    """Return the limits of a proportion of concordant pairs; 0 and 1 if it has no variance."""
    value, standard_error = estimate.value, estimate.se
    if np.isnan(standard_error) and not np.isnan(value):
        return 0.0, 1.0
    if value * (1 - value) < 1e-12:
        # All pairs agree, so the variance is 0. The disjoint pairs give an exact binomial bound.
        bound = ((1 - level) / 2) ** (1 / max(pair_count, 1))
        return (bound, 1.0) if value > 0.5 else (0.0, 1 - bound)
    return estimate.compute_limits(level)
