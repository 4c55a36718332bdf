"""Coverage of the intervals for decisions and comparisons, on simulated data."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from clinpred.families.outcome import Outcome
from clinpred.frames.rows import Weighting
from clinpred.metrics.accuracy.brier import compute_weighted_brier, decompose_brier
from clinpred.metrics.predictions import RiskColumn, build_predictions
from clinpred.metrics.utility.classification import build_risk_groups, classify_predictions
from clinpred.metrics.utility.decision_curve import build_decision_curve
from clinpred.metrics.utility.reclassification import compute_reclassification
from clinpred.numerics.inference.intervals import compute_wald_interval
from clinpred.validation.comparison.models import compare_predictions
from clinpred.validation.external.generalisability import compute_case_mix_auc

THRESHOLDS = [0.05, 0.1, 0.2, 0.3, 0.5]
PREFERENCES = {0.05: 1, 0.1: 2, 0.2: 1}
CUTOFFS = [0.1, 0.3]
PREVALENCE = 0.2  # roughly, for choosing the number of patients


def simulate_patients(rng, n):
    """Return two models' risks, neither calibrated, and an outcome."""
    a, b = rng.normal(size=(2, n))
    risk = expit(-1.75 + a + 0.7 * b)
    return pd.DataFrame(
        {
            "y": (rng.random(n) < risk).astype(int),
            "old": expit(-1.6 + 0.9 * a),
            "new": expit(-1.3 + 1.2 * a + 0.8 * b),
        }
    )


def add_followup(rng, frame):
    """Return the same patients with times: events by time 1, competing events, and censoring."""
    n = len(frame)
    competes = (frame.y == 0) & (rng.random(n) < 0.15)
    ends = np.where((frame.y == 1) | competes, rng.random(n), 2)
    is_lost = rng.exponential(2.5, n)
    status = np.where(is_lost < ends, 0, frame.y + 2 * competes)
    return frame.assign(time=np.minimum(ends, is_lost), status=status)


def draw_weighted_sample(rng, frame):
    """Return a sample that favours events and high risks, with its inverse probabilities."""
    probability = 0.15 + 0.3 * frame.y + 0.3 * (frame.old > 0.2)
    return frame.assign(w=1 / probability)[rng.random(len(frame)) < probability]


def build_named_predictions(frame, names=("old", "new"), by=()):
    timed = "time" in frame
    outcome = Outcome.from_text(frame, "Surv(time, status)" if timed else "y", None, 1)
    weighting = Weighting("w", "sampling") if "w" in frame else Weighting()
    scorers = [RiskColumn(name, outcome) for name in names]
    results = build_predictions(
        frame, outcome, scorers, horizon=1 if timed else None, weighting=weighting, groups=by
    )
    return dict(zip(names, results, strict=True))


def compute_decision_tables(named_predictions):
    curve = build_decision_curve(named_predictions, thresholds=THRESHOLDS)
    return {
        "net benefit": curve.difference("new", "treat none"),
        "standardised net benefit": curve.standardised().query("strategy == 'new'"),
        "net benefit against treat all": curve.difference("new", "treat all"),
        "net benefit between models": curve.difference("new", "old"),
        "averaged net benefit": curve.average(PREFERENCES).loc[["new"]],
        "averaged net benefit against treat all": curve.average(
            PREFERENCES, against="treat all"
        ).loc[["new"]],
    }


def compute_classification_tables(named_predictions):
    new, reclassification = (
        named_predictions["new"],
        compute_reclassification(named_predictions, CUTOFFS).to_frame(),
    )
    components = decompose_brier(new).to_frame()
    return {
        "sensitivity, specificity, PPV and NPV": classify_predictions(new, 0.2).to_frame(),
        "risk in a risk group": build_risk_groups(new, CUTOFFS).to_frame(),
        "cost-weighted Brier score": compute_weighted_brier(new, 3).to_frame(),
        **{
            f"Brier score's {component}": components.loc[[component]]
            for component in components.index[1:]
        },
        **{name: reclassification.loc[[name]] for name in reclassification.index},
        "nri_additive without groups": compute_reclassification(named_predictions)
        .to_frame()
        .loc[["nri_additive"]],
    }


