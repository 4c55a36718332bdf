"""A model's report: five questions, usefulness, the equation, and a reviewer's checklists."""

from pathlib import Path
from typing import Any

from clinpred.export.disclosure import check_disclosure
from clinpred.families.interpolated_baseline import check_separation
from clinpred.fitting.fitted_model import FittedModel
from clinpred.frames.columns import read_column
from clinpred.metrics.utility.positives import check_thresholds
from clinpred.options import check_proportion, check_seed, reject_options
from clinpred.reporting.message_catalog import MESSAGES
from clinpred.reporting.report.analysis.evidence import format_horizons
from clinpred.reporting.report.analysis.study import Study, build_study
from clinpred.reporting.report.document import (
    Page,
    Section,
    build_overview,
    check_title,
)
from clinpred.reporting.report.sections import (
    bias,
    calibration,
    discrimination,
    equation,
    population,
    precision,
    record,
    row_flow,
    subgroups,
    tripod,
    usefulness,
    validation,
)
from clinpred.reporting.sentences import may_censor_competing_events
from clinpred.result import format_count
from clinpred.tables.output_files import PathLike


def write_model_report(
    model: FittedModel,
    path: PathLike,
    *,
    title: str | None,
    thresholds: Any,
    level: float,
    seed: int,
    allow_disclosure: bool,
    **study_options: Any,
) -> Path:
    """Write the page of ``ClinicalModel.report``. ``study_options`` go to ``build_study``."""
    level, seed = check_proportion("level", level), check_seed(seed)
    title, outcome = check_title(title, ""), model.equation.outcome
    if not outcome.is_risk:
        reason = f"to a {outcome.family.name} outcome, which has no risks"
        reject_options(reason, thresholds=thresholds)
    elif thresholds is not None:
        thresholds = check_thresholds("thresholds", thresholds)
    if not allow_disclosure:
        check_disclosure(model)
    study = build_study(model, level=level, seed=seed, **study_options)
    if not allow_disclosure and len(study.horizons) > 1:
        # The page prints the baseline at each horizon, and their differences are its steps.
        for baseline in model.equation.baselines:
            check_separation(baseline, [time for time in study.horizons if time is not None])
    subject, signals = _format_subject(study), bias.assess_model_bias(study)
    questions = [
        discrimination.build_section(study.evidence, "1. How well does it discriminate?"),
        calibration.build_section(study.evidence, "2. How well is it calibrated?"),
        precision.build_section(study, thresholds),
        validation.build_section(study),
        population.build_section(study),
        usefulness.build_section(study.evidence, outcome, thresholds),
        *subgroups.build_sections(study.evidence, study.labels.columns),
    ]
    appendices = [
        equation.build_section(study),
        row_flow.build_section(study.cohorts, study.stored_flow, study.labels.columns),
        bias.build_section(signals),
        tripod.build_section(study),
        _build_record(study, seed),
    ]
    return Page(
        "Prediction model report",
        title or f"Prediction of “{subject}”",
        _format_subtitle(study, subject),
        [build_overview(questions), bias.build_bias_warning(signals)],
        questions + appendices,
    ).write(path)


def _format_subject(study: Study) -> str:
    """Return what is predicted. ``subject`` raises if the labels omit one of the horizons."""
    subject, *others = (
        study.labels.describe_subject(study.outcome, horizon) for horizon in study.horizons
    )
    if others:
        event = study.labels.describe_subject(study.outcome, None)
        return f"{event} {format_horizons(study.horizons, study.labels.horizons)}"
    return subject


def _format_subtitle(study: Study, subject: str) -> str:
    outcome, predictors = study.outcome, study.equation.design.predictors
    text = (
        f"{outcome.family.model_name} regression on {format_count(len(predictors), 'predictor')}, "
        f"which predicts the {outcome.prediction_name} of “{subject}”."
    )
    if may_censor_competing_events(study.equation):
        text += f" {MESSAGES['competing']}"
    if outcome.is_timed:
        text += f" Times are in the units of “{study.labels.get_column_label(outcome.columns[0])}”."
    return text


def _build_record(study: Study, seed: int) -> Section:
    development = study.model.development
    if study.internal:
        seed = study.internal[0].result.seed  # type: ignore[union-attr]
    seeds = str(seed)
    if development and development.options.seed != seed:
        seeds = f"{development.options.seed} for the fit, and {seed} for the report"
    names = [
        *study.outcome.columns,
        *(variable.name for variable in study.equation.design.variables),
    ]
    hashes = []
    for item in study.cohorts[:: len(study.horizons)]:
        columns = dict.fromkeys([*names, item.predictions.weighting.column])
        digest = record.hash_columns(read_column(item.frame, name) for name in columns if name)
        hashes.append((f"“{item.name}”", digest))
    scope = "the outcome, the model's predictors and any weights, in all rows"
    return record.build_section(seeds, hashes, scope)
