import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

import clinpred as cp
from clinpred import ClinicalModel

FORMULA = "Surv(months, death) ~ C(grade) + age + nodes + hormon"


@pytest.fixture(scope="module")
def tied():
    data = cp.datasets.load("rotterdam")
    return data.assign(months=np.ceil(data.dtime / 30), w=1 + data.pid % 4 / 2)


@pytest.fixture(scope="module")
def model(tied):
    return ClinicalModel(FORMULA, tied).fit()


@pytest.fixture(scope="module")
def r(reference):
    return reference("survival")


def test_fit_equals_coxph(model, tied, r):
    weighted = ClinicalModel(FORMULA, tied, weights="w", weight_type="sampling").fit()
    for actual, expected in ((model, r["fit"]), (weighted, r["sampling"])):
        assert_allclose(actual.params, expected["coef"], atol=1e-9)
        assert_allclose(np.sqrt(np.diag(actual.cov_params())), expected["se"], rtol=1e-7)
    assert_allclose(weighted.predict(tied[:5], horizon=60), r["sampling_risk"], atol=1e-9)


def test_risks_and_intervals_equal_survfit(model, tied, r):
    curves = model.risk_curve(tied[:5], times=[24, 60, 77]).to_frame()
    for ours, theirs in (("estimate", "risk"), ("lower", "lower"), ("upper", "upper")):
        assert_allclose(curves[ours], np.ravel(r[theirs], "F"), atol=1e-8)


def test_lasso_equals_glmnet_and_the_test_equals_cox_zph(model, tied, r):
    assert_allclose(
        ClinicalModel(FORMULA, tied).fit("lasso", penalty=0.02).params, r["lasso"], atol=1e-6
    )
    assert_allclose(model.proportional_hazards().to_frame().estimate, r["zph"], rtol=1e-6)


def test_coefficients_equal_phreg(simulate_cohort):
    data = simulate_cohort(200).assign(time=lambda d: d.time.round(1))
    plain = sm.PHReg(data.time, data[["x0", "x1"]], data.status, ties="efron").fit()
    assert_allclose(
        ClinicalModel("Surv(time, status) ~ x0 + x1", data).fit().params, plain.params, atol=1e-7
    )


def test_efron_on_paper():
    """With r the hazard ratio, the partial likelihood is r^2 / ((2r + 2)(1.5r + 1.5)(r + 1))."""
    data = pd.DataFrame({"t": [1, 1, 2, 3], "s": [1, 1, 1, 0], "x": [1, 0, 1, 0]})
    model = ClinicalModel("Surv(t, s) ~ x", data).fit()
    assert model.params["x"] == pytest.approx(np.log(2))
    hazard = 1 / 6 + 1 / 4.5 + 1 / 3
    assert model.predict({"x": 0}, horizon=2.5).item() == pytest.approx(1 - np.exp(-hazard))


def test_firth_on_paper_where_the_likelihood_is_monotone():
    data = pd.DataFrame({"t": [1, 2, 3, 4], "s": [1, 1, 1, 0], "x": [1, 1, 0, 0]})
    with pytest.raises(cp.FitError, match="separated by 'x'"):
        ClinicalModel("Surv(t, s) ~ x", data).fit()

    def loss(b):
        first, second = 1 / (1 + np.exp(-b)), 1 / (1 + 2 * np.exp(-b))
        return -np.log(first * second) - np.log(first * (1 - first) + second * (1 - second)) / 2

    actual = ClinicalModel("Surv(t, s) ~ x", data).fit("firth").params["x"]
    assert actual == pytest.approx(minimize_scalar(loss).x, abs=1e-6)


def test_frequency_weights_equal_repeated_rows(tied):
    data = tied[::10].assign(w=lambda d: 1 + d.pid % 3)
    weighted = ClinicalModel(FORMULA, data, weights="w", weight_type="frequency").fit()
    repeated = ClinicalModel(FORMULA, data.loc[data.index.repeat(data.w)]).fit()
    assert_allclose(
        *(m.predict_ci(data, horizon=60).iloc[:, :4] for m in (weighted, repeated)), rtol=1e-5
    )
    assert_allclose(*(m.validate(horizon=60).to_frame() for m in (weighted, repeated)), atol=1e-6)


