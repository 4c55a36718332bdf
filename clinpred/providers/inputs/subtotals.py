"""Detection of subtotals, such as regions listed among their hospitals, from counts alone.

A subtotal's counts are the sums of the entries that follow it. Among many entries, one such
equality can be a coincidence, so the evidence of consecutive blocks is multiplied.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray

EXPECTED_TOLERANCE = 0.01
"""The relative error allowed between a total's expected count and the sum of its components'."""
MAX_SUPPRESSED_COUNT = 10
"""The largest count that a publisher is assumed to replace with ``*``, as under the CMS rule."""
_MAX_LISTED_COUNT = 100
_MAX_GAP = 2
"""The entries that may lie between consecutive blocks, such as a higher level's subtotal."""


def find_subtotals(counts: FloatArray) -> Iterator[tuple[IntArray, float, bool]]:
    """Yield the indices of each series of subtotals, and the probability of such a coincidence.

    The third value is True if two or more blocks, each equal to its subtotal, make up the table.
    ``counts`` has shape (count columns, entries), with observed first and expected second.
    """
    size = counts.shape[1]
    cumulative = np.append(0, np.nancumsum(counts[1]))
    # Candidate i is entry i, with the block after it whose expected count is nearest to its own.
    starts = np.arange(size)
    targets = 2 * cumulative[1:] - cumulative[:-1]
    ends = np.searchsorted((cumulative[1:] + cumulative[:-1]) / 2, targets).clip(starts + 1)
    # The last candidate is a list of subtotals, followed by all their components.
    split = np.abs(2 * cumulative - cumulative[-1]).argmin()
    is_sum, probabilities = _compare_blocks(
        counts, np.append(starts, 0), np.append(starts + 1, split), np.append(ends, size)
    )
    if is_sum[-1] and 2 <= split <= size / 3:
        block_probability = _match_listed_blocks(counts, split, cumulative)
        yield np.arange(split), probabilities[-1] * block_probability, block_probability < 1
    series, probability, end = list[int](), 1.0, 0
    for start in map(int, np.flatnonzero(is_sum[:-1])):
        if series and start > end + _MAX_GAP:
            yield np.array(series), probability, False
            series = []
        if not series:
            probability, end = size, start  # An incomplete series can start at any entry.
        if start >= end:
            series.append(start)
            probability *= min(probabilities[start] * (1 + _MAX_GAP * (start > end)), 1)
            end = ends[start]
    if series:
        is_complete = series[0] == 0 and end == size
        is_partition = is_complete and len(series) > 1 and (ends[series[:-1]] == series[1:]).all()
        yield np.array(series), probability / size if is_complete else probability, is_partition


def compare_halves(counts: FloatArray, is_candidate: BoolArray) -> float:
    """Return the probability that the candidates sum to the other entries by chance, or else 1."""
    order, split = np.argsort(~is_candidate, kind="stable"), is_candidate.sum()
    bounds = np.array([[0], [split], [len(order)]])
    is_sum, probabilities = _compare_blocks(counts[:, order], *bounds)
    return float(probabilities[0]) if is_sum[0] else 1.0


def find_largest_half(values: FloatArray) -> BoolArray:
    """Return the mask of the largest ``values`` if they sum to half the total up to rounding."""
    order = np.argsort(-np.nan_to_num(values))
    errors = np.abs(2 * np.nancumsum(values[order]) - np.nansum(values))
    is_half = errors.min() <= find_rounding_unit(values) * np.sqrt(len(values))
    return is_half & (np.argsort(order) <= errors.argmin())


def _match_listed_blocks(counts: FloatArray, split: int, cumulative: FloatArray) -> float:
    """Return the further evidence that the first ``split`` entries sum successive blocks, or 1."""
    targets = cumulative[split] + cumulative[1:split]
    ends = np.abs(cumulative[:, None] - targets).argmin(0) if split < _MAX_LISTED_COUNT else []
    probability = 1.0
    for index, (start, end) in enumerate(pairwise([split, *ends])):
        block = counts[:, [index, *range(start, end)]]
        evidence = compare_halves(block, np.arange(block.shape[1]) == 0)
        if evidence == 1 and end - start != 1:
            return 1.0
        probability *= evidence
    return probability


def _compare_blocks(
    counts: FloatArray, starts: IntArray, splits: IntArray, ends: IntArray
) -> tuple[BoolArray, FloatArray]:
    """Return whether ``starts:splits`` and ``splits:ends`` have equal sums, and its probability."""
    # Rows: the count columns, then the number of missing observed counts.
    cumulative = np.nancumsum(np.vstack([counts, np.isnan(counts[0])]), 1)
    cumulative = np.pad(cumulative, [(0, 0), (1, 0)])
    totals = cumulative[:, splits] - cumulative[:, starts]
    sums = cumulative[:, ends] - cumulative[:, splits]
    errors, unit = np.abs(totals - sums), find_rounding_unit(counts[1])
    sizes, root_size = np.maximum(ends - splits, 1), np.sqrt(ends - starts)
    # Publishers suppress small counts, or round all counts to a multiple of 5.
    is_rounded = not np.nansum(counts[0] % 5) and np.nansum(counts[0]) > 0
    tolerance = MAX_SUPPRESSED_COUNT * sums[-1] + 5 * root_size * is_rounded
    is_sum = (errors[0] <= tolerance) & (totals[-1] == 0)
    is_sum &= errors[1] <= EXPECTED_TOLERANCE * totals[1] + unit * root_size
    is_sum &= (totals[1] > 0) & (sums[1] > 0)
    is_sum &= (errors[2:-1] <= tolerance + EXPECTED_TOLERANCE * totals[2:-1]).all(0)
    # The chance that the expected counts agree this closely.
    precision = np.maximum(errors[1], max(unit, _find_lattice_step(counts[1])) / 2)
    agreement = 2 * precision * sizes / np.maximum(sums[1], unit)
    # The chance that two independent Poisson counts are this close.
    equality = (1 + 2 * tolerance) / np.sqrt(4 * np.pi * np.abs(totals[0]) + 1)
    is_evidence = sizes > 1
    return is_sum, np.where(is_evidence, agreement.clip(max=1) * equality.clip(max=1), 1)


def _find_lattice_step(values: FloatArray) -> float:
    """Return the largest number of which ``values`` are nearly multiples, or 0.

    Expected counts that are patients times one rate have equal sums far more often than their
    number of digits suggests.
    """
    sample = values[values > 0][:20]
    steps = sample.max(initial=1e-6) / np.arange(1, 2000)
    multiples = sample / steps[:, None]
    return steps[(np.abs(multiples - multiples.round().clip(1)) < 0.1).all(1)].max(initial=0)


def find_rounding_unit(values: FloatArray) -> float:
    """Return the largest of 1, 0.1, ..., 1e-6 of which every value is a multiple."""
    for digits in range(6):
        if not (np.abs(values - values.round(digits)) > 1e-9).any():
            return 10.0**-digits
    return 1e-6
