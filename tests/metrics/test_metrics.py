import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, ndtri
from scipy.stats import chi2, rankdata

import clinpred as cp
from clinpred.numerics.arrays import compute_quantiles
from clinpred.numerics.inference.cell_intervals import compute_long_tailed_interval
from clinpred.numerics.ranks import compute_dense_ranks


@pytest.fixture(scope="module")
def r(reference):
    return reference("models")["validation"]


@pytest.fixture(scope="module")
def validation(relapse, wilms):
    return relapse.validate(wilms[1])


def test_estimates_and_errors_equal_r(validation, r, relapse):
    assert_allclose(
        validation.to_frame().estimate[list(r["estimates"])],
        list(r["estimates"].values()),
        atol=1e-7,
    )
    assert_allclose(
        [validation.estimates[name].se for name in r["se"]], list(r["se"].values()), rtol=1e-6
    )
    apparent = relapse.validate().to_frame().estimate
    assert apparent["r2_nagelkerke"] == pytest.approx(r["apparent_r2"], abs=1e-7)


def test_band_equals_glm_on_a_spline(validation, r):
    link = np.array(r["band"]["link"])[:, None] + np.outer(r["band"]["se"], [0, -1, 1]) * ndtri(
        0.975
    )
    assert_allclose(validation.calibration.at([0.1, 0.3]).iloc[:, 1:], expit(link), atol=1e-7)
    assert validation.calibration.of_100(0.3).startswith(
        f"Of 100 people given a risk of 30%, about {100 * expit(link[1, 0]):.0f} have the event"
    )
    with pytest.raises(cp.ClinpredError, match="Nobody was given a prediction near 0.99"):
        validation.calibration.of_100(0.99)


def test_lowess_equals_val_prob(relapse, wilms, r):
    actual = relapse.validate(wilms[1], smoother="lowess").to_frame().estimate
    assert_allclose(actual[list(r["lowess"])], list(r["lowess"].values()), atol=1e-6)


def test_tests_equal_r_and_never_claim_calibration(validation, r):
    tests = validation.calibration_tests()
    assert_allclose(
        tests.to_frame().estimate, [r["hosmer_lemeshow"], r["spiegelhalter"]], rtol=1e-6
    )
    assert list(tests.to_frame().reading) == [
        "evidence of miscalibration",
        "inconclusive",
    ]
    assert "good" not in repr(tests) and "well" not in repr(tests)


def test_counts_equal_r(reference):
    data, r = cp.datasets.load("medpar"), dict(reference("models")["counts"])
    data["days"] = 1 + (data.index + 1) % 5
    formula = "los ~ C(type) + hmo + age80 + offset(log(days))"
    validation = cp.ClinicalModel(formula, data, family="poisson").fit().validate(data[:700])
    assert validation.estimates["calibration_slope"].se == pytest.approx(
        r.pop("slope_se"), rel=1e-6
    )
    assert_allclose(validation.to_frame().estimate[list(r)], list(r.values()), rtol=1e-7)
    assert "as much as a Poisson" in repr(validation)


def test_binary_measures_against_manual_calculation():
    data = pd.DataFrame({"y": [0, 0, 1, 1], "p": [0.1, 0.5, 0.5, 0.9]})
    actual = cp.validate(data, outcome="y", risk="p").to_frame().estimate
    expected = {
        "auc": 3.5 / 4,
        "oe_ratio": 1,
        "calibration_intercept": 0,
        "brier": 0.13,
        "null_brier": 0.25,
        "scaled_brier": 0.48,
        "log_loss": -np.log(0.9 * 0.5) / 2,
        "r2_nagelkerke": (1 - 0.25 / 0.45) / 0.75,
    }
    assert_allclose(actual[list(expected)], list(expected.values()), atol=1e-10)


