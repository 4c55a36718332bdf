"""The tables of a board paper's page."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from clinpred.reporting.report.document import (
    BLANK,
    Block,
    Cell,
    Table,
    Text,
    format_fixed,
    format_interval,
    format_significant,
)
from clinpred.reporting.report.review.content import MAX_PARTS, Level, Paper
from clinpred.reporting.report.review.naming import capitalise
from clinpred.result import INTERVAL_COLUMNS, format_percent

type Columns = dict[str, Sequence[str | Cell]]

MAX_ROWS, MAX_DETAIL_ROWS, MAX_FLAGGED_ROWS, MAX_HISTORY = 1000, 200, 25, 8
_SYMBOLS = {"high": "▲", "low": "▼"}
_HISTORY_SYMBOLS = _SYMBOLS | {"as expected": "·", "too small": "·"}
_IN_WORKBOOK = "The workbook has them all."


def _format_flag(flag: str) -> Cell:
    if flag in _SYMBOLS:
        return Cell(
            f"{_SYMBOLS[flag]} {flag.capitalize()}", "", "high" if flag == "high" else "low"
        )
    return Cell(flag.capitalize(), "", "" if flag == "as expected" else "quiet")


def _mark_ratio(cell: Cell, flag: str) -> Cell:
    if flag not in _SYMBOLS:
        return cell
    return Cell(f"{_SYMBOLS[flag]} {cell.text}", cell.detail, _format_flag(flag).tone)


def _format_ratios(table: pd.DataFrame) -> list[Cell]:
    return list(map(format_interval, table[INTERVAL_COLUMNS].to_numpy(float)))


def _format_counts(values: pd.Series) -> list[str]:
    digits = 1 if (values.dropna() % 1).any() else 0
    return [
        format_significant(value)
        if 0 < value < 0.1
        else format_fixed(value, digits + (0 < value < 1))
        for value in values
    ]


def _format_q_value(value: float) -> str:
    return "<0.001" if value < 0.001 else format_fixed(value, 3 if value < 0.1 else 2)


def _build_result_columns(paper: Paper, table: pd.DataFrame, uses_peers: bool) -> Columns:
    """Return the leading flag and ratio, the counts behind them, and any flag by the model."""
    flags = [_format_flag(flag) if isinstance(flag, str) else "" for flag in table["lead_flag"]]
    counts: Columns = {
        paper.naming.observed_heading: _format_counts(table["observed"]),
        "Expected": _format_counts(table["lead_expected"]),
    }
    if not uses_peers:
        return {"Result": flags, "O/E": _format_ratios(table), **counts}
    return {
        "Against peers": flags,
        "Ratio": list(map(format_fixed, table["lead_estimate"])),
        **counts,
        "Model O/E": list(map(_mark_ratio, _format_ratios(table), table["flag"], strict=True)),
    }


def _build_detail_columns(paper: Paper, table: pd.DataFrame, uses_peers: bool) -> Columns:
    columns = _build_result_columns(paper, table, uses_peers)
    if "n" in table:
        columns["Patients"] = _format_counts(table["n"])
    if (table["excluded"] > 0).any():
        columns["Excluded"] = _format_counts(table["excluded"])
    columns["q-value"] = list(map(_format_q_value, table["lead_q_value"]))
    if not uses_peers:
        columns["Detectable O/E"] = list(map(format_fixed, table["detectable"]))
    return columns


def _assemble_table(
    paper: Paper, index: pd.Index, columns: Columns, caption: str, note: str = ""
) -> Table:
    rows = list(zip(paper.naming.build_cells(index), *columns.values(), strict=True))
    return Table(caption, [paper.naming.format_heading(index.names), *columns], rows, note)


def _describe_intervals(paper: Paper) -> str:
    return f"with {format_percent(paper.review.level)} intervals"


def build_flagged_table(paper: Paper, level: Level, flag: str, max_rows: int) -> Table:
    """Return up to ``max_rows`` of the results of ``level`` that have ``flag``."""
    flagged = level.select_flagged(flag)
    table = flagged.iloc[:max_rows]
    columns = _build_result_columns(paper, table, level.uses_peers)
    if len(paper.periods) > 1:
        changes = level.changes["change"].reindex(table.index)
        del columns[heading := next(iter(columns))]
        tone, symbol = _format_flag(flag).tone, _SYMBOLS[flag]
        columns = {heading: [Cell(f"{symbol} {text}", "", tone) for text in changes], **columns}
    caption = (
        f"{'More' if flag == 'high' else 'Fewer'} {paper.naming.events} than expected{paper.when}, "
        "with the strongest evidence first."
    )
    note = (
        f"These are the first {max_rows:,} of {len(flagged):,}." if len(flagged) > max_rows else ""
    )
    return _assemble_table(paper, table.index, columns, caption, note)


def build_cleared_table(paper: Paper) -> Table:
    """Return the providers that were high in the previous period, and are not now."""
    level = paper.top
    changes = level.changes.query("previous == 'high' and latest != 'high'")
    rows, ratios = level.keys.get_indexer(changes.index), level.pivot_column("lead_estimate")
    columns: Columns = {
        f"Ratio in {period}": list(map(format_fixed, ratios[rows, position]))
        for position, period in zip((-2, -1), paper.periods[-2:], strict=True)
    }
    columns["Now"] = list(map(_format_flag, changes["latest"]))
    caption = f"High in {paper.periods[-2]}, but not{paper.when}."
    return _assemble_table(paper, changes.index, columns, caption)


def build_drill_down_tables(paper: Paper) -> Iterator[Table]:
    """Yield the parts with the largest excess of events, for each provider that has any."""
    for provider, parts in paper.drill_downs.items():
        table = parts.iloc[:MAX_PARTS]
        columns: Columns = {
            "Excess": [format_fixed(value, 1) for value in table["excess"]],
            paper.naming.observed_heading: _format_counts(table["observed"]),
            "Expected": _format_counts(table["expected"]),
            "O/E": list(map(_mark_ratio, _format_ratios(table), table["flag"], strict=True)),
        }
        caption = f"{paper.naming.format_title(paper.top.names, provider)}{paper.when}."
        yield _assemble_table(paper, table.index, columns, caption)


def build_results_blocks(paper: Paper, level: Level) -> Iterator[Block]:
    """Yield the table of ``level`` in the latest period, with its totals."""
    table = level.table
    if level is paper.top:
        table, rule = _limit_rows(table), "chosen by flag and then by size"
    elif len(table) > MAX_DETAIL_ROWS:
        table, rule = table[table["is_highlighted"]].iloc[:MAX_ROWS], "those of your own provider"
    if 0 < len(table) < len(level.table):
        text = f"The table holds {len(table):,} of the {len(level.table):,} results, {rule}."
        yield Text(f"{text} {_IN_WORKBOOK}", "caution" if level is paper.top else "note")
    elif table.empty:
        yield Text(f"The {len(level.table):,} results are too many to list. {_IN_WORKBOOK}", "note")
        return
    table, is_total = _append_totals(paper, level, table)
    columns = _build_detail_columns(paper, table, level.uses_peers)
    if len(paper.periods) > 1 and level.names:
        columns |= _build_history_column(level, table.index)
    if len(paper.periods) > 1 and level.names and level is paper.top:
        columns |= _build_pooled_column(level, table.index)
    caption = (
        f"Observed and expected {paper.naming.events}{paper.when}, {_describe_intervals(paper)}."
    )
    result = _assemble_table(paper, table.index, columns, caption)
    pairs = zip(result.content, paper.naming.build_cells(table.index), is_total, strict=True)
    rows = [
        (name._replace(tone="total"), *map(_blank_dash, row[1:])) if total else row
        for row, name, total in pairs
    ]
    yield result._replace(content=rows)


def _blank_dash(cell: str | Cell) -> str | Cell:
    return "" if cell in (BLANK, Cell(BLANK)) else cell


def _limit_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return up to ``MAX_ROWS`` in their original order: the flagged, and then the largest."""
    is_kept = table["lead_flag"].isin(list(_SYMBOLS)) | table["is_highlighted"]
    order = np.lexsort((-table["expected"].fillna(-1), ~is_kept))
    return table.iloc[np.sort(order[:MAX_ROWS])]


