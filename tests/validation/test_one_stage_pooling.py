import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import clinpred as cp
from clinpred.numerics.inference.meta_analysis import estimate_size_effect, pool_estimates


@pytest.fixture(scope="module")
def expected(reference):
    return reference("mixed_pooling")


@pytest.fixture(scope="module")
def hospital_pooling():
    stays = cp.datasets.load("medpar")
    risk = expit(0.2 + 0.7 * stays.age80 + 0.5 * (stays.type > 1) - 0.6 * np.log(stays.los))
    return cp.validate(stays.assign(risk=risk), outcome="died", risk="risk", by="provnum").pooled()


def build_counts(sizes, events, risk):
    """Return patients with a constant ``risk``, of whom each centre has exactly its ``events``."""
    y = np.concatenate([np.arange(size) < count for size, count in zip(sizes, events, strict=True)])
    return pd.DataFrame({"y": y, "risk": risk, "centre": np.arange(len(sizes)).repeat(sizes)})


def pool_centres(data, **options):
    return cp.validate(data, outcome="y", risk="risk", by="centre", **options).pooled()


def test_the_intercept_and_ratio_equal_glmer(hospital_pooling, expected):
    table, intercept = hospital_pooling.to_frame(), expected["intercept"]
    row = table.loc["calibration_intercept"]
    assert row.estimate == pytest.approx(intercept["estimate"], abs=1e-4)
    assert row.size_effect == pytest.approx(intercept["size_effect"], abs=0.005)
    assert 1 < (row.upper - row.lower) / (2 * 1.96 * intercept["se"]) < 1.2
    assert table.estimate["oe_ratio"] == pytest.approx(expected["oe_ratio"], abs=1e-3)
    assert (table.groups[["oe_ratio", "calibration_intercept", "brier"]] == 54).all()
    assert "54 of the 54 groups of provnum (one-stage)" in hospital_pooling.title


def test_the_slope_agrees_with_a_random_slope_in_glmer(hospital_pooling, expected):
    slope = expected["slope"]
    actual = hospital_pooling.table.estimate["calibration_slope"]
    assert actual == pytest.approx(slope["estimate"], abs=0.25 * slope["se"])


def test_a_common_cox_slope_equals_a_stratified_model(expected):
    data = cp.datasets.load("gbsg")
    data["risk"] = -np.expm1(-np.exp(-1 + 0.5 * np.log(data.nodes) - 0.3 * data.hormon))
    validation = cp.validate(
        data, outcome="Surv(rfstime, status)", risk="risk", by="meno", horizon=1500
    )
    row = validation.pooled().table.loc["calibration_slope"]
    assert row.tau == 0 and row.estimate == pytest.approx(expected["cox_slope"], abs=1e-5)


def test_the_regression_on_size_equals_metafor(expected):
    case = expected["regression"]
    y, v, x = (np.array(case[name]) for name in "yvx")
    assert pool_estimates(y, v, 0.95, log_sizes=x).estimate == pytest.approx(case["mean"])
    assert_allclose(estimate_size_effect(y, v, x), [case["slope"], case["p"]], rtol=1e-6)


def test_every_institution_of_the_lung_cohort_is_pooled(expected):
    model = cp.ClinicalModel("Surv(time, status == 2) ~ age + sex", expected["lung"]).fit()
    pooling = model.validate(by="inst", horizon=365).pooled()
    table = pooling.to_frame().drop(["ici", "e50", "e90", "emax"])
    assert table.notna().all(axis=None) and table.groups["oe_ratio"] == 18
    assert table.estimate["oe_ratio"] == pytest.approx(1, abs=0.05)
    assert "Follow-up ends before the horizon in 1 of the groups" in " ".join(pooling.notes)


def test_centres_without_events_against_manual_calculation():
    """Equal centres that vary less than chance share one rate: 4 events for 8 expected."""
    table = pool_centres(build_counts([10] * 8, [0, 1] * 4, 0.1)).to_frame()
    assert table.estimate["oe_ratio"] == pytest.approx(0.5)
    assert table.estimate["calibration_intercept"] == pytest.approx(np.log(9 / 19))
    assert table.estimate["brier"] == pytest.approx(0.05 * 0.81 + 0.95 * 0.01, rel=1e-4)
    assert table.groups["oe_ratio"] == 8 and table.groups["calibration_slope"] == 0


def test_small_centres_count_as_much_as_large_ones():
    """Half of the centres have an O/E of 2 and half of 1, so the geometric mean is sqrt(2)."""
    pooling = pool_centres(build_counts([20] * 6 + [400] * 6, [4] * 6 + [40] * 6, 0.1))
    row = pooling.table.loc["oe_ratio"]
    assert row.estimate == pytest.approx(2**0.5, rel=1e-4)
    assert row.size_effect == pytest.approx(-np.log(2) / np.log2(20), rel=1e-3)
    assert "smaller groups have higher outcomes" in " ".join(pooling.notes)
    assert pooling.as_metafor().table.estimate["oe_ratio"] == pytest.approx(1)


