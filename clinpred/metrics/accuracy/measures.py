"""Metrics of overall accuracy: mean losses, and functions of them."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy import special

from clinpred.families.target import Target
from clinpred.metrics.base import RISK_TARGETS, Limits, Metric
from clinpred.metrics.batch import PredictionBatch
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import Array, FloatArray, divide_or_nan, dot
from clinpred.numerics.chunking import map_chunks
from clinpred.numerics.inference.cell_intervals import compute_long_tailed_interval
from clinpred.numerics.inference.intervals import (
    Estimate,
    Scale,
    compute_wilson_interval,
)
from clinpred.numerics.links import BOUNDARY_OFFSET

type Loss = Callable[[FloatArray, FloatArray], FloatArray]
"""A function of the outcome and the prediction."""

_MEAN_TARGETS = (Target.COUNT, Target.CONTINUOUS)


def _compute_squared_error(y: FloatArray, prediction: FloatArray) -> FloatArray:
    return (y - prediction) ** 2


def _compute_log_loss(y: FloatArray, risk: FloatArray) -> FloatArray:
    likelihood = np.abs(1 - y - risk)
    return -np.log(np.where(likelihood > 0, likelihood, BOUNDARY_OFFSET))


def _compute_poisson_deviance(y: FloatArray, mean: FloatArray) -> FloatArray:
    return 2 * special.kl_div(y, np.where(mean > 0, mean, BOUNDARY_OFFSET))


def _evaluate_loss(
    batch: PredictionBatch, loss: Loss, is_null: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the pointwise loss of the predictions, or of the mean outcome."""
    points = batch.outcomes
    if is_null and batch.predictions.outcome.is_risk:
        # A constant risk has one loss for events and one for non-events.
        losses = np.where(
            points.y > 0, *(loss(y, batch.observed_mean[:, None]) for y in np.r_[1, 0])
        )
    else:
        prediction = batch.observed_mean[:, None] if is_null else batch.compute_risk(points)
        losses = map_chunks(loss, *np.broadcast_arrays(points.y, prediction))
    return divide_or_nan(dot(points.weights, losses), batch.case_mix.total_weight), losses


class LossMetric(Metric):
    """A function of the mean ``loss`` of the predictions and of the null model.

    Its influence follows by the delta method, so a subclass needs only ``loss`` and ``transform``.
    """

    scale: ClassVar[Scale] = "log"
    bounds: ClassVar[Limits] = (0, np.inf)
    loss: ClassVar[Any] = staticmethod(_compute_squared_error)
    models: ClassVar[tuple[bool, ...]] = (False,)
    """For each argument of ``transform``, whether it is the mean loss of the null model."""

    def transform(self, *means: Array) -> Array:
        """Return the metric from the mean losses, which are complex when it is differentiated."""
        return means[0]

    def compute_value(self, batch: PredictionBatch) -> FloatArray:
        return self.transform(*(mean for mean, _ in self._get_losses(batch)))

    def compute_influence(self, batch: PredictionBatch) -> FloatArray:
        predictions, (means, losses) = batch.predictions, zip(*self._get_losses(batch), strict=True)
        # A complex step gives derivatives that are exact to rounding error.
        with np.errstate(invalid="ignore"):
            gradient = self.transform(*(means + 1e-30j * np.eye(len(means)))).imag * 1e30
        gradient *= predictions.bessel_factor / predictions.total_weight
        influence = predictions.compute_influence(
            map_chunks(lambda *chunks: np.einsum("k,krn->n", gradient, chunks), *losses)
        )
        influence -= gradient @ np.ravel(means)
        return influence

    def compute_limits(self, batch: PredictionBatch, estimate: Estimate, level: float) -> Limits:
        if batch.predictions.outcome.is_risk:
            return estimate.compute_limits(level)
        # A few rows can dominate the variance of an unbounded loss.
        df = batch.predictions.compute_degrees_of_freedom(self.compute_influence(batch))
        return estimate._replace(df=df).compute_limits(level)

    def _get_losses(self, batch: PredictionBatch) -> list[tuple[FloatArray, FloatArray]]:
        return [batch.get_cached(_evaluate_loss, self.loss, null) for null in self.models]


