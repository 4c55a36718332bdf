"""Ridge, lasso and elastic net for a batch of resamples, with glmnet's meaning of lambda."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from clinpred.fitting.solver.problem import Problem
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.matrices import InformationPrecision
from clinpred.numerics.optimisation.newton import (
    Objective,
    ObjectiveEvaluation,
    QuadraticApproximation,
    maximise_objective,
)
from clinpred.numerics.optimisation.penalties import ElasticNet
from clinpred.numerics.optimisation.result import FitResult
from clinpred.numerics.resampling import assign_folds

FOLD_COUNT = 10
PENALTIES_PER_DECADE = 10
MIN_EVENTS_FOR_QUADRATIC = 100
"""With this many events for each column, folds are scored on a quadratic approximation."""
EARLY_STOPPING_ROUNDS = 6
"""The search stops after this many consecutive smaller penalties give no improvement."""


class PenalisedProblem:
    """Maximises ``loglik / n - lambda * (l1_ratio * |b| + (1 - l1_ratio) * b**2 / 2)``.

    The columns are standardised under each row of weights, and the intercept is free.
    """

    def __init__(self, problem: Problem, weights: FloatArray, l1_ratio: float) -> None:
        self.problem, self.weights = problem, weights
        self.likelihood: Objective = problem.build_likelihood(weights)
        stacked_weights, total = (
            problem.model_frame.stack_weights(weights),
            weights.sum(1, keepdims=True),
        )
        stacked_weights = stacked_weights / total
        variance = stacked_weights @ (problem.z**2).T - (stacked_weights @ problem.z.T) ** 2
        # A column that is constant in a resample is held at 0 by any penalty.
        variance = np.where(variance > 1e-12, variance, 1.0)
        variance = variance.repeat(problem.block_count, 1)
        variance[:, : problem.intercept_count] = 0
        self.l1_scale = total * np.sqrt(variance)
        self.lasso, self.ridge = l1_ratio * self.l1_scale, (1 - l1_ratio) * total * variance
        if problem.family.is_least_squares:
            y = problem.y - (0 if problem.offset is None else problem.offset)
            outcome_variance = (
                stacked_weights @ (y - y.mean()) ** 2 - (stacked_weights @ (y - y.mean())) ** 2
            )
            self.ridge /= np.sqrt(np.maximum(outcome_variance, 1e-300))[:, None]

    def solve(
        self,
        penalty: FloatArray,
        start: FloatArray,
        rows: IntArray | None = None,
        tolerance: float = 1e-13,
    ) -> FitResult:
        """Return the fits at ``penalty`` (batch,), from ``start`` (len(rows), coefficients)."""
        lasso, ridge = self.lasso * penalty[:, None], self.ridge * penalty[:, None]
        objective = ElasticNet(self.likelihood, lasso, ridge)
        return maximise_objective(objective, start, rows=rows, tolerance=tolerance)

    def compute_max_penalty(self) -> FloatArray:
        """Return the smallest lasso penalty at which every coefficient is 0."""
        rows = np.arange(len(self.weights))
        null_coef = self.problem.fit_null_model(self.weights)
        gradient = np.abs(
            self.likelihood.evaluate(null_coef, rows, InformationPrecision.NONE).gradient
        )
        return (gradient / np.where(self.l1_scale > 0, self.l1_scale, np.inf)).max(1, initial=1e-12)


def tune_penalty(
    full: PenalisedProblem, l1_ratio: float, generators: Sequence[np.random.Generator]
) -> tuple[FloatArray, FloatArray]:
    """Return the penalty with the best cross-validated likelihood, and coefficients near its fit.

    Folds are drawn over patients or clusters, so the copies of one in a resample share a fold.
    """
    problem, batch = full.problem, len(full.weights)
    resample_indices = np.repeat(np.arange(batch), FOLD_COUNT)
    max_penalty = full.compute_max_penalty() / max(l1_ratio, 1e-3)
    decades = (4 if problem.size < len(problem.y) else 2) - np.log10(max(l1_ratio, 1e-3))
    training = PenalisedProblem(problem, _build_training_weights(full, generators), l1_ratio)
    compute_held_out_value = _build_held_out_objective(
        full, training, resample_indices, max_penalty / 10**decades
    )
    coef, start = problem.fit_null_model(training.weights), problem.fit_null_model(full.weights)
    best_value = np.full(batch, -np.inf)
    best_penalty = max_penalty.copy()
    stall_counts = np.zeros(batch, int)
    for fraction in np.logspace(0, -decades, int(decades * PENALTIES_PER_DECADE) + 1):
        if not len(active := np.flatnonzero(stall_counts < EARLY_STOPPING_ROUNDS)):
            break
        rows = (active[:, None] * FOLD_COUNT + np.arange(FOLD_COUNT)).ravel()
        coef[rows] = training.solve(
            fraction * max_penalty[resample_indices], coef[rows], rows, 0.1
        ).coef
        held_out_value = compute_held_out_value(coef[rows], rows).reshape(-1, FOLD_COUNT).sum(1)
        # At the largest penalties every fold has the same model, and only rounding differs.
        is_better = (
            held_out_value > best_value[active] + 1e-12 * full.likelihood.n * full.likelihood.unit
        )
        stall_counts[active] = np.where(is_better, 0, stall_counts[active] + 1)
        best_value[active[is_better]] = held_out_value[is_better]
        best_penalty[active[is_better]] = fraction * max_penalty[active[is_better]]
        start[active[is_better]] = (
            coef[rows].reshape(len(active), FOLD_COUNT, -1).mean(1)[is_better]
        )
    return best_penalty, start


def _build_training_weights(
    full: PenalisedProblem, generators: Sequence[np.random.Generator]
) -> FloatArray:
    """Return the weights (batch * FOLD_COUNT, patients) that omit each fold of each resample."""
    model_frame, training_weights = full.problem.model_frame, []
    for rng, weights in zip(generators, full.weights, strict=True):
        folds = assign_folds(rng, model_frame.y, FOLD_COUNT, weights > 0, model_frame.clusters)
        fold_weights = weights * (folds != np.arange(FOLD_COUNT)[:, None])
        training_weights.append(
            np.where(full.problem.has_events(fold_weights)[:, None], fold_weights, weights)
        )
    return np.concatenate(training_weights)


def _build_held_out_objective(
    full: PenalisedProblem,
    training: PenalisedProblem,
    resample_indices: IntArray,
    min_penalty: FloatArray,
) -> Callable[[FloatArray, IntArray], FloatArray]:
    """Return a function of ``coef`` and ``rows`` that gives each fold's log-likelihood.

    With enough events, ``training.likelihood`` is replaced by its quadratic approximation. A
    partial likelihood is not a sum over patients, so a fold's value is that of all patients minus
    that of the training set (Verweij and van Houwelingen 1993).
    """
    problem, model_frame = full.problem, full.problem.model_frame
    event_count = np.count_nonzero(model_frame.y)
    limiting_count = (
        min(event_count, len(model_frame.y) - event_count)
        if model_frame.outcome.is_binary
        else event_count
    )
    if problem.family.is_least_squares or (
        limiting_count >= MIN_EVENTS_FOR_QUADRATIC * problem.size
        and problem.family.is_standard
        and not problem.has_gross_outliers
    ):
        centre = full.solve(min_penalty, problem.fit_null_model(full.weights), tolerance=1e-3).coef
        total = full.likelihood.evaluate(centre, np.arange(len(centre)), InformationPrecision.EXACT)
        training_terms = training.likelihood.evaluate(
            centre[resample_indices], np.arange(len(resample_indices)), InformationPrecision.EXACT
        )
        value, gradient, information = total.select_problems(resample_indices)
        assert information is not None and training_terms.information is not None
        held_out_terms = ObjectiveEvaluation(
            value - training_terms.value,
            gradient - training_terms.gradient,
            information - training_terms.information,
        )
        origin = centre[resample_indices]
        training.likelihood = QuadraticApproximation(origin, training_terms, training.likelihood)
        return partial(
            _compute_value, QuadraticApproximation(origin, held_out_terms, training.likelihood)
        )
    weights = full.weights[resample_indices]
    if problem.response.row_order is None and not problem.likelihood.is_profiled:
        return partial(_compute_value, problem.build_likelihood(weights - training.weights))
    likelihood = problem.build_likelihood(weights)
    return lambda coef, rows: (
        _compute_value(likelihood, coef, rows) - _compute_value(training.likelihood, coef, rows)
    )


def _compute_value(objective: Objective, coef: FloatArray, rows: IntArray) -> FloatArray:
    return objective.evaluate(coef, rows, InformationPrecision.NONE).value
