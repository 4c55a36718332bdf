"""Confidence intervals from an estimate and its variance."""

from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from clinpred.numerics.arrays import FloatArray, divide_or_nan

type Scale = Literal["identity", "log", "logit"]


class Estimate(NamedTuple):
    """An estimate, its standard error, its most nearly normal scale, and degrees of freedom."""

    value: float
    se: float = np.nan
    scale: Scale = "identity"
    df: float = np.inf

    def compute_limits(self, level: float, width_factor: float = 1) -> tuple[float, float]:
        """Return the Wald interval, widened by ``width_factor``."""
        lower, upper = compute_wald_interval(
            self.value, self.se * width_factor, level, self.scale, self.df
        )
        return float(lower), float(upper)


def compute_normal_quantile(level: float) -> float:
    """Return the z of a two-sided interval."""
    return float(special.ndtri(0.5 + level / 2))


def compute_student_quantile(df: float, level: float) -> float:
    """Return the t of a two-sided interval."""
    return float(special.stdtrit(df, 0.5 + level / 2))


def compute_critical_value(level: float, df: FloatArray | float = np.inf) -> FloatArray | float:
    """Return the t of a two-sided interval for each ``df``; z if all are infinite."""
    if np.isposinf(df).all():
        return compute_normal_quantile(level)
    return special.stdtrit(df, 0.5 + level / 2)


def compute_student_width_ratio(df: float, level: float) -> float:
    """Return how many times as wide Student's interval is as the normal one."""
    return compute_student_quantile(df, level) / compute_normal_quantile(level)


def compute_satterthwaite_df(
    squares: FloatArray, weights: FloatArray, variance_weights: FloatArray
) -> float:
    """Return the degrees of freedom of a sum of squares, which are few if outliers dominate it."""
    total, sum_of_squares = weights.sum(), variance_weights @ squares
    variance_of_sum = (variance_weights**2 / weights) @ squares**2 - sum_of_squares**2 / total
    return float(
        np.fmin(
            divide_or_nan(2 * sum_of_squares**2, max(variance_of_sum, 0)), max(round(total) - 1, 1)
        )
    )


def compute_gamma_interval(
    mean: FloatArray, variance: FloatArray, max_term: FloatArray | float, level: float
) -> tuple[FloatArray, FloatArray]:
    """Return Fay and Feuer's (1997) interval for a sum of terms of 0 or more.

    The upper limit allows for one more term, of size ``max_term``.
    """

    def compute_quantile(
        gamma_mean: FloatArray, gamma_variance: FloatArray, probability: float
    ) -> FloatArray:
        return special.gammaincinv(
            divide_or_nan(gamma_mean**2, gamma_variance), probability
        ) * divide_or_nan(gamma_variance, gamma_mean)

    lower = np.where(mean == 0, 0, compute_quantile(mean, variance, (1 - level) / 2))
    return lower, compute_quantile(mean + max_term, variance + max_term**2, (1 + level) / 2)


def compute_normal_p_value(z: FloatArray | float) -> FloatArray:
    """Return the two-sided p-value of a standard normal statistic."""
    return 2 * special.ndtr(-np.abs(z))


def compute_p_value(statistic: FloatArray | float, df: FloatArray | float = np.inf) -> FloatArray:
    """Return the two-sided p-value of a t ``statistic``, or a normal one if ``df`` is infinite."""
    if np.isposinf(df).all():
        return compute_normal_p_value(statistic)
    return 2 * special.stdtr(df, -np.abs(statistic))


def compute_joint_p_value(chi2: float, df: float, denominator_df: float = np.inf) -> float:
    """Return the p-value of ``chi2 / df`` on F; chi-squared if ``denominator_df`` is infinite."""
    if np.isposinf(denominator_df):
        return float(special.chdtrc(df, chi2))
    return float(special.fdtrc(df, denominator_df, chi2 / df))


def transform_to_scale(
    value: FloatArray | float, se: FloatArray | float, scale: Scale
) -> tuple[FloatArray, FloatArray]:
    """Return ``value`` and its delta-method standard error on ``scale``; NaN at a bound."""
    value = np.asarray(value, float)
    if scale == "identity":
        return value, np.asarray(se, float)
    slope = value if scale == "log" else value * (1 - value)
    inside = np.where(slope > 0, value, np.nan)
    return (np.log if scale == "log" else special.logit)(inside), divide_or_nan(se, slope)


def transform_from_scale(value: FloatArray, scale: Scale) -> FloatArray:
    """Return the inverse of the transformation that ``scale`` names."""
    if scale == "identity":
        return value
    return np.exp(np.minimum(value, 700)) if scale == "log" else special.expit(value)


def compute_wald_interval(
    value: FloatArray | float,
    se: FloatArray | float,
    level: float,
    scale: Scale = "identity",
    df: FloatArray | float = np.inf,
) -> tuple[FloatArray, FloatArray]:
    """Return the interval that is symmetric on ``scale``, from Student's t on ``df``."""
    centre, scaled_se = transform_to_scale(value, se, scale)
    half_width = compute_critical_value(level, df) * scaled_se
    return transform_from_scale(centre - half_width, scale), transform_from_scale(
        centre + half_width, scale
    )


def compute_wilson_interval(
    proportion: FloatArray | float, n: FloatArray | float, level: float
) -> tuple[FloatArray, FloatArray]:
    """Return Wilson's score interval for a ``proportion`` of an effective size ``n``."""
    correction = divide_or_nan(compute_normal_quantile(level) ** 2, n)
    half_width = np.sqrt(
        correction * np.maximum(proportion * (1 - proportion), 0) + correction**2 / 4
    )
    lower, upper = (
        (proportion + correction / 2 - half_width) / (1 + correction),
        (proportion + correction / 2 + half_width) / (1 + correction),
    )
    return np.clip(lower, 0, proportion), np.clip(upper, proportion, 1)
