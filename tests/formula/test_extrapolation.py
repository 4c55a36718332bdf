"""New data with another coding or unit, rows outside the development range, and empty rows."""

import numpy as np
import pandas as pd
import pytest

import clinpred as cp
from tests.cases import fit_model, mask_values, simulate_patients

GBSG = cp.datasets.load("gbsg").assign(centre=lambda d: d.pid % 3)
MONTHS = GBSG.assign(age=GBSG.age * 12)
OLDER = GBSG.assign(age=GBSG.age.mask(GBSG.index < 3, 85))
COUNT_NOTE = "3 of 686 rows are extrapolated beyond the development range (age: 3)."
MODEL = fit_model("status ~ age + hormon", GBSG)
OTHER = fit_model("status ~ hormon", GBSG)
COX = fit_model("Surv(rfstime, status) ~ age + hormon", GBSG)
RESULT_CALLS = {
    "validate": MODEL.validate,
    "validate by": lambda data, **options: MODEL.validate(data, by="centre", **options),
    "validate impute": lambda data, **options: MODEL.validate(
        mask_values(data, age=range(10, 20)), impute=2, **options
    ),
    "recalibrate": MODEL.recalibrate,
    "prevalence": lambda data, **options: MODEL.recalibrate(data, prevalence=0.3, **options),
    "oe_ratio": lambda data, **options: MODEL.oe_ratio(data, by="centre", **options),
    "decision_curve": MODEL.decision_curve,
    "uncertainty": MODEL.uncertainty,
    "generalisability": MODEL.generalisability,
    "risk_curve": COX.risk_curve,
    "compare": lambda data, **options: cp.compare({"a": OTHER, "b": MODEL}, data, **options),
    "cp.decision_curve": lambda data, **options: cp.decision_curve(data, risk=MODEL, **options),
    "brier": lambda data, **options: cp.brier_by_cohort({"a": MODEL}, {"new": data}, **options),
}
CALLS = RESULT_CALLS | {
    name: getattr(MODEL, name) for name in ("predict", "predict_ci", "explain", "calibration_plot")
}


@pytest.mark.parametrize("name", CALLS)
def test_every_call_rejects_another_unit_unless_allowed(name):
    message = "'age' ranges from 252 to 960 in these data, but from 21 to 80.*allow_extrapolation"
    with pytest.raises(cp.DataError, match=message):
        CALLS[name](MONTHS)
    assert CALLS[name](MONTHS, allow_extrapolation=True) is not None


def test_report_rejects_another_unit_unless_allowed(tmp_path):
    options = {"validation": {"new": MONTHS}, "internal": False}
    with pytest.raises(cp.DataError, match=r"'new'.*'age' ranges from 252"):
        MODEL.report(tmp_path / "report.html", **options)
    path = MODEL.report(tmp_path / "report.html", allow_extrapolation=True, **options)
    assert "686 of 686 rows are extrapolated" in path.read_text()


@pytest.mark.parametrize("name", RESULT_CALLS)
def test_every_result_counts_its_extrapolated_rows(name):
    assert COUNT_NOTE in " ".join(str(RESULT_CALLS[name](OLDER)).split())


def test_predictions_count_their_extrapolated_rows():
    assert MODEL.predict(OLDER).attrs["extrapolated_count"] == 3
    assert MODEL.predict_ci(OLDER).extrapolated.sum() == 3
    assert MODEL.validate(OLDER).extrapolated_count == 3
    with pytest.warns(cp.ClinpredWarning, match="1 was excluded"):
        assert MODEL.validate(mask_values(OLDER, status=[0])).extrapolated_count == 2
    assert "extrapolated" not in str(MODEL.validate(GBSG))


