"""The board paper of an O/E review, as a page or a workbook."""

import re
from collections.abc import Iterator
from pathlib import Path

from clinpred.providers.review import wording
from clinpred.providers.review.analysis import ReviewAnalysis
from clinpred.reporting.report.document import Block, Bullets, Page, Section, Table, Text
from clinpred.reporting.report.review import figures, findings, tables
from clinpred.reporting.report.review.content import MAX_DRILL_DOWNS, Level, Paper
from clinpred.reporting.report.sections import record
from clinpred.tables.output_files import PathLike
lazy from clinpred.reporting.report.review.workbook import write_workbook


def write_review_report(
    review: ReviewAnalysis,
    path: PathLike,
    title: str | None = None,
    labels: object = None,
    drill_down: str | None = None,
) -> Path:
    """Write the page, or the workbook if ``path`` ends in ``.xlsx``."""
    paper = Paper.from_options(review, title, labels, drill_down)
    if str(path).lower().endswith(".xlsx"):
        return write_workbook(paper, path)
    results = list(tables.build_results_blocks(paper, paper.top))
    sections = [
        _build_findings_section(paper),
        *_build_drill_down_section(paper),
        Section("funnel", "Funnel plot", [figures.build_funnel(paper, paper.top)]),
        Section("trend", "Trend", list(_build_trend_blocks(paper))),
        *(_build_level_section(paper, level) for level in paper.levels[1:]),
        Section("table", "Results in full", [*results, *_build_table_notes(paper)]),
        Section("methods", "Methods", [Text(wording.describe_methods(review))]),
        Section("flags", "What a flag does and does not mean", [findings.explain_flags(paper)]),
        _build_record(paper, [block for block in results if isinstance(block, Table)]),
    ]
    return Page(
        "Review of outcomes", paper.title, findings.describe_paper(paper), [], sections
    ).write(path)


def _build_findings_section(paper: Paper) -> Section:
    blocks, has_changes = list[Block](), len(paper.periods) > 1
    if len(paper.top.table) > 1:
        blocks.append(tables.build_flagged_table(paper, paper.top, "high", tables.MAX_ROWS))
        blocks += [tables.build_cleared_table(paper)] if has_changes else []
        blocks.append(tables.build_flagged_table(paper, paper.top, "low", tables.MAX_FLAGGED_ROWS))
    blocks.append(Bullets(findings.list_caveats(paper)))
    heading = "What changed, and who needs a look" if has_changes else "Who needs a look"
    return Section("findings", heading, blocks, findings.summarise_paper(paper))


def _build_drill_down_section(paper: Paper) -> Iterator[Section]:
    if not any(len(parts) for parts in paper.drill_downs.values()):
        return
    text = (
        f"For {'your own provider and ' if paper.naming.labels.highlight else ''}up to "
        f"{MAX_DRILL_DOWNS} high providers, the largest excesses of {paper.naming.events} over the "
        f"risk model, by {paper.naming.format_columns([paper.drill_column])}. They show where to "
        "start looking. Being the largest of many, they overstate the true excess."
    )
    if paper.review.rule:
        text += " Suppressed results are not listed, and their excesses can be larger."
    yield Section(
        "drill-down", "Where to look", [Text(text), *tables.build_drill_down_tables(paper)]
    )


def _build_trend_blocks(paper: Paper) -> Iterator[Block]:
    if len(paper.periods) < 2:
        yield Text("The data were not divided into periods, so no trend is shown.")
    elif not paper.top.period_table["estimate"].count():
        yield Text("There is no trend, since no result can be shown.")
    else:
        if paper.top.names:
            yield figures.build_trends(paper, paper.top)
        yield figures.build_overall_trend(paper)
        scope = f"the providers{' shown' if paper.review.rule else ''} together, by period"
        yield tables.build_totals_table(paper, paper.totals.period_table, scope)


def _build_level_section(paper: Paper, level: Level) -> Section:
    name = paper.naming.format_columns(level.names[-1:])
    blocks: list[Block] = [
        tables.build_flagged_table(paper, level, "high", tables.MAX_FLAGGED_ROWS),
        figures.build_funnel(paper, level),
    ]
    if len(paper.periods) > 1:
        blocks.append(figures.build_trends(paper, level))
    if (totals := paper.sum_over_providers(level)) is not None:
        scope = f"all providers together{paper.when}, by {name}"
        blocks.append(tables.build_totals_table(paper, totals.iloc[: tables.MAX_ROWS], scope))
    blocks += tables.build_results_blocks(paper, level)
    answer = (
        f"{findings.summarise_flags(paper, level)} {findings.describe_discoveries(paper, level)}"
    )
    key = "by-" + re.sub(r"\W+", "-", level.names[-1])
    return Section(key, f"By {paper.naming.format_columns(level.names)}", blocks, answer.strip())


def _build_table_notes(paper: Paper) -> Iterator[Block]:
    yield Text(tables.explain_columns(paper), "note")
    if paper.review.rule:
        yield Text(wording.describe_suppression(paper.top.latest), "note")
    if len(paper.periods) > 1 and paper.top.names:
        yield tables.build_period_table(paper, paper.top)


def _build_record(paper: Paper, results: list[Table]) -> Section:
    review, name = paper.review, "the data"
    if review.rule:
        name, digest = "the table", record.hash_repr([table.content for table in results])
        scope = "the table as printed, since a hash of the data could give a hidden count away"
    elif (predictions := review.source.predictions) is not None:
        digest = record.hash_predictions(predictions, review.providers.codes)
        scope = "the outcomes, predictions, weights and providers of the rows used"
    else:
        counts = review.build_published_table()[["observed", "expected"]]
        digest = record.hash_repr(counts.to_csv(lineterminator="\n"))
        scope = "the providers' observed and expected counts"
    return record.build_section(record.NO_SEED, [(name, digest)], scope)
