"""A review from patient rows and their predictions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, DataError
from clinpred.families.outcome import Outcome
from clinpred.fitting.fitted_model import FittedModel
from clinpred.frames.columns import read_groups
from clinpred.frames.rows import Weighting
from clinpred.messages import Option
from clinpred.metrics.predictions import Predictions, Predictor, build_predictions
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.options import check_booleans, reject_options
from clinpred.providers.inputs.blank_outcomes import check_blank_outcomes
from clinpred.providers.inputs.layout_checks import check_patient_rows
from clinpred.providers.inputs.provider_index import ProviderIndex, encode_groups
from clinpred.providers.review.analysis import ReviewAnalysis, analyse_levels
from clinpred.providers.review.data import DesignBuilder, ReviewData, ReviewSource
from clinpred.providers.review.layout import LayoutOptions, ReviewLayout, read_layout
from clinpred.providers.review.levels import ReviewLevels
from clinpred.providers.review.options import ReviewOptions
from clinpred.providers.review.result import OEReview, ReportWriter
from clinpred.validation.internal.cross_validation import predict_held_out

type HeldOutPredictor = Callable[[IntArray, IntArray], FloatArray]
"""Maps row indices and their provider codes to predictions from fits without each provider."""


def review_model(
    model: FittedModel,
    frame: pd.DataFrame,
    weighting: Weighting,
    options: ReviewOptions,
    *,
    layout_options: LayoutOptions,
    horizon: float | None,
    censoring_model: str | None = None,
    leave_out: bool,
    write_report: ReportWriter,
) -> OEReview:
    """Review ``frame`` under ``model``. ``ClinicalModel.oe_ratio`` describes the parameters."""
    check_booleans(leave_out=leave_out)
    layout = read_layout(frame, layout_options)
    frame = layout.frame
    build_design = held_out_predictor = None
    if development := model.match_development(frame):
        build_design = partial(model.build_design_matrix, development.frame)
        if leave_out:
            held_out_predictor = partial(predict_held_out, development, horizon=horizon)
    else:
        reason = "unless a fitted model is reviewed on its development data"
        reject_options(reason, leave_out=leave_out)
    analysis = analyse_patients(
        layout, model.equation.outcome, model.get_predictor(frame), weighting, options, horizon,
        build_design, held_out_predictor, censoring_model,
    )  # fmt: skip
    return OEReview(analysis, write_report)


def analyse_patients(
    layout: ReviewLayout,
    outcome: Outcome,
    predictor: Predictor,
    weighting: Weighting,
    options: ReviewOptions,
    horizon: float | None,
    build_design: DesignBuilder | None = None,
    held_out_predictor: HeldOutPredictor | None = None,
    censoring_model: str | None = None,
) -> ReviewAnalysis:
    """Analyse the predictions of ``predictor``. ``clinpred.oe_ratio`` describes the parameters.

    With ``held_out_predictor``, each level of the first ``by`` column is left out in turn.
    """
    frame, names = layout.frame, layout.columns
    if options.uses_totals and (outcome.is_timed or weighting.is_design_based):
        reason = "with censoring, sampling weights, clusters or strata, where O is not Poisson"
        reject_options(reason, preset=options.preset, interval=options.interval)
    check_patient_rows(frame, names)
    # A patient with no specialty, or other lower level, still counts towards the provider's total.
    optional_names = [name for name in layout.hierarchy[1:] if name in names[1:]]
    (predictions,) = build_predictions(
        frame,
        outcome,
        [predictor],
        horizon=horizon,
        weighting=weighting,
        groups=[name for name in names if name not in optional_names],
        censoring_model=censoring_model,
    )
    groups = {name: read_groups(frame, name) for name in names}
    check_blank_outcomes(frame, predictions, predictor, groups)
    index, row_cells = encode_groups(frame, groups, optional_names)
    index = layout.rename_index(index)
    providers = ProviderIndex.from_codes(index, row_cells, predictions.rows, None)
    if held_out_predictor:
        predictions = _hold_out_providers(
            predictions, layout.hierarchy or names, held_out_predictor
        )
    predictions = replace(predictions, groups={})
    notes = tuple(note for labels in groups.values() for note in labels.notes)
    source = ReviewSource(
        predictions.origin, predictions.flow, predictions, build_design, None, notes
    )
    data, withheld_rows = ReviewData(providers, source, options.mid_p_weight), np.arange(0)
    return analyse_levels(
        ReviewLevels(layout, options, data, row_cells, predictions.rows, withheld_rows)
    )


def _hold_out_providers(
    predictions: Predictions, by: tuple[str, ...], predict: HeldOutPredictor
) -> Predictions:
    codes = pd.factorize(predictions.groups[by[0]].codes, sort=True)[0] if by else None
    if codes is None or not codes.any():
        raise ClinpredError(
            t"{Option('leave_out', True)} needs two or more providers. Name their column in "
            t"{Option('by')}."
        )
    risk = predict(predictions.rows, codes)
    if not np.isfinite(risk).all():
        raise DataError(
            t"The model could not predict for every provider in {by[0]!r} when fitted without "
            t"it. Merge rare levels of the predictors, or omit {Option('leave_out')}."
        )
    return replace(predictions, risk=risk, origin="held out")
