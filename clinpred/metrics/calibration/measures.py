"""Metrics of calibration: the agreement between predictions and outcomes."""

import numpy as np

from clinpred.families.target import Target
from clinpred.metrics.base import RISK_TARGETS, Limits, Metric
from clinpred.metrics.batch import PredictionBatch
from clinpred.metrics.calibration.observed_expected import compute_overall_interval
from clinpred.numerics.arrays import FloatArray, compute_quantiles, divide_or_nan, dot
from clinpred.numerics.chunking import map_chunks, sum_chunks
from clinpred.numerics.counts.overdispersion import estimate_excess_variance
from clinpred.numerics.inference.intervals import Estimate
from clinpred.numerics.likelihoods.glm import solve_intercept_shift
from clinpred.numerics.links import LOG


class ObservedExpectedRatio(Metric):
    """The mean outcome divided by the mean prediction, with the mid-P interval of a review."""

    name, label, targets = "oe_ratio", "O/E ratio", (*RISK_TARGETS, Target.COUNT)
    scale, bounds, ideal, no_information_value = "log", (0, np.inf), 1.0, np.nan

    def compute_value(self, batch: PredictionBatch) -> FloatArray:
        expected = batch.case_mix.compute_mean(batch.compute_risk(batch.case_mix))
        return divide_or_nan(batch.observed_mean, expected)

    def compute_influence(self, batch: PredictionBatch) -> FloatArray:
        predictions = batch.predictions
        expected = dot(predictions.weights, predictions.risk)
        ratio = batch.observed_mean * predictions.total_weight / expected
        observed = predictions.compute_influence(predictions.response)
        return map_chunks(lambda y, risk: (y - ratio * risk) / expected, observed, predictions.risk)

    def compute_limits(self, batch: PredictionBatch, estimate: Estimate, level: float) -> Limits:
        return compute_overall_interval(batch.predictions, level)


class CalibrationIntercept(Metric):
    """The shift of the linear predictor at which the mean prediction equals the mean outcome."""

    name, label = "calibration_intercept", "Calibration intercept"
    ideal, no_information_value = 0.0, np.nan

    def compute_value(self, batch: PredictionBatch) -> FloatArray:
        return batch.get_cached(_solve_intercept)

    def compute_influence(self, batch: PredictionBatch) -> FloatArray:
        predictions = batch.predictions
        fitted = batch.link.inverse(batch.resampled.linear_predictor[0] + self.compute_value(batch))
        residuals = predictions.compute_influence(predictions.response) - fitted
        information = dot(predictions.weights, batch.link.mean_derivative(fitted))
        return residuals * divide_or_nan(predictions.bessel_factor, information)

    def compute_variance(self, batch: PredictionBatch) -> FloatArray | float:
        predictions, link, shift = batch.predictions, batch.link, self.compute_value(batch)
        if not (predictions.outcome.is_binary and predictions.variance_estimator.is_model_based):
            return super().compute_variance(batch)
        information = sum_chunks(
            lambda weights, chunk: dot(weights, link.mean_derivative(link.inverse(chunk + shift))),
            predictions.weights,
            batch.resampled.linear_predictor[0],
        )
        return divide_or_nan(1.0, information)

    def compute_limits(self, batch: PredictionBatch, estimate: Estimate, level: float) -> Limits:
        if batch.predictions.outcome.is_count and estimate.se > 0:
            # The intercept of a count is the logarithm of O/E.
            return tuple(LOG.forward(np.array(compute_overall_interval(batch.predictions, level))))
        return estimate.compute_limits(level)


