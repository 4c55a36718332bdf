"""The baseline hazard that a model file holds: exact at selected horizons, interpolated between.

Two consecutive steps of Breslow's estimate differ by one patient's risk score, which determines
that patient's predictors. Stored horizons are therefore separated by ``MIN_EVENT_COUNT`` events.
"""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from itertools import pairwise

import numpy as np

from clinpred.errors import ClinpredError
from clinpred.families.baseline import Baseline
from clinpred.messages import Option
from clinpred.numerics.arrays import Array
from clinpred.numerics.tolerance import TIME_TOLERANCE, is_above, is_below, is_close

MIN_EVENT_COUNT = 10
MIN_TIE_COUNT = 5
"""The minimum number of tied events for their time to be stored, since it identifies no patient."""
_MULTIPLES = np.array([5, 1, 10, 2, 3, 4, 6, 7, 8, 9, 15, 20, 25, 30])


@dataclass(frozen=True, eq=False)
class InterpolatedBaseline(Baseline):
    """A baseline for horizons from ``min_horizon`` to ``last_time``; constant after ``times``."""

    min_horizon: float = 0.0

    def find_stored_index(self, horizon: float) -> int | None:
        """Return the index of ``horizon`` in ``times``, or None if it is interpolated."""
        indices = np.flatnonzero(is_close(self.times, horizon, TIME_TOLERANCE))
        return int(indices[0]) if len(indices) else None

    def evaluate_at(self, horizon: float) -> tuple[float, float | None, Array]:
        """Return the log cumulative hazard, its variance and the means at ``horizon``.

        The hazard, its variance and its gradient are sums over events, so each is interpolated
        linearly in time, starting from 0 just before ``min_horizon``.
        """
        assert self.variance is not None
        self._check_range(horizon)
        index = self.find_stored_index(min(horizon, self.times[-1]))
        if index is not None:
            return float(self.log_hazard[index]), float(self.variance[index]), self.means[index]
        upper = int(np.searchsorted(self.times, horizon))
        pair = [max(upper - 1, 0), upper]
        start = self.times[upper - 1] if upper else 0.9 * self.min_horizon
        fraction = (horizon - start) / (self.times[upper] - start)
        hazards = np.exp(self.log_hazard[pair] - self.log_hazard[upper]) * [upper > 0, 1]
        weights = hazards * [1 - fraction, fraction]
        total = weights.sum()
        variance = float((weights * hazards) @ self.variance[pair] / total / total)
        means = weights @ self.means[pair] / total
        return float(self.log_hazard[upper] + np.log(total)), variance, means

    def _check_range(self, horizon: float) -> None:
        assert self.last_time is not None
        lower, upper = self.min_horizon, self.last_time
        if is_below(horizon, lower, TIME_TOLERANCE) or is_above(horizon, upper, TIME_TOLERANCE):
            raise ClinpredError(
                t"{Option('horizon', horizon)} is outside the saved baseline, which runs from "
                t"{lower:g} to {upper:g}. Choose a horizon in that range, in the units of the "
                t"time column, or save the original model with that horizon in "
                t"{Option('horizons')}."
            )


class _EventCounter:
    """Counts the events between two steps of a baseline. Step 0 precedes the first event."""

    def __init__(self, baseline: Baseline) -> None:
        assert baseline.variance is not None
        self.hazard = np.r_[0, np.exp(baseline.log_hazard - baseline.log_hazard[-1])]
        self.variance = np.r_[0, baseline.variance] * self.hazard**2

    def has_enough_events(self, start: int, stop: int, minimum: int = MIN_EVENT_COUNT) -> bool:
        """Test Kish's effective number of hazard increments, rounded, against ``minimum``.

        It never exceeds the number of events, and is much lower where a few increments dominate,
        as when few patients remain at risk. It needs no data, so it applies to a loaded model.
        """
        hazard = self.hazard[stop] - self.hazard[start]
        variance = self.variance[stop] - self.variance[start]
        return bool(0 < (minimum - 0.5) * variance <= hazard**2)


