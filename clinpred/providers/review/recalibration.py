"""Recalibration of predictions by one shift on the link scale."""

from dataclasses import replace

import numpy as np

from clinpred.errors import DataError
from clinpred.messages import Option
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import BoolArray
from clinpred.numerics.likelihoods import glm


def solve_shift(predictions: Predictions, multiplier: float) -> float:
    """Return the shift that makes the mean prediction ``multiplier`` times the observed mean."""
    outcome, risk = predictions.outcome, predictions.risk
    link, target_mean = outcome.target.link, multiplier * predictions.estimate_observed()[0]
    is_finite = _find_finite(predictions)
    weights = predictions.weights[is_finite]
    fixed_total = predictions.weights[~is_finite] @ risk[~is_finite]
    free_total = target_mean * predictions.total_weight - fixed_total
    max_total = weights.sum() - 1e-9 if outcome.is_risk else np.inf
    if not is_finite.any() or not 0 < free_total < max_total:
        raise DataError(
            t"No recalibration of these risks gives the observed mean of {target_mean:g}. "
            t"Leave out {Option('recalibrate')}, or review more patients."
        )
    free_mean = np.asarray(free_total / weights.sum())
    return float(glm.solve_intercept_shift(link, link.forward(risk[is_finite]), weights, free_mean))


def shift_predictions(predictions: Predictions, shift: float) -> Predictions:
    """Add ``shift`` to the predictions on the link scale."""
    link, is_finite = predictions.outcome.target.link, _find_finite(predictions)
    risk = predictions.risk.copy()
    risk[is_finite] = link.inverse(link.forward(risk[is_finite]) + shift)
    return replace(predictions, risk=risk)


def _find_finite(predictions: Predictions) -> BoolArray:
    """Return the mask of the predictions that are finite on the link scale."""
    return (predictions.risk > 0) & ((predictions.risk < 1) | (not predictions.outcome.is_risk))
