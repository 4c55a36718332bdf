"""CUSUM and VLAD charts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, StrMethodFormatter
from numpy.typing import ArrayLike

from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.plots.providers import draw_provider_legend, set_period_ticks, wrap_label
from clinpred.plots.style import (
    LIGHT_GREY,
    NEAR_BLACK,
    get_series_colour,
    prepare_axes,
)

type Charts = Sequence[tuple[str, pd.DataFrame]]
_BLOCK_COUNT = 1500


def plot_cusum(charts: Charts, highlighted: Sequence[str], ax: Axes | None) -> Axes:
    """Draw each chart and its threshold. Charts for improvement run downwards."""
    ax = prepare_axes(ax, (6.8, 4.2))
    signs = _list_signs(charts)
    values = [
        sign * cases["estimate"].to_numpy() for sign, (_, cases) in zip(signs, charts, strict=True)
    ]
    _draw_paths(ax, charts, values, highlighted)
    _draw_thresholds(ax, charts, highlighted, [len(cases) for _, cases in charts])
    return ax


def plot_calendar_cusum(
    charts: Charts, highlighted: Sequence[str], periods: Sequence[str], ax: Axes | None
) -> Axes:
    """Draw each chart's blocks, which run from ``start`` to ``end`` in ``periods``."""
    ax = prepare_axes(ax, (6.8, 4.2))
    unlabelled = set(highlighted) - {"All"}
    for sign, (name, blocks) in zip(_list_signs(charts), charts, strict=True):
        colour, text = _select_style(name, highlighted, unlabelled)
        x, y = (blocks["start"] + blocks["end"]) / 2, sign * blocks["estimate"]
        ax.plot(
            x, y, ".-", color=colour, lw=0.9, ms=3, zorder=2 + (name in highlighted), label=text
        )
        _draw_signals(ax, x[blocks["signals"] > 0], y[blocks["signals"] > 0], colour)
    if any(blocks["signals"].any() for _, blocks in charts):
        _draw_signals(ax, [], [], "white", "Signal")
    set_period_ticks(ax, periods)
    _draw_thresholds(ax, charts, highlighted, [len(periods) - 1] * len(charts))
    ax.set_ylabel(f"Rounded peak of {ax.get_ylabel()}")
    return ax


def _list_signs(charts: Charts) -> list[int]:
    return [1 if table["direction"].iloc[0] == "worse" else -1 for _, table in charts]


def _select_style(
    name: str, highlighted: Sequence[str], unlabelled: set[str]
) -> tuple[str, str | None]:
    """Return a chart's colour and legend entry, and remove ``name`` from ``unlabelled``."""
    text = wrap_label(name) if name in unlabelled else None
    unlabelled.discard(name)
    return get_series_colour(highlighted.index(name)) if name in highlighted else LIGHT_GREY, text


def _draw_signals(ax: Axes, x: ArrayLike, y: ArrayLike, colour: str, label: str = "") -> None:
    ax.scatter(x, y, 28, colour, edgecolors=NEAR_BLACK, linewidths=0.8, zorder=4, label=label)


def _draw_thresholds(
    ax: Axes, charts: Charts, highlighted: Sequence[str], ends: Sequence[int]
) -> None:
    """Draw the thresholds from 0 to ``ends``, the label of the vertical axis, and the legend."""
    signs = _list_signs(charts)
    limits = [sign * cases["upper"].iloc[0] for sign, (_, cases) in zip(signs, charts, strict=True)]
    is_shared = len(set(np.abs(limits))) == 1
    for limit in set(limits) if is_shared else ():
        ax.axhline(limit, color=NEAR_BLACK, linestyle="--", linewidth=0.8)
    for limit, end, (name, _) in zip(limits, ends, charts, strict=True):
        if not is_shared and (name in highlighted or not highlighted):
            colour = get_series_colour(highlighted.index(name)) if highlighted else LIGHT_GREY
            ax.plot([0, end], [limit, limit], "--", color=colour, linewidth=0.8)
    ax.plot([], [], "--", color=NEAR_BLACK, linewidth=0.8, label="Threshold")
    directions = {1: "up: worse", -1: "down: better"}
    ax.set_ylabel(f"CUSUM ({'; '.join(directions[sign] for sign in directions if sign in signs)})")
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{abs(value):g}"))
    draw_provider_legend(ax)


def plot_vlad(charts: Charts, highlighted: Sequence[str], ax: Axes | None) -> Axes:
    """Draw the cumulative sum of expected minus observed events."""
    ax = prepare_axes(ax, (6.8, 4.2))
    _draw_paths(ax, charts, [cases["vlad"].to_numpy() for _, cases in charts], highlighted)
    ax.set_ylabel("Expected minus observed events")
    draw_provider_legend(ax)
    return ax


def _draw_paths(
    ax: Axes, charts: Charts, values: Sequence[FloatArray], highlighted: Sequence[str]
) -> None:
    unlabelled, has_signals = set(highlighted) - {"All"}, False
    for (name, cases), y in zip(charts, values, strict=True):
        # Tied cases share one value, which is drawn at the last of them.
        ends = np.flatnonzero(~cases["order"].duplicated(keep="last"))
        is_highlighted, indices = name in highlighted, ends[_downsample_line(y[ends])]
        colour, text = _select_style(name, highlighted, unlabelled)
        points = np.append(0, indices + 1), np.append(0, y[indices])
        ax.plot(*points, color=colour, linewidth=0.9, zorder=2 + is_highlighted, label=text)
        if len(signals := np.flatnonzero(cases["signal"])):
            _draw_signals(ax, signals + 1, y[signals], colour)
            has_signals = True
    if has_signals:
        _draw_signals(ax, [], [], "white", "Signal")
    ax.axhline(0, color=NEAR_BLACK, linewidth=0.6)
    ax.set_xlabel("Case number")
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    ax.set_xlim(left=0)


def _downsample_line(y: FloatArray) -> IntArray:
    """Return the indices that preserve a long line's shape: each block's minimum and maximum."""
    width = len(y) // _BLOCK_COUNT
    if width < 3:
        return np.arange(len(y))
    blocks = np.pad(y, (0, -len(y) % width), "edge").reshape(-1, width)
    starts = np.arange(0, len(y), width)
    return np.unique([*(starts + blocks.argmin(1)), *(starts + blocks.argmax(1)), 0, len(y) - 1])
