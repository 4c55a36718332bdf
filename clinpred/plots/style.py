"""The style that every plot shares. Nothing here changes matplotlib's global settings."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
lazy import matplotlib.pyplot as plt

COLOURS = ["#0173b2", "#d55e00", "#029e73", "#cc78bc", "#de8f05", "#56b4e9", "#ca9161", "#fbafe4"]
"""From seaborn's colorblind palette. seaborn itself is slow to import."""
BLUE, ORANGE = COLOURS[:2]
LIGHT_GREY, GREY, NEAR_BLACK = "#cfcfcf", "#8a8a8a", "#222222"
BAND_ALPHA = 0.18
"""The opacity of a confidence band."""
REFERENCE_STYLE: dict[str, Any] = {"color": GREY, "linewidth": 1, "linestyle": "--"}
"""The style of a diagonal, a threshold or another reference line."""


def prepare_axes(ax: Axes | None, size: tuple[float, float] = (6.0, 4.4)) -> Axes:
    """Return ``ax``, or the Axes of a new figure of ``size`` inches, in the shared style."""
    if ax is None:
        _, ax = plt.subplots(figsize=size, dpi=150, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_visible(True)
    ax.tick_params(labelsize=9, length=3)
    return ax


def get_series_colour(index: int) -> str:
    """Return the colour of the series at ``index``. Colours repeat after 8 series."""
    return COLOURS[index % len(COLOURS)]


def escape_label(text: object) -> str:
    """Return ``text`` such that matplotlib neither parses it as math nor hides it from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def truncate_label(name: object) -> str:
    """Return ``name`` escaped, and truncated to 32 characters."""
    text = str(name)
    return escape_label(text if len(text) <= 32 else f"{text[:31]}…")


def format_percent_axes(*axes: Axis) -> None:
    """Format the ticks of ``axes``, which are proportions, as percentages."""
    for axis in axes:
        axis.set_major_formatter(lambda value, _: f"{round(100 * value, 8) + 0.0:g}%")


def draw_band(
    ax: Axes, x: Any, lower: Any, upper: Any, colour: str = BLUE, step: Any = None
) -> None:
    """Draw the confidence band of a curve."""
    ax.fill_between(x, lower, upper, step=step, color=colour, alpha=BAND_ALPHA, linewidth=0)


def draw_legend(ax: Axes, location: Any = "best", fontsize: float = 9, **options: Any) -> Axes:
    """Draw a frameless legend, and return ``ax``."""
    ax.legend(loc=location, frameon=False, fontsize=fontsize, **options)
    return ax


def draw_legend_above(ax: Axes) -> None:
    """Draw a legend above the plot, where it covers no data."""
    if labels := ax.get_legend_handles_labels()[1]:
        column_count = min(len(labels), 6 if max(map(len, labels)) < 14 else 3)
        draw_legend(
            ax, "lower left", 8, bbox_to_anchor=(0, 1), ncols=column_count, alignment="left",
            borderaxespad=0.2, columnspacing=1.1, handletextpad=0.4, handlelength=1.6,
        )  # fmt: skip
