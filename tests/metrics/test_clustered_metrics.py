"""Validation, comparison and utility under clusters and survey strata."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import clinpred as cp
from clinpred.metrics.batch import PredictionBatch
from clinpred.numerics.inference.intervals import compute_wilson_interval

SURVEY = {
    "weights": "w", "weight_type": "sampling", "cluster": "unit", "survey_strata": "stratum",
    "small_sample": False,
}  # fmt: skip
TIMED = {"outcome": "Surv(days, death)", "horizon": 3000}


@pytest.fixture(scope="module")
def rotterdam():
    frame = cp.datasets.load("rotterdam")[::3]
    return frame.assign(
        risk=expit(-2.2 + 0.01234 * frame.age + 0.12 * frame.nodes.clip(upper=12)),
        other=expit(-1.5 + 0.317 * frame.grade + 0.05 * frame.nodes.clip(upper=12)),
        days=frame.dtime + frame.pid / 4000,
        unit=frame.pid % 24,
        stratum=frame.pid % 3,
        w=1 + frame.pid % 5 / 2,
    )


def test_validation_equals_the_survey_package(rotterdam, reference):
    expected = reference("censoring_models")["survey"]
    validation = cp.validate(rotterdam, outcome="death", risk="risk", **SURVEY)
    for name in ("brier", "oe_ratio", "calibration_intercept", "calibration_slope"):
        actual = validation.estimates[name]
        assert_allclose(
            [actual.value, actual.se, actual.df], [*expected[name], expected["df"]], 1e-6
        )
    slope = cp.validate(rotterdam, risk="risk", **TIMED, **SURVEY).estimates["calibration_slope"]
    assert_allclose([slope.value, slope.se], expected["cox_slope"], 1e-6)
    benefit = validation.decision_curve(thresholds=[0.25]).benefit
    se = benefit.positives.compute_variance(benefit.compute_gradient(0)) ** 0.5
    assert_allclose([benefit.values[0, 0], se[0]], expected["net_benefit"])
    assert "clusters in unit and the survey strata in stratum" in " ".join(validation.notes)


def test_a_proportion_has_korn_and_graubards_effective_size(rotterdam, reference):
    expected = reference("censoring_models")["survey"]
    value, se = expected["sensitivity"]
    ratio = stats.norm.ppf(0.975) / stats.t.ppf(0.975, expected["df"])
    limits = compute_wilson_interval(value, value * (1 - value) * (ratio / se) ** 2, 0.95)
    validation = cp.validate(rotterdam, outcome="death", risk="risk", **SURVEY)
    assert_allclose(validation.classify(0.25).to_frame().loc["sensitivity"], [value, *limits])


def test_a_comparison_is_a_t_test_on_the_design(rotterdam, reference):
    expected = reference("censoring_models")["survey"]
    (value, se), distribution = expected["brier_difference"], stats.t(expected["df"])
    row = cp.compare(["risk", "other"], rotterdam, outcome="death", **SURVEY).table.loc["brier"]
    assert_allclose(
        [row.estimate, row.upper, row.p_value],
        [value, value + se * distribution.ppf(0.975), 2 * distribution.sf(abs(value) / se)],
    )


def test_the_auc_equals_clustered_concordance(rotterdam, reference):
    options = {"outcome": "death", "risk": "risk", "cluster": "unit", "small_sample": False}
    validation = cp.validate(rotterdam, **options)
    assert_allclose(validation.estimates["auc"][:2], reference("censoring_models")["clustered_auc"])
    assert_allclose(cp.auc(rotterdam, **options).table, validation.table.loc[["auc"]])


def test_the_band_of_a_cox_curve_has_the_influence_of_its_baseline(rotterdam):
    predictions = cp.validate(rotterdam, risk="risk", **TIMED, **SURVEY).predictions
    point = predictions.calibration_link.forward(np.array([[0.3]]))
    batch = PredictionBatch.from_predictions(predictions)
    errors = []
    for unit in range(24):
        weights = predictions.weights * (1 + 1e-5 * (rotterdam.unit.to_numpy() == unit))
        moved = PredictionBatch.from_predictions(replace(predictions, weights=weights))
        errors.append(
            (moved.regression._fit(batch.curve)(point) - batch.curve(point)).item() / 1e-5
        )
    variance = 8 * np.reshape(errors, (8, 3)).var(0, ddof=1).sum()
    root = batch.regression.compute_covariance_root(batch.curve, predictions)
    actual = np.square(root.T @ batch.curve.build_design(point)[0]).sum()
    assert actual == pytest.approx(variance, rel=1e-3)


def collect_widths(data, options):
    """Return the width of every interval of a validation and a comparison."""
    validation = cp.validate(data, risk="risk", **options)
    comparison = cp.compare(["risk", "other"], data, thresholds=[0.3], **options)
    curve = validation.decision_curve(thresholds=[0.3])
    tables = [
        validation.table.drop(["ici", "e50", "e90", "emax"]),
        validation.calibration.at([0.3]),
        validation.calibration.groups(2),
        validation.classify(0.25).to_frame(),
        validation.risk_groups([0.25]).to_frame(),
        validation.weighted_brier(3).to_frame(),
        curve.to_frame()[:2],
        curve.standardised()[:2],
        curve.average([0.2, 0.3])[:2],
        comparison.table,
        comparison.reclassification([0.3]).to_frame(),
    ]
    if "horizon" in options:
        tables.append(validation.survival_curves(groups=1)[-1:])
    return pd.concat([table.upper - table.lower for table in tables])


@pytest.mark.parametrize("options", [{"outcome": "death"}, TIMED])
def test_copies_of_a_patient_add_no_precision(rotterdam, options):
    copies = pd.concat([rotterdam] * 4, ignore_index=True)
    actual = collect_widths(copies, options | {"cluster": "pid"})
    ratios = actual / collect_widths(rotterdam, options | {"cluster": "pid"}).to_numpy()
    assert ratios.between(0.93, 1.07).all(), ratios[~ratios.between(0.93, 1.07)]
    assert (actual.to_numpy() > 1.6 * collect_widths(copies, options).to_numpy()).all()


def test_copies_of_a_patient_add_no_evidence_of_miscalibration(simulate_cohort):
    data = simulate_cohort(1000).rename_axis("patient").reset_index()
    options = {"outcome": "y", "risk": "truth"}
    expected = cp.validate(data, **options).calibration_tests().to_frame().p_value
    copies = cp.validate(pd.concat([data] * 4), cluster="patient", **options)
    assert_allclose(copies.calibration_tests().to_frame().p_value, expected, atol=0.06)


def test_a_proportion_of_one_counts_clusters(rotterdam):
    validation = cp.validate(rotterdam, outcome="death", risk="risk", cluster="unit")
    lower = validation.classify(0.01).to_frame().lower["sensitivity"]
    assert compute_wilson_interval(1, 20, 0.95)[0] < lower < compute_wilson_interval(1, 24, 0.95)[0]


def test_a_group_of_one_cluster_has_independent_rows(rotterdam):
    predictions = cp.validate(rotterdam, outcome="death", risk="risk", cluster="unit").predictions
    assert not predictions.select_rows(rotterdam.unit.to_numpy() == 0).weighting.has_units
    assert predictions.select_rows(rotterdam.unit.to_numpy() < 2).weighting.has_units


def test_lowess_rejects_clusters(rotterdam):
    with pytest.raises(cp.ClinpredError, match="clusters or strata"):
        cp.validate(rotterdam, outcome="death", risk="risk", cluster="unit", smoother="lowess")
