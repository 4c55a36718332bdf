"""Models from published coefficients."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import clinpred as cp
from tests.cases import fit_model, simulate_patients

DATA = simulate_patients()
AGE = {"Intercept": -2, "age": 0.04}
COVARIANCE = np.array([[0.25, -0.004], [-0.004, 0.0001]])
COX = {"baseline_survival": {1: 0.95, 5: 0.8}, "centre": {"age": 60}}
LEVELS = {"g": ["a", "b", "c"]}
build_published = cp.ClinicalModel.from_coefficients


@pytest.mark.parametrize(
    "coefficients",
    [
        AGE,
        {"age": Decimal("0.04"), "(Intercept)": np.int8(-2)},
        {"_cons": -2, " age": 0.04},
        pd.Series(AGE),
        pd.DataFrame({"value": AGE}),
        pd.DataFrame({"term": [*AGE], "se": [1, 1], "Estimate": [*AGE.values()]}),
        pd.DataFrame({"Coef.": pd.Series(AGE), "p": ["<0.001", "0.2"]}),
        pd.DataFrame({"estimate": np.exp(pd.Series(AGE)), "coefficient": AGE}),
        pl.DataFrame({"name": [*AGE], "beta": [-2.0, 0.04]}),
    ],
)
def test_a_fifty_year_old_has_a_risk_of_a_half(coefficients):
    assert build_published("y ~ age", coefficients).predict({"age": 50})[0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("terms", "coefficients", "options"),
    [
        ("g", {"g[T.b]": 1, "g[T.c]": 2}, {"levels": {"g": ["a", "b", "c"]}}),
        ("g", {"gb": 1, "gc": 2}, {"levels": {"g": np.array(["a", "b", "c"])}}),
        ("factor(k)", {"factor(k)3": 1, "factor(k)4": 2}, {"levels": {"k": range(2, 5)}}),
        ("C(k, levels=[2,3,4])", {f"C(k,levels=[2,3,4])[T.{k}]": k - 2 for k in (3, 4)}, {}),
        ("C(k, Treatment(2))", {f"C(k,Treatment(2))[T.{k}]": k - 2 for k in (3, 4)}, {}),
        ("relevel(g,'a')", {'relevel(g, "a")[T.b]': 1, 'relevel(g, "a")[T.c]': 2}, {}),
        ("I(g == 'b') + I(k > 3)", {'I(g=="b")': 1, "I(k > 3)TRUE": 2}, {"levels": LEVELS}),
        ("I(k %in% c(3) + 2 * k %in% c(4))", {"I(k %in% c(3) + 2 * k %in% c(4))": 1}, {}),
        ("flag + flag:k", {"flag": -1, "k:flag": 0.75}, {"shift": [0, 0.25, 0]}),
        ("flag + I(k > 3)", {"flagTRUE": 1, "I(k > 3)[T.True]": 1}, {}),
        ("I((k - 2)^1)", {"I((k-2)^1)": 1}, {}),
    ],
)
def test_terms_may_be_named_as_in_patsy_or_r(terms, coefficients, options):
    new_patients = {"g": ["a", "b", "c"], "k": [2, 3, 4], "flag": [False, True, True]}
    model = build_published(
        f"y ~ {terms}", {"Intercept": 0} | coefficients, levels=options.get("levels")
    )
    assert_allclose(model.predict(new_patients), expit(np.arange(3) + options.get("shift", 0)))


@pytest.mark.parametrize(
    "covariance",
    [
        COVARIANCE,
        COVARIANCE.tolist(),
        pd.DataFrame(COVARIANCE),
        pd.DataFrame(COVARIANCE, [*AGE], [*AGE]).iloc[::-1],
        pd.DataFrame(COVARIANCE, [*AGE], [*AGE]).iloc[::-1, ::-1].reset_index(),
        pd.DataFrame(COVARIANCE[::-1, ::-1], columns=["age", "(Intercept)"]),
    ],
)
def test_the_interval_on_paper(covariance):
    intervals = build_published("y ~ age", AGE, covariance=covariance).predict_ci({"age": 50})
    # The variance of the log odds is 0.25 - 2 * 50 * 0.004 + 2500 * 0.0001 = 0.1.
    assert intervals.upper[0] == pytest.approx(expit(1.959964 * 0.1**0.5))
    assert intervals.effective_n[0] == pytest.approx(1 / (0.25 * 0.1))
    assert intervals.extrapolated.isna().all()


def test_a_bare_covariance_is_in_the_order_of_the_coefficients():
    model = build_published(
        "y ~ age", dict(reversed(AGE.items())), covariance=COVARIANCE[::-1, ::-1]
    )
    assert_allclose(model.cov_params(), COVARIANCE)


@pytest.mark.parametrize(("outcome", "family"), [("y", None), ("count", "poisson")])
def test_a_fitted_model_can_be_published(outcome, family):
    terms = "rcs(age, [45, 60, 75]) * g + flag + C(k) + ns(x, knots=4, Boundary.knots=c(1, 9))"
    formula = f"{outcome} ~ {terms} + offset(log(days))"
    model = fit_model(formula, DATA, family=family)
    options = {"levels": {"g": list("abc"), "k": [2, 3, 4]}, "ranges": {"age": (40, 80)}}
    for table in (model.params[::-1], model.summary().to_frame()):
        published = build_published(
            formula, table, covariance=model.cov_params(), family=family, **options
        )
        pd.testing.assert_frame_equal(published.predict_ci(DATA), model.predict_ci(), rtol=1e-8)
    pd.testing.assert_frame_equal(published.summary().tests, model.summary().tests)
    assert published.predict_ci(DATA.assign(age=81)).extrapolated.all()


@pytest.mark.parametrize("centre", [{"age": 60}, pd.Series({"age": 60}), 3.0])
def test_a_published_cox_model_on_paper(centre):
    model = build_published("Surv(t, d) ~ age", {"age": 0.05}, **COX | {"centre": centre})
    assert_allclose(model.predict({"age": [60, 80]}, horizon=5), [0.2, 1 - 0.8**np.e])
    assert model.risk_curve({"age": 60}).to_frame().estimate.tolist() == pytest.approx([0.05, 0.2])
    with pytest.raises(cp.ClinpredError, match="only at 1, 5, not at horizon=3"):
        model.predict({"age": 60}, horizon=3)


def test_a_published_cox_interval_adds_the_errors_of_baseline_and_slope():
    options = COX | {"covariance": [[1e-4]]}
    with pytest.raises(cp.ClinpredError, match="baseline_se="):
        build_published("Surv(t, d) ~ age", {"age": 0.05}, **options).predict_ci(
            {"age": 80}, horizon=5
        )
    model = build_published(
        "Surv(t, d) ~ age", {"age": 0.05}, baseline_se={1: 0.01, 5: 0.02}, **options
    )
    se = np.hypot(0.02 / (0.8 * np.log(0.8)), 20 * 0.01)
    upper = model.predict_ci({"age": 80}, horizon=5).upper[0]
    assert upper == pytest.approx(1 - 0.8 ** np.exp(1 + 1.959964 * se))


def test_missing_covariance_and_ranges_raise_errors():
    model = build_published("y ~ age + x", AGE | {"x": 1}, ranges={"age": (40, 80)})
    assert model.summary().to_frame().estimate["x"] == pytest.approx(np.e)
    with pytest.raises(cp.ClinpredError, match="covariance="):
        model.predict_ci(DATA)
    with pytest.raises(cp.ClinpredError, match="'x' takes are unknown. Pass ranges="):
        model.effects("age")


def test_text_in_the_formula_is_not_compared_with_numbers_in_the_data():
    model = build_published("y ~ 0 + I(sex == 'male'):age", {
        "I(sex == 'male')[False]:age": 0, "I(sex == 'male')[True]:age": 1,
    }, levels={"sex": ["female", "male"]})  # fmt: skip
    for sex, message in ((1, "holds 1, which"), ("M", "holds 'M'"), ("Male", "Match their case")):
        with pytest.raises(cp.DataError, match=message):
            model.predict({"sex": sex, "age": 1})


@pytest.mark.parametrize("term", ["I(sex == 'f')", "I('f' != sex)", "I(sex %in% c('f', 'x'))"])
@pytest.mark.parametrize("levels", [None, {"sex": []}])
def test_a_column_compared_with_text_requires_levels(term, levels):
    with pytest.raises(cp.FormulaError, match=r"levels=\{'sex': \['f'"):
        build_published(f"y ~ {term}", {"Intercept": 0, term: 1}, levels=levels)


def test_a_column_compared_with_text_through_ifelse_requires_levels():
    term = "I(ifelse(age > 1, sex, 'm') == 'f')"
    with pytest.raises(cp.ClinpredError, match="sex"):
        build_published(f"y ~ {term}", {"Intercept": 0, term: 1}).predict({"sex": "F", "age": 2})


@pytest.mark.parametrize(
    ("formula", "coefficients", "options", "message"),
    [
        ("y ~ age", {"Age": 1}, {}, "expects 'Intercept', 'age'. Missing.*Not expected: 'Age'"),
        ("y ~ age", AGE | {"(Intercept)": 1}, {}, r"Not expected: '\(Intercept\)'"),
        ("y ~ age", [-2, 0.04], {}, "by name"),
        ("y ~ age", AGE | {"age": "0.04"}, {}, "'age' is '0.04'. Give a finite number"),
        ("y ~ age", AGE | {"age": np.nan}, {}, "finite number"),
        ("y ~ age", AGE | {"age": 10**400}, {}, "finite number"),
        ("y ~ age", pd.Series([1, 2, 3], [*AGE, "age"]), {}, "stands twice"),
        ("y ~ age", pd.DataFrame({"Odds ratio": AGE}), {}, "holds ratios"),
        ("y ~ age", pd.DataFrame({"u": AGE, "v": AGE}), {}, "call the column of numbers"),
        ("y ~ age", AGE, {"family": "negative_binomial"}, "with the published value"),
        ("y ~ .", AGE, {}, "Name the terms"),
        ("y ~ rcs(age, 4)", AGE, {}, r"rcs\(age, \[40, 55, 70\]\)"),
        ("y ~ center(age)", AGE, {}, "Write the numbers out"),
        ("y ~ C(pmin(k, 3))", AGE, {}, "List the levels"),
        ("y ~ g", {"Intercept": 0, "g[T.b]": 1}, {}, r"levels=\{'g': \[reference, 'b'\]\}"),
        ("y ~ I(g == 'M')", AGE, {"levels": {"g": ["male", "female"]}}, "compares 'g' with 'M'"),
        *[("y ~ g", AGE, {"levels": {"g": v}}, "as a list") for v in ("ab", 3, {1, 2}, ["a", "A"])],
        ("y ~ age", AGE, {"levels": ["a"]}, "must be a dict"),
        ("y ~ age", AGE, {"ranges": {"x": (1, 2)}}, "does not use"),
        *[("y ~ age", AGE, {"ranges": {"age": v}}, "range of") for v in (3, (9, 1), (0, None))],
        ("y ~ age", AGE, {"covariance": [0.5, 0.01]}, "2 by 2"),
        ("y ~ age", AGE, {"covariance": [[1, 2], [2, 1]]}, "positive semi-definite"),
        ("y ~ age", AGE, {"covariance": [[1, 0], [0.5, 1]]}, "not symmetric"),
        ("y ~ age", AGE, {"prevalence": 12}, "not a percentage"),
        ("y ~ age", AGE, {"centre": 0}, "centre= does not apply"),
        ("Surv(t, d) ~ age", AGE, COX, "Not expected: 'Intercept'"),
        ("Surv(t, d) ~ age", {"age": 1}, {"baseline_survival": {1: 0.9}}, "pass centre=0"),
        ("Surv(t, d) ~ age", {"age": 1}, COX | {"baseline_survival": {1: 0.1, 2: 0.2}}, "not risk"),
        ("Surv(t, d) ~ age", {"age": 1}, COX | {"baseline_se": {1: 0.1}}, "same horizons"),
    ],
)
def test_invalid_arguments_are_rejected(formula, coefficients, options, message):
    with pytest.raises(cp.ClinpredError, match=message):
        build_published(formula, coefficients, **options)
