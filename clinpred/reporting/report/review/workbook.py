"""The tables of a board paper as an Excel workbook. No cell holds a formula."""

import io
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xlsxwriter

from clinpred.providers.review import wording
from clinpred.reporting.report.review import findings
from clinpred.reporting.report.review.content import Level, Paper
from clinpred.reporting.report.review.naming import capitalise
from clinpred.result import format_percent
from clinpred.tables.output_files import PathLike, write_atomically

_MAX_SHEET_NAME_LENGTH, _MAX_COLUMN_WIDTH, _TEXT_WIDTH = 31, 50, 100
_COUNT, _MEAN, _RATIO, _PROBABILITY = "#,##0", "#,##0.0", "0.00", "0.0000"
_COLUMNS = {
    "change": ("Change", ""),
    "previous": ("Previous result", ""),
    "peer_flag": ("Against peers", ""),
    "flag": ("Against the model", ""),
    "n": ("Patients", _COUNT),
    "excluded": ("Excluded", _COUNT),
    "observed": ("Observed {events}", _COUNT),
    "peer_expected": ("Expected among peers", _MEAN),
    "peer_ratio": ("Ratio to peers", _RATIO),
    "expected": ("Expected by the model", _MEAN),
    "excess": ("Excess {events}", _MEAN),
    "estimate": ("O/E", _RATIO),
    "lower": ("O/E, lower {level} bound", _RATIO),
    "upper": ("O/E, upper {level} bound", _RATIO),
    "limit_lower": ("Lower control limit", _RATIO),
    "limit_upper": ("Upper control limit", _RATIO),
    "p_value": ("p-value", _PROBABILITY),
    "q_value": ("q-value", _PROBABILITY),
    "detectable": ("Detectable O/E", _RATIO),
    "adjusted_rate": ("Risk-adjusted rate", _PROBABILITY),
    "adjusted_lower": ("Rate, lower {level} bound", _PROBABILITY),
    "adjusted_upper": ("Rate, upper {level} bound", _PROBABILITY),
    "peer_limit_lower": ("Peers, lower control limit", _RATIO),
    "peer_limit_upper": ("Peers, upper control limit", _RATIO),
    "peer_p_value": ("Peers, p-value", _PROBABILITY),
    "peer_q_value": ("Peers, q-value", _PROBABILITY),
}
"""The heading and the number format of each column, in order. Text has no number format."""
_STYLES: dict[str, dict[str, Any]] = {
    "title": {"bold": True, "font_size": 15},
    "heading": {"bold": True, "font_color": "#01598a"},
    "paragraph": {"text_wrap": True, "valign": "top"},
    "header": {
        "bold": True,
        "text_wrap": True,
        "valign": "top",
        "align": "center",
        "bottom": 1,
        "bg_color": "#f1f5f9",
    },
    "high": {"bold": True, "font_color": "#a34600"},
    "low": {"bold": True, "font_color": "#01598a"},
    "own": {"bold": True, "bg_color": "#f3ecf8"},
    "text": {},
}


