"""Validation of true risks under censoring that depends on risk, and under clusters."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import clinpred as cp
from benchmarks.simulation import Alarm, Interval, Scenario

POPULATION_SIZE = 400_000
THRESHOLD = 0.3
LIMITS = ["estimate", "lower", "upper"]
MEASURES = {
    "oe_ratio": "O/E",
    "auc": "AUC",
    "calibration_slope": "slope",
    "brier": "Brier score",
    "uno_c": "Uno's C",
}


def draw_followup(rng, row_count, log_hazard_ratio=0.0, shape=1.0, competing_rate=0.0):
    """Return true risks by time 1, with censoring whose hazard rises with the linear predictor.

    6% of the patients carry a marker. ``shape`` is that of Weibull censoring; with a shape other
    than 1, entry is also staggered and times are recorded to the month of a five-year horizon.
    """
    is_carrier = rng.random(row_count) < 0.06
    score = 0.97 * rng.normal(size=row_count) + (is_carrier - 0.06)
    rate = 0.35 * np.exp(score)
    total_rate = rate + competing_rate
    event_time = rng.exponential(1 / total_rate)
    cause = np.where(rng.random(row_count) < rate / total_rate, 1, 2)
    end = rng.exponential(1 / (0.5 * np.exp(log_hazard_ratio * score))) ** (1 / shape)
    if shape != 1:
        end = np.ceil(60 * np.minimum(end, rng.uniform(0.6, 2, row_count))) / 60
        event_time = np.ceil(60 * event_time) / 60
    return pd.DataFrame(
        {
            "time": np.minimum(event_time, end),
            "status": cause * (event_time <= end),
            "event_time": event_time,
            "cause": cause,
            "risk": -np.expm1(-total_rate) * rate / total_rate,
            "carrier": is_carrier,
        }
    )


def select_subgroups(data, cutoff):
    return {"top risk decile": data[data.risk >= cutoff], "6% subgroup": data[data.carrier]}


@cache
def compute_truths(competing_rate):
    """Return the top decile's cut-off, and the values in a large sample without censoring."""
    data = draw_followup(np.random.default_rng(0), POPULATION_SIZE, competing_rate=competing_rate)
    cutoff = data.risk.quantile(0.9)
    truths = {}
    for name, rows in {"": data, **select_subgroups(data, cutoff)}.items():
        result = cp.validate(
            rows, outcome="Surv(event_time, cause)", risk="risk", horizon=1, event=1, censored=0
        )
        benefit = (rows.risk - THRESHOLD).clip(lower=0).mean() / (1 - THRESHOLD)
        truths[name] = dict(result.table.estimate) | {
            "oe_ratio": 1,
            "calibration_slope": 1,
            "brier": (rows.risk * (1 - rows.risk)).mean(),
            "net_benefit": benefit,
        }
    return cutoff, truths


def collect_intervals(validation, truths, measures, suffix=""):
    benefit = validation.decision_curve(thresholds=[THRESHOLD]).to_frame().loc[0, LIMITS]
    return {
        **{
            MEASURES[name] + suffix: Interval(*validation.table.loc[name], truths[name])
            for name in measures
        },
        "net benefit" + suffix: Interval(*benefit, truths["net_benefit"]),
    }


def simulate_censoring(rng, row_count=1000, censoring_model=None, **process):
    data = draw_followup(rng, row_count, **process)
    competing_rate = process.get("competing_rate", 0.0)
    cutoff, truths = compute_truths(competing_rate)
    validate = partial(
        cp.validate, outcome="Surv(time, status)", risk="risk", horizon=1,
        event=1 if competing_rate else None, censoring_model=censoring_model,
    )  # fmt: skip
    validation = validate(data)
    results = collect_intervals(validation, truths[""], MEASURES)
    top = validation.risk_groups([cutoff]).to_frame().iloc[1]
    if np.isfinite(top["estimate"]):  # else nobody there is followed to the horizon
        results["observed risk, top risk decile"] = Interval(*top[LIMITS], top["expected"])
    for name, rows in select_subgroups(data, cutoff).items():
        if rows.time.max() >= 1:  # else the horizon is rejected
            measures = ["oe_ratio", "auc", "calibration_slope", "brier"]
            results |= collect_intervals(validate(rows), truths[name], measures, f", {name}")
    return results


