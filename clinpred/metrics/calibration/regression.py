"""Regressions of the outcome on the linear predictor: the calibration line and curve."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import (
    Array,
    BoolArray,
    FloatArray,
    compute_quantiles,
    divide_or_nan,
    dot,
)
from clinpred.numerics.chunking import map_chunks, sum_chunks
from clinpred.numerics.likelihoods.cox import CoxLikelihood, RiskSets
from clinpred.numerics.likelihoods.glm import GlmLikelihood, Likelihood
from clinpred.numerics.linear_algebra import compute_matrix_root
from clinpred.numerics.links import Link
from clinpred.numerics.matrices import compute_linear_predictor, compute_quadratic_form
from clinpred.numerics.optimisation.newton import (
    add_diagonal_jitter,
    is_well_conditioned,
    maximise_objective,
)
from clinpred.numerics.optimisation.outliers import (
    GROSS_DISTANCE,
    find_outlier_groups,
    repair_solution,
)
from clinpred.numerics.optimisation.penalties import Firth
from clinpred.numerics.splines import build_restricted_cubic_basis, get_knot_probabilities


@dataclass(frozen=True, eq=False)
class WeightedPoints:
    """The (resample, point) linear predictors and weights of rows or bins, and their outcomes."""

    linear_predictor: FloatArray
    y: Array
    weights: FloatArray

    @cached_property
    def total_weight(self) -> FloatArray:
        """The sum of the weights in each resample."""
        return self.weights.sum(-1)

    def compute_mean(self, values: Array) -> FloatArray:
        """Return the weighted mean of ``values`` in each resample."""
        return divide_or_nan(dot(self.weights, values), self.total_weight)

    def find_outliers(self, resample: int) -> list[BoolArray]:
        """Return masks of the gross outliers among the points with weight in ``resample``."""
        values, has_weight = self.linear_predictor[resample], self.weights[resample] > 0
        median = np.quantile(values[has_weight], 0.5, method="higher")
        return find_outlier_groups(np.where(has_weight, values, median)[None], GROSS_DISTANCE)


@dataclass(frozen=True, eq=False)
class CalibrationFit:
    """A line or, with ``knots``, a restricted cubic spline in the standardised linear predictor.

    Every field has a leading resample axis.
    """

    mean: FloatArray
    sd: FloatArray
    knots: FloatArray | None
    coef: FloatArray
    converged: BoolArray
    information: FloatArray | None = None

    def __call__(self, x: FloatArray) -> FloatArray:
        """Return the fitted outcome at the linear predictors ``x``, on the scale of the link."""
        return map_chunks(
            lambda chunk: compute_linear_predictor(self.coef, self._build_chunk(chunk)), x
        )

    def build_design(self, x: FloatArray) -> FloatArray:
        """Return the (resample, coefficient, point) constant and basis at ``x``."""
        return map_chunks(self._build_chunk, x)

    def standardise(self, x: FloatArray) -> FloatArray:
        """Return ``x`` in standard deviations from the mean of the case mix."""
        return (x - self.mean[:, None]) / self.sd[:, None]

    def _build_chunk(self, x: FloatArray) -> FloatArray:
        z = self.standardise(x)
        basis = z[:, None] if self.knots is None else build_restricted_cubic_basis(z, self.knots)
        return np.concatenate([np.ones((len(z), 1, z.shape[1])), basis], axis=1)


@dataclass(frozen=True, eq=False)
class CalibrationRegression:
    """A GLM of ``points``, or with ``risk_sets`` a Cox model whose intercept is its baseline.

    ``case_mix`` determines the standardisation and the knots.
    """

    link: Link
    points: WeightedPoints
    case_mix: WeightedPoints
    risk_sets: RiskSets | None
    tolerance: float

    @cached_property
    def line(self) -> CalibrationFit:
        """The calibration line, fitted from a start at perfect calibration."""
        x, weights = self.case_mix.linear_predictor, self.case_mix.weights
        mean = self.case_mix.compute_mean(x)
        squares = sum_chunks(lambda chunk, w: dot(w, (chunk - mean[:, None]) ** 2), x, weights)
        sd = np.sqrt(divide_or_nan(squares, self.case_mix.total_weight))
        is_variable = sd > 1e-10 * (1 + np.abs(mean))
        start = np.array([mean, sd * is_variable]).T
        if self.link.name != "identity":
            # Newton's method can diverge from extreme predictions: start at the null model.
            is_extreme = (sd > 3) | (np.abs(self._null_intercept - mean) > 3)
            start[is_extreme, 0], start[is_extreme, 1] = self._null_intercept[is_extreme], 0
        fit = self._fit(
            CalibrationFit(mean, np.where(is_variable, sd, np.inf), None, start, is_variable)
        )
        return replace(fit, converged=fit.converged & is_variable)

    def fit_curve(self, knot_count: int, use_firth: bool) -> CalibrationFit:
        """Return the spline. With ``use_firth``, separation is handled by Firth's method."""
        line, probabilities = self.line, get_knot_probabilities(knot_count)
        x = self.case_mix.linear_predictor
        knots = line.standardise(compute_quantiles(x, self.case_mix.weights, probabilities))
        # Where ties make quantiles coincide, the knots are spaced over the range instead.
        if (is_tied := ~(np.diff(knots) > 1e-3).all(1)).any():
            z = line.standardise(x)[is_tied]
            knots[is_tied] = (
                z.min(1)[:, None] + np.maximum(np.ptp(z, 1), 1)[:, None] * probabilities
            )
        coef = np.zeros((len(knots), knot_count))
        coef[:, 0] = self._null_intercept
        coef[line.converged, :2] = line.coef[line.converged]
        start = replace(line, knots=knots, coef=coef)
        fit = self._fit(start)
        return self._fit(start, firth=True) if use_firth and not fit.converged.all() else fit

    def compute_influence(self, fit: CalibrationFit, predictions: Predictions) -> FloatArray:
        """Return the (coefficient, row) influence, for a batch of one, without a Cox baseline."""
        inverse = _invert_information(fit)
        return inverse @ self._compute_score_residuals(fit, inverse, predictions)

    def compute_covariance_root(self, fit: CalibrationFit, predictions: Predictions) -> FloatArray:
        """Return a root of the covariance of the coefficients, for a batch of one."""
        inverse, estimator = _invert_information(fit), predictions.variance_estimator
        if estimator.is_model_based:
            root = compute_matrix_root(inverse)
        else:
            residuals = self._compute_score_residuals(fit, inverse, predictions)
            root = inverse @ estimator.compute_covariance_root(residuals)
        if self.risk_sets is None:
            return root
        if predictions.weighting.has_units:
            influence = inverse @ residuals
            baseline_influence = self._compute_baseline_influence(fit, influence)
            return estimator.compute_covariance_root(np.vstack([baseline_influence, influence]))
        root = root * np.copysign(1, root[0])  # otherwise rounding sets the signs of the draws
        likelihood = self._build_likelihood(fit)
        assert isinstance(likelihood, CoxLikelihood)
        _, variance, means = likelihood.estimate_baseline(fit.coef[0, 1:])
        return np.block(
            [[-means[-1] @ root, np.sqrt(variance[-1])], [root, np.zeros((len(root), 1))]]
        )

    def _compute_baseline_influence(self, fit: CalibrationFit, influence: FloatArray) -> FloatArray:
        """Return the influence on a Cox model's intercept, given that on its coefficients."""
        likelihood = self._build_likelihood(fit)
        assert isinstance(likelihood, CoxLikelihood) and self.risk_sets is not None
        x, fractions = likelihood.compute_fractions(fit.coef[:, 1:], np.arange(1))
        steps = fractions.mass / fractions.total
        direct = -fractions.distribute_events(1 / fractions.total)[0] / likelihood.weights[0]
        jumps = likelihood.sum_by_event_time(steps) / likelihood.sum_by_event_time(fractions.mass)
        direct[self.risk_sets.event_rows] += jumps[0].repeat(self.risk_sets.tie_counts)
        means = fractions.compute_means(x)[0] @ steps[0]
        return (direct[np.argsort(self.risk_sets.order)] - means @ influence) / steps.sum()

    def _compute_score_residuals(
        self, fit: CalibrationFit, inverse: FloatArray, predictions: Predictions
    ) -> FloatArray:
        """Return score residuals that allow for censoring weights; for counts and means, HC3's."""
        likelihood, coef = self._build_likelihood(fit), fit.coef[0]
        if self.risk_sets is not None:
            return likelihood.compute_score_residuals(coef[1:])
        residuals = predictions.compute_influence(likelihood.compute_score_residuals(coef))
        if predictions.outcome.is_risk or not predictions.weighting.small_sample:
            return residuals
        (design,) = fit.build_design(self.points.linear_predictor)
        leverage = compute_quadratic_form(inverse, design)
        leverage *= self.link.mean_derivative(self.link.inverse(coef @ design))
        if predictions.weighting.is_sampling:
            leverage *= predictions.weights
        return residuals / np.maximum(1 - leverage, 0.05)

    @cached_property
    def _null_intercept(self) -> FloatArray:
        return self.link.forward(self.points.compute_mean(self.points.y))

    @cached_property
    def _sorted_points(self) -> list[FloatArray]:
        assert self.risk_sets is not None
        return [*map(self.risk_sets.sort_rows, (self.points.linear_predictor, self.points.weights))]

    def _build_likelihood(self, fit: CalibrationFit) -> Likelihood:
        if self.risk_sets is None:
            design = fit.build_design(self.points.linear_predictor)
            return GlmLikelihood(self.link, design, self.points.y, self.points.weights)
        x, weights = self._sorted_points
        return CoxLikelihood(self.risk_sets, fit.build_design(x)[:, 1:], weights)

    def _fit(self, start: CalibrationFit, firth: bool = False) -> CalibrationFit:
        likelihood = self._build_likelihood(start)
        coef = start.coef if self.risk_sets is None else start.coef[:, 1:]
        objective = Firth(likelihood) if firth else likelihood
        fit = maximise_objective(objective, coef, tolerance=self.tolerance, steps=40)
        # A loose tolerance ends on a longer step, so only a long one indicates divergence.
        converged = fit.converged & (np.abs(fit.step).max(1) < 0.05 * likelihood.unit**0.5)
        # A spline's columns are correlated, so only a line's conditioning indicates an outlier.
        is_reliable = converged & (start.knots is not None or is_well_conditioned(fit.information))
        for row in np.flatnonzero(~is_reliable & np.isfinite(start.sd)).tolist():
            if groups := self.points.find_outliers(row):
                repair_solution(fit, likelihood, np.arange(len(coef)), [row], groups, firth)
                converged[row] = fit.has_finite_maximum[row]
        coef = fit.coef
        if isinstance(likelihood, CoxLikelihood):
            intercept = np.nan_to_num(likelihood.compute_log_hazard(coef), nan=-30)
            coef = np.column_stack([intercept, coef])
        return replace(start, coef=coef, converged=converged, information=fit.information)


def _invert_information(fit: CalibrationFit) -> FloatArray:
    assert fit.information is not None
    return np.linalg.inv(add_diagonal_jitter(fit.information[0]))
