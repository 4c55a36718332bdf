"""The regressors of the models of incomplete predictors."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from clinpred.fitting.imputation.chain_columns import ChainColumn
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.chunking import sum_chunks

INTERCEPT_SCALE, LINEAR_SCALE, NONLINEAR_SCALE = 10.0, 1.0, 0.05
"""The scales of the Cauchy priors on the coefficients of the features."""


class FeatureMatrix:
    """The features (features, rows) of all columns after a constant, and their cross-products.

    Single precision halves the time of each pass over ``values``. ``gram`` has double precision.
    """

    def __init__(self, columns: Sequence[ChainColumn], weights: FloatArray) -> None:
        ends = np.cumsum([1, *(len(column.feature_table) for column in columns)]).tolist()
        self.slices = {c.name: slice(*ends[j : j + 2]) for j, c in enumerate(columns)}
        self.weights, self.values = weights, np.ones((ends[-1], len(weights)), np.float32)
        self.scales = np.full(ends[-1], INTERCEPT_SCALE)
        for column in columns:
            indices = self.slices[column.name]
            self.values[indices] = column.feature_table.take(column.state, axis=1)
            self.scales[indices] = np.where(column.is_nonlinear, NONLINEAR_SCALE, LINEAR_SCALE)
        self.gram = sum_chunks(lambda x, w: (x * w) @ x.T, self.values, weights)

    def update_column(self, column: ChainColumn, rows: IntArray) -> None:
        """Follow a change of the state of ``column`` in ``rows``."""
        indices, block = self.slices[column.name], self.values.take(rows, axis=1)
        features = column.feature_table.take(column.state[rows], axis=1).astype(np.float32)
        block, self.values[indices, rows] = block.astype(float), features
        change = features - block[indices]
        weighted_change = change * self.weights[rows]
        products = weighted_change @ block.T
        own_products = products[:, indices].T + weighted_change @ change.T
        self.gram[indices] += products
        self.gram[indices, indices] += own_products
        self.gram[:, indices] = self.gram[indices].T

    def omit_rows(self, rows: IntArray) -> FeatureMatrix:
        """Return a view of the current features in which ``rows`` have no weight."""
        result, block = copy(self), self.values.take(rows, axis=1)
        result.gram = self.gram - (block * self.weights[rows]) @ block.T
        result.weights = self.weights.copy()
        result.weights[rows] = 0
        return result

    def estimate_missing_fraction(self, rows: IntArray) -> float:
        """Return the probability of being in ``rows`` for patients with the features of those."""
        sums = self.values.take(rows, axis=1) @ self.weights[rows]
        fitted = sums @ np.linalg.solve(self.gram + np.diag(self.scales**-2), sums) / sums[0]
        fraction, leverage = sums[0] / self.gram[0, 0], len(sums) / self.gram[0, 0]
        return float(max(fitted - (1 - fraction) * leverage, fraction))  # less the overfitting

    def find_regressors(self, column: ChainColumn) -> IntArray:
        """Return the indices of the features of all columns but ``column``."""
        return np.delete(np.arange(len(self.values)), self.slices[column.name])

    def get_regressors(self, column: ChainColumn) -> FloatArray:
        """Return the features at those indices, in double precision."""
        own = self.slices[column.name]
        return np.concatenate([self.values[: own.start], self.values[own.stop :]], dtype=float)
