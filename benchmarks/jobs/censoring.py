"""Validation under a Cox model of censoring, on simulated patients."""

import numpy as np

import clinpred as cp
from benchmarks.harness import Job, RPeer
from benchmarks.scenarios.validation import draw_followup

OUTCOME = "Surv(time, status)"
FORMULA = f"{OUTCOME} ~ score"


def simulate_followup(rows):
    data = draw_followup(np.random.default_rng(1), rows, log_hazard_ratio=0.4)
    return data[["time", "status", "risk"]].assign(
        score=np.log(-np.log1p(-data.risk.clip(upper=1 - 1e-9)))
    )


def prepare_validation(rows):
    data = simulate_followup(rows)
    return lambda: cp.validate(
        data, outcome=OUTCOME, risk="risk", horizon=1, censoring_model=FORMULA
    ).to_frame()


JOBS = [
    Job(
        "validate, Cox model of censoring",
        prepare_validation,
        (300, 100_000, 1_000_000),
        {
            # Without conservative = TRUE, Score builds a matrix of rows by rows: 80 GB at 100,000.
            "Score": RPeer(
                f"Score(list(d$risk), {FORMULA}, d, times = 1, cens.model = 'cox', "
                "summary = 'ipa', conservative = TRUE)",
                simulate_followup,
                ["riskRegression", "survival"],
                rows=(300, 100_000),
            )
        },
        {"Score": 5},
        targets_from=100_000,
    ),
]
