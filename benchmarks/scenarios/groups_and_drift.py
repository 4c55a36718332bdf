"""Models fitted by diagnosis group, and the monitoring of drift. All data are simulated."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import clinpred as cp
from benchmarks.simulation import Alarm, Detection, Interval, Scenario

FORMULA = "died ~ age + sex + admission + comorbidity"


def simulate_spells(rng, row_count, group_count, slope_variation=0.3):
    """Return spells in groups of unequal size, of which every tenth has one sex."""
    sizes = rng.lognormal(0, 1.2, group_count)
    group = rng.choice(group_count, row_count, p=sizes / sizes.sum())
    age = rng.normal(rng.uniform(40, 80, group_count)[group], 13).clip(0, 105).round()
    is_male = (rng.random(row_count) < 0.5) & (group % 10 > 0)
    admission = rng.choice(3, row_count, p=[0.7, 0.28, 0.02])
    comorbidity = rng.poisson(1.2, row_count)
    sds = np.r_[1.2, slope_variation * np.array([0.04, 0.5, 1, 1, 0.25])]
    coef = rng.normal([-3.3, 0.04, 0.2, -1, 0.3, 0.25], sds, (group_count, 6))
    columns = [np.ones(row_count), age - 65, is_male, admission == 1, admission == 2, comorbidity]
    risk = expit((coef[group] * np.transpose(columns)).sum(1))
    return pd.DataFrame(
        {
            "died": (rng.random(row_count) < risk).astype(int),
            "age": age,
            "sex": np.where(is_male, "M", "F"),
            "admission": np.array(["emergency", "elective", "transfer"])[admission],
            "comorbidity": comorbidity,
            "diagnosis": group,
            "risk": risk,
        }
    )


def simulate_fit_by(rng, row_count, group_count, slope_variation):
    data = simulate_spells(rng, row_count, group_count, slope_variation)
    model = cp.ClinicalModel(FORMULA, data, fit_by="diagnosis").fit()
    table = model.predict_ci()[["estimate", "lower", "upper"]].assign(truth=data["risk"])
    is_sparse = data.groupby("diagnosis")["died"].transform("sum") < 10
    subsets = {
        "risk": table,
        "risk, top decile": table[data["risk"] > data["risk"].quantile(0.9)],
        "risk, transfers (2%)": table[data["admission"] == "transfer"],
        "risk, groups with under 10 deaths": table[is_sparse],
    }
    return {name: Interval(*subset.to_numpy().T) for name, subset in subsets.items()}


def simulate_drift(rng, rows_per_month, yearly_change=0.0, season=0.0):
    """Three years of a model whose true O/E is linear in time, with a peak in each midwinter."""
    month = np.repeat(np.arange(36), rows_per_month)
    x = rng.normal(size=len(month))
    ratio = 1 + yearly_change * month / 12 + season * np.cos(2 * np.pi * (month + 0.5) / 12)
    dates = np.datetime64("2021-01") + month * np.timedelta64(1, "M")
    data = {"x": x, "y": rng.random(len(x)) < expit(x - 3) * ratio, "date": dates.astype("M8[s]")}
    model = cp.ClinicalModel.from_coefficients("y ~ x", {"Intercept": -3, "x": 1})
    drift = model.monitor_drift(data, date="date", period="quarter")
    interval = Interval(*drift.trend.loc["oe_ratio", ["estimate", "lower", "upper"]], yearly_change)
    results = {"change in O/E per year": interval}
    if yearly_change:
        return results | {"advice to recalibrate": Detection(drift.advice != "none")}
    if season:
        return results
    alarms = drift.trend["p_value"].dropna().iloc[1:] < 0.05
    results |= {f"trend in {name}": Alarm(has_fired) for name, has_fired in alarms.items()}
    return results | {"advice to recalibrate": Alarm(drift.advice != "none")}


SCENARIOS = [
    Scenario(
        "fit_by: 3,000 spells, 30 groups",
        partial(simulate_fit_by, row_count=3000, group_count=30, slope_variation=0.3),
        200,
    ),
    Scenario(
        "fit_by: 20,000 spells, 20 dissimilar groups",
        partial(simulate_fit_by, row_count=20_000, group_count=20, slope_variation=0.6),
        200,
    ),
    Scenario("Drift: none, 100 patients a month", partial(simulate_drift, rows_per_month=100)),
    Scenario(
        "Drift: O/E falls by 0.1 a year",
        partial(simulate_drift, rows_per_month=600, yearly_change=-0.1),
    ),
    Scenario("Drift: seasons only", partial(simulate_drift, rows_per_month=1000, season=0.25)),
]
