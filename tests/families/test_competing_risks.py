"""Cause-specific and Fine-Gray models. R's values come from tests/reference/competing_risks.R."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import clinpred as cp
from clinpred import ClinicalModel, ClinpredError
from clinpred.numerics import incidence

FAMILIES = ["cause_specific", "fine_gray"]
NAMES, HORIZONS = ["age", "sex[T.M]", "mspike"], [12, 60, 240]
COHORT = cp.datasets.load("mgus2").assign(
    months=lambda data: data.ptime.where(data.pstat == 1, data.futime),
    cause=lambda data: np.where(data.pstat == 1, 1, 2 * data.death),
    three=lambda data: data.cause + ((data.cause == 2) & (data.id % 2 == 0)),
    untied=lambda data: data.months + data.id / 2000,
    centre=lambda data: data.id % 40,
)
DATA = COHORT.dropna(subset="mspike")
NEW_DATA = DATA[DATA.id % 5 < 3].reset_index(drop=True)
for_each_family = pytest.mark.parametrize("family", FAMILIES)


@cache
def fit_model(family=None, outcome="months, cause", event=1, terms="age + sex + mspike", **options):
    formula = f"Surv({outcome}) ~ {terms}"
    return ClinicalModel(formula, DATA, family=family, event=event, **options).fit()


@pytest.mark.parametrize(
    ("key", "outcome", "tolerance"),
    [
        ("cause_specific", "months, cause", 1e-9),
        ("three_causes", "months, three", 1e-9),
        ("untied", "untied, cause", 5e-6),
    ],
)
def test_cause_specific_matches_risk_regression(reference, key, outcome, tolerance):
    model, expected = fit_model(outcome=outcome), reference("competing_risks")[key]
    assert_allclose(model.params.unstack()[NAMES].to_numpy().ravel(), expected["coef"], atol=1e-8)
    assert_allclose(model.bse.unstack()[NAMES].to_numpy().ravel(), expected["se"], rtol=1e-8)
    assert model.llf == pytest.approx(expected["loglik"])
    statistics = model.proportional_hazards().to_frame().estimate
    assert_allclose(np.sort(statistics), np.sort(expected["zph"]), rtol=1e-5)
    for cause, risks in enumerate(expected["risk"], 1):
        actual = model.predict(DATA[:8], horizon=HORIZONS, cause=cause)
        assert_allclose(actual, risks, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("key", "time", "event"),
    [
        ("fine_gray", "months", 1),
        ("fine_gray_death", "months", 2),
        ("fine_gray_untied", "untied", 1),
    ],
)
def test_fine_gray_matches_cmprsk(reference, key, time, event):
    model = fit_model("fine_gray", f"{time}, cause", event)
    expected = reference("competing_risks")[key]
    assert_allclose(model.params[NAMES], expected["coef"], atol=1e-8)
    assert_allclose(model.bse[NAMES], expected["se"], rtol=1e-8)
    assert_allclose(model.predict(DATA[:8], horizon=HORIZONS), expected["risk"], atol=1e-8)


def test_clusters_correlate_the_causes_as_in_survival(reference):
    model = fit_model(cluster="centre", small_sample=False)
    index = [(cause, name) for cause in (1, 2) for name in NAMES]
    expected = np.array(reference("competing_risks")["cluster_covariance"]) * 40 / 39
    assert_allclose(model.cov_params().loc[index, index], expected, rtol=1e-5)


def test_six_patients_solved_on_paper():
    data = {"time": [1, 2, 3, 4, 5, 6], "cause": [1, 2, 0, 1, 2, 0]}
    cause_specific, fine_gray = (
        ClinicalModel("Surv(time, cause) ~ 1", data, family=family, event=1).fit()
        for family in FAMILIES
    )
    # Survival is 4/6 before time 4, when 3 are at risk, and 4/9 before time 5, when 2 are.
    assert_allclose(cause_specific.predict(horizon=6), 1 / 6 + 4 / 6 / 3)
    assert_allclose(cause_specific.predict(horizon=6, cause=2), 1 / 6 + 4 / 9 / 2)
    # At time 4, the patient with the competing event has the weight G(4) / G(2) = 3/4.
    assert_allclose(fine_gray.predict(horizon=6), -np.expm1(-1 / 6 - 1 / 3.75))


def test_twenty_year_risk_allows_for_death():
    for family in FAMILIES:
        assert fit_model(family).predict(horizon=240).mean() == pytest.approx(0.10, abs=0.006)
    with pytest.warns(cp.ClinpredWarning, match="overstated"):
        cox = ClinicalModel("Surv(months, cause == 1) ~ age + sex", DATA).fit()
    assert cox.equation.outcome.family.name == "cox"
    assert cox.predict(horizon=240).mean() == pytest.approx(0.22, abs=0.01)


def test_risks_of_all_causes_increase_and_sum_to_at_most_one():
    model = fit_model(outcome="months, three")
    risks = np.array([model.predict(NEW_DATA, horizon=[60, 424], cause=k) for k in (1, 2, 3)])
    assert (np.diff(risks) >= 0).all()
    assert risks.sum(0).max() <= 1 + 1e-12


def test_labels_and_the_choice_of_event_leave_risks_unchanged():
    data = DATA.assign(cause=DATA.cause.map({0: "censored", 1: "progression", 2: "death"}))
    model = ClinicalModel("Surv(months, cause) ~ age + sex + mspike", data, event="death").fit()
    actual = model.predict_ci(NEW_DATA, horizon=120, cause="progression").iloc[:, :3]
    assert_allclose(actual, fit_model().predict_ci(NEW_DATA, horizon=120).iloc[:, :3])


@pytest.mark.parametrize(("interval_count", "tolerance"), [(400, 1e-6), (40, 0.03)])
def test_incidence_derivatives_match_numerical_ones(interval_count, tolerance):
    steps, ratios = np.random.default_rng(0).exponential(0.002, (2, 400)), np.array([[0.5, 2.0]])
    starts = incidence.select_interval_starts(steps, interval_count)
    intervals = incidence.HazardIntervals.from_steps(steps, starts)
    risk, derivatives = incidence.differentiate_incidence(intervals, ratios, 0)
    survival = np.cumprod(np.r_[1, 1 - (ratios @ steps)[0, :-1]])
    assert risk == pytest.approx(survival @ steps[0] / 2, rel=1e-4)
    for cause, shift in enumerate(1e-7 * np.eye(2)):
        shifted = incidence.differentiate_incidence(intervals, ratios * np.exp(shift), 0)[0]
        expected = (shifted - risk) / 1e-7
        assert_allclose(derivatives[cause] @ intervals.hazard[cause], expected, rtol=tolerance)


@for_each_family
def test_standard_error_of_a_risk_matches_the_bootstrap(family):
    model, rng = fit_model(family), np.random.default_rng(0)
    weights = rng.poisson(1, (100, len(DATA))) * 1.0
    draws = model.development.refit_and_predict(weights, [rng] * 100, 120).score
    limits = np.log(-np.log1p(-model.predict_ci(horizon=120)[["lower", "upper"]]))
    assert np.median(draws.std(0) * 3.92 / (limits.upper - limits.lower)) == pytest.approx(1, 0.15)


def test_fine_gray_baseline_influence_is_the_derivative_by_a_weight():
    development = fit_model("fine_gray").development
    likelihood, coef = development.problem.likelihood, development.solver_coef
    groups, times = DATA.centre.to_numpy(), likelihood.risk_sets.times[::-1]
    influence = likelihood.sum_baseline_influence(coef, groups, 40, np.array([20, 70]))
    shifted = development.problem.build_likelihood(1 + 1e-6 * (groups == 3)[None])
    shifted.uncensored, shifted.inverse = likelihood.uncensored, likelihood.inverse
    for value, time in zip(influence[:, 3], times[[20, 70]], strict=True):
        before, after = (
            item.compute_log_hazard(coef[None], time) for item in (likelihood, shifted)
        )
        assert_allclose(value, (after - before) / 1e-6, rtol=1e-4)


def test_ridge_equals_a_separate_ridge_fit_of_each_cause():
    options = {"method": "ridge", "penalty": 0.05}
    model = ClinicalModel("Surv(months, cause) ~ age + sex", DATA, event=1).fit(**options)
    cox = ClinicalModel("Surv(months, pstat) ~ age + sex", DATA).fit(**options)
    assert_allclose(model.params[1], cox.params, rtol=1e-6)


def test_recalibration_equals_that_of_each_cause():
    updated = fit_model().recalibrate(NEW_DATA, method="slope")
    cox = fit_model(outcome="months, pstat").recalibrate(NEW_DATA, method="slope")
    assert_allclose(updated.params[1], cox.params, rtol=1e-6)
    assert_allclose(updated.bse[1], cox.bse, rtol=1e-6)
    assert_allclose(updated.equation.baseline.log_hazard, cox.equation.baseline.log_hazard)


@for_each_family
def test_selection_with_imputation_survives_recalibration_and_a_file(family, tmp_path):
    formula = "Surv(months, three) ~ age + mspike + centre"
    model = ClinicalModel(formula, COHORT, family=family, event=1).fit(select="backward", impute=2)
    assert "centre" in model.equation.design.dropped
    for item in (model, model.recalibrate(NEW_DATA, method="slope")):
        item.save(tmp_path / "model.json", allow_disclosure=True)
        expected = item.predict_ci(COHORT[:50], horizon=120)
        actual = ClinicalModel.load(tmp_path / "model.json").predict_ci(COHORT[:50], horizon=120)
        pd.testing.assert_frame_equal(actual, expected)
        assert expected.imputed.any() and (expected.lower < expected.upper).all()


def test_missing_predictor_gives_the_average_risk():
    model = ClinicalModel("Surv(months, cause) ~ age + mspike", COHORT, event=1).fit(impute=2)
    equation = model.equation
    actual = equation.predict(
        equation.read_inputs(pd.DataFrame({"age": [np.nan], "mspike": 1})), 120
    )
    ages = np.random.default_rng(0).normal(COHORT.age.mean(), COHORT.age.std(), 2000)
    patients = equation.read_inputs(pd.DataFrame({"age": ages, "mspike": 1}))
    assert actual == pytest.approx(equation.predict(patients, 120).mean(), rel=0.02)


def test_file_holds_no_single_step_of_any_baseline(tmp_path):
    model, path = fit_model(), tmp_path / "model.json"
    document = json.loads(model.save(path, horizons=[60, 240]).read_text())
    for cause, record in enumerate([document["baseline"], *document["other_baselines"]], 1):
        counts = np.sort(DATA.months[DATA.cause == cause]).searchsorted(record["times"], "right")
        assert np.diff(np.unique(counts), prepend=0).min() >= 10
    actual, expected = (
        m.predict(DATA, horizon=[60, 240]) for m in (ClinicalModel.load(path), model)
    )
    assert_allclose(actual, expected, rtol=0, atol=0.002)
    path.write_text(json.dumps(document | {"other_baselines": []}))
    with pytest.raises(cp.ModelFileError, match="baseline"):
        ClinicalModel.load(path)


@for_each_family
def test_validation_counts_only_the_cause_of_interest(family):
    model = fit_model(family, "months, three")
    data = DATA.assign(risk=model.predict(horizon=120))
    expected = cp.validate(data, outcome="Surv(months, cause)", event=1, risk="risk", horizon=120)
    assert_allclose(model.validate(horizon=120).to_frame().estimate, expected.to_frame().estimate)
    assert model.equation.population.events == 115
    assert model.oe_ratio(horizon=120).to_frame().estimate.iloc[0] == pytest.approx(1, abs=0.03)


def test_report_names_the_cause_of_each_coefficient(tmp_path):
    page = fit_model().report(tmp_path / "report.html", horizon=120, internal=False).read_text()
    assert "competing: 2" in page and "Cause 2: age" in page


@for_each_family
def test_comparison_and_simplification(family):
    model = fit_model(family)
    assert model.simplify(horizon=120).to_frame().parameters.iloc[-1] == 0
    comparison = cp.compare({"age": fit_model(family, terms="age"), "all": model}, horizon=120)
    assert ("Wald" if family == "fine_gray" else "ikelihood") in str(comparison)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_model().predict(horizon=60, cause=0), "cause=0 must be a cause"),
        (lambda: fit_model("fine_gray").predict(horizon=60, cause=2), "fit a model with that"),
        (lambda: fit_model(None, "months, pstat").predict(horizon=60, cause=1), "one event"),
        (lambda: fit_model("cause_specific", "months, pstat"), "needs 2 to 10 causes"),
        (lambda: fit_model("fine_gray", event=None), "name the cause"),
        (lambda: fit_model("cox"), "cause_specific"),
        (lambda: fit_model(outcome="months, I(cause + 1)", event=2), "censored rows as 0"),
        (lambda: fit_model().validate(DATA.assign(cause=DATA.three), horizon=60), "holds 3"),
        (lambda: fit_model().nomogram(horizon=60), "needs one linear predictor"),
        (lambda: fit_model().uncertainty(horizon=60, method="bayes"), "delta method"),
        (
            lambda: ClinicalModel.from_coefficients("Surv(t, s) ~ x", {}, family="cause_specific"),
            "every event time",
        ),
        (lambda: fit_model("fine_gray").aic, "pseudo-likelihood"),
        (lambda: fit_model("fine_gray").proportional_hazards(), "weighted risk sets"),
    ],
)
def test_rejections_give_the_reason(call, message):
    with pytest.raises(ClinpredError, match=message):
        call()
