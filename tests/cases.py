"""Simulated patients and short ways to fit them, for the tests of inputs."""

import numpy as np
import pandas as pd
from scipy.special import expit

import clinpred as cp


def simulate_patients(n=240, seed=0):
    """Return ``y``, ``count``, ``value`` and ``Surv(time, status)`` depend on age, x and g."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "age": rng.integers(40, 81, n),
            "x": rng.gamma(4, 1, n).round(2),
            "g": rng.choice(["a", "b", "c"], n),
            "k": rng.integers(2, 5, n),
            "flag": rng.random(n) < 0.4,
            "days": rng.integers(1, 9, n),
        }
    )
    linear_predictor = 0.05 * (data.age - 60) + 0.3 * (data.x - 4) + 0.8 * (data.g == "b") - 0.6
    time, censoring_time = rng.exponential(5 * np.exp(-linear_predictor)), rng.uniform(1, 15, n)
    return data.assign(
        y=rng.binomial(1, expit(linear_predictor)),
        count=rng.poisson(data.days * np.exp(linear_predictor) / 3),
        value=(linear_predictor + rng.normal(size=n)).round(3),
        time=np.minimum(time, censoring_time).round(1) + 0.1,
        status=(time <= censoring_time).astype(int),
    )


def fit_model(formula, data, **options):
    return cp.ClinicalModel(formula, data, **options).fit()


def mask_values(data, **rows):
    """Return the data with each named column missing in the rows at these positions."""
    positions = np.arange(len(data))
    return data.assign(
        **{
            k: data[k].mask(np.isin(positions, masked_positions))
            for k, masked_positions in rows.items()
        }
    )
