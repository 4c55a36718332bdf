"""The calibration plot. ``prediction_label`` is, for example, ``risk by time 5`` or ``mean``."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.plots.style import (
    BLUE,
    GREY,
    NEAR_BLACK,
    ORANGE,
    REFERENCE_STYLE,
    draw_band,
    draw_legend,
    format_percent_axes,
    prepare_axes,
)

_METRIC_LABELS = {
    "auc": "AUC", "r2": "R²", "oe_ratio": "O/E", "calibration_intercept": "Intercept",
    "calibration_slope": "Slope", "ici": "ICI",
}  # fmt: skip
_HISTOGRAM_HEIGHT = 0.2
"""The height of the histograms below the plot, as a fraction of its range."""
_BIN_COUNT, _MIN_BIN_PATIENTS = 60, 10


def plot_calibration(
    curve: pd.DataFrame | None,
    groups: pd.DataFrame | None,
    predicted: FloatArray,
    class_weights: Mapping[str, FloatArray],
    centiles: FloatArray,
    metrics: pd.DataFrame | None,
    *,
    prediction_label: str,
    level: float,
    heading: str,
    ax: Axes | None,
    copy_count: int = 1,
) -> Axes:
    """Draw the curve, the grouped points, and a histogram for each of ``class_weights``.

    ``predicted`` may hold several copies of each patient. The axes omit a long upper tail of
    predictions, so that a rare outcome fills the plot.
    """
    ax = prepare_axes(ax, (5.6, 6.0))
    has_long_tail = centiles[-1] > 1.5 * centiles[-2] and prediction_label != "mean"
    values = [centiles[0], centiles[-2 if has_long_tail else -1]]
    if groups is not None:
        values += [*groups.lower, *groups.upper, *groups.predicted]
    low, high = set_calibration_axes(ax, values, prediction_label)
    if curve is not None:
        estimate = curve.estimate.where(curve.estimate >= low)
        label = f"Smooth curve, {100 * level:g}% band"
        ax.plot(curve.predicted, estimate, color=BLUE, linewidth=1.8, label=label)
        draw_band(ax, curve.predicted, curve.lower.clip(low), curve.upper.clip(low))
    if groups is not None:
        ax.vlines(groups.predicted, groups.lower, groups.upper, NEAR_BLACK, linewidth=0.8)
        ax.plot(
            groups.predicted, groups.estimate, "o", color=NEAR_BLACK, markersize=4,
            label="Groups of patients", clip_on=False,
        )  # fmt: skip
    _draw_histograms(ax, predicted, class_weights, low, high, copy_count)
    if tail := np.mean(predicted > high):
        percent = f"{tail:.1%}" if tail >= 0.001 else "under 0.1%"
        limit = f"{100 * high:g}%" if prediction_label.startswith("risk") else f"{high:g}"
        ax.set_xlabel(f"Predicted {prediction_label} ({percent} of patients lie beyond {limit})")
    if metrics is not None:
        _annotate_metrics(ax, metrics, heading)
    anchor = (1, _HISTOGRAM_HEIGHT / (1 + _HISTOGRAM_HEIGHT))
    return draw_legend(ax, "lower right", 8.5, bbox_to_anchor=anchor)


def set_calibration_axes(ax: Axes, values: ArrayLike, prediction_label: str) -> tuple[float, float]:
    """Set equal axes that cover ``values``, draw the diagonal, and return their limits."""
    numbers = np.asarray(values, np.float64)
    low, high = limits = compute_rounded_range(
        float(np.nanmin(numbers)), float(np.nanmax(numbers)), prediction_label
    )
    ticks = np.array(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high))
    ticks = ticks[(ticks >= low - 1e-12) & (ticks <= high + 1e-12)]
    ax.plot(limits, limits, label="Ideal", **REFERENCE_STYLE)
    ax.set(
        xlim=limits, ylim=limits, xticks=ticks, yticks=ticks, aspect="equal",
        xlabel=f"Predicted {prediction_label}", ylabel=f"Observed {prediction_label}",
    )  # fmt: skip
    if prediction_label.startswith("risk"):
        format_percent_axes(ax.xaxis, ax.yaxis)
    return limits


def compute_rounded_range(low: float, high: float, prediction_label: str) -> tuple[float, float]:
    """Return round limits that cover ``low`` to ``high``. Risks and counts start at 0."""
    low = low if prediction_label == "mean" else 0.0
    ticks = MaxNLocator(10, steps=[1, 2, 5, 10]).tick_values(low, max(high, low + 1e-6))
    return ticks[0], min(ticks[-1], 1) if prediction_label.startswith("risk") else ticks[-1]


def _draw_histograms(
    ax: Axes, predicted: FloatArray, class_weights: Mapping[str, FloatArray], low: float,
    high: float, copy_count: int,
) -> None:  # fmt: skip
    """Draw events upward and non-events downward below the plot, each on its own scale."""
    depth = _HISTOGRAM_HEIGHT * (high - low)
    baseline = low - depth * (0.53 if len(class_weights) > 1 else 0.95)
    indices = merge_sparse_bins(predicted, low, high, copy_count)
    for name, sign, colour in zip(class_weights, (1, -1), (ORANGE, GREY), strict=False):
        totals, edges = np.histogram(
            predicted, _BIN_COUNT, (low, high), weights=class_weights[name]
        )
        heights = np.add.reduceat(totals, indices[:-1]) / np.diff(indices)
        heights = heights / (heights.max() or 1) * depth * 0.84 / len(class_weights)
        ax.stairs(
            baseline + sign * heights, edges[indices], baseline=baseline, fill=True, color=colour,
            alpha=0.75,
        )  # fmt: skip
        ax.text(
            -0.015, baseline + sign * depth * 0.2, name, transform=ax.get_yaxis_transform(),
            ha="right", va="center", fontsize=8,
        )  # fmt: skip
    ax.axhline(low, color="#cccccc", linewidth=0.6, zorder=0)
    ax.set_ylim(low - depth, high)
    ax.spines["left"].set_bounds(low, high)
    ax.yaxis.set_label_coords(-0.11, (0.5 + _HISTOGRAM_HEIGHT) / (1 + _HISTOGRAM_HEIGHT))


def merge_sparse_bins(
    predicted: FloatArray, low: float, high: float, copy_count: int = 1
) -> IntArray:
    """Return the indices of the bin edges to retain, so that no bar shows only a few patients."""
    counts = np.histogram(predicted, _BIN_COUNT, (low, high))[0]
    indices, min_count = [0], _MIN_BIN_PATIENTS * copy_count
    for index in range(1, _BIN_COUNT + 1):
        merged, remaining = counts[indices[-1] : index].sum(), counts[index:].sum()
        if not (0 < merged < min_count or 0 < remaining < min_count):
            indices.append(index)
    return np.union1d(indices, [_BIN_COUNT])


def _annotate_metrics(ax: Axes, metrics: pd.DataFrame, heading: str) -> None:
    lines = [heading] if heading else []
    for name, label in _METRIC_LABELS.items():
        if np.isfinite(metrics.estimate.get(name, np.nan)):
            digits = 3 if name == "ici" else 2
            estimate, lower, upper = (
                f"{value:z.{digits}f}" for value in metrics.loc[name].iloc[:3]
            )
            lines.append(
                f"{label} {estimate}" + ("" if lower == "nan" else f" ({lower} to {upper})")
            )
    ax.text(
        0.03, 0.985, "\n".join(lines).replace("-", "−"), transform=ax.transAxes, va="top",
        fontsize=8.5, linespacing=1.45,
        bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 2},
    )  # fmt: skip
