"""Multiple imputation of a predictor that has an interaction or a curve.

The method was developed on ``DEVELOPMENT`` and the validations, and not on ``CHECKS``.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import clinpred as cp
from benchmarks.simulation import Interval, Scenario

HORIZON = 1.0


def draw_normal(rng, n):
    z = rng.normal(size=n)
    return pd.DataFrame({"x": 0.3 * z + 0.954 * rng.normal(size=n), "z": z})


def draw_skewed(rng, n):
    z = rng.normal(size=n)
    return pd.DataFrame({"x": np.exp(0.4 * z + 0.6 * rng.normal(size=n)), "z": z})


def draw_curved(rng, n):
    z = rng.normal(size=n)
    return pd.DataFrame({"x": 0.5 * (z**2 - 1) + 0.7 * rng.normal(size=n), "z": z})


def draw_binary(rng, n):
    z = rng.normal(size=n)
    return pd.DataFrame({"x": 1.0 * (rng.random(n) < expit(z - 1)), "z": z})


def draw_zero_inflated(rng, n):
    z = rng.normal(size=n)
    is_exposed = rng.random(n) < expit(z)
    return pd.DataFrame({"x": is_exposed * rng.gamma(2, 0.6 * np.exp(0.2 * z)), "z": z})


def mask_completely_at_random(rng, data):
    return data.assign(x=data.x.mask(rng.random(len(data)) < 0.4))


def mask_at_random(rng, data):
    """Remove about 40% of x, more often for high z and a high outcome."""
    probability = expit(-0.9 + 0.8 * data.z + (data.y > data.y.median()))
    return data.assign(x=data.x.mask(rng.random(len(data)) < probability))


def mask_both(rng, data):
    is_missing = rng.random((2, len(data))) < 0.3
    return data.assign(x=data.x.mask(is_missing[0]), z=data.z.mask(is_missing[1]))


@dataclass(frozen=True)
class Truth:
    """A population: ``term`` has the coefficient ``effect``, and 6% carry a marker."""

    terms: str
    term: str
    effect: float
    compute_link: Callable
    family: str = "binomial"
    draw_predictors: Callable = draw_normal
    mask_values: Callable = mask_completely_at_random
    row_count: int = 800
    cluster_size: int = 1

    @property
    def horizon(self):
        return HORIZON if self.family == "cox" else None

    def draw_patients(self, rng, n):
        data = self.draw_predictors(rng, n).assign(marker=1.0 * (rng.random(n) < 0.06))
        return data.assign(cluster=np.arange(n) // self.cluster_size)

    def compute_linear_predictor(self, data):
        return np.asarray(self.compute_link(data.x, data.z) + 0.7 * data.marker)

    def compute_mean(self, data):
        link = self.compute_linear_predictor(data)
        if self.family == "cox":
            return -np.expm1(-np.exp(link) * HORIZON)
        return {"binomial": expit, "gaussian": np.positive}.get(self.family, np.exp)(link)

    def draw_data(self, rng, n):
        data = self.draw_patients(rng, n)
        if self.cluster_size > 1:
            data["x"] = 0.7 * data.x + 0.7 * rng.normal(size=n)[data.cluster]
        mean = self.compute_mean(data)
        if self.family == "cox":
            time = rng.exponential(np.exp(-self.compute_linear_predictor(data)))
            end = rng.uniform(0, 3, n)
            return data.assign(time=np.minimum(time, end), y=1 * (time <= end))
        noise = rng.normal(size=n)
        if self.cluster_size > 1:
            noise = 0.8 * noise + 0.6 * rng.normal(size=n)[data.cluster]
        draw_outcome = {
            "binomial": lambda: 1 * (ndtr(noise) < mean),
            "gaussian": lambda: mean + noise,
            "poisson": lambda: rng.poisson(mean),
            "negative_binomial": lambda: rng.poisson(mean * rng.gamma(2, 0.5, n)),
            "gamma": lambda: mean * rng.gamma(3, 1 / 3, n),
        }
        return data.assign(y=draw_outcome[self.family]())

    def declare_model(self, data):
        outcome = "Surv(time, y)" if self.family == "cox" else "y"
        return cp.ClinicalModel(
            f"{outcome} ~ {self.terms} + marker", data, family=self.family,
            link="log" if self.family == "gamma" else None,
            cluster="cluster" if self.cluster_size > 1 else None,
        )  # fmt: skip

    def simulate_fit(self, rng):
        data = self.mask_values(rng, self.draw_data(rng, self.row_count))
        model = self.declare_model(data).fit(impute=True)
        new = self.draw_patients(rng, 400)
        mean = self.compute_mean(new)
        groups = {"top decile": new[mean >= np.quantile(mean, 0.9)]}
        groups["6% subgroup"] = new[new.marker == 1]
        if new.x.nunique() > 2:
            groups["x = 2"] = pd.DataFrame({"x": [2.0], "z": 1.0, "marker": 0.0})
        results = {}
        if self.term:
            limits = model.conf_int().loc[self.term]
            results["coefficient"] = Interval(model.params[self.term], *limits, self.effect)
        for name, rows in groups.items():
            table = model.predict_ci(rows, horizon=self.horizon, allow_extrapolation=True)
            results[f"prediction, {name}"] = Interval(
                table.estimate, table.lower, table.upper, self.compute_mean(rows)
            )
        return results

    def simulate_validation(self, rng, developed_on=None):
        model, expected = prepare_validation(self, developed_on or self)
        data = self.mask_values(rng, self.draw_data(rng, self.row_count))
        table = model.validate(data, horizon=self.horizon, impute=True, allow_extrapolation=True)
        table = table.to_frame()[["estimate", "lower", "upper"]]
        return {name: Interval(*table.loc[name], value) for name, value in expected.items()}


@cache
def prepare_validation(truth, developed_on):
    """Return a model from a large sample, and its performance in a large sample of ``truth``."""
    rng = np.random.default_rng(0)
    model = developed_on.declare_model(developed_on.draw_data(rng, 200_000)).fit()
    data = truth.draw_data(rng, 300_000)
    values = model.validate(data, horizon=truth.horizon, allow_extrapolation=True).to_frame()
    return model, values.estimate.filter(["calibration_slope", "oe_ratio", "auc"]).to_dict()


INTERACTION = Truth("x * z", "x:z", 0.8, lambda x, z: -1 + 0.5 * x + 0.5 * z + 0.8 * x * z)
SQUARE = Truth("x + I(x**2) + z", "I(x ** 2)", 0.6, lambda x, z: -1.5 + x / 2 + z / 2 + 0.6 * x**2)
MILD = Truth("x * z", "x:z", 0.25, lambda x, z: 0.3 * x + 0.3 * z + 0.25 * x * z)
LOGARITHM = Truth(
    "log(x) * z", "log(x):z", 0.6, lambda x, z: -1 + np.log(x) * (0.8 + 0.6 * z),
    draw_predictors=draw_skewed, mask_values=mask_at_random,
)  # fmt: skip
OVERFITTED = replace(INTERACTION, compute_link=lambda x, z: -1 + 1.2 * x + 0.5 * z + 1.6 * x * z)
DEVELOPMENT = {
    "interaction": INTERACTION,
    "square": SQUARE,
    "Cox, interaction": replace(INTERACTION, family="cox"),
    "Poisson, interaction": replace(MILD, family="poisson"),
    "skewed x in a logarithm, at random": LOGARITHM,
    "linear model, x curved in z, at random": replace(
        INTERACTION, family="gaussian", draw_predictors=draw_curved, mask_values=mask_at_random
    ),
    "binary x, at random": replace(
        INTERACTION, draw_predictors=draw_binary, mask_values=mask_at_random
    ),
    "20 centres": replace(INTERACTION, cluster_size=40),
}
CHECKS = {
    "Cox, spline, at random": replace(
        SQUARE, terms="rcs(x, 5) + z", term="", family="cox", mask_values=mask_at_random,
        compute_link=lambda x, z: -1 + np.sqrt(1 + x**2) / 2 + z / 2,
    ),
    "negative binomial, at random": replace(
        MILD, family="negative_binomial", mask_values=mask_at_random
    ),
    "gamma, zero-inflated x": replace(MILD, family="gamma", draw_predictors=draw_zero_inflated),
    "x and z both missing": replace(INTERACTION, mask_values=mask_both),
    "square, n = 200": replace(SQUARE, row_count=200),
    "200 patients with 4 admissions": replace(INTERACTION, cluster_size=4),
}  # fmt: skip
VALIDATIONS = {
    "interaction": INTERACTION.simulate_validation,
    "square": SQUARE.simulate_validation,
    "overfitted model": partial(INTERACTION.simulate_validation, developed_on=OVERFITTED),
    "model without the square": partial(
        SQUARE.simulate_validation, developed_on=replace(SQUARE, terms="x + z")
    ),
    "Cox": DEVELOPMENT["Cox, interaction"].simulate_validation,
}
SCENARIOS = [
    *(
        Scenario(
            f"Imputed fit: {name}",
            truth.simulate_fit,
            400 if truth in (INTERACTION, SQUARE) else 200,
        )
        for name, truth in (DEVELOPMENT | CHECKS).items()
    ),
    *(Scenario(f"Imputed validation: {name}", run, 200) for name, run in VALIDATIONS.items()),
]
