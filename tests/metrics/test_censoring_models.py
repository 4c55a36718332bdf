"""Censoring weights from a Cox model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import clinpred as cp
from clinpred.metrics.batch import PredictionBatch, ResampledPredictions
from clinpred.metrics.estimates import compute_metric_values
from clinpred.metrics.registry import METRICS
from clinpred.numerics.censoring import Followup
from clinpred.numerics.cox_censoring import CensoringFit, CoxFollowup

TIMED = {"outcome": "Surv(time, status)", "risk": "risk", "horizon": 1}
KAPLAN_MEIER = {"censoring_model": "kaplan_meier"}


@pytest.fixture(scope="module")
def rotterdam():
    frame = cp.datasets.load("rotterdam")[::3]
    return frame.assign(
        risk=expit(-2.2 + 0.01234 * frame.age + 0.12 * frame.nodes.clip(upper=12)),
        other=expit(-1.5 + 0.317 * frame.grade + 0.05 * frame.nodes.clip(upper=12)),
        days=frame.dtime + frame.pid / 4000,
        era=frame.year - 1988,
        months=np.ceil(frame.dtime / 30),
        cause=frame.death * (2 - frame.recur),
    )


def simulate_censoring(row_count, log_hazard_ratio=0.7, seed=0):
    """Return true risks by time 1. ``x`` affects censoring, and ``y`` is the uncensored outcome."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, row_count))
    event_time = rng.exponential(np.exp(1 - x))
    censoring_time = rng.exponential(np.exp(0.5 - log_hazard_ratio * x))
    return pd.DataFrame(
        {
            "time": np.minimum(event_time, censoring_time),
            "status": (event_time <= censoring_time).astype(int),
            "y": (event_time <= 1).astype(int),
            "risk": -np.expm1(-np.exp(x - 1)),
            "noisy": expit(0.5 * x + z - 1),
            "x": x,
            "site": rng.choice(list("abc"), row_count),
        }
    )


@pytest.mark.parametrize(
    "case, outcome, options, se_tolerance",
    [
        ("untied", "Surv(days, death)", {"horizon": 3000}, 2e-3),
        # With ties, the two packages approximate the derivative of Efron's baseline differently.
        ("tied", "Surv(months, death)", {"horizon": 100.5}, 1.5e-2),
        ("competing", "Surv(days, cause)", {"horizon": 3000, "event": 1}, 2e-3),
    ],
)
def test_a_two_sided_formula_equals_score(
    rotterdam, reference, case, outcome, options, se_tolerance
):
    comparison = cp.compare(
        ["risk", "other"], rotterdam, outcome=outcome, **options,
        censoring_model=f"{outcome} ~ era + nodes",
    )  # fmt: skip
    expected = reference("censoring_models")[case]
    for name in ("auc", "brier"):
        actual, row = comparison.performance["risk"].estimates[name], comparison.table.loc[name]
        difference, difference_se = expected[f"{name}_difference"]
        assert_allclose([actual.value, row.estimate], [expected[name][0], difference], atol=1e-6)
        assert_allclose(
            [actual.se, (row.upper - row.estimate) / 1.959964],
            [expected[name][1], difference_se],
            rtol=se_tolerance,
        )
    assert "on era + nodes, fitted to all follow-up" in " ".join(comparison.notes)


def test_the_default_equals_weights_from_coxph(rotterdam, reference):
    validation = cp.validate(rotterdam, outcome="Surv(days, death)", risk="risk", horizon=3000)
    expected, predictions = dict(reference("censoring_models")["default"]), validation.predictions
    slope = np.polyfit(predictions.linear_predictor, predictions.followup.fit.log_hazard_ratio, 1)
    assert slope[0] == pytest.approx(expected.pop("log_hazard_ratio"), abs=1e-6)
    # The baseline is a product limit, where that of coxph is an exponential.
    assert_allclose(validation.table.estimate[list(expected)], list(expected.values()), rtol=5e-4)
    assert "Cox model on the prediction." in " ".join(validation.notes)


