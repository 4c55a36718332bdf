import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import clinpred as cp
from clinpred import ClinicalModel


@pytest.mark.parametrize("method", ["intercept", "slope"])
def test_update_equals_glm_on_the_linear_predictor(method, relapse, wilms, reference):
    new_patients, expected = wilms[1], reference("models")["validation"]["estimates"]
    original_params, updated = relapse.params, relapse.recalibrate(new_patients, method=method)
    slope = expected["calibration_slope"] if method == "slope" else 1
    assert_allclose(updated.params[1:], slope * original_params[1:], rtol=1e-8)
    assert updated.predict(new_patients).mean() == pytest.approx(new_patients.rel.mean(), abs=1e-10)
    assert updated.params.equals(relapse.validate(new_patients).recalibrate(method=method).params)
    assert relapse.params.equals(original_params)
    assert len(updated.history) == 2 and "2,171 patients" in updated.history[1]
    assert "after recalibration" in updated.validate(new_patients).title


def test_closed_test_equals_likelihood_ratio_tests(relapse, wilms, reference):
    step = relapse.recalibrate(wilms[1], method="closed_test").equation.history[-1]
    assert_allclose(list(step.details.values()), reference("models")["closed_test"], rtol=1e-6)
    assert step.action == "refit"


@pytest.mark.parametrize(
    "expected, coefficients",
    [
        ("none", [-1, 1, 0.5, 0]),
        ("intercept", [0, 1, 0.5, 0]),
        ("slope", [-1, 2, 1, 0]),
        ("refit", [-1, 1, 0.5, 1]),
    ],
)
def test_closed_test_makes_the_smallest_change(expected, coefficients, simulate_cohort):
    coefficients_by_name = dict(zip(["Intercept", "x0", "x1", "x2"], coefficients, strict=True))
    model = ClinicalModel.from_coefficients("y ~ x0 + x1 + x2", coefficients_by_name)
    updated = model.recalibrate(simulate_cohort(2000), method="closed_test")
    assert updated.equation.history[-1].action == expected


def test_recalibration_to_a_prevalence(relapse, wilms):
    new_patients = wilms[1].drop(columns="rel")
    assert relapse.recalibrate(new_patients, prevalence=0.3).predict(
        new_patients
    ).mean() == pytest.approx(0.3)
    shifted = relapse.recalibrate(prevalence=0.3)
    shift = logit(0.3) - logit(wilms[0].rel.mean())
    assert_allclose(shifted.params - relapse.params, [shift] + [0] * 7, atol=1e-12)
    assert_allclose(shifted.recalibrate(prevalence=wilms[0].rel.mean()).params, relapse.params)


def test_the_error_shows_both_calls(relapse):
    with pytest.raises(cp.ClinpredError, match=r"recalibrate\(data.*recalibrate\(prevalence="):
        relapse.recalibrate()


def test_interval_on_paper():
    """With one group the update replaces the old fit, and so does its variance."""
    development_data, new_patients = (
        pd.DataFrame({"y": [1] * k + [0] * (n - k)}) for k, n in ((2, 10), (40, 100))
    )
    actual = (
        ClinicalModel("y ~ 1", development_data)
        .fit()
        .recalibrate(new_patients)
        .predict_ci(new_patients[:1])
        .iloc[0]
    )
    half_width = 1.959963984540054 * np.sqrt(1 / 40 + 1 / 60)
    assert_allclose(
        [actual.lower, actual.upper], expit(logit(0.4) + np.array([-half_width, half_width]))
    )


def test_interval_keeps_the_uncertainty_that_the_update_cannot_remove(simulate_cohort):
    model = ClinicalModel("y ~ x0 + x1", simulate_cohort(150)).fit()
    updated = model.recalibrate(simulate_cohort(50_000, 1))
    assert_allclose(updated.cov_params().iloc[1:, 1:], model.cov_params().iloc[1:, 1:], rtol=1e-8)
    patients = pd.DataFrame({"x0": [0.6, -2.0], "x1": [0.3, 0.0]})
    effective_n_ratio = (
        updated.predict_ci(patients).effective_n / model.predict_ci(patients).effective_n
    )
    assert effective_n_ratio[0] > 5 and effective_n_ratio[1] < 2


def test_a_column_of_risks_becomes_a_model(relapse, wilms):
    new_patients = wilms[1].assign(**{"risk (%)": relapse.predict(wilms[1])})
    updated = cp.validate(new_patients, outcome="rel", risk="risk (%)").recalibrate(method="slope")
    assert_allclose(
        updated.predict(new_patients),
        relapse.recalibrate(new_patients, method="slope").predict(new_patients),
    )


def test_an_offset_keeps_its_slope_of_one(simulate_cohort):
    data = simulate_cohort(500).assign(days=lambda d: 1 + d.index % 4)
    model = ClinicalModel("count ~ x0 + offset(log(days))", data[:250], family="poisson").fit()
    updated = model.recalibrate(data[250:], method="slope")
    assert_allclose(updated.predict(data.assign(days=2 * data.days)), 2 * updated.predict(data))
    assert updated.predict(data[250:]).sum() == pytest.approx(data["count"][250:].sum())


def test_reversed_risks_are_not_flipped(relapse, wilms):
    with pytest.raises(cp.FitError, match="slope is -"):
        relapse.recalibrate(wilms[1].assign(rel=1 - wilms[1].rel), method="slope")
