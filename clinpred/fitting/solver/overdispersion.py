"""Covariances and tests for outcomes whose variance differs from the family's."""

import numpy as np
from scipy import special

from clinpred.fitting.solver.design_covariance import DesignCovariance
from clinpred.fitting.solver.problem import Problem
from clinpred.numerics.arrays import BoolArray, FloatArray, divide_or_nan, dot
from clinpred.numerics.chunking import split_into_chunks
from clinpred.numerics.inference.intervals import compute_joint_p_value, compute_satterthwaite_df
from clinpred.numerics.linear_algebra import (
    compute_inverse_root,
    compute_null_space,
)
from clinpred.numerics.matrices import compute_gram
from clinpred.variance.estimators import select_variance_estimator

MIN_DENOMINATOR_DF = 10
"""The F test's minimum. Satterthwaite's estimate is too low where one large count dominates."""


def compute_dispersion(problem: Problem, coef: FloatArray, parameter_count: int) -> float:
    """Return Pearson's statistic divided by its degrees of freedom."""
    return float(
        _compute_pearson_dispersion(problem, coef, problem.model_frame.weights, parameter_count)
    )


def compute_residual_df(problem: Problem, parameter_count: int) -> float:
    """Return the number of patients less ``parameter_count``, and at least 1."""
    return float(max(round(problem.model_frame.weights.sum()) - parameter_count, 1))


def _compute_pearson_dispersion(
    problem: Problem, coef: FloatArray, weights: FloatArray, parameter_count: int
) -> FloatArray:
    weights = problem.model_frame.stack_weights(weights)
    mean = problem.predict_mean(coef)
    family = problem.estimate_outcome(coef).family
    squares = (problem.y - mean) ** 2 / np.maximum(family.compute_variance(mean), 1e-300)
    residual_df = weights.sum(-1) - parameter_count
    return divide_or_nan(dot(weights, squares), residual_df * (residual_df > 1e-6))


def is_overdispersed(problem: Problem, coef: FloatArray, parameter_count: int) -> bool:
    """Return whether counts have more than Poisson variance.

    The result is False for sampling weights and clusters, whose covariance is always robust.
    """
    return bool(_detect_overdispersion(problem, coef, problem.model_frame.weights, parameter_count))


def _detect_overdispersion(
    problem: Problem, coef: FloatArray, weights: FloatArray, parameter_count: int
) -> BoolArray:
    model_frame = problem.model_frame
    if (
        problem.family.has_dispersion
        or model_frame.outcome.is_risk
        or model_frame.weighting.is_design_based
        or problem.is_risk_ratio
    ):
        return np.zeros(weights.shape[:-1], bool)
    mean = problem.predict_mean(coef)
    return problem.family.detect_overdispersion(
        problem.y, mean, problem.model_frame.stack_weights(weights), parameter_count
    )


