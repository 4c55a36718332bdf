"""The report of one validation, of a model or of a column of risks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from clinpred.reporting.report.analysis.evidence import Evidence, mark_horizons
from clinpred.reporting.report.document import (
    SHORT_LABELS,
    Block,
    Page,
    Section,
    Table,
    Text,
    build_overview,
    check_title,
    join_unique,
)
from clinpred.reporting.report.sections import (
    bias,
    calibration,
    discrimination,
    record,
    row_flow,
    subgroups,
    usefulness,
)
from clinpred.result import format_horizon, format_percent
from clinpred.tables.output_files import PathLike
from clinpred.validation.external.validation import Validation
from clinpred.validation.groups.subgroups import Subgroups

_PROVENANCE_NOTE = (
    "The predictions were taken as given. If the model was fitted, tuned or chosen on any of these "
    "patients, the figures are apparent and flatter it. How precise one patient's prediction is, "
    "and whom else the model fits, belong to the report of the model itself."
)


def write_validation_report(
    validations: Any, groups: Any, seed: int, path: PathLike, title: str | None
) -> Path:
    """Write discrimination, calibration and usefulness in all patients, and then by group.

    ``validations`` and ``groups`` are one ``Validation`` and its ``Subgroups``, or lists of them
    by increasing horizon. ``groups`` is None unless the validation is by group.
    """
    if not isinstance(validations, list):
        validations, groups = [validations], [groups]
    pairs = zip(validations, groups or [None] * len(validations), strict=True)
    evidence = mark_horizons([_build_evidence("All patients", *pair) for pair in pairs], {})
    first, *later = (item.predictions for item in evidence)
    kind, title = _choose_titles(evidence[0], title)
    external = [item for item in evidence if not item.is_apparent]
    questions = [
        discrimination.build_section(evidence, "How well do the predictions discriminate?"),
        calibration.build_section(evidence, "How well are they calibrated?"),
        usefulness.build_section(evidence, first.outcome, None),
        *subgroups.build_sections(evidence, {}),
    ]
    signals = [
        bias.assess_exclusions({"All patients": first.flow}),
        *bias.assess_dispersion(evidence),
        bias.assess_validation_size(external),
    ]
    preamble: list[Block] = [build_overview(questions), bias.build_bias_warning(signals)]
    if external:
        preamble.append(Text(_PROVENANCE_NOTE, "note"))
    appendices = [
        row_flow.build_section(evidence, None, {}),
        bias.build_section(signals),
        record.build_section(
            f"{seed}, for any bootstrap or imputation",
            [("the data", record.hash_predictions(first, *(other.risk for other in later)))],
            "the outcomes, predictions, weights and groups of the rows used",
        ),
    ]
    subtitle = first.describe()
    subtitle += "".join(f", {other.events:,}{format_horizon(other.horizon)}" for other in later)
    return Page(kind, title, f"{subtitle}.", preamble, questions + appendices).write(path)


def write_suppressed_report(
    overall: Validation,
    groups: Subgroups,
    remarks: Sequence[str],
    seed: int,
    path: PathLike,
    title: str | None,
) -> Path:
    """Write the metrics of the published groups, with no curve, row count or hash of the data."""
    evidence = _build_evidence("the groups shown", overall, groups)
    kind, title = _choose_titles(evidence, title)
    rows = [
        (SHORT_LABELS.get(name, name), evidence.format_cell(name)) for name in overall.table.index
    ]
    caption = f"The groups shown, together, with {format_percent(groups.level)} intervals."
    sections = [
        *subgroups.build_sections([evidence], {}),
        Section("overall", "All groups shown", [Table(caption, ["Measure", "Estimate"], rows)]),
        record.build_section(f"{seed}, for any imputation", [], ""),
    ]
    horizon = format_horizon(overall.predictions.horizon)
    subtitle = f"By {groups.column}{horizon}. Small counts are suppressed."
    return Page(kind, title, subtitle, [Text(join_unique(remarks), "note")], sections).write(path)


def _choose_titles(evidence: Evidence, title: str | None) -> tuple[str, str]:
    """Return the kind of report and its title."""
    kind = "Apparent performance" if evidence.is_apparent else "Validation"
    default = f"{kind} of predictions of “{evidence.outcome.text.strip('`')}”"
    return f"{kind} report", check_title(title, default)


def _build_evidence(name: str, validation: Validation, groups: Subgroups | None) -> Evidence:
    return Evidence(
        name, "In these patients", "apparent" if validation.apparent else "external", validation,
        groups=groups,
    )  # fmt: skip
