"""Competing risks: intervals of the coefficients and of each patient's absolute risk.

No constant of either method was chosen on these scenarios. In a cluster, patients' errors are
joined by a Gaussian copula, so the marginal model holds and each risk is known exactly.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import clinpred as cp
from benchmarks.simulation import Interval, Scenario

FORMULA, HORIZON = "Surv(time, cause) ~ x + z", 1.0
EFFECTS = np.array([[0.6, 0.5], [-0.3, 0.7]])
RATES, MAX_INCIDENCE = np.array([0.25, 0.5]), 0.35
PATIENTS = pd.DataFrame({"x": [-1.5, 0, 0, 1.5, 1.5], "z": [0, 0, 1, 0, 1]})


def draw_predictors(rng, row_count, cluster_count):
    """Return predictors, and two uniform errors whose correlation in a cluster is 0.2."""
    cluster = rng.integers(cluster_count or 1, size=row_count)
    share = 0.2 if cluster_count else 0.0
    shared = rng.normal(size=(cluster_count or 1, 2))[cluster]
    errors = share**0.5 * shared + (1 - share) ** 0.5 * rng.normal(size=(row_count, 2))
    x = rng.normal(size=row_count)
    z = 1.0 * (rng.random(row_count) < special.expit(x / 2))
    return pd.DataFrame({"x": x, "z": z, "cluster": cluster}), special.ndtr(errors)


def compute_ratios(patients):
    return np.exp(patients[["x", "z"]].to_numpy() @ EFFECTS.T)


def draw_cause_specific(patients, uniform):
    times = -np.log(uniform) / (RATES * compute_ratios(patients))
    return times.min(1), times.argmin(1) + 1


def compute_cause_specific_risk(patients):
    hazards = RATES * compute_ratios(patients)
    return hazards[:, 0] / hazards.sum(1) * -np.expm1(-HORIZON * hazards.sum(1))


def draw_fine_gray(patients, uniform):
    """Follow the simulation of Fine and Gray (1999)."""
    ratios = compute_ratios(patients)
    fraction = (1 - (1 - uniform[:, 0]) ** (1 / ratios[:, 0])) / MAX_INCIDENCE
    is_event = fraction < 1
    event_time = -np.log1p(-fraction * is_event)
    return np.where(is_event, event_time, -np.log(uniform[:, 1]) / ratios[:, 1]), 2 - is_event


def compute_fine_gray_risk(patients):
    return 1 - (1 + MAX_INCIDENCE * np.expm1(-HORIZON)) ** compute_ratios(patients)[:, 0]


FAMILIES = {
    "cause_specific": (draw_cause_specific, compute_cause_specific_risk, EFFECTS.ravel()),
    "fine_gray": (draw_fine_gray, compute_fine_gray_risk, EFFECTS[0]),
}


def simulate_fit(rng, family, row_count, cluster_count=0, **options):
    draw_outcome, compute_risk, effects = FAMILIES[family]
    data, uniform = draw_predictors(rng, row_count, cluster_count)
    (time, cause), censoring = draw_outcome(data, uniform), rng.uniform(0.2, 3, row_count)
    data = data.assign(time=np.minimum(time, censoring), cause=cause * (time <= censoring))
    if "impute" in options:
        data["x"] = data.x.mask(rng.random(row_count) < np.where(data.cause == 2, 0.45, 0.2))
    cluster = "cluster" if cluster_count else None
    model = cp.ClinicalModel(FORMULA, data, family=family, event=1, cluster=cluster).fit(**options)
    risks = model.predict_ci(PATIENTS, horizon=HORIZON)[["estimate", "lower", "upper"]]
    return {
        "coefficients": Interval(model.params, *model.conf_int().to_numpy().T, effects),
        "absolute risk": Interval(*risks.to_numpy().T, compute_risk(PATIENTS)),
    }


SETTINGS = {
    "n = 150": ({"row_count": 150}, 1000),
    "n = 1,000": ({"row_count": 1000}, 1000),
    "n = 600 in 25 clusters": ({"row_count": 600, "cluster_count": 25}, 400),
    "n = 300, ridge": ({"row_count": 300, "method": "ridge", "penalty": 0.05}, 400),
    "n = 400, 30% imputed": ({"row_count": 400, "impute": 5}, 200),
}
SCENARIOS = [
    Scenario(f"{title}, {name}", partial(simulate_fit, family=family, **options), count)
    for family, title in (("cause_specific", "Cause-specific Cox"), ("fine_gray", "Fine-Gray"))
    for name, (options, count) in SETTINGS.items()
]
