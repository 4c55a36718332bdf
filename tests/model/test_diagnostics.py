"""Coefficient tables, likelihoods, residuals and influence, against R and solved on paper."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import clinpred as cp
from clinpred import ClinicalModel
from clinpred.fitting.inspection.fitted_rows import FittedRows
from clinpred.fitting.inspection.residuals import compute_binned_residuals
from clinpred.model import get_fitted_model

GBSG = cp.datasets.load("gbsg").assign(
    months=lambda d: np.ceil(d.rfstime / 30),
    w=lambda d: 1 + d.pid % 3,
    negative=lambda d: 1 + d["size"] % 7,
)
TERMS = "age + C(grade)"
LOGISTIC, COX = f"status ~ {TERMS}", f"Surv(months, status) ~ {TERMS}"
SAMPLING = {"weights": "w", "weight_type": "sampling"}
CASES = {
    "logit": (LOGISTIC, {}),
    "probit": (LOGISTIC, {"link": "probit"}),
    "grouped": (f"cbind(nodes, negative) ~ {TERMS}", {}),
    "poisson": ("grade ~ age + hormon + offset(log(w) / 9)", {"family": "poisson"}),
    "gaussian": (f"size ~ {TERMS}", {"family": "gaussian"}),
    "gamma": (f"size ~ {TERMS}", {"family": "gamma", "link": "log"}),
    "inverse_gaussian": (f"size ~ {TERMS}", {"family": "inverse_gaussian", "link": "log"}),
    "negative_binomial": (f"nodes ~ {TERMS}", {"family": "negative_binomial"}),
    "cox": (COX, {}),
    "cox_sampling": (COX, SAMPLING),
}


def fit_case(name):
    formula, options = CASES[name]
    return ClinicalModel(formula, GBSG, **options).fit()


@pytest.mark.parametrize("name", CASES)
def test_diagnostics_equal_r(name, reference):
    model, expected = fit_case(name), reference("diagnostics")[name]
    if name == "cox_sampling":
        del expected["llf"], expected["aic"]
    influence = model.compute_influence()
    # patsy puts categories before numbers, and R keeps the order of the formula.
    names = sorted(model.params.index, key=lambda term: (term != "Intercept", term != "age"))
    assert_allclose(model.conf_int(0.1).loc[names], expected.pop("conf_int"), 1e-5, 1e-8)
    for key, values in expected.items():
        actual = influence[key] if key in influence else getattr(model, key)
        if np.ndim(actual):
            actual = actual[names] if key in ("bse", "pvalues") else actual[:12]
        assert_allclose(actual, values, 1e-5, 1e-12, err_msg=key)


def test_cox_residuals_on_paper():
    """Without a predictor, the hazard rises by 1/3 + 1/2 at a tie of two among three."""
    data = pd.DataFrame({"time": [1, 1, 2], "status": [1, 1, 0], "x": 0.0})
    model = ClinicalModel("Surv(time, status) ~ 1", data).fit()
    assert_allclose(model.martingale_residuals, [1 - 7 / 12, 1 - 7 / 12, -5 / 6])
    assert model.llf == pytest.approx(-np.log(3 * 2))


@pytest.mark.parametrize("name", ["logit", "gamma", "cox"])
def test_frequency_weights_equal_repeated_rows(name):
    formula, options = CASES[name]
    weighted = ClinicalModel(formula, GBSG, weights="w", weight_type="frequency", **options).fit()
    repeated = ClinicalModel(formula, GBSG.loc[GBSG.index.repeat(GBSG.w)], **options).fit()
    assert weighted.aic == pytest.approx(repeated.aic)
    assert_allclose(weighted.resid_deviance, repeated.resid_deviance.groupby(level=0).first())
    assert_frame_equal(
        weighted.compute_influence(), repeated.compute_influence().groupby(level=0).first()
    )


@pytest.mark.parametrize(
    ("formula", "options", "fit_options"),
    [
        (LOGISTIC, SAMPLING, {}),
        (LOGISTIC, {}, {"method": "ridge", "penalty": 0.1, "n_boot": 20}),
        (f"nodes ~ {TERMS}", {"family": "poisson"}, {}),
        (COX, {}, {"method": "firth"}),
    ],
)
def test_coefficient_table_agrees_with_summary(formula, options, fit_options):
    model = ClinicalModel(formula, GBSG, **options).fit(**fit_options)
    table = model.summary(level=0.8).to_frame()
    assert_allclose(model.bse, table.se)
    assert_allclose(np.exp(model.conf_int(0.2).loc["age"]), table.loc["age", ["lower", "upper"]])
    if "penalty" not in fit_options:
        assert_allclose(model.pvalues, table.p_value)


def test_residuals_have_the_index_of_the_rows_used():
    data = GBSG.set_index("pid").assign(age=lambda d: d.age.mask(d.nodes > 20))
    with pytest.warns(cp.ClinpredWarning, match="excluded"):
        model = ClinicalModel(LOGISTIC, data).fit("lasso", penalty=0.01)
    expected = (data.status - model.predict()).dropna()
    pd.testing.assert_series_equal(model.resid_response, expected, check_names=False)


def test_selected_model_has_the_aic_of_its_terms():
    model = ClinicalModel("status ~ nodes + er + w", GBSG).fit(select="backward")
    terms = model.params.index[1:]
    assert len(terms) < 3
    assert model.aic == pytest.approx(ClinicalModel(f"status ~ {'+'.join(terms)}", GBSG).fit().aic)


def test_refitted_model_has_the_aic_of_a_new_fit():
    refitted = fit_case("logit").recalibrate(GBSG[:300], method="refit")
    assert refitted.aic == pytest.approx(ClinicalModel(LOGISTIC, GBSG[:300]).fit().aic)


MODELS = {
    "ridge": lambda: ClinicalModel(LOGISTIC, GBSG).fit("ridge", penalty=0.1, n_boot=20),
    "firth": lambda: ClinicalModel(LOGISTIC, GBSG).fit("firth"),
    "imputed": lambda: ClinicalModel(LOGISTIC, GBSG.assign(age=GBSG.age[1:])).fit(impute=2),
    "sampling": lambda: ClinicalModel(LOGISTIC, GBSG, **SAMPLING).fit(),
    "risk ratio": lambda: ClinicalModel(LOGISTIC, GBSG, family="poisson").fit(),
    "published": lambda: ClinicalModel.from_coefficients("y ~ 1", {"Intercept": 0}),
    "recalibrated": lambda: fit_case("logit").recalibrate(GBSG[:300]),
    "logit": lambda: fit_case("logit"),
    "cox": lambda: fit_case("cox"),
}


@pytest.mark.parametrize(
    ("name", "attribute", "reason"),
    [
        ("ridge", "pvalues", "Wald test ignores"),
        ("ridge", "aic", "penalised or shrunk"),
        ("firth", "llf", "penalised or shrunk"),
        ("imputed", "llf", "multiple imputation"),
        ("imputed", "resid_pearson", "multiple imputation"),
        ("sampling", "aic", "pseudo-likelihood"),
        ("risk ratio", "llf", "pseudo-likelihood"),
        ("published", "bse", "no covariance"),
        ("published", "resid_response", "own fit"),
        ("recalibrated", "aic", "own fit"),
        ("logit", "martingale_residuals", "Use resid_response"),
        ("cox", "resid_pearson", "Use martingale_residuals"),
    ],
)
def test_undefined_statistic_is_rejected_with_the_reason(name, attribute, reason):
    model = MODELS[name]()
    with pytest.raises(cp.ClinpredError, match=reason):
        getattr(model, attribute)


@pytest.mark.parametrize(
    ("outcome", "family"),
    [("y", None), ("count", "poisson"), ("value", "gaussian"), ("Surv(time, status)", None)],
)
def test_binned_residuals_hold_their_level_and_detect_a_missing_term(
    outcome, family, simulate_cohort
):
    def compute_exceedance(terms, seed):
        data = simulate_cohort(2000, seed)
        model = ClinicalModel(f"{outcome} ~ {terms}", data, family=family).fit()
        rows = FittedRows.from_model(get_fitted_model(model), "test")
        table = compute_binned_residuals(rows, data.x1.to_numpy(), 0.9)
        return (table.residual.abs() > table.limit).mean()

    assert 0.06 < np.mean([compute_exceedance("x0 + x1", seed) for seed in range(20)]) < 0.13
    assert compute_exceedance("x0", 0) > 0.3


@pytest.mark.parametrize("name", ["logit", "grouped", "gamma", "cox"])
def test_plots_show_the_computed_values(name):
    model = fit_case(name)
    distances = model.compute_influence().cooks_distance
    ax = model.plot_influence()
    assert_allclose(
        np.sort(np.concatenate([line.get_ydata() for line in ax.lines])), np.sort(distances)
    )
    assert ax.texts[0].get_text() == f"row {distances.idxmax()}"
    ax = model.plot_residuals("hormon")
    assert sorted(x for line in ax.lines[1:] for x in line.get_xdata()) == [0, 1]
    plt.close("all")
