"""The lowess calibration curve, as rms's ``val.prob`` draws it."""

from dataclasses import dataclass

import numpy as np
lazy from statsmodels.nonparametric.smoothers_lowess import lowess

from clinpred.errors import ClinpredError
from clinpred.frames.rows import expand_row_indices
from clinpred.messages import Option
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import FloatArray, divide_or_nan, dot
from clinpred.numerics.inference.intervals import compute_wilson_interval
from clinpred.numerics.tolerance import merge_near_ties

SPAN = 2 / 3
_DRAW_COUNT = 500


@dataclass(frozen=True, eq=False)
class LowessBand:
    """Local lines over two thirds of the patients, without robustness iterations.

    Those would treat every event as an outlier. The band is Wilson's, at the effective sample
    size of each local fit.
    """

    risks: FloatArray
    fitted: FloatArray
    level: float

    @classmethod
    def fit(cls, predictions: Predictions, level: float) -> LowessBand:
        """Return the curve of a yes/no outcome."""
        if not predictions.outcome.is_binary or predictions.weighting.is_design_based:
            raise ClinpredError(
                t"{Option('smoother', 'lowess')} is for a yes/no outcome without sampling "
                t"weights, clusters or strata. Use 'spline'."
            )
        indices = expand_row_indices(predictions.weights)
        risk, y = merge_near_ties(predictions.risk)[indices], predictions.y[indices]
        order = np.argsort(risk)
        risks, y = risk[order], y[order]
        with np.errstate(all="ignore"):
            fitted = lowess(y, risks, SPAN, 0, 0.01 * np.ptp(risks), is_sorted=True)[:, 1].copy()
        # Where one risk fills the whole span no line can be fitted, and the mean is the fit.
        for middle in risks[[(len(y) - 1) // 2, len(y) // 2]]:
            if np.count_nonzero(is_tied := risks == middle) >= int(SPAN * len(y)):
                fitted[is_tied] = y[is_tied].mean()
        is_finite = np.isfinite(fitted)
        return cls(risks, np.interp(risks, risks[is_finite], fitted[is_finite]), level)

    def __call__(self, predicted: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        estimate = np.clip(np.interp(predicted, self.risks, self.fitted), 0, 1)
        weights = self._compute_smoother_weights(predicted)
        size = (
            divide_or_nan(weights.sum(1) ** 2, dot(weights, weights))
            * len(self.risks)
            / weights.shape[1]
        )
        return estimate, *compute_wilson_interval(estimate, np.fmax(size, 1), self.level)

    def draw_calibrated_curves(self, predicted: FloatArray) -> FloatArray:
        """Return draws of the curve at ``predicted``, if the risks were the true ones."""
        weights, sample = self._compute_smoother_weights(predicted), self._sample
        errors = np.random.default_rng(0).standard_normal((_DRAW_COUNT, len(sample)))
        errors *= np.sqrt(sample * (1 - sample) * len(sample) / len(self.risks))
        return predicted + errors @ np.nan_to_num(divide_or_nan(weights.T, weights.sum(1)))

    @property
    def _sample(self) -> FloatArray:
        count = len(self.risks)
        return self.risks[np.linspace(0, count - 1, min(count, 2000)).astype(int)]

    def _compute_smoother_weights(self, predicted: FloatArray) -> FloatArray:
        """Return the unscaled weight of each of ``_sample`` in the local line at ``predicted``."""
        distances = self._sample - predicted[:, None]
        bandwidth = np.quantile(np.abs(distances), SPAN, axis=1, keepdims=True) + 1e-12
        weights = np.maximum(1 - np.abs(distances / bandwidth) ** 3, 0) ** 3
        slope = divide_or_nan(dot(weights, distances), dot(weights, distances**2))[:, None]
        return weights * (1 - np.nan_to_num(slope) * distances)
