"""Observed and expected risk in risk groups."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from clinpred.plots.style import BLUE, ORANGE, draw_legend, format_percent_axes, prepare_axes


def plot_risk_groups(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each group's observed risk with its interval, beside its mean predicted risk."""
    ax, x = prepare_axes(ax), np.arange(len(table))
    ax.plot(x - 0.07, table.expected, "D", color=ORANGE, markersize=5, label="Predicted")
    ax.vlines(x + 0.07, table.lower, table.upper, BLUE, linewidth=1.4)
    ax.plot(x + 0.07, table.estimate, "o", color=BLUE, label="Observed")
    labels = [f"{name}\nn = {size:,}".replace(">=", "≥") for name, size in table.n.items()]
    ax.set_xticks(x, labels, rotation=90 if len(table) > 6 else 0)
    ax.set(
        xlabel="Group of predicted risk",
        ylabel="Risk",
        xlim=(-0.5, len(table) - 0.5),
        ylim=(0, None),
    )
    format_percent_axes(ax.yaxis)
    return draw_legend(ax, "upper left")
