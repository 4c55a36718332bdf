"""The bootstrap and cross-validation."""

from functools import partial

import numpy as np

import clinpred as cp
from benchmarks.cohorts import (
    FORMULA,
    GUSTO_FORMULA,
    GUSTO_ROWS,
    HORIZON,
    LASSO_FORMULA,
    SURVIVAL_FORMULA,
    load_gusto,
    simulate_patients,
)
from benchmarks.harness import Job, Peer, RPeer
from benchmarks.jobs.models import prepare_on_data, prepare_on_model

REGION = partial(load_gusto, region=1)
COX = f"{SURVIVAL_FORMULA} + risk + risk2"


def run_bootstrap(model, data):
    return model.bootstrap(200)


def build_rms_peer(formula, build_input, extra="", rows=None):
    setup = f"fit <- lrm({formula}, d, x = TRUE, y = TRUE)"
    code = "capture.output(validate(fit, B = {}" + extra + "))"
    return RPeer(code.format(200), build_input, ["rms"], setup, rows, code.format(2))


def prepare_sklearn_loop(rows):
    """Refit, then the AUC, Brier score and calibration slope, as a user would write it."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import brier_score_loss, roc_auc_score

    glm = cp.ClinicalModel(GUSTO_FORMULA, load_gusto(rows)).fit().results.model
    x, y = np.ascontiguousarray(glm.exog[:, 1:]), glm.endog
    build_classifier = partial(LogisticRegression, alpha=0, solver="newton-cholesky")

    def run_job():
        rng = np.random.default_rng(1)
        for _ in range(200):
            resample = rng.integers(len(y), size=len(y))
            fit = build_classifier().fit(x[resample], y[resample])
            risk = fit.predict_proba(x)[:, 1]
            for rows in (resample, slice(None)):
                roc_auc_score(y[rows], risk[rows])
                brier_score_loss(y[rows], risk[rows])
            build_classifier().fit(fit.decision_function(x)[:, None], y)

    return run_job


JOBS = [
    Job(
        "200 bootstraps, GUSTO-I",
        prepare_on_model(run_bootstrap, GUSTO_FORMULA, load_gusto),
        (GUSTO_ROWS, 1_000_000),
        {
            "rms::validate": build_rms_peer(GUSTO_FORMULA, load_gusto, rows=(GUSTO_ROWS,)),
            "scikit-learn": Peer(prepare_sklearn_loop, (GUSTO_ROWS,)),
        },
        {"rms::validate": 100, "scikit-learn": 15},
    ),
    Job(
        "200 bootstraps, one region",
        prepare_on_model(run_bootstrap, GUSTO_FORMULA, REGION),
        (2_188,),
        {"rms::validate": build_rms_peer(GUSTO_FORMULA, REGION)},
        {"rms::validate": 20},
    ),
    Job(
        "200 bootstraps, one region, backward selection",
        prepare_on_model(run_bootstrap, GUSTO_FORMULA, REGION, select="backward"),
        (2_188,),
        {"rms::validate": build_rms_peer(GUSTO_FORMULA, REGION, ", bw = TRUE")},
        {"rms::validate": 20},
    ),
    Job(
        "200 bootstraps, tuned lasso",
        prepare_on_model(run_bootstrap, LASSO_FORMULA, load_gusto, method="lasso"),
        (500,),
        {
            "cv.glmnet": RPeer(
                "for (b in 1:200) { i <- sample(500, replace = TRUE); "
                "cv.glmnet(x[i, ], d$day30[i], family = 'binomial') }",
                load_gusto,
                ["glmnet"],
                f"x <- model.matrix({LASSO_FORMULA}, d)[, -1]",
            )
        },
        {"cv.glmnet": 3},
    ),
    Job(
        "200 bootstraps, Cox with 12 coefficients",
        prepare_on_model(lambda model, data: model.bootstrap(200, horizon=HORIZON), COX),
        (8_000, 80_000),
        {
            "rms::validate": RPeer(
                "validate(fit, B = 200)",
                simulate_patients,
                ["rms", "survival"],
                f"fit <- cph({COX}, d, x = TRUE, y = TRUE)",
                (8_000,),
            )
        },
        {"rms::validate": 5},
    ),
    Job(
        "200 bootstraps",
        prepare_on_model(run_bootstrap),
        (300, 40_000),
        {"rms::validate": build_rms_peer(FORMULA, simulate_patients, rows=(300,))},
        {"rms::validate": 10},
    ),
    Job(
        "200 bootstraps, .632+",
        prepare_on_model(lambda model, data: model.bootstrap(method="632+")),
        (300, 40_000),
    ),
    Job(
        "validate with 200 bootstraps",
        prepare_on_data(lambda data: cp.validate(data, outcome="y", risk="risk", n_boot=200)),
    ),
    Job(
        "10-fold cross-validation",
        prepare_on_model(lambda model, data: model.cross_validate()),
        peers={
            "rms::validate": RPeer(
                "validate(fit, method = 'crossvalidation', B = 10)",
                simulate_patients,
                ["rms"],
                f"fit <- lrm({FORMULA}, d, x = TRUE, y = TRUE)",
                (300, 40_000),
            ),
        },
        targets={"rms::validate": 10},
    ),
    Job(
        "leave out each of 50 hospitals",
        prepare_on_model(lambda model, data: model.cross_validate(by="hospital")),
    ),
]
