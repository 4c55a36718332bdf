"""No patient can be recovered from a model file, calculator or report. All data are simulated."""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import clinpred as cp
from clinpred.families.interpolated_baseline import InterpolatedBaseline
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.rare_groups import find_rare_groups
from clinpred.reporting.report.sections.usefulness import select_separated_thresholds
from tests.fixtures.make_format1 import simulate_patients

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format1"
FIXTURE_PATIENTS = pd.read_csv(FIXTURE_DIRECTORY / "patients.csv")
PATIENTS = simulate_patients(600, seed=7)
COX = "Surv(time, status) ~ age + nodes + sex"


def fit_model(formula=COX, data=PATIENTS, **options):
    return cp.ClinicalModel(formula, data, **options).fit()


def reload_model(model, tmp_path, **options):
    return cp.ClinicalModel.load(model.save(tmp_path / "model.json", **options))


def recover_patients(path):
    """Return the (time, age, nodes, sex) rows that consecutive baseline steps determine.

    A step is 1 / (the sum of risk scores at risk), so two steps differ by one patient's score.
    """
    document = json.loads(path.read_text())
    baseline, coefficients = document["baseline"], document["coefficients"]
    log_hazard = baseline.get("log_hazard") or baseline["log_cumulative_hazard"]
    steps = np.diff(np.exp(log_hazard), prepend=0)
    times, risk_sums = np.array(baseline["times"])[steps > 0], 1 / steps[steps > 0]
    candidates = list(product(range(18, 100), range(20), (0, 1)))
    hazard_ratios = np.exp(
        np.dot(candidates, [coefficients[k] for k in ("age", "nodes", "sex[T.male]")])
    )
    return {
        (time, *candidates[index])
        for time, difference in zip(times, -np.diff(risk_sums), strict=False)
        for index in np.flatnonzero(np.isclose(hazard_ratios, difference, rtol=1e-9, atol=0))
    }


def test_patients_are_recovered_from_format_1_and_not_from_format_2(tmp_path):
    data, old_path = FIXTURE_PATIENTS, FIXTURE_DIRECTORY / "cox_ml.json"
    rows = set(zip(data.time, data.age, data.nodes, data.sex == "male", strict=True))
    assert len(recover_patients(old_path)) > 30 and recover_patients(old_path) <= rows
    for model in (cp.ClinicalModel.load(old_path), fit_model(data=data)):
        path = model.save(tmp_path / "model.json")
        assert not recover_patients(path)
        numbers = set()
        json.loads(path.read_text(), parse_float=lambda text, add=numbers.add: add(float(text)))
        assert not numbers & set(data.time)


@pytest.mark.parametrize("seed", range(12))
def test_stored_times_are_separated_by_ten_events_and_exact(seed, tmp_path):
    data = simulate_patients([60, 200, 1500][seed % 3], seed)
    data["time"] = [data.time, np.ceil(data.time), np.ceil(365 * data.time), 1e-5 * data.time][
        seed % 4
    ]
    weights = {"weights": "copies", "weight_type": "sampling"} if seed > 7 else {}
    model = fit_model(data=data, **weights)
    loaded = reload_model(model, tmp_path)
    times = loaded.equation.baseline.times
    event_times = np.sort(data.time[data.status == 1])
    baseline, stored = model.equation.baseline, loaded.equation.baseline.log_hazard
    source_times = baseline.times[np.searchsorted(baseline.log_hazard, stored)]
    stored_counts = np.searchsorted(event_times, source_times, "right")
    event_counts = np.diff(stored_counts, prepend=0)
    assert event_counts[0] >= 10 and ((event_counts == 0) | (event_counts >= 10)).all()
    # A time that would isolate a few events repeats a neighbour's value. All others are exact.
    errors = np.abs(stored_counts - np.searchsorted(event_times, times * (1 + 1e-9), "right"))
    is_repeated = (stored == stored[:, None]).sum(1) > 1
    assert errors.max() < 10 and not errors[~is_repeated].any()
    for horizon in times[(times <= data.time.max()) & (errors == 0)][::4]:
        actual, expected = (m.predict_ci(data[:3], horizon=horizon) for m in (loaded, model))
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_interpolation_solved_on_paper():
    """H is 1 and 3, with variances 0.1 and 0.9, and H times the mean is 2 and 12."""
    baseline = InterpolatedBaseline(
        np.array([2.0, 4]), np.log([1, 3]), np.array([0.1, 0.1]), np.arange(2),
        np.array([[2.0], [4]]), last_time=5, min_horizon=0.5,
    )  # fmt: skip
    for horizon, hazard, variance, mean in [
        (1.225, 0.5, 0.2, 2),
        (3, 2, 0.125, 3.5),
        (5, 3, 0.1, 4),
    ]:
        assert_allclose(np.hstack(baseline.evaluate_at(horizon)), [np.log(hazard), variance, mean])
    for horizon in (0.4, 5.1):
        with pytest.raises(cp.ClinpredError, match="runs from 0.5 to 5"):
            baseline.evaluate_at(horizon)