def check_separation(baseline: Baseline, horizons: Sequence[float]) -> None:
    """Raise an error unless the baseline's values at ``horizons`` can be published together."""
    if baseline.last_time is None or isinstance(baseline, InterpolatedBaseline):
        return
    counter, times = _EventCounter(baseline), sorted(horizons)
    steps = [(0, 0), *zip(times, baseline.count_steps(times).tolist(), strict=True)]
    for (start_time, start), (stop_time, stop) in pairwise(steps):
        if start != stop and not counter.has_enough_events(start, stop):
            raise ClinpredError(
                t"The baseline hazard from time {start_time:g} to horizon {stop_time:g} rests on "
                t"fewer than {MIN_EVENT_COUNT} effective events, so patients could be recovered "
                t"from it. Choose horizons further apart, or pass "
                t"{Option('allow_disclosure', True)} for a file that is protected like the "
                t"patient data."
            )


def coarsen_baseline(baseline: Baseline, horizons: Sequence[float] = ()) -> Baseline | None:
    """Return the baseline at ``horizons`` and at round times, or None if events are too few.

    A published or interpolated baseline is returned unchanged.
    """
    if baseline.last_time is None or isinstance(baseline, InterpolatedBaseline):
        return baseline
    check_separation(baseline, horizons)
    end = _round_significant(baseline.last_time, 2, ROUND_CEILING)
    times = np.array(_select_times(baseline, horizons, end))
    if not len(times):
        return None
    start = min(_round_significant(baseline.times[0], 1, ROUND_FLOOR), times[0])
    knots = [(0.9 * start, 0), *zip(times, baseline.count_steps(times).tolist(), strict=True)]
    counter = _EventCounter(baseline)
    knots = [
        knot for pair in pairwise(knots) for knot in _refine_interval(baseline, counter, *pair)
    ]
    times = np.array([time for time, step in knots if step])
    # Interpolation from 0 is inaccurate if the first interval has no events, or has tied events.
    # Horizons before the first stored time are then rejected.
    if not knots[0][1] or any(
        counter.has_enough_events(step, step + 1, MIN_TIE_COUNT) for step in range(knots[0][1])
    ):
        start = times[0]
    values = [baseline.evaluate_at(baseline.times[step - 1]) for _, step in knots if step]
    log_hazard, variance, means = map(np.array, zip(*values, strict=True))
    # Constant extrapolation ends before the exact estimate exceeds it by one standard error.
    exceedance_times = baseline.times[baseline.log_hazard > log_hazard[-1] + np.sqrt(variance[-1])]
    if len(exceedance_times):
        end = _round_significant(exceedance_times[0] * (1 - 1e-6), 2, ROUND_FLOOR)
    return InterpolatedBaseline(
        times, log_hazard, variance, np.arange(len(times)), means, max(end, times[-1]), start
    )


def list_round_horizons(end: float) -> list[float]:
    """Return conventional horizons up to ``end``, in order of priority.

    The unit of time is unknown, so ``end`` determines whether days or months are plausible.
    """
    candidates: list[float] = []
    if end >= 365:
        years = np.c_[np.floor(365.25 * _MULTIPLES), 365.25 * _MULTIPLES, 365 * _MULTIPLES]
        candidates += [*years.ravel(), 30, 90, 180]
    elif end >= 28:
        candidates += [*(12 * _MULTIPLES[:5]), 30, 90, 180, 28, 5, 10, *(12 * _MULTIPLES[5:])]
    exponent = int(np.floor(np.log10(end or 1)))
    candidates += [float(f"{k}e{e}") for e in (exponent, exponent - 1) for k in _MULTIPLES[:10]]
    return [time for time in dict.fromkeys(map(float, candidates)) if time <= end]


