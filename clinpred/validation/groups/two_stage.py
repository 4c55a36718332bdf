"""Two-stage pooling: a meta-analysis of the estimates of the groups that are large enough."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from clinpred.frames.columns import Level
from clinpred.metrics.registry import METRICS
from clinpred.numerics.arrays import FloatArray, divide_or_nan
from clinpred.numerics.inference.intervals import Estimate, Scale, transform_to_scale

MAX_RECIPROCAL_SIZE = 0.04
"""Bias is corrected if the groups' reciprocal sizes sum to more. It grows as the sum's root."""
OUTLIER_VARIANCE_RATIO = 20


@dataclass(frozen=True, eq=False)
class TwoStageGroups:
    """The groups to pool. ``risk`` is each one's expected mean risk; NaN for other targets.

    ``size`` is the binomial or Poisson variance of the expected events, or else the patient count.
    """

    measures: Mapping[str, list[Estimate]]
    n: FloatArray
    risk: FloatArray
    size: FloatArray

    @classmethod
    def from_estimates(
        cls, estimates: Mapping[Level, Mapping[str, Estimate]], sizes: pd.DataFrame
    ) -> TwoStageGroups:
        """Return the groups that are marked as ``pooled`` in ``sizes``."""
        included, names = sizes[sizes.pooled], next(iter(estimates.values()), ())
        measures = {name: [estimates[group][name] for group in included.index] for name in names}
        n = included.n.to_numpy(float)
        if "oe_ratio" not in measures:
            return cls(measures, n, n * np.nan, n)
        events = included.events.to_numpy(float)
        expected = divide_or_nan(
            events, np.array([estimate.value for estimate in measures["oe_ratio"]])
        )
        expected *= divide_or_nan(events.sum(), np.nansum(expected))
        expected = np.where(expected > 0, expected, n * divide_or_nan(events.sum(), n.sum()))
        risk = np.minimum(expected / n, 1 - 1 / n) if "auc" in measures else n * np.nan
        return cls(measures, n, risk, expected * (1 - np.nan_to_num(risk)))

    @property
    def has_small_groups(self) -> bool:
        """Whether the bias of the estimates matters."""
        return bool(divide_or_nan(1.0, self.size).sum() > MAX_RECIPROCAL_SIZE)

    def compute_values(self, name: str, corrects_bias: bool) -> tuple[FloatArray, FloatArray]:
        """Return the estimates of ``name`` and their variances on its scale; NaN if unusable."""
        estimates, scale = self.measures[name], METRICS[name].scale
        values, se = transform_to_scale(
            np.array([estimate.value for estimate in estimates]),
            np.array([estimate.se for estimate in estimates]),
            scale,
        )
        is_usable = np.isfinite(values) & np.isfinite(se) & (se > 1e-10)
        variances = np.where(is_usable, se**2, np.nan)
        if is_usable.sum() > 1 and self.has_small_groups and corrects_bias:
            values, variances = self._correct_bias(name, scale, values, variances)
        return np.where(is_usable, values, np.nan), variances

    def _correct_bias(
        self, name: str, scale: Scale, values: FloatArray, variances: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return values and variances whose weighted mean has no bias of order 1 / size.

        A group's variance is correlated with its estimate, so it is replaced by one inversely
        proportional to ``size``. A log or logit then has a bias of half its curvature times that
        variance, and a null model overfits its group by one parameter. For the calibration line,
        the bias of the estimates and that from their weights cancel at the geometric mean of the
        two variances.
        """
        unit_variance = (
            np.nansum(variances * self.size**2) / self.size[np.isfinite(variances)].sum()
        )
        smoothed = unit_variance / self.size
        if name.startswith("calibration"):
            is_continuous = "oe_ratio" not in self.measures
            return values, variances if is_continuous else np.sqrt(variances * smoothed)
        if scale != "identity":
            curvature = 0.5 - (np.nanmean(special.expit(values)) if scale == "logit" else 0)
            overfitting = 1 / self.n if name == "null_brier" else 0
            return values + curvature * smoothed + overfitting, smoothed
        maximum = 1.0
        if name == "r2_nagelkerke":
            maximum = -np.expm1(-2 * (special.entr(self.risk) + special.entr(1 - self.risk)))
        # A miscalibrated group retains its very large variance, and is excluded from the mean.
        scaled = variances * self.size
        if (is_outlier := scaled > OUTLIER_VARIANCE_RATIO * np.nanmedian(scaled)).any():
            smoothed = np.where(is_outlier, variances, np.nanmean(scaled[~is_outlier]) / self.size)
        return values + (1 / maximum - values) / self.n, smoothed
