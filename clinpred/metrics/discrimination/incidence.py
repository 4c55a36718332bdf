"""Observed risk over time, in groups of predicted risk."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError
from clinpred.metrics.calibration.curve import assign_risk_groups
from clinpred.metrics.calibration.grouped import (
    compute_inflated_variance,
    count_patients,
    estimate_proportion,
)
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import FloatArray, IntArray, compute_tail_sums, divide_or_nan
from clinpred.numerics.cox_censoring import CoxFollowup
from clinpred.numerics.tolerance import (
    TIME_TOLERANCE,
    is_below,
    round_down,
    snap_to,
    subtract_margin,
)
from clinpred.result import INTERVAL_COLUMNS

_ANCHOR_COUNT = 20


def split_by_risk(predictions: Predictions, groups: int) -> dict[str, Predictions]:
    """Return the patients of each group, under the range of their risks. Labels are unique."""
    if predictions.followup is None:
        raise ClinpredError("Curves over time need an outcome of the form Surv(time, status).")
    codes = assign_risk_groups(predictions, groups)
    risk_groups = [predictions.select_rows(codes == code) for code in range(codes.max() + 1)]
    digit_count = 1 if predictions.risk.mean() > 0.03 and groups <= 10 else 3
    while True:
        labelled = {_format_range(group.risk, digit_count): group for group in risk_groups}
        if len(labelled) == len(risk_groups):
            return labelled
        digit_count += 1


def _format_range(risks: FloatArray, digit_count: int) -> str:
    return f"{risks.min():.{digit_count}%} to {risks.max():.{digit_count}%}"


def compute_incidence_curves(risk_groups: Mapping[str, Predictions], level: float) -> pd.DataFrame:
    """Return each group's cumulative risk, with Wilson's pointwise limits."""
    return pd.concat(
        [_compute_curve(*pair, level) for pair in risk_groups.items()], ignore_index=True
    )


def _compute_curve(label: str, predictions: Predictions, level: float) -> pd.DataFrame:
    followup, time, horizon = predictions.followup, predictions.time, predictions.horizon
    assert followup is not None and time is not None and horizon is not None
    times, *curve = followup.compute_risk_curve(predictions.weights, predictions.variance_weights)
    if isinstance(followup, CoxFollowup) or predictions.has_design_effect:
        curve = _adjust_curve(predictions, times, curve[0], curve[1], level)
    end = min(float(snap_to(time.max(), horizon, TIME_TOLERANCE)), horizon)
    risks, variances = (np.pad(np.r_[0, values], (0, 1), "edge") for values in curve)
    effective_size = float(predictions.total_weight**2 / predictions.variance_weights.sum())
    if predictions.weighting.cluster is not None:
        effective_size = predictions.compute_effective_size(np.ones(len(time), bool))
    limits = estimate_proportion(risks, variances, effective_size, level)
    return pd.DataFrame(
        {
            "group": label,
            "time": np.r_[0, times, end],
            **dict(zip(INTERVAL_COLUMNS, limits, strict=True)),
            "n": predictions.n,
            "predicted": predictions.weights @ predictions.risk / predictions.total_weight,
        }
    )


def _adjust_curve(
    predictions: Predictions,
    times: FloatArray,
    risks: FloatArray,
    variances: FloatArray,
    level: float,
) -> list[FloatArray]:
    """Return the risks and variances under the censoring model and the sampling design.

    The ratio of the variance to that of the Kaplan-Meier curve of independent rows is computed at
    ``_ANCHOR_COUNT`` event times, and interpolated between them.
    """
    followup, is_member = predictions.followup, np.ones(len(predictions.y), bool)
    assert followup is not None
    if not len(times):
        return [risks, variances]
    indices = np.minimum(times.searchsorted(followup.times)[followup.time_index], len(times) - 1)
    risks = np.bincount(indices, predictions.combined_weights * predictions.response).cumsum()
    anchors = np.unique(np.linspace(0, len(times) - 1, _ANCHOR_COUNT).round().astype(int))
    influences = (
        predictions.compute_mean(predictions.response * (indices <= i))[1] for i in anchors
    )
    exact = [compute_inflated_variance(predictions, u, is_member, level) for u in influences]
    ratios = np.nan_to_num(divide_or_nan(np.array(exact), variances[anchors]), nan=1)
    ratios = np.interp(np.arange(len(times)), anchors, ratios)
    return [risks / predictions.total_weight, variances * ratios]


def count_at_risk(risk_groups: Mapping[str, Predictions], horizon: float) -> pd.DataFrame:
    """Return the patients of each group who are still followed, at round times."""
    unit = 10 ** round_down(np.log10(horizon / 6))
    step = next(unit * k for k in (1, 2, 5, 10) if is_below(horizon / (unit * k), 7))
    times = np.arange(int(round_down(horizon / step)) + 1) * step
    counts = [_count_followed(predictions, times) for predictions in risk_groups.values()]
    return pd.DataFrame(counts, list(risk_groups), times)


def _count_followed(predictions: Predictions, times: FloatArray) -> IntArray:
    assert predictions.time is not None
    codes = subtract_margin(times, TIME_TOLERANCE).searchsorted(predictions.time, "right") - 1
    return compute_tail_sums(count_patients(predictions, codes, len(times)))
