"""Gross outliers and extreme scales give the global maximum, or an error that names the column."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp

import clinpred as cp
from clinpred import ClinicalModel
from clinpred.fitting.solver.refits import refit_batch
from clinpred.numerics.likelihoods.cox import CoxLikelihood, RiskSets
from clinpred.numerics.likelihoods.glm import solve_intercept_shift
from clinpred.numerics.links import LOG, LOGIT
from clinpred.numerics.matrices import InformationPrecision
from clinpred.numerics.optimisation.outliers import GROSS_DISTANCE, find_outlier_groups
from clinpred.numerics.optimisation.result import FitStatus
from clinpred.numerics.resampling import create_generators, draw_bootstrap_counts

GBSG = cp.datasets.load("gbsg").astype({"nodes": float})
OUTLIER_ROWS = {
    "binomial": GBSG.status.idxmax(),
    "poisson": GBSG.status.idxmin(),
    "cox": GBSG.rfstime.where(GBSG.status == 1).idxmin(),
}


def add_outlier(family, value):
    """Return gbsg with one value of nodes that agrees with the patient's outcome."""
    data = GBSG.copy()
    data.loc[OUTLIER_ROWS[family], "nodes"] = -value if family == "poisson" else value
    return data


def fit_model(family, data, **options):
    if family == "cox":
        return ClinicalModel("Surv(rfstime, status) ~ age + nodes", data).fit(**options)
    return ClinicalModel("status ~ age + nodes", data, family=family).fit(**options)


def get_standard_errors(model):
    return np.sqrt(np.diag(model.cov_params()))


@pytest.mark.parametrize("value", [9999, 20240115, 1.7e9])
@pytest.mark.parametrize("family", OUTLIER_ROWS)
def test_maximum_likelihood_equals_r(family, value, reference):
    model, expected = fit_model(family, add_outlier(family, value)), reference("outliers")[family]
    assert_allclose(model.params, expected["coef"], rtol=1e-6)
    if family != "poisson":
        assert_allclose(get_standard_errors(model), expected["se"], rtol=1e-6)


def test_outlier_that_contradicts_the_slope_equals_r(reference):
    data = GBSG.assign(nodes=GBSG.nodes.mask(GBSG.index == GBSG.status.idxmin(), 9999))
    expected = reference("outliers")["contradicted"]["coef"]
    assert_allclose(fit_model("binomial", data).params, expected, rtol=1e-6)


def test_firth_equals_logistf_at_the_global_maximum(reference):
    model = fit_model("binomial", add_outlier("binomial", 9999), method="firth")
    assert_allclose(model.params[1:], reference("outliers")["firth"]["coef"][1:], rtol=1e-6)


@pytest.mark.parametrize("family", ["poisson", "cox"])
def test_firth_keeps_the_predictor(family):
    actual, expected = (
        fit_model(family, data, method="firth").params[["age", "nodes"]]
        for data in (add_outlier(family, 9999), GBSG.drop(OUTLIER_ROWS[family]))
    )
    assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("outlier", [12, 40, 1e3, 1e6])
@pytest.mark.parametrize("seed", range(3))
def test_firth_is_the_highest_point_of_a_grid(seed, outlier):
    rng = np.random.default_rng(seed)
    x = np.r_[outlier, rng.normal(size=39)]
    y = (rng.random(40) < expit(1.2 * x)) * 1
    slope = ClinicalModel("y ~ x - 1", pd.DataFrame({"x": x, "y": y})).fit("firth").params["x"]
    eta = np.outer(np.r_[slope, np.geomspace(1e-8, 20, 2000)], x)
    values = (y * eta - np.logaddexp(0, eta)).sum(1) + np.log(expit(eta) * expit(-eta) @ x**2) / 2
    assert values[0] >= values.max() - 1e-9


@pytest.mark.parametrize("family", OUTLIER_ROWS)
def test_separation_beside_an_outlier_names_its_term(family):
    data = add_outlier(family, 9999999).assign(sign=(GBSG.status == 0) & (GBSG.pid % 9 == 0))
    outcome = "Surv(rfstime, status)" if family == "cox" else "status"
    options = {} if family == "cox" else {"family": family}
    with pytest.raises(cp.FitError, match=r"separated by 'sign[^']*':"):
        ClinicalModel(f"{outcome} ~ nodes + sign", data, **options).fit()


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "firth"}, {"select": "backward"}, {"method": "lasso", "penalty": 0.02}],
    ids=str,
)
@pytest.mark.parametrize(("family", "value"), [("binomial", 150), ("binomial", 1e7), ("cox", 1e7)])
def test_refit_equals_a_fit_to_the_resampled_rows(family, value, options):
    data = add_outlier(family, value)
    development, rngs = (
        fit_model(family, data, **options).development,
        create_generators(3, range(4)),
    )
    counts = draw_bootstrap_counts(rngs, len(data))
    counts[:, OUTLIER_ROWS[family]] = [0, 1, 2, 0]
    refits = refit_batch(
        development.options, development.problem, counts, rngs, development.solver_coef
    )
    assert (refits.status == FitStatus.CONVERGED).all()
    for row, coef in zip(
        counts, development.problem.to_design_coefficients(refits.coef), strict=True
    ):
        expected = fit_model(family, data.loc[data.index.repeat(row.astype(int))], **options).params
        assert_allclose(coef[1:], expected.reindex(["age", "nodes"], fill_value=0), atol=1e-6)