def draw_clusters(rng, sizes, effect_sd):
    """Return marginally true risks, for clusters that differ in case mix and in their outcomes."""
    cluster = np.repeat(np.arange(len(sizes)), sizes)
    case_mix, effect = rng.normal(size=(2, len(sizes)))[:, cluster]
    score = 0.5 * case_mix + 0.9 * rng.normal(size=len(cluster)) - 1.2
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    risk = expit(score[:, None] + effect_sd * nodes) @ weights / weights.sum()
    y = rng.random(len(cluster)) < expit(score + effect_sd * effect)
    twins = expit(logit(risk) + 0.5 * rng.normal(size=(2, len(sizes)))[:, cluster])
    columns = {"y": y, "risk": risk, "first": twins[0], "second": twins[1], "cluster": cluster}
    return pd.DataFrame(columns).assign(carrier=rng.random(len(cluster)) < 0.06)


@cache
def compute_cluster_truths(effect_sd):
    data = draw_clusters(np.random.default_rng(0), np.ones(POPULATION_SIZE, int), effect_sd)
    risk, is_positive = data.risk, data.risk >= THRESHOLD
    return {
        "oe_ratio": 1,
        "auc": cp.auc(data, outcome="y", risk="risk").table.estimate["auc"],
        "calibration_slope": 1,
        "brier": (risk * (1 - risk)).mean(),
        "net_benefit": (risk - THRESHOLD).clip(lower=0).mean() / (1 - THRESHOLD),
        "sensitivity": risk[is_positive].sum() / risk.sum(),
        "cutoff": risk.quantile(0.9),
    }


def simulate_clusters(rng, draw_sizes, effect_sd):
    data, truths = draw_clusters(rng, draw_sizes(rng), effect_sd), compute_cluster_truths(effect_sd)
    options = {"outcome": "y", "cluster": "cluster"}
    validation = cp.validate(data, risk="risk", **options)
    measures = ["oe_ratio", "auc", "calibration_slope", "brier"]
    results = collect_intervals(validation, truths, measures)
    sensitivity = validation.classify(THRESHOLD).to_frame().loc["sensitivity"]
    top = validation.risk_groups([truths["cutoff"]]).to_frame().iloc[1]
    results |= {
        "sensitivity": Interval(*sensitivity, truths["sensitivity"]),
        "calibration curve": Interval(
            *validation.calibration.at(THRESHOLD).loc[0, LIMITS], THRESHOLD
        ),
        "observed risk, top risk decile": Interval(*top[LIMITS], top["expected"]),
    }
    subgroup = cp.validate(data[data.carrier], risk="risk", **options)
    results |= collect_intervals(subgroup, truths, ["oe_ratio", "auc"], ", 6% subgroup")
    p_values = validation.calibration_tests().to_frame().p_value
    difference = cp.compare(["first", "second"], data, **options).table.p_value["auc"]
    return results | {
        "Hosmer-Lemeshow test": Alarm(p_values["hosmer_lemeshow"] < 0.05),
        "Spiegelhalter's test": Alarm(p_values["spiegelhalter_z"] < 0.05),
        "test of equal AUCs": Alarm(difference < 0.05),
    }


def build_censoring_scenario(description, replicate_count=400, **options):
    name = f"Censoring depends on risk: {description}"
    return Scenario(name, partial(simulate_censoring, **options), replicate_count)


def build_cluster_scenario(description, draw_sizes, effect_sd):
    simulate = partial(simulate_clusters, draw_sizes=draw_sizes, effect_sd=effect_sd)
    return Scenario(f"Validation in {description}", simulate, 600)


SCENARIOS = [
    build_censoring_scenario("log hazard ratio 0.4, n = 1,000", 800, log_hazard_ratio=0.4),
    build_censoring_scenario("log hazard ratio 0.7, n = 1,000", 800, log_hazard_ratio=0.7),
    build_censoring_scenario("log hazard ratio 0, n = 300", row_count=300),
    build_censoring_scenario(
        "log hazard ratio -0.5, staggered entry, tied times", log_hazard_ratio=-0.5, shape=1.5
    ),
    build_censoring_scenario(
        "log hazard ratio 0.5, competing events", log_hazard_ratio=0.5, competing_rate=0.3
    ),
    build_cluster_scenario(
        "200 patients with about 4 admissions each", lambda rng: 1 + rng.poisson(3, 200), 1.5
    ),
    build_cluster_scenario("20 centres of 100", lambda rng: np.full(20, 100), 0.5),
    build_cluster_scenario(
        "15 centres of unequal size",
        lambda rng: np.ceil(rng.lognormal(4.3, 0.8, 15)).astype(int),
        0.4,
    ),
]
