"""The approximate tests that public programmes apply to observed and expected counts."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.counts.count_tests import MIN_EXPECTED, CountTest, Tails, build_poisson_test


@dataclass(frozen=True, eq=False)
class ByarTest(CountTest):
    """Byar's approximation to the exact Poisson test, which is kept below ``exact_below``.

    The lower bound of a count O is O (1 - 1/(9 O) - z / (3 sqrt O))^3; the upper has O + 1 and a
    plus sign (Breslow and Day 1987).
    """

    exact_below: int = 0

    def compute_tails(
        self, count: FloatArray, shift: FloatArray | float, mid_p_weight: float
    ) -> Tails:
        mean = self.compute_mean(shift + np.zeros(len(count)))

        def compute_deviate(k: FloatArray) -> FloatArray:
            return 3 * np.sqrt(k) * (np.cbrt(mean / k) - 1 + 1 / (9 * k))

        low = special.ndtr(-compute_deviate(count + 1))
        high = special.ndtr(compute_deviate(np.maximum(count, MIN_EXPECTED)))
        exact = build_poisson_test(count, self.expected).compute_tails(count, shift, 1.0)
        is_exact = count < self.exact_below
        return np.where(is_exact, exact[0], low), np.where(is_exact, exact[1], high)


@dataclass(frozen=True, eq=False)
class TransformedRatioTest(CountTest):
    """A normal test of log(O/E), or of sqrt(O/E), with ``sd`` between groups on that scale.

    The log of a count under 1/2 is taken at 1/2, or at E if that is less.
    """

    log: bool
    sd: FloatArray | float = 0.0

    @property
    def precision(self) -> FloatArray:
        """One over the variance of the transformed ratio within a group."""
        return self.expected * (1 if self.log else 4)

    def compute_tails(
        self, count: FloatArray, shift: FloatArray | float, mid_p_weight: float
    ) -> Tails:
        if self.log:
            difference = (
                np.log(np.maximum(count, np.minimum(0.5, self.expected)) / self.expected) - shift
            )
        else:
            difference = np.sqrt(count / self.expected) - np.exp(np.minimum(shift, 200) / 2)
        z = difference / np.sqrt(1 / self.precision + self.sd**2)
        return special.ndtr(z), special.ndtr(-z)


def estimate_trimmed_sd(z: FloatArray, precision: FloatArray) -> float:
    """Return the SHMI's SD between groups: by moments, without the top and bottom tenths of z."""
    decile = 10 * (np.argsort(np.argsort(z)) + 1) // (len(z) + 1)
    is_retained = (decile > 0) & (decile < 9)
    return _estimate_moment_sd(z[is_retained], precision[is_retained])


def estimate_winsorised_sd(z: FloatArray, precision: FloatArray) -> float:
    """Return Spiegelhalter's (2005) SD: by moments, with z clipped at centiles 10 and 90."""
    return _estimate_moment_sd(np.clip(z, *np.quantile(z, [0.1, 0.9])), precision)


def _estimate_moment_sd(z: FloatArray, precision: FloatArray) -> float:
    return float(
        np.sqrt(
            max(
                0,
                (z @ z - (len(z) - 1))
                / (precision.sum() - precision @ precision / precision.sum()),
            )
        )
    )