@pytest.mark.parametrize(
    ("name", "formula", "limit"),
    [
        ("gbsg", "Surv(rfstime, status) ~ age + nodes + hormon", 0.025),
        ("rotterdam", "Surv(dtime, death) ~ age + nodes + size", 0.015),
        ("nwtco", "Surv(edrel, rel) ~ age + C(stage) + C(histol)", 0.015),
    ],
)
def test_interpolation_error_is_as_documented(name, formula, limit, tmp_path):
    data = cp.datasets.load(name)
    model = fit_model(formula, data)
    loaded, time_column = reload_model(model, tmp_path), model.equation.outcome.columns[0]
    errors = [
        loaded.predict(data, horizon=horizon) - model.predict(horizon=horizon)
        for horizon in np.linspace(100, data[time_column].quantile(0.95), 50)
    ]
    assert np.quantile(np.abs(errors), 0.99) < limit
    for horizon in (365, 730, 1095, 1825, 1826, 1826.25):
        assert loaded.predict(data, horizon=horizon).equals(model.predict(horizon=horizon))


def test_a_baseline_on_discrete_times_stays_a_step_function(tmp_path):
    model = fit_model(data=PATIENTS.assign(time=np.ceil(PATIENTS.time)))
    loaded = reload_model(model, tmp_path)
    for horizon in (1, 1.5, 2.99, 3, 4.25):
        expected = model.predict_ci(PATIENTS[:5], horizon=horizon)
        pd.testing.assert_frame_equal(loaded.predict_ci(PATIENTS[:5], horizon=horizon), expected)


@pytest.mark.parametrize(
    ("interval", "noise", "stray_time", "tolerance"),
    [(1, 0, 0, 1e-12), (5, 0, 0, 1e-12), (1, 0, 1.5, 0.01), (1, 0.01, 0, 0.07)],
)
def test_a_baseline_on_visit_times_is_accurate_or_rejects_the_horizon(
    interval, noise, stray_time, tolerance, tmp_path
):
    """Three events lie off the schedule of visits."""
    times = np.ceil(PATIENTS.time / interval) * interval + np.random.default_rng(0).normal(
        0, noise, 600
    )
    times[PATIENTS.index[PATIENTS.status == 1][:3]] = stray_time
    model = fit_model(data=PATIENTS.assign(time=times))
    loaded, patient = reload_model(model, tmp_path), {"age": 60, "nodes": 2, "sex": "female"}
    with pytest.raises(cp.ClinpredError, match="outside the saved baseline"):
        loaded.predict(patient, horizon=0.9 * interval)
    horizons = np.arange(interval, 6, 0.01).round(2).tolist()
    actual, expected = (source.predict(patient, horizon=horizons) for source in (loaded, model))
    assert_allclose(actual, expected, rtol=0, atol=tolerance)


def test_named_horizons_are_exact_and_survive_another_save(tmp_path):
    model, horizons = fit_model(), [0.777, 3.21]
    loaded = reload_model(reload_model(model, tmp_path, horizons=horizons), tmp_path, horizons=3.21)
    for horizon in horizons:
        expected = model.predict_ci(PATIENTS[:5], horizon=horizon)
        assert loaded.predict_ci(PATIENTS[:5], horizon=horizon).equals(expected)
    with pytest.raises(cp.ClinpredError, match="3.217, where .* interpolated"):
        loaded.save(tmp_path / "other.json", horizons=3.217)
    assert loaded.risk_curve(PATIENTS[:1]).to_frame()["estimate"].is_monotonic_increasing


def test_horizons_that_isolate_patients_are_rejected(tmp_path):
    model, event_times = fit_model(), np.sort(PATIENTS.time[PATIENTS.status == 1])
    for horizons in (event_times[100:102], event_times[1:2]):
        with pytest.raises(cp.ClinpredError, match="fewer than 10 effective events"):
            model.save(tmp_path / "model.json", horizons=horizons)
        horizons_by_name = {f"At {horizon}": horizon for horizon in horizons}
        with pytest.raises(cp.ClinpredError, match="fewer than 10 effective events"):
            cp.calculator(
                dict.fromkeys(horizons_by_name, model),
                tmp_path / "page.html",
                horizon=horizons_by_name,
            )
        with pytest.raises(cp.ClinpredError, match="fewer than 10 effective events"):
            model.calculator(tmp_path / "page.html", horizon=horizons)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("horizons", [0, -1, "5", [np.nan], True, 1000, [[1]]])
def test_invalid_horizons_are_rejected(horizons, tmp_path):
    with pytest.raises(cp.ClinpredError, match="horizon"):
        fit_model().save(tmp_path / "model.json", horizons=horizons)


