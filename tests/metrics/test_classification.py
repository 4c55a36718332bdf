"""The 2x2 table, risk groups, the Brier family and reclassification."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import clinpred as cp
from clinpred.errors import ClinpredError
from clinpred.metrics.accuracy.brier import compute_weighted_brier, decompose_brier
from clinpred.metrics.utility.classification import build_risk_groups, classify_predictions
from clinpred.metrics.utility.reclassification import compute_reclassification

LIMITS = ["estimate", "lower", "upper"]
TIMED = {"outcome": "Surv(time, cause)", "horizon": 60}
KAPLAN_MEIER = {**TIMED, "event": 1, "censoring_model": "kaplan_meier"}
TINY = {"y": [1, 1, 0, 0, 0], "r": [0.9, 0.1, 0.2, 0.6, 0.1]}


def test_two_by_two_against_manual_calculation(name_predictions):
    actual = classify_predictions(name_predictions(TINY, "r")["r"], 0.2)
    assert actual.table.to_numpy().tolist() == [[1, 2], [1, 1]]
    expected = {"sensitivity": 1 / 2, "specificity": 1 / 3, "ppv": 1 / 3, "npv": 1 / 2}
    assert actual.to_frame().estimate.to_dict() == pytest.approx(expected)


def test_intervals_are_wilsons(wilms_scores, name_predictions, reference):
    p, expected = name_predictions(wilms_scores, "c")["c"], reference("utility")["ppv"]
    assert_allclose(classify_predictions(p, 0.2).to_frame().loc["ppv", LIMITS[1:]], expected)
    assert_allclose(build_risk_groups(p, 0.2).to_frame().loc[">=20%", LIMITS[1:]], expected)


def test_no_positives_leave_ppv_blank_and_specificity_uncertain(name_predictions):
    actual = classify_predictions(name_predictions(TINY, "r")["r"], 0.95).to_frame()
    assert actual.loc["ppv"].isna().all()
    assert_allclose(actual.loc["specificity"], [1, 3 / (3 + 1.959964**2), 1], atol=1e-6)


def test_risk_groups_keep_an_empty_group(name_predictions):
    groups = build_risk_groups(name_predictions(TINY, "r")["r"], [0.2, 0.95])
    table = groups.to_frame()
    assert list(table.index) == ["<20%", "20% to <95%", ">=95%"]
    assert table.n.tolist() == [2, 3, 0]
    assert_allclose(table.expected, [0.1, 1.7 / 3, np.nan])
    assert_allclose(table.estimate, [1 / 2, 1 / 3, np.nan])
    assert_allclose(groups.plot().lines[1].get_ydata(), table.estimate)


def test_weighted_brier_is_the_score_with_events_repeated(name_predictions):
    actual = compute_weighted_brier(name_predictions(TINY, "r")["r"], 2).to_frame().estimate
    assert_allclose(actual, [(2 * (0.01 + 0.81) + 0.04 + 0.36 + 0.01) / 7, 4 / 7 * 3 / 7])


def test_brier_parts_sum_and_equal_isotonic_regression_in_r(
    wilms_scores, name_predictions, reference
):
    subset = decompose_brier(name_predictions(wilms_scores, "c")["c"]).to_frame().estimate
    assert subset.brier == pytest.approx(
        subset.calibration - subset.discrimination + subset.uncertainty
    )
    assert subset.brier - subset.calibration == pytest.approx(
        reference("utility")["recalibrated_brier"]
    )
    assert subset.uncertainty == pytest.approx(wilms_scores.y.var(ddof=0))


def test_a_constant_risk_has_no_discrimination(name_predictions):
    subset = decompose_brier(name_predictions(TINY | {"r": 0.1}, "r")["r"]).to_frame().estimate
    assert_allclose(subset, [0.33, 0.09, 0, 0.24], atol=1e-12)


def test_the_additive_nri_can_favour_a_model_that_moves_most_patients_wrongly(name_predictions):
    transitions = {
        "y": [1, 1, 1, 0, 0, 0],
        "old": [0.1, 0.3, 0.3, 0.1, 0.3, 0.1],
        "new": [0.3, 0.1, 0.3, 0.3, 0.1, 0.1],
        "w": [30, 10, 60, 80, 30, 890],
    }
    actual = compute_reclassification(
        name_predictions(transitions, "old", "new", kind="frequency"), 0.3
    )
    assert_allclose(actual.to_frame().estimate, [0.2, -0.05, 0.15, -30 / 1100, 0.04 - 0.01])
    assert actual.table().to_numpy().tolist() == [[0, 30], [10, 60], [890, 80], [30, 0]]
    category_free = compute_reclassification(
        name_predictions(transitions, "old", "new", kind="frequency")
    )
    assert_allclose(category_free.to_frame()[LIMITS], actual.to_frame()[LIMITS])


def test_nri_with_competing_risks_equals_r(breast, reference):
    actual = cp.compare(["old", "new"], breast, **KAPLAN_MEIER).reclassification([0.28, 0.5])
    assert_allclose(actual.to_frame().estimate[:2], reference("utility")["competing_nri"])
    assert actual.table().to_numpy().sum() == pytest.approx(len(breast))


def compute_all_tables(named, level=0.95):
    p = list(named.values())[1]
    results = [
        classify_predictions(p, 0.3, level),
        build_risk_groups(p, [0.3, 0.5], level),
        compute_weighted_brier(p, 3, level),
        decompose_brier(p, level),
        compute_reclassification(named, [0.3, 0.5], level),
    ]
    assert all("patients" in repr(result) for result in results)
    return pd.concat(result.to_frame()[LIMITS] for result in results)


def test_frequency_weights_equal_repeated_rows(wilms_scores, breast, name_predictions):
    for data, risks, options in ((wilms_scores, "bc", {}), (breast, ["old", "new"], TIMED)):
        weighted = name_predictions(data, *risks, kind="frequency", **options)
        repeated = name_predictions(data.loc[data.index.repeat(data.w)], *risks, **options)
        assert_allclose(compute_all_tables(weighted), compute_all_tables(repeated), atol=1e-9)


def test_equal_sampling_weights_change_nothing(wilms_scores, name_predictions):
    weighted = name_predictions(wilms_scores.assign(w=7.5), "b", "c", kind="sampling")
    assert_allclose(
        compute_all_tables(weighted),
        compute_all_tables(name_predictions(wilms_scores, "b", "c")),
        atol=1e-9,
    )


def test_intervals_respond_to_the_level(wilms_scores, name_predictions):
    a, b = (
        compute_all_tables(
            name_predictions(wilms_scores.assign(c=wilms_scores.c**0.5), "a", "c"), level
        )
        for level in (0.8, 0.99)
    )
    assert (a.upper - a.lower < b.upper - b.lower).all()


def test_invalid_input_is_rejected(name_predictions):
    p = name_predictions(TINY, "r")["r"]
    with pytest.raises(ClinpredError, match="not a percentage"):
        classify_predictions(p, 20)
    with pytest.raises(ClinpredError, match="Leave out 0"):
        build_risk_groups(p, [0, 0.2])
    with pytest.raises(ClinpredError, match="above 0"):
        compute_weighted_brier(p, 0)
    with pytest.raises(ClinpredError, match="with and without"):
        compute_reclassification(
            name_predictions({"y": [0, 0], "a": 0.1, "b": 0.2}, "a", "b"), 0.15
        )