def test_continuous_measures_against_manual_calculation():
    data = pd.DataFrame({"y": [1, 3, 5, 7], "p": [1, 2, 3, 4]})
    actual = cp.validate(data, outcome="y", risk="p", family="gaussian").to_frame().estimate
    names = ["calibration_intercept", "calibration_slope", "rmse", "mae", "r2", "emax"]
    assert_allclose(actual[names], [1.5, 2, np.sqrt(3.5), 1.5, 1 - 14 / 20, 3], atol=1e-8)


patients = st.lists(
    st.tuples(
        st.integers(0, 1), st.sampled_from([0, 0.01, 0.2, 0.35, 0.5, 0.7, 1]), st.integers(1, 4)
    ),
    min_size=1,
    max_size=40,
).map(lambda rows: pd.DataFrame(rows, columns=["y", "p", "w"]))
STABLE = ["auc", "oe_ratio", "calibration_intercept", "brier", "scaled_brier", "log_loss"]


@given(patients)
def test_frequency_weights_equal_repeated_rows_in_any_order(data):
    weighted = cp.validate(data, outcome="y", risk="p", weights="w", weight_type="frequency")
    repeated = cp.validate(data.loc[data.index.repeat(data.w)][::-1], outcome="y", risk="p")
    assert (weighted.n, weighted.events) == (repeated.n, repeated.events)
    a, b = weighted.to_frame(), repeated.to_frame()
    assert_allclose(a.loc[STABLE], b.loc[STABLE], rtol=1e-5, atol=1e-6)
    assert not (a.lower > a.estimate + 1e-9).any() and not (a.upper < a.estimate - 1e-9).any()


@given(patients.filter(lambda frame: frame.y.nunique() == 2))
def test_auc_equals_a_count_of_all_pairs(data):
    deviations = data.p[data.y == 1].to_numpy()[:, None] - data.p[data.y == 0].to_numpy()
    actual = cp.validate(data, outcome="y", risk="p").to_frame().estimate["auc"]
    assert actual == pytest.approx((np.sign(deviations).mean() + 1) / 2)


def test_every_measure_and_curve_follows_frequency_weights(simulate_cohort):
    data = simulate_cohort(400).assign(w=lambda frame: 1 + frame.index % 3)
    weighted = cp.validate(data, outcome="y", risk="truth", weights="w", weight_type="frequency")
    repeated = cp.validate(data.loc[data.index.repeat(data.w)], outcome="y", risk="truth")
    assert_allclose(weighted.to_frame(), repeated.to_frame(), atol=1e-6)
    assert_allclose(weighted.calibration.groups(), repeated.calibration.groups(), atol=1e-9)
    assert_allclose(weighted.roc_curve(), repeated.roc_curve(), atol=1e-12)


def test_sampling_errors_equal_the_jackknife(simulate_cohort):
    data = simulate_cohort(300).assign(w=lambda frame: 1 + 4 * (1 - frame.y))
    options = {"outcome": "y", "risk": "truth", "weights": "w", "weight_type": "sampling"}
    actual = cp.validate(data, **options).estimates
    leave_one_out = pd.DataFrame(
        [cp.validate(data.drop(k), **options).to_frame().estimate for k in data.index]
    )
    for name in [*STABLE, "calibration_slope", "r2_nagelkerke"]:
        assert actual[name].se == pytest.approx(leave_one_out[name].std() * np.sqrt(298), rel=0.05)


def test_bootstrap_intervals_agree_with_analytic_ones(validation, relapse, wilms):
    resampled, analytic = relapse.validate(wilms[1], n_boot=1000).to_frame(), validation.to_frame()
    assert resampled.estimate.equals(analytic.estimate)
    assert_allclose(resampled.upper - resampled.lower, analytic.upper - analytic.lower, rtol=0.15)


def test_roc_curve_has_the_auc_as_its_area(validation):
    roc = validation.roc_curve()
    area = np.trapezoid(roc.sensitivity, roc.specificity)
    assert area == pytest.approx(validation.to_frame().estimate["auc"])


