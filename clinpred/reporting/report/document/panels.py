"""Small charts in a grid, drawn as SVG paths.

A page may hold hundreds, which matplotlib would take a minute to draw. Their titles are HTML, so a
long name wraps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from clinpred.numerics.arrays import Array

type ShapeStyle = Literal["grid", "band", "reference", "threshold", "line", "dot", "high", "low"]

_LEFT, _RIGHT, _TOP, _BOTTOM = 30, 256, 8, 108
"""The edges of the plotting area, within the template's view box of 260 by 128."""
_CHARACTER_WIDTH = 6.4
_MAX_TICK_LENGTH = 16
_DOT = "m-2.2 0a2.2 2.2 0 1 0 4.4 0a2.2 2.2 0 1 0-4.4 0"
_MARKERS = {"dot": _DOT, "high": "m0-5l4.8 8.4h-9.6z", "low": "m0 5l4.8-8.4h-9.6z"}


@dataclass
class Panel:
    """A chart over equally spaced ``periods``. Period ``i`` spans x from ``i`` to ``i + 1``.

    Values outside ``y_range`` are drawn at its edge.
    """

    title: str
    detail: str
    periods: Sequence[str]
    y_range: tuple[float, float]
    is_highlighted: bool = False
    shapes: list[tuple[ShapeStyle, str]] = field(default_factory=list)
    labels: list[tuple[float, float, str, str]] = field(default_factory=list)

    def draw_axes(self, y_ticks: Sequence[float]) -> None:
        """Draw a grid line at each of ``y_ticks``, and label as many periods as fit."""
        for tick in y_ticks:
            self.draw_rule("grid", tick)
            self.labels.append(
                (_LEFT - 4, float(self._scale_y(tick)) + 3.5, "end", f"{abs(tick):g}")
            )
        names = [
            name if len(name) <= _MAX_TICK_LENGTH else f"{name[: _MAX_TICK_LENGTH - 1]}…"
            for name in self.periods
        ]
        width = _CHARACTER_WIDTH * max(map(len, names))
        stride = int(np.ceil(1.5 * width * len(names) / (_RIGHT - _LEFT)))
        for index in range(len(names) - 1, -1, -stride):
            centre = self._scale_x(index + 0.5)
            x = float(np.clip(centre, width / 2, _RIGHT + 4 - width / 2))
            self.shapes.append(("reference", f"M{centre} {_BOTTOM}v4"))
            self.labels.append((round(x, 1), _BOTTOM + 16, "middle", names[index]))

    def draw_rule(self, style: ShapeStyle, y: float) -> None:
        """Draw a horizontal line at ``y``."""
        self.draw_line(style, np.array([0, len(self.periods)]), np.array([y, y]))

    def draw_line(self, style: ShapeStyle, x: Array, y: Array) -> None:
        """Draw a line, which is broken where ``y`` is NaN."""
        is_drawn = ~np.isnan(y)
        commands = np.where(np.append(False, is_drawn[:-1]), "L", "M")[is_drawn]
        points = self._format_points(x[is_drawn], y[is_drawn])
        self.shapes.append((style, "".join(map("".join, zip(commands, points, strict=True)))))

    def draw_band(self, lower: Array, upper: Array) -> None:
        """Shade each period from ``lower`` to ``upper``, unless either is NaN."""
        x = np.flatnonzero(~np.isnan(lower + upper))
        corners = zip(
            self._format_points(x, lower[x]), self._scale_x(x + 1), self._scale_y(upper[x]),
            self._scale_x(x), strict=True,
        )  # fmt: skip
        self.shapes.append(("band", "".join("M{}H{}V{}H{}z".format(*box) for box in corners)))

    def draw_markers(self, style: Literal["dot", "high", "low"], x: Array, y: Array) -> None:
        """Draw a marker at each point."""
        path = "".join(f"M{point}{_MARKERS[style]}" for point in self._format_points(x, y))
        self.shapes.append((style, path))

    def _format_points(self, x: Array, y: Array) -> list[str]:
        return list(map("{} {}".format, self._scale_x(x), self._scale_y(y), strict=True))

    def _scale_x(self, x: Array | float) -> Array:
        return np.round(np.interp(x, (0, len(self.periods)), (_LEFT, _RIGHT)), 1)

    def _scale_y(self, y: Array | float) -> Array:
        return np.round(np.interp(y, self.y_range, (_BOTTOM, _TOP)), 1)


class Panels(NamedTuple):
    """One numbered figure of small charts."""

    content: Sequence[Panel]
    caption: str
    kind: str = "panels"


def choose_ticks(low: float, high: float, max_count: int = 5) -> list[float]:
    """Return at most ``max_count`` round values from ``low`` to ``high``."""
    steps = 10 ** np.floor(np.log10((high - low) / max_count)) * np.array([1, 2, 5, 10, 20])
    step = steps[np.floor(high / steps) - np.ceil(low / steps) < max_count][0]
    multiples = np.arange(np.ceil(low / step), np.floor(high / step) + 1)
    return [float(f"{value:.6g}") for value in multiples * step]
