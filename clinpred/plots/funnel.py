"""The funnel plot, with its outliers labelled."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from matplotlib.transforms import Bbox

from clinpred.numerics.arrays import FloatArray
from clinpred.plots.providers import (
    FLAG_STYLES,
    annotate_if_empty,
    draw_provider_legend,
    find_scaling_maximum,
    mark_off_scale,
    shorten_label,
)
from clinpred.plots.style import GREY, NEAR_BLACK, escape_label, prepare_axes

type Curves = Mapping[str, tuple[FloatArray, FloatArray, FloatArray]]
"""Maps each legend label to the expected counts, and the lower and upper limits there."""

_HIGHLIGHT_COLOUR = "#6a2c91"
_LABEL_OFFSETS = np.array(
    [
        (radius * np.cos(angle), radius * np.sin(angle))
        for radius in (6, 12, 20, 30, 44, 62, 85)
        for angle in np.radians([45, 135, 0, 180, 90, -45, -135, -90])
    ]
)


def plot_funnel(
    table: pd.DataFrame,
    curves: Curves,
    centre: float,
    axis_labels: tuple[str, str],
    key: Sequence[str],
    ax: Axes | None,
) -> Axes:
    """Draw each ``estimate`` against ``expected``, about the line ``centre``.

    A row is marked by its ``flag``, ringed if ``is_highlighted``, and labelled with any ``label``.
    The lines of ``key`` explain the labels, below the plot.
    """
    ax = prepare_axes(ax, (6.8, 4.8 + 0.13 * len(key)))
    ax.set(xlabel=escape_label(axis_labels[0]), ylabel=escape_label(axis_labels[1]))
    if annotate_if_empty(ax, table):
        return ax
    ax.axhline(centre, color=GREY, linewidth=0.8)
    _draw_curves(ax, curves)
    top = _set_axis_limits(ax, table, centre)
    off_scale = table["expected"][table["estimate"] > top].to_numpy()
    table = table.assign(estimate=table["estimate"].clip(upper=top))
    _draw_points(ax, table)
    mark_off_scale(ax, off_scale, top)
    draw_provider_legend(ax)
    if key:
        ax.annotate(
            "\n".join(shorten_label(line, 110) for line in key), (0, 0), (0, -8),
            xycoords=("axes fraction", ax.xaxis.label), textcoords="offset points", va="top",
            fontsize=7.5, color=NEAR_BLACK,
        )  # fmt: skip
    _label_points(ax, table)
    return ax


def _draw_curves(ax: Axes, curves: Curves) -> None:
    styles = cycle([(NEAR_BLACK, "-"), (GREY, "--"), (GREY, ":"), (GREY, "-.")])
    for (name, (x, lower, upper)), (colour, linestyle) in zip(curves.items(), styles, strict=False):
        for limit, text in ((upper, name), (lower, None)):
            ax.plot(
                x, np.where(np.isfinite(limit), limit, np.nan), color=colour, linestyle=linestyle,
                linewidth=0.8, marker="_" if len(x) < 12 else None, label=text,
                zorder=2 if len(x) < 12 else 3.5,
            )  # fmt: skip


def _draw_points(ax: Axes, table: pd.DataFrame) -> None:
    size = 22 if len(table) < 300 else 7
    for flag, (colour, marker, face_colour) in FLAG_STYLES.items():
        if len(subset := table[table["flag"] == flag]):
            ax.scatter(
                subset["expected"], subset["estimate"], size, face_colour, marker=marker,
                edgecolors=colour, lw=0.7, zorder=3, label=flag.capitalize(),
            )  # fmt: skip
    if len(subset := table[table["is_highlighted"]]):
        ax.scatter(
            subset["expected"], subset["estimate"], 4 * size, "none", edgecolors=_HIGHLIGHT_COLOUR,
            lw=1.4 if len(subset) < 10 else 0.8, zorder=4, label="Own provider",
        )  # fmt: skip


def _set_axis_limits(ax: Axes, table: pd.DataFrame, centre: float) -> float:
    """Set both axes, and return the highest ratio that is drawn at its own value."""
    if table["expected"].max() > 30 * table["expected"].min():
        ax.set_xscale("log")
        ax.set_xlabel(f"{ax.get_xlabel()} (log scale)")
        is_wide = table["expected"].max() > 3000 * table["expected"].min()
        ax.xaxis.set_major_locator(LogLocator(subs=(1,) if is_wide else (1, 2, 5)))
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    limits = table["limit_upper"][np.isfinite(table["limit_upper"])]
    max_estimate = min(table["estimate"].max(), 1.5 * max(find_scaling_maximum(table), centre))
    top = max(max_estimate, limits.quantile(0.6) if len(limits) else 0, centre * 1.02)
    if len(limits) and limits.max() - centre < 3 * (top - centre):
        top = max(top, limits.max())
    bottom = min(table["estimate"].min(), table["limit_lower"].min())
    margin = 0.1 * (top - bottom)
    ax.set_ylim(max(bottom - margin, -0.3 * margin), top + margin)
    return top


def _label_points(ax: Axes, table: pd.DataFrame) -> None:
    """Put each label at the nearest offset that covers no point or label, if there is one."""
    if (labelled := table[table["label"] != ""]).empty:
        return
    ax.figure.figure.draw_without_rendering()
    points = ax.transData.transform(table[["expected", "estimate"]].to_numpy(float))
    pixels_per_point, occupied_boxes = ax.figure.dpi / 72, list[Bbox]()
    for label, x, y in labelled[["label", "expected", "estimate"]].itertuples(index=False):
        sample_text = ax.text(x, y, escape_label(label), fontsize=8)
        size = np.array(sample_text.get_window_extent().size) / pixels_per_point
        sample_text.remove()
        origin = ax.transData.transform((x, y))
        for index, offset in enumerate(_LABEL_OFFSETS + np.sign(_LABEL_OFFSETS.round()) * size / 2):
            box = Bbox(origin + pixels_per_point * np.add(offset, [-size / 2, size / 2]))
            is_inside = ax.bbox.count_contains(box.get_points()) == 2
            covers_point = box.padded(3 * pixels_per_point).count_contains(points)
            if is_inside and not covers_point and not box.count_overlaps(occupied_boxes):
                occupied_boxes.append(box.padded(2 * pixels_per_point))
                _draw_label(ax, label, (x, y), offset, has_leader=index >= 8)
                break


def _draw_label(
    ax: Axes, label: str, point: tuple[float, float], offset: FloatArray, has_leader: bool
) -> None:
    leader = {"arrowstyle": "-", "color": NEAR_BLACK, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
    ax.annotate(
        escape_label(label), point, tuple(offset), textcoords="offset points", ha="center",
        va="center", fontsize=8, color=NEAR_BLACK, in_layout=False, zorder=6,
        arrowprops=leader if has_leader else None,
        bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.9, "pad": 0.5},
    )  # fmt: skip
