"""Properties of every equation: weights, batches, its printed form and its effects."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clinpred as cp
from tests.cases import fit_model, mask_values, simulate_patients

DATA = simulate_patients()
TERMS = [
    "rcs(age, 5) * g + log(x)",
    "ns(age, 3) + bs(x, 5) + flag",
    "cr(age, df=4) + poly(x, 3) + I(k > 2)",
    "scale(age) * center(x) + C(k, Sum) + offset(log(days) / 9)",
    "0 + g + standardize(age):C(k, Helmert) + poly(x, 2, raw=TRUE)",
    "rcs(age - 100, 3) + ns(x, 1) + center(k > 2)",
]


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("rows", [35, 240])
def test_frequency_weights_equal_repeated_rows(terms, rows):
    data = DATA[:rows].assign(w=1 + DATA.days[:rows] % 3)
    formula = f"value ~ {terms}"
    weighted = fit_model(formula, data, family="gaussian", weights="w", weight_type="frequency")
    repeated = fit_model(formula, data.loc[data.index.repeat(data.w)], family="gaussian")
    assert_allclose(weighted.params, repeated.params, rtol=1e-6)
    pd.testing.assert_frame_equal(weighted.predict_ci(DATA), repeated.predict_ci(DATA))
    pd.testing.assert_frame_equal(weighted.summary().contrasts, repeated.summary().contrasts)


@pytest.mark.parametrize("terms", TERMS)
def test_a_risk_is_the_same_to_the_bit_alone_and_in_any_batch(terms):
    model = fit_model(f"y ~ {terms}", DATA)
    expected = model.predict_ci(DATA)
    for rows in ([0], [1], [2], [3], [7, 3], [5] * 37):
        assert_array_equal(model.predict(DATA.loc[rows]), expected.estimate[rows])
        pd.testing.assert_frame_equal(
            model.predict_ci(DATA.loc[rows]), expected.loc[rows], rtol=1e-10
        )


@pytest.mark.filterwarnings("ignore:Missing predictors were filled")
def test_equal_patients_tie_across_chunks_and_when_values_are_filled():
    data = mask_values(DATA, x=range(0, 240, 5), g=range(0, 240, 7))
    model = cp.ClinicalModel(f"y ~ {TERMS[0]}", data).fit(impute=2)
    rows = np.arange(40_001) % 11
    single_predictions = np.array([model.predict(data[k : k + 1]).iloc[0] for k in range(11)])
    assert_array_equal(model.predict(data.loc[rows]), single_predictions[rows])


def evaluate_printed_equation(text, data, horizon=None):
    """Return the predictions that a reader would get from the printed equation."""
    header, body, *definition_sections = text.split("\n\n")
    lines = [line.strip() for line in "".join(definition_sections).splitlines()]
    definitions = [line.rsplit(" = ", 1) for line in lines if " = " in line]
    names = {**data, "log": np.log, "exp": np.exp, "I": lambda v: v, "C": lambda v: v}

    def evaluate_code(code):
        code = re.sub(r"(\([^()]*\))\+\^", r"\1.clip(lower=0)^", code).replace("^", "**")
        return eval(code, names)

    def evaluate_column(name):
        value = None
        for left, right in definitions:
            if left == name and " at " in right:
                coding = {k: float(v) for v, k in (p.split(" at ") for p in right.split(", "))}
                value = data[re.match(r"C\((\w+)", name)[1]].astype(str).map(coding)
            elif left == name or left.startswith(f"{name} below "):
                value = evaluate_code(right)
            elif left.startswith(f"{name} from "):
                is_above_knot = data[re.search(r"\((\w+)", name)[1]] >= float(left.split()[-1])
                value = np.where(is_above_knot, evaluate_code(right), value)
        if value is None and (level := re.fullmatch(r"(.*)\[(?:T\.)?(.*)\]", name)):
            return evaluate_code(level[1]).astype(str) == level[2]
        return evaluate_code(name) if value is None else value

    first, *term_lines = body.splitlines()
    lp = float(first.removeprefix("lp = "))
    for line in term_lines:
        sign, size, name = re.fullmatch(r" +([-+]) (?:([\d.e+-]+) \* )?(.*)", line).groups()
        lp = lp + float(sign + (size or "1")) * np.prod(
            [*map(evaluate_column, name.split(":"))], axis=0
        )
    names["lp"] = lp
    return evaluate_code(
        header.split(" = ")[1].replace("S0(t)", dict(definitions).get(f"S0({horizon})", ""))
    )


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize(
    ("outcome", "family", "horizon"),
    [
        ("y", None, None),
        ("count", "poisson", None),
        ("value", "gaussian", None),
        ("Surv(time, status)", None, 4),
    ],
)
def test_the_printed_equation_gives_the_predictions(terms, outcome, family, horizon):
    model = fit_model(f"{outcome} ~ {terms}", DATA, family=family)
    new_patients = simulate_patients(40, seed=1).assign(age=np.linspace(35, 85, 40))
    actual = evaluate_printed_equation(model.equation.text(horizon), new_patients, horizon)
    assert_allclose(actual, model.predict(new_patients, horizon=horizon), rtol=1e-4, atol=1e-6)


def test_a_printed_cox_model_keeps_its_baseline_when_the_centre_is_far_from_zero():
    model = cp.ClinicalModel.from_coefficients(
        "Surv(t, d) ~ log(age)", {"log(age)": 7}, centre=28.6, baseline_survival={10: 0.9}
    )
    assert "S0(10) = 0.9" in repr(model.equation)
    assert_allclose(
        evaluate_printed_equation(repr(model.equation), DATA, 10), model.predict(DATA, horizon=10)
    )


def test_a_cox_model_always_prints_a_baseline():
    model = fit_model("Surv(time, status) ~ age", DATA.assign(time=DATA.time + 150))
    assert "S0(" in repr(model.equation).split("where")[1]


def test_effects_and_contrasts_are_predictions_for_typical_patients():
    model = fit_model("y ~ rcs(age, 4) + g + log(x) + flag", DATA)
    typical = {"x": DATA.x.median(), "g": DATA.g.mode()[0], "flag": False}
    actual = model.effects("age").to_frame()
    expected = model.predict_ci(typical | {"age": np.linspace(40, 80, 101)})
    assert_allclose(actual[["estimate", "lower", "upper"]], expected.iloc[:, :3])
    risks = model.predict(typical | {"age": DATA.age.quantile([0.25, 0.75])}).to_numpy()
    odds = risks / (1 - risks)
    assert model.summary().contrasts.estimate.iloc[0] == pytest.approx(odds[1] / odds[0])
    with pytest.raises(cp.ClinpredError, match="The model has 'age', 'g', 'x', 'flag'"):
        model.effects("y")


@pytest.mark.parametrize(
    ("terms", "values"), [("C(k) + k:x", [2, 3, 4]), ("factor(pmin(k, 3))", [2, 3, 4])]
)
def test_effects_of_a_number_that_makes_levels_use_values_that_occur(terms, values):
    assert fit_model(f"y ~ {terms}", DATA).effects("k").to_frame().value.tolist() == values


def test_a_summary_survives_a_term_that_is_undefined_for_the_typical_patient():
    model = fit_model("y ~ log(later - age)", DATA.assign(later=DATA.age + DATA.x))
    assert model.summary().contrasts.empty and len(model.summary().tests) == 1


def test_a_term_is_tested_alike_whatever_the_coding_of_its_partner():
    first, second = (
        fit_model(f"y ~ {t}", DATA).summary().tests for t in ("g * age", "g * I(age - 60)")
    )
    assert first.index[0] == "g and its interactions"
    assert_allclose(first, second, rtol=1e-6)


def test_risk_curves_are_predictions_at_each_time():
    model = fit_model("Surv(time, status) ~ age + g", DATA)
    actual = model.risk_curve(DATA[:3], times=[5, 2]).to_frame()
    assert actual.time.tolist() == [2, 5] * 3
    expected = model.predict_ci(DATA[:3], horizon=5).iloc[:, :3]
    assert_allclose(actual[actual.time == 5].iloc[:, 2:], expected)
    assert model.risk_curve(DATA[:1]).to_frame().estimate.is_monotonic_increasing
    for times in ([], ["one"], [[1, 2], [3]], [-1]):
        with pytest.raises(cp.ClinpredError, match="times"):
            model.risk_curve(DATA[:1], times=times)
