from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import clinpred as cp
from clinpred.errors import ClinpredError, ClinpredWarning
from clinpred.metrics.utility.decision_curve import build_decision_curve
from clinpred.metrics.utility.positives import count_positives
from clinpred.numerics.inference.cell_intervals import (
    compute_cell_interval,
    compute_expected_gain,
    compute_skewed_interval,
    count_thresholds_reached,
)

LIMITS = ["estimate", "lower", "upper"]
TIMED = {"outcome": "Surv(time, cause)", "horizon": 60}
KAPLAN_MEIER = {**TIMED, "event": 1, "censoring_model": "kaplan_meier"}
TINY = {"y": [1, 1, 0, 0, 0], "r": [0.9, 0.1, 0.2, 0.6, 0.1]}


def pivot_estimates(table):
    return table.pivot(index="threshold", columns="strategy", values="estimate")


def test_five_patients_against_manual_calculation_with_a_risk_at_the_threshold(name_predictions):
    table = build_decision_curve(name_predictions(TINY, "r"), thresholds=0.2, harm=0.01).to_frame()
    assert list(table.strategy) == ["r", "treat all", "treat none"]
    assert_allclose(table.estimate, [0.2 - 0.4 / 4 - 0.01, 0.4 - 0.6 / 4, 0])
    assert_allclose(table.standardised, table.estimate / 0.4)
    assert_allclose(table.interventions_avoided, (table.estimate - 0.25) * 4, atol=1e-12)
    assert table.loc[2, LIMITS].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("case", "options"),
    [("plain", {}), ("harm", {"harm": {"c": 0.02}}), ("prevalence", {"prevalence": 0.04})],
)
def test_equals_dcurves(wilms_scores, name_predictions, reference, case, options):
    grid = [k / 20 for k in range(1, 16)]
    reference_values = pd.DataFrame(reference("decision_curves")[case])
    package_values = build_decision_curve(
        name_predictions(wilms_scores, "a", "c"), thresholds=grid, **options
    ).to_frame()
    assert_allclose(package_values.estimate, reference_values.net_benefit, atol=1e-9)
    assert_allclose(
        package_values.interventions_avoided, reference_values.net_intervention_avoided, atol=1e-9
    )


def test_a_yes_no_test_at_threshold_zero_equals_dcurves(wilms_scores, name_predictions, reference):
    data = wilms_scores.assign(test=wilms_scores.histol == 2)
    table = build_decision_curve(
        name_predictions(data, "test"), thresholds=[0, 0.1], harm=0.01
    ).to_frame()
    assert_allclose(table.estimate, reference("decision_curves")["yes_no_test"]["net_benefit"])
    assert table.estimate[0] == pytest.approx((data.test & (data.y == 1)).mean() - 0.01)


def test_time_to_event_equals_dcurves(breast, reference):
    grid, data = [0.25, 0.4, 0.6], breast.assign(cause=breast.recur)
    reference_values = pd.DataFrame(reference("decision_curves")["time_to_event"])
    package_values = cp.decision_curve(
        data, risk=["new"], **KAPLAN_MEIER, thresholds=grid
    ).to_frame()
    assert_allclose(package_values.estimate, reference_values.net_benefit, atol=1e-9)


def test_competing_risks_equal_aalen_johansen_in_r(breast, reference):
    curve = cp.decision_curve(breast, risk=["new"], **KAPLAN_MEIER, thresholds=[0.25, 0.4, 0.6])
    assert_allclose(
        pivot_estimates(curve.to_frame()).new, reference("utility")["competing_benefit"]
    )


def test_sampling_weights_equal_the_survey_package(wilms_scores, name_predictions, reference):
    benefit = build_decision_curve(
        name_predictions(wilms_scores, "c", kind="sampling"), thresholds=0.2
    ).benefit
    se = np.sqrt(benefit.positives.compute_variance(benefit.compute_gradient(0)))
    assert_allclose([benefit.values[0, 0], se[0]], reference("utility")["sampled_benefit"])


def test_a_sensitive_and_a_specific_test_cross_at_the_prevalence(name_predictions):
    rank = np.arange(100)
    cases = pd.DataFrame({"y": 1, "sensitive": rank < 99, "specific": rank < 50})
    controls = pd.DataFrame({"y": 0, "sensitive": rank >= 50, "specific": rank >= 99})
    curve = build_decision_curve(
        name_predictions(pd.concat([cases] + [controls] * 4), "sensitive", "specific")
    )
    deviation = curve.difference("sensitive", "specific").set_index("threshold").estimate
    assert deviation[0.2] == pytest.approx(0, abs=1e-12)
    assert (deviation.loc[:0.19] > 0).all()
    assert (deviation.loc[0.21:] < 0).all()
    average = curve.average({0.1: 1, 0.25: 2}, against="specific").estimate["sensitive"]
    assert average == pytest.approx((deviation[0.1] + 2 * deviation[0.25]) / 3)


