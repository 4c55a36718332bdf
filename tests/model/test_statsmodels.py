"""``results`` behaves as after ``smf.glm``, and ``from_statsmodels`` reproduces a user's fit."""

import pickle

import numpy as np
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from statsmodels.genmod.families import links

import clinpred as cp
from clinpred import ClinicalModel
from tests.cases import simulate_patients

pytestmark = pytest.mark.filterwarnings(
    "ignore::statsmodels.tools.sm_exceptions.SpecificationWarning"
)
DATA = simulate_patients(400).assign(
    w=lambda d: d.days / d.days.mean(), log_days=lambda d: np.log(d.days)
)
NEW = DATA[:20].set_axis(range(100, 120)).iloc[:, ::-1]
BINOMIAL, POISSON = sm.families.Binomial(), sm.families.Poisson()
PROBIT, GAMMA = sm.families.Binomial(links.Probit()), sm.families.Gamma(links.Log())
# The formula, its family, and the options of ClinicalModel and of smf.glm.
CASES = {
    "splines": ("y ~ bs(age, df=4) + cr(x, df=3, constraints='center')", BINOMIAL, {}, {}),
    "categories": ("y ~ C(g, Treatment('b')) + C(k, Sum) + flag + np.log(x)", BINOMIAL, {}, {}),
    "interactions": ("y ~ center(age) * g + x:flag + I(x > 4)", PROBIT, {}, {}),
    "no intercept": ("value ~ 0 + g + g:x", sm.families.Gaussian(), {}, {}),
    "gamma": ("x ~ age + g", GAMMA, {}, {}),
    "offset": ("count ~ x + age + g + offset(log_days)", POISSON, {}, {"offset": DATA.log_days}),
    "frequency": (
        "y ~ x + g", BINOMIAL, {"weights": "days", "weight_type": "frequency"},
        {"freq_weights": DATA.days},
    ),
    "sampling": (
        "y ~ x + g", BINOMIAL, {"weights": "days", "weight_type": "sampling"},
        {"var_weights": DATA.w},
    ),
    "grouped": ("cbind(count, days) ~ x + g", sm.families.Binomial(), {}, {}),
}  # fmt: skip


def fit_both(name):
    formula, family, options, smf_options = CASES[name]
    model = ClinicalModel(formula, DATA, family=family, **options).fit()
    formula = formula.replace(" + offset(log_days)", "").replace(
        "cbind(count, days)", "count + days"
    )
    cov_type = "HC0" if name == "sampling" else "nonrobust"
    return model, smf.glm(formula, DATA, family=family, **smf_options).fit(
        tol=1e-13, cov_type=cov_type, use_t=model.equation.outcome.is_continuous
    )


@pytest.mark.parametrize("name", CASES)
def test_results_equal_smf_glm(name):
    model, expected = fit_both(name)
    results = model.results
    assert_series_equal(results.params, expected.params)
    assert_allclose(results.params, model.params, atol=1e-7)
    assert_allclose(results.bse, np.sqrt(np.diag(model.cov_params())), 1e-6)
    assert results.aic == pytest.approx(expected.aic)
    assert results.converged and len(results.fit_history["deviance"]) > 2
    assert str(results.summary().tables[1]) == str(expected.summary().tables[1])
    assert_frame_equal(
        results.wald_test_terms().table, expected.wald_test_terms().table, check_dtype=False
    )
    assert_allclose(
        results.get_influence().cooks_distance, expected.get_influence().cooks_distance, 1e-4
    )
    offset = {"offset": NEW.log_days} if name == "offset" else {}
    assert_series_equal(results.predict(NEW, **offset), expected.predict(NEW, **offset))
    assert_allclose(results.predict(NEW, **offset), model.predict(NEW), 1e-6)
    assert_frame_equal(
        *(fit.get_prediction(NEW, **offset).summary_frame() for fit in (results, expected))
    )


@pytest.mark.parametrize("name", ["splines", "categories", "interactions", "gamma", "grouped"])
def test_marginal_effects_equal_smf_glm(name):
    model, expected = fit_both(name)
    assert_frame_equal(*(fit.get_margeff().summary_frame() for fit in (model.results, expected)))


def test_incomplete_rows_are_predicted_as_by_smf_glm():
    model, expected = fit_both("categories")
    data = NEW.assign(x=NEW.x[1:], g=NEW.g[:-1])
    assert_series_equal(model.results.predict(data), expected.predict(data))


@pytest.mark.parametrize("terms", ["rcs(age, 4) * factor(k) + I(g %in% c('a', 'b')) + log(x)", "1"])
def test_r_syntax_predicts_and_pickles_without_eval(terms, monkeypatch):
    model = ClinicalModel(f"y ~ {terms}", DATA).fit()
    monkeypatch.setattr(patsy.EvalEnvironment, "eval", lambda *_, **__: pytest.fail("eval"))
    for results in (model.results, pickle.loads(pickle.dumps(model.results))):
        assert_allclose(results.predict(NEW), model.predict(NEW))
    assert_allclose(pickle.loads(pickle.dumps(model)).results.params, model.params)


