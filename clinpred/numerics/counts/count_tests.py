"""Tests of observed against expected counts, one per group.

A test is its two tail probabilities. The p-value, the interval and the funnel limits are all
solved from those, so they cannot disagree.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from clinpred.numerics.arrays import BoolArray, FloatArray, divide_or_nan
from clinpred.numerics.counts.overdispersion import (
    ExcessVariance,
    compute_beta_tails,
    compute_negative_binomial_tails,
)
from clinpred.numerics.counts.selection import select_groups
from clinpred.numerics.inference.intervals import compute_normal_p_value, compute_normal_quantile
from clinpred.numerics.optimisation.roots import find_increasing_root

type Tails = tuple[FloatArray, FloatArray]
MIN_EXPECTED = 1e-12


def compute_critical_z(level: float) -> float:
    """Return the z that must be passed, raised a little so that a p-value of exactly 0.05 never
    does.
    """
    return compute_normal_quantile(level) + 1e-8


def compute_signed_z(tails: Tails) -> FloatArray:
    """Return the normal deviate with the same smaller tail, positive for a high count."""
    low, high = (special.ndtri(np.clip(tail, 1e-300, 0.5)) for tail in tails)
    return low - high


def mix_tails(split_below: Tails, split_above: Tails, mid_p_weight: float) -> Tails:
    """Return a count's tails, from the distribution split just below it and just above it."""
    (below, at_least), (at_most, above) = split_below, split_above
    return (
        mid_p_weight * at_most + (1 - mid_p_weight) * below,
        mid_p_weight * at_least + (1 - mid_p_weight) * above,
    )