def test_cox_baseline_ignores_an_outlier_that_fails_first():
    actual, expected = (
        fit_model("cox", data).predict_ci(GBSG[:5], horizon=1000).iloc[:, :3]
        for data in (add_outlier("cox", 9999999), GBSG.drop(OUTLIER_ROWS["cox"]))
    )
    assert_allclose(actual, expected, rtol=1e-6)


def test_proportional_hazards_test_accepts_an_outlier_that_fails_first():
    model = fit_model("cox", add_outlier("cox", 99999))
    assert model.proportional_hazards().to_frame().p_value.between(0, 1).all()


def compute_efron(x, time, event, coef):
    """Return the partial log-likelihood, score and information, one risk set at a time."""
    value, score, information = 0, 0, 0
    for event_time in np.unique(time[event]):
        tied, eta = event & (time == event_time), coef @ x
        for j, row in enumerate(np.flatnonzero(tied)):
            log_hazards = np.where(
                time >= event_time, eta + np.log1p(-j / tied.sum() * tied), -np.inf
            )
            fractions = np.exp(log_hazards - logsumexp(log_hazards))
            centred = x - (x @ fractions)[:, None]
            value, score = value + eta[row] - logsumexp(log_hazards), score + centred[:, row]
            information = information + centred * fractions @ centred.T
    return value, score, information


@pytest.mark.parametrize("seed", range(8))
def test_cox_with_ties_and_overflowing_hazards_equals_a_slow_oracle(seed):
    rng = np.random.default_rng(seed)
    x, time, event = rng.normal(size=(2, 30)), rng.integers(1, 12, 30) * 1.0, rng.random(30) < 0.7
    x[0, :4] = rng.choice([-9999, -999, 999, 9999], 4)
    weights, coef, risk_sets = (
        rng.poisson(1, (3, 30)),
        rng.normal(size=(3, 2)),
        RiskSets(time, event),
    )
    likelihood = CoxLikelihood(
        risk_sets, risk_sets.sort_rows(x), risk_sets.sort_rows(weights * 1.0)
    )
    actual = likelihood.evaluate(coef, np.arange(3), InformationPrecision.EXACT)
    for k in range(3):
        rows = np.arange(30).repeat(weights[k])
        expected = compute_efron(x[:, rows], time[rows], event[rows], coef[k])
        for actual_values, expected_values in zip(actual, expected, strict=True):
            assert_allclose(actual_values[k], expected_values, rtol=1e-6, atol=1e-5)


def test_calibration_slope_and_posterior_survive_an_outlier():
    model = fit_model("binomial", add_outlier("binomial", 9999999))
    assert model.validate().to_frame().estimate["calibration_slope"] == pytest.approx(1, abs=1e-3)
    posterior = model.uncertainty(GBSG[:1], method="bayes").to_frame()[["lower", "upper"]]
    assert_allclose(posterior, model.predict_ci(GBSG[:1])[["lower", "upper"]], atol=0.01)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (GBSG.assign(nodes=GBSG.nodes * 1e-310), "value of 'nodes' is 5.1e-309"),
        (add_outlier("binomial", 1.7e18), r"'nodes' has the value 1.7e\+18"),
    ],
)
@pytest.mark.parametrize("method", ["ml", "firth", "lasso"])
def test_value_beyond_double_precision_is_rejected(data, message, method):
    with pytest.raises(cp.DataError, match=message):
        fit_model("binomial", data, method=method)


@pytest.mark.parametrize("link", [LOG, LOGIT], ids=["log", "logit"])
def test_intercept_shift_reaches_its_target(link):
    rng = np.random.default_rng(0)
    linear_predictor = rng.normal(size=(200, 5)) * 10 ** rng.uniform(-1, 2, (200, 1))
    linear_predictor[:, 0] = rng.choice([-1, 1], 200) * 10 ** rng.uniform(0, 7, 200)
    target = rng.uniform(0.01, 0.99, 200)
    shifted = (
        linear_predictor
        + solve_intercept_shift(link, linear_predictor, np.ones(linear_predictor.shape), target)[
            :, None
        ]
    )
    assert_allclose(link.inverse(shifted).mean(1), target, rtol=1e-6)


@pytest.mark.parametrize("outlier_count", [0, 1, 5000])
def test_outliers_are_found_in_a_long_column(outlier_count):
    column = np.random.default_rng(0).normal(size=50_000)
    column[1 : 1 + outlier_count] = 9999
    groups = find_outlier_groups(column[None], GROSS_DISTANCE)
    assert [group.sum() for group in groups] == ([outlier_count] if outlier_count else [])


@pytest.mark.parametrize("seed", range(6))
def test_selection_drops_the_first_of_two_tied_terms(seed):
    """The simulated rows are symmetric in a and b, which are so correlated that one must go."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=150)
    a, b = signal + 0.01 * rng.normal(size=(2, 150))
    y = (rng.random(150) < expit(signal)) * 1
    data = pd.DataFrame({"a": np.r_[a, b], "b": np.r_[b, a], "y": np.r_[y, y]})
    model = ClinicalModel("y ~ a + b", data).fit(select="backward")
    assert list(model.params.index) == ["Intercept", "b"]