@pytest.mark.parametrize(
    ("development", "values", "is_rejected"),
    [
        ([0, 1], [1, 2], True), ([0, 1], [2], True), ([0, 1], [0, 1, 1, 1, 9], True),
        ([1, 2], [0, 1], True), ([1, 2], [1, 2, 3], False), ([2, 3], [1, 2, 3], False),
        ([0, 1], [1.0000000000000002], False),
        ([40, 60, 80], [85], False), ([40, 60, 80], [18], False), ([40, 60, 80], [720], True),
        ([40, 60, 80], [50, 60, 70, 999], True), ([40, 60, 80], [50, 60, 70, -99], True),
        ([40, 60, 80], [np.nan, np.nan, 170], True), ([40, 60, 80], [50, 60, 170], False),
        ([252, 636, 960], [53], True), ([0.5, 1, 10], [80, 90], True), ([40, 90, 900], [1], True),
        ([1, 3, 51], [0], False), ([0, 30, 2000], [10, 20, 5000], False),
        ([2015, 2016, 2017], [2025], False), ([35, 37, 41], [98.6], True),
        ([-5, -3, -1], [-30], True), ([-5, -3, -1], [1], False),
    ],
)  # fmt: skip
def test_rejection_rule(development, values, is_rejected):
    model = fit_model("y ~ x", {"x": development * 4, "y": np.repeat([0, 1], 2 * len(development))})
    if is_rejected:
        with pytest.raises(cp.DataError, match="'x' ranges"):
            model.predict({"x": values})
    else:
        assert model.predict({"x": values}).notna().all()


def test_external_cohorts_pass():
    breast = cp.datasets.load("rotterdam").rename(columns={"recur": "status"})
    formula = "status ~ age + meno + grade + nodes + pgr + er + hormon"
    for development, external in ((breast, GBSG), (GBSG, breast)):
        assert fit_model(formula, development).validate(external).extrapolated_count > 0


def test_loaded_and_published_models_check_their_ranges(tmp_path):
    published = cp.ClinicalModel.from_coefficients(
        "status ~ age + hormon", MODEL.params, ranges={"age": (21, 80), "hormon": (0, 1)}
    )
    for model in (published, cp.ClinicalModel.load(MODEL.save(tmp_path / "model.json"))):
        for name, data in (("age", MONTHS), ("hormon", GBSG.assign(hormon=GBSG.hormon + 1))):
            with pytest.raises(cp.DataError, match=name):
                model.predict(data)


def test_refit_learns_the_new_range():
    refitted = MODEL.recalibrate(MONTHS, method="refit", allow_extrapolation=True)
    assert refitted.predict({"age": 600, "hormon": 0}).attrs["extrapolated_count"] == 0
    with pytest.raises(cp.DataError, match="from 252 to 960 in the development data"):
        refitted.predict(GBSG)


def test_development_rows_pass_although_the_fit_excluded_them():
    data = mask_values(GBSG.assign(age=GBSG.age.mask(GBSG.index == 0, 999)), status=[0])
    with pytest.warns(cp.ClinpredWarning, match="1 was excluded"):
        model = fit_model("status ~ age", data)
    assert model.predict(data).equals(model.predict())


def test_row_without_any_predictor_gets_no_prediction():
    data = mask_values(simulate_patients(), x=range(0, 240, 9))
    model = cp.ClinicalModel("count ~ x + g + offset(log(days))", data, family="poisson")
    model.fit(impute=2)
    new = pd.DataFrame({"x": [np.nan, np.nan, 4], "g": [None, "a", "a"], "days": 1}, list("pqr"))
    with pytest.warns(cp.ClinpredWarning, match=r"filled in by the model \(x: 1\).*row 'q'"):
        assert model.predict(new).isna().tolist() == [True, False, False]
    assert model.predict(new.drop("q")).isna().tolist() == [True, False]
    assert model.predict_ci(new).imputed.tolist() == [False, True, False]
    assert model.uncertainty(new).to_frame().loc["p"].isna().all()
    with pytest.warns(cp.ClinpredWarning, match="1 was excluded"):
        assert model.validate(mask_values(simulate_patients(seed=1), x=[0, 1], g=[0, 2])).n == 239
