"""The linearised delete-one-unit jackknife of regression coefficients, and its degrees of freedom.

For a linear model it is the exact jackknife: CV3 of MacKinnon, Nielsen and Webb (2023), or JKn with
strata. For other models it is one Newton step from the estimate.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse.linalg import LinearOperator, cg

from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.linear_algebra import compute_symmetric_root
from clinpred.variance.estimators import ClusterVariance

_UNIT_LEVERAGE = 1 - 1e-8
_MAX_INSPECTED_UNITS = 100


@dataclass(frozen=True, eq=False)
class CoefficientJackknife:
    """``scores`` and ``factor`` are (coefficient, row), and ``factor @ factor.T`` is the identity.

    ``scores`` holds unweighted score residuals. The columns of ``factor`` in one unit give that
    unit's share of the information, which is its leverage matrix.
    """

    estimator: ClusterVariance
    scores: FloatArray
    factor: FloatArray

    @cached_property
    def _leverages(self) -> FloatArray:
        """The trace of each unit's leverage matrix."""
        return self.estimator.sum_by_unit(np.einsum("kn,kn->n", self.factor, self.factor))

    def _compute_leverage(self, unit: int) -> FloatArray:
        columns = self.factor[:, self.estimator.clusters == unit]
        return columns @ columns.T

    @cached_property
    def _exclusive_directions(self) -> FloatArray:
        """The (coefficient, direction) basis of what one unit alone estimates, as its intercept."""
        directions = [np.empty((len(self.factor), 0))]
        for unit in np.flatnonzero(self._leverages > _UNIT_LEVERAGE).tolist():
            values, vectors = np.linalg.eigh(self._compute_leverage(unit))
            directions.append(vectors[:, values > _UNIT_LEVERAGE])
        return np.hstack(directions)

    def compute_errors(self, dispersion: float) -> FloatArray:
        """Return (coefficient, error): a column for each unit, then for each exclusive direction.

        No comparison between units informs such a direction, and a sandwich gives it no variance.
        It has that of independent rows with this ``dispersion`` instead.
        """
        estimator, exclusive = self.estimator, self._exclusive_directions
        totals = estimator.centre_in_strata(estimator.sum_by_unit(self.scores * estimator.weights))
        errors = self._solve_deletions(totals.T).T * np.sqrt(estimator.unit_factors)
        variances = dispersion * self._compute_row_variances(exclusive).sum(1)
        return np.hstack([errors, exclusive * np.sqrt(variances)])

    def _solve_deletions(self, totals: FloatArray) -> FloatArray:
        """Divide each unit's row of ``totals`` by the information that remains without the unit.

        The rest of its stratum is reweighted. The systems are solved together by conjugate
        gradients, which need few steps where units are many, and no matrix for each unit.
        """
        estimator, exclusive, size = self.estimator, self._exclusive_directions, len(self.factor)
        columns = estimator.clusters[:, None] * size + np.arange(size)
        blocks = sparse.csr_array(
            (self.factor.T.ravel(), columns.ravel(), np.arange(len(columns) + 1) * size),
            (len(columns), totals.size),
        )
        mean_leverages = self._compute_mean_leverages()

        def multiply(vector: FloatArray) -> FloatArray:
            values = vector.reshape(totals.shape)
            change = -((blocks @ vector) @ blocks).reshape(totals.shape)
            for units, mean_leverage in mean_leverages:
                change[units] += values[units] @ mean_leverage
            change *= estimator.unit_factors[:, None]
            return (values + change + values @ exclusive @ exclusive.T).ravel()

        operator = LinearOperator((totals.size, totals.size), multiply, dtype=float)
        solution = cg(operator, totals.ravel(), rtol=1e-11, maxiter=2000)[0]
        return solution.reshape(totals.shape)

    def _compute_mean_leverages(self) -> list[tuple[IntArray | slice, FloatArray]]:
        """Return each stratum's units, and the mean of their leverage matrices."""
        strata = self.estimator.unit_strata
        if not strata.any():
            return [(slice(None), np.eye(len(self.factor)) / len(strata))]
        unit_groups, row_groups = (
            np.split(np.argsort(codes), np.bincount(codes, minlength=strata.max()).cumsum()[:-1])
            for codes in (strata, strata[self.estimator.clusters])
        )
        return [
            (units, self.factor[:, rows] @ self.factor[:, rows].T / len(units))
            for units, rows in zip(unit_groups, row_groups, strict=False)
            if len(rows)
        ]

    def _compute_row_variances(self, directions: FloatArray) -> FloatArray:
        """Return the (direction, row) variances of weighted scores, if rows were independent."""
        estimator = self.estimator
        multipliers = estimator.independent.variance_weights / estimator.weights
        return (directions.T @ self.factor) ** 2 * multipliers

    def compute_degrees_of_freedom(self) -> tuple[FloatArray, FloatArray]:
        """Return orthonormal (coefficient, direction) axes, and the degrees of freedom of each.

        The axes separate what few units estimate, such as the effect of a rare type of centre,
        from what many do. They are eigenvectors of the sum of squared leverage matrices.
        """
        exclusive = self._exclusive_directions
        units = np.argsort(self._leverages)[-_MAX_INSPECTED_UNITS:].tolist()
        squares = sum(matrix @ matrix for matrix in map(self._compute_leverage, units))
        axes = np.linalg.eigh(squares + exclusive @ exclusive.T)[1]
        variances = self.estimator.sum_by_unit(self._compute_row_variances(axes))
        df = self.estimator.compute_satterthwaite_df(variances)
        df[len(df) - exclusive.shape[1] :] = self.estimator.design_df
        return axes, df


def align_root(errors: FloatArray, axes: FloatArray) -> FloatArray:
    """Return the square root of ``errors @ errors.T`` whose columns lie nearest to ``axes``."""
    projections = axes.T @ errors
    sds = np.linalg.norm(projections, axis=1, keepdims=True) + 1e-150
    return axes @ (sds * compute_symmetric_root(projections / sds))