def test_development_data_are_recognised_in_any_order(relapse, wilms, tmp_path):
    loaded = cp.ClinicalModel.load(relapse.save(tmp_path / "model.json"))
    assert loaded.validate(wilms[0][::-1]).title.startswith("Apparent")
    assert not loaded.validate(wilms[1]).apparent


@pytest.mark.parametrize("intercept", [-5.2, 0])
def test_calibration_plot_fits_the_prevalence(intercept, simulate_cohort):
    data = simulate_cohort(20_000, intercept=intercept)
    ax = cp.validate(data, outcome="y", risk="truth").calibration_plot()
    assert data.truth.quantile(0.99) <= ax.get_xlim()[1] <= 2 * data.truth.quantile(0.999)
    assert {"Event", "No event"} <= {text.get_text() for text in ax.texts}


@pytest.mark.filterwarnings("ignore::clinpred.ClinpredWarning")
def test_own_rows_stay_apparent_however_they_are_thinned(simulate_cohort):
    data = simulate_cohort(300).assign(site=lambda frame: frame.site.mask(frame.index == 0))
    data["noise"] = np.where(data.index % 4 == 0, np.nan, data.index % 2)
    model = cp.ClinicalModel("y ~ x0 + x1 + noise", data).fit(select="backward")
    assert "noise" not in model.params and model.validate().n == 225
    assert model.validate().apparent and model.validate(by="site").apparent
    assert model.validate(data[data.x0 > 0]).apparent
    assert not model.validate(data.assign(y=data.y.to_numpy()[::-1])).apparent


def test_a_new_table_of_frequencies_is_not_the_old_one():
    old = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "w": [30, 10, 10, 30]})
    model = cp.ClinicalModel("y ~ x", old, weights="w", weight_type="frequency").fit()
    assert model.validate(old.copy()).apparent
    assert not model.validate(old.assign(w=[20, 20, 15, 25])).apparent


@pytest.mark.parametrize(
    "options", [{"outcome": "y"}, {"outcome": "Surv(time, status)", "horizon": 1}]
)
def test_the_auc_alone_is_that_of_validate(options, simulate_cohort):
    auc_result, validation_result = (
        call(simulate_cohort(300), risk="truth", level=0.8, **options)
        for call in (cp.auc, cp.validate)
    )
    assert auc_result.to_frame().equals(validation_result.to_frame().loc[["auc"]])


def test_ranks_tell_apart_neighbouring_numbers_of_either_sign():
    rng = np.random.default_rng(0)
    steps = 1 + rng.integers(0, 50, (3, 200)) * np.finfo(float).eps
    values = steps * rng.choice([-2, -0.0, 0, 0.3], (3, 200))
    ranks, size = compute_dense_ranks(values, exact=True)
    assert (ranks == rankdata(values, "dense", axis=1) - 1).all() and size == ranks.max() + 1


@pytest.mark.parametrize(("outcome", "horizon"), [("y", None), ("Surv(time, status)", 1)])
def test_many_chunks_equal_one_chunk_with_weights(outcome, horizon, simulate_cohort):
    data, options = simulate_cohort(400), {"outcome": outcome, "risk": "truth", "horizon": horizon}
    small_sample = cp.validate(data.assign(w=90), weights="w", weight_type="frequency", **options)
    large_sample = cp.validate(pd.concat([data] * 90), **options)
    assert_allclose(large_sample.to_frame(), small_sample.to_frame(), rtol=1e-5)


def test_the_long_tailed_interval_of_rare_equal_terms_is_garwoods():
    values, weights = np.array([0.0, 1.0]), np.array([1e8 - 20_000, 20_000])
    actual = np.array(compute_long_tailed_interval(values, weights, weights, 0.9)) * 1e8
    assert_allclose(actual, chi2.ppf([0.05, 0.95], [40_000, 40_002]) / 2, rtol=1e-5)


