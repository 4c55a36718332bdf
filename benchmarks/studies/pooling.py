"""Coverage of measures pooled over centres, and of the interval for a new centre. Simulated."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import clinpred as cp
from benchmarks.studies.models import WEIGHTS, expand_both_outcomes
from clinpred.numerics.inference.intervals import transform_from_scale, transform_to_scale

NORMALS = ndtri((np.arange(100) + 0.5) / 100)
"""Equally likely values of a standard normal variable."""
MEASURES = [
    "auc",
    "oe_ratio",
    "calibration_intercept",
    "calibration_slope",
    "brier",
    "scaled_brier",
]
NEW_CENTRE_METRICS = {"calibration_intercept": "intercept", "oe_ratio": "O/E"}


@cache
def compute_true_centres(mean, sd, tau):
    """Return the measures of equally likely centres, and each one's mean on the scale of its
    pooling.
    """
    linear_predictor, rows = mean + sd * ndtri((np.arange(2000) + 0.5) / 2000), []
    for shift in tau * NORMALS:
        data = expand_both_outcomes(
            pd.DataFrame({"p": expit(linear_predictor)}), expit(linear_predictor + shift)
        )
        validation = cp.validate(data, outcome="y", risk="p", **WEIGHTS)
        rows.append(validation.to_frame().estimate[MEASURES])
    table, scales = pd.DataFrame(rows), {k: validation.estimates[k].scale for k in MEASURES}
    means = {
        k: transform_from_scale(transform_to_scale(table[k], 1, s)[0].mean(), s)
        for k, s in scales.items()
    }
    return table, means


def simulate_pooling(rng, sizes, mean, sd, tau):
    """Centres whose intercepts vary around 0, and whose risks have log odds of this mean and SD."""
    centre = np.repeat(np.arange(len(sizes)), sizes)
    linear_predictor = rng.normal(mean, sd, len(centre))
    y = rng.random(len(centre)) < expit(linear_predictor + rng.normal(0, tau, len(sizes))[centre])
    data = pd.DataFrame({"y": y, "p": expit(linear_predictor), "centre": centre})
    return cp.validate(data, outcome="y", risk="p", by="centre").pooled().to_frame()


def compute_coverage(rng, sizes, label, *model):
    table, (centres, means) = simulate_pooling(rng, sizes, *model), compute_true_centres(*model)
    results = {
        f"interval: pooled {name}, {label}": table.lower[name] <= mean <= table.upper[name]
        for name, mean in means.items()
    }
    for name, text in NEW_CENTRE_METRICS.items():
        limits = table.prediction_lower[name], table.prediction_upper[name]
        results[f"interval: a new centre's {text}, {label}"] = centres[name].between(*limits).mean()
    return results


def run_ten_centres(rng, events):
    """Return ``events`` in each centre."""
    sizes = np.full(10, 5 * events)
    homogeneous = simulate_pooling(rng, sizes[:5], -1.6, 1, 0).p_heterogeneity[["auc", "oe_ratio"]]
    results = compute_coverage(rng, sizes, "10 centres", -1.6, 1, 0.3)
    return results | {"alarm: test of heterogeneity": (homogeneous < 0.05).mean()}


@cache
def load_hospital_sizes():
    return cp.datasets.load("medpar").provnum.value_counts().to_numpy()


def run_small_centres(rng, events):
    """At 50, the sizes and death rate of medpar's 54 hospitals; above that, multiples of them."""
    sizes = np.ceil(load_hospital_sizes() * events / 50).astype(int)
    return compute_coverage(rng, sizes, "medpar's hospitals", -0.7, 0.5, 0.2)


run_ten_centres.replicate_fraction, run_small_centres.replicate_fraction = 0.5, 0.3
TRIALS = [run_ten_centres, run_small_centres]
