"""The absolute risk of one cause, from the cause-specific hazards of all causes.

The risk is the Aalen-Johansen product-limit sum over event times. Beyond a number of steps,
consecutive event times are merged into intervals, so that the cost per patient is bounded. An
interval keeps its hazards and their order to second order, and one with a single step is exact.
"""

from typing import NamedTuple

import numpy as np

from clinpred.numerics.arrays import FloatArray, IntArray

MAX_STEP = 1 - 1e-15


class HazardIntervals(NamedTuple):
    """Baseline hazards over consecutive intervals.

    ``hazard`` is (causes, intervals). ``elapsed[k, l]`` is the mean hazard of cause l that has
    elapsed within each interval before an event of cause k. It is None if all have one step.
    """

    hazard: FloatArray
    elapsed: FloatArray | None

    @classmethod
    def from_steps(cls, steps: FloatArray, starts: IntArray) -> HazardIntervals:
        """Return the intervals that begin at indices ``starts`` of ``steps`` (causes, times)."""
        if len(starts) == steps.shape[1]:
            return cls(steps, None)
        hazard, before = np.add.reduceat(steps, starts, 1), steps.cumsum(1) - steps
        before -= before[:, starts].repeat(np.diff(starts, append=steps.shape[1]), 1)
        products = np.add.reduceat(steps[:, None] * before, starts, 2)
        return cls(hazard, products / np.maximum(hazard[:, None], 1e-300))


def select_interval_starts(steps: FloatArray, max_count: int) -> IntArray:
    """Return the first step of each of about ``max_count`` intervals at most.

    Early intervals hold less hazard, since the highest risks accrue there. A step that is large
    enough has its own interval.
    """
    if steps.shape[1] <= max_count:
        return np.arange(steps.shape[1])
    shares = (steps / np.maximum(steps.sum(1, keepdims=True), 1e-300)).mean(0)
    positions = np.sqrt(np.r_[0, shares.cumsum()]) * max_count
    is_start = np.diff(np.floor(positions[:-1]), prepend=-1) > 0
    return np.flatnonzero(is_start | (np.diff(positions) >= 1))


class IncidenceTerms(NamedTuple):
    """Arrays of shape (rows, intervals).

    ``survival`` is the probability of reaching an interval, ``factor`` that of then surviving it,
    and ``share`` the cause's share of its events. ``total`` is the sum of its hazards, and ``step``
    that of one of its steps.
    """

    survival: FloatArray
    factor: FloatArray
    share: FloatArray
    total: FloatArray
    step: FloatArray

    @property
    def increments(self) -> FloatArray:
        """The risk of the cause within each interval."""
        return self.survival * (1 - self.factor) * self.share


def compute_incidence_terms(
    intervals: HazardIntervals, ratios: FloatArray, cause: int
) -> IncidenceTerms:
    """Return the terms of the risk of ``cause``, for hazard ``ratios`` of shape (rows, causes).

    Where the hazards of one step sum to more than 1, they are scaled down to 1.
    """
    hazard, elapsed = intervals
    total = ratios @ hazard + 1e-300
    if elapsed is None:
        step = np.minimum(total, MAX_STEP)
        factor, share = 1 - step, ratios[:, cause, None] * hazard[cause] / total
    else:
        hazards, before = ratios.T[..., None] * hazard[:, None], ratios @ elapsed
        # The interval is treated as equal steps, with the same sum of squares.
        step = np.clip(total - 2 * (hazards * before).sum(0) / total, 1e-100, MAX_STEP)
        factor = np.exp(np.log1p(-step) * total / step)
        hazards *= np.exp(-np.minimum(before, 1))
        share = hazards[cause] / (hazards.sum(0) + 1e-300)
    survival = np.ones(factor.shape)
    np.cumprod(factor[:, :-1], 1, out=survival[:, 1:])
    return IncidenceTerms(survival, factor, share, total, step)


def differentiate_incidence(
    intervals: HazardIntervals, ratios: FloatArray, cause: int
) -> tuple[FloatArray, FloatArray]:
    """Return the risk (rows,), and its derivative (causes, rows, intervals) by each hazard.

    The derivative is exact for single steps, and of first order within a merged interval.
    """
    terms = compute_incidence_terms(intervals, ratios, cause)
    increments = terms.increments
    later = np.zeros(increments.shape)
    later[:, :-1] = increments[:, :0:-1].cumsum(1)[:, ::-1]
    exposure = np.where(terms.total > 1e-9, (1 - terms.factor) / terms.total, 1)
    # The derivative of -log(factor) by the total hazard; 0 where no patient survives.
    log_slope = (terms.step < MAX_STEP) / (1 - terms.step)
    common = terms.survival * terms.share * (terms.factor * log_slope - exposure)
    derivatives = np.tile(common - later * log_slope, (ratios.shape[1], 1, 1))
    derivatives[cause] += terms.survival * exposure
    return increments.sum(1), derivatives * ratios.T[..., None]
