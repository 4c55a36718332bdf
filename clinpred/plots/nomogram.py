"""The nomogram plot: the points axis, an axis per predictor, the total and the prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from textwrap import fill
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from clinpred.plots.style import BLUE, NEAR_BLACK, escape_label, prepare_axes

CHARACTER_WIDTH = 1.3
"""The width of a character, in hundredths of the axis width."""
LINE_HEIGHT = 0.15
"""The height of a line of text in inches, which is the unit of the vertical axis."""
TICK_LENGTH = 0.3
WRAP_WIDTH = 27


class _LabelPosition(NamedTuple):
    """The position of a tick label. ``tier`` counts text lines from the axis, negative below it."""

    x: float
    tier: int
    align: str = "center"


@dataclass
class _AxisRow:
    """An axis, with tick positions from 0 to 100."""

    name: str
    positions: Sequence[float]
    labels: Sequence[str]
    minor_positions: Sequence[float] = ()
    colour: str = NEAR_BLACK
    is_continuous: bool = True
    is_below: Sequence[bool] = ()

    @cached_property
    def label_positions(self) -> list[_LabelPosition]:
        """The label positions. Overlapping levels are staggered, one per text line."""
        placed: list[_LabelPosition] = []
        for position, label, is_below in zip_longest(self.positions, self.labels, self.is_below):
            half_width = CHARACTER_WIDTH * len(label) / 2
            x = min(max(position, half_width - 5), 105 - half_width)
            pairs = zip(placed, self.labels, strict=False)
            occupied_tiers = {
                other.tier
                for other, text in pairs
                if abs(other.x - x) < CHARACTER_WIDTH * len(text) / 2 + half_width + 0.8
            }
            side = -1 if is_below else 1
            tiers = (
                sign * index for index in range(1, len(self.labels) + 1) for sign in (side, -side)
            )
            placed.append(
                _LabelPosition(x, next(tier for tier in tiers if tier not in occupied_tiers))
            )
        if self.is_continuous or all(position.tier == 1 for position in placed):
            return placed
        # Stagger the labels, so that no leader line crosses another label.
        left_count = sum(position <= 60 for position in self.positions)
        return [
            _LabelPosition(position + 0.6, index - left_count, "left")
            if index < left_count
            else _LabelPosition(position - 0.6, index - left_count + 1, "right")
            for index, position in enumerate(self.positions)
        ]

    def count_lines(self, side: int) -> float:
        """Return the number of text lines above the axis (``side=1``) or below it (``side=-1``)."""
        tiers = max([side * position.tier for position in self.label_positions] + [0])
        return max(tiers + TICK_LENGTH, (_wrap_title(self.name).count("\n") + 1) / 2)


def plot_nomogram(
    table: pd.DataFrame,
    totals: pd.DataFrame,
    max_total: float,
    prediction_label: str,
    notes: Sequence[str],
    ax: Axes | None,
) -> Axes:
    """Draw the ticks in ``table`` and the round predictions in ``totals``."""
    rows = _build_rows(table, totals, max_total, prediction_label)
    heights, depth = [], 0.0
    for index, row in enumerate(rows):
        heights.append(depth - row.count_lines(1) - (index == len(rows) - 2))
        depth = heights[-1] - row.count_lines(-1) - 0.8
    note = "\n".join(fill(note, 96) for note in notes)
    ax = prepare_axes(ax, (8.0, (note.count("\n") + 2.5 - depth) * LINE_HEIGHT))
    ax.vlines(
        range(0, 101, 10),
        heights[-3] - rows[-3].count_lines(-1),
        heights[0],
        color="#e4e4e4",
        lw=0.5,
        zorder=0,
    )
    for row, height in zip(rows, heights, strict=True):
        _draw_axis(ax, row, height)
    ax.set(xlim=(-6, 106), ylim=(depth, 0), xticks=[])
    ax.set_yticks(
        heights,
        [escape_label(_wrap_title(row.name)) for row in rows],
        color=NEAR_BLACK,
        va="center",
    )
    for index in (0, -2, -1):
        ax.get_yticklabels()[index].set_fontweight("bold")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_xlabel(escape_label(note), fontsize=8, color="#555555", loc="left")
    return ax


def _build_rows(
    table: pd.DataFrame, totals: pd.DataFrame, max_total: float, prediction_label: str
) -> list[_AxisRow]:
    rows = [_build_linear_axis("Points", 100)]
    for _, ticks in table.groupby("axis_index"):
        name, is_continuous = ticks["axis"].iloc[0], ticks["is_continuous"].iloc[0]
        ticks = ticks.sort_values("points", kind="stable")
        positions, labels, is_below = (
            list(ticks[column]) for column in ("points", "label", "is_below")
        )
        rows.append(
            _AxisRow(name, positions, labels, is_continuous=is_continuous, is_below=is_below)
        )
    positions, labels = list(totals["total"] * 100 / max_total), list(totals["label"])
    name = (
        prediction_label
        if len(prediction_label) <= WRAP_WIDTH
        else ":\n".join(prediction_label.rsplit(": ", 1))
    )
    rows += [
        _build_linear_axis("Total points", max_total),
        _AxisRow(name, positions, labels, (), BLUE, is_below=list(totals["is_below"])),
    ]
    return rows


def _wrap_title(name: str) -> str:
    """Wrap an axis title, with any condition on a separate line."""
    return "\n".join(fill(line, WRAP_WIDTH) for line in name.replace(", if ", "\nif ").split("\n"))


def _build_linear_axis(name: str, max_total: float) -> _AxisRow:
    step = next(
        multiple * 10**exponent
        for exponent in range(9)
        for multiple in (10, 20, 50)
        if max_total / (multiple * 10**exponent) <= 15
    )
    values = np.arange(0, max_total + 1e-9, step)
    minor = np.arange(0, max_total + 1e-9, step / (10 if max_total / step <= 10 else 5))
    labels = [f"{value:g}" for value in values]
    return _AxisRow(name, list(values * 100 / max_total), labels, list(minor * 100 / max_total))


def _draw_axis(ax: Axes, row: _AxisRow, y: float) -> None:
    positions = [*row.positions, *row.minor_positions]
    lines = [[(min(positions, default=0), y), (max(positions, default=0), y)]]
    lines += [[(x, y), (x, y + TICK_LENGTH / 2)] for x in row.minor_positions]
    leaders = []
    for x, (label_x, tier, align), label in zip(
        row.positions, row.label_positions, row.labels, strict=True
    ):
        side = 1 if tier > 0 else -1
        label_y = y + tier - side * (0.45 - TICK_LENGTH)
        lines.append([(x, y), (x, y + side * TICK_LENGTH)])
        leaders.append([(x, y), (x, label_y + side * (-0.5 if align == "center" else 0.2))])
        ax.text(
            label_x, label_y, escape_label(label), ha=align, va="center", fontsize=8,
            color=row.colour, in_layout=False,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 0},
        )  # fmt: skip
    ax.add_collection(LineCollection(leaders, colors="#999999", linewidths=0.5, zorder=1))
    ax.add_collection(
        LineCollection(lines, colors=row.colour, linewidths=0.8, capstyle="projecting", zorder=4)
    )
