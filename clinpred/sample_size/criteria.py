"""The arithmetic of Riley's sample size criteria. Each size is a whole number of patients.

Intervals are 95%, with z = 1.96 as in the papers. ``r2`` is free of optimism throughout.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from clinpred.errors import ClinpredError
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.inference.intervals import compute_student_quantile
from clinpred.numerics.tolerance import round_up
from clinpred.options import check_proportion

Z = 1.96
OPTIMISM = 0.05
MAX_PATIENTS = 10**12
_BAND_WIDTH, _MAX_LINEAR_PREDICTOR = 0.004, 40.0


def check_auc(auc: float) -> float:
    """Return ``auc``, if it is from 0.51 to 0.999."""
    if not 0.51 <= check_proportion("auc", auc) <= 0.999:
        raise ClinpredError(t"{Option('auc', auc)} must lie from 0.51 to 0.999. Chance is 0.5.")
    return float(auc)


def round_up_size(size: float) -> int:
    """Return a size rounded up, unless it is whole but for rounding error."""
    if not size <= MAX_PATIENTS:
        raise ClinpredError(
            f"These values would need more than {MAX_PATIENTS:,} patients. "
            "Check them, or ask for less precision."
        )
    return max(int(round_up(size)), 1)


def find_smallest_size(is_sufficient: Callable[[int], bool], start: int) -> int:
    """Return the smallest sufficient size from ``start``; all larger sizes must suffice too."""
    low, high = start - 1, start
    while not is_sufficient(high):
        low, high = high, round_up_size(2 * high)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if is_sufficient(middle) else (middle, high)
    return high


def compute_max_r2_binary(prevalence: float) -> float:
    """Return the Cox-Snell R2 of a perfect model: 1 - exp(2 x null log-likelihood per patient)."""
    return -math.expm1(-2 * _compute_entropy(prevalence))


def compute_max_r2_survival(event_proportion: float) -> float:
    """Return the maximum R2 of an exponential model with this ``event_proportion``."""
    return -math.expm1(2 * event_proportion * (math.log(event_proportion) - 1))


def solve_shrinkage_size(r2: float, parameter_count: int, shrinkage: float) -> int:
    """Return n = p / ((S - 1) log(1 - R2 / S)), for an expected uniform shrinkage factor S."""
    return round_up_size(parameter_count / ((shrinkage - 1) * math.log1p(-r2 / shrinkage)))


def solve_optimism_size(r2: float, parameter_count: int, max_r2: float) -> int:
    """Return the size at which Nagelkerke's apparent R2 is too high by 0.05."""
    return solve_shrinkage_size(r2, parameter_count, r2 / (r2 + OPTIMISM * max_r2))


def solve_prevalence_size(prevalence: float, margin: float) -> int:
    """Return n = (z / margin)^2 x prevalence x (1 - prevalence)."""
    return round_up_size((Z / margin) ** 2 * prevalence * (1 - prevalence))


def solve_risk_size(horizon: float, rate: float, follow_up: float, margin: float) -> int:
    """Return the size at which both limits of 1 - exp(-rate x horizon) lie within the margin."""
    risk = -math.expm1(-rate * horizon)

    def is_sufficient(n: int) -> bool:
        half_width = Z * math.sqrt(rate / (n * follow_up))
        lower, upper = (
            -math.expm1(-max(r, 0) * horizon) for r in (rate - half_width, rate + half_width)
        )
        return max(risk - lower, upper - risk) <= margin

    return find_smallest_size(is_sufficient, 1)


def solve_linear_shrinkage_size(r2: float, parameter_count: int, shrinkage: float) -> int:
    """Return the size at which Copas's factor, 1 - (p - 2) / likelihood ratio, reaches
    ``shrinkage``.

    The expected likelihood ratio first falls with n, as the fit stops being near perfect. Only
    sizes on its rising side count.
    """

    def compute_likelihood_ratio(n: int) -> float:
        return -n * (math.log1p(-r2) + math.log1p(-parameter_count / (n - 1)))

    required_ratio = (parameter_count - 2) / (1 - shrinkage)
    return find_smallest_size(
        lambda n: required_ratio <= compute_likelihood_ratio(n) <= compute_likelihood_ratio(n + 1),
        parameter_count + 2,
    )


def solve_linear_optimism_size(r2: float, parameter_count: int) -> int:
    """Return n = 1 + p (1 - R2) / 0.05."""
    return round_up_size(1 + parameter_count * (1 - r2) / OPTIMISM)


def solve_residual_sd_size(parameter_count: int) -> int:
    """Return Riley's 234 + p, at which the interval of the residual SD lies within 10% of it."""
    return 234 + parameter_count


