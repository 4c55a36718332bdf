"""The quantile of split-conformal prediction, and inductive Venn-Abers probabilities."""

from itertools import pairwise

import numpy as np
lazy from scipy.optimize import isotonic_regression

from clinpred.numerics.arrays import FloatArray


def compute_conformal_quantile(scores: FloatArray, weights: FloatArray, level: float) -> float:
    """Return the ``level`` quantile of ``scores`` and one more score, of infinity and weight 1."""
    rank = level * (weights.sum() + 1) * (1 - 1e-12)
    if rank > weights.sum():
        return np.inf
    if (weights == 1).all():
        index = int(np.ceil(rank)) - 1
        return float(np.partition(scores, index)[index])
    order = np.argsort(scores)
    return float(scores[order[np.searchsorted(np.cumsum(weights[order])[:-1], rank)]])


def compute_venn_abers(
    scores: FloatArray, y: FloatArray, weights: FloatArray, new_scores: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the isotonic fit at each new score, if it were added with outcome 0 and with 1.

    ``y`` is 0 or 1, and ``weights`` are frequencies. A new score of NaN gives NaN.
    """
    order = np.argsort(scores)
    scores, weights = scores[order], weights[order]
    ends = np.flatnonzero(np.r_[scores[1:] != scores[:-1], True])
    counts, events = (np.r_[0, np.cumsum(values)[ends]] for values in (weights, weights * y[order]))
    lower = _look_up_upper_limits(
        -scores[ends][::-1],
        counts[-1] - counts[::-1],
        (events - counts)[::-1] + counts[-1] - events[-1],
        -new_scores,
    )
    return 1 - lower, _look_up_upper_limits(scores[ends], counts, events, new_scores)


def _look_up_upper_limits(
    scores: FloatArray, counts: FloatArray, events: FloatArray, new_scores: FloatArray
) -> FloatArray:
    """Return the limit of the next of the ascending, distinct ``scores``, or 1 beyond the last."""
    limits = _compute_upper_limits(counts, events)
    ends = np.flatnonzero(np.r_[limits[1:] != limits[:-1], True])
    values = np.r_[limits[ends], 1.0][np.searchsorted(scores[ends], new_scores)]
    return np.where(np.isnan(new_scores), np.nan, values)


def _compute_upper_limits(counts: FloatArray, events: FloatArray) -> FloatArray:
    """Return the isotonic fit at each distinct score, with one more event at that score.

    ``counts`` and ``events`` are cumulative sums that start at 0. The fit at index i is the minimum
    over b > i of the maximum over a <= i of the event rate from point a to point b, with the added
    event. The optimal b is a vertex of the sums' greatest convex minorant, and the optimal a is at
    most 1 above the minorant, so only those points are searched.
    """
    sizes = np.diff(counts)
    vertices = isotonic_regression(np.diff(events) / sizes, weights=sizes).blocks
    heights = events - np.interp(counts, counts[vertices], events[vertices])
    starts = np.flatnonzero(heights <= 1 + 1e-6)
    start_counts, start_events = counts[starts] - 1, events[starts] - 1
    limits, minima = np.empty(len(sizes)), np.ones(len(starts))
    for end, previous in pairwise(vertices[::-1].tolist()):
        first, last = np.searchsorted(starts, [previous, end])
        rates = (events[end] - start_events[:last]) / (counts[end] - start_counts[:last])
        minima = np.minimum(minima[:last], np.maximum.accumulate(rates))
        limits[previous:end] = minima[first:].repeat(np.diff(starts[first : last + 1]))
    return limits
