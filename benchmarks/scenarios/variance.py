"""Clusters, surveys and small linear models.

Outcomes within a cluster are joined by a Gaussian copula, so each patient's risk is known exactly.
The jackknife has no tuned constant. The degrees of freedom of joint tests were chosen on designs
like these, and the test of proportional hazards was revised after a run of them.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import special, stats

import clinpred as cp
from benchmarks.simulation import Alarm, Interval, Scenario

TERMS = "x + marker + cluster_null + row_null"
X_EFFECT, MARKER_EFFECT, INTERCEPT = 0.8, 0.7, -1.2
OUTCOMES = {"binomial": "y", "cox": "Surv(time, status)", "poisson": "count", "gaussian": "value"}


def simulate_rows(rng, sizes, correlation):
    """Return clusters of these ``sizes``, whose latent outcomes have this ``correlation``."""
    cluster = np.arange(len(sizes)).repeat(sizes)

    def draw_normal(share):
        shared = rng.normal(size=len(sizes))[cluster]
        return share**0.5 * shared + (1 - share) ** 0.5 * rng.normal(size=len(cluster))

    x, marker = draw_normal(0.3), 1.0 * (rng.random(len(cluster)) < 0.06)
    eta, error = INTERCEPT + X_EFFECT * x + MARKER_EFFECT * marker, draw_normal(correlation)
    uniform, censoring = special.ndtr(error), rng.uniform(0.5, 3, len(cluster))
    time = -np.log1p(-uniform) / np.exp(eta)
    return pd.DataFrame({
        "cluster": cluster, "x": x, "marker": marker, "cluster_null": draw_normal(1),
        "row_null": draw_normal(0), "binomial": special.expit(eta), "cox": -np.expm1(-np.exp(eta)),
        "poisson": np.exp(eta), "gaussian": eta, "y": 1 * (uniform < special.expit(eta)),
        "time": np.minimum(time, censoring), "status": 1 * (time <= censoring),
        "count": stats.poisson.ppf(uniform, np.exp(eta)), "value": eta + error,
    })  # fmt: skip


def draw_clusters(rng, draw_sizes: Callable, correlation):
    return simulate_rows(rng, draw_sizes(rng), correlation), {"cluster": "cluster"}


def draw_survey(rng):
    """Return 12 strata of 2 or 3 clusters, in which patients with the event are oversampled."""
    strata = np.arange(12).repeat(np.tile([2, 3], 6))
    rows = simulate_rows(rng, rng.integers(80, 200, len(strata)), 0.1)
    rows["stratum"] = strata[rows.cluster]
    probability = np.where(rows.stratum < 4, 0.2, 0.45) * (1 + rows.y)
    design = {"weights": "w", "weight_type": "sampling", "survey_strata": "stratum"}
    sample = rows.assign(w=1 / probability)[rng.random(len(rows)) < probability]
    return sample, design | {"cluster": "cluster"}


@cache
def get_population():
    return simulate_rows(np.random.default_rng(0), np.ones(100_000, int), 0)


@cache
def compute_true_auc():
    risk = np.sort(get_population()["binomial"])
    return risk @ np.cumsum(1 - risk) / risk.sum() / (1 - risk).sum()


def to_interval(table, truth):
    return Interval(table["estimate"], table["lower"], table["upper"], truth)


def assess_predictions(model, family, patients):
    table = model.predict_ci(
        patients, horizon=1 if family == "cox" else None, allow_extrapolation=True
    )
    groups = {
        "predictions": np.ones(len(table), bool),
        "predictions, top decile": table.estimate >= table.estimate.quantile(0.9),
        "predictions, 6% subgroup": patients.marker == 1,
    }
    return {name: to_interval(table[rows], patients[family][rows]) for name, rows in groups.items()}


def simulate_fit(rng, draw_sample: Callable, family="binomial"):
    rows, design = draw_sample(rng)
    options = design | ({} if family == "cox" else {"family": family})
    model = cp.ClinicalModel(f"{OUTCOMES[family]} ~ {TERMS}", rows, **options).fit()
    p_values = model.pvalues
    results = {
        "coefficient": Interval(model.params["x"], *model.conf_int().loc["x"], X_EFFECT),
        "null predictor of clusters": Alarm(p_values["cluster_null"] < 0.05),
        "null predictor of rows": Alarm(p_values["row_null"] < 0.05),
    } | assess_predictions(model, family, get_population()[:500])
    if family == "cox":
        tests = model.proportional_hazards().to_frame()
        results["proportional hazards"] = Alarm(tests.loc["global", "p_value"] < 0.05)
    return results


def simulate_validation(rng, draw_sample: Callable):
    rows, design = draw_sample(rng)
    table = cp.validate(rows, outcome="y", risk="binomial", **design).to_frame()
    truths = {"oe_ratio": 1, "auc": compute_true_auc(), "calibration_slope": 1}
    return {name: to_interval(table.loc[name], truth) for name, truth in truths.items()}


def simulate_tests(rng, draw_sample: Callable):
    rows, design = draw_sample(rng)
    rows = rows.assign(rare=1.0 * (rows.cluster < 3))
    formula = "y ~ x + marker + rcs(cluster_null, 4) + rare"
    p_values = cp.ClinicalModel(formula, rows, **design).fit().summary().tests.p_value
    source = cp.ClinicalModel.from_coefficients(
        "y ~ x + marker", {"Intercept": INTERCEPT, "x": X_EFFECT, "marker": MARKER_EFFECT}
    )
    step = source.recalibrate(rows, method="closed_test", **design).equation.history[-1]
    return {
        "null spline of clusters": Alarm(p_values["rcs(cluster_null, 4)"] < 0.05),
        "null predictor of 3 clusters": Alarm(p_values["rare"] < 0.05),
        "closed test of a correct model": Alarm(step.action != "none"),
    }


def simulate_linear_model(rng, row_count):
    rows = simulate_rows(rng, np.ones(row_count, int), 0)
    rows["marker"] = 1.0 * (np.arange(row_count) < 2)
    rows["value"] = INTERCEPT + X_EFFECT * rows.x + MARKER_EFFECT * rows.marker
    rows["value"] += rng.normal(size=row_count)
    model = cp.ClinicalModel("value ~ x + marker + rcs(row_null, 4)", rows, family="gaussian").fit()
    return {
        "coefficient": Interval(model.params["x"], *model.conf_int().loc["x"], X_EFFECT),
        "null spline": Alarm(model.summary().tests.p_value["rcs(row_null, 4)"] < 0.05),
    } | assess_predictions(model, "gaussian", get_population()[:500])


DESIGNS = {
    "200 patients with about 4 admissions": partial(
        draw_clusters, draw_sizes=lambda rng: 1 + rng.poisson(3, 200), correlation=0.6
    ),
    "20 centres of 100": partial(
        draw_clusters, draw_sizes=lambda rng: np.full(20, 100), correlation=0.1
    ),
    "20 centres of 10 to 500": partial(
        draw_clusters, draw_sizes=lambda rng: np.geomspace(10, 500, 20).astype(int), correlation=0.1
    ),
    "8 centres of 200": partial(
        draw_clusters, draw_sizes=lambda rng: np.full(8, 200), correlation=0.1
    ),
    "Survey of 30 clusters in 12 strata": draw_survey,
}
SCENARIOS = [
    *(
        Scenario(f"{name}: {analysis}", partial(simulate, draw_sample=draw_sample), 600)
        for name, draw_sample in DESIGNS.items()
        for analysis, simulate in {
            "logistic model": simulate_fit,
            "Cox model": partial(simulate_fit, family="cox"),
            "validation": simulate_validation,
        }.items()
    ),
    *(
        Scenario(f"20 centres of 10 to 500: {family} model", partial(
            simulate_fit, draw_sample=DESIGNS["20 centres of 10 to 500"], family=family
        ), 600)
        for family in ("poisson", "gaussian")
    ),
    *(
        Scenario(f"{name}: tests", partial(simulate_tests, draw_sample=DESIGNS[name]), 600)
        for name in ("200 patients with about 4 admissions", "20 centres of 100")
    ),
    *(
        Scenario(f"Linear model, n = {n}", partial(simulate_linear_model, row_count=n), 1000)
        for n in (15, 25)
    ),
]  # fmt: skip
