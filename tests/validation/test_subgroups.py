import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from scipy.stats import binom

from clinpred.errors import ClinpredError
from clinpred.numerics.inference.meta_analysis import (
    PooledEstimate,
    adjust_lower_limit_for_skew,
    pool_estimates,
)
from clinpred.validation.external.assessment import assess_predictions
from clinpred.validation.groups.subgroups import validate_by_group

LIMITS = ["estimate", "lower", "upper"]


def test_pooling_equals_metafor(reference):
    for case in reference("utility")["pooled"]:
        actual = pool_estimates(np.array(case["y"]), np.array(case["v"]), 0.95, plug_in=True)
        assert_allclose(actual, case["found"], atol=1e-8)


def test_the_interval_for_a_new_group_equals_quadrature_in_r(reference):
    for case in reference("pooling")["predictive"]:
        actual = pool_estimates(np.array(case["y"]), np.array(case["v"]), 0.95)
        assert_allclose(actual[3:5], case["limits"], atol=1e-4)


def test_the_mean_of_few_unequal_groups_is_covered():
    rng, variances = np.random.default_rng(1), np.array([0.1, 0.1, 0.05, 0.002, 0.001])
    samples = rng.normal(0, np.sqrt(variances + 0.02), (400, 5))
    actual_values, metafor = (
        np.mean(
            [np.prod(pool_estimates(y, variances, 0.95, plug_in=plug_in)[1:3]) < 0 for y in samples]
        )
        for plug_in in (False, True)
    )
    assert metafor < 0.91 and actual_values > 0.94


