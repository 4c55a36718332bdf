import os
import signal
import threading

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

import clinpred as cp
from clinpred import ClinicalModel
from clinpred.numerics.resampling import create_generators, draw_bootstrap_counts, run_parallel

FORMULA = "y ~ x0 + x1 + x2"


@pytest.fixture(scope="module")
def model(simulate_cohort):
    return ClinicalModel(FORMULA, simulate_cohort(300)).fit()


def test_optimism_agrees_with_rms(reference):
    formula = "status ~ age + meno + size + nodes + pgr + er + hormon"
    actual = (
        ClinicalModel(formula, cp.datasets.load("gbsg")[:300])
        .fit()
        .bootstrap(2000, method="harrell")
    )
    for name, value in reference("models")["optimism"].items():
        dispersion = (actual.draws["training"][name] - actual.draws["original"][name]).std()
        error = dispersion * np.sqrt(1 / 2000 + 1 / 4000)
        assert actual.to_frame().optimism[name] == pytest.approx(value, abs=3.5 * error)


@pytest.mark.parametrize(
    "formula, n, options, tolerance",
    [
        (FORMULA, 300, {}, 5e-5),
        (FORMULA, 3000, {}, 5e-4),
        ("Surv(time, status) ~ x0 + x1 + x2", 300, {"horizon": 1.5}, 5e-5),
        ("Surv(time, status) ~ x0 + x1 + x2", 3000, {"horizon": 1.5}, 5e-4),
    ],
)
def test_each_resample_equals_a_plain_fit_and_validation(
    formula, n, options, tolerance, simulate_cohort
):
    data = simulate_cohort(n)
    options = options and options | {"censoring_model": "kaplan_meier"}
    draws = ClinicalModel(formula, data).fit().bootstrap(4, seed=5, **options).draws
    for k, counts in enumerate(draw_bootstrap_counts(create_generators(5, range(4)), n)):
        sample = data.loc[data.index.repeat(counts.astype(int))]
        refit = ClinicalModel(formula, sample).fit()
        for name, rows in (("training", sample), ("original", data)):
            baseline = refit.validate(rows, **options).table.estimate
            exact = baseline.index.difference(["ici", "e50", "e90", "emax"])
            assert_allclose(draws[name].loc[k, exact], baseline[exact], atol=tolerance)
            assert_allclose(draws[name].loc[k, "ici"], baseline["ici"], atol=4e-3)


def test_selection_inside_the_loop_corrects_optimism(simulate_cohort):
    inside, outside = [], []
    for seed in range(6):
        data = simulate_cohort(200, seed, columns=20, effect=0, intercept=0)
        model = ClinicalModel("y ~ " + " + ".join(f"x{k}" for k in range(20)), data)
        inside.append(model.fit(select="backward").bootstrap(50).to_frame().estimate["auc"])
        selected = ClinicalModel("y ~ " + " + ".join(["1", *model.params.index[1:]]), data).fit()
        outside.append(selected.bootstrap(50).to_frame().estimate["auc"])
    assert abs(np.mean(inside) - 0.5) < 0.4 * (np.mean(outside) - 0.5)


def test_selection_frequency(simulate_cohort):
    for options in ({"select": "backward"}, {"method": "lasso"}):
        actual = ClinicalModel(FORMULA, simulate_cohort(400)).fit(**options).bootstrap(30)
        proportions = actual.selection_frequency()
        assert proportions["x0"] == 1 and proportions["x2"] < 1


def test_failures_are_counted_with_reasons(simulate_cohort):
    data = simulate_cohort(40).assign(group=["rare"] * 2 + ["usual"] * 38)
    data.loc[:1, "y"] = [0, 1]
    actual = ClinicalModel("y ~ x0 + group", data).fit().bootstrap(100)
    is_sampled = draw_bootstrap_counts(create_generators(1, range(100)), 40)[:, :2] > 0
    assert actual.n_failed == (~is_sampled.all(1)).sum() and actual.n_used == 100
    assert "separated" in repr(actual) and "absent" in repr(actual)
    assert actual.to_frame().notna().all(axis=None)


