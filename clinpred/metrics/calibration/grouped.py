"""Observed against predicted in groups of patients: risk groups, and calibration points."""

import numpy as np
import pandas as pd

from clinpred.metrics.predictions import Predictions
from clinpred.metrics.utility.positives import is_followup_too_short
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray, divide_or_nan
from clinpred.numerics.inference.intervals import (
    Scale,
    compute_wald_interval,
    compute_wilson_interval,
)
from clinpred.result import INTERVAL_COLUMNS


def compute_group_means(
    predictions: Predictions, codes: IntArray, group_count: int, level: float
) -> pd.DataFrame:
    """Return ``n``, mean ``predicted`` and the observed mean with limits, by group code.

    The observed mean is NaN for a group that is empty, or whose follow-up ends too early.
    """
    weight = np.bincount(codes, predictions.weights, group_count)
    observed, variance, effective_size = _estimate_group_outcomes(predictions, codes, weight, level)
    if predictions.outcome.is_risk:
        rows = estimate_proportion(observed, variance, effective_size, level)
    else:
        scale: Scale = "identity" if predictions.outcome.is_continuous else "log"
        rows = (observed, *compute_wald_interval(observed, np.sqrt(variance), level, scale))
    columns = {
        "n": count_patients(predictions, codes, group_count),
        "predicted": divide_or_nan(
            np.bincount(codes, predictions.weights * predictions.risk, group_count), weight
        ),
    }
    return pd.DataFrame(columns | dict(zip(INTERVAL_COLUMNS, rows, strict=True)))


def count_patients(
    predictions: Predictions, codes: IntArray, group_count: int = 0, values: FloatArray | float = 1
) -> IntArray:
    """Return each group's sum of ``values``, with frequency weights but no sampling weights."""
    frequencies = (
        np.full(len(codes), 1 / predictions.copy_count)
        if predictions.weighting.is_sampling
        else predictions.weights
    )
    return np.bincount(codes, frequencies * values, group_count).round().astype(int)


def estimate_proportion(
    proportion: FloatArray, variance: FloatArray, effective_size: FloatArray | float, level: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return ``proportion`` with Wilson's limits, at the sample size that ``variance`` implies.

    A proportion of 0 or 1 has no variance, and uses Kish's ``effective_size``.
    """
    proportion = np.clip(proportion, 0, 1)
    is_interior = (proportion > 1e-12) & (proportion < 1 - 1e-12)
    size = np.where(
        is_interior, divide_or_nan(proportion * (1 - proportion), variance), effective_size
    )
    return proportion, *compute_wilson_interval(proportion, size, level)


def compute_inflated_variance(
    predictions: Predictions, influence: FloatArray, members: BoolArray, level: float
) -> FloatArray:
    """Return the variance with which a normal interval for a mean of ``members`` holds."""
    influence = influence * predictions.compute_leverage_factors(members)
    variance = predictions.variance_estimator.independent.compute_variance(influence)
    return variance * predictions.compute_variance_inflation(influence, level, members)


def _estimate_group_outcomes(
    predictions: Predictions, codes: IntArray, weight: FloatArray, level: float
) -> FloatArray:
    """Return each group's ``estimate_observed``, its inflated variance and its effective size."""
    group_count = len(weight)
    if predictions.followup is None and not predictions.has_design_effect:
        mean = divide_or_nan(
            np.bincount(codes, predictions.weights * predictions.y, group_count), weight
        )
        squares, sizes = (
            np.bincount(codes, predictions.variance_weights * values, group_count)
            for values in ((predictions.y - mean[codes]) ** 2, 1)
        )
        return np.array([mean, divide_or_nan(squares, weight**2), divide_or_nan(weight**2, sizes)])
    results = np.full((3, group_count), np.nan)
    for code in np.flatnonzero(weight):
        if not is_followup_too_short(predictions, members := codes == code):
            observed, influence = predictions.estimate_observed(members)
            variance = compute_inflated_variance(predictions, influence, members, level)
            results[:, code] = observed, variance, predictions.compute_effective_size(members)
    return results
