"""Cohorts of any size: GUSTO-I resampled, and simulated patients."""

from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from benchmarks.harness import UnavailableError

GUSTO_ROWS = 40_830
GUSTO_FORMULA = (
    "day30 ~ rcs(age, 4) + sex + Killip + rcs(sysbp, 4) + rcs(pulse, 4)"
    " + miloc + pmi + smk + dia + ttr + weight"
)
LASSO_FORMULA = "day30 ~ age + sex + hyp + htn + hrt + pmi + ste + sysbp"

PREDICTORS = "rcs(age, 4) + sex + stage + log(creatinine) + sbp + diabetes"
FORMULA = f"y ~ {PREDICTORS}"
SURVIVAL_FORMULA = f"Surv(time, status) ~ {PREDICTORS}"
HORIZON = 5.0

data_directory: Path | None = None  # set by --data


@cache
def _read_csv(path: Path) -> pd.DataFrame:
    return pd.read_csv(path)


def read_public_data(name: str) -> pd.DataFrame:
    """Return a CSV file from the ``--data`` directory."""
    if data_directory is None or not (data_directory / name).is_file():
        raise UnavailableError(f"needs {name} in the --data directory")
    return _read_csv(data_directory / name).copy()


def load_gusto(rows: int = GUSTO_ROWS, *, region: int | None = None) -> pd.DataFrame:
    """GUSTO-I or one ``regl`` of it: as it is at its own size, otherwise a seeded sample."""
    data = read_public_data("gusto.csv.gz")
    if region is not None:
        data = data[data["regl"] == region]
    if rows != len(data):
        data = data.sample(rows, replace=rows > len(data), random_state=1)
    return data.reset_index(drop=True)


def simulate_patients(
    rows: int, *, seed: int = 1, prevalence: float = 0.15, hospitals: int = 50
) -> pd.DataFrame:
    """Simulated patients, the same for the same arguments.

    - Predictors: ``age``, ``sbp``, ``creatinine``, ``diabetes``, and as text ``sex``, ``stage``.
    - ``y`` is drawn from ``true_risk``, whose mean is ``prevalence``.
    - ``risk`` is a slightly miscalibrated model's, and ``risk2`` a weaker model's.
    - ``time`` and ``status`` follow proportional hazards, with censoring that is independent.
      ``cause`` is ``status`` with some censored times turned into a competing event, 2.
      ``true_risk_horizon`` is the risk of ``status`` 1 by ``HORIZON``.
    - ``hospital`` (text) has uneven volumes and no effect.
    """
    return _simulate_cached(rows, seed, prevalence, hospitals).copy()


@lru_cache(maxsize=4)
def _simulate_cached(rows: int, seed: int, prevalence: float, hospitals: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    data, linear_predictor = _simulate_predictors(rng, rows)
    linear = linear_predictor + _solve_intercept(linear_predictor[:100_000], prevalence)
    data["true_risk"] = expit(linear)
    data["y"] = (rng.random(rows) < data["true_risk"]).astype(int)
    data["risk"] = expit(0.2 + 1.1 * linear + rng.normal(0, 0.3, rows))
    data["risk2"] = expit(0.4 * logit(prevalence) + 0.6 * linear + rng.normal(0, 0.6, rows))
    hazard = np.exp(linear) / HORIZON
    onset, end = rng.exponential(1 / hazard), rng.uniform(0.5, 3 * HORIZON, rows)
    data["time"] = np.minimum(onset, end)
    data["status"] = (onset <= end).astype(int)
    data["cause"] = np.where(onset <= end, 1, 2 * (rng.random(rows) < 0.15))
    data["true_risk_horizon"] = -np.expm1(-hazard * HORIZON)
    volume = rng.gamma(3, size=hospitals)
    names = pd.Index([f"H{number:04d}" for number in range(1, hospitals + 1)])
    data["hospital"] = names.take(rng.choice(hospitals, rows, p=volume / volume.sum()))
    return data


def _simulate_predictors(rng: np.random.Generator, rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    age, sbp = rng.normal(65, 11, rows).round(1), rng.normal(130, 20, rows).round()
    creatinine = rng.lognormal(0, 0.3, rows).round(2)
    male, diabetes = rng.binomial(1, 0.6, rows), rng.binomial(1, 0.2, rows)
    stage = rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])
    linear_predictor = 0.05 * (age - 65) - 0.015 * (sbp - 130) + np.log(creatinine)
    linear_predictor += 0.3 * male + 0.5 * diabetes + 0.45 * stage
    data = pd.DataFrame({"age": age, "sbp": sbp, "creatinine": creatinine, "diabetes": diabetes})
    data["sex"] = pd.Index(["female", "male"]).take(male)
    data["stage"] = pd.Index(["I", "II", "III", "IV"]).take(stage)
    return data, linear_predictor


def _solve_intercept(linear_predictor: np.ndarray, prevalence: float) -> float:
    from scipy.optimize import brentq

    return brentq(lambda shift: expit(linear_predictor + shift).mean() - prevalence, -30, 30)
