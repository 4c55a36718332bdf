"""Operators against R's values from tests/reference/operators.R, and under rounding error."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clinpred as cp
from clinpred.formula.expression import evaluate_expression
from clinpred.formula.parser import parse_formula, upgrade_formula
from tests.cases import fit_model, simulate_patients

REJECTED_FORMULAS = {
    "-a + b", "-a * b + c", "a + -b", "a + b + -b", "a + b %in% a",
    "a + b > 1", "!a + b", "a + (b + c == 2)", "a:b > 1",
}  # fmt: skip


def evaluate_text(text, **columns):
    arrays = {name: np.array(values, float, ndmin=1) for name, values in columns.items()}
    return evaluate_expression(parse_formula(f"outcome ~ I({text})").factors[0].node, arrays, {})


def get_labels(formula):
    return [factor.label for factor in parse_formula(formula).factors]


def test_expressions_equal_r(reference):
    table = reference("operators")
    valid = {text: values for text, values in table["expressions"].items() if values is not None}
    assert len(valid) > 1400
    for text, values in valid.items():
        expected = np.array([np.nan if value == "NA" else float(value) for value in values])
        actual = evaluate_text(text, **table["data"])
        # R turns NaN into FALSE or TRUE under these operators. clinpred rejects such a row.
        absorbs_nan = any(operator in text for operator in ("&", "|", "%in%"))
        is_compared = ~(np.isnan(actual) & absorbs_nan)
        assert is_compared.any() or np.isnan(expected).all(), text
        assert_allclose(actual[is_compared], expected[is_compared], err_msg=text)


def test_term_operators_equal_r(reference):
    for text, expected in reference("operators")["formulas"].items():
        if text in REJECTED_FORMULAS:
            with pytest.raises(cp.FormulaError):
                parse_formula(f"y ~ {text}")
            continue
        formula = parse_formula(f"y ~ {text}")
        terms = {frozenset(f.label.replace("not ", "!") for f in term) for term in formula.terms}
        assert terms == {frozenset(term.split(":")) for term in expected["terms"]}, text
        assert formula.intercept == expected["intercept"], text


def test_chained_comparison_is_a_conjunction(reference):
    table = reference("operators")
    assert table["expressions"]["a < b <= c"] is None  # a syntax error in R
    expected = evaluate_text("a < b & b <= c", **table["data"])
    assert_array_equal(evaluate_text("a < b <= c", **table["data"]), expected)


def test_membership_in_a_fit_equals_r():
    model = fit_model("death ~ age + I(nodes * grade %in% c(3))", cp.datasets.load("rotterdam"))
    assert model.params["I(nodes * (grade in c(3)))"] == pytest.approx(0.167, abs=1e-3)


@pytest.mark.parametrize(
    ("old", "expected", "labels"),
    [
        ("y ~ I(a*b%in%c(3))", "y ~ I(a*b in c(3))", ["I(a * b in c(3))"]),
        ("a + b %in% c(3) ~ x", "a + b in c(3) ~ x", ["x"]),
        ("y ~ a + b > 3 + !c + d", "y ~ a + (b > 3) + (!c) + d", ["a", "b > 3", "not c", "d"]),
        ("y ~ a + (b - 1)", "y ~ a + (b - 1) + 1", ["a", "b"]),
        (" y~I( -a %in% c(1) )  +x ", " y~I( -a %in% c(1) )  +x ", ["I(-a in c(1))", "x"]),
    ],
)
def test_format_1_formula_keeps_its_meaning_and_labels(old, expected, labels):
    assert upgrade_formula(old) == expected
    assert get_labels(expected) == labels
    assert parse_formula(expected).intercept


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x - y >= 0.3", 1), ("x - y <= 0.3", 1), ("x - y > 0.3", 0), ("x - y < 0.3", 0),
        ("x - y == 0.3", 1), ("x - y != 0.3", 0), ("(x - y) %in% c(0.1, 0.3)", 1),
        ("x - y - 0.3 >= 0", 1), ("x - y - 0.3 > 0", 0), ("x == y + 0.3", 1),
        ("floor((x - y) * 10)", 3), ("ceiling((x - y) * 10)", 3), ("ifelse(x - y - 0.3, 1, 0)", 0),
    ],
)  # fmt: skip
def test_rounding_error_decides_no_comparison(text, expected):
    y = np.arange(21_000) / 10
    assert_array_equal(evaluate_text(text, x=(y + 0.3).round(1), y=y), expected)


@pytest.mark.parametrize(("x", "y"), [(1, 1 + 1e-9), (1e-20, 2e-20), (0, 1e-300), (1e15, 1e15 + 1)])
def test_distinct_values_stay_distinct(x, y):
    assert evaluate_text("x < y & x != y & y - x > 0", x=x, y=y) == 1


def test_zero_tolerance_compares_exactly():
    term = "I(dose * 3 > 0.6)"
    model = cp.ClinicalModel.from_coefficients(f"y ~ {term}", {"Intercept": 0, term: 1})
    exact = replace(model.equation, design=replace(model.equation.design, tolerance=0))
    assert model.predict({"dose": 0.2})[0] == 0.5
    assert exact.compute_linear_predictor(exact.read_inputs(pd.DataFrame({"dose": [0.2]}))) == 1


@pytest.mark.parametrize("term", ["C(stop - x)", "C(dose)", "C(dose) + I(dose == 0.3):age"])
def test_rounding_error_creates_no_level(term):
    data = simulate_patients().assign(
        stop=lambda d: (d.x + d.k / 10).round(2), dose=lambda d: d.stop - d.x
    )
    assert data.dose.nunique() > 3
    exact = data.assign(x=0, stop=data.k / 10, dose=data.k / 10)
    model, expected = fit_model(f"y ~ {term}", data), fit_model(f"y ~ {term}", exact)
    assert list(model.params.index) == list(expected.params.index)
    assert_allclose(model.predict(exact, allow_extrapolation=True), expected.predict())
    assert_allclose(expected.predict(data, allow_extrapolation=True), expected.predict())


@pytest.mark.parametrize("term", ["poly(dose, 3)", "ns(dose, knots=[0.3, 0.30000000000000004])"])
def test_rounding_error_creates_no_distinct_value_for_a_curve(term):
    data = simulate_patients().assign(dose=lambda d: (d.x + d.k / 10).round(2) - d.x)
    with pytest.raises(cp.DataError, match="distinct values"):
        fit_model(f"y ~ {term}", data)
