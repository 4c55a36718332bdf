"""A model frame in the solver's whitened coordinates, with its family's likelihood."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from clinpred.errors import FitError
from clinpred.families.base import BaselineEstimate, Response
from clinpred.families.outcome import Outcome
from clinpred.fitting.model_frame import ModelFrame
from clinpred.fitting.solver.design_covariance import DesignCovariance
from clinpred.fitting.solver.whitening import (
    WhiteningScope,
    WhiteningTransform,
    check_dynamic_range,
)
from clinpred.numerics.arrays import Array, BoolArray, FloatArray, IntArray, dot
from clinpred.numerics.likelihoods.glm import (
    Likelihood,
    ReparameterizedLikelihood,
)
from clinpred.numerics.matrices import (
    MAX_PAIRED_COLUMNS,
    CodedMatrix,
    ColumnProducts,
    InformationPrecision,
    Matrix,
    compute_linear_predictor,
    copy_contiguous,
    select_rows,
)
from clinpred.numerics.optimisation.newton import (
    ObjectiveEvaluation,
    is_well_conditioned,
)
from clinpred.numerics.optimisation.outliers import (
    GROSS_DISTANCE,
    MILD_DISTANCE,
    find_outlier_groups,
    repair_solution,
)
from clinpred.numerics.optimisation.result import FitResult

MAX_DIRECT_ERROR_GROWTH = 1e5
"""The largest ``error_growth`` at which the whitened columns need not be formed."""


class Problem:
    """A model frame with the whitening transform and likelihood that the solver uses.

    In all methods, ``weights`` is (batch, patients) and ``coef`` is (batch, ``size``).
    """

    def __init__(self, model_frame: ModelFrame, coordinates: WhiteningTransform) -> None:
        self.model_frame, self.whitening = model_frame, coordinates
        self.family = model_frame.outcome.family
        self.link, self.size = self.family.link, len(coordinates.to_solver)
        status = model_frame.stack_values(model_frame.y)
        self.y = model_frame.outcome.indicate_event(status)
        self.block_count = model_frame.outcome.block_count
        self.block_problems: list[Problem] = []
        offset = model_frame.offset
        self.offset = None if offset is None else model_frame.stack_values(offset)
        self.has_intercept = model_frame.design.has_intercept and self.family.has_intercept
        self.intercept_count = self.has_intercept * self.block_count
        unit_weights = None
        if model_frame.weighting.is_sampling:
            unit_weights = model_frame.stacked_weights
        elif model_frame.copy_count > 1:
            unit_weights = model_frame.stack_weights(np.ones(len(model_frame.y)))
        time = None if model_frame.time is None else model_frame.stack_values(model_frame.time)
        self.response = self.family.encode_response(status, time, unit_weights)
        self._projections: dict[bytes, FloatArray] = {}

    @classmethod
    def from_frame(cls, model_frame: ModelFrame, scope: WhiteningScope = "design") -> Self:
        """Return the problem of ``model_frame``, with its columns whitened within ``scope``."""
        return cls(model_frame, WhiteningTransform.from_frame(model_frame, scope))

    @property
    def frame_weights(self) -> FloatArray:
        """The weights of ``model_frame``, of shape (1, patients)."""
        return self.model_frame.weights[None]

    @property
    def term_slices(self) -> list[slice]:
        """The slice of the design's coefficients that belongs to each term."""
        slices, count = self.model_frame.design.slices.values(), self.block_count
        return [slice(item.start * count, item.stop * count) for item in slices]

    @cached_property
    def is_risk_ratio(self) -> bool:
        """Whether this is a Poisson working likelihood for a 0/1 outcome."""
        return self.family.is_risk_ratio(self.y, self.offset)

    @property
    def needs_sandwich(self) -> bool:
        """Whether the objective is no true likelihood, even for independent, unweighted rows."""
        return self.is_risk_ratio or self.family.needs_sandwich

    @property
    def allows_firth(self) -> bool:
        """Whether separation is possible, and Firth's penalty then gives a finite maximum."""
        return not (self.family.has_scale or self.link.is_bounded)

    def find_outlier_groups(self, min_distance: float) -> list[BoolArray]:
        """Return masks of the rows at least ``min_distance`` from a numeric column's median."""
        stored = self.model_frame.stored_matrix
        numeric = stored.dense if isinstance(stored, CodedMatrix) else stored
        return find_outlier_groups(numeric, min_distance)

    @cached_property
    def outlier_groups(self) -> list[BoolArray]:
        """Masks of the patients who hold much of the variance of a numeric column."""
        return self.find_outlier_groups(MILD_DISTANCE)

    @cached_property
    def has_gross_outliers(self) -> bool:
        """Whether the solver's columns can be badly conditioned at a finite maximum."""
        if not (self.outlier_groups and self.find_outlier_groups(GROSS_DISTANCE)):
            return False
        check_dynamic_range(self.model_frame)
        return True

    def repair_fit(
        self, fit: FitResult, likelihood: Likelihood, rows: IntArray, firth: bool = False
    ) -> FitResult:
        """Return ``fit``, with any problem that gross outliers ill-condition solved again."""
        if self.has_gross_outliers:
            is_reliable = fit.has_finite_maximum & is_well_conditioned(
                likelihood.restrict_information(fit.information, rows)
            )
            indices = np.flatnonzero(~is_reliable | firth)
            repair_solution(fit, likelihood, rows, indices, self.outlier_groups, firth)
        return fit

    @cached_property
    def z(self) -> FloatArray:
        """The whitened columns, of shape (``size``, rows)."""
        return self.whitening.transform(self.model_frame.x)

    @cached_property
    def _sorted_columns(self) -> FloatArray:
        order = self.response.row_order
        return self.z if order is None else self.whitening.transform(self.model_frame.x, order)

    @cached_property
    def _column_products(self) -> ColumnProducts | None:
        return ColumnProducts.build_if_small(self._sorted_columns)

    def _is_direct(self, batch: int) -> bool:
        """Return whether ``batch`` problems are faster, and as accurate, without forming ``z``."""
        is_coded = self.model_frame.expansion is not None and self.size > MAX_PAIRED_COLUMNS
        return self.whitening.error_growth < MAX_DIRECT_ERROR_GROWTH and (batch <= 2 or is_coded)

    def build_likelihood(
        self, weights: FloatArray, z: FloatArray | None = None, stride: int = 1
    ) -> Likelihood:
        """Return the likelihood under each row of ``weights``, from one patient in ``stride``.

        ``z`` replaces the solver's columns. Its first column is the intercept, if there is one.
        """
        response, order, products = self.response, self.response.row_order, None
        is_direct = z is None and order is None and self._is_direct(len(weights))
        weights, offset = self.model_frame.stack_weights(weights), self.offset
        if order is not None:
            weights = weights.take(order, -1)
            z, offset = (None if array is None else array.take(order, -1) for array in (z, offset))
        x: Matrix = self.model_frame.stored_matrix
        if not is_direct:
            x = self._sorted_columns if z is None else z
        if stride > 1:
            sample = slice(None, None, stride)
            x, response = copy_contiguous(select_rows(x, sample)), Response(self.y[sample].copy())
            weights, offset = weights[:, sample].copy(), None if offset is None else offset[sample]
        elif z is None and not is_direct and len(weights) > 1:
            products = self._column_products
        likelihood = self.family.build_likelihood(x, response, weights, offset, products)
        if is_direct:
            transform = self.model_frame.to_stored_coefficients(self.whitening.to_design.T)
            likelihood = ReparameterizedLikelihood(
                likelihood, transform, self.whitening.error_growth
            )
        if self.link.is_bounded and (z is None or self.has_intercept):
            likelihood.feasible_start = self.null_coef[0, : None if z is None else z.shape[-2]]
        return likelihood

    @cached_property
    def likelihood(self) -> Likelihood:
        """The likelihood under the weights of ``model_frame``."""
        return self.build_likelihood(self.frame_weights)

    @cached_property
    def null_coef(self) -> FloatArray:
        """The coefficients (1, ``size``) of the model with no predictors."""
        coef = self.fit_null_model(self.frame_weights)
        if not np.isfinite(coef).all():
            raise FitError(
                f"No constant gives every patient a valid mean with the {self.link.name} link. "
                "Check the outcome and any offset, or use another link."
            )
        return coef

    def evaluate_likelihood(
        self, coef: FloatArray, precision: InformationPrecision = InformationPrecision.EXACT
    ) -> ObjectiveEvaluation:
        """Evaluate ``likelihood`` at ``coef`` of shape (``size``,)."""
        return self.likelihood.evaluate(coef[None], np.arange(1), precision)

    def compute_likelihood_gain(self, coef: FloatArray, value: FloatArray | None = None) -> float:
        """Return the log-likelihood at ``coef``, or ``value``, minus that of the null model."""
        null_coef = self.null_coef[0]
        if self.has_intercept and self.offset is None and self.family.is_standard:
            # With a constant prediction, the likelihood depends only on the mean outcome.
            assert self.link.cumulant is not None
            partition, mean = self.link.cumulant(null_coef[:1])
            null_value = self.likelihood.n * (mean * null_coef[0] - partition)
        else:
            null_value = self.evaluate_likelihood(null_coef, InformationPrecision.NONE).value
        if value is None:
            value = self.evaluate_likelihood(coef, InformationPrecision.NONE).value
        return float(value[0] - null_value[0])

    def has_events(self, weights: FloatArray) -> BoolArray:
        """Return which rows of ``weights`` have events, and for a binary outcome non-events too."""
        weights = self.model_frame.stack_weights(weights)
        if self.family.is_least_squares:
            return weights.sum(1) > 0
        needs_non_events = self.model_frame.outcome.is_binary
        return (weights @ self.y > 0) & (weights @ (1 - self.y) > 0 if needs_non_events else True)

    def find_one_sided(self, weights: FloatArray) -> BoolArray:
        """Return the mask (batch, columns) of indicators whose patients all have one outcome.

        This is the usual cause of separation, and detecting it avoids a divergent search.
        """
        is_one_sided = np.zeros((len(weights), len(self.model_frame.design.names)), bool)
        columns, indicators = self._indicators
        if columns.any():
            is_sampled = (self.model_frame.stack_weights(weights) > 0).astype(np.float32)
            has_events, has_non_events = np.split(is_sampled @ indicators.T > 0, 2, axis=1)
            is_binary = self.model_frame.outcome.is_binary
            is_one_sided[:, columns] = (has_non_events & ~has_events) | (
                has_events & ~has_non_events & is_binary
            )
        return is_one_sided

    @cached_property
    def _indicators(self) -> tuple[Array, Array]:
        """The mask (columns,) of indicators with few events or non-events, and their rows.

        The rows have shape (2 * indicators, patients): the events, and then the non-events.
        """
        model_frame, is_event = self.model_frame, self.y > 0
        columns = np.zeros(len(model_frame.design.names), bool)
        rows = [np.empty((0, len(is_event)), bool)]
        if self.allows_firth:
            min_counts = model_frame.sum_columns(np.array([is_event, ~is_event], float)).min(0)
            for j in np.flatnonzero(min_counts < 30 * model_frame.copy_count).tolist():
                row = model_frame.get_column(j)
                columns[j] = ((row == 0) | (row == 1)).all() and not row.all()
                if columns[j]:
                    rows.append(row[None] == 1)
        indicators = np.vstack(rows)
        return columns, np.vstack([indicators & is_event, indicators & ~is_event], dtype=np.float32)

    def combine_columns(self, coef: FloatArray, patients: slice = slice(None)) -> FloatArray:
        """Return ``coef @ z``."""
        if self._is_direct(len(np.atleast_2d(coef))):
            return compute_linear_predictor(
                self.model_frame.to_stored_coefficients(coef @ self.whitening.to_design.T),
                select_rows(self.model_frame.stored_matrix, patients),
            )
        return coef @ self.z[:, patients]

    def compute_linear_predictor(self, coef: FloatArray) -> FloatArray:
        """Return the linear predictors (batch, rows), including any offset."""
        linear_predictor = self.combine_columns(coef)
        return linear_predictor if self.offset is None else linear_predictor + self.offset

    def fit_null_model(self, weights: FloatArray) -> FloatArray:
        """Return the coefficients of the model with no predictors."""
        coef = self.adjust_intercept(np.zeros((len(weights), self.size)), weights)
        if self.link.is_bounded and not self.has_intercept:
            # 0 is on the boundary, so the columns approximate a constant instead.
            constant = self.link.forward(self.y.mean(keepdims=True))
            coef += constant * np.linalg.lstsq(self.z.T, np.ones(len(self.y)))[0]
        return coef

    def predict_mean(self, coef: FloatArray) -> FloatArray:
        """Return the inverse link of the linear predictors."""
        return self.link.inverse(self.compute_linear_predictor(coef))

    def compute_deviance(self, coef: FloatArray, weights: FloatArray) -> FloatArray:
        """Return the deviance of a family with a scale: for a linear model, the sum of squares."""
        stacked_weights, mean = self.model_frame.stack_weights(weights), self.predict_mean(coef)
        return dot(
            stacked_weights,
            self.family.compute_unit_deviance(self.y, np.where(stacked_weights > 0, mean, 1)),
        )

    def adjust_intercept(self, coef: FloatArray, weights: FloatArray) -> FloatArray:
        """Return ``coef`` with the maximum-likelihood intercept for its other coefficients."""
        coef = coef.copy()
        if self.has_intercept:
            weights = self.model_frame.stack_weights(weights)
            if self.offset is None and not coef.any():
                coef[:, 0] = self.link.forward(weights @ self.y / weights.sum(1))
            else:
                linear_predictor = self.compute_linear_predictor(coef)
                coef[:, 0] += self.family.solve_intercept(linear_predictor, self.y, weights)
        return coef

    def build_projections(self, is_retained: BoolArray) -> FloatArray:
        """Return, for each row of ``is_retained``, the projection that zeroes the other columns."""
        is_retained = is_retained[:, is_retained.shape[1] - self.size :]
        to_solver = self.whitening.to_solver[:, self.whitening.to_solver.shape[1] - self.size :]
        for row in is_retained:
            if row.tobytes() not in self._projections:
                basis = np.linalg.qr(to_solver[:, row])[0]
                self._projections[row.tobytes()] = basis @ basis.T
        return np.array([self._projections[row.tobytes()] for row in is_retained])

    def to_design_coefficients(self, coef: FloatArray) -> FloatArray:
        """Convert coefficients, or a transposed covariance root, to the design's columns."""
        design_coef = coef @ self.whitening.to_design.T
        if not self.family.has_intercept:
            design_coef[..., : self.block_count] = 0
        return design_coef

    def to_design_root(self, root: FloatArray) -> FloatArray:
        """Convert a matrix with a row for each coefficient to the design's columns."""
        return self.to_design_coefficients(root.T).T

    def compute_log_baseline(
        self, coef: FloatArray, weights: FloatArray, horizon: float | None
    ) -> FloatArray:
        """Return the term that completes the linear predictor at ``horizon``; 0 without one."""
        if horizon is None:
            return np.zeros(len(coef))
        return self.family.compute_log_baseline(self.build_likelihood(weights), coef, horizon)

    def predict_link(
        self, coef: FloatArray, weights: FloatArray, horizon: float | None
    ) -> FloatArray:
        """Return the link (batch, rows) of the predictions at ``horizon``, for completed rows."""
        linear_predictor = self.compute_linear_predictor(coef)
        if horizon is None:
            return linear_predictor
        return linear_predictor + self.compute_log_baseline(coef, weights, horizon)[:, None]

    def compute_information_root(
        self, coef: FloatArray, directions: FloatArray | None = None
    ) -> FloatArray:
        """Return a root of the inverse information, in those ``directions`` that have any."""
        information = self.evaluate_likelihood(coef).information
        assert information is not None
        directions = np.eye(self.size) if directions is None else directions
        values, vectors = np.linalg.eigh(directions.T @ information[0] @ directions)
        is_estimable = values > 1e-13 * values.max(initial=0)
        return directions @ vectors[:, is_estimable] / np.sqrt(values[is_estimable])

    def estimate_baseline(
        self, coef: FloatArray, directions: FloatArray | None = None
    ) -> BaselineEstimate | None:
        """Return the family's baseline, if it has one, in terms of the design's columns.

        ``directions`` holds, as columns, the only directions in which ``coef`` was estimated.
        """
        if (baseline := self.family.estimate_baseline(self.likelihood, coef)) is None:
            return None
        if self.model_frame.weighting.has_units:
            root = self.compute_information_root(coef, directions)
            baseline = DesignCovariance(self, coef, root).adjust_baseline(baseline)
        centre = self.whitening.centre[1:]
        return baseline._replace(
            log_hazard=baseline.log_hazard - dot(centre, self.to_design_coefficients(coef)[1:]),
            means=baseline.means @ self.whitening.to_solver[:, 1:] + centre,
        )

    def estimate_outcome(self, coef: FloatArray) -> Outcome:
        """Return the outcome, with any parameters of its family estimated at ``coef``."""
        outcome = self.model_frame.outcome
        if not self.likelihood.is_profiled:
            return outcome
        weights = self.model_frame.stacked_weights
        family = self.family.estimate_parameters(self.y, self.predict_mean(coef), weights)
        return replace(outcome, family=family)
