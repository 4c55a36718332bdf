"""The assessment of one set of predictions: metrics, intervals, calibration curve and remarks."""

from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np

from clinpred.messages import Alternatives, Message, Option
from clinpred.metrics.batch import PredictionBatch
from clinpred.metrics.calibration.curve import CalibrationCurve, SplineBand, compute_distance_limits
from clinpred.metrics.calibration.lowess import LowessBand
from clinpred.metrics.calibration.measures import summarise_distances
from clinpred.metrics.calibration.observed_expected import estimate_overdispersion
from clinpred.metrics.discrimination.measures import compute_auc_with_limits
from clinpred.metrics.estimates import build_metric_table, estimate_batch_metrics
from clinpred.metrics.predictions import Predictions
from clinpred.metrics.registry import METRICS
from clinpred.numerics.inference.intervals import Estimate
from clinpred.numerics.links import BOUNDARY_OFFSET
from clinpred.options import check_choice, check_count, check_proportion, reject_options
from clinpred.result import Measures, format_percent
from clinpred.validation.external.validation import Validation

type Smoother = Literal["spline", "lowess"]

_REVERSED_NOTE = (
    "The AUC is under 0.5: higher risks go with fewer events. Check that the risks are of the "
    "event, not of its absence."
)


def assess_predictions(
    predictions: Predictions,
    level: float = 0.95,
    smoother: Smoother = "spline",
    knots: int | None = None,
) -> Validation:
    """Return the validation of ``predictions``, with analytic intervals."""
    level = check_proportion("level", level)
    if check_choice("smoother", smoother, Smoother) == "lowess":
        reject_options(t"to {Option('smoother', 'lowess')}", knots=knots)
    knot_count = None if knots is None else check_count("knots", knots, 3, 7)
    batch = PredictionBatch.from_predictions(predictions, knot_count)
    estimates = estimate_batch_metrics(batch)
    limits = {
        name: METRICS[name].compute_limits(batch, estimate, level)
        for name, estimate in estimates.items()
    }
    spline = SplineBand.from_batch(batch, level) if batch.has_both_outcomes[0] else None
    curve = _build_curve(batch, spline, level, smoother)
    if isinstance(band := curve.band, LowessBand):
        values = summarise_distances(np.abs(band.fitted - band.risks), np.ones(len(band.risks)))
        estimates |= {name: Estimate(float(value)) for name, value in values.items()}
    elif spline is not None:
        limits |= compute_distance_limits(estimates, *spline.draw_curves(curve.centiles), level)
    rows = np.transpose([(estimate.value, *limits[name]) for name, estimate in estimates.items()])
    table = build_metric_table(estimates, rows, predictions.outcome.target)
    remarks = tuple(_iterate_remarks(batch, estimates))
    return Validation(predictions, table, estimates, curve, level, remarks)


def assess_auc(predictions: Predictions, level: float) -> Measures:
    """Return only the AUC, with the interval that ``assess_predictions`` gives it."""
    level = check_proportion("level", level)
    predictions.outcome.require_risk("The AUC")
    values = compute_auc_with_limits(predictions, level)
    table = build_metric_table(["auc"], np.transpose([values]), predictions.outcome.target)
    notes = _describe_auc(predictions, values[0]) + predictions.describe_rows()
    if np.isnan(values[0]):
        notes = ("The AUC needs both events and non-events.", *notes)
    title = f"AUC: {predictions.describe()}; {format_percent(level)} interval"
    return Measures(table, title, notes)


def _describe_auc(predictions: Predictions, auc: float) -> tuple[str, ...]:
    """Return the caution on sparse follow-up, which can explain a low ``auc``, or else on that."""
    return predictions.describe_sparse_followup() or ((_REVERSED_NOTE,) if auc < 0.5 else ())


def _build_curve(
    batch: PredictionBatch, spline: SplineBand | None, level: float, smoother: Smoother
) -> CalibrationCurve:
    predictions, knot_count = batch.predictions, batch.resampled.knot_count
    if spline is None or batch.distinct_count <= knot_count:
        return CalibrationCurve(predictions, None, "grouped", level, knot_count, smoother=spline)
    if smoother == "lowess":
        band = LowessBand.fit(predictions, level)
        return CalibrationCurve(predictions, band, "lowess", level, smoother=band)
    method = f"spline with {knot_count} knots on the {spline.link.name} scale"
    return CalibrationCurve(predictions, spline, method, level, knot_count, smoother=spline)


def _iterate_remarks(batch: PredictionBatch, estimates: Mapping[str, Estimate]) -> Iterator[str]:
    """Yield the cautions that apply. Reports print them, so they are in plain words."""
    predictions, risk = batch.predictions, batch.predictions.risk
    if predictions.is_apparent:
        yield (
            "These figures are apparent: the model was fitted to these patients, so they flatter "
            "it. Internal or external validation shows by how much."
        )
    if not batch.has_both_outcomes[0]:
        yield (
            f"There are {'only' if predictions.events else 'no'} events, so discrimination, the "
            "calibration line and curve, and any measure against the null model are not defined."
        )
    elif np.isnan(estimates["calibration_slope"].value):
        cause = "are all equal" if batch.distinct_count == 1 else "separate the outcomes perfectly"
        yield f"The predictions {cause}, so the calibration slope is not defined."
    if predictions.outcome.is_risk:
        yield from _describe_auc(predictions, estimates["auc"].value)
        if count := np.count_nonzero((risk == 0) | (risk == 1)):
            yield Message(
                f"{count:,} of the risks are exactly 0 or 1. All are kept. Where a logarithm is "
                f"needed they are moved in by {BOUNDARY_OFFSET:g}.",
                Alternatives(" For a yes/no test, see classify() instead.", ""),
            )
    if predictions.outcome.is_count:
        yield (
            "A few large counts can dominate rmse. Its default interval allows for a larger error "
            "than any seen, but may still be too narrow with under 100 patients or extreme skew, "
            "and a bootstrap interval is narrower. mean_deviance and mae are steadier."
        )
    has_dispersion = predictions.outcome.family.has_dispersion
    if not has_dispersion and (factor := estimate_overdispersion(predictions)) is not None:
        yield (
            f"The counts vary {factor:.1f} times as much as a Poisson count would. The interval "
            "of O/E allows for that."
        )
