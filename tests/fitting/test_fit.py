"""Fits against R, against cases solved on paper, and against their own properties."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, ndtri, stdtrit
from statsmodels.genmod.generalized_linear_model import GLMResults

import clinpred as cp
from clinpred import ClinicalModel

RELAPSE = "rel ~ C(stage) + C(histol) + rcs(age, 4)"
STAY = {
    "poisson": "los ~ C(type) + hmo + age80 + offset(log(days))",
    "gaussian": "los ~ C(type) + hmo + age80",
}
TWO_BY_TWO = pd.DataFrame({"x": [0, 0, 0, 0, 1, 1, 1, 1], "y": [1, 0, 0, 0, 1, 1, 1, 0]})


@pytest.fixture(scope="module")
def medpar():
    return cp.datasets.load("medpar").assign(days=lambda d: 1 + (d.index + 1) % 5)


def get_standard_errors(model):
    return np.sqrt(np.diag(model.cov_params()))


@pytest.mark.parametrize("family", ["binomial", "poisson", "gaussian"])
def test_coefficients_errors_and_intervals_equal_glm(family, reference, wilms, medpar):
    formula, data, new_patients = (
        (STAY[family], medpar, medpar) if family in STAY else (RELAPSE, *wilms)
    )
    model, expected = ClinicalModel(formula, data, family=family).fit(), reference("models")[family]
    assert_allclose(model.params, expected["coef"], atol=1e-8)
    assert_allclose(get_standard_errors(model), expected["se"], rtol=1e-7)
    inverse = {"binomial": expit, "poisson": np.exp, "gaussian": np.positive}[family]
    quantile = stdtrit(len(data) - len(model.params), 0.9) if family == "gaussian" else ndtri(0.9)
    link = np.array(expected["link"])[:, None] + np.outer(
        expected["link_se"], [0, -quantile, quantile]
    )
    actual, column_count = (
        model.predict_ci(new_patients[:20], level=0.8),
        1 if family == "poisson" else 3,
    )
    assert_allclose(actual.iloc[:, :column_count], inverse(link)[:, :column_count], rtol=1e-7)
    assert model.equation.is_overdispersed == (family == "poisson")


def test_two_by_two_on_paper():
    model = ClinicalModel("y ~ x", TWO_BY_TWO).fit()
    assert_allclose(model.params, [-np.log(3), np.log(9)])
    assert_allclose(get_standard_errors(model) ** 2, [1 + 1 / 3, 2 + 2 / 3])
    assert_allclose(model.predict_ci(TWO_BY_TWO).effective_n, 4)


def test_results_are_a_statsmodels_object(relapse):
    results = relapse.results
    assert isinstance(results._results, GLMResults)
    repeated = sm.GLM(results.model.endog, results.model.exog, sm.families.Binomial()).fit(
        tol=1e-13
    )
    assert_allclose(results.params, repeated.params, atol=1e-9)
    assert_allclose([results.aic, *results.bse], [repeated.aic, *repeated.bse], rtol=1e-7)
    assert "C(stage)[T.2]" in str(results.summary())


def test_sampling_weights_give_the_sandwich_at_any_scale(reference, wilms):
    data, expected = wilms[0], reference("models")["sampling"]
    for scale in (1, 1e-4, 1e5):
        data = data.assign(w=scale * (1 + 3 * (data.rel == 0) + data.seqno % 3))
        model = ClinicalModel(RELAPSE, data, weights="w", weight_type="sampling").fit()
        assert_allclose(model.params, expected["coef"], atol=1e-8)
        assert_allclose(get_standard_errors(model), expected["se"], rtol=1e-6)


def test_firth_equals_logistf_with_the_intercept_corrected(reference, wilms):
    data, expected = wilms[0][:120], reference("models")["firth"]
    data = data.assign(sign=((data.rel == 1) & (data.age > 60)).astype(int))
    model = ClinicalModel("rel ~ sign + histol + age", data).fit("firth")
    assert_allclose(model.params, [expected["intercept"], *expected["slopes"]], atol=1e-6)
    assert_allclose(get_standard_errors(model)[1:], expected["se"], rtol=1e-5)
    assert model.predict().mean() == pytest.approx(data.rel.mean(), abs=1e-10)


def test_firth_adds_a_half_to_each_cell_of_a_table():
    separated = TWO_BY_TWO.assign(y=[1, 0, 0, 0, 1, 1, 1, 1])
    slope = ClinicalModel("y ~ x", separated).fit("firth").params["x"]
    assert slope == pytest.approx(np.log(4.5 / 0.5 * 3.5 / 1.5), abs=1e-6)


@pytest.mark.parametrize("case", range(9))
def test_penalised_fits_equal_glmnet(case, reference, wilms, medpar):
    expected = reference("models")["glmnet"][case]
    formula = STAY.get(expected["family"], "rel ~ C(stage) + histol + instit + age")
    model = ClinicalModel(
        formula, medpar if expected["family"] in STAY else wilms[0], family=expected["family"]
    )
    model.fit(
        {0: "ridge", 0.5: "elastic_net", 1: "lasso"}[expected["alpha"]], penalty=expected["lambda"]
    )
    assert_allclose(model.params, expected["coef"], atol=1e-6)
    assert ((model.params == 0) == (np.array(expected["coef"]) == 0)).all()


def test_linear_lasso_soft_thresholds_on_paper():
    data = pd.DataFrame({"x": [-1, -1, 1, 1], "y": [0, 2, 4, 6]})
    model = ClinicalModel("y ~ x", data, family="gaussian").fit("lasso", penalty=0.5)
    assert_allclose(model.params, [3, 2 - 0.5])


@pytest.mark.parametrize("method", ["ridge", "lasso", "elastic_net"])
def test_tuning_beats_maximum_likelihood_among_noise(method, simulate_cohort):
    formula = "y ~ " + " + ".join(f"x{k}" for k in range(25))
    data, new_patients = simulate_cohort(150, columns=25), simulate_cohort(5000, 1, columns=25)
    tuned, unpenalised = (
        ClinicalModel(formula, data).fit(m).predict(new_patients) for m in (method, "ml")
    )
    assert ((tuned - new_patients.truth) ** 2).mean() < 0.7 * (
        (unpenalised - new_patients.truth) ** 2
    ).mean()


def test_lasso_takes_more_columns_than_patients(simulate_cohort):
    data = simulate_cohort(60, columns=80, effect=2.5)
    model = ClinicalModel("y ~ " + " + ".join(f"x{k}" for k in range(80)), data).fit("lasso")
    assert model.params.drop("Intercept").abs().idxmax() == "x0"
    assert (model.params == 0).sum() > 40


def test_backward_selection_equals_step(reference):
    gbsg = cp.datasets.load("gbsg")
    formula = "status ~ factor(grade) + age + meno * hormon + size + nodes + pgr + er"
    for case in reference("models")["step"]:
        model = ClinicalModel(formula, gbsg.iloc[case["rows"]]).fit(select="backward")
        assert set(model.equation.design.slices) == {"Intercept", *case["terms"]}


@pytest.mark.parametrize("family, outcome", [("gaussian", "value"), ("poisson", "count")])
def test_selection_equals_an_exhaustive_backward_search(family, outcome, simulate_cohort):
    for seed in range(8):
        data, retained = (
            simulate_cohort(60, seed, columns=6, effect=0.4),
            [f"x{k}" for k in range(6)],
        )

        def compute_aic(terms, data=data):
            x = sm.add_constant(data)[["const", *terms]]
            model_class = sm.OLS if family == "gaussian" else sm.Poisson
            return model_class(data[outcome], x).fit(disp=0).aic

        model = ClinicalModel(f"{outcome} ~ {' + '.join(retained)}", data, family=family)
        while retained and compute_aic(
            best := min(([t for t in retained if t != k] for k in retained), key=compute_aic)
        ) < compute_aic(retained):
            retained = best
        assert list(model.fit(select="backward").params.index[1:]) == retained


def test_selection_respects_hierarchy_and_forced_terms(simulate_cohort):
    data = simulate_cohort(800, columns=5, effect=0)
    data["y"] = np.random.default_rng(1).binomial(1, expit(data.x0 * data.x1 + data.x2**2 - 1))
    model = ClinicalModel("y ~ x0 * x1 + x2 + I(x2**2) + x3 + site", data)
    retained = set(model.fit(select="backward", force="x3").equation.design.slices)
    assert retained == {"Intercept", "x0", "x1", "x0:x1", "x2", "I(x2 ** 2)", "x3"}
    assert model.predict_ci(data.drop(columns="site")).notna().all(axis=None)
    with pytest.raises(cp.ClinpredError, match="'x9' is not a term"):
        model.fit(select="backward", force=["x9"])


def test_shrinkage_is_the_bootstrap_slope(simulate_cohort):
    data, formula = simulate_cohort(150, columns=8), "y ~ x0 + x1 + x2 + x3 + x4 + x5 + x6 + x7"
    unpenalised, shrunk = (
        ClinicalModel(formula, data).fit(),
        ClinicalModel(formula, data).fit(shrink=True),
    )
    slope = unpenalised.bootstrap(1000).to_frame().estimate["calibration_slope"]
    assert_allclose(shrunk.params[1:] / unpenalised.params[1:], slope, atol=0.04)
    assert slope < 0.85
    assert shrunk.predict().mean() == pytest.approx(data.y.mean())


def test_simplification_ends_at_the_null_model(relapse):
    steps = relapse.simplify().to_frame()
    assert list(steps.index) == ["(none)", "rcs(age, 4)", "C(stage)", "C(histol)"]
    assert steps.estimate.iloc[0] == pytest.approx(
        relapse.validate().to_frame().estimate["auc"], abs=1e-4
    )
    assert steps.estimate.iloc[-1] == 0.5
    assert steps.aic_change.iloc[-1] == pytest.approx(
        relapse.results.null_deviance + 2 - relapse.results.aic, abs=1e-2
    )
    assert relapse.simplify(force="age").to_frame().parameters.iloc[-1] == 3


@pytest.mark.parametrize(
    "options, message",
    [
        ({"penalty": 1}, "penalty= does not apply"),
        ({"method": "lasso", "select": "backward"}, "select= does not apply"),
        ({"method": "ridge", "l1_ratio": 0.3}, "l1_ratio= does not apply"),
        ({"method": "ridge", "penalty": -1}, "must be 0 or more"),
        ({"force": "x"}, "force= does not apply"),
        ({"n_boot": 100}, "n_boot= does not apply"),
        ({"select": "forward"}, "not known"),
        ({"method": "glm"}, "not known"),
        ({"impute": 1}, "whole number from 2"),
    ],
)
def test_an_option_is_applied_or_rejected(options, message):
    with pytest.raises(cp.ClinpredError, match=message):
        ClinicalModel("y ~ x", TWO_BY_TWO).fit(**options)


@pytest.mark.parametrize("formula", ["y ~ x0 + x1 + x2", "Surv(time, status) ~ x0 + x1 + x2"])
def test_quadratic_tuning_agrees_with_exact_tuning(formula, simulate_cohort, monkeypatch):
    model = ClinicalModel(formula, simulate_cohort(2000))
    approximate = model.fit("lasso").params
    monkeypatch.setattr("clinpred.fitting.solver.penalised.MIN_EVENTS_FOR_QUADRATIC", np.inf)
    assert_allclose(approximate, model.fit("lasso").params, atol=0.005)


@pytest.mark.parametrize("formula", ["y ~ x0 + site", "value ~ x0", "Surv(time, status) ~ x0 + x1"])
def test_a_large_table_gets_the_fit_of_its_weighted_rows(formula, simulate_cohort):
    data, family = simulate_cohort(300).assign(w=420), "gaussian" if "value" in formula else None
    weighted = ClinicalModel(
        formula, data, family=family, weights="w", weight_type="frequency"
    ).fit()
    repeated = ClinicalModel(formula, data.loc[data.index.repeat(data.w)], family=family).fit()
    assert_allclose(repeated.params, weighted.params, atol=1e-8)
    assert_allclose(get_standard_errors(repeated), get_standard_errors(weighted), rtol=1e-7)


def test_separation_is_found_in_a_large_table(simulate_cohort):
    data = simulate_cohort(20_000).assign(sign=lambda d: (d.y == 1) & (d.index < 12))
    with pytest.raises(cp.FitError, match="separated by 'sign"):
        ClinicalModel("y ~ x0 + sign", data).fit()
