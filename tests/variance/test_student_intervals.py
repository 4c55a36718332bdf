"""Student's t and F where the dispersion is estimated; see tests/reference/design_variance.R."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import clinpred as cp
from tests.cases import fit_model


@pytest.fixture(scope="module")
def expected(reference):
    return reference("design_variance")


@pytest.fixture(scope="module")
def data(expected):
    return pd.DataFrame(expected["data"])[:15]


def test_a_linear_model_equals_lm(data, expected, tmp_path):
    model, linear = fit_model("cost ~ poly(x, 3)", data, family="gaussian"), expected["linear"]
    assert_allclose(model.results.conf_int(), linear["limits"])
    model.save(tmp_path / "model.json", allow_disclosure=True)
    for source in (model, cp.ClinicalModel.load(tmp_path / "model.json")):
        assert_allclose(source.conf_int(), linear["limits"])
        assert_allclose(source.pvalues, linear["p_values"])
        assert_allclose(source.predict_ci({"x": [-1, 0.5]}).iloc[:, :3], linear["predictions"])
        tests = source.summary().tests
        assert_allclose(tests.p_value, [linear["overall"], linear["nonlinear"]])
        assert (tests.denominator_df == 11).all()


def test_a_gamma_model_equals_glm(data, expected):
    models = {
        name: fit_model(formula, data, family="gamma", link="log")
        for name, formula in {"small": "cost ~ 1", "large": "cost ~ x"}.items()
    }
    assert_allclose(models["large"].pvalues, expected["gamma"]["p_values"], rtol=1e-5)
    assert cp.compare(models).tests["large"].p_value == pytest.approx(expected["gamma"]["overall"])


def test_a_new_slope_has_the_t_interval_of_a_refit(data, expected):
    model = fit_model("cost ~ x", pd.DataFrame(expected["data"]), family="gaussian")
    updated, refitted = (model.recalibrate(data, method=method) for method in ("slope", "refit"))
    assert_allclose(updated.conf_int(), refitted.conf_int())


def test_a_known_dispersion_keeps_normal_intervals(data):
    assert list(fit_model("y ~ x", data).summary().tests) == ["chi2", "df", "p_value"]
