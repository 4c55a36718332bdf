"""Diagnostic plots of residuals and influence."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from clinpred.numerics.arrays import BoolArray, FloatArray
from clinpred.plots import style
from clinpred.result import format_percent

LABELLED_ROW_COUNT = 3


def plot_binned_residuals(
    table: pd.DataFrame,
    labels: tuple[str, str],
    percent_axes: tuple[bool, bool],
    level: float,
    ax: Axes | None,
) -> Axes:
    """Plot each bin's mean ``residual`` against ``x``, within plus and minus ``limit``."""
    ax = style.prepare_axes(ax)
    x, limit, label = table["x"], table["limit"], f"{format_percent(level)} limits under the model"
    if len(table) > 5:
        ax.fill_between(
            x, -limit, limit, color=style.LIGHT_GREY, alpha=0.5, linewidth=0, label=label
        )
    else:
        ax.vlines(x, -limit, limit, color=style.LIGHT_GREY, linewidth=6, label=label)
        ax.locator_params(axis="x", integer=np.allclose(x, x.round()))
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    is_outside = table["residual"].abs() > limit
    series = {"Bin within limits": (~is_outside, "o"), "Bin outside limits": (is_outside, "D")}
    for colour, (name, (mask, marker)) in zip(style.COLOURS, series.items(), strict=False):
        if mask.any():
            ax.plot(x[mask], table["residual"][mask], marker, color=colour, ms=4, label=name)
    ax.set(xlabel=style.escape_label(labels[0]), ylabel=labels[1])
    axes = zip((ax.xaxis, ax.yaxis), percent_axes, strict=True)
    style.format_percent_axes(*(axis for axis, is_percent in axes if is_percent))
    style.draw_legend_above(ax)
    return ax


def plot_cooks_distances(
    distances: pd.Series,
    x: FloatArray,
    groups: Mapping[str, BoolArray],
    x_label: str,
    is_percent: bool,
    ax: Axes | None,
) -> Axes:
    """Plot ``distances`` against ``x`` for each group, and label the largest by their index."""
    ax, y = style.prepare_axes(ax), distances.to_numpy()
    for colour, marker, (name, mask) in zip(style.COLOURS, "o^", groups.items(), strict=False):
        ax.plot(
            x[mask], y[mask], marker, color=colour, label=name, alpha=0.6, ms=4, mew=0,
            rasterized=len(x) > 5000,
        )  # fmt: skip
    for rank, row in enumerate(np.argsort(-y)[:LABELLED_ROW_COUNT]):
        # Labels alternate between the two sides, since the largest distances are often close.
        side = -1 if rank % 2 else 1
        ax.annotate(
            f"row {style.truncate_label(distances.index[row])}", (x[row], y[row]), (5 * side, 0),
            textcoords="offset points", ha="left" if side > 0 else "right", va="center", fontsize=8,
        )  # fmt: skip
    ax.set(xlabel=x_label, ylabel="Cook's distance", ylim=(0, None))
    if is_percent:
        style.format_percent_axes(ax.xaxis)
    style.draw_legend_above(ax)
    return ax
