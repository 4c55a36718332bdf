"""Newton's method with step halving, for a batch of concave problems at once."""

from abc import ABC, abstractmethod
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from clinpred.numerics.arrays import Array, BoolArray, FloatArray, IntArray, dot
from clinpred.numerics.matrices import MAX_PAIRED_COLUMNS, InformationPrecision
from clinpred.numerics.optimisation.result import FitResult, classify_fits

MAX_STEP = 100


class ObjectiveEvaluation(NamedTuple):
    """``value`` (batch,), ``gradient`` (batch, size) and ``information`` (batch, size, size).

    The information is minus the Hessian, or None if it was not requested.
    """

    value: FloatArray
    gradient: FloatArray
    information: FloatArray | None

    def accumulate_into(self, total: ObjectiveEvaluation | None) -> ObjectiveEvaluation:
        """Add this evaluation to ``total`` in place, and return the sum."""
        for total_values, values in zip(total or (), self, strict=False):
            if total_values is not None and values is not None:
                total_values += values
        return total or self

    def select_problems(self, selection: IntArray | BoolArray) -> ObjectiveEvaluation:
        """Return the evaluation of the problems at ``selection`` along the batch axis."""
        information = None if self.information is None else self.information[selection]
        return ObjectiveEvaluation(self.value[selection], self.gradient[selection], information)


class Objective(ABC):
    """Concave functions, one for each row of a batch of weights.

    Attributes
    ----------
    free_projection
        For each problem, the projection on the coefficients that are estimated.
    n, unit, curvature_scale
        The total weight, the size of one unit of log-likelihood, and a typical row's information.
    may_overshoot
        Whether the information can understate the curvature so much that steps oscillate.
    value_slack
        How far a step may lower the value, where the gradient is not exactly that of the value.
    feasible_start
        Coefficients with a finite value, where not all have one.
    """

    free_projection: FloatArray | None = None
    feasible_start: FloatArray | None = None
    unit, curvature_scale, value_slack, may_overshoot = 1.0, 1.0, 0.0, False
    n: float

    def inherit_scales(self, other: Objective) -> None:
        """Copy the attributes of an objective that this one wraps."""
        self.n, self.unit, self.curvature_scale = other.n, other.unit, other.curvature_scale
        self.may_overshoot, self.feasible_start = other.may_overshoot, other.feasible_start

    @abstractmethod
    def evaluate(
        self, coef: FloatArray, rows: IntArray, precision: InformationPrecision
    ) -> ObjectiveEvaluation:
        """Evaluate the problems at the batch indices ``rows``, each at its row of ``coef``."""

    def compute_direction(
        self, coef: FloatArray, gradient: FloatArray, information: FloatArray, rows: IntArray
    ) -> FloatArray:
        """Return the Newton step."""
        if self.free_projection is not None:
            gradient = np.matvec(self.free_projection[rows], gradient)
        return solve_vector(self.restrict_information(information, rows), gradient)

    def restrict_information(self, information: FloatArray, rows: IntArray) -> FloatArray:
        """Return the information about the free coefficients, made invertible."""
        if self.free_projection is None:
            return information
        projection = self.free_projection[rows]
        return projection @ information @ projection + (
            np.eye(projection.shape[-1]) - projection
        ) * (self.n * self.curvature_scale)


class QuadraticApproximation(Objective):
    """The second-order expansion of objectives about ``origin``, at no cost per patient."""

    def __init__(
        self, origin: FloatArray, evaluation: ObjectiveEvaluation, objective: Objective
    ) -> None:
        assert evaluation.information is not None
        self.origin = origin
        self.gradient = evaluation.gradient
        self.information = evaluation.information
        self.inherit_scales(objective)

    def evaluate(
        self, coef: FloatArray, rows: IntArray, precision: InformationPrecision
    ) -> ObjectiveEvaluation:
        """Return the expansion, whose value is 0 at ``origin``."""
        displacement, information = coef - self.origin[rows], self.information[rows]
        gradient_change = np.matvec(information, displacement)
        return ObjectiveEvaluation(
            dot(displacement, self.gradient[rows] - gradient_change / 2),
            self.gradient[rows] - gradient_change,
            information,
        )