class CalibrationSlope(Metric):
    """The coefficient of the linear predictor in a regression of the outcome on it."""

    name, label = "calibration_slope", "Calibration slope"
    ideal, no_information_value, is_from_curve = 1.0, 0.0, True

    def compute_value(self, batch: PredictionBatch) -> FloatArray:
        if not batch.has_both_outcomes.any():
            return batch.observed_mean * np.nan
        line = batch.regression.line
        return np.where(line.converged & batch.has_both_outcomes, line.coef[:, 1] / line.sd, np.nan)

    def compute_influence(self, batch: PredictionBatch) -> FloatArray:
        line = batch.regression.line
        return batch.regression.compute_influence(line, batch.predictions)[-1] / line.sd[0]

    def build_estimate(self, batch: PredictionBatch, value: float) -> Estimate:
        predictions = batch.predictions
        if predictions.needs_weighted_calibration:
            return super().build_estimate(batch, value)
        df = np.inf  # the regression has no censoring weights
        if predictions.weighting.has_units:
            df = float(predictions.compute_design_df(self.compute_influence(batch)))
        return Estimate(value, float(self.compute_variance(batch)) ** 0.5, df=df)

    def compute_variance(self, batch: PredictionBatch) -> FloatArray | float:
        line = batch.regression.line
        root = batch.regression.compute_covariance_root(line, batch.predictions)[1] / line.sd[0]
        if batch.predictions.outcome.is_count and batch.predictions.weighting.small_sample:
            return np.fmax(root @ root, _compute_overdispersed_slope_variance(batch))
        return root @ root


class CurveDistance(Metric):
    """A summary of the absolute distances between the calibration curve and the diagonal.

    It has no influence function; its limits come from ``compute_distance_limits``.
    """

    is_from_curve = True

    def compute_value(self, batch: PredictionBatch) -> FloatArray:
        if not batch.has_both_outcomes.any():
            return batch.observed_mean * np.nan
        value = batch.get_cached(_summarise_curve)[self.name]
        return np.where(batch.has_both_outcomes, value, np.nan)

    def get_bounds(self, target: Target) -> Limits:
        return 0, 1 if target.is_risk else np.inf


class Ici(CurveDistance):
    """The integrated calibration index: the mean distance."""

    name, label = "ici", "ICI"


class E50(CurveDistance):
    """The median distance."""

    name, label = "e50", "E50"


class E90(CurveDistance):
    """The 90th percentile of the distances."""

    name, label = "e90", "E90"


class Emax(CurveDistance):
    """The maximum distance."""

    name, label = "emax", "Emax"


def summarise_distances(distances: FloatArray, weights: FloatArray) -> dict[str, FloatArray]:
    """Return each ``CurveDistance`` of ``distances``, along the last axis."""
    e50, e90 = compute_quantiles(distances, weights, np.array([0.5, 0.9])).T
    ici, emax = dot(weights, distances) / weights.sum(-1), (distances * (weights > 0)).max(-1)
    return {"ici": ici, "e50": e50, "e90": e90, "emax": emax}


def _summarise_curve(batch: PredictionBatch) -> dict[str, FloatArray]:
    distances = map_chunks(
        lambda chunk, risk: np.abs(batch.link.inverse(batch.curve(chunk)) - risk),
        batch.case_mix.linear_predictor,
        batch.compute_risk(batch.case_mix),
    )
    return summarise_distances(distances, batch.case_mix.weights)


def _solve_intercept(batch: PredictionBatch) -> FloatArray:
    points = batch.case_mix
    return solve_intercept_shift(
        batch.link, points.linear_predictor, points.weights, batch.observed_mean
    )


def _compute_overdispersed_slope_variance(batch: PredictionBatch) -> float:
    """Return the slope's variance under a negative binomial; 0 without overdispersion.

    The sandwich is too small when the few most influential rows happen to have small residuals.
    """
    predictions, (x,) = batch.predictions, batch.resampled.linear_predictor
    weights, (fitted,) = predictions.weights, batch.link.inverse(batch.regression.line(x[None]))
    excess = estimate_excess_variance(predictions.y, fitted, weights, np.zeros(len(x), np.intp))
    if excess is None:
        return 0.0
    information = fitted * (x - np.average(x, weights=weights * fitted)) ** 2
    meat = predictions.variance_weights @ (information * (1 + excess.compute_excess_ratio(fitted)))
    return float(meat / (weights @ information) ** 2)
