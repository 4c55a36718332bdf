"""The page is driven in Chromium, through its form, and compared with Python."""

import json
import re
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special

from clinpred import ClinicalModel, ClinpredError, ClinpredWarning
from clinpred.api.calculator import calculator
from clinpred.formula.expression import OPERATIONS

ENTER_PATIENTS_SCRIPT = """(patients) => patients.map((patient) => {
  DATA.fields.forEach((field, index) => {
    const value = patient[field.name], input = getElement(`field-${index}`);
    const box = getElement(`unknown-${index}`);
    if (box) box.checked = value === null;
    if (!field.choices.length) input.value = value ?? "";
    else input.value = value === null ? "unknown" : field.choices.findIndex(([v]) => v == value);
  });
  const sentences = ["clinician", "patient"].map((view) => {
    document.querySelector(`[value=${view}]`).click();
    getElement("form").dispatchEvent(new Event("input", { bubbles: true }));
    return [...document.querySelectorAll(".card")].map((card) =>
      [...card.querySelectorAll(".sentences p")].map((p) => p.textContent).join(" "));
  });
  const values = new Map(
    DATA.fields.map((field, index) => [field.name, readField(field, index).value]));
  return DATA.models.map((model, index) => (
    { ...predictRow(model, values, DATA.levels),
      clinician: sentences[0][index], patient: sentences[1][index] }));
})"""


@cache
def simulate_cohort():
    rng, row_count = np.random.default_rng(3), 600
    data = pd.DataFrame(
        {
            "age": rng.uniform(30, 90, row_count),
            "lab": rng.lognormal(0, 0.5, row_count),
            "share": rng.uniform(0.05, 0.95, row_count),
            "cost": rng.normal(240_000, 9_000, row_count),
            "stage": rng.choice(["I", "II", "III"], row_count),
            "grade": rng.integers(1, 5, row_count),
            "smoker": rng.random(row_count) < 0.4,
            "treated": rng.integers(0, 2, row_count),
            "years": rng.uniform(0.5, 4, row_count),
        }
    )
    linear_predictor = (
        (data.age - 60) / 20 + np.log(data.lab) + (data.stage == "III") - data.treated / 2 - 1
    )
    event_time, censoring_time = (
        rng.exponential(5 * np.exp(-linear_predictor)),
        rng.uniform(1, 12, row_count),
    )
    return data.assign(
        y=(rng.random(row_count) < 1 / (1 + np.exp(-linear_predictor))).astype(int),
        visits=rng.poisson(data.years * np.exp(linear_predictor / 2)),
        pressure=140 + 8 * linear_predictor + rng.normal(0, 10, row_count),
        time=np.minimum(event_time, censoring_time),
        status=(event_time <= censoring_time).astype(int),
    )


def add_missing_values(data):
    rng = np.random.default_rng(5)
    return data.assign(
        **{column: data[column].mask(rng.random(len(data)) < 0.25) for column in ("lab", "stage")}
    )


def fit_model(formula, family=None, data=None, **options):
    return ClinicalModel(formula, simulate_cohort() if data is None else data, family=family).fit(
        **options
    )


def select_patients():
    """Return 12 patients, two of them outside the development range."""
    data = simulate_cohort().head(12).copy()
    data.loc[:1, ["age", "lab"]] = [[12.0, 0.05], [104.0, 7.0]]
    return data


