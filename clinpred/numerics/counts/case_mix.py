"""The risks of the patients in each of many groups.

A group of up to 1,000 rows keeps its risks. In a larger one, the risks within each eighth of a
logit are replaced by two with the same mean and variance, which moves a p-value by about one part
in a million. Risks of 0 and 1 are moved inwards by 1e-12.
"""

from dataclasses import dataclass

import numpy as np

from clinpred.numerics.arrays import Array, FloatArray, GroupedRows, IntArray
from clinpred.numerics.chunking import split_into_chunks
from clinpred.numerics.counts.count_tests import MIN_EXPECTED
from clinpred.numerics.counts.selection import expand_ranges
from clinpred.numerics.ranks import argsort_stable

MAX_EXACT_ROWS = 1000
_BINS_PER_LOGIT, _BIN_COUNT = 8, 448


@dataclass(frozen=True, eq=False)
class CaseMix(GroupedRows):
    """Risks, weighted by the number of patients at each."""

    risk: FloatArray

    @classmethod
    def from_risks(
        cls, risk: FloatArray, weights: FloatArray, codes: IntArray, rows: IntArray
    ) -> CaseMix:
        """Build from patients' risks, frequency weights and group codes, and each group's size."""
        risk, is_large = risk.clip(MIN_EXPECTED, 1 - MIN_EXPECTED), rows > MAX_EXACT_ROWS
        if is_large.any():
            is_small_row, ranks = ~is_large[codes], np.cumsum(is_large) - 1
            large_rows = slice(None) if is_large.all() else ~is_small_row
            condensed_risk, patients, ranks = _condense(
                risk[large_rows], weights[large_rows], ranks[codes[large_rows]]
            )
            risk = np.append(risk[is_small_row], condensed_risk)
            weights = np.append(weights[is_small_row], patients)
            codes = np.append(codes[is_small_row], np.flatnonzero(is_large)[ranks])
        order = argsort_stable(codes)
        return cls(weights[order], np.bincount(codes), risk[order])

    def select_groups(self, groups: IntArray) -> CaseMix:
        """Return the risks of ``groups``, in that order."""
        rows = expand_ranges(self._starts[groups], self.sizes[groups])
        return CaseMix(self.weights[rows], self.sizes[groups], self.risk[rows])

    def compute_variance(self) -> FloatArray:
        """Return the variance of each group's count."""
        return self.sum_weighted(self.risk * (1 - self.risk))

    def shift_risks(self, shift: FloatArray) -> FloatArray:
        """Return the risks after each group's odds are multiplied by ``exp(shift)``."""
        scaled_risk = self.risk * self.broadcast_to_rows(np.exp(clip_shift(shift)))
        return scaled_risk / (1 - self.risk + scaled_risk)

    def compute_cumulant(self, shift: FloatArray) -> FloatArray:
        """Return the log of the mean of ``exp(shift * count)``."""
        return self.sum_weighted(
            np.log1p(self.risk * self.broadcast_to_rows(np.expm1(clip_shift(shift))))
        )


def clip_shift(shift: FloatArray) -> FloatArray:
    """Return ``shift`` within the range in which its exponential is safe to multiply."""
    return np.minimum(np.maximum(shift, -200), 200)


def _condense(risk: FloatArray, weights: FloatArray, codes: IntArray) -> tuple[Array, Array, Array]:
    """Return two risks for each narrow band of each group, with the band's mean and variance."""

    sums = np.zeros((3, (codes.max() + 1) * _BIN_COUNT))
    for chunk in split_into_chunks(len(risk)):
        chunk_risk, events = risk[chunk], weights[chunk] * risk[chunk]
        cell = (np.log(chunk_risk / (1 - chunk_risk)) * _BINS_PER_LOGIT + _BIN_COUNT / 2).astype(
            np.intp
        ) + codes[chunk] * _BIN_COUNT
        for row, values in zip(sums, (weights[chunk], events, events * chunk_risk), strict=True):
            np.add.at(row, cell, values)
    used = np.flatnonzero(sums[0])
    patients = sums[0, used]
    mean, square = sums[1:, used] / patients
    sd = np.minimum(np.sqrt(np.maximum(square - mean**2, 0)), mean * (1 - mean) / _BINS_PER_LOGIT)
    lower_count = patients // 2
    asymmetry = np.sqrt(lower_count / (patients - lower_count))
    risks = np.append(
        mean + sd * asymmetry, mean - sd / np.where(lower_count > 0, asymmetry, np.inf)
    )
    counts = np.append(patients - lower_count, lower_count)
    return risks[counts > 0], counts[counts > 0], np.tile(used // _BIN_COUNT, 2)[counts > 0]
