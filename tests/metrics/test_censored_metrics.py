import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import clinpred as cp

YEAR = 365.25
KAPLAN_MEIER = {"censoring_model": "kaplan_meier"}


@pytest.fixture(scope="module")
def tied():
    frame = cp.datasets.load("rotterdam")
    return frame.assign(
        months=np.ceil(frame.dtime / 30),
        risk=expit(-2.2 + 0.012 * frame.age + 0.12 * np.minimum(frame.nodes, 20)).round(2),
        first=np.ceil(frame.rtime.where(frame.recur == 1, frame.dtime) / 30),
        cause=np.where(frame.recur == 1, 1, 2 * frame.death),
    )


def test_mclernon_2023():
    development, external, end = cp.datasets.load("rotterdam"), cp.datasets.load("gbsg"), 5 * YEAR
    time = development.dtime.where(
        (development.recur == 0) & (development.death == 1), development.rtime
    )
    development = development.assign(
        time=time.clip(upper=end),
        status=(development.recur + development.death > 0) & (time <= end),
    )
    external = external.assign(
        time=external.rfstime.clip(upper=end),
        status=(external.status == 1) & (external.rfstime <= end),
        size=pd.cut(external["size"], [0, 20, 50, np.inf], labels=["<=20", "20-50", ">50"]),
    )
    formula = "Surv(time, status) ~ size + rcs(pmin(nodes, 19), [0, 1, 9]) + I(grade == 3)"
    model = cp.ClinicalModel(formula, development).fit()
    assert model.validate(horizon=end).events == 1275
    assert_allclose(model.params, [0.34184, 0.57355, 0.36171, 0.30397, -0.81117], atol=5e-6)
    actual = model.validate(external, horizon=end, **KAPLAN_MEIER).to_frame().estimate
    assert_allclose(actual[["harrell_c", "uno_c"]], [0.6524, 0.6354], atol=5e-5)
    assert_allclose(actual[["oe_ratio", "calibration_slope"]], [1.01739, 1.05620], atol=5e-6)
    assert actual["ici"] == pytest.approx(0.030, abs=5e-4)
    external["risk"] = model.predict(external, horizon=end)
    earlier = cp.validate(
        external, outcome="Surv(time, status)", risk="risk", horizon=4.99 * YEAR, **KAPLAN_MEIER
    )
    assert_allclose(earlier.to_frame().estimate[["auc", "brier"]], [0.6775, 0.2248], atol=5e-5)


@pytest.mark.parametrize(
    "case, options",
    [
        ("measures", {"outcome": "Surv(months, death)"}),
        ("competing", {"outcome": "Surv(first, cause)", "event": 1}),
    ],
)
def test_measures_equal_survival_and_riskregression(case, options, tied, reference):
    validation = cp.validate(tied, risk="risk", horizon=60.5, **options, **KAPLAN_MEIER)
    for name, value in reference("survival")[case].items():
        actual = validation.estimates[name.removesuffix("_se")]
        if name in ("auc_se", "brier_se"):
            assert actual.se == pytest.approx(value, abs=5e-6), name
        else:
            assert (actual.se if name.endswith("_se") else actual.value) == pytest.approx(
                value, abs=1e-7
            ), name


def test_band_equals_survfit(tied, reference):
    validation = cp.validate(tied, outcome="Surv(months, death)", risk="risk", horizon=60.5)
    assert_allclose(
        validation.calibration.at(0.3).iloc[0, 1:], reference("survival")["band"], atol=1e-7
    )


def test_against_manual_calculation():
    """One of the four left is lost at time 2, so each later patient counts 4/3."""
    data = pd.DataFrame(
        {"t": [1, 2, 3, 4, 5], "s": [1, 0, 1, 0, 1], "p": [0.8, 0.5, 0.3, 0.4, 0.2]}
    )
    actual = (
        cp.validate(data, outcome="Surv(t, s)", risk="p", horizon=4, **KAPLAN_MEIER)
        .to_frame()
        .estimate
    )
    expected = {
        "harrell_c": 5 / 6,
        "uno_c": (4 + 16 / 9) / (4 + 32 / 9),
        "auc": (1 + 2 / 3) / (1 + 4 / 3),
        "oe_ratio": (1 - 4 / 5 * 2 / 3) / 0.44,
        "brier": (0.04 + 4 / 3 * (0.49 + 0.16 + 0.04)) / 5,
    }
    assert_allclose(actual[list(expected)], list(expected.values()))


