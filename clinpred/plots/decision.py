"""Decision curves, and the expected value of perfect information."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from clinpred.plots.style import (
    BLUE,
    GREY,
    NEAR_BLACK,
    draw_band,
    draw_legend,
    escape_label,
    format_percent_axes,
    get_series_colour,
    prepare_axes,
)

_DEFAULT_STRATEGY_STYLES = {"treat all": (GREY, "-"), "treat none": (NEAR_BLACK, ":")}
_LABELS_AND_SCALES = {
    "net_benefit": ("Net benefit", 1),
    "standardised": ("Standardised net benefit", 1),
    "interventions_avoided": ("Net interventions avoided per 100 patients", 100),
}


def plot_decision(table: pd.DataFrame, kind: str, ax: Axes | None = None) -> Axes:
    """Draw a line for each strategy, and a band for each model if there are at most two."""
    (ax, marker), (label, scale) = _prepare_threshold_axes(table, ax), _LABELS_AND_SCALES[kind]
    curves = table.groupby("strategy", sort=False)
    top = scale * np.nanmax([table.estimate.max(), 1e-3])
    for index, (name, curve) in enumerate(curves):
        is_model = name not in _DEFAULT_STRATEGY_STYLES
        colour, linestyle = _DEFAULT_STRATEGY_STYLES.get(
            name, (get_series_colour(index), "-" if index < 8 else "--")
        )
        ax.plot(
            curve.threshold, scale * curve.estimate, color=colour, linestyle=linestyle,
            marker=marker, linewidth=1.8 if is_model else 1.2, label=escape_label(name),
            zorder=2 + is_model,
        )  # fmt: skip
        if is_model and len(curves) <= 4:
            limits = scale * curve.lower, scale * curve.upper
            draw_band(ax, curve.threshold, *limits, colour)
            if marker:
                ax.vlines(curve.threshold, *limits, colour, linewidth=1)
            top = np.fmax(top, limits[1].max())
    ax.set(ylabel=label, ylim=(-0.15 * top, 1.05 * top))
    return draw_legend(ax, "upper left" if scale > 1 else "upper right")


def plot_evpi(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the expected value of perfect information at each threshold."""
    ax, marker = _prepare_threshold_axes(table, ax)
    ax.plot(table.threshold, 1000 * table.evpi, color=BLUE, linewidth=1.8, marker=marker)
    ax.set_ylabel("Expected value of perfect information\n(net true positives per 1,000 patients)")
    ax.set_ylim(0)
    return ax


def _prepare_threshold_axes(table: pd.DataFrame, ax: Axes | None) -> tuple[Axes, str | None]:
    """Return the Axes, and a marker if there are under 6 thresholds."""
    ax, marker = prepare_axes(ax), "o" if table.threshold.nunique() < 6 else None
    ax.set(xlabel="Threshold risk", xmargin=0.03 if marker else 0)
    format_percent_axes(ax.xaxis)
    return ax, marker
