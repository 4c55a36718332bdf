"""The calibration curve after the bootstrap, and the optimism in positives that it implies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clinpred.metrics.batch import PredictionBatch
from clinpred.metrics.calibration.measures import summarise_distances
from clinpred.metrics.calibration.regression import CalibrationFit
from clinpred.numerics.arrays import FloatArray, compute_tail_sums
from clinpred.numerics.likelihoods.glm import solve_intercept_shift
from clinpred.numerics.tolerance import add_margin
from clinpred.validation.internal.replicates import THRESHOLD_STEPS


@dataclass(frozen=True, eq=False)
class InterpolatedBand:
    """A curve and its limits, as three rows of ``values`` at the predictions in ``grid``."""

    grid: FloatArray
    values: FloatArray

    def __call__(self, predicted: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        return tuple(np.interp(predicted, self.grid, row) for row in self.values)


@dataclass(frozen=True, eq=False)
class RescaledCurve:
    """The apparent curve of ``batch``, scaled on its link by ``ratios``, with its mean unchanged.

    ``ratios`` holds the corrected calibration slope and its limits, over the apparent slope.
    """

    batch: PredictionBatch
    ratios: FloatArray

    @cached_property
    def _fit(self) -> CalibrationFit:
        has_curve = self.batch.distinct_count > self.batch.resampled.knot_count
        return self.batch.curve if has_curve else self.batch.regression.line

    @cached_property
    def _row_values(self) -> FloatArray:
        return self._fit(self.batch.resampled.linear_predictor)

    @cached_property
    def _shifts(self) -> FloatArray:
        points, link = self.batch.case_mix, self.batch.link
        mean = points.compute_mean(link.inverse(self._row_values))
        return np.array(
            [
                solve_intercept_shift(link, r * self._row_values, points.weights, mean)
                for r in self.ratios
            ]
        )

    @cached_property
    def _corrected_means(self) -> FloatArray:
        return self.batch.link.inverse(self._shifts[0] + self.ratios[0] * self._row_values[0])

    def compute_limits(self, predicted: FloatArray, intercept_half_width: float) -> FloatArray:
        """Return the curve at ``predicted``, and the limits that its slope and intercept imply."""
        link = self.batch.link
        curves = self._shifts + self.ratios[:, None] * self._fit(link.forward(predicted))
        centre = curves[0]
        below, above = np.hypot(
            [centre - curves.min(0), curves.max(0) - centre], intercept_half_width
        )
        return link.inverse(np.array([centre, centre - below, centre + above]))

    def compute_distances(self) -> dict[str, FloatArray]:
        """Return the ICI, E50, E90 and Emax of the corrected curve."""
        predictions = self.batch.predictions
        distances = np.abs(self._corrected_means - predictions.risk)
        return summarise_distances(distances, predictions.weights)

    def compute_positives_optimism(self) -> FloatArray:
        """Return the (class, threshold) optimism in false and true positives per patient."""
        predictions = self.batch.predictions
        excess = self.batch.link.inverse(self._row_values[0]) - self._corrected_means
        cells = (predictions.risk * add_margin(THRESHOLD_STEPS)).astype(np.intp)
        totals = np.bincount(cells, predictions.weights * excess, THRESHOLD_STEPS + 1)
        return np.outer([-1, 1], compute_tail_sums(totals) / predictions.total_weight)
