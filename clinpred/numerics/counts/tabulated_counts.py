"""Poisson-binomial tails from a table of probabilities, which is fastest for small groups.

The probability of k events is proportional to the k-th elementary symmetric polynomial of the odds.
Multiplying every odds by t multiplies it by t**k, so one table serves every shift.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.counts.case_mix import CaseMix
from clinpred.numerics.counts.count_tests import Tails, WholeCountTest


def compute_table_lengths(observed: FloatArray, expected: FloatArray, n: FloatArray) -> IntArray:
    """Return the number of counts, from 0, beyond which no interval or limit has any mass."""
    centre = np.maximum(observed, expected)
    return (np.minimum(centre + 12 * np.sqrt(centre + 1) + 25, n) + 1).astype(np.intp)


def tabulate_log_weights(case_mix: CaseMix, length: int) -> tuple[FloatArray, BoolArray]:
    """Return (count, group) log probabilities up to a constant, and where none has underflowed.

    The groups must be in descending order of their number of patients.
    """
    sizes = case_mix.sum_unweighted(case_mix.weights).astype(np.intp)
    odds = case_mix.risk / (1 - case_mix.risk)
    # With odds that sum to length / e, the polynomials lie near the middle of the range of floats.
    scales = length / np.e / case_mix.sum_weighted(odds)
    odds = (odds * case_mix.broadcast_to_rows(scales)).repeat(case_mix.weights.astype(np.intp))
    starts, table = np.cumsum(sizes) - sizes, np.zeros((length, len(sizes)))
    table[0] = 1
    for patient, width in enumerate(np.searchsorted(-sizes, -np.arange(sizes[0])).tolist()):
        block = table[: patient + 2, :width]
        block[1:] += block[:-1] * odds[starts[:width] + patient]
    counts = np.arange(length)[:, None]
    is_accurate = ((table > 1e-290) | (counts > sizes)).all(0)
    log_weights = np.log(table, out=np.full(table.shape, -np.inf), where=table > 0)
    return log_weights - counts * np.log(scales), is_accurate


@dataclass(frozen=True, eq=False)
class TabulatedCountTest(WholeCountTest):
    """The test of counts whose ``log_weights`` of shape (count, group) are known."""

    log_weights: FloatArray

    @cached_property
    def variance(self) -> FloatArray:
        weights = self._shift_weights(0.0)
        return (weights * (self._counts - self.expected) ** 2).sum(0) / weights.sum(0)

    def compute_mean(self, shift: FloatArray) -> FloatArray:
        weights = self._shift_weights(shift)
        return self._counts[:, 0] @ weights / weights.sum(-2)

    def solve_shift(self, count: FloatArray) -> FloatArray:
        odds = (count + 0.5) / (self.max_count - count + 0.5)
        return np.log(odds * np.maximum(self.max_count - self.expected, 1e-12) / self.expected)

    def compute_tails(
        self, count: FloatArray, shift: FloatArray | float, mid_p_weight: float
    ) -> Tails:
        weights = self._shift_weights(shift)
        below, at, above = (
            np.einsum("...kg,kg->...g", weights, compare(self._counts, count).astype(float))
            for compare in (np.less, np.equal, np.greater)
        )
        total = below + at + above
        return (below + mid_p_weight * at) / total, (above + mid_p_weight * at) / total

    def compute_null_tail(self, count: FloatArray, side: int, mid_p_weight: float) -> FloatArray:
        tails, groups = self._null_tails[int(side > 0)], np.arange(len(count))
        inclusive, exclusive = (
            tails[np.clip(k + 1, 0, len(tails) - 1).astype(np.intp), groups]
            for k in (count, count + side)
        )
        return mid_p_weight * inclusive + (1 - mid_p_weight) * exclusive

    @cached_property
    def _counts(self) -> FloatArray:
        return np.arange(len(self.log_weights), dtype=float)[:, None]

    @cached_property
    def _null_tails(self) -> Tails:
        """The probabilities of at most and of at least each count, from -1 to past the table."""
        weights = np.pad(self._shift_weights(0.0), ((1, 1), (0, 0)))
        weights /= weights.sum(0)
        return weights.cumsum(0), weights[::-1].cumsum(0)[::-1]

    def _shift_weights(self, shift: FloatArray | float) -> FloatArray:
        """Return (..., count, group) probabilities after ``shift``, up to a constant."""
        weights = self.log_weights + self._counts * np.atleast_1d(shift)[..., None, :]
        weights -= weights.max(-2, keepdims=True)
        # The exponential is far slower where it underflows.
        return np.exp(np.maximum(weights, -700, out=weights), out=weights)
