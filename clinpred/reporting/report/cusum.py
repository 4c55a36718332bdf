"""The page of a CUSUM. It is built only from the calendar charts, which show no single case."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from clinpred.providers.cusum.analysis import CusumAnalysis
from clinpred.providers.cusum.calendar import MIN_CASES
from clinpred.reporting.report.document import (
    BLANK,
    Block,
    Cell,
    Facts,
    Page,
    Panel,
    Panels,
    Row,
    Section,
    Table,
    Text,
    check_title,
    choose_ticks,
    format_fixed,
    format_list,
)
from clinpred.reporting.report.review.findings import LIMITATIONS
from clinpred.reporting.report.review.naming import Naming
from clinpred.reporting.report.sections import record
from clinpred.result import format_count
from clinpred.tables.output_files import PathLike

MAX_CHARTS = 300
_DIRECTION_CELLS = {"worse": Cell("▲ Worse", "", "high"), "better": Cell("▼ Better", "", "low")}


def write_cusum_report(
    analysis: CusumAnalysis, path: PathLike, *, title: str | None, labels: object
) -> Path:
    """Write the signals, a chart for each provider, the table and the methods."""
    summary = analysis.build_published_summary()
    naming = Naming.from_option(
        labels, analysis.labels, analysis.provider_column, summary.index.names, analysis.outcome
    )
    provider_count = len(summary) // len(analysis.options.ratios)
    # ``provider`` is the position in the summary of the provider's first chart.
    blocks = analysis.blocks.assign(
        provider=analysis.blocks["chart"] % provider_count,
        direction=summary["direction"].to_numpy()[analysis.blocks["chart"]],
    )
    table = _build_summary_table(analysis, naming, summary)
    scope = "the table as printed, since a hash of the data could be used to test guesses of a row"
    sections = [
        _build_signals_section(analysis, naming, blocks),
        Section("charts", "Charts", list(_build_chart_blocks(analysis, naming, blocks))),
        Section("table", "Results in full", [table]),
        Section("methods", "Methods", [Text(" ".join(_describe_methods(analysis)))]),
        Section("meaning", "What a signal does and does not mean", [_explain_signals(analysis)]),
        record.build_section(
            record.NO_SEED, [("the table", record.hash_repr(table.content))], scope
        ),
    ]
    span = analysis.format_block(0, len(analysis.period_labels) - 1)
    subject = naming.display.describe_subject(analysis.outcome, None)
    subtitle = f"Outcome: {subject}. {format_count(provider_count, 'provider')}, {span}."
    title = check_title(title, f"Monitoring of {naming.events}")
    return Page("Risk-adjusted CUSUM", title, subtitle, [], sections).write(path)


def _build_signals_section(
    analysis: CusumAnalysis, naming: Naming, blocks: pd.DataFrame
) -> Section:
    index, signals = analysis.summary.index, blocks[blocks["signals"] > 0]
    rows: list[Row] = []
    latest = signals.drop_duplicates("chart", keep="last")
    latest = latest.sort_values(["direction", "end"], ascending=False, kind="stable")
    counts = signals.groupby("chart")["signals"].sum()
    for name, block in zip(
        naming.build_cells(index[latest["chart"]]), latest.itertuples(), strict=True
    ):
        period = analysis.format_block(block.start, block.end)
        rows.append([name, _DIRECTION_CELLS[block.direction], period, f"{counts[block.chart]:,}"])
    header = [naming.format_heading(index.names), "Direction", "Latest signal", "Signals"]
    table = Table("Providers whose chart signalled, the most recent first.", header, rows)
    return Section("signals", "Who needs a look", [table], _summarise(analysis, naming, latest))


def _summarise(analysis: CusumAnalysis, naming: Naming, latest: pd.DataFrame) -> str:
    index, direction_count = analysis.summary.index, len(analysis.options.ratios)
    if not (charted_count := analysis.is_charted.sum() // direction_count):
        return "No chart can be shown: every provider has too few cases, or is suppressed."
    sentences = []
    for direction in analysis.summary["direction"].unique():
        charts = latest.loc[latest["direction"] == direction, "chart"]
        names = [naming.format_title(index.names, index[chart]) for chart in charts]
        sentences.append(
            f"{len(names) or 'None'} of {format_count(charted_count, 'provider')} signalled "
            f"{'more' if direction == 'worse' else 'fewer'} {naming.events} than expected"
            f"{f': {format_list(names, 4)}' if names and len(index) > direction_count else ''}."
        )
    total = format_count(analysis.blocks["signals"].sum(), "signal")
    return (
        f"{' '.join(sentences)}\nThe charts hold {total} in all, and chance alone would give about "
        f"{format_fixed(analysis.chance_signals, 1)}. A signal is a reason to look further, not a "
        "verdict on care."
    )


def _build_chart_blocks(
    analysis: CusumAnalysis, naming: Naming, blocks: pd.DataFrame
) -> Iterator[Block]:
    if blocks.empty:
        yield Text("There is no chart to show.")
        return
    index, is_worse = analysis.summary.index, blocks["direction"] == "worse"
    blocks = blocks.assign(sign=np.where(is_worse, 1, -1))
    limits = 1.1 * blocks["sign"] * blocks["upper"]
    y_range = min(limits.min(), 0), max(limits.max(), 0)
    is_highlighted = analysis.is_highlighted
    providers = blocks["provider"]
    counts, worse_counts = (
        signals.groupby(providers).sum()
        for signals in (blocks["signals"], blocks["signals"] * is_worse)
    )
    charts = counts.index[np.lexsort((-counts, -worse_counts, ~is_highlighted[counts.index]))]
    panels = []
    for provider in charts[:MAX_CHARTS]:
        title = naming.format_title(index.names, index[provider])
        detail = format_count(counts[provider], "signal") if counts[provider] else ""
        panel = Panel(title, detail, analysis.period_labels, y_range, is_highlighted[provider])
        panels.append(_draw_chart(panel, blocks[providers == provider]))
    if len(charts) > MAX_CHARTS:
        yield Text(f"These are the first {MAX_CHARTS} of {len(charts):,} charts.", "caution")
    phrases = {"worse": "upwards for more", "better": "downwards for fewer"}
    directions = " and ".join(map(phrases.__getitem__, blocks["direction"].unique()))
    yield Panels(
        panels,
        f"The strongest evidence reached in each period, drawn {directions} {naming.events} than "
        "expected. A triangle marks a signal, where it reached the dashed threshold. Values are "
        "rounded, and periods with few cases are merged, so that no patient can be picked out. "
        "Charts with signals come first.",
    )


def _draw_chart(panel: Panel, blocks: pd.DataFrame) -> Panel:
    panel.draw_axes(choose_ticks(*panel.y_range))
    for sign, chart in blocks.groupby("sign"):
        x = (chart["start"] + chart["end"] + 1).to_numpy() / 2
        y, is_signal = sign * chart["estimate"].to_numpy(), chart["signals"].to_numpy() > 0
        panel.draw_rule("threshold", sign * chart["upper"].iloc[0])
        edges = np.column_stack([chart["start"], chart["end"] + 1]).ravel()
        panel.draw_line("line", edges, y.repeat(2))
        panel.draw_markers("high" if sign > 0 else "low", x[is_signal], y[is_signal])
    return panel


def _build_summary_table(analysis: CusumAnalysis, naming: Naming, summary: pd.DataFrame) -> Table:
    provider_count = len(summary) // len(analysis.options.ratios)
    directions = summary["direction"].iloc[::provider_count]
    counts = summary[["n", "observed", "expected"]].to_numpy(float, na_value=np.nan)
    signals = summary["signals"].to_numpy(float, na_value=np.nan).reshape(-1, provider_count)
    digits, rows = (0, 0, 0 if analysis.rule and analysis.rule.step else 1), list[Row]()
    for position, name in enumerate(naming.build_cells(summary.index[:provider_count])):
        cells: Row = [
            *map(format_fixed, counts[position], digits, strict=True),
            *(format_fixed(count, 0) for count in signals[:, position]),
        ]
        if not analysis.is_charted[position]:
            reason = "Suppressed" if analysis.is_suppressed[position] else f"Under {MIN_CASES}"
            cells = [Cell(reason, "", "quiet"), *[BLANK] * (len(cells) - 1)]
        rows.append([name, *cells])
    header = [
        naming.format_heading(summary.index.names),
        "Cases",
        naming.observed_heading,
        "Expected",
    ]
    header += [f"Signals: {direction}" for direction in directions]
    caption = f"Cases, {naming.events} and signals over the whole time."
    return Table(caption, header, rows, " ".join(analysis.describe_suppression()))


def _describe_methods(analysis: CusumAnalysis) -> Iterator[str]:
    yield (
        "Each provider's cases were followed in time order by a risk-adjusted cumulative sum "
        "(CUSUM; Steiner et al. 2000), which adds up the evidence that its results have changed."
    )
    options = analysis.options
    if options.threshold:
        yield f"A chart signals when the sum reaches {options.threshold:g}."
    else:
        yield (
            "Each threshold was set from the provider's own case mix, to give one false signal in "
            f"{options.run_length:,.0f} cases on average."
        )
    yield from analysis.notes
    yield (
        "Signals come from the exact sums. The charts show only each period's peak, rounded down "
        f"so that no patient's risk can be read from it. Periods are merged until they hold "
        f"{MIN_CASES} cases. A week, or a range of numbers, is labelled by its start."
    )


def _explain_signals(analysis: CusumAnalysis) -> Facts:
    meaning = (
        "Over a run of cases, the results were further from those expected than chance would "
        "readily explain. A chart that runs for long enough will give false signals, and a risk "
        "model that no longer suits the patients makes many providers signal together."
    )
    return Facts([("It does mean", meaning), LIMITATIONS[0], LIMITATIONS[-1]])
