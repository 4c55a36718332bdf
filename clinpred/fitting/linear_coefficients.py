"""Coefficients with their uncertainty, and intervals for their linear combinations."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from clinpred.numerics.arrays import FloatArray, compute_percentiles
from clinpred.numerics.inference.intervals import compute_normal_quantile
from clinpred.numerics.inference.rubin import compute_barnard_rubin_df


class BetweenImputation(NamedTuple):
    """The root (coefficients, rank) of (1 + 1/m) B in Rubin's rules, and ``count``, which is m."""

    root: FloatArray
    count: int  # type: ignore[assignment]


class LinearCoefficients(NamedTuple):
    """Coefficients whose inverse link is the prediction; for a Cox model, at one horizon.

    Their uncertainty is either ``covariance_root``, whose product with its transpose is the
    covariance, or ``draws`` of shape (draws, coefficients). ``Equation`` describes the other
    fields. In all methods, ``x`` has shape (coefficients, rows).
    """

    coef: FloatArray
    covariance_root: FloatArray | None
    draws: FloatArray | None
    df: float = np.inf
    between_imputation: BetweenImputation | None = None
    df_root: FloatArray | None = None

    def map_roots(self, transform: Callable[[FloatArray], FloatArray]) -> LinearCoefficients:
        """Return a copy with ``transform`` applied to each root, of shape (coefficients, rank)."""
        root, between, df_root = self.covariance_root, self.between_imputation, self.df_root
        return self._replace(
            covariance_root=None if root is None else transform(root),
            between_imputation=between and between._replace(root=transform(between.root)),
            df_root=None if df_root is None else transform(df_root),
        )

    def transform(self, matrix: FloatArray) -> LinearCoefficients:
        """Return the distribution of ``matrix @ coef``. There must be no ``draws``."""
        return self.map_roots(matrix.__matmul__)._replace(coef=matrix @ self.coef)

    def compute_variance(self, x: FloatArray) -> FloatArray:
        """Return the variance of ``coef @ x`` under ``covariance_root``."""
        assert self.covariance_root is not None
        return _sum_squared_projections(self.covariance_root, x)

    def compute_df(self, x: FloatArray, variance: FloatArray | None = None) -> FloatArray | float:
        """Return the degrees of freedom of ``coef @ x`` (Barnard and Rubin 1999).

        ``variance`` is its total variance; by default, ``compute_variance(x)``.
        """
        if self.between_imputation is None and self.df_root is None:
            return self.df
        variance = (self.compute_variance(x) if variance is None else variance) + 1e-300
        inverse_df = np.full(len(variance), 1 / self.df)
        if self.df_root is not None:
            inverse_df += _sum_squared_projections(self.df_root, x) / variance
        with np.errstate(divide="ignore", over="ignore"):
            df = 1 / inverse_df
        if self.between_imputation is None:
            return df
        root, count = self.between_imputation
        return compute_barnard_rubin_df(_sum_squared_projections(root, x) / variance, count, df)

    def compute_half_widths(
        self, x: FloatArray, level: float, added_variance: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the lower and upper half-widths for ``coef @ x``, and the standard error.

        ``added_variance`` is that of an independent normal error. It and each result are (rows,).
        """
        if self.draws is None:
            variance = self.compute_variance(x)
            if added_variance is not None:
                variance += added_variance
            se = np.sqrt(variance)
            half_width = special.stdtrit(self.compute_df(x, variance), 0.5 + level / 2) * se
            return half_width, half_width, se
        deviations = x.T @ (self.draws - self.coef).T
        se = deviations.std(1, ddof=1)
        deviations.sort(1)
        low, high = compute_percentiles(deviations, np.array([1 - level, 1 + level]) / 2)
        below, above = np.maximum(-low, 0), np.maximum(high, 0)
        if added_variance is None:
            return below, above, se
        sd = np.sqrt(added_variance)
        added_width = compute_normal_quantile(level) * sd
        return np.hypot(below, added_width), np.hypot(above, added_width), np.hypot(se, sd)


def _sum_squared_projections(root: FloatArray, x: FloatArray) -> FloatArray:
    projections = root.T @ x
    return np.einsum("kn,kn->n", projections, projections)