@dataclass(frozen=True, eq=False)
class CountTest(ABC):
    """A test of each group's ``observed`` count. All arrays are (group,).

    A *shift* is the log of a multiplier of every patient's odds, or of the rate. ``mid_p_weight``
    is the proportion of the observed count's probability in each tail: 1/2 for mid-P, 1 for exact.
    """

    observed: FloatArray
    expected: FloatArray
    max_count: FloatArray
    mid_p_weight: float

    @abstractmethod
    def compute_tails(
        self, count: FloatArray, shift: FloatArray | float, mid_p_weight: float
    ) -> Tails:
        """Return the probabilities of a lower and of a higher count. ``shift`` may have a leading
        axis.
        """

    @property
    def variance(self) -> FloatArray:
        """The variance of the count when it is as expected."""
        return self.expected

    def compute_mean(self, shift: FloatArray) -> FloatArray:
        """Return the expected count after a shift."""
        return self.expected * np.exp(np.minimum(shift, 200))

    def solve_shift(self, count: FloatArray) -> FloatArray:
        """Return the approximate shift after which ``count`` is expected."""
        return np.log(np.maximum(count, 0.5) / self.expected)

    def compute_null_tails(self, count: FloatArray, mid_p_weight: float) -> Tails:
        """Return ``compute_tails`` with no shift, for counts that need not be whole."""
        return self.compute_tails(count, 0.0, mid_p_weight)

    def compute_z_scores(self) -> FloatArray:
        """Return the observed counts as normal deviates."""
        return compute_signed_z(self.compute_tails(self.observed, 0.0, self.mid_p_weight))

    def compute_p_value(self) -> FloatArray:
        """Return twice the smaller tail."""
        return compute_normal_p_value(self.compute_z_scores())

    def compute_interval(self, level: float) -> Tails:
        """Return the ratios of expected counts that the test does not reject."""
        z, count = compute_critical_z(level), self.observed
        has_events, is_below_max = is_active = np.array([count > 0, count < self.max_count])
        lower, upper = self.compute_mean(
            self._solve_shifts(count, self.mid_p_weight, [1, -1], -z, is_active)
        )
        return lower * has_events / self.expected, np.where(
            is_below_max, upper, self.max_count
        ) / self.expected

    def compute_limits(self, level: float) -> Tails:
        """Return the counts below and above which the test rejects; 0 and infinity if it cannot."""
        z, is_bounded = compute_critical_z(level), np.isfinite(self.max_count)
        has_lower = self._compute_null_z(np.zeros(len(is_bounded))) < -z
        has_upper = ~is_bounded | (
            self._compute_null_z(np.where(is_bounded, self.max_count, 0)) > z
        )
        lower, upper = self._solve_counts(-z, has_lower), self._solve_counts(z, has_upper)
        return np.where(has_lower, lower, 0.0), np.where(has_upper, upper, np.inf)

    def _compute_null_z(self, count: FloatArray) -> FloatArray:
        return compute_signed_z(self.compute_null_tails(count, self.mid_p_weight))

    def _solve_counts(self, z: float, is_active: BoolArray) -> FloatArray:
        """Return the counts whose normal deviate is ``z``, where ``is_active``."""
        step, compute_null_z = np.sqrt(self.variance) + 0.5, self._build_null_z_function(is_active)

        def compute_error(count: FloatArray) -> FloatArray:
            inside = np.clip(count, 0, self.max_count)
            return compute_null_z(inside) + (count - inside) / step - z

        return find_increasing_root(compute_error, self.expected + z * step, step, is_active)

    def _build_null_z_function(self, is_active: BoolArray) -> Callable[[FloatArray], FloatArray]:
        """Return the function from counts to normal deviates that the root finder calls."""
        return self._compute_null_z

    def compute_false_alarm_rate(self, lower: FloatArray, upper: FloatArray) -> FloatArray:
        """Return the probability that a count which is as expected falls outside the limits."""
        is_reachable = upper < self.max_count
        low = self.compute_null_tails(np.maximum(np.ceil(lower) - 1, 0), 1.0)[0]
        high = self.compute_null_tails(np.where(is_reachable, np.floor(upper) + 1, 0), 1.0)[1]
        return low * (lower > 0) + high * is_reachable

    def compute_detectable_ratio(self, upper: FloatArray, power: float) -> FloatArray:
        """Return the true ratio at which the count passes ``upper`` with ``power``, or NaN."""
        is_reachable = upper < self.max_count
        count = np.minimum(np.where(is_reachable, np.floor(upper) + 1, 0), self.max_count)
        (shift,) = self._solve_shifts(
            count, 1.0, [1], float(special.ndtri(power)), is_reachable[None]
        )
        return np.where(is_reachable, self.compute_mean(shift) / self.expected, np.nan)

    def _solve_shifts(
        self,
        count: FloatArray,
        mid_p_weight: float,
        sides: list[int],
        z: float,
        is_active: BoolArray,
    ) -> FloatArray:
        """Return a row of shifts for each side, at which its tail at ``count`` is ``ndtr(z)``.

        The lower tail is side -1, and the upper is 1.
        """
        sign = np.array(sides)[:, None]

        def compute_tail_error(shift: FloatArray) -> FloatArray:
            low, high = self.compute_tails(count, shift.reshape(is_active.shape), mid_p_weight)
            tail = np.where(sign > 0, high, low).clip(1e-300, 1 - 1e-16)
            return (sign * (special.ndtri(tail) - z)).ravel()

        step = np.sqrt(1 / (count + 0.5) + 1 / (self.max_count - count + 0.5)) * np.ones_like(sign)
        start = self.solve_shift(count) + sign * z * step
        shifts = find_increasing_root(
            compute_tail_error, start.ravel(), step.ravel(), is_active.ravel()
        )
        return shifts.reshape(is_active.shape)


