"""Distribution-free predictions from held-out data: split conformal and Venn-Abers."""

import math
from typing import Any

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, DataError
from clinpred.fitting.fitted_model import FittedModel
from clinpred.formula.design import Inputs
from clinpred.frames.rows import Weighting
from clinpred.messages import Option
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.inference.conformal import compute_conformal_quantile, compute_venn_abers
from clinpred.numerics.tolerance import TIME_TOLERANCE, is_above, is_below
from clinpred.options import check_proportion

MIN_SHARED_ROWS = 20
"""This many rows with the labels and values of training rows are not a coincidence."""


def predict_conformal(
    model: FittedModel,
    inputs: Inputs,
    frame: pd.DataFrame,
    weighting: Weighting,
    horizon: float | None,
    level: float,
) -> pd.DataFrame:
    """Return the table of ``ClinicalModel.predict_conformal``, calibrated on ``frame``."""
    equation, level = model.equation, check_proportion("level", level)
    if weighting.is_sampling:
        raise ClinpredError(
            t"{Option('calibration_data')} has the sampling weights {weighting.column!r}, so its "
            t"rows are not exchangeable with a new patient. Use an unweighted random sample, or "
            t"predict_ci."
        )
    if weighting.survey_strata is not None:
        raise ClinpredError(
            t"{Option('calibration_data')} has the survey strata {weighting.survey_strata!r}, so "
            t"its rows are not exchangeable with a new patient. Use a simple random sample without "
            t"that column, or predict_ci."
        )
    calibration = model.build_predictions(frame, horizon, weighting)
    _require_held_out(model, frame, calibration)
    estimate = equation.predict_series(inputs, horizon).to_numpy()
    if equation.outcome.is_risk or equation.is_risk_ratio:
        method, columns = "Venn-Abers", _predict_risks(calibration, estimate, level)
    else:
        method, columns = "split conformal", _predict_outcomes(calibration, estimate, level)
    outside = equation.design.find_extrapolated_rows(inputs)
    columns["extrapolated"] = (
        pd.array([None] * len(inputs), "boolean") if outside is None else outside
    )
    table = pd.DataFrame(columns, inputs.index)
    table.attrs["method"] = method
    return table


def _require_held_out(model: FittedModel, frame: pd.DataFrame, calibration: Predictions) -> None:
    """Raise if the model was fitted or recalibrated on ``frame``, or on a part of it."""
    is_seen = calibration.origin != "external"
    if not is_seen and model.frame is not None:
        shared = frame[frame.index.isin(model.frame.index)]
        is_seen = (
            len(shared) >= MIN_SHARED_ROWS and model.get_predictor(shared) is not model.equation
        )
    if is_seen:
        raise DataError(
            t"{Option('calibration_data')} holds rows on which the model was fitted or "
            t"recalibrated, whose errors are too small. Hold out part of the data before fitting, "
            t"and pass only that part."
        )


def _count_cluster_rows(calibration: Predictions) -> FloatArray | None:
    """Return the size of each row's cluster, or None if no cluster has several patients."""
    if calibration.weighting.cluster is None:
        return None
    codes = calibration.weighting.get_units().codes[calibration.rows]
    sizes = np.bincount(codes, calibration.weights)[codes]
    return sizes if sizes.max() > 1 else None


def _predict_outcomes(
    calibration: Predictions, estimate: FloatArray, level: float
) -> dict[str, Any]:
    """Return limits for the outcome, from the absolute Pearson residuals (Lei et al. 2018).

    Each cluster has a total weight of 1, which covers a row of a new cluster (Lee et al. 2023).
    """
    family, sizes = calibration.outcome.family, _count_cluster_rows(calibration)

    def compute_scale(mean: FloatArray) -> FloatArray:
        return np.sqrt(np.maximum(family.compute_variance(mean), 1e-200))

    weights = calibration.weights / (1 if sizes is None else sizes)
    scores = np.abs(calibration.y - calibration.risk) / compute_scale(calibration.risk)
    if (quantile := compute_conformal_quantile(scores, weights, level)) == np.inf:
        raise DataError(
            t"{Option('level', level)} needs at least {math.ceil(level / (1 - level) - 1e-9):,} "
            t"{'patients' if sizes is None else 'clusters'} in {Option('calibration_data')}, which "
            t"has {weights.sum():,.0f}. Add data or lower the level."
        )
    half_width = quantile * compute_scale(estimate)
    lower, upper = np.clip([estimate - half_width, estimate + half_width], *family.mean_range)
    if calibration.outcome.is_count and (calibration.y == np.floor(calibration.y)).all():
        lower = np.minimum(np.ceil(lower - 1e-9), np.rint(estimate)) + 0.0
        upper = np.maximum(np.floor(upper + 1e-9), np.rint(estimate))
    return {"estimate": estimate, "lower": lower, "upper": upper}


def _predict_risks(calibration: Predictions, risk: FloatArray, level: float) -> dict[str, Any]:
    """Return Venn-Abers probabilities, and the label-conditional conformal set of outcomes."""
    if _count_cluster_rows(calibration) is not None:
        raise ClinpredError(
            t"Venn-Abers needs independent rows, but {Option('calibration_data')} has several in a "
            t"cluster of {calibration.weighting.cluster!r}. Keep one random row of each cluster, "
            t"or remove that column if new patients come from the same clusters."
        )
    y, scores, weights = _read_events(calibration), calibration.risk, calibration.weights
    lower, upper = compute_venn_abers(scores, y, weights, risk)
    columns = {"estimate": upper / (1 - lower + upper), "lower": lower, "upper": upper}
    columns["uncalibrated"] = risk
    for name, outcome, sign in (("event_in_set", 1, -1), ("non_event_in_set", 0, 1)):
        limit = compute_conformal_quantile(
            sign * scores[y == outcome], weights[y == outcome], level
        )
        columns[name] = pd.arrays.BooleanArray(sign * risk <= limit, np.isnan(risk))
    return columns


def _read_events(calibration: Predictions) -> FloatArray:
    """Return each row's 0/1 outcome. Raise if censoring leaves it unknown."""
    time, horizon, y = calibration.time, calibration.horizon, calibration.y
    if time is None or horizon is None:
        if not np.isin(y, (0, 1)).all():
            raise DataError(
                t"The model predicts a risk, so the outcome in {Option('calibration_data')} must "
                t"be 0 or 1."
            )
        return y
    if censored_count := np.count_nonzero((y == 0) & is_below(time, horizon, TIME_TOLERANCE)):
        raise DataError(
            t"{censored_count:,} row(s) of {Option('calibration_data')} are censored before "
            t"{Option('horizon', horizon)}. Their outcome is unknown without a model of censoring, "
            t"so no distribution-free guarantee holds. Choose an earlier horizon, or use "
            t"recalibrate and predict_ci."
        )
    return (y == 1) * ~is_above(time, horizon, TIME_TOLERANCE) * 1.0
