"""Plots of predictions against each predictor and against time."""

import math
from collections.abc import Collection
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from clinpred.plots import style

MAX_TICK_COUNT = 15


def plot_effects(
    table: pd.DataFrame,
    categories: Collection[str],
    prediction_name: str,
    caption: str,
    ax: Axes | None,
) -> Any:
    """Plot a panel for each predictor, on a shared scale so that effects can be compared."""
    groups = list(table.groupby("predictor", sort=False))
    column_count = min(len(groups), 2 if len(groups) == 4 else 3)
    if len(groups) == 1:
        axes = np.array([style.prepare_axes(ax)])
    else:
        row_count = math.ceil(len(groups) / column_count)
        figure, grid = plt.subplots(
            row_count, column_count, figsize=(2.7 * column_count + 0.5, 2.4 * row_count + 0.4),
            dpi=150, sharey=True, layout="constrained",
        )  # fmt: skip
        caption = fill(style.escape_label(caption), 45 * column_count)
        figure.supxlabel(caption, fontsize=8, color=style.GREY)
        axes, unused = np.split(grid.ravel(), [len(groups)])
        for panel in unused:
            panel.remove()
    for panel, (name, rows) in zip(axes, groups, strict=True):
        (_draw_levels if name in categories else _draw_curve)(style.prepare_axes(panel), rows)
        panel.set_xlabel(style.escape_label(name))
    for panel in axes[::column_count]:
        panel.set_ylabel(f"Predicted {prediction_name}")
    if prediction_name != "mean":
        axes[0].set_ylim(bottom=0)
    if prediction_name.startswith("risk"):
        style.format_percent_axes(axes[0].yaxis)
    return axes[0] if len(groups) == 1 else axes


def _draw_curve(ax: Axes, rows: pd.DataFrame) -> None:
    x = rows["value"].to_numpy(float)
    style.draw_band(ax, x, rows.lower, rows.upper)
    ax.plot(x, rows.estimate, color=style.BLUE)


def _draw_levels(ax: Axes, rows: pd.DataFrame) -> None:
    x, labels = np.arange(len(rows)), list(map(style.escape_label, rows["value"]))
    ax.vlines(x, rows.lower, rows.upper, color=style.BLUE, linewidth=1.4)
    ax.plot(x, rows.estimate, "o", color=style.BLUE, markersize=5 if len(x) < 20 else 2)
    stride = math.ceil(len(x) / MAX_TICK_COUNT)
    rotation, alignment = (45, "right") if sum(map(len, labels)) > 24 else (0, "center")
    ax.set_xticks(x[::stride], labels[::stride], rotation=rotation, ha=alignment)
    ax.set_xlim(-0.5, len(x) - 0.5)


def plot_risk_curves(
    table: pd.DataFrame, time_count: int, is_continuous: bool, ax: Axes | None
) -> Axes:
    """Plot steps with a band, or points with intervals if risk is known only at those times."""
    ax = style.prepare_axes(ax)
    for index in range(len(table) // time_count):
        rows = table.iloc[index * time_count : (index + 1) * time_count]
        label, colour = style.escape_label(rows["patient"].iloc[0]), style.get_series_colour(index)
        if is_continuous:
            style.draw_band(ax, rows.time, rows.lower, rows.upper, colour, "post")
            ax.step(rows.time, rows.estimate, where="post", color=colour, label=label)
        else:
            ax.vlines(rows.time, rows.lower, rows.upper, color=colour, linewidth=1.2)
            ax.plot(rows.time, rows.estimate, "o", color=colour, label=label)
    ax.set(
        xlabel="Time", ylabel="Predicted risk", xlim=(0, None), ylim=(0, min(ax.get_ylim()[1], 1))
    )
    style.format_percent_axes(ax.yaxis)
    ax.legend(frameon=False, fontsize=9, title="Patient", title_fontsize=9)
    return ax
