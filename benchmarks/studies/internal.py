"""Coverage of the intervals of internal validation. Simulated.

The truth is the fitted model's performance in the population.
"""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.studies.models import (
    NOISY,
    WEIGHTS,
    compute_coverage,
    declare_model,
    expand_both_outcomes,
    simulate_patients,
)
from benchmarks.studies.validation import check_coverage_by_metric, get_true_values
from clinpred import ClinicalModel

MAIN_METRICS = ["auc", "oe_ratio", "calibration_slope", "brier"]
THRESHOLDS = [0.1, 0.3]
SCENARIOS = {
    "noise alone": (10, [0.0], -1.4, {}),
    "a strong model": (4, [3.5, 2.5, 1.5], -4.1, {}),
    "selection among noise": (12, [0.6, 0.4, 0.3, 0.2], -1.6, {"select": "backward"}),
}
"""Predictors, the effects of the first, the intercept and the way of fitting."""


@cache
def simulate_population():
    data = simulate_patients(np.random.default_rng(0), 30_000)
    return expand_both_outcomes(data, data.binomial)


def compute_benefit_coverage(corrected, population_result):
    estimated, true = (
        x.decision_curve(thresholds=THRESHOLDS).to_frame()[:2]
        for x in (corrected, population_result)
    )
    return compute_coverage(estimated, true.estimate)


def run_bootstrap(rng, events):
    model = declare_model("binomial", simulate_patients(rng, 5 * events), NOISY).fit()
    population_result, corrected = (
        model.validate(simulate_population(), **WEIGHTS),
        model.bootstrap(),
    )
    actual = get_true_values(population_result, corrected.calibration)
    results = check_coverage_by_metric(corrected.table, actual[corrected.table.index], "bootstrap")
    results["interval: calibration curve, bootstrap"] = compute_coverage(
        corrected.calibration.at(THRESHOLDS), population_result.calibration.at(THRESHOLDS).estimate
    )
    results["interval: net benefit, bootstrap"] = compute_benefit_coverage(
        corrected, population_result
    )
    shifted = corrected.draws["training"][["auc", "brier"]].quantile([0.025, 0.975]).T
    shifted = shifted.set_axis(["lower", "upper"], axis=1).sub(corrected.table.optimism, axis=0)
    return results | check_coverage_by_metric(
        shifted, actual[["auc", "brier"]], "location-shifted bootstrap"
    )


def run_held_out(rng, events):
    model = declare_model("binomial", simulate_patients(rng, 5 * events), NOISY).fit()
    actual = model.validate(simulate_population(), **WEIGHTS).to_frame().estimate
    main = actual[[*MAIN_METRICS, "calibration_intercept"]]
    return check_coverage_by_metric(
        model.cross_validate().to_frame(), main, "cross-validation"
    ) | check_coverage_by_metric(
        model.cross_validate(holdout=0.3).to_frame(), actual[["auc", "oe_ratio"]], "hold-out"
    )


def simulate_predictors(rng, n, scenario):
    count, effects, intercept, _ = SCENARIOS[scenario]
    x = rng.normal(size=(n, count))
    return pd.DataFrame(x).add_prefix("x"), expit(intercept + x[:, : len(effects)] @ effects)


@cache
def simulate_scenario_population(scenario):
    return expand_both_outcomes(*simulate_predictors(np.random.default_rng(0), 20_000, scenario))


def run_unlike_models(rng, events):
    results = {}
    for scenario, (*_, options) in SCENARIOS.items():
        data, risk = simulate_predictors(rng, 5 * events, scenario)
        model = ClinicalModel("y ~ .", data.assign(y=rng.random(len(risk)) < risk)).fit(**options)
        population_result, corrected = (
            model.validate(simulate_scenario_population(scenario), **WEIGHTS),
            model.bootstrap(100),
        )
        label = f"bootstrap of {scenario}"
        results |= check_coverage_by_metric(
            corrected.to_frame(), population_result.to_frame().estimate[MAIN_METRICS], label
        )
        results[f"interval: net benefit, {label}"] = compute_benefit_coverage(
            corrected, population_result
        )
    return results


@cache
def simulate_censored_population():
    return simulate_patients(np.random.default_rng(0), 60_000)


def run_other_bootstraps(rng, events):
    data = simulate_patients(rng, 5 * events)
    cox, model = (
        declare_model("cox", data, NOISY).fit(),
        declare_model("binomial", data, NOISY).fit(),
    )
    actual = cox.validate(simulate_censored_population(), horizon=1).to_frame().estimate
    table = cox.bootstrap(100, horizon=1).to_frame()
    results = check_coverage_by_metric(
        table, actual[["harrell_c", *MAIN_METRICS[1:]]], "bootstrap of a Cox model"
    )
    actual = model.validate(simulate_population(), **WEIGHTS).to_frame().estimate[["auc", "brier"]]
    return results | check_coverage_by_metric(
        model.bootstrap(100, method="632+").table, actual, ".632+"
    )


def run_clustered(rng, events):
    """Twenty centres whose log odds have an SD of 0.5. The truth is over all such centres."""
    centre = np.arange(5 * events) % 20
    data = simulate_patients(rng, len(centre), rng.normal(0, 0.5, 20)[centre]).assign(centre=centre)
    model = declare_model("binomial", data, NOISY).fit()
    population_result = model.validate(simulate_clustered_population(), **WEIGHTS)
    corrected = model.bootstrap(100, cluster="centre")
    results = check_coverage_by_metric(
        corrected.table, population_result.table.estimate[MAIN_METRICS], "cluster bootstrap"
    )
    return results | {
        "interval: net benefit, cluster bootstrap": compute_benefit_coverage(
            corrected, population_result
        )
    }


@cache
def simulate_clustered_population():
    rng = np.random.default_rng(0)
    data = simulate_patients(rng, 60_000, rng.normal(0, 0.5, 60_000))
    return expand_both_outcomes(data, data.binomial)


def run_two_stage(rng, events):
    model = declare_model("binomial", simulate_patients(rng, 5 * events), NOISY).fit()
    actual = model.validate(simulate_population(), **WEIGHTS).table.estimate[["auc", "brier"]]
    table = model.bootstrap(60, interval="two_stage").table
    return check_coverage_by_metric(table, actual, "two-stage bootstrap")


run_clustered.replicate_fraction, run_two_stage.replicate_fraction = 0.3, 0.2
(
    run_bootstrap.replicate_fraction,
    run_held_out.replicate_fraction,
    run_unlike_models.replicate_fraction,
    run_other_bootstraps.replicate_fraction,
) = 0.4, 0.6, 0.2, 0.15
TRIALS = [
    run_bootstrap,
    run_held_out,
    run_unlike_models,
    run_other_bootstraps,
    run_clustered,
    run_two_stage,
]
