"""The baseline hazard of a Cox model at every event time, as it is held in memory."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clinpred.errors import ClinpredError, format_values
from clinpred.frames.columns import as_level
from clinpred.messages import Option
from clinpred.numerics.arrays import Array, FloatArray, IntArray
from clinpred.numerics.tolerance import TIME_TOLERANCE, add_margin, is_above

MIN_EXITS_BETWEEN_ANCHORS = 5
"""The minimum number of patients whose follow-up ends between two anchors."""
_LINEAR_GRID, _GEOMETRIC_GRID = np.linspace(0, 1, 200), np.linspace(0, 1, 40)


@dataclass(frozen=True, eq=False)
class Baseline:
    """The log cumulative hazard, where every column is 0, at each of ``times``.

    An interval also needs its ``variance`` given the coefficients, and the ``means`` of the
    columns at which it is uncorrelated with them. To bound their size, those means are stored
    only at ``anchors``, which are indices into ``times``, and interpolated.

    ``last_time`` is the end of follow-up. A published baseline has none, and holds only at
    ``times``.
    """

    times: FloatArray
    log_hazard: FloatArray
    variance: FloatArray | None
    anchors: Array
    means: FloatArray
    last_time: float | None = None

    @classmethod
    def from_estimates(
        cls,
        times: FloatArray,
        log_hazard: FloatArray,
        variance: FloatArray,
        means: FloatArray,
        followup: FloatArray,
    ) -> Baseline:
        """Return the baseline from values at every event time, and every patient's time."""
        anchors = _select_anchors(times, np.sort(followup))
        last = float(followup.max())
        return cls(times, log_hazard, variance, anchors.astype(float), means[anchors], last)

    def evaluate_at(self, horizon: float) -> tuple[float, float | None, FloatArray]:
        """Return the log cumulative hazard, its variance and the means, at one time."""
        step = self._find_step(horizon)
        position = np.interp(
            self.log_hazard[step], self._anchor_log_hazards, np.arange(len(self.anchors))
        )
        below = int(position)
        low, high = self.means[below], self.means[min(below + 1, len(self.means) - 1)]
        variance = None if self.variance is None else float(self.variance[step])
        return float(self.log_hazard[step]), variance, low + (position - below) * (high - low)

    def count_steps(self, horizons: Sequence[float] | FloatArray) -> IntArray:
        """Return the number of ``times`` up to each horizon, ignoring rounding noise."""
        limits = add_margin(np.array(horizons, float), TIME_TOLERANCE)
        return np.searchsorted(self.times, limits, "right")

    @property
    def _anchor_log_hazards(self) -> FloatArray:
        return self.log_hazard[self.anchors.astype(int)]

    def _find_step(self, horizon: float) -> int:
        if self.last_time is None:
            indices = np.flatnonzero(np.isclose(self.times, horizon, rtol=1e-9, atol=0))
            if not len(indices):
                valid_times = format_values(as_level(time) for time in self.times)
                raise ClinpredError(
                    t"The model has a baseline survival only at {valid_times}, not at "
                    t"{Option('horizon', horizon)}. Use one of those, or recalibrate on data."
                )
            return int(indices[0])
        step_count = int(self.count_steps([horizon])[0])
        if not step_count or is_above(horizon, self.last_time, TIME_TOLERANCE):
            raise ClinpredError(
                t"{Option('horizon', horizon)} is outside the model's data, which run from the "
                t"first event at {self.times[0]:g} to the last follow-up at {self.last_time:g}. "
                t"Choose a horizon in that range, in the units of the time column."
            )
        return step_count - 1


def _select_anchors(times: FloatArray, followup: FloatArray) -> Array:
    """Return indices of event times with enough exits between them, preferring round horizons."""
    span = followup[-1]
    counts = np.array([5, 1, 10, 2, 3, *range(4, 31)])
    powers_of_ten = 10.0 ** np.floor(np.log10(span or 1.0) - np.arange(3))
    units = [365.25, 365, 12, 30, *powers_of_ten, 7]
    horizons = np.concatenate([[span], *(unit * counts for unit in units)])
    preferred = np.searchsorted(times, add_margin(horizons, TIME_TOLERANCE), "right") - 1
    grid = np.concatenate([_LINEAR_GRID * (len(times) - 1), len(times) ** _GEOMETRIC_GRID - 1])
    exit_counts = np.searchsorted(followup, times).tolist()
    anchor_counts, anchors = [-MIN_EXITS_BETWEEN_ANCHORS, len(followup)], []
    for step in dict.fromkeys([*preferred[preferred >= 0].tolist(), *grid.astype(int).tolist(), 0]):
        position = bisect.bisect(anchor_counts, exit_counts[step])
        if (
            min(
                exit_counts[step] - anchor_counts[position - 1],
                anchor_counts[position] - exit_counts[step],
            )
            >= MIN_EXITS_BETWEEN_ANCHORS
        ):
            anchor_counts.insert(position, exit_counts[step])
            anchors.append(step)
    return np.sort(anchors or [0])
