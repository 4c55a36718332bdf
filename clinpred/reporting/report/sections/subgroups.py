"""The section on performance by subgroup or centre."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from clinpred.reporting.report.analysis.evidence import MIN_PATIENTS, Evidence
from clinpred.reporting.report.document import (
    BLANK,
    SHORT_LABELS,
    Block,
    Cell,
    Figures,
    Row,
    Section,
    Table,
    Text,
    format_fixed,
    format_metric,
    join_unique,
    render_figure,
)
from clinpred.result import format_count, format_percent
from clinpred.validation.groups.subgroups import Subgroups
lazy from clinpred.plots.forest import MAX_LABELLED_ROWS

MAX_ROWS = 300
_NO_MEAN_NOTE = (
    "No average over the groups is given. The rule for small counts keeps some groups out of it, "
    "and an average of the rest would mislead."
)


def build_sections(evidence: Sequence[Evidence], labels: Mapping[str, str]) -> list[Section]:
    """Return one section for all the validations by group, or none if there are none."""
    answers = []
    blocks: list[Block] = []
    for item in evidence:
        if (groups := item.groups) is not None:
            column = labels.get(groups.column, groups.column)
            answers.append(_describe_groups(item, groups, column))
            blocks += _build_blocks(item, groups, column)
    heading = "Does it work as well in every group?"
    return [Section("groups", heading, blocks, "\n".join(answers))] if answers else []


def _describe_groups(item: Evidence, groups: Subgroups, column: str) -> str:
    sizes, metric = groups.sizes, item.primary_metric
    large_groups = sizes.index[sizes["note"] == ""]
    count = len(large_groups)
    text = (
        f"{item.prefix}, {count:,} of the {format_count(len(sizes), 'group')} by {column} "
        f"{'is' if count == 1 else 'are'} large enough to judge."
    )
    if count < 2:
        return f"{text} That is too few to compare."
    estimates = groups.table["estimate"].xs(metric, level="measure")[large_groups]
    text += (
        f" Their {'apparent ' if item.is_apparent else ''}{SHORT_LABELS[metric]} runs from "
        f"{format_fixed(estimates.min(), 3)} to {format_fixed(estimates.max(), 3)}."
    )
    if item.is_last_horizon:
        text += " Part of any such spread is chance, so compare the intervals."
    return text


def _build_blocks(item: Evidence, groups: Subgroups, column: str) -> Iterator[Block]:
    metrics = [item.primary_metric, item.mean_metric, "calibration_slope"]
    metrics = [name for name in metrics if name in groups.table.index.unique("measure")]
    sizes = groups.sizes[groups.sizes["n"] >= MIN_PATIENTS]
    if omitted_count := len(groups.sizes) - len(sizes):
        omitted = format_count(omitted_count, "group")
        yield Text(f"Left out for having under {MIN_PATIENTS} patients: {omitted}.", "note")
    if sizes.empty or not groups.estimates:
        return
    groups = replace(groups, sizes=sizes, table=groups.table.loc[sizes.index])
    scope = f"by {column}: {item.label}"
    yield _build_table(groups, metrics, column, scope)
    if len(sizes) > 1:
        height = 1.8 + 0.22 * (len(sizes) if len(sizes) <= MAX_LABELLED_ROWS else 16)
        yield Figures([
            render_figure(
                partial(groups.plot, measure=name), f"{SHORT_LABELS[name]} {scope}.", 5.8, height
            )
            for name in metrics[:2]
        ])  # fmt: skip
        yield from _build_pooled_blocks(groups, metrics, scope)


def _build_table(groups: Subgroups, metrics: list[str], column: str, scope: str) -> Table:
    sizes, is_risk = groups.sizes, groups.predictions.outcome.is_risk
    largest = sizes[sizes["n"].rank(method="first", ascending=False) <= MAX_ROWS]
    counts = {"n": "Patients"} if groups.events is None else {"n": "Patients", "events": "Events"}
    rows: list[Row] = [
        [
            Cell(str(group), row["note"] and "too small"),
            *(f"{row[name]:,}" for name in counts),
            *(format_metric(name, groups.table.loc[(group, name)], is_risk) for name in metrics),
        ]
        for group, row in largest.iterrows()
    ]
    note = f"The largest {MAX_ROWS} of {len(sizes):,} groups." if len(sizes) > MAX_ROWS else ""
    if reasons := join_unique(largest["note"], "; or "):
        note += f" Too small to judge means: {reasons}."
    caption = f"Performance {scope}, with {format_percent(groups.level)} intervals."
    header = [column, *counts.values(), *(SHORT_LABELS[name] for name in metrics)]
    return Table(caption, header, rows, note.strip())


def _build_pooled_blocks(groups: Subgroups, metrics: list[str], scope: str) -> Iterator[Block]:
    if not groups.can_pool_all:
        yield Text(_NO_MEAN_NOTE, "note")
        return
    pooling, is_risk = groups.pooled(), groups.predictions.outcome.is_risk
    rows: list[Row] = []
    for name, row in pooling.table.loc[metrics].dropna(subset="estimate").iterrows():
        prediction = row[["estimate", "prediction_lower", "prediction_upper"]]
        limits = format_metric(name, prediction, is_risk).detail.strip("()") or BLANK
        rows.append(
            [SHORT_LABELS[name], f"{row['groups']:,}", format_metric(name, row, is_risk), limits]
        )
    if rows:
        note = (
            "The prediction interval is where a new group's true value is expected. It needs three "
            "groups."
        )
        header = ["Measure", "Groups", "Pooled", "Prediction interval"]
        yield Table(f"Random-effects means {scope}.", header, rows, note)
        yield Text(join_unique(pooling.remarks), "note")
