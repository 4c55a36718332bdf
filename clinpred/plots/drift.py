"""A measure of performance by period."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from clinpred.plots.style import BLUE, REFERENCE_STYLE, escape_label, prepare_axes

MAX_TICKS = 12


def plot_drift(table: pd.DataFrame, label: str, ideal: float | None, ax: Axes | None) -> Axes:
    """Draw ``estimate`` and its limits for each period in the index, and a line at ``ideal``."""
    ax, x = prepare_axes(ax, (6.4, 3.8)), np.arange(len(table))
    if ideal is not None:
        ax.axhline(ideal, **REFERENCE_STYLE)
    ax.vlines(x, table["lower"], table["upper"], color=BLUE, linewidth=1, alpha=0.6)
    ax.plot(x, table["estimate"], "o-", color=BLUE, markersize=4, linewidth=1)
    widths = (table["upper"] - table["lower"]).dropna()
    if len(widths) and widths.max() > 4 * widths.median():
        # The interval of a nearly empty period would flatten all the others.
        typical = table.loc[widths.index[widths <= 4 * widths.median()]]
        limits = [typical["lower"].min(), typical["upper"].max()]
        limits += [] if ideal is None else [ideal]
        ax.set_ylim(min(limits) - widths.median() / 2, max(limits) + widths.median() / 2)
    ticks = x[:: -(-len(x) // MAX_TICKS)]
    names = [escape_label(name) for name in table.index[ticks]]
    ax.set_xticks(ticks, names, rotation=40, ha="right", rotation_mode="anchor")
    ax.set_ylabel(label)
    return ax
