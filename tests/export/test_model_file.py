"""The model file: exact, complete, free of patient data, and safe to load."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clinpred as cp
from clinpred.export.model_file import storage
from tests.cases import fit_model, mask_values, simulate_patients

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
DATA, NEW_PATIENTS = (
    simulate_patients(),
    mask_values(simulate_patients(60, seed=1), x=[0, 1], g=[1, 2]),
)
TERMS = "rcs(age, 4) + g * center(x) + flag + C(k)"
SURV = "Surv(time, status)"
PREDICT_SCRIPT = """
import pickle, sys
from pathlib import Path
import clinpred as cp
directory = Path(sys.argv[1])
new, horizons = pickle.loads((directory / "request").read_bytes())
models = {name: cp.ClinicalModel.load(directory / name) for name in horizons}
predictions = {name: models[name].predict_ci(new, horizon=horizons[name]) for name in models}
(directory / "response").write_bytes(pickle.dumps(predictions))
"""


@pytest.fixture(scope="module")
def models():
    def declare_model(outcome="y", data=DATA, **options):
        return cp.ClinicalModel(f"{outcome} ~ {TERMS}", data, **options)

    incomplete, validation_data = (
        mask_values(DATA, x=range(20), g=range(15, 30)),
        simulate_patients(seed=2),
    )
    text_outcome = DATA.assign(y=DATA.y.map({0: "é", 1: "死"}))
    logistic, cox = declare_model().fit(), declare_model(SURV).fit()
    lasso = declare_model().fit("lasso", penalty=0.01, n_boot=20)
    published = cp.ClinicalModel.from_coefficients
    return {
        "fitted": logistic,
        "firth": declare_model(data=text_outcome, event="死").fit("firth"),
        "lasso": lasso,
        "selected": declare_model().fit(select="backward", n_boot=20),
        "imputing": declare_model(data=incomplete).fit(impute=2),
        "weighted": declare_model(weights="days", weight_type="sampling").fit(),
        "cox": cox,
        "cox ridge": declare_model(SURV, incomplete).fit(
            "ridge", penalty=0.05, impute=2, n_boot=20
        ),
        "cox null": fit_model(f"{SURV} ~ 1", DATA),
        "poisson": fit_model("count ~ ns(age, 3) + offset(log(days))", DATA, family="poisson"),
        "linear": fit_model(
            "value ~ bs(age, 4) + cr(days, 3) + poly(k, 2)", DATA, family="gaussian"
        ),
        "probit": declare_model(link="probit").fit(),
        "gamma": fit_model("days ~ age + g", DATA, family="gamma"),
        "negative binomial": fit_model(
            "I(count * k ** 2) ~ age + g", DATA, family="negative_binomial"
        ),
        "grouped": fit_model("cbind(count, k) ~ age + g", DATA),
        "published": published("y ~ 0 + x", {"x": 0.1}, covariance=[[0.01]], prevalence=0.2),
        "published cox": published(
            f"{SURV} ~ x", {"x": 0.1}, covariance=[[0.01]], centre={"x": 4},
            baseline_survival={4: 0.7}, baseline_se={4: 0.02},
        ),
        **{
            method: logistic.recalibrate(validation_data, method=method)
            for method in ("intercept", "slope", "refit")
        },
        "closed test": logistic.recalibrate(validation_data, method="closed_test"),
        "prevalence": logistic.recalibrate(prevalence=0.1),
        "lasso slope": lasso.recalibrate(validation_data, method="slope"),
        "cox slope": cox.recalibrate(validation_data, method="slope"),
    }  # fmt: skip


def get_horizon(model):
    return 4 if model.equation.outcome.is_timed else None


def test_a_new_process_gives_bit_identical_predictions(models, tmp_path):
    horizons = {name: get_horizon(model) for name, model in models.items()}
    for name, model in models.items():
        model.save(tmp_path / name, horizons=horizons[name])
    (tmp_path / "request").write_bytes(pickle.dumps((NEW_PATIENTS, horizons)))
    subprocess.run(
        [sys.executable, "-c", PREDICT_SCRIPT, tmp_path],
        check=True,
        cwd=FIXTURE_DIRECTORY.parents[1],
    )
    actual = pickle.loads((tmp_path / "response").read_bytes())
    for name, model in models.items():
        expected = model.predict_ci(NEW_PATIENTS, horizon=horizons[name])
        pd.testing.assert_frame_equal(actual[name], expected, check_exact=True, obj=name)


def test_a_loaded_model_reads_and_saves_as_the_original(models, tmp_path):
    for name, model in models.items():
        path = model.save(tmp_path / "first.json")
        loaded = cp.ClinicalModel.load(path)
        assert loaded.save(tmp_path / "second.json").read_bytes() == path.read_bytes(), name
        # Some ratios are taken at quartiles, which only allow_disclosure leaves unrounded.
        actual, expected = (source.summary().to_frame() for source in (loaded, model))
        assert actual[["coefficient", "se"]].equals(expected[["coefficient", "se"]]), name
        assert_allclose(actual["estimate"], expected["estimate"], rtol=1e-3, err_msg=name)
        unrounded = cp.ClinicalModel.load(model.save(tmp_path / "all.json", allow_disclosure=True))
        assert repr(unrounded.summary()) == repr(model.summary()), name
        assert repr(loaded.equation) == repr(model.equation), name


def test_selection_is_recorded_independently_of_the_description(models, tmp_path):
    for name in ("selected", "fitted", "lasso"):
        path = models[name].save(tmp_path / "model.json")
        document = json.loads(path.read_text())
        document["history"][0]["description"] = "" if name == "selected" else "backward selection"
        path.write_text(json.dumps(document))
        for model in (models[name], cp.ClinicalModel.load(path)):
            assert model.equation.history[0].has_selection == (name == "selected")


def test_an_equation_pickles_without_its_patients(models):
    for model in models.values():
        equation, horizon = model.equation, get_horizon(model)
        content = pickle.dumps(equation)
        restored = pickle.loads(content)
        assert b"pandas" not in content
        expected = model.predict_ci(NEW_PATIENTS, horizon=horizon)["estimate"]
        assert_array_equal(restored.predict(restored.read_inputs(NEW_PATIENTS), horizon), expected)


@pytest.mark.parametrize("outcome", ["y", SURV])
def test_no_patient_enters_the_file(outcome, tmp_path):
    data = simulate_patients(2000)
    data = data.assign(x=data.x + np.random.default_rng(0).random(2000), name="Jane Doe")
    data = mask_values(data, age=range(50)).set_axis([f"MRN{index}" for index in range(2000)])
    model = cp.ClinicalModel(f"{outcome} ~ age + x", data).fit(impute=2)
    text, numbers = model.save(tmp_path / "m.json").read_text(), []
    json.loads(text, parse_float=lambda number: numbers.append(float(number)))
    assert "Jane" not in text and "MRN" not in text and len(numbers) < 2000
    assert not set(numbers) & set(data.x)


def test_the_file_is_json_that_a_person_can_read(models, tmp_path):
    text = models["lasso"].save(tmp_path / "m.json").read_text()
    assert json.loads(text)["coefficients"] == models["lasso"].params.to_dict()
    assert text.startswith('{\n  "format": "clinpred model",\n  "format_version": 2,\n')
    assert '"levels": ["a", "b", "c"],' in text and len(text.splitlines()) < 220


def test_a_failed_write_leaves_the_old_file_and_nothing_else(models, tmp_path, monkeypatch):
    path = models["fitted"].save(tmp_path / "m.json")
    original_content = path.read_bytes()

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(cp.ClinpredError, match="No space left"):
        models["cox"].save(path)
    assert path.read_bytes() == original_content and list(tmp_path.iterdir()) == [path]


def test_unusable_paths_are_rejected(models, tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "m.json", None, 3.5, "a\0b"):
        with pytest.raises(cp.ClinpredError, match="Cannot write"):
            models["fitted"].save(path)
        with pytest.raises(cp.ModelFileError, match="Cannot read|must be a file"):
            cp.ClinicalModel.load(path)


def test_the_size_limit_applies_to_save_and_load(models, tmp_path, monkeypatch):
    path = models["fitted"].save(tmp_path / "m.json")
    monkeypatch.setattr(storage, "MAX_BYTES", path.stat().st_size - 1)
    for call in (cp.ClinicalModel.load, models["fitted"].save):
        with pytest.raises(cp.ModelFileError, match="limit of"):
            call(path)


@pytest.mark.parametrize("name", ["plain", "everything"])
def test_format_1_files_keep_their_predictions(name):
    """These files stand for those that users hold. They are never written again."""
    case = json.loads((FIXTURE_DIRECTORY / "format1_expected.json").read_text())[name]
    model = cp.ClinicalModel.load(FIXTURE_DIRECTORY / f"format1_{name}.json")
    actual = model.predict_ci(case["patients"], horizon=case["horizon"])
    assert list(actual) == list(case["expected"])
    assert_allclose(actual.astype(float), pd.DataFrame(case["expected"]).astype(float), rtol=1e-10)


def write_edited_file(tmp_path, key_path, value):
    document = container = json.loads((FIXTURE_DIRECTORY / "format1_everything.json").read_text())
    *parent_keys, last = [int(key) if key.isdigit() else key for key in key_path.split("/")]
    for key in parent_keys:
        container = container[key]
    container[last] = value
    path = tmp_path / "edited.json"
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize(
    ("key_path", "value", "message"),
    [
        ("format_version", 3, "format 3, from a newer clinpred.*Upgrade"),
        ("format_version", 0, "not known"),
        ("format", "other", "not a valid clinpred model file"),
        ("surprise", 1, "unknown field `surprise`"),
        ("coefficients/age", 1, "coefficients do not match"),
        ("coefficients/meno", "1", "Expected `float`"),
        ("coefficients/meno", float("nan"), "malformed"),
        ("coefficients/meno", 1e300, "out of range"),
        ("outcome/family", "binomial", "family does not suit"),
        ("outcome/non_event", 1, "coding of the outcome"),
        ("design/known/0/low", 1000, "summary of 'age'"),
        ("design/bases/rcs(age, 4)/knots/0", 99, "knots of a rcs term"),
        ("design/levels", {}, "has no levels"),
        ("design/centres", {}, "centres do not match"),
        ("draws/0", [1.0], "ragged"),
        ("baseline", None, "baseline does not match"),
        ("baseline/log_hazard/0", 99, "baseline hazard"),
        ("filler/covariance/1/2", 1e6, "imputation summaries"),
        ("population/events", -1, "population"),
        ("history", [], "history"),
    ],
)
def test_an_edited_file_is_rejected(tmp_path, key_path, value, message):
    with pytest.raises(cp.ModelFileError, match=message):
        cp.ClinicalModel.load(write_edited_file(tmp_path, key_path, value))


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"{}", b"\xff\xfe", b"y,x\n0,1", pickle.dumps({}), b'{"a":' * 100_000, None],
    ids=range(8),
)
def test_other_and_truncated_files_are_rejected(tmp_path, content):
    truncated = (FIXTURE_DIRECTORY / "format1_plain.json").read_bytes()[:-9]
    (tmp_path / "m.json").write_bytes(truncated if content is None else content)
    with pytest.raises(cp.ModelFileError, match="not a valid clinpred model file"):
        cp.ClinicalModel.load(tmp_path / "m.json")


@pytest.mark.parametrize(
    "code",
    [
        "__import__('os').mkdir('ran')",
        "open('ran', 'w')",
        "age.to_csv('ran')",
        "np.save('ran', age)",
        "eval(\"open('ran', 'w')\")",
        "I((lambda: open('ran', 'w'))())",
        "I([open('ran', 'w') for _ in age])",
        "I(f\"{open('ran', 'w')}\")",
        "C(age, open('ran', 'w'))",
        "rcs(age, knots=open('ran', 'w'))",
        "age - open('ran', 'w')",
    ],
)
def test_a_formula_that_holds_code_is_rejected_and_not_run(tmp_path, monkeypatch, code):
    monkeypatch.chdir(tmp_path)
    path = write_edited_file(tmp_path, "design/formula", f"Surv(dtime, death) ~ {code}")
    with pytest.raises(cp.ModelFileError, match="not allowed|Cannot read the|not a contrast"):
        cp.ClinicalModel.load(path)
    for formula in (f"y ~ {code}", f"{code} ~ x"):
        with pytest.raises(cp.FormulaError):
            fit_model(formula, DATA)
    assert list(tmp_path.iterdir()) == [path]