def compute_deviance_inflation(
    problem: Problem, coef: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return the quasi-AIC's divisor of each deviance (batch,): 1 unless overdispersed.

    Where the variance grows faster than the mean, the largest counts dominate both the information
    and its error. The divisor is therefore the larger of Pearson's dispersion and its mean-weighted
    version. For a risk ratio it is the weighted version, which is below 1.
    """
    if problem.is_risk_ratio:
        stacked_weights = problem.model_frame.stack_weights(weights)
        mean = problem.predict_mean(coef)
        return np.maximum(
            dot(stacked_weights, (problem.y - mean) ** 2) / dot(stacked_weights, mean), 1e-8
        )
    if not (is_inflated := _detect_overdispersion(problem, coef, weights, problem.size)).any():
        return np.ones(len(weights))
    stacked_weights = problem.model_frame.stack_weights(weights)
    mean = problem.predict_mean(coef)
    information = stacked_weights * mean
    leverage = np.minimum(problem.size * mean / information.sum(1, keepdims=True), 0.5)
    weighted_dispersion = dot(
        stacked_weights, (problem.y - mean) ** 2 / (1 - leverage)
    ) / information.sum(1)
    return np.fmax(
        np.fmax(
            _compute_pearson_dispersion(problem, coef, weights, problem.size), weighted_dispersion
        )
        * is_inflated,
        1,
    )


def run_likelihood_ratio_test(
    problem: Problem,
    coef: FloatArray,
    statistic: float,
    df: int,
    null_directions: FloatArray | None = None,
) -> tuple[float, float]:
    """Return the statistic and its p-value, for a smaller model against this fit.

    For overdispersed counts it is divided by the robust covariance's inflation, averaged over
    directions with itself as weight, and referred to F since that is an estimate. With a scale,
    ``statistic`` is n times the log ratio of deviances, and the test is F. For a risk ratio or a
    sampling design, ``null_directions`` has as columns the directions in which the smaller model
    was estimated.
    """
    if problem.family.has_scale:
        patient_count = problem.model_frame.weights.sum()
        deviance = float(problem.compute_deviance(coef, problem.model_frame.weights))
        reduction = deviance * np.expm1(min(statistic / patient_count, 300))
        if not problem.model_frame.weighting.is_design_based:
            chi2 = reduction / max(compute_dispersion(problem, coef, len(coef)), 1e-300)
            residual_df = compute_residual_df(problem, len(coef))
            return statistic, compute_joint_p_value(chi2, df, residual_df)
        statistic = reduction
    if problem.needs_sandwich or problem.model_frame.weighting.is_design_based:
        null_directions = np.empty((len(coef), 0)) if null_directions is None else null_directions
        return _adjust_by_design_effects(problem, coef, statistic, null_directions)
    if not is_overdispersed(problem, coef, len(coef)):
        return statistic, float(special.chdtrc(df, statistic))
    information = problem.evaluate_likelihood(coef).information
    assert information is not None
    inflations = _compute_inflations(problem, coef, compute_inverse_root(information[0]))[0]
    statistic /= float(inflations @ inflations / inflations.sum())
    weights = problem.model_frame.stacked_weights
    squares = (problem.y - problem.predict_mean(coef)) ** 2
    residual_df = max(compute_satterthwaite_df(squares, weights, weights), MIN_DENOMINATOR_DF)
    return statistic, float(special.fdtrc(df, residual_df, statistic / df))


def _adjust_by_design_effects(
    problem: Problem, coef: FloatArray, statistic: float, null_directions: FloatArray
) -> tuple[float, float]:
    """Return Rao and Scott's (1984) first-order statistic and second-order p-value."""
    information = problem.evaluate_likelihood(coef).information
    assert information is not None
    root = compute_inverse_root(information[0])
    tested = compute_null_space(np.linalg.solve(root, null_directions).T)
    factor = tested.T @ compute_sandwich_factor(problem, coef, root)
    design_effects = np.zeros(len(factor)) + 1e-100
    design_effects[: min(factor.shape)] += np.linalg.svdvals(factor) ** 2
    scale = design_effects @ design_effects / design_effects.sum()
    denominator_df = problem.model_frame.variance_estimator.get_degrees_of_freedom()
    p_value = compute_joint_p_value(statistic / scale, design_effects.sum() / scale, denominator_df)
    return statistic / float(design_effects.mean()), p_value


def compute_sandwich_factor(problem: Problem, coef: FloatArray, root: FloatArray) -> FloatArray:
    """Return the matrix that turns ``root``, of the inverse information, into the sandwich's."""
    if problem.model_frame.weighting.has_units:
        return DesignCovariance(problem, coef, root).compute_factor()
    model_frame, scores = problem.model_frame, problem.likelihood.compute_score_residuals(coef)
    scores = scores.reshape(len(coef), problem.model_frame.copy_count, -1).mean(1)
    estimator = select_variance_estimator(model_frame.weights, model_frame.weighting, robust=True)
    return estimator.compute_covariance_root(root.T @ scores)


def compute_robust_root(problem: Problem, coef: FloatArray, root: FloatArray) -> FloatArray:
    """Convert the root of the model-based covariance into that of the HC3 sandwich.

    A sandwich is unstable in small samples, so in no direction may it fall below the
    quasi-Poisson covariance, nor that below the Poisson.
    """
    inflations, directions = _compute_inflations(problem, coef, root)
    return root @ directions * np.sqrt(inflations)


def _compute_inflations(
    problem: Problem, coef: FloatArray, root: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the eigenvalues and eigenvectors of the HC3 meat in the basis ``root``.

    The eigenvalues are at least 1, and at least Pearson's dispersion.
    """
    weights, size = problem.model_frame.stacked_weights, root.shape[1]
    mean = problem.predict_mean(coef)
    meat = np.zeros((size, size))
    scores, information = problem.family.compute_working_terms(problem.y, mean)
    for chunk in split_into_chunks(len(mean)):
        whitened = problem.combine_columns(root.T, chunk)
        leverage = information[chunk] * np.einsum("kn,kn->n", whitened, whitened)
        residual = scores[chunk] / np.maximum(1 - leverage, 0.01)
        meat += compute_gram(whitened, (weights[chunk] * residual**2)[None])[0]
    eigenvalues, directions = np.linalg.eigh(meat)
    return np.maximum(eigenvalues, max(compute_dispersion(problem, coef, size), 1)), directions
