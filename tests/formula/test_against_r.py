"""Designs against R's (tests/reference/formulas.R) and patsy's."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import logit

import clinpred as cp
from clinpred.numerics.splines import compute_harrell_knots
from tests.cases import fit_model, simulate_patients

GBSG = cp.datasets.load("gbsg")
GBSG["band"] = GBSG.grade.map({1: "low", 2: "mid", 3: "high"})
LINKS = {"binomial": logit, "poisson": np.log, "gaussian": np.positive}


@pytest.fixture(scope="module")
def r(reference):
    return reference("formulas")


def sort_by_magnitude(coef, se):
    """Return pairs in an order that does not depend on the order of the terms."""
    return np.array(sorted(zip(coef, se, strict=True)))


def test_knots_equal_rms(r):
    cases = {name: (np.array(s["x"], float), s["knots"]) for name, s in r["samples"].items()}
    cases |= {name: (GBSG[name].to_numpy(float), knots) for name, knots in r["columns"].items()}
    for name, (x, expected) in cases.items():
        values, counts = np.unique(x, return_counts=True)
        for count, knots in expected.items():
            for actual in (
                compute_harrell_knots(*a, int(count)) for a in ((x, None), (values, counts))
            ):
                if knots is None:
                    assert len(actual) < 3, (name, count)
                else:
                    assert_allclose(actual, knots, err_msg=f"{name}, {count} knots")


def test_models_equal_glm_inside_and_outside_the_range(r):
    for case in r["glm"]:
        model, link = fit_model(case["formula"], GBSG, family=case["family"]), LINKS[case["family"]]
        errors, actual = np.sqrt(np.diag(model.cov_params())), model.predict_ci(r["new"])
        close = {"rtol": 1e-6, "atol": 1e-9, "err_msg": case["formula"]}
        expected = sort_by_magnitude(case["coef"], case["se"])
        assert_allclose(sort_by_magnitude(model.params, errors), expected, **close)
        usable = np.abs(case["link"]) + 2 * np.array(case["link_se"]) < 20
        assert usable[:2].all()
        assert_allclose(link(actual.estimate)[usable], np.array(case["link"])[usable], **close)
        if case["family"] != "gaussian" and not model.equation.is_overdispersed:
            se = (link(actual.estimate) - link(actual.lower)) / 1.959963985
            assert_allclose(se[usable], np.array(case["link_se"])[usable], **close)


def test_splines_equal_lrm_and_their_tests_equal_its_anova(r):
    for case in r["lrm"]:
        model = fit_model(case["formula"], GBSG)
        summary = model.summary()
        table, close = summary.to_frame(), {"rtol": 1e-6, "err_msg": case["formula"]}
        expected = sort_by_magnitude(case["coef"], case["se"])
        assert_allclose(sort_by_magnitude(table.coefficient, table.se), expected, **close)
        assert_allclose(logit(model.predict(r["new"])), case["link"], **close)
        others = ("TOTAL", "All Interactions", "Nonlinear Interaction", "f(A,B)")
        rows = zip(case["rows"], case["tests"], strict=True)
        tests = sorted(test for row, test in rows if not row.startswith(others))
        assert_allclose(summary.tests.sort_values("chi2"), tests, **close)


@pytest.mark.parametrize(
    "term", ["ns(x, 3)", "bs(x, 5)", "cr(x, df=4)", "cr(x, df=4) - 1", "poly(x, 3)"]
)
def test_non_linearity_is_the_gain_over_a_straight_line(term):
    data = simulate_patients()
    spline_model, linear_model = (
        fit_model(f"value ~ {t}", data, family="gaussian") for t in (term, "x")
    )
    gain = (
        (spline_model.predict() - linear_model.predict()) ** 2
    ).sum() / spline_model.equation.scale
    assert_allclose(
        spline_model.summary().tests.iloc[1, :2], [gain, len(spline_model.params) - 2], rtol=1e-7
    )


@pytest.mark.parametrize(
    "terms",
    [
        "g + flag + I(age > 60)",
        "C(k) * x",
        "C(k) + k:x",
        "0 + g:flag",
        "x:g + age",
        "C(g, Treatment('b'))",
        'C(k, Treatment(reference=3)) + C(g, levels=["c", "a", "b"])',
        "C(g, Sum) * flag",
        "C(g, Helmert) + C(k, Diff())",
        "0 + C(k, Poly)",
        "center(x) * standardize(age)",
        "I(center(np.log(x)) ** 2) + Q('age')",
        "bs(x, df=5)",
        "bs(x, knots=[3, 5], degree=2, lower_bound=0, upper_bound=20):g",
        "cr(x, df=4) - 1",
        "cr(age, df=3, constraints='center')",
        "cr(x, knots=[3, 5], lower_bound=2, upper_bound=7) - 1",
    ],
)
def test_patsys_own_terms_have_its_names_and_values(terms):
    data, new = simulate_patients(), simulate_patients(30, seed=1).query("2 < x < 7")
    expected = smf.ols(f"value ~ {terms}", data).fit()
    model = fit_model(f"value ~ {terms}", data, family="gaussian")
    pd.testing.assert_series_equal(model.params, expected.params, rtol=1e-7)
    assert_allclose(model.cov_params(), expected.cov_params(), rtol=1e-7, atol=1e-12)
    assert_allclose(model.predict(new), expected.predict(new), rtol=1e-7)


def test_cr_beside_an_intercept_spans_patsys_columns():
    data = simulate_patients()
    x = patsy.dmatrix("cr(x, df=4) - 1", data)
    expected = x @ np.linalg.lstsq(x, data.value, rcond=None)[0]
    assert_allclose(fit_model("value ~ cr(x, df=4)", data, family="gaussian").predict(), expected)
