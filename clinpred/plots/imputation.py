"""Diagnostics of multiple imputation."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from clinpred.plots import style


def plot_traces(traces: pd.DataFrame, burn_in: int, label: str, ax: Axes | None) -> Axes:
    """Draw each column of ``traces`` against its index, with the iterations of ``burn_in`` grey."""
    ax = style.prepare_axes(ax)
    for index, (name, trace) in enumerate(traces.items()):
        ax.plot(
            trace, color=style.get_series_colour(index), linewidth=1.1,
            linestyle=("-", "--", ":")[index // len(style.COLOURS) % 3],
            label=style.truncate_label(name),
        )  # fmt: skip
    if burn_in:
        ax.axvspan(0, burn_in + 0.5, color=style.LIGHT_GREY, alpha=0.5, lw=0, label="Burn-in")
    ax.set(xlabel=traces.index.name, ylabel=label, xlim=(0, len(traces) + 1))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.draw_legend_above(ax)
    return ax


def plot_cumulative_distributions(quantiles: pd.DataFrame, name: str, ax: Axes | None) -> Axes:
    """Draw ``quantiles``: a row for each probability, with the observed values in column 0."""
    ax = style.prepare_axes(ax)
    observed, *imputed = quantiles.to_numpy().T
    ax.plot(observed, quantiles.index, color=style.BLUE, linewidth=2, zorder=3, label="Observed")
    lines = ax.plot(np.transpose(imputed), quantiles.index, color=style.ORANGE, lw=0.7, alpha=0.5)
    lines[0].set_label("Imputed, one line for each data set")
    ax.set(xlabel=style.truncate_label(name), ylabel="Cumulative percentage", ylim=(0, 1.01))
    style.format_percent_axes(ax.yaxis)
    return style.draw_legend(ax, "lower right")


def plot_level_proportions(proportions: pd.DataFrame, name: str, ax: Axes | None) -> Axes:
    """Draw ``proportions``: a row for each level, with the observed values in column 0."""
    ax = style.prepare_axes(ax)
    observed, *imputed = proportions.to_numpy().T
    positions = np.arange(len(proportions))
    ax.barh(positions, observed, 0.6, color=style.BLUE, alpha=0.45, label="Observed")
    offsets = np.linspace(-0.22, 0.22, len(imputed))[:, None]
    ax.scatter(
        imputed, positions + offsets, 10, style.ORANGE, linewidths=0, zorder=3, clip_on=False,
        label="Imputed, one point for each data set",
    )  # fmt: skip
    ax.set_yticks(positions, list(map(style.truncate_label, proportions.index)))
    ax.set(xlabel="Percentage of values", ylabel=style.truncate_label(name))
    ax.invert_yaxis()
    style.format_percent_axes(ax.xaxis)
    style.draw_legend_above(ax)
    return ax
