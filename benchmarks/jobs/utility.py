"""Decision curves, the AUC and comparisons, on simulated patients."""

import numpy as np

import clinpred as cp
from benchmarks.harness import IsolatedPeer, Job, RPeer
from benchmarks.studies.utility import add_followup, simulate_patients


def simulate_risks(rows):
    return simulate_patients(np.random.default_rng(1), rows)


def simulate_censored(rows):
    frame = add_followup(np.random.default_rng(2), simulate_risks(rows))
    return frame.assign(status=(frame.status == 1).astype(int))


def prepare_curve(rows):
    data = simulate_risks(rows)
    return lambda: cp.decision_curve(data, outcome="y", risk="new").to_frame()


def prepare_censored_curve(rows):
    data, outcome = simulate_censored(rows), "Surv(time, status)"
    return lambda: cp.decision_curve(data, outcome=outcome, risk="new", horizon=1).to_frame()


def prepare_auc(rows):
    data = simulate_risks(rows)

    return lambda: cp.auc(data, outcome="y", risk="new").to_frame()


def prepare_comparison(rows):
    data = simulate_risks(rows)
    return lambda: cp.compare(["old", "new"], data, outcome="y").to_frame()


def prepare_pooling(rows):
    data = simulate_risks(rows).assign(centre=np.arange(rows) % 200)
    return lambda: cp.validate(data, outcome="y", risk="new", by="centre").pooled()


def build_proc_peer(code):
    setup = 'curve <- function(risk) roc(d$y, risk, direction = "<", quiet = TRUE)'
    return {"pROC": RPeer(code, simulate_risks, packages=("pROC",), setup=setup)}


DCURVES = "from dcurves import dca"
TIMED_DCA = "dca(d, 'status', ['new'], time=1, time_to_outcome_col='time')"
JOBS = [
    Job(
        "decision curve",
        prepare_curve,
        peers={"dcurves": IsolatedPeer("dca(d, 'y', ['new'])", simulate_risks, DCURVES)},
        targets={"dcurves": 20},
    ),
    Job(
        "decision curve, time to event",
        prepare_censored_curve,
        peers={"dcurves": IsolatedPeer(TIMED_DCA, simulate_censored, DCURVES, rows=(300, 40_000))},
    ),
    Job(
        "AUC with its interval",
        prepare_auc,
        peers=build_proc_peer("ci.auc(curve(d$new))"),
        targets={"pROC": 5},
        targets_from=1_000_000,
    ),
    Job(
        "compare two columns",
        prepare_comparison,
        peers=build_proc_peer("roc.test(curve(d$old), curve(d$new))"),
    ),
    Job("validate and pool 200 centres", prepare_pooling, rows=(40_000, 1_000_000)),
]
