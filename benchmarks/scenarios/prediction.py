"""Intervals for one patient: after selection or shrinkage, with a missing marker, and conformal.

The method for selection and shrinkage was developed on logistic models with independent normal
predictors and a 6% marker. Scenarios whose names end in "(check)" were not used for that,
except that their rows for carriers without the dropped predictors prompted one change.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.simulation import Interval, Scenario
from clinpred import ClinicalModel

ROW_COUNT, NEW_ROW_COUNT = 200, 500
OUTCOMES = {"binomial": "y", "gaussian": "y", "cox": "Surv(time, y)"}


def draw_outcomes(rng, data, linear_predictor, family):
    """Return ``data`` with an outcome, and ``truth``: the mean, or the risk by time 1."""
    if family == "gaussian":
        return data.assign(y=rng.normal(linear_predictor, 2), truth=linear_predictor)
    if family == "binomial":
        risk = expit(linear_predictor)
        return data.assign(y=(rng.random(len(data)) < risk) * 1, truth=risk)
    onset, censoring = rng.exponential(np.exp(-linear_predictor)), rng.uniform(0, 3, len(data))
    return data.assign(
        time=np.minimum(onset, censoring),
        y=(onset <= censoring) * 1,
        truth=-np.expm1(-np.exp(linear_predictor)),
    )


def simulate_candidates(rng, row_count, column_count, family, is_check):
    """Three numbers and a 6% marker matter. A check has correlated, skewed and binary columns."""
    x, marker = rng.normal(size=(row_count, column_count)), rng.random(row_count) < 0.06
    effects = np.array([0.6, 0.6, 0.6])
    if is_check:
        x = 0.8 * x + 0.6 * rng.normal(size=(row_count, 1))
        x[:, 1], x[:, 2::3] = np.exp(x[:, 1] / 2) - 1, x[:, 2::3] > 0.5
        effects = np.array([0.7, -0.4, 0.5])
    data = pd.DataFrame(x).add_prefix("x").assign(marker=marker * 1)
    linear_predictor = -1.6 + x[:, :3] @ effects + (1.0 if is_check else 1.4) * marker
    return draw_outcomes(rng, data, linear_predictor, family)


def fit_model(data, terms, family, **options):
    formula = f"{OUTCOMES[family]} ~ {terms}"
    return ClinicalModel(formula, data, family=None if family == "cox" else family).fit(**options)


def summarise_groups(table, truth, groups):
    return {
        name: Interval(table.estimate[mask], table.lower[mask], table.upper[mask], truth[mask])
        for name, mask in groups.items()
    }


def select_groups(table, new):
    return {
        "all patients": new.index >= 0,
        "top decile of true risk": new.truth >= new.truth.quantile(0.9),
        "top decile of predicted risk": table.estimate >= table.estimate.quantile(0.9),
        "carriers": new.marker == 1,
    }


def simulate_regularised(rng, column_count, family="binomial", is_check=False, **options):
    data, new = (
        simulate_candidates(rng, row_count, column_count, family, is_check)
        for row_count in (ROW_COUNT, NEW_ROW_COUNT)
    )
    terms = " + ".join(data.columns[: column_count + 1])
    model = fit_model(data, terms, family, **options)
    predict_ci = partial(
        model.predict_ci, horizon=1 if family == "cox" else None, allow_extrapolation=True
    )
    table = predict_ci(new)
    results = summarise_groups(table, new.truth, select_groups(table, new))
    if options.get("select"):
        table = predict_ci(new[[variable.name for variable in model.equation.design.variables]])
        groups = {"all patients, table without the dropped predictors": new.index >= 0}
        groups["carriers, table without the dropped predictors"] = new.marker == 1
        results |= summarise_groups(table, new.truth, groups)
    return results


def simulate_marker_patients(rng, row_count, family, is_check):
    """The marker has an odds ratio of 12. A check adds an interaction, a curve and a stage."""
    x, z = rng.normal(size=(2, row_count))
    marker = rng.random(row_count) < (expit(-2.4 + 0.7 * x) if is_check else 0.1)
    stage = np.digitize(0.4 * z + rng.normal(size=row_count), [0.3, 1.6])
    linear_predictor = -2.2 + np.log(12) * marker + 0.6 * x + 0.4 * z
    if is_check:
        linear_predictor += 0.5 * stage - 0.5 * marker * z + 0.2 * np.maximum(x, 0)
    data = pd.DataFrame({"x": x, "z": z, "marker": marker * 1.0})
    data["stage"] = pd.Categorical.from_codes(stage, ["I", "II", "III"])
    return draw_outcomes(rng, data, linear_predictor, family)


def simulate_missing_marker(rng, row_count, family="binomial", is_check=False):
    data = simulate_marker_patients(rng, row_count, family, is_check)
    new = simulate_marker_patients(rng, NEW_ROW_COUNT, family, is_check)
    data["marker"] = data.marker.mask(rng.random(row_count) < 0.2)
    terms = "rcs(x, 3) + marker * z + stage" if is_check else "x + z + marker"
    model = fit_model(data, terms, family, impute=5)
    table = model.predict_ci(
        new.assign(marker=np.nan, stage=None),
        horizon=1 if family == "cox" else None,
        allow_extrapolation=True,
    )
    groups = select_groups(table, new) | {"non-carriers": new.marker == 0}
    groups |= {"stage III": new.stage == "III"} if is_check else {}
    return summarise_groups(table, new.truth, groups)


def simulate_conformal(rng, family):
    """The model omits a square, and its variance or link is wrong too."""
    x = rng.uniform(-2, 2, 1000)
    signal = 0.5 * x + 0.4 * x**2
    outcomes = {
        "gaussian": signal + np.exp(x / 2) * rng.standard_t(3, len(x)),
        "poisson": rng.poisson(rng.gamma(2, np.exp(1 + signal) / 2)),
        "binomial": (rng.random(len(x)) < expit(2 * signal - 2)) * 1,
    }
    data = pd.DataFrame({"x": x, "y": outcomes[family]})
    model, new = ClinicalModel("y ~ x", data[:200], family=family).fit(), data[400:]
    table = model.predict_conformal(new, calibration_data=data[200:400])
    if family != "binomial":
        return summarise_groups(table, new.y, {"outcome of a new patient": new.index >= 0})
    # A set of outcomes is the interval from its smallest to its largest member.
    table = table.assign(lower=1.0 - table.non_event_in_set, upper=1.0 * table.event_in_set)
    groups = {
        "set of outcomes, all patients": new.index >= 0,
        "set of outcomes, events": new.y == 1,
    }
    return summarise_groups(table.astype(float), new.y, groups)


LASSO, BACKWARD = {"method": "lasso"}, {"select": "backward"}
CHECK = {"is_check": True}
SCENARIOS = [
    *(
        Scenario(name, partial(simulate_regularised, **options), replicate_count)
        for name, options, replicate_count in [
            ("Backward selection, n = 200, 9 predictors", {"column_count": 8} | BACKWARD, 400),
            ("Lasso, n = 200, 9 predictors", {"column_count": 8} | LASSO, 300),
            (
                "Backward selection, n = 200, 13 correlated predictors (check)",
                {"column_count": 12} | BACKWARD | CHECK,
                300,
            ),
            (
                "Ridge, n = 200, 21 correlated predictors (check)",
                {"column_count": 20, "method": "ridge"} | CHECK,
                200,
            ),
            (
                "Uniform shrinkage, n = 200, 9 correlated predictors (check)",
                {"column_count": 8, "shrink": True, "n_boot": 20} | CHECK,
                200,
            ),
            (
                "Cox selection, n = 200, 11 correlated predictors (check)",
                {"column_count": 10, "family": "cox"} | BACKWARD | CHECK,
                300,
            ),
            (
                "Linear lasso, n = 200, 31 correlated predictors (check)",
                {"column_count": 30, "family": "gaussian"} | LASSO | CHECK,
                200,
            ),
            (
                "Lasso at a penalty of 0.04, n = 200, 181 correlated predictors (check)",
                {"column_count": 180, "penalty": 0.04} | LASSO | CHECK,
                60,
            ),
        ]
    ),
    Scenario(
        "New patient lacks a 10% marker with odds ratio 12, n = 800",
        partial(simulate_missing_marker, row_count=800),
        200,
    ),
    Scenario(
        "New patient lacks an interacting marker and the stage, n = 400 (check)",
        partial(simulate_missing_marker, row_count=400, **CHECK),
        150,
    ),
    Scenario(
        "New patient lacks an interacting marker and the stage, Cox, n = 400 (check)",
        partial(simulate_missing_marker, row_count=400, family="cox", **CHECK),
        150,
    ),
    *(
        Scenario(
            f"Conformal prediction, wrong {family} model, 200 held out (check)",
            partial(simulate_conformal, family=family),
            300,
        )
        for family in ("gaussian", "poisson", "binomial")
    ),
]
