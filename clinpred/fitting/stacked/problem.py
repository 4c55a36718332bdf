"""The solver's problem for several blocks of coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
lazy from scipy.linalg import block_diag

from clinpred.families.stacked import OutputFunction, StackedFamily
from clinpred.fitting.imputation.predictor_imputer import PredictorImputer
from clinpred.fitting.model_frame import ModelFrame
from clinpred.fitting.solver.design_covariance import Covariance, DesignCovariance
from clinpred.fitting.solver.problem import Problem
from clinpred.fitting.solver.whitening import WhiteningTransform
from clinpred.fitting.stacked.equation import (
    PREDICTION_LIMITS,
    average_output,
    iterate_stacked_completions,
)
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.likelihoods.block_diagonal import BlockDiagonalLikelihood
from clinpred.numerics.likelihoods.glm import Likelihood
from clinpred.numerics.linear_algebra import combine_covariance_roots


@dataclass(frozen=True, eq=False)
class _StackedWhitening(WhiteningTransform):
    """The transform ``columns``, applied to the coefficients of every block."""

    columns: WhiteningTransform = field(kw_only=True)

    def transform(self, x: FloatArray, order: IntArray | None = None) -> FloatArray:
        return self.columns.transform(x, order)


class StackedProblem(Problem):
    """A problem whose ``coef`` is (batch, columns * blocks). ``z`` has the columns only once.

    Its likelihood is the product of those of ``block_problems``. The solvers need only
    ``build_likelihood``, ``block_count`` and ``term_slices``, and do not rely on that.
    """

    family: StackedFamily
    whitening: _StackedWhitening
    has_gross_outliers = False

    def __init__(self, model_frame: ModelFrame, coordinates: WhiteningTransform) -> None:
        columns = coordinates.columns if isinstance(coordinates, _StackedWhitening) else coordinates
        identity = np.eye(model_frame.outcome.block_count)
        to_design, to_solver = (
            np.kron(m, identity) for m in (columns.to_design, columns.to_solver)
        )
        super().__init__(
            model_frame, _StackedWhitening(columns.centre, to_design, to_solver, columns=columns)
        )
        self.block_problems = [
            Problem(replace(model_frame, outcome=outcome, y=y), columns)
            for outcome, y in self.family.split_outcome(model_frame.outcome, model_frame.y)
        ]

    @property
    def parts(self) -> list[tuple[Problem, slice]]:
        """The problems that can be solved separately, each with its slice of the coefficients."""
        problems = self.block_problems
        return [(problem, slice(k, None, len(problems))) for k, problem in enumerate(problems)]

    @cached_property
    def outlier_groups(self) -> list[BoolArray]:
        return []

    def build_likelihood(
        self, weights: FloatArray, z: FloatArray | None = None, stride: int = 1
    ) -> Likelihood:
        return BlockDiagonalLikelihood([p.build_likelihood(weights) for p in self.block_problems])

    @cached_property
    def likelihood(self) -> Likelihood:
        return BlockDiagonalLikelihood([problem.likelihood for problem in self.block_problems])

    def has_events(self, weights: FloatArray) -> BoolArray:
        return np.all([problem.has_events(weights) for problem in self.block_problems], 0)

    def find_one_sided(self, weights: FloatArray) -> BoolArray:
        masks = [problem.find_one_sided(weights) for problem in self.block_problems]
        return np.stack(masks, -1).reshape(len(weights), -1)

    def combine_columns(self, coef: FloatArray, patients: slice = slice(None)) -> FloatArray:
        """Return the linear predictors (..., blocks, rows), without the offset."""
        blocks = coef.reshape(*coef.shape[:-1], len(self.z), self.block_count)
        return blocks.swapaxes(-1, -2) @ self.z[:, patients]

    def _build_outputs(
        self, coef: FloatArray, weights: FloatArray, horizon: float | None
    ) -> list[OutputFunction]:
        likelihood, outcome = self.build_likelihood(weights), self.model_frame.outcome
        return self.family.build_refit_outputs(outcome, likelihood, coef, horizon)

    def _to_link(self, predictions: FloatArray) -> FloatArray:
        """Return the link of each row; NaN for a resample with no event by the horizon."""
        values = self.link.forward(predictions.clip(*PREDICTION_LIMITS))
        return np.where(predictions.any(1, keepdims=True), values, np.nan)

    def predict_link(
        self, coef: FloatArray, weights: FloatArray, horizon: float | None
    ) -> FloatArray:
        pairs = zip(self._build_outputs(coef, weights, horizon), coef, strict=True)
        risks = [output.predict(self.compute_linear_predictor(row)) for output, row in pairs]
        return self._to_link(np.array(risks))

    def predict_incomplete_link(
        self,
        coef: FloatArray,
        weights: FloatArray,
        horizon: float | None,
        imputer: PredictorImputer,
    ) -> FloatArray:
        """Return ``predict_link`` for a batch of one, with missing predictors from ``imputer``."""
        (output,), frame = self._build_outputs(coef, weights, horizon), self.model_frame
        solver_coef, design_coef = (
            values.reshape(-1, self.block_count).T
            for values in (coef, self.to_design_coefficients(coef))
        )
        risks = np.empty(weights.shape)
        for chunk in iterate_stacked_completions(imputer, frame.design, frame.inputs, design_coef):
            linear_predictors = solver_coef @ self.whitening.transform(chunk.x) + chunk.offset
            risks[0, chunk.row_indices] = average_output(output, chunk, linear_predictors)
        return self._to_link(risks)

    def join_coefficients(self, values: Sequence[FloatArray]) -> FloatArray:
        """Interleave arrays (coefficients, ...), one for each of ``parts``."""
        return np.stack(values, 1).reshape(self.size, *values[0].shape[1:])

    def join_covariances(
        self,
        coef: FloatArray,
        covariances: Sequence[Covariance],
        directions: Sequence[FloatArray] | None = None,
    ) -> Covariance:
        """Return the joint covariance of ``parts``, which only a sampling design correlates.

        ``directions`` holds, for each part, those in which it was estimated.
        """
        roots, df = [item.root for item in covariances], max(item.df for item in covariances)
        root = block_diag(*roots)
        if self.model_frame.weighting.has_units and root.size:
            root = combine_covariance_roots(root @ self._align_errors(coef, roots, directions))
        df_roots = [
            Covariance(item.root[:, :0], df).add(item).df_root if np.isfinite(df) else None
            for item in covariances
        ]
        df_root = None
        if any(item is not None for item in df_roots):
            df_root = block_diag(*(roots[0][:, :0] if item is None else item for item in df_roots))
            df_root = self.join_coefficients(np.split(df_root, len(roots)))
        return Covariance(self.join_coefficients(np.split(root, len(roots))), df, df_root)

    def _align_errors(
        self, coef: FloatArray, roots: list[FloatArray], directions: Sequence[FloatArray] | None
    ) -> FloatArray:
        """Return orthonormal rows for each root, with one shared column for each sampling unit."""
        shared, separate = [], []
        for k, ((problem, index), root) in enumerate(zip(self.parts, roots, strict=True)):
            basis = problem.compute_information_root(
                coef[index], directions[k] if directions else None
            )
            design = DesignCovariance(problem, coef[index], basis)
            errors = np.linalg.pinv(root) @ basis @ design.errors[1:]
            left, _, right = np.linalg.svd(np.c_[errors, 1e-6 * np.eye(len(errors))], False)
            columns = np.hsplit(left @ right, [len(design.estimator.unit_strata)])
            shared.append(columns[0])
            separate.append(columns[1])
        return np.c_[np.vstack(shared), block_diag(*separate)]