def add_diagonal_jitter(information: FloatArray) -> FloatArray:
    """Return ``information`` with a diagonal increase of 5e-14, so that it can be inverted."""
    factors, floor = _get_jitter_terms(information.shape[-1])
    return information * factors + (np.abs(information[..., :1, :1]) + 1e-86) * floor


@lru_cache(maxsize=16)
def _get_jitter_terms(size: int) -> tuple[FloatArray, FloatArray]:
    floor = 5e-14 * np.eye(size)
    return 1 + floor, floor


def is_well_conditioned(information: FloatArray) -> BoolArray:
    """Return True where ``information`` has a condition number below 1e4."""
    largest = np.abs(information).sum(2, keepdims=True).max(1, keepdims=True, initial=1)
    with suppress(np.linalg.LinAlgError):  # a sufficient test, at a fifth of the cost
        np.linalg.cholesky(information - 1e-4 * largest * np.eye(information.shape[1]))
        return np.isfinite(largest.ravel())
    spectrum = np.linalg.eigvalsh(information)
    return spectrum.min(1, initial=np.inf) > 1e-4 * spectrum.max(1, initial=1)


def solve_vector(information: FloatArray, vectors: FloatArray) -> FloatArray:
    """Solve ``information @ x = vectors`` for each of a batch."""
    return solve_matrix(information, vectors[..., None])[..., 0]


def solve_matrix(information: FloatArray, columns: FloatArray) -> FloatArray:
    """Solve ``information @ x = columns`` for each of a batch."""
    return np.linalg.solve(add_diagonal_jitter(information), columns)


def maximise_objective(
    objective: Objective,
    start: FloatArray,
    *,
    rows: IntArray | None = None,
    tolerance: float = 1e-12,
    steps: int = 100,
    approximate: bool = False,
    initial_information: FloatArray | None = None,
) -> FitResult:
    """Maximise until the squared length of a step, in standard errors, is under ``tolerance``.

    ``start`` has shape (len(rows), coefficients). With ``approximate`` the information is
    approximated, and updated only while convergence is slow. Gradients stay exact, so the maximum
    is the same. ``initial_information``, from a nearby point, saves the first computation. Columns
    must be on a common scale: a fit is classified as diverged if its last step is long but does not
    increase the value.
    """
    search = _Search(objective, start, rows, approximate, initial_information)
    for _ in range(steps):
        search.compute_steps(tolerance)
        if len(search.active):
            search.take_steps()
        if not len(search.active):
            break
    return search.build_result()