rows = st.tuples(st.integers(1, 6), st.integers(0, 2), st.integers(1, 9).map(lambda k: k / 10))


@given(st.lists(rows, min_size=3, max_size=30))
def test_harrells_c_equals_a_count_of_all_pairs(rows):
    data = pd.DataFrame([(1, 1, 0.55), (7, 0, 0.45), *rows], columns=["t", "s", "p"])
    t, s, p = (data[name].to_numpy() for name in "tsp")
    is_later = (t > t[:, None]) | ((t == t[:, None]) & (s != 1)) | (s == 2)
    pairs = is_later & ((s == 1) & (t <= 5))[:, None]
    validation = cp.validate(data, outcome="Surv(t, s)", risk="p", horizon=5, event=1)
    assert validation.estimates["harrell_c"].value == pytest.approx(
        (np.sign(p[:, None] - p)[pairs].mean() + 1) / 2
    )


def test_time_past_the_horizon_does_not_matter(tied):
    truncated = tied.assign(
        months=tied.months.clip(upper=60), death=tied.death * (tied.months <= 60)
    )
    a, b = (
        cp.validate(frame, outcome="Surv(months, death)", risk="risk", horizon=60)
        for frame in (tied, truncated)
    )
    assert_allclose(a.to_frame(), b.to_frame())


def test_without_censoring_it_is_the_binary_outcome(simulate_cohort):
    data = simulate_cohort(500).assign(t=lambda frame: np.where(frame.y == 1, 1, 2))
    timed = cp.validate(data, outcome="Surv(t, y)", risk="truth", horizon=2).to_frame()
    binary = cp.validate(data, outcome="y", risk="truth").to_frame()
    assert_allclose(timed.loc[["brier", "scaled_brier"]], binary.loc[["brier", "scaled_brier"]])
    assert_allclose(timed.estimate[["harrell_c", "uno_c", "auc"]], binary.estimate["auc"])


def test_a_competing_death_is_never_censored_without_warning(tied):
    options = {"risk": "risk", "horizon": 60}
    with pytest.raises(cp.DataError, match="competing"):
        cp.validate(tied, outcome="Surv(first, cause)", **options)
    with pytest.raises(cp.DataError, match="competing"):
        cp.ClinicalModel("Surv(first, cause) ~ age", tied, event=1, family="cox").fit()
    with pytest.warns(cp.ClinpredWarning, match="competing"):
        cp.validate(tied, outcome="Surv(first, cause == 1)", **options)
    assert "compete" in repr(cp.validate(tied, outcome="Surv(first, cause)", event=2, **options))


def test_curves_by_risk_group_end_at_each_groups_risk(tied):
    validation = cp.validate(
        tied, outcome="Surv(months, death)", risk="risk", horizon=60, **KAPLAN_MEIER
    )
    final_risks = validation.survival_curves(groups=3).groupby("group", sort=False).estimate.last()
    assert_allclose(final_risks, validation.calibration.groups(3).estimate)
    assert len(validation.survival_plot(groups=3).get_legend().get_texts()) == 4
    assert f"{len(tied):,}" in [
        text.get_text() for text in validation.survival_plot(groups=1).texts
    ]


@pytest.mark.parametrize("kind", ["frequency", "sampling"])
def test_the_band_of_a_curve_is_that_of_the_risk_at_each_horizon(tied, kind):
    options = {"outcome": "Surv(first, cause)", "event": 1, "risk": "risk", "weights": "w"}
    options |= KAPLAN_MEIER
    data = tied.assign(w=1 + tied.index % 3 + (tied.cause == 0))
    curve = cp.validate(data, horizon=60, weight_type=kind, **options).survival_curves(groups=1)
    for row in curve.iloc[[5, 20, -1]].itertuples():
        calibration = cp.validate(data, horizon=row.time, weight_type=kind, **options).calibration
        expected_values = calibration.groups(1)[["estimate", "lower", "upper"]].iloc[0]
        assert_allclose([row.estimate, row.lower, row.upper], expected_values, rtol=1e-9)


