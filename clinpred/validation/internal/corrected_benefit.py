"""Net benefit after the bootstrap: less its optimism, with limits that allow for it."""

from dataclasses import dataclass

import numpy as np

from clinpred.metrics.utility.net_benefit import NetBenefit
from clinpred.numerics.arrays import FloatArray, divide_or_nan
from clinpred.validation.internal.optimism import widen_limits


@dataclass(frozen=True, eq=False)
class CorrectedBenefit(NetBenefit):
    """One model's net benefit. Each limit is extended by ``margin`` times the optimism."""

    margin: float = 1.0

    def estimate_difference(self, first: int, second: int, level: float) -> FloatArray:
        rows = super().estimate_difference(first, second, level)
        return self._widen(rows, self._benefit_optimism * ((first == 0) != (second == 0)))

    def estimate_standardised(self, strategy: int, level: float) -> FloatArray:
        rows = super().estimate_standardised(strategy, level)
        optimism = divide_or_nan(self._benefit_optimism, self.event_rate)
        return np.minimum(self._widen(rows, optimism * (strategy == 0)), 1)

    def estimate_average(self, proportions: FloatArray, base: int, level: float) -> FloatArray:
        rows = super().estimate_average(proportions, base, level).T
        involves_model = (np.arange(rows.shape[1]) == 0) != (base == 0)
        return self._widen(rows, proportions @ self._benefit_optimism * involves_model).T

    @property
    def _benefit_optimism(self) -> FloatArray:
        """The optimism in the model's net benefit at each threshold."""
        false_optimism, true_optimism = (
            self.positives.rates[..., 0] * self._class_weights - self.rates[..., 0]
        ).T
        return true_optimism - self.odds * false_optimism

    def _widen(self, rows: FloatArray, optimism: FloatArray) -> FloatArray:
        return widen_limits(rows, rows[0] + optimism, self.margin, self.margin)
