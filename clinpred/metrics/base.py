"""The interface that every metric implements."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from clinpred.families.target import Target
from clinpred.metrics.batch import PredictionBatch
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.inference.intervals import Estimate, Scale

type Limits = tuple[float, float]

RISK_TARGETS = (Target.BINARY, Target.CENSORED)


class Metric(ABC):
    """One measure of performance.

    A subclass that has a ``name`` and is defined in ``measures.py`` of ``discrimination``,
    ``calibration`` or ``accuracy`` is part of every validation of its ``targets``.
    """

    name: ClassVar[str]
    """Its row in the table of a result."""
    label: ClassVar[str]
    """Its name in plots and reports."""
    targets: ClassVar[tuple[Target, ...]] = tuple(Target)
    scale: ClassVar[Scale] = "identity"
    """The scale on which its Wald interval is symmetric, and on which groups are pooled."""
    bounds: ClassVar[Limits] = (-np.inf, np.inf)
    ideal: ClassVar[float | None] = None
    """Its value under perfect calibration, which a forest plot marks."""
    no_information_value: ClassVar[float | None] = None
    """Its value for permuted predictions: None to simulate it, NaN if permuting has no effect."""
    is_from_curve: ClassVar[bool] = False
    """Whether it describes the calibration curve, whose optimism the bootstrap underestimates."""
    is_explained_fraction: ClassVar[bool] = False
    """Whether it falls with squared miscalibration, which skews its values between groups."""

    is_ranked: ClassVar[bool] = False
    """Whether it compares events with non-events, so that a row has leverage within its class."""

    @abstractmethod
    def compute_value(self, batch: PredictionBatch) -> FloatArray:
        """Return the value in each resample of ``batch``; NaN where it is undefined."""

    def compute_influence(self, batch: PredictionBatch) -> FloatArray | None:
        """Return the derivative by each row's weight, for a batch of one; None if there is none."""
        return None

    def compute_variance(self, batch: PredictionBatch) -> FloatArray | float:
        """Return the sampling variance, for a batch of one."""
        influence = self.compute_influence(batch)
        return np.nan if influence is None else batch.predictions.compute_variance(influence)

    def compute_estimate(self, batch: PredictionBatch) -> Estimate:
        """Return the value and its standard error, for a batch of one."""
        value = float(self.compute_value(batch)[0])
        return (
            self.build_estimate(batch, value)
            if np.isfinite(value)
            else Estimate(value, scale=self.scale)
        )

    def build_estimate(self, batch: PredictionBatch, value: float) -> Estimate:
        """Return ``value`` with its standard error and degrees of freedom."""
        predictions = batch.predictions
        if predictions.weighting.has_units or predictions.has_skewed_weights:
            return build_estimate(
                predictions, value, self.compute_influence(batch), self.scale, self.is_ranked
            )
        return Estimate(value, float(self.compute_variance(batch)) ** 0.5, self.scale)

    def compute_limits(self, batch: PredictionBatch, estimate: Estimate, level: float) -> Limits:
        """Return the confidence limits of ``estimate``; by default Wald's, on ``scale``."""
        return estimate.compute_limits(level)

    def get_bounds(self, target: Target) -> Limits:
        """Return the range to which the estimates and limits of ``target`` are clipped."""
        return self.bounds


def build_estimate(
    predictions: Predictions,
    value: float,
    influence: FloatArray | None,
    scale: Scale,
    is_ranked: bool,
) -> Estimate:
    """Return ``value`` with the standard error and degrees of freedom that ``influence`` gives."""
    if influence is None:
        return Estimate(value, scale=scale)
    classes = predictions.response > 0 if is_ranked else None
    influence = influence * predictions.compute_leverage_factors(classes)
    variance, df = (
        predictions.compute_variance(influence),
        predictions.compute_interval_df(influence),
    )
    return Estimate(value, float(variance) ** 0.5, scale, float(df))
