"""Refits of a fitted model under resampling weights, including any imputation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clinpred.errors import FitError
from clinpred.fitting.imputation.multiple_imputation import add_auxiliary, draw_imputations
from clinpred.fitting.imputation.predictor_imputer import (
    PredictorImputer,
    compute_average_prediction,
)
from clinpred.fitting.solver.problem import Problem
from clinpred.fitting.solver.refits import Generators, refit_batch
from clinpred.fitting.stacked.equation import (
    StackedEquation,
    average_output,
    iterate_stacked_completions,
)
from clinpred.fitting.stacked.problem import StackedProblem
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.optimisation.result import FitResult, FitStatus
from clinpred.numerics.resampling import create_generators, run_parallel
lazy from clinpred.fitting.fitted_model import FittedModel

RESAMPLED_IMPUTATIONS = 2
"""Imputations within each resample. The resamples average out their variation."""


def _iterate_refits(
    model: FittedModel, weights: FloatArray, generators: Generators
) -> Iterator[tuple[Problem, FloatArray, FitResult]]:
    """Yield each problem with its weights and fits: one problem, unless resamples are imputed."""
    problem, model_frame, options = model.problem, model.cohort, model.options
    if not model_frame.inputs.missing:
        yield (
            problem,
            weights,
            refit_batch(options, problem, weights, generators, model.solver_coef),
        )
        return
    inputs = add_auxiliary(model_frame, model.frame, options.impute)
    imputation = replace(options.impute, count=RESAMPLED_IMPUTATIONS)
    for row_weights, generator in zip(weights, generators, strict=True):
        completed = draw_imputations(
            model_frame, inputs, model_frame.design, imputation, generator, weights=row_weights
        )
        imputed_problem = type(problem)(
            model_frame.with_design(model_frame.design, completed), problem.whitening
        )
        yield (
            imputed_problem,
            row_weights[None],
            refit_batch(
                options, imputed_problem, row_weights[None], [generator], model.solver_coef
            ),
        )


def refit_and_predict(
    model: FittedModel, weights: FloatArray, generators: Generators, horizon: float | None
) -> FitResult:
    """Refit under each row of ``weights`` (batch, patients), and predict for all patients."""
    results = []
    for problem, batch_weights, fit in _iterate_refits(model, weights, generators):
        link_predictions = _predict_link(problem, batch_weights, fit.coef, horizon)
        results.append(FitResult(fit.status, columns=fit.columns, score=link_predictions))
    result = FitResult.concatenate(results)
    result.status[np.isnan(result.score[:, 0])] = FitStatus.NO_EVENTS
    outcome = model.cohort.outcome
    if outcome.family.link is not outcome.target.link:
        result.score = outcome.target.link.forward(outcome.family.link.inverse(result.score))
        is_undefined = np.isinf(result.score).any(1)
        result.status[is_undefined & result.has_finite_maximum] = FitStatus.OUT_OF_RANGE
        result.score[is_undefined] = 0
    starts = [columns.start for columns in model.problem.term_slices]
    result.terms = np.logical_or.reduceat(result.columns, starts, axis=1)
    return result


def predict_cohort(model: FittedModel, horizon: float | None) -> FloatArray:
    """Return the model's predictions for its patients.

    A patient who lacks every predictor was in the fit, and gets the average, as in the refits.
    """
    equation, inputs = model.equation, model.cohort.inputs
    predictions = equation.predict(inputs, horizon)
    rows = np.flatnonzero(np.isnan(predictions))
    if isinstance(equation, StackedEquation) and equation.imputer is not None and len(rows):
        coef, output = equation.coefficient_matrix, equation.build_output(horizon)
        for chunk in iterate_stacked_completions(
            equation.imputer, equation.design, inputs[rows], coef
        ):
            values = average_output(output, chunk, coef @ chunk.x + chunk.offset)
            predictions[rows[chunk.row_indices]] = values
    elif equation.imputer is not None and len(rows):
        coef, link = equation.compute_coefficients_at(horizon).coef, equation.outcome.family.link
        for chunk in equation.imputer.iterate_completions(equation.design, inputs[rows], coef):
            linear_predictor = coef @ chunk.x + chunk.offset
            predictions[rows[chunk.row_indices]] = chunk.average_completions(
                compute_average_prediction(link, linear_predictor, chunk.imputation_variance)
            )
    return predictions


def _predict_link(
    problem: Problem, weights: FloatArray, coef: FloatArray, horizon: float | None
) -> FloatArray:
    """Return predictions of shape (batch, patients) on the scale of the model's link."""
    model_frame, link = problem.model_frame, problem.link
    if not model_frame.inputs.missing:
        return problem.predict_link(coef, weights, horizon)
    # Incomplete patients are predicted as they would be in use: without their outcome.
    imputer = PredictorImputer.from_frame(model_frame, weights[0])
    predictions = np.empty(weights.shape[1])
    if isinstance(problem, StackedProblem):
        return problem.predict_incomplete_link(coef, weights, horizon, imputer)
    design_coef = problem.to_design_coefficients(coef[0])
    log_baseline = problem.compute_log_baseline(coef, weights, horizon)[:, None]
    for chunk in imputer.iterate_completions(model_frame.design, model_frame.inputs, design_coef):
        linear_predictor = (
            coef[0] @ problem.whitening.transform(chunk.x) + chunk.offset + log_baseline[0]
        )
        predictions[chunk.row_indices] = chunk.average_completions(
            compute_average_prediction(link, linear_predictor, chunk.imputation_variance)
        )
    return link.forward(predictions)[None]


def draw_bootstrap_coefficients(model: FittedModel, count: int, seed: int) -> FloatArray:
    """Return the equation's coefficients as refitted in ``count`` bootstrap samples."""
    estimator = model.cohort.variance_estimator

    def fit_block(block: range) -> FloatArray:
        generators = create_generators(seed, block, 2)
        weights = estimator.draw_replicate_weights(generators)
        refits = _iterate_refits(model, weights, generators)
        return np.concatenate([fit.coef[fit.has_finite_maximum] for *_, fit in refits])

    draws = np.concatenate(
        list(run_parallel(fit_block, model.split_refits(count), -1, "Bootstrap models"))
    )
    if len(draws) < count / 2:
        raise FitError(
            f"Only {len(draws)} of {count} bootstrap samples gave a model, too few for "
            "intervals. The data have too few events for this model."
        )
    return model.problem.to_design_coefficients(draws)