@pytest.mark.parametrize("small_size", [3, 30])
def test_size_is_not_a_covariate_if_only_one_centre_has_events(small_size):
    pooling = pool_centres(build_counts([small_size] * 5 + [500], [0] * 5 + [50], 0.1))
    row = pooling.table.loc["oe_ratio"]
    assert np.isnan(row.p_size) and row.groups == 6 and 0.001 < row.estimate < 1 < 10 * row.upper
    assert "An effect of size was not checked" in " ".join(pooling.notes)


@pytest.mark.parametrize("event_count", [0, 5])
def test_one_outcome_throughout_has_no_pooled_calibration(event_count):
    table = pool_centres(build_counts([5] * 3, [event_count] * 3, 0.1)).to_frame()
    assert table.estimate[["auc", "calibration_intercept", "calibration_slope"]].isna().all()


def test_a_centre_with_risks_of_zero_leaves_a_usable_interval():
    data = build_counts([5] + [100] * 4, [1] + [20] * 4, np.r_[[0] * 5, [0.2] * 400])
    row = pool_centres(data).table.loc["calibration_intercept"]
    assert -2 < row.lower < 0 < row.upper < 2
    assert np.isnan(pool_centres(data.assign(risk=0)).table.estimate["oe_ratio"])


def test_frequency_weights_equal_repeated_rows(simulate_cohort):
    data = simulate_cohort(120).rename(columns={"truth": "risk", "site": "centre"})
    data["w"] = 1 + data.index % 3
    weighted = pool_centres(data, weights="w", weight_type="frequency").to_frame()
    repeated = pool_centres(data.loc[data.index.repeat(data.w)]).to_frame()
    assert_allclose(weighted.iloc[:, :8], repeated.iloc[:, :8], atol=1e-5)


def test_groups_that_share_clusters_are_not_independent():
    rng, cluster = np.random.default_rng(0), np.arange(1200) % 12
    y = rng.random(1200) < expit(rng.normal(-1, 1, 12)[cluster])
    data = pd.DataFrame({"y": y, "risk": 0.3, "centre": np.arange(1200) // 120, "unit": cluster})
    clustered, independent = (
        pool_centres(data, **options).table.loc["oe_ratio"] for options in ({"cluster": "unit"}, {})
    )
    assert clustered.upper - clustered.lower > 2 * (independent.upper - independent.lower)
    by_cluster = [
        pool_centres(data.assign(centre=cluster), **o) for o in ({"cluster": "centre"}, {})
    ]
    assert_allclose(*(x.table.estimate["oe_ratio"] for x in by_cluster), rtol=0.01)


def test_rounded_counts_are_pooled_in_two_stages():
    data = build_counts([200] * 3, [41, 52, 63], np.resize([0.2, 0.3], 600))
    validation = cp.validate(data, outcome="y", risk="risk", by="centre", suppress="nhs")
    assert validation.pooled().method == "two_stage"
    with pytest.raises(cp.ClinpredError, match="unrounded counts"):
        validation.pooled(method="one_stage")
    with pytest.raises(cp.ClinpredError, match="method='glmm' is not known"):
        validation.pooled(method="glmm")


@pytest.mark.parametrize(
    ("suppress", "small_events", "method"),
    [("nhs", 9, "two_stage"), ("nhs", 4, "two_stage"), ("cms", 7, "one_stage")],
    ids=["too small for two stages", "hidden by nhs", "hidden by cms"],
)
def test_suppression_shows_no_mean_that_omits_groups(suppress, small_events, method, tmp_path):
    data = build_counts([200] * 3 + [20] * 2, [41, 52, 63, small_events, small_events], 0.25)
    data["risk"] = np.resize([0.2, 0.3], len(data))
    validation = cp.validate(data, outcome="y", risk="risk", by="centre", suppress=suppress)
    with pytest.raises(cp.ClinpredError, match=f"is biased.*method='{method}'"):
        validation.pooled()
    assert validation.pooled(method=method).table.groups["oe_ratio"] == 3
    page = validation.report(tmp_path / "groups.html").read_text()
    assert "No average over the groups" in page and "Pooled" not in page


@pytest.mark.parametrize("suppress", [None, "cms"])
def test_periods_are_in_calendar_order(suppress):
    data = build_counts([60] * 3, [20] * 3, 0.3)
    data["centre"] = data.centre.map({0: "Feb-25", 1: "Dec-24", 2: "Jan-25"})
    options = {"outcome": "y", "risk": "risk", "by": "centre", "suppress": suppress}
    assert list(cp.validate(data, **options).groups.sizes.index) == ["Dec-24", "Jan-25", "Feb-25"]
    data["centre"] = pd.Categorical(data.centre, ["Jan-25", "Feb-25", "Dec-24"], ordered=True)
    assert list(cp.validate(data, **options)) == ["Jan-25", "Feb-25", "Dec-24"]
