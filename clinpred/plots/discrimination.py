"""Plots of discrimination: the ROC curve, risks by outcome, and incidence by risk group."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
lazy import seaborn as sns

from clinpred.numerics.arrays import FloatArray
from clinpred.plots.calibration import compute_rounded_range
from clinpred.plots.style import (
    BLUE,
    GREY,
    NEAR_BLACK,
    ORANGE,
    REFERENCE_STYLE,
    draw_band,
    draw_legend,
    format_percent_axes,
    get_series_colour,
    prepare_axes,
)


def downsample_curve(curve: pd.DataFrame) -> pd.DataFrame:
    """Return up to 2,000 evenly spaced rows, including the first and the last."""
    return curve.iloc[np.unique(np.linspace(0, len(curve) - 1, 2000).round().astype(int))]


def prepare_roc_axes(ax: Axes | None) -> Axes:
    """Return square Axes with the diagonal."""
    ax = prepare_axes(ax, (4.8, 4.8))
    ax.plot([0, 1], **REFERENCE_STYLE)
    ax.set(xlabel="1 − specificity", ylabel="Sensitivity", xlim=(0, 1), ylim=(0, 1), aspect="equal")
    return ax


def draw_roc_curve(ax: Axes, curve: pd.DataFrame, label: str, colour: str, linestyle: str) -> None:
    """Draw the columns ``sensitivity`` and ``specificity`` of ``curve``."""
    curve = downsample_curve(curve)
    ax.plot(
        1 - curve.specificity,
        curve.sensitivity,
        linestyle,
        color=colour,
        label=label,
        clip_on=False,
    )


def plot_roc(curve: pd.DataFrame, auc: pd.Series, is_apparent: bool, ax: Axes | None) -> Axes:
    """Draw one ROC curve, labelled with the estimate and limits in ``auc``."""
    label = "{} {:.3f} ({:.3f} to {:.3f})".format("Apparent AUC" if is_apparent else "AUC", *auc)
    draw_roc_curve(ax := prepare_roc_axes(ax), curve, label, BLUE, "-")
    return draw_legend(ax, "lower right")


def plot_risks(
    risk: FloatArray, event: FloatArray, weights: FloatArray, max_risk: float, ax: Axes | None
) -> Axes:
    """Draw a normalised histogram for each class. The last bin includes all higher risks."""
    ax, (_, high) = prepare_axes(ax), compute_rounded_range(0, max_risk, "risk")
    for name, indicator, colour in (("No event", 1 - event, GREY), ("Event", event, ORANGE)):
        heights, edges = np.histogram(
            risk.clip(max=high), 40, (0, high), weights=weights * indicator
        )
        if heights.any():
            sns.histplot(
                x=(edges[1:] + edges[:-1]) / 2, weights=heights / heights.sum(),
                bins=edges.tolist(), element="step", color=colour, alpha=0.35, label=name, ax=ax,
            )  # fmt: skip
    suffix = " (the last bar includes all higher risks)" if risk.max() > high else ""
    ax.set(xlabel=f"Predicted risk{suffix}", ylabel="Share of each group", xlim=(0, high))
    format_percent_axes(ax.xaxis, ax.yaxis)
    return draw_legend(ax)


def plot_survival(
    curves: pd.DataFrame, at_risk: pd.DataFrame, horizon: float, ax: Axes | None
) -> Axes:
    """Draw a step curve for each group, and a diamond at its mean predicted risk.

    Bands and numbers at risk are drawn for up to five groups.
    """
    ax, has_few_groups = prepare_axes(ax, (6.0, 5.0)), len(at_risk) <= 5
    for index, (name, curve) in enumerate(curves.groupby("group", sort=False)):
        curve, first, colour = downsample_curve(curve), curve.iloc[0], get_series_colour(index)
        label = f"{name} (n = {first.n:,})"
        ax.step(curve.time, curve.estimate, where="post", color=colour, label=label)
        if has_few_groups:
            draw_band(ax, curve.time, curve.lower, curve.upper, colour, "post")
        ax.plot(horizon, first.predicted, "D", color=colour, markersize=5, markeredgecolor="white")
    ax.plot([], "D", color=GREY, markersize=5, label="Mean predicted risk")
    ax.set(
        xlabel="Time", ylabel="Observed risk", xlim=(0, None), ylim=(0, min(ax.get_ylim()[1], 1))
    )
    if has_few_groups:
        _annotate_at_risk(ax, at_risk)
    format_percent_axes(ax.yaxis)
    return draw_legend(
        ax, "upper left", 8.5, title="Predicted risk", title_fontsize=8.5, alignment="left"
    )


def _annotate_at_risk(ax: Axes, table: pd.DataFrame) -> None:
    """Write a line of counts below the axis for each group, in its colour."""

    def write_text(text: str, time: float, line_index: int, colour: str) -> None:
        ax.annotate(
            text, (time, 0), (0, -36 - 11 * line_index), "data", "offset points", color=colour,
            fontsize=8.5, ha="center", va="top",
        )  # fmt: skip

    ax.set_xticks(table.columns)
    write_text("At risk", 0, 0, NEAR_BLACK)
    for time in table:
        for index, count in enumerate(table[time]):
            write_text(f"{count:,}", time, index + 1, get_series_colour(index))
