"""Caterpillar and trend plots of providers."""

from collections.abc import Sequence
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.transforms import offset_copy

from clinpred.numerics.arrays import FloatArray
from clinpred.plots.style import (
    BLUE,
    GREY,
    LIGHT_GREY,
    NEAR_BLACK,
    ORANGE,
    draw_legend,
    draw_legend_above,
    escape_label,
    get_series_colour,
    prepare_axes,
    truncate_label,
)

FLAG_STYLES = {
    "as expected": ("#5f5f5f", "o", "#9d9d9d"),
    "too small": (GREY, "o", "white"),
    "high": (ORANGE, "^", ORANGE),
    "low": (BLUE, "v", BLUE),
}
MAX_TICK_LABELS = 60
MIN_SCALING_EXPECTED = 5
"""A ratio with fewer expected events does not set an axis, unless most are as imprecise."""
_LEGEND_WIDTH = 80


def wrap_label(name: object) -> str:
    """Return ``name`` escaped, on lines that fit the width of a plot."""
    return escape_label(fill(str(name), _LEGEND_WIDTH, max_lines=2, placeholder="…"))


def shorten_label(name: object, width: int = 48) -> str:
    """Return ``name`` escaped and without its middle, since its end holds any code or period."""
    text, half = str(name), width // 2
    return escape_label(text if len(text) <= width else f"{text[:half]}…{text[1 - half :]}")


