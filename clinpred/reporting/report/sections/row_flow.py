"""The section on the rows that were supplied, excluded and used."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

from clinpred.frames.rows import RowFlow
from clinpred.messages import Alternatives, Message
from clinpred.reporting.report.analysis.evidence import Evidence, split_by_horizon
from clinpred.reporting.report.document import (
    BLANK,
    Bullets,
    Section,
    Table,
    Text,
    format_list,
    join_unique,
)
from clinpred.result import format_count, format_horizon


def build_section(
    cohorts: Sequence[Evidence], stored_flow: RowFlow | None, labels: Mapping[str, str]
) -> Section:
    """Return the counts of each cohort, after ``stored_flow`` of absent development data."""
    horizon_count = len(split_by_horizon(cohorts))
    header = ["Data", "Rows given", "Excluded", "Rows used", "Patients"]
    header += [f"Events{item.horizon_suffix}" for item in cohorts[:horizon_count]]
    caption = "Rows and events."
    if horizon_count == 1 and (horizon := cohorts[0].predictions.horizon):
        caption = f"Rows, and events{format_horizon(horizon)}."
    rows, remarks = [], []
    if stored_flow is not None:
        rows.append(_format_row("Development", stored_flow, [None] * (1 + horizon_count)))
        remarks.append(_describe_exclusions(stored_flow, labels))
    for items in batched(cohorts, horizon_count or 1, strict=True):
        predictions = items[0].predictions
        counts = [predictions.n, *(item.predictions.events for item in items)]
        rows.append(_format_row(items[0].name, predictions.flow, counts))
        remarks.append(join_unique(_iterate_remarks(items, labels)))
    if not rows:
        return Section("rows", "The flow of rows", [Text("No rows were given.")])
    # Omit blank columns, and the number of patients unless frequency weights change it.
    columns = list(zip(header, *rows, strict=True))
    if all(row[4] in (row[3], BLANK) for row in rows):
        del columns[4]
    titles, *body = zip(*(cells for cells in columns if {*cells[1:]} != {BLANK}), strict=True)
    notes = [f"{row[0]}: {text}" for row, text in zip(rows, remarks, strict=True) if text]
    footer = Bullets(notes) if len(notes) > 1 else Text("".join(notes), "note")
    return Section("rows", "The flow of rows", [Table(caption, titles, body), footer])


def _format_row(name: str, flow: RowFlow, counts: Sequence[int | None]) -> list[str]:
    counts = [flow.total, flow.excluded, flow.used, *counts]
    return [name, *(BLANK if count is None else f"{count:,}" for count in counts)]


def _describe_exclusions(flow: RowFlow, labels: Mapping[str, str]) -> str:
    causes = (
        f"{labels.get(name, name)} ({format_count(count, 'row')})"
        for name, count in flow.missing.items()
    )
    text = f"Rows were excluded for missing values of {format_list(causes, 100)}."
    return text if flow.excluded else ""


def _iterate_remarks(items: Sequence[Evidence], labels: Mapping[str, str]) -> Iterator[str]:
    """Yield the remarks on one cohort, whose evidence at each horizon is in ``items``."""
    predictions = items[0].predictions
    yield _describe_exclusions(predictions.flow, labels)
    # The first sentence of describe_rows() would repeat the exclusions, without the labels.
    yield from predictions.describe_rows()[1 if predictions.flow.excluded else 0 :]
    censored_counts = {
        item.predictions.horizon: round(predictions.weights @ followup.is_censored_early)
        for item in items
        if (followup := item.predictions.followup) is not None
    }
    if censored_counts:
        text = "Follow-up ended without an event " + format_list(
            f"before time {horizon:g} for {format_count(count, 'patient')}"
            for horizon, count in censored_counts.items()
        )
        if any(censored_counts.values()):
            text += ", which the measures allow for"
        yield f"{text}."
    for item in items:
        for remark in item.result.remarks:
            # Advice that differs between Python and the command line is for the analyst alone.
            if not any(isinstance(segment, Alternatives) for segment in Message(remark).segments):
                is_shared = all(remark in other.result.remarks for other in items)
                yield (
                    remark if is_shared else f"{item.horizon_suffix.strip().capitalize()}: {remark}"
                )
