"""Rubin's rules, against R's mice and mitml, and on paper."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import clinpred as cp
from clinpred.fitting import fitted_model
from clinpred.fitting.imputation.completed_data import CompletedData
from clinpred.fitting.inspection.wald_tests import compute_wald_tests
from clinpred.numerics.inference.rubin import compute_barnard_rubin_df
from clinpred.variance.estimators import SandwichVariance
from clinpred.variance.imputed import ImputedVariance


@pytest.fixture
def fit_on_mice_copies(reference, monkeypatch):
    """Return a function that fits a model on the imputations of tests/reference/imputation.R."""
    data = cp.datasets.load("gbsg")[::11].reset_index(drop=True)
    data["size"] = data["size"].mask(data.index % 3 == 0)
    imputed = {"size": np.array(reference("imputation")["imputed"], float)}
    monkeypatch.setattr(
        fitted_model,
        "impute_for_fit",
        lambda spec, rows, variables, options, seed: CompletedData(rows.inputs, options, imputed),
    )
    return lambda outcome, family: cp.ClinicalModel(
        f"{outcome} ~ size * nodes", data, family=family
    ).fit(impute=5)


@pytest.mark.parametrize(("outcome", "family"), [("status", "binomial"), ("age", "gaussian")])
def test_pooled_coefficients_equal_mice(reference, fit_on_mice_copies, outcome, family):
    model, expected = fit_on_mice_copies(outcome, family), reference("imputation")[family]
    table = model.imputation.to_frame().rename(columns={"fraction_missing_information": "fmi"})
    assert_allclose(table, pd.DataFrame(expected)[table.columns], rtol=1e-5)
    assert_allclose(model.pvalues, expected["p"], rtol=1e-4)
    assert_allclose(model.conf_int(), table[["lower", "upper"]])


def test_a_prediction_has_the_degrees_of_freedom_of_its_own_contrast(reference, fit_on_mice_copies):
    patient, expected = {"size": 0, "nodes": 0}, reference("imputation")["gaussian"]
    table = fit_on_mice_copies("age", "gaussian").predict_ci(patient, allow_extrapolation=True)
    assert_allclose(table[["lower", "upper"]].iloc[0], [expected["lower"][0], expected["upper"][0]])


def test_a_joint_test_equals_d1(reference, fit_on_mice_copies):
    tests = compute_wald_tests(fit_on_mice_copies("status", "binomial").equation)
    row, expected = tests.loc["size and its interactions"], reference("imputation")["d1"]
    assert_allclose([row.chi2 / 2, row.denominator_df, row.p_value], [*expected.values()], 1e-5)


def test_barnard_rubin_degrees_of_freedom_on_paper():
    """With a fraction of 1/2 and m = 5, Rubin's df is 16. The observed df is 6/8 * 5 * 1/2."""
    assert compute_barnard_rubin_df(0.5, 5) == pytest.approx(16)
    assert compute_barnard_rubin_df(0.5, 5, 5) == pytest.approx(1 / (1 / 16 + 8 / 15))
    assert compute_barnard_rubin_df(0.0, 5) == np.inf


def test_a_validation_interval_uses_students_t(simulate_cohort):
    data = simulate_cohort(400)
    model = cp.ClinicalModel("y ~ x0 + x1", data).fit()
    validation = model.validate(data.assign(x0=data.x0.mask(data.index % 2 == 0)), impute=3)
    estimate = validation.estimates["calibration_slope"]
    row = validation.to_frame().loc["calibration_slope"]
    assert 2 < estimate.df < 1000
    assert row.upper - row.estimate == pytest.approx(stats.t.isf(0.025, estimate.df) * estimate.se)


def test_a_stacked_statistic_has_rubins_variance_on_paper():
    """The copies (0, 2) and (2, 4) have means 1 and 3, so (1 + 1/m) B is 3."""
    weights, influence = np.full(4, 0.5), (np.array([0.0, 2, 2, 4]) - 2) / 2
    within = SandwichVariance(weights, copy_count=2)
    estimator = ImputedVariance(weights, within, 2)
    assert estimator.compute_variance(influence) == pytest.approx(1 + 3)
    assert estimator.compute_degrees_of_freedom(influence) == pytest.approx(1 / 0.75**2)


def test_utility_intervals_include_the_variation_between_imputations(simulate_cohort):
    data = simulate_cohort(600)
    model = cp.ClinicalModel("y ~ x0", data).fit()
    incomplete = data.assign(x0=data.x0.mask(data.index % 5 > 1))
    widths = [
        [
            validation.classify(0.3).to_frame().eval("upper - lower")["sensitivity"],
            validation.decision_curve(thresholds=[0.3]).to_frame().eval("upper - lower").iloc[0],
        ]
        for validation in (model.validate(data), model.validate(incomplete, impute=10))
    ]
    assert (np.divide(widths[1], widths[0]) > 1.1).all()
