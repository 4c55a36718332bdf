"""Comparisons of groups: forest plots, Brier scores by cohort, and standardised differences."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from clinpred.plots.style import (
    BAND_ALPHA,
    BLUE,
    GREY,
    NEAR_BLACK,
    ORANGE,
    draw_legend,
    escape_label,
    get_series_colour,
    prepare_axes,
    truncate_label,
)

MAX_LABELLED_ROWS = 50
_ROW_LABELS = {
    "prevalence": "Prevalence", "share_with_event": "Share with the event",
    "mean_outcome": "Mean outcome", "linear_predictor_mean": "Linear predictor",
}  # fmt: skip
type RowLabels = dict[float, tuple[str, str]]
"""By y position: the text to the left of the plot, and the numbers to its right."""


def plot_forest(
    table: pd.DataFrame,
    label: str,
    *,
    pooled: pd.Series | None = None,
    ideal: float | None = None,
    log: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw each row's interval, with a hollow marker where the column ``small`` is True.

    More than ``MAX_LABELLED_ROWS`` rows are sorted and drawn without labels.
    """
    table = table.assign(small=table.get("small", False))
    is_labelled, total_count = len(table) <= MAX_LABELLED_ROWS, len(table)
    labels: RowLabels
    if is_labelled:
        row_height = 1.0
        labels = {
            index: (
                truncate_label(row.Index) + (" (too small)" if row.small else ""),
                _format_interval(row),
            )
            for index, row in enumerate(table.itertuples())
        }
    else:
        table = table.dropna(subset="estimate").sort_values("estimate")
        row_height = max(len(table) / 22, 1)
        labels = {len(table) / 2: (f"{len(table):,} of {total_count:,}\ngroups, ranked", "")}
    line_count = len(table) / row_height + (0 if pooled is None else 2.5)
    ax = prepare_axes(ax, (7.0, max(1.1 + 0.26 * line_count, 2.0)))
    _draw_intervals(ax, table, is_labelled)
    if pooled is not None:
        labels |= _draw_pooled(ax, pooled, len(table) + 0.5 * row_height, row_height)
    if ideal is not None:
        ax.axvline(ideal, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    if log:
        ax.set_xscale("log")
    if table.small.nunique() > 1:
        _limit_x_range(ax, table, pooled, ideal)
    if log:
        _set_log_ticks(ax)
    ax.set(xlabel=label, ylim=((line_count - 0.3) * row_height, -0.7 * row_height))
    _draw_row_labels(ax, labels)
    return ax


def plot_brier_by_cohort(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each model's Brier score in each cohort, beside that of the null model."""
    cohorts, models = table.index.unique("cohort"), table.index.unique("model")
    ax, centres = prepare_axes(ax), np.arange(len(cohorts))
    for index, model in enumerate(models):
        rows, colour = table.xs(model, level="model"), get_series_colour(index)
        x = centres + 0.6 * ((index + 0.5) / len(models) - 0.5)
        ax.vlines(x, rows.lower, rows.upper, colour, linewidth=1.4)
        ax.plot(x, rows.estimate, "os^D"[index // 8], color=colour, label=escape_label(model))
    ax.hlines(
        rows.null_brier,
        centres - 0.38,
        centres + 0.38,
        GREY,
        "--",
        label="Null model",
        linewidth=1.2,
    )
    ax.set_xticks(centres, [f"{escape_label(name)}\nn = {size:,}" for name, size in rows.n.items()])
    ax.set(ylabel="Brier score (lower is better)", xlim=(-0.5, len(cohorts) - 0.5))
    return draw_legend(ax, "upper left", bbox_to_anchor=(1, 1))


def plot_differences(differences: pd.Series, ax: Axes | None = None) -> Axes:
    """Draw standardised differences, over a band from -0.1 to 0.1."""
    ax = prepare_axes(ax, (6.0, min(1.1 + 0.26 * len(differences), 40)))
    y, limit = np.arange(len(differences)), 1.1 * max(differences.abs().max(), 0.2)
    ax.axvspan(-0.1, 0.1, color=GREY, alpha=BAND_ALPHA, linewidth=0)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.hlines(y, 0, differences, BLUE, linewidth=1)
    ax.plot(differences, y, "o", color=BLUE, markersize=5)
    ax.set_yticks(y, [_ROW_LABELS.get(name, escape_label(name)) for name in differences.index])
    label = "Standardised difference, new less development"
    ax.set(xlabel=label, xlim=(-limit, limit), ylim=(len(y) - 0.4, -0.6))
    return ax


def _format_interval(row: pd.Series) -> str:
    if np.isnan(row.estimate):
        return "not estimable"
    limits = "" if np.isnan(row.lower) else f" ({row.lower:.3f} to {row.upper:.3f})"
    return f"{row.estimate:.3f}{limits}".replace("-", "−")


def _draw_intervals(ax: Axes, table: pd.DataFrame, is_labelled: bool) -> None:
    y, colours = np.arange(len(table)), np.where(table.small, GREY, BLUE).tolist()
    ax.hlines(y, table.lower, table.upper, colours, linewidth=1.2 if is_labelled else 0.5)
    for mask, face, edge in ((~table.small, BLUE, BLUE), (table.small, "white", GREY)):
        ax.plot(table.estimate[mask], y[mask], "s", mfc=face, mec=edge, ms=5 if is_labelled else 2)


def _draw_pooled(ax: Axes, row: pd.Series, y: float, row_height: float) -> RowLabels:
    """Draw the diamond of the pooled mean at ``y``, and any prediction interval below it."""
    x = [row.lower, row.estimate, row.upper, row.estimate]
    ax.fill(x, y + row_height * np.array([0, 0.32, 0, -0.32]), color=NEAR_BLACK, linewidth=0)
    labels = {y: ("Pooled", _format_interval(row))}
    lower, upper = row.prediction_lower, row.prediction_upper
    if not np.isnan(lower):
        ax.hlines(y + row_height, lower, upper, ORANGE, linewidth=3)
        limits = f"{lower:.3f} to {upper:.3f}".replace("-", "−")
        labels[y + row_height] = ("Prediction interval", limits)
    return labels


def _limit_x_range(
    ax: Axes, table: pd.DataFrame, pooled: pd.Series | None, ideal: float | None
) -> None:
    """Set the x limits without the very wide intervals of small groups."""
    large, transform = table[~table.small], ax.xaxis.get_transform()
    pooled_limits = [] if pooled is None else pooled.filter(regex="lower|upper")
    values = np.array([*large.lower, *large.upper, *table.estimate, *pooled_limits, ideal], float)
    values = transform.transform(values[values > (0 if ax.get_xscale() == "log" else -np.inf)])
    values = values[np.isfinite(values)]
    if len(values) and (margin := 0.05 * np.ptp(values)):
        ax.set_xlim(*transform.inverted().transform([values.min() - margin, values.max() + margin]))


def _set_log_ticks(ax: Axes) -> None:
    low, high = ax.get_xlim()
    multiples = (1, 2, 5) if high > 6 * low else (1, 1.25, 1.5, 2, 3, 4, 5, 6, 8)
    ax.xaxis.set_major_locator(LogLocator(subs=multiples))
    ax.xaxis.set_major_formatter("{x:.4g}")
    ax.xaxis.set_minor_formatter("")


def _draw_row_labels(ax: Axes, labels: RowLabels) -> None:
    ax.set_yticks(list(labels), [name for name, _ in labels.values()])
    ax.tick_params("y", length=0)
    ax.spines["left"].set_visible(False)
    for y, (_, numbers) in labels.items():
        ax.text(1.02, y, numbers, transform=ax.get_yaxis_transform(), va="center", fontsize=9)