def test_intervals_between_anchors_stay_close_to_exact_ones(simulate_cohort):
    data = simulate_cohort(400)
    model = ClinicalModel("Surv(time, status) ~ x0 + x1", data).fit()
    baseline, fitted_model = model.equation.baseline, model.development
    gone = np.searchsorted(np.sort(data.time), baseline.times[baseline.anchors.astype(int)])
    assert np.diff([*gone, 400]).min() >= 5
    exact = fitted_model.problem.estimate_baseline(fitted_model.solver_coef).means
    stored = np.array([baseline.evaluate_at(time)[2] for time in baseline.times])
    assert np.abs(stored - exact)[5:].max() < 0.02
    assert_allclose(
        baseline.evaluate_at(1)[2], exact[np.searchsorted(baseline.times, 1) - 1], atol=1e-12
    )


def test_a_model_without_predictors_is_the_nelson_aalen_curve():
    data = pd.DataFrame({"t": [1, 2, 3, 4], "s": [1, 0, 1, 0]})
    actual = ClinicalModel("Surv(t, s) ~ 1", data).fit().predict_ci(data[:1], horizon=3).iloc[0]
    assert actual.estimate == pytest.approx(1 - np.exp(-1 / 4 - 1 / 2))
    assert actual.lower < actual.estimate < actual.upper


def test_recalibration_moves_the_baseline_and_the_slope(model, tied):
    later = tied[tied.year >= 1990]
    score = model.equation.compute_linear_predictor(model.equation.design.read_inputs(later))
    plain = ClinicalModel("Surv(months, death) ~ score", later.assign(score=score)).fit()
    assert_allclose(
        model.recalibrate(later, method="slope").predict(later, horizon=48),
        plain.predict(horizon=48),
    )
    moved = model.recalibrate(later, method="baseline")
    assert_allclose(moved.params, model.params)
    assert moved.validate(horizon=48).to_frame().estimate["oe_ratio"] == pytest.approx(1, abs=0.02)


def test_a_risk_curve_may_start_at_time_zero():
    data = cp.datasets.load("gbsg")
    model = ClinicalModel("Surv(rfstime, status) ~ age", data).fit()
    curves = model.risk_curve({"age": [50, np.nan]}, times=[0, 365]).to_frame()
    assert curves.iloc[0, 1:].tolist() == [0, 0, 0, 0]
    assert curves.estimate[1] == model.predict({"age": 50}, horizon=365).iloc[0]
    assert curves.estimate[2:].isna().all()


def test_a_slope_at_the_horizon_is_that_of_the_validation():
    data = cp.datasets.load("gbsg")
    model = ClinicalModel("Surv(rfstime, status) ~ age + nodes + pgr", data[::2]).fit()
    new = data[1::2].assign(risk=lambda d: model.predict(d, horizon=700))
    check = model.validate(new, horizon=700)
    column = cp.validate(new, outcome="Surv(rfstime, status)", risk="risk", horizon=700)
    updated = check.recalibrate(method="slope", horizon=700)
    for item in (updated, column.recalibrate(method="slope")):
        repeated = item.validate(new.copy(), horizon=700)
        assert repeated.apparent and repeated.estimates["calibration_slope"].value == pytest.approx(
            1
        )
    assert updated.bootstrap(20, horizon=700).table.apparent["calibration_slope"] == pytest.approx(
        1
    )
    assert "over all follow-up" in check.recalibrate(method="slope").history[-1]
    with pytest.raises(cp.ClinpredError, match="uses all follow-up"):
        check.recalibrate(method="refit", horizon=700)


def test_an_event_with_nobody_else_at_risk_is_rejected():
    data = {"t": range(1, 9), "y": [0] * 7 + [1], "a": [3, 1, 4, 1, 5, 9, 2, 6], "b": range(8)}
    with pytest.raises(cp.FitError):
        ClinicalModel("Surv(t, y) ~ a + b", data).fit()
