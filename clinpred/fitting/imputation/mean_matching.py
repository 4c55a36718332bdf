"""Chained equations on scikit-learn's ``IterativeImputer``, with predictive mean matching."""

import numpy as np
from scipy.spatial import KDTree
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.impute import IterativeImputer

from clinpred.fitting.model_frame import ModelFrame
from clinpred.formula.design import Inputs
from clinpred.frames.columns import CategoricalArray
from clinpred.numerics.arrays import Array, BoolArray, FloatArray, IntArray
from clinpred.numerics.censoring import EVENT
from clinpred.numerics.linear_algebra import compute_inverse_root

DONOR_COUNT = 5
ROUND_COUNT = 5


def impute_by_matching(
    model_frame: ModelFrame, inputs: Inputs, count: int, rows: BoolArray, rng: np.random.Generator
) -> dict[str, Array]:
    """Return ``count`` imputations (copies, missing rows) of each incomplete column.

    Only the patients in the mask ``rows`` are used and imputed; the others get a placeholder.
    """
    level_counts, columns = [], []
    for values in inputs.values.values():
        if isinstance(values, CategoricalArray):
            level_counts.append(len(values.levels))
            columns.append(values.map_levels(range(len(values.levels))))
        else:
            level_counts.append(0)
            columns.append(values)
    matrix = np.column_stack([*columns, *_build_outcome_columns(model_frame)])
    level_counts += [0] * (matrix.shape[1] - len(level_counts))
    completed = np.where(np.isnan(matrix), np.nanmax(matrix, axis=0), matrix)
    # A column with no value left in a resample cannot be imputed from it.
    sample = np.where(np.isnan(matrix[rows]).all(0), completed[rows], matrix[rows])
    imputed = {name: np.empty((count, mask.sum())) for name, mask in inputs.missing.items()}
    for index in range(count):
        completed[rows] = impute_chained(
            sample, level_counts, rng, ROUND_COUNT if len(imputed) > 1 else 1
        )
        for name, column in zip(inputs.values, completed.T, strict=False):
            if name in imputed:
                imputed[name][index] = column[inputs.missing[name]]
    return imputed


def _build_outcome_columns(model_frame: ModelFrame) -> list[FloatArray]:
    """Return the outcome and, if timed, each cause's Nelson-Aalen hazard (White 2009)."""
    weight_columns = [model_frame.weights] if model_frame.weighting.is_sampling else []
    if model_frame.time is None:
        return [model_frame.y, *weight_columns]
    _, time_index = np.unique(model_frame.time, return_inverse=True)
    at_risk = np.cumsum(np.bincount(time_index)[::-1])[::-1]
    events = [model_frame.y == status for status in range(EVENT, int(model_frame.y.max()) + 1)]
    hazards = [np.cumsum(np.bincount(time_index, mask) / at_risk)[time_index] for mask in events]
    return [*(mask.astype(float) for mask in events), *hazards, *weight_columns]


def impute_chained(
    matrix: FloatArray, level_counts: list[int], rng: np.random.Generator, round_count: int
) -> FloatArray:
    """Return ``matrix`` (rows, columns) with each NaN imputed.

    ``level_counts`` has the number of levels of each column, or 0 for a numeric one.
    """
    imputer = IterativeImputer(
        _PredictiveMeanMatcher(level_counts, rng), sample_posterior=True, max_iter=round_count,
        initial_strategy="most_frequent", skip_complete=True,
    )  # fmt: skip
    # IterativeImputer does not pass column indices to its estimator, so row 0 holds them.
    indexed_matrix = np.vstack([np.arange(matrix.shape[1]), matrix])
    with config_context(skip_parameter_validation=True):
        return imputer.fit_transform(indexed_matrix)[1:]


