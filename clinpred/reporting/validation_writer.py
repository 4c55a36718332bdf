"""The report writer that validations receive. It imports the report modules on first use."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from clinpred.tables.output_files import PathLike
lazy from clinpred.reporting.report.validation import (
    write_suppressed_report,
    write_validation_report,
)


def write_report(
    validation: Any,
    groups: Any,
    seed: int,
    path: PathLike,
    title: str | None,
    suppression_notes: Sequence[str] | None = None,
) -> Path:
    """Write the report of a validation and its groups, or of lists of them, one per horizon."""
    if suppression_notes is None:
        return write_validation_report(validation, groups, seed, path, title)
    return write_suppressed_report(validation, groups, suppression_notes, seed, path, title)