def draw_provider_legend(ax: Axes) -> None:
    """Draw a legend above the plot, in as many columns as its longest label allows."""
    if labels := ax.get_legend_handles_labels()[1]:
        max_columns = max(_LEGEND_WIDTH // (max(map(len, labels)) + 6), 1)
        row_count = -(-len(labels) // max_columns)
        draw_legend(
            ax, "lower left", 8, ncols=-(-len(labels) // row_count), bbox_to_anchor=(0, 1),
            borderaxespad=0.2, labelspacing=0.25, columnspacing=1.1, handletextpad=0.4,
            handlelength=1.6,
        )  # fmt: skip


def set_period_ticks(ax: Axes, periods: Sequence[object] | pd.Index) -> None:
    """Label up to 12 of ``periods``, which lie at 0, 1, 2 and so on, ending with the last."""
    ticks = np.arange(len(periods))[:: -len(periods) // 12][::-1]
    names = [truncate_label(periods[index]) for index in ticks.tolist()]
    is_rotated = sum(map(len, names)) > 60
    ax.set_xticks(
        ticks, names, rotation=40 if is_rotated else 0, ha="right" if is_rotated else "center"
    )


def find_scaling_maximum(table: pd.DataFrame) -> float:
    """Return the largest ``estimate`` among the rows that are precise enough to set an axis."""
    table = table.dropna(subset="estimate")
    min_expected = min(MIN_SCALING_EXPECTED, table["expected"].median() / 2)
    return float(table["estimate"][~(table["expected"] < min_expected)].max())


def mark_off_scale(ax: Axes, x: FloatArray, top: float) -> None:
    """Mark the points at ``x`` that are drawn at ``top`` in place of their higher value."""
    if len(x):
        ax.plot(
            x, np.full(len(x), top), linestyle="none", marker=r"$\uparrow$", ms=9, mew=0,
            color=NEAR_BLACK, clip_on=False, zorder=5, label="Above the axis",
            transform=offset_copy(ax.transData, ax.figure.figure, y=7, units="points"),
        )  # fmt: skip


def annotate_if_empty(ax: Axes, table: pd.DataFrame) -> bool:
    """Return whether ``table`` has no estimate, and if so state that on ``ax``."""
    if is_empty := not table["estimate"].notna().any():
        ax.text(0.5, 0.5, "No provider can be shown", ha="center", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
    return is_empty


def plot_caterpillar(table: pd.DataFrame, axis_label: str, ax: Axes | None) -> Axes:
    """Draw the intervals in the order of ``table``, with any ``flag`` and ``raw`` ratio."""
    has_labels = len(table) <= MAX_TICK_LABELS
    ax = prepare_axes(ax, (6.0, 1.6 + 0.14 * max(len(table), 8) if has_labels else 5.5))
    ax.set_xlabel(axis_label)
    if annotate_if_empty(ax, table):
        return ax
    table, size = table.assign(rank=np.arange(1, len(table) + 1)), 16 if has_labels else 4
    default_group = "Shrunken" if "raw" in table else "_"
    for flag, subset in table.groupby(table.get("flag", np.full(len(table), default_group))):
        colour, marker, face_colour = FLAG_STYLES.get(flag, (BLUE, "o", BLUE))
        ax.hlines(
            subset["rank"],
            subset["lower"],
            subset["upper"],
            colour,
            linewidth=0.9 if has_labels else 0.4,
        )
        x, y, name = subset["estimate"], subset["rank"], flag.capitalize()
        ax.scatter(
            x, y, size, face_colour, marker=marker, edgecolors=colour, lw=0.7, zorder=3, label=name
        )
    if "raw" in table:
        ax.scatter(table["raw"], table["rank"], size, GREY, marker="x", lw=0.7, label="Unshrunken")
    if "expected" in table:
        ax.axvline(1, color=NEAR_BLACK, linewidth=0.7, zorder=1)
    if has_labels:
        ax.set_yticks(table["rank"], [shorten_label(name) for name in table.index], fontsize=7.5)
        ax.set_ylim(0.3, len(table) + 0.7)
    else:
        ax.set_ylabel("Provider, by rank")
    draw_legend_above(ax)
    return ax


def _draw_provider(
    ax: Axes, positions: FloatArray, subset: pd.DataFrame, colour: str, name: str | None
) -> None:
    """Draw one provider's line and intervals, with its flagged points filled."""
    ax.vlines(positions, subset["lower"], subset["upper"], colour, linewidth=0.8, alpha=0.7)
    ax.plot(
        positions, subset["estimate"], "o-", color=colour, lw=1.2, ms=4, mfc="white", label=name
    )
    is_flagged = subset["flag"].isin(["high", "low"]).to_numpy()
    ax.scatter(positions[is_flagged], subset["estimate"][is_flagged], 26, colour, zorder=4)


def plot_trend(
    points: pd.DataFrame,
    periods: pd.Index,
    highlighted: Sequence[str],
    axis_label: str,
    ax: Axes | None,
) -> Axes:
    """Draw each ``provider`` by ``position`` in ``periods``. A missing period breaks the line."""
    line_count = sum(len(name) >= 22 for name in highlighted)
    ax = prepare_axes(ax, (6.8, 4.4 + 0.16 * line_count))
    ax.set(xlabel=escape_label(periods.name or "Period"), ylabel=axis_label)
    if annotate_if_empty(ax, points):
        return ax
    x, top = np.arange(len(periods)), 1.5 * max(find_scaling_maximum(points), 1)
    off_scale = points[(points["estimate"] > top) & points["provider"].isin(highlighted)]
    is_clipped = points.index.isin(off_scale.index)
    points = points.assign(estimate=points["estimate"].mask(is_clipped, top))
    offsets = {
        name: 0.4 * ((index + 0.5) / len(highlighted) - 0.5)
        for index, name in enumerate(highlighted)
    }
    estimates = points.pivot(index="provider", columns="position", values="estimate").reindex(
        columns=x
    )
    background_lines = [
        np.column_stack([x, y]) for y in estimates.drop(index=list(highlighted)).to_numpy()
    ]
    ax.add_collection(LineCollection(background_lines, colors=LIGHT_GREY, linewidths=0.6, zorder=1))
    ax.axhline(1, color=NEAR_BLACK, linewidth=0.7)
    for index, name in enumerate(highlighted):
        subset = points[points["provider"] == name].set_index("position").reindex(x)
        positions = x + offsets[name]
        _draw_provider(
            ax,
            positions,
            subset,
            get_series_colour(index),
            wrap_label(name) if len(estimates) > 1 else None,
        )
    if points["flag"][points["provider"].isin(highlighted)].isin(["high", "low"]).any():
        ax.scatter([], [], 26, NEAR_BLACK, label="Filled: flagged")
    mark_off_scale(
        ax,
        (off_scale["position"] + off_scale["provider"].map(offsets).astype(float)).to_numpy(),
        top,
    )
    set_period_ticks(ax, periods)
    ax.autoscale_view()
    bottom, auto_top = ax.get_ylim()
    ax.set_ylim(max(bottom, -0.03 * top), 1.08 * top if len(off_scale) else min(auto_top, top))
    draw_provider_legend(ax)
    return ax
