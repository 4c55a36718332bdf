"""Plots of instability, of the uncertainty of single predictions, and of simplification."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
lazy from scipy.stats import gaussian_kde

from clinpred.numerics.arrays import FloatArray
from clinpred.plots.calibration import set_calibration_axes
from clinpred.plots.style import (
    BAND_ALPHA,
    BLUE,
    NEAR_BLACK,
    ORANGE,
    REFERENCE_STYLE,
    draw_legend,
    escape_label,
    format_percent_axes,
    prepare_axes,
)

MAX_POINTS = 40_000


def plot_predictions(
    table: pd.DataFrame, risks: FloatArray, prediction_label: str, level: float, ax: Axes | None
) -> Axes:
    """Draw ``risks``, of shape (resamples, patients), against the original predictions."""
    ax, risks = prepare_axes(ax, (5.2, 5.2)), risks[: max(MAX_POINTS // len(table), 1)]
    ax.plot(
        np.tile(table.estimate, len(risks)), risks.ravel(), ".", color=BLUE, alpha=0.12,
        markersize=2.5, markeredgewidth=0, rasterized=True,
    )  # fmt: skip
    # The patients' intervals are smoothed by averaging them in 15 bins.
    edges = np.linspace(table.estimate.min(), table.estimate.max(), 16)[1:-1]
    means = table.groupby(edges.searchsorted(table.estimate)).mean()
    for limit, label in (("lower", f"{100 * level:g}% of bootstrap models"), ("upper", "")):
        ax.plot(means.estimate, means[limit], color=NEAR_BLACK, linewidth=1, label=label)
    set_calibration_axes(ax, table[["lower", "upper"]], prediction_label)
    ax.set(
        xlabel=f"Predicted {prediction_label}, original model",
        ylabel=f"Predicted {prediction_label}, bootstrap models",
    )
    return draw_legend(ax, "upper left")


def plot_curves(
    grid: FloatArray,
    curves: FloatArray,
    predicted: FloatArray,
    prediction_label: str,
    ax: Axes | None,
) -> Axes:
    """Draw each bootstrap model's calibration curve. ``curves`` has shape (resamples, grid)."""
    ax, lines = prepare_axes(ax, (5.2, 5.2)), np.stack(np.broadcast_arrays(grid, curves), -1)
    ax.add_collection(LineCollection(list(lines), colors=BLUE, alpha=0.15, linewidths=0.6))
    ax.plot([], color=BLUE, linewidth=0.8, label="Bootstrap models")
    set_calibration_axes(ax, predicted, prediction_label)
    return draw_legend(ax, "upper left")


def plot_by_patient(
    table: pd.DataFrame,
    column: str,
    prediction_label: str,
    threshold: float | None,
    ax: Axes | None,
) -> Axes:
    """Draw each patient's mean absolute difference, or the proportion of reclassifying models."""
    ax, label = prepare_axes(ax), "Mean absolute difference"
    ax.plot(
        table.estimate,
        table[column],
        ".",
        color=BLUE,
        alpha=0.5,
        markeredgewidth=0,
        rasterized=True,
    )
    if column != "mape" and threshold is not None:
        label = "Bootstrap models that change the class"
        ax.axvline(threshold, label="Threshold", **REFERENCE_STYLE)
        draw_legend(ax)
    ax.set(xlabel=f"Predicted {prediction_label}, original model", ylabel=label, ylim=(0, None))
    if prediction_label.startswith("risk"):
        format_percent_axes(ax.xaxis, ax.yaxis)
    return ax


def plot_uncertainty(
    table: pd.DataFrame, draws: FloatArray, prediction_label: str, level: float,
    threshold: float | None, ax: Axes | None,
) -> Axes:  # fmt: skip
    """Draw the density and intervals of ``draws``, which has shape (patients, draws)."""
    ax, y = prepare_axes(ax, (6.2, 1.4 + 0.55 * len(table))), -np.arange(len(table))
    for baseline, row in zip(y, draws, strict=True):
        if np.ptp(row) > 0:
            x = np.linspace(np.quantile(row, 0.002), np.quantile(row, 0.998), 400)
            # Scott's rule with a robust spread, since a missing category gives several modes.
            spread = min(np.ptp(np.quantile(row, [0.25, 0.75])) / 1.34 / row.std(), 1) or 1
            density = gaussian_kde(row, spread * len(row) ** -0.2)(x)
            top = baseline + 0.7 * density / density.max()
            ax.fill_between(x, baseline, top, color=BLUE, alpha=1.4 * BAND_ALPHA, linewidth=0)
    ax.hlines(y, table.lower, table.upper, BLUE, linewidth=1.2, label=f"{100 * level:g}% interval")
    ax.hlines(y, table.lower_50, table.upper_50, BLUE, linewidth=5, label="50% interval")
    ax.plot(table.estimate, y, "wo", markeredgecolor=NEAR_BLACK, markersize=5, label="Plug-in")
    ax.plot(table["mean"], y, "|", color=ORANGE, markersize=13, markeredgewidth=1.6, label="Mean")
    if threshold is not None:
        ax.axvline(threshold, label="Threshold", **REFERENCE_STYLE)
    ax.set_yticks(y, list(map(escape_label, table.index)))
    ax.set(xlabel=f"Predicted {prediction_label}", ylabel="Patient", ylim=(y[-1] - 0.4, 0.8))
    if prediction_label.startswith("risk"):
        ax.set_xlim(0, min(ax.get_xlim()[1], 1))
        format_percent_axes(ax.xaxis)
    return draw_legend(ax, "lower center", 8.5, ncols=5, bbox_to_anchor=(0.5, 1), columnspacing=1.2)


def plot_steps(table: pd.DataFrame, label: str, ax: Axes | None) -> Axes:
    """Draw a metric with its interval after each term is removed."""
    ax, y = prepare_axes(ax, (6.0, 1.3 + 0.3 * len(table))), -np.arange(len(table))
    ax.hlines(y, table.lower, table.upper, BLUE, linewidth=1.2)
    ax.plot(table.estimate, y, "o", color=BLUE, markersize=5)
    ax.axvline(table.estimate.iloc[0], **REFERENCE_STYLE)
    ax.set_yticks(y, ["Full model", *(f"− {escape_label(name)}" for name in table.index[1:])])
    ax.set(xlabel=label, ylabel="Terms removed, in turn")
    return ax
