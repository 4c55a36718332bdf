import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import clinpred as cp
from clinpred import ClinicalModel
from clinpred.numerics.inference.out_of_bag import correct_skill
from clinpred.numerics.resampling import create_generators, draw_bootstrap_counts

FORMULA = "y ~ x0 + x1 + x2"
WIDE_FORMULA = "y ~ " + " + ".join(f"x{k}" for k in range(20))


@pytest.fixture(scope="module")
def overfitted_model(simulate_cohort):
    return ClinicalModel(WIDE_FORMULA, simulate_cohort(200, columns=20, effect=0.7)).fit()


@pytest.fixture(scope="module")
def corrected(overfitted_model):
    return overfitted_model.bootstrap()


@pytest.fixture(scope="module")
def admissions(simulate_cohort):
    """Three identical admissions of each of 100 patients, who are in two regions."""
    data = simulate_cohort(100, columns=20).assign(patient=range(100), region=[0, 1] * 50)
    return pd.concat([data] * 3, ignore_index=True)


@pytest.mark.parametrize(
    "out_of_bag, expected",
    [(0.1, 0.3 * 0.1 / 0.2), (0, 0), (-0.05, -0.05), (0.2, 0.3), (0.21, 0.31)],
)
def test_the_correction_against_manual_calculation(out_of_bag, expected):
    draws = out_of_bag + np.array([-0.1, 0, 0.1, np.nan])
    actual = correct_skill(0.3, np.full(4, 0.2), draws, is_long_tailed=False)
    assert actual.value == pytest.approx(expected, abs=1e-12)


def test_the_corrected_auc_equals_a_loop_of_scikit_learn(simulate_cohort):
    data = simulate_cohort(150, effect=0.6)
    x, y = data[["x0", "x1", "x2"]].to_numpy(), data.y.to_numpy()

    def predict(counts):
        classifier = LogisticRegression(alpha=1e-12, solver="newton-cholesky", tol=1e-10)
        return classifier.fit(x, y, counts).decision_function(x)

    aucs = []
    for counts in draw_bootstrap_counts(create_generators(1, range(10)), 150):
        risk = predict(counts)
        aucs.append([roc_auc_score(y, risk), roc_auc_score(y[counts == 0], risk[counts == 0])])
    original, out_of_bag = np.mean(aucs, 0) - 0.5
    expected = 0.5 + (roc_auc_score(y, predict(None)) - 0.5) * out_of_bag / original
    actual = ClinicalModel(FORMULA, data).fit().bootstrap(10)
    assert actual.table.estimate["auc"] == pytest.approx(expected)
    assert "out-of-bag correction" in actual.title


def test_a_model_of_noise_has_no_skill(simulate_cohort):
    models = (
        ClinicalModel(WIDE_FORMULA, simulate_cohort(150, seed, columns=20, effect=0)).fit()
        for seed in range(20)
    )
    estimates = pd.DataFrame([model.bootstrap(30).table.estimate for model in models]).mean()
    assert estimates["auc"] == pytest.approx(0.5, abs=0.035)
    assert estimates["calibration_slope"] == pytest.approx(0, abs=0.15)


def test_ample_events_agree_with_harrell():
    model = ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    actual, harrell = (model.bootstrap(100, method=name).table for name in (None, "harrell"))
    assert actual.estimate["auc"] == pytest.approx(harrell.estimate["auc"], abs=0.004)
    assert_allclose(*(t.estimate["calibration_slope"] for t in (actual, harrell)), atol=0.02)
    assert actual.loc["brier"].equals(harrell.loc["brier"])


def test_the_curve_and_its_errors_follow_the_corrected_slope(overfitted_model, corrected):
    risk = overfitted_model.predict().to_numpy()
    curves = [x.calibration.at(risk).estimate for x in (overfitted_model.validate(), corrected)]
    slope = np.polyfit(*map(logit, curves), 1)[0]
    assert slope == pytest.approx(corrected.table.estimate["calibration_slope"], abs=0.005)
    assert curves[1].mean() == pytest.approx(risk.mean(), abs=1e-3)
    assert np.abs(curves[1] - risk).mean() == pytest.approx(
        corrected.table.estimate["ici"], abs=1e-3
    )


def test_net_benefit_follows_the_corrected_curve(overfitted_model, corrected):
    risk, apparent = overfitted_model.predict().to_numpy(), overfitted_model.validate()
    excess = apparent.calibration.at(risk).estimate - corrected.calibration.at(risk).estimate
    benefits = [
        x.decision_curve(thresholds=[0.4]).to_frame().estimate for x in (apparent, corrected)
    ]
    optimism = (excess * (risk >= 0.4)).mean() / (1 - 0.4)
    assert_allclose(benefits[0] - benefits[1], [optimism, 0, 0], atol=5e-4)
    assert optimism > 0.02


