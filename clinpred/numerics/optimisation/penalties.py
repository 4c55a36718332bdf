"""Penalties that wrap a likelihood: Firth's, and the elastic net."""

import numpy as np

from clinpred.numerics.arrays import FloatArray, IntArray, dot
from clinpred.numerics.likelihoods.glm import Likelihood
from clinpred.numerics.matrices import InformationPrecision
from clinpred.numerics.optimisation.newton import (
    Objective,
    ObjectiveEvaluation,
    add_diagonal_jitter,
    solve_vector,
)


class Firth(Objective):
    """The log-likelihood plus half the log determinant of the information (Firth 1993)."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.inherit_scales(likelihood)
        self.likelihood, self.free_projection = likelihood, likelihood.free_projection
        # The penalty's gradient holds a profiled parameter fixed, whereas its value does not.
        self.may_overshoot, self.value_slack = True, 0.5 * likelihood.is_profiled

    def evaluate(
        self, coef: FloatArray, rows: IntArray, precision: InformationPrecision
    ) -> ObjectiveEvaluation:
        """Return the penalised value and gradient, with the information of the augmented data."""
        value, gradient, information = self.likelihood.evaluate(
            coef, rows, InformationPrecision.EXACT
        )
        assert information is not None
        # A trial step can make one patient's information dominate, or all of it vanish.
        restricted = add_diagonal_jitter(self.restrict_information(information, rows))
        restricted += 1e-13 * self.n * np.eye(coef.shape[1])
        inverse = np.linalg.inv(restricted)
        if self.free_projection is not None:
            inverse = self.free_projection[rows] @ inverse @ self.free_projection[rows]
        penalty_gradient, penalty_curvature = self.likelihood.compute_jeffreys_terms(
            coef, rows, inverse
        )
        penalty = np.linalg.slogdet(restricted)[1] / 2
        return ObjectiveEvaluation(
            value + penalty, gradient + penalty_gradient, information + penalty_curvature
        )


class ElasticNet(Objective):
    """The log-likelihood minus ``sum(lasso * |b|) + sum(ridge * b**2) / 2``."""

    def __init__(self, likelihood: Objective, lasso: FloatArray, ridge: FloatArray) -> None:
        self.likelihood, self.lasso, self.ridge = likelihood, lasso, ridge
        self.inherit_scales(likelihood)
        # At the lasso's corner the gradient does not vanish, so it cannot reveal an overshoot.
        self.may_overshoot &= not lasso.any()

    def evaluate(
        self, coef: FloatArray, rows: IntArray, precision: InformationPrecision
    ) -> ObjectiveEvaluation:
        """Return the penalised value; gradient and information omit the non-smooth lasso term."""
        value, gradient, information = self.likelihood.evaluate(coef, rows, precision)
        ridge = self.ridge[rows]
        value -= dot(self.lasso[rows], np.abs(coef)) + dot(ridge, coef * coef) / 2
        if information is not None:
            information += ridge[:, :, None] * np.eye(coef.shape[1])
        return ObjectiveEvaluation(value, gradient - ridge * coef, information)

    def compute_direction(
        self, coef: FloatArray, gradient: FloatArray, information: FloatArray, rows: IntArray
    ) -> FloatArray:
        """Return the proximal Newton step."""
        target = gradient + np.matvec(information, coef)
        return _solve_lasso(information, target, self.lasso[rows], coef) - coef


def _solve_lasso(
    matrix: FloatArray, target: FloatArray, penalty: FloatArray, start: FloatArray
) -> FloatArray:
    """Minimise ``b'Mb/2 - target'b + penalty'|b|`` for each problem.

    Given the signs, the solution is one linear solve. They are estimated from the previous
    solve, and by coordinate descent where that iteration does not converge.
    """
    solution, candidate, descent_coef = start.copy(), start, start.copy()
    active = np.arange(len(start))
    for iteration in range(300):
        matrices, targets, penalties = matrix[active], target[active], penalty[active]
        if iteration >= 4:
            candidate = descent_coef[active] = _descend_coordinates(
                matrices, targets, penalties, descent_coef[active]
            )
        residual_gradient = (
            targets - np.matvec(matrices, candidate) + np.einsum("bjj->bj", matrices) * candidate
        )
        is_nonzero = (np.abs(residual_gradient) > penalties) | (penalties == 0)
        sign = np.sign(residual_gradient) * is_nonzero
        block = matrices * (is_nonzero[:, :, None] & is_nonzero[:, None, :])
        candidate = solve_vector(
            block + ~is_nonzero[:, :, None] * np.eye(targets.shape[1]),
            (targets - penalties * sign) * is_nonzero,
        )
        is_within_penalty = np.abs(targets - np.matvec(matrices, candidate)) <= penalties * (
            1 + 1e-9
        )
        is_optimal = np.where(is_nonzero, candidate * sign * penalties >= 0, is_within_penalty).all(
            1
        )
        solution[active[is_optimal]] = candidate[is_optimal]
        active, candidate = active[~is_optimal], candidate[~is_optimal]
        if not len(active):
            break
    solution[active] = descent_coef[active]
    return solution


def _descend_coordinates(
    matrix: FloatArray, target: FloatArray, penalty: FloatArray, coef: FloatArray
) -> FloatArray:
    diagonal = np.maximum(np.einsum("bjj->bj", matrix), 1e-100)
    for j in [*range(coef.shape[1])] * 3:
        residual_gradient = target[:, j] - dot(matrix[:, j], coef) + diagonal[:, j] * coef[:, j]
        coef[:, j] = (
            residual_gradient - np.clip(residual_gradient, -penalty[:, j], penalty[:, j])
        ) / diagonal[:, j]
    return coef
