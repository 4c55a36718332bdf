"""The funnel plots and trends of a board paper."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from clinpred.numerics.arrays import Array, IntArray
from clinpred.providers.review import charts
from clinpred.reporting.report.document import (
    Block,
    Figures,
    Panel,
    Panels,
    Text,
    choose_ticks,
    render_figure,
)
from clinpred.reporting.report.review.content import FLAGS, NO_RESULT, Level, Paper
from clinpred.result import format_percent
lazy from clinpred.plots.providers import find_scaling_maximum

MAX_PANELS, MAX_PANELS_OF_ALL = 12, 18


def build_funnel(paper: Paper, level: Level) -> Block:
    """Return the funnel plot of ``level`` in the latest period."""
    table, review, naming = level.table, level.latest, paper.naming
    if (point_count := table["lead_estimate"].count()) < 2:
        return Text("There is no funnel plot, since fewer than two results can be shown.")
    limits = (
        f"Those beyond the solid {format_percent(review.level)} limits are flagged. The limits "
        "follow each provider's own patients, so may be uneven."
    )
    if charts.has_typical_limits(review, level.uses_peers, point_count):
        limits = "Each is flagged by its own limits, which can differ from the typical ones drawn."
    caption = (
        f"Results by {naming.format_columns(level.names)}{paper.when}, against "
        f"{'peers' if level.uses_peers else 'the risk model'}. {limits} They narrow to the right, "
        f"because chance matters less where more {naming.events} are expected."
    )
    if review.rounded_counts:
        caption += " Points and limits use the rounded counts."
    labels, key = charts.assign_funnel_labels(table, partial(naming.format_key, table.index.names))
    draw = partial(charts.draw_funnel_table, review, table.assign(label=labels), level.uses_peers)
    return Figures([render_figure(draw, caption, 5.5, 4.0)._replace(key=key)])


def build_overall_trend(paper: Paper) -> Panels:
    """Return the trend of all providers together, against the model."""
    caption = (
        f"Observed over expected {paper.naming.events} by period, against the risk model. The "
        "shaded band is the range that chance explains."
    )
    return Panels(list(_draw_panels(paper, paper.totals, np.zeros(1, int))), caption)


def build_trends(paper: Paper, level: Level) -> Block:
    """Return a trend for each provider of ``level``, or for those that most need one."""
    rows: IntArray = np.arange(len(level.keys))
    selection = ""
    if len(rows) > MAX_PANELS_OF_ALL:
        rows = _select_rows(paper, level)
        selection = (
            f" These are {len(rows)} of {len(level.keys):,}: "
            f"{'your own, then ' if paper.naming.labels.highlight else ''}those high"
            f"{paper.when}, then those flagged most often."
        )
    caption = (
        f"Observed over expected {paper.naming.events} by period, against "
        f"{'peers' if level.uses_peers else 'the risk model'}. A triangle is a flag: a result "
        f"outside the shaded limits. A run of high results says more than one alone.{selection}"
    )
    return Panels(list(_draw_panels(paper, level, rows)), caption)


def _select_rows(paper: Paper, level: Level) -> IntArray:
    """Return the positions in ``level.keys`` of the trends to draw."""
    flags = level.history.to_numpy()
    is_own = paper.naming.find_own(level.keys)
    is_flagged = (flags == "high") | (flags == "low")
    if level is not paper.top:
        is_own = is_own & (flags == "high").any(1)
    p_values = np.where(flags[:, -1] == "high", level.pivot_column("lead_p_value")[:, -1], 1)
    order = np.lexsort((-is_flagged.sum(1), -(flags == "high").sum(1), p_values, ~is_own))
    return order[(is_own | is_flagged.any(1))[order]][:MAX_PANELS]


def _draw_panels(paper: Paper, level: Level, rows: IntArray) -> Iterator[Panel]:
    """Yield a control chart for each of ``rows`` that has a result, on one scale."""
    ratios, expected, lower, upper = (
        level.pivot_column(f"lead_{name}")[rows]
        for name in ("estimate", "expected", "limit_lower", "limit_upper")
    )
    if np.isnan(ratios).all():
        return
    y_range = _choose_range(ratios, expected, lower, upper)
    periods, x = list(map(str, paper.periods)), np.arange(ratios.shape[1]) + 0.5
    flags = level.pivot_column("lead_flag", NO_RESULT)[rows]
    is_own = paper.naming.find_own(level.keys[rows])
    for row, key in enumerate(level.keys[rows]):
        if not (is_drawn := ~np.isnan(ratios[row])).any():
            continue
        title = paper.naming.format_title(level.names, key) if level.names else "All together"
        peak = np.nanmax(ratios[row])
        detail = f"off the scale, up to {peak:,.1f}" if peak > y_range[1] else ""
        panel = Panel(title, detail, periods, y_range, is_own[row])
        panel.draw_axes(choose_ticks(*y_range))
        panel.draw_band(lower[row], upper[row])
        panel.draw_rule("reference", 1)
        panel.draw_line("line", x, ratios[row])
        is_plain = is_drawn & ~np.isin(flags[row], FLAGS)
        panel.draw_markers("dot", x[is_plain], ratios[row][is_plain])
        for flag in ("high", "low"):
            panel.draw_markers(flag, x[flags[row] == flag], ratios[row][flags[row] == flag])
        yield panel


def _choose_range(
    ratios: Array, expected: Array, lower: Array, upper: Array
) -> tuple[float, float]:
    """Return an axis that holds the typical limits, and every ratio but a tiny provider's."""
    points = pd.DataFrame({"estimate": ratios.ravel(), "expected": expected.ravel()})
    typical_lower, typical_upper = (
        pd.Series(values[np.isfinite(values)]).median() for values in (lower, upper)
    )
    maximum = min(np.nanmax(ratios), 1.5 * max(find_scaling_maximum(points), 1))
    low, high = (
        np.nanmin([*ratios.ravel(), typical_lower, 0.99]),
        np.nanmax([maximum, typical_upper, 1.01]),
    )
    margin = 0.1 * (high - low)
    return max(low - margin, 0), high + margin
