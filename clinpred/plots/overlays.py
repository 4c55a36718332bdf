"""ROC and calibration curves of several models or groups on one Axes."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes

from clinpred.plots.calibration import set_calibration_axes
from clinpred.plots.discrimination import draw_roc_curve, prepare_roc_axes
from clinpred.plots.style import (
    BLUE,
    draw_band,
    draw_legend,
    escape_label,
    get_series_colour,
    prepare_axes,
)

MAX_LABELLED_CURVES = 16
_LINESTYLES = ("-", "--", ":", "-.")
"""One for each cycle of 8 colours."""


def overlay_roc(curves: Mapping[str, pd.DataFrame], aucs: list[float], ax: Axes | None) -> Axes:
    """Draw each model's ROC curve, labelled with its AUC."""
    ax = prepare_roc_axes(ax)
    for index, (name, curve) in enumerate(curves.items()):
        label = f"{escape_label(name)} (AUC {aucs[index]:.3f})"
        draw_roc_curve(ax, curve, label, get_series_colour(index), _LINESTYLES[index // 8])
    return draw_legend(ax, "lower right")


def overlay_calibration(
    curves: Mapping[str, pd.DataFrame], prediction_label: str, ax: Axes | None
) -> Axes:
    """Draw the curves, with bands for up to four. A table of up to ten rows is drawn as points."""
    ax, is_labelled = prepare_axes(ax, (5.4, 5.4)), len(curves) <= MAX_LABELLED_CURVES
    set_calibration_axes(
        ax, pd.concat(curves.values())[["predicted", "estimate"]], prediction_label
    )
    for index, (name, curve) in enumerate(curves.items()):
        if is_labelled:
            colour, linestyle = get_series_colour(index), _LINESTYLES[index // 8]
            label, width, alpha = escape_label(name), 1.8, 1.0
        else:
            colour, linestyle = BLUE, "-"
            label, width, alpha = "" if index else f"Each of {len(curves)} groups", 0.8, 0.5
        is_smooth = len(curve) > 10
        ax.plot(
            curve.predicted, curve.estimate, linestyle if is_smooth else "o", color=colour,
            linewidth=width, alpha=alpha, markersize=4, label=label,
        )  # fmt: skip
        if not is_smooth and is_labelled:
            ax.vlines(curve.predicted, curve.lower, curve.upper, colour, linewidth=1)
        elif len(curves) <= 4:
            draw_band(ax, curve.predicted, curve.lower, curve.upper, colour)
    return draw_legend(ax, "upper left", ncols=2 if is_labelled and len(curves) > 8 else 1)
