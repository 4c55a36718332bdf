"""Intervals after selection or shrinkage, which come from the model of all candidate terms."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

from clinpred import ClinicalModel, ClinpredError, ClinpredWarning

LIMITS = ["lower", "upper"]
TERMS = "x0 + x1 + x2 + x3 + group"


@pytest.fixture(scope="module")
def cohort(simulate_cohort):
    data, rng = simulate_cohort(600, seed=3, columns=4), np.random.default_rng(0)
    return data.assign(
        x2=data.x2 + data.x0 + 3,
        value=0.5 * data.x0 + rng.normal(size=600),
        group=np.tile(["a", "b", "c"], 200),
    )


def select_terms(outcome, data, **options):
    model = ClinicalModel(f"{outcome} ~ {TERMS}", data, **options).fit(select="backward")
    assert {"x2", "group"} <= set(model.equation.design.dropped)
    return model


def test_a_linear_model_against_statsmodels(cohort):
    data = cohort[:60]
    model = ClinicalModel(f"value ~ {TERMS}", data, family="gaussian").fit("lasso", penalty=0.3)
    full = smf.ols(f"value ~ {TERMS}", data).fit()
    factor = 1 - full.df_model / (-60 * np.log(1 - full.rsquared)) / 2
    centre = data.value.mean() + factor * (full.fittedvalues - data.value.mean())
    half_width = stats.t.ppf(0.975, full.df_resid) * full.get_prediction().se_mean
    actual = model.predict_ci()
    assert_allclose(actual.estimate, model.predict())
    assert_allclose(actual.lower, np.minimum(centre - half_width, actual.estimate))
    assert_allclose(actual.upper, np.maximum(centre + half_width, actual.estimate))
    assert "all candidate terms, by maximum likelihood" in actual.attrs["method"]
    limits = full.conf_int().loc[model.params.index]
    expected = np.c_[np.minimum(limits[0], model.params), np.maximum(limits[1], model.params)]
    assert_allclose(model.conf_int(), expected)
    assert_allclose(model.uncertainty().to_frame()[LIMITS], actual[LIMITS])


@pytest.mark.parametrize(("outcome", "horizon"), [("y", None), ("Surv(time, status)", 1)])
def test_an_excessive_penalty_does_not_move_the_interval_off_the_truth(cohort, outcome, horizon):
    spec = ClinicalModel(f"{outcome} ~ {TERMS}", cohort)
    plain, actual = (
        model.predict_ci(horizon=horizon) for model in (spec.fit(), spec.fit("ridge", penalty=9))
    )
    for column in (plain.estimate, actual.estimate):
        assert column.between(actual.lower, actual.upper).all()


def test_a_dropped_interaction_does_not_change_the_meaning_of_a_coefficient(cohort):
    data = cohort.assign(x3=cohort.x3 + 50)
    model = ClinicalModel("value ~ x0 * x3", data, family="gaussian").fit(
        select="backward", force="x3"
    )
    assert model.equation.design.dropped == ("x0:x3",)
    assert_allclose(model.conf_int(), smf.ols("value ~ x0 + x3", data).fit().conf_int(), rtol=0.01)


def test_dropped_predictors_are_optional(cohort):
    model, data = select_terms("y", cohort), cohort[:50]
    complete = model.predict_ci(data)
    lacking = model.predict_ci(data.drop(columns=["x2", "group"]))
    assert_allclose(lacking.estimate, complete.estimate)
    assert not np.allclose(lacking[LIMITS], complete[LIMITS])
    assert_allclose(lacking[LIMITS], complete[LIMITS], atol=0.12)
    assert_allclose(model.predict_ci(data.assign(x2=np.nan, group=None))[LIMITS], lacking[LIMITS])
    invalid = data.assign(x2=data.x2 * 1000, group="unseen")
    assert_allclose(model.predict(invalid), complete.estimate)
    with pytest.warns(ClinpredWarning, match="treat the dropped predictor '(x2|group)' as unknown"):
        assert_allclose(model.predict_ci(invalid)[LIMITS], lacking[LIMITS])
    assert model.predict_ci(data.assign(x0=np.nan))[["estimate", *LIMITS]].isna().all(axis=None)


def test_an_absent_rare_predictor_is_covered_at_each_level(cohort):
    data = cohort.assign(marker=cohort.index % 20 == 1)
    model = ClinicalModel("y ~ x0 + marker", data).fit(select="backward")
    assert model.equation.design.dropped == ("marker",)
    by_level = model.predict_ci({"x0": [0, 0], "marker": [False, True]})
    assert_allclose(
        model.predict_ci({"x0": 0})[LIMITS], [[by_level.lower.min(), by_level.upper.max()]]
    )


def test_a_separated_full_model_gives_a_finite_interval(cohort):
    data = cohort.assign(marker=(cohort.y == 0) & (cohort.index < 12))
    table = ClinicalModel("y ~ x0 + marker", data).fit("lasso").predict_ci(data[data.marker])
    assert "Firth" in table.attrs["method"]
    assert (table.lower > 0).all() and table.upper.between(0.05, 0.9).all()


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("y", {}),
        ("y", {"weights": "weight", "weight_type": "sampling"}),
        ("y", {"cluster": "centre"}),
        ("y", {"family": "poisson"}),
        ("truth", {"family": "gaussian"}),
        ("Surv(time, status)", {}),
    ],
)
def test_more_columns_than_rows(simulate_cohort, outcome, options):
    data = simulate_cohort(260, columns=70).assign(
        weight=np.arange(260) % 2 + 1, centre=np.arange(260) % 12
    )
    formula = f"{outcome} ~ " + " + ".join(f"x{index}" for index in range(70))
    model = ClinicalModel(formula, data[:60], **options).fit("lasso", penalty=0.05)
    table = model.predict_ci(data[60:], horizon=1 if "Surv" in outcome else None)
    assert "normal prior" in table.attrs["method"]
    assert table.estimate.between(table.lower, table.upper).all()
    assert data.truth[60:].between(table.lower, table.upper).mean() > 0.85
    with pytest.raises(ClinpredError, match="cannot determine"):
        model.uncertainty(method="bootstrap", horizon=1 if "Surv" in outcome else None)


def test_collinear_columns_give_the_interval_of_their_sum(cohort):
    data = cohort.assign(copy=cohort.x0)
    actual = ClinicalModel("y ~ x0 + copy + x1", data).fit("ridge", penalty=1e-4).predict_ci()
    assert_allclose(
        actual[LIMITS], ClinicalModel("y ~ x0 + x1", data).fit().predict_ci()[LIMITS], atol=0.005
    )


@pytest.mark.parametrize("method", ["intercept", "slope"])
@pytest.mark.parametrize(("outcome", "horizon"), [("y", None), ("Surv(time, status)", 1)])
def test_recalibration_and_the_model_file(cohort, tmp_path, outcome, horizon, method):
    model = ClinicalModel(f"{outcome} ~ {TERMS}", cohort).fit(select="backward")
    options = {"horizons": horizon} if horizon else {}
    loaded = ClinicalModel.load(model.save(tmp_path / "model.json", **options))
    pd.testing.assert_frame_equal(
        loaded.predict_ci(cohort, horizon=horizon), model.predict_ci(cohort, horizon=horizon)
    )
    pd.testing.assert_frame_equal(loaded.conf_int(), model.conf_int())
    # New data without the dropped predictors give nearly the update of the full model.
    later = cohort.query("x3 < 0 or (y == 1 and status == 1)")
    updated = loaded.recalibrate(
        later.drop(columns=list(model.equation.design.dropped)), method=method
    )
    expected = ClinicalModel(f"{outcome} ~ {TERMS}", cohort).fit().recalibrate(later, method=method)
    actual, expected = (
        item.predict_ci(later, horizon=horizon)[LIMITS] for item in (updated, expected)
    )
    assert (actual - expected).abs().mean().max() < 0.015
    ClinicalModel.load(updated.save(tmp_path / "updated.json", **options))


def test_a_rare_level_of_a_dropped_term_is_not_disclosed(cohort, tmp_path):
    model = select_terms(
        "value",
        cohort.assign(group=cohort.group.mask(cohort.index == 7, "rare")),
        family="gaussian",
    )
    loaded = ClinicalModel.load(model.save(tmp_path / "model.json", allow_disclosure=True))
    for write in (model.save, model.calculator, loaded.save):
        with pytest.raises(ClinpredError, match="Only 1 of .* has group = 'rare'"):
            write(tmp_path / "output.html")


@pytest.mark.parametrize(
    "change", [{"coefficients": [0.0]}, {"imputer": None}, {"covariance_factor": [[1.0]]}]
)
def test_an_inconsistent_full_model_is_rejected(cohort, tmp_path, change):
    path = select_terms("y", cohort).save(tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["full_model"] |= change
    path.write_text(json.dumps(document))
    with pytest.raises(ClinpredError, match="not a valid clinpred model file"):
        ClinicalModel.load(path)


@pytest.mark.parametrize("method", ["bootstrap", "bayes"])
def test_other_distributions_are_those_of_the_full_model(cohort, method):
    spec = ClinicalModel(f"y ~ {TERMS}", cohort)
    actual = spec.fit("ridge", penalty=1, n_boot=300).uncertainty(cohort[:9], method=method)
    assert "all candidate terms and no shrinkage" in actual.notes[0]
    assert_allclose(actual.to_frame()[LIMITS], spec.fit().predict_ci(cohort[:9])[LIMITS], atol=0.04)
