"""The section on how a model was validated."""

from collections.abc import Iterator

from clinpred.reporting.report.analysis.evidence import Evidence
from clinpred.reporting.report.analysis.study import Study
from clinpred.reporting.report.document import (
    SHORT_LABELS,
    Block,
    Facts,
    Row,
    Section,
    Table,
    Text,
    format_fixed,
    format_list,
    join_unique,
)
from clinpred.result import format_count, format_percent
from clinpred.validation.internal.result import InternalValidation

_APPARENT = (
    "Figures from the patients to whom the model was fitted or recalibrated. They tend to flatter "
    "it, and are not a validation."
)


def build_section(study: Study) -> Section:
    """Return which validations were done, and the estimated optimism."""
    external = [item for item in study.external if item.is_last_horizon]
    results = [
        item.result for item in study.evidence if isinstance(item.result, InternalValidation)
    ]
    facts = [
        ("Internal validation", _describe_internal(study, results)),
        ("External validation", _describe_external(external)),
    ]
    if any(item.is_apparent for item in study.evidence):
        facts.insert(0, ("Apparent", _APPARENT))
    blocks: list[Block] = [Facts(facts)]
    blocks += [Text(item.caution, "caution") for item in study.evidence if item.is_last_horizon]
    answer = ""
    if results:
        answer = f"Internally, by {results[0].method}. "
        caption = (
            "Optimism: how much the apparent figures flatter. Intervals are "
            f"{format_percent(study.level)}."
        )
        header = ["Measure", "Apparent", "Optimism", "Corrected"]
        blocks.append(Table(caption, header, list(_build_optimism_rows(study.internal))))
    if external:
        size = format_count(sum(item.predictions.n for item in external), "patient")
        answer += f"In {format_count(len(external), 'cohort')} given as new, with {size}."
    elif results:
        answer += "This report holds no test in new patients."
    else:
        answer = "This report holds no validation, internal or external."
        if study.evidence:
            answer += " All its figures are apparent."
    return Section("validation", "4. How was it validated?", blocks, answer)


def _describe_internal(study: Study, results: list[InternalValidation]) -> str:
    if not results:
        return f"None. {study.no_internal_reason}"
    scope = (
        "Only the last update was repeated: this does not test the original fit."
        if study.is_updated
        else "Every step that looks at the outcome, such as selection or tuning, was repeated each "
        "time."
    )
    notes = join_unique(text for result in results for text in (result.notes[0], *result.remarks))
    return (
        f"By {results[0].method}. It estimates performance in more patients of the same kind. "
        f"{scope} {notes}"
    )


def _describe_external(external: list[Evidence]) -> str:
    if not external:
        return (
            "None. It shows whether a model holds in another place or time, which resampling "
            "cannot."
        )
    cohorts = (f"“{item.name}” ({item.predictions.describe()})" for item in external)
    return (
        f"The equation was applied unchanged to {format_list(cohorts, 50)}. The author must "
        "confirm that these patients played no part in making the model, and say how they "
        "differ in place or time: a random split of one data set is only an internal validation."
    )


def _build_optimism_rows(internal: list[Evidence]) -> Iterator[Row]:
    first = internal[0]
    accuracy_metric = "brier" if first.outcome.is_risk else "rmse"
    for metric in (first.primary_metric, "calibration_slope", accuracy_metric):
        for item in internal:
            corrected = item.format_cell(metric)
            digits = len(corrected.text.partition(".")[2])
            values = item.result.table.loc[metric, ["apparent", "optimism"]]
            label = SHORT_LABELS[metric] + item.horizon_suffix
            yield [label, *(format_fixed(value, digits) for value in values), corrected]