def compute_all_tables(curve):
    components = (
        curve.to_frame(),
        curve.standardised(),
        curve.difference(against=curve.strategies[0]),
    )
    return pd.concat([*components, curve.average([0.25, 0.4])])[LIMITS]


def test_frequency_weights_equal_repeated_rows(wilms_scores, breast, name_predictions):
    for data, risks, options in ((wilms_scores, "ac", {}), (breast, ["old", "new"], TIMED)):
        weighted = name_predictions(data, *risks, kind="frequency", **options)
        repeated = name_predictions(data.loc[data.index.repeat(data.w)], *risks, **options)
        a, b = (
            compute_all_tables(build_decision_curve(n, thresholds=[0.3, 0.5]))
            for n in (weighted, repeated)
        )
        assert_allclose(a, b, atol=1e-9)


@pytest.mark.parametrize("kind", [None, "sampling"])
def test_uncensored_times_give_the_binary_result(wilms_scores, name_predictions, kind):
    timed = wilms_scores.assign(time=2 - wilms_scores.y)
    a = name_predictions(wilms_scores, "a", "c", kind=kind)
    b = name_predictions(timed, "a", "c", kind=kind, outcome="Surv(time, y)", horizon=1.5)
    a, b = (
        compute_all_tables(build_decision_curve(named, thresholds=[0, 0.1, 0.3, 0.95]))
        for named in (a, b)
    )
    assert_allclose(a, b, atol=1e-8)


def test_covariance_is_that_of_each_patients_indicators(wilms_scores, name_predictions):
    actual = count_positives(
        list(name_predictions(wilms_scores, "a", "c").values()), np.array([0.15])
    )
    treated = [wilms_scores.a >= 0.15, wilms_scores.c >= 0.15, True, False]
    indicators = [(wilms_scores.y == y) & t for y in (0, 1) for t in treated]
    expected = np.cov(indicators, bias=True) / len(wilms_scores)
    assert_allclose(actual.covariance.reshape(8, 8), expected, atol=1e-15)


def test_a_stated_prevalence_leaves_treat_all_without_error(wilms_scores, name_predictions):
    curve = build_decision_curve(
        name_predictions(wilms_scores, "c"), thresholds=0.1, prevalence=0.3
    )
    assert_allclose(curve.to_frame().loc[1, LIMITS].astype(float), 0.3 - 0.7 / 9)
    assert_allclose(curve.average(0.1).loc["treat all"], 0.3 - 0.7 / 9)


def test_optimism_moves_the_estimate_and_its_interval(wilms_scores, name_predictions):
    named, grid = name_predictions(wilms_scores, "c"), [0.2, 0.5]
    baseline = build_decision_curve(named, thresholds=grid)
    benefit = replace(baseline.benefit, optimism=lambda t: (0.01 + 0 * t, -0.02 + 0 * t))
    fixed = replace(baseline, benefit=benefit)
    deviation = (baseline.to_frame()[LIMITS] - fixed.to_frame()[LIMITS]).to_numpy()
    assert_allclose(deviation, np.outer([0.015, 0.03, 0, 0, 0, 0], np.ones(3)), atol=1e-12)
    assert "corrected" in fixed.title
    assert (baseline.average(grid) - fixed.average(grid)).estimate["c"] == pytest.approx(0.0225)


def test_useful_range_is_where_both_defaults_are_beaten(wilms_scores, name_predictions):
    curve = build_decision_curve(name_predictions(wilms_scores, "c"))
    table, ranges = pivot_estimates(curve.to_frame()), curve.useful_range()
    is_better = table.c > table[["treat all", "treat none"]].max(axis=1) + 1e-12
    is_in_range = [((ranges.start <= t) & (t <= ranges.end)).any() for t in table.index]
    assert is_in_range == is_better.tolist()
    confident_range = curve.useful_range(confident=True)
    assert (
        0 < (confident_range.end - confident_range.start).sum() < (ranges.end - ranges.start).sum()
    )


def test_average_over_a_distribution(wilms_scores, name_predictions):
    grid = np.linspace(0.1, 0.3, 2001)
    curve = build_decision_curve(name_predictions(wilms_scores, "c"), thresholds=grid)
    actual = curve.average(stats.uniform(0.1, 0.2)).estimate
    assert_allclose(actual, pivot_estimates(curve.to_frame()).mean()[actual.index], atol=1e-5)


def test_evpi_of_two_strategies_is_the_normal_loss_integral():
    gain = compute_expected_gain(np.array([[0.3, 0.0]]), np.array([[[1.0, 0.2], [0.2, 0.4]]]))
    assert gain[0] == pytest.approx(stats.norm.pdf(0.3) - 0.3 * stats.norm.sf(0.3), rel=2e-3)


