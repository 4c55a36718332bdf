"""Counts that vary more than a Poisson model allows get robust intervals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigh

import clinpred as cp
from clinpred import ClinicalModel

MEDPAR = cp.datasets.load("medpar")
STAY = "los ~ C(type) + hmo + age80"


def fit_counts(formula, data, **options):
    return ClinicalModel(formula, data, family="poisson", **options).fit()


def test_intervals_are_the_larger_of_sandwich_and_quasi_poisson_in_r(reference):
    model, reference_values = fit_counts(STAY, MEDPAR), reference("overdispersion")
    ratios, directions = eigh(reference_values["hc3"], reference_values["quasi"])
    assert ratios.min() < 1 < ratios.max()
    axes = np.array(reference_values["quasi"]) @ directions
    expected = axes * np.maximum(ratios, 1) @ axes.T
    assert_allclose(model.summary().to_frame().se, np.sqrt(expected.diagonal()), rtol=1e-6)
    assert_allclose(
        model.cov_params() * reference_values["dispersion"], reference_values["quasi"], rtol=1e-6
    )
    assert_allclose(model.results.bse**2, np.diag(model.cov_params()))
    assert "robust covariance" in repr(model.summary())


def test_one_mean_on_paper():
    """The mean is 5 and each residual 5, with leverage 1/4: HC3 is 100 / (3/4)^2 / 20^2."""
    model = fit_counts("y ~ 1", pd.DataFrame({"y": [0, 0, 10, 10]}))
    assert model.cov_params().iloc[0, 0] == pytest.approx(1 / 20)
    assert model.summary().to_frame().se.iloc[0] == pytest.approx(2 / 3)
    assert model.predict_ci().effective_n[0] == pytest.approx((100 / 3) / (5 * 2 / 3) ** 2)


def test_poisson_counts_keep_poisson_intervals():
    model = fit_counts("y ~ 1", pd.DataFrame({"y": [3, 4, 6, 7]}))
    assert model.summary().to_frame().se.iloc[0] == pytest.approx(20**-0.5)
    assert "robust" not in repr(model.summary())


def test_weights_equal_repeated_rows():
    data = MEDPAR.assign(w=1 + MEDPAR.index % 3)
    weighted = fit_counts(STAY, data, weights="w", weight_type="frequency")
    repeated = fit_counts(STAY, data.loc[data.index.repeat(data.w)])
    assert_allclose(weighted.summary().to_frame(), repeated.summary().to_frame(), rtol=1e-7)


def test_both_covariances_are_saved(tmp_path):
    model = fit_counts(STAY, MEDPAR)
    loaded = ClinicalModel.load(model.save(tmp_path / "model.json"))
    assert loaded.cov_params().equals(model.cov_params())
    assert loaded.predict_ci(MEDPAR).equals(model.predict_ci(MEDPAR))


def test_an_update_is_robust_too():
    updated = fit_counts("los ~ 1", MEDPAR[::2]).recalibrate(MEDPAR[1::2], method="intercept")
    refitted = fit_counts("los ~ 1", MEDPAR[1::2])
    assert_allclose(updated.predict_ci().iloc[:, :4], refitted.predict_ci().iloc[:, :4])


def test_imputed_counts_are_robust_too():
    incomplete = MEDPAR.assign(hmo=MEDPAR.hmo.mask(MEDPAR.index % 20 == 0))
    imputed = ClinicalModel(STAY, incomplete, family="poisson").fit(impute=3)
    expected = fit_counts(STAY, MEDPAR).summary().to_frame().se
    assert_allclose(imputed.summary().to_frame().se, expected, rtol=0.2)


def test_the_poisson_posterior_is_rejected():
    with pytest.raises(cp.ClinpredError, match="method='covariance' or 'bootstrap'"):
        fit_counts(STAY, MEDPAR).uncertainty(method="bayes")


def test_the_report_names_the_robust_covariance(tmp_path):
    page = fit_counts(STAY, MEDPAR).report(tmp_path / "report.html", internal=False)
    text = page.read_text(encoding="utf-8")
    assert "use a robust covariance" in text and "own are robust too" in text


def test_a_vanishing_p_value_is_not_printed_as_zero():
    summary = fit_counts(STAY, MEDPAR).summary()
    assert "<1e-300" in repr(summary)
    assert "&lt;1e-300" in summary._repr_html_()
