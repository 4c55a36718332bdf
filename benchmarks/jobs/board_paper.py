"""A national mortality review, from a Parquet file to the board paper by the command line."""

import resource
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.harness import Job
from benchmarks.jobs.cli import prepare_python
from benchmarks.jobs.files import get_temporary_directory

HOSPITAL_COUNT = GROUP_COUNT = 140
MAX_RESIDENT_BYTES = 3e9
FORMULA = "died ~ C(age_band) + C(comorbidity) + C(admission) + C(sex) + C(year)"
"""The terms of the SHMI's models, with 20 age bands."""


def simulate_spells(rows, seed=1):
    """Return three years of spells. The first hospital's odds of death are raised by half."""
    rng = np.random.default_rng(seed)

    def draw_codes(weights):
        return rng.choice(len(weights), rows, p=np.divide(weights, np.sum(weights)))

    def draw_labels(labels, weights):
        return pd.Categorical.from_codes(draw_codes(weights), labels)

    hospitals = [f"H{code:03}" for code in range(HOSPITAL_COUNT)]
    groups = [f"Diagnosis group {code:03}" for code in range(GROUP_COUNT)]
    days = rng.integers(3 * 365, size=rows)
    data = pd.DataFrame(
        {
            "hospital": draw_labels(hospitals, rng.lognormal(0, 0.4, HOSPITAL_COUNT)),
            "diagnosis": draw_labels(groups, rng.lognormal(0, 0.8, GROUP_COUNT)),
            "admitted": np.datetime64("2023-04-01", "s") + days.astype("timedelta64[D]"),
            "year": days // 365,
            "age_band": 5 * draw_codes(np.interp(np.arange(20), [0, 15, 19], [1, 5, 2])),
            "comorbidity": draw_codes([5, 3, 2]),
            "admission": draw_labels(["elective", "emergency", "transfer"], [25, 70, 5]),
            "sex": draw_labels(["female", "male"], [1, 1]),
        }
    )
    group, hospital = data["diagnosis"].cat.codes, data["hospital"].cat.codes
    log_odds = (
        rng.normal(-4.8, 0.9, GROUP_COUNT)[group]
        + rng.normal(0.04, 0.01, GROUP_COUNT)[group] * (data["age_band"] - 60)
        + 0.5 * data["comorbidity"]
        + 0.8 * (data["admission"] != "elective")
        + np.append(np.log(1.5), rng.normal(0, 0.06, HOSPITAL_COUNT - 1))[hospital]
    )
    return data.assign(died=(rng.random(rows) < expit(log_odds)).astype(int))


@cache
def write_spells(rows):
    path = Path(get_temporary_directory().name) / f"spells_{rows}.parquet"
    simulate_spells(rows).to_parquet(path)
    return path


def prepare_command(rows):
    path = write_spells(rows)
    run_command = prepare_python(
        "-m", "clinpred", "oe", path, "--formula", FORMULA, "--fit-by", "diagnosis",
        "--by", "hospital", "--date", "admitted", "--drill-down", "diagnosis",
        "--event-label", "deaths", "--report", path.with_suffix(".html"),
    )  # fmt: skip

    def run_job():
        run_command()
        if (
            size := 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        ) > MAX_RESIDENT_BYTES:
            raise RuntimeError(
                f"Peak resident memory of {size:,} bytes exceeds {MAX_RESIDENT_BYTES:,.0f}."
            )

    return run_job


def prepare_statsmodels(rows):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    groups = [group for _, group in simulate_spells(rows).groupby("diagnosis")]
    return lambda: [
        smf.glm(FORMULA, group, family=sm.families.Binomial()).fit().params for group in groups
    ]


JOBS = [
    Job(
        "clinpred oe --fit-by --report, 140 hospitals and 140 diagnosis groups",
        prepare_command,
        (5_000_000,),
        peers={"a loop over smf.glm (fits only)": prepare_statsmodels},
        targets={"a loop over smf.glm (fits only)": 10},
        scales=False,
    )
]
