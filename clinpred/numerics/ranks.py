"""Statistics of ranks for a batch: the AUC, and concordance with censored times."""

import numpy as np

from clinpred.numerics.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    compute_tail_sums,
    divide_or_nan,
    dot,
    sort_rows,
    sum_by_group,
)
from clinpred.numerics.chunking import map_chunks
from clinpred.numerics.tolerance import TOLERANCE, compute_margin, is_above


def compute_dense_ranks(values: FloatArray, *, exact: bool = False) -> tuple[IntArray, int]:
    """Return ranks from 0 along the last axis, shared by ties, and how many there may be.

    Unless ``exact``, positive values that differ only by rounding error are tied.
    """
    order, ordered = sort_rows(values.reshape(-1, values.shape[-1]))
    steps = np.zeros(order.shape, np.intp)
    is_distinct = np.not_equal if exact else _is_distinct_risk
    steps[:, 1:] = map_chunks(is_distinct, ordered[:, :-1], ordered[:, 1:])
    del ordered  # its memory serves for the ranks
    ranks = np.empty(values.shape, np.intp)
    ranks.ravel()[order] = steps.cumsum(1, out=steps)
    return ranks, int(steps[:, -1].max()) + 1


def _is_distinct_risk(lower: FloatArray, upper: FloatArray) -> BoolArray:
    """Return where ``upper`` exceeds ``lower`` by more than rounding error.

    The margin is relative to the distance from the nearer of 0 and 1, so that extreme risks keep
    their order. It is at least two machine epsilons of the value.
    """
    is_distinct = upper != lower
    is_near = is_distinct & (upper <= lower * (1 + TOLERANCE))
    if is_near.any():
        risk = lower[is_near]
        margin = compute_margin(np.minimum(risk, np.abs(1 - risk))) + 2 * np.finfo(float).eps * risk
        is_distinct[is_near] = upper[is_near] - risk > margin
    return is_distinct


def argsort_stable(keys: IntArray) -> IntArray:
    """Return a stable ``argsort`` of whole numbers from 0 to 2**31, quick as a sort of values."""
    bits = len(keys).bit_length()
    return np.sort(keys.astype(np.int64) << bits | np.arange(len(keys))) & ((1 << bits) - 1)


