"""Format 1 files, written by clinpred 0.1.0, keep giving that release's numbers."""

import json
import warnings
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import clinpred as cp

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format1"
PATIENTS = pd.read_csv(FIXTURE_DIRECTORY / "patients.csv")
CASES = {
    case["name"]: case
    for case in map(json.loads, (FIXTURE_DIRECTORY / "expected.jsonl").read_text().splitlines())
}


def load_fixture(name):
    return cp.ClinicalModel.load(FIXTURE_DIRECTORY / f"{name}.json")


def assert_predictions_match(model, prediction):
    expected = pd.DataFrame(prediction["columns"])
    rows = PATIENTS.assign(age=PATIENTS.age.mask(PATIENTS.index == 0)).head(len(expected))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cp.ClinpredWarning)  # the first row is incomplete
        if model.equation.has_intervals:
            actual = model.predict_ci(rows, horizon=prediction["horizon"])
        else:
            actual = model.predict(rows, horizon=prediction["horizon"]).to_frame("estimate")
    assert_allclose(actual[expected.columns], expected, rtol=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_predictions_and_intervals_are_unchanged(name):
    for prediction in CASES[name]["predictions"]:
        assert_predictions_match(load_fixture(name), prediction)


@pytest.mark.parametrize("name", CASES)
def test_summaries_are_unchanged(name):
    expected = pd.DataFrame(**CASES[name]["summary"])
    actual = load_fixture(name).summary().to_frame().loc[expected.index, expected.columns]
    assert_allclose(actual[["coefficient", "se"]], expected[["coefficient", "se"]], rtol=1e-10)
    # Release 0.1.0 also printed ratios that have no meaning, such as that of a spline column.
    if name not in ("splines", "interactions", "in_sum", "in_nested", "logical"):
        slopes = expected.index != "Intercept"
        assert_allclose(actual[slopes], expected[slopes], rtol=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_saving_again_keeps_the_numbers(name, tmp_path):
    model, (prediction, *_) = load_fixture(name), CASES[name]["predictions"]
    path = model.save(tmp_path / "model.json", horizons=prediction["horizon"])
    assert json.loads(path.read_text())["format_version"] == 2
    assert_predictions_match(cp.ClinicalModel.load(path), prediction)


@pytest.mark.parametrize("name", CASES)
def test_migration_records_selection(name):
    assert load_fixture(name).equation.history[0].has_selection == name.endswith("_backward")


def test_a_migrated_model_recognises_its_own_data():
    model = load_fixture("logistic_ml")
    assert model.validate(PATIENTS[::-1]).predictions.origin == "apparent"
    assert model.validate(PATIENTS.assign(y=1 - PATIENTS.y)).predictions.origin == "external"


@pytest.mark.parametrize("version", [1, 2])
def test_a_byte_order_mark_is_ignored(version, tmp_path):
    source, path = FIXTURE_DIRECTORY / "logistic_ml.json", tmp_path / "model.json"
    if version == 2:
        source = load_fixture("logistic_ml").save(path)
    path.write_text(source.read_text(), encoding="utf-8-sig")
    assert_predictions_match(cp.ClinicalModel.load(path), *CASES["logistic_ml"]["predictions"])


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("family", "name", "weibull", "family 'weibull' is not supported"),
        ("family", "link", "probit", "link 'probit' is not supported"),
        ("family", "parameters", {"shape": 2}, "parameter 'shape' is not supported"),
        ("outcome", "is_risk_ratio", True, "is_risk_ratio is not supported"),
        ("design", "comparison_tolerance", 0.5, "comparison_tolerance"),
        ("design", "known", [], "unknown field `known`"),
        ("baseline", "min_horizon", 99, "baseline hazard"),
        ("baseline", "variance", [0.1], "baseline hazard"),
        ("baseline", "column_means", [], "baseline hazard"),
    ],
)
def test_an_edited_format_2_file_is_rejected(section, key, value, message, tmp_path):
    path = load_fixture("cox_ml").save(tmp_path / "model.json")
    document = json.loads(path.read_text())
    document[section][key] = value
    path.write_text(json.dumps(document))
    with pytest.raises(cp.ModelFileError, match=message):
        cp.ClinicalModel.load(path)
