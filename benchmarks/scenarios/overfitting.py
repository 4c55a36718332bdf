"""Bias, width and coverage of the bootstrap for overfitted models. Simulated.

The truth is the fitted model's performance in the population. The margins of the default interval
were chosen on logistic models of normal predictors. The scenarios marked "check" had no part in
that, except that the calibration curve's band was widened after their first run.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

import clinpred as cp
from benchmarks.simulation import Interval, Scenario
from benchmarks.studies.models import WEIGHTS, expand_both_outcomes

POPULATION_SIZE = 6000
RESAMPLE_COUNT = 100
HORIZON = 1
CLUSTER_SD = 0.7
LABELS = {
    "auc": "AUC",
    "harrell_c": "Harrell's C",
    "calibration_slope": "slope",
    "brier": "Brier score",
    "r2": "R²",
    "ici": "ICI",
}


def draw_normal(rng, shape):
    return rng.normal(size=shape)


def draw_mixed(rng, shape):
    """Correlated predictors: skewed ones, and markers with a prevalence of 16%."""
    z = (rng.normal(size=shape) + 0.6 * rng.normal(size=(shape[0], 1))) / np.hypot(1, 0.6)
    return np.where(np.arange(shape[1]) % 2, 2.0 * (z > 1), 2 * np.exp(z / 2) - 2.27)


@dataclass(frozen=True, eq=False)
class Study:
    """``effects`` are those of the first predictors; the others have none.

    The rows of a cluster share a random intercept and every third predictor.
    """

    row_count: int
    predictor_count: int
    effects: tuple[float, ...] = (0.0,)
    intercept: float = -1.0
    family: str = "binomial"
    draw_predictors: Callable = draw_normal
    fit_options: dict = field(default_factory=dict)
    has_harrell: bool = False
    cluster_size: int = 1

    def simulate_predictors(self, rng, row_count, cluster_size=1):
        x = self.draw_predictors(rng, (row_count, self.predictor_count))
        first_rows = np.arange(row_count) // cluster_size * cluster_size
        x[:, 2::3] = x[first_rows, 2::3]
        linear_predictor = self.intercept + x[:, : len(self.effects)] @ self.effects
        if self.cluster_size > 1:
            linear_predictor += rng.normal(0, CLUSTER_SD, row_count)[first_rows]
        return pd.DataFrame(x).add_prefix("x"), linear_predictor

    def simulate_patients(self, rng, row_count, cluster_size=1):
        data, linear_predictor = self.simulate_predictors(rng, row_count, cluster_size)
        if self.family == "binomial":
            return data.assign(y=rng.random(row_count) < expit(linear_predictor))
        if self.family == "gaussian":
            return data.assign(y=rng.normal(linear_predictor))
        time, censoring = rng.exponential(np.exp(-linear_predictor)), rng.exponential(3, row_count)
        return data.assign(time=np.minimum(time, censoring), status=time <= censoring)

    @cached_property
    def population(self):
        """The data and options of the validation that gives the true values."""
        rng = np.random.default_rng(0)
        if self.family != "binomial":
            return self.simulate_patients(rng, 2 * POPULATION_SIZE), {}
        data, linear_predictor = self.simulate_predictors(rng, POPULATION_SIZE)
        return expand_both_outcomes(data, expit(linear_predictor)), WEIGHTS

    def __call__(self, rng):
        is_timed = self.family == "cox"
        horizon = {"horizon": HORIZON} if is_timed else {}
        formula = "Surv(time, status) ~ ." if is_timed else "y ~ ."
        data, design = self.simulate_patients(rng, self.row_count, self.cluster_size), {}
        if self.cluster_size > 1:
            data["unit"], design = data.index // self.cluster_size, {"cluster": "unit"}
        model = cp.ClinicalModel(formula, data, family=self.family, **design).fit(
            **self.fit_options
        )
        corrected = model.bootstrap(RESAMPLE_COUNT, n_jobs=1, **horizon)
        population, weights = self.population
        actual = cp.validate(
            population.assign(risk=model.predict(population, **horizon)), risk="risk",
            outcome=formula.partition(" ~")[0], family=self.family, **weights, **horizon,
        )  # fmt: skip
        results = {
            label: compare_rows(corrected.table.loc[name], actual.table.estimate[name])
            for name, label in LABELS.items()
            if name in actual.table.index and np.isfinite(actual.table.estimate[name])
        }
        if design:
            table = model.cross_validate(n_jobs=1).table
            for name in "auc", "calibration_slope":
                label = f"{LABELS[name]}, cross-validation"
                results[label] = compare_rows(table.loc[name], actual.table.estimate[name])
        if self.has_harrell:
            table = model.bootstrap(RESAMPLE_COUNT, method="harrell", n_jobs=1).table
            for name in "auc", "calibration_slope":
                label = f'{LABELS[name]}, `method="harrell"` (not a default)'
                results[label] = compare_rows(table.loc[name], actual.table.estimate[name])
        return results | compare_curves(corrected, actual, self.family != "gaussian")


def compare_rows(table, truth):
    return Interval(table["estimate"], table["lower"], table["upper"], np.asarray(truth))


def compare_curves(corrected, actual, is_risk):
    """Compare the calibration curve in the outer deciles, and net benefit at the quartiles."""
    if corrected.calibration.band is None:
        return {}
    risks = np.quantile(corrected.predictions.risk, [0.05, 0.95, 0.25, 0.75])
    results = {
        f"calibration curve, {name} decile": compare_rows(
            corrected.calibration.at(risk), actual.calibration.at(risk).estimate
        )
        for name, risk in zip(("bottom", "top"), risks, strict=False)
    }
    if is_risk:
        estimated, true = (
            result.decision_curve(thresholds=np.unique(risks[2:]))
            .to_frame()
            .query("strategy == 'model'")
            for result in (corrected, actual)
        )
        results["net benefit"] = compare_rows(estimated, true.estimate)
    return results


MODERATE = (0.6, 0.4, 0.3, 0.2)
STUDIES = {
    "Noise, n = 150, 20 predictors": Study(150, 20, (0.0,), -0.85, has_harrell=True),
    "Signal, n = 200, 30 predictors": Study(200, 30, (0.5,) * 5, has_harrell=True),
    "Weak signal, n = 200, 10 predictors": Study(200, 10, (0.2,), -1.4),
    "Backward selection, n = 250, 12 predictors": Study(
        250, 12, MODERATE, -1.6, fit_options={"select": "backward"}
    ),
    "Ample events, n = 1,000, 8 predictors": Study(1000, 8, MODERATE, -1.6, has_harrell=True),
    "Check: skewed and binary predictors, n = 300, 14 predictors": Study(
        300, 14, (0.5, 0.5, 0.3, 0.3), -1.8, draw_predictors=draw_mixed
    ),
    "Check: Cox model, n = 150, 15 predictors": Study(150, 15, (0.4, 0.3), -0.7, "cox"),
    "Check: linear model, n = 80, 15 predictors": Study(80, 15, (0.4, 0.3), 0, "gaussian"),
    "Check: 150 patients with 4 admissions each, 12 predictors": Study(
        600, 12, MODERATE, -1.6, cluster_size=4
    ),
    "Check: 20 centres of 40, 9 predictors": Study(800, 9, MODERATE, -1.6, cluster_size=40),
}
SCENARIOS = [Scenario(name, study, 200) for name, study in STUDIES.items()]
