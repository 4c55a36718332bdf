"""Coverage of coefficients and predictions under other families and links. Simulated."""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from benchmarks.studies.models import compute_coverage
from clinpred import ClinicalModel

SLOPES = np.array([0.6, 0.3])


def draw_binary(rng, mean):
    return (rng.random(len(mean)) < mean).astype(int)


def draw_gamma(rng, mean):
    return rng.gamma(3, mean / 3)


def draw_negative_binomial(rng, mean):
    return rng.poisson(rng.gamma(1.5, mean / 1.5))


SCENARIOS = {
    "probit": ("binomial", "probit", -0.9, ndtr, draw_binary, 4),
    "cloglog": ("binomial", "cloglog", -1.5, lambda x: -np.expm1(-np.exp(x)), draw_binary, 4),
    "log-binomial": ("binomial", "log", -1.6, np.exp, draw_binary, 4),
    "Poisson risk ratio": ("poisson", "log", -1.6, np.exp, draw_binary, 4),
    "Gamma, log link": ("gamma", "log", 1.0, np.exp, draw_gamma, 2),
    "Gamma, inverse link": ("gamma", "inverse", 1.5, np.reciprocal, draw_gamma, 2),
    "negative binomial, dispersion estimated": (
        "negative_binomial", "log", 0.5, np.exp, draw_negative_binomial, 2,
    ),
}  # fmt: skip
"""Family, link, intercept, inverse link, outcome distribution, and rows per unit of ``events``."""


def simulate_predictors(rng, row_count):
    return pd.DataFrame({"a": rng.uniform(-1, 1, row_count), "b": rng.integers(2, size=row_count)})


def measure_model(label, model, new_patients, true_mean):
    intervals = model.conf_int().loc[["a", "b"]].set_axis(["lower", "upper"], axis=1)
    return {
        f"interval: coefficient, {label}": compute_coverage(intervals, SLOPES),
        f"interval: prediction, {label}": compute_coverage(
            model.predict_ci(new_patients), true_mean
        ),
    }


def run_links(rng, events):
    results, new_patients = {}, simulate_predictors(rng, 20)
    for label, (family, link, intercept, inverse, draw, multiplier) in SCENARIOS.items():
        data = simulate_predictors(rng, multiplier * events)
        data["y"] = draw(rng, inverse(intercept + data.to_numpy() @ SLOPES))
        model = ClinicalModel("y ~ a + b", data, family=family, link=link).fit()
        true_mean = inverse(intercept + new_patients.to_numpy() @ SLOPES)
        results |= measure_model(label, model, new_patients, true_mean)
    return results


def run_grouped_counts(rng, events):
    data, new_patients = simulate_predictors(rng, events // 2), simulate_predictors(rng, 20)
    deaths = rng.binomial(10, expit(-1.5 + data.to_numpy() @ SLOPES))
    data = data.assign(deaths=deaths, survivors=10 - deaths)
    model = ClinicalModel("cbind(deaths, survivors) ~ a + b", data).fit()
    true_mean = expit(-1.5 + new_patients.to_numpy() @ SLOPES)
    return measure_model("grouped counts", model, new_patients, true_mean)


run_links.replicate_fraction = 0.5
TRIALS = [run_links, run_grouped_counts]
