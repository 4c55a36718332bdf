"""A Poisson model of a 0/1 outcome has the robust errors of a risk ratio (Zou 2004)."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import clinpred as cp
from clinpred import ClinicalModel
from clinpred.fitting.solver.overdispersion import run_likelihood_ratio_test

GBSG = cp.datasets.load("gbsg")
CELLS = pd.DataFrame({"x": [0, 0, 1, 1], "y": [1, 0, 1, 0], "w": [40, 60, 80, 20]})
ROWS = CELLS.loc[CELLS.index.repeat(CELLS.w)].reset_index(drop=True)


def fit_poisson(formula, data, **options):
    return ClinicalModel(formula, data, family="poisson").fit(**options)


def simulate_common_outcome(rng, row_count=300):
    """Return simulated patients with a risk of 0.55 or 0.85 by x, unrelated to noise."""
    x, noise = rng.integers(2, size=row_count), rng.normal(size=row_count)
    return pd.DataFrame({"x": x, "noise": noise, "y": rng.binomial(1, 0.55 + 0.3 * x)})


def test_errors_equal_sandwich_hc0(reference):
    model = fit_poisson("status ~ hormon + age + size", GBSG)
    expected = reference("outliers")["risk_ratio"]
    assert model.equation.is_risk_ratio and not model.equation.is_overdispersed
    assert_allclose(model.params, expected["coef"], atol=1e-8)
    for errors in (np.sqrt(np.diag(model.cov_params())), model.results.bse):
        assert_allclose(errors, expected["se"], rtol=1e-6)


def test_two_by_two_on_paper_with_and_without_frequency_weights():
    weighted = ClinicalModel("y ~ x", CELLS, family="poisson", weights="w", weight_type="frequency")
    for model in (weighted.fit(), fit_poisson("y ~ x", ROWS)):
        assert model.summary().to_frame().se["x"] ** 2 == pytest.approx(0.6 / 40 + 0.2 / 80)


def test_offset_makes_it_a_rate():
    model = fit_poisson("y ~ x + offset(log(days))", ROWS.assign(days=2))
    assert not model.equation.is_risk_ratio
    assert model.cov_params().loc["x", "x"] == pytest.approx(1 / 40 + 1 / 80)


def test_imputation_pools_robust_errors():
    data = ROWS.assign(z=np.r_[np.nan, np.arange(199) % 2])
    variance = fit_poisson("y ~ x + z", data, impute=3).cov_params().loc["x", "x"]
    assert variance == pytest.approx(0.6 / 40 + 0.2 / 80, rel=0.02)


def test_recalibrated_intercept_has_the_binomial_variance():
    model = fit_poisson("y ~ 1", ROWS).recalibrate(ROWS[:100], method="intercept")
    assert model.cov_params().iloc[0, 0] == pytest.approx(0.6 / 40)


def test_intervals_tests_and_selection_hold_their_levels():
    """AIC keeps a noise term when its chi-squared exceeds 2, in 15.7% of samples."""
    rng, results = np.random.default_rng(0), []
    for _ in range(200):
        data = simulate_common_outcome(rng)
        model = fit_poisson("y ~ x + noise", data)
        z = (model.params["x"] - np.log(0.85 / 0.55)) / model.cov_params().loc["x", "x"] ** 0.5
        problem, coef = model.development.problem, model.development.solver_coef
        mean = data.groupby("x").y.transform("mean")
        statistic = 2 * data.y @ np.log(model.predict() / mean)
        p_value = run_likelihood_ratio_test(problem, coef, statistic, 1, np.eye(3)[:, :2])[1]
        is_kept = "noise" in fit_poisson("y ~ x + noise", data, select="backward").params
        results.append([abs(z) > 1.96, p_value < 0.2, is_kept])
    assert (np.abs(np.mean(results, 0) - [0.05, 0.2, 0.157]) < [0.04, 0.07, 0.07]).all()


def test_posterior_is_rejected():
    with pytest.raises(cp.ClinpredError, match="method='bayes' needs a likelihood"):
        fit_poisson("y ~ x", ROWS).uncertainty(ROWS[:1], method="bayes")