def test_no_events_give_what_is_defined(tied):
    data = tied.assign(death=tied.death * (tied.grade == 3))
    validation = cp.validate(
        data, outcome="Surv(months, death)", risk="risk", horizon=60, by="grade"
    )
    actual = validation.to_frame().estimate[2]
    assert actual["oe_ratio"] == 0 and actual["brier"] > 0
    assert actual[["auc", "harrell_c", "calibration_slope", "ici"]].isna().all()


def test_a_model_that_censors_a_competing_event_keeps_saying_so(tied, tmp_path):
    with pytest.warns(cp.ClinpredWarning, match="competing"):
        model = cp.ClinicalModel("Surv(first, cause == 1) ~ age", tied).fit()
    loaded = cp.ClinicalModel.load(model.save(tmp_path / "model.json"))
    assert "risks are overstated" in loaded.summary().title
    assert "risks are overstated" in loaded.report(tmp_path / "report.html", horizon=60).read_text()


SPARSE = {"outcome": "Surv(time, status)", "horizon": 60}
LIMITS = ["lower", "upper"]


def build_sparse_cohort(followed_count):
    """Return 30 events and 30 censorings before time 60, and high-risk patients followed to it."""
    risk = np.r_[np.linspace(0.1, 0.9, 60), np.linspace(0.8, 0.85, followed_count)]
    return pd.DataFrame(
        {
            "time": np.r_[np.arange(60) * 7 % 60 / 2 + 1, np.full(followed_count, 70)],
            "status": np.r_[np.arange(60) % 2, np.zeros(followed_count, int)],
            "risk": risk,
            "other": 1 - risk,
            "weight": 2,
        }
    )


@pytest.mark.parametrize("weighting", [{}, {"weights": "weight", "weight_type": "sampling"}])
@pytest.mark.parametrize("single", ["case", "control"])
def test_auc_of_a_single_case_or_control_has_uninformative_limits(single, weighting):
    data, options = build_sparse_cohort(1 if single == "control" else 20), SPARSE | weighting
    if single == "case":
        data["status"] = data.index == 55
    comparison = cp.compare(["risk", "other"], data, **options)
    for result in (
        cp.validate(data, risk="risk", **options),
        cp.validate(data, risk="risk", n_boot=20, **options),
        cp.auc(data, risk="risk", **options),
        comparison.performance["other"],
    ):
        estimate, lower, upper = result.to_frame().loc["auc"]
        assert 0 == lower < estimate < upper == 1
    difference = comparison.to_frame().loc["auc"]
    assert difference[LIMITS].tolist() == [-1, 1] and np.isnan(difference["p_value"])


def test_internal_validation_with_a_single_control_has_uninformative_auc_limits():
    model = cp.ClinicalModel("Surv(time, status) ~ risk", build_sparse_cohort(1)).fit()
    for result in (model.bootstrap(40, horizon=60), model.cross_validate(3, horizon=60)):
        assert result.to_frame().loc["auc", LIMITS].tolist() == [0, 1]
        assert "1 of the patients is still followed" in " ".join(result.notes)


def test_a_frequency_weight_of_two_counts_as_two_controls():
    data = build_sparse_cohort(1)
    weighted = cp.auc(data, risk="risk", weights="weight", weight_type="frequency", **SPARSE)
    assert_allclose(
        weighted.to_frame(), cp.auc(pd.concat([data, data]), risk="risk", **SPARSE).to_frame()
    )
    assert "2 of the patients are still followed" in weighted.notes[0]


def test_the_bound_of_a_perfect_auc_excludes_patients_censored_early():
    data = build_sparse_cohort(3).assign(risk=lambda frame: 0.2 + 0.5 * frame.status)
    for function in (cp.validate, cp.auc):
        actual = function(data, risk="risk", **SPARSE).to_frame().loc["auc"]
        assert_allclose(actual, [1, 0.025 ** (1 / 3), 1])


@pytest.mark.parametrize("followed_count, is_sparse", [(1, True), (9, True), (10, False)])
def test_a_note_on_sparse_followup_replaces_that_on_reversed_risks(followed_count, is_sparse):
    data = build_sparse_cohort(followed_count)
    for function in (cp.validate, cp.auc):
        notes = " ".join(function(data, risk="risk", **SPARSE).notes)
        assert ("still followed" in notes) == is_sparse
        assert ("risks are of the event" in notes) != is_sparse
    notes = " ".join(cp.compare(["risk", "other"], data, **SPARSE).notes)
    assert ("still followed" in notes) == is_sparse
