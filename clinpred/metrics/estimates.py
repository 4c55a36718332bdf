"""All the metrics that apply to a set of predictions, and their table."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from clinpred.families.target import Target
from clinpred.metrics.batch import PredictionBatch
from clinpred.metrics.predictions import Predictions
from clinpred.metrics.registry import METRICS, select_metrics
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.inference.intervals import Estimate
from clinpred.result import INTERVAL_COLUMNS


def compute_metric_values(batch: PredictionBatch) -> dict[str, FloatArray]:
    """Return each metric's value in each resample of ``batch``."""
    metrics = select_metrics(batch.predictions.outcome.target)
    return {name: metric.compute_value(batch) for name, metric in metrics.items()}


def compute_exact_values(batch: PredictionBatch) -> dict[str, float]:
    """Return each metric's value, for a batch of one."""
    return {name: float(value[0]) for name, value in compute_metric_values(batch).items()}


def estimate_batch_metrics(batch: PredictionBatch) -> dict[str, Estimate]:
    """Return each metric's value and standard error, for a batch of one."""
    metrics = select_metrics(batch.predictions.outcome.target)
    return {name: metric.compute_estimate(batch) for name, metric in metrics.items()}


def estimate_metrics(predictions: Predictions) -> dict[str, Estimate]:
    """Return ``estimate_batch_metrics`` of ``predictions``."""
    return estimate_batch_metrics(PredictionBatch.from_predictions(predictions))


def build_metric_table(names: Collection[str], values: FloatArray, target: Target) -> pd.DataFrame:
    """Return the table of (estimate/lower/upper, metric) ``values``, clipped to their bounds."""
    bounds = np.transpose([METRICS[name].get_bounds(target) for name in names])
    index = pd.Index(list(names), name="measure")
    return pd.DataFrame(np.clip(values, *bounds).T, index, INTERVAL_COLUMNS, copy=False)
