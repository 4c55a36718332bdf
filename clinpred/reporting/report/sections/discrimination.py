"""The section on discrimination."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from clinpred.metrics.calibration.curve import assign_risk_groups
from clinpred.metrics.calibration.grouped import count_patients
from clinpred.reporting.report.analysis.evidence import (
    MAX_DESCRIBED_COHORTS,
    MIN_PATIENTS,
    NO_PATIENTS,
    Evidence,
    build_answer,
    build_metrics_table,
    split_by_horizon,
)
from clinpred.reporting.report.document import (
    SHORT_LABELS,
    Block,
    Figures,
    Section,
    SvgFigure,
    Text,
    render_figure,
)
from clinpred.result import format_horizon
from clinpred.validation.external.validation import Validation, compute_roc_curve
lazy from clinpred.plots.overlays import overlay_roc
lazy from clinpred.plots.style import truncate_label

MAX_CURVES, MAX_ROC_STEPS = 8, 40
GRADES = ("not useful", "possibly useful", "clearly useful")
_AUC_GUIDE = (
    "The AUC is the chance that a patient who has the event{} was given a higher risk than one "
    "who does not: 0.5 is a coin toss and 1 is perfect. As a rough guide, under 0.6 is not useful, "
    "0.6 to 0.75 is possibly useful, and above that is clearly useful. What is good enough depends "
    "on the decision and on the alternative. A high AUC does not mean that the risks are right."
)
_R2_GUIDE = (
    "R² is the share of the variation in the outcome that the predictions account for: 0 is no "
    "better than giving everyone the mean, and 1 is perfect. RMSE and MAE are the root mean square "
    "and the mean absolute error, in the outcome's units. An AUC exists only for risks."
)
_C_NOTE = "The C statistics also use the order in which events happen, up to that time."


def build_section(evidence: Sequence[Evidence], heading: str) -> Section:
    """Return the metrics of discrimination, and the ROC curves at each horizon."""
    if not evidence:
        return Section("discrimination", heading, answer=NO_PATIENTS)
    first = evidence[0]
    when = " by a given time" if first.horizon_suffix else format_horizon(first.predictions.horizon)
    metrics = ["auc", "harrell_c", "uno_c", "r2", "r2_deviance", "rmse", "mae"]
    blocks: list[Block] = [
        Text(_AUC_GUIDE.format(when) if first.outcome.is_risk else _R2_GUIDE),
        build_metrics_table(evidence, "Discrimination", metrics, when and _C_NOTE),
        Figures([figure for items in split_by_horizon(evidence) for figure in _render_roc(items)]),
    ]
    return Section("discrimination", heading, blocks, build_answer(evidence, _summarise_cohorts))


def _render_roc(evidence: Sequence[Evidence]) -> Iterator[SvgFigure]:
    """Yield one figure for the cohorts of one horizon, unless none has a ROC curve."""
    curves: dict[str, pd.DataFrame] = {}
    aucs = []
    for item in evidence[:MAX_CURVES]:
        if (
            item.basis != "internal"
            and item.outcome.is_risk
            and item.predictions.n >= 3 * MIN_PATIENTS
            and np.isfinite(auc := item.get_interval("auc")[0])
        ):
            name = truncate_label(item.name).replace(r"\$", "$")  # overlay_roc escapes it
            if item.is_apparent:
                name += ", apparent"
            while name in curves:  # truncated names can collide
                name += " "
            curves[name] = compute_coarse_roc(item.result)  # type: ignore[arg-type]
            aucs.append(auc)
    if curves:
        caption = ("ROC curves" if len(curves) > 1 else "ROC curve") + item.horizon_suffix
        if len(evidence) > MAX_CURVES:
            caption += ", for the first cohorts"
        caption += ", drawn through groups of patients. The dashed line is chance."
        yield render_figure(partial(overlay_roc, curves, aucs), caption, 4.6, 4.2)


def compute_coarse_roc(validation: Validation) -> pd.DataFrame:
    """Return the ROC curve with at least ``MIN_PATIENTS`` patients in each step."""
    predictions = validation.predictions
    codes = assign_risk_groups(predictions, min(MAX_ROC_STEPS, predictions.n // (MIN_PATIENTS + 2)))
    is_large = count_patients(predictions, codes) >= MIN_PATIENTS
    # A small group takes the rank of an adjacent large one.
    ranks = np.maximum(np.cumsum(is_large), 1)[codes] / (len(is_large) + 1)
    return compute_roc_curve(predictions, ranks)


def _summarise_cohorts(evidence: Sequence[Evidence]) -> str:
    metric = evidence[0].primary_metric
    defined = [item for item in evidence if np.isfinite(item.get_interval(metric)[0])]
    if len(defined) <= MAX_DESCRIBED_COHORTS:
        return "\n".join(map(_describe_cohort, evidence))
    lowest, *_, highest = sorted(defined, key=lambda item: item.get_interval(metric)[0])
    return (
        f"Over {len(defined)} cohorts the {_format_metric_name(lowest)} runs from "
        f"{lowest.format_cell(metric).text} to {highest.format_cell(metric).text}"
        f"{lowest.horizon_suffix}. The lowest:\n{_describe_cohort(lowest)}"
    )


def _format_metric_name(item: Evidence) -> str:
    name = SHORT_LABELS[item.primary_metric].replace("Deviance", "deviance")
    return f"apparent {name}" if item.is_apparent else name


def _describe_cohort(item: Evidence) -> str:
    metric = item.primary_metric
    estimate, lower, _ = item.get_interval(metric)
    if np.isnan(estimate):
        return f"{item.prefix}, it cannot be measured, because the outcome does not vary."
    text = f"{item.prefix}, the {_format_metric_name(item)} is {item.format_inline(metric)}"
    if metric == "auc":
        text += _interpret_auc(item)
    elif not lower > 0:
        degree = "no" if estimate <= 0 else "not clearly"
        text += f", which is {degree} better than giving everyone the mean"
    if item.is_apparent and item.is_last_horizon:
        text += ". Apparent figures tend to flatter a model"
    return f"{text}."


def grade_auc(auc: float) -> str:
    """Return the item of ``GRADES`` for ``auc``, rounded as it is printed."""
    return GRADES[int(round(auc, 3) >= 0.6) + int(round(auc, 3) > 0.75)]


def _interpret_auc(item: Evidence) -> str:
    interval = item.get_interval("auc")
    if interval[2] < 0.5:
        return ": worse than chance, since higher risks go with fewer events"
    grade, lower, upper = map(grade_auc, interval)
    text = f": as a rough guide, {grade}"
    if item.is_apparent and grade != GRADES[0]:
        text += " if it holds in new patients"
    if np.isnan(interval).any() or lower == upper:
        return text
    if grade not in (lower, upper) or GRADES[1] not in (lower, upper):
        return f"{text}, though the interval runs from “{lower}” to “{upper}”"
    extent = f"down to “{lower}”" if upper == grade else f"up to “{upper}”"
    return f"{text}, though the interval reaches {extent}"