def _select_times(baseline: Baseline, horizons: Sequence[float], end: float) -> list[float]:
    """Add candidates in order of priority, each if enough events separate it from the others."""
    counter, preferred = _EventCounter(baseline), list_round_horizons(end)
    exponent = int(np.floor(np.log10(end or 1)))
    grid = [float(f"{k}e{exponent - e}") for e in (4, 3, 2, 1) for k in range(10, 100)]
    candidates = [*preferred, end, *(time for time in grid if time < end)]
    times, steps = list(horizons), sorted({0, *baseline.count_steps(horizons).tolist()})
    for rank, step in enumerate(baseline.count_steps(candidates).tolist()):
        index = bisect.bisect(steps, step)
        if step == steps[index - 1]:
            # A repeated value discloses an interval without events, so only round horizons repeat.
            if step and rank < len(preferred):
                times.append(candidates[rank])
        elif all(
            counter.has_enough_events(*pair)
            for pair in pairwise([steps[index - 1], step, *steps[index : index + 1]])
        ):
            steps.insert(index, step)
            times.append(candidates[rank])
    return sorted({*times, *_list_tied_times(baseline, steps)})


def _list_tied_times(baseline: Baseline, steps: list[int]) -> list[float]:
    """Return times at and just before each step that has enough tied events by itself.

    They keep a baseline on discrete times, such as yearly visits, constant between those times.
    """
    indices = [start for start, stop in pairwise(steps) if stop == start + 1]
    times = [baseline.times[index] for index in indices if baseline.times[index] > 0]
    return times + [baseline.times[index] * (1 - 1e-6) for index in indices if index]


def _refine_interval(
    baseline: Baseline, counter: _EventCounter, left: tuple[float, int], right: tuple[float, int]
) -> list[tuple[float, int]]:
    """Return the knots ``(time, step)`` after ``left``, up to ``right``, that bound the error.

    An interval is split while the interpolation error exceeds both one standard error
    and the hazard of ``MIN_EVENT_COUNT`` events. A knot that would isolate too few events
    repeats the value of its nearer neighbour, provided that this halves the error.
    """
    (start_time, start), (stop_time, stop) = left, right
    if start == stop or stop_time - start_time < 2e-6 * stop_time:
        return [right]
    hazard, variance = counter.hazard, counter.variance
    interpolated = np.interp(
        baseline.times[start:stop], [start_time, stop_time], hazard[[start, stop]]
    )
    errors = np.maximum(
        interpolated - hazard[start:stop], hazard[start + 1 : stop + 1] - interpolated
    )
    event_hazard = (variance[stop] - variance[start]) / (hazard[stop] - hazard[start])
    if errors.max() <= max(MIN_EVENT_COUNT * event_hazard, np.sqrt(variance[stop])):
        return [right]
    index = start + int(errors.argmax())
    time = baseline.times[index]
    if time == 0:
        return [(0, 0), right]
    # An event time is stored only if ``MIN_TIE_COUNT`` events share it. Otherwise, bisect.
    is_tied = counter.has_enough_events(index, index + 1, MIN_TIE_COUNT)
    if not (is_tied and start_time < time <= stop_time):
        time = (start_time + stop_time) / 2
    elif time > stop_time * (1 - 1e-7):
        time *= 1 - 1e-6
    step = int(np.clip(baseline.count_steps([time])[0], start, stop))
    if not (counter.has_enough_events(start, step) and counter.has_enough_events(step, stop)):
        distance, step = min((abs(hazard[end] - hazard[step]), end) for end in (start, stop))
        if 2 * distance > errors.max():
            return [right]
    pairs = pairwise([left, (time, step), right])
    return [knot for pair in pairs for knot in _refine_interval(baseline, counter, *pair)]


def _round_significant(value: float, digits: int, rounding: str) -> float:
    return float(Context(digits, rounding).create_decimal(f"{value:.12g}"))
