"""Rubin's rules for estimates from multiply imputed data."""

import numpy as np

from clinpred.numerics.arrays import FloatArray


def compute_between_variance(estimates: FloatArray) -> FloatArray:
    """Return (1 + 1/m) B, from the m ``estimates`` along the first axis."""
    return (1 + 1 / len(estimates)) * estimates.var(0, ddof=1)


def compute_between_root(estimates: FloatArray) -> FloatArray:
    """Return a root (coefficients, m) of (1 + 1/m) B, from ``estimates`` (m, coefficients)."""
    count = len(estimates)
    return (estimates - estimates.mean(0)).T * np.sqrt((1 + 1 / count) / (count - 1))


def compute_barnard_rubin_df(
    between_fraction: FloatArray, count: float, complete_df: FloatArray | float = np.inf
) -> FloatArray:
    """Return the degrees of freedom of Barnard and Rubin (1999), for ``count`` imputations.

    ``between_fraction`` is (1 + 1/m) B over the total variance.
    """
    fraction = np.minimum(between_fraction, 0.999)
    with np.errstate(divide="ignore", over="ignore"):
        inverse = np.divide(1, complete_df)
        observed = inverse * (1 + 3 * inverse) / (1 + inverse) / (1 - fraction)
        return 1 / (observed + fraction**2 / (count - 1))


def pool_wald_test(
    estimates: FloatArray, between: FloatArray, count: int, complete_df: float = np.inf
) -> tuple[float, float]:
    """Return chi-squared and the denominator's df of the D1 test (Li, Raghunathan and Rubin 1991).

    ``estimates`` and their covariance ``between`` imputations, (1 + 1/m) B, are transformed so
    that their total covariance is the identity. A finite ``complete_df`` enters as it does for
    Barnard and Rubin.
    """
    size, within = len(estimates), np.eye(len(estimates)) - between
    increase = np.trace(np.linalg.solve(within, between)) / size + 1e-100
    chi2 = estimates @ np.linalg.solve(within, estimates) / (1 + increase)
    if (between_df := size * (count - 1)) > 4:
        df = 4 + (between_df - 4) * (1 + (1 - 2 / between_df) / increase) ** 2
    else:
        df = between_df * (1 + 1 / size) * (1 + 1 / increase) ** 2 / 2
    observed_df = compute_barnard_rubin_df(increase / (1 + increase), np.inf, complete_df)
    return float(chi2), float(1 / (1 / df + 1 / observed_df))


def compute_missing_information(between_fraction: FloatArray, df: FloatArray | float) -> FloatArray:
    """Return the fraction of missing information, which ``mice::pool`` calls ``fmi``."""
    return between_fraction + (1 - between_fraction) * 2 / (df + 3)
