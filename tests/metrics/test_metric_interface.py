"""The checks that every metric passes."""

from dataclasses import replace

import numpy as np
import pytest

import clinpred as cp
from clinpred.families.target import Target
from clinpred.metrics.accuracy.measures import LossMetric
from clinpred.metrics.batch import PredictionBatch, ResampledPredictions
from clinpred.metrics.registry import METRICS

OPTIONS = {
    Target.BINARY: {"outcome": "y"},
    Target.CENSORED: {
        "outcome": "Surv(time, status)",
        "horizon": 1,
        "censoring_model": "kaplan_meier",
    },
    Target.COUNT: {"outcome": "count", "family": "poisson"},
    Target.CONTINUOUS: {"outcome": "value", "family": "gaussian"},
}


@pytest.fixture(scope="module")
def validations(simulate_cohort):
    data = simulate_cohort(500)
    return {key: cp.validate(data, risk="truth", **options) for key, options in OPTIONS.items()}


@pytest.mark.parametrize(
    ("name", "target"), [(name, t) for name, metric in METRICS.items() for t in metric.targets]
)
def test_metric_is_consistent_with_its_batch_and_its_derivative(validations, name, target):
    metric, predictions = METRICS[name], validations[target].predictions
    estimate, lower, upper = validations[target].to_frame().loc[name]
    assert metric.get_bounds(target)[0] <= lower <= estimate <= upper
    weights = np.random.default_rng(0).poisson(1, (2, 500)).astype(float)
    weights[0] = 1
    linear_predictor = np.tile(predictions.linear_predictor, (2, 1))
    (batch,) = ResampledPredictions(predictions, linear_predictor, [weights]).build_batches()
    resample = PredictionBatch.from_predictions(replace(predictions, weights=weights[1]))
    expected = [estimate, *metric.compute_value(resample)]
    assert metric.compute_value(batch) == pytest.approx(expected, abs=2e-3)

    influence = metric.compute_influence(PredictionBatch.from_predictions(predictions))
    if influence is not None:
        step = 1e-4 * influence / influence.std()
        above, below = (
            metric.compute_value(
                PredictionBatch.from_predictions(replace(predictions, weights=1 + change))
            )
            for change in (step, -step)
        )
        # Influences include small-sample corrections: Bessel's, DeLong's and HC3.
        tolerance = 0.05 if name in ("calibration_slope", "uno_c") else 0.005
        assert (above - below)[0] / 2 == pytest.approx(influence @ step, rel=tolerance)


def test_a_new_metric_reaches_validation_pooling_and_resampling(simulate_cohort, monkeypatch):
    class MeanCubedError(LossMetric):
        name, label, targets = "mce", "Mean cubed error", (Target.CONTINUOUS,)
        loss = staticmethod(lambda y, prediction: np.abs(y - prediction) ** 3)

    monkeypatch.setitem(METRICS, "mce", MeanCubedError())
    data = simulate_cohort(300)
    model = cp.ClinicalModel("value ~ x0 + x1", data, family="gaussian").fit()
    expected = (np.abs(data["value"] - model.predict()) ** 3).mean()
    assert model.validate().to_frame().loc["mce", "estimate"] == pytest.approx(expected)
    for result in model.bootstrap(20), model.cross_validate(3), model.validate(by="site").pooled():
        row = result.to_frame().loc["mce"]
        assert row["lower"] < expected < row["upper"]
