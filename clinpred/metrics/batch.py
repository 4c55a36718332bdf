"""Predictions in a batch of resamples, with the intermediate results that metrics share.

Arrays have the shape (resample, row) or (resample, point). A point is a row or, in resamples of a
large sample, a bin of rows with similar risks. A plain validation is a batch of one, without bins.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from clinpred.metrics.calibration.regression import (
    CalibrationFit,
    CalibrationRegression,
    WeightedPoints,
)
from clinpred.metrics.predictions import CacheMixin, Predictions
from clinpred.numerics.arrays import Array, BoolArray, FloatArray, IntArray, dot, sum_by_group
from clinpred.numerics.censoring import EVENT, Followup
from clinpred.numerics.chunking import map_chunks
from clinpred.numerics.likelihoods.cox import RiskSets
from clinpred.numerics.ranks import bin_ranks, compute_dense_ranks

BIN_COUNT = 256
"""Resamples of more than twice this many rows merge neighbouring risks into this many bins."""


class Timeline(NamedTuple):
    """The follow-up of the unbinned ``rows`` and then of any bins, with a Cox model's risk sets."""

    followup: Followup
    risk_sets: RiskSets | None
    rows: IntArray | slice


def _build_timeline(predictions: Predictions, is_binned: bool) -> Timeline | None:
    """Return the timeline of a time to event. Only rows that reach the horizon are binned."""
    followup, time, horizon = predictions.followup, predictions.time, predictions.horizon
    if followup is None or time is None or horizon is None:
        return None
    rows: IntArray | slice = slice(None)
    weights = predictions.weights
    if is_binned:
        rows = np.flatnonzero(np.isfinite(followup.times)[followup.time_index])
        time, status, weights = (
            np.pad(values[rows], (0, BIN_COUNT), constant_values=fill)
            for values, fill in ((time, np.inf), (predictions.y, 0), (weights, 1))
        )
        followup = Followup(time, status, horizon)
    is_event, risk_sets = followup.status == EVENT, None
    if is_event.any() and not predictions.needs_weighted_calibration:
        sampling_weights = weights if predictions.weighting.is_sampling else None
        risk_sets = RiskSets(followup.time_index.astype(float), is_event, sampling_weights)
    return Timeline(followup, risk_sets, rows)