def test_too_few_resamples_are_rejected(simulate_cohort):
    class Fragile(LogisticRegression):
        def fit(self, x, y):
            if len(np.unique(x, axis=0)) < len(x):
                raise ValueError("repeated rows")
            return super().fit(x, y)

    with pytest.raises(cp.FitError, match=r"Only 0 of 10 .* repeated rows \(10\)"):
        ClinicalModel(FORMULA, simulate_cohort(50)).bootstrap(10, estimator=Fragile())


def test_numbers_do_not_depend_on_workers(model):
    serial = model.bootstrap(120, n_jobs=1).to_frame()
    assert serial.equals(model.bootstrap(120, n_jobs=3).to_frame())
    assert not serial.equals(model.bootstrap(120, seed=2).to_frame())


def test_a_dask_cluster_gives_identical_numbers(model):
    distributed = pytest.importorskip("dask.distributed")
    options = {
        "n_workers": 1,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.Client(**options) as client, joblib.parallel_config(backend="dask"):
        with distributed.get_task_stream(client) as stream:
            remote = model.bootstrap(120).to_frame()
        folds = model.cross_validate(repeats=6).to_frame()
    assert stream.data
    assert remote.equals(model.bootstrap(120).to_frame())
    assert folds.equals(model.cross_validate(repeats=6).to_frame())


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_an_interrupt_stops_the_run(model):
    started, components = [], [range(k, k + 1) for k in range(2000)]

    def run_block(subset):
        started.append(subset)
        if subset.start == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        threading.Event().wait(0.01)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        list(run_parallel(run_block, components, 2, "Test"))
    signal.signal(signal.SIGINT, previous)
    assert len(started) < 1000
    assert model.bootstrap(60).n_used == 60


def test_a_classifier_gets_the_same_results(model, simulate_cohort):
    classifier = LogisticRegression(alpha=1e-12, solver="newton-cholesky", tol=1e-10)
    declared = ClinicalModel(FORMULA, simulate_cohort(300))
    assert_allclose(
        declared.bootstrap(20, method="out_of_bag", estimator=classifier).to_frame(),
        model.bootstrap(20).to_frame(),
        atol=1e-4,
    )
    assert_allclose(
        declared.cross_validate(estimator=classifier).to_frame(),
        model.cross_validate().to_frame(),
        atol=1e-4,
    )


def test_632_plus_corrects_a_random_forest_fitted_to_noise(simulate_cohort):
    declared = ClinicalModel(FORMULA, simulate_cohort(150, effect=0))
    actual = declared.bootstrap(15, estimator=RandomForestClassifier(15)).to_frame()
    assert actual.apparent["auc"] > 0.98
    assert actual.estimate["auc"] == pytest.approx(0.5, abs=0.12)


def test_copies_of_a_patient_share_a_tuning_fold(simulate_cohort):
    selected = []

    class Watched(GridSearchCV):
        def fit(self, x, y):
            for train, test in self.cv:
                assert not set(x[train, 0]) & set(x[test, 0])
            selected.append(super().fit(x, y).best_params_)
            return self

    search = Watched(KNeighborsClassifier(), {"n_neighbors": [1, 25]}, scoring="neg_brier_score")
    assert ClinicalModel(FORMULA, simulate_cohort(120)).bootstrap(4, estimator=search).n_failed == 0
    assert selected == [{"n_neighbors": 25}] * 5


def test_whole_clusters_are_resampled(simulate_cohort):
    data = simulate_cohort(150).assign(patient=lambda frame: frame.index)
    tripled, single = (ClinicalModel(FORMULA, x).fit() for x in (pd.concat([data] * 3), data))
    tripled = tripled.bootstrap(40, method="harrell", cluster="patient")
    single = single.bootstrap(40, method="harrell")
    curves = [x.decision_curve(thresholds=[0.2, 0.3]) for x in (tripled, single)]
    for get_table in (
        lambda c: c.to_frame()[:4],
        lambda c: c.standardised()[:4],
        lambda c: c.average(0.2),
    ):
        assert_allclose(
            *((t.upper - t.lower).to_numpy()[:2] for t in map(get_table, curves)), rtol=0.15
        )
    assert_allclose(*(curve.evpi().evpi for curve in curves), rtol=0.05)
    names = ["auc", "brier", "calibration_slope"]
    columns = ["estimate", "apparent"]
    assert_allclose(tripled.table.loc[names, columns], single.table.loc[names, columns], atol=1e-4)
    wide, baseline = (x.table.loc["oe_ratio"] for x in (tripled, single))
    half_widths = [row.upper - row.estimate - abs(row.optimism) / 2 for row in (wide, baseline)]
    assert half_widths[0] / half_widths[1] == pytest.approx(
        1.9760 / 1.9600 * np.sqrt(150 / 149), rel=1e-3
    )


def test_frequency_weights_equal_repeated_rows(simulate_cohort):
    data = simulate_cohort(100).assign(w=lambda frame: 1 + frame.index % 3)
    weighted = ClinicalModel(FORMULA, data, weights="w", weight_type="frequency").fit()
    repeated = ClinicalModel(FORMULA, data.loc[data.index.repeat(data.w)]).fit()
    assert_allclose(weighted.bootstrap(20).to_frame(), repeated.bootstrap(20).to_frame(), atol=1e-6)


def test_leaving_out_clusters_equals_refitting_manually(model, simulate_cohort):
    data = simulate_cohort(300)
    for site, rows in data.groupby("site"):
        others = ClinicalModel(FORMULA, data[data.site != site]).fit()
        data.loc[rows.index, "risk"] = others.predict(rows)
    actual, manual = (
        model.cross_validate(by="site"),
        cp.validate(data, outcome="y", risk="risk", by="site"),
    )
    assert_allclose(actual.held_out.to_frame(), manual.overall.to_frame(), atol=1e-6)
    assert_allclose(actual.groups.to_frame().estimate, manual.to_frame().estimate, atol=1e-5)
    expected = model.oe_ratio(by="site", leave_out=True).to_frame().expected
    assert_allclose(expected, data.groupby("site").risk.sum())


def test_folds_and_holdout(model):
    assert model.cross_validate(5, repeats=3).n_resamples == 15
    assert model.cross_validate(holdout=0.3).held_out.n == 90
    assert model.cross_validate(repeats=5).to_frame().optimism["brier"] < 0
    with pytest.raises(cp.ClinpredError, match="folds= does not apply"):
        model.cross_validate(5, by="site")


def test_nomas_intervals(model):
    shifted = model.bootstrap(199, interval="location_shifted")
    row, training = shifted.to_frame().loc["auc"], np.sort(shifted.draws["training"]["auc"])
    assert_allclose([row.lower, row.upper], training[[4, -5]] - row.optimism)
    two_stage = model.bootstrap(39, interval="two_stage").to_frame().loc["auc"]
    assert_allclose([two_stage.lower, two_stage.upper], [row.lower, row.upper], atol=0.04)


def test_corrected_curves_are_less_optimistic(simulate_cohort):
    model = ClinicalModel(
        "y ~ " + " + ".join(f"x{k}" for k in range(15)), simulate_cohort(200, columns=15)
    ).fit()
    actual = model.bootstrap()
    assert (
        actual.calibration.at(0.7).estimate.item()
        < model.validate().calibration.at(0.7).estimate.item()
    )
    corrected, apparent = (x.decision_curve(thresholds=[0.3]).to_frame() for x in (actual, model))
    deviation = (apparent.estimate - corrected.estimate)[apparent.strategy == "model"].item()
    assert 0.01 < deviation < 0.08


def test_corrected_net_benefit_is_widened_by_half_its_optimism(model):
    corrected, apparent = (x.decision_curve(thresholds=[0.3]) for x in (model.bootstrap(50), model))
    for get_table, tolerance in (
        (lambda curve: curve.to_frame(), 1e-9),
        (lambda curve: curve.average([0.2, 0.3]), 1e-9),
        (lambda curve: curve.standardised(), 0.3),
    ):
        actual_values, baseline = (
            get_table(c)[["estimate", "lower", "upper"]] for c in (corrected, apparent)
        )
        extra_width = (actual_values.upper - actual_values.lower) - (
            baseline.upper - baseline.lower
        )
        assert_allclose(
            extra_width / 2,
            (baseline.estimate - actual_values.estimate).abs() / 2,
            rtol=tolerance,
            atol=1e-12,
        )


def test_the_interval_of_a_high_auc_is_skewed_downward(simulate_cohort):
    row = (
        ClinicalModel(FORMULA, simulate_cohort(200, effect=4)).fit().bootstrap(50).table.loc["auc"]
    )
    assert row.estimate - row.lower > 1.3 * (row.upper - row.estimate)


def test_the_slope_of_a_model_of_noise_may_be_zero(simulate_cohort):
    formula = "y ~ " + " + ".join(f"x{k}" for k in range(10))
    models = (
        ClinicalModel(formula, simulate_cohort(200, k, columns=10, effect=0)) for k in range(20)
    )
    assert sum(m.fit().bootstrap(50).table.lower["calibration_slope"] > 0 for m in models) <= 2


def test_overfitting_widens_the_cross_validated_oe(simulate_cohort):
    actual = (
        ClinicalModel(
            "y ~ " + " + ".join(f"x{k}" for k in range(15)), simulate_cohort(120, columns=15)
        )
        .fit()
        .cross_validate()
    )
    p, actual_values, baseline = (
        actual.held_out.predictions,
        actual.table.T,
        actual.held_out.table.T,
    )
    excess = ((p.y - p.risk) ** 2).sum() / (p.risk * (1 - p.risk)).sum()
    actual_values, baseline = actual_values["oe_ratio"], baseline["oe_ratio"]
    width = (baseline.upper - baseline.lower) * np.sqrt(excess) + abs(actual_values.optimism)
    assert excess > 1.1 and actual_values.upper - actual_values.lower == pytest.approx(width)


def test_instability(model, simulate_cohort):
    actual = model.bootstrap(100).instability(threshold=0.3)
    table = actual.to_frame()
    assert_allclose(table.estimate, model.predict())
    assert table.reclassified[(table.estimate - 0.3).abs().idxmin()] > 0.3
    assert table.reclassified[table.estimate.idxmax()] == 0
    larger = (
        ClinicalModel(FORMULA, simulate_cohort(4800)).fit().bootstrap(100).instability().to_frame()
    )
    assert table.mape.mean() / larger.mape.mean() == pytest.approx(4, rel=0.25)
    for kind in ("prediction", "calibration", "classification", "mape"):
        assert actual.plot(kind=kind).has_data()


def test_repeats_do_not_multiply_net_benefit(model):
    curves = (
        x.decision_curve(thresholds=[0.2]).to_frame()
        for x in (model, model.cross_validate(repeats=5))
    )
    single, repeated = (
        curve.set_index("strategy")[["estimate", "lower", "upper"]] for curve in curves
    )
    assert_allclose(repeated.loc["treat all"], single.loc["treat all"])
    assert_allclose(repeated.loc["model"], single.loc["model"], atol=0.02)


def test_clusters_that_cannot_be_left_out(simulate_cohort):
    data = simulate_cohort(300).assign(centre=lambda frame: frame.site.mask(frame.index < 4))
    actual = ClinicalModel(FORMULA, data).fit().cross_validate(by="centre")
    assert actual.held_out.n == 296 and "4 patients have no centre" in " ".join(actual.notes)
    with pytest.raises(cp.ClinpredError, match="'site' is a category in the model"):
        ClinicalModel("y ~ x0 + site", data).fit().cross_validate(by="site")
