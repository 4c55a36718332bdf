"""The section on the precision of an individual prediction."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from clinpred.numerics.arrays import FloatArray
from clinpred.reporting.report.analysis.evidence import MIN_PATIENTS, Evidence, format_horizons
from clinpred.reporting.report.analysis.study import Study
from clinpred.reporting.report.document import (
    Block,
    Cell,
    Section,
    Table,
    Text,
    format_fixed,
    format_inline,
    format_interval,
    format_list,
    format_proportion,
    format_scaled_interval,
    format_significant,
)
from clinpred.result import INTERVAL_COLUMNS, format_percent
from clinpred.validation.internal.bootstrap import BootstrapValidation

MAX_SAMPLE_SIZE = 20_000
_QUINTILES = ("Lowest fifth", "Second fifth", "Middle fifth", "Fourth fifth", "Highest fifth")
_GUIDE = Text(
    "A model is estimated from a limited number of patients, so each prediction is uncertain. The "
    "interval is for the average outcome of patients with the same predictors. It assumes that the "
    "model has the right form and suits the population, and so leaves out any miscalibration."
)
_TABLE_NOTE = (
    "Predictions and limits are means within each group. The last column is the median "
    "effective sample size: the number of like patients that a prediction is worth."
)


def build_section(study: Study, thresholds: FloatArray | None) -> Section:
    """Return the intervals of predictions, averaged by quintile in the first cohort."""
    equation = study.equation
    heading = f"3. How precise are its {'risks' if study.outcome.is_risk else 'predictions'}?"
    if not equation.has_intervals:
        absent = "standard error of its baseline survival"
        if equation.covariance_root is None:
            absent = "covariance of its coefficients"
        answer = (
            f"Not known. The model came without the {absent}, so its predictions have no intervals."
        )
        return Section("precision", heading, answer=answer)
    cohorts = [item for item in study.cohorts if item.predictions.n >= MIN_PATIENTS]
    if not cohorts:
        return Section("precision", heading, [_GUIDE], _describe_typical_patient(study))
    samples = {item: _sample_intervals(study, item) for item in cohorts[: len(study.horizons)]}
    answer, table = _summarise_quintiles(study, samples)
    blocks = [
        _GUIDE,
        table,
        *_describe_crossings(samples, thresholds),
        *_describe_instability(study),
    ]
    return Section("precision", heading, blocks, answer)


def _format_prediction(study: Study, values: Iterable[float]) -> Cell:
    if study.outcome.is_risk:
        return format_interval(values, format_proportion)
    return format_scaled_interval(values)


def _describe_typical_patient(study: Study) -> str:
    design = study.equation.design
    if not all(variable.quartiles or variable.proportions for variable in design.variables):
        return (
            "Not known. The model gives intervals, but there are no patients to compute them for."
        )
    patient = pd.DataFrame({variable.name: variable.typical for variable in design.variables}, [0])
    estimates = []
    for horizon in study.horizons:
        row = study.equation.predict_ci(design.read_inputs(patient), horizon, study.level).iloc[0]
        text = format_inline(_format_prediction(study, row), study.level)
        if len(study.horizons) > 1:
            text += f" {format_horizons([horizon], study.labels.horizons)}"
        estimates.append(text)
    return (
        "With every predictor at its median or commonest value, the predicted "
        f"{study.outcome.prediction_name} is {format_list(estimates)}. Less usual "
        "patients have less certain predictions."
    )


def _sample_intervals(study: Study, cohort: Evidence) -> pd.DataFrame:
    """Return ``predict_ci`` of a systematic sample by weight, sorted by prediction."""
    predictions = cohort.predictions
    order, size = np.argsort(predictions.risk, kind="stable"), min(predictions.n, MAX_SAMPLE_SIZE)
    positions = np.searchsorted(
        np.cumsum(predictions.weights[order]),
        (np.arange(size) + 0.5) * predictions.total_weight / size,
    )
    assert cohort.frame is not None
    inputs = study.equation.read_inputs(cohort.frame.iloc[predictions.rows[order[positions]]])
    intervals = study.equation.predict_ci(inputs, predictions.horizon, study.level)
    return intervals.dropna(subset="estimate")


def _summarise_quintiles(study: Study, samples: dict[Evidence, pd.DataFrame]) -> tuple[str, Table]:
    quantity, answers, rows = study.outcome.prediction_name, [], []
    for cohort, sample in samples.items():
        names = _QUINTILES if len(sample) >= 5 * MIN_PATIENTS else ["All patients"]
        groups = sample.groupby(np.arange(len(sample)) * len(names) // len(sample))
        cells = [_format_prediction(study, row) for row in groups[INTERVAL_COLUMNS].mean().values]
        rows += [
            [
                name + cohort.horizon_suffix,
                cell.text,
                cell.detail.strip("()"),
                format_fixed(size, 0),
            ]
            for name, cell, size in zip(names, cells, groups["effective_n"].median(), strict=True)
        ]
        answer = (
            f"A patient in the middle of the range has a predicted {quantity} of about "
            f"{format_inline(cells[len(cells) // 2], study.level)}{cohort.horizon_suffix}."
        )
        if len(cells) > 1:
            answer += f" In the highest fifth it is about {cells[-1].text} {cells[-1].detail}."
        answers.append(answer)
    level = format_percent(study.level)
    header = ["Patients", f"Predicted {quantity}", f"{level} interval", "Effective sample"]
    caption = f"The interval of one patient's prediction: {cohort.name}."
    return "\n".join(answers), Table(caption, header, rows, _TABLE_NOTE)


def _describe_crossings(
    samples: dict[Evidence, pd.DataFrame], thresholds: FloatArray | None
) -> Iterator[Block]:
    """Yield the proportion of intervals that contain each threshold."""
    if thresholds is None or len(thresholds := np.unique(thresholds)) > 8:
        return
    text = (
        "Where an interval spans a threshold, the model cannot say on which side the patient lies."
    )
    for cohort, sample in samples.items():
        proportions = format_list(
            f"{format_percent(value)} for "
            + format_proportion(((sample.lower < value) & (sample.upper >= value)).mean())
            for value in thresholds
        )
        text += f" It spans {proportions} of these patients{cohort.horizon_suffix}."
    yield Text(text)


def _describe_instability(study: Study) -> Iterator[Block]:
    """Yield the mean absolute change of a prediction under the bootstrap."""
    changes = []
    for item in study.internal:
        if study.is_updated or not isinstance(item.result, BootstrapValidation):
            return
        change = item.result.instability().to_frame()["mape"].mean()
        text = format_significant(change)
        if study.outcome.is_risk:
            text = f"{format_fixed(100 * change, 1 if change > 0.005 else 2)} percentage points"
        changes.append(text + item.horizon_suffix)
    if changes:
        yield Text(
            "When the fit is repeated in bootstrap samples, a patient's prediction moves by "
            f"{format_list(changes)} on average."
        )
