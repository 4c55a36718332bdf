"""The design effects of clusters and strata on the totals of many groups."""

import numpy as np
import pandas as pd
from scipy import special

from clinpred.numerics.arrays import FloatArray, IntArray, divide_or_nan
from clinpred.numerics.inference.intervals import compute_normal_quantile

_PRIOR_DF = 10
"""The degrees of freedom that the other groups contribute to a group's design effect."""


def estimate_design_effects(
    residuals: FloatArray,
    sds: FloatArray,
    weights: FloatArray,
    variance_weights: FloatArray,
    groups: IntArray,
    units: IntArray,
    unit_strata: IntArray | None,
    small_sample: bool,
) -> FloatArray:
    """Return the variance of each group's weighted total, over that of independent rows.

    ``residuals`` sum to 0 in each group, and ``sds`` are their standard deviations under the model.
    A group that lies within one unit has a design effect of 1. With ``small_sample``, a group's own
    sandwich estimate is corrected for leverage, and averaged with the effect that the pooled
    correlation within units implies, which is our own rule. It is then at least 1, and includes
    (t / z) squared, as in Korn and Graubard (1998).
    """
    unit_count = int(units.max()) + 1
    pair_codes, pairs = pd.factorize(groups * unit_count + units)
    pair_groups, pair_units = np.divmod(pairs, unit_count)
    totals, unit_variances = (
        np.bincount(pair_codes, values)
        for values in (weights * residuals, variance_weights * sds**2)
    )
    unit_counts, model_variance = np.bincount(pair_groups), np.bincount(pair_groups, unit_variances)
    shares = unit_variances / model_variance[pair_groups]
    factors = divide_or_nan(unit_counts, unit_counts - 1)[pair_groups]
    if unit_strata is not None:
        variance = _sum_stratified_squares(
            totals, pair_groups, unit_strata[pair_units], unit_strata
        )
    else:
        factors = 1 / np.maximum(1 - shares, 0.01) if small_sample else np.nan_to_num(factors)
        variance = np.bincount(pair_groups, factors * totals**2)
    independent = np.bincount(groups, variance_weights * residuals**2)
    is_estimable = (unit_counts > 1) & (independent > 1e-12)
    effects = np.where(is_estimable, divide_or_nan(variance, independent), 1)
    if not small_sample:
        return np.maximum(effects, 1e-3)
    pair_ratios = (
        np.bincount(pair_groups, np.bincount(pair_codes, weights * sds) ** 2) / model_variance - 1
    )
    # A sum of squared residuals rests on the effective number of units, and on their few events.
    df = np.minimum(1 / np.bincount(pair_groups, shares**2) - 1, 2 * model_variance) * is_estimable
    correlation = df @ (effects - 1) / max(df @ pair_ratios, 1e-12)
    pooled_effects = 1 + np.clip(correlation, 0, 1) * pair_ratios
    prior_df = np.clip(df.sum() - df, 1e-6, _PRIOR_DF)
    effects = np.maximum((df * effects + prior_df * pooled_effects) / (df + prior_df), 1)
    width_ratios = special.stdtrit(np.maximum(df + prior_df, 1), 0.975) / compute_normal_quantile(
        0.95
    )
    return np.where(unit_counts > 1, effects * width_ratios**2, 1)


def _sum_stratified_squares(
    totals: FloatArray, groups: IntArray, strata: IntArray, unit_strata: IntArray
) -> FloatArray:
    """Return each group's variance as a subpopulation, in which absent units have a total of 0."""
    sizes = np.bincount(unit_strata)
    codes, keys = pd.factorize(groups * len(sizes) + strata)
    n = sizes[keys % len(sizes)]
    squares = np.bincount(codes, totals**2) - np.bincount(codes, totals) ** 2 / n
    return np.bincount(keys // len(sizes), squares * n / (n - 1))