def test_the_slope_has_a_narrower_interval_than_harrells(overfitted_model, corrected):
    harrell = overfitted_model.bootstrap(method="harrell")
    widths = [(t.upper - t.lower)["calibration_slope"] for t in (corrected.table, harrell.table)]
    assert widths[0] < 0.7 * widths[1]


def test_noise_is_shrunk_further_than_by_harrells_slope(simulate_cohort):
    data = simulate_cohort(150, 2, columns=20, effect=0)
    full, default, harrell = (
        ClinicalModel(WIDE_FORMULA, data).fit(shrink=option) for option in (False, True, "harrell")
    )
    for model, method in (default, None), (harrell, "harrell"):
        slope = max(full.bootstrap(method=method).table.estimate["calibration_slope"], 0)
        assert model.params["x0"] / full.params["x0"] == pytest.approx(slope, abs=0.07)
    assert abs(default.params["x0"]) < 0.6 * abs(harrell.params["x0"])


def test_resampling_inherits_the_clusters_of_the_model(admissions):
    clustered = ClinicalModel(WIDE_FORMULA, admissions, cluster="patient").fit()
    plain = ClinicalModel(WIDE_FORMULA, admissions).fit()
    for method in "bootstrap", "cross_validate":
        own, leaky = (getattr(model, method)(10) for model in (clustered, plain))
        assert_allclose(own.table, getattr(plain, method)(10, cluster="patient").table, atol=1e-6)
        assert own.table.estimate["auc"] < leaky.table.estimate["auc"] - 0.04
        assert "Whole clusters of patient" in " ".join(own.notes)


@pytest.mark.parametrize("method", ["bootstrap", "cross_validate"])
def test_small_sample_is_applied_or_rejected(simulate_cohort, method):
    data = simulate_cohort(150).assign(centre=np.repeat(range(5), [80, 25, 15, 15, 15]))
    plain, uncorrected = (
        getattr(ClinicalModel(FORMULA, data, **design).fit(), method)
        for design in ({}, {"cluster": "centre", "small_sample": False})
    )
    tables = [plain(5, cluster="centre", small_sample=value).table for value in (False, True)]
    assert_allclose(tables[0], uncorrected(5).table, atol=1e-6)
    widths = [(table.upper - table.lower)["brier"] for table in tables]
    assert widths[0] < widths[1]
    with pytest.raises(cp.ClinpredError, match="small_sample.*without cluster"):
        plain(5, small_sample=False)


def test_a_holdout_takes_whole_clusters(admissions):
    model = ClinicalModel(FORMULA, admissions, cluster="patient").fit()
    rows = model.cross_validate(holdout=0.3).held_out.predictions.rows
    assert admissions.patient[rows].value_counts().tolist() == [3] * 30
    assert model.cross_validate(cluster="site").n_resamples == 5
    with pytest.raises(cp.ClinpredError, match="folds=6"):
        model.cross_validate(6, cluster="site")


def test_strata_fix_the_composition_of_a_resample(simulate_cohort):
    """Stratification by outcome leaves no variation in the number of events."""
    data = simulate_cohort(100).assign(stratum=lambda frame: frame.y)
    model = ClinicalModel(FORMULA, data).fit()
    actual = model.bootstrap(10, survey_strata="stratum")
    assert_allclose(actual.draws["training", "null_brier"], actual.table.apparent["null_brier"])
    assert "Patients were resampled within the strata of stratum." in actual.notes
    with pytest.raises(cp.ClinpredError, match="does not apply to survey_strata"):
        model.bootstrap(10, survey_strata="stratum", interval="two_stage")


def test_a_missing_cluster_is_rejected(admissions):
    data = admissions.assign(patient=admissions.patient.mask(admissions.index == 7))
    with pytest.raises(cp.DataError, match="'patient' is missing in"):
        ClinicalModel(FORMULA, data).fit().cross_validate(cluster="patient")


@pytest.mark.parametrize("method", ["bootstrap", "cross_validate"])
def test_the_censoring_model_is_applied(simulate_cohort, method):
    data = simulate_cohort(150)
    model = ClinicalModel("Surv(time, status) ~ x0 + x1", data).fit()
    for option in None, "kaplan_meier", "~ x2":
        actual = getattr(model, method)(5, horizon=1.5, censoring_model=option)
        expected = model.validate(horizon=1.5, censoring_model=option)
        assert_allclose(actual.table.apparent, expected.table.estimate, atol=1e-9)
        assert expected.notes[-1] in actual.notes
    with pytest.raises(cp.ClinpredError, match="censoring_model"):
        getattr(ClinicalModel(FORMULA, data).fit(), method)(5, censoring_model="cox")