@cache
def simulate_population():
    return build_named_predictions(simulate_patients(np.random.default_rng(0), 2_000_000))


@cache
def compute_truth(figures):
    return {
        name: table.estimate.to_numpy() for name, table in figures(simulate_population()).items()
    }


def compute_coverage(figures, frame, suffix=""):
    true = compute_truth(figures)
    return {
        f"interval: {name}{suffix}": ((t.lower <= true[name]) & (true[name] <= t.upper)).mean()
        for name, t in figures(build_named_predictions(frame)).items()
    }


def compute_coverage_by_design(figures, rng, events):
    n = round(events / PREVALENCE)
    return (
        compute_coverage(figures, simulate_patients(rng, n))
        | compute_coverage(
            figures, add_followup(rng, simulate_patients(rng, round(1.2 * n))), ", censored"
        )
        | compute_coverage(
            figures,
            draw_weighted_sample(rng, simulate_patients(rng, round(1.6 * n))),
            ", sampling weights",
        )
    )


def run_decision_intervals(rng, events):
    return compute_coverage_by_design(compute_decision_tables, rng, events)


def run_table_intervals(rng, events):
    return compute_coverage_by_design(compute_classification_tables, rng, events)


def run_case_control(rng, events):
    frame = simulate_patients(rng, 12 * events)
    frame = pd.concat([frame[frame.y == y].head(events) for y in (0, 1)])
    prevalence = simulate_population()["new"].estimate_observed()[0]
    curve = build_decision_curve(
        build_named_predictions(frame), thresholds=THRESHOLDS, prevalence=prevalence
    )
    results, true = (
        curve.difference("new", "treat none"),
        compute_truth(compute_decision_tables)["net benefit"],
    )
    return {
        "interval: net benefit, case-control": (
            (results.lower <= true) & (true <= results.upper)
        ).mean()
    }


def compute_differences(named_predictions):
    table = compare_predictions(named_predictions).to_frame()
    return {f"difference in {name}": table.loc[[name]] for name in ("auc", "brier")}


def run_comparison_intervals(rng, events):
    return compute_coverage_by_design(compute_differences, rng, events)


@cache
def compute_true_concordances():
    rng = np.random.default_rng(0)
    return (
        compare_predictions(
            build_named_predictions(add_followup(rng, simulate_patients(rng, 500_000)))
        )
        .to_frame()
        .estimate
    )


def run_concordances(rng, events):
    table = compare_predictions(
        build_named_predictions(add_followup(rng, simulate_patients(rng, 6 * events)))
    ).to_frame()
    return {
        f"interval: difference in {name}": table.lower[name] <= true <= table.upper[name]
        for name, true in compute_true_concordances()[["harrell_c", "uno_c"]].items()
    }


def run_comparison_alarms(rng, events):
    """Three equally good models."""
    x = rng.normal(size=(3, round(events / PREVALENCE)))
    frame = pd.DataFrame(expit(-1.5 + 0.7 * x.T), columns=["old", "new", "third"])
    frame["y"] = rng.random(len(frame)) < expit(-1.7 + 0.7 * x.sum(0))
    results = compare_predictions(build_named_predictions(frame, ("old", "new", "third")))
    return {
        "alarm: difference in AUC": (results.to_frame().p_value["auc"] < 0.05).mean(),
        "alarm: joint test of AUCs": results.joint_test.p_value < 0.05,
    }


@cache
def compute_true_case_mix():
    return compute_case_mix_auc(simulate_population()["new"])[0]


def run_case_mix(rng, events):
    predictions = build_named_predictions(simulate_patients(rng, round(events / PREVALENCE)))["new"]
    value, influence = compute_case_mix_auc(predictions)
    lower, upper = compute_wald_interval(
        value, np.sqrt(predictions.compute_variance(influence)), 0.95, "logit"
    )
    return {"interval: case-mix AUC": lower <= compute_true_case_mix() <= upper}


TRIALS = [
    run_decision_intervals,
    run_table_intervals,
    run_case_control,
    run_comparison_intervals,
    run_comparison_alarms,
    run_concordances,
    run_case_mix,
]