def test_evpi_agrees_with_the_bayesian_bootstrap(wilms_scores, name_predictions):
    data, t = wilms_scores.iloc[::8], 0.08
    gain = data.y - (1 - data.y) * t / (1 - t)
    terms = np.column_stack([gain * (data.c >= t), gain, 0 * gain])
    draws = np.random.default_rng(1).dirichlet(np.ones(len(data)), 8000) @ terms
    actual = build_decision_curve(name_predictions(data, "c"), thresholds=t).evpi()
    assert actual.evpi[0] == pytest.approx(draws.max(1).mean() - draws.mean(0).max(), rel=0.1)


def test_positives_lost_before_the_horizon_give_no_net_benefit():
    data = {"time": [10, 20, 70, 80], "cause": [0, 1, 0, 0], "r": [0.9, 0.5, 0.3, 0.1]}
    curve = cp.decision_curve(
        pd.DataFrame(data), risk=["r"], **KAPLAN_MEIER, thresholds=[0.2, 0.4, 0.8, 0.95]
    )
    assert_allclose(pivot_estimates(curve.to_frame()).r, [0.375 * 0.75, 0.5, np.nan, 0])
    assert "follow-up" in repr(curve)
    with pytest.warns(ClinpredWarning, match="50.0% of patients"):
        curve.average([0.2, 0.8])


@pytest.mark.parametrize("y", [0, 1])
def test_one_outcome_value_still_gives_a_curve(name_predictions, y):
    curve = build_decision_curve(
        name_predictions({"y": [y] * 3, "r": [0, 0.5, 1]}, "r"), thresholds=0.5
    )
    assert curve.to_frame().estimate[0] == pytest.approx((2 * y - 1) * 2 / 3)
    assert len(curve.standardised()) == len(curve.average(0.5)) == 3


def test_intervals_respond_to_the_level(wilms_scores, name_predictions):
    named = name_predictions(wilms_scores, "a", "c")
    a, b = (
        compute_all_tables(build_decision_curve(named, thresholds=0.2, level=v))
        for v in (0.8, 0.99)
    )
    is_variable = (b.upper > b.lower).to_numpy()
    assert ((b.lower < a.lower) & (a.upper < b.upper))[is_variable].all()


def test_the_lookup_table_equals_a_search():
    rng = np.random.default_rng(1)
    thresholds = np.unique(np.r_[0, 0.25, rng.random(300), np.arange(100) / 100])
    risk = np.r_[rng.random(30_000), thresholds, np.nextafter(thresholds, 0), 1]
    expected = np.searchsorted(thresholds, risk + 1e-15, "right") * (risk > 0)
    assert (count_thresholds_reached(risk, thresholds) == expected).all()


def test_small_sample_intervals_have_their_known_limits():
    actual = compute_cell_interval(4.0, 2.0, np.ones(1), np.array([4.0]), 0.95)
    assert_allclose(actual, stats.gamma(4.5).ppf([0.025, 0.975]))
    z = stats.norm.ppf(0.975)
    actual = compute_skewed_interval(4.0, np.ones(4), np.ones(4), np.ones(4), 0.95)
    assert_allclose((np.array(actual) - 4) ** 2 / actual, z**2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresholds": [5, 10]}, "not percentages"),
        ({"thresholds": [0.1, np.nan]}, "holds nan"),
        ({"thresholds": []}, "1 to 10,000"),
        ({"thresholds": "low"}, "must be numbers"),
        ({"harm": -1}, "at least 0"),
        ({"harm": {"other": 0.1}}, "'other' is not known"),
        ({"prevalence": 20}, "between 0 and 1"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_invalid_options_are_rejected(name_predictions, options, message):
    with pytest.raises(ClinpredError, match=message):
        build_decision_curve(name_predictions(TINY, "r"), **options)


def test_inapplicable_options_are_rejected(breast, name_predictions):
    with pytest.raises(ClinpredError, match="prevalence= does not apply"):
        build_decision_curve(name_predictions(breast, "new", **TIMED), prevalence=0.2)
    with pytest.raises(ClinpredError, match="needs risks"):
        build_decision_curve(name_predictions(TINY, "r", family="poisson"))
    with pytest.raises(ClinpredError, match="names a default"):
        build_decision_curve({"treat all": name_predictions(TINY, "r")["r"]})


@pytest.mark.parametrize("kind", ["net_benefit", "standardised", "interventions_avoided", "evpi"])
def test_plots_draw_the_numbers(wilms_scores, name_predictions, kind):
    curve = build_decision_curve(name_predictions(wilms_scores, "c"), thresholds=[0.1, 0.2])
    expected = 1000 * curve.evpi().evpi
    if kind != "evpi":
        unit = 100 if kind == "interventions_avoided" else 1
        expected = unit * curve.to_frame().rename(columns={"estimate": "net_benefit"})[kind][:2]
    assert_allclose(curve.plot(kind=kind).lines[0].get_ydata(), expected)


def test_rounding_in_empty_cells_does_not_close_an_interval():
    influences = np.array([0.1, -0.1])
    exact, rounded = (
        compute_cell_interval(0, 0, influences, np.array([c, 0]), 0.95) for c in (0, 1e-15)
    )
    assert_allclose(rounded, exact)
    assert exact[0] < 0 < exact[1]
