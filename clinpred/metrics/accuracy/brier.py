"""The cost-weighted Brier score, and the decomposition of the Brier score."""

import numpy as np
import pandas as pd
lazy from scipy.optimize import isotonic_regression

from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import FloatArray, divide_or_nan
from clinpred.numerics.inference.cell_intervals import compute_skewed_interval
from clinpred.numerics.ranks import compute_dense_ranks
from clinpred.options import check_positive, check_proportion
from clinpred.result import INTERVAL_COLUMNS, Measures


def compute_weighted_brier(
    predictions: Predictions, cost_ratio: float, level: float = 0.95
) -> Measures:
    """Return the result that ``Validation.weighted_brier`` documents."""
    level = check_proportion("level", level)
    predictions.outcome.require_risk("A cost-weighted Brier score")
    cost = 1 + (check_positive("cost_ratio", cost_ratio) - 1) * predictions.response
    total, total_influence = predictions.compute_mean(cost)
    null_risk = predictions.compute_mean(cost * predictions.response)[0] / total
    rows = {}
    risks: dict[str, FloatArray | float] = {
        "weighted_brier": predictions.risk,
        "null_brier": null_risk,
    }
    for name, risk in risks.items():
        loss, loss_influence = predictions.compute_mean(cost * (predictions.response - risk) ** 2)
        influence = (loss_influence - loss / total * total_influence) / total
        rows[name] = _estimate_with_limits(predictions, loss / total, influence, level)
    rows["null_brier"][1:] = _compute_null_limits(predictions, cost_ratio, level)
    note = "Unless the ratio is 1, this score favours risks that are shifted, not calibrated."
    return _build_result(
        predictions, rows, f"Brier score with a cost ratio of {cost_ratio:g}", note
    )


def decompose_brier(predictions: Predictions, level: float = 0.95) -> Measures:
    """Return the result that ``Validation.brier_parts`` documents.

    Overfitting inflates calibration and discrimination by between one and two times the summed
    variance of the isotonic steps, and their intervals allow for that range.
    """
    level = check_proportion("level", level)
    predictions.outcome.require_risk("The decomposition of the Brier score")
    fitted, overfitting = _fit_isotonic(predictions)
    (brier, brier_influence), (recalibrated, recalibrated_influence), (null, null_influence) = (
        predictions.compute_mean((predictions.response - risk) ** 2)
        for risk in (predictions.risk, fitted, predictions.estimate_observed()[0])
    )
    allowance = np.array([0, 2 * overfitting, overfitting])
    rows = {
        "brier": _estimate_with_limits(predictions, brier, brier_influence, level),
        "calibration": _estimate_with_limits(
            predictions, brier - recalibrated, brier_influence - recalibrated_influence, level
        )
        - allowance,
        "discrimination": _estimate_with_limits(
            predictions, null - recalibrated, null_influence - recalibrated_influence, level
        )
        - allowance,
        "uncertainty": np.array([null, *_compute_null_limits(predictions, 1, level)]),
    }
    note = (
        "brier = calibration - discrimination + uncertainty. Calibration is 0 at best. Noise "
        "inflates it and discrimination, so their intervals lie mostly below the estimates."
    )
    return _build_result(predictions, rows, "Parts of the Brier score", note)


def _fit_isotonic(predictions: Predictions) -> tuple[FloatArray, float]:
    """Return each row's recalibrated risk, and the mean variance of those risks."""
    weights = predictions.combined_weights
    ranks = compute_dense_ranks(predictions.risk)[0]
    total, events = np.bincount(ranks, weights), np.bincount(ranks, weights * predictions.response)
    has_weight = total > 0
    fit = isotonic_regression(events[has_weight] / total[has_weight], weights=total[has_weight])
    step = np.repeat(np.arange(len(fit.weights)), np.diff(fit.blocks))
    ranks = np.maximum(np.cumsum(has_weight) - 1, 0)[ranks]
    residuals = predictions.censoring_weights * (predictions.response - fit.x[ranks])
    squares = np.bincount(step[ranks], predictions.variance_weights * residuals**2)
    if (clusters := predictions.weighting.get_clusters(predictions.rows)) is not None:
        keys, cells = np.unique(clusters * len(squares) + step[ranks], return_inverse=True)
        totals = np.bincount(cells, predictions.weights * residuals)
        squares = np.bincount(keys % len(squares), totals**2)
    return fit.x[ranks], float((squares / fit.weights).sum() / predictions.total_weight)


def _compute_null_limits(predictions: Predictions, cost_ratio: float, level: float) -> FloatArray:
    """Return limits of the best constant's score, mapped from those of the observed risk."""
    risk = np.clip(
        _estimate_with_limits(predictions, *predictions.estimate_observed(), level)[1:], 0, 1
    )
    null_risk = divide_or_nan(cost_ratio * risk, cost_ratio * risk + 1 - risk)
    null_brier = null_risk * (1 - null_risk)
    return np.array(
        [null_brier.min(), 0.25 if null_risk[0] < 0.5 < null_risk[1] else null_brier.max()]
    )


def _estimate_with_limits(
    predictions: Predictions, value: float, influence: FloatArray, level: float
) -> FloatArray:
    weights = predictions.weights, predictions.inflate_variance_weights(influence, level)
    return np.array([value, *compute_skewed_interval(value, influence, *weights, level)])


def _build_result(
    predictions: Predictions, rows: dict[str, FloatArray], name: str, note: str
) -> Measures:
    table = pd.DataFrame.from_dict(rows, "index", columns=INTERVAL_COLUMNS).clip(0, 1)
    table["upper"] = table[["estimate", "upper"]].max(axis=1)
    heading = f"{name}{predictions.origin_suffix}: {predictions.describe()}"
    return Measures(table.rename_axis("measure"), heading, (note, *predictions.describe_rows()))
