"""Families and links against R (tests/reference/families.R), and their edge cases."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.genmod import families

import clinpred as cp
from clinpred import ClinicalModel
from clinpred.errors import DataError, FitError
from clinpred.validation.comparison.nested_test import run_nested_test
from tests.cases import fit_model, simulate_patients

STAY = "los ~ type + hmo + age80"


@pytest.fixture(scope="module")
def cohorts():
    return {
        "nwtco": cp.datasets.load("nwtco").astype({"stage": "category"}),
        "medpar": cp.datasets.load("medpar").astype({"type": "category"}),
    }


def get_standard_errors(model):
    return np.sqrt(np.diag(model.cov_params()))


def assert_matches_r(model, data, case):
    assert_allclose(model.params, case["coef"], rtol=1e-6)
    assert_allclose(get_standard_errors(model), case["se"], rtol=1e-6)
    assert_allclose(model.predict(data[::150]), case["prediction"], rtol=1e-6)


@pytest.mark.parametrize("index", range(16))
def test_fit_matches_r(reference, cohorts, index):
    case = reference("families")["cases"][index]
    data = cohorts[case["cohort"]]
    model = fit_model(case["formula"], data, family=case["family"], link=case["link"])
    assert_matches_r(model, data, case)
    if model.equation.outcome.family.has_scale:
        assert model.equation.scale == pytest.approx(case["scale"], rel=1e-6)


def test_alpha_is_estimated_by_name_and_fixed_by_an_object(reference, cohorts):
    expected, data = reference("families"), cohorts["medpar"]
    family = fit_model(STAY, data, family="negative_binomial").equation.outcome.family
    assert family.to_statsmodels().alpha == pytest.approx(1 / expected["theta"], rel=1e-6)
    fixed = fit_model(STAY, data, family=families.NegativeBinomial(alpha=0.5))
    assert_matches_r(fixed, data, expected["fixed_alpha"])


def test_underdispersed_counts_give_the_poisson_fit():
    data = pd.DataFrame({"x": [0, 1] * 30, "y": [2, 4, 3, 5, 4, 6] * 10})
    model = fit_model("y ~ x", data, family="negative_binomial")
    assert_allclose(model.params, np.log([3, 5 / 3]), rtol=1e-7)
    assert model.equation.outcome.family.alpha == pytest.approx(1e-6)


def test_gamma_fit_solved_on_paper():
    # The means are 2 and 4; the Pearson residuals are -1/2, 1/2, -1/2, 1/2 on 2 degrees of freedom.
    model = fit_model("y ~ x", pd.DataFrame({"x": [0, 0, 1, 1], "y": [1, 3, 2, 6]}), family="gamma")
    assert_allclose(model.params, [1 / 2, -1 / 4])
    assert model.equation.scale == pytest.approx(0.5)
    assert_allclose(get_standard_errors(model) ** 2, [0.5 / 8, 0.5 / 8 + 0.5 / 32])


@pytest.mark.parametrize("link", ["inverse", "identity", "log", "inverse_squared"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_predictions_do_not_depend_on_the_unit_of_the_outcome(cohorts, link, unit):
    data = cohorts["medpar"]
    models = [
        fit_model(STAY, data.assign(los=data.los * factor), family="gamma", link=link)
        for factor in (1, unit)
    ]
    assert_allclose(models[1].predict(data) / unit, models[0].predict(data), rtol=1e-7)
    estimates = [model.bootstrap(4).to_frame().loc["r2", "estimate"] for model in models]
    assert estimates[1] == pytest.approx(estimates[0], rel=1e-4)


def test_sampling_weights_and_nested_tests_match_r(reference, cohorts):
    expected, data = reference("families"), cohorts["medpar"]
    options = {"family": "gamma", "link": "log"}
    weighted = fit_model(
        STAY, data.assign(w=1 + data.white), weights="w", weight_type="sampling", **options
    )
    assert_allclose(get_standard_errors(weighted), expected["gamma_sandwich"], rtol=1e-6)

    def run_test(**options):
        equations = [fit_model(text, data, **options) for text in ("los ~ type", STAY)]
        predictions = equations[0].validate(data).predictions
        return run_nested_test(*(model.equation for model in equations), data, predictions)

    assert run_test(**options).p_value == pytest.approx(expected["gamma_f_test"], rel=1e-6)
    statistic = run_test(family="negative_binomial").statistic
    assert statistic == pytest.approx(expected["nb_likelihood_ratio"], rel=1e-6)


def test_recalibration_is_maximum_likelihood_on_the_models_link(reference, cohorts):
    expected, data = reference("families"), cohorts["nwtco"]
    model = fit_model("rel ~ stage + histol + age", data[data.study == 3], link="probit")
    new = data[data.study == 4]
    details = model.recalibrate(new).equation.history[-1].details
    assert details["intercept"] == pytest.approx(expected["probit_intercept"], rel=1e-6)
    details = model.recalibrate(new, method="slope").equation.history[-1].details
    assert_allclose([details["intercept"], details["slope"]], expected["probit_slope"], rtol=1e-6)


@pytest.mark.parametrize("link", ["probit", "log", "logc", "identity"])
def test_recalibration_reaches_a_prevalence(cohorts, link):
    data = cohorts["medpar"]
    model = fit_model("died ~ type + age80", data, link=link).recalibrate(data, prevalence=0.25)
    assert model.predict(data).mean() == pytest.approx(0.25)


def test_log_binomial_on_the_boundary_is_rejected():
    with pytest.raises(FitError, match="boundary of the log link"):
        fit_model("y ~ x + g", simulate_patients(), link="log")


@pytest.mark.parametrize(
    ("outcome", "family", "link", "expected"),
    [("died", "binomial", "log", 1), ("los", "gamma", "inverse", np.nan)],
)
def test_predictions_outside_the_domain_warn(cohorts, outcome, family, link, expected):
    data = cp.datasets.load("medpar")
    model = fit_model(f"{outcome} ~ type", data, family=family, link=link)
    new = pd.DataFrame({"type": [1, 9]})
    for method in (model.predict, lambda *a, **k: model.predict_ci(*a, **k).estimate):
        with pytest.warns(UserWarning, match="1 row.*outside the domain"):
            values = method(new, allow_extrapolation=True)
        assert_allclose(values[1], expected)


@pytest.mark.parametrize(
    ("family", "link"),
    [("binomial", "log"), ("binomial", "cloglog"), ("negative_binomial", None), ("tweedie", None)],
)
def test_a_level_without_events_is_rejected(family, link):
    data = simulate_patients().assign(y=lambda data: data.y * (data.g != "c"))
    with pytest.raises(FitError, match=r"separated|no finite maximum"):
        fit_model("y ~ g", data, family=family, link=link)


def test_separation_is_reported_and_firth_is_finite_for_a_probit_model():
    data = pd.DataFrame({"x": np.arange(20), "y": np.arange(20) > 9})
    with pytest.raises(FitError, match="separated"):
        fit_model("y ~ x", data, link="probit")
    coef = ClinicalModel("y ~ x", data, link="probit").fit("firth").params.to_numpy()

    def compute_objective(coef):
        x = np.c_[np.ones(20), data.x]
        eta = x @ coef
        weights = np.exp(-(eta**2)) / special.ndtr(eta) / special.ndtr(-eta)
        penalty = np.linalg.slogdet(x.T * weights @ x)[1] / 2
        return special.log_ndtr(np.where(data.y, eta, -eta)).sum() + penalty

    # The intercept is refitted afterwards; by symmetry it stays at -9.5 times the slope.
    assert coef[0] == pytest.approx(-9.5 * coef[1])
    assert compute_objective(coef) > max(compute_objective(coef * k) for k in (0.999, 1.001))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("value ~ x", {"family": "gamma"}, "above 0"),
        ("value ~ x", {"family": "tweedie"}, "0 or more"),
        ("count ~ x", {"family": "poisson", "link": "probit"}, "does not apply"),
        ("count ~ x", {"family": "poisson", "link": "power(0)"}, "non-zero"),
        ("y ~ x", {"family": families.Binomial(), "link": "probit"}, "its own link"),
        ("y ~ x", {"family": families.Binomial}, "is a class"),
        ("y ~ x", {"link": families.links.CDFLink()}, "not supported"),
        ("Surv(time, status) ~ x", {"link": "logit"}, "does not apply"),
        ("cbind(count, days) ~ x", {"family": "poisson"}, "does not apply"),
        ("cbind(count, days) ~ x", {"weights": "k", "weight_type": "sampling"}, "groups"),
    ],
)
def test_invalid_arguments_are_rejected(formula, options, message):
    with pytest.raises(cp.ClinpredError, match=message):
        fit_model(formula, simulate_patients(), **options)


@pytest.fixture(scope="module")
def grouped(cohorts):
    data = cohorts["nwtco"]
    groups = data.groupby(["stage", "histol"]).rel.agg(events="sum", n="size").reset_index()
    return groups, fit_model("cbind(events, n - events) ~ stage + histol", groups)


def test_cbind_matches_r_and_one_row_per_patient(reference, cohorts, grouped):
    (groups, model), data = grouped, cohorts["nwtco"]
    expected, individual = reference("families")["grouped"], fit_model("rel ~ stage + histol", data)
    assert_allclose(model.params, expected["coef"], rtol=1e-6)
    assert_allclose(get_standard_errors(model), expected["se"], rtol=1e-6)
    assert_allclose(model.predict(groups), individual.predict(groups))
    assert_allclose(
        model.validate().to_frame().loc["auc"], individual.validate().to_frame().loc["auc"]
    )
    assert_allclose(
        model.oe_ratio(by="stage").to_frame().estimate,
        individual.oe_ratio(by="stage").to_frame().estimate,
    )
    updated = model.recalibrate(groups[2:], method="slope")
    assert_allclose(
        updated.params, individual.recalibrate(data[data.stage != 1], method="slope").params
    )
    for result in (model.bootstrap(10), model.cross_validate(3), updated.bootstrap(4)):
        assert 0.6 < result.to_frame().loc["auc", "estimate"] < 0.75


def test_cbind_checks_counts_and_excludes_missing_rows(grouped):
    groups, model = grouped
    formula = "cbind(events, n - events) ~ stage + histol"
    with pytest.raises(DataError, match="count of 0 or more"):
        fit_model(formula, groups.assign(n=10))
    extra = pd.concat([groups, groups[:2].assign(events=[0, 3], n=[0, np.nan])], ignore_index=True)
    with pytest.warns(UserWarning, match="1 was excluded"):
        assert_allclose(fit_model(formula, extra).params, model.params)


def test_summary_states_alpha(reference, cohorts, tmp_path):
    theta, data = reference("families")["theta"], cohorts["medpar"]
    model = fit_model(STAY, data, family="negative_binomial")
    expected = f"alpha is estimated at {1 / theta:.4g} (theta = 1/alpha = {theta:.4g})"
    for source in (model, ClinicalModel.load(model.save(tmp_path / "model.json"))):
        assert expected in " ".join(source.summary().notes)
    fixed_model = fit_model(STAY, data, family=families.NegativeBinomial(alpha=0.5))
    assert "alpha is fixed at 0.5 " in " ".join(fixed_model.summary().notes)


@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian", "tweedie", "gaussian"])
def test_summary_states_the_scale(cohorts, family):
    model = fit_model(STAY, cohorts["medpar"], family=family, link="log")
    assert f"(scale) is {model.results.scale:.4g}," in " ".join(model.summary().notes)


@pytest.mark.parametrize("options", [{}, {"link": "sqrt"}, {"family": "gaussian"}], ids=str)
def test_linear_and_poisson_summaries_have_no_scale_note(cohorts, options):
    model = fit_model(STAY, cohorts["medpar"], **{"family": "poisson"} | options)
    assert "(scale)" not in " ".join(model.summary().notes)


def test_negative_binomial_accepts_new_data_with_counts_of_at_most_1():
    data = simulate_patients()
    model = fit_model("count ~ x", data, family="negative_binomial")
    recalibrated = model.recalibrate(data.assign(count=data.y))
    assert recalibrated.predict(data).mean() == pytest.approx(data.y.mean(), rel=1e-4)