@pytest.fixture(scope="module")
def browser_page():
    api = pytest.importorskip("playwright.sync_api", reason="the browser tests need playwright")
    executables = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if (executable := next(executables, None)) is None:
        pytest.skip("the browser tests need chromium on PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        yield browser.new_page()
        browser.close()


@pytest.fixture
def open_calculator(browser_page, tmp_path):
    """Return a function that opens a calculator. Any error or network request fails the test."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(str(error)),
        "console": lambda message: problems.append(message.text),
        "request": lambda request: request.is_navigation_request() or problems.append(request.url),
    }
    for event, listener in listeners.items():
        browser_page.on(event, listener)

    def open_page(models, **options):
        path = tmp_path / "page.html"
        if isinstance(models, dict):
            calculator(models, path, **options)
        else:
            models.calculator(path, **options)
        browser_page.goto(path.as_uri())
        return browser_page

    yield open_page
    for event, listener in listeners.items():
        browser_page.remove_listener(event, listener)
    assert not problems


def enter_patients(page, data):
    """Return a table of the page's values and sentences for each card."""
    rows = data.astype(object).where(data.notna(), None).to_dict("records")
    return [
        pd.DataFrame(actual)
        for actual in zip(*page.evaluate(ENTER_PATIENTS_SCRIPT, rows), strict=True)
    ]


def assert_matches_python(
    actual, model, data, *, threshold, horizon=None, level=0.95, cutoffs=None
):
    # The form does not ask for the predictors that selection dropped.
    data = data[[variable.name for variable in model.equation.design.variables]]
    expected = model.predict_ci(data, horizon=horizon, level=level)
    for column in ("estimate", "lower", "upper"):
        np.testing.assert_allclose(actual[column], expected[column], rtol=1e-9, atol=0)
    probability = model.uncertainty(data, horizon=horizon).probability_above(threshold)
    np.testing.assert_allclose(actual["probabilityAbove"], probability, rtol=0, atol=1e-9)
    assert list(actual["extrapolated"].map(bool)) == list(expected["extrapolated"])
    explanation = model.explain(
        data, horizon=horizon, level=level, threshold=threshold, cutoffs=cutoffs
    )
    for view in explanation:
        assert list(actual[view]) == [text.split(". ", 1)[1] for text in explanation[view]]


EVERY_OPERATION = (
    "y ~ I(log(lab) + log(age, 3) - log2(lab) * log10(age) + log1p(lab) / exp(share))"
    " + I(sqrt(age) + abs(lab - 1) + floor(age / 10) - ceiling(lab) + qlogis(share))"
    " + I(pmin(age, 70, 50 * lab) + pmax(lab, 1) ** -share + as.numeric(smoker))"
    " + I((age < 50) + (lab <= 1) + (share > 0.5) + (grade >= 3)) + I(grade in [1, 4])"
    " + I((stage == 'II' and not smoker) or (stage != 'I' and 40 < age < 60))"
    " + ifelse(stage in ['I', 'III'], lab, share) + ifelse(age > 65, 'old', 'young')"
    " + I(expm1(share) + tan(share) + atan(lab) + pnorm(lab) + qnorm(share) + plogis(lab))"
    " + center(age) + standardize(lab) + scale(log(share))"
)
FORMULAS = {
    "restricted and natural splines": "y ~ rcs(age, 5) + ns(lab, df=3)",
    "B-splines": "y ~ bs(age, df=5) + bs(share, df=3, degree=1) + bs(years, df=3, degree=2)",
    "cr and polynomials": "y ~ cr(age, df=4) + poly(lab, 2) + poly(cost, 3)",
    "raw powers": "y ~ poly(age, 3, raw=True) + rcs(log(lab), 3)",
    "interactions": "y ~ rcs(age, 3) * stage + lab:smoker + treated * share * years",
    "spline by spline": "y ~ rcs(age, 3) * poly(share, 2) + stage:factor(grade)",
    "contrasts": "y ~ C(stage, Sum) + C(grade, Poly) + C(treated, Helmert) + C(smoker)",
    "references": "y ~ relevel(stage, ref='II') * C(grade, Diff)",
    "no intercept": "y ~ 0 + stage + age + offset(log(lab))",
    "no predictors": "y ~ 1",
    "every operation": EVERY_OPERATION,
}
COX = "Surv(time, status) ~ rcs(age, 4) + log(lab) + stage * treated"
LOGISTIC = "y ~ rcs(age, 3) + log(lab) + stage + smoker"
MODELS = {
    **{name: lambda formula=formula: fit_model(formula) for name, formula in FORMULAS.items()},
    "Firth": lambda: fit_model(LOGISTIC, method="firth"),
    "Cox": lambda: fit_model(COX),
    "penalised Cox": lambda: fit_model(COX, method="ridge", penalty=0.02, n_boot=20),
    "recalibrated": lambda: fit_model(LOGISTIC).recalibrate(
        simulate_cohort().tail(300), method="slope"
    ),
    "recalibrated Cox": lambda: fit_model(COX).recalibrate(simulate_cohort().tail(300)),
    "new prevalence": lambda: fit_model(LOGISTIC).recalibrate(prevalence=0.002),
    "lasso": lambda: fit_model(LOGISTIC, method="lasso", penalty=0.01, n_boot=50),
    "selected": lambda: fit_model(LOGISTIC + " + share + cost", select="backward", n_boot=50),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_page_gives_the_risks_and_sentences_of_python(open_calculator, name):
    model, data = MODELS[name](), select_patients()
    options = {"threshold": 0.25, "cutoffs": [0.1, 0.4], "horizon": 5 if "Cox" in name else None}
    assert_matches_python(
        *enter_patients(open_calculator(model, **options), data), model, data, **options
    )


@pytest.mark.parametrize(
    ("family", "cluster", "options"),
    [
        ("cause_specific", "grade", {}),
        ("cause_specific", None, {"impute": 2, "select": "backward"}),
        ("fine_gray", None, {}),
    ],
)
def test_competing_risks_match_python(open_calculator, tmp_path, family, cluster, options):
    cohort, data = simulate_cohort(), select_patients()
    cohort = cohort.assign(cause=cohort.status * (1 + cohort.smoker))
    if options:
        cohort, data = add_missing_values(cohort), add_missing_values(data)
    formula = "Surv(time, cause) ~ age + log(lab) + stage + share"
    model = ClinicalModel(formula, cohort, family=family, event=1, cluster=cluster).fit(**options)
    actual = enter_patients(open_calculator(model, horizon=5, threshold=0.25), data)
    saved = ClinicalModel.load(model.save(tmp_path / "model.json", horizons=5))
    expected = saved if family == "cause_specific" else model
    assert_matches_python(*actual, expected, data, horizon=5, threshold=0.25)


@pytest.mark.parametrize(
    ("formula", "family", "threshold"),
    [
        ("visits ~ age + stage + offset(log(years))", "poisson", 1.5),
        ("pressure ~ ns(age, df=3) + smoker", "gaussian", 135),
    ],
)
def test_counts_and_means_at_another_level(open_calculator, formula, family, threshold):
    model, data, options = (
        fit_model(formula, family),
        select_patients(),
        {"threshold": threshold, "level": 0.8},
    )
    assert_matches_python(
        *enter_patients(open_calculator(model, **options), data), model, data, **options
    )


FAMILIES = {
    "probit": ("y", {"link": "probit"}, 0.25),
    "cloglog": ("y", {"link": "cloglog"}, 0.25),
    "cauchy": ("y", {"link": "cauchy"}, 0.25),
    "log-binomial": ("I(y == 1 and grade == 1)", {"link": "log"}, 0.1),
    "logc": ("I(y == 0 or grade > 1)", {"link": "logc"}, 0.9),
    "grouped": ("cbind(visits, grade)", {}, 0.4),
    "gamma": ("pressure", {"family": "gamma"}, 133),
    "gamma with a threshold below 0": ("pressure", {"family": "gamma", "link": "log"}, -1),
    "inverse Gaussian": ("pressure", {"family": "inverse_gaussian"}, 133),
    "negative binomial": ("visits", {"family": "negative_binomial"}, 1.5),
    "Tweedie": ("visits", {"family": sm.families.Tweedie(var_power=1.5)}, 1.5),
    "square root": ("visits", {"family": "poisson", "link": "sqrt"}, 1.5),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_and_link_reaches_the_page(open_calculator, tmp_path, name):
    outcome, options, threshold = FAMILIES[name]
    model = ClinicalModel(
        f"{outcome} ~ log(lab) + stage + smoker", simulate_cohort(), **options
    ).fit()
    loaded, data = (
        ClinicalModel.load(model.save(tmp_path / "model.json")),
        simulate_cohort().head(12),
    )
    assert_matches_python(
        *enter_patients(open_calculator(loaded, threshold=threshold), data),
        model,
        data,
        threshold=threshold,
    )


@pytest.mark.parametrize(
    "options", [{"impute": 2}, {"method": "ridge", "penalty": 0.02, "n_boot": 20}]
)
def test_a_decreasing_link_with_imputation_or_a_penalty(open_calculator, options):
    data = add_missing_values(simulate_cohort()) if "impute" in options else simulate_cohort()
    model, data = fit_model("pressure ~ age + lab + stage", "gamma", data, **options), data.head(12)
    assert_matches_python(
        *enter_patients(open_calculator(model, threshold=133), data), model, data, threshold=133
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ rcs(age, 3) * stage + lab * smoker + treated + grade + I(share > 0.8)", {}),
        (f"{COX} + smoker + share + cost", {"select": "backward"}),
    ],
)
def test_the_page_averages_over_unknown_levels(open_calculator, formula, options):
    model = fit_model(formula, data=add_missing_values(simulate_cohort()), impute=3, **options)
    data = simulate_cohort().head(16).astype({"smoker": "boolean"})
    data = data.mask(np.random.default_rng(1).random(data.shape) < 0.4).assign(age=data.age)
    options = {"threshold": 0.25, "horizon": 5 if "Surv" in formula else None}
    assert_matches_python(
        *enter_patients(open_calculator(model, **options), data), model, data, **options
    )


def test_the_page_uses_the_bootstrap_models_of_a_format_1_file(open_calculator):
    model = ClinicalModel.load(Path(__file__).parents[1] / "fixtures/format1_everything.json")
    assert model.equation.draws is not None and model.equation.imputer is not None
    first, *others = model.equation.design.variables
    data = pd.DataFrame({first.name: [first.typical, None]} | {v.name: v.typical for v in others})
    horizon = float(np.median(model.equation.baseline.times))
    page = open_calculator(model, threshold=0.3, horizon=horizon)
    assert_matches_python(*enter_patients(page, data), model, data, threshold=0.3, horizon=horizon)


@pytest.mark.parametrize("cluster", [None, "centre"])
def test_the_page_uses_students_t(open_calculator, cluster):
    data = simulate_cohort().head(30).assign(centre=np.arange(30) % 7 // 2)
    model = ClinicalModel("pressure ~ age + lab", data, family="gaussian", cluster=cluster).fit()
    page = open_calculator(model, threshold=135)
    assert_matches_python(*enter_patients(page, data[:6]), model, data[:6], threshold=135)
    df = [0.5, 1, 2.7, 99, 1e4, 1e12]
    quantiles = page.evaluate("(df) => df.map((value) => computeStudentQuantile(0.99, value))", df)
    np.testing.assert_allclose(quantiles, special.stdtrit(df, 0.995), rtol=1e-10)


@pytest.mark.parametrize(
    ("outcome", "options"),
    [("I(y == 1 and grade == 1)", {"link": "log"}), ("pressure", {"family": "gamma"})],
)
def test_there_is_no_estimate_outside_the_domain_of_the_link(open_calculator, outcome, options):
    model = ClinicalModel(f"{outcome} ~ age", simulate_cohort(), **options).fit()
    page, expected = (
        open_calculator(model, limits={"age": (0, 1e4)}),
        "The model gives no estimate for this value of: age.",
    )
    page.fill("#field-0", "5000")
    assert page.inner_text(".sentences") == expected
    with pytest.warns(ClinpredWarning, match="outside the domain"):
        explanation = model.explain({"age": 5000}, allow_extrapolation=True)
    assert explanation.iloc[0].str.endswith(expected).all()


def test_an_unbounded_interval_is_written_as_infinity(open_calculator):
    model, data = fit_model("pressure ~ age", "gamma"), pd.DataFrame({"age": [60.0]})
    data["age"] = round(-0.99 * model.params["Intercept"] / model.params["age"])
    (actual,) = enter_patients(open_calculator(model, limits={"age": (0, 1e4)}), data)
    expected = model.explain(data, allow_extrapolation=True)["clinician"].item()
    assert expected == f"pressure. {actual['clinician'].item()}" and "to infinity)" in expected


def test_the_normal_functions_have_nearly_double_precision(open_calculator):
    page, z = open_calculator(build_published_model()), np.r_[np.linspace(-37, 8, 901), -1e-9, 0]
    actual = page.evaluate("(values) => values.map(OPERATIONS.pnorm)", z.tolist())
    assert (np.abs(actual / special.ndtr(z) - 1) < 2e-15 * (1 + z**2)).all()
    tails = np.r_[0, np.geomspace(1e-300, 0.5, 500), np.linspace(0.01, 0.5, 200)]
    probabilities = np.r_[tails, 1 - tails, -0.1, 1.1]
    actual = page.evaluate("(values) => values.map(OPERATIONS.qnorm)", probabilities.tolist())
    np.testing.assert_allclose(actual, special.ndtri(probabilities), rtol=2e-15, atol=2e-15)


def test_each_horizon_has_a_result(open_calculator):
    model, data, horizons = fit_model(COX), select_patients(), [1, 5, 10]
    page = open_calculator(model, horizon=horizons, threshold=0.25)
    for horizon, actual in zip(horizons, enter_patients(page, data), strict=True):
        assert_matches_python(actual, model, data, horizon=horizon, threshold=0.25)
    labels = {"status": "death", 1: "1 year", 5: "5 years"}
    page = open_calculator(
        {"A": model, "B": fit_model(LOGISTIC)}, horizon={"A": [1, 5]}, labels=labels
    )
    enter_patients(page, data[:1])
    assert page.locator("h3").all_inner_texts() == ["A", "A", "B"]
    subjects = page.locator(".subject").all_inner_texts()
    assert subjects == ["Death within 1 year", "Death within 5 years", "y"]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ rcs(age, 3) + log(lab) * stage", {}),
        (COX, {}),
        (LOGISTIC, {"method": "ridge", "penalty": 0.02, "n_boot": 20}),
    ],
)
def test_unknown_values_are_imputed_as_in_python(open_calculator, formula, options):
    model, data = (
        fit_model(formula, data=add_missing_values(simulate_cohort()), impute=2, **options),
        add_missing_values(select_patients()),
    )
    data.loc[5, ["age", "lab", "stage"]] = [np.nan, np.nan, "II"]
    query_options = {"threshold": 0.25, "horizon": 5 if formula == COX else None}
    (actual,) = enter_patients(open_calculator(model, **query_options), data)
    assert_matches_python(actual, model, data, **query_options)
    assert list(actual["imputed"].map(bool)) == list(data[["lab", "stage"]].isna().any(axis=1))


def test_no_estimate_without_any_known_predictor(open_calculator):
    page = open_calculator(
        fit_model("y ~ lab + stage", data=add_missing_values(simulate_cohort()), impute=2)
    )
    page.get_by_label("lab: unknown").check()
    page.get_by_label("stage").select_option("unknown")
    assert page.inner_text(".sentences") == "There is no estimate without: lab; stage."


def test_rounding_noise_decides_no_comparison(open_calculator):
    model = fit_model("y ~ I(share * 3 > 0.6) + floor(lab * 100) + I(lab + share - 0.49 <= 0.5)")
    data = pd.DataFrame({"share": [0.2, 0.1, 0.7], "lab": [0.29, 0.57, 0.29]})
    (actual,) = enter_patients(open_calculator(model, threshold=0.25), data)
    assert_matches_python(actual, model, data, threshold=0.25)


def test_a_cause_specific_risk_is_named_as_such(open_calculator):
    data = simulate_cohort().assign(
        cause=simulate_cohort().status * (1 + simulate_cohort().treated)
    )
    with pytest.warns(ClinpredWarning, match="censored"):
        model = fit_model("Surv(time, cause == 1) ~ age + lab", data=data)
    (actual,) = enter_patients(open_calculator(model, horizon=5, threshold=0.25), select_patients())
    assert_matches_python(actual, model, select_patients(), horizon=5, threshold=0.25)
    for view in ("clinician", "patient"):
        assert actual[view].str.contains("had no competing event").all()


def test_every_operation_is_translated_and_tested(open_calculator):
    model = fit_model(EVERY_OPERATION)
    used = {node.op for f in model.equation.design.parsed.factors for node in f.node.walk()}
    assert used >= set(OPERATIONS)
    assert set(
        open_calculator(model).evaluate("Object.keys({ ...OPERATIONS, ...TOLERANT_OPERATIONS })")
    ) == set(OPERATIONS)


def build_published_model():
    return ClinicalModel.from_coefficients(
        "y ~ age + log(lab) + I(stage == 'III')",
        {"Intercept": -4, "age": 0.05, "log(lab)": 1, "I(stage == 'III')": 0.7},
        levels={"stage": ["I", "II", "III"]},
    )


def test_a_published_model_without_covariance_says_it_has_no_interval(open_calculator):
    model, data = build_published_model(), select_patients()
    page = open_calculator(model, threshold=0.3, cutoffs=[0.2])
    (actual,) = enter_patients(page, data)
    np.testing.assert_allclose(actual["estimate"], model.predict(data), rtol=1e-9)
    assert actual["lower"].isna().all()
    assert actual["clinician"].str.contains("There is no interval").all()
    explanation = model.explain(data, threshold=0.3, cutoffs=[0.2])
    assert all(list("y. " + actual[view]) == list(explanation[view]) for view in explanation)


def test_a_value_at_which_the_model_is_undefined_gives_no_risk(open_calculator):
    page = open_calculator(build_published_model())
    page.get_by_label("age", exact=True).fill("60")
    page.get_by_label("lab").fill("0")
    page.get_by_label("stage").select_option("III")
    assert page.inner_text(".sentences") == "The model gives no estimate for this value of: lab."
    assert page.locator(".value").count() == 0


def test_treatments_horizons_and_outcomes_share_one_form(open_calculator):
    cox, other, data = fit_model(COX), fit_model(LOGISTIC), select_patients()
    page = open_calculator(
        {"Without": cox, "With": cox, "Early": other},
        fixed={"Without": {"treated": 0}, "With": {"treated": 1}},
        horizon={"Without": 5, "With": 2},
        threshold={"Without": 0.2, "With": 0.3, "Early": 0.1},
        cutoffs={"Early": [0.5]},
    )
    assert page.locator(".field > label").all_inner_texts() == ["age", "lab", "stage", "smoker"]
    without, treated, early = enter_patients(page, data)
    assert_matches_python(without, cox, data.assign(treated=0), threshold=0.2, horizon=5)
    assert_matches_python(treated, cox, data.assign(treated=1), threshold=0.3, horizon=2)
    assert_matches_python(early, other, data, threshold=0.1, cutoffs=[0.5])
    assert page.locator("h3").all_inner_texts() == ["Without", "With", "Early"]
    assert "need not be the effect of a treatment" in page.inner_text(".comparison")


def test_each_model_says_when_it_cannot_use_a_value(open_calculator):
    early = fit_model("y ~ lab + stage", data=simulate_cohort().query("stage != 'III'"))
    page = open_calculator(
        {
            "Early": early,
            "All": fit_model(
                "y ~ lab + stage", data=add_missing_values(simulate_cohort()), impute=2
            ),
        }
    )
    page.fill("#field-0", "1")
    page.get_by_label("stage").select_option(label="III")
    assert "no estimate for this value of: stage" in page.locator(".card").first.inner_text()
    page.get_by_label("stage").select_option("Unknown")
    assert "no estimate without: stage" in page.locator(".card").first.inner_text()
    assert page.locator(".value").count() == 1


def test_a_published_model_takes_the_choices_of_a_fitted_one(open_calculator):
    other = ClinicalModel.from_coefficients("y ~ treated", {"Intercept": 0, "treated": 1})
    page = open_calculator({"Fitted": fit_model("y ~ treated"), "Published": other})
    assert page.locator("option").all_inner_texts()[1:] == ["No (0)", "Yes (1)"]


def test_no_risk_is_shown_until_every_input_is_valid(open_calculator):
    model = fit_model("y ~ age + lab")
    page = open_calculator(model, limits={"age": (18, 110)})
    assert page.inner_text("#status") == "Still to enter: age; lab."
    assert page.get_by_text("Unknown").count() == 0
    page.fill("#field-1", "1,5")
    for text, message in {
        "17": "from 18 to 110", "sixty": "Enter a number", "0x40": "Enter a number",
        "6 0": "Enter a number", "1,050": "comma", "1e999": "Enter a number",
    }.items():  # fmt: skip
        page.fill("#field-0", text)
        page.keyboard.press("Tab")
        assert message in page.inner_text("#note-0")
        assert page.locator(".card").count() == 0
    page.fill("#field-0", "100")
    assert page.inner_text(".value") == f"{model.predict({'age': 100, 'lab': 1.5}).item():.1%}"
    assert "Outside the range" in page.inner_text("#note-0")
    assert "Outside the range of the development data: age." in page.inner_text(".caution")
    for invalid_value in ("88", "-1"):
        page.fill("#field-1", invalid_value)
        assert page.locator(".card").count() == 0


def test_it_works_by_keyboard_on_a_phone_and_prints(open_calculator):
    model = fit_model("y ~ age + stage")
    labels = {"y": "relapse", "age": "Age", "stage": ("Stage", {"II": "Second"})}
    page = open_calculator(model, labels=labels, units={"age": "years"})
    page.set_viewport_size({"width": 320, "height": 640})
    for key in ("Tab", "7", "0", "Enter", "Tab", "S", "Tab", "ArrowRight"):
        page.keyboard.press(key)
    count = round(100 * model.predict({"age": 70, "stage": "II"}).item())
    assert page.inner_text("h3") == "Relapse"
    assert page.locator(".icons .event").count() == count
    assert page.locator(".icons .non-event").count() == 100 - count
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.emulate_media(media="print")
    assert page.inner_text(".fields").split() == ["Age", "(years)", "70", "Stage", "Second"]
    page.emulate_media(media="screen")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    assert page.input_value("#field-0") == "" and page.locator(".card").count() == 0


def test_sentences_and_icons_at_extreme_risks(open_calculator):
    model = ClinicalModel.from_coefficients(
        "y ~ x",
        {"Intercept": 0, "x": 1},
        covariance=np.diag([0.04, 0.001]),
        ranges={"x": (-12, 12)},
    )
    data, options = pd.DataFrame({"x": np.linspace(12, -12, 61)}), {"threshold": 0.0005}
    page = open_calculator(model, **options)
    assert_matches_python(*enter_patients(page, data), model, data, **options)
    assert page.locator(".icons .partial").count() == 1
    assert page.locator(".legend li").first.inner_text() == "It happens: fewer than 1 of 100"


def test_text_stays_text(open_calculator):
    text, name = "</script><img src=x onerror=alert(1)>{value}$&", "__proto__"
    data = simulate_cohort().assign(**{name: simulate_cohort().stage.replace("II", text)})
    model = fit_model(f"y ~ `{name}`", data=data)
    page = open_calculator(
        {text: model}, title=text, labels={"y": text, name: text}, units={name: text}
    )
    page.select_option("#field-0", label=text)
    assert page.title() == page.inner_text("h1") == page.inner_text("h3") == text
    assert page.locator("img").count() == 0
    assert page.inner_text(".value") == f"{model.predict({name: text}).item():.1%}"


def test_the_file_is_self_contained_reproducible_and_holds_no_patient(tmp_path):
    model = fit_model(
        LOGISTIC, data=add_missing_values(simulate_cohort()).assign(name="Ada Example"), impute=2
    )
    html = model.calculator(tmp_path / "a.html").read_text(encoding="utf-8")
    assert html == model.calculator(tmp_path / "b.html").read_text(encoding="utf-8")
    assert "default-src 'none'" in html
    assert not re.search(r"unsafe-|\beval\(|Function\(|innerHTML|fetch\(| src=|Ada Example", html)
    data = re.search(r'application/json">(.*?)</script>', html)[1]
    numbers = set()
    json.loads(data, parse_float=lambda text: numbers.add(float(text)))
    assert not numbers & set(simulate_cohort().age)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": {"aeg": "Age"}}, "labels= names 'aeg'"),
        ({"labels": {"stage": ("Stage", {"IV": "Fourth"})}}, "names 'IV'"),
        ({"labels": {"age": 3}}, "Give some text"),
        ({"labels": {5: "5 years"}}, "labels= names 5"),
        ({"units": {"y": "%"}}, "units= names 'y'"),
        ({"limits": {"stage": (0, 1)}}, "limits= names 'stage'"),
        ({"limits": {"age": (90, 20)}}, "lowest, highest"),
        ({"fixed": {"B": {"age": 50}}}, "fixed= names 'B'"),
        ({"fixed": {"A": {"treated": 1}}}, "fixed= names 'treated'"),
        ({"fixed": {"A": {"stage": "IV"}}}, "names 'IV'"),
        ({"fixed": {"A": {"age": np.nan}}}, "finite number"),
        ({"horizon": 5}, "horizon= does not apply"),
        ({"threshold": 20}, "not a percentage"),
        ({"threshold": {"B": 0.2}}, "threshold= names 'B'"),
        ({"cutoffs": {"low": 0.1, "high": 0.3}}, "the first at 0"),
        ({"cutoffs": {}}, "the first at 0"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_an_option_that_cannot_apply_is_rejected(tmp_path, options, message):
    with pytest.raises(ClinpredError, match=message):
        calculator({"A": fit_model(LOGISTIC)}, tmp_path / "page.html", **options)
    assert not list(tmp_path.iterdir())


def test_models_must_be_named_and_agree_on_their_columns(tmp_path):
    with pytest.raises(ClinpredError, match="by name"):
        calculator([fit_model(LOGISTIC)], tmp_path / "page.html")
    numbered = fit_model("y ~ stage", data=simulate_cohort().assign(stage=simulate_cohort().grade))
    with pytest.raises(ClinpredError, match="numbers in one model"):
        calculator({"A": fit_model(LOGISTIC), "B": numbered}, tmp_path / "page.html")