def test_horizons_apply_only_to_a_cox_model(tmp_path):
    with pytest.raises(cp.ClinpredError, match="horizons= does not apply to a binomial"):
        fit_model("y ~ age").save(tmp_path / "model.json", horizons=5)


def test_the_covariance_gives_the_row_of_a_level_with_one_patient(tmp_path):
    data = PATIENTS.assign(site=np.where(PATIENTS.index == 17, "rare", "common"))
    model = fit_model("value ~ site + age + nodes", data, family="gaussian")
    loaded = reload_model(model, tmp_path, allow_disclosure=True)
    row = np.linalg.inv(loaded.cov_params())[1]
    assert_allclose(row[2:] / row[1], data.loc[17, ["age", "nodes"]].astype(float), atol=1e-6)
    for write in (model.save, model.calculator, model.report, loaded.save):
        with pytest.raises(cp.ClinpredError, match="Only 1 of .* has site = 'rare'.*Merge levels"):
            write(tmp_path / "output.html")


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("I(row < 2)", "Only 2 .*= True"),
        ("I(row >= 3)", "Only 3 .*= False"),
        ("pmax(row - 597, 0)", "Only 2 .*!= 0"),
        ("I(row < 300) * I(row < 2 | row > 450)", "Only 2 .* and "),
    ],
)
def test_small_groups_made_by_the_formula_are_rejected(terms, message, tmp_path):
    model = fit_model(f"value ~ {terms}", PATIENTS.assign(row=PATIENTS.index), family="gaussian")
    with pytest.raises(cp.ClinpredError, match=message):
        model.save(tmp_path / "model.json")


def fit_rare_cell_model(size=2):
    """Both columns are common, but only ``size`` patients have both."""
    row = PATIENTS.index
    data = PATIENTS.assign(a=(row < 300) * 1, b=((row < size) | (row > 450)) * 1)
    return fit_model("value ~ a * b + age", data, family="gaussian"), data


def test_a_loaded_or_recalibrated_model_retains_its_rare_cells(tmp_path):
    model, data = fit_rare_cell_model()
    loaded = reload_model(model, tmp_path, allow_disclosure=True)
    recalibrated = [loaded.recalibrate(data), model.recalibrate(data, method="slope")]
    for write in (loaded.save, loaded.calculator, *(source.save for source in recalibrated)):
        with pytest.raises(cp.ClinpredError, match="Only 2 of .* have a .* and b "):
            write(tmp_path / "output.html")
    refitted = loaded.recalibrate(fit_rare_cell_model(50)[1], method="refit")
    assert reload_model(reload_model(refitted, tmp_path), tmp_path).params.equals(refitted.params)


@pytest.mark.parametrize("size", [1, 4, 5])
def test_the_cell_sizes_of_a_format_1_model_come_from_its_covariance(size):
    equation = fit_rare_cell_model(size)[0].equation
    migrated = FittedModel(replace(equation, design=replace(equation.design, tolerance=0.0)))
    assert list(find_rare_groups(migrated).values()) == ([size] if size < 5 else [])


def test_grouped_outcomes_count_patients_and_not_rows(tmp_path):
    counts = pd.DataFrame({"died": [10, 20, 1], "survived": [40, 30, 2], "ward": ["a", "b", "c"]})
    formula = "cbind(died, survived) ~ ward"
    model = fit_model(formula, counts[:2])
    assert reload_model(model, tmp_path).params.equals(model.params)
    model = fit_model(formula, counts)
    for source in (model, reload_model(model, tmp_path, allow_disclosure=True)):
        with pytest.raises(cp.ClinpredError, match="Only 3 of .* ward = 'c'"):
            source.save(tmp_path / "model.json")


def test_frequency_weights_count_as_patients(tmp_path):
    counts = pd.DataFrame({"y": [0, 1, 0, 1], "x": [0, 0, 1, 1], "n": [40, 10, 30, 20]})
    model = fit_model("y ~ x", counts, weights="n", weight_type="frequency")
    assert reload_model(model, tmp_path).params.equals(model.params)


def test_tiny_cohorts_are_rejected(tmp_path):
    for model, message in [
        (fit_model("value ~ age", PATIENTS[:8], family="gaussian"), "2 coefficients for 8"),
        (fit_model("y ~ age", PATIENTS.assign(y=PATIENTS.index < 2)), "2 events in 600"),
        (fit_model(data=PATIENTS.assign(status=PATIENTS.index < 7)), "fewer than 10 effective"),
    ]:
        with pytest.raises(cp.ClinpredError, match=message):
            model.save(tmp_path / "model.json")
        assert reload_model(model, tmp_path, allow_disclosure=True).params.equals(model.params)