def bin_ranks(values: FloatArray, size: int) -> IntArray:
    """Return ranks merged into ``size`` narrow cells, without sorting.

    Cells widen in the tails, so that an outlying value does not coarsen the rest.
    """
    sample = _clip_outliers(values[..., :: max(values.shape[-1] // 1024, 1)])
    centre = sample.mean(-1, keepdims=True)
    mean_deviation = np.abs(sample - centre).mean(-1, keepdims=True) + 1e-12
    position = np.subtract(values, centre, dtype=np.float32, casting="same_kind")
    width = np.abs(position)
    width += (2 * mean_deviation).astype(np.float32)
    position /= width
    position += 1
    position *= size / 2 - 0.01
    return position.astype(np.intp)


def _clip_outliers(values: FloatArray) -> FloatArray:
    """Clip each row at 10 times the range of its central 90% beyond that range, unless it is 0."""
    ordered, tail_count = np.sort(values), values.shape[-1] // 20
    low, is_bit_set = ordered[..., tail_count, None], ordered[..., -1 - tail_count, None]
    margin = np.where(is_above(is_bit_set, low), 10 * (is_bit_set - low), np.inf)
    return np.clip(values, low - margin, is_bit_set + margin)


def compute_placements(rank_weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the AUC from the weight of controls at each rank, followed by that of cases.

    The second result is their placement values, in the same order: the proportion of cases above a
    control, and the proportion of controls below a case, ties halved.
    """
    half, placements = rank_weights.shape[-1] // 2, np.empty(rank_weights.shape)
    controls, cases = rank_weights[..., :half], rank_weights[..., half:]
    above, below = placements[..., :half], placements[..., half:]
    _sum_doubled_midranks(cases[..., ::-1], above[..., ::-1])
    _sum_doubled_midranks(controls, below)
    events = cases.sum(-1)
    below *= divide_or_nan(0.5, controls.sum(-1, keepdims=True))
    above *= divide_or_nan(0.5, events[..., None])
    return divide_or_nan(dot(cases, below), events), placements


def _sum_doubled_midranks(weights: FloatArray, out: FloatArray | None = None) -> FloatArray:
    """Return, at each rank, twice the weight at lower ranks plus the weight at that rank."""
    cumulative = weights.cumsum(-1, dtype=float, out=out)
    cumulative *= 2
    cumulative -= weights
    return cumulative


def sum_later_weights(stage: IntArray, weights: FloatArray) -> FloatArray:
    """Return, for each patient, the weight of those at a later ``stage``."""
    sums = sum_by_group(stage, weights, int(stage.max()) + 1)
    return (compute_tail_sums(sums) - sums)[..., stage]


def sum_later_and_lower(
    stage: IntArray, ranks: IntArray, size: int, weights: FloatArray
) -> FloatArray:
    """Return each patient's weight of those at a later stage and a lower rank, ties halved.

    ``ranks`` is (batch, patient) and ``weights`` (any, batch, patient). The first and the last
    stage are summed directly, since one of them holds all who reached the horizon.
    """

    def sum_lower(is_included: BoolArray) -> FloatArray:
        totals = _sum_doubled_midranks(sum_by_group(ranks, weights * is_included, size)) / 2
        return np.take_along_axis(totals, ranks[None], -1)

    is_first, is_last = stage == stage.min(), stage == stage.max()
    is_between = ~(is_first | is_last)
    sums = ~is_last * sum_lower(is_last) + is_first * sum_lower(is_between)
    if len(rows := np.flatnonzero(is_between)):
        sums[..., rows] += _sum_by_radix(stage[rows], ranks[:, rows], size, weights[..., rows])
    return sums


def _sum_by_radix(stage: IntArray, ranks: IntArray, size: int, weights: FloatArray) -> FloatArray:
    """Return ``sum_later_and_lower`` by a radix partition of the ranks, in n log(size) steps."""
    order = argsort_stable(stage)
    batch, n = ranks.shape
    bits = max(size - 1, 1).bit_length()
    row_index = (order + n * np.arange(batch)[:, None]).ravel()
    key = (ranks + (np.arange(batch) << bits)[:, None]).ravel()[row_index].astype(np.int32)
    sorted_stage = np.tile(stage[order].astype(np.int32), batch)
    sorted_weights = weights.reshape(len(weights), -1).take(row_index, axis=1)
    sums = np.zeros_like(sorted_weights)
    for bit in reversed(range(bits)):
        is_bit_set = (key & (1 << bit)) > 0
        sums += is_bit_set * _sum_later_in_group(
            key >> (bit + 1), sorted_stage, sorted_weights * ~is_bit_set
        )
        partition_order = np.concatenate([np.flatnonzero(~is_bit_set), np.flatnonzero(is_bit_set)])
        key, sorted_stage, row_index = (
            key[partition_order],
            sorted_stage[partition_order],
            row_index[partition_order],
        )
        sorted_weights, sums = (
            sorted_weights.take(partition_order, axis=1),
            sums.take(partition_order, axis=1),
        )
    sums += _sum_later_in_group(key, sorted_stage, sorted_weights) / 2
    sorted_weights[:, row_index] = sums
    return sorted_weights.reshape(weights.shape)


def _sum_later_in_group(group: IntArray, sorted_stage: IntArray, weights: FloatArray) -> FloatArray:
    """Return the weight at a later stage in the same group. Groups are runs, sorted by stage."""
    cumulative = np.cumsum(weights, axis=1)
    ends = group[1:] != group[:-1]
    return _take_run_ends(cumulative, ends) - _take_run_ends(
        cumulative, ends | (sorted_stage[1:] != sorted_stage[:-1])
    )


def _take_run_ends(cumulative: FloatArray, ends: BoolArray) -> FloatArray:
    last = np.append(np.flatnonzero(ends), len(ends))
    return np.repeat(cumulative.take(last, axis=1), np.diff(last, prepend=-1), axis=1)
