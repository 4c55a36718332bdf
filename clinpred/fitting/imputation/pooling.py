"""The fits to the completed copies, combined by Rubin's rules."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from clinpred.families.base import BaselineEstimate
from clinpred.fitting.linear_coefficients import BetweenImputation
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.inference.rubin import compute_between_root, compute_between_variance
from clinpred.numerics.linear_algebra import combine_covariance_roots
from clinpred.numerics.optimisation.result import FitResult


def pool_fits(fits: Sequence[FitResult]) -> FitResult:
    """Return the mean coefficients with their total covariance."""
    if (count := len(fits)) == 1:
        return fits[0]
    coef = np.concatenate([fit.coef for fit in fits])
    between = compute_between_root(coef)

    def pool_roots(roots: Iterable[Any]) -> FloatArray:
        within = (root[0] / np.sqrt(count) for root in roots)
        return combine_covariance_roots(between, *within)[None]

    root = pool_roots(fit.covariance_root for fit in fits)
    result = FitResult(fits[0].status, coef=coef.mean(0)[None], covariance_root=root)
    if fits[0].df is not None:
        result.df = np.min([fit.df for fit in fits], axis=0)
    if df_roots := [fit.df_root[0] / np.sqrt(count) for fit in fits if fit.df_root is not None]:
        result.df_root = combine_covariance_roots(*df_roots)[None]
    if any(fit.robust_root is not None for fit in fits):
        result.robust_root = pool_roots(
            fit.covariance_root if fit.robust_root is None else fit.robust_root for fit in fits
        )
    return result


def summarise_between(coef: FloatArray) -> BetweenImputation | None:
    """Return the variation of ``coef`` (copies, columns) between copies; None for one copy."""
    if len(coef) == 1:
        return None
    return BetweenImputation(combine_covariance_roots(compute_between_root(coef)), len(coef))


def pool_baselines(baselines: Sequence[Any], coef: FloatArray) -> BaselineEstimate | None:
    """Return the mean baseline, if the family has one. ``coef`` is (copies, design columns)."""
    if len(baselines) == 1 or baselines[0] is None:
        return baselines[0]
    _, log_hazards, variances, means = map(np.array, zip(*baselines, strict=True))
    between = compute_between_variance(log_hazards + coef[:, 1:] @ means.mean(0).T)
    return BaselineEstimate(
        baselines[0].times, log_hazards.mean(0), variances.mean(0) + between, means.mean(0)
    )