def solve_mean_size(r2: float, parameter_count: int, sd: float, half_width: float) -> int:
    """Return the size at which t x sd x sqrt((1 - R2) / n) falls to ``half_width``."""

    def is_sufficient(n: int) -> bool:
        t = compute_student_quantile(n - parameter_count - 1, 0.95)
        return bool(t * sd * math.sqrt((1 - r2) / n) <= half_width)

    return find_smallest_size(is_sufficient, parameter_count + 2)


class RiskDistribution(NamedTuple):
    """The proportion of patients in each narrow band of a calibrated model's linear predictor."""

    linear_predictor: FloatArray
    proportion: FloatArray

    @classmethod
    def from_cdf(
        cls, cdf: Callable[[FloatArray], FloatArray], threshold: float | None = None
    ) -> RiskDistribution:
        """Build from the linear predictor's ``cdf``. No band straddles the threshold."""
        edges = (
            np.arange(-_MAX_LINEAR_PREDICTOR, _MAX_LINEAR_PREDICTOR, _BAND_WIDTH)
            + special.logit(threshold or 0.5) % _BAND_WIDTH
        )
        cumulative = cdf(edges)
        cumulative[0], cumulative[-1] = 0, 1
        return cls(edges[1:] - _BAND_WIDTH / 2, np.diff(cumulative))

    @property
    def mean(self) -> float:
        return float(self.proportion @ special.expit(self.linear_predictor))

    def compute_accuracy(self, threshold: float) -> tuple[float, float]:
        """Return sensitivity and specificity."""
        risk = special.expit(self.linear_predictor)
        events, non_events, is_positive = (
            self.proportion * risk,
            self.proportion * (1 - risk),
            risk >= threshold,
        )
        return events[is_positive].sum() / events.sum(), non_events[
            ~is_positive
        ].sum() / non_events.sum()


def build_binormal_cdf(auc: float, prevalence: float) -> Callable[[FloatArray], FloatArray]:
    """Return the distribution of a calibrated linear predictor that is normal in each outcome
    group.

    Its SD is s = sqrt(2) x qnorm(AUC), and its means are logit(prevalence) +/- s^2 / 2.
    """
    sd = math.sqrt(2) * special.ndtri(auc)

    def compute_cdf(linear_predictor: FloatArray) -> FloatArray:
        z = (linear_predictor - special.logit(prevalence)) / sd
        return prevalence * special.ndtr(z - sd / 2) + (1 - prevalence) * special.ndtr(z + sd / 2)

    return compute_cdf


def convert_auc_to_r2(auc: float, prevalence: float) -> float:
    """Return the Cox-Snell R2 of the binormal model, by quadrature where pmsampsize simulates."""
    risks = RiskDistribution.from_cdf(build_binormal_cdf(auc, prevalence))
    gain = _compute_entropy(risks.mean) - risks.proportion @ _compute_entropy(
        special.expit(risks.linear_predictor)
    )
    return -math.expm1(-2 * gain)


def solve_oe_ratio_size(prevalence: float, oe_ratio: float, width: float) -> int:
    """Return n = (1 - prevalence) / (prevalence x se^2), where se is that of log(O/E)."""
    se = math.asinh(width / (2 * oe_ratio)) / Z
    return round_up_size((1 - prevalence) / prevalence / se / se)


def solve_slope_size(risks: RiskDistribution, width: float) -> int:
    """Return the size from one patient's Fisher information for the slope, with the intercept
    estimated too.
    """
    weight = (
        risks.proportion
        * special.expit(risks.linear_predictor)
        * special.expit(-risks.linear_predictor)
    )
    information = (
        weight @ (risks.linear_predictor - np.average(risks.linear_predictor, weights=weight)) ** 2
    )
    return round_up_size((2 * Z / width) ** 2 / max(information, 1e-100))


def solve_auc_size(prevalence: float, auc: float, width: float) -> int:
    """Return the size from Newcombe's variance of the AUC."""
    slope = (1 - auc) / (2 - auc) + auc / (1 + auc)

    def is_sufficient(n: int) -> bool:
        variance = auc * (1 - auc) * (1 + (n / 2 - 1) * slope)
        return 2 * Z * math.sqrt(variance / (prevalence * (1 - prevalence))) / n <= width

    return find_smallest_size(is_sufficient, 2)


def solve_net_benefit_size(
    prevalence: float, threshold: float, sensitivity: float, specificity: float, width: float
) -> int:
    """Return the size from Marsh's variance of net benefit / prevalence."""
    harm = (1 - prevalence) / prevalence * threshold / (1 - threshold)
    variance = (
        sensitivity * (1 - sensitivity) / prevalence
        + harm**2 * specificity * (1 - specificity) / (1 - prevalence)
        + harm**2 * (1 - specificity) ** 2 / (prevalence * (1 - prevalence))
    )
    return round_up_size(variance * (2 * Z / width) ** 2)


def _compute_entropy(risk: FloatArray | float) -> FloatArray:
    return special.entr(risk) + special.entr(1 - risk)