class ExplainedFraction(LossMetric):
    """One minus the ratio of the mean loss to that of the null model."""

    scale, bounds, models, is_explained_fraction = "identity", (-np.inf, 1), (False, True), True

    def transform(self, *means: Array) -> Array:
        mean, null_mean = means
        return 1 - mean / np.where(null_mean.real > 1e-14, null_mean, np.nan)


class Brier(LossMetric):
    """The mean squared difference between the outcome and the risk."""

    name, label, targets, scale, bounds = "brier", "Brier score", RISK_TARGETS, "logit", (0, 1)


class NullBrier(LossMetric):
    """The Brier score of predicting the observed risk m for everyone, ``m * (1 - m)``."""

    name, label, targets = "null_brier", "Null Brier score", RISK_TARGETS
    bounds, models, no_information_value = (0, 0.25), (True,), np.nan

    def compute_limits(self, batch: PredictionBatch, estimate: Estimate, level: float) -> Limits:
        if not batch.has_both_outcomes[0]:
            return estimate.compute_limits(level)
        # The derivative vanishes at m = 1/2, so Wilson's interval of m is mapped instead.
        mean, influence = batch.predictions.estimate_observed()
        variance = dot(influence**2, batch.predictions.inflate_variance_weights(influence, level))
        size = divide_or_nan(mean * (1 - mean), variance)
        lower, upper = map(float, compute_wilson_interval(mean, size, level))
        peak = min(max(0.5, lower), upper)
        return min(lower * (1 - lower), upper * (1 - upper)), peak * (1 - peak)


class ScaledBrier(ExplainedFraction):
    """The index of prediction accuracy, ``1 - brier / null_brier``."""

    name, label, targets = "scaled_brier", "Scaled Brier score", RISK_TARGETS


class LogLoss(LossMetric):
    """The mean negative Bernoulli log-likelihood."""

    name, label, targets = "log_loss", "Log loss", (Target.BINARY,)
    loss = staticmethod(_compute_log_loss)


class NagelkerkeR2(ExplainedFraction):
    """Nagelkerke's R² of the risks as they are; ``rms::val.prob`` recalibrates them first."""

    name, label, targets = "r2_nagelkerke", "Nagelkerke’s R²", (Target.BINARY,)
    loss = staticmethod(_compute_log_loss)

    def transform(self, *means: Array) -> Array:
        mean, null_mean = means
        maximum = np.where(null_mean.real > 1e-14, 1 - np.exp(-2 * null_mean), np.nan)
        return (1 - np.exp(2 * (mean - null_mean))) / maximum


class Rmse(LossMetric):
    """The root mean squared error."""

    name, label, targets = "rmse", "RMSE", _MEAN_TARGETS

    def transform(self, *means: Array) -> Array:
        return np.sqrt(means[0])

    def compute_limits(self, batch: PredictionBatch, estimate: Estimate, level: float) -> Limits:
        predictions = batch.predictions
        if not predictions.outcome.is_count:
            return super().compute_limits(batch, estimate, level)
        squares = (predictions.y - predictions.risk) ** 2
        variance_weights = predictions.inflate_variance_weights(
            self.compute_influence(batch), level
        )
        lower, upper = compute_long_tailed_interval(
            squares, predictions.weights, variance_weights, level
        )
        return lower**0.5, upper**0.5


class Mae(LossMetric):
    """The mean absolute error."""

    name, label, targets = "mae", "MAE", _MEAN_TARGETS
    loss = staticmethod(lambda y, prediction: np.abs(y - prediction))


class R2(ExplainedFraction):
    """The fraction of the variance that the predictions explain, without recalibration."""

    name, label, targets = "r2", "R²", (Target.CONTINUOUS,)


class MeanDeviance(LossMetric):
    """The mean Poisson deviance."""

    name, label, targets = "mean_deviance", "Mean deviance", (Target.COUNT,)
    loss = staticmethod(_compute_poisson_deviance)


class DevianceR2(ExplainedFraction):
    """The fraction of the null model's Poisson deviance that the predictions explain."""

    name, label, targets = "r2_deviance", "Deviance R²", (Target.COUNT,)
    loss = staticmethod(_compute_poisson_deviance)


def compute_brier(predictions: Predictions) -> tuple[float, FloatArray]:
    """Return the mean squared error of any target, and its influence."""
    value, influence = predictions.compute_mean((predictions.response - predictions.risk) ** 2)
    return value, influence * predictions.bessel_factor
