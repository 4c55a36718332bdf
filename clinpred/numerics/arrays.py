"""Array types, and small operations along the last axis."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]
type Array = NDArray[Any]
"""An array whose dtype varies between calls."""


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """Rows sorted by group: ``weights`` is (row,), and ``sizes`` is (group,) with no zero."""

    weights: FloatArray
    sizes: IntArray

    @cached_property
    def _starts(self) -> IntArray:
        return np.cumsum(self.sizes) - self.sizes

    def sum_unweighted(self, values: Array) -> Array:
        """Return each group's sum over its rows."""
        return np.add.reduceat(values, self._starts, -1)

    def sum_weighted(self, values: Array) -> FloatArray:
        """Return each group's weighted sum."""
        return self.sum_unweighted(values * self.weights)

    def broadcast_to_rows(self, values: Array) -> Array:
        """Repeat ``values`` (..., group) to (..., row)."""
        return values.repeat(self.sizes, -1)


def dot(a: Array, b: Array) -> Array:
    """Return the sum of products along the last axis, with the leading axes broadcast."""
    if a.shape[-1] < 4096:  # on longer rows, BLAS would wake its threads
        return np.vecdot(a, b)
    return np.einsum("...i,...i->...", a, b)


def divide_or_nan(a: Array | float, b: Array | float) -> FloatArray:
    """Return ``a / b``, and NaN where ``b`` is zero."""
    is_zero = b == 0
    return np.asarray(a / (np.where(is_zero, np.nan, b) if np.count_nonzero(is_zero) else b))


def compute_moments(values: Array, weights: FloatArray | None) -> tuple[float, float]:
    """Return the mean and the standard deviation, with the total weight as divisor."""
    total = len(values) if weights is None else weights.sum()
    mean = (values.sum() if weights is None else dot(weights, values)) / total
    deviations = values - mean
    squares = (
        dot(deviations, deviations)
        if weights is None
        else np.einsum("i,i,i", weights, deviations, deviations)
    )
    return float(mean), float(squares / total) ** 0.5


def compute_tail_sums(values: Array) -> Array:
    """Return the sum of each element and all after it, along the last axis."""
    return values[..., ::-1].cumsum(-1)[..., ::-1]


def sum_by_group(groups: IntArray, values: Array, group_count: int) -> FloatArray:
    """Return (..., group) sums of ``values`` (..., row) by the codes ``groups`` (..., row)."""
    if groups.size == values.size == values.shape[-1]:  # one row needs no copy
        sums = np.bincount(groups.ravel(), values.ravel(), group_count)
        return sums[(None,) * (max(groups.ndim, values.ndim) - 1)]
    shape = np.broadcast_shapes(groups.shape, values.shape)
    rows = (np.broadcast_to(a, shape).reshape(-1, shape[-1]) for a in (groups, values))
    sums_by_row = [np.bincount(g, v, group_count) for g, v in zip(*rows, strict=True)]
    return np.reshape(sums_by_row, (*shape[:-1], group_count))


def split_by_group(groups: IntArray, group_count: int) -> list[IntArray]:
    """Return the ascending row indices of each group, for ``groups`` from 0."""
    # NumPy sorts integers of up to 16 bits by radix, in linear time.
    order = np.argsort(groups.astype(np.min_scalar_type(group_count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(groups, minlength=group_count))[:-1])


def sort_rows(values: Array) -> tuple[Array, Array]:
    """Return each row's order, as indices into the flattened ``values``, and the sorted rows.

    A sort is several times as fast as an argsort. So each index is stored in the low bits of its
    value, and a second sort corrects the few rows that this leaves out of order.
    """
    index_mask = (1 << values.size.bit_length()) - 1
    order = np.asarray(values, float).view(np.int64) & ~index_mask
    order |= np.arange(values.size).reshape(values.shape)
    order.sort()
    order &= index_mask
    ordered = values.take(order)
    is_misordered = ordered[:, 1:] < ordered[:, :-1]
    for row in np.flatnonzero(is_misordered.any(1)) if np.count_nonzero(is_misordered) else ():
        order[row] = order[row].take(ordered[row].argsort(kind="stable"))
        ordered[row].sort(kind="stable")
    return order, ordered


def compute_sorted_quantiles(
    values: Array, weights: FloatArray, probabilities: FloatArray
) -> FloatArray:
    """Return quantiles of sorted values, equal to R's type 7 on rows repeated by their weights."""
    cumulative_weights = weights.cumsum(-1)
    position = np.maximum(cumulative_weights[..., -1:] - 1, 0) * probabilities
    below = np.floor(position)
    # The margin keeps rounding error in sums of fractional weights from choosing the row.
    ranks = np.minimum(
        np.concatenate([below, below + 1], -1) + 0.5, cumulative_weights[..., -1:]
    ) * (1 - 1e-12)
    if cumulative_weights.ndim == 1:
        neighbours = values[cumulative_weights.searchsorted(ranks)]
    else:
        neighbours = np.take_along_axis(
            values, (cumulative_weights[..., None, :] < ranks[..., None]).sum(-1), -1
        )
    low, high = neighbours[..., : len(probabilities)], neighbours[..., len(probabilities) :]
    return low + (position - below) * (high - low)


def compute_quantiles(
    values: Array, weights: FloatArray | None, probabilities: FloatArray
) -> FloatArray:
    """Return (..., probability) weighted type 7 quantiles of unsorted ``values`` (..., row)."""
    if weights is None or not np.count_nonzero(weights != 1):
        position = probabilities * (values.shape[-1] - 1)
        below = position.astype(np.intp)
        ordered = _partition_at_ranks(values, below)
        low, high = ordered.take(below, -1), ordered.take(below + 1, -1, mode="clip")
        return low + (position - below) * (high - low)
    order = np.argsort(values, axis=-1)
    values, weights = (np.take_along_axis(a, order, -1) for a in (values, weights))
    return compute_sorted_quantiles(values, weights, probabilities)


def _partition_at_ranks(values: Array, ranks: IntArray) -> FloatArray:
    """Return ``values`` partitioned so that each of ``ranks`` and its successor is in order."""
    n = values.shape[-1]
    if n < 100_000 or values.size > n or len(ranks) > 8:
        return np.sort(values)
    ordered = values.copy()
    pending = [(ordered.ravel(), np.unique(np.minimum([ranks, ranks + 1], n - 1)))]
    for segment, target_ranks in pending:
        rank = target_ranks[len(target_ranks) // 2]
        if rank in (0, len(segment) - 1) and not np.isnan(
            segment[end := (np.argmax if rank else np.argmin)(segment)]
        ):
            segment[[rank, end]] = segment[[end, rank]]
        else:
            segment.partition(rank)  # NumPy selects one rank far more quickly than several
        sides = (
            (segment[:rank], target_ranks[target_ranks < rank]),
            (segment[rank + 1 :], target_ranks[target_ranks > rank] - rank - 1),
        )
        pending += [side for side in sides if len(side[1])]
    return ordered


def compute_percentiles(draws: Array, probabilities: FloatArray) -> FloatArray:
    """Return (probability, row) percentiles of sorted ``draws`` (row, B): the p(B + 1)-th of B."""
    position = np.clip(probabilities * (draws.shape[1] + 1) - 1, 0, draws.shape[1] - 1)
    low, high = (draws[:, side(position).astype(int)].astype(float) for side in (np.floor, np.ceil))
    return (low + position % 1 * (high - low)).T
