"""Rubin's rules for a statistic that is computed once, on all imputed copies stacked."""

from dataclasses import dataclass

import numpy as np

from clinpred.numerics.arrays import FloatArray, dot
from clinpred.numerics.inference.rubin import compute_barnard_rubin_df, compute_between_root
from clinpred.variance.estimators import SandwichVariance, VarianceEstimator


@dataclass(frozen=True, eq=False)
class ImputedVariance(VarianceEstimator):
    """The variance ``within`` the ``copy_count`` copies, plus that between them.

    To first order, a copy's estimate differs from the stacked one by the sum of its influences.
    """

    within: VarianceEstimator
    copy_count: int

    @property
    def independent(self) -> SandwichVariance:
        return self.within.independent

    def _compute_between_errors(self, influence: FloatArray) -> FloatArray:
        copies = (influence * self.weights).reshape(*influence.shape[:-1], self.copy_count, -1)
        return compute_between_root(self.copy_count * copies.sum(-1).T)

    def compute_unit_errors(self, influence: FloatArray) -> FloatArray:
        errors = self.within.compute_unit_errors(influence), self._compute_between_errors(influence)
        return np.concatenate(errors, axis=-1)

    def get_degrees_of_freedom(self) -> float:
        return self.within.get_degrees_of_freedom()

    def compute_degrees_of_freedom(self, influence: FloatArray) -> FloatArray:
        errors = self._compute_between_errors(influence)
        fraction = dot(errors, errors) / (self.compute_variance(influence) + 1e-300)
        complete_df = self.within.compute_degrees_of_freedom(influence)
        return compute_barnard_rubin_df(fraction, self.copy_count, complete_df)
