import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import clinpred as cp
from clinpred import ClinicalModel
from clinpred.fitting.imputation.pooling import pool_fits
from clinpred.numerics.optimisation.result import FitResult

FORMULA = "y ~ x0 + x1 + group"


@pytest.fixture(scope="module")
def cohorts():
    """Return simulated data: complete, and with missingness that depends on y and x1."""
    rng, n = np.random.default_rng(0), 4000
    x1 = rng.normal(size=n)
    x0, group = 0.7 * x1 + rng.normal(size=n), rng.choice(list("abc"), n)
    y = rng.binomial(1, expit(-1 + 0.8 * x0 + 0.5 * x1 + (group == "b") - (group == "c")))
    full_data = pd.DataFrame({"y": y, "x0": x0, "x1": x1, "group": group})
    is_missing = rng.random(n) < expit(-1.5 + 2 * y * x1)
    return full_data, full_data.assign(
        x0=full_data.x0.mask(is_missing), group=full_data.group.mask(rng.random(n) < 0.2)
    )


@pytest.fixture(scope="module")
def imputed(cohorts):
    return ClinicalModel(FORMULA, cohorts[1]).fit(impute=10)


def test_imputation_removes_the_bias_of_complete_cases(cohorts, imputed):
    full_data = ClinicalModel(FORMULA, cohorts[0]).fit()
    with pytest.warns(cp.ClinpredWarning):
        complete = ClinicalModel(FORMULA, cohorts[1]).fit()
    assert (complete.params - full_data.params).abs().max() > 0.4
    assert_allclose(imputed.params, full_data.params, atol=0.1)
    assert (np.diag(imputed.cov_params()) > np.diag(full_data.cov_params())).all()


def test_rubins_rules_on_paper():
    root = np.array([[[2.0]]])
    fits = [
        FitResult(np.zeros(1), coef=np.array([[b]]), covariance_root=root, df=[9])
        for b in (1, 2, 3)
    ]
    pooled = pool_fits(fits)
    assert pooled.coef == 2
    assert (pooled.covariance_root @ pooled.covariance_root.mT).item() == pytest.approx(
        4 + (1 + 1 / 3) * 1
    )


def test_a_missing_value_is_imputed_and_flagged_and_widens_the_interval(imputed):
    patients = pd.DataFrame({"x0": [0.7, None], "x1": 1.0, "group": "a"})
    observed_row, imputed_row = (row for _, row in imputed.predict_ci(patients).iterrows())
    assert (observed_row.imputed, imputed_row.imputed) == (False, True)
    assert imputed_row.estimate == pytest.approx(observed_row.estimate, abs=0.03)
    assert imputed_row.upper - imputed_row.lower > 4 * (observed_row.upper - observed_row.lower)
    with pytest.warns(cp.ClinpredWarning, match="filled in"):
        assert imputed.predict(patients[1:]).item() == pytest.approx(imputed_row.estimate)


def test_imputed_risks_are_calibrated(cohorts, imputed):
    metrics = imputed.validate(cohorts[0].assign(x0=np.nan)).to_frame()
    assert_allclose(metrics.estimate[["oe_ratio", "calibration_slope"]], 1, atol=0.08)


def test_validation_pools_over_imputations(cohorts):
    model = ClinicalModel(FORMULA, cohorts[0][:2000]).fit()
    full_data = model.validate(cohorts[0][2000:])
    pooled = model.validate(cohorts[1][2000:], impute=10)
    a, b = full_data.to_frame().loc["auc"], pooled.to_frame().loc["auc"]
    assert (pooled.n, pooled.events) == (full_data.n, full_data.events)
    assert b.estimate == pytest.approx(a.estimate, abs=0.012)
    assert b.upper - b.lower > a.upper - a.lower
    assert_allclose(pooled.calibration.at(0.3), full_data.calibration.at(0.3), atol=0.04)


def test_imputation_is_seeded_and_repeated_in_resamples(cohorts):
    data = cohorts[1][:300]
    a, b, c = (ClinicalModel(FORMULA, data).fit(impute=3, seed=s) for s in (1, 1, 2))
    assert a.params.equals(b.params) and not a.params.equals(c.params)
    serial, parallel = (a.bootstrap(10, n_jobs=jobs) for jobs in (1, 2))
    assert serial.to_frame().equals(parallel.to_frame())
    assert serial.n == 300 and serial.n_failed == 0


