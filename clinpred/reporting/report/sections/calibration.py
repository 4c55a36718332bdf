"""The section on calibration and overall accuracy."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import cached_property, partial

import numpy as np
import pandas as pd

from clinpred.metrics.calibration.curve import (
    CalibrationCurve,
    assign_risk_groups,
    compute_centiles,
)
from clinpred.metrics.calibration.grouped import count_patients
from clinpred.numerics.arrays import FloatArray
from clinpred.reporting.report.analysis.evidence import (
    MAX_DESCRIBED_COHORTS,
    MIN_PATIENTS,
    MIN_SLOPE,
    NO_PATIENTS,
    Evidence,
    build_answer,
    build_metrics_table,
)
from clinpred.reporting.report.document import (
    Block,
    Figures,
    Section,
    SvgFigure,
    Table,
    Text,
    format_list,
    format_metric,
    render_figure,
)

TOLERANCE = 0.1
"""An O/E ratio or a slope is called close to 1 if its whole interval is within this distance."""
_SLOPE = "calibration_slope"
_GUIDE = (
    " A slope below 1 means that high predictions are too high and low ones too "
    "low (too extreme); above 1, that they vary too little (too moderate). An interval that "
    "includes the ideal value does not prove good calibration: look at its width, and at the "
    "curve. Where the curve lies above the dashed line, predictions are too low."
)
_ICI_NOTE = (
    " Chance alone makes a gap. The last column is the ICI that perfect predictions would give in "
    "this many patients, with its usual range."
)
_BRIER_NOTE = (
    "The Brier score is the mean squared error of the risks. It depends on how common the "
    "event is, so judge it against the null score, which comes from giving everyone the "
    "average risk. The scaled score is the share by which the model improves on that."
)


class _CoarseCurve(CalibrationCurve):
    """A curve that omits the most extreme patients, and any point for under ``MIN_PATIENTS``."""

    @cached_property
    def centiles(self) -> FloatArray:
        centiles = compute_centiles(self.predictions)
        trim_count = int(np.clip(np.ceil(50 * MIN_PATIENTS / self.predictions.n), 1, 25))
        return np.clip(centiles, centiles[trim_count], centiles[-1 - trim_count])

    def groups(self, count: int = 10) -> pd.DataFrame:
        predictions = self.predictions
        count = int(np.clip(predictions.n // (2 * MIN_PATIENTS), 1, count))
        sizes = count_patients(predictions, assign_risk_groups(predictions, count))
        return super().groups(count)[sizes >= MIN_PATIENTS]


def coarsen_calibration_curve(curve: CalibrationCurve) -> CalibrationCurve:
    """Return a copy of ``curve`` whose plot discloses no individual's outcome."""
    return _CoarseCurve(*(getattr(curve, field.name) for field in fields(curve)))


def build_section(evidence: Sequence[Evidence], heading: str) -> Section:
    """Return the metrics and curves of calibration, and for risks the Brier score."""
    if not evidence:
        return Section("calibration", heading, answer=NO_PATIENTS)
    outcome, metrics = evidence[0].outcome, ["calibration_intercept", _SLOPE, "ici"]
    guide = (
        "The intercept is the observed less the predicted mean: above 0, predictions are too low."
    )
    if not outcome.is_continuous:
        metrics.insert(0, "oe_ratio")
        guide = (
            "The O/E ratio is observed over expected events: above 1, predictions are too low, "
            "and below 1 they are too high."
        )
    note = (
        "The intercept is fitted with the slope fixed at 1, and is ideally 0. The ICI is the "
        "mean gap between the calibration curve and the ideal"
    ) + (": 0.010 is one percentage point." if outcome.is_risk else ".")
    table = build_metrics_table(evidence, "Calibration", metrics, note)
    blocks: list[Block] = [
        Text(guide + _GUIDE),
        _add_calibrated_ici(table, evidence),
        Figures(list(_render_curves(evidence))),
    ]
    if outcome.is_risk:
        metrics = ["brier", "null_brier", "scaled_brier"]
        blocks.append(build_metrics_table(evidence, "Overall accuracy", metrics, _BRIER_NOTE))
    return Section("calibration", heading, blocks, build_answer(evidence, _summarise_cohorts))


def _add_calibrated_ici(table: Table, evidence: Sequence[Evidence]) -> Table:
    """Return ``table`` with a last column: the ICI that perfect predictions would give."""
    rows = [
        [*row, format_metric("ici", item.result.calibration.calibrated_ici, item.outcome.is_risk)]
        for row, item in zip(table.content, evidence, strict=True)
    ]
    header = [*table.header, "ICI if perfect"]
    return table._replace(header=header, content=rows, note=table.note + _ICI_NOTE)


