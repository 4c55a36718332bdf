"""Recalibration of each block's baseline hazard, and of its slope."""

import numpy as np

from clinpred.errors import FitError, format_values
from clinpred.fitting.equation import HistoryStep, compute_signature
from clinpred.fitting.imputation.pooling import summarise_between
from clinpred.fitting.model_frame import ModelFrame
from clinpred.fitting.recalibration.prevalence import update_coefficients
from clinpred.fitting.solver.design_covariance import Covariance
from clinpred.fitting.solver.estimation import compute_covariance
from clinpred.fitting.solver.whitening import WhiteningTransform
from clinpred.fitting.stacked.equation import StackedEquation
from clinpred.fitting.stacked.problem import StackedProblem
from clinpred.fitting.stacked.training import estimate_baselines, require_all_events
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.likelihoods.glm import ReparameterizedLikelihood
from clinpred.numerics.optimisation.newton import maximise_objective


def recalibrate_blocks(
    equation: StackedEquation,
    input_rows: ModelFrame,
    model_frame: ModelFrame,
    method: str,
    sample_description: str,
) -> StackedEquation:
    """Return ``equation`` with new baselines; for "slope", with a slope per block."""
    problem = StackedProblem(model_frame, WhiteningTransform.from_means(model_frame))
    require_all_events(problem)
    coef, directions, slopes = _fit_lines(problem, equation.coef, method == "slope")
    part_directions = [directions[index, index] for _, index in problem.parts]
    jacobian, noise, inverse = _propagate_errors(problem, coef, directions, part_directions)
    between = None
    if model_frame.copy_count > 1:
        # One Newton step from the stacked estimate gives the estimate of each copy.
        copies = (StackedProblem(copy, problem.whitening) for copy in model_frame.split_copies())
        gradients = np.concatenate([copy.evaluate_likelihood(coef).gradient for copy in copies])
        between = summarise_between(problem.to_design_coefficients(gradients @ inverse))
    summary = f"a new baseline hazard for each {equation.family.block_name}"
    if method == "slope":
        summary += ", and slopes " + ", ".join(f"{slope:.4f}" for slope in slopes)
    step = HistoryStep(
        method,
        f"Recalibrated on {sample_description}: {summary}.",
        {"slope": slopes[0]} | {f"slope_{k}": slopes[k] for k in range(1, len(slopes))},
        compute_signature(input_rows.inputs, input_rows.y, input_rows.weights),
    )
    updated = update_coefficients(
        equation,
        problem.to_design_coefficients(coef),
        jacobian * np.tile(slopes, len(equation.design.names)),
        noise,
        step,
        float(np.average(problem.y, weights=model_frame.stacked_weights)),
        between,
    )
    baselines = estimate_baselines(problem, coef, part_directions)
    return updated.with_baselines([b.to_baseline(model_frame.time) for b in baselines if b])


def _fit_lines(
    problem: StackedProblem, design_coef: FloatArray, has_slope: bool
) -> tuple[FloatArray, FloatArray, list[float]]:
    """Return the coefficients, the estimated directions (coefficients, parameters) and slopes."""
    previous, count = problem.whitening.to_solver @ design_coef, problem.block_count
    if not has_slope:
        return previous, np.empty((problem.size, 0)), [1.0] * count
    sds = problem.combine_columns(previous).std(1)
    in_block = np.arange(problem.size)[:, None] % count == np.arange(count)
    directions = previous[:, None] * in_block / np.maximum(sds, 1e-10)
    likelihood = ReparameterizedLikelihood(problem.likelihood, directions.T, np.inf)
    fit = maximise_objective(likelihood, np.zeros((1, count)), steps=300)
    slopes = fit.coef[0] / np.maximum(sds, 1e-10)
    if not fit.has_finite_maximum[0] or (sds < 1e-10).any() or (slopes <= 0).any():
        raise FitError(
            t"Each {problem.family.block_name} needs a finite, positive calibration slope, but the "
            t"estimates are {format_values(slopes.round(3).tolist())}. Check the outcome's coding, "
            t"or use {Option('method', 'intercept')} or 'refit'."
        )
    return directions @ fit.coef[0], directions, slopes.tolist()


def _propagate_errors(
    problem: StackedProblem, coef: FloatArray, directions: FloatArray, by_part: list[FloatArray]
) -> tuple[FloatArray, Covariance, FloatArray]:
    """Return ``update_coefficients``' jacobian and noise, and the inverse information."""
    information = problem.evaluate_likelihood(coef).information
    assert information is not None
    information = information[0]
    inverse = directions @ np.linalg.inv(directions.T @ information @ directions) @ directions.T
    covariances = [
        compute_covariance(part, coef[index], information[index, index], part_directions)
        for (part, index), part_directions in zip(problem.parts, by_part, strict=True)
    ]
    root, df, df_root = problem.join_covariances(coef, covariances, by_part)
    df_root = None if df_root is None else problem.to_design_root(df_root)
    jacobian = (np.eye(problem.size) - inverse @ information) @ problem.whitening.to_solver
    noise = Covariance(problem.to_design_root(root), df, df_root)
    return problem.to_design_root(jacobian), noise, inverse