class ResampledPredictions(CacheMixin):
    """Predictions under several ``weight_sets``, whose batches share one ranking and timeline.

    ``linear_predictor`` is on the scale of the target's link; None means that of ``predictions``
    itself, which is evaluated exactly. ``knot_count`` is that of the calibration curve.
    """

    def __init__(
        self,
        predictions: Predictions,
        linear_predictor: FloatArray | None,
        weight_sets: Sequence[FloatArray],
        knot_count: int | None = None,
    ) -> None:
        outcome = predictions.outcome
        self.predictions, self.weight_sets = predictions, weight_sets
        self.is_exact, self.link = linear_predictor is None, predictions.calibration_link
        self.is_binned = (
            not self.is_exact and outcome.is_risk and len(predictions.y) > 2 * BIN_COUNT
        )
        case_count = outcome.count_limiting_cases(predictions.n, predictions.events)
        self.knot_count = knot_count or (3 if outcome.is_timed or case_count < 100 else 4)
        self.timeline = predictions.get_cached(_build_timeline, self.is_binned)
        if linear_predictor is None:
            linear_predictor = map_chunks(self.link.forward, self.risk)
        elif self.link is not outcome.target.link:
            linear_predictor = self.link.forward(outcome.target.link.inverse(linear_predictor))
        self.linear_predictor: FloatArray = linear_predictor

    def build_batches(self) -> list[PredictionBatch]:
        """Return the batch under each set of weights."""
        return [PredictionBatch(self, index) for index in range(len(self.weight_sets))]

    @cached_property
    def risk(self) -> FloatArray:
        """The predictions on the scale of the outcome."""
        if self.is_exact:
            return self.predictions.risk[None]
        return self.link.inverse(self.linear_predictor)

    @cached_property
    def ranks(self) -> tuple[IntArray, int]:
        """Each row's rank or bin, and the number of ranks."""
        if self.is_binned:
            return bin_ranks(self.linear_predictor, BIN_COUNT), BIN_COUNT
        return compute_dense_ranks(self.risk)

    @cached_property
    def class_ranks(self) -> IntArray:
        """The ranks, with those of events numbered after those of non-events."""
        return offset_event_ranks(*self.ranks, self.predictions.response)

    def build_points(self, weights: FloatArray) -> WeightedPoints:
        """Return the rows, or each bin's non-events and events at their mean linear predictor."""
        if weights.shape != self.linear_predictor.shape:  # np.bincount copies a read-only view
            weights = np.broadcast_to(weights, self.linear_predictor.shape)
        if not self.is_binned:
            return WeightedPoints(self.linear_predictor, self.predictions.response, weights)
        means, totals = self._merge_bins(self.class_ranks, weights, 2 * BIN_COUNT)
        return WeightedPoints(means, np.repeat([0.0, 1.0], BIN_COUNT), totals)

    @cached_property
    def combined_weight_sets(self) -> Sequence[FloatArray]:
        """Each set of weights times the censoring weights that are estimated under it."""
        if (followup := self.predictions.followup) is None:
            return self.weight_sets
        if self.is_exact:
            return [self.predictions.combined_weights[None]]
        return [w * followup.compute_censoring_weights(w) for w in self.weight_sets]

    @cached_property
    def timed_points(self) -> list[WeightedPoints]:
        """The points of ``timeline``, under each set of weights."""
        if not self.is_binned or self.timeline is None:
            return [self.build_points(weights) for weights in self.weight_sets]
        is_event, points = self.timeline.followup.status == EVENT, []
        for weights in np.broadcast_arrays(self.linear_predictor, *self.weight_sets)[1:]:
            means, totals = self._merge_bins(self.ranks[0], weights * self._is_in_bin, BIN_COUNT)
            linear_predictor = self.append_bins(self.linear_predictor, means)
            points.append(
                WeightedPoints(linear_predictor, is_event, self.append_bins(weights, totals))
            )
        return points

    @cached_property
    def _is_in_bin(self) -> BoolArray:
        assert self.timeline is not None
        is_in_bin = np.ones(len(self.predictions.y), bool)
        is_in_bin[self.timeline.rows] = False
        return is_in_bin

    def sum_on_timeline(self, weights: FloatArray) -> FloatArray:
        """Return the ``weights`` of the rows of ``timeline``, followed by the sums of any bins."""
        weights = np.broadcast_to(weights, self.linear_predictor.shape)
        if not self.is_binned:
            return weights
        totals = sum_by_group(self.ranks[0], weights * self._is_in_bin, BIN_COUNT)
        return self.append_bins(weights, totals)

    def append_bins(self, row_values: Array, bin_values: Array) -> Array:
        """Return the values of the rows of ``timeline``, followed by those of any bins."""
        if not self.is_binned or self.timeline is None:
            return row_values
        bin_values = np.broadcast_to(bin_values, (len(row_values), BIN_COUNT))
        return np.hstack([row_values[:, self.timeline.rows], bin_values])

    def _merge_bins(
        self, bins: IntArray, weights: FloatArray, size: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return each bin's mean linear predictor and weight. An empty bin has the overall mean."""
        totals = sum_by_group(bins, weights, size)
        sums = sum_by_group(bins, weights * self.linear_predictor, size)
        mean = sums.sum(1, keepdims=True) / np.maximum(totals.sum(1, keepdims=True), 1e-300)
        return np.where(totals > 0, sums / np.where(totals > 0, totals, 1), mean), totals


def offset_event_ranks(ranks: IntArray, rank_count: int, y: FloatArray) -> IntArray:
    """Return ``ranks``, plus ``rank_count`` where ``y`` is 1."""
    return map_chunks(lambda chunk, events: chunk + events.astype(np.intp) * rank_count, ranks, y)


class PredictionBatch(CacheMixin):
    """Predictions under the set of weights at ``index``: the argument of every ``Metric``.

    ``case_mix`` weights all patients. ``outcomes`` weights those with a known outcome, so that a
    weighted mean of a function of ``outcomes.y`` allows for censoring.
    """

    def __init__(self, resampled: ResampledPredictions, index: int) -> None:
        self.resampled, self.index, self.link = resampled, index, resampled.link
        self.predictions, weights = resampled.predictions, resampled.weight_sets[index]
        self.case_mix = self.outcomes = resampled.build_points(weights)
        if self.predictions.followup is not None:
            self.outcomes = resampled.build_points(resampled.combined_weight_sets[index])

    @classmethod
    def from_predictions(cls, predictions: Predictions, knot_count: int | None = None) -> Self:
        """Return the exact batch of one."""
        return cls(
            ResampledPredictions(predictions, None, [predictions.weights[None]], knot_count), 0
        )

    def compute_risk(self, points: WeightedPoints) -> FloatArray:
        """Return the prediction at each of ``case_mix`` or ``outcomes``."""
        if self.resampled.is_binned:
            return self.link.inverse(points.linear_predictor)
        return self.resampled.risk

    @cached_property
    def observed_mean(self) -> FloatArray:
        """The mean outcome; for a time to event, the risk under the censoring weights."""
        return dot(self.outcomes.weights, self.outcomes.y) / self.case_mix.total_weight

    @cached_property
    def has_both_outcomes(self) -> BoolArray:
        """Whether each resample has events and, for a risk, non-events."""
        return self.link.mean_derivative(self.observed_mean) > 1e-14

    @property
    def distinct_count(self) -> int:
        """The largest number of distinct predictions in a resample."""
        return self.resampled.ranks[1]

    @cached_property
    def regression(self) -> CalibrationRegression:
        """The regression of the outcome on the linear predictor."""
        resampled = self.resampled
        risk_sets = resampled.timeline.risk_sets if resampled.timeline else None
        points = self.outcomes if risk_sets is None else resampled.timed_points[self.index]
        tolerance = 1e-12 if resampled.is_exact or self.predictions.outcome.is_continuous else 1e-3
        return CalibrationRegression(self.link, points, self.case_mix, risk_sets, tolerance)

    @cached_property
    def curve(self) -> CalibrationFit:
        """The smooth calibration curve."""
        knot_count = self.resampled.knot_count
        use_firth = (
            self.resampled.is_exact
            and bool(self.has_both_outcomes.all())
            and self.distinct_count > knot_count
            and not self.predictions.outcome.is_continuous
        )
        return self.regression.fit_curve(knot_count, use_firth)
