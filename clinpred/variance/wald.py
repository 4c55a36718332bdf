"""Joint Wald tests with an estimated covariance."""

import numpy as np

from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.inference.intervals import compute_joint_p_value


def compute_wald_statistic(values: FloatArray, root: FloatArray) -> float:
    """Return chi-squared for ``values`` with the covariance ``root @ root.T``; NaN if singular."""
    errors = np.linalg.norm(root, axis=1)
    if not errors.all():
        return np.nan
    # Standardising first keeps the rank independent of the predictors' units.
    whitened, _, rank, _ = np.linalg.lstsq(root / errors[:, None], values / errors)
    return float(np.hypot.reduce(whitened).clip(max=1e100) ** 2) if rank == len(values) else np.nan


def compute_wald_p_value(chi2: float, count: int, df: float, is_hotelling: bool) -> float:
    """Return the p-value of ``count`` constraints, whose covariance has ``df`` degrees of freedom.

    Clusters estimate the whole matrix and not one scale, for which ``is_hotelling`` selects T2
    (Korn and Graubard 1990). That is NaN unless ``df`` is above ``count - 1``.
    """
    if is_hotelling and np.isfinite(df):
        chi2, df = chi2 * (df - count + 1) / df, df - count + 1
    return compute_joint_p_value(chi2, count, df) if df > 0 else np.nan