@pytest.mark.parametrize("method", ["one_stage", "two_stage"])
def test_small_groups_do_not_bias_the_pooled_ratio(name_predictions, method):
    """Each count from 80 patients at a mean risk of 0.15 comes as often as chance has it."""
    counts = binom.ppf((np.arange(100) + 0.5) / 100, 80, 0.15)
    y, risk = (np.arange(80) < counts[:, None]).ravel(), np.resize([0.14, 0.16], 8000)
    data = pd.DataFrame({"y": y, "r": risk, "g": np.arange(8000) // 80})
    actual = validate_by_group(name_predictions(data, "r", by=["g"])["r"], "g").pooled(
        method=method
    )
    assert actual.table.estimate["oe_ratio"] == pytest.approx(1, abs=0.005)
    assert actual.table.estimate["calibration_intercept"] == pytest.approx(0, abs=0.005)
    assert actual.as_metafor().table.estimate["oe_ratio"] > 1.04


def test_large_groups_have_the_mean_of_metafor(wilms_scores, name_predictions):
    actual = validate_by_group(
        name_predictions(wilms_scores, "c", by=["study"])["c"], "study"
    ).pooled(method="two_stage")
    actual_values, reference_values = (
        pooling.table[LIMITS] for pooling in (actual, actual.as_metafor())
    )
    skewed = ["scaled_brier", "r2_nagelkerke"]
    assert actual_values.drop(skewed).equals(reference_values.drop(skewed))
    assert (actual_values.lower[skewed] < reference_values.lower[skewed]).all()
    assert actual_values[["estimate", "upper"]].equals(reference_values[["estimate", "upper"]])


@pytest.mark.parametrize("kind", [None, "frequency", "sampling"])
def test_each_group_is_as_if_validated_alone(wilms_scores, name_predictions, kind):
    actual = validate_by_group(
        name_predictions(wilms_scores, "c", by=["study"], kind=kind)["c"], "study"
    )
    for study, rows in wilms_scores.groupby("study"):
        separate = assess_predictions(name_predictions(rows, "c", kind=kind)["c"], 0.95).table
        assert_allclose(actual.to_frame().loc[study][LIMITS], separate)
        assert_allclose(actual[study].table, separate)


def test_the_auc_is_pooled_on_the_logit_scale(wilms_scores, name_predictions):
    actual = validate_by_group(name_predictions(wilms_scores, "c", by=["stage"])["c"], "stage")
    auc, se = np.array([group["auc"][:2] for group in actual.estimates.values()]).T
    expected = pool_estimates(logit(auc), (se / (auc * (1 - auc))) ** 2, 0.95, plug_in=True)
    assert_allclose(
        actual.pooled().as_metafor().table.loc["auc"].iloc[:5].astype(float), expit(expected[:5])
    )
    assert (actual.n, actual.events) == (len(wilms_scores), wilms_scores.y.sum())
    assert_allclose(actual.plot(measure="auc").lines[0].get_xdata(), auc)


def test_small_groups_are_reported_and_kept(wilms_scores, name_predictions):
    data = wilms_scores.assign(g=wilms_scores.stage.astype(str))
    data.loc[data.index[data.y == 0][:5], "g"] = "no events"
    data.loc[data.index[data.y == 1][:1], "g"] = "lone"
    actual = validate_by_group(name_predictions(data, "c", by=["g"])["c"], "g")
    no_events = actual.to_frame().loc["no events"]
    assert no_events.estimate["oe_ratio"] == 0
    assert no_events.upper["oe_ratio"] > 0
    assert np.isnan(no_events.estimate["auc"])
    assert actual.sizes.n.sum() == len(data)
    assert "'lone', 'no events'" in " ".join(actual.notes)
    assert actual.pooled().to_frame().groups["auc"] == 4
    assert "lone (too small)" in [tick.get_text() for tick in actual.plot().get_yticklabels()]
    assert len(actual.calibration_plot().get_legend().get_texts()) >= 4


def test_two_stage_pooling_chooses_groups_by_their_risks_not_their_events(name_predictions):
    sizes = {"lucky": (200, 5), "unlucky": (40, 15), "a": (1000, 102), "b": (1000, 102)}
    risk = np.array([0.05, 0.15])
    components = (
        pd.DataFrame({"y": np.arange(n) < k, "r": np.resize(risk, n), "g": g})
        for g, (n, k) in sizes.items()
    )
    actual = validate_by_group(name_predictions(pd.concat(components), "r", by=["g"])["r"], "g")
    pooling = actual.pooled(method="two_stage")
    assert pooling.sizes.pooled.to_dict() == {"a": True, "b": True, "lucky": True, "unlucky": False}
    assert "'unlucky'" in repr(pooling)
    assert actual.pooled().sizes.pooled.all()


def test_follow_up_that_ends_early_gives_no_measures(breast, name_predictions):
    has_short_followup = (breast.cause == 0) & (breast.time < 40)
    data = breast.assign(g=np.where(has_short_followup, "short", breast.grade))
    p = name_predictions(data, "new", outcome="Surv(time, cause)", horizon=60, by=["g"])["new"]
    actual = validate_by_group(p, "g")
    table = actual.to_frame()
    assert table.loc["short"].estimate.isna().all()
    assert table.estimate.loc["3", "auc"] > 0.6
    assert "ends before the horizon" in repr(actual)
    with pytest.raises(ClinpredError, match="earlier horizon"):
        actual["short"]


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_counts_and_measurements(wilms_scores, name_predictions, family):
    data = wilms_scores.assign(mean=wilms_scores.age / 40 + 1)
    p = name_predictions(data, "mean", outcome="stage", family=family, by=["study"])["mean"]
    actual = validate_by_group(p, "study")
    assert list(actual.to_frame().loc[3].index) == list(assess_predictions(p, 0.95).table.index)
    assert actual.pooled().to_frame().prediction_lower.isna().all()
    assert "2 groups" in repr(actual)


def test_invalid_requests_are_rejected(wilms_scores, name_predictions):
    actual = validate_by_group(name_predictions(wilms_scores.assign(g=1), "c", by=["g"])["c"], "g")
    with pytest.raises(ClinpredError, match="two or more"):
        actual.pooled()
    with pytest.raises(ClinpredError, match="no group 2"):
        actual[2]
    with pytest.raises(ClinpredError, match="measure='c' is not known"):
        actual.plot(measure="c")
    large_sample = pd.DataFrame({"y": 0, "c": 0.1, "g": range(10_001)})
    with pytest.raises(ClinpredError, match="cut it into bands"):
        validate_by_group(name_predictions(large_sample, "c", by=["g"])["c"], "g")


def test_a_group_with_no_events_stays_in_the_pooled_ratio(name_predictions):
    group = np.arange(800) // 200
    data = pd.DataFrame({"g": group, "y": (np.arange(800) % 5 == 0) & (group > 0), "r": 0.2})
    actual = validate_by_group(name_predictions(data, "r", by=["g"])["r"], "g")
    assert actual.to_frame().estimate[0, "oe_ratio"] == 0
    assert actual.pooled().table.groups["oe_ratio"] == 4
    assert actual.pooled().table.estimate["oe_ratio"] < 0.9


def test_the_allowance_for_skew_against_manual_calculation():
    """With 10 groups t is 2.2622, and the skew adds sqrt(8) * 11.235 / (6 * sqrt(10)) to it."""
    symmetric = PooledEstimate(0.0, -2.2622, 2.2622, -9, 9, 1, 0.5, 0.01)
    assert adjust_lower_limit_for_skew(symmetric, 10, 0.95)[:3] == pytest.approx(
        (0, -3.9370, 2.2622), abs=1e-3
    )
