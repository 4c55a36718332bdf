"""Models of competing risks, with 10 predictors and untied times."""

import numpy as np
import pandas as pd

from benchmarks.harness import IsolatedPeer, Job, RPeer
from clinpred import ClinicalModel

TERMS = " + ".join(f"x{index}" for index in range(10))
FORMULA = f"Surv(months, cause) ~ {TERMS}"
HORIZON = 1.0


def simulate_causes(rows):
    """Return patients of whom about a third have each of two causes, and the rest are censored."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 10))
    rates = np.exp(x @ np.c_[np.zeros(10), np.linspace(-0.3, 0.3, 10), np.full(10, 0.1)]) / 2
    times = rng.exponential(1 / rates)
    return pd.DataFrame(x).add_prefix("x").assign(months=times.min(1), cause=times.argmin(1))


def prepare_cause_specific(rows):
    data = simulate_causes(rows)
    return lambda: ClinicalModel(FORMULA, data, event=1).fit().predict(data[:1000], horizon=HORIZON)


def prepare_fine_gray(rows):
    data = simulate_causes(rows)
    return lambda: ClinicalModel(FORMULA, data, event=1, family="fine_gray").fit().bse


JOBS = [
    Job(
        "cause-specific fit and 1,000 risks",
        prepare_cause_specific,
        rows=(100_000, 1_000_000),
        peers={
            "riskRegression": RPeer(
                f"predictRisk(CSC(Hist(months, cause) ~ {TERMS}, d), d[1:1000, ], {HORIZON}, 1)",
                simulate_causes,
                ["survival", "prodlim", "riskRegression"],
                rows=(100_000,),
            )
        },
        targets={"riskRegression": 10},
    ),
    Job(
        "Fine-Gray fit with standard errors",
        prepare_fine_gray,
        rows=(20_000, 1_000_000),
        peers={
            "comprisk": IsolatedPeer(
                "FineGrayRegression().fit(x, time=d.months.values, event=d.cause.values)",
                simulate_causes,
                "from comprisk import FineGrayRegression\nx = d.filter(like='x').to_numpy()",
                rows=(20_000,),
            )
        },
    ),
]