def test_rmse_of_overdispersed_counts_is_covered():
    rng, ones, covered_count = np.random.default_rng(0), np.ones(200), 0
    truth = np.exp(0.32) + np.exp(1.28)  # a geometric count's variance, m + m^2, with m lognormal
    for mean in rng.lognormal(0, 0.8, (400, 200)):
        errors = (rng.poisson(rng.exponential(mean)) - mean) ** 2
        lower, upper = compute_long_tailed_interval(errors, ones, ones, 0.95)
        covered_count += lower <= truth <= upper
    assert covered_count / 400 >= 0.93


def test_rmse_of_counts_follows_weights_and_level(simulate_cohort):
    data = simulate_cohort(200).assign(w=np.arange(200) % 3 + 1)

    def estimate_rmse(data, **options):
        validation = cp.validate(data, outcome="count", risk="truth", family="poisson", **options)
        return validation.to_frame().loc["rmse"]

    weighted = estimate_rmse(data, weights="w", weight_type="frequency")
    assert_allclose(weighted, estimate_rmse(data.loc[data.index.repeat(data.w)]))
    wide, narrow = estimate_rmse(data), estimate_rmse(data, level=0.8)
    assert wide.lower < narrow.lower < narrow.estimate < narrow.upper < wide.upper


def test_the_null_brier_score_has_an_interval_at_a_prevalence_of_a_half():
    data = pd.DataFrame({"y": [0, 1] * 50, "risk": np.linspace(0.3, 0.7, 100)})
    actual = cp.validate(data, outcome="y", risk="risk").to_frame().loc["null_brier"]
    assert actual.tolist() == pytest.approx([0.25, 0.40383 * 0.59617, 0.25], abs=1e-5)


@pytest.mark.parametrize("digits", [0, 9])
@pytest.mark.parametrize("where", [[0, 0.25, 0.5, 0.75, 1], [0.9, 0.5], [1e-5, 0.5, 0.500005]])
def test_quantiles_of_many_values_equal_numpy(digits, where):
    values = np.random.default_rng(0).normal(size=(1, 150_001)).round(digits)
    before = values.copy()
    actual = compute_quantiles(values, None, np.array(where))
    assert actual[0] == pytest.approx(np.quantile(values, where), abs=1e-12)
    assert (values == before).all()


@pytest.mark.parametrize("smoother", ["spline", "lowess"])
def test_ici_if_calibrated_is_the_mean_ici_of_true_risks(smoother):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"risk": 1 / (1 + np.exp(1.2 - rng.normal(size=200)))})
    options = {"outcome": "y", "risk": "risk", "smoother": smoother}
    samples = [data.assign(y=rng.random(200) < data.risk) for _ in range(60)]
    values = [cp.validate(sample, **options).estimates["ici"].value for sample in samples]
    # It depends on the predictions, and not on how far the outcomes depart from them.
    validation = cp.validate(data.assign(y=rng.random(200) < data.risk**0.5), **options)
    estimate, lower, upper = validation.to_frame().loc["ici_if_calibrated"]
    assert estimate == pytest.approx(np.mean(values), rel=0.15)
    assert lower < np.median(values) < upper < validation.estimates["ici"].value
    assert "ici_if_calibrated" in repr(validation)


def test_ici_if_calibrated_of_a_constant_risk_is_that_of_a_proportion(tmp_path):
    """The mean absolute error of a proportion is its standard error times root 2 / pi."""
    data = pd.DataFrame({"y": np.arange(400) < 200, "risk": 0.5})
    validation = cp.validate(data, outcome="y", risk="risk")
    expected = 0.025 * (2 / np.pi) ** 0.5
    assert validation.to_frame().estimate["ici_if_calibrated"] == pytest.approx(expected, rel=0.03)
    assert "ICI if perfect" in validation.report(tmp_path / "report.html").read_text()