def write_workbook(paper: Paper, path: PathLike) -> Path:
    """Write the findings, then a worksheet for each table."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        # A fixed date makes the file reproducible.
        workbook.set_properties({"title": paper.title, "created": datetime(2000, 1, 1)})
        styles = {
            name: workbook.add_format(style | {"num_format": "@"} if name != "paragraph" else style)
            for name, style in _STYLES.items()
        }
        styles |= {code: workbook.add_format({"num_format": code}) for _, code in _COLUMNS.values()}
        _write_summary(workbook.add_worksheet("Summary"), paper, styles)
        for name, table in _iterate_tables(paper):
            worksheet = workbook.add_worksheet(_choose_sheet_name(name, list(workbook.sheetnames)))
            _write_table(worksheet, paper, table, styles)
    return write_atomically(path, buffer.getvalue())


def _iterate_tables(paper: Paper) -> Iterator[tuple[str, pd.DataFrame]]:
    top, naming, has_changes = paper.top, paper.naming, len(paper.periods) > 1
    yield "Needs a look", _build_headline_table(top, top.select_flagged("high"))
    if has_changes:
        changed = top.changes.query("previous != latest").index
        yield "What changed", _build_headline_table(top, top.table.reindex(changed))
    if paper.drill_downs:
        yield "Drill-down", pd.concat(paper.drill_downs, names=list(top.names))
    if paper.review.has_trend and top.names:
        yield "Totals by period", paper.totals.period_table
    for level in paper.levels:
        name = naming.format_heading(level.names[-1:])
        yield f"{name} by period" if paper.review.has_trend else name, level.period_table
        if has_changes:
            yield f"{name}, all periods", level.pooled_table
        if (totals := paper.sum_over_providers(level)) is not None:
            yield f"Totals by {naming.format_columns(level.names[-1:])}", totals


def _build_headline_table(level: Level, table: pd.DataFrame) -> pd.DataFrame:
    """Return the main columns of ``table``, and the change since the previous period."""
    table = table.drop(columns=table.filter(regex="limit_|adjusted_|detectable|p_value").columns)
    if len(level.periods) < 2:
        return table
    changes = level.changes.reindex(table.index)
    return table.assign(change=changes["change"], previous=changes["previous"])


def _choose_sheet_name(name: str, used_names: list[str]) -> str:
    """Return ``name`` in a form that Excel accepts, and that is not in ``used_names``."""
    name = re.sub(r"[][:*?/\\'\x00-\x1f]", " ", name).strip()[:_MAX_SHEET_NAME_LENGTH]
    if not name or name.casefold() in map(str.casefold, [*used_names, "History"]):
        return f"{name[: _MAX_SHEET_NAME_LENGTH - 5]} ({len(used_names)})"
    return name


def _write_summary(worksheet: Any, paper: Paper, styles: dict[str, Any]) -> None:
    sections = {
        "Findings": [*findings.summarise_paper(paper).split("\n"), *findings.list_caveats(paper)],
        "What a flag means": [": ".join(pair) for pair in findings.explain_flags(paper).content],
        "Methods": re.split(r"(?<=[a-z)]\.) (?=[A-Z])", wording.describe_methods(paper.review)),
    }
    lines = [(paper.title, "title"), (findings.describe_paper(paper), "paragraph")]
    for heading, paragraphs in sections.items():
        lines += [("", "text"), (heading, "heading"), *((text, "paragraph") for text in paragraphs)]
    worksheet.set_column(0, 0, _TEXT_WIDTH)
    worksheet.hide_gridlines(2)
    worksheet.set_landscape()
    for row, (text, style) in enumerate(lines):
        worksheet.write_string(row, 0, text, styles[style])
        if style == "paragraph":
            worksheet.set_row(row, 15 * (1 + len(text) // _TEXT_WIDTH) + 3)


def _write_table(worksheet: Any, paper: Paper, table: pd.DataFrame, styles: dict[str, Any]) -> None:
    keys, headings = _build_key_columns(paper, table.index), list[str]()
    key_styles = [styles["own" if own else "text"] for own in paper.naming.find_own(table.index)]
    for heading, texts in keys:
        _write_texts(worksheet, len(headings), texts, key_styles, heading)
        headings.append(heading)
    fields = {"events": paper.naming.events, "level": format_percent(paper.review.level)}
    for name in filter(table.columns.__contains__, _COLUMNS):
        (heading, number_format), column = _COLUMNS[name], len(headings)
        headings.append(heading.format(**fields))
        if number_format:
            # With exact sums, subtraction would give the risk of a row's only patient.
            values = table[name].to_numpy(float).round(len(number_format.partition(".")[2]))
            _write_numbers(worksheet, column, values, styles[number_format])
        else:
            texts = table[name].fillna("").tolist()
            flag_styles = [styles[text if text in ("high", "low") else "text"] for text in texts]
            _write_texts(worksheet, column, texts, flag_styles, "Against")
    for column, heading in enumerate(headings):
        worksheet.write_string(0, column, heading, styles["header"])
    worksheet.set_row(0, 48)
    worksheet.freeze_panes(1, min(len(keys), 2))
    worksheet.autofilter(0, 0, len(table), len(headings) - 1)
    worksheet.set_landscape()
    worksheet.repeat_rows(0)
    worksheet.fit_to_pages(1, 0)


def _build_key_columns(paper: Paper, index: pd.Index) -> list[tuple[str, list[str]]]:
    """Return the heading and cells of each level of ``index``, and of its display names."""
    columns = []
    for position, name in enumerate(index.names):
        codes, heading = index.get_level_values(position), paper.naming.format_heading([name])
        columns.append((heading, list(map(str, codes))))
        if names := paper.naming.labels.names.get(str(name)):
            columns.append((capitalise(f"{heading} name"), [names.get(code, "") for code in codes]))
    return columns


def _write_texts(
    worksheet: Any, column: int, texts: list[str], styles: list[Any], heading: str
) -> None:
    width = 4 + 1.1 * max(map(len, [*texts, heading]))
    worksheet.set_column(column, column, min(width, _MAX_COLUMN_WIDTH))
    for row, (text, style) in enumerate(zip(texts, styles, strict=True), 1):
        worksheet.write_string(row, column, text, style)


def _write_numbers(worksheet: Any, column: int, values: np.ndarray, style: Any) -> None:
    worksheet.set_column(column, column, 12)
    rows = np.flatnonzero(np.isfinite(values))
    for row, value in zip((rows + 1).tolist(), values[rows].tolist(), strict=True):
        worksheet.write_number(row, column, value, style)
