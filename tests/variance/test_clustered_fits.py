"""Fits with clusters and survey strata, against tests/reference/design_variance.R."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import clinpred as cp
from clinpred.errors import ClinpredError, ClinpredWarning, DataError
from clinpred.fitting.inspection.fitted_rows import FittedRows
from clinpred.fitting.inspection.residuals import compute_binned_residuals
from clinpred.fitting.solver import design_covariance
from tests.cases import fit_model

MODELS = {
    "binomial": ("y", {}),
    "probit": ("y", {"link": "probit"}),
    "poisson": ("count", {"family": "poisson"}),
    "gaussian": ("cost", {"family": "gaussian"}),
    "gamma": ("cost", {"family": "gamma", "link": "log"}),
}
SURVEY = {"weights": "w", "weight_type": "sampling", "survey_strata": "stratum"}
COX = "Surv(time, status) ~ x + large"


@pytest.fixture(scope="module")
def expected(reference):
    return reference("design_variance")


@pytest.fixture(scope="module")
def data(expected):
    return pd.DataFrame(expected["data"])


def compute_jackknife_covariance(estimate, data):
    """Return the covariance of ``estimate(rows)`` from refits without each centre."""
    errors = np.array([estimate(data[data.centre != c]) - estimate(data) for c in range(1, 13)])
    return errors.T @ errors * 11 / 12


@pytest.mark.parametrize("name", MODELS)
def test_cluster_covariance_equals_r(data, expected, name):
    outcome, options = MODELS[name]
    for kind, small_sample in (("hc0", False), ("one_step", True)):
        model = fit_model(
            f"{outcome} ~ x + large", data, cluster="centre", small_sample=small_sample, **options
        )
        assert_allclose(model.cov_params(), expected["glms"][name][kind], rtol=1e-5)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("kind", "cluster"), [("clustered", "centre"), ("unclustered", None)])
def test_survey_covariance_and_p_values_equal_svyglm(data, expected, name, kind, cluster):
    outcome, options = MODELS[name]
    model = fit_model(
        f"{outcome} ~ x + large", data, cluster=cluster, small_sample=False, **SURVEY, **options
    )
    assert_allclose(model.cov_params(), expected["glms"][name][kind]["covariance"], rtol=1e-5)
    assert_allclose(model.pvalues, expected["glms"][name][kind]["p_values"], rtol=1e-4)


def test_linear_covariance_equals_the_exact_jackknife(data, expected):
    model = fit_model("cost ~ x + large", data, family="gaussian", cluster="centre")
    assert_allclose(model.cov_params(), expected["jackknife"], rtol=1e-8)
    model = fit_model("cost ~ x + large", data, family="gaussian", cluster="centre", **SURVEY)
    assert_allclose(model.cov_params(), expected["jkn"], rtol=1e-8)


def test_a_survey_keeps_a_cluster_whose_rows_are_all_excluded(data, expected):
    incomplete = data.assign(x=data.x.where(data.centre != 3))
    with pytest.warns(ClinpredWarning, match="x: 9"):
        model = fit_model("y ~ x", incomplete, cluster="centre", small_sample=False, **SURVEY)
    assert_allclose(model.cov_params(), expected["domain"], rtol=1e-6)


def test_nested_test_equals_regtermtest(data, expected):
    design = {"cluster": "centre", "small_sample": False, **SURVEY}
    models = {
        name: fit_model(formula, data, **design)
        for name, formula in {"small": "y ~ 1", "large": "y ~ x + large"}.items()
    }
    test = cp.compare(models).tests["large"]
    assert (test.name, test.p_value) == ("wald", pytest.approx(expected["joint_p_value"]))


def test_cox_covariance_equals_coxph_and_svycoxph(data, expected):
    model = fit_model(COX, data, cluster="centre", small_sample=False)
    assert_allclose(model.cov_params() * 11 / 12, expected["cox"], rtol=1e-6)
    model = fit_model(COX, data, cluster="centre", small_sample=False, **SURVEY)
    assert_allclose(model.cov_params(), expected["survey_cox"], rtol=1e-6)


def estimate_log_hazards(model):
    patients = {"x": [-1, 1.5], "large": [0, 1]}
    return np.log(-np.log1p(-model.predict(patients, horizon=10, allow_extrapolation=True).values))


def get_log_hazard_variances(model):
    coefficients = model.equation.compute_coefficients_at(10)
    return coefficients.compute_variance(np.array([[1, 1], [-1, 1.5], [0, 1]]))


def test_cox_risk_variance_equals_that_from_numerical_influences(data):
    untied = data.assign(time=data.time + np.linspace(0, 0.5, len(data)))

    def estimate(centre, step):
        rows = untied.assign(w=1 + step * (untied.centre == centre))
        return estimate_log_hazards(fit_model(COX, rows, weights="w", weight_type="sampling"))

    influences = np.array([(estimate(c, 1e-4) - estimate(c, -1e-4)) / 2e-4 for c in range(1, 13)])
    model = fit_model(COX, untied, cluster="centre", small_sample=False)
    assert_allclose(get_log_hazard_variances(model), (influences**2).sum(0) * 12 / 11, rtol=0.02)


def test_cox_risk_variance_is_near_that_of_the_exact_jackknife(data, monkeypatch):
    exact = compute_jackknife_covariance(lambda d: estimate_log_hazards(fit_model(COX, d)), data)
    variances = get_log_hazard_variances(fit_model(COX, data, cluster="centre"))
    assert_allclose(variances, exact.diagonal(), rtol=0.25)
    monkeypatch.setattr(design_covariance, "_MAX_BASELINE_CELLS", 1)
    interpolated = get_log_hazard_variances(fit_model(COX, data, cluster="centre"))
    assert_allclose(interpolated, variances, rtol=0.1)


def test_the_mean_of_equal_clusters_has_the_t_interval_of_their_means():
    rows = {"y": [1, 3, 4, 6, 10, 12], "centre": [*"aabbcc"]}
    model = fit_model("y ~ 1", rows, family="gaussian", cluster="centre")
    half_width = stats.t.ppf(0.975, 2) * np.sqrt(21 / 3)  # means 2, 5 and 11 have variance 21
    assert_allclose(model.conf_int().iloc[0], [6 - half_width, 6 + half_width])
    assert_allclose(model.predict_ci(rows).upper, 6 + half_width)


@pytest.mark.parametrize("formula", ["y ~ x + large", "Surv(time, status) ~ x + large"])
def test_copies_of_rows_within_clusters_add_no_precision(data, formula):
    untied = data.assign(time=data.time + np.linspace(0, 0.5, len(data)))
    single, double = (
        fit_model(formula, rows, cluster="centre") for rows in (untied, pd.concat([untied] * 2))
    )
    tolerance = 0.03 if "Surv" in formula else 1e-6  # copies are ties, which Efron's method adjusts
    assert_allclose(double.conf_int(), single.conf_int(), rtol=tolerance)


def test_frequency_weights_equal_repeated_rows(data):
    counts = data.assign(n=np.ceil(data.w))
    weighted = fit_model(COX, counts, cluster="centre", weights="n", weight_type="frequency")
    repeated = fit_model(COX, counts.loc[counts.index.repeat(counts.n)], cluster="centre")
    assert_allclose(weighted.conf_int(), repeated.conf_int(), rtol=1e-6)
    assert_allclose(get_log_hazard_variances(weighted), get_log_hazard_variances(repeated))


def test_a_predictor_of_few_clusters_has_few_degrees_of_freedom():
    rng = np.random.default_rng(0)
    centre = np.arange(20).repeat(30)
    rows = {"centre": centre, "rare": 1.0 * (centre < 3), "x": rng.normal(size=600)}
    rows["y"] = rng.normal(size=20)[centre] + rng.normal(size=600)
    tests = fit_model("y ~ x + rare", rows, family="gaussian", cluster="centre").summary().tests
    assert tests.denominator_df["rare"] < 4 and tests.denominator_df["x"] > 12


@pytest.mark.parametrize("outcome", ["y", "Surv(time, status)"])
def test_an_intercept_for_each_cluster_keeps_its_variance(data, outcome):
    rows = data[data.large == 1]
    clustered, independent = (
        fit_model(f"{outcome} ~ x + C(centre)", rows, cluster=cluster).summary().to_frame().se
        for cluster in ("centre", None)
    )
    is_centre = clustered.index.str.contains("centre")
    assert_allclose(clustered[is_centre], independent[is_centre], rtol=0.2)


def test_firth_keeps_the_variance_of_a_separated_level(data):
    rows = data.assign(marker=1.0 * ((data.y == 0) & (data.index % 7 == 0)))
    clustered, independent = (
        cp.ClinicalModel("y ~ x + marker", rows, cluster=cluster).fit("firth").cov_params()
        for cluster in ("centre", None)
    )
    assert clustered.marker["marker"] > 0.8 * independent.marker["marker"]


def test_a_term_with_more_coefficients_than_clusters_has_no_test(data):
    tests = fit_model("y ~ rcs(x, 5)", data[data.centre < 5], cluster="centre").summary().tests
    assert np.isnan(tests.p_value.iloc[0])


@pytest.mark.parametrize("formula", ["y ~ x + large", COX, "Surv(time, status) ~ 1"])
def test_a_loaded_model_keeps_its_design_and_intervals(data, formula, tmp_path):
    model = fit_model(formula, data, cluster="centre", survey_strata="stratum")
    assert model.equation.population.weighting.units is None
    model.save(tmp_path / "model.json", allow_disclosure=True)
    loaded = cp.ClinicalModel.load(tmp_path / "model.json")
    horizon = {"horizon": 10} if "Surv" in formula else {}
    assert_allclose(
        loaded.predict_ci(data, **horizon).upper, model.predict_ci(data, **horizon).upper
    )
    assert "clusters in centre and the survey strata in stratum" in str(loaded.summary())


def test_results_has_the_design_based_covariance(data):
    model = fit_model("y ~ x + large", data, cluster="centre", small_sample=False, **SURVEY)
    assert_allclose(model.results.cov_params(), model.cov_params())
    assert_allclose(model.results.conf_int(), model.conf_int(), rtol=1e-6)
    assert "cluster" in str(model.results.summary())


@pytest.mark.parametrize("as_array", [False, True])
def test_a_clustered_statsmodels_fit_keeps_its_clusters(data, as_array):
    groups = data.centre.to_numpy() if as_array else data.centre
    results = smf.logit("y ~ x", data).fit(disp=0, cov_type="cluster", cov_kwds={"groups": groups})
    model = cp.ClinicalModel.from_statsmodels(results)
    assert_allclose(model.cov_params(), fit_model("y ~ x", data, cluster="centre").cov_params())


@pytest.mark.parametrize("formula", ["y ~ x", "Surv(time, status) ~ x"])
def test_a_new_slope_for_one_predictor_has_the_intervals_of_a_refit(data, formula):
    model, horizon = fit_model(formula, data[::2]), {"horizon": 10} if "Surv" in formula else {}
    updated, refitted = (
        model.recalibrate(data, method=method, cluster="centre").predict_ci(data, **horizon)
        for method in ("slope", "refit")
    )
    assert_allclose(updated[["lower", "upper"]], refitted[["lower", "upper"]], atol=2e-3)


def test_tests_and_selection_ignore_copies_of_rows(data):
    copies = pd.concat([data] * 6, ignore_index=True)
    formula = "y ~ x + large + w + stratum"
    single, repeated, independent = (
        cp.ClinicalModel(formula, rows, cluster=cluster).fit(select="backward").params
        for rows, cluster in ((data, "centre"), (copies, "centre"), (copies, None))
    )
    assert list(repeated.index) == list(single.index) != list(independent.index)
    model = fit_model(formula, data[::2])
    single, repeated = (
        model.recalibrate(rows, method="closed_test", cluster="centre").equation.history[-1].details
        for rows in (data, copies)
    )
    assert repeated == pytest.approx(single)


def test_tuning_and_shrinkage_keep_clusters_together():
    rng = np.random.default_rng(0)
    patients = pd.DataFrame(rng.normal(size=(60, 10))).add_prefix("x")
    patients = patients.assign(y=rng.integers(2, size=60), patient=np.arange(60))
    rows = pd.concat([patients] * 8, ignore_index=True)
    for options in ({"method": "ridge"}, {"shrink": True, "n_boot": 30}):
        clustered, independent = (
            cp.ClinicalModel("y ~ . - patient", rows, cluster=cluster).fit(**options).params[1:]
            for cluster in ("patient", None)
        )
        assert np.linalg.norm(clustered) < 0.6 * np.linalg.norm(independent)


def test_proportional_hazards_test_ignores_copies_of_rows():
    rows = cp.datasets.load("gbsg")
    formula = "Surv(rfstime, status) ~ age + hormon"
    independent = fit_model(formula, rows).proportional_hazards().to_frame().iloc[:, :3]
    single, repeated = (
        fit_model(formula, table, cluster="pid").proportional_hazards().to_frame().iloc[:, :3]
        for table in (rows, pd.concat([rows] * 3))
    )
    assert_allclose(repeated.p_value, single.p_value, rtol=0.02)
    assert_allclose(single.iloc[:, 0], independent.iloc[:, 0], rtol=0.3)


def test_residual_limits_ignore_copies_of_rows(data):
    def compute_limit(rows, cluster):
        model = fit_model("y ~ x", rows, cluster=cluster).development
        fitted_rows = FittedRows.from_model(model, "test")
        return compute_binned_residuals(fitted_rows, rows.large.to_numpy(), 0.95).limit

    data, repeated = pd.concat([data] * 2), pd.concat([data] * 8)
    assert_allclose(compute_limit(repeated, "centre"), compute_limit(data, "centre"))
    assert_allclose(compute_limit(repeated, None), compute_limit(data, None) / 2)


def test_rows_without_a_cluster_are_counted_and_dot_omits_the_design(data):
    rows = data[["y", "x", "centre", "stratum"]].assign(centre=data.centre.where(data.index > 0))
    with pytest.warns(ClinpredWarning, match="centre: 1"):
        model = fit_model("y ~ .", rows, cluster="centre", survey_strata="stratum")
    assert list(model.params.index) == ["Intercept", "x"]


def test_identifiers_may_restart_in_each_stratum(data):
    rows = data.assign(psu=data.groupby("stratum").centre.rank("dense"))
    restarted, unique = (fit_model("y ~ x", rows, cluster=c, **SURVEY) for c in ("psu", "centre"))
    assert_allclose(restarted.conf_int(), unique.conf_int())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cluster": "large"}, DataError, "has 2 clusters"),
        ({"cluster": "center"}, DataError, "Did you mean 'centre'"),
        ({"cluster": "centre", "survey_strata": "first"}, DataError, "one cluster of 'centre'"),
        ({"cluster": "centre", "survey_strata": "crossed"}, DataError, "in several strata"),
        ({"cluster": "centre", "survey_strata": "centre"}, ClinpredError, "are both"),
        ({"small_sample": False}, ClinpredError, "does not apply without"),
        ({**SURVEY, "weights": "time", "weight_type": "frequency"}, ClinpredError, "frequencies"),
    ],
)
def test_an_invalid_design_is_rejected(data, options, error, message):
    rows = data.assign(first=data.centre == 1, crossed=data.index > 50)
    with pytest.raises(error, match=message):
        fit_model("y ~ x", rows, **options)