def _append_totals(
    paper: Paper, level: Level, table: pd.DataFrame
) -> tuple[pd.DataFrame, list[bool]]:
    """Return ``table`` with the total of each parent after its rows, and the mask of the totals."""
    if len(level.table) < 2:
        return table, [False] * len(table)
    if level is paper.top:
        label = "All shown" if level.latest.is_suppressed.any() else "All"
        totals = level.latest.overall.to_frame(label).T.drop(columns="p_value")
        totals["lead_expected"] = np.nan if level.uses_peers else totals["expected"]
        combined = pd.concat([table, totals[totals.columns.intersection(table.columns)]])
        return combined.rename_axis(table.index.names), [False] * len(table) + [True]
    codes, parents = table.index.droplevel(-1).factorize()
    totals = paper.levels[len(level.names) - 2].table.reindex(parents)
    totals = totals.drop(columns=totals.filter(like="lead_").columns.drop("lead_expected"))
    totals["lead_expected"] = np.nan if level.uses_peers else totals["expected"]
    keys = [(*(key if isinstance(key, tuple) else [key]), "all") for key in parents]
    totals.index = pd.MultiIndex.from_tuples(keys, names=table.index.names)
    order = np.argsort(np.append(codes, np.arange(len(parents))), kind="stable")
    return pd.concat([table, totals]).iloc[order], (order >= len(table)).tolist()