class WholeCountTest(CountTest):
    """A test whose distribution is known only at whole counts."""

    @abstractmethod
    def compute_null_tail(self, count: FloatArray, side: int, mid_p_weight: float) -> FloatArray:
        """Return the lower (``side`` -1) or upper (1) tail of a whole ``count``, with no shift."""

    def compute_null_tails(self, count: FloatArray, mid_p_weight: float) -> Tails:
        """Between whole counts, tails are interpolated on the normal scale."""

        def compute_deviates(whole_count: FloatArray) -> FloatArray:
            tails = [self.compute_null_tail(whole_count, side, mid_p_weight) for side in (-1, 1)]
            return special.ndtri(np.clip(tails, 1e-11, 1 - 1e-11))

        deviates = compute_deviates(lower_count := np.floor(count))
        if (fraction := count - lower_count).any():
            deviates += fraction * (compute_deviates(lower_count + 1) - deviates)
        low, high = special.ndtr(deviates)
        return low, high


@dataclass(frozen=True, eq=False)
class ScaledCountTest(CountTest):
    """A count that is ``scale`` times a binomial one, or a Poisson one if ``max_count`` is
    infinite.

    ``scale`` is the design effect, as in Korn and Graubard (1998). Tails are beta or gamma
    integrals, so counts need not be whole. With ``sd``, the group's own shift is a further
    normal draw, and the tails are those of the mixture.
    """

    scale: FloatArray
    sd: float = 0.0

    @property
    def is_bounded(self) -> bool:
        """Whether the counts are binomial."""
        return bool(np.isfinite(self.max_count).all())

    @property
    def centre(self) -> FloatArray:
        """The log odds, or the log of the scaled count, that is expected."""
        if self.is_bounded:
            return special.logit(
                np.clip(self.expected / self.max_count, MIN_EXPECTED, 1 - MIN_EXPECTED)
            )
        return np.log(self.expected / self.scale)

    @property
    def variance(self) -> FloatArray:
        slope = self.expected * np.maximum(1 - self.expected / self.max_count, MIN_EXPECTED)
        return self.scale * slope + (self.sd * slope) ** 2

    def compute_mean(self, shift: FloatArray) -> FloatArray:
        if self.is_bounded:
            return self.max_count * special.expit(self.centre + shift)
        return super().compute_mean(shift)

    def solve_shift(self, count: FloatArray) -> FloatArray:
        if not self.is_bounded:
            return super().solve_shift(count)
        return (
            np.log((count + self.scale / 2) / (self.max_count - count + self.scale / 2))
            - self.centre
        )

    def compute_tails(
        self, count: FloatArray, shift: FloatArray | float, mid_p_weight: float
    ) -> Tails:
        k, remainder, location = (
            count / self.scale,
            (self.max_count - count) / self.scale,
            self.centre + shift,
        )
        below, at_least = self._compute_split_tails(k, remainder + 1, location)
        at_most, above = self._compute_split_tails(k + 1, remainder, location)
        return mix_tails((below, at_least), (at_most, above), mid_p_weight)

    def _build_null_z_function(self, is_active: BoolArray) -> Callable[[FloatArray], FloatArray]:
        """Beta integrals are slow, so the function evaluates only the counts that have changed."""
        last_count, deviates = np.full(len(is_active), np.nan), np.zeros(len(is_active))

        def compute_null_z(count: FloatArray) -> FloatArray:
            groups = np.flatnonzero(is_active & (count != last_count))
            deviates[groups] = select_groups(self, groups)._compute_null_z(count[groups])
            last_count[:] = count
            return deviates

        return compute_null_z

    def _compute_split_tails(self, a: FloatArray, b: FloatArray, location: FloatArray) -> Tails:
        """Return the probabilities of fewer than ``a`` events and of ``a`` or more."""
        is_boundary = (a < MIN_EXPECTED) | (b < MIN_EXPECTED)
        shapes = np.where(is_boundary, 1.0, a), np.where(is_boundary, 1.0, b)
        low, high = (
            self._compute_mixture_tails(*shapes, location)
            if self.sd
            else self._compute_fixed_tails(*shapes, location)
        )
        return np.where(is_boundary, a >= MIN_EXPECTED, low), np.where(
            is_boundary, a < MIN_EXPECTED, high
        )

    def _compute_fixed_tails(self, a: FloatArray, b: FloatArray, location: FloatArray) -> Tails:
        if self.is_bounded:
            return compute_beta_tails(a, b, special.expit(location), special.expit(-location))
        mean = np.exp(np.minimum(location, 200))
        return special.gammaincc(a, mean), special.gammainc(a, mean)

    def _compute_mixture_tails(self, a: FloatArray, b: FloatArray, location: FloatArray) -> Tails:
        """Return the tails, given that ``a`` or more events means logit Beta(a, b) < at + sd Z, or
        the same of log Gamma(a).

        The sum runs over whichever of the two variables is narrower, so its terms are smooth.
        """
        a, b, location = np.broadcast_arrays(a, b, location)
        width = np.sqrt(1 / a + 1 / b)
        is_wide, low, high = width > self.sd, np.empty(a.shape), np.empty(a.shape)
        nodes, weights = special.roots_hermitenorm(12)
        tails = self._compute_fixed_tails(
            a[is_wide], b[is_wide], location[is_wide] + self.sd * nodes[:, None]
        )
        low[is_wide], high[is_wide] = (weights @ tail / weights.sum() for tail in tails)
        a, b, grid = a[~is_wide], b[~is_wide], np.linspace(-10, 10, 31)[:, None] * width[~is_wide]
        if self.is_bounded:
            x = np.log(a / b) + grid
            density = a * x - (a + b) * np.logaddexp(0, x)
        else:
            x = np.log(a) + grid
            density = a * x - np.exp(x)
        mass, z = special.softmax(density, axis=0), divide_or_nan(location[~is_wide] - x, self.sd)
        low[~is_wide], high[~is_wide] = ((mass * special.ndtr(side)).sum(0) for side in (-z, z))
        return low, high


