"""Coverage of the intervals of external validation. Simulated."""

from functools import cache

import numpy as np
from scipy.special import expit

import clinpred as cp
from benchmarks.studies.models import (
    EFFECTS,
    OUTCOMES,
    PER_EVENT,
    PREDICTORS,
    WEIGHTS,
    compute_coverage,
    expand_both_outcomes,
    get_horizon,
    sample_case_control,
    simulate_patients,
)

CASES = {
    "binary": ("binomial", {}),
    "sampling weights": ("binomial", WEIGHTS),
    "time to event": ("cox", {}),
    "competing events": ("cox", {"event": 1}),
    "counts": ("poisson", {"family": "poisson"}),
    "continuous": ("gaussian", {"family": "gaussian"}),
}
POINTS = {
    "binomial": [0.1, 0.3],
    "cox": [0.1, 0.3],
    "poisson": [0.1, 0.4],
    "gaussian": [-2.0, -1.0],
}


def simulate_validation(rng, case, n, draw_outcomes=True, **extra):
    """Predictions that are a little too high and too spread out, against the outcomes."""
    (family, options), data = CASES[case], simulate_patients(rng, n)
    linear_predictor = 0.4 + 1.15 * data.gaussian
    inverse = {"binomial": expit, "cox": lambda s: -np.expm1(-np.exp(s)), "poisson": np.exp}
    data["p"] = inverse.get(family, np.positive)(linear_predictor)
    if case == "competing events":
        data["status"] = np.where(data.status == 1, 1, 2 * (rng.random(n) < 0.3))
    if family == "binomial" and not draw_outcomes:
        data, options = expand_both_outcomes(data, data.binomial), WEIGHTS
    elif "weights" in options:
        data = sample_case_control(rng, data)
    return cp.validate(
        data, outcome=OUTCOMES[family], risk="p", horizon=get_horizon(family), **options, **extra
    )


@cache
def compute_truth(case):
    return simulate_validation(np.random.default_rng(0), case, 300_000, draw_outcomes=False)


def get_true_values(population_result, sample):
    """Return the largest distance depends on the range, so its truth is taken over the sample's."""
    values, curve = population_result.table.estimate, population_result.calibration
    grid = np.clip(sample.centiles, *curve.centiles[[0, -1]])
    return values.where(values.index != "emax", np.abs(curve.band(grid)[0] - grid).max())


def check_coverage_by_metric(table, values, label):
    table = table.loc[values.index].dropna()
    inside = (table.lower <= values[table.index]) & (values[table.index] <= table.upper)
    return {f"interval: {name}, {label}": is_covered for name, is_covered in inside.items()}


def run_external(rng, events):
    results = {}
    for case, (family, _) in CASES.items():
        validation = simulate_validation(
            rng, case, (5 if family == "cox" else PER_EVENT[family]) * events
        )
        curve, band = compute_truth(case).calibration, validation.calibration
        results |= check_coverage_by_metric(
            validation.table, get_true_values(compute_truth(case), band), case
        )
        results[f"interval: calibration curve, {case}"] = compute_coverage(
            band.at(POINTS[family]), curve.band(np.array(POINTS[family]))[0]
        )
    return results


def run_calibrated(rng, events):
    data = simulate_patients(rng, 5 * events)
    validation = cp.validate(data, outcome="y", risk="binomial")
    groups, tests = validation.calibration.groups(), validation.calibration_tests().table.p_value
    lowess = cp.validate(data, outcome="y", risk="binomial", smoother="lowess").calibration
    return {
        "interval: grouped calibration point": compute_coverage(groups, groups.predicted),
        "interval: calibration curve, lowess": compute_coverage(lowess.at([0.1, 0.3]), [0.1, 0.3]),
        "interval: ici, where it is truly 0": validation.to_frame().lower["ici"] == 0,
        "alarm: Hosmer-Lemeshow": tests["hosmer_lemeshow"] < 0.05,
        "alarm: Spiegelhalter": tests["spiegelhalter_z"] < 0.05,
    }


def run_resampled(rng, events):
    validation = simulate_validation(rng, "binary", 5 * events, n_boot=200)
    values = get_true_values(compute_truth("binary"), validation.calibration)
    return check_coverage_by_metric(validation.table, values, "validate with n_boot")


@cache
def build_true_model():
    """Return the true equation, with its measures in the population."""
    model = cp.ClinicalModel.from_coefficients(
        f"y ~ {PREDICTORS}", {"Intercept": -1.9} | EFFECTS, levels={"group": ["x", "y"]}
    )
    data = simulate_patients(np.random.default_rng(0), 300_000)
    validation = model.validate(expand_both_outcomes(data, data.binomial), **WEIGHTS)
    return model, validation.to_frame().estimate[["auc", "oe_ratio", "calibration_slope", "brier"]]


def run_incomplete(rng, events):
    (model, values), data = build_true_model(), simulate_patients(rng, 5 * events)
    is_lost = rng.random(len(data)) < expit(-1.5 + 0.7 * data.b + 0.7 * data.y)
    validation = model.validate(data.assign(a=data.a.mask(is_lost)), impute=10)
    return check_coverage_by_metric(validation.table, values, "validate with impute")


@cache
def compute_true_case_mix():
    model, data = build_true_model()[0], simulate_patients(np.random.default_rng(0), 1_000_000)
    return model.generalisability(data).to_frame().estimate


def run_new_population(rng, events):
    table = build_true_model()[0].generalisability(simulate_patients(rng, 5 * events)).to_frame()
    names = ["a", "group = y", "prevalence", "linear_predictor_mean", "linear_predictor_sd"]
    share = compute_coverage(table.loc[names], compute_true_case_mix()[names])
    return {"interval: summary of a new population": share}


def run_over_time(rng, events):
    """Return two causes of equal hazard, and censoring at random."""
    first, other, is_lost = rng.exponential([[2], [2], [3]], (3, 4 * events))
    time = np.min([first, other, is_lost], axis=0)
    data = {"time": time, "cause": 1 * (time == first) + 2 * (time == other), "p": 0 * time + 0.3}
    validation = cp.validate(data, outcome="Surv(time, cause)", event=1, risk="p", horizon=1)
    curve, times = validation.survival_curves(groups=1), np.array([0.1, 0.5, 0.9])
    selected = curve.iloc[curve.time.searchsorted(times, "right") - 1]
    return {
        "interval: risk over time, competing events": compute_coverage(
            selected, -np.expm1(-times) / 2
        )
    }


run_resampled.replicate_fraction, run_incomplete.replicate_fraction = 0.6, 0.3
TRIALS = [
    run_external,
    run_calibrated,
    run_resampled,
    run_incomplete,
    run_new_population,
    run_over_time,
]