def test_ranges_are_rounded_outward_within_the_domain_of_the_formula(tmp_path):
    rng = np.random.default_rng(0)
    data = PATIENTS.assign(
        lab=rng.lognormal(size=600),
        share=rng.uniform(0.01, 0.99, 600),
        shifted=rng.uniform(17.1, 80, 600),
        fraction=np.maximum(rng.uniform(-0.5, 0.97, 600), 0),
    )
    model = fit_model("y ~ log(lab) + qlogis(share) + log(shifted - 17) + fraction + grade", data)
    loaded = reload_model(model, tmp_path)
    ranges = loaded.equation.design.ranges
    assert ranges.pop("grade") == (1, 3) and ranges.pop("fraction")[1] < 1
    for name, (low, high) in ranges.items():
        assert 0 < data[name].min() - low <= data[name].std() / 2
        assert 0 < high - data[name].max() <= data[name].std() / 2
    assert np.isfinite(loaded.effects().to_frame()["estimate"]).all()
    assert loaded.points().to_frame().equals(model.points().to_frame())


def test_no_stored_quartile_is_the_value_of_one_patient(tmp_path):
    """With 597 rows each quartile is an observed value. Half of ``dose`` is exactly 0.12345."""
    rng = np.random.default_rng(0)
    data = PATIENTS[:597].assign(lab=rng.lognormal(size=597))
    data["dose"] = np.maximum(rng.normal(size=597), 0.12345)
    model = fit_model("y ~ rcs(lab, [0.5, 1, 2]) + dose", data)
    loaded = reload_model(model, tmp_path)
    (lab, dose), original = loaded.equation.design.variables, model.equation.design.variables[0]
    assert set(original.quartiles) <= set(data.lab) and not set(lab.quartiles) & set(data.lab)
    assert_allclose(lab.quartiles, original.quartiles, rtol=0.005)
    assert dose.quartiles[0] == 0.12345
    assert loaded.predict_ci(data).equals(model.predict_ci(data))
    assert_allclose(
        loaded.summary().contrasts.iloc[:, :3], model.summary().contrasts.iloc[:, :3], rtol=0.01
    )


def test_a_report_withholds_a_rare_level_of_a_validation_cohort(tmp_path):
    cohort = simulate_patients(200, seed=8)
    cohort["sex"] = np.where(cohort.index < 2, "male", "female")
    path = fit_model("y ~ age + sex").report(tmp_path / "r.html", validation=cohort, internal=False)
    assert path.read_text().count(">withheld<") == 2


def test_reported_thresholds_isolate_no_patient():
    model = fit_model("y ~ age + nodes", PATIENTS[:150])
    thresholds = select_separated_thresholds(model.decision_curve())
    counts = np.bincount(np.searchsorted(thresholds, model.predict(), "right"))
    assert np.count_nonzero(counts) > 5 and counts[counts > 0].min() >= 10


def test_a_cause_specific_risk_is_named_as_such(tmp_path):
    with pytest.warns(cp.ClinpredWarning, match="censored"):
        model = fit_model("Surv(time, cause == 1) ~ age")
    published = cp.ClinicalModel.from_coefficients(
        "Surv(time, cause == 1) ~ age", {"age": 0.01}, baseline_survival={3: 0.8}, centre=0.6
    )
    for source in (model, reload_model(model, tmp_path), published):
        assert all(
            "had no competing event" in s for s in source.explain({"age": 60}, horizon=3).iloc[0]
        )
    assert "had no competing event" in repr(model.points(horizon=3))
    path = model.report(tmp_path / "report.html", horizon=3, internal=False)
    assert "had no competing event, such as" in path.read_text()
    single_cause = fit_model("Surv(time, status == 1) ~ age")
    assert "competing" not in single_cause.explain({"age": 60}, horizon=3).to_csv()


def test_a_patient_who_alone_determines_a_coefficient_is_not_saved(tmp_path):
    data = cp.datasets.load("gbsg")
    data.loc[0, "nodes"] = 9999
    model = cp.ClinicalModel("size ~ nodes + age", data, family="gaussian").fit()
    precision = np.linalg.inv(model.cov_params())
    centred = precision[1] - precision[0] * data.nodes.median()
    assert centred[2] / centred[0] == pytest.approx(data.age[0], rel=0.02)
    for rejected in (model, model.recalibrate(data)):
        with pytest.raises(cp.ClinpredError, match="an extreme value of nodes"):
            rejected.save(tmp_path / "model.json")


def test_a_report_rejects_horizons_that_isolate_steps_of_the_baseline(tmp_path):
    model = cp.ClinicalModel("Surv(rfstime, status) ~ nodes", cp.datasets.load("gbsg")).fit()
    with pytest.raises(cp.ClinpredError, match="fewer than 10 effective events"):
        model.report(tmp_path / "report.html", horizon=[1000, 1020, 1040], internal=False)
