"""Models and results share no mutable state with the caller's data or with each other."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import clinpred as cp
from tests.cases import fit_model, simulate_patients

WEIGHTS = {"weights": "weight", "weight_type": "frequency"}
COLUMNS = {"outcome": "y", "risk": "risk"}
FORMULA = "y ~ x + age + g"
MODEL = fit_model(FORMULA, simulate_patients(seed=1))
COX = fit_model("Surv(time, status) ~ x + age", simulate_patients(seed=1))


def simulate_data(dtype):
    data = simulate_patients().assign(risk=lambda d: MODEL.predict(d), weight=lambda d: d.days)
    numbers = data.select_dtypes("number").columns
    return data.astype(dict.fromkeys(numbers, dtype) | {"g": "category"}).copy()


def reverse_columns_in_place(data):
    for index, name in enumerate(data):
        array = data[name].array
        array[:] = array.take(np.roll(np.arange(len(data))[::-1], index))


def get_frame(result):
    return result.to_frame()


def validate_apparent(model):
    return model.validate(by="k").to_frame()


CASES = {
    "declare": (lambda d: cp.ClinicalModel(FORMULA, d), lambda m: validate_apparent(m.fit())),
    "fit": (lambda d: fit_model(FORMULA, d, **WEIGHTS), validate_apparent),
    "bootstrap": (lambda d: fit_model(FORMULA, d), lambda m: m.bootstrap(20).to_frame()),
    "statsmodels": (
        lambda d: fit_model(FORMULA, d), lambda m: pd.DataFrame(m.results.resid_response)
    ),
    "recalibrate": (MODEL.recalibrate, validate_apparent),
    "refit": (lambda d: MODEL.recalibrate(d, method="refit"), validate_apparent),
    "validate": (lambda d: MODEL.validate(d, **WEIGHTS), lambda v: v.decision_curve().to_frame()),
    "validate cox": (lambda d: COX.validate(d, horizon=3), lambda v: v.decision_curve().to_frame()),
    "validate update": (MODEL.validate, lambda v: validate_apparent(v.recalibrate())),
    "validate column": (
        lambda d: cp.validate(d, **COLUMNS, **WEIGHTS),
        lambda v: pd.concat([v.data, v.decision_curve().to_frame()]),
    ),
    "uncertainty": (MODEL.uncertainty, lambda u: u.width_by("k")),
    "risk_curve": (COX.risk_curve, get_frame),
    "predict_ci": (MODEL.predict_ci, pd.DataFrame),
    "oe_ratio": (lambda d: MODEL.oe_ratio(d, by="days"), lambda r: r.shrunken().to_frame()),
    "oe_ratio column": (
        lambda d: cp.oe_ratio(d, by="days", **COLUMNS), lambda r: r.shrunken().to_frame(),
    ),
    "counts": (
        lambda d: cp.oe_from_counts(d, observed="count", expected="x", by="days"), get_frame,
    ),
    "cusum": (lambda d: cp.cusum(d, order="time", **COLUMNS), get_frame),
    "decision_curve": (lambda d: cp.decision_curve(d, **COLUMNS), get_frame),
    "compare": (lambda d: cp.compare({"model": MODEL, "column": "risk"}, d), get_frame),
}  # fmt: skip


@pytest.mark.parametrize("dtype", ["float64", "Float64"])
@pytest.mark.parametrize("name", CASES)
def test_editing_the_input_arrays_changes_nothing(name, dtype):
    build, read = CASES[name]
    data = simulate_data(dtype)
    result = build(data)
    reverse_columns_in_place(data)
    assert not data.equals(simulate_data(dtype))
    assert_frame_equal(read(result), read(build(simulate_data(dtype))))


def test_editing_the_array_under_the_frame_changes_nothing():
    matrix = simulate_patients()[["y", "x"]].to_numpy(float, copy=True)
    model = fit_model("y ~ x", pd.DataFrame(matrix, columns=["y", "x"], copy=False))
    expected = model.predict_ci()
    matrix[:] = 0
    assert_frame_equal(model.predict_ci(), expected)


def test_fit_changes_the_object_and_returns_an_independent_model():
    declared = cp.ClinicalModel("y ~ x", simulate_patients())
    unpenalised, ridge = declared.fit(), declared.fit("ridge", penalty=1.0)
    assert unpenalised.params["x"] > 2 * ridge.params["x"]
    assert declared.params["x"] == ridge.params["x"]
    ridge.fit()
    assert ridge.params["x"] == unpenalised.params["x"] != declared.params["x"]


def test_returned_values_do_not_expose_the_model_state():
    model = fit_model(FORMULA, simulate_patients())
    expected = model.predict_ci()
    model.params.array[:] = 0
    model.predict().index.name = "edited"
    model.validate().data["x"].array[:] = 0
    with pytest.raises(ValueError, match="read-only"):
        model.equation.coef[0] = 0
    assert_frame_equal(model.predict_ci(), expected)