class _PredictiveMeanMatcher(BaseEstimator):
    """An estimator that imputes the value of a donor with a similar prediction."""

    def __init__(self, level_counts: list[int], rng: np.random.Generator) -> None:
        self.level_counts, self.rng = level_counts, rng

    def __sklearn_clone__(self) -> _PredictiveMeanMatcher:
        return type(self)(self.level_counts, self.rng)

    def _encode_indicators(self, matrix: FloatArray, column_indices: FloatArray) -> FloatArray:
        """Return ``matrix`` with each categorical column replaced by indicators."""
        blocks = [
            column[:, None] == np.arange(1, self.level_counts[j])
            if self.level_counts[j]
            else column[:, None]
            for j, column in zip(column_indices.astype(int), matrix.T, strict=True)
        ]
        return np.hstack(blocks, dtype=float)

    def fit(self, matrix: FloatArray, target: FloatArray) -> _PredictiveMeanMatcher:
        """Store the observed rows. Row 0 of ``matrix`` and ``target`` holds column indices."""
        self.training_data = matrix, target
        return self

    def predict(self, matrix: FloatArray, return_std: bool) -> tuple[FloatArray, FloatArray]:
        """Return the donors' values, and an SD of 0 because they are random draws already."""
        observed, target = self.training_data
        # The imputer keeps one estimator per column and round, and calls each only once.
        del self.training_data
        x = self._encode_indicators(observed[1:], observed[0])
        y = self._encode_indicators(target[1:, None], target[:1])
        centre, scale = _standardise_in_place(x)
        _standardise_in_place(y, scale_columns=not self.level_counts[int(target[0])])
        fitted, sampled_coef, residual_sd = self._draw_regression(x, y)
        predicted = (self._encode_indicators(matrix, observed[0]) - centre) / scale @ sampled_coef
        return target[1:][self._draw_donors(fitted, predicted, residual_sd)], np.zeros(len(matrix))

    def _draw_regression(
        self, x: FloatArray, y: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return fitted values, and posterior draws of the coefficients and the residual SD."""
        root = compute_inverse_root(x.T @ x + 1e-5 * len(x) * np.eye(x.shape[1]))
        if y.shape[1] > 3:
            y = y @ np.linalg.svd(root.T @ (x.T @ y), full_matrices=False)[2][:3].T
        coef = root @ (root.T @ (x.T @ y))
        fitted = x @ coef
        squares = ((y - fitted) ** 2).sum(0)
        residual_sd = np.sqrt(squares / self.rng.chisquare(max(len(x) - len(coef), 1))) + 1e-12
        return fitted, coef + root @ self.rng.standard_normal(coef.shape) * residual_sd, residual_sd

    def _draw_donors(
        self, fitted: FloatArray, predicted: FloatArray, residual_sd: FloatArray
    ) -> IntArray:
        """Return, for each row of ``predicted``, the index of a nearby row of ``fitted``."""
        # A resample of the donors carries the uncertainty of their distribution.
        resample = self.rng.integers(len(fitted), size=len(fitted))
        # Jitter distributes recipients among donors whose predictions are tied or clustered.
        donors, recipients = (
            a + 0.05 * residual_sd * self.rng.standard_normal(a.shape)
            for a in (fitted[resample], predicted)
        )
        count = min(DONOR_COUNT, len(donors))
        tree = KDTree(donors, balanced_tree=False, compact_nodes=False)
        neighbours = tree.query(recipients, list(range(1, count + 1)))[1]
        return resample[
            neighbours[np.arange(len(neighbours)), self.rng.integers(count, size=len(neighbours))]
        ]


def _standardise_in_place(
    x: FloatArray, scale_columns: bool = True
) -> tuple[FloatArray, FloatArray]:
    """Centre and scale the columns of ``x``. A constant column gets an infinite scale."""
    centre = x.mean(0)
    x -= centre
    sd = np.sqrt(np.einsum("nj,nj->j", x, x) / len(x))
    # The mean of a constant such as 0.1 has rounding error, so its SD is not exactly 0.
    scale = np.where(sd > 1e-11 * np.abs(centre), sd if scale_columns else 1, np.inf)
    x /= scale
    return centre, scale