class _Search:
    """The state of the ``active`` problems, packed together, and the ``outputs`` of the rest."""

    def __init__(
        self,
        objective: Objective,
        start: FloatArray,
        rows: IntArray | None,
        approximate: bool,
        initial_information: FloatArray | None,
    ) -> None:
        self.objective, self.coef = objective, np.array(start, float)
        self.active = np.arange(len(start))
        self.rows = self.active if rows is None else rows
        self.approximate = approximate
        self.precision = (
            InformationPrecision.APPROXIMATE if approximate else InformationPrecision.EXACT
        )
        # With many columns, the information costs as much as several steps without it.
        self.is_information_costly = (
            initial_information is not None and initial_information.shape[-1] > MAX_PAIRED_COLUMNS
        )
        precision = self.precision if initial_information is None else InformationPrecision.NONE
        self.value, self.gradient, information = objective.evaluate(self.coef, self.rows, precision)
        if objective.feasible_start is not None and (self.value == -np.inf).any():
            self.coef[self.value == -np.inf], initial_information = objective.feasible_start, None
            evaluation = objective.evaluate(self.coef, self.rows, self.precision)
            self.value, self.gradient, information = evaluation
        information = information if initial_information is None else initial_information.copy()
        assert information is not None
        self.information, self.step = information, np.zeros(self.coef.shape)
        self.size, self.converged = np.full(len(start), np.inf), np.zeros(len(start), bool)
        self.outputs: tuple[FloatArray, ...] = ()

    def _get_state(self) -> tuple[FloatArray, ...]:
        return self.coef, self.value, self.information, self.step

    def compute_steps(self, tolerance: float) -> None:
        """Compute the next steps. A step below ``tolerance`` is taken, and is the last."""
        unit, previous_size = self.objective.unit, self.size
        self.step = self.objective.compute_direction(
            self.coef, self.gradient, self.information, self.rows
        )
        self.size = np.abs(dot(self.step, np.matvec(self.information, self.step))) / unit
        # Where the objective is nearly flat, a Newton step can be arbitrarily long.
        max_step = MAX_STEP * (unit / self.objective.curvature_scale) ** 0.5
        if np.count_nonzero(np.abs(self.step) > max_step):
            limit = np.abs(self.coef).max(1, keepdims=True, initial=max_step)
            self.step *= limit / np.maximum(np.abs(self.step).max(1, keepdims=True), limit)
        is_converged = self.size < tolerance
        if self.approximate:
            expected_size = (
                0.1 * previous_size
                if self.is_information_costly
                else np.minimum(0.01 * previous_size, 1)
            )
            is_slow = (self.size > expected_size)[~is_converged].any()
            self.precision = (
                InformationPrecision.APPROXIMATE if is_slow else InformationPrecision.NONE
            )
        if count := np.count_nonzero(is_converged):
            selection = slice(None) if count == len(is_converged) else is_converged
            self.coef[selection] += self.step[selection]
            self.value[selection] += self.size[selection] * (unit / 2)
            self.converged[self.active[selection]] = True
            self._deactivate(selection)

    def take_steps(self) -> None:
        """Take each step, halved until the value increases. A problem that cannot is stopped."""
        floor = self.value - 1e-11 * (
            np.abs(self.value) + self.objective.n * min(self.objective.unit, 1)
        )
        floor -= self.objective.value_slack
        evaluation = self.objective.evaluate(self.coef + self.step, self.rows, self.precision)
        is_rejected = self._find_rejected(evaluation, floor)
        for _ in range(50):
            if not np.count_nonzero(is_rejected):
                break
            self.step[is_rejected] /= 2
            arguments = (self.coef + self.step)[is_rejected], self.rows[is_rejected], self.precision
            for total_values, values in zip(
                evaluation, self.objective.evaluate(*arguments), strict=True
            ):
                if total_values is not None:
                    total_values[is_rejected] = values
            is_rejected = self._find_rejected(evaluation, floor)
        else:
            evaluation = evaluation.select_problems(~is_rejected)
            self._deactivate(is_rejected)
        self.coef += self.step
        self.value, self.gradient = evaluation.value, evaluation.gradient
        self.information = (
            self.information if evaluation.information is None else evaluation.information
        )

    def _find_rejected(self, evaluation: ObjectiveEvaluation, floor: FloatArray) -> BoolArray:
        """Return which steps end below ``floor``, or far past the maximum along their line."""
        is_rejected = ~(evaluation.value > floor)
        if self.objective.may_overshoot:
            is_rejected |= dot(self.step, evaluation.gradient + 0.5 * self.gradient) < 0
        return is_rejected

    def _deactivate(self, selection: Array | slice) -> None:
        """Store the outputs of the problems in ``selection``. A slice selects all active ones."""
        if not self.outputs:
            self.outputs = self._get_state()
        else:
            for outputs, values in zip(self.outputs, self._get_state(), strict=True):
                outputs[self.active[selection]] = values[selection]
        if isinstance(selection, slice):
            self.active = self.active[:0]
            return
        is_active = ~selection
        self.coef, self.value, self.information, self.step = (
            values[is_active] for values in self._get_state()
        )
        self.active, self.rows = self.active[is_active], self.rows[is_active]
        self.gradient, self.size = self.gradient[is_active], self.size[is_active]

    def build_result(self) -> FitResult:
        """Return the outputs, with active problems marked as unconverged."""
        if len(self.active) or not self.outputs:
            self._deactivate(slice(None))
        coef, value, information, step = self.outputs
        objective = self.objective
        diverged = dot(step, step) * objective.n * objective.curvature_scale > 0.01 * objective.unit
        self.converged &= value > -np.inf
        return FitResult(
            classify_fits(self.converged, diverged),
            coef=coef,
            value=value,
            information=information,
            step=step,
        )
