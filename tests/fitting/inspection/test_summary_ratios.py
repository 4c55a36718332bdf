"""The ratios of a summary hold at stated, realistic values of the other predictors."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from scipy.stats import norm

import clinpred as cp

FORMULA = "death ~ rcs(age, 4) * C(meno) + nodes * size"


@pytest.fixture(scope="module")
def data():
    return cp.datasets.load("rotterdam")


def compute_ratio(model, patient, changes):
    patients = pd.DataFrame([patient, patient | changes])
    return np.exp(np.diff(logit(model.predict(patients)))).item()


def test_ratios_equal_rms_contrasts(data, reference):
    table = cp.ClinicalModel(FORMULA, data).fit().summary().to_frame()
    for name, expected in reference("ratios").items():
        log_ratio, se = expected["log_ratio"], expected["se"]
        assert table.estimate[name] == pytest.approx(np.exp(log_ratio), rel=1e-6)
        assert table.upper[name] == pytest.approx(
            np.exp(log_ratio + norm.ppf(0.975) * se), rel=1e-6
        )
        assert table.p_value[name] == pytest.approx(2 * norm.sf(abs(log_ratio / se)), rel=1e-4)
    conditions = table["at"][list(reference("ratios"))].tolist()
    assert conditions == ["age = 54", "nodes = 1", "size = <=20"]


def test_ratio_solved_on_paper():
    coefficients = {"Intercept": -3, "age": 0.05, "male": 2, "age:male": -0.05}
    ranges = {"age": (40, 80), "male": (0, 1)}
    model = cp.ClinicalModel.from_coefficients("y ~ age * male", coefficients, ranges=ranges)
    row = model.summary().to_frame().loc["male"]
    assert (row.estimate, row.coefficient, row["at"]) == (pytest.approx(np.exp(-1)), 2, "age = 60")
    without_ranges = cp.ClinicalModel.from_coefficients("y ~ age * male", coefficients)
    assert without_ranges.summary().to_frame().estimate[["age", "male"]].isna().all()


@pytest.mark.parametrize(
    ("terms", "name", "changes"),
    [
        ("age * hormon", "hormon", {"hormon": 1}),
        ("age * hormon", "age", {"age": 55}),
        ("size + age:size", "size[T.>50]", {"size": ">50"}),
        ("age * nodes * size", "size[T.20-50]", {"size": "20-50"}),
        ("size * log(age) * hormon", "hormon", {"hormon": 1}),
        ("age:size + age:size:nodes", "age:size[<=20]", {"age": 55}),
    ],
)
def test_ratio_equals_the_ratio_of_predictions(terms, name, changes, data):
    model = cp.ClinicalModel(f"death ~ {terms}", data).fit()
    patient = {"age": 54, "hormon": 0, "nodes": 1, "size": "<=20"}
    expected = compute_ratio(model, patient, changes)
    assert model.summary().to_frame().estimate[name] == pytest.approx(expected)


def test_ratio_does_not_depend_on_the_origin_of_a_predictor(data):
    tables = [
        cp.ClinicalModel("death ~ age * size * C(grade)", frame).fit().summary().to_frame()
        for frame in (data, data.assign(age=data.age - 100))
    ]
    columns = ["estimate", "lower", "upper"]
    np.testing.assert_allclose(tables[0][columns], tables[1][columns], rtol=1e-7)


@pytest.mark.parametrize(
    ("terms", "with_ratio"),
    [
        ("rcs(age, 3) + nodes", ["nodes"]),
        ("age + I(age**2) + nodes", ["nodes"]),
        ("age + hormon + I(age * hormon)", []),
        ("age + I(age > 65)", ["I(age > 65)[T.True]", "age"]),
        ("0 + size + age", ["age"]),
    ],
)
def test_only_readable_columns_have_a_ratio(terms, with_ratio, data):
    table = cp.ClinicalModel(f"death ~ {terms}", data).fit().summary().to_frame()
    assert table.index[table.estimate.notna()].tolist() == with_ratio
    assert table.coefficient.notna().all()


def test_interaction_written_by_hand_is_given_as_contrasts(data):
    model = cp.ClinicalModel("death ~ age + hormon + I(age * hormon)", data).fit()
    row = model.summary().contrasts.loc["hormon: 1 against 0"]
    expected = compute_ratio(model, {"age": 54, "hormon": 0}, {"hormon": 1})
    assert (row.estimate, row["at"]) == (pytest.approx(expected), "age = 54")


def test_print_and_report_state_the_conditions(data, tmp_path):
    model = cp.ClinicalModel(FORMULA, data).fit()
    page = model.report(tmp_path / "report.html", internal=False).read_text(encoding="utf-8")
    for text in (repr(model.summary()), page):
        assert "age = 54" in text
        assert "meno = 1" in text