@pytest.mark.parametrize("weights", [{}, {"weights": "w", "weight_type": "sampling"}])
def test_results_pooled_over_imputations_count_each_patient_once(cohorts, weights):
    model = ClinicalModel(FORMULA, cohorts[0][:2000]).fit()
    full_data, incomplete = (data[2000:].assign(w=lambda d: 1 + d.index % 3) for data in cohorts)
    unimputed, pooled = (
        model.validate(full_data, **weights),
        model.validate(incomplete, impute=4, **weights),
    )
    for call in (
        lambda v: v.decision_curve(thresholds=[0.3]).to_frame(),
        lambda v: v.classify(0.3).to_frame(),
        lambda v: v.risk_groups([0.3]).to_frame(),
        lambda v: v.brier_parts().to_frame(),
        lambda v: v.calibration.groups(2),
    ):
        assert_allclose(
            *(call(v)[["estimate", "lower", "upper"]] for v in (unimputed, pooled)), atol=0.04
        )
    assert pooled.risk_groups([0.3]).to_frame().n.sum() == pytest.approx(2000, abs=1)
    assert "2,000 patients" in pooled.recalibrate().history[-1]


def test_a_predictor_that_was_never_measured_cannot_be_imputed(cohorts, imputed):
    with pytest.raises(cp.DataError, match="'x0' has 0 values"):
        imputed.validate(cohorts[0].assign(x0=np.nan), impute=True)


def test_a_grouped_outcome_counts_input_rows():
    """Every row has events and non-events, so each is split in two."""
    data = pd.DataFrame({"died": np.arange(1, 13), "survived": 20, "age": np.arange(50.0, 62)})
    data.loc[[2, 5, 8], "age"] = np.nan
    formula = "cbind(died, survived) ~ age"
    model = ClinicalModel(formula, data).fit(impute=2)
    assert "(age: 3)" in model.history[0]
    with pytest.warns(cp.ClinpredWarning, match=r"9 of 12 rows were used; 3 .*\(age: 3\)"):
        ClinicalModel(formula, data).fit()
    assert (
        "1 of 12 rows is extrapolated" in model.recalibrate(data.replace({61.0: 63.0})).history[1]
    )
    with pytest.raises(cp.DataError, match="'age' has 3 values"):
        ClinicalModel(formula, data[:4]).fit(impute=2)
    with pytest.raises(cp.DataError, match="'age' has 3 values"):
        model.recalibrate(data[:4], impute=2)


def test_groups_are_validated_over_imputations():
    """The predictor is far higher in one centre, which imputation must not average away."""
    rng = np.random.default_rng(5)
    centre = np.arange(3000) % 3
    x = rng.normal(size=3000) + 2 * (centre == 2)
    data = pd.DataFrame({"x": x, "centre": centre, "y": rng.random(3000) < expit(x - 1.5)})
    model = ClinicalModel("y ~ x", data).fit()
    incomplete = data.assign(
        x=data.x.mask(rng.random(3000) < 0.4), centre=data.centre.mask(data.index < 3)
    )
    with pytest.warns(cp.ClinpredWarning, match="centre: 3"):
        actual = model.validate(incomplete, by="centre", impute=10)
    full_data = model.validate(data, by="centre")
    assert actual.n == 2997
    for group in actual:
        pooled_row, complete_row = (
            item[group].to_frame().loc["oe_ratio"] for item in (actual, full_data)
        )
        assert pooled_row.estimate == pytest.approx(complete_row.estimate, abs=0.08)
        assert pooled_row.upper / pooled_row.lower > complete_row.upper / complete_row.lower
        assert actual.to_frame().estimate[group, "oe_ratio"] == pooled_row.estimate
    assert actual.pooled().to_frame().groups["auc"] == 3
    with pytest.raises(cp.ClinpredError, match="the limit is 100"):
        model.validate(incomplete.assign(centre=incomplete.index % 101), by="centre", impute=2)


@pytest.mark.parametrize("options", [{}, {"select": "backward"}])
def test_resampling_includes_patients_who_lack_every_predictor(simulate_cohort, options):
    data = simulate_cohort(200)
    data.loc[:19, ["x0", "x1", "x2"]] = np.nan
    model = cp.ClinicalModel("y ~ x0 + x1 + x2", data).fit(impute=2, **options)
    result = model.cross_validate(3, repeats=1)
    assert result.n == 200
    assert result.to_frame().loc[["auc", "oe_ratio", "brier"]].notna().all(axis=None)