@dataclass(frozen=True, eq=False)
class NegativeBinomialTest(CountTest):
    """A total of overdispersed counts. ``concentration`` is as for ``ExcessVariance``.

    Many counts have more zeros than their variance implies. So the lower tail is at least
    ``nothing``, the probability that every patient's count is 0.
    """

    excess: ExcessVariance
    concentration: FloatArray
    zero_probability: FloatArray

    @property
    def variance(self) -> FloatArray:
        return self.expected * (
            1 + self.excess.compute_excess_ratio(self.expected, self.concentration)
        )

    def compute_tails(
        self, count: FloatArray, shift: FloatArray | float, mid_p_weight: float
    ) -> Tails:
        mean = np.maximum(self.compute_mean(shift + np.zeros(len(count))), 1e-100)
        excess_ratio = self.excess.compute_excess_ratio(mean, self.concentration)
        below, at_least = compute_negative_binomial_tails(count, mean, excess_ratio)
        at_most, above = compute_negative_binomial_tails(count + 1, mean, excess_ratio)
        zero_probability = self.zero_probability ** (mean / self.expected)
        below, at_most = (
            np.maximum(below, zero_probability * count.clip(0, 1)),
            np.maximum(at_most, zero_probability),
        )
        return mix_tails((below, at_least), (at_most, above), mid_p_weight)


def build_poisson_test(
    observed: FloatArray, expected: FloatArray, mid_p_weight: float = 0.5
) -> ScaledCountTest:
    """Return the Poisson test: mid-P, or with ``mid_p_weight=1`` Garwood's exact one."""
    size = len(observed)
    return ScaledCountTest(observed, expected, np.full(size, np.inf), mid_p_weight, np.ones(size))


def to_scaled_test(test: CountTest) -> ScaledCountTest:
    """Return the scaled binomial or Poisson count with the same range, mean and variance."""
    if isinstance(test, ScaledCountTest):
        return test
    binomial = test.expected * np.maximum(1 - test.expected / test.max_count, MIN_EXPECTED)
    scale = np.clip(test.variance / binomial, 1e-3, np.where(np.isinf(test.max_count), np.inf, 1))
    return ScaledCountTest(test.observed, test.expected, test.max_count, test.mid_p_weight, scale)
