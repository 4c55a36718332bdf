"""Division of a predictor's points function into monotonic axes, and selection of their ticks.

Positions and widths are in hundredths of the axis width.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from clinpred.numerics.arrays import BoolArray, FloatArray
from clinpred.reporting.display_labels import format_number

CHARACTER_WIDTH = 1.35
LABEL_SPACING = 1.1
LINE_WIDTH = 0.1
MAX_INTERPOLATION_ERROR = 0.5
"""The error of linear interpolation between two ticks above which another tick is added."""
_END_FRACTIONS = np.geomspace(1e-5, 0.05, 60)

type ArrayFunction = Callable[[FloatArray], FloatArray]


class Tick(NamedTuple):
    """A tick. If ``label`` names an interval, ``value`` lies in that interval."""

    value: Any
    label: str
    points: float
    is_below: bool = False


class Axis(NamedTuple):
    """The ticks of one axis. ``domain`` describes the values that it covers."""

    domain: str
    is_continuous: bool
    ticks: list[Tick]


@dataclass(frozen=True, eq=False)
class Segment:
    """Increasing values ``x`` and the continuous function ``y`` at them, both of shape (values,).

    An end is open if ``y`` jumps there and the end value belongs to the adjacent segment.
    """

    x: FloatArray
    y: FloatArray
    is_left_open: bool = False
    is_right_open: bool = False

    @cached_property
    def is_constant(self) -> bool:
        """Whether ``y``, in points, varies by less than the width of a line."""
        return bool(np.ptp(self.y) < LINE_WIDTH)

    def format_bounds(self) -> tuple[str, str]:
        """Return the first and last value of ``x``, with an inequality sign at an open end."""
        low, high = (format_number(float(f"{bound:.8g}")) for bound in self.x[[0, -1]])
        return f">{low}" if self.is_left_open else low, f"<{high}" if self.is_right_open else high

    def format_interval(self) -> str:
        """Return ``low to high``, or the single value."""
        return " to ".join(dict.fromkeys(self.format_bounds()))

    def split_monotonic(self) -> Iterator[Segment]:
        """Yield the maximal parts on which ``y`` increases, decreases or is constant."""
        slopes = np.diff(self.y) / np.diff(self.x) * np.ptp(self.x)
        signs = np.sign(np.where(np.abs(slopes) < 1e-6, 0, slopes))
        # The slope over a very short step is rounding noise, so it takes its neighbour's sign.
        for index in np.flatnonzero(np.diff(self.x) < 1e-7 * np.ptp(self.x)):
            signs[index] = signs[index - 1 if index else min(1, len(signs) - 1)]
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(signs)) + 1), len(signs)]):
            indices = slice(start, stop + 1)
            is_open = self.is_left_open and start == 0, self.is_right_open and stop == len(signs)
            yield Segment(self.x[indices], self.y[indices], *is_open)


def build_grid(low: float, high: float, is_integer: bool, extra: list[float]) -> FloatArray:
    """Return every integer of a short range, or else a grid that is denser near both ends."""
    if is_integer and high - low <= 5000:
        return np.arange(low, high + 1)
    decimals = -math.floor(math.log10((high - low) / 200))
    step, distances = 10.0**-decimals, _END_FRACTIONS * (high - low)
    uniform = np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step
    ends = np.append(low + distances, high - distances)
    scale = 10.0 ** (2 - np.floor(np.log10(np.abs(ends) + (ends == 0))))  # 3 significant digits
    grid = np.r_[low, high, extra, np.rint(ends * scale) / scale, uniform.round(decimals)]
    grid = np.unique(np.round(grid) if is_integer else grid)
    return grid[(grid >= low) & (grid <= high)]


def split_at_jumps(
    x: FloatArray, function: ArrayFunction, evaluate_steps: ArrayFunction, is_exhaustive: bool
) -> list[Segment]:
    """Evaluate ``function`` on the parts of ``x`` on which ``evaluate_steps`` is constant.

    ``evaluate_steps`` gives the formula's step functions, with shape (functions, values). Unless
    ``x`` holds every possible value, each jump is located by bisection and added to it.
    """

    def find_jumps(values: FloatArray) -> BoolArray:
        return np.diff(evaluate_steps(values)).any(0)

    neighbours = np.empty(0)
    if not is_exhaustive and (has_jump := find_jumps(x)).any():
        jumps = _bisect_jumps(x[:-1][has_jump], x[1:][has_jump], evaluate_steps)
        epsilon = 1e-10 * np.maximum(np.abs(jumps), np.ptp(x) / 1000)
        neighbours = np.r_[jumps - epsilon, jumps + epsilon]
        x = np.unique(np.clip(np.r_[x, jumps, neighbours], x[0], x[-1]))
    return [
        Segment(values, function(values), values[0] in neighbours, values[-1] in neighbours)
        for values in np.split(x, np.flatnonzero(find_jumps(x)) + 1)
    ]


def _bisect_jumps(low: FloatArray, high: FloatArray, evaluate_steps: ArrayFunction) -> FloatArray:
    initial_steps, width = evaluate_steps(low), high - low
    for _ in range(55):
        middle = (low + high) / 2
        is_before = (evaluate_steps(middle) == initial_steps).all(0)
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    jumps = np.where(np.abs(high) < 1e-12 * width, 0, high)
    return np.array(list(map(format_number, jumps)), float)


def build_axes(
    segments: Sequence[Segment], compute_points: ArrayFunction, is_integer: bool
) -> Iterator[Axis]:
    """Yield an axis for each monotonic segment.

    A constant segment becomes the end tick of an adjacent axis. Those that remain share one axis.
    """
    constants = [segment for segment in segments if segment.is_constant]
    for segment in (segment for segment in segments if not segment.is_constant):
        x, y = segment.x, segment.y
        before = next((other for other in constants if other.x[-1] == x[0]), None)
        after = next((other for other in constants if other.x[0] == x[-1]), None)
        constants = [other for other in constants if other not in (before, after)]
        first, last = (
            Tick(float(x[index]), other.format_interval() if other else bound, float(y[index]))
            for index, other, bound in zip(
                (0, -1), (before, after), segment.format_bounds(), strict=True
            )
        )
        locator = TickLocator(
            x[0], x[-1], partial(np.interp, xp=x, fp=y), [first, last], is_integer
        )
        # Ticks are selected by interpolation, and then given their exact points.
        ticks = [tick for tick in locator.select_ticks() if x[0] < tick.value < x[-1]]
        points = compute_points(np.array([tick.value for tick in ticks])).tolist()
        ticks = [tick._replace(points=exact) for tick, exact in zip(ticks, points, strict=True)]
        domain = (
            f"{(before or segment).format_bounds()[0]} to {(after or segment).format_bounds()[1]}"
        )
        yield Axis(domain, True, [first, *ticks, last])
    if constants:
        ticks = [
            Tick(
                float(segment.x[len(segment.x) // 2]),
                segment.format_interval(),
                float(segment.y[0]),
            )
            for segment in constants
        ]
        yield Axis("; ".join(tick.label for tick in ticks), False, ticks)


@dataclass
class TickLocator:
    """Selects round values from ``low`` to ``high`` whose labels fit beside existing ``ticks``."""

    low: float
    high: float
    get_position: Callable[..., Any]
    ticks: list[Tick]
    is_integer: bool = False
    suffix: str = ""

    def select_ticks(self, preferred: Sequence[float] = ()) -> list[Tick]:
        """Add ``preferred`` values, then ever finer multiples, then more where the scale bends."""
        values = np.array([value for value in preferred if self.low <= value <= self.high], float)
        for pair in zip(values.tolist(), self.get_position(values).tolist(), strict=True):
            self._add_on_either_side(*pair)
        is_sparse = len(self.ticks) < 10
        steps, values = self._list_multiples()
        before, after = np.clip([values - steps, values + steps], self.low, self.high)
        spacings = (
            np.abs(self.get_position(after) - self.get_position(before)) * steps / (after - before)
        )
        positions = self.get_position(values)
        candidates = np.c_[values, positions, spacings][spacings > CHARACTER_WIDTH + LABEL_SPACING]
        for candidate in candidates.tolist():
            self._add_tick(*candidate)
        while is_sparse and len(self.ticks) > 1 and self._refine_ticks(values, positions):
            pass
        return sorted(self.ticks)

    def _list_multiples(self) -> tuple[FloatArray, FloatArray]:
        """Return the step and the value of each multiple in the range, roundest step first."""
        exponent = math.ceil(math.log10(self.high - self.low))
        steps = np.outer(10.0 ** (exponent - np.arange(4)), [1, 0.2, 0.5]).ravel()
        steps = steps[(steps >= 1) | (not self.is_integer)]
        multiples = [
            np.arange(np.ceil(self.low / step - 1e-9), self.high / step + 1e-9) * step
            for step in steps
        ]
        values = np.clip(np.concatenate(multiples), self.low, self.high)
        return np.repeat(steps, list(map(len, multiples))), values

    def _add_tick(
        self, value: float, position: float, spacing: float = np.inf, is_below: bool = False
    ) -> bool:
        """Add a tick and return True if its label fits in ``spacing`` and overlaps no other."""
        number = format_number(value)
        label = number + self.suffix
        if spacing < CHARACTER_WIDTH * len(label) + LABEL_SPACING:
            return False
        for tick in self.ticks:
            width = (
                CHARACTER_WIDTH * len(label + tick.label) / 2 if tick.is_below == is_below else 0
            )
            if abs(position - tick.points) <= LABEL_SPACING + width:
                return False
        self.ticks.append(Tick(float(number), label, position, is_below))
        return True

    def _add_on_either_side(self, value: float, position: float) -> bool:
        return self._add_tick(value, position) or self._add_tick(value, position, is_below=True)

    def _refine_ticks(self, values: FloatArray, positions: FloatArray) -> bool:
        """Add a round value near each interval's largest error. Return whether any was added."""
        x, y = np.array(sorted((tick.value, tick.points) for tick in self.ticks)).T
        errors = np.abs(positions - np.interp(values, x, y)) * (values > x[0]) * (values < x[-1])
        intervals = np.searchsorted(x, values)
        for interval in np.unique(intervals[errors > MAX_INTERPOLATION_ERROR]):
            indices = np.flatnonzero(intervals == interval)
            for index in indices[errors[indices] > 0.6 * errors[indices].max()][:10]:
                if self._add_on_either_side(float(values[index]), float(positions[index])):
                    break
        return len(self.ticks) > len(x)
