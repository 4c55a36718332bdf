"""Imputation that is compatible with the formula, on simulated data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import clinpred as cp
from clinpred.numerics.resampling import create_generators


def simulate_predictors(row_count, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=row_count)
    return rng, pd.DataFrame({"x": 0.3 * z + rng.normal(size=row_count), "z": z})


def simulate_interaction(row_count, seed=0):
    rng, data = simulate_predictors(row_count, seed)
    return data.assign(y=1 * (rng.random(row_count) < expit(data.eval("-1 + x / 2 + 0.8 * x * z"))))


def mask_column(data, name="x"):
    return data.assign(**{name: data[name].mask(np.arange(len(data)) % 5 < 2)})


def test_an_interaction_is_preserved_whereas_mean_matching_shrinks_it():
    data = simulate_interaction(4000)
    expected = cp.ClinicalModel("y ~ x * z", data).fit().params["x:z"]
    model = cp.ClinicalModel("y ~ x * z", mask_column(data))
    compatible, matched = model.fit(impute=4), model.fit(impute=4, imputation_method="pmm")
    assert compatible.params["x:z"] == pytest.approx(expected, abs=0.08)
    assert matched.params["x:z"] < expected - 0.2
    assert "SMC-FCS" in compatible.history[0] and "mean matching" in matched.history[0]


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("cox", None),
        ("gaussian", None),
        ("poisson", None),
        ("negative_binomial", None),
        ("gamma", "log"),
        ("binomial", "probit"),
    ],
)
def test_a_curve_is_preserved_in_each_family(family, link):
    rng, data = simulate_predictors(2500)
    eta, n = data.eval("0.3 * z + 0.8 * abs(x) - 0.6").to_numpy(), len(data)
    outcomes = {
        "gaussian": eta + rng.normal(size=n),
        "poisson": rng.poisson(np.exp(eta)),
        "negative_binomial": rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, n)),
        "gamma": np.exp(eta) * rng.gamma(3, 1 / 3, n),
        "binomial": eta > rng.normal(size=n),
        "cox": rng.random(n) < 0.8,
    }
    data = data.assign(y=outcomes[family], time=rng.exponential(np.exp(-eta)))
    formula = f"{'Surv(time, y)' if family == 'cox' else 'y'} ~ abs(x) + z"
    expected = cp.ClinicalModel(formula, data, family=family, link=link).fit()
    actual = cp.ClinicalModel(formula, mask_column(data), family=family, link=link).fit(impute=3)
    assert_allclose(actual.params, expected.params, atol=0.07)


def test_a_category_follows_bayes_rule():
    """Of the observed events, 20%, 30% and 50% are at a, b and c; of the others, 60%, 30%, 10%."""
    counts = {(1, "a"): 2, (1, "b"): 3, (1, "c"): 5, (0, "a"): 6, (0, "b"): 3, (0, "c"): 1}
    counts |= {(1, None): 5, (0, None): 2}
    data = pd.DataFrame([key for key, n in counts.items() for _ in range(100 * n)])
    data.columns = ["y", "level"]
    datasets = cp.ClinicalModel("y ~ level", data).fit(impute=10).imputation.datasets
    imputed = pd.concat(dataset[data.level.isna()] for dataset in datasets)
    actual = pd.crosstab(imputed.y, imputed.level, normalize="index")
    assert_allclose(actual, [[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]], atol=0.035)


def test_a_curved_relation_between_predictors_is_preserved():
    rng, data = simulate_predictors(1500)
    data["x"] = data.z**2 + 0.3 * rng.normal(size=1500)
    data["y"] = rng.random(1500) < expit(data.x - 1)
    dataset = cp.ClinicalModel("y ~ x + z", mask_column(data)).fit(impute=2).imputation.datasets[0]
    assert (dataset.x - dataset.z**2).std() < 0.4


def test_an_extreme_outcome_gets_a_value_beyond_those_observed():
    rng, data = simulate_predictors(500)
    data["x"] = np.round(10 * np.exp(0.8 * data.x)) + 1
    data.loc[0, "x"] = extreme = np.round(1.5 * data.x.max())
    data["y"] = data.x / 10 + rng.normal(size=500)
    model = cp.ClinicalModel("y ~ x + z", mask_column(data), family="gaussian").fit(impute=5)
    values = model.imputation.datasets[-1].x
    assert values[0] == pytest.approx(extreme, rel=0.2)
    assert values.min() > 0 and (values == values.round()).all()


def test_imputed_values_are_in_the_domain_of_the_formula():
    data = simulate_interaction(300)
    data["x"] = data.z + np.exp(data.x)
    model = cp.ClinicalModel("y ~ log(x - z)", mask_column(data)).fit(impute=2)
    assert all((dataset.x > dataset.z).all() for dataset in model.imputation.datasets)
    data.loc[0, "z"] = 1000
    with pytest.raises(cp.DataError, match=r"'x' cannot be imputed.*finite log\(x - z\)"):
        cp.ClinicalModel("y ~ log(x - z)", mask_column(data)).fit(impute=2)


@pytest.mark.parametrize("term", ["scale(log(x - 5))", "C(floor(x / 4))"])
def test_an_extended_tail_stays_in_the_domain_of_the_formula(term):
    rng, data = simulate_predictors(300)
    data["x"] += 5.01 - data.x.min()
    data["y"] = data.x + rng.normal(size=300)
    data.loc[[0, 1], "y"] = [-10, 40]
    model = cp.ClinicalModel(f"y ~ x + {term}", mask_column(data), family="gaussian")
    assert all(dataset.x.min() > 5 for dataset in model.fit(impute=4).imputation.datasets)


def test_validation_neither_penalises_a_correct_model_nor_flatters_a_wrong_one():
    data = simulate_interaction(5000)
    for factor in (1, 2):
        coef = {"Intercept": -1, "x": 0.5 * factor, "z": 0, "x:z": 0.8 * factor}
        model = cp.ClinicalModel.from_coefficients("y ~ x * z", coef)
        expected, actual = (
            model.validate(table, impute=4).to_frame().estimate["calibration_slope"]
            for table in (data, mask_column(data))
        )
        assert expected == pytest.approx(1 / factor, rel=0.1)
        assert actual == pytest.approx(expected, rel=0.07)


def test_an_auxiliary_column_recovers_information():
    data = simulate_interaction(600)
    data["proxy"] = (data.x + 0.2 * np.random.default_rng(1).normal(size=600)).mask(data.index < 9)
    model = cp.ClinicalModel("y ~ x + z", mask_column(data))
    plain, informed = model.fit(impute=8), model.fit(impute=8, auxiliary=["proxy"])
    fractions = [fit.imputation.fraction_missing_information["x"] for fit in (plain, informed)]
    assert fractions[1] < 0.1 < fractions[0]
    assert "auxiliary columns proxy" in informed.history[0]
    assert informed.predict({"x": 0, "z": 0}).size == 1
    assert informed.cross_validate(folds=2).n == 600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"auxiliary": ["z"]}, "auxiliary.* does not apply without impute"),
        ({"imputation_method": "pmm"}, "imputation_method.* does not apply without impute"),
        ({"impute": 2, "imputation_method": "norm"}, "smcfcs"),
        ({"impute": 2, "auxiliary": ["y"]}, "'y' is already in the imputation"),
        ({"impute": 2, "auxiliary": ["absent"]}, "absent"),
        ({"impute": 2, "auxiliary": "name"}, "'name' has 150 levels"),
        ({"impute": 2, "auxiliary": "empty"}, "'empty' has 0 values"),
        ({"impute": 2, "auxiliary": 3}, "list of column names"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    data = mask_column(simulate_interaction(150))
    data = data.assign(name=[f"patient {index}" for index in data.index], empty=np.nan)
    with pytest.raises(cp.ClinpredError, match=message):
        cp.ClinicalModel("y ~ x", data).fit(**options)


def test_a_value_that_is_constant_within_clusters_stays_so():
    data = simulate_interaction(400).assign(patient=np.arange(400) // 4)
    data["x"] = data.groupby("patient").x.transform("first")
    incomplete = mask_column(data).assign(x=lambda table: table.x.mask(table.patient < 20))
    model = cp.ClinicalModel("y ~ x + z", incomplete, cluster="patient").fit(impute=2)
    dataset = model.imputation.datasets[0]
    assert_array_equal(dataset.x[80:], data.x[80:])
    assert (dataset.groupby("patient").x.nunique() == 1).all()


def simulate_survival(x, seed=0):
    rng = np.random.default_rng(seed)
    event_time, censoring_time = rng.exponential(np.exp(-0.8 * x)), rng.exponential(2, len(x))
    time, status = np.minimum(event_time, censoring_time), event_time < censoring_time
    return pd.DataFrame({"x": x, "z": rng.normal(size=len(x)), "time": time, "status": status})


@pytest.mark.parametrize(
    "design",
    [{"cluster": "centre"}, {"weights": "weight", "weight_type": "sampling"}],
    ids=["clusters", "sampling weights"],
)
def test_a_design_does_not_attenuate_an_imputed_hazard_ratio(design):
    rng = np.random.default_rng(1)
    data = simulate_survival(rng.normal(size=1200)).assign(centre=np.arange(1200) // 4)
    data["time"] *= rng.lognormal(0, 0.7, 300)[data.centre]
    data["weight"] = rng.choice([1, 4], 1200, p=[0.8, 0.2])
    formula = "Surv(time, status) ~ x + z"
    expected = cp.ClinicalModel(formula, data, **design).fit()
    actual = cp.ClinicalModel(formula, mask_column(data), **design).fit(impute=10)
    assert actual.params.x == pytest.approx(expected.params.x, abs=0.1)
    assert 1 < actual.cov_params().x.x / expected.cov_params().x.x < 3


def test_copies_of_a_patient_in_a_cluster_add_no_information():
    data = mask_column(simulate_survival(np.random.default_rng(1).normal(size=300)))
    data, formula = data.assign(patient=data.index), "Surv(time, status) ~ x + z"
    expected, actual = (
        cp.ClinicalModel(formula, pd.concat([data] * count), cluster="patient").fit(impute=20)
        for count in (1, 4)
    )
    assert actual.params.x == pytest.approx(expected.params.x, abs=0.06)
    assert actual.cov_params().x.x ** 0.5 == pytest.approx(
        expected.cov_params().x.x ** 0.5, rel=0.25
    )


def test_imputed_values_follow_their_cluster():
    data = simulate_interaction(600).assign(centre=np.arange(600) // 50)
    data["x"] += data.centre
    model = cp.ClinicalModel("y ~ x", mask_column(data), cluster="centre").fit(impute=2)
    dataset = model.imputation.datasets[0]
    assert (dataset.x - dataset.centre).std() < 1.3


def test_a_held_out_outcome_does_not_affect_a_refit():
    data = mask_column(simulate_interaction(200))
    model = cp.ClinicalModel("y ~ x * z", data).fit(impute=2)._fitted
    is_held_out = np.arange(200) < 50
    outcomes = np.where(is_held_out, 1 - model.model_frame.y, model.model_frame.y)
    changed = replace(model, model_frame=replace(model.model_frame, y=outcomes))
    actual, expected = (
        item.refit_and_predict(1.0 * ~is_held_out[None], create_generators(1, [0]), None).score
        for item in (changed, model)
    )
    assert_allclose(actual, expected, atol=1e-6)


def test_imputations_do_not_depend_on_the_unit():
    data = mask_column(simulate_interaction(200))
    actual, expected = (
        cp.ClinicalModel("y ~ x * z", data.assign(x=data.x * unit)).fit(impute=2).imputation
        for unit in (1e20, 1)
    )
    assert_allclose(actual.datasets[1].x / 1e20, expected.datasets[1].x)


def test_the_completed_data_keep_their_labels_types_and_observed_values():
    data = simulate_interaction(120).set_axis(range(500, 620))
    data = data.assign(
        grade=pd.cut(data.x, 3, labels=["low", "mid", "high"]),
        nodes=(3 * data.z.abs()).round().astype("Int64").mask(data.index % 7 == 0),
        smoker=(data.z > 0).astype("boolean").mask(data.index % 9 == 0),
    )
    data = mask_column(data, "grade")
    imputation = (
        cp.ClinicalModel("y ~ grade + nodes + smoker", data).fit("ridge", impute=2).imputation
    )
    for dataset in imputation.datasets:
        assert dataset.notna().all(axis=None)
        pd.testing.assert_frame_equal(dataset.mask(data.isna()), data)
    assert imputation.summarise_columns().missing.to_dict() == {
        "grade": 48,
        "nodes": 17,
        "smoker": 13,
    }
    assert imputation.fraction_missing_information.between(0, 1).all()
    assert "SMC-FCS" in repr(imputation)
    legend = imputation.plot_convergence().get_legend()
    assert [text.get_text() for text in legend.texts] == ["grade", "nodes", "smoker", "Burn-in"]
    assert imputation.plot().get_yticklabels()[0].get_text() == "low"
    assert len(imputation.plot_distribution("nodes").lines) == 3


def test_a_model_of_complete_data_has_no_imputation():
    with pytest.raises(cp.ClinpredError, match="No value was imputed"):
        cp.ClinicalModel("y ~ x", simulate_interaction(100)).fit(impute=True).imputation  # noqa: B018