def test_weights_against_manual_calculation():
    """The patient lost at time 2 has hazard ratio 2, and those who remain have 2, 1 and 1."""
    followup = Followup(np.arange(1.0, 6), np.array([1, 0, 1, 0, 1]), 4)
    fit, weights = CensoringFit.from_known(np.log([1, 2, 2, 1, 1])), np.ones(5)
    factor = (6 / 4) ** (1 / 2)
    expected = np.array([1, 0, factor**2, factor, factor])
    actual = CoxFollowup(followup, fit, weights).compute_censoring_weights(weights)
    assert_allclose(actual, expected * 5 / expected.sum())


@pytest.mark.parametrize("is_truncated", [False, True])
def test_equal_hazard_ratios_give_kaplan_meier(is_truncated):
    rng = np.random.default_rng(0)
    time, status, weights = rng.integers(1, 9, 60), rng.integers(0, 3, 60), rng.random(60) + 1
    followup = Followup(time.astype(float), status, 9 if is_truncated else 5)
    cox = CoxFollowup(followup, CensoringFit.from_known(np.zeros(60)), weights)
    assert_allclose(*(f.compute_censoring_weights(weights) for f in (cox, followup)))
    assert_allclose(*(f.linearise_risk(weights)[0] for f in (cox, followup)), atol=1e-12)


@pytest.mark.parametrize("model", ["cox", "~ x + site"])
def test_influences_are_derivatives_through_the_censoring_model(model):
    predictions = cp.validate(simulate_censoring(400), censoring_model=model, **TIMED).predictions
    batch, members = PredictionBatch.from_predictions(predictions), predictions.risk > 0.4
    statistics = {
        name: (
            METRICS[name].compute_influence(batch),
            lambda p, name=name: METRICS[name].compute_value(PredictionBatch.from_predictions(p))[
                0
            ],
        )
        for name in ("uno_c", "auc", "oe_ratio", "calibration_slope", "brier")
    }
    statistics["subgroup"] = (
        predictions.estimate_observed(members)[1],
        lambda p: p.estimate_observed(members)[0],
    )
    for name, (influence, compute_value) in statistics.items():
        step = 1e-4 * influence / influence.std()
        above, below = (compute_value(replace(predictions, weights=1 + s)) for s in (step, -step))
        assert (above - below) / 2 == pytest.approx(influence @ step, rel=2e-3), name


@pytest.mark.parametrize("row_count", [400, 3000])
def test_a_resample_refits_the_censoring_model(row_count):
    data = simulate_censoring(row_count, log_hazard_ratio=0.2)
    predictions = cp.validate(data, **TIMED).predictions
    counts = np.random.default_rng(0).poisson(1, row_count)
    resampled = ResampledPredictions(
        predictions, predictions.linear_predictor[None], [counts[None] * 1.0]
    )
    actual = pd.DataFrame(compute_metric_values(resampled.build_batches()[0])).iloc[0]
    expected = cp.validate(data.loc[data.index.repeat(counts)], **TIMED).table
    # One Newton step leaves an error of second order, which is small beside the interval.
    errors = (actual - expected.estimate).abs() / (expected.upper - expected.lower)
    assert errors.max() < 25 / row_count + 0.01


def test_every_measure_recovers_its_uncensored_value():
    data = simulate_censoring(30_000)
    complete = cp.validate(data, outcome="y", risk="noisy")
    options = TIMED | {"risk": "noisy"}

    def compute_errors(**model):
        results = cp.validate(data, **options, **model), complete
        tables = [
            [
                *result.table.estimate[["auc", "oe_ratio", "brier"]],
                *result.decision_curve(thresholds=[0.2, 0.4]).to_frame().estimate,
                *result.classify(0.3).to_frame().estimate,
                *result.calibration.groups(3).estimate,
                *result.calibration.at([0.2, 0.5]).estimate,
            ]
            for result in results
        ]
        return np.abs(np.subtract(*tables))

    assert compute_errors(censoring_model="~ x").max() < 0.015
    assert compute_errors(**KAPLAN_MEIER).max() > 0.1
    comparison = cp.compare(["noisy", "risk"], data, outcome=TIMED["outcome"], horizon=1)
    first, second = (p.censoring_weights for p in comparison.named.values())
    assert_allclose(first, second)
    assert comparison.table.reference["auc"] == pytest.approx(
        complete.table.estimate["auc"], abs=0.005
    )


