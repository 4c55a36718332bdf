"""Rounding error decides no tie, horizon, threshold or cut-off."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import clinpred as cp
from clinpred.numerics import tolerance
from clinpred.numerics.ranks import bin_ranks, compute_dense_ranks
from clinpred.numerics.splines import compute_harrell_knots

pytestmark = pytest.mark.filterwarnings("ignore::clinpred.ClinpredWarning")
INDEX = np.arange(120)
ENTRY = 400 + INDEX * 17 % 310
DURATION = np.array([11, 23, 50, 7, 34])[INDEX % 5]
HORIZONS = [0.7, 1.1, 2.3, 3.4, 5]
NOISY_TIMES = pd.DataFrame(
    {
        "time": (ENTRY + DURATION) / 10 - ENTRY / 10,
        "dead": (INDEX % 4 != 0) * 1,
        "x": INDEX * 7 % 11 / 10 - INDEX % 5 * 0.3,
        "risk": (1 + INDEX % 7) / 10,
        "hospital": INDEX % 3,
    }
)
EXACT_TIMES = NOISY_TIMES.assign(time=DURATION / 10)
KAPLAN_MEIER = {"censoring_model": "kaplan_meier"}
TIMED = {"outcome": "Surv(time, dead)", "risk": "risk"}


def fit_cox(data):
    return cp.ClinicalModel("Surv(time, dead) ~ x", data).fit()


def add_noise(values, seed=0):
    return values * (1 + np.random.default_rng(seed).integers(-4, 5, len(values)) * 2.0**-52)


def assert_tables_close(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-7, atol=1e-9)


def test_comparisons_are_relative_and_keep_integers_distinct():
    assert tolerance.is_at_least(0.3, 0.1 + 0.2) and not tolerance.is_below(0.3, 0.1 + 0.2)
    assert tolerance.is_at_most(-0.3, -0.1 - 0.2) and not tolerance.is_above(0.1 + 0.2, 0.3)
    assert tolerance.is_below(1e-20, 2e-20) and tolerance.is_below(1e14, 1e14 + 1)
    assert tolerance.is_close(np.inf, np.inf) and not tolerance.is_close(np.nan, np.nan)
    assert tolerance.round_up(np.array([0.07 * 100, 7.001])).tolist() == [7, 8]
    assert tolerance.round_down(np.array([0.29 * 100, 28.999])).tolist() == [29, 28]


@pytest.mark.parametrize("unit", [1e-12, 1, 1e4])
def test_time_ties_depend_on_neither_the_unit_nor_an_outlier(unit):
    times = np.append(NOISY_TIMES.time, 1e13) * unit
    merged = tolerance.merge_tied_times(times)
    assert len(set(merged)) == 6 < len(set(times))
    assert_allclose(merged, times, rtol=1e-13)


def test_one_nearby_time_does_not_move_the_censored_off_the_horizon():
    times = np.r_[np.ones(50), 1 - 1e-7, 10:30]
    assert (tolerance.merge_tied_times(times)[:51] == 1).all()


def test_merging_equals_a_scan_of_the_sorted_values():
    rng = np.random.default_rng(3)
    base = np.r_[rng.normal(size=3000), rng.integers(-50, 50, 3000) / 10]
    values = np.r_[add_noise(base), np.nan, np.inf]
    expected = pd.Series(values).groupby(values.round(12)).transform("quantile", 0.5, "lower")
    assert_array_equal(tolerance.merge_near_ties(values), np.r_[expected[:-2], np.nan, np.inf])


def test_a_time_just_below_zero_is_zero():
    assert tolerance.merge_tied_times(np.array([0.3 - 0.1 - 0.2, 1.5, 2])).tolist() == [0, 1.5, 2]


def test_cox_model_equals_survival(reference):
    expected, model = reference("near_ties"), fit_cox(NOISY_TIMES)
    row = model.summary().to_frame().loc["x"]
    assert_allclose([row.coefficient, row.se], expected["coefficient"] + expected["se"])
    risks = [model.predict({"x": 0}, horizon=horizon).item() for horizon in HORIZONS]
    assert_allclose(risks, expected["risk"])
    statistic = model.proportional_hazards().to_frame().estimate["x"]
    assert_allclose(statistic, expected["zph"], rtol=1e-6)
    indices = (
        model.validate(horizon=2.3, **KAPLAN_MEIER).to_frame().estimate[["harrell_c", "uno_c"]]
    )
    assert_allclose(indices, expected["harrell_c"] + expected["uno_c"])


def test_observed_risk_equals_survfit(reference):
    curves = [
        cp.decision_curve(NOISY_TIMES, **TIMED, **KAPLAN_MEIER, horizon=horizon)
        for horizon in HORIZONS
    ]
    assert_allclose([curve.prevalence for curve in curves], reference("near_ties")["kaplan_meier"])


TIMED_CALLS = {
    "validate": lambda d, h: cp.validate(d, **TIMED, horizon=h).to_frame(),
    "review": lambda d, h: cp.oe_ratio(d, **TIMED, horizon=h, by="hospital").to_frame(),
    "bootstrap": lambda d, h: fit_cox(d).bootstrap(20, horizon=h).to_frame(),
    "risk_curve": lambda d, h: fit_cox(d).risk_curve({"x": 0}, times=[h]).to_frame(),
    "recalibrate": lambda d, h: (
        fit_cox(EXACT_TIMES[:90]).recalibrate(d, method="slope", horizon=h).predict_ci(d, horizon=h)
    ),
}


@pytest.mark.parametrize("name", TIMED_CALLS)
@pytest.mark.parametrize("horizon", [2.3, 5])
@pytest.mark.parametrize("factor", [1 - 1e-14, 1 + 1e-14])
def test_noisy_times_give_the_results_of_exact_times(name, horizon, factor):
    noisy, call = NOISY_TIMES.assign(time=NOISY_TIMES.time * factor), TIMED_CALLS[name]
    assert_tables_close(call(noisy, horizon), call(EXACT_TIMES, horizon))


def test_numbers_at_risk_include_times_at_a_tick():
    axes = [
        cp.validate(data, **TIMED, horizon=5).survival_plot(groups=2)
        for data in (NOISY_TIMES, EXACT_TIMES)
    ]
    actual, expected = ([text.get_text() for text in ax.texts] for ax in axes)
    assert actual == expected and len(actual) > 10


def test_survival_plot_keeps_groups_whose_risks_round_alike():
    data = EXACT_TIMES.assign(risk=0.3 + INDEX % 3 * 1e-5)
    ax = cp.validate(data, **TIMED, horizon=5).survival_plot(groups=3)
    assert sum(text.get_text() == "40" for text in ax.texts) == 3


RISK_CALLS = {
    "measures": lambda v: v.to_frame(),
    "classify": lambda v: v.classify(0.1 + 0.2).table,
    "risk_groups": lambda v: v.risk_groups(np.arange(0.1, 0.65, 0.1)).to_frame(),
    "decision_curve": lambda v: v.decision_curve().to_frame(),
    "quantile_groups": lambda v: v.calibration.groups(4),
    "deciles": lambda v: v.calibration.groups(10),
    "tests": lambda v: v.calibration_tests().to_frame(),
    "brier_parts": lambda v: v.brier_parts().to_frame(),
    "roc_curve": lambda v: v.roc_curve(),
}


@pytest.mark.parametrize("name", RISK_CALLS)
@pytest.mark.parametrize("row_count", [300, 20_000])
def test_noisy_risks_give_the_results_of_exact_risks(name, row_count):
    rng = np.random.default_rng(2)
    risk = rng.integers(1, 8, row_count) / 10
    data = {"y": (rng.random(row_count) < risk) * 1, "exact": risk, "noisy": add_noise(risk)}
    results = (cp.validate(data, outcome="y", risk=column) for column in ("noisy", "exact"))
    assert_tables_close(*map(RISK_CALLS[name], results))


@pytest.mark.parametrize("cutoffs", [None, [0.2, 0.3]])
def test_noise_reclassifies_nobody(cutoffs):
    data = EXACT_TIMES.assign(noisy=add_noise(EXACT_TIMES.risk))
    comparison = cp.compare({"a": "risk", "b": "noisy"}, data, outcome="dead")
    assert (comparison.to_frame().estimate == 0).all()
    assert (comparison.reclassification(cutoffs).to_frame().estimate == 0).all()


def test_thresholds_from_arange_are_decimals():
    thresholds = np.r_[np.arange(0.05, 0.36, 0.05), 0.15, 0.3 - 0.1 - 0.2]
    curve = cp.decision_curve(EXACT_TIMES, outcome="dead", risk="risk", thresholds=thresholds)
    assert curve.thresholds.tolist() == [0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35]


def test_a_model_that_treats_everyone_does_not_beat_treat_all():
    data = EXACT_TIMES.assign(risk=0.3 + INDEX / 200)
    curve = cp.decision_curve(data, **TIMED, horizon=2.3, thresholds=np.arange(1, 30) / 100)
    assert set(curve.evpi().best) == {"treat all"}


def test_one_outlier_does_not_tie_all_other_scores_in_a_resample():
    scores = np.append(np.random.default_rng(4).normal(size=700), 1e6)
    assert np.bincount(bin_ranks(scores, 256)).max() < 20


def test_extreme_risks_keep_their_order():
    risks = expit(np.r_[-300:33:0.5])
    assert_array_equal(compute_dense_ranks(risks)[0], np.arange(len(risks)))
    assert compute_dense_ranks(np.array([0.3, 0.1 + 0.2, 0.3 + 1e-11]))[0].tolist() == [0, 0, 1]


@pytest.mark.parametrize("largest", [6, 30])
def test_knots_ignore_noise_in_heaped_values(largest):
    x = np.r_[np.ones(150), 1 + np.arange(450) % largest] / 10
    assert_allclose(compute_harrell_knots(add_noise(x), None, 4), compute_harrell_knots(x, None, 4))


def test_a_computed_count_is_whole():
    data = {"count": [0.07 * 100, 0.29 * 100, 0, 3], "expected": [5, 20, 1, 2]}
    assert cp.validate(data, outcome="count", risk="expected", family="poisson").events == 39
