"""Predictions for a new patient who lacks a predictor."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from clinpred import ClinicalModel, ClinpredError

pytestmark = pytest.mark.filterwarnings("ignore:Missing predictors were filled in")
LIMITS = ["lower", "upper"]


@pytest.fixture(scope="module")
def cohort():
    rng, row_count = np.random.default_rng(4), 1500
    male = rng.integers(0, 2, row_count)
    marker = (rng.random(row_count) < 0.05 + 0.1 * male) * 1
    stage = rng.choice(3, row_count, p=[0.6, 0.3, 0.1])
    x = rng.normal(stage / 2)
    data = {"male": male, "marker": marker, "stage": np.array(["I", "II", "III"])[stage], "x": x}
    return pd.DataFrame(data).assign(
        y=(rng.random(row_count) < expit(-2 + 2.5 * marker + x / 2)) * 1,
        value=x * (1 + 3 * marker) + rng.normal(size=row_count),
        lab=rng.lognormal(size=row_count),
    )


def fit_model(formula, data, **options):
    return ClinicalModel(formula, data, **options).fit(impute=2)


@pytest.mark.parametrize("levels", [(0, 1), (False, True), ("no", "yes"), (-0.5, 0.5), (1, 2)])
def test_a_saturated_model_on_paper(cohort, levels):
    """The risk is the observed rate in the patient's sex, whatever the marker's coding."""
    data = cohort.assign(marker=np.array(levels)[cohort.marker])
    model = fit_model("y ~ marker * male", data)
    actual = model.predict_ci({"male": [0, 1], "marker": [None, None]})
    assert_allclose(actual.estimate, data.groupby("male").y.mean(), rtol=1e-6)
    low, high = (model.predict_ci({"male": [0, 1], "marker": [level] * 2}) for level in levels)
    assert_allclose(actual[LIMITS], np.c_[low.lower, high.upper])


def test_level_probabilities_are_those_of_discriminant_analysis(cohort):
    model, data = fit_model("y ~ stage * x", cohort), cohort[:30]
    analysis = LinearDiscriminantAnalysis(solver="lsqr").fit(cohort[["x"]], cohort.stage)
    risks = np.transpose([model.predict(data.assign(stage=level)) for level in analysis.classes_])
    expected = (analysis.predict_proba(data[["x"]]) * risks).sum(1)
    assert_allclose(model.predict(data.assign(stage=None)), expected, rtol=1e-4)


def test_a_number_that_the_formula_groups_is_discrete(cohort, tmp_path):
    data = cohort.assign(lab=cohort.lab % 4 + 4 * cohort.marker)
    actual, expected = (fit_model(f"y ~ {term} + x", data) for term in ("I(lab > 4)", "marker"))
    patients = data[:20].assign(lab=np.nan, marker=np.nan)
    assert_allclose(actual.predict_ci(patients)[LIMITS], expected.predict_ci(patients)[LIMITS])
    document = json.loads(actual.save(tmp_path / "model.json").read_text())
    assert document["imputer"]["discrete_predictors"][0]["levels"] == [0.9, 5]


def test_a_value_of_few_patients_is_not_stored(cohort, tmp_path):
    data = cohort.assign(dose=np.where(cohort.index == 0, 12.345, cohort.index % 3 * 10))
    assert "12.345" not in fit_model("y ~ dose + x", data).save(tmp_path / "model.json").read_text()


def test_a_missing_number_interacts_with_the_known_level(cohort):
    model = fit_model("value ~ x * marker", cohort, family="gaussian")
    table = model.predict_ci({"x": [np.nan] * 2, "marker": [0, 1]})
    assert_allclose(table.upper - table.lower, 3.92 * cohort.x.std() * np.array([1, 4]), rtol=0.05)


def test_rows_are_independent_and_the_model_file_agrees(cohort, tmp_path):
    model = fit_model("y ~ rcs(x, 3) * stage + marker * male + log(lab)", cohort)
    data = cohort[:40].mask(np.random.default_rng(0).random((40, 7)) < 0.4)
    table = model.predict_ci(data)
    assert_allclose(table.estimate, model.predict(data))
    assert table.dropna().eval("lower <= estimate <= upper").all()
    single_rows = pd.concat([model.predict_ci(data[index : index + 1]) for index in range(12)])
    assert_allclose(single_rows[LIMITS], table[LIMITS][:12])
    loaded = ClinicalModel.load(model.save(tmp_path / "model.json"))
    pd.testing.assert_frame_equal(loaded.predict_ci(data), table)


@pytest.mark.parametrize("options", [{}, {"method": "bootstrap", "n_boot": 400}])
def test_the_distribution_has_a_mode_for_each_level(cohort, options):
    model = fit_model("y ~ marker + male", cohort)
    result = model.uncertainty({"male": [1, None], "marker": [None, None]}, **options)
    prevalence = cohort.query("male == 1").marker.mean()
    assert_allclose(result.probability_above(0.4), [prevalence, np.nan], atol=0.003)
    assert (result.draws.iloc[0] > 0.4).mean() == pytest.approx(prevalence, abs=0.003)


def test_combinations_are_limited(cohort):
    flags = pd.DataFrame(np.random.default_rng(1).integers(0, 2, (len(cohort), 30))).add_prefix("f")
    model = fit_model(f"y ~ x + {' + '.join(flags)} + marker", cohort.join(flags))
    patient = dict.fromkeys([*flags, "marker"], np.nan) | {"x": 0}
    # The marker has the largest effect, so it is among the six that are enumerated.
    carrier = model.predict(patient | {"marker": 1}).item()
    assert model.predict_ci(patient).upper.item() > carrier


@pytest.mark.parametrize(
    "change", [{"name": "absent"}, {"levels": ["a", "b"]}, {"proportions": [2, -1]}]
)
def test_invalid_levels_in_a_model_file_are_rejected(cohort, tmp_path, change):
    path = fit_model("y ~ marker + x", cohort).save(tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["imputer"]["discrete_predictors"][0] |= change
    path.write_text(json.dumps(document))
    with pytest.raises(ClinpredError, match="imputation summaries are invalid"):
        ClinicalModel.load(path)