def test_a_subgroup_has_its_own_followup():
    data = simulate_censoring(20_000)
    end = np.random.default_rng(1).uniform(0, np.where(data.site == "a", 1.5, 100))
    data = data.assign(time=data.time.clip(upper=end), status=data.status * (data.time <= end))
    ratios = cp.validate(data, by="site", **TIMED).to_frame().estimate.xs("oe_ratio", level=-1)
    assert_allclose(ratios, 1, atol=0.04)


def test_curves_over_time_end_at_the_weighted_risk():
    validation = cp.validate(simulate_censoring(500), **TIMED)
    columns = ["estimate", "lower", "upper"]
    curve = validation.survival_curves(groups=1)[columns]
    assert_allclose(curve.iloc[-1], validation.calibration.groups(1)[columns].iloc[0])


def test_frequency_weights_equal_repeated_rows():
    data = simulate_censoring(150).assign(w=lambda frame: 1 + frame.index % 3)
    weighted = cp.validate(data, weights="w", weight_type="frequency", **TIMED).table
    repeated = cp.validate(data.loc[data.index.repeat(data.w)], **TIMED).table
    assert_allclose(weighted, repeated, atol=1e-6)


@pytest.mark.parametrize("censored_count", [0, 1, 3])
def test_few_censored_rows_give_nearly_the_kaplan_meier_figures(censored_count):
    data = simulate_censoring(200).sort_values("risk", ascending=False, ignore_index=True)
    data = data.assign(time=2 - 1.5 * data.y, status=data.y)
    data.loc[: censored_count - 1, ["time", "status"]] = 0.25, 0
    actual, expected = (cp.validate(data, **TIMED, **model) for model in ({}, KAPLAN_MEIER))
    assert_allclose(actual.table, expected.table, atol=0.02 * censored_count + 1e-12)
    assert ("ridge penalty" in " ".join(actual.notes)) == (censored_count > 0)


def test_censoring_that_the_prediction_separates_has_finite_limited_weights():
    data = simulate_censoring(400).sort_values("risk", ascending=False, ignore_index=True)
    data = data.assign(time=2 - 1.1 * data.y, status=data.y)
    data.loc[:99, "time"], data.loc[:99, "status"] = np.linspace(0.1, 0.8, 100), 0
    data.loc[[0, 399], "risk"] = 1, 0
    data.loc[1, ["time", "status"]] = 2, 0
    validation = cp.validate(data, **TIMED)
    weights = validation.predictions.censoring_weights
    assert weights.sum() == pytest.approx(400) and 10 < weights.max() < 1.5 * 400**0.5
    assert np.isfinite(validation.table).all(axis=None)


@pytest.mark.parametrize("model, risk", [("~ 1", "risk"), ("cox", "constant")])
def test_a_model_without_a_variable_term_is_kaplan_meier(model, risk):
    data, options = simulate_censoring(200).assign(constant=0.3), TIMED | {"risk": risk}
    actual = cp.validate(data, censoring_model=model, **options).table
    assert_allclose(actual, cp.validate(data, **options, **KAPLAN_MEIER).table)


def test_a_row_without_a_censoring_covariate_is_counted():
    data = simulate_censoring(200)
    data.loc[:4, "site"] = None
    with pytest.warns(cp.ClinpredWarning, match="site: 5"):
        assert cp.validate(data, censoring_model="~ site + rcs(x, 3)", **TIMED).n == 195


@pytest.mark.parametrize(
    "model, message",
    [
        ("km", "must be 'cox', 'kaplan_meier' or a formula"),
        (["x"], "must be 'cox'"),
        ("~ absent", "absent"),
        ("~ time", "which is the outcome"),
        ("y ~ x", "or nothing to the left"),
        ("~ offset(x)", "has an offset"),
    ],
)
def test_an_invalid_censoring_model_is_rejected(model, message):
    with pytest.raises(cp.ClinpredError, match=message):
        cp.validate(simulate_censoring(50), censoring_model=model, **TIMED)


def test_a_censoring_model_needs_a_time_to_event():
    with pytest.raises(cp.ClinpredError, match="censoring_model.* does not apply"):
        cp.auc(simulate_censoring(50), outcome="y", risk="risk", censoring_model="cox")
