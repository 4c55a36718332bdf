"""The partial likelihood and the residuals of a fitted Cox model, with Efron's ties."""

import numpy as np

from clinpred.errors import ClinpredError
from clinpred.fitting.inspection.fitted_rows import FittedRows
from clinpred.numerics.arrays import FloatArray

MAX_LOG_HAZARD = 600
"""A relative hazard further than this from the median would overflow in a sum."""


class CoxResiduals:
    """The risk set of each event (Therneau and Grambsch 2000, chapter 4).

    Of d tied events, the j-th has the ``fraction`` j/d of the tied rows removed from its risk set.
    """

    def __init__(self, rows: FittedRows) -> None:
        assert rows.time is not None
        linear_predictor = rows.compute_linear_predictor()
        self.log_hazard = linear_predictor - np.median(linear_predictor)
        if np.abs(self.log_hazard).max() > MAX_LOG_HAZARD:
            raise ClinpredError(
                f"A log relative hazard exceeds {MAX_LOG_HAZARD} in magnitude, so the residuals "
                "and the likelihood overflow. Check the predictors for an outlier."
            )
        self.rows, self.hazard = rows, np.exp(self.log_hazard)
        self.weights = rows.frequencies * rows.sampling_weights
        self.time_index = np.unique(rows.time, return_inverse=True)[1]
        ties = np.bincount(self.time_index, rows.y * rows.frequencies).round().astype(int)
        self.event_index = index = np.repeat(np.arange(len(ties)), ties)
        self.fraction = 1 + (np.arange(len(index)) - ties.cumsum()[index]) / ties[index]
        self.event_weights = (
            np.bincount(self.time_index, rows.y * self.weights)[index] / ties[index]
        )
        self.totals = self._sum_over_risk_sets(1.0)
        self.increments = self.event_weights / self.totals
        self.expected = self.hazard * self._sum_over_follow_up(self.increments)

    def compute_log_likelihood(self) -> float:
        """Return the log partial likelihood."""
        numerator = (self.weights * self.rows.y) @ self.log_hazard
        return float(numerator - self.event_weights @ np.log(self.totals))

    def compute_displacement(self) -> FloatArray:
        """Return ``U' V U / p`` for each row: U is its score, and V the inverse information."""
        x = self.rows.build_matrix()[0][1:]
        if not len(x):
            raise ClinpredError("The model has no coefficient that a row could influence.")
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        means = np.array([self._sum_over_risk_sets(column) / self.totals for column in x])
        tie_counts = np.maximum(self._sum_by_time(np.ones(len(self.totals))), 1)
        scores = x * (self.rows.y - self.expected)
        for score, mean in zip(scores, means, strict=True):
            score -= self.rows.y * (self._sum_by_time(mean) / tie_counts)[self.time_index]
            score += self.hazard * self._sum_over_follow_up(self.increments * mean)
        information = x * self.weights * self.expected @ x.T - means * self.event_weights @ means.T
        scores *= self.rows.sampling_weights
        return (scores * np.linalg.solve(information, scores)).mean(0)

    def _sum_by_time(self, values: FloatArray) -> FloatArray:
        """Map (event,) to (time,)."""
        return np.bincount(self.event_index, values, self.time_index.max() + 1)

    def _sum_over_risk_sets(self, values: FloatArray | float) -> FloatArray:
        """Map (row,) to (event,), with each row weighted by its hazard."""
        weighted = values * self.weights * self.hazard
        at_risk = np.bincount(self.time_index, weighted)[::-1].cumsum()[::-1]
        tied = np.bincount(self.time_index, weighted * self.rows.y)
        return at_risk[self.event_index] - self.fraction * tied[self.event_index]

    def _sum_over_follow_up(self, values: FloatArray) -> FloatArray:
        """Map (event,) to (row,): the sum over the risk sets that contain the row."""
        removed = self._sum_by_time(values * self.fraction)[self.time_index]
        return self._sum_by_time(values).cumsum()[self.time_index] - self.rows.y * removed
