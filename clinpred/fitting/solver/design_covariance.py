"""The covariance of coefficients and of a baseline hazard, for clusters and survey strata."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import block_diag

from clinpred.families.base import BaselineEstimate
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.linear_algebra import combine_covariance_roots, compute_symmetric_root
from clinpred.variance.estimators import ClusterVariance, select_variance_estimator
from clinpred.variance.jackknife import CoefficientJackknife, align_root
lazy from clinpred.fitting.solver.problem import Problem

_MAX_BASELINE_CELLS = 4_000_000
"""The limit on units times event times. Beyond it, the baseline's variance is interpolated."""


class Covariance(NamedTuple):
    """A covariance's ``root``, with degrees of freedom as ``Equation`` describes them."""

    root: FloatArray
    df: float = np.inf
    df_root: FloatArray | None = None

    def add(self, other: Covariance) -> Covariance:
        """Return the covariance of the sum of two independent errors.

        It keeps this one's ``df``, which also applies to a baseline estimated from the same data.
        """
        df_roots = [part.df_root for part in (self, other) if part.df_root is not None]
        if other.df < self.df:
            df_roots.append(other.root * (1 / other.df - 1 / self.df) ** 0.5)
        df_root = combine_covariance_roots(*df_roots) if df_roots else None
        return Covariance(combine_covariance_roots(other.root, self.root), self.df, df_root)


@dataclass(frozen=True, eq=False)
class DesignCovariance:
    """The design-based errors of ``coef``.

    ``root`` is that of the inverse information, with a column for each estimated direction. Errors
    are expressed in that basis, after the level of the baseline hazard if the family has one.
    """

    problem: Problem
    coef: FloatArray
    root: FloatArray

    @cached_property
    def estimator(self) -> ClusterVariance:
        """The estimator for the stacked rows of all imputed copies."""
        model_frame = self.problem.model_frame
        estimator = select_variance_estimator(
            model_frame.stacked_weights, model_frame.weighting,
            np.tile(model_frame.rows, model_frame.copy_count), copy_count=model_frame.copy_count,
        )  # fmt: skip
        assert isinstance(estimator, ClusterVariance)
        return estimator

    @property
    def _baseline_count(self) -> int:
        return int(not self.problem.family.has_intercept)

    @cached_property
    def _row_terms(self) -> tuple[FloatArray, FloatArray]:
        """The score residuals and the factor of the information, in the basis of the errors."""
        scores, factor = self.problem.likelihood.extract(0).linearise(self.coef)
        basis = self.root
        if self._baseline_count:
            basis = block_diag(1 / np.linalg.norm(factor[0]), basis)
        return basis.T @ scores, basis.T @ factor

    @cached_property
    def _whitened(self) -> tuple[FloatArray, CoefficientJackknife]:
        """The root of the factor's cross-products, and the jackknife whitened by it."""
        scores, factor = self._row_terms
        scale = compute_symmetric_root(factor)
        inverse = np.linalg.inv(scale)
        return scale, CoefficientJackknife(self.estimator, inverse @ scores, inverse @ factor)

    @cached_property
    def errors(self) -> FloatArray:
        """The (parameter, error) matrix whose cross-products are the covariance."""
        if not self.estimator.small_sample:
            return self.estimator.compute_unit_errors(self._row_terms[0])
        scale, jackknife = self._whitened
        dispersion = 1.0
        if not self.problem.model_frame.outcome.is_risk:
            weights = self.estimator.weights
            dispersion = weights @ (jackknife.scores**2).sum(0) / len(scale)
        return scale @ jackknife.compute_errors(dispersion)

    def compute_factor(self) -> FloatArray:
        """Return the matrix that turns ``root`` into that of the design-based covariance."""
        return combine_covariance_roots(self.errors[self._baseline_count :])

    def compute_covariance(self, is_firth: bool = False) -> Covariance:
        """Return the covariance with its degrees of freedom.

        Score residuals vanish where the outcome is separated, so if ``is_firth`` no variance
        along an axis is below the model-based one.
        """
        first, estimator = self._baseline_count, self.estimator
        errors = self.errors
        if not estimator.small_sample:
            residual_df = estimator.design_df - (len(errors) - 1)  # as R's survey package
            axes, df = np.eye(len(errors)), np.full(len(errors), max(residual_df, 1))
        else:
            axes, df = self._whitened[1].compute_degrees_of_freedom()
        if is_firth:
            shortfalls = np.maximum(1 - ((axes.T @ errors) ** 2).sum(1), 0)
            errors = np.hstack([errors, axes * np.sqrt(shortfalls)])
        root = self.root @ align_root(errors, axes)[first:]
        df_root = root * np.sqrt(1 / df - 1 / df.max()) if np.ptp(df) else None
        return Covariance(root, float(df.max()), df_root)

    def adjust_baseline(self, baseline: BaselineEstimate) -> BaselineEstimate:
        """Return ``baseline``, in the solver's coordinates, with its design-based variance.

        Its error given the coefficients is regressed on theirs. The slopes move the means at which
        the two are uncorrelated, and the residual is its variance.
        """
        estimator, errors, time_count = self.estimator, self.errors, len(baseline.times)
        unit_count = len(estimator.unit_strata)
        steps = _select_steps(time_count, max(_MAX_BASELINE_CELLS // unit_count, 20))
        totals = self.problem.family.sum_baseline_influence(
            self.problem.likelihood, self.coef, estimator.clusters, unit_count, steps
        )
        # The jackknife corrects the overall level, which all event times share.
        level_scale = (estimator.weights @ self.problem.y) ** -0.5
        level_totals = estimator.sum_by_unit(self._row_terms[0][0] * estimator.weights)
        baseline_errors = np.tile(level_scale * errors[0], (len(steps), 1))
        baseline_errors[:, :unit_count] += estimator.scale_totals(
            totals - level_scale * level_totals
        )
        slopes = baseline_errors @ np.linalg.pinv(errors[1:], rtol=1e-7)
        ratios = ((baseline_errors - slopes @ errors[1:]) ** 2).sum(1) / baseline.variance[steps]
        ratios, *slope_columns = (
            np.interp(np.arange(time_count), steps, values) for values in (ratios, *slopes.T)
        )
        information = self.problem.evaluate_likelihood(self.coef).information
        assert information is not None
        shifts = information[0] @ self.root @ np.reshape(slope_columns, (-1, time_count))
        return baseline._replace(
            variance=baseline.variance * ratios, means=baseline.means - shifts.T
        )


def _select_steps(time_count: int, max_count: int) -> IntArray:
    """Return about ``max_count`` indices of event times at most, denser among the first."""
    if time_count <= max_count:
        return np.arange(time_count)
    grid = np.linspace(0, 1, max_count // 2)
    return np.unique(np.r_[grid * (time_count - 1), time_count**grid - 1].round().astype(np.intp))