def _render_curves(evidence: Sequence[Evidence]) -> Iterator[SvgFigure]:
    has_external = any(item.basis == "external" for item in evidence)
    for item in evidence:
        curve = coarsen_calibration_curve(item.result.calibration)
        is_internal = item.basis == "internal"
        if (item.is_apparent and has_external) or curve.predictions.n < 2 * MIN_PATIENTS:
            continue
        if curve.band is None and (is_internal or curve.groups().empty):
            continue
        caption = f"Calibration: {item.label}. The bars below show the spread of predictions."
        draw = partial(curve.plot, groups=None if is_internal else 10)
        yield render_figure(draw, caption, 4.6, 5.0)


def _summarise_cohorts(evidence: Sequence[Evidence]) -> str:
    first = evidence[0]
    if first.is_apparent:
        return (
            "Not known for new patients. Only apparent calibration could be measured, in patients "
            "who helped to make the model, and that says little."
        )
    if first.basis == "internal":
        text = f"{first.prefix}, {_describe_overfitting(first)}."
        if first.is_last_horizon:
            text += (
                " Whether predictions are right on average in other patients cannot be told from "
                "the model's own data."
            )
        return text
    if len(evidence) <= MAX_DESCRIBED_COHORTS:
        return "\n".join(map(_describe_cohort, evidence))
    names = [f"“{item.name}”" for item in evidence if _is_miscalibrated(item)]
    return (
        f"The average or the spread of the predictions is clearly off in {len(names)} of "
        f"{len(evidence)} cohorts{first.horizon_suffix}{': ' if names else ''}"
        f"{format_list(names)}. Wide intervals may hide faults in the others."
    )


def _compare_with_ideal(item: Evidence, metric: str) -> int:
    """Return 1 if the whole interval is above the ideal value, -1 if below, and otherwise 0."""
    _, lower, upper = item.get_interval(metric)
    ideal = 0 if metric == "calibration_intercept" else 1
    return (lower > ideal) - (upper < ideal)


def _is_close_to_one(item: Evidence, metric: str) -> bool:
    _, lower, upper = item.get_interval(metric)
    return lower >= 1 - TOLERANCE and upper <= 1 + TOLERANCE


def _is_miscalibrated(item: Evidence) -> bool:
    has_wrong_slope = item.limiting_count >= MIN_PATIENTS and _compare_with_ideal(item, _SLOPE)
    return bool(has_wrong_slope or _compare_with_ideal(item, item.mean_metric))


def _describe_cohort(item: Evidence) -> str:
    slope_text = _describe_slope(item)
    text = f"{item.prefix}, {_describe_mean(item)}. {slope_text[0].upper()}{slope_text[1:]}."
    has_slope = item.limiting_count >= MIN_PATIENTS and np.isfinite(item.get_interval(_SLOPE)[0])
    if has_slope and item.get_interval("ici")[1] > 0 and not _is_miscalibrated(item):
        text += " The calibration curve departs from the ideal in places."
    return text


def _describe_mean(item: Evidence) -> str:
    metric = item.mean_metric
    if np.isnan(item.get_interval(metric)).any():
        return "the average of the predictions cannot be judged"
    is_close = metric == "oe_ratio" and _is_close_to_one(item, metric)
    if sign := _compare_with_ideal(item, metric):
        verdict = f"{'slightly too' if is_close else 'too'} {'low' if sign > 0 else 'high'}"
    else:
        verdict = "close to right" if is_close else "not clearly too high or too low"
    label = "O/E ratio" if metric == "oe_ratio" else "observed less predicted is"
    return f"predictions are {verdict} on average: {label} {item.format_inline(metric)}"


def _describe_overfitting(item: Evidence) -> str:
    slope, lower, upper = item.get_interval(_SLOPE)
    if np.isnan(slope) or slope > 1 + TOLERANCE:
        return _describe_slope(item)
    text = f"the calibration slope is {item.format_inline(_SLOPE)}"
    if round(slope, 2) < MIN_SLOPE:
        text += ", so predictions are likely to be too extreme, as after overfitting"
        return f"{text}, though the interval includes 1" if upper > 1 else text
    text += ", which points to little overfitting"
    return f"{text}, though the interval allows more" if lower < MIN_SLOPE else text


def _describe_slope(item: Evidence) -> str:
    interval, slope_text = item.get_interval(_SLOPE), item.format_inline(_SLOPE)
    if np.isnan(interval).any():
        return "the calibration slope cannot be estimated"
    if item.limiting_count < MIN_PATIENTS:
        return "there is too little information to judge the calibration slope"
    is_close = _is_close_to_one(item, _SLOPE)
    if interval[2] < 0:
        verdict = "predictions run the wrong way"
    elif sign := _compare_with_ideal(item, _SLOPE):
        direction = "moderate" if sign > 0 else "extreme"
        verdict = f"predictions are {'slightly too' if is_close else 'too'} {direction}"
    elif is_close:
        verdict = "the spread of predictions is close to right"
    else:
        return f"the calibration slope of {slope_text} is inconclusive"
    return f"{verdict}: slope {slope_text}"
