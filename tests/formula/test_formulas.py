"""Formulas that patsy alone misreads, and the limits of a formula."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import clinpred as cp
from clinpred.formula.parser import expand_dot, parse_formula
from tests.cases import fit_model, simulate_patients

DATA = simulate_patients()


@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("I(a^2)", 2500),
        ("I(a**2)", 2500),
        ("I(a * a)", 2500),
        ("I(-a^2)", -2500),
        ("I(a^-1)", 0.02),
        ("I(2^3^2 * a)", 25600),
        ("I(b - a)", -47),
        ("I(a / b)", 50 / 3),
        ("I(t + t)", 2),
        ("I(a * (b > 2) * (!a < 1))", 50),
        ("I(a * (1 < b < 3))", 0),
        ("log(a, 10)", np.log10(50)),
        ("np.minimum(a, 7)", 7),
        ("pmax(a, b, 60)", 60),
        ("ifelse(t & a > 60, 1, .5e1)", 5),
        ("Q('a')", 50),
    ],
)
def test_arithmetic_is_in_floats_and_as_in_r(term, value):
    row = pd.DataFrame({"a": np.int8([50]), "b": np.uint8([3]), "t": [True]})
    model = cp.ClinicalModel.from_coefficients(f"y ~ 0 + {term}", {term: 1}, family="gaussian")
    assert model.predict(row)[0] == pytest.approx(value)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x**2", r"write I\(x\*\*2\)"),
        ("y ~ x + x^2", r"write I\(x\*\*2\)"),
        ("y ~ log(x)^3", r"write I\(log\(x\)\*\*3\)"),
        ("y ~ x^0.5", r"write I\(x\*\*0.5\)"),
        ("y ~ I(x - x.mean())", r"center\(x\)"),
        ("y ~ I(x - mean(x))", r"center\(x\)"),
        ("y ~ I(x / np.std(x))", r"center\(x\)"),
        ("y ~ pd.qcut(x, 4)", r"center\(x\)"),
        ("y ~ rank(x)", r"center\(x\)"),
        ("y ~ x.rank()", r"center\(x\)"),
        ("y ~ min(x, 3)", "pmin and pmax"),
        ("y ~ cut(x, c(0, 2, 9))", "fixed cut-offs"),
        ("y ~ C(k, Treatment(1))", "the reference 1 is not a level. Use one of 2, 3, 4"),
        ("y ~ relevel(g, ref = 2)", "the reference 2 is not a level"),
        ("y ~ relevel(C(g, Sum), 'b')", "only the Treatment contrast"),
        ("y ~ factor(g, levels = c('a', 'b'))", "lacks the level 'c'"),
        ("y ~ factor(g, labels = c('a', 'b'))", "It takes: 'levels'"),
        ("y ~ C(floor(x * 1000))", "different values"),
        ("y ~ I(g == 'A')", "differs only in case"),
        ("y ~ I(k == 'two')", "compares text, such as 'two', with numbers"),
        ("y ~ I(g == 1)", "compares text"),
        ("y ~ I(g = 'a')", "write == to compare"),
        ("y ~ log(g)", "'g' must hold numbers"),
        ("y ~ age + (1 | g)", "Random effects"),
        ("y ~ age + strata(g)", "not allowed here"),
        ("y ~ log(rcs(age))", "must be outermost"),
        ("y ~ age + offset(x):g", "offset cannot be part of an interaction"),
        ("y ~ x / 10", r"inside I\(\)"),
        ("y ~ age +", "Cannot read"),
        ("y ~ my column", "backticks"),
        ("y ~ DATA$age", "Cannot read the formula at '\\$age'"),
        ("y ~ 'age'", "uses no column"),
        ("y ~ y + age", "both the outcome and a predictor"),
        ("y ~ age - typo", "no column 'typo'"),
        ("y ~ 0", "no terms"),
        ("~ age", "names no outcome"),
        ("y + age", "has no '~'"),
        ("", "has no '~'|names no outcome"),
        (DATA, "It comes first"),
        ("Surv(days, time, status) ~ age", "Delayed entry"),
        ("y ~ rcs(age, 2)", "from 3 to 50"),
        ("y ~ rcs(k, 4)", "needs at least 3 knots"),
        ("y ~ rcs(age, c(50, 50, 60))", "rising order"),
        ("y ~ poly(k, 3)", "too few distinct values"),
        ("y ~ poly(age, 2, raw = 'no')", "TRUE or FALSE"),
        ("y ~ ns(age, df = 3, knots = 50)", "df or knots"),
    ],
    ids=lambda value: value if isinstance(value, str) else "data",
)
def test_errors_give_the_remedy(formula, message):
    with pytest.raises(cp.ClinpredError, match=message):
        fit_model(formula, DATA)


@pytest.mark.parametrize(
    ("dotted", "explicit"),
    [
        ("y ~ .", "y ~ age + x + g"),
        ("y~.-x", "y ~ age + g"),
        ("y ~ . - 1", "y ~ age + x + g - 1"),
        ("y ~ . + I(x^2)", "y ~ age + x + g + I(x^2)"),
        ("y ~ . - age + rcs(age, 3)", "y ~ x + g + rcs(age, 3)"),
        ("y ~ .^2", "y ~ (age + x + g)^2"),
        ("y ~ (. - g) * g", "y ~ (age + x) * g"),
        ("y ~ . + offset(log(x))", "y ~ age + g + offset(log(x))"),
        ("Surv(x, y) ~ .", "Surv(x, y) ~ age + g"),
        ("I(x > 4.) ~ .", "I(x > 4) ~ y + age + g"),
        ("y ~\n\t.\n", "y ~ age + x + g"),
        ("y ~ log(.)", None),
        (". ~ age", None),
        ("y ~ . - agee", None),
    ],
)
def test_the_dot_stands_for_the_other_columns(dotted, explicit):
    data = DATA[["y", "age", "x", "g"]]
    if explicit is None:
        with pytest.raises(cp.ClinpredError, match="only as a term|no column 'agee'"):
            fit_model(dotted, data)
    else:
        pd.testing.assert_series_equal(
            fit_model(dotted, data).params, fit_model(explicit, data).params
        )


def test_dot_excludes_weights_and_rejects_identifiers():
    data = DATA[["y", "x", "days"]].rename(columns={"x": "lipid"})
    weighted = fit_model("y ~ .", data, weights="days", weight_type="frequency")
    assert weighted.params.index.tolist() == ["Intercept", "lipid"]
    for ids in (data.index + 1, 7.0 * data.index):
        with pytest.raises(cp.DataError, match=r"looks like an identifier.*'\. - id'"):
            fit_model("y ~ . + log(lipid)", data.assign(id=ids))
    assert "id" not in fit_model("y ~ . - id", data.assign(id=ids)).params
    assert "id" in fit_model("y ~ . + id", data.assign(id=ids)).params
    with pytest.raises(cp.FormulaError, match="cannot name the column"):
        fit_model("y ~ .", data.rename(columns={"days": "a` + `b"}))


@pytest.mark.parametrize(
    "term", ["bs(age, df=4)", "cr(age, df=3)", "ns(age, 3)", "rcs(age)", "age"]
)
def test_a_patient_outside_the_range_is_predicted_and_marked(term):
    actual = fit_model(f"y ~ {term}", DATA).predict_ci({"age": [39, 40, 80, 85]})
    assert actual.estimate.between(0, 1, "neither").all()
    assert actual.extrapolated.tolist() == [True, False, False, True]


def test_an_offset_is_always_applied():
    model = fit_model("count ~ age + offset(log(days))", DATA, family="poisson")
    assert model.predict(DATA).sum() == pytest.approx(DATA["count"].sum())
    assert model.validate(DATA).to_frame().estimate["oe_ratio"] == pytest.approx(1)
    longer = model.predict_ci(DATA.assign(days=100 * DATA.days))
    assert_allclose(longer.iloc[:, :3], 100 * model.predict_ci().iloc[:, :3])
    assert not longer.extrapolated.any()
    with pytest.raises(cp.DataError, match="no column 'days'"):
        model.predict({"age": 50})


def test_a_reference_is_a_level_and_not_a_position():
    model = fit_model("y ~ C(k, Treatment(2))", DATA)
    assert [name[-5:] for name in model.params.index[1:]] == ["[T.3]", "[T.4]"]
    assert "C(k, Treatment(2)) = 2" in " ".join(model.summary().notes)


def join_terms(count, joint=" + "):
    return joint.join(f"v{k}" for k in range(count))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x" + " " * 20_000, "20,000 characters"),
        ("(" * 21 + "x" + ")" * 21, "limit of 20"),
        ("I(" + "-" * 70 + "x)", "limit of 60"),
        (f"I({join_terms(2000)})", "limit of 60"),
        ("I(" + "-" * 9000 + "x)", "limit of 60"),
        (join_terms(301), "300 terms"),
        (join_terms(2000), "300 terms"),
        (join_terms(40, "*"), "300 terms"),
        (f"({join_terms(100)})^6", "300 terms"),
        (f"({join_terms(3)})^{'9' * 5000}", "from 1 to 6"),
        (join_terms(7, ":"), "at most 6 factors"),
        (join_terms(2000, ":"), "at most 6 factors|300 terms"),
        ("rcs(x, 51)", "from 3 to 50"),
        ("poly(x, 11)", "from 1 to 10"),
    ],
    ids=lambda text: text[:20],
)
def test_formulas_over_a_limit_are_rejected(terms, message):
    with pytest.raises(cp.FormulaError, match=message):
        fit_model(f"y ~ {terms}", DATA)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("C(site_code)", "the limit is 500"),
        ("C(a) * C(b)", "1,000 columns"),
        ("C(a):C(b):C(c):rcs(x, 20)", "1,000 columns"),
        ("C(a, Poly)", "at most 20 levels"),
    ],
)
def test_designs_over_a_limit_are_rejected(terms, message):
    data = simulate_patients(2004)
    data = data.assign(site_code=data.index % 501, a=data.index % 40, b=data.index % 41, c=data.age)
    with pytest.raises(cp.ClinpredError, match=message):
        fit_model(f"y ~ {terms}", data)


@pytest.mark.parametrize(("count", "family"), [(300, "gaussian"), (149, "binomial")])
def test_wide_models_work(count, family, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(1200, count))).add_prefix("v")
    data = data.assign(y=rng.binomial(1, 0.5, 1200))
    model = fit_model("y ~ .", data, family=family)
    residuals = data.y - cp.ClinicalModel.load(model.save(tmp_path / "m.json")).predict(data)
    assert_allclose(residuals @ data.drop(columns="y"), 0, atol=1e-7)
    assert len(model.summary().tests) == count


def test_a_factor_of_200_levels_works():
    data = pd.DataFrame({"site": [f"H{k % 200}" for k in range(2000)]})
    data["y"] = (data.index // 200 <= data.index % 200 % 7).astype(int)
    model = fit_model("y ~ site", data)
    assert_allclose(model.predict(), data.groupby("site").y.transform("mean"))
    assert model.summary().tests.df["site"] == 199


def test_cbind_declares_events_and_non_events():
    formula = parse_formula(expand_dot("cbind(died, n - died) ~ .", ["died", "n", "age"]))
    assert (formula.response.text, formula.non_events.text) == ("died", "n - died")
    assert (formula.outcome_columns, formula.columns) == (("died", "n"), ("age",))
    assert formula.time is None


@pytest.mark.parametrize("outcome", ["cbind(a)", "cbind(a, b, c)", "cbind(a, b, c=1)"])
def test_cbind_requires_two_positional_arguments(outcome):
    with pytest.raises(cp.FormulaError, match=r"must be cbind\(events, non_events\)"):
        parse_formula(f"{outcome} ~ x")