def test_results_belong_to_one_model_and_one_fit():
    declared = ClinicalModel("y ~ x", DATA)
    model = declared.fit()
    expected = model.resid_response
    assert declared.results is declared.results is not model.results
    declared.results.model.var_weights = None
    declared.results.remove_data()
    assert_allclose(model.results.resid_response, expected)
    assert_series_equal(declared.resid_response, expected)
    declared.fit("firth")
    with pytest.raises(cp.ClinpredError, match="GLMResults"):
        declared.results  # noqa: B018


@pytest.mark.parametrize("name", CASES)
def test_glm_is_adopted(name):
    expected, results = fit_both(name)
    model = ClinicalModel.from_statsmodels(results)
    assert_series_equal(model.params, results.params)
    assert_frame_equal(model.predict_ci(NEW), expected.predict_ci(NEW))


@pytest.mark.parametrize(
    ("function", "outcome", "options"),
    [
        (smf.logit, "y", {}),
        (smf.probit, "y", {}),
        (smf.ols, "value", {}),
        (smf.poisson, "count", {"exposure": DATA.days}),
        (smf.glm, "count", {"family": sm.families.NegativeBinomial(alpha=0.3), "offset": DATA.w}),
        (smf.glm, "y", {"family": BINOMIAL, "freq_weights": DATA.days + 1}),
    ],
)
def test_adopted_model_predicts_and_resamples(function, outcome, options):
    results = function(f"{outcome} ~ x + age + g + C(k)", DATA, **options).fit(disp=0)
    model = ClinicalModel.from_statsmodels(results)
    assert_allclose(model.predict(DATA), results.predict(), 1e-5, 1e-8)
    assert model.bootstrap(5).to_frame().estimate.notna().any()


def test_incomplete_rows_and_a_duplicated_index_are_adopted():
    data = DATA.assign(x=DATA.x.mask(DATA.age > 75), k=DATA.k.mask(DATA.age < 42)).set_index("flag")
    results = smf.glm("count ~ x + age + g + C(k)", data, family=POISSON, exposure=data.days).fit()
    with pytest.warns(cp.ClinpredWarning, match="excluded"):
        model = ClinicalModel.from_statsmodels(results)
    assert_allclose(model.predict().dropna(), results.fittedvalues)


@pytest.mark.parametrize("levels", [("no", "yes"), (False, True), ("alive", "dead")])
def test_first_level_stays_the_event_with_a_warning(levels):
    data = DATA.assign(y=np.array(levels)[DATA.y])
    results = declare_glm(data=data).fit()
    with pytest.warns(cp.ClinpredWarning, match=rf"took y\[{levels[0]}\] as the event"):
        model = ClinicalModel.from_statsmodels(results)
    assert model.predict().mean() == pytest.approx(1 - DATA.y.mean())


def test_changed_standard_errors_give_a_warning():
    results = smf.glm("y ~ x", DATA, family=POISSON).fit()
    with pytest.warns(cp.ClinpredWarning, match="standard errors differ"):
        ClinicalModel.from_statsmodels(results)


def declare_glm(formula="y ~ x", data=DATA, **options):
    return smf.glm(formula, data, family=sm.families.Binomial(), **options)


def square(x):
    return x * x


REJECTED = {
    "got GLM, not the result": declare_glm,
    "not the result of fit": lambda: smf.rlm("value ~ x", DATA).fit(),
    "results of a ClinicalModel": lambda: ClinicalModel("y ~ x", DATA).fit().results,
    "family='negative_binomial'": lambda: smf.negativebinomial("count ~ x", DATA).fit(disp=0),
    "no formula": lambda: sm.GLM(DATA.y, DATA[["x"]], BINOMIAL).fit(),
    "offset is neither a column": lambda: declare_glm(offset=DATA.age / 100).fit(),
    "only as sampling weights": lambda: declare_glm(var_weights=DATA.w).fit(),
    "cov_type='HAC'": lambda: declare_glm().fit(cov_type="HAC", cov_kwds={"maxlags": 1}),
    "penalised, constrained": lambda: declare_glm().fit_regularized(alpha=0.1),
    "unconverged": lambda: declare_glm().fit(start_params=[1, 0], maxiter=1),
    "square": lambda: declare_glm("y ~ square(x)").fit(),
    "before it drops": lambda: declare_glm("y ~ center(x)", DATA.assign(y=DATA.y[50:])).fit(),
}


@pytest.mark.filterwarnings("ignore::clinpred.errors.ClinpredWarning")
@pytest.mark.parametrize("reason", REJECTED)
def test_unsupported_fit_is_rejected_with_the_reason(reason):
    results = REJECTED[reason]()
    with pytest.raises(cp.ClinpredError, match=reason):
        ClinicalModel.from_statsmodels(results)
