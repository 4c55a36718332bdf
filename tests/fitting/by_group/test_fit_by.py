"""One model for each group, and the rule for sparse groups."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import clinpred as cp
from benchmarks.scenarios.groups_and_drift import FORMULA, simulate_spells
from clinpred.fitting.by_group.partial_pooling import INITIAL_VARIANCES, Expansion, estimate_prior


@pytest.fixture(scope="module")
def spells():
    data = simulate_spells(np.random.default_rng(3), 12_000, 20)
    data.loc[data.index[:3], "diagnosis"] = 99
    data.loc[data.index[3:203], ["diagnosis", "died"]] = 98, 0
    return data


@pytest.fixture(scope="module")
def model(spells):
    return cp.ClinicalModel(FORMULA, spells, fit_by="diagnosis").fit()


def get_methods(model):
    return model.summary().to_frame().groupby("diagnosis")["method"].first()


def test_large_groups_equal_statsmodels(model, spells):
    methods = get_methods(model)
    assert set(methods) == {"separate", "shrunk", "intercept", "average"}
    for group in methods.index[methods == "separate"]:
        rows = spells[spells.diagnosis == group]
        expected = smf.glm(FORMULA, rows, family=sm.families.Binomial()).fit(tol=1e-12)
        interval = expected.get_prediction(rows).summary_frame().drop(columns="mean_se")
        np.testing.assert_allclose(model.predict_ci(rows).iloc[:, :3], interval, rtol=1e-5)
        np.testing.assert_allclose(model.get_group(group).params, expected.params, rtol=1e-6)


def test_sparse_groups_follow_the_rule(model, spells):
    methods, params = get_methods(model), model.params
    assert (methods[98], methods[99]) == ("intercept", "average")
    assert methods[0] != "separate"  # it has one sex
    np.testing.assert_allclose(params.loc[98].iloc[1:], params.loc[99].iloc[1:])
    assert 0 < model.predict(spells[spells.diagnosis == 98]).sum() < 3
    assert model.predict().sum() == pytest.approx(spells.died.sum(), rel=0.01)


def test_it_predicts_better_than_one_model_with_group_intercepts(model, spells):
    common = cp.ClinicalModel(f"{FORMULA} + C(diagnosis)", spells).fit("firth")
    errors = [((m.predict() - spells.risk)[203:] ** 2).mean() for m in (model, common)]
    assert errors[0] < errors[1]


def test_the_prior_of_balanced_groups_solves_its_equation():
    """Four means 1, 2, 3, 6 with variance 1: t = (14 k^2 + 1) / (3 k + 1), for k = t / (t + 1)."""
    expansions = [Expansion(np.array([m]), np.zeros(1), np.eye(1)) for m in (1.0, 2, 3, 6)]
    prior, between = estimate_prior(expansions, np.ones(1)), 2.6311  # the root
    gain = between / (between + 1)
    assert prior.mean[0] == pytest.approx(3)
    assert between == pytest.approx((14 * gain**2 + INITIAL_VARIANCES[0]) / (3 * gain + 1), 1e-2)
    expected = between * (1 + 2 / (3 * gain + 1)) + (between + 1) / 4
    assert prior.variance[0] == pytest.approx(expected, 1e-2)


def test_row_order_and_frequency_weights_do_not_change_predictions(model, spells):
    counts = spells.drop(columns="risk").value_counts().reset_index()
    weighted = cp.ClinicalModel(
        FORMULA, counts, fit_by="diagnosis", weights="count", weight_type="frequency"
    ).fit()
    np.testing.assert_allclose(weighted.predict(spells), model.predict(), rtol=0.02)


def test_validation_and_review_use_each_groups_risks(model, spells):
    data = spells.assign(predicted=model.predict(), hospital=spells.index % 7)
    expected = cp.validate(data, outcome="died", risk="predicted").to_frame()
    assert model.validate().predictions.origin == "apparent"
    np.testing.assert_allclose(model.validate().to_frame().estimate, expected.estimate)
    review = model.oe_ratio(data, by="hospital").to_frame()
    np.testing.assert_allclose(review.expected, data.groupby("hospital").predicted.sum())


def test_a_saved_model_is_identical(model, spells, tmp_path):
    loaded = cp.ClinicalModel.load(model.save(tmp_path / "model.json"))
    for restored in (loaded, pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(restored.predict_ci(spells), model.predict_ci())
    assert loaded.validate(spells).predictions.origin == "apparent"
    refitted = loaded.recalibrate(spells, method="refit")
    pd.testing.assert_frame_equal(refitted.params, model.params)


def test_a_damaged_group_is_rejected(model, tmp_path):
    document = json.loads(model.save(path := tmp_path / "model.json").read_text())
    document["fit_by"]["groups"][0]["coefficients"].pop()
    path.write_text(json.dumps(document))
    with pytest.raises(cp.ModelFileError, match="does not match the formula"):
        cp.ClinicalModel.load(path)


def test_a_groups_only_patient_at_a_level_is_not_in_its_covariance(model, spells):
    group = spells.groupby("diagnosis").died.sum().idxmax()
    data = spells[(spells.diagnosis != group) | (spells.admission != "transfer")]
    patient = spells[spells.diagnosis == group].head(1).assign(admission="transfer", died=0)
    fits = [
        cp.ClinicalModel(FORMULA, pd.concat([data, rows]), fit_by="diagnosis").fit()
        for rows in (patient.assign(age=20), patient.assign(age=100))
    ]
    precisions = [np.linalg.inv(fit.get_group(group).cov_params()) for fit in fits]
    column = fits[0].params.columns.get_loc("admission[T.transfer]")
    assert "contributed only to the average group" in fits[0].history[0]
    risk = fits[1].predict(patient.assign(age=100)).item()
    contribution = 100 * risk * (1 - risk)  # of that patient to this element of X'WX
    difference = (precisions[1] - precisions[0])[column, fits[0].params.columns.get_loc("age")]
    assert abs(difference) < contribution / 4


def test_a_level_that_is_rare_over_all_groups_is_not_saved(spells, tmp_path):
    data = spells.assign(admission=spells.admission.mask(spells.index == 500, "other"))
    model = cp.ClinicalModel(FORMULA, data, fit_by="diagnosis").fit()
    for rejected in (model, model.get_group(1)):
        with pytest.raises(cp.ClinpredError, match="admission = 'other'"):
            rejected.save(tmp_path / "model.json")


def test_an_extreme_value_is_not_saved(spells, tmp_path):
    data = spells.assign(age=spells.age.mask(spells.index == 500, 99_999))
    with pytest.raises(cp.ClinpredError, match="extreme value of age"):
        cp.ClinicalModel(FORMULA, data, fit_by="diagnosis").fit().save(tmp_path / "model.json")


def test_counts_with_an_offset(spells):
    rng = np.random.default_rng(1)
    data = spells.assign(days=rng.uniform(1, 9, len(spells)))
    data["falls"] = rng.negative_binomial(1, 1 / (1 + data.risk * data.days))
    formula = "falls ~ age + sex + offset(log(days))"
    model = cp.ClinicalModel(formula, data, family="poisson", fit_by="diagnosis").fit()
    assert model.predict().sum() == pytest.approx(data.falls.sum(), rel=0.01)


def test_missing_and_unknown_groups(model, spells):
    rows = spells.head(3).assign(diagnosis=[1, None, 2])
    assert model.predict(rows).isna().tolist() == [False, True, False]
    assert model.predict_ci(rows).estimate.isna().tolist() == [False, True, False]
    with pytest.raises(cp.DataError, match="'diagnosis' holds 77"):
        model.predict(rows.assign(diagnosis=77))


@pytest.mark.parametrize(
    "call",
    [
        lambda model, data: model.bootstrap(20),
        lambda model, data: model.cross_validate(),
        lambda model, data: model.points(),
        lambda model, data: model.results,
        lambda model, data: model.recalibrate(data),
        lambda model, data: cp.ClinicalModel(FORMULA, data, fit_by="diagnosis").fit("lasso"),
        lambda model, data: cp.ClinicalModel(FORMULA, data, fit_by="sex"),
        lambda model, data: cp.ClinicalModel("Surv(age, died) ~ sex", data, fit_by="diagnosis"),
    ],
)
def test_what_needs_one_equation_is_rejected(model, spells, call):
    with pytest.raises(cp.ClinpredError, match="fit_by"):
        call(model, spells)
