"""Poisson-binomial tails from the characteristic function, in time linear in patients.

The odds are first multiplied so that the count of interest is the mean, which keeps the relative
accuracy of far tails. The function then dies out within 32 Fourier terms whatever the size of the
group. The tails are exact to about 1e-10.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special

from clinpred.numerics.arrays import Array, FloatArray
from clinpred.numerics.chunking import CHUNK_ELEMENTS
from clinpred.numerics.counts.case_mix import CaseMix, clip_shift
from clinpred.numerics.counts.count_tests import Tails, WholeCountTest
from clinpred.numerics.optimisation.roots import find_increasing_root

_HARMONICS = np.arange(1, 33)


class _Series:
    """The distribution of each count after a shift, within ``half_width`` of its mean."""

    def __init__(self, case_mix: CaseMix, shift: FloatArray) -> None:
        risk = case_mix.shift_risks(shift)
        variance = risk * (1 - risk)
        self.shift, self.cumulant = shift, case_mix.compute_cumulant(shift)
        self.centre = np.round(case_mix.sum_weighted(risk))
        self.half_width = np.maximum(
            np.ceil(7 * np.sqrt(case_mix.sum_weighted(variance)) + 10), _HARMONICS[-1]
        )
        angles = 2 * np.pi * _HARMONICS[:, None] / (2 * self.half_width + 1)
        logs, count = np.empty(angles.shape, complex), max(CHUNK_ELEMENTS // 4 // len(risk), 1)
        for chunk in (slice(start, start + count) for start in range(0, len(angles), count)):
            versine, sine = (
                case_mix.broadcast_to_rows(2 * np.sin(angles[chunk] / 2) ** 2),
                case_mix.broadcast_to_rows(np.sin(angles[chunk])),
            )
            logs.real[chunk] = case_mix.sum_weighted(np.log1p(-2 * variance * versine)) / 2
            logs.imag[chunk] = case_mix.sum_weighted(np.arctan2(risk * sine, 1 - risk * versine))
        self.rotation, self.terms = -1j * angles[0], np.exp(logs.T)
        self._cache: tuple[object, tuple[FloatArray, ...]] = None, ()

    def _compute_powers(self, count: Array | int) -> Array:
        """Return exp(-i angle count) at each angle, by multiplication, which is faster than exp."""
        return np.exp(self.rotation * count)[..., None].repeat(len(_HARMONICS), -1).cumprod(-1)

    def _compute_fourier_terms(self, count: Array, side: Array | int) -> tuple[Array, ...]:
        """Return the terms of ``sum_tail`` that do not depend on ``decay``, cached."""
        key, (cached_key, terms) = (
            (count.tobytes(), np.shape(side), np.array(side).tobytes()),
            self._cache,
        )
        if key != cached_key:
            period = 2 * self.half_width + 1
            length = np.minimum(
                np.maximum(self.half_width + 1 - side * (count - self.centre), 0), period
            )
            first = self.terms * self._compute_powers(count)
            last, scale = first * self._compute_powers(side * length), (length > 0) / period
            terms = length, scale, first, last, self._compute_powers(side), first.real.sum(-1)
            self._cache = (key, terms) if last.size <= CHUNK_ELEMENTS else (None, ())
        return terms

    def sum_tail(
        self, count: Array, side: Array | int, decay: FloatArray | float, mid_p_weight: float
    ) -> FloatArray:
        """Return the sum of P(count + side j) exp(-decay j) over j, with ``mid_p_weight`` of the
        first term.
        """
        length, scale, first, last, rotation, first_sum = self._compute_fourier_terms(count, side)
        rate = -np.maximum(decay, 1e-100)
        total_decay, step = np.expm1(rate * length), np.expm1(rate)
        sums = ((total_decay + 1)[..., None] * last - first) / (
            (step + 1)[..., None] * rotation - 1
        )
        total = (
            total_decay / step + 2 * sums.real.sum(-1) - (1 - mid_p_weight) * (1 + 2 * first_sum)
        )
        return np.maximum(total, 0) * scale


@dataclass(frozen=True, eq=False)
class FourierCountTest(WholeCountTest):
    """The Poisson-binomial test, for groups of any size."""

    case_mix: CaseMix
    _series_cache: dict[bytes, _Series] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def variance(self) -> FloatArray:
        return self.case_mix.compute_variance()

    def compute_mean(self, shift: FloatArray) -> FloatArray:
        return self.case_mix.sum_weighted(self.case_mix.shift_risks(shift))

    def solve_shift(self, count: Array) -> FloatArray:
        return self._get_centred_series(count).shift

    def compute_tails(self, count: Array, shift: FloatArray | float, mid_p_weight: float) -> Tails:
        series, shift = self._get_centred_series(count), clip_shift(shift + np.zeros(len(count)))
        shift_difference = series.shift - shift
        side = 2 * (is_upper := shift_difference >= 0) - 1
        factor = np.exp(
            series.cumulant - self.case_mix.compute_cumulant(shift) - shift_difference * count
        )
        near_tail = factor * series.sum_tail(count, side, np.abs(shift_difference), mid_p_weight)
        far_tail = 1 - (
            near_tail
            if mid_p_weight == 0.5
            else factor * series.sum_tail(count, side, abs(shift_difference), 1 - mid_p_weight)
        )
        return np.where(is_upper, far_tail, near_tail), np.where(is_upper, near_tail, far_tail)

    def compute_null_tail(self, count: FloatArray, side: int, mid_p_weight: float) -> FloatArray:
        return self._null_series.sum_tail(count, side, 0.0, mid_p_weight)

    @cached_property
    def _null_series(self) -> _Series:
        return _Series(self.case_mix, np.zeros(len(self.max_count)))

    def _get_centred_series(self, count: Array) -> _Series:
        """Return the series after the shift that makes ``count`` about the mean."""
        if (key := count.tobytes()) not in self._series_cache:
            target = count.clip(0.25, self.max_count - 0.25)
            step = np.sqrt(1 / target + 1 / (self.max_count - target))

            def compute_logit_error(mean: FloatArray) -> FloatArray:
                logit = special.logit((mean / self.max_count).clip(1e-300, 1 - 1e-16))
                return logit - special.logit(target / self.max_count)

            start = -compute_logit_error(self.case_mix.sum_weighted(self.case_mix.risk))
            shift = find_increasing_root(
                lambda s: compute_logit_error(self.compute_mean(s)) / step,
                start,
                step,
                tolerance=0.1,
            )
            self._series_cache[key] = _Series(self.case_mix, shift)
        return self._series_cache[key]