def _build_history_column(level: Level, index: pd.Index) -> Columns:
    recent = level.history.iloc[:, -MAX_HISTORY:].reindex(index)
    strips = [
        Cell("".join(_HISTORY_SYMBOLS.get(flag, BLANK) for flag in flags), "", "strip")
        if isinstance(flags[0], str)
        else ""
        for flags in recent.to_numpy()
    ]
    return {f"Last {recent.shape[1]} periods": strips}


def _build_pooled_column(level: Level, index: pd.Index) -> Columns:
    pooled = level.pooled_table.reindex(index)
    pairs = zip(pooled["lead_estimate"], pooled["lead_flag"], strict=True)
    return {"All periods": [_mark_ratio(Cell(format_fixed(value)), flag) for value, flag in pairs]}


def build_totals_table(paper: Paper, table: pd.DataFrame, scope: str) -> Table:
    """Return sums over providers, which are compared only with the model."""
    columns = _build_result_columns(paper, table, False)
    del columns["Result"]
    if "n" in table:
        columns["Patients"] = _format_counts(table["n"])
    caption = f"{capitalise(scope)}, {_describe_intervals(paper)}."
    return _assemble_table(paper, table.index, columns, caption)


def build_period_table(paper: Paper, level: Level) -> Table:
    """Return the results of ``level`` in every period, or no rows if they are too many."""
    table = level.period_table
    table = table.iloc[: len(table) if len(table) <= MAX_DETAIL_ROWS else 0]
    columns = _build_detail_columns(paper, table, level.uses_peers)
    return _assemble_table(
        paper, table.index, columns, f"Every period, {_describe_intervals(paper)}."
    )


def explain_columns(paper: Paper) -> str:
    """Return the note that defines the columns and symbols of the tables."""
    events, flags = paper.naming.events, set(paper.top.table["lead_flag"])
    sentences = {
        f"O/E is observed over expected {events}: 1.50 is 50% more than expected, and 0.50 is "
        "half.": True,
        "“Expected” and “Ratio” use the results of the provider's peers, and “Model O/E” "
        "uses the risk model as it stands.": paper.top.uses_peers,
        "The detectable O/E is the true ratio that would be flagged high four times in "
        "five.": not paper.top.uses_peers,
        "The q-value is the share of false alarms to expect among flags as strong as this "
        "one.": True,
        "Periods run from left to right: ▲ is high, ▼ low and · neither.": paper.review.has_trend,
        "The table is not a ranking.": True,
        "“Too small” means that no result could have been flagged.": "too small" in flags,
        f"Observed {events} are estimates, which allow for censoring or "
        "sampling.": paper.review.source.is_estimated,
        f"A dash ({BLANK}) is a value that is withheld or does not exist.": True,
    }
    return " ".join(filter(sentences.get, sentences))
